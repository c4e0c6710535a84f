//! An instance's keyed state, loaded while the instance itself runs elsewhere or not at all.

use std::fmt;

use garua_stage::{Graph, HostedOperator, KEY_GROUPS, KeyGroups, Piece, StageError};

use crate::{Chain, Content, InstanceId, Segment, SegmentId};

/// Reads a segment, and may wait for the disk.
pub type ReadSegment<'a> = &'a mut dyn FnMut(SegmentId) -> Result<Segment, StageError>;

/// It follows either checkpoints or a transfer.
pub struct Standby {
    pub(crate) id: InstanceId,
    /// `None` for a source or a sink.
    pub(crate) operator: Option<Box<dyn HostedOperator>>,
    /// The last segment of its own log that it has taken in.
    last: Option<SegmentId>,
}

impl Standby {
    pub fn new(graph: &Graph, id: InstanceId) -> Self {
        let operator = graph.stages[id.stage as usize].operator().map(|operator| operator.instantiate());
        Self { id, operator, last: None }
    }

    /// Makes the state that of `chain`, reading only what it lacks. After an error it is of no use.
    pub fn catch_up(&mut self, chain: &Chain, read: ReadSegment<'_>) -> Result<(), StageError> {
        let Some(operator) = &mut self.operator else { return Ok(()) };
        let log = &chain.log;
        let next = self.last.filter(|last| log.id(last.index) == Some(*last)).map(|last| last.index + 1);
        let outdated: KeyGroups =
            (0..KEY_GROUPS).filter(|group| next.is_none_or(|next| chain.base(*group) >= next)).collect();
        outdated.iter().for_each(|group| operator.clear(group));

        let mut load = |id: SegmentId, base: &dyn Fn(usize) -> Option<u64>| {
            let segment = read(id)?;
            let needed = segment.chunks.iter().filter_map(|chunk| match chunk.content {
                Content::KeyGroup(group) if base(group.into())? <= id.index => {
                    Some((group.into(), &chunk.bytes[..]))
                }
                _ => None,
            });
            operator.import_saved(&needed.collect::<Vec<_>>())
        };
        for legacy in &chain.legacies {
            let base = |group| legacy.bases.get(&group).copied().filter(|_| outdated.contains(group));
            let first = outdated.iter().filter_map(base).min().unwrap_or(u64::MAX);
            legacy.log.ids().filter(|id| id.index >= first).try_for_each(|id| load(id, &base))?;
        }
        let mut news = log.ids().filter(|id| next.is_none_or(|next| id.index >= next));
        news.try_for_each(|id| load(id, &|group| Some(chain.base(group))))?;
        self.last = log.indices().next_back().and_then(|index| log.id(index));
        Ok(())
    }

    /// Takes in the pieces of a transfer's next parcel.
    pub fn reflect(&mut self, pieces: &[Piece]) -> Result<(), StageError> {
        let Some(operator) = &mut self.operator else { return Ok(()) };
        pieces.iter().try_for_each(|piece| operator.reflect(piece))
    }
}

impl fmt::Debug for Standby {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the state of {:?}", self.id)
    }
}
