//! `sum`, `min` and `max` of json values, in which whole numbers stay exact.
//!
//! After its count, such a fold keeps two words: a number's bits, and one of the tags below.

use std::cmp::Ordering;

use arrow_array::StringArray;
use garua_expr::{Failures, json_number};
use garua_record::number::{write_float, write_int};
use garua_record::{ColumnBuilder, Value};

/// A number's bits and its tag.
pub(super) type Number = [u64; 2];

const INT: u64 = 0;
const FLOAT: u64 = 1;
// Only a trial sum gets these tags, since its record is then rejected.
const BEYOND_INTS: u64 = 2;
const BEYOND_FLOATS: u64 = 3;
const ROUNDED: u64 = 4;

/// Each row's number. A row that holds something else is added to `failures`, with `advice`.
pub(super) fn read(column: &StringArray, advice: &str, failures: &mut Failures) -> Vec<Option<Number>> {
    let numbers = column.iter().enumerate().map(|(row, json)| match json_number(json?) {
        Ok(Value::Int(int)) => Some([int as u64, INT]),
        Ok(Value::Float(float)) => Some([float.to_bits(), FLOAT]),
        Ok(_) => None,
        Err(cause) => {
            failures.add(row, cause + advice);
            None
        }
    });
    numbers.collect()
}

#[inline(never)]
pub(super) fn add(words: &mut [u64], number: Number) {
    let sum = match ([words[1], words[2]], number) {
        ([_, tag], _) if tag > FLOAT => return,
        ([left, INT], [right, INT]) => {
            (left as i64).checked_add(right as i64).map_or([0, BEYOND_INTS], |sum| [sum as u64, INT])
        }
        (left, right) => match (as_float(left), as_float(right)) {
            ((left, 0), (right, 0)) if (left + right).is_finite() => [(left + right).to_bits(), FLOAT],
            ((_, 0), (_, 0)) => [0, BEYOND_FLOATS],
            _ => [0, ROUNDED],
        },
    };
    words[1..3].copy_from_slice(&sum);
}

pub(super) fn overflow(words: &[u64]) -> Option<&'static str> {
    match words[2] {
        BEYOND_INTS => Some("the sum would not fit in 64 bits"),
        BEYOND_FLOATS => Some("the sum would be beyond the range of a float"),
        ROUNDED => {
            Some("a sum with decimals would round a whole number; write `CAST(x AS float)` to allow that")
        }
        _ => None,
    }
}

/// Of equal numbers the int is kept, so that their order does not matter.
#[inline(never)]
pub(super) fn keep_extreme(words: &mut [u64], number: Number, is_first: bool, least: bool) {
    let replaces = match as_float(number).partial_cmp(&as_float([words[1], words[2]])) {
        Some(Ordering::Less) => least,
        Some(Ordering::Greater) => !least,
        _ => number[1] == INT,
    };
    if is_first || replaces {
        words[1..3].copy_from_slice(&number);
    }
}

/// The nearest float, and what the number is above it. Such pairs sort as the numbers do.
fn as_float([bits, tag]: Number) -> (f64, i128) {
    let int = bits as i64;
    if tag == INT { (int as f64, i128::from(int) - int as f64 as i128) } else { (f64::from_bits(bits), 0) }
}

pub(super) fn value(words: &[u64]) -> Value<'static> {
    if words[2] == INT { Value::Int(words[1] as i64) } else { Value::Float(f64::from_bits(words[1])) }
}

/// Pushes a [`value`], or null, to a json column.
pub(super) fn push(number: Value<'_>, scratch: &mut Vec<u8>, builder: &mut ColumnBuilder) {
    scratch.clear();
    match number {
        Value::Int(int) => write_int(int, scratch),
        Value::Float(float) => write_float(float, scratch),
        _ => return builder.push(Value::Null),
    }
    builder.push(std::str::from_utf8(scratch).map_or(Value::Null, Value::Json));
}
