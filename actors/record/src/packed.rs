//! A batch as it is sent and stored. Unpacking checks everything, since the bytes come from outside.

use std::sync::Arc;

use arrow_array::{Array, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::encoding::{decode, encode};
use crate::{Batch, Column, FieldType, Images, Origin};

#[derive(Serialize, Deserialize)]
struct PackedBatch {
    times: Bytes,
    read_marks: Option<Bytes>,
    origin: Option<(Arc<str>, Bytes)>,
    /// `None` stands for the column that repeats `times`.
    columns: Vec<Option<PackedColumn>>,
}

#[derive(Serialize, Deserialize)]
struct PackedColumn {
    kind: FieldType,
    validity: Option<Bytes>,
    /// Of each text.
    lengths: Bytes,
    values: Bytes,
}

type Unpacked<T> = Result<T, &'static str>;

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PackedBatch {
            times: pack_rising(&self.times),
            read_marks: self.read_marks.as_deref().map(pack_rising),
            origin: self.origin.as_ref().map(|origin| (origin.partition.clone(), pack_rising(&origin.lines))),
            columns: self
                .columns
                .iter()
                .map(|column| (!self.is_times(column)).then(|| pack(column)))
                .collect(),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        unpack_batch(PackedBatch::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

fn unpack_batch(packed: PackedBatch) -> Unpacked<Batch> {
    let times = unpack_rising(&packed.times)?;
    let rows = times.len();
    let sidecar = |bytes: &Bytes| {
        Some(unpack_rising(bytes)?).filter(|values| values.len() == rows).ok_or("a list of the wrong length")
    };
    let columns = packed.columns.into_iter().map(|column| match column {
        Some(column) => unpack(column, rows),
        None => Ok(Column::Timestamp(Int64Array::new(times.clone(), None))),
    });
    Ok(Batch {
        columns: columns.collect::<Unpacked<_>>()?,
        read_marks: packed.read_marks.as_ref().map(sidecar).transpose()?,
        origin: match packed.origin {
            Some((partition, lines)) => Some(Origin { partition, lines: sidecar(&lines)? }),
            None => None,
        },
        times,
    })
}

fn pack(column: &Column) -> PackedColumn {
    let bits = |bits: &BooleanBuffer| Bytes::copy_from_slice(&bits.sliced()[..bits.len().div_ceil(8)]);
    let mut lengths = Bytes::new();
    let values = match column {
        Column::Bool(array) => bits(array.values()),
        Column::Int(array) | Column::Timestamp(array) => pack_rising(array.values()),
        Column::Float(array) => {
            Vec::from_iter(array.values().iter().map(|value| value.to_le_bytes())).into_flattened().into()
        }
        Column::Text(array) | Column::Json(array) => {
            let offsets = array.value_offsets();
            lengths = pack_varints(offsets.windows(2).map(|pair| (pair[1] - pair[0]) as u64));
            Bytes::copy_from_slice(&array.value_data()[offsets[0] as usize..offsets[array.len()] as usize])
        }
        Column::Image(images) => encode(&images.pack()).into(),
    };
    let validity = column.array().nulls().map(|nulls| bits(nulls.inner()));
    PackedColumn { kind: column.kind(), validity, lengths, values }
}

fn unpack(packed: PackedColumn, rows: usize) -> Unpacked<Column> {
    const WRONG_LENGTH: &str = "a column of the wrong length";
    let bits = |bytes: &Bytes| match bytes.len() == rows.div_ceil(8) {
        true => Ok(BooleanBuffer::new(Buffer::from(&bytes[..]), 0, rows)),
        false => Err(WRONG_LENGTH),
    };
    let nulls = packed.validity.as_ref().map(bits).transpose()?.map(NullBuffer::new);
    let ints = |nulls| Int64Array::try_new(unpack_rising(&packed.values)?, nulls).or(Err(WRONG_LENGTH));
    let column = match packed.kind {
        FieldType::Bool => Column::Bool(BooleanArray::new(bits(&packed.values)?, nulls)),
        FieldType::Int => Column::Int(ints(nulls)?),
        FieldType::Timestamp => Column::Timestamp(ints(nulls)?),
        FieldType::Float => {
            let values: Vec<f64> =
                packed.values.as_chunks().0.iter().map(|le| f64::from_le_bytes(*le)).collect();
            Column::Float(Float64Array::try_new(values.into(), nulls).or(Err(WRONG_LENGTH))?)
        }
        FieldType::Text => Column::Text(unpack_texts(&packed, nulls)?),
        FieldType::Json => Column::Json(unpack_texts(&packed, nulls)?),
        FieldType::Image => {
            let images = decode(&packed.values).ok().and_then(|packed| Images::unpack(packed).ok());
            Column::Image(images.ok_or("a damaged image")?)
        }
    };
    if column.len() == rows { Ok(column) } else { Err(WRONG_LENGTH) }
}

fn unpack_texts(packed: &PackedColumn, nulls: Option<NullBuffer>) -> Unpacked<StringArray> {
    let mut offsets = Vec::with_capacity(packed.lengths.len() + 1);
    let mut end = 0_u64;
    offsets.push(0);
    unpack_varints(&packed.lengths, |length| {
        end = end.saturating_add(length);
        offsets.push(i32::try_from(end).unwrap_or(i32::MAX));
    })?;
    StringArray::try_new(OffsetBuffer::new(offsets.into()), Buffer::from(packed.values.clone()), nulls)
        .or(Err("a text column that is cut short or not UTF-8"))
}

/// Times, lines and counters differ little from one record to the next, so their differences are packed.
fn pack_rising(values: &[i64]) -> Bytes {
    let mut previous = 0;
    pack_varints(values.iter().map(|value| {
        let step = value.wrapping_sub(std::mem::replace(&mut previous, *value));
        ((step << 1) ^ (step >> 63)) as u64
    }))
}

fn unpack_rising(bytes: &[u8]) -> Unpacked<ScalarBuffer<i64>> {
    let mut values = Vec::with_capacity(bytes.iter().filter(|byte| **byte < 0x80).count());
    let mut value = 0_i64;
    unpack_varints(bytes, |zigzag| {
        value = value.wrapping_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        values.push(value);
    })?;
    Ok(values.into())
}

fn pack_varints(numbers: impl ExactSizeIterator<Item = u64>) -> Bytes {
    let mut bytes = Vec::with_capacity(2 * numbers.len() + 8);
    for mut number in numbers {
        if number < 0x80 {
            bytes.push(number as u8);
            continue;
        }
        while number >= 1 << 28 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        // Whether it takes two, three or four bytes is hard to predict, so nothing branches on that.
        let spread =
            number & 0x7f | number << 1 & 0x7f00 | number << 2 & 0x7f_0000 | number << 3 & 0x7f00_0000;
        let (last, start) = (spread.ilog2() / 8, bytes.len());
        bytes.extend_from_slice(&(spread as u32 | 0x80_8080 >> (8 * (3 - last))).to_le_bytes());
        bytes.truncate(start + last as usize + 1);
    }
    bytes.into()
}

fn unpack_varints(bytes: &[u8], mut each: impl FnMut(u64)) -> Unpacked<()> {
    let (mut number, mut shift) = (0, 0);
    for byte in bytes {
        number |= u64::from(byte & 0x7f).checked_shl(shift).ok_or("a number beyond 64 bits")?;
        shift += 7;
        if *byte < 0x80 {
            each(number);
            (number, shift) = (0, 0);
        }
    }
    if shift == 0 { Ok(()) } else { Err("a number that is cut short") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Image, ImageShape, Raster};

    fn image(text: &str) -> Option<Image> {
        let shape = ImageShape { width: text.len(), height: 1, has_colour: false };
        Raster::new(shape, text.to_owned()).ok().map(Image::Raster)
    }

    #[test]
    fn an_image_that_records_share_counts_and_travels_once() {
        let one = Batch::new(vec![Column::Image([image(&"a".repeat(1000))].into_iter().collect())], vec![0]);
        let shared = one.take(vec![0; 10]);
        assert!(encode(&shared).len() < 1100);
        let arrived = decode::<Batch>(&encode(&shared)).unwrap();
        assert_eq!((arrived.size_bytes(), arrived.shared_bytes(), &arrived), (1080, 1000, &shared));
    }

    fn batches() -> impl Strategy<Value = Batch> {
        let row =
            (any::<i64>(), any::<Option<bool>>(), any::<Option<i64>>(), -1e9..1e9, any::<Option<String>>());
        (prop::collection::vec(row, 0..40), 0..10_usize).prop_map(|(rows, skip)| {
            let times: ScalarBuffer<i64> = rows.iter().map(|row| row.0).collect();
            let columns = vec![
                Column::Timestamp(Int64Array::new(times.clone(), None)),
                Column::Bool(rows.iter().map(|row| row.1).collect()),
                Column::Int(rows.iter().map(|row| row.2).collect()),
                Column::Float(rows.iter().map(|row| row.3).collect()),
                Column::Text(rows.iter().map(|row| row.4.as_deref()).collect()),
                Column::Image(rows.iter().map(|row| image(row.4.as_deref()?)).collect()),
            ];
            let origin = Origin { partition: "a.csv".into(), lines: (0..rows.len() as i64).collect() };
            let skip = skip.min(rows.len());
            Batch { origin: Some(origin), ..Batch::new(columns, times) }.slice(skip, rows.len() - skip)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_batch_survives_packing(batch in batches()) {
            prop_assert_eq!(decode::<Batch>(&encode(&batch)).unwrap(), batch);
        }

        #[test]
        fn taken_records_join_up_to_the_same_values(batch in batches(), picks: Vec<prop::sample::Index>) {
            prop_assume!(!batch.is_empty() && !picks.is_empty());
            let rows: Vec<u32> = picks.iter().map(|pick| pick.index(batch.len()) as u32).collect();
            let one_by_one = rows.iter().map(|row| batch.slice(*row as usize, 1)).collect();
            prop_assert_eq!(Some(batch.take(rows)), Batch::join(one_by_one));
        }

        #[test]
        fn damaged_bytes_give_an_error_or_a_whole_batch(batch in batches(), at: prop::sample::Index, byte: u8) {
            let mut bytes = encode(&batch);
            *at.get_mut(&mut bytes) = byte;
            if let Ok(batch) = decode::<Batch>(&bytes) {
                prop_assert!(batch.columns.iter().all(|column| column.len() == batch.len()));
            }
        }
    }
}
