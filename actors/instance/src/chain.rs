//! Which of an operator's state a checkpoint saves.
//!
//! A checkpoint saves the keys that have changed. For each of those it also saves a key of whole key groups,
//! the stalest first, after which their older chunks are not needed. So the disk holds about twice the live
//! state, and no checkpoint costs much more than its changes.

use garua_stage::{Export, HostedOperator, KEY_GROUPS};
use serde::{Deserialize, Serialize};

use crate::{Chunk, Content, Epoch, InstanceId, Log, LogKind, Segment};

/// Each checkpoint counts as changing at least one key in so many. That bounds how many a restore must read.
const LONGEST_CHAIN: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chain {
    pub(crate) log: Log,
    /// For each key group, the segment in which its last whole copy begins. Empty until there is state.
    pub(crate) bases: Vec<u64>,
    /// Keys of whole groups that are yet to be saved.
    owed_keys: i64,
}

/// An export under way.
pub(crate) struct Extension {
    /// The groups that are saved whole, and that have had no chunk yet.
    unbegun: Vec<bool>,
    pub(crate) segments: Vec<Segment>,
}

impl Chain {
    pub(crate) fn new(instance: InstanceId) -> Self {
        Self { log: Log::new(instance, LogKind::State), bases: Vec::new(), owed_keys: 0 }
    }

    /// Fixes the state as it is now. `None` if nothing has changed, and then neither does the chain.
    pub(crate) fn begin(&mut self, operator: &mut dyn HostedOperator) -> Option<Extension> {
        let counts: Vec<(usize, usize)> = (0..KEY_GROUPS).map(|group| operator.changes(group)).collect();
        let (changed, all) = counts.iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
        if changed == 0 {
            return None;
        }
        let mut whole: Vec<bool> = counts.iter().map(|(changed, all)| 2 * changed >= *all).collect();
        self.bases.resize(KEY_GROUPS, 0);
        self.owed_keys += changed.max(all.div_ceil(LONGEST_CHAIN)) as i64;
        while self.owed_keys > 0 {
            let Some(stalest) =
                (0..KEY_GROUPS).filter(|group| !whole[*group]).min_by_key(|group| self.bases[*group])
            else {
                self.owed_keys = 0;
                break;
            };
            whole[stalest] = true;
            self.owed_keys -= counts[stalest].1 as i64;
        }
        operator.begin_export(&whole);
        Some(Extension { unbegun: whole, segments: Vec::new() })
    }

    /// Does a little of the export, and says whether it is complete.
    pub(crate) fn extend(
        &mut self,
        operator: &mut dyn HostedOperator,
        epoch: Epoch,
        work: &mut Extension,
    ) -> bool {
        match operator.export_more() {
            Export::Pending => false,
            Export::Chunk { key_group, bytes } => {
                let chunk = Chunk { content: Content::KeyGroup(key_group as u16), bytes: bytes.into() };
                let index = self.log.append(epoch, chunk, &mut work.segments);
                if std::mem::take(&mut work.unbegun[key_group]) {
                    self.bases[key_group] = index;
                }
                false
            }
            Export::Done => {
                let empty = self.bases.iter_mut().zip(&work.unbegun).filter(|(_, is_empty)| **is_empty);
                empty.for_each(|(base, _)| *base = self.log.indices().end);
                self.log.drop_before(self.bases.iter().min().copied().unwrap_or(0));
                true
            }
        }
    }
}
