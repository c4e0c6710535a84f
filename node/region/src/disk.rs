//! What a run keeps on a node's disk. Each file is the CRC-32 of an encoded value, little-endian, and that value.

use std::io;

use garua_instance::{Segment, SegmentId};
use garua_record::encoding::{decode, encode_into};
use serde::{Serialize, de::DeserializeOwned};

use crate::Manifest;

const CHECKSUM_BYTES: usize = 4;
const EIO: i32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileName {
    Ledger {
        region: u32,
    },
    /// The greatest serial is the latest.
    Manifest {
        region: u32,
        serial: u64,
    },
    Segment(SegmentId),
}

/// One run's files. Every method may wait.
pub trait Disk: Send + Sync {
    /// Calls `found` for each file, but for segments that fail `is_whole`, which it sets aside. It need not test
    /// those whose write it knows to have ended.
    fn list(&self, is_whole: fn(&[u8]) -> bool, found: &mut dyn FnMut(FileName)) -> io::Result<()>;

    fn read(&self, name: FileName) -> io::Result<Vec<u8>>;

    /// Once it returns, the file outlives a power cut. A cut before that may tear a segment, but leaves a ledger
    /// or a manifest either as it was or whole.
    fn write(&self, name: FileName, bytes: &[u8]) -> io::Result<()>;

    /// A file that is not there is no error, here or in `set_aside`.
    fn remove(&self, name: FileName) -> io::Result<()>;

    /// Removes a damaged file to where an operator can look at it.
    fn set_aside(&self, name: FileName) -> io::Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("a file of the checkpoint is missing or damaged")]
    Damaged,
    /// It may be read another time.
    #[error("cannot read a checkpoint: {0}")]
    Io(String),
}

/// The bytes of a file that holds `value`.
pub fn seal<T: Serialize>(value: &T) -> Vec<u8> {
    seal_into(Vec::new(), value)
}

fn seal_into<T: Serialize>(mut bytes: Vec<u8>, value: &T) -> Vec<u8> {
    bytes.resize(CHECKSUM_BYTES, 0);
    encode_into(value, &mut bytes);
    let checksum = crc32fast::hash(&bytes[CHECKSUM_BYTES..]);
    bytes[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

pub fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    is_whole(bytes).then(|| decode(&bytes[CHECKSUM_BYTES..]).ok())?
}

pub(crate) fn is_whole(bytes: &[u8]) -> bool {
    let matches = |(checksum, rest): (&[u8; 4], &[u8])| {
        !rest.is_empty() && crc32fast::hash(rest).to_le_bytes() == *checksum
    };
    bytes.split_first_chunk().is_some_and(matches)
}

pub(crate) fn read<T: DeserializeOwned>(disk: &dyn Disk, name: FileName) -> Result<T, ReadError> {
    match disk.read(name) {
        Ok(bytes) => unseal(&bytes).ok_or(ReadError::Damaged),
        Err(error) if error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(EIO) => {
            Err(ReadError::Damaged)
        }
        Err(error) => Err(ReadError::Io(error.to_string())),
    }
}

pub fn read_segment(disk: &dyn Disk, id: SegmentId) -> Result<Segment, ReadError> {
    let segment: Segment = read(disk, FileName::Segment(id))?;
    if segment.id == id { Ok(segment) } else { Err(ReadError::Damaged) }
}

pub fn write_segment(disk: &dyn Disk, segment: &Segment) -> io::Result<()> {
    let room = Vec::with_capacity(segment.size_bytes() + 16 * segment.chunks.len() + 64);
    disk.write(FileName::Segment(segment.id), &seal_into(room, segment))
}

/// Gives a region that has never run here a checkpoint to start from. Its segments are to be written first.
pub fn write_first_manifest(disk: &dyn Disk, region: u32, manifest: &Manifest) -> io::Result<()> {
    disk.write(FileName::Manifest { region, serial: 0 }, &seal(manifest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_or_changed_byte_is_noticed() {
        let whole = seal(&["one", "", "three"]);
        assert_eq!(unseal::<[String; 3]>(&whole).unwrap(), ["one", "", "three"]);
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 0x40;
            assert!(!is_whole(&whole[..at]) && !is_whole(&changed) && !is_whole(&vec![0; at]), "at {at}");
        }
    }
}
