//! All that a coordinator keeps, as one file.
//!
//! The file is a line that names it, a version byte, a CRC-32 of the rest, a [`Head`], and the store's entries.

use std::path::Path;
use std::sync::Arc;

use garua_record::encoding::{decode_next, encode_into};
use garua_record::time::{self, format_rfc3339, now};
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::credentials::Credentials;
use crate::folder::{Folder, unusable};
use crate::refusal::Refusal;
use crate::store::{Entries, check_format};
use crate::{CoordinatorError, restored};

/// Well above what the limits on plans and events add up to.
pub const MAX_BACKUP_BYTES: u64 = 2 << 30;

/// What every backup begins with.
pub const BACKUP_MAGIC: &[u8] = b"garua-backup\n";
const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError {
    #[error("it is not a Garua backup; `garua backup FILE` makes one")]
    Foreign,
    #[error("it is a backup of version {0}, and this Garua reads version {VERSION}; upgrade Garua")]
    Version(u8),
    #[error("the state in it cannot be read: {0}")]
    State(String),
    #[error("the backup is damaged or cut short; use another copy")]
    Damaged,
}

#[derive(Serialize, Deserialize)]
struct Head {
    made_at_micros: i64,
    credentials: Vec<u8>,
    entries: u64,
}

/// A backup that has been found whole.
pub struct Backup {
    made_at_micros: i64,
    credentials: Credentials,
    entries: Entries,
}

impl Backup {
    pub fn parse(bytes: &[u8]) -> Result<Self, BackupError> {
        let rest = bytes.strip_prefix(BACKUP_MAGIC).ok_or(BackupError::Foreign)?;
        let (&version, rest) = rest.split_first().ok_or(BackupError::Damaged)?;
        if version != VERSION {
            return Err(BackupError::Version(version));
        }
        let backup = (rest.split_first_chunk())
            .filter(|(sum, body)| u32::from_le_bytes(**sum) == crc32fast::hash(body))
            .and_then(|(_, body)| Self::decode(body))
            .ok_or(BackupError::Damaged)?;
        check_format(&backup.entries).map_err(|error| BackupError::State(error.to_string()))?;
        Ok(backup)
    }

    /// When it was made, as RFC 3339 text.
    pub fn made_at(&self) -> String {
        format_rfc3339(self.made_at_micros)
    }

    /// Fills `data`, which must be empty or missing, for a coordinator to start on. Blocks.
    pub fn restore(self, data: &Path) -> Result<(), CoordinatorError> {
        let folder = Folder::claim_for_restore(data)?;
        folder.keep_credentials(&self.credentials)?;
        let store = folder.open_store()?;
        restored::fill(&store, self.entries, self.made_at_micros);
        store.flush_blocking().map_err(|error| unusable(&folder.store_path(), error))?;
        drop(store);
        folder.finish_restore()
    }

    fn decode(mut body: &[u8]) -> Option<Self> {
        let Head { made_at_micros, credentials, entries } = decode_next(&mut body).ok()?;
        let entries = (0..entries).map(|_| decode_next(&mut body).ok()).collect::<Option<Entries>>()?;
        let credentials = Credentials::from_bytes(&credentials)?;
        let is_sound = body.is_empty() && time::RANGE.contains(&made_at_micros);
        is_sound.then_some(Self { made_at_micros, credentials, entries })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let head = Head {
            made_at_micros: self.made_at_micros,
            credentials: self.credentials.to_bytes(),
            entries: self.entries.len() as u64,
        };
        let mut body = Vec::new();
        encode_into(&head, &mut body);
        self.entries.iter().for_each(|entry| encode_into(&entry, &mut body));
        [BACKUP_MAGIC, &[VERSION], &crc32fast::hash(&body).to_le_bytes(), &body].concat()
    }
}

impl Cluster {
    pub(crate) async fn backup(self: Arc<Self>) -> Result<Vec<u8>, Refusal> {
        let make = move || {
            // Every write is made under this lock, so the entries are those of one moment.
            let state = self.state();
            let entries = self.store.entries();
            drop(state);
            let entries =
                entries.map_err(|error| format!("the coordinator cannot read its state: {error}"))?;
            Ok(Backup { made_at_micros: now(), credentials: self.credentials.clone(), entries }.to_bytes())
        };
        let made = tokio::task::spawn_blocking(make).await;
        made.unwrap_or_else(|error| Err(error.to_string())).map_err(Refusal::internal)
    }
}

#[cfg(test)]
mod tests {
    use garua_transport::Authority;

    use super::*;

    fn backup(format: &'static str) -> Vec<u8> {
        let authority = Arc::new(Authority::create().unwrap());
        let credentials = Credentials { authority, admin_token: "secret".into() };
        let entries = [("format".into(), format.into()), ("counters/last-run".into(), "3".into())].into();
        Backup { made_at_micros: 0, credentials, entries }.to_bytes()
    }

    #[test]
    fn every_changed_byte_and_every_cut_is_noticed() {
        let whole = backup("1");
        assert_eq!(Backup::parse(&whole).unwrap().to_bytes(), whole);
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 0x10;
            assert!(Backup::parse(&changed).is_err(), "byte {position}");
            assert!(Backup::parse(&whole[..position]).is_err(), "{position} bytes");
        }
    }

    #[test]
    fn a_newer_state_inside_is_refused_by_name() {
        let error = Backup::parse(&backup("7")).err().unwrap().to_string();
        assert!(error.contains("format 7") && error.contains("upgrade"), "{error}");
    }
}
