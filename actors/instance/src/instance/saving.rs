//! An instance as chunks: all of it for a move, or its part of a checkpoint.
//!
//! Checkpoints need no barrier. Every frame carries the number of its sender's latest checkpoint, and an
//! instance takes its own part before it accepts a frame with a later one. So no part has handled a message
//! that its sender's part has not sent, and what a part has not handled is still in its sender's part. A
//! checkpoint therefore waits behind no backlog.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use garua_record::encoding::{decode, encode};
use garua_stage::{Fence, Graph, Host, KEY_GROUPS, StageError};
use serde::{Deserialize, Serialize};

use super::{Core, Instance, InstanceId};
use crate::Counts;
use crate::chain::key_group_chunks;
use crate::channel::{Inlet, Outlet};
use crate::frontier::Flow;
use crate::work::{SavedWork, Work};

/// A piece of a saved instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub part: Part,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// Positions, watermarks, counts, and a sink's journal. It is the first chunk.
    Core,
    /// One outgoing channel, with the messages that its receiver has yet to handle.
    Outlet,
    /// Some of one key group's state.
    KeyGroup(u16),
}

/// One instance's part of a checkpoint.
pub struct Snapshot {
    /// All but its keyed state.
    pub flow: Vec<Chunk>,
    /// What this checkpoint adds to its keyed state.
    pub state: Vec<Chunk>,
    /// For each key group, the checkpoint from which on its `state` chunks are needed to restore it.
    pub bases: Vec<u64>,
    /// A sink's output so far, which must be settled before the checkpoint commits.
    pub fence: Option<Fence>,
    /// If no instance has changed, the checkpoint need not be stored.
    pub has_changed: bool,
    /// It has no record on its way to another instance or out of the plan.
    pub is_drained: bool,
}

/// Where an instance stands among its plan's checkpoints.
#[derive(Default)]
pub(super) struct Checkpoints {
    /// The latest that it has taken its part of.
    pub(super) number: u64,
    /// That part, until it is asked for.
    uncollected: Option<Snapshot>,
    /// How far it had come by then.
    reached: Option<(Counts, Flow, bool)>,
}

impl Instance {
    /// All that the instance is, once a sink has written what it holds. Until the next step it stays as it is
    /// here; a step after its copy has gone on elsewhere would fork it.
    pub fn freeze(&mut self, task: &mut Context<'_>) -> Poll<Result<Vec<Chunk>, StageError>> {
        let mut state = Vec::new();
        let saved = match &mut self.work {
            Work::Source(source) => {
                source.hold();
                SavedWork::Source(source.save())
            }
            Work::Operator(operator) => {
                state.extend(
                    (0..KEY_GROUPS).flat_map(|group| key_group_chunks(group, operator.export(group))),
                );
                SavedWork::Operator
            }
            Work::Sink(work) => {
                std::task::ready!(work.sink.poll_close(task))?;
                SavedWork::Sink(work.save())
            }
        };
        Poll::Ready(Ok([self.flow_chunks(&saved), state].concat()))
    }

    /// The instance that [`Instance::freeze`] made `chunks` of.
    pub fn restore(
        graph: Arc<Graph>,
        id: InstanceId,
        host: &Host,
        chunks: impl IntoIterator<Item = Result<Chunk, StageError>>,
    ) -> Result<Self, StageError> {
        Ok(Self::load(graph, id, host, chunks)?.0)
    }

    /// The instance as of checkpoint `number`. `chunks` are that snapshot's `flow`, and then, oldest first,
    /// the `state` chunks that its `bases` ask for.
    pub fn recover(
        graph: Arc<Graph>,
        id: InstanceId,
        host: &Host,
        number: u64,
        chunks: impl IntoIterator<Item = Result<Chunk, StageError>>,
    ) -> Result<Self, StageError> {
        let (mut instance, fence) = Self::load(graph, id, host, chunks)?;
        instance.checkpoints.number = number;
        match &mut instance.work {
            Work::Source(source) => source.forget_the_past(),
            Work::Operator(operator) => (0..KEY_GROUPS).for_each(|group| operator.mark_saved(group)),
            Work::Sink(work) => {
                work.follow_checkpoints(instance.graph.guarantee, number, fence.as_deref())?
            }
        }
        Ok(instance)
    }

    /// Tells a new instance that its plan takes checkpoints, so that a sink can wait for them.
    pub fn expect_checkpoints(&mut self) -> Result<(), StageError> {
        match &mut self.work {
            Work::Sink(work) => work.follow_checkpoints(self.graph.guarantee, 0, None),
            _ => Ok(()),
        }
    }

    /// Its part of checkpoint `number`. Each checkpoint is asked for once, and after the one before it.
    pub fn checkpoint(&mut self, number: u64) -> Result<Snapshot, StageError> {
        self.catch_up_with(number)?;
        self.checkpoints
            .uncollected
            .take()
            .ok_or_else(|| StageError(format!("checkpoint {number} was asked for twice")))
    }

    /// Checkpoint `number` is stored, so what it has may leave the plan.
    pub fn commit(&mut self, number: u64) {
        if let Work::Sink(work) = &mut self.work {
            work.commit(number);
        }
    }

    pub fn wants_checkpoint(&self) -> bool {
        matches!(&self.work, Work::Sink(work) if work.wants_checkpoint(&self.core.inputs))
    }

    /// Takes its part of checkpoint `number`, unless it has.
    pub(super) fn catch_up_with(&mut self, number: u64) -> Result<(), StageError> {
        if number <= self.checkpoints.number {
            return Ok(());
        }
        let (mut state, mut fence) = (None, None);
        let (saved, is_idle) = match &mut self.work {
            Work::Source(source) => (SavedWork::Source(source.save()), true),
            Work::Operator(operator) => {
                state = self.core.chain.extend(operator.as_mut(), number);
                (SavedWork::Operator, self.core.progress.frontier == self.core.inputs.frontier)
            }
            Work::Sink(work) => {
                let saved;
                (saved, fence) = work.checkpoint(number)?;
                (SavedWork::Sink(saved), work.holds_nothing())
            }
        };
        let reached = Some((self.core.progress.counts, self.core.progress.frontier.flow, is_idle));
        let snapshot = Snapshot {
            flow: self.flow_chunks(&saved),
            has_changed: state.is_some() || reached != self.checkpoints.reached,
            state: state.unwrap_or_default(),
            bases: self.core.chain.bases.clone(),
            fence,
            is_drained: is_idle && self.outputs.outlets.iter().all(Outlet::has_no_records),
        };
        self.checkpoints = Checkpoints { number, uncollected: Some(snapshot), reached };
        Ok(())
    }

    fn flow_chunks(&self, work: &SavedWork) -> Vec<Chunk> {
        let core = Chunk { part: Part::Core, bytes: encode(&(&self.core, work)).into() };
        let outlets = self
            .outputs
            .outlets
            .iter()
            .map(|outlet| Chunk { part: Part::Outlet, bytes: encode(outlet).into() });
        [core].into_iter().chain(outlets).collect()
    }

    /// Gives a sink's saved fence too.
    fn load(
        graph: Arc<Graph>,
        id: InstanceId,
        host: &Host,
        chunks: impl IntoIterator<Item = Result<Chunk, StageError>>,
    ) -> Result<(Self, Option<Vec<u8>>), StageError> {
        let misplaced = || StageError("saved state does not fit the stage".to_owned());
        let mut chunks = chunks.into_iter();
        let first =
            chunks.next().transpose()?.filter(|chunk| chunk.part == Part::Core).ok_or_else(misplaced)?;
        let (mut core, mut work): (Core, SavedWork) = decode(&first.bytes)?;
        core.inputs.inlets.iter_mut().for_each(Inlet::ask_for_all);
        let fence = if let SavedWork::Sink(sink) = &mut work { sink.take_fence() } else { None };
        let mut instance = Self { core, ..Self::open_at(graph, id, host, Some(work))? };
        for chunk in chunks {
            let Chunk { part, bytes } = chunk?;
            match (part, &mut instance.work) {
                (Part::Outlet, _) => instance.outputs.restore(decode(&bytes)?)?,
                (Part::KeyGroup(_), Work::Operator(operator)) => operator.import(&bytes)?,
                _ => return Err(misplaced()),
            }
        }
        Ok((instance, fence))
    }
}
