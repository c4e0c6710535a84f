//! The aggregate functions that keep a sketch: distinct counts, quantiles and heavy hitters.

use std::ops::RangeInclusive;

use garua_expr::{AggregateCall, Expr, Failures};
use garua_plan::{PlanError, Setting};
use garua_record::{Column, ColumnBuilder, FieldType, Value};
use garua_sketches::{Distinct, HeavyHitters, HyperLogLog, Quantiles, RelativeQuantiles};
use garua_stage::StatePart;
use garua_stage::fields::expression_error;

use super::slot::{EMPTY_SKETCH_BYTES, Sketch, Slot};

/// With [`MAX_HITTERS`], it keeps a result far below the limit on a record.
const MAX_HITTER_BYTES: usize = 1024;
const MAX_HITTERS: f64 = 500.0;

/// An estimate is within this many standard errors 19 times in 20.
const STANDARD_ERRORS: f64 = 2.0;

/// Each function's name, and how a call of it is written.
const FUNCTIONS: [(&str, &str); 7] = [
    ("approx_distinct", "x[, error]"),
    ("approx_distinct_error", "x[, error]"),
    ("median", "x"),
    ("quantile", "x, q"),
    ("approx_quantile", "x, q[, error]"),
    ("approx_quantile_error", "x, q[, error]"),
    ("heavy_hitters", "x, k[, error]"),
];

/// Which sketch a call keeps, and what it asks of it. With `bound`, it asks how far off the answer may be.
#[derive(Clone, Copy)]
pub(super) enum Sketching {
    Distinct,
    ApproxDistinct { error: f64, bound: bool },
    Quantile { q: f64 },
    ApproxQuantile { q: f64, error: f64, bound: bool },
    HeavyHitters { k: usize, error: f64 },
}

impl Sketching {
    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        FUNCTIONS.into_iter().map(|(name, _)| name)
    }

    /// Also gives the argument as the sketch takes it. `None` if the call keeps no sketch.
    pub(super) fn compile(
        call: &AggregateCall,
        setting: &Setting,
    ) -> Result<Option<(Self, Expr, StatePart)>, PlanError> {
        let name = call.function.as_str();
        let usage = match FUNCTIONS.iter().find(|(known, _)| *known == name) {
            Some((_, usage)) => usage,
            None if call.distinct => "DISTINCT x",
            None => return Ok(None),
        };
        let misused = |cause: String| setting.error(cause).with_fix(format!("write it as `{name}({usage})`"));
        let number = |argument: &Expr, label: &str, range: RangeInclusive<f64>| {
            let (least, most) = (range.start(), range.end());
            let number = argument.as_number().filter(|number| range.contains(number));
            number.ok_or_else(|| misused(format!("`{label}` must be a constant from {least} to {most}")))
        };
        let error = |rest: &[Expr], default: f64, least: f64| {
            rest.first().map_or(Ok(default), |error| number(error, "error", least..=0.5))
        };
        let bound = name.ends_with("_error");
        let sketching = match (name.trim_end_matches("_error"), &call.arguments[..]) {
            ("count", [_]) => Self::Distinct,
            ("approx_distinct", [_, rest @ ..]) if rest.len() <= 1 => {
                Self::ApproxDistinct { error: error(rest, 0.01, 0.002)?, bound }
            }
            ("median", [_]) => Self::Quantile { q: 0.5 },
            ("quantile", [_, q]) => Self::Quantile { q: number(q, "q", 0.0..=1.0)? },
            ("approx_quantile", [_, q, rest @ ..]) if rest.len() <= 1 => Self::ApproxQuantile {
                q: number(q, "q", 0.0..=1.0)?,
                error: error(rest, 0.01, 0.0001)?,
                bound,
            },
            ("heavy_hitters", [_, k, rest @ ..]) if rest.len() <= 1 => {
                let k = number(k, "k", 1.0..=MAX_HITTERS)?;
                if k.fract() != 0.0 {
                    return Err(misused("`k` must be a whole number".to_owned()));
                }
                Self::HeavyHitters { k: k as usize, error: error(rest, 0.001, 0.0001)? }
            }
            _ => return Err(misused(format!("`{name}` has the wrong number of arguments"))),
        };
        let (argument, kind) = (call.arguments[0].clone(), call.arguments[0].kind());
        let mut part = StatePart { name: call.sql.clone(), kind: Some(kind) };
        let argument = match (sketching, kind) {
            (Self::Distinct | Self::ApproxDistinct { .. }, _) => Ok(argument),
            (Self::HeavyHitters { .. }, _) => {
                // Values are kept as they are written, so those of ints are of no use once they are floats.
                part.name = format!("{} of {kind}", call.sql);
                argument.cast(FieldType::Json)
            }
            (_, FieldType::Int | FieldType::Float | FieldType::Json) => argument.coerce(FieldType::Float),
            _ => {
                let error = setting.error(format!("`{name}` needs a number, but its argument is {kind}"));
                return Err(error.with_fix("cast it, as in `CAST(x AS float)`"));
            }
        };
        Ok(Some((sketching, argument.map_err(|error| expression_error(setting, error))?, part)))
    }

    pub(super) fn result_kind(self) -> FieldType {
        match self {
            Self::Distinct | Self::ApproxDistinct { .. } => FieldType::Int,
            Self::Quantile { .. } | Self::ApproxQuantile { .. } => FieldType::Float,
            Self::HeavyHitters { .. } => FieldType::Json,
        }
    }

    /// No value adds more to [`Slot::sketch_bytes`].
    pub(super) fn growth_bytes(self) -> usize {
        let text = if let Self::HeavyHitters { .. } = self { MAX_HITTER_BYTES } else { 0 };
        2 * EMPTY_SKETCH_BYTES + text
    }

    /// Fails the values that no sketch of this kind takes.
    pub(super) fn refuse(self, values: &Column, failures: &mut Failures) {
        let (Self::HeavyHitters { .. }, Column::Json(texts)) = (self, values) else { return };
        for (row, _) in
            texts.iter().enumerate().filter(|(_, text)| text.map_or(0, str::len) > MAX_HITTER_BYTES)
        {
            failures.add(
                row,
                format!("the value is longer than {MAX_HITTER_BYTES} bytes, the limit for heavy hitters"),
            );
        }
    }

    /// `value` is not null.
    pub(super) fn add(self, value: Value<'_>, slot: &mut Slot) {
        let Slot::Sketch(sketch) = slot else {
            *slot = Slot::Sketch(Box::new(self.empty()));
            return self.add(value, slot);
        };
        match (&mut **sketch, value) {
            (Sketch::Distinct(sketch), _) => sketch.add(identity(value, &mut [0; 9])),
            (Sketch::HyperLogLog(sketch), _) => sketch.add(identity(value, &mut [0; 9])),
            (Sketch::Quantiles(sketch), Value::Float(number)) => sketch.add(number),
            (Sketch::RelativeQuantiles(sketch), Value::Float(number)) => sketch.add(number),
            (Sketch::HeavyHitters(sketch), Value::Json(text)) => sketch.add(text),
            _ => unreachable!("the argument was converted for its sketch"),
        }
    }

    fn empty(self) -> Sketch {
        match self {
            Self::Distinct => Sketch::Distinct(Distinct::default()),
            Self::ApproxDistinct { error, .. } => Sketch::HyperLogLog(HyperLogLog::new(error)),
            Self::Quantile { .. } => Sketch::Quantiles(Quantiles::default()),
            Self::ApproxQuantile { error, .. } => Sketch::RelativeQuantiles(RelativeQuantiles::new(error)),
            Self::HeavyHitters { error, .. } => Sketch::HeavyHitters(HeavyHitters::new(error)),
        }
    }

    /// Gives the bytes of text that the result has.
    #[inline(never)]
    pub(super) fn push_result(self, slot: &Slot, builder: &mut ColumnBuilder) -> usize {
        let sketch = if let Slot::Sketch(sketch) = slot { Some(&**sketch) } else { None };
        let float = |number: Option<f64>| number.map_or(Value::Null, Value::Float);
        let mut list = String::new();
        builder.push(match (self, sketch) {
            (_, Some(Sketch::Distinct(sketch))) => Value::Int(sketch.count() as i64),
            (Self::ApproxDistinct { bound, .. }, Some(Sketch::HyperLogLog(sketch))) => {
                Value::Int(match bound {
                    true => (STANDARD_ERRORS * sketch.standard_error()).ceil() as i64,
                    false => sketch.estimate().round() as i64,
                })
            }
            (Self::Quantile { q }, Some(Sketch::Quantiles(sketch))) => float(sketch.quantile(q)),
            (Self::ApproxQuantile { q, bound, .. }, Some(Sketch::RelativeQuantiles(sketch))) => {
                float(if bound { sketch.error(q) } else { sketch.quantile(q) })
            }
            (Self::HeavyHitters { k, .. }, Some(Sketch::HeavyHitters(sketch))) => {
                let error = sketch.error();
                let hitter =
                    |(value, count)| format!(r#"{{"value":{value},"count":{count},"error":{error}}}"#);
                list = format!("[{}]", Vec::from_iter(sketch.top(k).into_iter().map(hitter)).join(","));
                Value::Json(&list)
            }
            (Self::Distinct | Self::ApproxDistinct { .. }, _) => Value::Int(0),
            (Self::HeavyHitters { .. }, _) => Value::Json("[]"),
            _ => Value::Null,
        });
        list.len()
    }
}

/// Bytes that equal values share. A whole float has those of its int, so a change of plan may widen the argument.
fn identity<'a>(value: Value<'a>, scratch: &'a mut [u8; 9]) -> &'a [u8] {
    let (is_int, bits) = match value {
        Value::Text(text) | Value::Json(text) => return text.as_bytes(),
        Value::Int(number) | Value::Timestamp(number) => (true, number as u64),
        Value::Float(number) if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => {
            (true, number as i64 as u64)
        }
        Value::Float(number) => (false, number.to_bits()),
        Value::Bool(flag) => (true, flag.into()),
        Value::Null | Value::Image(_) => return &[],
    };
    scratch[0] = is_int.into();
    scratch[1..].copy_from_slice(&bits.to_le_bytes());
    scratch
}
