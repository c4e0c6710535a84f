//! The columns of a CSV input, and which field each one fills.

use std::collections::{HashMap, HashSet};

use garua_record::Schema;
use serde::{Deserialize, Serialize};

use crate::{Combination, CsvOptions};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Header {
    pub delimiter: u8,
    /// Each column's name as it was written, which may be empty or repeated.
    pub titles: Vec<String>,
    /// A row may leave out the unnamed columns at the end.
    pub least_cells: usize,
    /// The header's text, to know it when it comes again. Empty if no row should be taken for it.
    pub line: String,
}

impl Header {
    /// A different name for each column: `column_3` for an unnamed third one, `temp_2` for a second `temp`.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut taken: HashSet<String> = self.titles.iter().cloned().collect();
        let mut repeats: HashMap<&str, usize> = HashMap::new();
        let names = self.titles.iter().enumerate().map(|(index, title)| {
            let repeat = repeats.entry(title).and_modify(|count| *count += 1).or_insert(1);
            let mut name = match (title.as_str(), *repeat) {
                ("", _) => format!("column_{}", index + 1),
                (_, 1) => return title.clone(),
                (_, repeat) => format!("{title}_{repeat}"),
            };
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            name
        });
        names.collect()
    }

    /// For each column, the index in `fields` of the field that it fills.
    pub(crate) fn match_fields(&self, fields: &[String]) -> Vec<Option<usize>> {
        let names = self.names();
        let exact: HashMap<&String, usize> = fields.iter().zip(0..).collect();
        let mut targets: Vec<Option<usize>> = names.iter().map(|name| exact.get(name).copied()).collect();
        let found: HashSet<usize> = targets.iter().flatten().copied().collect();
        let unmatched = fields.iter().enumerate().rev().filter(|(index, _)| !found.contains(index));
        let mut loose: HashMap<String, usize> =
            unmatched.map(|(index, field)| (loosely(field), index)).collect();
        for (target, name) in targets.iter_mut().zip(&names).filter(|(target, _)| target.is_none()) {
            *target = loose.remove(&loosely(name));
        }
        targets
    }

    /// The column of each of the combination's parts, or the part that has none.
    pub(crate) fn find_parts<'a>(&self, combination: &'a Combination) -> Result<Vec<usize>, &'a str> {
        let targets = self.match_fields(&combination.parts);
        let column_of = |(part, name): (usize, &'a String)| {
            targets.iter().position(|target| *target == Some(part)).ok_or(name.as_str())
        };
        combination.parts.iter().enumerate().map(column_of).collect()
    }

    /// As [`Self::match_fields`], but a field that is combined takes no column of its own.
    pub(crate) fn targets(&self, options: &CsvOptions, schema: &Schema) -> Vec<Option<usize>> {
        let fields: Vec<String> = schema.names().map(str::to_owned).collect();
        let is_own = |field: &usize| options.combine.iter().all(|it| it.field != fields[*field]);
        self.match_fields(&fields).into_iter().map(|target| target.filter(is_own)).collect()
    }
}

/// A name without its case and spaces. An underscore stands for a space in a plan's names, so it goes as well.
pub fn loosely(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase).collect()
}
