//! Functions on numbers.

use garua_record::FieldType::{Float, Int, Json};
use garua_record::Value;

use super::Body::{Custom, Floats};
use super::{Built, Call, Function, function};
use crate::kernels::arithmetic::{self, OVERFLOW, Operator};
use crate::kernels::cast::{self, Conversion};
use crate::node::Node;

/// Every float of this size or more is whole.
const ALL_WHOLE: f64 = (1_u64 << 52) as f64;

pub(super) const FUNCTIONS: &[Function] = &[
    function("abs", "x", 1..=1, Custom(|call| keeping_type(call, i64::checked_abs, |x, _| x.abs()))),
    function("sign", "x", 1..=1, Custom(|call| keeping_type(call, |x| Some(x.signum()), sign))),
    function("floor", "x", 1..=1, Custom(|call| whole(call, |x, _| x.floor()))),
    function("ceil ceiling", "x", 1..=1, Custom(|call| whole(call, |x, _| x.ceil() + 0.0))),
    function("round trunc", "x[, digits]", 1..=2, Custom(round)),
    function("mod", "x, y", 2..=2, Custom(modulo)),
    function("sqrt", "x", 1..=1, Floats(|x, _| x.sqrt())),
    function("cbrt", "x", 1..=1, Floats(|x, _| x.cbrt())),
    function("pow power", "x, y", 2..=2, Floats(f64::powf)),
    function("exp", "x", 1..=1, Floats(|x, _| x.exp())),
    function("ln", "x", 1..=1, Floats(|x, _| x.ln())),
    function("log", "[base, ]x", 1..=2, Custom(log)),
    function("log10", "x", 1..=1, Floats(|x, _| x.log10())),
    function("log2", "x", 1..=1, Floats(|x, _| x.log2())),
    function("sin", "x", 1..=1, Floats(|x, _| x.sin())),
    function("cos", "x", 1..=1, Floats(|x, _| x.cos())),
    function("tan", "x", 1..=1, Floats(|x, _| x.tan())),
    function("asin", "x", 1..=1, Floats(|x, _| x.asin())),
    function("acos", "x", 1..=1, Floats(|x, _| x.acos())),
    function("atan", "x", 1..=1, Floats(|x, _| x.atan())),
    function("atan2", "y, x", 2..=2, Floats(f64::atan2)),
    function("sinh", "x", 1..=1, Floats(|x, _| x.sinh())),
    function("cosh", "x", 1..=1, Floats(|x, _| x.cosh())),
    function("tanh", "x", 1..=1, Floats(|x, _| x.tanh())),
    function("degrees", "x", 1..=1, Floats(|x, _| x.to_degrees())),
    function("radians", "x", 1..=1, Floats(|x, _| x.to_radians())),
    function(
        "pi",
        "",
        0..=0,
        Custom(|_| Ok(Node::literal(Float, Value::Float(std::f64::consts::PI), "pi()"))),
    ),
];

fn sign(x: f64, _: f64) -> f64 {
    if x == 0.0 { 0.0 } else { x.signum() }
}

fn keeping_type(call: Call, on_int: fn(i64) -> Option<i64>, on_float: fn(f64, f64) -> f64) -> Built {
    let kind = call.arguments[0].kind;
    if !matches!(kind, Int | Json) {
        return call.floats(on_float);
    }
    Ok(Node::each_row(call.arguments, kind, &call.label, move |row, out| {
        let result = match arithmetic::number(row.value(0))? {
            Value::Int(int) => Value::Int(on_int(int).ok_or(OVERFLOW)?),
            Value::Float(float) => Value::Float(on_float(float, float)),
            _ => Value::Null,
        };
        cast::convert(result, kind, Conversion::Implicit, out)
    }))
}

fn whole(mut call: Call, on_float: fn(f64, f64) -> f64) -> Built {
    if call.arguments[0].kind == Int { Ok(call.arguments.remove(0)) } else { call.floats(on_float) }
}

/// Halves round away from zero. Adding zero turns `-0.0` into `0.0`.
fn round(mut call: Call) -> Built {
    let truncates = call.name == "trunc";
    if call.arguments.len() == 1 {
        return whole(call, if truncates { |x, _| x.trunc() + 0.0 } else { |x, _| x.round() + 0.0 });
    }
    let kind = if call.arguments[0].kind == Int { Int } else { Float };
    Ok(Node::each_row(call.typed(&[kind, Int])?, kind, &call.label, move |row, _| match row.value(0) {
        Value::Int(int) => Ok(Value::Int(round_int(int, row.int(1), truncates).ok_or(OVERFLOW)?)),
        _ => Ok(Value::Float(round_float(row.float(0), row.int(1), truncates) + 0.0)),
    }))
}

fn round_int(int: i64, digits: i64, truncates: bool) -> Option<i64> {
    let unit = 10_i128.pow(digits.clamp(-20, 0).unsigned_abs() as u32);
    let half = if truncates { 0 } else { unit / 2 * i128::from(int.signum()) };
    i64::try_from((i128::from(int) + half) / unit * unit).ok()
}

fn round_float(float: f64, digits: i64, truncates: bool) -> f64 {
    let scale = 10_f64.powi(digits.unsigned_abs().min(f64::MAX_10_EXP as u64) as i32);
    let scaled = if digits < 0 { float / scale } else { float * scale };
    let unscaled = |whole: f64| if digits < 0 { whole * scale } else { whole / scale };
    // Scaling 0.29 by 100 gives just under 29, which must not be truncated to 28.
    if scaled.abs() >= ALL_WHOLE || unscaled(scaled.round()) == float {
        return float;
    }
    unscaled(if truncates { scaled.trunc() } else { scaled.round() })
}

fn modulo(mut call: Call) -> Built {
    arithmetic::binary(call.arguments.remove(0), Operator::Modulo, call.arguments.remove(0), &call.label)
}

fn log(call: Call) -> Built {
    match call.arguments.len() {
        1 => call.floats(|x, _| x.log10()),
        _ => call.floats(|base, x| if base > 0.0 { x.log10() / base.log10() } else { f64::NAN }),
    }
}
