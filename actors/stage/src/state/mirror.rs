//! Keeping a copy of some key groups up to date elsewhere, while the operator goes on.
//!
//! A group's keys are sent one after another, and those that change afterwards again. Each says whether the
//! last cut has it as it is, so the copy's next cut can follow the original's last.

use std::collections::VecDeque;
use std::iter::from_fn;
use std::mem::take;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::KeyedState;
use super::chunks::{Chunks, is_fragment};
use super::group::Group;
use crate::{KeyGroups, StageError};

/// Passing over vacant positions takes time too.
const POSITION_BYTES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// A chunk, and whether its keys have changed since the last cut.
    Keys { key_group: u16, are_changed: bool, chunk: bytes::Bytes },
    /// The original has fixed a cut, which has all changes so far.
    Cut,
}

/// How far a copy has come, in keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirrored {
    pub all: u64,
    /// Never sent, and changed since they were.
    pub unsent: u64,
    pub outdated: u64,
}

/// What the copy lacks of one group.
#[derive(Default)]
pub(super) struct Mirror {
    /// The positions from here on have never been sent.
    next: u32,
    /// The others that have changed, as a list and as bits.
    outdated: Vec<u32>,
    is_outdated: Vec<u64>,
    /// The keys that were removed before the last cut, and since.
    removed_before: Vec<Vec<u8>>,
    pub(super) removed: Chunks,
    /// A large entry's fragments that there was no room for, and what follows them.
    held: VecDeque<Piece>,
}

impl Mirrored {
    pub fn is_whole(self) -> bool {
        self.unsent + self.outdated == 0
    }
}

impl Mirror {
    #[inline(never)]
    pub(super) fn note_change(&mut self, position: u32) {
        let (word, bit) = (position as usize / 64, 1 << (position % 64));
        if position < self.next {
            self.is_outdated.resize(self.is_outdated.len().max(word + 1), 0);
            if self.is_outdated[word] & bit == 0 {
                self.is_outdated[word] |= bit;
                self.outdated.push(position);
            }
        }
    }

    pub(super) fn note_cut(&mut self) {
        self.removed_before.extend(from_fn(|| self.removed.pop()));
    }

    fn outdated_keys(&self) -> usize {
        self.outdated.len()
            + self.removed_before.len()
            + usize::from(!self.removed.is_empty() || !self.held.is_empty())
    }

    fn next_outdated(&mut self) -> Option<u32> {
        self.outdated.pop().inspect(|at| self.is_outdated[*at as usize / 64] &= !(1 << (at % 64)))
    }
}

impl<V: Serialize> Group<V> {
    fn is_unsent(&self) -> bool {
        self.mirror.as_ref().is_none_or(|mirror| mirror.next < u32::MAX)
    }

    fn mirror_more(&mut self, key_group: usize, room: &mut usize, pieces: &mut Vec<Piece>) {
        let mirror = (self.mirror)
            .get_or_insert_with(|| Box::new(Mirror { removed: self.removed.clone(), ..Mirror::default() }));
        if let Some(piece) = mirror.held.pop_front() {
            *room = 0;
            return pieces.push(piece);
        }
        let first = pieces.len();
        // Removals go first, since a key may have come back.
        let (mut saved, mut changed, mut removed) =
            (Chunks::default(), Chunks::default(), take(&mut mirror.removed));
        let is_unsent = mirror.next < u32::MAX;
        while *room > 0 {
            let position = if is_unsent { Some(mirror.next) } else { mirror.next_outdated() };
            let Some(stored) = position.and_then(|at| self.stored.get(at as usize)) else {
                mirror.next = u32::MAX;
                break;
            };
            mirror.next += u32::from(is_unsent);
            let chunks = if stored.changed_in == Some(self.era) { &mut changed } else { &mut saved };
            *room = room.saturating_sub(chunks.push(stored).max(POSITION_BYTES));
        }
        let piece = |chunk: Vec<u8>, are_changed| Piece::Keys {
            key_group: key_group as u16,
            are_changed,
            chunk: chunk.into(),
        };
        pieces.extend(mirror.removed_before.drain(..).map(|chunk| piece(chunk, false)));
        for (chunks, are_changed) in [(&mut removed, true), (&mut saved, false), (&mut changed, true)] {
            pieces.extend(from_fn(|| chunks.pop()).map(|chunk| piece(chunk, are_changed)));
        }
        let is_fragment = |piece: &Piece| matches!(piece, Piece::Keys { chunk, .. } if is_fragment(chunk));
        if let Some(at) = pieces[first..].iter().position(is_fragment) {
            mirror.held.extend(pieces.drain(first + at + 1..));
        }
    }

    fn forget_changes(&mut self) {
        take(&mut self.changed).into_iter().for_each(|at| self.stored[at as usize].changed_in = None);
        (self.removed, self.removed_keys) = (Chunks::default(), 0);
    }
}

impl<V: Default + Serialize + DeserializeOwned + Send> KeyedState<V> {
    pub(crate) fn mirror(&mut self, groups: KeyGroups, mut room: usize) -> (Vec<Piece>, Mirrored) {
        self.make_groups();
        let (mut pieces, mut mirrored) = (Vec::new(), Mirrored::default());
        // What has changed waits until all has been sent once, since it may change again.
        for unsent in [true, false] {
            for key_group in groups.iter() {
                let group = &mut self.groups[key_group];
                if room > 0 && group.is_unsent() == unsent {
                    group.mirror_more(key_group, &mut room, &mut pieces);
                }
            }
        }
        for group in groups.iter().map(|key_group| &self.groups[key_group]) {
            let mirror = group.mirror.as_deref();
            let rest = group.stored.len().saturating_sub(mirror.map_or(0, |mirror| mirror.next as usize));
            mirrored.all += group.len() as u64;
            mirrored.unsent += if group.is_unsent() { rest.min(group.len()).max(1) as u64 } else { 0 };
            mirrored.outdated += mirror.map_or(0, Mirror::outdated_keys) as u64;
        }
        (pieces, mirrored)
    }

    pub(crate) fn stop_mirroring(&mut self, groups: KeyGroups) {
        let all = self.groups.iter_mut().enumerate();
        all.filter(|(key_group, _)| groups.contains(*key_group)).for_each(|(_, group)| group.mirror = None);
    }

    pub(crate) fn reflect(&mut self, piece: &Piece) -> Result<(), StageError> {
        match piece {
            Piece::Keys { key_group, are_changed, chunk } => {
                self.import_one((*key_group).into(), chunk, *are_changed)
            }
            Piece::Cut => {
                self.groups.iter_mut().for_each(Group::forget_changes);
                Ok(())
            }
        }
    }
}
