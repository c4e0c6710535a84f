//! What instances save: chunks, gathered in segments, which follow each other in logs.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Epoch, InstanceId};

/// A segment ends with the first chunk that takes it past this size.
const SEGMENT_BYTES: usize = 4 << 20;

/// A piece of a saved instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub content: Content,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// Positions, watermarks, counts, and what a sink holds back. It comes first.
    Core,
    /// An outgoing channel.
    Outlet,
    /// A message of the channel that came last.
    Message,
    /// Some of one key group's state.
    KeyGroup(u16),
}

/// The unit that is stored, fetched and dropped. It never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SegmentId {
    pub series: Series,
    pub index: u64,
}

/// The segments that one log gained in one epoch. An index that a rollback gives out again is thus another segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    pub instance: InstanceId,
    pub kind: LogKind,
    /// The edition with which the log began. An instance may be removed, and another made under its number.
    pub edition: u32,
    pub epoch: Epoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogKind {
    /// All but keyed state and journals. Each checkpoint replaces it.
    Flow,
    State,
    /// That of the outgoing channel at this position among those of the edition.
    Journal(u32),
}

/// Segments with consecutive indices. Its size does not depend on their number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    instance: InstanceId,
    kind: LogKind,
    edition: u32,
    first: u64,
    /// Each epoch that has segments here, with the index after its last.
    ends: Vec<(Epoch, u64)>,
}

impl Segment {
    pub fn size_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes.len()).sum()
    }
}

impl Log {
    pub(crate) fn new(instance: InstanceId, kind: LogKind, edition: u32) -> Self {
        Self { instance, kind, edition, first: 0, ends: Vec::new() }
    }

    pub(crate) fn series(&self, epoch: Epoch) -> Series {
        Series { instance: self.instance, kind: self.kind, edition: self.edition, epoch }
    }

    pub(crate) fn indices(&self) -> Range<u64> {
        self.first..self.ends.last().map_or(self.first, |(_, end)| *end)
    }

    pub fn spans(&self) -> impl Iterator<Item = (Series, Range<u64>)> {
        let starts = [self.first].into_iter().chain(self.ends.iter().map(|(_, end)| *end));
        self.ends.iter().zip(starts).map(|(&(epoch, end), start)| (self.series(epoch), start..end))
    }

    pub(crate) fn id(&self, index: u64) -> Option<SegmentId> {
        self.spans()
            .find(|(_, indices)| indices.contains(&index))
            .map(|(series, _)| SegmentId { series, index })
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = SegmentId> {
        self.spans().flat_map(|(series, indices)| indices.map(move |index| SegmentId { series, index }))
    }

    /// Adds `chunk` to the last of the `fresh` segments, or to a new one. Gives that segment's index.
    pub(crate) fn append(&mut self, epoch: Epoch, chunk: Chunk, fresh: &mut Vec<Segment>) -> u64 {
        let series = self.series(epoch);
        match fresh.last_mut().filter(|last| last.id.series == series && last.size_bytes() < SEGMENT_BYTES) {
            Some(last) => last.chunks.push(chunk),
            None => {
                let index = self.indices().end;
                self.ends.pop_if(|(last, _)| *last == epoch);
                self.ends.push((epoch, index + 1));
                fresh.push(Segment { id: SegmentId { series, index }, chunks: vec![chunk] });
            }
        }
        self.indices().end - 1
    }

    pub(crate) fn drop_before(&mut self, index: u64) {
        self.first = index.clamp(self.first, self.indices().end);
        self.ends.retain(|(_, end)| *end > self.first);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_remembers_the_epoch_of_each_index() {
        let mut log = Log::new(InstanceId { stage: 0, index: 0 }, LogKind::State, 0);
        for step in [1, 1, 4, 4, 4] {
            let chunk = Chunk { content: Content::Core, bytes: Bytes::new() };
            log.append(Epoch { term: 1, step }, chunk, &mut Vec::new());
        }
        log.drop_before(1);
        let listed: Vec<_> = log.ids().map(|id| (id.series.epoch.step, id.index)).collect();
        assert_eq!(listed, [(1, 1), (4, 2), (4, 3), (4, 4)]);
        log.drop_before(9);
        assert_eq!((log.indices(), log.spans().count()), (5..5, 0));
    }
}
