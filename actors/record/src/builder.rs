//! Building a column value by value.

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};

use crate::{Column, FieldType, Image, Value};

pub enum ColumnBuilder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
    Timestamp(Int64Builder),
    Json(StringBuilder),
    Image(Vec<Option<Image>>),
}

impl ColumnBuilder {
    pub fn new(kind: FieldType, capacity: usize) -> Self {
        match kind {
            FieldType::Bool => Self::Bool(BooleanBuilder::with_capacity(capacity)),
            FieldType::Int => Self::Int(Int64Builder::with_capacity(capacity)),
            FieldType::Float => Self::Float(Float64Builder::with_capacity(capacity)),
            FieldType::Text => Self::Text(StringBuilder::with_capacity(capacity, 8 * capacity)),
            FieldType::Timestamp => Self::Timestamp(Int64Builder::with_capacity(capacity)),
            FieldType::Json => Self::Json(StringBuilder::with_capacity(capacity, 8 * capacity)),
            FieldType::Image => Self::Image(Vec::with_capacity(capacity)),
        }
    }

    /// Appends a null or a value of the builder's type. Any other value is the caller's bug, and panics.
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) {
        match (self, value) {
            (Self::Bool(builder), Value::Bool(value)) => builder.append_value(value),
            (Self::Int(builder), Value::Int(value)) | (Self::Timestamp(builder), Value::Timestamp(value)) => {
                builder.append_value(value);
            }
            (Self::Float(builder), Value::Float(value)) => builder.append_value(value),
            (Self::Text(builder), Value::Text(value)) | (Self::Json(builder), Value::Json(value)) => {
                builder.append_value(value);
            }
            (Self::Bool(builder), Value::Null) => builder.append_null(),
            (Self::Int(builder) | Self::Timestamp(builder), Value::Null) => builder.append_null(),
            (Self::Float(builder), Value::Null) => builder.append_null(),
            (Self::Text(builder) | Self::Json(builder), Value::Null) => builder.append_null(),
            (Self::Image(images), Value::Image(image)) => images.push(Some(image.clone())),
            (Self::Image(images), Value::Null) => images.push(None),
            (_, value) => panic!("{value:?} does not fit its column"),
        }
    }

    /// As [`Self::finish`], and it makes room for as many values again.
    pub fn finish_one_of_many(&mut self) -> Column {
        let column = self.finish();
        *self = Self::new(column.kind(), column.len());
        column
    }

    /// Takes the values so far, and leaves the builder empty.
    pub fn finish(&mut self) -> Column {
        match self {
            Self::Bool(builder) => Column::Bool(builder.finish()),
            Self::Int(builder) => Column::Int(builder.finish()),
            Self::Float(builder) => Column::Float(builder.finish()),
            Self::Text(builder) => Column::Text(builder.finish()),
            Self::Timestamp(builder) => Column::Timestamp(builder.finish()),
            Self::Json(builder) => Column::Json(builder.finish()),
            Self::Image(images) => Column::Image(images.drain(..).collect()),
        }
    }
}

impl Column {
    /// A column of `values`, which are nulls or of type `kind`.
    pub fn from_values<'a>(kind: FieldType, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let values = values.into_iter();
        let mut builder = ColumnBuilder::new(kind, values.size_hint().0);
        values.for_each(|value| builder.push(value));
        builder.finish()
    }
}
