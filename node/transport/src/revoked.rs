//! The keys whose certificates no longer count, as a node keeps them.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{TransportError, secret};

/// Beyond this many, the oldest are forgotten.
pub const MAX_REVOKED_KEYS: usize = 1024;

const FILE_NAME: &str = "revoked.keys";

/// The SHA-256 of a public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyId([u8; 32]);

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevokedKeys(Vec<KeyId>);

impl KeyId {
    pub fn of(public_key: &[u8]) -> Self {
        Self(secret::sha256(public_key))
    }
}

impl RevokedKeys {
    /// Empty if `dir` has none.
    pub fn load(dir: &Path) -> Result<Self, TransportError> {
        Ok(secret::load(&dir.join(FILE_NAME))?.unwrap_or_default())
    }

    pub fn save(&self, dir: &Path) -> Result<(), TransportError> {
        secret::save(&dir.join(FILE_NAME), self)
    }

    pub fn contains(&self, public_key: &[u8]) -> bool {
        self.0.contains(&KeyId::of(public_key))
    }

    /// Makes these the latest. Its own stay, since a coordinator that was restored from a backup knows fewer.
    pub fn add(&mut self, later: &Self) {
        self.0.retain(|key| !later.0.contains(key));
        self.0.extend(&later.0);
        self.0.drain(..self.0.len().saturating_sub(MAX_REVOKED_KEYS));
    }

    /// Tells two lists apart. That of an empty one is 0.
    pub fn digest(&self) -> u64 {
        self.0
            .iter()
            .filter_map(|key| key.0.first_chunk())
            .fold(0, |all, first| all ^ u64::from_le_bytes(*first))
    }
}

impl FromIterator<KeyId> for RevokedKeys {
    fn from_iter<T: IntoIterator<Item = KeyId>>(keys: T) -> Self {
        Self(keys.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_forgets_its_oldest_and_fits_its_file() {
        let list = |numbers: std::ops::Range<usize>| numbers.map(|it| KeyId::of(&it.to_le_bytes())).collect();
        let mut kept: RevokedKeys = list(0..5);
        kept.add(&list(0..2));
        assert!(kept.contains(&4_usize.to_le_bytes()));
        kept.add(&list(10..MAX_REVOKED_KEYS + 8));
        assert!(kept.contains(&0_usize.to_le_bytes()) && !kept.contains(&4_usize.to_le_bytes()));

        let folder = tempfile::tempdir().unwrap();
        kept.save(folder.path()).unwrap();
        assert_eq!(RevokedKeys::load(folder.path()).unwrap(), kept);
    }
}
