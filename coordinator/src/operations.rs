//! The operations that callers have asked for, and how each ended.

use std::collections::BTreeMap;

use garua_region::Copying;

use crate::api::{Operation, OperationState};
use crate::refusal::Refusal;
use crate::store::{Shelf, Store, StoreError};

/// Beyond this many, the oldest that have ended are forgotten.
const MAX_OPERATIONS: usize = 10_000;

pub(crate) struct Operations {
    store: Store,
    /// Boxed, since rising keys leave half of the tree's slots empty.
    kept: BTreeMap<u64, Box<Operation>>,
    first_id: u64,
}

impl Operations {
    pub(crate) fn load(store: &Store, first_id: u64) -> Result<Self, StoreError> {
        let stored = store.load::<Box<Operation>>(Shelf::Operations)?;
        let kept = stored.into_iter().map(|(_, operation)| (operation.id, operation)).collect();
        Ok(Self { store: store.clone(), kept, first_id })
    }

    pub(crate) fn get(&self, id: u64) -> Option<&Operation> {
        self.kept.get(&id).map(Box::as_ref)
    }

    pub(crate) fn find(&self, id: u64) -> Result<&Operation, Refusal> {
        self.get(id)
            .ok_or_else(|| Refusal::not_found(format!("there is no operation {id}, or none any more")))
    }

    /// Oldest first.
    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = &Operation> {
        self.kept.values().map(Box::as_ref)
    }

    pub(crate) fn parts_of(&self, id: u64) -> impl Iterator<Item = &Operation> {
        self.kept.range(id..).map(|(_, later)| &**later).filter(move |later| later.part_of == Some(id))
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.kept.last_key_value().map_or(1, |(id, _)| id + 1).max(self.first_id)
    }

    pub(crate) fn unended(&self) -> impl Iterator<Item = &Operation> {
        self.all().filter(|operation| !operation.state.has_ended())
    }

    pub(crate) fn add(&mut self, operation: Operation) {
        if self.kept.len() >= MAX_OPERATIONS
            && let Some(oldest) = self.kept.values().find(|old| old.state.has_ended()).map(|old| old.id)
        {
            self.kept.remove(&oldest);
            self.store.remove(Shelf::Operations, oldest);
        }
        self.store.put(Shelf::Operations, operation.id, &operation);
        self.kept.insert(operation.id, Box::new(operation));
    }

    pub(crate) fn update(&mut self, id: u64, change: impl FnOnce(&mut Operation)) {
        if let Some(operation) = self.kept.get_mut(&id) {
            change(operation);
            operation.progress.take_if(|_| operation.state.has_ended());
            self.store.put(Shelf::Operations, id, operation);
        }
    }

    /// It is not stored.
    pub(crate) fn note_progress(&mut self, id: u64, Copying { keys_copied, keys, bytes, .. }: Copying) {
        if let Some(operation) = self.kept.get_mut(&id).filter(|_| keys > 0) {
            operation.progress = Some((keys_copied as f64 / keys as f64).min(1.0));
            operation.state_bytes = Some(bytes);
        }
    }

    pub(crate) fn fail(&mut self, id: u64, error: &str) {
        self.end(id, OperationState::Failed, Some(error.to_owned()));
    }

    pub(crate) fn end(&mut self, id: u64, state: OperationState, error: Option<String>) {
        self.update(id, |operation| (operation.state, operation.error) = (state, error));
    }
}
