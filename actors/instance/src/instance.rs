//! The state machine of one instance.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use garua_plan::Port;
use garua_record::encoding::{decode, encode};
use garua_record::time::MILLISECOND;
use garua_record::{Batch, Column, Reject};
use garua_stage::{Graph, Host, KEY_GROUPS, Opening, Output, Stage, StageError};
use serde::{Deserialize, Serialize};

use crate::channel::{Body, ChannelId, Inlet, Outlet};
use crate::frontier::{Flow, Frontier, NO_WATERMARK};
use crate::inputs::Inputs;
use crate::outputs::Outputs;
use crate::rejects::KeptRejects;
use crate::source::SavedSource;
use crate::work::{Progress, Work};
use crate::{Frame, InstanceStatus, Latencies, Links, Phase};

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

/// A piece of a frozen instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub part: Part,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// Positions, watermarks and counts. It is the first chunk.
    Core,
    /// One outgoing channel, with the messages that its receiver has yet to handle.
    Outlet,
    /// Some of one key group's state.
    KeyGroup(u16),
}

type Core = (Inputs, Progress, KeptRejects, i64, Option<SavedSource>, Latencies);

pub struct Instance {
    graph: Arc<Graph>,
    id: InstanceId,
    work: Work,
    inputs: Inputs,
    outputs: Outputs,
    output: Output,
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

    /// The instance that [`Instance::freeze`] made `chunks` of.
    pub fn restore(
        graph: Arc<Graph>,
        id: InstanceId,
        host: &Host,
        chunks: impl IntoIterator<Item = Result<Chunk, StageError>>,
    ) -> Result<Self, StageError> {
        let misplaced = || StageError("saved state does not fit the stage".to_owned());
        let mut chunks = chunks.into_iter();
        let core =
            chunks.next().transpose()?.filter(|chunk| chunk.part == Part::Core).ok_or_else(misplaced)?;
        let (mut inputs, progress, rejects, rejects_time, source, latencies): Core = decode(&core.bytes)?;
        inputs.inlets.iter_mut().for_each(Inlet::ask_for_all);
        let mut instance =
            Self { inputs, progress, rejects, rejects_time, ..Self::open_at(graph, id, host, source)? };
        if let Work::Sink(_, recorder) = &mut instance.work {
            recorder.add(&latencies);
        }
        for chunk in chunks {
            let Chunk { part, bytes } = chunk?;
            match (part, &mut instance.work) {
                (Part::Outlet, _) => instance.outputs.restore(decode(&bytes)?)?,
                (Part::KeyGroup(_), Work::Operator(operator)) => operator.import(&bytes)?,
                _ => return Err(misplaced()),
            }
        }
        Ok(instance)
    }

    fn open_at(
        graph: Arc<Graph>,
        id: InstanceId,
        host: &Host,
        source: Option<SavedSource>,
    ) -> Result<Self, StageError> {
        let stage = &graph.stages[id.stage as usize];
        let opening = Opening { host, index: id.index, instances: stage.instances, position: None };
        Ok(Self {
            id,
            work: Work::open(stage, opening, source)?,
            inputs: Inputs::new(&graph, id),
            outputs: Outputs::new(&graph, id),
            output: Output::new(stage.input.clone()),
            progress: Progress::default(),
            rejects: KeptRejects::default(),
            rejects_time: NO_WATERMARK,
            graph,
        })
    }

    /// All that the instance is, once a sink has written what it holds. Until the next step it stays as it is
    /// here; a step after its copy has gone on elsewhere would fork it.
    pub fn freeze(&mut self, task: &mut Context<'_>) -> Poll<Result<Vec<Chunk>, StageError>> {
        let mut source = None;
        match &mut self.work {
            Work::Sink(sink, _) => std::task::ready!(sink.poll_close(task))?,
            Work::Source(work) => {
                work.hold();
                source = Some(work.save());
            }
            Work::Operator(_) => {}
        }
        let core = (&self.inputs, &self.progress, &self.rejects, self.rejects_time, source, self.latencies());
        let chunk = |part, bytes: Vec<u8>| Chunk { part, bytes: bytes.into() };
        let mut chunks = vec![chunk(Part::Core, encode(&core))];
        chunks.extend(self.outputs.outlets.iter().map(|outlet| chunk(Part::Outlet, encode(outlet))));
        if let Work::Operator(operator) = &self.work {
            for group in 0..KEY_GROUPS {
                chunks.extend(
                    operator
                        .export(group)
                        .into_iter()
                        .map(|bytes| chunk(Part::KeyGroup(group as u16), bytes)),
                );
            }
        }
        Poll::Ready(Ok(chunks))
    }

    /// Takes a frame in. A frame of no channel of this instance is dropped.
    pub fn receive(&mut self, Frame { channel, body }: Frame) -> Result<(), StageError> {
        if let Body::Data(message) = &body
            && let Some(batch) = &message.batch
            && !batch.columns.iter().map(Column::kind).eq(self
                .stage()
                .input
                .fields()
                .iter()
                .map(|field| field.kind))
        {
            return Err(StageError(
                "a peer sent records of another schema; do all nodes run one version?".to_owned(),
            ));
        }
        match (body, self.inputs.inlet(channel), self.outputs.outlet(channel)) {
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

    /// Makes a source end where it is.
    pub fn end_source(&mut self) {
        if let Work::Source(_) = self.work {
            self.progress.frontier.flow = Flow::Ended;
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
        if self.progress.frontier.flow != Flow::Ended {
            if self.outputs.blocked_by().is_none() {
                step = self.work.step(task, clock, &mut self.inputs, &mut self.progress, &mut self.output)?;
                self.pass_on(clock);
                self.transmit(clock, links);
            } else if let Work::Source(source) = &mut self.work {
                source.hold();
            }
        }
        let Step::Wait(own) = step else { return Ok(step) };
        let inlets = self.inputs.inlets.iter().filter_map(Inlet::deadline);
        let outlets = self.outputs.outlets.iter().filter_map(Outlet::deadline);
        let tick = self.follows_clock().then_some(clock.steady + CLOCK_TICK);
        Ok(Step::Wait(inlets.chain(outlets).chain(own).chain(tick).min()))
    }

    pub fn is_finished(&self) -> bool {
        self.progress.frontier.flow == Flow::Ended && self.outputs.outlets.iter().all(Outlet::is_finished)
    }

    pub fn kept_rejects(&self) -> Vec<Reject> {
        self.rejects.kept.iter().cloned().collect()
    }

    pub fn status(&self) -> InstanceStatus {
        let Frontier { watermark, flow } = self.progress.frontier;
        let describe = |id: InstanceId| id.describe(&self.graph);
        let mut status = InstanceStatus {
            phase: if self.is_finished() { Phase::Finished } else { Phase::Running },
            counts: self.progress.counts,
            watermark: Some(watermark).filter(|watermark| *watermark != NO_WATERMARK),
            watermark_held_by: self.inputs.slowest().map(describe),
            idle: flow == Flow::Idle,
            blocked_by: self.outputs.blocked_by().map(describe),
            last_record_at: self.progress.last_record_at,
            latencies: self.latencies(),
            ..InstanceStatus::default()
        };
        match &self.work {
            Work::Source(work) => {
                status.watermark_held_by = work.slowest();
                (status.connection, status.progress) = (work.source.status(), work.source.progress());
            }
            Work::Operator(operator) => status.keys = operator.keys() as u64,
            Work::Sink(sink, _) => status.connection = sink.status(),
        }
        status
    }

    /// Queues what the work gave on the outgoing channels.
    fn pass_on(&mut self, clock: Clock) {
        let graph = &*self.graph;
        let stage = &graph.stages[self.id.stage as usize];
        let Progress { due, counts, .. } = &mut self.progress;
        let mut rejects = std::mem::take(&mut self.output.rejects);
        for batch in self.output.batches.drain(..) {
            counts.records_out += batch.len() as u64;
            let schema = stage.output().expect("a sink emits nothing");
            self.outputs.push(graph, Port::Main, schema, &batch, *due, &mut rejects);
        }

        counts.rejected += rejects.len() as u64;
        counts.late += std::mem::take(&mut self.output.late);
        let (is_read, _) = self.outputs.readers(graph, Port::Rejected);
        self.rejects_time = self.rejects_time.max(clock.wall);
        if is_read && !rejects.is_empty() {
            let batch =
                Batch::new(Reject::columns(&stage.name, &rejects), vec![self.rejects_time; rejects.len()]);
            self.outputs.push(graph, Port::Rejected, &Reject::schema(), &batch, *due, &mut rejects);
        } else if let Some(first) = rejects.first() {
            self.rejects.log(&graph.name, &stage.name, first, counts.rejected, clock.steady);
        }
        self.rejects.keep(rejects);
        self.tell_frontiers();
    }

    fn tell_frontiers(&mut self) {
        let Progress { frontier, due, .. } = self.progress;
        let flow = if frontier.flow == Flow::Ended { Flow::Ended } else { Flow::Active };
        self.outputs.tell(&self.graph, Port::Main, frontier, due);
        self.outputs.tell(&self.graph, Port::Rejected, Frontier { watermark: self.rejects_time, flow }, due);
    }

    fn transmit(&mut self, clock: Clock, links: &dyn Links) {
        self.outputs.outlets.iter_mut().for_each(|outlet| outlet.transmit(clock.steady, links));
        self.inputs.inlets.iter_mut().for_each(|inlet| inlet.transmit(clock.steady, links));
    }

    /// Whether some later stage waits for a watermark of this instance that moves with the clock.
    fn follows_clock(&self) -> bool {
        let awaited = |port| self.outputs.readers(&self.graph, port).1;
        let by_clock = matches!(&self.work, Work::Source(source) if source.goes_by_the_clock());
        self.progress.frontier.flow != Flow::Ended
            && (awaited(Port::Rejected) || by_clock && awaited(Port::Main))
    }

    fn latencies(&self) -> Latencies {
        if let Work::Sink(_, recorder) = &self.work { recorder.latencies() } else { Latencies::default() }
    }

    fn stage(&self) -> &Stage {
        &self.graph.stages[self.id.stage as usize]
    }
}
