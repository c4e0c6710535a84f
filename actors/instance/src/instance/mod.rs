//! The state machine of one instance.

mod restoring;
mod saving;

use std::sync::Arc;
use std::task::Context;

use garua_plan::Port;
use garua_record::time::MILLISECOND;
use garua_record::{Batch, Column, Reject};
use garua_stage::{Graph, Host, Opening, Output, Stage, StageError};
use serde::{Deserialize, Serialize};

use crate::channel::{Body, ChannelId, Inlet, Message, Outlet, Post};
use crate::frontier::{Flow, Frontier, NO_WATERMARK};
use crate::inputs::Inputs;
use crate::outputs::Outputs;
use crate::rejects::KeptRejects;
use crate::work::{Progress, SavedWork, Work};
use crate::{Epoch, Frame, InstanceStatus, Links, LogKind, Notice, Order, Phase};
pub use restoring::Recovery;
use saving::Checkpoints;

/// How often a watermark that follows the clock is passed on.
const CLOCK_TICK: i64 = 50 * MILLISECOND;

/// An export keeps up with the work, so that it also ends soon in an instance that is never idle.
const RECORDS_PER_EXPORT_STEP: u64 = 512;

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
    /// `None` if its plan takes none.
    checkpoints: Option<Checkpoints>,
    mode: Mode,
    /// A source that has been told to read no more.
    paused: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Starting,
    Running,
    /// A sink has yet to write what it holds.
    Departing(u32),
    /// It stays as it is, since its copy may be going on elsewhere.
    Departed,
}

/// What every instance saves as it is.
#[derive(Serialize, Deserialize)]
struct Core {
    inputs: Inputs,
    progress: Progress,
    rejects: KeptRejects,
    /// Rejected records have no event time, so their stream goes by the clock. This is its watermark.
    rejects_time: i64,
}

impl InstanceId {
    /// Every instance of a graph.
    pub fn all(graph: &Graph) -> impl Iterator<Item = Self> {
        let stages = graph.stages.iter().zip(0..);
        stages.flat_map(|(stage, position)| {
            (0..stage.instances).map(move |index| Self { stage: position, index })
        })
    }

    /// The position of its region.
    pub fn region(self, graph: &Graph) -> usize {
        graph.stages[self.stage as usize].region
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
    /// A new instance of a plan that takes no checkpoints, with its file or socket open.
    pub fn open(graph: Arc<Graph>, id: InstanceId, host: &Host) -> Result<Self, StageError> {
        Self::open_at(graph, id, host, Epoch::default(), None)
    }

    fn open_at(
        graph: Arc<Graph>,
        id: InstanceId,
        host: &Host,
        epoch: Epoch,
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
            },
            outputs: Outputs::new(&graph, id, epoch),
            output: Output::new(stage.input.clone()),
            checkpoints: None,
            mode: Mode::Starting,
            paused: false,
            graph,
        })
    }

    pub fn id(&self) -> InstanceId {
        self.id
    }

    /// Takes a frame in. It drops one of no channel of its own, or of another life of its region.
    pub fn receive(&mut self, Frame { channel, epoch, checkpoint, body }: Frame) -> Result<(), StageError> {
        let Some(edge) = self.graph.edges.get(channel.edge as usize) else { return Ok(()) };
        let is_of_its_region = edge.journal.is_none();
        if self.mode == Mode::Departed || is_of_its_region && epoch != self.outputs.epoch {
            return Ok(());
        }
        let expected = self.stage().input.fields().iter().map(|field| field.kind);
        if let Body::Data(Message { batch: Some(batch), .. }) = &body
            && !batch.columns.iter().map(Column::kind).eq(expected)
        {
            return Err(StageError(
                "a peer sent records of another schema; do all nodes run one version?".to_owned(),
            ));
        }
        if is_of_its_region {
            self.take_checkpoint(checkpoint)?;
        }
        let Core { inputs, progress, .. } = &mut self.core;
        let own_epoch = self.outputs.epoch;
        match (body, inputs.inlet(channel), self.outputs.outlet(channel)) {
            (Body::Data(message), Some(inlet), _) => inlet.accept(message),
            (Body::Probe { sent, oldest, frontier, round }, Some(inlet), _) => {
                progress.counts.lost += inlet.pass_over(oldest, frontier);
                inlet.answer_probe(sent, round);
                inputs.advance();
            }
            (body, _, Some(outlet)) => {
                outlet.hear(epoch, &body);
                outlet.repeat_end_if_passed(progress.due, own_epoch);
            }
            _ => {}
        }
        Ok(())
    }

    /// What follows from it comes out at the next step.
    pub fn obey(&mut self, order: Order) -> Result<(), StageError> {
        let instances = f64::from(self.stage().instances);
        match (order, self.mode, &mut self.work) {
            (Order::Start, Mode::Starting, _) => self.mode = Mode::Running,
            (Order::Checkpoint(number), ..) => self.take_checkpoint(number)?,
            (Order::Commit(number), ..) => self.commit(number),
            (Order::Depart(number), Mode::Running, _) => self.mode = Mode::Departing(number),
            (Order::Thaw, Mode::Departing(_) | Mode::Departed, _) => {
                self.mode = Mode::Running;
                self.core.inputs.inlets.iter_mut().for_each(Inlet::ask_for_all);
                self.outputs.outlets.iter_mut().for_each(Outlet::doubt);
            }
            (Order::Room(has_room), ..) => self.outputs.has_room = has_room,
            (Order::Segment(id, segment), ..) => {
                if let LogKind::Journal(number) = id.series.kind
                    && let Some(outlet) = self.outputs.outlets.get_mut(number as usize)
                {
                    self.core.progress.counts.lost += outlet.take_in(id, segment.as_ref())?;
                }
            }
            (Order::SetRate(rate), _, Work::Source(source)) => {
                source.set_rate(rate.map(|rate| rate / instances))
            }
            (Order::PauseSource, _, Work::Source(_)) => self.paused = true,
            (Order::PauseSource, _, Work::Sink(sink)) => sink.is_winding_down = true,
            (Order::ResumeSource, _, Work::Source(_)) => self.paused = false,
            (Order::ResumeSource, _, Work::Sink(sink)) => sink.is_winding_down = false,
            (Order::EndSource, _, Work::Source(_)) => {
                self.core.progress.frontier.flow = Flow::Ended;
                self.tell_frontiers();
            }
            (Order::Doubt(receivers), ..) => {
                let outlets = self.outputs.outlets.iter_mut();
                outlets.filter(|outlet| receivers.contains(&outlet.receiver)).for_each(Outlet::doubt);
            }
            _ => {}
        }
        Ok(())
    }

    /// Does about a batch's worth of work, unless a receiver has no credit left, and sends what it can.
    pub fn step(
        &mut self,
        task: &mut Context<'_>,
        clock: Clock,
        links: &dyn Links,
    ) -> Result<Step, StageError> {
        let records_before = self.core.progress.counts.records_in;
        let step = match self.mode {
            Mode::Starting | Mode::Departed => Step::Wait(None),
            Mode::Departing(number) => self.depart(number, task, clock, links).map(|()| Step::Wait(None))?,
            Mode::Running => self.run(task, clock, links)?,
        };
        let records = self.core.progress.counts.records_in - records_before;
        let is_saving = (0..=records / RECORDS_PER_EXPORT_STEP).all(|_| self.save_more(links));
        Ok(if is_saving { Step::Again } else { step })
    }

    fn run(&mut self, task: &mut Context<'_>, clock: Clock, links: &dyn Links) -> Result<Step, StageError> {
        self.transmit(clock, links);
        let patience = self.graph.wait_for_sites;
        let give_up_at = patience.and_then(|patience| self.core.inputs.stop_waiting(patience, clock.steady));
        let mut step = Step::Wait(None);
        let Core { inputs, progress, .. } = &mut self.core;
        if progress.frontier.flow == Flow::Ended {
            // A sender that has rolled back says its end again, and waits to be heard.
            step = inputs.take(clock.steady).map_or(step, |_| Step::Again);
        } else if !self.paused
            && self.outputs.blocked_by().is_none()
            && self.outputs.uncommitted_share() < 1.0
        {
            step = self.work.step(task, clock, inputs, progress, &mut self.output)?;
            self.pass_on(clock);
            self.transmit(clock, links);
        } else if let Work::Source(source) = &mut self.work {
            source.hold();
        }
        if let Some(notice) = self.wish_for_checkpoint() {
            links.notify(notice);
        }
        let Step::Wait(own) = step else { return Ok(step) };
        let inlets = self.core.inputs.inlets.iter().filter_map(Inlet::deadline);
        let outlets = self.outputs.outlets.iter().filter_map(Outlet::deadline);
        let tick = self.follows_clock().then_some(clock.steady + CLOCK_TICK);
        Ok(Step::Wait(inlets.chain(outlets).chain(own).chain(tick).chain(give_up_at).min()))
    }

    fn depart(
        &mut self,
        number: u32,
        task: &mut Context<'_>,
        clock: Clock,
        links: &dyn Links,
    ) -> Result<(), StageError> {
        let mut settle = None;
        if let Work::Sink(sink) = &mut self.work {
            let left = sink.poll_leave(task, clock, &mut self.core.progress, &mut self.output)?;
            settle = if left.is_ready() { sink.sink.fence()?.map(|fence| fence.settle) } else { None };
            self.pass_on(clock);
            if left.is_pending() {
                return Ok(());
            }
        }
        self.mode = Mode::Departed;
        links.notify(Notice::Departed(number, self.departing_chunks(), settle));
        Ok(())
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
        let outlets = || self.outputs.outlets.iter();
        let mut status = InstanceStatus {
            phase: match self.mode {
                Mode::Departing(_) | Mode::Departed => Phase::Moving,
                _ if self.is_finished() => Phase::Finished,
                Mode::Starting => Phase::Starting,
                Mode::Running => Phase::Running,
            },
            counts: self.core.progress.counts,
            watermark: Some(watermark).filter(|watermark| *watermark != NO_WATERMARK),
            watermark_held_by: self.core.inputs.slowest().map(describe),
            idle: flow == Flow::Idle,
            blocked_by: self.outputs.blocked_by().map(describe),
            awaits_commit: self.uncommitted_share() >= 1.0,
            spooling_for: outlets()
                .find(|outlet| outlet.is_spooling())
                .map(|outlet| describe(outlet.receiver)),
            journalled: outlets().map(Outlet::journalled_records).sum(),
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
        counts.dropped += std::mem::take(&mut self.outputs.dropped);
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
        let checkpoint = self.checkpoints.as_ref().map_or(0, |checkpoints| checkpoints.number);
        let post = Post { links, epoch: self.outputs.epoch, checkpoint, now: clock.steady };
        self.outputs.outlets.iter_mut().for_each(|outlet| outlet.transmit(&post, self.graph.wait_for_sites));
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
