//! The keys of the nodes that were removed or replaced.

use std::collections::VecDeque;

use garua_transport::{KeyId, MAX_REVOKED_KEYS, RevokedKeys};
use serde::{Deserialize, Serialize};

use crate::store::{Shelf, Store, StoreError};

pub(crate) struct Revocations {
    store: Store,
    /// Oldest first.
    kept: VecDeque<Revocation>,
    /// Those that are saved. A node never takes one back, so it must hear of no other.
    published: RevokedKeys,
}

#[derive(Serialize, Deserialize)]
struct Revocation {
    serial: u64,
    key: KeyId,
    /// What its node is told.
    reason: String,
}

impl Revocations {
    pub(crate) fn load(store: &Store) -> Result<Self, StoreError> {
        let mut kept: Vec<Revocation> =
            store.load(Shelf::Revocations)?.into_iter().map(|(_, it)| it).collect();
        kept.sort_by_key(|it| it.serial);
        let published = kept.iter().map(|it| it.key).collect();
        Ok(Self { store: store.clone(), kept: kept.into(), published })
    }

    pub(crate) fn reason(&self, public_key: &[u8]) -> Option<&str> {
        let key = KeyId::of(public_key);
        self.kept.iter().find(|it| it.key == key).map(|it| &*it.reason)
    }

    /// A key that is not on the list may then be a revoked one all the same.
    pub(crate) fn has_forgotten_any(&self) -> bool {
        self.kept.front().is_some_and(|oldest| oldest.serial > 1)
    }

    pub(crate) fn add(&mut self, public_key: &[u8], reason: String) {
        let revocation = Revocation { serial: self.latest() + 1, key: KeyId::of(public_key), reason };
        self.store.put(Shelf::Revocations, revocation.serial, &revocation);
        self.kept.push_back(revocation);
        if self.kept.len() > MAX_REVOKED_KEYS
            && let Some(oldest) = self.kept.pop_front()
        {
            self.store.remove(Shelf::Revocations, oldest.serial);
        }
    }

    /// For [`Self::publish`], once the store has been flushed.
    pub(crate) fn latest(&self) -> u64 {
        self.kept.back().map_or(0, |latest| latest.serial)
    }

    pub(crate) fn publish(&mut self, saved: u64) {
        self.published.add(&self.kept.iter().filter(|it| it.serial <= saved).map(|it| it.key).collect());
    }

    /// What a node is to be sent whose list has this digest.
    pub(crate) fn news_after(&self, digest: u64) -> Option<RevokedKeys> {
        (self.published.digest() != digest).then(|| self.published.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_hear_only_of_what_is_saved_and_a_full_list_knows_that_it_forgets() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let mut list = Revocations::load(&store).unwrap();
        list.add(b"first", "gone".into());
        assert_eq!((list.reason(b"first"), list.news_after(0)), (Some("gone"), None));
        list.publish(list.latest());
        let told = list.news_after(0).unwrap();
        assert!(told.contains(b"first") && list.news_after(told.digest()).is_none());

        (1..MAX_REVOKED_KEYS).for_each(|key| list.add(&key.to_le_bytes(), String::new()));
        assert!(!list.has_forgotten_any());
        list.add(b"last", String::new());
        let list = Revocations::load(&store).unwrap();
        assert!(
            list.has_forgotten_any() && list.reason(b"first").is_none() && list.reason(b"last").is_some()
        );
    }
}
