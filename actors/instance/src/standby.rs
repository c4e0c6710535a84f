//! An instance's keyed state, loaded from checkpoints while the instance itself runs elsewhere or not at all.

use garua_stage::{Graph, HostedOperator, KEY_GROUPS, StageError};

use crate::{Content, InstanceId, Part, Segment, SegmentId};

/// Reads a segment, and may wait for the disk.
pub type ReadSegment<'a> = &'a mut dyn FnMut(SegmentId) -> Result<Segment, StageError>;

pub struct Standby {
    pub(crate) id: InstanceId,
    /// `None` for a source or a sink.
    pub(crate) operator: Option<Box<dyn HostedOperator>>,
    /// The last segment that it has taken in.
    last: Option<SegmentId>,
}

impl Standby {
    pub fn new(graph: &Graph, id: InstanceId) -> Self {
        let operator = graph.stages[id.stage as usize].operator().map(|operator| operator.instantiate());
        Self { id, operator, last: None }
    }

    pub fn id(&self) -> InstanceId {
        self.id
    }

    /// Makes the state that of `part`, reading only what it lacks. After an error it is of no use.
    pub fn catch_up(&mut self, part: &Part, read: ReadSegment<'_>) -> Result<(), StageError> {
        let Some(operator) = &mut self.operator else { return Ok(()) };
        let (log, bases) = (&part.chain.log, &part.chain.bases);
        let next = self.last.filter(|last| log.id(last.index) == Some(*last)).map(|last| last.index + 1);
        let base = |group: usize| bases.get(group).copied().unwrap_or(0);
        if self.last.is_some() {
            let outdated = (0..KEY_GROUPS).filter(|group| next.is_none_or(|next| base(*group) >= next));
            outdated.for_each(|group| operator.clear(group));
        }
        for id in log.ids().filter(|id| next.is_none_or(|next| id.index >= next)) {
            let segment = read(id)?;
            let needed = segment.chunks.iter().filter_map(|chunk| match chunk.content {
                Content::KeyGroup(group) if base(group.into()) <= id.index => {
                    Some((group.into(), &chunk.bytes[..]))
                }
                _ => None,
            });
            operator.import_saved(&needed.collect::<Vec<_>>())?;
        }
        self.last = log.indices().next_back().and_then(|index| log.id(index));
        Ok(())
    }
}
