//! One field's values across a batch.

use arrow_array::{Array, BooleanArray, Float64Array, Int64Array, StringArray, UInt32Array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};

use crate::{FieldType, Image, Images};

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
    Image(Images),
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
    Image(&'a Image),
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
            FieldType::Image => Self::Image((0..length).map(|_| None).collect()),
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
            Self::Image(_) => FieldType::Image,
        }
    }

    pub fn array(&self) -> &dyn Array {
        match self {
            Self::Bool(array) => array,
            Self::Int(array) | Self::Timestamp(array) => array,
            Self::Float(array) => array,
            Self::Text(array) | Self::Json(array) => array,
            Self::Image(images) => &images.presence,
        }
    }

    pub fn len(&self) -> usize {
        self.array().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> Value<'_> {
        match self {
            Self::Bool(array) if array.is_valid(row) => Value::Bool(array.value(row)),
            Self::Int(array) if array.is_valid(row) => Value::Int(array.value(row)),
            Self::Float(array) if array.is_valid(row) => Value::Float(array.value(row)),
            Self::Text(array) if array.is_valid(row) => Value::Text(array.value(row)),
            Self::Timestamp(array) if array.is_valid(row) => Value::Timestamp(array.value(row)),
            Self::Json(array) if array.is_valid(row) => Value::Json(array.value(row)),
            Self::Image(images) => images.values()[row].as_ref().map_or(Value::Null, Value::Image),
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
            Self::Image(images) => images.size_bytes(),
        }
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        match self {
            Self::Bool(array) => Self::Bool(array.slice(offset, length)),
            Self::Int(array) => Self::Int(array.slice(offset, length)),
            Self::Float(array) => Self::Float(array.slice(offset, length)),
            Self::Text(array) => Self::Text(array.slice(offset, length)),
            Self::Timestamp(array) => Self::Timestamp(array.slice(offset, length)),
            Self::Json(array) => Self::Json(array.slice(offset, length)),
            Self::Image(images) => Self::Image(images.values()[offset..][..length].iter().cloned().collect()),
        }
    }

    /// The values at `rows`, in that order, and null for a null row. Arrow's own kernel is built for every
    /// type that Arrow has, which costs minutes of build time.
    pub fn take(&self, rows: &UInt32Array) -> Self {
        if rows.null_count() > 0 {
            let value = |row: Option<u32>| row.map_or(Value::Null, |row| self.value(row as usize));
            return Self::from_values(self.kind(), rows.iter().map(value));
        }
        let rows: &[u32] = rows.values();
        let bits = |bits: &BooleanBuffer| {
            BooleanBuffer::collect_bool(rows.len(), |at| bits.value(rows[at] as usize))
        };
        let nulls = self
            .array()
            .nulls()
            .map(|nulls| NullBuffer::new(bits(nulls.inner())))
            .filter(|nulls| nulls.null_count() > 0);
        match self {
            Self::Bool(array) => Self::Bool(BooleanArray::new(bits(array.values()), nulls)),
            Self::Int(array) => Self::Int(Int64Array::new(gather(array.values(), rows), nulls)),
            Self::Float(array) => Self::Float(Float64Array::new(gather(array.values(), rows), nulls)),
            Self::Text(array) => Self::Text(gather_texts(array, rows, nulls)),
            Self::Timestamp(array) => Self::Timestamp(Int64Array::new(gather(array.values(), rows), nulls)),
            Self::Json(array) => Self::Json(gather_texts(array, rows, nulls)),
            Self::Image(images) => {
                Self::Image(rows.iter().map(|row| images.values()[*row as usize].clone()).collect())
            }
        }
    }
}

pub(crate) fn gather<T: ArrowNativeType>(values: &[T], rows: &[u32]) -> ScalarBuffer<T> {
    rows.iter().map(|row| values[*row as usize]).collect::<Vec<_>>().into()
}

fn gather_texts(texts: &StringArray, rows: &[u32], nulls: Option<NullBuffer>) -> StringArray {
    /// A short text is copied as one block of this size, which is faster than a call to `memcpy`.
    const BLOCK: usize = 16;
    let (starts, source) = (texts.value_offsets(), texts.value_data());
    let span = |row: &u32| {
        let ends = &starts[*row as usize..][..2];
        (ends[0] as usize, (ends[1] - ends[0]) as usize)
    };
    let total: usize = rows.iter().map(|row| span(row).1).sum();
    assert!(i32::try_from(total).is_ok(), "a column of {total} bytes");
    let (mut bytes, mut offsets, mut to) = (vec![0; total + BLOCK], vec![0; rows.len() + 1], 0);
    for ((from, length), end) in rows.iter().map(span).zip(&mut offsets[1..]) {
        match source.get(from..from + BLOCK) {
            Some(block) if length <= BLOCK => bytes[to..to + BLOCK].copy_from_slice(block),
            _ => bytes[to..to + length].copy_from_slice(&source[from..from + length]),
        }
        to += length;
        *end = to as i32;
    }
    bytes.truncate(total);
    StringArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)
}
