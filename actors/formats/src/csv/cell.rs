//! What the text of a cell means.

use garua_record::FieldType;
use garua_record::number::parse_float;
use garua_record::suggest::quote;
use garua_record::time::TimeFormat;

use crate::buffer::ColumnBuffer;
use crate::json::string::write_string;
use crate::json::syntax::skip_number;
use crate::{CsvOptions, ReadOptions};

const NULL_MARKERS: [&str; 6] = ["NA", "N/A", "#N/A", "null", "NaN", "?"];
/// Above this, different whole numbers share a float.
const MAX_EXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

const UNEXPECTED_POINT: &str = "has a point, but `decimal` is \",\"; thousands marks are not read";
pub(crate) const AMBIGUOUS_POINT: &str = "is ambiguous: the input has decimal commas, so its point may mark thousands; \
     set `decimal` to \",\" or \".\", and numbers with the other mark are rejected";

/// How the decimal mark of a cell stands to the input's settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    /// The cell can be parsed as it is, whether or not it is a number.
    Standard,
    Comma,
    /// `1,234`.
    Ambiguous,
    UnexpectedComma,
    UnexpectedPoint,
}

pub(crate) struct CellRules {
    pub time: TimeFormat,
    decimal_comma: Option<bool>,
    /// No mark is set, but the input has had a decimal comma.
    pub shows_commas: bool,
    missing: Vec<String>,
    /// The markers that are numbers, so that `-200` also stands for `-200,0`.
    missing_numbers: Vec<f64>,
    scratch: String,
}

impl CellRules {
    pub(crate) fn new(options: &ReadOptions, delimiter: u8) -> Self {
        let CsvOptions { decimal_comma, missing, .. } = &options.csv;
        let numbers = missing.iter().filter_map(|marker| parse_float(marker.trim()).ok()?);
        Self {
            time: options.time.clone(),
            decimal_comma: decimal_comma.or((delimiter == b',').then_some(false)),
            shows_commas: false,
            missing: missing.iter().map(|marker| marker.trim().to_owned()).collect(),
            missing_numbers: numbers.filter(|number| number.abs() < MAX_EXACT_FLOAT).collect(),
            scratch: String::new(),
        }
    }

    #[inline]
    pub(crate) fn is_missing(&self, cell: &str) -> bool {
        cell.is_empty() || self.missing.iter().any(|marker| marker == cell)
    }

    pub(crate) fn mark(&self, cell: &str) -> Mark {
        let unsigned = cell.strip_prefix(['-', '+']).unwrap_or(cell);
        let Some(at) = unsigned.bytes().position(|byte| !byte.is_ascii_digit()) else {
            return Mark::Standard;
        };
        let (whole, rest) = unsigned.as_bytes().split_at(at);
        let is_numeric = || rest.iter().all(|byte| byte.is_ascii_digit() || b".,eE+-".contains(byte));
        let is_group = || rest.len() == 4 && rest[1..].iter().all(u8::is_ascii_digit);
        match (rest[0], self.decimal_comma) {
            (b'.', Some(true)) if is_numeric() => Mark::UnexpectedPoint,
            (b',', _) if !is_numeric() || rest[1..].iter().any(|byte| b".,".contains(byte)) => Mark::Standard,
            (b',', Some(false)) => Mark::UnexpectedComma,
            (b',', None) if matches!(whole, [b'1'..=b'9', ..]) && whole.len() <= 3 && is_group() => {
                Mark::Ambiguous
            }
            (b',', _) => Mark::Comma,
            _ => Mark::Standard,
        }
    }

    /// Whether `cell`, in a field of type `kind`, is the first sign that the input has decimal commas.
    #[inline]
    pub(crate) fn is_first_comma(&self, cell: &str, kind: FieldType) -> bool {
        self.decimal_comma.is_none()
            && !self.shows_commas
            && holds_numbers(kind)
            && self.mark(cell.trim_ascii()) == Mark::Comma
            && cell.trim_ascii().ends_with(|last: char| last.is_ascii_digit())
            && !self.is_missing(cell)
    }

    /// Whether `cell` is like `1.200` in an input with decimal commas.
    #[inline]
    pub(crate) fn has_doubtful_point(&self, cell: &str) -> bool {
        (self.shows_commas || self.decimal_comma == Some(true)) && may_group_thousands(cell)
    }

    /// Pushes `cell` as a value of the column's type.
    pub(crate) fn push(&mut self, cell: &str, column: &mut ColumnBuffer) -> Result<(), String> {
        let trimmed = cell.trim_ascii();
        match column.kind {
            _ if self.is_missing(cell) => column.push_null(),
            FieldType::Text => column.push_text(cell),
            _ if is_null_marker(trimmed) => column.push_null(),
            kind if self.has_doubtful_point(trimmed) && holds_numbers(kind) => {
                let problem = if self.shows_commas { AMBIGUOUS_POINT } else { UNEXPECTED_POINT };
                return Err(format!("{} {problem}", quote(trimmed)));
            }
            FieldType::Json => {
                write_as_json(cell, &mut column.text);
                column.end_text();
            }
            FieldType::Int | FieldType::Float => match with_ascii_minus(trimmed) {
                Some(number) => self.push(&number, column)?,
                None => self.push_number(trimmed, column)?,
            },
            FieldType::Timestamp if self.time.pattern.is_none() => self.push_number(trimmed, column)?,
            FieldType::Timestamp | FieldType::Bool | FieldType::Image => {
                column.push_parsed(trimmed, &self.time)?
            }
        }
        Ok(())
    }

    fn push_number(&mut self, cell: &str, column: &mut ColumnBuffer) -> Result<(), String> {
        let refuse = |problem: &str| Err(format!("{} {problem}", quote(cell)));
        let number = match self.mark(cell) {
            Mark::Standard => cell,
            Mark::Comma => {
                self.scratch.clear();
                self.scratch.extend(cell.chars().map(|c| if c == ',' { '.' } else { c }));
                &self.scratch
            }
            Mark::Ambiguous => {
                return refuse(
                    "is ambiguous: its comma may mark decimals or thousands; set `decimal = \",\"` if decimals",
                );
            }
            Mark::UnexpectedComma => {
                return refuse("has a comma; set `decimal = \",\"` if it marks decimals");
            }
            Mark::UnexpectedPoint => return refuse(UNEXPECTED_POINT),
        };
        if !self.missing_numbers.is_empty()
            && parse_float(number)
                .is_ok_and(|value| value.is_some_and(|value| self.missing_numbers.contains(&value)))
        {
            column.push_null();
            return Ok(());
        }
        column
            .push_parsed(number, &self.time)
            .map_err(|cause| cause.replacen(&quote(number), &quote(cell), 1))
    }
}

/// Some locales write numbers with the minus sign of typography.
#[inline]
pub(crate) fn with_ascii_minus(cell: &str) -> Option<String> {
    cell.strip_prefix('\u{2212}').map(|magnitude| format!("-{magnitude}"))
}

pub(crate) fn holds_numbers(kind: FieldType) -> bool {
    matches!(kind, FieldType::Int | FieldType::Float | FieldType::Json)
}

/// Whether `cell` is like `1.200` or `-35.000`.
pub(crate) fn may_group_thousands(cell: &str) -> bool {
    match cell.strip_prefix(['-', '+']).unwrap_or(cell).as_bytes() {
        [b'1'..=b'9', whole @ .., b'.', a, b, c] => {
            whole.len() < 3 && whole.iter().chain([a, b, c]).all(u8::is_ascii_digit)
        }
        _ => false,
    }
}

/// Whether a cell is null in any field but a text one.
pub(crate) fn is_null_marker(cell: &str) -> bool {
    cell.is_empty() || cell.len() <= 4 && NULL_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(cell))
}

/// Appends `cell` as a number or a bool if JSON would write one so, and else as a string.
pub(crate) fn write_as_json(cell: &str, out: &mut Vec<u8>) {
    if matches!(cell, "true" | "false") || skip_number(cell.as_bytes(), 0) == Some(cell.len()) {
        out.extend_from_slice(cell.as_bytes());
    } else {
        write_string(cell, out);
    }
}
