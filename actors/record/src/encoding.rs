//! The binary encoding of everything that Garua sends or stores. No other module names bincode.

use bincode::config;
use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The most that decoding one value may read or allocate.
pub const MAX_ENCODED_BYTES: usize = 256 << 20;

/// Bytes that are not a value of the type expected.
#[derive(Debug, thiserror::Error)]
#[error("undecodable bytes: {0}")]
pub struct DecodeError(String);

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// Appends the encoded value to `bytes`.
#[inline]
pub fn encode_into<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_writer(value, Appender(bytes), config::standard())
        .expect("a vector takes any write, and our types have known lengths");
}

/// Unlike an `io::Write`, it is inlined, so that writing a number needs no call to copy it.
struct Appender<'a>(&'a mut Vec<u8>);

impl Writer for Appender<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// Decodes a value that fills all of `bytes`.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, DecodeError> {
    let value = decode_next(&mut bytes)?;
    match bytes.len() {
        0 => Ok(value),
        extra => Err(DecodeError(format!("{extra} bytes are left over"))),
    }
}

/// Decodes the value at the front of `bytes`, and leaves `bytes` at what follows it. The value may borrow.
#[inline]
pub fn decode_next<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, DecodeError> {
    let limited = config::standard().with_limit::<MAX_ENCODED_BYTES>();
    let (value, length) = bincode::serde::borrow_decode_from_slice(bytes, limited)
        .map_err(|error| DecodeError(error.to_string()))?;
    *bytes = &bytes[length..];
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_claimed_length_is_refused_without_allocating_it() {
        assert!(decode::<String>(&encode(&(1_u64 << 40))).is_err());
    }

    #[test]
    fn bytes_left_over_are_an_error() {
        assert_eq!(decode::<u8>(&[1]).unwrap(), 1);
        assert!(decode::<u8>(&[1, 2]).is_err());
    }
}
