//! How far a file has been read, and how to know that file again.

use std::io;

use garua_formats::DecoderPosition;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::content::Content;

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

    /// Nothing more is read, and the file is known by its first records alone.
    pub(super) fn keep_only_the_start(&mut self) {
        self.end();
        (self.offset, self.fingerprints) = (0, self.fingerprints.map(|[first, _]| [first, first]));
    }

    /// Whether a record has been read, by which the file can be told from others.
    pub(super) fn has_fingerprints(&self) -> bool {
        self.fingerprints.is_some()
    }

    /// How `content` differs from the file that was read, if it is seen to.
    pub(super) fn difference(&self, content: &mut Content) -> io::Result<Option<String>> {
        let size = content.file.metadata()?.len();
        if size < self.offset && !content.is_packed() {
            return Ok(Some(format!("it has {size} bytes, but {} were already read", self.offset)));
        }
        for fingerprint in self.fingerprints.into_iter().flatten() {
            if fingerprint.is_in(content)? != Some(true) {
                return Ok(Some(format!("its bytes from offset {} on are different", fingerprint.offset)));
            }
        }
        Ok(None)
    }

    /// The same for a file that has been read since it was last checked. It decodes nothing again.
    pub(super) fn change(&self, content: &mut Content) -> io::Result<Option<String>> {
        match content.is_packed() {
            true => Ok(content.is_rewritten()?.then(|| "it was cut short or written anew".to_owned())),
            false => self.difference(content),
        }
    }

    /// Whether `content` has the first records that were read. `None` if it is too short to tell.
    pub(super) fn shares_start(&self, content: &mut Content) -> io::Result<Option<bool>> {
        self.fingerprints.map_or(Ok(Some(false)), |[first, _]| first.is_in(content))
    }
}

impl Fingerprint {
    fn is_in(self, content: &mut Content) -> io::Result<Option<bool>> {
        let mut bytes = [0; FINGERPRINT_BYTES];
        let bytes = &mut bytes[..self.length.min(FINGERPRINT_BYTES)];
        Ok((content.read_at(bytes, self.offset)? == self.length).then(|| xxh3_64(bytes) == self.hash))
    }
}
