//! Splitting one row into cells.

use std::ops::Range;

use garua_record::limits::MAX_RECORD_BYTES;
use memchr::{memchr, memchr3};

pub(crate) struct Cell {
    /// Where its text lies in the row, without padding and outer quotes.
    pub span: Range<usize>,
    has_doubled_quotes: bool,
}

impl Cell {
    pub(crate) fn text<'a>(&self, row: &'a str, scratch: &'a mut String) -> &'a str {
        let text = &row[self.span.clone()];
        if !self.has_doubled_quotes {
            return text;
        }
        scratch.clear();
        scratch.extend(text.split("\"\"").flat_map(|part| ["\"", part]).skip(1));
        scratch
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Split {
    /// A row of this length, without its line break.
    Row(usize),
    Incomplete,
    TooManyCells,
    UnclosedQuote,
    TextAfterQuote,
}

/// Splits the row that `bytes` starts with into at most `max_cells`. A quote inside a cell is only a character.
pub(crate) fn split(
    bytes: &[u8],
    at_end: bool,
    delimiter: u8,
    max_cells: usize,
    cells: &mut Vec<Cell>,
) -> Split {
    let is_cut = bytes.len() > MAX_RECORD_BYTES;
    let bytes = &bytes[..bytes.len().min(MAX_RECORD_BYTES + 1)];
    let is_padding = |byte: &&u8| matches!(**byte, b' ' | b'\t') && **byte != delimiter;
    let skip_padding = |at: usize| at + bytes[at..].iter().take_while(is_padding).count();
    cells.clear();
    let mut at = 0;
    while cells.len() < max_cells {
        let start = skip_padding(at);
        if bytes.get(start) == Some(&b'"') {
            let Some(cell) = quoted_cell(bytes, start + 1) else {
                return if at_end || is_cut { Split::UnclosedQuote } else { Split::Incomplete };
            };
            at = skip_padding(cell.span.end + 1);
            cells.push(cell);
        } else {
            at = memchr3(delimiter, b'\n', b'\r', &bytes[start..])
                .map_or(bytes.len(), |length| start + length);
            let padding = bytes[start..at].iter().rev().take_while(is_padding).count();
            cells.push(Cell { span: start..at - padding, has_doubled_quotes: false });
        }
        match bytes.get(at) {
            Some(byte) if *byte == delimiter => at += 1,
            Some(b'\n' | b'\r') => return Split::Row(at),
            Some(_) => return Split::TextAfterQuote,
            None if is_cut => return Split::UnclosedQuote,
            None if at_end => return Split::Row(at),
            None => return Split::Incomplete,
        }
    }
    Split::TooManyCells
}

fn quoted_cell(bytes: &[u8], start: usize) -> Option<Cell> {
    let (mut at, mut has_doubled_quotes) = (start, false);
    loop {
        at += memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(Cell { span: start..at, has_doubled_quotes });
        }
        (at, has_doubled_quotes) = (at + 2, true);
    }
}
