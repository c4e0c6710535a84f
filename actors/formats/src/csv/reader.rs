//! CSV rows to columns.

use std::sync::Arc;

use garua_record::suggest::quote;
use garua_record::{FieldType, Schema};

use super::cell::{CellRules, write_as_json};
use super::framer::DELIMITERS;
use super::header::Header;
use super::split::Cell;
use crate::ReadOptions;
use crate::buffer::{ColumnBuffer, fill_with_nulls};
use crate::json::string::write_string;
use crate::words::{below, byte, equal, find};

/// No byte of UTF-8 text, so no number is taken to have it as a decimal mark.
const NO_POINT: u8 = 0xFF;

pub(crate) struct CsvReader {
    header: Arc<Header>,
    names: Vec<String>,
    /// For each cell of a row, the field that it fills.
    targets: Vec<Option<usize>>,
    /// Whether some field, or the other fields of an open schema, is filled by no cell.
    has_absent_fields: bool,
    is_open: bool,
    rules: CellRules,
    /// Whether values can be read before their cell's end is known: none holds the delimiter or means null.
    reads_in_place: bool,
    point: u8,
    scratch: String,
}

impl CsvReader {
    pub(crate) fn new(options: &ReadOptions, schema: &Schema, header: &Arc<Header>) -> Self {
        let targets = header.match_fields(&schema.names().map(str::to_owned).collect::<Vec<_>>());
        Self {
            header: header.clone(),
            names: header.names(),
            has_absent_fields: targets.iter().flatten().count() < schema.fields().len(),
            targets,
            is_open: schema.is_open(),
            rules: CellRules::new(options, header.delimiter),
            reads_in_place: options.csv.missing.is_empty() && DELIMITERS.contains(&header.delimiter),
            point: match (options.csv.decimal_comma, header.delimiter) {
                (Some(true), b',') => NO_POINT,
                (Some(true), _) => b',',
                _ => b'.',
            },
            scratch: String::new(),
        }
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
        let ends = |next: u8| next == delimiter || next == b'\n' || next == b'\r';
        let (mut at, mut is_blank) = (start, true);
        for (index, target) in self.targets.iter().enumerate() {
            if index > 0 {
                at = (byte(bytes, at) == delimiter).then_some(at + 1)?;
            }
            let mut column = target.and_then(|field| columns.get_mut(field));
            if let Some(column) = &mut column
                && self.reads_in_place
                && let Some(end) = column
                    .push_plain_time(bytes, at, ends)
                    .or_else(|| column.push_plain_number(bytes, at, (self.point, &self.rules.time), ends))
            {
                (at, is_blank) = (end, false);
                continue;
            }
            let (from, to, end) = simple_cell(bytes, at, delimiter)?;
            (at, is_blank) = (end, is_blank && from == to);
            match column {
                Some(column) if column.kind == FieldType::Text && from < to && self.reads_in_place => {
                    column.push_text(bytes, from, to);
                }
                Some(column) => self.rules.push(text.get(from..to)?, column).ok()?,
                None if self.is_open && from < to => return None,
                None => {}
            }
        }
        if self.has_absent_fields {
            fill_with_nulls(columns, row);
        }
        // The first byte of a byte order mark is left to the framer, as are blank rows and headers.
        let is_data =
            !is_blank && byte(bytes, start) != 0xEF && bytes.get(start..at)? != self.header.line.as_bytes();
        is_data.then_some(at)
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
        for ((cell, target), name) in cells.iter().zip(&self.targets).zip(&self.names) {
            let cell = cell.text(record, &mut self.scratch);
            if let Some(field) = target {
                let pushed = self.rules.push(cell, &mut columns[*field]);
                pushed.map_err(|cause| format!("field {}: {cause}", quote(name)))?;
            } else if let Some(others) =
                columns.last_mut().filter(|_| self.is_open && !self.rules.is_missing(cell))
            {
                others.text.push(if has_others { b',' } else { b'{' });
                write_string(name, &mut others.text);
                others.text.push(b':');
                write_as_json(cell, &mut others.text);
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

/// Where the text of the cell at `at` starts and ends, and where the cell ends. It stops at a doubled quote,
/// a tab or a line break, and the caller then finds no delimiter.
#[inline(always)]
fn simple_cell(bytes: &[u8], mut at: usize, delimiter: u8) -> Option<(usize, usize, usize)> {
    let is_padding = |at: usize| byte(bytes, at) == b' ' && delimiter != b' ';
    let stop_at =
        |from: usize, stop: u8| find(bytes, from, |word| equal(word, stop) | below(word, b'\r' + 1));
    while is_padding(at) {
        at += 1;
    }
    if byte(bytes, at) == b'"' {
        let end = stop_at(at + 1, b'"');
        return (byte(bytes, end) == b'"').then_some((at + 1, end, end + 1));
    }
    let end = stop_at(at, delimiter);
    let mut to = end;
    while to > at && is_padding(to - 1) {
        to -= 1;
    }
    Some((at, to, end))
}
