//! The coordinator's stored state: JSON values in sled or etcd, each under its shelf and name.

mod disk;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use garua_record::suggest::printable;
use serde::{Serialize, de::DeserializeOwned};

use crate::etcd::{Etcd, Mirror, Term};
use disk::Disk;

/// Of the entries, and of the folder around them.
pub(crate) const FORMAT: u32 = 1;
const FORMAT_KEY: &str = "format";

/// All that a store holds, by key.
pub(crate) type Entries = BTreeMap<String, Bytes>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct StoreError(String);

#[derive(Clone, Copy)]
pub(crate) enum Shelf {
    Counters,
    Nodes,
    /// What never changes in an edition. It may be large, and sled copes badly with rewriting large values.
    Definitions,
    Runs,
    Operations,
    Events,
    Revocations,
    Streams,
    SavedStages,
    /// The texts of plans.
    Versions,
    /// Plans with `each`, and their shares.
    Fleets,
    Shares,
    /// What the API has set of them.
    Sites,
    Accounts,
    Passes,
    Audit,
}

/// Writes apply in order and do not wait for the disk. Once one has failed, so does every flush.
#[derive(Clone)]
pub(crate) struct Store {
    medium: Medium,
    failure: Arc<OnceLock<StoreError>>,
}

#[derive(Clone)]
enum Medium {
    Disk(Arc<Disk>),
    /// Good for one term.
    Etcd(Arc<Mirror>),
}

impl StoreError {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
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
            Self::Revocations => "revocations",
            Self::SavedStages => "saved-stages",
            Self::Streams => "streams",
            Self::Versions => "versions",
            Self::Fleets => "fleets",
            Self::Shares => "shares",
            Self::Sites => "sites",
            Self::Accounts => "accounts",
            Self::Passes => "passes",
            Self::Audit => "audit",
        };
        format!("{shelf}/{name}")
    }
}

impl Store {
    /// Blocks.
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let disk = Disk::open(path)?;
        match disk.db.get(FORMAT_KEY)? {
            None => disk.set(FORMAT_KEY.into(), Some(FORMAT.to_string().into()))?,
            Some(found) => expect_format(&found)?,
        }
        Ok(Self::on(Medium::Disk(Arc::new(disk))))
    }

    /// What earlier terms have left in etcd. Blocks.
    pub(crate) fn in_etcd(term: Arc<Term>) -> Result<Self, StoreError> {
        // Loading tidies up, and a newer coordinator may have had a term since anybody looked.
        format_in_etcd(&term.etcd)?.as_deref().map_or(Ok(()), expect_format)?;
        let mirror = Mirror::load(term)?;
        check_format(&mirror.entries())?;
        Ok(Self::on(Medium::Etcd(Arc::new(mirror))))
    }

    /// Makes `entries`, which may be none, all that etcd holds. Blocks.
    pub(crate) fn found_in_etcd(term: Arc<Term>, entries: Entries) -> Result<(), StoreError> {
        let store = Self::on(Medium::Etcd(Arc::new(Mirror::empty(term)?)));
        store.put_entry(FORMAT_KEY.into(), FORMAT.to_string().into());
        entries.into_iter().for_each(|(key, value)| store.put_entry(key, value));
        store.flush_blocking()
    }

    fn on(medium: Medium) -> Self {
        Self { medium, failure: Arc::default() }
    }

    /// `None` on a disk, which no other coordinator can take over.
    pub(crate) fn term(&self) -> Option<&Arc<Term>> {
        match &self.medium {
            Medium::Disk(_) => None,
            Medium::Etcd(mirror) => Some(&mirror.term),
        }
    }

    /// All that is on the shelf, with the names.
    pub(crate) fn load<T: DeserializeOwned>(&self, shelf: Shelf) -> Result<Vec<(String, T)>, StoreError> {
        let prefix = shelf.key("");
        let entries = self.scan(&prefix)?.into_iter().map(|(key, value)| {
            let value = serde_json::from_slice(&value).map_err(|error| damaged(&key, error))?;
            Ok((key.strip_prefix(&prefix).unwrap_or(&key).to_owned(), value))
        });
        entries.collect()
    }

    /// It may wait for the disk.
    pub(crate) fn get<T: DeserializeOwned>(&self, shelf: Shelf, name: impl Display) -> Result<T, StoreError> {
        let key = shelf.key(name);
        let value = self.scan(&key)?.remove(&key).ok_or_else(|| damaged(&key, "it is missing"))?;
        serde_json::from_slice(&value).map_err(|error| damaged(&key, error))
    }

    /// Blocks. Once a write has failed, they would not be the whole truth.
    pub(crate) fn entries(&self) -> Result<Entries, StoreError> {
        self.failure.get().cloned().map_or_else(|| self.scan(""), Err)
    }

    fn scan(&self, prefix: &str) -> Result<Entries, StoreError> {
        match &self.medium {
            Medium::Disk(disk) => (disk.db.scan_prefix(prefix))
                .map(|entry| {
                    let (key, value) = entry?;
                    Ok((String::from_utf8_lossy(&key).into_owned(), Bytes::from_owner(value)))
                })
                .collect(),
            Medium::Etcd(mirror) => Ok((mirror.entries().iter())
                .filter(|(key, _)| key.starts_with(prefix))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect()),
        }
    }

    pub(crate) fn put(&self, shelf: Shelf, name: impl Display, value: &impl Serialize) {
        let bytes = serde_json::to_vec(value).map_err(StoreError::new);
        self.note(bytes.map(|bytes| self.put_entry(shelf.key(name), bytes.into())));
    }

    /// Takes what [`Self::entries`] gave.
    pub(crate) fn put_entry(&self, key: String, value: Bytes) {
        self.set(key, Some(value));
    }

    pub(crate) fn remove(&self, shelf: Shelf, name: impl Display) {
        self.set(shelf.key(name), None);
    }

    fn set(&self, key: String, value: Option<Bytes>) {
        match &self.medium {
            Medium::Disk(disk) => self.note(disk.set(key, value)),
            Medium::Etcd(mirror) => mirror.set(key, value),
        }
    }

    /// Makes all earlier writes outlive a power cut. Blocks.
    pub(crate) fn flush_blocking(&self) -> Result<(), StoreError> {
        match &self.medium {
            Medium::Disk(disk) => self.note(disk.flush()),
            Medium::Etcd(mirror) => mirror.flush()?,
        }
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

/// Needs no term, and writes nothing. Blocks.
pub(crate) fn format_in_etcd(etcd: &Etcd) -> Result<Option<Vec<u8>>, StoreError> {
    Mirror::peek(etcd, FORMAT_KEY)
}

pub(crate) fn check_format(entries: &Entries) -> Result<(), StoreError> {
    expect_format(entries.get(FORMAT_KEY).ok_or_else(|| damaged(FORMAT_KEY, "it is missing"))?)
}

pub(crate) fn expect_format(found: &[u8]) -> Result<(), StoreError> {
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
        store.put_entry(FORMAT_KEY.into(), "7".into());
        store.flush_blocking().unwrap();
        drop(store);
        let error = Store::open(folder.path()).err().unwrap().to_string();
        assert!(error.contains("format 7") && error.contains("upgrade"), "{error}");
    }
}
