//! The rows that a kernel works on, and the one gate through which row-by-row results enter a column.

use arrow_buffer::{BooleanBuffer, NullBuffer};
use garua_record::limits::{MAX_COLUMN_BYTES, MAX_RECORD_BYTES};
use garua_record::{Column, ColumnBuilder, FieldType, Value, time};

use crate::Failures;

pub(crate) const NOT_FINITE: &str = "the result is not a finite number";

/// One row's value, or why it has none.
pub(crate) type Outcome<'a> = Result<Value<'a>, String>;

/// Computes one row. The string is empty, and is there to hold a text result.
pub(crate) type RowFunction<'f> = dyn for<'a> Fn(Arguments<'a>, &'a mut String) -> Outcome<'a> + 'f;

/// One row's arguments. Their types were checked, so a getter meets another type only as a missing
/// optional argument.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a>(pub &'a [Value<'a>]);

impl<'a> Arguments<'a> {
    pub(crate) fn value(self, index: usize) -> Value<'a> {
        self.0.get(index).copied().unwrap_or(Value::Null)
    }

    pub(crate) fn text_or(self, index: usize, default: &'a str) -> &'a str {
        match self.value(index) {
            Value::Text(text) | Value::Json(text) => text,
            _ => default,
        }
    }

    pub(crate) fn text(self, index: usize) -> &'a str {
        self.text_or(index, "")
    }

    pub(crate) fn int(self, index: usize) -> i64 {
        match self.value(index) {
            Value::Int(value) | Value::Timestamp(value) => value,
            _ => 0,
        }
    }

    pub(crate) fn float(self, index: usize) -> f64 {
        match self.value(index) {
            Value::Float(value) => value,
            _ => 0.0,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nulls {
    /// A null argument makes the result null.
    Spread,
    /// The function sees null arguments.
    Pass,
}

pub(crate) struct Rows<'a> {
    pub count: usize,
    /// The rows that take this branch, if not all do. The others may get any value, and never fail.
    pub wanted: Option<&'a BooleanBuffer>,
    pub failures: &'a mut Failures,
    pub label: &'a str,
}

impl Rows<'_> {
    #[inline]
    pub(crate) fn wants(&self, row: usize) -> bool {
        self.wanted.is_none_or(|wanted| wanted.value(row))
    }

    #[cold]
    pub(crate) fn fail(&mut self, row: usize, cause: &str) {
        if self.wants(row) && !self.failures.contains(row) {
            self.failures.add(row, format!("{cause} in `{}`", self.label));
        }
    }

    /// The rows in which no operand is null.
    pub(crate) fn validity(&self, operands: &[Column]) -> Option<NullBuffer> {
        operands.iter().fold(None, |so_far, operand| match operand.array().nulls() {
            Some(nulls) if nulls.null_count() == 0 => so_far,
            Some(nulls) if nulls.len() != self.count => Some(NullBuffer::new_null(self.count)),
            nulls => NullBuffer::union(so_far.as_ref(), nulls),
        })
    }

    /// Calls `function` on each wanted row.
    pub(crate) fn map(
        &mut self,
        operands: &[Column],
        kind: FieldType,
        nulls: Nulls,
        function: &RowFunction<'_>,
    ) -> Column {
        let validity = if nulls == Nulls::Spread { self.validity(operands) } else { None };
        let varying: Vec<_> = operands.iter().enumerate().filter(|(_, operand)| operand.len() > 1).collect();
        let mut arguments: Vec<Value<'_>> = operands.iter().map(|operand| operand.value(0)).collect();
        let mut text = String::new();
        let mut output = Output::new(kind, self.count);
        for row in 0..self.count {
            if !self.wants(row) || validity.as_ref().is_some_and(|validity| validity.is_null(row)) {
                output.builder.push(Value::Null);
                continue;
            }
            if output.is_full {
                output.push(Err(column_is_full()), row, self);
                continue;
            }
            for (index, operand) in &varying {
                arguments[*index] = operand.value(row);
            }
            text.clear();
            output.push(function(Arguments(&arguments), &mut text), row, self);
        }
        output.finish(self)
    }

    /// Makes a column of the values that `pick` gives for the rows.
    pub(crate) fn gather<'v>(&mut self, kind: FieldType, pick: impl Fn(usize) -> Value<'v>) -> Column {
        let mut output = Output::new(kind, self.count);
        (0..self.count).for_each(|row| output.push(Ok(pick(row)), row, self));
        output.finish(self)
    }
}

/// Refuses a text of this length, before it is made.
pub(crate) fn check_length(bytes: usize) -> Result<(), String> {
    match bytes > MAX_RECORD_BYTES {
        true => Err(format!("the text is longer than the limit of {MAX_RECORD_BYTES} bytes")),
        false => Ok(()),
    }
}

#[inline]
pub(crate) fn timestamp(micros: i64) -> Outcome<'static> {
    match time::RANGE.contains(&micros) {
        true => Ok(Value::Timestamp(micros)),
        false => Err("the time is outside the years 1 to 9998".to_owned()),
    }
}

#[cold]
fn column_is_full() -> String {
    format!("one batch's text is longer than the limit of {MAX_COLUMN_BYTES} bytes")
}

/// Builds a column, and fails the rows whose values a [`Column`] must not hold.
struct Output {
    builder: ColumnBuilder,
    text_bytes: usize,
    is_full: bool,
}

impl Output {
    fn new(kind: FieldType, capacity: usize) -> Self {
        Self { builder: ColumnBuilder::new(kind, capacity), text_bytes: 0, is_full: false }
    }

    fn finish(mut self, rows: &mut Rows<'_>) -> Column {
        if self.is_full {
            rows.failures.set_batch_too_large();
        }
        self.builder.finish()
    }

    #[inline]
    fn push(&mut self, outcome: Outcome<'_>, row: usize, rows: &mut Rows<'_>) {
        let value = outcome.and_then(|value| self.admit(value)).unwrap_or_else(|cause| {
            rows.fail(row, &cause);
            Value::Null
        });
        self.builder.push(value);
    }

    #[inline]
    fn admit<'v>(&mut self, value: Value<'v>) -> Outcome<'v> {
        match value {
            Value::Float(number) if !number.is_finite() => Err(NOT_FINITE.to_owned()),
            Value::Timestamp(micros) => timestamp(micros),
            Value::Json("null") => Ok(Value::Null),
            Value::Text(text) | Value::Json(text) => {
                check_length(text.len())?;
                if self.text_bytes + text.len() > MAX_COLUMN_BYTES {
                    self.is_full = true;
                    return Err(column_is_full());
                }
                self.text_bytes += text.len();
                Ok(value)
            }
            _ => Ok(value),
        }
    }
}
