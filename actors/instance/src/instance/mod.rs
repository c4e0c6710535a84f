//! The state machine of one instance.

mod limiting;
mod metering;
mod opening;
mod saving;
mod transfers;
mod turning;

use std::sync::Arc;
use std::task::Context;

use garua_plan::Port;
use garua_record::time::MILLISECOND;
use garua_record::{Batch, Column, Reject};
use garua_stage::{Editions, Graph, Host, Output, Query, Stage, StageError};
use serde::{Deserialize, Serialize};

use crate::channel::{Body, Inlet, Message, Outlet, Post};
use crate::frontier::{Flow, Frontier, NO_WATERMARK};
use crate::inputs::Inputs;
use crate::outputs::Outputs;
use crate::rejects::KeptRejects;
use crate::tap::{Side, Tap};
use crate::work::{Progress, ReadTerms, Work};
use crate::{Frame, InstanceId, InstanceStatus, Links, Order, Phase, Rest, Transfer};
pub use opening::{Recovery, SPAN_TARGET, Surroundings};
use saving::Checkpoints;
pub use transfers::LEAST_PARCEL_BYTES;
use transfers::Sending;
use turning::{Estate, Turn};

/// How often a watermark that follows the clock is passed on.
const CLOCK_TICK: i64 = 50 * MILLISECOND;
/// The steps in which it moves between records, if each costs money.
const METERED_CLOCK_STEP: i64 = 10_000 * MILLISECOND;

const RECORDS_PER_EXPORT_STEP: u64 = 512;
/// Where records are slow, in microseconds of the batch before.
const WORK_PER_EXPORT_STEP: u64 = 2000;
const MOST_EXPORT_STEPS: u64 = 256;
/// Where each record rewrites a large state.
const EXPORT_STEPS_PER_RECORD: u64 = 64;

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

impl Step {
    fn sooner(self, other: Self) -> Self {
        match (self, other) {
            (Self::Wait(one), Self::Wait(other)) => Self::Wait(one.into_iter().chain(other).min()),
            _ => Self::Again,
        }
    }
}

pub struct Instance {
    editions: Editions,
    /// The one of them that it works by.
    graph: Arc<Graph>,
    host: Host,
    id: InstanceId,
    core: Core,
    work: Work,
    outputs: Outputs,
    output: Output,
    /// `None` if its plan takes none.
    checkpoints: Option<Checkpoints>,
    mode: Mode,
    rest: Rest,
    transfers: Vec<Sending>,
    /// Frames that came after it had departed.
    relayed: Vec<Frame>,
    estate: Estate,
    /// When its last step began, if that took records.
    batch_began_at: Option<i64>,
    /// The latest edition by which its operator has worked ahead of the turn.
    gone_ahead_to: u32,
    /// Its plan's state on the node is past the limit.
    is_over_memory: bool,
    /// By [`Side`]. An instance that nobody can look at has none.
    taps: Option<[Tap; 2]>,
    /// What is logged within it is the instance's own log.
    pub(crate) span: tracing::Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Starting,
    Running,
    /// It has yet to send the rest of its state, and a sink to write what it holds.
    Departing(Transfer),
    /// It stays as it is, since its copy may be going on elsewhere.
    Departed(Transfer),
}

/// What every instance saves as it is.
#[derive(Serialize, Deserialize)]
struct Core {
    inputs: Inputs,
    progress: Progress,
    rejects: KeptRejects,
    /// Rejected records have no event time, so their stream goes by the clock. This is its watermark.
    rejects_time: i64,
    /// While there is a next edition.
    turn: Option<Turn>,
}

impl Instance {
    /// Why a stage shows no records.
    pub const CONFINED: &str = "`stay_on_site` keeps this stage's records at their site";

    pub fn id(&self) -> InstanceId {
        self.id
    }

    /// Takes a frame in. It drops one of no channel of its own, or of another life of its region.
    pub fn receive(&mut self, frame: Frame) -> Result<(), StageError> {
        if let Mode::Departed(_) = self.mode {
            self.relayed.push(frame);
            return Ok(());
        }
        let Frame { channel, epoch, checkpoint, body } = frame;
        let Some(graph) = self.editions.get(channel.edition) else { return Ok(()) };
        let Some(edge) = graph.edges.get(channel.edge as usize) else { return Ok(()) };
        let (is_of_its_region, reads_once) = (edge.journal.is_none(), graph.stages[edge.from].reads_once());
        if is_of_its_region && epoch != self.outputs.epoch {
            return Ok(());
        }
        let expected = graph.stages[edge.to].input.fields().iter().map(|field| field.kind);
        if let Body::Data(Message { batch: Some(batch), .. }) = &body
            && !batch.columns.iter().map(Column::kind).eq(expected)
        {
            return Err(StageError(
                "a peer sent records of another schema; do all nodes run one version?".to_owned(),
            ));
        }
        if is_of_its_region {
            self.take_checkpoint(checkpoint)?;
        } else if matches!(body, Body::Data(_) | Body::Probe { .. }) {
            self.forget_earlier_turns(graph.stages[edge.from].region, epoch);
        }
        let Core { inputs, progress, turn, .. } = &mut self.core;
        let own_epoch = self.outputs.epoch;
        let mut inlet = inputs.inlet(channel);
        match &mut inlet {
            // What an earlier life has read, no other can.
            Some(inlet) if reads_once => inlet.sender_epoch = inlet.sender_epoch.max(epoch),
            Some(inlet) => inlet.forget_lives_before(epoch),
            None => {}
        }
        match (body, inlet, self.outputs.outlet(channel)) {
            // A sender that was given up for dead knows nothing of where its successor turns.
            (_, Some(inlet), _) if (turn.is_some() || !reads_once) && epoch < inlet.sender_epoch => {}
            (Body::Data(message), Some(inlet), _) => inlet.accept(message),
            (Body::Probe { sent, oldest, end, round }, Some(inlet), _) => {
                progress.counts.lost += inlet.pass_over(oldest, end);
                inlet.answer_probe(sent, round);
                inputs.advance();
            }
            (body, _, Some(outlet)) => {
                outlet.hear(epoch, &body, own_epoch);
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
            (Order::Follow(editions), ..) if editions.serial > self.editions.serial => {
                self.follow(editions)?
            }
            (Order::Send { transfer, credit_bytes, parcel_bytes }, ..) => {
                self.allow_parcels(transfer, credit_bytes, parcel_bytes)
            }
            (Order::Recall(transfer), ..) => self.recall(transfer),
            (Order::Depart(transfer), Mode::Running, _) => self.mode = Mode::Departing(transfer),
            (Order::Inherit(standby, chunks), ..) => self.accept_gift(*standby, &chunks)?,
            (Order::Take(frame), ..) => self.receive(frame)?,
            (Order::Room(has_room), ..) => self.outputs.has_room = has_room,
            (Order::Segment(id, segment), ..) => {
                for outlet in &mut self.outputs.outlets {
                    self.core.progress.counts.lost += outlet.take_in(id, segment.as_ref())?;
                }
            }
            (Order::SetRate(rate), _, Work::Source(source)) => {
                source.set_rate(rate.map(|rate| rate / instances))
            }
            (Order::Rest(rest), _, work) => {
                match work {
                    Work::Source(source) if rest == Rest::Not => source.resume(),
                    Work::Sink(sink) => sink.is_winding_down = rest != Rest::Not,
                    _ => {}
                }
                (self.rest, self.core.inputs.is_shut) = (rest, rest == Rest::Wholly);
            }
            (Order::UseGpu(is_wanted), _, Work::Operator(operator)) => operator.use_gpu(is_wanted),
            (Order::EndSource, _, Work::Source(_)) => {
                self.core.progress.frontier.flow = Flow::Ended;
                self.tell_frontiers();
            }
            (Order::Distances(distances), ..) => {
                for outlet in &mut self.outputs.outlets {
                    outlet.distance = distances.get(&outlet.receiver).copied().unwrap_or(0);
                }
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
        let mut step = match self.mode {
            Mode::Running => self.run(task, clock, links)?,
            _ => Step::Wait(None),
        };
        // Both keep up with the work, so that they also end in an instance that is never idle.
        let records = self.core.progress.counts.records_in - records_before;
        let began_at = std::mem::replace(&mut self.batch_began_at, (records > 0).then_some(clock.steady));
        let by_time = began_at
            .map_or(0, |at| (clock.steady.abs_diff(at) / WORK_PER_EXPORT_STEP).min(MOST_EXPORT_STEPS));
        let rounds = match records > 0 && self.stage().rewrites_state() {
            true => 0..=by_time.max(records * EXPORT_STEPS_PER_RECORD),
            false => 0..=by_time.max(records / RECORDS_PER_EXPORT_STEP),
        };
        let was_saving = !self.is_saved();
        if rounds.clone().all(|_| self.save_more(links)) || was_saving && self.core.turn.is_some() {
            step = Step::Again;
        }
        for _ in rounds {
            step = step.sooner(self.send_parcels(task, clock, links)?);
        }
        Ok(step)
    }

    fn run(&mut self, task: &mut Context<'_>, clock: Clock, links: &dyn Links) -> Result<Step, StageError> {
        self.transmit(clock, links);
        let patience = self.graph.wait_for_sites.filter(|_| self.rest != Rest::Wholly);
        let give_up_at = patience.and_then(|patience| self.core.inputs.stop_waiting(patience, clock.steady));
        let (mut step, allowance) = (Step::Wait(None), self.allowance());
        let Core { inputs, progress, .. } = &mut self.core;
        if progress.frontier.flow == Flow::Ended {
            // A sender that has rolled back says its end again, and waits to be heard.
            step = inputs.take(clock.steady).map_or(step, |_| Step::Again);
        } else if allowance > 0
            && self.outputs.blocked_by().is_none()
            && self.outputs.uncommitted_share() < 1.0
        {
            let stage = &self.graph.stages[self.id.stage as usize];
            let tick = if links.is_metered() { METERED_CLOCK_STEP } else { 1 };
            let tap = self.taps.as_mut().map(|[input, _]| input).filter(|tap| tap.is_open(clock.steady));
            inputs.tapped = tap.is_some().then_some(None);
            let terms = ReadTerms { allowance, tick, run_on: self.graph.run_on };
            step = self.work.step(task, clock, (stage, terms), inputs, progress, &mut self.output)?;
            if let Some((tap, batch)) = tap.zip(inputs.tapped.take().flatten()) {
                tap.offer(&stage.input, &batch, progress.counts.records_in, clock.steady);
            }
            self.pass_on(clock, tick);
            self.transmit(clock, links);
            if self.checkpoints.is_none() && self.work.commit_at_once() {
                step = Step::Again;
            }
        } else if let Work::Source(source) = &mut self.work {
            source.hold();
        }
        step = step.sooner(self.go_on_turning(task, clock)?);
        if let Some(notice) = self.wish_for_checkpoint() {
            links.notify(notice);
        }
        let Step::Wait(own) = step else { return Ok(step) };
        let inlets = self.core.inputs.inlets.iter().filter_map(Inlet::deadline);
        let outlets = self.outputs.outlets.iter().filter_map(Outlet::deadline);
        let tick = self.follows_clock().then_some(clock.steady + CLOCK_TICK);
        Ok(Step::Wait(inlets.chain(outlets).chain(own).chain(tick).chain(give_up_at).min()))
    }

    pub fn is_finished(&self) -> bool {
        self.core.progress.frontier.flow == Flow::Ended
            && self.core.turn.is_none()
            && self.outputs.outlets.iter().all(Outlet::is_finished)
    }

    pub fn kept_rejects(&self) -> Vec<Reject> {
        let is_kept_back = self.stage().is_confined && !self.host.is_attended();
        self.core.rejects.kept.iter().filter(|_| !is_kept_back).cloned().collect()
    }

    /// It has taps from the first call on.
    pub(crate) fn tap(&mut self, side: Side) -> &mut Tap {
        &mut self.taps.get_or_insert_default()[side as usize]
    }

    pub fn query(&self, query: &Query) -> Result<Vec<String>, String> {
        match &self.work {
            _ if self.stage().is_confined => Err(Self::CONFINED.to_owned()),
            Work::Operator(operator) => operator.query(query),
            _ => Err(Query::REFUSAL.to_owned()),
        }
    }

    pub fn status(&self) -> InstanceStatus {
        let Frontier { watermark, flow } = self.core.progress.frontier;
        let describe = |id: InstanceId| id.describe(self.editions.latest());
        let outlets = || self.outputs.outlets.iter();
        let mut status = InstanceStatus {
            phase: match self.mode {
                Mode::Departing(_) | Mode::Departed(_) => Phase::Moving,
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
            Work::Operator(operator) => {
                (status.keys, status.state_bytes) = self.keys_and_bytes();
                (status.device, status.connection) = (operator.device(), operator.status());
                status.connection = self.memory_remark().or(status.connection);
            }
            Work::Sink(work) => {
                (status.connection, status.latencies) = (work.sink.status(), work.latencies.latencies())
            }
        }
        status
    }

    /// Queues what the work gave on the outgoing channels.
    fn pass_on(&mut self, clock: Clock, tick: i64) {
        let graph = &*self.graph;
        let stage = &graph.stages[self.id.stage as usize];
        let Progress { due, counts, .. } = &mut self.core.progress;
        let mut rejects = std::mem::take(&mut self.output.rejects);
        for batch in self.output.batches.drain(..) {
            counts.records_out += batch.len() as u64;
            let schema = stage.output().expect("a sink emits nothing");
            if let Some([_, tap]) = &mut self.taps {
                tap.offer(schema, &batch, counts.records_out, clock.steady);
            }
            self.outputs.push(graph, Port::Main, schema, &batch, *due, &mut rejects);
        }

        counts.rejected += rejects.len() as u64;
        counts.late += std::mem::take(&mut self.output.late);
        let (is_read, _) = self.outputs.readers(graph, Port::Rejected);
        if self.rest != Rest::Wholly {
            let now = if rejects.is_empty() { clock.wall - clock.wall % tick } else { clock.wall };
            self.core.rejects_time = self.core.rejects_time.max(now);
        }
        if is_read && !rejects.is_empty() {
            let (schema, columns) = stage.rejected(&rejects);
            let batch = Batch::new(columns, vec![self.core.rejects_time; rejects.len()]);
            self.outputs.push(graph, Port::Rejected, &schema, &batch, *due, &mut rejects);
        } else if let Some(first) = rejects.first() {
            self.core.rejects.log(&graph.name, &stage.name, first, counts.rejected, clock.steady);
        }
        counts.dropped += std::mem::take(&mut self.outputs.dropped);
        self.core.rejects.keep(rejects);
        self.tell_frontiers();
    }

    fn frontier_of(&self) -> impl Fn(Port) -> Frontier + use<> {
        let (mut main, watermark) = (self.core.progress.frontier, self.core.rejects_time);
        // Otherwise every batch would send a watermark over the link that the totals are there to spare.
        let round = self.stage().operator().and_then(|operator| operator.round_watermark.as_ref());
        if let Some(round) = round.filter(|_| main.flow == Flow::Active) {
            main.watermark = round(main.watermark);
        }
        let flow = if main.flow == Flow::Ended { Flow::Ended } else { Flow::Active };
        move |port| if port == Port::Main { main } else { Frontier { watermark, flow } }
    }

    fn tell_frontiers(&mut self) {
        let frontier_of = self.frontier_of();
        for port in [Port::Main, Port::Rejected] {
            self.outputs.tell(&self.graph, port, frontier_of(port), self.core.progress.due);
        }
    }

    fn transmit(&mut self, clock: Clock, links: &dyn Links) {
        let checkpoint = self.checkpoints.as_ref().map_or(0, |checkpoints| checkpoints.number);
        let is_turning = self.core.turn.is_some();
        let (edition, is_level) = (self.graph.edition, is_turning && self.is_level());
        let post = Post {
            links,
            epoch: self.outputs.epoch,
            checkpoint,
            now: clock.steady,
            is_turning,
            edition,
            is_level,
        };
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
