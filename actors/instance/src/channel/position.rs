//! Places in a channel.

use serde::{Deserialize, Serialize};

use crate::Epoch;

/// It counts records, since a replay cuts the same records into other messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The epoch in which the numbers last leapt: what was sent since is new, whatever the receiver has.
    pub(crate) lineage: Epoch,
    pub(crate) records: u64,
    /// These two order messages that end at the same record, so that a replay's last frontier is never dropped.
    pub(crate) epoch: Epoch,
    pub(crate) messages: u64,
}

impl Position {
    /// How many records before `end` follow this position, at most. `None` if any number may.
    pub(crate) fn records_until(self, end: Self) -> Option<u64> {
        (self.lineage >= end.lineage).then(|| end.records.saturating_sub(self.records))
    }

    /// Whether some record lies between this position and the `later` one.
    pub(crate) fn lacks_records_of(self, later: Self) -> bool {
        (self.lineage, self.records) < (later.lineage, later.records)
    }
}
