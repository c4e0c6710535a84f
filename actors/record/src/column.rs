//! One field's values across a batch.

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, Float64Array, Int64Array, StringArray, UInt32Array};

use crate::FieldType;

/// An Arrow array that knows its [`FieldType`]. Cloning shares the buffers.
#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    Bool(BooleanArray),
    Int(Int64Array),
    /// Never NaN or infinite: whoever would make such a value writes null or rejects the record.
    Float(Float64Array),
    Text(StringArray),
    /// Microseconds since the Unix epoch, within [`crate::time::RANGE`].
    Timestamp(Int64Array),
    /// Valid JSON text with no line break. JSON's `null` is held as a null.
    Json(StringArray),
}

/// One value of a [`Column`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Timestamp(i64),
    Json(&'a str),
}

impl Column {
    pub fn nulls(kind: FieldType, length: usize) -> Self {
        match kind {
            FieldType::Bool => Self::Bool(BooleanArray::new_null(length)),
            FieldType::Int => Self::Int(Int64Array::new_null(length)),
            FieldType::Float => Self::Float(Float64Array::new_null(length)),
            FieldType::Text => Self::Text(StringArray::new_null(length)),
            FieldType::Timestamp => Self::Timestamp(Int64Array::new_null(length)),
            FieldType::Json => Self::Json(StringArray::new_null(length)),
        }
    }

    pub fn kind(&self) -> FieldType {
        match self {
            Self::Bool(_) => FieldType::Bool,
            Self::Int(_) => FieldType::Int,
            Self::Float(_) => FieldType::Float,
            Self::Text(_) => FieldType::Text,
            Self::Timestamp(_) => FieldType::Timestamp,
            Self::Json(_) => FieldType::Json,
        }
    }

    pub fn array(&self) -> &dyn Array {
        match self {
            Self::Bool(array) => array,
            Self::Int(array) | Self::Timestamp(array) => array,
            Self::Float(array) => array,
            Self::Text(array) | Self::Json(array) => array,
        }
    }

    /// A column of this one's type, around the result of an Arrow kernel on its array.
    pub fn with_array(&self, array: &dyn Array) -> Self {
        match self {
            Self::Bool(_) => Self::Bool(array.as_boolean().clone()),
            Self::Int(_) => Self::Int(array.as_primitive().clone()),
            Self::Float(_) => Self::Float(array.as_primitive().clone()),
            Self::Text(_) => Self::Text(array.as_string().clone()),
            Self::Timestamp(_) => Self::Timestamp(array.as_primitive().clone()),
            Self::Json(_) => Self::Json(array.as_string().clone()),
        }
    }

    pub fn len(&self) -> usize {
        self.array().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn value(&self, row: usize) -> Value<'_> {
        match self {
            Self::Bool(array) if array.is_valid(row) => Value::Bool(array.value(row)),
            Self::Int(array) if array.is_valid(row) => Value::Int(array.value(row)),
            Self::Float(array) if array.is_valid(row) => Value::Float(array.value(row)),
            Self::Text(array) if array.is_valid(row) => Value::Text(array.value(row)),
            Self::Timestamp(array) if array.is_valid(row) => Value::Timestamp(array.value(row)),
            Self::Json(array) if array.is_valid(row) => Value::Json(array.value(row)),
            _ => Value::Null,
        }
    }

    /// The bytes that its values take. A slice counts only its own part of a shared buffer.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Bool(array) => array.len().div_ceil(8),
            Self::Int(_) | Self::Float(_) | Self::Timestamp(_) => 8 * self.len(),
            Self::Text(array) | Self::Json(array) => {
                let offsets = array.value_offsets();
                4 * array.len() + (offsets[array.len()] - offsets[0]) as usize
            }
        }
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        self.with_array(&self.array().slice(offset, length))
    }

    pub fn take(&self, rows: &UInt32Array) -> Self {
        self.with_array(&arrow_select::take::take(self.array(), rows, None).expect("rows lie in the column"))
    }
}
