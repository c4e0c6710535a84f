//! CSV rows to columns.

use std::sync::Arc;

use garua_record::suggest::quote;
use garua_record::{FieldType, Schema};

use super::cell::{CellRules, write_as_json};
use super::framer::DELIMITERS;
use super::header::Header;
use super::split::Cell;
use crate::buffer::{ColumnBuffer, fill_with_nulls};
use crate::json::string::write_string;
use crate::words::{Window, below, byte, equal, find, find_near};
use crate::{DecimalMark, ReadOptions};

/// No byte of UTF-8 text, so no number is taken to have it as a decimal mark.
const NO_POINT: u8 = 0xFF;

pub(crate) struct CsvReader {
    header: Arc<Header>,
    names: Vec<String>,
    /// For each cell of a row, the field that it fills.
    targets: Vec<Option<usize>>,
    /// Each combined field, with its name and the cells that it is made of.
    combined: Vec<(usize, String, Vec<usize>)>,
    /// For each cell of a row, whether `combine` names it. It is then none of the other fields.
    is_part: Vec<bool>,
    /// Whether some field, or the other fields of an open schema, is filled by no cell.
    has_absent_fields: bool,
    is_open: bool,
    has_trailing_delimiter: bool,
    rules: CellRules,
    /// Whether values can be read before their cell's end is known: none holds the delimiter or means null.
    reads_in_place: bool,
    point: u8,
    scratch: String,
}

impl CsvReader {
    pub(crate) fn new(
        options: &ReadOptions,
        schema: &Schema,
        header: &Arc<Header>,
        shows_commas: bool,
    ) -> Self {
        let mut rules = CellRules::new(options, header.delimiter);
        rules.shows_commas |= shows_commas;
        let targets = header.targets(&options.csv, schema);
        let (mut combined, mut is_part) = (Vec::new(), vec![false; targets.len()]);
        for combination in &options.csv.combine {
            let parts = header.find_parts(combination).unwrap_or_default();
            parts.iter().for_each(|part| is_part[*part] = true);
            let name = &combination.field;
            combined.extend(schema.index_of(name).map(|field| (field, name.clone(), parts)));
        }
        Self {
            combined,
            is_part,
            header: header.clone(),
            names: header.names(),
            has_absent_fields: targets.iter().flatten().count() < schema.fields().len(),
            targets,
            is_open: schema.is_open(),
            has_trailing_delimiter: options.csv.habits.has_trailing_delimiter,
            reads_in_place: rules.missing.is_empty() && DELIMITERS.contains(&header.delimiter),
            point: match (options.csv.decimal_comma, header.delimiter) {
                (Some(true), b',') => NO_POINT,
                (Some(true), _) => b',',
                (None, delimiter)
                    if delimiter != b',' && options.csv.habits.decimal_mark == DecimalMark::Comma =>
                {
                    b','
                }
                _ if rules.shows_commas => NO_POINT,
                _ => b'.',
            },
            rules,
            scratch: String::new(),
        }
    }

    /// Whether [`Self::read_quickly`] may be tried.
    pub(crate) fn has_quick_path(&self) -> bool {
        !self.is_part.contains(&true)
    }

    /// Reads the cells from `start` as `row` if they are ordinary ones, and returns where the last ends.
    /// It must agree with [`Self::read_record`] on whatever it accepts.
    #[inline(always)]
    pub(crate) fn read_quickly(
        &mut self,
        text: &str,
        start: usize,
        columns: &mut [ColumnBuffer],
        row: usize,
    ) -> Option<usize> {
        let (bytes, delimiter) = (text.as_bytes(), self.header.delimiter);
        let (mut rest, mut is_blank) = (bytes.get(start..)?, true);
        for (index, target) in self.targets.iter().enumerate() {
            if index > 0 {
                rest = rest.strip_prefix(&[delimiter])?;
            }
            let mut column = columns.get_mut(target.unwrap_or(usize::MAX));
            if let Some(window) = rest.first_chunk()
                && self.reads_in_place
                && let Some(length) = self.read_plain(window, column.as_deref_mut())
                && window.get(length).is_some_and(|next| [delimiter, b'\n', b'\r'].contains(next))
            {
                (rest, is_blank) = (&rest[length..], false);
                continue;
            }
            let (cell, end) = simple_cell(text, text.len() - rest.len(), delimiter)?;
            (rest, is_blank) = (bytes.get(end..)?, is_blank && cell.is_empty());
            if let Some(column) = column {
                if self.rules.is_first_comma(cell, column.kind) {
                    return None;
                }
                column.truncate(row);
                self.rules.push(cell, column).ok()?;
            } else if self.is_open && !cell.is_empty() {
                return None;
            }
        }
        if self.has_trailing_delimiter {
            rest = rest.strip_prefix(&[delimiter]).unwrap_or(rest);
        }
        let at = text.len() - rest.len();
        if self.has_absent_fields {
            fill_with_nulls(columns, row);
        }
        // The first byte of a byte order mark is left to the framer, as are blank rows and headers.
        let is_data =
            !is_blank && byte(bytes, start) != 0xEF && bytes.get(start..at)? != self.header.line.as_bytes();
        is_data.then_some(at)
    }

    /// Pushes the short, bare value that `window` starts with, or with no column passes over it, and returns
    /// its length. The caller checks that the cell ends there.
    #[inline(always)]
    fn read_plain(&self, window: &Window, column: Option<&mut ColumnBuffer>) -> Option<usize> {
        let bare_text = || {
            let length = find_near(window, 0, |word| cell_ends(word, self.header.delimiter))?;
            (window[0] > b'"' && *window.get(length.wrapping_sub(1))? != b' ').then_some(length)
        };
        match column {
            None => bare_text().filter(|_| !self.is_open),
            Some(column) if column.kind == FieldType::Text => {
                bare_text().inspect(|length| column.push_short_text(window, 0, *length))
            }
            Some(column) => match column.push_plain_time(window, 0) {
                None => column.push_plain_number(window, self.point, &self.rules.time),
                length => length,
            },
        }
    }

    /// Whether the input has shown a decimal comma, in this record or before it.
    pub(crate) fn watch_for_commas(
        &mut self,
        record: &str,
        cells: &[Cell],
        columns: &[ColumnBuffer],
    ) -> bool {
        for (cell, target) in cells.iter().zip(&self.targets) {
            if let Some(field) = target
                && self.rules.is_first_comma(cell.text(record, &mut self.scratch), columns[*field].kind)
            {
                (self.rules.shows_commas, self.point) = (true, NO_POINT);
            }
        }
        self.rules.shows_commas
    }

    /// Reads the `cells` of any record as `row`, or says why they cannot be read.
    pub(crate) fn read_record(
        &mut self,
        record: &str,
        cells: &[Cell],
        columns: &mut [ColumnBuffer],
        row: usize,
    ) -> Result<(), String> {
        let mut has_others = false;
        for (field, name, parts) in &self.combined {
            let (mut joined, mut is_missing) = (String::new(), false);
            for part in parts {
                let text = cells.get(*part).map_or("", |cell| cell.text(record, &mut self.scratch));
                is_missing |= self.rules.is_missing(text);
                joined.extend([if joined.is_empty() { "" } else { " " }, text]);
            }
            let pushed = self.rules.push(if is_missing { "" } else { &joined }, &mut columns[*field]);
            pushed.map_err(|cause| format!("field {}: {cause}", quote(name)))?;
        }
        for (((cell, target), name), is_part) in
            cells.iter().zip(&self.targets).zip(&self.names).zip(&self.is_part)
        {
            let cell = cell.text(record, &mut self.scratch);
            if let Some(field) = target {
                let pushed = self.rules.push(cell, &mut columns[*field]);
                pushed.map_err(|cause| format!("field {}: {cause}", quote(name)))?;
            } else if let Some(others) =
                columns.last_mut().filter(|_| self.is_open && !is_part && !self.rules.is_missing(cell))
            {
                others.text.push(if has_others { b',' } else { b'{' });
                write_string(name, &mut others.text);
                others.text.push(b':');
                match self.rules.has_doubtful_point(cell) {
                    true => write_string(cell, &mut others.text),
                    false => write_as_json(cell, &mut others.text),
                }
                has_others = true;
            }
        }
        if let Some(others) = columns.last_mut().filter(|_| has_others) {
            others.text.push(b'}');
            others.end_text();
        }
        fill_with_nulls(columns, row);
        Ok(())
    }
}

/// Matches `stop`, a line break, a tab, and rarer control characters.
#[inline(always)]
fn cell_ends(word: u64, stop: u8) -> u64 {
    equal(word, stop) | below(word, b'\r' + 1)
}

/// The text of the cell at `at`, and where the cell ends. It stops at a doubled quote, a tab or a line break,
/// and the caller then finds no delimiter.
#[inline(never)]
fn simple_cell(text: &str, mut at: usize, delimiter: u8) -> Option<(&str, usize)> {
    let bytes = text.as_bytes();
    while byte(bytes, at) == b' ' && delimiter != b' ' {
        at += 1;
    }
    if byte(bytes, at) == b'"' {
        let end = find(bytes, at + 1, |word| cell_ends(word, b'"'));
        return (byte(bytes, end) == b'"').then_some((text.get(at + 1..end)?, end + 1));
    }
    let end = find(bytes, at, |word| cell_ends(word, delimiter));
    Some((text.get(at..end)?.trim_end_matches(' '), end))
}
