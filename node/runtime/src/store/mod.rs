//! State on a node's disk.
//!
//! sled is the index, and holds what is small. Large values pile up in its log, so those go into
//! checksummed, fsynced files beside it. Every method here waits for the disk.

mod arrivals;
mod checkpoints;
mod frames;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use arrivals::{ArrivalStore, CopyId};
pub use checkpoints::{CheckpointStore, SavedPlan};

const FORMAT_VERSION: u32 = 1;
const FORMAT_PREFIX: &str = "garua store ";
const CACHE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("its index: {0}")]
    Index(#[from] sled::Error),
    #[error("another garua is running on it")]
    InUse,
    #[error("it has format version {0}, and this Garua reads version {FORMAT_VERSION}; upgrade Garua")]
    Newer(u32),
    #[error("{0} is missing or damaged")]
    Damaged(String),
}

/// A store's folder, held by this process alone.
struct Folder {
    path: PathBuf,
    index: sled::Db,
    _lock: File,
}

impl Folder {
    /// The version is a plain file, so that a newer store is refused before anything in it is touched.
    fn open(path: &Path) -> Result<Self, StoreError> {
        let format = path.join("format");
        let version = match fs::read_to_string(&format) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => {
                let version =
                    text?.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse().ok());
                Some(version.ok_or_else(|| StoreError::Damaged(format.display().to_string()))?)
            }
        };
        if let Some(newer) = version.filter(|version| *version > FORMAT_VERSION) {
            return Err(StoreError::Newer(newer));
        }
        fs::create_dir_all(path)?;
        let lock = File::create(path.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse,
            TryLockError::Error(error) => StoreError::Io(error),
        })?;
        if version.is_none() {
            garua_transport::write_private(&format, format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n").as_bytes())?;
        }
        let index =
            sled::Config::new().path(path.join("index")).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        Ok(Self { path: path.to_owned(), index: index.open()?, _lock: lock })
    }

    /// sled's own flush outlives the process but not a power cut, so its file is synced as well.
    fn sync_index(&self) -> Result<(), StoreError> {
        self.index.flush()?;
        Ok(File::open(self.path.join("index/db"))?.sync_data()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_serves_one_process_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let _first = Folder::open(folder.path()).unwrap();
        assert!(matches!(Folder::open(folder.path()), Err(StoreError::InUse)));
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("format"), "garua store 9\n").unwrap();
        assert!(matches!(Folder::open(folder.path()), Err(StoreError::Newer(9))));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
