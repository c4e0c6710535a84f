//! Reads parts of JSON text in place. The text is valid, as a json column's always is.

use std::borrow::Cow;
use std::cmp::Ordering;

use garua_record::limits::MAX_JSON_DEPTH;
use garua_record::suggest::quote;
use garua_record::{Value, number};

/// The name of the value's type, as `json_typeof` gives it.
pub(crate) fn type_of(json: &str) -> &'static str {
    match json.trim_ascii_start().as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

pub(crate) fn is_string(json: &str) -> bool {
    json.trim_ascii_start().starts_with('"')
}

pub(crate) fn is_container(json: &str) -> bool {
    json.trim_ascii_start().starts_with(['{', '['])
}

/// A string's content, or any other value as it is written.
#[inline]
pub(crate) fn text(json: &str) -> Result<Cow<'_, str>, String> {
    let json = json.trim_ascii();
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(Cow::Borrowed(json)),
        Some(content) if !content.contains('\\') => Ok(Cow::Borrowed(content)),
        Some(_) => {
            serde_json::from_str(json).map(Cow::Owned).map_err(|_| format!("{} is not Unicode", quote(json)))
        }
    }
}

/// A number or a numeric string: an int if it is written as one, else a float, or null for `"NaN"`.
#[inline]
pub(crate) fn number(json: &str) -> Result<Value<'static>, String> {
    let text = text(json)?;
    let text = text.trim_ascii();
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return number::parse_int(text).map(Value::Int);
    }
    Ok(number::parse_float(text)?.map_or(Value::Null, Value::Float))
}

/// The member with this key, or the element at this index. A negative index counts from the end.
pub(crate) fn get<'a>(json: &'a str, step: Value<'_>) -> Result<Option<&'a str>, String> {
    Ok(match step {
        Value::Text(key) => {
            let mut parts = parts(json, '{');
            let mut found = None;
            // Of two members with one key the last counts, as in PostgreSQL.
            while let (Some(name), Some(value)) = (parts.next(), parts.next()) {
                if text(name).is_ok_and(|name| name == key) {
                    found = Some(value);
                }
            }
            found
        }
        Value::Int(index) => {
            let index = if index < 0 { index + elements(json).count() as i64 } else { index };
            usize::try_from(index).ok().and_then(|index| elements(json).nth(index))
        }
        Value::Json(key) if is_string(key) => get(json, Value::Text(&text(key)?))?,
        Value::Json(index) => get(json, Value::Int(number::parse_int(index.trim_ascii())?))?,
        _ => None,
    })
}

/// An array's elements. Any other value has none.
pub(crate) fn elements(json: &str) -> impl Iterator<Item = &str> {
    parts(json, '[')
}

/// What lies between the commas and colons of a value that starts with `opening`.
fn parts(json: &str, opening: char) -> impl Iterator<Item = &str> {
    let mut rest = json.trim_ascii_start().strip_prefix(opening).unwrap_or("");
    std::iter::from_fn(move || {
        let (end, _) = scan(rest.as_bytes());
        let part = rest.get(..end)?.trim_ascii();
        rest = rest.get(end + 1..)?;
        (!part.is_empty()).then_some(part)
    })
}

/// Where the first value ends, and how deep it nests.
fn scan(bytes: &[u8]) -> (usize, usize) {
    let (mut at, mut depth, mut deepest) = (0, 0, 0);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b',' | b':' | b'}' | b']' if depth == 0 => break,
            b'{' | b'[' => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b'}' | b']' => depth -= 1,
            b'"' => at = closing_quote(bytes, at + 1),
            _ => {}
        }
        at += 1;
    }
    (at, deepest)
}

fn closing_quote(bytes: &[u8], mut at: usize) -> usize {
    while let Some(offset) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[at + offset] == b'"' {
            return at + offset;
        }
        at += offset + 2;
    }
    bytes.len()
}

/// Checks any text, and appends it as JSON on one line.
pub(crate) fn parse(text: &str, out: &mut String) -> Result<(), String> {
    let value: &serde_json::value::RawValue =
        serde_json::from_str(text).map_err(|cause| format!("{} is not JSON ({cause})", quote(text)))?;
    if scan(value.get().as_bytes()).1 > MAX_JSON_DEPTH {
        return Err(format!("{} nests deeper than the limit of {MAX_JSON_DEPTH}", quote(text)));
    }
    out.extend(value.get().split(['\n', '\r']));
    Ok(())
}

/// Whether two values are the same, whatever their spacing and the order of their keys.
pub(crate) fn same(left: &str, right: &str) -> Result<bool, String> {
    let read = |json| {
        serde_json::from_str(json).map_err(|cause| format!("{} cannot be compared ({cause})", quote(json)))
    };
    Ok(left == right || same_tree(&read(left)?, &read(right)?))
}

fn same_tree(left: &serde_json::Value, right: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Number, Object};
    match (left, right) {
        (Array(left), Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| same_tree(left, right))
        }
        (Object(left), Object(right)) => {
            let is_matched =
                |(key, value)| right.get::<String>(key).is_some_and(|other| same_tree(value, other));
            left.len() == right.len() && left.iter().all(is_matched)
        }
        (Number(left), Number(right)) if left.is_f64() != right.is_f64() => {
            let (left, right) = (left.to_string(), right.to_string());
            crate::kernels::compare::order(Value::Json(&left), Value::Json(&right))
                == Ok(Some(Ordering::Equal))
        }
        _ => left == right,
    }
}
