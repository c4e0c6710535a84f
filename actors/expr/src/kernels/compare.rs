//! Comparisons. An int and a float compare by their exact values.

use std::cmp::Ordering;

use arrow_array::{Array, StringArray};
use arrow_buffer::BooleanBuffer;
use garua_record::FieldType::{Bool, Float, Int, Json, Text, Timestamp};
use garua_record::suggest::quote;
use garua_record::{Column, Value, number};

use super::cast::{self, INT_END};
use super::logic::{Truth, bools, present};
use crate::node::Node;
use crate::rows::{Nulls, Rows};
use crate::{ExprError, json};

/// Every int up to this size is also a float.
const MAX_EXACT_INT: u64 = 1 << 53;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    fn symbol(self) -> &'static str {
        ["=", "<>", "<", "<=", ">", ">="][self as usize]
    }

    fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

pub(crate) fn compare(left: Node, comparison: Comparison, right: Node) -> Result<Node, ExprError> {
    let label = format!("{} {} {}", left.label, comparison.symbol(), right.label);
    Ok(Node::kernel(comparable(left, right)?, Bool, &label, move |columns, rows| {
        run(comparison, columns, rows)
    }))
}

/// `IS [NOT] DISTINCT FROM`, for which null is a value like any other.
pub(crate) fn distinct(left: Node, right: Node, negated: bool) -> Result<Node, ExprError> {
    let label =
        format!("{} IS {}DISTINCT FROM {}", left.label, if negated { "NOT " } else { "" }, right.label);
    Ok(Node::kernel(comparable(left, right)?, Bool, &label, move |columns, rows| {
        let equal = Truth::of(&run(Comparison::Equal, columns, rows), rows.count).yes;
        let either = &present(&columns[0], rows.count) | &present(&columns[1], rows.count);
        let same = &equal | &!&either;
        bools(if negated { same } else { !&same }, None)
    }))
}

/// Brings two operands to one type, or leaves them as two kinds of number.
fn comparable(left: Node, right: Node) -> Result<Vec<Node>, ExprError> {
    let is_exact =
        |node: &Node| matches!(node.constant(), Some(Value::Int(int)) if int.unsigned_abs() <= MAX_EXACT_INT);
    let kind = match (left.kind, right.kind) {
        (_, kind) if left.is_null() => kind,
        (kind, _) if right.is_null() => kind,
        (Int, Float) | (Float, Int) if is_exact(&left) || is_exact(&right) => Float,
        (Int | Float | Json, Int | Float | Json) => return Ok(vec![left, right]),
        (Json, kind) | (kind, Json) => kind,
        (Timestamp, Text) | (Text, Timestamp) => Timestamp,
        (kind, other) if kind == other => kind,
        (kind, other) => {
            let (name, other_name) = (&left.label, &right.label);
            let message =
                format!("`{name}` is {kind} and `{other_name}` is {other}, which cannot be compared");
            let fix = match (kind, other) {
                (Text, _) if right.constant().is_some() => {
                    format!("write '{other_name}' in single quotes, or CAST({name} AS {other})")
                }
                _ => format!("convert one of them, as in CAST({other_name} AS {kind})"),
            };
            return Err(ExprError::new(message).with_fix(fix));
        }
    };
    Ok(vec![cast::fit(left, kind)?, cast::fit(right, kind)?])
}

fn run(comparison: Comparison, operands: &[Column], rows: &mut Rows<'_>) -> Column {
    use Comparison::*;
    // All six reduce to `=` and `<`, which keeps the loops few.
    let is_swapped = matches!(comparison, Greater | LessOrEqual);
    let is_negated = matches!(comparison, NotEqual | GreaterOrEqual | LessOrEqual);
    let (left, right) = (&operands[usize::from(is_swapped)], &operands[usize::from(!is_swapped)]);
    let values = match (left, right, comparison.is_equality()) {
        (Column::Int(a), Column::Int(b), equal) | (Column::Timestamp(a), Column::Timestamp(b), equal) => {
            same_type(a.values(), b.values(), equal)
        }
        (Column::Float(a), Column::Float(b), equal) => same_type(a.values(), b.values(), equal),
        (Column::Int(a), Column::Float(b), true) | (Column::Float(b), Column::Int(a), true) => {
            pairs(a.values(), b.values(), int_equals)
        }
        (Column::Int(a), Column::Float(b), false) => pairs(a.values(), b.values(), int_is_less),
        (Column::Float(a), Column::Int(b), false) => {
            pairs(a.values(), b.values(), |a, b| !(int_is_less(b, a) | int_equals(b, a)))
        }
        (Column::Text(a), Column::Text(b), equal) => texts(a, b, equal),
        _ => return each_row(comparison, operands, rows),
    };
    bools(if is_negated { !&values } else { values }, rows.validity(operands))
}

fn same_type<T: Copy + PartialOrd>(left: &[T], right: &[T], equal: bool) -> BooleanBuffer {
    if equal { pairs(left, right, |a, b| a == b) } else { pairs(left, right, |a, b| a < b) }
}

fn pairs<A: Copy, B: Copy>(left: &[A], right: &[B], test: impl Fn(A, B) -> bool) -> BooleanBuffer {
    match (left, right) {
        (_, &[constant]) => BooleanBuffer::collect_bool(left.len(), |row| test(left[row], constant)),
        (&[constant], _) => BooleanBuffer::collect_bool(right.len(), |row| test(constant, right[row])),
        _ => BooleanBuffer::collect_bool(left.len(), |row| test(left[row], right[row])),
    }
}

fn texts(left: &StringArray, right: &StringArray, equal: bool) -> BooleanBuffer {
    let (left_step, right_step) = (usize::from(left.len() > 1), usize::from(right.len() > 1));
    BooleanBuffer::collect_bool(left.len().max(right.len()), |row| {
        let (left, right) = (left.value(row * left_step), right.value(row * right_step));
        if equal { left == right } else { left < right }
    })
}

/// Rounding keeps order, so only an int that rounds to the float itself needs a second look.
#[inline]
fn int_is_less(int: i64, float: f64) -> bool {
    ((int as f64) < float) | ((int as f64 == float) & ((float >= INT_END) | (int < float as i64)))
}

#[inline]
pub(crate) fn int_equals(int: i64, float: f64) -> bool {
    (int as f64 == float) & (float < INT_END) & (int == float as i64)
}

fn each_row(comparison: Comparison, operands: &[Column], rows: &mut Rows<'_>) -> Column {
    rows.map(operands, Bool, Nulls::Spread, &|row, _| {
        let order = match (row.value(0), row.value(1)) {
            // Any two json values are equal or not, though only some have an order.
            (Value::Json(left), Value::Json(right)) if comparison.is_equality() => {
                let equal = match json::is_container(left) && json::is_container(right) {
                    true => json::same(left, right)?,
                    false => left == right || order_json(left, right) == Ok(Some(Ordering::Equal)),
                };
                return Ok(Value::Bool(equal == (comparison == Comparison::Equal)));
            }
            (left, right) => order(left, right)?,
        };
        Ok(order.map_or(Value::Null, |order| Value::Bool(comparison.holds(order))))
    })
}

/// The order of two values of one type, or of two numbers. Null has none.
pub(crate) fn order(left: Value<'_>, right: Value<'_>) -> Result<Option<Ordering>, String> {
    Ok(match (left, right) {
        (Value::Json(left), Value::Json(right)) => order_json(left, right)?,
        (Value::Json(left), right) => order_plain(exact_number(left)?, right),
        (left, Value::Json(right)) => order_plain(left, exact_number(right)?),
        _ => order_plain(left, right),
    })
}

#[inline]
fn order_plain(left: Value<'_>, right: Value<'_>) -> Option<Ordering> {
    let mixed = |int, float| match int_is_less(int, float) {
        true => Ordering::Less,
        false if int_equals(int, float) => Ordering::Equal,
        false => Ordering::Greater,
    };
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(&right)),
        (Value::Int(left), Value::Int(right)) | (Value::Timestamp(left), Value::Timestamp(right)) => {
            Some(left.cmp(&right))
        }
        (Value::Float(left), Value::Float(right)) => left.partial_cmp(&right),
        (Value::Int(left), Value::Float(right)) => Some(mixed(left, right)),
        (Value::Float(left), Value::Int(right)) => Some(mixed(right, left).reverse()),
        (Value::Text(left), Value::Text(right)) => Some(left.cmp(right)),
        _ => None,
    }
}

fn order_json(left: &str, right: &str) -> Result<Option<Ordering>, String> {
    match (json::type_of(left), json::type_of(right)) {
        ("string", "string") | ("boolean", "boolean") => Ok(Some(json::text(left)?.cmp(&json::text(right)?))),
        ("number" | "string", "number" | "string") => {
            Ok(order_plain(exact_number(left)?, exact_number(right)?))
        }
        _ => Err(format!("{} and {} have no order", quote(left), quote(right))),
    }
}

/// A json number, with a large whole one exact even if it is written like a float.
#[inline]
pub fn exact_number(json: &str) -> Result<Value<'static>, String> {
    match json::number(json)? {
        Value::Float(float) if float.abs() >= MAX_EXACT_INT as f64 => {
            Ok(number::parse_int(json::text(json)?.trim_ascii()).map_or(Value::Float(float), Value::Int))
        }
        number => Ok(number),
    }
}
