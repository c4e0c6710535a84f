//! The grammar of JSON, checked without recursion. Beyond the standard, a bare `NaN` is a null.

use garua_record::limits::MAX_JSON_DEPTH;
use garua_record::suggest::quote;

use super::string::{skip_string, unescape};
use crate::words::{byte, find, non_digits};

const NULLS: [&[u8]; 4] = [b"null", b"NaN", b"nan", b"-nan"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Bool,
    Number,
    String {
        escaped: bool,
    },
    /// An array or an object. It is `loose` if it holds white space between tokens, or a `NaN`.
    Nested {
        loose: bool,
    },
}

/// A valid value, as it was written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    pub kind: Kind,
}

/// Where the grammar was broken, and how.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Expected(&'static str, usize),
    TooDeep,
}

impl<'a> Token<'a> {
    /// The value that starts at `at`, inside a record.
    #[inline]
    pub(crate) fn at(text: &'a str, at: usize) -> Result<Self, Fault> {
        let bytes = text.as_bytes();
        let (end, kind) = match byte(bytes, at) {
            b'{' | b'[' => skip_nested(bytes, at)?,
            _ => skip_scalar(bytes, at)?,
        };
        Ok(Self { text: &text[at..end], kind })
    }

    /// What a string says, or any other value as it was written.
    #[inline]
    pub(crate) fn content<'s>(self, scratch: &'s mut String) -> &'s str
    where
        'a: 's,
    {
        match self.kind {
            Kind::String { escaped: false } => &self.text[1..self.text.len() - 1],
            Kind::String { escaped: true } => unescape(&self.text[1..self.text.len() - 1], scratch),
            _ => self.text,
        }
    }

    /// Appends it as standard JSON with no white space between tokens.
    pub(crate) fn write_compact(self, out: &mut Vec<u8>) {
        let bytes = self.text.as_bytes();
        match self.kind {
            Kind::Null => out.extend_from_slice(b"null"),
            Kind::Nested { loose: true } => {
                let mut at = 0;
                while let Some(&first) = bytes.get(at) {
                    let (end, kind) = skip_scalar(bytes, at).unwrap_or((at + 1, self.kind));
                    if kind == Kind::Null {
                        out.extend_from_slice(b"null");
                    } else if !first.is_ascii_whitespace() {
                        out.extend_from_slice(&bytes[at..end]);
                    }
                    at = end;
                }
            }
            _ => out.extend_from_slice(bytes),
        }
    }
}

#[inline]
pub(crate) fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while matches!(byte(bytes, at), b' ' | b'\t' | b'\n' | b'\r') {
        at += 1;
    }
    at
}

/// Where the number at `at` ends.
#[inline(always)]
pub(crate) fn skip_number(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = |start: usize| Some(find(bytes, start, non_digits)).filter(|end| *end > start);
    let start = at + usize::from(byte(bytes, at) == b'-');
    let mut end = digits(start).filter(|end| *end == start + 1 || byte(bytes, start) != b'0')?;
    if byte(bytes, end) == b'.' {
        end = digits(end + 1)?;
    }
    if byte(bytes, end) | 0x20 == b'e' {
        end = digits(end + 1 + usize::from(matches!(byte(bytes, end + 1), b'+' | b'-')))?;
    }
    Some(end)
}

#[inline]
fn skip_scalar(bytes: &[u8], at: usize) -> Result<(usize, Kind), Fault> {
    let literal = |words: &[&[u8]], kind| {
        let rest = bytes.get(at..)?;
        words.iter().find(|word| rest.starts_with(word)).map(|word| (at + word.len(), kind))
    };
    let found = match byte(bytes, at) {
        b'"' => return skip_string(bytes, at).map(|(end, escaped)| (end, Kind::String { escaped })),
        b't' | b'f' => literal(&[b"true", b"false"], Kind::Bool),
        b'n' | b'N' => literal(&NULLS, Kind::Null),
        b'-' | b'0'..=b'9' => {
            skip_number(bytes, at).map(|end| (end, Kind::Number)).or_else(|| literal(&NULLS, Kind::Null))
        }
        _ => None,
    };
    found.ok_or(Fault::Expected("a value", at))
}

/// Where the key at `at` ends, whether it has escapes, and where the colon after it ends.
#[inline]
fn skip_key(bytes: &[u8], at: usize) -> Result<(usize, bool, usize), Fault> {
    if byte(bytes, at) != b'"' {
        return Err(Fault::Expected("a field name in double quotes", at));
    }
    let (end, escaped) = skip_string(bytes, at)?;
    let colon = skip_space(bytes, end);
    if byte(bytes, colon) == b':' {
        Ok((end, escaped, colon + 1))
    } else {
        Err(Fault::Expected("`:`", colon))
    }
}

/// The key at `at`, and where its value starts.
#[inline]
pub(crate) fn key_at(text: &str, at: usize) -> Result<(Token<'_>, usize), Fault> {
    let (end, escaped, after_colon) = skip_key(text.as_bytes(), at)?;
    let key = Token { text: &text[at..end], kind: Kind::String { escaped } };
    Ok((key, skip_space(text.as_bytes(), after_colon)))
}

fn skip_nested(bytes: &[u8], mut at: usize) -> Result<(usize, Kind), Fault> {
    // The record itself is the first level.
    let mut closers = [0; MAX_JSON_DEPTH - 1];
    let (mut depth, mut has_space, mut has_nan) = (0, false, false);
    let mut next_token = |from: usize| {
        let to = skip_space(bytes, from);
        has_space |= to != from;
        to
    };
    loop {
        let mut wants_comma = true;
        if let opener @ (b'{' | b'[') = byte(bytes, at) {
            *closers.get_mut(depth).ok_or(Fault::TooDeep)? = if opener == b'{' { b'}' } else { b']' };
            (depth, at, wants_comma) = (depth + 1, next_token(at + 1), false);
        } else {
            let (end, kind) = skip_scalar(bytes, at)?;
            has_nan |= kind == Kind::Null && &bytes[at..end] != b"null";
            at = next_token(end);
        }
        while byte(bytes, at) == closers[depth - 1] {
            if depth == 1 {
                return Ok((at + 1, Kind::Nested { loose: has_space || has_nan }));
            }
            (depth, at, wants_comma) = (depth - 1, next_token(at + 1), true);
        }
        let in_object = closers[depth - 1] == b'}';
        if wants_comma {
            if byte(bytes, at) != b',' {
                return Err(Fault::Expected(if in_object { "`,` or `}`" } else { "`,` or `]`" }, at));
            }
            at = next_token(at + 1);
        }
        if in_object {
            let (end, _, after_colon) = skip_key(bytes, at)?;
            next_token(end);
            at = next_token(after_colon);
        }
    }
}

/// Calls `visit` with each key and value of the object that is the whole of `record`, or says why it is
/// not one. Members before the fault have been visited by then.
pub(crate) fn for_each_member<'a>(
    record: &'a str,
    mut visit: impl FnMut(Token<'a>, Token<'a>),
) -> Result<(), String> {
    let bytes = record.as_bytes();
    let mut at = skip_space(bytes, 0);
    if byte(bytes, at) != b'{' {
        return Err(format!(
            "{} is not a JSON object; a record is written like {{\"name\": 1}}",
            quote(record)
        ));
    }
    at = skip_space(bytes, at + 1);
    let mut more = byte(bytes, at) != b'}';
    while more {
        let (key, start) = key_at(record, at).map_err(|fault| fault.describe(bytes))?;
        let in_field = |fault: Fault| {
            format!("field {}: {}", quote(key.content(&mut String::new())), fault.describe(bytes))
        };
        let value = Token::at(record, start).map_err(in_field)?;
        at = skip_space(bytes, start + value.text.len());
        match byte(bytes, at) {
            b',' => at = skip_space(bytes, at + 1),
            b'}' => more = false,
            _ => return Err(in_field(Fault::Expected("`,` or `}`", at))),
        }
        visit(key, value);
    }
    match skip_space(bytes, at + 1) {
        end if end == bytes.len() => Ok(()),
        end => Err(Fault::Expected("the end of the line", end).describe(bytes)),
    }
}

impl Fault {
    #[cold]
    pub(crate) fn describe(self, record: &[u8]) -> String {
        let Self::Expected(wanted, at) = self else {
            return format!("the JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels");
        };
        let rest = record.get(at..).unwrap_or_default();
        let unsigned = rest.strip_prefix(b"-").unwrap_or(rest);
        if rest.is_empty() {
            format!("the JSON ends where {wanted} should follow; the message was probably cut short")
        } else if unsigned.get(..3).is_some_and(|word| word.eq_ignore_ascii_case(b"inf")) {
            format!(
                "{} is not a finite number",
                quote(rest.split(|byte| b",]} ".contains(byte)).next().unwrap_or(rest))
            )
        } else {
            format!("invalid JSON at byte {}: expected {wanted}, found {}", at + 1, quote(rest))
        }
    }
}
