//! The one buffer that all of an instance's files are read into.

use std::io;

use super::content::Content;

/// Read beyond what is wanted, so that one read serves many requests for a single record.
const READ_AHEAD_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Buffer {
    /// It never shrinks, so that it is zeroed only once.
    storage: Vec<u8>,
    length: usize,
    /// Which file its bytes are of, and from which offset.
    holds: Option<(usize, u64)>,
    at_end: bool,
}

impl Buffer {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.storage[..self.length]
    }

    /// Whether the file ends where the bytes do.
    pub(super) fn at_end(&self) -> bool {
        self.at_end
    }

    /// For a file that may have changed.
    pub(super) fn forget(&mut self) {
        self.holds = None;
    }

    /// Makes it hold the `wanted` bytes from `offset`, or all that are left, and gives where they start in it.
    pub(super) fn fill(
        &mut self,
        number: usize,
        content: &mut Content,
        offset: u64,
        wanted: usize,
    ) -> io::Result<usize> {
        let held = self.holds.filter(|(held, _)| *held == number);
        if let Some(start) = held.and_then(|(_, from)| usize::try_from(offset.checked_sub(from)?).ok())
            && self.length.checked_sub(start).is_some_and(|left| left >= wanted || self.at_end)
        {
            return Ok(start);
        }
        let size = wanted + READ_AHEAD_BYTES;
        if self.storage.len() < size {
            self.storage.resize(size, 0);
        }
        self.holds = None;
        self.length = content.read_at(&mut self.storage[..size], offset)?;
        (self.holds, self.at_end) = (Some((number, offset)), self.length < size);
        Ok(0)
    }
}
