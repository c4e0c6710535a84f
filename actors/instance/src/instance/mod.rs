//! The state machine of one instance.

mod saving;

use std::sync::Arc;
use std::task::Context;

use garua_plan::Port;
use garua_record::time::MILLISECOND;
use garua_record::{Batch, Column, Reject};
use garua_stage::{Graph, Host, Opening, Output, Stage, StageError};
use serde::{Deserialize, Serialize};

use crate::chain::Chain;
use crate::channel::{Body, ChannelId, Inlet, Message, Outlet, Post};
use crate::frontier::{Flow, Frontier, NO_WATERMARK};
use crate::inputs::Inputs;
use crate::outputs::Outputs;
use crate::rejects::KeptRejects;
use crate::work::{Progress, SavedWork, Work};
use crate::{Frame, InstanceStatus, Links, Phase};
use saving::Checkpoints;
pub use saving::{Chunk, Part, Snapshot};

/// How often a watermark that follows the clock is passed on.
const CLOCK_TICK: i64 = 50 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InstanceId {
    /// The stage's position in its graph.
    pub stage: u32,
    pub index: u32,
}

/// The time, in microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub wall: i64,
    /// Began as the wall clock, but never jumps. Paces and deadlines go by it.
    pub steady: i64,
}

/// When to call [`Instance::step`] next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Again,
    /// After a frame or a wake-up, or at this steady time.
    Wait(Option<i64>),
}

pub struct Instance {
    graph: Arc<Graph>,
    id: InstanceId,
    core: Core,
    work: Work,
    outputs: Outputs,
    output: Output,
    checkpoints: Checkpoints,
    /// A source that has been told to read no more.
    paused: bool,
}

/// What every instance saves as it is.
#[derive(Serialize, Deserialize)]
struct Core {
    inputs: Inputs,
    progress: Progress,
    rejects: KeptRejects,
    /// Rejected records have no event time, so their stream goes by the clock. This is its watermark.
    rejects_time: i64,
    chain: Chain,
}

impl InstanceId {
    /// Every instance of a graph.
    pub fn all(graph: &Graph) -> impl Iterator<Item = Self> {
        let stages = graph.stages.iter().zip(0..);
        stages.flat_map(|(stage, position)| {
            (0..stage.instances).map(move |index| Self { stage: position, index })
        })
    }

    /// The instances that it has a channel to or from.
    pub fn neighbours(self, graph: &Graph) -> impl Iterator<Item = Self> {
        let senders = ChannelId::entering(graph, self).map(|channel| channel.sender_id(graph));
        senders.chain(ChannelId::leaving(graph, self).map(|channel| channel.receiver_id(graph)))
    }

    /// As users see it: `stats[1]`.
    pub fn describe(self, graph: &Graph) -> String {
        format!("{}[{}]", graph.stages[self.stage as usize].name, self.index)
    }
}

impl Instance {
    /// A new instance, with its file or socket open.
    pub fn open(graph: Arc<Graph>, id: InstanceId, host: &Host) -> Result<Self, StageError> {
        Self::open_at(graph, id, host, None)
    }

    fn open_at(
        graph: Arc<Graph>,
        id: InstanceId,
        host: &Host,
        saved: Option<SavedWork>,
    ) -> Result<Self, StageError> {
        let stage = &graph.stages[id.stage as usize];
        let opening = Opening { host, index: id.index, instances: stage.instances, position: None };
        Ok(Self {
            id,
            work: Work::open(stage, opening, saved)?,
            core: Core {
                inputs: Inputs::new(&graph, id),
                progress: Progress::default(),
                rejects: KeptRejects::default(),
                rejects_time: NO_WATERMARK,
                chain: Chain::default(),
            },
            outputs: Outputs::new(&graph, id),
            output: Output::new(stage.input.clone()),
            checkpoints: Checkpoints::default(),
            paused: false,
            graph,
        })
    }

    pub fn id(&self) -> InstanceId {
        self.id
    }

    /// Takes a frame in. A frame of no channel of this instance is dropped.
    pub fn receive(&mut self, Frame { channel, checkpoint, body }: Frame) -> Result<(), StageError> {
        let expected = self.stage().input.fields().iter().map(|field| field.kind);
        if let Body::Data(Message { batch: Some(batch), .. }) = &body
            && !batch.columns.iter().map(Column::kind).eq(expected)
        {
            return Err(StageError(
                "a peer sent records of another schema; do all nodes run one version?".to_owned(),
            ));
        }
        self.catch_up_with(checkpoint)?;
        match (body, self.core.inputs.inlet(channel), self.outputs.outlet(channel)) {
            (Body::Data(message), Some(inlet), _) => inlet.accept(message),
            (Body::Probe { sent, round }, Some(inlet), _) => inlet.answer_probe(sent, round),
            (Body::Ack { handled }, _, Some(outlet)) => outlet.acknowledge(handled),
            (Body::Resend { from, round }, _, Some(outlet)) => outlet.resend(from, round),
            _ => {}
        }
        Ok(())
    }

    /// Frames to the receivers that pass `affected` may have been lost, so it asks them at its next step.
    pub fn doubt_links(&mut self, affected: impl Fn(InstanceId) -> bool) {
        self.outputs.outlets.iter_mut().filter(|outlet| affected(outlet.receiver)).for_each(Outlet::doubt);
    }

    /// Changes a source's rate, given for all its instances together.
    pub fn set_rate(&mut self, rate: Option<f64>) {
        let instances = f64::from(self.stage().instances);
        if let Work::Source(source) = &mut self.work {
            source.set_rate(rate.map(|rate| rate / instances));
        }
    }

    /// Makes a source read no more, without ending it.
    pub fn pause_source(&mut self) {
        self.paused = matches!(self.work, Work::Source(_));
    }

    /// Makes a source end where it is.
    pub fn end_source(&mut self) {
        if let Work::Source(_) = self.work {
            self.core.progress.frontier.flow = Flow::Ended;
            self.tell_frontiers();
        }
    }

    /// Does about a batch's worth of work, unless a receiver has no credit left, and sends what it can.
    pub fn step(
        &mut self,
        task: &mut Context<'_>,
        clock: Clock,
        links: &dyn Links,
    ) -> Result<Step, StageError> {
        self.transmit(clock, links);
        let mut step = Step::Wait(None);
        if self.core.progress.frontier.flow != Flow::Ended {
            if !self.paused && self.outputs.blocked_by().is_none() {
                step = self.work.step(
                    task,
                    clock,
                    &mut self.core.inputs,
                    &mut self.core.progress,
                    &mut self.output,
                )?;
                self.pass_on(clock);
                self.transmit(clock, links);
            } else if let Work::Source(source) = &mut self.work {
                source.hold();
            }
        }
        let Step::Wait(own) = step else { return Ok(step) };
        let inlets = self.core.inputs.inlets.iter().filter_map(Inlet::deadline);
        let outlets = self.outputs.outlets.iter().filter_map(Outlet::deadline);
        let tick = self.follows_clock().then_some(clock.steady + CLOCK_TICK);
        Ok(Step::Wait(inlets.chain(outlets).chain(own).chain(tick).min()))
    }

    pub fn is_finished(&self) -> bool {
        self.core.progress.frontier.flow == Flow::Ended
            && self.outputs.outlets.iter().all(Outlet::is_finished)
    }

    pub fn kept_rejects(&self) -> Vec<Reject> {
        self.core.rejects.kept.iter().cloned().collect()
    }

    pub fn status(&self) -> InstanceStatus {
        let Frontier { watermark, flow } = self.core.progress.frontier;
        let describe = |id: InstanceId| id.describe(&self.graph);
        let mut status = InstanceStatus {
            phase: if self.is_finished() { Phase::Finished } else { Phase::Running },
            counts: self.core.progress.counts,
            watermark: Some(watermark).filter(|watermark| *watermark != NO_WATERMARK),
            watermark_held_by: self.core.inputs.slowest().map(describe),
            idle: flow == Flow::Idle,
            blocked_by: self.outputs.blocked_by().map(describe),
            last_record_at: self.core.progress.last_record_at,
            ..InstanceStatus::default()
        };
        match &self.work {
            Work::Source(work) => {
                status.watermark_held_by = work.slowest();
                (status.connection, status.progress) = (work.source.status(), work.source.progress());
            }
            Work::Operator(operator) => status.keys = operator.keys() as u64,
            Work::Sink(work) => {
                (status.connection, status.latencies) = (work.sink.status(), work.latencies.latencies())
            }
        }
        status
    }

    /// Queues what the work gave on the outgoing channels.
    fn pass_on(&mut self, clock: Clock) {
        let graph = &*self.graph;
        let stage = &graph.stages[self.id.stage as usize];
        let Progress { due, counts, .. } = &mut self.core.progress;
        let mut rejects = std::mem::take(&mut self.output.rejects);
        for batch in self.output.batches.drain(..) {
            counts.records_out += batch.len() as u64;
            let schema = stage.output().expect("a sink emits nothing");
            self.outputs.push(graph, Port::Main, schema, &batch, *due, &mut rejects);
        }

        counts.rejected += rejects.len() as u64;
        counts.late += std::mem::take(&mut self.output.late);
        let (is_read, _) = self.outputs.readers(graph, Port::Rejected);
        self.core.rejects_time = self.core.rejects_time.max(clock.wall);
        if is_read && !rejects.is_empty() {
            let batch = Batch::new(
                Reject::columns(&stage.name, &rejects),
                vec![self.core.rejects_time; rejects.len()],
            );
            self.outputs.push(graph, Port::Rejected, &Reject::schema(), &batch, *due, &mut rejects);
        } else if let Some(first) = rejects.first() {
            self.core.rejects.log(&graph.name, &stage.name, first, counts.rejected, clock.steady);
        }
        self.core.rejects.keep(rejects);
        self.tell_frontiers();
    }

    fn tell_frontiers(&mut self) {
        let Progress { frontier, due, .. } = self.core.progress;
        let flow = if frontier.flow == Flow::Ended { Flow::Ended } else { Flow::Active };
        self.outputs.tell(&self.graph, Port::Main, frontier, due);
        self.outputs.tell(
            &self.graph,
            Port::Rejected,
            Frontier { watermark: self.core.rejects_time, flow },
            due,
        );
    }

    fn transmit(&mut self, clock: Clock, links: &dyn Links) {
        let post = Post { links, checkpoint: self.checkpoints.number, now: clock.steady };
        self.outputs.outlets.iter_mut().for_each(|outlet| outlet.transmit(&post));
        self.core.inputs.inlets.iter_mut().for_each(|inlet| inlet.transmit(&post));
    }

    /// Whether some later stage waits for a watermark of this instance that moves with the clock.
    fn follows_clock(&self) -> bool {
        let awaited = |port| self.outputs.readers(&self.graph, port).1;
        let by_clock = matches!(&self.work, Work::Source(source) if source.goes_by_the_clock());
        self.core.progress.frontier.flow != Flow::Ended
            && (awaited(Port::Rejected) || by_clock && awaited(Port::Main))
    }

    fn stage(&self) -> &Stage {
        &self.graph.stages[self.id.stage as usize]
    }
}
