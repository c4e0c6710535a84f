//! Making an instance: from nothing, from a checkpoint, or from a move.

use std::sync::Arc;

use garua_record::encoding::{decode, decode_next};
use garua_stage::{Editions, Graph, Host, KeyGroups, Opening, Output, StageError};

use super::{Checkpoints, Core, Estate, Instance, Mode};
use crate::channel::Inlet;
use crate::frontier::NO_WATERMARK;
use crate::inputs::Inputs;
use crate::outputs::Outputs;
use crate::work::{SavedWork, Work};
use crate::{Chain, Chunk, Content, Epoch, InstanceId, Log, Part, ReadSegment, Rest, Standby};

/// What an instance of a plan that takes checkpoints is made in.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub editions: &'a Editions,
    pub host: &'a Host,
    pub epoch: Epoch,
    /// The number of its region's latest committed checkpoint.
    pub committed: u64,
}

/// Its part of that checkpoint.
pub struct Recovery<'a> {
    pub part: &'a Part,
    /// The part was taken on another node.
    pub is_elsewhere: bool,
    /// Later checkpoints may have been committed, and are lost.
    pub has_fallen_back: bool,
}

fn misplaced() -> StageError {
    StageError("saved state does not fit the stage".to_owned())
}

impl Instance {
    /// A new instance of a plan that takes no checkpoints, with its file or socket open.
    pub fn open(graph: Arc<Graph>, id: InstanceId, host: &Host) -> Result<Self, StageError> {
        let editions = &Editions::only(graph.clone());
        Self::open_by(graph, id, Surroundings { editions, host, epoch: Epoch::default(), committed: 0 }, None)
    }

    fn open_by(
        graph: Arc<Graph>,
        id: InstanceId,
        Surroundings { editions, host, epoch, .. }: Surroundings<'_>,
        saved: Option<SavedWork>,
    ) -> Result<Self, StageError> {
        let stage = &graph.stages[id.stage as usize];
        let opening = Opening::of(host, &graph, id.stage, id.index);
        let (progress, rejects) = Default::default();
        Ok(Self {
            editions: editions.clone(),
            host: host.clone(),
            id,
            work: Work::open(stage, opening, saved)?,
            core: Core {
                inputs: Inputs::new(&graph, id),
                progress,
                rejects,
                rejects_time: NO_WATERMARK,
                turn: None,
            },
            outputs: Outputs::new(&graph, id, epoch),
            output: Output::new(stage.input.clone()),
            checkpoints: None,
            mode: Mode::Starting,
            rest: Rest::Not,
            transfers: Vec::new(),
            relayed: Vec::new(),
            estate: Estate::default(),
            batch_began_at: None,
            gone_ahead_to: 0,
            is_over_memory: false,
            graph,
        })
    }

    /// One with no past.
    pub fn begin(id: InstanceId, surroundings: Surroundings<'_>) -> Result<Self, StageError> {
        let graph = surroundings.editions.all().find(|graph| id.is_in(graph)).ok_or_else(misplaced)?;
        let mut instance = Self::open_by(graph.clone(), id, surroundings, None)?;
        instance.checkpoints = Some(Checkpoints::new(id, graph.edition, surroundings.committed));
        if let Work::Sink(sink) = &mut instance.work {
            sink.follow_checkpoints(graph.guarantee, surroundings.committed, None, false)?;
        }
        instance.follow(surroundings.editions.clone())?;
        // If its region has lost its past, a sender that has finished says nothing unless it is asked.
        instance.core.inputs.inlets.iter_mut().filter(|it| it.keeping.is_some()).for_each(Inlet::ask_for_all);
        Ok(instance)
    }

    /// As of the checkpoint. Its state is loaded into `standby`, or caught up there.
    pub fn recover(
        mut standby: Standby,
        surroundings: Surroundings<'_>,
        Recovery { part, is_elsewhere, has_fallen_back }: Recovery<'_>,
        read: ReadSegment<'_>,
    ) -> Result<Self, StageError> {
        standby.catch_up(&part.chain, read)?;
        let mut chunks = part.flow.clone();
        for id in part.flow_log.ids() {
            chunks.extend(read(id)?.chunks);
        }
        let logs = (part.flow_log.clone(), part.chain.clone());
        let mut instance = Self::assemble(standby, surroundings, logs, is_elsewhere, chunks)?;
        if let Work::Source(source) = &mut instance.work {
            source.forget_the_past();
        }
        let outlets = instance.outputs.outlets.iter_mut();
        outlets.for_each(|outlet| outlet.start_over(surroundings.epoch, has_fallen_back));
        instance.release_committed(surroundings.committed);
        Ok(instance)
    }

    /// As it departed from another node, with the chunks of its last parcel.
    pub fn arrive(
        standby: Standby,
        surroundings: Surroundings<'_>,
        mut chunks: Vec<Chunk>,
    ) -> Result<Self, StageError> {
        let (committed, logs) = decode(&chunks.pop().ok_or_else(misplaced)?.bytes)?;
        let mut instance =
            Self::assemble(standby, Surroundings { committed, ..surroundings }, logs, false, chunks)?;
        if let Work::Sink(sink) = &mut instance.work {
            sink.await_fence()?;
        }
        Ok(instance)
    }

    fn assemble(
        standby: Standby,
        surroundings: Surroundings<'_>,
        (flow_log, chain): (Log, Chain),
        is_elsewhere: bool,
        chunks: Vec<Chunk>,
    ) -> Result<Self, StageError> {
        let (Surroundings { editions, committed, .. }, id) = (surroundings, standby.id);
        let mut chunks = chunks.into_iter();
        let first = chunks.next().filter(|chunk| chunk.content == Content::Core).ok_or_else(misplaced)?;
        let (mut core, mut work): (Core, SavedWork) = decode(&first.bytes)?;
        core.inputs.inlets.iter_mut().for_each(Inlet::ask_for_all);
        let fence = if let SavedWork::Sink(sink) = &mut work { sink.take_fence() } else { None };

        let graph =
            editions.get(core.inputs.edition).filter(|graph| id.is_in(graph)).ok_or_else(misplaced)?;
        let opened = Self::open_by(graph.clone(), id, surroundings, Some(work))?;
        let channels = |core: &Core| {
            let all = core.inputs.inlets.iter().map(|inlet| inlet.channel);
            Vec::from_iter(all.filter(|channel| channel.edition == graph.edition))
        };
        if channels(&core) != channels(&opened.core) {
            return Err(misplaced());
        }
        let mut checkpoints = Checkpoints::new(id, graph.edition, committed);
        (checkpoints.flow_log, checkpoints.chain) = (flow_log, chain);
        let mut instance = Self { core, checkpoints: Some(checkpoints), ..opened };
        match (&mut instance.work, standby.operator) {
            (Work::Operator(operator), Some(mut loaded)) => {
                operator.take_over(&mut *loaded, KeyGroups::ALL)?
            }
            (Work::Sink(sink), _) => {
                sink.follow_checkpoints(graph.guarantee, committed, fence, is_elsewhere)?
            }
            _ => {}
        }
        if instance.is_prepared_for(editions) {
            let others = editions.all().filter(|other| other.edition != graph.edition);
            others.for_each(|other| instance.outputs.add(other, id));
        }
        // The outlets of an edition that is no longer in force are passed over.
        let mut outlet = None;
        for Chunk { content, bytes } in chunks {
            match (content, &mut outlet) {
                (Content::Outlet, _) => {
                    let mut rest = &bytes[..];
                    outlet = instance.outputs.outlet(decode_next(&mut rest)?);
                    outlet
                        .iter_mut()
                        .try_for_each(|outlet| decode(rest).map(|saved| outlet.restore(saved)))?;
                }
                (Content::Message, Some(outlet)) => outlet.enqueue(decode(&bytes)?),
                (Content::Message, None) => {}
                _ => return Err(misplaced()),
            }
        }
        instance.follow(editions.clone())?;
        Ok(instance)
    }
}
