//! Files of checksummed values, written once.
//!
//! Each value is its length and its CRC-32, both 4 bytes little-endian, and then its encoding. The file ends
//! with an [`END`] length, so one that is cut short anywhere is noticed.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use garua_record::encoding::{decode, encode_into};
use serde::{Serialize, de::DeserializeOwned};

use super::StoreError;

const END: u32 = u32::MAX;

/// Writes and syncs the file. Its folder is the caller's to sync.
pub(super) fn write<T: Serialize>(path: &Path, values: impl IntoIterator<Item = T>) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let mut bytes = Vec::new();
    for value in values {
        bytes.clear();
        encode_into(&value, &mut bytes);
        let length =
            u32::try_from(bytes.len()).map_err(|_| io::Error::other("a value is 4 GiB or longer"))?;
        file.write_all([length.to_le_bytes(), crc32fast::hash(&bytes).to_le_bytes()].as_flattened())?;
        file.write_all(&bytes)?;
    }
    file.write_all(&END.to_le_bytes())?;
    file.into_inner()?.sync_data()
}

/// The file's values, one at a time. An error is the last item.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> impl Iterator<Item = Result<T, StoreError>> + use<T> {
    let name = path.display().to_string();
    let mut file = Some(File::open(path).map(BufReader::new));
    std::iter::from_fn(move || {
        let value = file.take()?.and_then(|mut open| {
            let value = read_value(&mut open)?;
            file = value.is_some().then_some(Ok(open));
            Ok(value)
        });
        value.transpose().map(|value| {
            value.map_err(|error| match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => {
                    StoreError::Damaged(name.clone())
                }
                _ => error.into(),
            })
        })
    })
}

fn read_value<T: DeserializeOwned>(file: &mut impl Read) -> io::Result<Option<T>> {
    let mut word = || {
        let mut bytes = [0; 4];
        file.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
    };
    let length = word()?;
    if length == END {
        return Ok(None);
    }
    let checksum = word()?;
    let mut bytes = Vec::new();
    file.take(length.into()).read_to_end(&mut bytes)?;
    let value = (crc32fast::hash(&bytes) == checksum).then(|| decode(&bytes).ok()).flatten();
    value.map(Some).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_or_changed_byte_is_noticed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read_all = || read::<String>(file.path()).collect::<Result<Vec<_>, _>>();
        write(file.path(), ["one", "", "three"]).unwrap();
        assert_eq!(read_all().unwrap(), ["one", "", "three"]);

        let whole = std::fs::read(file.path()).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 0x40;
            for damaged in [&whole[..at], &changed] {
                std::fs::write(file.path(), damaged).unwrap();
                assert!(matches!(read_all(), Err(StoreError::Damaged(_))), "at {at}");
            }
        }
    }
}
