//! The operations that callers have asked for, and how each ended.

use std::collections::BTreeMap;

use crate::api::{Operation, OperationState};
use crate::store::{Shelf, Store, StoreError};

/// Beyond this many, the oldest that have ended are forgotten.
const MAX_OPERATIONS: usize = 10_000;

pub(crate) struct Operations {
    store: Store,
    kept: BTreeMap<u64, Operation>,
    first_id: u64,
}

impl Operations {
    pub(crate) fn load(store: &Store, first_id: u64) -> Result<Self, StoreError> {
        let stored = store.load::<Operation>(Shelf::Operations)?;
        let kept = stored.into_iter().map(|(_, operation)| (operation.id, operation)).collect();
        Ok(Self { store: store.clone(), kept, first_id })
    }

    pub(crate) fn get(&self, id: u64) -> Option<&Operation> {
        self.kept.get(&id)
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.kept.last_key_value().map_or(1, |(id, _)| id + 1).max(self.first_id)
    }

    pub(crate) fn unended(&self) -> impl Iterator<Item = &Operation> {
        self.kept.values().filter(|operation| !operation.state.has_ended())
    }

    pub(crate) fn add(&mut self, operation: Operation) {
        if self.kept.len() >= MAX_OPERATIONS
            && let Some(oldest) = self.kept.values().find(|old| old.state.has_ended()).map(|old| old.id)
        {
            self.kept.remove(&oldest);
            self.store.remove(Shelf::Operations, oldest);
        }
        self.store.put(Shelf::Operations, operation.id, &operation);
        self.kept.insert(operation.id, operation);
    }

    pub(crate) fn update(&mut self, id: u64, change: impl FnOnce(&mut Operation)) {
        if let Some(operation) = self.kept.get_mut(&id) {
            change(operation);
            self.store.put(Shelf::Operations, id, operation);
        }
    }

    pub(crate) fn fail(&mut self, id: u64, error: &str) {
        self.update(id, |operation| {
            operation.state = OperationState::Failed;
            operation.error = Some(error.to_owned());
        });
    }
}
