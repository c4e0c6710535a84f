//! Conversions between types: implicit ones, and `CAST`.

use std::borrow::Cow;

use arrow_array::Array;
use garua_record::FieldType::{self, Bool, Float, Int, Json, Text, Timestamp};
use garua_record::suggest::quote;
use garua_record::time::{self, TimeFormat};
use garua_record::{Column, Value, number};

use crate::node::Node;
use crate::rows::{Outcome, timestamp};
use crate::{ExprError, json};

/// 2^63, the first float above every int.
pub(crate) const INT_END: f64 = 9_223_372_036_854_775_808.0;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Conversion {
    /// Loses nothing: a fraction is not an int, and an object is not text.
    Implicit,
    Cast,
    /// As `Cast`, with null where that fails.
    TryCast,
}

/// Makes the conversions that need no `CAST`.
pub(crate) fn coerce(node: Node, kind: FieldType) -> Result<Node, ExprError> {
    if node.kind == kind || node.is_null() || matches!((node.kind, kind), (Int, Float) | (Json, _)) {
        return Ok(converted(node, kind, Conversion::Implicit));
    }
    let label = &node.label;
    let fix = match (node.kind, kind) {
        (Int | Float, Bool) => format!("compare it with something, as in `{label} > 0`"),
        (_, Bool) => "compare it with something".to_owned(),
        (Timestamp, Int | Float) => format!("write epoch({label}) for seconds, or epoch_ms({label})"),
        (Int | Float, Timestamp) => {
            format!("write to_timestamp({label}) for seconds, or to_timestamp_millis({label})")
        }
        (Bool, Timestamp) => "use a timestamp".to_owned(),
        _ => format!("write CAST({label} AS {kind})"),
    };
    Err(ExprError::new(format!("`{label}` is {}, where {kind} is needed", node.kind)).with_fix(fix))
}

/// As [`coerce`], and a text constant may also stand for a timestamp.
pub(crate) fn fit(node: Node, kind: FieldType) -> Result<Node, ExprError> {
    let Some(text) = node.constant_text().filter(|_| kind == Timestamp) else { return coerce(node, kind) };
    match TimeFormat::default().parse_standard(text.trim()).filter(|micros| time::RANGE.contains(micros)) {
        Some(micros) => Ok(Node::literal(Timestamp, Value::Timestamp(micros), &node.label)),
        None => Err(ExprError::new(format!("{} is not a time", node.label))
            .with_fix("write it like '2024-03-01T12:00:00Z' or '2024-03-01'")),
    }
}

/// Brings the values that one result is chosen from to one type.
pub(crate) fn unify(nodes: Vec<Node>, label: &str) -> Result<(Vec<Node>, FieldType), ExprError> {
    let typed = || nodes.iter().filter(|node| !node.is_null());
    let widest = [Timestamp, Json, Float].into_iter().find(|kind| typed().any(|node| node.kind == *kind));
    let kind = widest.or(typed().next().map(|node| node.kind)).unwrap_or(Text);
    let unified =
        nodes.into_iter().map(|node| if kind == Json { Ok(to_json(node)) } else { fit(node, kind) });
    let mismatch = |error: ExprError| ExprError {
        message: format!("the values of `{label}` must have one type: {}", error.message),
        ..error
    };
    Ok((unified.collect::<Result<_, _>>().map_err(mismatch)?, kind))
}

pub(crate) fn cast(node: Node, kind: FieldType, conversion: Conversion) -> Result<Node, ExprError> {
    if matches!((node.kind, kind), (Bool, Timestamp) | (Timestamp, Bool)) {
        let message = format!("`{}` is {}, which cannot become {kind}", node.label, node.kind);
        return Err(ExprError::new(message).with_fix("use a comparison or CASE"));
    }
    Ok(converted(node, kind, conversion))
}

pub(crate) fn to_text(node: Node) -> Node {
    converted(node, Text, Conversion::Cast)
}

/// Unlike `CAST`, this makes a JSON string of text.
pub(crate) fn to_json(node: Node) -> Node {
    converted(node, Json, Conversion::Implicit)
}

/// Makes a float of an int, and fails the rows that this would round.
pub(crate) fn to_exact_float(node: Node) -> Node {
    let label = node.label.clone();
    Node::kernel(vec![node], Float, &label, |columns, rows| {
        let Column::Int(ints) = &columns[0] else { unreachable!("the operand was checked to be int") };
        for (row, &int) in ints.values().iter().enumerate() {
            if int.unsigned_abs() >> f64::MANTISSA_DIGITS != 0
                && int as f64 as i128 != i128::from(int)
                && ints.is_valid(row)
            {
                rows.fail(row, &format!("another input makes the field a float, which would round {int}"));
            }
        }
        Column::Float(ints.unary(|int| int as f64))
    })
}

fn converted(node: Node, kind: FieldType, conversion: Conversion) -> Node {
    let label = node.label.clone();
    match (node.kind, kind) {
        _ if node.is_null() => Node::literal(kind, Value::Null, &label),
        (from, to) if from == to => node,
        (Int, Float) => Node::kernel(vec![node], Float, &label, |columns, _| match &columns[0] {
            Column::Int(ints) => Column::Float(ints.unary(|int| int as f64)),
            _ => unreachable!("the operand was checked to be int"),
        }),
        _ => Node::each_row(vec![node], kind, &label, move |row, out| {
            match convert(row.value(0), kind, conversion, out) {
                Err(_) if conversion == Conversion::TryCast => Ok(Value::Null),
                outcome => outcome,
            }
        }),
    }
}

/// Converts one value. A number stands for a time in milliseconds since the epoch, as in a source.
pub(crate) fn convert<'a>(
    value: Value<'a>,
    kind: FieldType,
    conversion: Conversion,
    out: &'a mut String,
) -> Outcome<'a> {
    Ok(match (value, kind) {
        (Value::Null, _) | (Value::Json(_), Json) | (Value::Text(_), Text) => value,
        (Value::Json(json), _) => return from_json(json, kind, conversion, out),
        (Value::Text(text), Json) if conversion == Conversion::Implicit => {
            *out = serde_json::to_string(text).map_err(|cause| cause.to_string())?;
            Value::Json(out)
        }
        (Value::Text(text), Json) => {
            json::parse(text, out)?;
            Value::Json(out)
        }
        (Value::Text(text), _) => return from_text(text, kind),
        (_, Text) => Value::Text(written(value, "", out)),
        (_, Json) => Value::Json(written(value, "\"", out)),
        (Value::Bool(truth), Int) => Value::Int(truth.into()),
        (Value::Bool(truth), Float) => Value::Float(truth.into()),
        (Value::Int(int), Bool) => Value::Bool(int != 0),
        (Value::Int(int), Float) => Value::Float(int as f64),
        (Value::Int(millis), Timestamp) => timestamp(millis.saturating_mul(time::MILLISECOND))?,
        (Value::Float(float), Bool) => Value::Bool(float != 0.0),
        (Value::Float(float), Int) => return rounded(float),
        (Value::Float(millis), Timestamp) => timestamp((millis * 1e3).round() as i64)?,
        (Value::Timestamp(micros), Int) => Value::Int(micros.div_euclid(time::MILLISECOND)),
        (Value::Timestamp(micros), Float) => Value::Float(micros as f64 / 1e3),
        _ => value,
    })
}

fn rounded(float: f64) -> Outcome<'static> {
    match (-INT_END..INT_END).contains(&float) {
        true => Ok(Value::Int(float.round() as i64)),
        false => Err(format!("{float:?} does not fit a signed 64-bit integer")),
    }
}

fn from_text(text: &str, kind: FieldType) -> Outcome<'static> {
    let text = text.trim_ascii();
    match kind {
        Bool => number::parse_bool(text).map(Value::Bool),
        Int => number::parse_int(text).map(Value::Int),
        Float => Ok(number::parse_float(text)?.map_or(Value::Null, Value::Float)),
        _ => read_time(&TimeFormat::default(), text),
    }
}

/// Reads a time. The format's own errors speak of a source's settings, which do not apply here.
pub(crate) fn read_time(format: &TimeFormat, text: &str) -> Outcome<'static> {
    format.parse(text).map(Value::Timestamp).map_err(|cause| match format.pattern {
        Some(_) => cause,
        None => format!("{} is not a time like 2024-03-01T12:00:00Z", quote(text)),
    })
}

fn from_json<'a>(json: &'a str, kind: FieldType, conversion: Conversion, out: &'a mut String) -> Outcome<'a> {
    let is_explicit = conversion != Conversion::Implicit;
    if json::is_container(json) && !(is_explicit && kind == Text) {
        return Err(format!("{} is a JSON {}, where {kind} is needed", quote(json), json::type_of(json)));
    }
    match (json::text(json)?, kind) {
        (Cow::Borrowed(text), Text) => Ok(Value::Text(text)),
        (Cow::Owned(text), Text) => {
            *out = text;
            Ok(Value::Text(out))
        }
        // A value casts as it would from a field of its own type, but whole numbers stay exact.
        (text, Bool | Int | Float) if is_explicit => from_text(&text, kind).or_else(|cause| {
            let own = match json.trim_ascii() {
                "true" => Value::Bool(true),
                "false" => Value::Bool(false),
                _ => json::number(json).or(Err(cause))?,
            };
            convert(own, kind, conversion, out)
        }),
        (text, _) => from_text(&text, kind),
    }
}

/// Writes a bool, a number, or a time between two `quote`s.
fn written<'a>(value: Value<'_>, quote: &str, out: &'a mut String) -> &'a str {
    let mut bytes = std::mem::take(out).into_bytes();
    match value {
        Value::Int(int) => number::write_int(int, &mut bytes),
        Value::Float(float) => number::write_float(float, &mut bytes),
        Value::Timestamp(micros) => {
            bytes.extend_from_slice(quote.as_bytes());
            time::write_rfc3339(micros, &mut bytes);
            bytes.extend_from_slice(quote.as_bytes());
        }
        _ => bytes.extend_from_slice(if value == Value::Bool(true) { b"true" } else { b"false" }),
    }
    *out = String::from_utf8(bytes).unwrap_or_default();
    out
}
