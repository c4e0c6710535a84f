//! Driving a sink, and holding its records back until a checkpoint has them.

mod capacity;
mod changing;

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll};

use garua_plan::{Guarantee, WhenFull};
use garua_record::Batch;
use garua_record::limits::BATCH_RECORDS;
use garua_record::time::SECOND;
use garua_stage::{Fence, Output, Resumption, Sink, Stage, StageError};
use serde::{Deserialize, Serialize};

use self::capacity::Capacity;
use crate::frontier::Flow;
use crate::held_watermark::HeldWatermark;
use crate::inputs::Inputs;
use crate::latency::{Due, LatencyRecorder};
use crate::lease::Lease;
use crate::work::Progress;
use crate::{Clock, Latencies, Settle, Step};

/// With `when_full = "drop"`, how long a write may wait before further records are dropped.
const DROP_AFTER: i64 = SECOND;

/// And once all its input has come, before it ends without what it still has.
const GIVE_UP_AFTER: i64 = 5 * SECOND;

/// How many messages a remote sink takes before it writes.
const MAX_GATHERED_BATCHES: usize = 256;

/// In place of a checkpoint that is yet to be taken.
const NOT_YET: u64 = u64::MAX;

/// What a batch in the journal costs beyond its records.
const BATCH_OVERHEAD_BYTES: usize = 512;

pub(crate) struct SinkWork {
    pub(crate) sink: Box<dyn Sink>,
    pub(crate) latencies: LatencyRecorder,
    release: Release,
    drops: bool,
    has_steady_inputs: bool,
    /// By inlet.
    leases: BTreeMap<usize, Lease>,
    /// By inlet: how many records to pass over for the leases of earlier editions.
    doubtful: Vec<u64>,
    pub(crate) is_winding_down: bool,
    /// Since when its last write has waited.
    stalled_since: Option<i64>,
    /// For long enough to be more than slow.
    is_stuck: bool,
    /// Taken from the inputs, and not yet written.
    journal: VecDeque<Held>,
    journal_bytes: usize,
    capacity: Capacity,
    /// Written, but perhaps still inside the process.
    unflushed: Option<Held>,
    /// The latest checkpoints that it has taken part in, and that it knows to be committed.
    taken: u64,
    committed: u64,
    /// The first checkpoint that has a fence in its file. Without one, a line that a crash tears would stay.
    fenced_from: u64,
    /// Only a sink that publishes has it.
    watermark: Option<HeldWatermark>,
    /// Of the files that it wrote before a change.
    unsettled: Vec<Settle>,
    /// It was stalled, and has gone on to the place that the next edition names.
    has_gone_ahead: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Release {
    /// After a crash, what followed the last checkpoint is written again.
    AtOnce,
    /// Once a checkpoint has it. After a crash the sink's fence tells what is written already.
    Exactly,
    /// Once a checkpoint is past it. After a crash what was not written is lost.
    AtMostOnce,
    /// The same, but mostly at once (see `lease`).
    Leased,
}

#[derive(Clone, Serialize, Deserialize)]
struct Held {
    batch: Batch,
    due: Due,
    /// The checkpoint whose commit releases it.
    checkpoint: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SavedSink {
    latencies: Latencies,
    journal: Vec<Held>,
    leases: BTreeMap<usize, Lease>,
    doubtful: Vec<u64>,
    fence: Option<Vec<u8>>,
}

impl SinkWork {
    pub(crate) fn new(sink: Box<dyn Sink>, saved: SavedSink, stage: &Stage) -> Self {
        let mut latencies = LatencyRecorder::new();
        latencies.add(&saved.latencies);
        Self {
            sink,
            latencies,
            release: Release::AtOnce,
            drops: stage.when_full == Some(WhenFull::Drop),
            has_steady_inputs: stage.has_steady_inputs,
            leases: saved.leases,
            doubtful: saved.doubtful,
            is_winding_down: false,
            stalled_since: None,
            is_stuck: false,
            journal_bytes: saved.journal.iter().map(Held::cost_bytes).sum(),
            journal: saved.journal.into(),
            capacity: Capacity::default(),
            unflushed: None,
            taken: 0,
            committed: 0,
            fenced_from: 0,
            watermark: stage.publishes().then(HeldWatermark::new),
            unsettled: Vec::new(),
            has_gone_ahead: false,
        }
    }

    /// From now on there are checkpoints, and `number` is committed. With no `fence` it goes on from its present end.
    pub(crate) fn follow_checkpoints(
        &mut self,
        guarantee: Guarantee,
        number: u64,
        fence: Option<Vec<u8>>,
        is_elsewhere: bool,
    ) -> Result<(), StageError> {
        (self.taken, self.committed) = (number, number);
        let (release, present) = self.choose_release(guarantee)?;
        self.release = release;
        fence.or(present).map_or(Ok(()), |fence| self.resume(&fence, is_elsewhere))
    }

    /// It has opened what may be another file, and writes to that once a checkpoint knows of it.
    pub(crate) fn await_fence(&mut self) -> Result<(), StageError> {
        if self.sink.fence()?.is_some() {
            self.fenced_from = NOT_YET;
        }
        Ok(())
    }

    /// With the position of its present fence, if it has one.
    fn choose_release(&mut self, guarantee: Guarantee) -> Result<(Release, Option<Vec<u8>>), StageError> {
        let present = self.sink.fence()?.map(|fence| fence.position);
        let release = match (guarantee, present.is_some()) {
            (Guarantee::AtMostOnce, _) if self.has_steady_inputs => Release::Leased,
            (Guarantee::ExactlyOnce | Guarantee::AtMostOnce, true) => Release::Exactly,
            (Guarantee::AtMostOnce, false) => Release::AtMostOnce,
            _ => Release::AtOnce,
        };
        Ok((release, present))
    }

    /// It writes exactly once to its own node, so its fence covers all that it has been handed.
    fn is_fenced_locally(&self) -> bool {
        self.release == Release::Exactly && !self.sink.is_remote()
    }

    fn resume(&mut self, fence: &[u8], is_elsewhere: bool) -> Result<(), StageError> {
        let unfenced = self.unflushed.iter().filter(|_| self.sink.is_remote());
        let held_records = unfenced.chain(&self.journal).map(|held| held.batch.len() as u64).sum();
        self.sink.resume(
            fence,
            Resumption { replays: self.release == Release::Exactly, is_elsewhere, held_records },
        )
    }

    /// Writes what is committed, and closes. What it left to another node would come twice after a rollback.
    pub(crate) fn poll_leave(
        &mut self,
        task: &mut Context<'_>,
        clock: Clock,
        progress: &mut Progress,
        output: &mut Output,
    ) -> Poll<Result<(), StageError>> {
        while self.journal.front().is_some_and(|held| self.is_released(held)) {
            std::task::ready!(self.sink.poll_flush(task))?;
            self.note_flush(progress, output);
            self.write_next(clock, progress, output)?;
        }
        self.sink.poll_close(task).map_ok(|()| self.note_flush(progress, output))
    }

    fn note_flush(&mut self, progress: &mut Progress, output: &mut Output) {
        let Some(held) = self.unflushed.take() else { return };
        let refused = self.sink.take_refused();
        progress.counts.records_out = progress.counts.records_out.saturating_sub(refused.len() as u64);
        refused.into_iter().for_each(|(row, reason)| output.reject(&held.batch, row, reason));
    }

    /// For a move, once the sink is closed.
    pub(crate) fn save(&self) -> SavedSink {
        SavedSink {
            latencies: self.latencies.latencies(),
            journal: self.journal.iter().cloned().collect(),
            leases: self.leases.clone(),
            doubtful: self.doubtful.clone(),
            fence: None,
        }
    }

    /// For checkpoint `number`, which may commit only once the fence is settled.
    pub(crate) fn checkpoint(&mut self, number: u64) -> Result<(SavedSink, Option<Fence>), StageError> {
        (self.taken, self.fenced_from) = (number, self.fenced_from.min(number));
        self.watermark.iter_mut().for_each(|watermark| watermark.checkpoint(number));
        self.sink.checkpoint();
        let fence = self.fence()?;
        let mut saved =
            SavedSink { fence: fence.as_ref().map(|fence| fence.position.clone()), ..self.save() };
        match self.release {
            _ if self.is_fenced_locally() => {}
            Release::AtOnce | Release::Exactly => {
                saved.journal.splice(..0, self.unflushed.clone()).for_each(drop)
            }
            Release::AtMostOnce => saved.journal.clear(),
            Release::Leased => {
                saved.journal.clear();
                saved.leases = self
                    .leases
                    .iter_mut()
                    .map(|(inlet, it)| (*inlet, it.renew(self.is_winding_down)))
                    .collect();
            }
        }
        Ok((saved, fence))
    }

    pub(crate) fn commit(&mut self, number: u64) {
        self.committed = self.committed.max(number);
        self.leases.values_mut().for_each(Lease::commit);
        self.sink.commit();
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled_since.is_some()
    }

    pub(crate) fn holds_nothing(&self) -> bool {
        self.journal.is_empty() && self.unflushed.is_none()
    }

    /// It holds records back for a checkpoint that is yet to be taken.
    pub(crate) fn awaits_checkpoint(&self) -> bool {
        self.awaits_fence()
            || self.sink.awaits_checkpoint()
            || self.release != Release::AtOnce
                && self.journal.iter().rev().any(|held| held.checkpoint > self.taken)
    }

    fn awaits_fence(&self) -> bool {
        self.fenced_from == NOT_YET && !self.journal.is_empty()
    }

    pub(crate) fn holds_watermark(&self) -> bool {
        self.watermark.as_ref().is_some_and(HeldWatermark::awaits_checkpoint)
    }

    fn pass_watermark(&mut self, seen: i64) {
        let Some(watermark) = &mut self.watermark else { return };
        watermark.seen = seen;
        let written = self.journal.front().map_or(u64::MAX, |held| held.checkpoint.saturating_sub(1));
        if let Some(released) = watermark.release(written.min(self.committed)) {
            self.sink.advance(released);
        }
    }

    /// It has a new file, has run past a lease or is to rest, and should not have to wait for the next regular checkpoint.
    pub(crate) fn is_hurried(&self) -> bool {
        self.awaits_fence()
            || (self.release == Release::Leased || self.is_winding_down) && self.awaits_checkpoint()
    }

    /// A checkpoint would save anew what is released, so a sink that never waits for a server writes that first.
    pub(crate) fn is_filling_up(&self) -> bool {
        let is_writing = || self.journal.front().is_some_and(|held| self.is_released(held));
        self.held_share() >= 0.5 && (self.sink.is_remote() || !is_writing())
    }

    /// What it holds back, as a share of its limit.
    pub(crate) fn held_share(&self) -> f64 {
        let is_waiting = self.journal.iter().rev().any(|held| !self.is_released(held));
        if is_waiting { self.journal_bytes as f64 / self.capacity.bytes() as f64 } else { 0.0 }
    }

    pub(crate) fn step(
        &mut self,
        task: &mut Context<'_>,
        clock: Clock,
        inputs: &mut Inputs,
        progress: &mut Progress,
        output: &mut Output,
    ) -> Result<Step, StageError> {
        // One that waits for a server would save a long backlog at every checkpoint.
        if self.is_fenced_locally() {
            self.capacity.observe(self.taken > self.committed, clock.steady);
        }
        if inputs.frontier.flow == Flow::Ended && self.journal.is_empty() {
            self.sink.advance(inputs.frontier.watermark);
            if self.sink.poll_close(task)?.is_pending() {
                return Ok(self.wait_or_drop(clock, inputs, progress));
            }
            self.note_flush(progress, output);
            progress.frontier = inputs.frontier;
            return Ok(Step::Again);
        }
        if self.sink.poll_flush(task)?.is_pending() {
            return Ok(self.wait_or_drop(clock, inputs, progress));
        }
        self.note_flush(progress, output);
        (self.stalled_since, self.is_stuck) = (None, false);
        let mut took = false;
        for _ in 0..if self.sink.is_remote() { MAX_GATHERED_BATCHES } else { 1 } {
            if self.journal_bytes >= self.capacity.bytes() || !self.take(clock, inputs, progress) {
                break;
            }
            took = true;
        }
        let wrote = self.write_next(clock, progress, output)?;
        self.pass_watermark(inputs.frontier.watermark);
        Ok(if took || wrote { Step::Again } else { Step::Wait(None) })
    }

    fn wait_or_drop(&mut self, clock: Clock, inputs: &mut Inputs, progress: &mut Progress) -> Step {
        let has_all = inputs.frontier.flow == Flow::Ended;
        let drop_from = *self.stalled_since.get_or_insert(clock.steady)
            + if has_all { GIVE_UP_AFTER } else { DROP_AFTER };
        self.is_stuck = clock.steady >= drop_from;
        if !self.drops || !self.is_stuck {
            return Step::Wait((!self.is_stuck).then_some(drop_from));
        }
        if has_all {
            // Some of the batch that was written last may have got out.
            let unflushed = self.unflushed.take().map_or(0, |held| held.batch.len() as u64);
            progress.counts.records_out = progress.counts.records_out.saturating_sub(unflushed);
            progress.counts.dropped +=
                unflushed + self.journal.drain(..).map(|held| held.batch.len() as u64).sum::<u64>();
            (self.journal_bytes, progress.frontier) = (0, inputs.frontier);
            return Step::Again;
        }
        let Some(message) = inputs.take(clock.steady) else { return Step::Wait(None) };
        let records = message.batch.map_or(0, |batch| batch.len());
        progress.count_in(records, clock);
        progress.counts.dropped += records as u64;
        self.admit(inputs, records);
        Step::Again
    }

    /// As [`Lease::admit`], for the records last taken.
    fn admit(&mut self, inputs: &Inputs, records: usize) -> (usize, bool) {
        let (passed, is_leased) = match self.release {
            Release::Leased => self.leases.entry(inputs.last_taken()).or_default().admit(records),
            _ => (0, false),
        };
        let doubtful = self
            .doubtful
            .get_mut(inputs.last_taken())
            .map_or(0, |left| std::mem::replace(left, left.saturating_sub(records as u64)));
        (passed.max(doubtful.min(records as u64) as usize), is_leased)
    }

    fn is_released(&self, held: &Held) -> bool {
        self.fenced_from <= self.committed
            && (self.release == Release::AtOnce || held.checkpoint <= self.committed)
    }

    fn pop_released(&mut self, max_records: usize) -> Option<Held> {
        self.journal.front().filter(|held| self.is_released(held) && held.batch.len() <= max_records)?;
        self.journal.pop_front().inspect(|held| self.journal_bytes -= held.cost_bytes())
    }

    /// `first` and those that follow it, as one.
    fn gather(&mut self, first: Held) -> Held {
        let Held { batch, mut due, checkpoint } = first;
        let mut room = BATCH_RECORDS.saturating_sub(batch.len());
        let mut batches = vec![batch];
        while let Some(next) = self.pop_released(room) {
            (room, due.last) = (room - next.batch.len(), next.due.last);
            batches.push(next.batch);
        }
        if !batches.iter().all(|batch| batch.shares_origin(&batches[0])) {
            batches.iter_mut().for_each(|batch| batch.origin = None);
        }
        Held { batch: Batch::join(batches).expect("there is a first"), due, checkpoint }
    }

    /// Says whether there was a batch to write.
    fn write_next(
        &mut self,
        clock: Clock,
        progress: &mut Progress,
        output: &mut Output,
    ) -> Result<bool, StageError> {
        let Some(mut held) = self.pop_released(usize::MAX) else { return Ok(false) };
        if self.sink.is_remote() {
            held = self.gather(held);
        }
        let refused = self.sink.write(&held.batch)?;
        progress.counts.records_out += (held.batch.len() - refused.len()) as u64;
        refused.into_iter().for_each(|(row, reason)| output.reject(&held.batch, row, reason));
        self.latencies.record(held.due, held.batch.len(), clock.wall);
        self.unflushed = Some(held);
        Ok(true)
    }

    fn take(&mut self, clock: Clock, inputs: &mut Inputs, progress: &mut Progress) -> bool {
        let Some(message) = inputs.take(clock.steady) else { return false };
        progress.frontier.watermark = inputs.frontier.watermark;
        if let Some(batch) = message.batch {
            progress.count_in(batch.len(), clock);
            let (passed, is_leased) = self.admit(inputs, batch.len());
            progress.counts.dropped += passed as u64;
            if passed < batch.len() {
                let batch = if passed > 0 { batch.slice(passed, batch.len() - passed) } else { batch };
                let held =
                    Held { batch, due: message.due, checkpoint: if is_leased { 0 } else { self.taken + 1 } };
                self.journal_bytes += held.cost_bytes();
                self.journal.push_back(held);
            }
        }
        true
    }
}

impl SavedSink {
    pub(crate) fn take_fence(&mut self) -> Option<Vec<u8>> {
        self.fence.take()
    }
}

impl Held {
    fn cost_bytes(&self) -> usize {
        BATCH_OVERHEAD_BYTES + self.batch.size_bytes()
    }
}
