//! Parquet files. One cannot be cut back or added to, so its hidden part holds the schema and then batches, each
//! after its length, and is converted when it is published.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use garua_record::encoding::{MAX_ENCODED_BYTES, decode, encode_into};
use garua_record::suggest::quote;
use garua_record::{Batch, Column, Field, FieldType, Schema, Value};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A row group ends once its batches take this much memory.
const ROW_GROUP_BYTES: usize = 16 << 20;

/// The cause and the fix, if records of `schema` cannot be written.
pub(super) fn check(schema: &Schema) -> Result<(), (String, &'static str)> {
    if let Some(image) = schema.fields().iter().find(|field| field.kind == FieldType::Image) {
        return Err((
            format!("the field `{}` is an image, which Parquet does not hold", image.name),
            "drop it in a `map` stage",
        ));
    }
    let no_fields = || {
        (
            "Parquet needs its columns beforehand, and no field is known".to_owned(),
            "declare the source's `schema`",
        )
    };
    schema.names().next().map(drop).ok_or_else(no_fields)
}

pub(super) fn append_frame(value: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    encode_into(value, out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Gives back the rows that have fields beyond the schema's.
pub(super) fn append_batch(schema: &Schema, batch: &Batch, out: &mut Vec<u8>) -> Vec<(usize, String)> {
    let (named, others) = batch.columns.split_at(schema.names().count());
    let (mut kept, mut unwritten) = (Vec::new(), Vec::new());
    for row in 0..batch.len() {
        match others.first().map(|others| others.value(row)) {
            Some(Value::Json(object)) => unwritten.push((
                row,
                format!(
                    "the record has fields that were not inferred, {}, and parquet output has no place for them; \
                     declare the source's `schema`, or choose the fields with `keep`",
                    quote(object)
                ),
            )),
            _ => kept.push(row as u32),
        }
    }
    let bare = Batch::new(named.to_vec(), batch.times.clone());
    append_frame(&if unwritten.is_empty() { bare } else { bare.take(kept) }, out);
    unwritten
}

/// `None` at the end, and at a frame that a crash has cut short or left as zeros.
fn read_frame<T: DeserializeOwned>(part: &mut impl Read) -> io::Result<Option<T>> {
    let mut length = [0; 4];
    match part.read_exact(&mut length) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
        outcome => outcome?,
    }
    let (length, mut frame) = (u32::from_le_bytes(length) as usize, Vec::new());
    if length == 0 || part.take(length.min(MAX_ENCODED_BYTES) as u64).read_to_end(&mut frame)? < length {
        return Ok(None);
    }
    decode(&frame).map(Some).map_err(|error| damaged(&error.to_string()))
}

fn damaged(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("a hidden part is damaged ({cause}); move it away"))
}

/// `None` if the part has not even its schema.
pub(super) fn convert(mut part: impl Read, file: File) -> io::Result<Option<File>> {
    let Some(schema) = read_frame::<Schema>(&mut part)? else { return Ok(None) };
    let fields = &schema.fields()[..schema.names().count()];
    let columns = fields.iter().map(|field| column_type(field).map(Arc::new)).collect::<Result<_, _>>()?;
    let message = Type::group_type_builder("record").with_fields(columns).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(file, Arc::new(message), Arc::new(properties))?;
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = read_frame::<Batch>(&mut part)? {
        if !batch.columns.iter().map(Column::kind).eq(fields.iter().map(|field| field.kind)) {
            return Err(damaged("a batch does not fit its schema"));
        }
        // A batch of one record takes far more memory than its values do.
        bytes += batch.size_bytes() + 256 * fields.len();
        batches.push(batch);
        if bytes >= ROW_GROUP_BYTES {
            write_row_group(&mut writer, fields, &std::mem::take(&mut batches))?;
            bytes = 0;
        }
    }
    if !batches.is_empty() {
        write_row_group(&mut writer, fields, &batches)?;
    }
    Ok(Some(writer.into_inner()?))
}

fn column_type(field: &Field) -> Result<Type, ParquetError> {
    let column =
        |physical| Type::primitive_type_builder(&field.name, physical).with_repetition(Repetition::OPTIONAL);
    match field.kind {
        FieldType::Bool => column(Physical::BOOLEAN),
        FieldType::Int => column(Physical::INT64),
        FieldType::Float => column(Physical::DOUBLE),
        FieldType::Timestamp => {
            column(Physical::INT64).with_logical_type(Some(LogicalType::timestamp(true, TimeUnit::MICROS)))
        }
        FieldType::Json => column(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::Json)),
        FieldType::Text | FieldType::Image => {
            column(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String))
        }
    }
    .build()
}

fn write_row_group(
    writer: &mut SerializedFileWriter<File>,
    fields: &[Field],
    batches: &[Batch],
) -> Result<(), ParquetError> {
    let mut group = writer.next_row_group()?;
    for (index, field) in fields.iter().enumerate() {
        let Some(mut writer) = group.next_column()? else { break };
        for column in batches.iter().map(|batch| &batch.columns[index]) {
            match field.kind {
                FieldType::Bool => write_column::<BoolType>(&mut writer, column, |value| match value {
                    Value::Bool(value) => Some(value),
                    _ => None,
                }),
                FieldType::Int | FieldType::Timestamp => {
                    write_column::<Int64Type>(&mut writer, column, |value| match value {
                        Value::Int(value) | Value::Timestamp(value) => Some(value),
                        _ => None,
                    })
                }
                FieldType::Float => write_column::<DoubleType>(&mut writer, column, |value| match value {
                    Value::Float(value) => Some(value),
                    _ => None,
                }),
                _ => write_column::<ByteArrayType>(&mut writer, column, |value| match value {
                    Value::Text(text) | Value::Json(text) => Some(ByteArray::from(text)),
                    _ => None,
                }),
            }?;
        }
        writer.close()?;
    }
    group.close().map(drop)
}

fn write_column<T: DataType>(
    writer: &mut SerializedColumnWriter<'_>,
    column: &Column,
    convert: impl Fn(Value<'_>) -> Option<T::T>,
) -> Result<(), ParquetError> {
    let (mut values, mut levels) = (Vec::with_capacity(column.len()), Vec::with_capacity(column.len()));
    for row in 0..column.len() {
        let value = convert(column.value(row));
        levels.push(i16::from(value.is_some()));
        values.extend(value);
    }
    writer.typed::<T>().write_batch(&values, Some(&levels), None).map(drop)
}
