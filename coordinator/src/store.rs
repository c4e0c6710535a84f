//! The coordinator's state on disk: JSON values in sled, each under its shelf and name.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use garua_record::suggest::printable;
use serde::{Serialize, de::DeserializeOwned};

const FORMAT: u32 = 1;
const FORMAT_KEY: &str = "format";
const CACHE_BYTES: u64 = 8 << 20;

/// sled's threads hold its lock for a moment after the last handle is gone.
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(5);

/// All that a store holds, by key.
pub(crate) type Entries = BTreeMap<String, Bytes>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct StoreError(String);

#[derive(Clone, Copy)]
pub(crate) enum Shelf {
    Counters,
    Nodes,
    /// What never changes in a run. It may be large, and sled copes badly with rewriting large values.
    Definitions,
    Runs,
    Operations,
    Events,
}

/// Writes apply in order and do not wait for the disk. Once one has failed, so does every flush.
#[derive(Clone)]
pub(crate) struct Store {
    db: sled::Db,
    failure: Arc<OnceLock<StoreError>>,
}

impl Shelf {
    fn key(self, name: impl Display) -> String {
        let shelf = match self {
            Self::Counters => "counters",
            Self::Nodes => "nodes",
            Self::Definitions => "definitions",
            Self::Runs => "runs",
            Self::Operations => "operations",
            Self::Events => "events",
        };
        format!("{shelf}/{name}")
    }
}

impl Store {
    /// Blocks.
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let began = Instant::now();
        let db = loop {
            match sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open() {
                Err(error) if error.to_string().contains("acquire lock") && began.elapsed() < LOCK_WAIT => {
                    std::thread::sleep(LOCK_POLL);
                }
                opened => break opened?,
            }
        };
        match db.get(FORMAT_KEY)? {
            None => drop(db.insert(FORMAT_KEY, FORMAT.to_string().as_bytes())?),
            Some(found) => expect_format(&found)?,
        }
        Ok(Self { db, failure: Arc::default() })
    }

    /// All that is on the shelf, with the names.
    pub(crate) fn load<T: DeserializeOwned>(&self, shelf: Shelf) -> Result<Vec<(String, T)>, StoreError> {
        let prefix = shelf.key("");
        let entries = self.db.scan_prefix(&prefix).map(|entry| {
            let (key, value) = entry?;
            let key = String::from_utf8_lossy(&key);
            let value = serde_json::from_slice(&value).map_err(|error| damaged(&key, error))?;
            Ok((key.strip_prefix(&prefix).unwrap_or(&key).to_owned(), value))
        });
        entries.collect()
    }

    pub(crate) fn put(&self, shelf: Shelf, name: impl Display, value: &impl Serialize) {
        let bytes = serde_json::to_vec(value).map_err(|error| StoreError(error.to_string()));
        self.note(bytes.and_then(|bytes| Ok(self.db.insert(shelf.key(name), bytes)?)));
    }

    /// Blocks. Once a write has failed, they would not be the whole truth.
    pub(crate) fn entries(&self) -> Result<Entries, StoreError> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        let entries = self.db.iter().map(|entry| {
            let (key, value) = entry?;
            Ok((String::from_utf8_lossy(&key).into_owned(), Bytes::copy_from_slice(&value)))
        });
        entries.collect()
    }

    /// Takes what [`Self::entries`] gave.
    pub(crate) fn put_entry(&self, key: String, value: Bytes) {
        self.note(self.db.insert(key, &*value).map_err(StoreError::from));
    }

    pub(crate) fn remove(&self, shelf: Shelf, name: impl Display) {
        self.note(self.db.remove(shelf.key(name)).map_err(StoreError::from));
    }

    /// Makes all earlier writes outlive the process. Blocks.
    pub(crate) fn flush_blocking(&self) -> Result<(), StoreError> {
        self.note(self.db.flush().map_err(StoreError::from));
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) async fn flush(&self) -> Result<(), StoreError> {
        let store = self.clone();
        let flushed = tokio::task::spawn_blocking(move || store.flush_blocking()).await;
        flushed.map_err(|error| StoreError(error.to_string()))?
    }

    fn note<T>(&self, outcome: Result<T, StoreError>) {
        if let Err(error) = outcome
            && self.failure.set(error.clone()).is_ok()
        {
            tracing::error!("cannot save the coordinator's state: {error}; mend the disk and restart it");
        }
    }
}

pub(crate) fn check_format(entries: &Entries) -> Result<(), StoreError> {
    expect_format(entries.get(FORMAT_KEY).ok_or_else(|| damaged(FORMAT_KEY, "it is missing"))?)
}

fn expect_format(found: &[u8]) -> Result<(), StoreError> {
    match String::from_utf8_lossy(found) {
        found if found == FORMAT.to_string() => Ok(()),
        found => Err(StoreError(format!(
            "it has format {}, and this Garua reads format {FORMAT}; upgrade Garua",
            printable(&found)
        ))),
    }
}

pub(crate) fn damaged(what: &str, cause: impl Display) -> StoreError {
    StoreError(format!("the entry {what} is damaged ({cause}); restore the folder from a backup"))
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        Self(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        store.db.insert(FORMAT_KEY, "7").unwrap();
        store.flush_blocking().unwrap();
        drop(store);
        let error = Store::open(folder.path()).err().unwrap().to_string();
        assert!(error.contains("format 7") && error.contains("upgrade"), "{error}");
    }
}
