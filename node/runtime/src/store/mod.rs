//! Checkpoints and journals on a node's disk. Every method here waits for the disk.
//!
//! | path | holds |
//! | --- | --- |
//! | `format` | the version of all the rest |
//! | `runs/RUN/plan` | what the run's graph is built from |
//! | `runs/RUN/` | its ledgers, manifests and segments (see `names`) |
//! | `index` | sled: the segments that were written whole, with their lengths |
//! | `damaged/` | the latest files that failed their checksums |
//!
//! Large values pile up in sled's log, so they are files. The index spares a starting node from reading them
//! all; if it is lost, it is rebuilt that way.

mod allowance;
mod budget;
mod names;
mod run_folder;
mod write_timer;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use garua_region::unseal;
use serde::de::DeserializeOwned;

use crate::ownership::{FORMAT_FILE, FolderOwner};
use crate::protocol::RunId;
pub(crate) use budget::Budget;
pub(crate) use run_folder::RunFolder;
use write_timer::WriteTimer;

const FORMAT_VERSION: u32 = 1;
const FORMAT_PREFIX: &str = FolderOwner::Run.format_prefix();
const CACHE_BYTES: u64 = 1 << 20;

/// sled holds several of these in memory and on disk, however little it has.
const INDEX_SEGMENT_BYTES: usize = 64 << 10;

/// A flush waits for the disk, and spares a starting node only the reading of the segments since the last.
const UNFLUSHED_BYTES: u64 = 4 << 20;
/// However small a segment is, reading and syncing it costs about as much as this.
const LEAST_SEGMENT_BYTES: u64 = 64 << 10;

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
    #[error("{0} is damaged; restore it, or remove its folder to start anew")]
    Damaged(String),
    #[error("{0}")]
    Foreign(String),
}

/// A folder that this process alone holds.
pub(crate) struct Store {
    path: PathBuf,
    index: sled::Db,
    unflushed_bytes: AtomicU64,
    pub(crate) budget: Budget,
    pub(crate) writes: WriteTimer,
    _lock: File,
}

impl Store {
    /// The version is a plain file, so that a newer store is refused before anything in it is touched.
    pub(crate) fn open(path: &Path, budget_bytes: Option<u64>) -> Result<Arc<Self>, StoreError> {
        let format = path.join(FORMAT_FILE);
        let version = match fs::read_to_string(&format) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                refuse_taken_names(path)?;
                None
            }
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
        let lock = File::options().append(true).create(true).open(path.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse,
            TryLockError::Error(error) => StoreError::Io(error),
        })?;
        if version.is_none() {
            garua_transport::write_private(&format, format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n").as_bytes())?;
        }
        fs::create_dir_all(path.join("runs"))?;
        let (index, budget) = (open_index(&path.join("index"))?, Budget::new(path, budget_bytes));
        Ok(Arc::new(Self {
            path: path.to_owned(),
            index,
            unflushed_bytes: AtomicU64::new(0),
            budget,
            writes: WriteTimer::default(),
            _lock: lock,
        }))
    }

    /// A segment of this size has been indexed.
    fn flush_index_after(&self, bytes: u64) {
        let bytes = bytes.max(LEAST_SEGMENT_BYTES);
        if self.unflushed_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes >= UNFLUSHED_BYTES {
            self.unflushed_bytes.store(0, Ordering::Relaxed);
            let _ = self.index.flush();
        }
    }

    /// The plans in the store at `path`, which is neither locked nor changed. Damaged ones are left out.
    pub(crate) fn saved_plans<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
        let read = |entry: fs::DirEntry| unseal(&fs::read(entry.path().join(run_folder::PLAN)).ok()?);
        Ok(fs::read_dir(path.join("runs"))?.flatten().filter_map(read).collect())
    }

    /// Those that have a folder.
    pub(crate) fn runs(&self) -> io::Result<Vec<RunId>> {
        let mut runs = Vec::new();
        for entry in fs::read_dir(self.path.join("runs"))? {
            runs.extend(entry?.file_name().to_str().and_then(|name| name.parse::<RunId>().ok()));
        }
        Ok(runs)
    }
}

/// For a folder that is no store yet. A store replaces and removes what it finds under its own names.
fn refuse_taken_names(path: &Path) -> Result<(), StoreError> {
    match ["runs", "index", "damaged"].into_iter().find(|name| path.join(name).exists()) {
        Some(name) => Err(StoreError::Foreign(format!(
            "it has `{name}`, but no file `format` to say that this is Garua's; name another folder"
        ))),
        None => Ok(()),
    }
}

fn open_index(path: &Path) -> Result<sled::Db, StoreError> {
    let config = || {
        sled::Config::new()
            .path(path)
            .cache_capacity(CACHE_BYTES)
            .segment_size(INDEX_SEGMENT_BYTES)
            .flush_every_ms(None)
    };
    let open = || {
        config().open().and_then(|index| index.iter().try_for_each(|entry| entry.map(drop)).map(|()| index))
    };
    match std::panic::catch_unwind(open) {
        Ok(Ok(index)) => Ok(index),
        _ => {
            tracing::warn!("{} cannot be read, and is built anew", path.display());
            fs::remove_dir_all(path)?;
            Ok(open()?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_serves_one_process_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let _first = Store::open(folder.path(), None).unwrap();
        assert!(matches!(Store::open(folder.path(), None), Err(StoreError::InUse)));
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("format"), "garua store 9\n").unwrap();
        assert!(matches!(Store::open(folder.path(), None), Err(StoreError::Newer(9))));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
