//! Functions on text. Positions and lengths count characters, and positions start at 1.

use std::collections::HashSet;

use garua_record::FieldType::{Bool, Int, Text};
use garua_record::Value;

use super::Body::{Custom, Rows};
use super::{Built, Call, Function, function};
use crate::kernels::cast;
use crate::limits::MAX_ARGUMENTS;
use crate::node::Node;
use crate::rows::{Arguments, Nulls, Outcome, check_length};

/// More characters to trim than this are put in a set, so that trimming stays linear.
const MAX_SCANNED_BYTES: usize = 64;

pub(super) const FUNCTIONS: &[Function] = &[
    function("length char_length character_length", "text", 1..=1, Rows(&[Text], Int, length)),
    function("lower", "text", 1..=1, Rows(&[Text], Text, lower)),
    function("upper", "text", 1..=1, Rows(&[Text], Text, upper)),
    function(
        "trim btrim",
        "text[, characters]",
        1..=2,
        Rows(&[Text; 2], Text, |row, _| trim(row, true, true)),
    ),
    function("ltrim", "text[, characters]", 1..=2, Rows(&[Text; 2], Text, |row, _| trim(row, true, false))),
    function("rtrim", "text[, characters]", 1..=2, Rows(&[Text; 2], Text, |row, _| trim(row, false, true))),
    function("substr substring", "text, start[, length]", 2..=3, Rows(&[Text, Int, Int], Text, substring)),
    function("left", "text, length", 2..=2, Rows(&[Text, Int], Text, left)),
    function("right", "text, length", 2..=2, Rows(&[Text, Int], Text, right)),
    function("replace", "text, from, to", 3..=3, Rows(&[Text; 3], Text, replace)),
    function("concat", "value, ...", 1..=MAX_ARGUMENTS, Custom(concat)),
    function("concat_ws", "separator, value, ...", 2..=MAX_ARGUMENTS, Custom(concat)),
    function("split_part", "text, separator, n", 3..=3, Rows(&[Text, Text, Int], Text, split_part)),
    function(
        "position",
        "part IN text",
        2..=2,
        Rows(&[Text; 2], Int, |row, _| position(row.text(1), row.text(0))),
    ),
    function(
        "strpos",
        "text, part",
        2..=2,
        Rows(&[Text; 2], Int, |row, _| position(row.text(0), row.text(1))),
    ),
    function("starts_with", "text, part", 2..=2, Rows(&[Text; 2], Bool, starts_with)),
    function("ends_with", "text, part", 2..=2, Rows(&[Text; 2], Bool, ends_with)),
    function("contains", "text, part", 2..=2, Rows(&[Text; 2], Bool, contains)),
    function(
        "lpad",
        "text, length[, fill]",
        2..=3,
        Rows(&[Text, Int, Text], Text, |row, out| pad(row, true, out)),
    ),
    function(
        "rpad",
        "text, length[, fill]",
        2..=3,
        Rows(&[Text, Int, Text], Text, |row, out| pad(row, false, out)),
    ),
    function("repeat", "text, times", 2..=2, Rows(&[Text, Int], Text, repeat)),
    function("reverse", "text", 1..=1, Rows(&[Text], Text, reverse)),
];

/// `left || right`
pub(crate) fn join(left: Node, right: Node, label: &str) -> Node {
    Node::each_row(vec![cast::to_text(left), cast::to_text(right)], Text, label, |row, out| {
        out.extend([row.text(0), row.text(1)]);
        Ok(Value::Text(out))
    })
}

/// Nulls are left out, but a null separator makes the result null.
fn concat(call: Call) -> Built {
    let has_separator = call.name == "concat_ws";
    let texts = call.arguments.into_iter().map(cast::to_text).collect();
    Ok(Node::kernel(texts, Text, &call.label, move |columns, rows| {
        rows.map(columns, Text, Nulls::Pass, &|row, out| {
            let Value::Text(separator) = (if has_separator { row.value(0) } else { Value::Text("") }) else {
                return Ok(Value::Null);
            };
            let mut gap = "";
            for value in &row.0[usize::from(has_separator)..] {
                if let Value::Text(text) = value {
                    append(out, gap)?;
                    append(out, text)?;
                    gap = separator;
                }
            }
            Ok(Value::Text(out))
        })
    }))
}

fn append(out: &mut String, text: &str) -> Result<(), String> {
    check_length(out.len() + text.len())?;
    out.push_str(text);
    Ok(())
}

fn count(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The first `chars` characters, and the rest.
fn split(text: &str, chars: i64) -> (&str, &str) {
    let chars = usize::try_from(chars.max(0)).unwrap_or(usize::MAX);
    text.split_at(text.char_indices().nth(chars).map_or(text.len(), |(at, _)| at))
}

fn length<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    Ok(Value::Int(count(row.text(0))))
}

fn lower<'a>(row: Arguments<'a>, out: &'a mut String) -> Outcome<'a> {
    change_case(row.text(0), str::make_ascii_lowercase, str::to_lowercase, out)
}

fn upper<'a>(row: Arguments<'a>, out: &'a mut String) -> Outcome<'a> {
    change_case(row.text(0), str::make_ascii_uppercase, str::to_uppercase, out)
}

fn change_case<'a>(
    text: &str,
    ascii: fn(&mut str),
    unicode: fn(&str) -> String,
    out: &'a mut String,
) -> Outcome<'a> {
    if text.is_ascii() {
        out.push_str(text);
        ascii(out);
    } else {
        *out = unicode(text);
    }
    Ok(Value::Text(out))
}

fn trim(row: Arguments<'_>, start: bool, end: bool) -> Outcome<'_> {
    let (text, characters) = (row.text(0), row.text_or(1, " \t\r\n"));
    let set: Option<HashSet<char>> =
        (characters.len() > MAX_SCANNED_BYTES).then(|| characters.chars().collect());
    let is_trimmed = |next| set.as_ref().map_or_else(|| characters.contains(next), |set| set.contains(&next));
    let text = if start { text.trim_start_matches(is_trimmed) } else { text };
    Ok(Value::Text(if end { text.trim_end_matches(is_trimmed) } else { text }))
}

/// A start before the text uses up some of the length, as in PostgreSQL.
fn substring<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    let skipped = row.int(1).saturating_sub(1);
    let text = match row.value(2) {
        Value::Int(length) if length < 0 => return Err(format!("the length {length} is negative")),
        Value::Int(length) => split(row.text(0), skipped.saturating_add(length)).0,
        _ => row.text(0),
    };
    Ok(Value::Text(split(text, skipped).1))
}

fn left<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    let (text, length) = (row.text(0), row.int(1));
    Ok(Value::Text(split(text, if length < 0 { count(text) + length } else { length }).0))
}

fn right<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    let (text, length) = (row.text(0), row.int(1));
    Ok(Value::Text(split(text, if length < 0 { length.saturating_neg() } else { count(text) - length }).1))
}

fn replace<'a>(row: Arguments<'a>, out: &'a mut String) -> Outcome<'a> {
    if row.text(1).is_empty() {
        return Ok(row.value(0));
    }
    let mut gap = "";
    for part in row.text(0).split(row.text(1)) {
        append(out, gap)?;
        append(out, part)?;
        gap = row.text(2);
    }
    Ok(Value::Text(out))
}

fn split_part<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    let (text, separator, number) = (row.text(0), row.text(1), row.int(2));
    let skipped =
        number.unsigned_abs().checked_sub(1).ok_or("parts are counted from 1, or from -1 at the end")?;
    let skipped = usize::try_from(skipped).unwrap_or(usize::MAX);
    let part = match separator {
        "" => Some(text).filter(|_| skipped == 0),
        _ if number < 0 => text.rsplit(separator).nth(skipped),
        _ => text.split(separator).nth(skipped),
    };
    Ok(Value::Text(part.unwrap_or("")))
}

fn position<'a>(text: &str, part: &str) -> Outcome<'a> {
    Ok(Value::Int(text.find(part).map_or(0, |at| count(&text[..at]) + 1)))
}

fn starts_with<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    Ok(Value::Bool(row.text(0).starts_with(row.text(1))))
}

fn ends_with<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    Ok(Value::Bool(row.text(0).ends_with(row.text(1))))
}

fn contains<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    Ok(Value::Bool(row.text(0).contains(row.text(1))))
}

fn pad<'a>(row: Arguments<'a>, at_start: bool, out: &'a mut String) -> Outcome<'a> {
    let length = row.int(1).max(0);
    let text = split(row.text(0), length).0;
    let missing = usize::try_from(length - count(text)).unwrap_or(usize::MAX);
    check_length(missing)?;
    out.push_str(if at_start { "" } else { text });
    out.extend(row.text_or(2, " ").chars().cycle().take(missing));
    out.push_str(if at_start { text } else { "" });
    Ok(Value::Text(out))
}

fn repeat<'a>(row: Arguments<'a>, out: &'a mut String) -> Outcome<'a> {
    let (text, times) = (row.text(0), usize::try_from(row.int(1).max(0)).unwrap_or(usize::MAX));
    check_length(text.len().saturating_mul(times))?;
    if !text.is_empty() {
        *out = text.repeat(times);
    }
    Ok(Value::Text(out))
}

fn reverse<'a>(row: Arguments<'a>, out: &'a mut String) -> Outcome<'a> {
    out.extend(row.text(0).chars().rev());
    Ok(Value::Text(out))
}
