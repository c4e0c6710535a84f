//! The log of who asked for what.

use std::collections::{BTreeMap, VecDeque};

use garua_record::suggest::printable;

use crate::api::AuditEntry;
use crate::store::{Shelf, Store, StoreError};

const MAX_ENTRIES: usize = 10_000;

/// A user, and whether the requests were refused.
type Source = (String, bool);

pub(crate) struct Audit {
    store: Store,
    kept: VecDeque<AuditEntry>,
    counts: BTreeMap<Source, usize>,
    first_id: u64,
}

fn is_refused(entry: &AuditEntry) -> bool {
    entry.status.is_some_and(|status| status >= 400)
}

impl Audit {
    pub(crate) fn load(store: &Store, first_id: u64) -> Result<Self, StoreError> {
        let mut stored: Vec<AuditEntry> =
            store.load(Shelf::Audit)?.into_iter().map(|(_, entry)| entry).collect();
        stored.sort_by_key(|entry| entry.id);
        let mut audit =
            Self { store: store.clone(), kept: VecDeque::new(), counts: BTreeMap::new(), first_id };
        stored.into_iter().for_each(|entry| audit.keep(entry));
        Ok(audit)
    }

    /// It is given its id here.
    pub(crate) fn record(&mut self, mut entry: AuditEntry) {
        entry.id = self.kept.back().map_or(1, |last| last.id + 1).max(self.first_id);
        let AuditEntry { user, address, method, status, .. } = &entry;
        tracing::info!(target: "garua_audit", %user, %address, status, "{method} {}", printable(&entry.path));
        self.store.put(Shelf::Audit, entry.id, &entry);
        self.keep(entry);
    }

    /// Oldest first.
    pub(crate) fn entries(&self) -> impl DoubleEndedIterator<Item = &AuditEntry> {
        self.kept.iter()
    }

    /// Whoever has most entries gives way, so that nobody can push another's out.
    fn keep(&mut self, entry: AuditEntry) {
        *self.counts.entry((entry.user.clone(), is_refused(&entry))).or_default() += 1;
        self.kept.push_back(entry);
        if self.kept.len() > MAX_ENTRIES
            && let Some(((user, refused), count)) = self.counts.iter_mut().max_by_key(|(_, count)| **count)
            && let Some(oldest) =
                self.kept.iter().position(|it| it.user == *user && is_refused(it) == *refused)
        {
            *count -= 1;
            self.counts.retain(|_, count| *count > 0);
            self.kept.remove(oldest).inspect(|entry| self.store.remove(Shelf::Audit, entry.id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_refusals_pushes_out_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let mut audit = Audit::load(&store, 0).unwrap();
        let entry = |user: &str, status: u16| -> AuditEntry {
            let entry = serde_json::json!({"id": 0, "time": "", "user": user, "via": "token", "address": "",
                "action": "", "method": "", "path": "", "status": status});
            serde_json::from_value(entry).unwrap()
        };
        audit.record(entry("ann", 200));
        audit.record(entry("eve", 204));
        (0..MAX_ENTRIES + 5).for_each(|_| audit.record(entry("eve", 403)));
        let audit = Audit::load(&store, 0).unwrap();
        assert_eq!(Vec::from_iter(audit.entries().take(3).map(|entry| entry.id)), [1, 2, 10]);
        assert_eq!(audit.entries().count(), MAX_ENTRIES);
    }
}
