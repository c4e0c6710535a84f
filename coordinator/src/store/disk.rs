//! The store's entries in sled. Opening and flushing block.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use super::StoreError;
use crate::folder::sync_tree;

/// The state is read once, at the start.
const CACHE_BYTES: u64 = 1 << 20;
/// sled's threads hold its lock for a moment after the last handle is gone.
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(5);

pub(super) struct Disk {
    pub(super) db: sled::Db,
    log: PathBuf,
    /// The folder in which sled gives each page of over 128 KiB a file.
    blobs: PathBuf,
    synced_blobs: Mutex<BTreeSet<PathBuf>>,
}

impl Disk {
    pub(super) fn open(path: &Path) -> Result<Self, StoreError> {
        let began = Instant::now();
        let db = loop {
            match sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open() {
                Err(error) if error.to_string().contains("acquire lock") && began.elapsed() < LOCK_WAIT => {
                    std::thread::sleep(LOCK_POLL);
                }
                opened => break opened?,
            }
        };
        Ok(Self { db, log: path.join("db"), blobs: path.join("blobs"), synced_blobs: Mutex::default() })
    }

    /// `None` removes the entry.
    pub(super) fn set(&self, key: String, value: Option<Bytes>) -> Result<(), StoreError> {
        match value {
            Some(value) => self.db.insert(key, &*value)?,
            None => self.db.remove(key)?,
        };
        Ok(())
    }

    /// Makes all earlier writes outlive a power cut, which sled's own flush does not.
    pub(super) fn flush(&self) -> Result<(), StoreError> {
        // Listed first, since the flush waits for one that is still being written.
        let list =
            || fs::read_dir(&self.blobs)?.map(|entry| Ok(entry?.path())).collect::<io::Result<BTreeSet<_>>>();
        let blobs = list().map_err(StoreError::new)?;
        self.db.flush()?;
        let mut synced = self.synced_blobs.lock();
        if !blobs.is_subset(&synced) {
            blobs.difference(&synced).try_for_each(|blob| sync_tree(blob)).map_err(StoreError::new)?;
            File::open(&self.blobs).and_then(|folder| folder.sync_all()).map_err(StoreError::new)?;
            *synced = blobs;
        }
        drop(synced);
        File::open(&self.log).and_then(|log| log.sync_data()).map_err(StoreError::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flush_covers_the_file_of_a_large_entry() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::open(folder.path()).unwrap();
        disk.set("large".into(), Some(vec![7; 200 << 10].into())).unwrap();
        disk.flush().unwrap();
        let synced_bytes: u64 =
            disk.synced_blobs.lock().iter().map(|blob| blob.metadata().unwrap().len()).sum();
        assert!(synced_bytes > 200 << 10, "{synced_bytes}");
    }
}
