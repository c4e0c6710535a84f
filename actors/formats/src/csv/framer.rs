//! Finding the dialect, the header and the rows of a CSV input.

use std::sync::Arc;

use garua_record::Schema;
use garua_record::suggest::{fix_for, printable, quote};
use garua_record::time::TimeFormat;

use super::header::Header;
use super::split::{Cell, Split, split};
use crate::framer::{FIX_ENCODING, Piece, line};
use crate::missing::is_null_marker;
use crate::{CsvOptions, DecoderPosition, FormatError, TimeGuess, windows_1252};

/// The width of a spreadsheet.
pub(crate) const MAX_COLUMNS: usize = 16_384;
/// Of delimiters that fit equally well, the last is taken.
pub(crate) const DELIMITERS: [u8; 4] = *b",|;\t";
const FIX_HEADER: &str = "set `skip_lines` if a title comes first, or `header = false` if there is no header";

pub(crate) struct CsvFramer {
    pub options: CsvOptions,
    fields: Vec<String>,
    /// The cells of the last row.
    pub cells: Vec<Cell>,
    /// Where this framer found the header.
    pub header_line: i64,
}

impl CsvFramer {
    pub(crate) fn new(options: &CsvOptions, schema: &Schema) -> Self {
        Self {
            options: options.clone(),
            fields: wanted_names(options, schema),
            cells: Vec::new(),
            header_line: 0,
        }
    }

    pub(crate) fn is_title(&self, line_index: i64) -> bool {
        usize::try_from(line_index).is_ok_and(|index| index < self.options.skip_lines)
    }

    pub(crate) fn piece(
        &mut self,
        bytes: &[u8],
        at_end: bool,
        position: &mut DecoderPosition,
    ) -> Result<Piece, FormatError> {
        let line_number = position.lines_ended + 1;
        let error = |problem| FormatError::Header { line: line_number, problem };
        let has_header = self.options.header != Some(false);
        let first_line = match line(bytes, at_end) {
            Piece::Record(length) => &bytes[..length],
            Piece::TooLong(_) if has_header && position.header.is_none() => {
                return Err(error(format!("is longer than a record may be; {FIX_HEADER}")));
            }
            piece => return Ok(piece),
        };
        if let Some(header) = &position.header {
            return Ok(self.row(bytes, at_end, first_line, header));
        }
        if let [b's', b'e', b'p', b'=', stated] | [b'"', b's', b'e', b'p', b'=', stated, b'"'] = *first_line {
            position.stated_delimiter = Some(stated);
            return Ok(Piece::Filler(first_line.len()));
        }
        let delimiter = match self.options.delimiter.or(position.stated_delimiter) {
            Some(byte) if can_delimit(byte) => byte,
            Some(byte) => return Err(FormatError::Delimiter(quote([byte]))),
            None => match self.sniff(bytes, at_end) {
                Some(delimiter) => delimiter,
                None => return Ok(Piece::Incomplete),
            },
        };
        let length = match split(bytes, at_end, delimiter, MAX_COLUMNS, &mut self.cells) {
            Split::Row(length) if self.is_blank() => return Ok(Piece::Filler(length)),
            Split::Row(length) => length,
            Split::Incomplete => return Ok(Piece::Incomplete),
            fault if has_header => {
                return Err(error(format!("{}; {FIX_HEADER}", describe(fault, MAX_COLUMNS))));
            }
            fault => return Ok(unreadable(first_line, &describe(fault, MAX_COLUMNS))),
        };
        if has_header {
            let row = &bytes[..length];
            let not_text = || error(format!("is not UTF-8: {}; {FIX_ENCODING}", quote(row)));
            let header = self.header(row, delimiter).ok_or_else(not_text)?;
            self.check(row, &header).map_err(error)?;
            (position.header, self.header_line) = (Some(Arc::new(header)), line_number);
            return Ok(Piece::Filler(length));
        }
        let titles =
            if self.fields.is_empty() { vec![String::new(); self.cells.len()] } else { self.fields.clone() };
        let header = Header { delimiter, least_cells: titles.len(), titles, line: String::new() };
        let piece = self.row(bytes, at_end, first_line, &header);
        // A broken first row is no evidence of the delimiter.
        position.header = matches!(piece, Piece::Record(_)).then(|| Arc::new(header));
        Ok(piece)
    }

    /// A row that is at fault loses only its first line, because its quotes cannot be trusted.
    fn row(&mut self, bytes: &[u8], at_end: bool, first_line: &[u8], header: &Header) -> Piece {
        let width = header.titles.len();
        let max_cells = width + usize::from(self.options.habits.has_trailing_delimiter);
        let is_too_wide = |cells: &[Cell]| cells.get(width).is_some_and(|extra| !extra.span.is_empty());
        let outcome = match split(bytes, at_end, header.delimiter, max_cells, &mut self.cells) {
            Split::Row(_) if is_too_wide(&self.cells) => Split::TooManyCells,
            outcome => outcome,
        };
        match outcome {
            Split::Incomplete => Piece::Incomplete,
            Split::Row(length) if self.is_blank() || repeats(header, &bytes[..length]) => {
                Piece::Filler(length)
            }
            Split::Row(length) if self.cells.len() >= header.least_cells => Piece::Record(length),
            _ if first_line.iter().all(|byte| [header.delimiter, b' '].contains(byte)) => {
                Piece::Filler(first_line.len())
            }
            _ => match split(first_line, true, header.delimiter, width, &mut self.cells) {
                Split::Row(_) => {
                    let problem =
                        format!("has only {} of {width} cells; it was probably cut short", self.cells.len());
                    unreadable(first_line, &problem)
                }
                fault => unreadable(first_line, &describe(fault, width)),
            },
        }
    }

    fn is_blank(&self) -> bool {
        self.cells.iter().all(|cell| cell.span.is_empty())
    }

    /// The delimiter that makes the first row fit the schema best, or else gives it most cells.
    fn sniff(&mut self, bytes: &[u8], at_end: bool) -> Option<u8> {
        let (has_header, decimal_comma) =
            (self.options.header != Some(false), self.options.decimal_comma == Some(true));
        // A single column says nothing of the delimiter.
        let default = if decimal_comma { b';' } else { b',' };
        let mut best = ((0, 0, 0), default);
        for delimiter in DELIMITERS {
            let fit = match split(bytes, at_end, delimiter, MAX_COLUMNS, &mut self.cells) {
                Split::Incomplete => return None,
                Split::Row(_) if self.cells.len() == 1 && delimiter != default => continue,
                Split::Row(length) if has_header => self
                    .header(&bytes[..length], delimiter)
                    .map_or(0, |header| header.match_fields(&self.fields).iter().flatten().count()),
                Split::Row(_) => usize::from(self.cells.len() == self.fields.len()),
                _ => continue,
            };
            // In a row of data, a comma is the likeliest to mean something else.
            let is_telling = !has_header && delimiter != b',' && (self.cells.len() > 1 || decimal_comma);
            let score = (fit, usize::from(is_telling), self.cells.len());
            if score >= best.0 {
                best = (score, delimiter);
            }
        }
        Some(best.1)
    }

    /// The text of a row that is not UTF-8, if it is Windows-1252. The cells then lie in that text.
    pub(crate) fn recode(&mut self, row: &[u8], delimiter: u8) -> Option<String> {
        let text = windows_1252::recode(row).filter(|_| !self.options.is_only_utf8)?;
        let split = split(text.as_bytes(), true, delimiter, MAX_COLUMNS, &mut self.cells);
        (split == Split::Row(text.len())).then_some(text)
    }

    /// The row that was just split, as a header, if it is text.
    fn header(&mut self, row: &[u8], delimiter: u8) -> Option<Header> {
        let row = String::from_utf8(row.to_vec()).ok().or_else(|| self.recode(row, delimiter))?;
        let mut scratch = String::new();
        let titles: Vec<String> =
            self.cells.iter().map(|cell| cell.text(&row, &mut scratch).trim().to_owned()).collect();
        let least_cells =
            titles.iter().rposition(|title| !title.is_empty()).map_or(titles.len(), |last| last + 1);
        // In a single column, a value may well equal the name.
        let line = if titles.len() > 1 { row } else { String::new() };
        Some(Header { delimiter, titles, least_cells, line })
    }

    fn check(&self, row: &[u8], header: &Header) -> Result<(), String> {
        if let Some(part) = self.options.combine.iter().find_map(|it| header.find_parts(it).err()) {
            let fix = printable(&fix_for(part, header.titles.iter().map(String::as_str)));
            return Err(format!("has no column {} for `combine`; {fix}", quote(part)));
        }
        if self.fields.is_empty() && self.options.header.is_none() && is_data(&header.titles) {
            return Err(format!(
                "is {}, which looks like data; set `header = false`, or `header = true` if those are names",
                quote(row)
            ));
        }
        if self.fields.is_empty() || header.match_fields(&self.fields).iter().any(Option::is_some) {
            return Ok(());
        }
        Err(format!(
            "is {}, which has none of the fields {}; check `schema` and `delimiter`, {FIX_HEADER}",
            quote(row),
            quote(self.fields.join(", "))
        ))
    }
}

/// The names that a header is expected to have.
pub(crate) fn wanted_names(options: &CsvOptions, schema: &Schema) -> Vec<String> {
    let parts = options.combine.iter().flat_map(|combination| combination.parts.iter().cloned());
    schema.names().map(str::to_owned).chain(parts).collect()
}

/// Whether a row is all numbers, or starts with a date and time.
fn is_data(cells: &[String]) -> bool {
    let is_number =
        |cell: &String| fast_float2::parse::<f64, _>(cell.replace(',', ".")).is_ok_and(f64::is_finite);
    let is_time = |cell: &String| {
        TimeFormat::default().parse_standard(cell).is_some() || TimeGuess::default().observe(cell)
    };
    // A table of years has nothing in its corner.
    cells.first().is_some_and(|first| {
        is_time(first) && first.contains(':')
            || !first.is_empty()
                && cells.iter().all(|cell| is_null_marker(cell) || is_number(cell) || is_time(cell))
                && cells.iter().any(is_number)
    })
}

fn repeats(header: &Header, row: &[u8]) -> bool {
    row == header.line.as_bytes()
        || !header.line.is_ascii() && windows_1252::recode(row).is_some_and(|text| text == header.line)
}

fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\r\n\0".contains(&byte)
}

fn unreadable(line: &[u8], problem: &str) -> Piece {
    Piece::Unreadable(line.len(), format!("the row {} {problem}", quote(line)))
}

fn describe(fault: Split, width: usize) -> String {
    match fault {
        Split::TooManyCells => {
            format!("has more cells than the {width} expected; a cell that holds the delimiter needs quotes")
        }
        Split::TextAfterQuote => {
            "has text after a closing quote; a quote inside a quoted cell is written twice".to_owned()
        }
        _ => "has an unclosed quote".to_owned(),
    }
}
