//! What the text of a cell means.

use garua_record::FieldType;
use garua_record::number::parse_float;
use garua_record::suggest::quote;
use garua_record::time::TimeFormat;

use crate::buffer::ColumnBuffer;
use crate::json::string::write_string;
use crate::json::syntax::skip_number;
use crate::missing::{Markers, is_null_marker};
use crate::time_guess::is_clock;
use crate::{CsvOptions, DecimalMark, Format, ReadOptions};

const UNEXPECTED_POINT: &str = "has a point, but `decimal` is \",\"; thousands marks are not read";
pub(crate) const AMBIGUOUS_POINT: &str = "is ambiguous: the input has decimal commas, so its point may mark thousands; \
     set `decimal` to \",\" or \".\", and numbers with the other mark are rejected";
pub(crate) const THOUSANDS_POINT: &str = "is ambiguous: its point may mark thousands, and those are not read; \
     set `decimal = \".\"` if it marks decimals";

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
    /// The input's head has shown that its commas mark decimals.
    is_comma_settled: bool,
    /// Nothing says that `12.000` is twelve.
    doubts_whole_points: bool,
    pub missing: Markers,
    scratch: String,
}

impl CellRules {
    pub(crate) fn new(options: &ReadOptions, delimiter: u8) -> Self {
        let CsvOptions { decimal_comma, habits, .. } = &options.csv;
        let is_comma_settled = decimal_comma.is_none() && habits.decimal_mark == DecimalMark::Comma;
        let decimal_comma = decimal_comma.or((delimiter == b',' && !is_comma_settled).then_some(false));
        Self {
            time: options.time.clone(),
            decimal_comma,
            shows_commas: is_comma_settled,
            is_comma_settled,
            doubts_whole_points: decimal_comma.is_none() && options.format == Format::Csv,
            missing: Markers::new(options),
            scratch: String::new(),
        }
    }

    #[inline]
    pub(crate) fn is_missing(&self, cell: &str) -> bool {
        cell.is_empty() || self.missing.has(cell)
    }

    pub(crate) fn mark(&self, cell: &str) -> Mark {
        match mark_of(cell, self.decimal_comma) {
            Mark::Ambiguous if self.is_comma_settled => Mark::Comma,
            mark => mark,
        }
    }

    /// Whether `cell`, in a field of type `kind`, is the first sign that the input has decimal commas.
    #[inline]
    pub(crate) fn is_first_comma(&self, cell: &str, kind: FieldType) -> bool {
        self.decimal_comma.is_none()
            && !self.shows_commas
            && holds_numbers(kind)
            && proves_decimal_comma(cell.trim_ascii())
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
            FieldType::Int
                if self.doubts_whole_points
                    && may_group_thousands(trimmed)
                    && !self.is_missing_number(trimmed) =>
            {
                return Err(format!("{} {THOUSANDS_POINT}", quote(trimmed)));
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

    fn is_missing_number(&self, number: &str) -> bool {
        let numbers = &self.missing.numbers;
        !numbers.is_empty() && parse_float(number).is_ok_and(|it| it.is_some_and(|it| numbers.contains(&it)))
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
        if self.is_missing_number(number) {
            column.push_null();
            return Ok(());
        }
        column.push_parsed(number, &self.time).map_err(|cause| match column.kind {
            FieldType::Timestamp if is_clock(cell) => format!(
                "{} has no date; join the columns of date and time with `combine = {{ ts = [\"Date\", \"Time\"] }}`",
                quote(cell)
            ),
            kind => self.missing.advise(cause.replacen(&quote(number), &quote(cell), 1), cell, kind),
        })
    }
}

pub(crate) fn mark_of(cell: &str, decimal_comma: Option<bool>) -> Mark {
    let unsigned = cell.strip_prefix(['-', '+']).unwrap_or(cell);
    let Some(at) = unsigned.bytes().position(|byte| !byte.is_ascii_digit()) else {
        return Mark::Standard;
    };
    let (whole, rest) = unsigned.as_bytes().split_at(at);
    let is_numeric = || rest.iter().all(|byte| byte.is_ascii_digit() || b".,eE+-".contains(byte));
    let is_group = || rest.len() == 4 && rest[1..].iter().all(u8::is_ascii_digit);
    match (rest[0], decimal_comma) {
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

/// Whether `cell` is a number like `2,5`, whose comma cannot mark thousands.
pub fn proves_decimal_comma(cell: &str) -> bool {
    mark_of(cell, None) == Mark::Comma && cell.ends_with(|last: char| last.is_ascii_digit())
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

/// Appends `cell` as a number or a bool if JSON would write one so, and else as a string.
pub(crate) fn write_as_json(cell: &str, out: &mut Vec<u8>) {
    if matches!(cell, "true" | "false") || skip_number(cell.as_bytes(), 0) == Some(cell.len()) {
        out.extend_from_slice(cell.as_bytes());
    } else {
        write_string(cell, out);
    }
}
