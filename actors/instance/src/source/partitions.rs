//! The watermarks of a source's partitions, and which of them are quiet.

use std::collections::BTreeMap;
use std::sync::Arc;

use garua_stage::PartitionId;
use serde::{Deserialize, Serialize};

use crate::frontier::{Flow, Frontier, NO_WATERMARK};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Partitions {
    open: BTreeMap<PartitionId, Partition>,
    /// Known partitions whose first record is yet to be looked at.
    unseen: Vec<PartitionId>,
    /// Stands for the source as a whole while it has no open partition.
    whole: Partition,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Partition {
    name: Option<Arc<str>>,
    pub(super) watermark: i64,
    /// On the source's listening clock, which stands still while it cannot read.
    heard_at: i64,
}

impl Partitions {
    pub(super) fn new(known: Vec<PartitionId>) -> Self {
        let unheard = Partition { name: None, watermark: NO_WATERMARK, heard_at: 0 };
        Self {
            open: known.iter().map(|id| (*id, unheard.clone())).collect(),
            unseen: if known.len() > 1 { known } else { Vec::new() },
            whole: unheard,
        }
    }

    pub(super) fn unseen(&self) -> Option<PartitionId> {
        self.unseen.last().copied()
    }

    pub(super) fn mark_seen(&mut self) {
        self.unseen.pop();
    }

    pub(super) fn hear(&mut self, id: PartitionId, name: &Arc<str>, listened: i64) -> &mut Partition {
        self.whole.heard_at = listened;
        let partition =
            self.open.entry(id).or_insert(Partition { name: None, watermark: NO_WATERMARK, heard_at: 0 });
        partition.name.get_or_insert_with(|| name.clone());
        partition.heard_at = listened;
        partition
    }

    pub(super) fn end(&mut self, id: PartitionId) {
        if let Some(ended) = self.open.remove(&id) {
            self.whole.watermark = self.whole.watermark.max(ended.watermark);
        }
    }

    /// Of the partitions heard after `quiet_since`, the one that is furthest behind.
    pub(super) fn slowest(&self, quiet_since: i64) -> Option<(PartitionId, Option<&str>)> {
        let active = self.open.iter().filter(|(_, partition)| partition.heard_at > quiet_since);
        active
            .min_by_key(|(_, partition)| partition.watermark)
            .map(|(id, partition)| (*id, partition.name.as_deref()))
    }

    /// Moves `frontier` on. A partition last heard by `quiet_since` is idle.
    pub(super) fn advance(&self, frontier: &mut Frontier, quiet_since: i64) {
        let of = |partition: &Partition| Frontier {
            watermark: partition.watermark,
            flow: if partition.heard_at > quiet_since { Flow::Active } else { Flow::Idle },
        };
        let whole = if self.open.is_empty() {
            of(&self.whole)
        } else {
            Frontier { flow: Flow::Ended, ..of(&self.whole) }
        };
        frontier.follow(self.open.values().map(of).chain([whole]));
    }

    /// When the partition that will fall quiet next was last heard.
    pub(super) fn next_to_fall_quiet(&self, quiet_since: i64) -> Option<i64> {
        let heard = self.open.values().chain([&self.whole]).map(|partition| partition.heard_at);
        heard.filter(|at| *at > quiet_since).min()
    }
}
