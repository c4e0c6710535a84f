//! What the head of a CSV input shows of how all its rows are written.

use garua_record::suggest::quote;
use garua_record::{FieldType, Schema};

use super::cell::{Mark, mark_of, may_group_thousands, with_ascii_minus};
use crate::framer::Framer;
use crate::missing::is_null_marker;
use crate::{DecoderPosition, ReadOptions};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Habits {
    pub decimal_mark: DecimalMark,
    /// Its rows end in one more delimiter than its header does. In any other input, such a row may have been
    /// shifted by a delimiter in a cell.
    pub has_trailing_delimiter: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DecimalMark {
    /// Each cell is judged by itself.
    #[default]
    Unsettled,
    /// A number such as `0,418` shows that `4,216` has decimals too, and no number has a point.
    Comma,
    /// Every point could mark thousands, as in this number, which is quoted.
    Doubtful(String),
    /// What is more, `950` stands above `1.200`, with too few zeros for decimals.
    Thousands(String),
}

/// The cells of one column, by how they are written.
#[derive(Clone, Default)]
struct Tally {
    numbers: usize,
    others: usize,
    has_list: bool,
    has_bare_number: bool,
    proves_comma: bool,
    proves_point: bool,
    doubtful: Option<String>,
    has_padded_group: bool,
}

impl Tally {
    fn add(&mut self, cell: &str) {
        let mark = mark_of(cell, None);
        if !fast_float2::parse::<f64, _>(cell.replacen(',', ".", 1)).is_ok_and(f64::is_finite) {
            self.others += 1;
            self.has_list |= cell.matches(',').count() > 1;
            return;
        }
        self.numbers += 1;
        if may_group_thousands(cell) {
            self.doubtful.get_or_insert_with(|| quote(cell));
            self.has_padded_group |= cell.ends_with('0');
        } else {
            self.proves_comma |= mark == Mark::Comma && !cell.ends_with(',');
            self.proves_point |= cell.contains('.');
            self.has_bare_number |= cell.parse::<i64>().is_ok_and(|whole| whole != 0);
        }
    }
}

impl Habits {
    /// `schema` may be empty. A `head` that cannot be read shows nothing.
    pub fn of(options: &ReadOptions, schema: &Schema, head: &[u8], is_whole: bool) -> Self {
        let mut options = options.clone();
        options.csv.habits.has_trailing_delimiter = true;
        let mut framer = Framer::new(&options, schema, DecoderPosition::default());
        let (mut at, mut scratch, mut tallies) = (0, String::new(), Vec::new());
        let (mut rows, mut longer_rows) = (0, 0);
        while let Ok(Some(mut frame)) = framer.next(head, &mut at, is_whole) {
            let (Ok(record), Some(header)) = (framer.text(&mut frame, head), &framer.position.header) else {
                continue;
            };
            tallies.resize(header.titles.len(), Tally::default());
            rows += 1;
            longer_rows += usize::from(framer.csv.cells.len() > tallies.len());
            for (cell, tally) in framer.csv.cells.iter().zip(&mut tallies) {
                let cell = cell.text(&record, &mut scratch).trim_ascii();
                if !is_null_marker(cell) && !options.missing.iter().flatten().any(|marker| marker == cell) {
                    tally.add(with_ascii_minus(cell).as_deref().unwrap_or(cell));
                }
            }
        }
        let Some(header) = &framer.position.header else { return Self::default() };
        let is_text =
            |target: Option<usize>| target.is_some_and(|at| schema.fields()[at].kind == FieldType::Text);
        let columns = tallies.iter().zip(header.targets(&options.csv, schema));
        let numeric =
            columns.filter(|(it, target)| !is_text(*target) && it.numbers > it.others && !it.has_list);
        let decimal_mark = match options.csv.decimal_comma {
            None => mark_in(&Vec::from_iter(numeric.map(|(tally, _)| tally)), header.delimiter),
            Some(_) => DecimalMark::Unsettled,
        };
        Self { decimal_mark, has_trailing_delimiter: 2 * longer_rows > rows }
    }
}

fn mark_in(columns: &[&Tally], delimiter: u8) -> DecimalMark {
    let doubtful = columns.iter().find_map(|column| column.doubtful.clone());
    let grouped = columns.iter().filter(|column| column.has_bare_number && column.has_padded_group);
    match (doubtful, grouped.filter_map(|column| column.doubtful.clone()).next()) {
        _ if columns.iter().any(|column| column.proves_point) => DecimalMark::Unsettled,
        (None, _) if columns.iter().any(|column| column.proves_comma) => DecimalMark::Comma,
        (_, Some(number)) if delimiter != b',' => DecimalMark::Thousands(number),
        (Some(number), _) if delimiter != b',' => DecimalMark::Doubtful(number),
        _ => DecimalMark::Unsettled,
    }
}
