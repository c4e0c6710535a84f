//! Which of an operator's state a checkpoint saves.
//!
//! A checkpoint saves the keys that have changed. For every one or two of those it also saves a key of whole
//! key groups, the stalest first, after which their older chunks are not needed. So the disk holds about twice
//! the live state, and no checkpoint costs much more than its changes.
//!
//! Key groups that come from another instance are not saved anew. Their chunks stay in its log, as a *legacy*,
//! until their turn comes.

use std::collections::BTreeMap;

use garua_stage::{Export, HostedOperator, KEY_GROUPS, KeyGroups};
use serde::{Deserialize, Serialize};

use crate::{Chunk, Content, Epoch, InstanceId, Log, LogKind, Segment};

/// Each checkpoint counts as changing at least one key in so many. That bounds how many a restore must read.
const LONGEST_CHAIN: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    pub(crate) log: Log,
    /// For each key group, the segment in which its last whole copy begins. Empty until there is state.
    pub(crate) bases: Vec<u64>,
    /// What comes before `log`, oldest first.
    pub(crate) legacies: Vec<Legacy>,
    /// Keys of whole groups that are yet to be saved.
    owed_keys: i64,
}

/// The log of an earlier owner, as it was when that gave key groups up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Legacy {
    pub(crate) log: Log,
    /// For each of those groups, the first segment that counts.
    pub(crate) bases: BTreeMap<usize, u64>,
}

/// An export under way.
pub(crate) struct Extension {
    /// The groups that are saved whole, and those of them that have had no chunk yet.
    whole: KeyGroups,
    unbegun: Vec<bool>,
    pub(crate) segments: Vec<Segment>,
}

impl Chain {
    pub(crate) fn new(instance: InstanceId, edition: u32) -> Self {
        let log = Log::new(instance, LogKind::State, edition);
        Self { log, bases: Vec::new(), legacies: Vec::new(), owed_keys: 0 }
    }

    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        self.legacies.iter().map(|legacy| &legacy.log).chain([&self.log])
    }

    pub(crate) fn base(&self, group: usize) -> u64 {
        self.bases.get(group).copied().unwrap_or(0)
    }

    /// Whether any segment may have chunks of the group.
    pub(crate) fn has(&self, group: usize) -> bool {
        self.base(group) < self.log.indices().end
            || self.legacies.iter().any(|it| it.bases.contains_key(&group))
    }

    /// What it has of `groups` no longer counts.
    pub(crate) fn forget(&mut self, groups: KeyGroups) {
        self.bases.resize(KEY_GROUPS, 0);
        groups.iter().for_each(|group| self.bases[group] = self.log.indices().end);
        self.trim(groups);
    }

    /// It goes on from where `donor` has `groups`.
    pub(crate) fn inherit(&mut self, mut donor: Self, groups: KeyGroups) {
        self.forget(groups);
        let bases = groups.iter().map(|group| (group, donor.base(group))).collect();
        donor.legacies.push(Legacy { log: donor.log, bases });
        donor.legacies.retain_mut(|legacy| legacy.do_without(!groups));
        self.legacies.append(&mut donor.legacies);
    }

    fn trim(&mut self, renewed: KeyGroups) {
        self.legacies.retain_mut(|legacy| legacy.do_without(renewed));
        self.log.drop_before(self.bases.iter().min().copied().unwrap_or(0));
    }

    /// Fixes the state as it is now. `None` if nothing has changed, and then neither does the chain. The
    /// `pledged` groups keep their chunks, since their heirs may yet build on them.
    pub(crate) fn begin(
        &mut self,
        operator: &mut dyn HostedOperator,
        pledged: KeyGroups,
    ) -> Option<Extension> {
        let counts: Vec<(usize, usize)> = (0..KEY_GROUPS).map(|group| operator.changes(group)).collect();
        if counts.iter().all(|(changed, _)| *changed == 0) {
            return None;
        }
        let whole = self.choose_whole(&counts, pledged);
        operator.begin_export(&whole);
        let groups = (0..KEY_GROUPS).filter(|group| whole[*group]).collect();
        Some(Extension { whole: groups, unbegun: whole, segments: Vec::new() })
    }

    /// The groups to save whole, from how many keys of each have changed and how many it has.
    fn choose_whole(&mut self, counts: &[(usize, usize)], pledged: KeyGroups) -> Vec<bool> {
        let (changed, all) = counts.iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
        let mut whole: Vec<bool> = counts.iter().map(|(changed, all)| 2 * changed >= *all).collect();
        pledged.iter().for_each(|group| whole[group] = false);
        let inherited: KeyGroups =
            self.legacies.iter().flat_map(|legacy| legacy.bases.keys().copied()).collect();
        self.bases.resize(KEY_GROUPS, 0);
        let appended: usize = counts.iter().zip(&whole).filter(|(_, whole)| !**whole).map(|it| it.0.0).sum();
        // Changes in whole groups count too, since their older copies stay as long as a quiet group's does.
        self.owed_keys += appended.max(changed / 2).max(all.div_ceil(LONGEST_CHAIN)) as i64;
        while self.owed_keys > 0 {
            let rest = (!pledged).iter().filter(|group| !whole[*group]);
            let Some(stalest) = rest.min_by_key(|group| (!inherited.contains(*group), self.bases[*group]))
            else {
                self.owed_keys = 0;
                break;
            };
            whole[stalest] = true;
            self.owed_keys -= counts[stalest].1 as i64;
        }
        whole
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
                self.trim(work.whole);
                true
            }
        }
    }
}

impl Legacy {
    /// Says whether anything is left of it.
    fn do_without(&mut self, groups: KeyGroups) -> bool {
        self.bases.retain(|group, _| !groups.contains(*group));
        self.log.drop_before(self.bases.values().min().copied().unwrap_or(u64::MAX));
        !self.log.indices().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_groups_are_renewed_in_step_with_busy_ones_that_are_saved_whole() {
        let counts = Vec::from_iter((0..KEY_GROUPS).map(|group| (usize::from(group < 20), 1)));
        let mut chain = Chain::new(InstanceId { stage: 0, index: 0 }, 0);
        let whole = chain.choose_whole(&counts, KeyGroups::default());
        assert_eq!(whole.iter().filter(|is_whole| **is_whole).count(), 20 + 10);
    }
}
