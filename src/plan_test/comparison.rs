//! Comparing rows as multisets, with a tolerance for floats.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt::Write;

use garua_record::time::TimeFormat;
use garua_record::{FieldType, Schema};
use serde_json::Value;

pub(super) struct Row {
    pub(super) value: Value,
    /// All that must be equal, as text.
    exact: String,
    floats: Vec<f64>,
    /// For each of `floats` that is written as a whole number, that number. Two such must be equal.
    wholes: Vec<Option<i128>>,
}

impl Row {
    pub(super) fn new(value: Value, columns: &Schema) -> Self {
        let mut row =
            Self { value: Value::Null, exact: String::new(), floats: Vec::new(), wholes: Vec::new() };
        for field in columns.fields() {
            match (field.kind, &value[&field.name]) {
                (FieldType::Float | FieldType::Json, inner) => row.add(inner),
                (_, exact) => row.add_exact(exact),
            }
        }
        Self { value, ..row }
    }

    fn add_exact(&mut self, part: impl std::fmt::Display) {
        let _ = write!(self.exact, "{part},");
    }

    /// Its depth is that of a record, which is limited.
    fn add(&mut self, value: &Value) {
        match value {
            Value::Number(number) => {
                self.add_exact("number");
                self.floats.push(number.as_f64().unwrap_or_default());
                self.wholes.push(number.as_i128());
            }
            Value::String(text) => match TimeFormat::default().parse_standard(text) {
                Some(micros) => self.add_exact(micros),
                None => self.add_exact(value),
            },
            Value::Array(items) => {
                self.add_exact(format_args!("[{}", items.len()));
                items.iter().for_each(|item| self.add(item));
            }
            Value::Object(members) => {
                self.add_exact(format_args!("{{{}", members.len()));
                for (name, member) in BTreeMap::from_iter(members) {
                    self.add_exact(format_args!("{name:?}"));
                    self.add(member);
                }
            }
            Value::Null | Value::Bool(_) => self.add_exact(value),
        }
    }

    fn order(&self, other: &Self) -> Ordering {
        let by_floats = || self.floats.partial_cmp(&other.floats).unwrap_or(Ordering::Equal);
        self.exact.cmp(&other.exact).then_with(by_floats).then_with(|| self.wholes.cmp(&other.wholes))
    }

    /// Whether it is alike but for its floats, and close in the first of them.
    fn is_near(&self, other: &Self, tolerance: f64) -> bool {
        self.exact == other.exact
            && self.floats.iter().zip(&other.floats).take(1).all(|(a, b)| is_close(*a, *b, tolerance))
    }

    fn matches(&self, other: &Self, tolerance: f64) -> bool {
        self.floats.iter().zip(&other.floats).all(|(a, b)| is_close(*a, *b, tolerance))
            && self.wholes.iter().zip(&other.wholes).all(|(a, b)| a.is_none() || b.is_none() || a == b)
    }
}

fn is_close(a: f64, b: f64, tolerance: f64) -> bool {
    (a - b).abs() <= tolerance * a.abs().max(b.abs()).max(1.0)
}

/// The expected rows that are missing, and the actual ones that were not expected.
pub(super) fn differences(
    mut expected: Vec<Row>,
    mut actual: Vec<Row>,
    tolerance: f64,
) -> (Vec<Row>, Vec<Row>) {
    expected.sort_by(Row::order);
    actual.sort_by(Row::order);
    // Both are in order, so a row's match is among the first that are left.
    let mut left: BTreeMap<usize, Row> = actual.into_iter().enumerate().collect();
    let (mut missing, mut unexpected) = (Vec::new(), Vec::new());
    for row in expected {
        while let Some(first) = left.first_entry()
            && first.get().order(&row).is_lt()
            && !first.get().is_near(&row, tolerance)
        {
            unexpected.push(first.remove());
        }
        let mut near = left.iter().take_while(|(_, other)| other.is_near(&row, tolerance));
        match near.find(|(_, other)| other.matches(&row, tolerance)).map(|(at, _)| *at) {
            Some(at) => drop(left.remove(&at)),
            None => missing.push(row),
        }
    }
    unexpected.extend(left.into_values());
    (missing, unexpected)
}
