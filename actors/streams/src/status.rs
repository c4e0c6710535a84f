//! What a stream's home tells of it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamStatus {
    /// Differs once the stream has been made anew.
    pub id: u64,
    /// The numbers of the records that can be read.
    pub first: u64,
    pub end: u64,
    pub bytes: u64,
    /// A publisher has to wait.
    pub is_full: bool,
    pub subscriptions: Vec<SubscriptionStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubscriptionStatus {
    pub name: String,
    pub unread: u64,
    /// Dropped or damaged before it had read them.
    pub lost: u64,
    pub reading: Option<Reading>,
}

/// How far an open source has come. Two are equal only if it has neither read nor restarted in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub(crate) ticket: u64,
    pub(crate) cursor: Cursor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// The number of the next record.
    pub(crate) next: u64,
    /// How many before that were passed over. It rolls back with `next`, so none is counted twice.
    pub(crate) lost: u64,
}

impl Cursor {
    pub(crate) fn pass_over(&mut self, until: u64) {
        self.lost = self.lost.saturating_add(until.saturating_sub(self.next));
        self.next = self.next.max(until);
    }
}
