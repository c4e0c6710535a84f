//! The state of instances that have moved here: an entry in the index for each chunk, with its checksum.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use garua_instance::{Chunk, InstanceId, Part};
use garua_record::encoding::{decode, encode};
use serde::{Deserialize, Serialize};

use super::{Folder, StoreError};
use crate::protocol::RunId;

const MAX_INLINE_BYTES: usize = 4 << 10;

/// One instance's state as of one move.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyId {
    pub(crate) run: RunId,
    pub(crate) instance: InstanceId,
    pub(crate) step: u64,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    part: Part,
    checksum: u32,
    content: Content,
}

#[derive(Serialize, Deserialize)]
enum Content {
    Inline(Bytes),
    /// The file is named for the first of the chunks that were stored together.
    InFile {
        first: u32,
        offset: u64,
        length: u32,
    },
}

pub(crate) struct ArrivalStore {
    folder: Folder,
}

impl ArrivalStore {
    /// It starts empty, since the runs that it served ended with the process.
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let store = Self { folder: Folder::open(path)? };
        store.remove(&[])?;
        Ok(store)
    }

    /// Stores `chunks` as the numbers from `first` on.
    pub(crate) fn put(&self, id: CopyId, first: u32, chunks: Vec<Chunk>) -> Result<(), StoreError> {
        let mut bulk = Vec::new();
        let mut entries = sled::Batch::default();
        for (Chunk { part, bytes }, number) in chunks.into_iter().zip(first..=u32::MAX) {
            let checksum = crc32fast::hash(&bytes);
            let content = if bytes.len() <= MAX_INLINE_BYTES {
                Content::Inline(bytes)
            } else {
                let offset = bulk.len() as u64;
                bulk.extend_from_slice(&bytes);
                Content::InFile { first, offset, length: bytes.len() as u32 }
            };
            entries.insert(key(&id.path(number)), encode(&Entry { part, checksum, content }));
        }
        if !bulk.is_empty() {
            fs::create_dir_all(self.file(&id.path(first)[..4]))?;
            let mut file = File::create(self.file(&id.path(first)))?;
            file.write_all(&bulk)?;
            file.sync_data()?;
        }
        Ok(self.folder.index.apply_batch(entries)?)
    }

    /// Writes the index out, once a copy is whole.
    pub(crate) fn seal(&self) -> Result<(), StoreError> {
        self.folder.index.flush()?;
        Ok(())
    }

    pub(crate) fn get(&self, id: CopyId, number: u32) -> Result<Chunk, StoreError> {
        let damaged = || StoreError::Damaged(format!("chunk {number}"));
        let entry =
            self.folder.index.get(key(&id.path(number)))?.and_then(|bytes| decode::<Entry>(&bytes).ok());
        let Entry { part, checksum, content } = entry.ok_or_else(damaged)?;
        let bytes = match content {
            Content::Inline(bytes) => bytes,
            Content::InFile { first, offset, length } => {
                let mut bytes = vec![0; length as usize];
                File::open(self.file(&id.path(first)))?.read_exact_at(&mut bytes, offset)?;
                bytes.into()
            }
        };
        if crc32fast::hash(&bytes) == checksum { Ok(Chunk { part, bytes }) } else { Err(damaged()) }
    }

    pub(crate) fn remove_copy(&self, id: CopyId) -> Result<(), StoreError> {
        self.remove(&id.path(0)[..4])
    }

    pub(crate) fn remove_run(&self, run: RunId) -> Result<(), StoreError> {
        self.remove(&[run])
    }

    fn remove(&self, path: &[u64]) -> Result<(), StoreError> {
        for key in self.folder.index.scan_prefix(key(path)).keys() {
            self.folder.index.remove(key?)?;
        }
        match fs::remove_dir_all(self.file(path)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn file(&self, path: &[u64]) -> PathBuf {
        path.iter().fold(self.folder.path.join("chunks"), |folder, part| folder.join(part.to_string()))
    }
}

impl CopyId {
    /// Keys and files are both named by this, so that a prefix of it removes both.
    fn path(self, chunk: u32) -> [u64; 5] {
        [self.run, self.instance.stage.into(), self.instance.index.into(), self.step, chunk.into()]
    }
}

fn key(path: &[u64]) -> Vec<u8> {
    b"chunk/".iter().copied().chain(path.iter().flat_map(|part| part.to_be_bytes())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: CopyId = CopyId { run: 7, instance: InstanceId { stage: 1, index: 0 }, step: 3 };

    fn chunks() -> Vec<Chunk> {
        let chunk =
            |(length, group)| Chunk { part: Part::KeyGroup(group), bytes: vec![group as u8; length].into() };
        [10, 100_000, 0, 5000].into_iter().zip(1..).map(chunk).collect()
    }

    #[test]
    fn chunks_come_back_until_their_run_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let store = ArrivalStore::open(folder.path()).unwrap();
        store.put(ID, 5, chunks()).unwrap();
        assert_eq!((5..9).map(|number| store.get(ID, number).unwrap()).collect::<Vec<_>>(), chunks());

        store.remove_run(7).unwrap();
        assert!(matches!(store.get(ID, 5), Err(StoreError::Damaged(_))));
        assert_eq!(fs::read_dir(store.file(&[])).unwrap().count(), 0);
    }

    #[test]
    fn a_damaged_file_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let store = ArrivalStore::open(folder.path()).unwrap();
        store.put(ID, 0, chunks()).unwrap();
        File::options().write(true).open(store.file(&ID.path(0))).unwrap().write_all_at(b"x", 9).unwrap();
        assert!(matches!(store.get(ID, 1), Err(StoreError::Damaged(_))));
    }
}
