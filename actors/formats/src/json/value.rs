//! One JSON value into its column.

use garua_record::FieldType;
use garua_record::suggest::quote;
use garua_record::time::TimeFormat;

use super::string::specials;
use super::syntax::{Kind, Token, skip_number};
use crate::buffer::ColumnBuffer;
use crate::missing::is_null_marker;
use crate::plain::short_decimal;
use crate::words::{Window, find_near, word};

/// Pushes the short, plain value that `window` starts with, or with no column passes over it, and returns its
/// length. Of `1e5` it may take only the `1`, so the caller checks what follows.
#[inline(always)]
pub(crate) fn read_plain(
    window: &Window,
    column: Option<&mut ColumnBuffer>,
    time: &TimeFormat,
) -> Option<usize> {
    let closes = |length: &usize| window.get(1 + length) == Some(&b'"');
    match (window[0], column) {
        (b'"', None) => Some(find_near(window, 1, specials).filter(closes)? + 2),
        (b'"', Some(column)) if column.kind == FieldType::Text => {
            let length = find_near(window, 1, specials).filter(closes)?;
            column.push_short_text(window, 1, length);
            Some(length + 2)
        }
        (b'"', Some(column)) => Some(column.push_plain_time(window, 1).filter(closes)? + 2),
        (_, Some(column)) => column.push_plain_number(window, b'.', time),
        (_, None) => match short_decimal(word(window, 0), b'.') {
            Some((_, length)) => Some(length),
            None => skip_number(window, 0),
        },
    }
}

/// Reads any value at `at` as `row`, in place of what [`read_plain`] made of it, and returns where it ends.
#[inline(never)]
pub(crate) fn read_any(
    text: &str,
    at: usize,
    column: Option<&mut ColumnBuffer>,
    row: usize,
    time: &TimeFormat,
    scratch: &mut String,
) -> Option<usize> {
    let (value, end) = token_in_line(text, at)?;
    if let Some(column) = column {
        if column.len() > row {
            column.truncate(row);
        }
        push_token(value, column, time, scratch).ok()?;
    }
    Some(end)
}

/// The value at `at` and where the spaces after it end, unless it is invalid or goes on in the next line.
#[inline(never)]
pub(crate) fn token_in_line(text: &str, at: usize) -> Option<(Token<'_>, usize)> {
    let skip_blanks =
        |at: usize| Some(at + text.as_bytes().get(at..)?.iter().position(|byte| *byte != b' ')?);
    let at = skip_blanks(at)?;
    let token = Token::at(text, at).ok()?;
    if token.kind == (Kind::Nested { loose: true })
        && memchr::memchr2(b'\n', b'\r', token.text.as_bytes()).is_some()
    {
        return None;
    }
    Some((token, skip_blanks(at + token.text.len())?))
}

pub(crate) fn push_token(
    value: Token<'_>,
    column: &mut ColumnBuffer,
    time: &TimeFormat,
    scratch: &mut String,
) -> Result<(), String> {
    match (value.kind, column.kind) {
        (Kind::Null, _) => column.push_null(),
        (_, FieldType::Json) => {
            value.write_compact(&mut column.text);
            column.end_text();
        }
        (Kind::Nested { .. }, kind) => {
            return Err(format!(
                "{} is nested and does not fit the type {kind}; declare it as json",
                quote(value.text)
            ));
        }
        (_, kind) => match value.content(scratch) {
            text if kind != FieldType::Text && is_null_marker(text.trim_ascii()) => column.push_null(),
            text => column.push_parsed(text, time)?,
        },
    }
    Ok(())
}
