//! Text that looks random, and depends only on a record's number.

use garua_record::{Column, ColumnBuilder, FieldType, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// No format needs to quote or escape any of these.
const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.";

pub(super) fn column(numbers: &[i64], bytes: usize) -> Column {
    let mut builder = ColumnBuilder::new(FieldType::Text, numbers.len());
    let mut text = vec![0; bytes];
    for number in numbers {
        for (block, letters) in (0_u64..).zip(text.chunks_mut(8)) {
            let random = xxh3_64_with_seed(&block.to_le_bytes(), mix(*number)).to_le_bytes();
            for (letter, byte) in letters.iter_mut().zip(random) {
                *letter = ALPHABET[usize::from(byte) % ALPHABET.len()];
            }
        }
        builder.push(Value::Text(str::from_utf8(&text).expect("the alphabet is ASCII")));
    }
    builder.finish()
}

/// Seeds that are close together would give one record's blocks to another.
#[inline]
fn mix(number: i64) -> u64 {
    xxh3_64_with_seed(&number.to_le_bytes(), 0)
}
