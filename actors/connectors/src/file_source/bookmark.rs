//! How far a file has been read, and how to know that file again.

use std::fs::File;
use std::io;

use garua_formats::DecoderPosition;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::buffer::read_fully;

const FINGERPRINT_BYTES: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub(super) offset: u64,
    pub(super) decoder: DecoderPosition,
    pub(super) ended: bool,
    /// Of the first records read, and of the latest.
    fingerprints: Option<[Fingerprint; 2]>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Fingerprint {
    offset: u64,
    length: usize,
    hash: u64,
}

impl Bookmark {
    /// Moves past `consumed`. Bytes that hold no record, such as a header, are too alike in all files to tell one by.
    pub(super) fn advance(&mut self, consumed: &[u8], has_records: bool, decoder: DecoderPosition) {
        if has_records {
            let length = consumed.len().min(FINGERPRINT_BYTES);
            let at = |start: usize| Fingerprint {
                offset: self.offset + start as u64,
                length,
                hash: xxh3_64(&consumed[start..start + length]),
            };
            let first = self.fingerprints.map_or_else(|| at(0), |[first, _]| first);
            self.fingerprints = Some([first, at(consumed.len() - length)]);
        }
        self.offset += consumed.len() as u64;
        self.decoder = decoder;
    }

    pub(super) fn end(&mut self) {
        (self.ended, self.decoder) = (true, DecoderPosition::default());
    }

    /// How `file` differs from the one that was read, if it is seen to.
    pub(super) fn difference(&self, file: &File) -> io::Result<Option<String>> {
        let size = file.metadata()?.len();
        if size < self.offset {
            return Ok(Some(format!("it has {size} bytes, but {} were already read", self.offset)));
        }
        for Fingerprint { offset, length, hash } in self.fingerprints.into_iter().flatten() {
            let mut bytes = [0; FINGERPRINT_BYTES];
            let bytes = &mut bytes[..length.min(FINGERPRINT_BYTES)];
            if read_fully(file, bytes, offset)? != length || xxh3_64(bytes) != hash {
                return Ok(Some(format!("its bytes from offset {offset} on are different")));
            }
        }
        Ok(None)
    }
}
