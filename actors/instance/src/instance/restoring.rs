//! Making an instance of a plan that takes checkpoints: from nothing, from a checkpoint, or from a move.

use std::sync::Arc;

use garua_record::encoding::decode;
use garua_stage::{Graph, Host, StageError};

use super::{Checkpoints, Core, Instance};
use crate::channel::Inlet;
use crate::work::{SavedWork, Work};
use crate::{Chunk, Content, Epoch, InstanceId, Part, ReadSegment, Standby};

/// The committed checkpoint that an instance goes on from.
pub struct Recovery<'a> {
    pub graph: Arc<Graph>,
    pub host: &'a Host,
    pub epoch: Epoch,
    pub number: u64,
    pub part: &'a Part,
    /// The part was taken on another node.
    pub is_elsewhere: bool,
    /// Later checkpoints may have been committed, and are lost.
    pub has_fallen_back: bool,
}

impl Instance {
    /// One with no past.
    pub fn begin(graph: Arc<Graph>, id: InstanceId, host: &Host, epoch: Epoch) -> Result<Self, StageError> {
        let mut instance = Self::open_at(graph, id, host, epoch, None)?;
        instance.checkpoints = Some(Checkpoints::new(id));
        instance.outputs.outlets.iter_mut().for_each(|outlet| outlet.begin(epoch));
        // If its region has lost its past, a sender that has finished says nothing unless it is asked.
        instance.core.inputs.inlets.iter_mut().filter(|it| it.keeping.is_some()).for_each(Inlet::ask_for_all);
        if let Work::Sink(sink) = &mut instance.work {
            sink.follow_checkpoints(instance.graph.guarantee, 0, None, false)?;
        }
        Ok(instance)
    }

    /// As of the checkpoint.
    pub fn recover(
        mut standby: Standby,
        from: &Recovery<'_>,
        read: ReadSegment<'_>,
    ) -> Result<Self, StageError> {
        standby.catch_up(from.part, read)?;
        let mut chunks = from.part.flow.clone();
        for id in from.part.flow_log.ids() {
            chunks.extend(read(id)?.chunks);
        }
        let mut instance = Self::assemble(standby, from, chunks)?;
        if let Work::Source(source) = &mut instance.work {
            source.forget_the_past();
        }
        instance
            .outputs
            .outlets
            .iter_mut()
            .for_each(|outlet| outlet.start_over(from.epoch, from.has_fallen_back));
        instance.release_committed(from.number);
        Ok(instance)
    }

    /// As it departed from another node. `standby` must have caught up with the checkpoint.
    pub fn arrive(standby: Standby, from: &Recovery<'_>, departed: Vec<Chunk>) -> Result<Self, StageError> {
        Self::assemble(standby, from, departed)
    }

    fn assemble(standby: Standby, from: &Recovery<'_>, chunks: Vec<Chunk>) -> Result<Self, StageError> {
        let misplaced = || StageError("saved state does not fit the stage".to_owned());
        let mut chunks = chunks.into_iter();
        let first = chunks.next().filter(|chunk| chunk.content == Content::Core).ok_or_else(misplaced)?;
        let (mut core, mut work): (Core, SavedWork) = decode(&first.bytes)?;
        core.inputs.inlets.iter_mut().for_each(Inlet::ask_for_all);
        let fence = if let SavedWork::Sink(sink) = &mut work { sink.take_fence() } else { None };

        let opened = Self::open_at(from.graph.clone(), standby.id, from.host, from.epoch, Some(work))?;
        let channels = |core: &Core| core.inputs.inlets.iter().map(|inlet| inlet.channel).collect::<Vec<_>>();
        if channels(&core) != channels(&opened.core) {
            return Err(misplaced());
        }
        let mut checkpoints = Checkpoints::new(standby.id);
        (checkpoints.number, checkpoints.committed) = (from.number, from.number);
        (checkpoints.flow_log, checkpoints.chain) = (from.part.flow_log.clone(), from.part.chain.clone());
        let mut instance = Self { core, checkpoints: Some(checkpoints), ..opened };
        match (&mut instance.work, standby.operator) {
            (Work::Operator(operator), Some(loaded)) => *operator = loaded,
            (Work::Sink(sink), _) => {
                sink.follow_checkpoints(from.graph.guarantee, from.number, fence, from.is_elsewhere)?;
            }
            _ => {}
        }
        let outlets = &mut instance.outputs.outlets;
        for Chunk { content, bytes } in chunks {
            match (content, &mut instance.work) {
                (Content::Outlet(at), _) => {
                    outlets.get_mut(at as usize).ok_or_else(misplaced)?.restore(decode(&bytes)?)
                }
                (Content::Message(at), _) => {
                    outlets.get_mut(at as usize).ok_or_else(misplaced)?.enqueue(decode(&bytes)?)
                }
                (Content::KeyGroup(group), Work::Operator(operator)) => {
                    operator.import_changes(group.into(), &bytes)?
                }
                _ => return Err(misplaced()),
            }
        }
        Ok(instance)
    }
}
