//! Single records, for the operators that hold some in their state.

use serde::{Deserialize, Serialize};

use crate::limits::{BATCH_BYTES, BATCH_RECORDS};
use crate::{Batch, Column, ColumnBuilder, Schema, Value};

/// One record's values. It cannot hold an image, which becomes null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row(Vec<Cell>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Cell {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Box<str>),
    Timestamp(i64),
    Json(Box<str>),
}

/// Gathers records into batches.
pub struct Rows {
    builders: Vec<ColumnBuilder>,
    times: Vec<i64>,
    text_bytes: usize,
}

impl Row {
    pub fn of(columns: &[Column], row: usize) -> Self {
        columns.iter().map(|column| column.value(row)).collect()
    }

    pub fn values(&self) -> impl Iterator<Item = Value<'_>> {
        self.0.iter().map(|cell| match cell {
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Bool(*value),
            Cell::Int(value) => Value::Int(*value),
            Cell::Float(value) => Value::Float(*value),
            Cell::Text(text) => Value::Text(text),
            Cell::Timestamp(micros) => Value::Timestamp(*micros),
            Cell::Json(text) => Value::Json(text),
        })
    }

    /// Roughly, in memory.
    pub fn size_bytes(&self) -> usize {
        self.0.len() * size_of::<Cell>() + self.values().map(text_bytes).sum::<usize>()
    }
}

impl<'a> FromIterator<Value<'a>> for Row {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let cell = |value| match value {
            Value::Null | Value::Image(_) => Cell::Null,
            Value::Bool(value) => Cell::Bool(value),
            Value::Int(value) => Cell::Int(value),
            Value::Float(value) => Cell::Float(value),
            Value::Text(text) => Cell::Text(text.into()),
            Value::Timestamp(micros) => Cell::Timestamp(micros),
            Value::Json(text) => Cell::Json(text.into()),
        };
        Self(values.into_iter().map(cell).collect())
    }
}

fn text_bytes(value: Value<'_>) -> usize {
    if let Value::Text(text) | Value::Json(text) = value { text.len() } else { 0 }
}

impl Rows {
    pub fn new(schema: &Schema) -> Self {
        let builders = schema.fields().iter().map(|field| ColumnBuilder::new(field.kind, 0)).collect();
        Self { builders, times: Vec::new(), text_bytes: 0 }
    }

    /// `values` have the schema's types. Fields beyond them are null.
    pub fn push<'a>(&mut self, time: i64, values: impl IntoIterator<Item = Value<'a>>) {
        for (builder, value) in
            self.builders.iter_mut().zip(values.into_iter().chain(std::iter::repeat(Value::Null)))
        {
            self.text_bytes += text_bytes(value);
            builder.push(value);
        }
        self.times.push(time);
    }

    /// The caller should finish it before it pushes more.
    pub fn is_full(&self) -> bool {
        self.times.len() >= BATCH_RECORDS || self.text_bytes >= BATCH_BYTES
    }

    /// Takes the records so far, and starts anew.
    pub fn finish(&mut self) -> Batch {
        self.text_bytes = 0;
        let columns = self.builders.iter_mut().map(ColumnBuilder::finish).collect();
        Batch::new(columns, std::mem::take(&mut self.times))
    }
}
