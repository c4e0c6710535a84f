//! Checked arithmetic on numbers and times.

use arrow_array::{Float64Array, Int64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use garua_record::FieldType::{Float, Int, Json, Text, Timestamp};
use garua_record::{Column, Value};

use super::cast::{self, Conversion};
use crate::node::Node;
use crate::rows::{NOT_FINITE, Outcome, Rows};
use crate::{ExprError, json};

pub(crate) const OVERFLOW: &str = "the result does not fit a signed 64-bit integer";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

use Operator::{Add, Divide, Modulo, Multiply, Subtract};

impl Operator {
    /// The result, and whether it is wrong.
    #[inline(always)]
    fn ints(self, left: i64, right: i64) -> (i64, bool) {
        match self {
            Add => left.overflowing_add(right),
            Subtract => left.overflowing_sub(right),
            Multiply => left.overflowing_mul(right),
            Divide | Modulo if right == 0 => (0, true),
            Divide => left.overflowing_div(right),
            Modulo => (left.wrapping_rem(right), false),
        }
    }

    #[inline(always)]
    fn floats(self, left: f64, right: f64) -> (f64, bool) {
        finite(match self {
            Add => left + right,
            Subtract => left - right,
            Multiply => left * right,
            Divide => left / right,
            Modulo => left % right,
        })
    }

    fn cause(self, right_is_zero: bool, otherwise: &'static str) -> &'static str {
        if matches!(self, Divide | Modulo) && right_is_zero { "division by zero" } else { otherwise }
    }
}

#[inline(always)]
fn finite(result: f64) -> (f64, bool) {
    (result, !result.is_finite())
}

/// Lets through an int, a float, or a json value, which may be either.
pub(crate) fn numeric(node: Node) -> Result<Node, ExprError> {
    match node.kind {
        Int | Float | Json => Ok(node),
        _ if node.is_null() => cast::coerce(node, Int),
        _ => cast::coerce(node, Float),
    }
}

pub(crate) fn binary(left: Node, operator: Operator, right: Node, label: &str) -> Result<Node, ExprError> {
    let is_time = |node: &Node, other: &Node| {
        node.kind == Timestamp || (other.is_interval && matches!(node.kind, Json | Text))
    };
    if matches!(operator, Add | Subtract) && (is_time(&left, &right) || is_time(&right, &left)) {
        return on_times(left, operator, right, label);
    }
    if operator == Add && [&left, &right].iter().any(|node| node.kind == Text && !node.is_null()) {
        let fix = "join texts with `||`, or make a number of one with CAST";
        return Err(ExprError::new(format!("text cannot be added in `{label}`")).with_fix(fix));
    }
    let is_interval = match operator {
        Add | Subtract => left.is_interval && right.is_interval,
        Multiply => left.is_interval != right.is_interval,
        Divide | Modulo => left.is_interval && !right.is_interval,
    };
    let (left, right) = (numeric(left)?, numeric(right)?);
    let node = match (left.kind, right.kind) {
        (Int, Int) => {
            Node::kernel(vec![left, right], Int, label, move |columns, rows| ints(operator, columns, rows))
        }
        // Division is left out, or a reading of 21 would be truncated where one of 21.5 is not.
        (Int | Json, Int | Json) if operator != Divide => {
            Node::each_row(vec![left, right], Json, label, move |row, out| {
                let result = on_values(number(row.value(0))?, operator, number(row.value(1))?)?;
                cast::convert(result, Json, Conversion::Implicit, out)
            })
        }
        _ => {
            let operands = vec![cast::coerce(left, Float)?, cast::coerce(right, Float)?];
            Node::kernel(operands, Float, label, move |columns, rows| floats(operator, columns, rows))
        }
    };
    Ok(Node { is_interval, ..node })
}

pub(crate) fn negate(operand: Node) -> Result<Node, ExprError> {
    let label = format!("-{}", operand.label);
    let zero = Node { is_interval: operand.is_interval, ..Node::literal(Int, Value::Int(0), "0") };
    binary(zero, Subtract, numeric(operand)?, &label)
}

/// A json value as the number that it holds.
pub(crate) fn number(value: Value<'_>) -> Outcome<'_> {
    match value {
        Value::Json(json) => json::number(json),
        number => Ok(number),
    }
}

fn on_values(left: Value<'_>, operator: Operator, right: Value<'_>) -> Outcome<'static> {
    let (left, right) = match (left, right) {
        (Value::Int(left), Value::Int(right)) => {
            let (result, is_wrong) = operator.ints(left, right);
            return if is_wrong {
                Err(operator.cause(right == 0, OVERFLOW).into())
            } else {
                Ok(Value::Int(result))
            };
        }
        (Value::Int(left), Value::Float(right)) => (left as f64, right),
        (Value::Float(left), Value::Int(right)) => (left, right as f64),
        (Value::Float(left), Value::Float(right)) => (left, right),
        _ => return Ok(Value::Null),
    };
    let (result, is_wrong) = operator.floats(left, right);
    if is_wrong { Err(operator.cause(right == 0.0, NOT_FINITE).into()) } else { Ok(Value::Float(result)) }
}

fn on_times(left: Node, operator: Operator, right: Node, label: &str) -> Result<Node, ExprError> {
    let is_shift = right.is_interval || (operator == Add && right.is_null());
    if is_shift || (operator == Add && left.is_interval) {
        let (time, interval) = if is_shift { (left, right) } else { (right, left) };
        let micros_per_second = if operator == Add { 1e6 } else { -1e6 };
        let operands = vec![cast::fit(time, Timestamp)?, cast::coerce(interval, Float)?];
        return Ok(Node::each_row(operands, Timestamp, label, move |row, _| {
            Ok(Value::Timestamp(row.int(0).saturating_add((row.float(1) * micros_per_second).round() as i64)))
        }));
    }
    if operator == Add || [left.kind, right.kind].iter().any(|kind| matches!(kind, Int | Float)) {
        let message = format!("only an INTERVAL can be added to or taken from a timestamp in `{label}`");
        return Err(
            ExprError::new(message).with_fix("write INTERVAL '5 seconds', or n * INTERVAL '1 second'")
        );
    }
    let operands = vec![cast::fit(left, Timestamp)?, cast::fit(right, Timestamp)?];
    Ok(Node::each_row(operands, Float, label, |row, _| {
        Ok(Value::Float((row.int(0) - row.int(1)) as f64 / 1e6))
    }))
}

fn ints(operator: Operator, operands: &[Column], rows: &mut Rows<'_>) -> Column {
    let [Column::Int(left), Column::Int(right)] = operands else { unreachable!("the operands were checked") };
    let (left, right) = (&left.values()[..], &right.values()[..]);
    // A loop for each operator, so that no loop branches on it.
    let (mut values, any_wrong) = match operator {
        Add => combine(left, right, |a, b| Add.ints(a, b)),
        Subtract => combine(left, right, |a, b| Subtract.ints(a, b)),
        Multiply => combine(left, right, |a, b| Multiply.ints(a, b)),
        Divide => combine(left, right, |a, b| Divide.ints(a, b)),
        Modulo => combine(left, right, |a, b| Modulo.ints(a, b)),
    };
    let mut nulls = rows.validity(operands);
    if any_wrong {
        let cause = |a, b| operator.ints(a, b).1.then(|| operator.cause(b == 0, OVERFLOW));
        nulls = fail_wrong(left, right, &mut values, nulls, rows, &cause);
    }
    Column::Int(Int64Array::new(values.into(), nulls))
}

fn floats(operator: Operator, operands: &[Column], rows: &mut Rows<'_>) -> Column {
    let (left, right) = float_values(operands);
    let (mut values, any_wrong) = match operator {
        Add => combine(left, right, |a, b| Add.floats(a, b)),
        Subtract => combine(left, right, |a, b| Subtract.floats(a, b)),
        Multiply => combine(left, right, |a, b| Multiply.floats(a, b)),
        Divide => combine(left, right, |a, b| Divide.floats(a, b)),
        Modulo => combine(left, right, |a, b| Modulo.floats(a, b)),
    };
    let mut nulls = rows.validity(operands);
    if any_wrong {
        let cause = |a, b| operator.floats(a, b).1.then(|| operator.cause(b == 0.0, NOT_FINITE));
        nulls = fail_wrong(left, right, &mut values, nulls, rows, &cause);
    }
    Column::Float(Float64Array::new(values.into(), nulls))
}

/// Applies a function to one or two columns of floats. One column is passed as both arguments.
pub(crate) fn float_function(
    function: fn(f64, f64) -> f64,
    operands: &[Column],
    rows: &mut Rows<'_>,
) -> Column {
    let (left, right) = float_values(operands);
    let (mut values, any_wrong) = combine(left, right, |a, b| finite(function(a, b)));
    let mut nulls = rows.validity(operands);
    if any_wrong {
        let cause = |a, b| finite(function(a, b)).1.then_some(NOT_FINITE);
        nulls = fail_wrong(left, right, &mut values, nulls, rows, &cause);
    }
    Column::Float(Float64Array::new(values.into(), nulls))
}

fn float_values(operands: &[Column]) -> (&[f64], &[f64]) {
    match (operands.first(), operands.last()) {
        (Some(Column::Float(left)), Some(Column::Float(right))) => (left.values(), right.values()),
        _ => unreachable!("the operands were checked"),
    }
}

/// Computes every row, null or not, and says whether any result is wrong.
fn combine<T: Copy + Default>(
    left: &[T],
    right: &[T],
    compute: impl Fn(T, T) -> (T, bool),
) -> (Vec<T>, bool) {
    let mut values = vec![T::default(); left.len().max(right.len())];
    let mut any_wrong = false;
    let mut store = |value: &mut T, a, b| {
        let (result, is_wrong) = compute(a, b);
        *value = result;
        any_wrong |= is_wrong;
    };
    match (left, right) {
        (_, &[b]) => values.iter_mut().zip(left).for_each(|(value, a)| store(value, *a, b)),
        (&[a], _) => values.iter_mut().zip(right).for_each(|(value, b)| store(value, a, *b)),
        _ => values.iter_mut().zip(left).zip(right).for_each(|((value, a), b)| store(value, *a, *b)),
    }
    (values, any_wrong)
}

/// The second pass, which most batches skip: makes the wrong results null, and fails their rows.
fn fail_wrong<T: Copy + Default>(
    left: &[T],
    right: &[T],
    values: &mut [T],
    nulls: Option<NullBuffer>,
    rows: &mut Rows<'_>,
    cause: &dyn Fn(T, T) -> Option<&'static str>,
) -> Option<NullBuffer> {
    let valid = BooleanBuffer::collect_bool(values.len(), |row| {
        let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let Some(cause) = cause(left[row.min(left.len() - 1)], right[row.min(right.len() - 1)]) else {
            return is_valid;
        };
        values[row] = T::default();
        if is_valid {
            rows.fail(row, cause);
        }
        false
    });
    Some(NullBuffer::new(valid))
}
