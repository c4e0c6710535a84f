//! Keys as bytes, and their key groups. Both are part of the storage format.
//!
//! A key is its fields' values one after another, in a form that sorts as the values do, nulls last:
//!
//! | value | bytes |
//! | --- | --- |
//! | null | `FF` |
//! | text, JSON | its UTF-8, then `FE` unless it is the last field; UTF-8 has neither byte |
//! | bool | `00` or `01` |
//! | int, timestamp, float | `00`, then 8 big-endian bytes |
//!
//! So the commonest key, one text, is the text itself and needs no copy.

use arrow_array::{Array, StringArray};
use garua_record::{Column, ColumnBuilder, FieldType, Value};
use xxhash_rust::xxh3::xxh3_64;

/// How many key groups every keyed stage has.
pub const KEY_GROUPS: usize = garua_plan::MAX_PARALLELISM as usize;

const NULL: u8 = 0xFF;
const TEXT_END: u8 = 0xFE;
const SIGN: u64 = 1 << 63;

#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub(crate) hash: u64,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: xxh3_64(bytes) }
    }

    #[inline]
    pub fn group(self) -> usize {
        group_of(self.hash)
    }
}

/// Taken from the middle of the hash, since hash tables use its two ends.
#[inline]
pub(crate) fn group_of(hash: u64) -> usize {
    (hash >> 32) as usize % KEY_GROUPS
}

/// The keys of a batch's records.
pub struct Keys {
    encoded: Encoded,
    /// Hashing them all in one loop is quicker than hashing each at its turn.
    hashes: Vec<u64>,
}

enum Encoded {
    Text(StringArray),
    Packed { bytes: Vec<u8>, offsets: Vec<usize> },
}

impl Keys {
    /// The keys made of the `fields` of `columns`.
    pub fn of_fields(columns: &[Column], fields: &[usize], rows: usize) -> Self {
        Self::new(&fields.iter().map(|field| columns[*field].clone()).collect::<Vec<_>>(), rows)
    }

    pub fn new(columns: &[Column], rows: usize) -> Self {
        let encoded = Encoded::new(columns, rows);
        Self { hashes: (0..rows).map(|row| xxh3_64(encoded.bytes(row))).collect(), encoded }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Key<'_> {
        Key { bytes: self.encoded.bytes(row), hash: self.hashes[row] }
    }

    /// Each row's key group.
    pub fn groups(&self) -> impl Iterator<Item = usize> {
        self.hashes.iter().map(|hash| group_of(*hash))
    }

    #[inline]
    pub(crate) fn hashes(&self) -> &[u64] {
        &self.hashes
    }
}

impl Encoded {
    fn new(columns: &[Column], rows: usize) -> Self {
        if let [Column::Text(texts) | Column::Json(texts)] = columns
            && texts.null_count() == 0
        {
            return Self::Text(texts.clone());
        }
        let mut bytes =
            Vec::with_capacity(columns.iter().map(Column::size_bytes).sum::<usize>() + rows * columns.len());
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        for row in 0..rows {
            for (index, column) in columns.iter().enumerate() {
                encode(column.value(row), index + 1 == columns.len(), &mut bytes);
            }
            offsets.push(bytes.len());
        }
        Self::Packed { bytes, offsets }
    }

    #[inline(always)]
    fn bytes(&self, row: usize) -> &[u8] {
        match self {
            Self::Text(texts) => texts.value(row).as_bytes(),
            Self::Packed { bytes, offsets } => &bytes[offsets[row]..offsets[row + 1]],
        }
    }
}

#[inline]
fn encode(value: Value<'_>, last: bool, bytes: &mut Vec<u8>) {
    let ordered = match value {
        // No plan with an image in a key passes its check.
        Value::Null | Value::Image(_) => return bytes.push(NULL),
        Value::Bool(value) => return bytes.push(value.into()),
        Value::Text(text) | Value::Json(text) => {
            bytes.extend_from_slice(text.as_bytes());
            return bytes.extend((!last).then_some(TEXT_END));
        }
        Value::Int(number) | Value::Timestamp(number) => number as u64 ^ SIGN,
        // Adding zero makes -0.0 and 0.0 one key.
        Value::Float(number) if number < 0.0 => !number.to_bits(),
        Value::Float(number) => (number + 0.0).to_bits() | SIGN,
    };
    bytes.push(0);
    bytes.extend_from_slice(&ordered.to_be_bytes());
}

/// Turns keys back into columns.
pub struct KeyColumns {
    builders: Vec<(FieldType, ColumnBuilder)>,
}

impl KeyColumns {
    pub fn new(kinds: impl IntoIterator<Item = FieldType>) -> Self {
        Self { builders: kinds.into_iter().map(|kind| (kind, ColumnBuilder::new(kind, 0))).collect() }
    }

    #[inline]
    pub fn push(&mut self, mut key: &[u8]) {
        for (kind, builder) in &mut self.builders {
            builder.push(decode(*kind, &mut key).unwrap_or(Value::Null));
        }
    }

    /// Takes the columns so far, and starts anew.
    pub fn finish(&mut self) -> Vec<Column> {
        self.builders.iter_mut().map(|(_, builder)| builder.finish_one_of_many()).collect()
    }
}

#[inline]
fn decode<'a>(kind: FieldType, key: &mut &'a [u8]) -> Option<Value<'a>> {
    if let [NULL, rest @ ..] = key {
        *key = rest;
        return None;
    }
    if let FieldType::Text | FieldType::Json = kind {
        let end = key.iter().position(|byte| *byte == TEXT_END).unwrap_or(key.len());
        let text = std::str::from_utf8(&key[..end]).ok()?;
        *key = key.get(end + 1..).unwrap_or_default();
        return Some(if kind == FieldType::Text { Value::Text(text) } else { Value::Json(text) });
    }
    let first = *key.split_off_first()?;
    if kind == FieldType::Bool {
        return Some(Value::Bool(first == 1));
    }
    let ordered = u64::from_be_bytes(key.split_off(..8)?.try_into().ok()?);
    Some(match kind {
        FieldType::Float => {
            Value::Float(f64::from_bits(if ordered & SIGN == 0 { !ordered } else { ordered ^ SIGN }))
        }
        FieldType::Timestamp => Value::Timestamp((ordered ^ SIGN) as i64),
        _ => Value::Int((ordered ^ SIGN) as i64),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn key_groups_never_change() {
        let groups = ["", "s-0001", "milan"].map(|text| Key::new(text.as_bytes()).group());
        assert_eq!(groups, [5, 56, 113]);
    }

    #[test]
    fn a_text_has_one_key_whether_or_not_its_column_has_nulls() {
        let keys = |texts: Vec<Option<&str>>| Keys::new(&[Column::Text(texts.iter().collect())], texts.len());
        assert_eq!(keys(vec![Some("a")]).get(0).bytes, keys(vec![Some("a"), None]).get(0).bytes);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn keys_decode_to_their_values(
            rows in prop::collection::vec(any::<(Option<String>, Option<i64>, Option<bool>, Option<i32>)>(), 0..20),
        ) {
            let texts = Column::Text(rows.iter().map(|row| row.0.as_deref()).collect());
            let columns = vec![
                texts.clone(),
                Column::Int(rows.iter().map(|row| row.1).collect()),
                Column::Bool(rows.iter().map(|row| row.2).collect()),
                Column::Float(rows.iter().map(|row| row.3.map(|n| f64::from(n) / 7.0)).collect()),
                texts,
            ];
            let keys = Keys::new(&columns, rows.len());
            let mut decoded = KeyColumns::new(columns.iter().map(Column::kind));
            (0..rows.len()).for_each(|row| decoded.push(keys.get(row).bytes));
            prop_assert_eq!(decoded.finish(), columns);
        }
    }
}
