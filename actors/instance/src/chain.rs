//! Which of an operator's state a checkpoint saves.
//!
//! A checkpoint saves the keys that have changed. For each byte of those it also saves a byte of whole key
//! groups, the stalest first, after which their older chunks are not needed. So the disk holds about twice
//! the live state, and no checkpoint costs much more than its changes.

use garua_stage::{HostedOperator, KEY_GROUPS};
use serde::{Deserialize, Serialize};

use crate::{Chunk, Part};

/// What each checkpoint counts as at least. It bounds how many a restore must read.
const LEAST_BYTES: i64 = 64 << 10;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// For each key group, the last checkpoint that saved all of it. Empty until there is state.
    pub(crate) bases: Vec<u64>,
    /// Bytes of whole groups that are yet to be saved.
    owed_bytes: i64,
}

impl Chain {
    /// The chunks for checkpoint `number`; `None` if nothing has changed, and then neither does the chain.
    pub(crate) fn extend(&mut self, operator: &mut dyn HostedOperator, number: u64) -> Option<Vec<Chunk>> {
        (0..KEY_GROUPS).find(|group| operator.changes(*group).0 > 0)?;
        self.bases.resize(KEY_GROUPS, number);
        let size = |chunks: &[Vec<u8>]| chunks.iter().map(Vec::len).sum::<usize>() as i64;
        let mut groups: Vec<Vec<Vec<u8>>> = Vec::with_capacity(KEY_GROUPS);
        for (group, base) in self.bases.iter_mut().enumerate() {
            let (changed, all) = operator.changes(group);
            if 2 * changed >= all {
                *base = number;
            }
            groups.push(if *base == number {
                operator.export(group)
            } else {
                operator.export_changes(group)
            });
            operator.mark_saved(group);
        }
        self.owed_bytes += groups.iter().map(|chunks| size(chunks)).sum::<i64>().max(LEAST_BYTES);
        while self.owed_bytes > 0 {
            let Some(stalest) = (0..KEY_GROUPS)
                .filter(|group| self.bases[*group] < number)
                .min_by_key(|group| self.bases[*group])
            else {
                self.owed_bytes = 0;
                break;
            };
            (groups[stalest], self.bases[stalest]) = (operator.export(stalest), number);
            self.owed_bytes -= size(&groups[stalest]);
        }
        Some(
            groups
                .into_iter()
                .enumerate()
                .flat_map(|(group, chunks)| key_group_chunks(group, chunks))
                .collect(),
        )
    }
}

pub(crate) fn key_group_chunks(group: usize, chunks: Vec<Vec<u8>>) -> impl Iterator<Item = Chunk> {
    chunks.into_iter().map(move |bytes| Chunk { part: Part::KeyGroup(group as u16), bytes: bytes.into() })
}
