//! Driving a source: its pace, its records' times, and its watermark.

mod lull;
mod pace;
mod partitions;
mod stamp;

use std::task::{Context, Poll};

use garua_expr::Failures;
use garua_record::limits::BATCH_RECORDS;
use garua_record::time::SECOND;
use garua_record::{Batch, Origin, Reject, Schema};
use garua_stage::{
    Opening, Output, ReadRequest, Records, Source, SourceDefinition, SourceEvent, StageError, Stamps, Timing,
};
use serde::{Deserialize, Serialize};

use crate::frontier::{Flow, Frontier};
use crate::latency::Due;
use crate::work::{Progress, ReadTerms};
use crate::{Clock, Step};
use lull::Lull;
use pace::Pace;
use partitions::Partitions;

/// A peek looks past this many unreadable records for a partition's first time.
const PEEK_RECORDS: usize = 16;

pub(crate) struct SourceWork {
    pub(crate) source: Box<dyn Source>,
    schema: Schema,
    timing: Timing,
    replayable: bool,
    saved: SavedSource,
    /// When it last looked for records, unless it has been held up since.
    listening_since: Option<i64>,
    lull: Lull,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedSource {
    position: Vec<u8>,
    partitions: Partitions,
    pace: Option<Pace>,
    /// How long it has been free to read. Idleness goes by this, since being blocked is not being quiet.
    listened: i64,
}

impl SourceWork {
    pub(crate) fn open(
        definition: &SourceDefinition,
        timing: &Timing,
        opening: Opening<'_>,
        saved: Option<SavedSource>,
    ) -> Result<Self, StageError> {
        let position = saved.as_ref().map(|saved| &saved.position[..]);
        let source = (definition.open)(&Opening { position, ..opening })?;
        let saved = saved.unwrap_or_else(|| SavedSource {
            position: Vec::new(),
            partitions: Partitions::new(if timing.event_time.is_some() {
                source.partitions()
            } else {
                Vec::new()
            }),
            pace: timing.rate.map(|rate| Pace::new(rate / f64::from(opening.instances))),
            listened: 0,
        });
        let (schema, replayable) = (definition.schema.clone(), definition.replayable);
        let (listening_since, lull) = Default::default();
        Ok(Self { source, schema, timing: timing.clone(), replayable, saved, listening_since, lull })
    }

    pub(crate) fn reopen(
        &self,
        definition: &SourceDefinition,
        opening: Opening<'_>,
    ) -> Result<Box<dyn Source>, StageError> {
        (definition.open)(&Opening { position: Some(&self.source.position()), ..opening })
    }

    /// It goes on from where it is, by another definition.
    pub(crate) fn change(
        &mut self,
        definition: &SourceDefinition,
        timing: &Timing,
        keeps_endpoint: bool,
        opening: Opening<'_>,
    ) -> Result<(), StageError> {
        if timing.rate != self.timing.rate {
            self.set_rate(timing.rate.map(|rate| rate / f64::from(opening.instances)));
        }
        match definition.adapt.as_ref().filter(|_| keeps_endpoint) {
            Some(adapt) => adapt(&mut *self.source)?,
            None => self.source = self.reopen(definition, opening)?,
        }
        if timing.event_time.is_some() == self.goes_by_the_clock() {
            self.saved.partitions =
                Partitions::new(timing.event_time.iter().flat_map(|_| self.source.partitions()).collect());
        }
        (self.schema, self.timing) = (definition.schema.clone(), timing.clone());
        Ok(())
    }

    /// By its rate; none if it has none, or follows a publisher that may fall quiet.
    pub(crate) fn records_due_within(&self, time: i64) -> u64 {
        let pace = self.saved.pace.as_ref().filter(|_| self.source.watermark().is_none());
        pace.map_or(0, |pace| (time as f64 / pace.spacing) as u64)
    }

    pub(crate) fn rate(&self) -> Option<f64> {
        self.saved.pace.as_ref().map(|pace| SECOND as f64 / pace.spacing)
    }

    /// After a pause, which it need not make up for.
    pub(crate) fn resume(&mut self) {
        self.saved.pace.iter_mut().for_each(Pace::restart);
    }

    pub(crate) fn save(&self) -> SavedSource {
        SavedSource { position: self.source.position(), ..self.saved.clone() }
    }

    /// This instance's share of the source's rate.
    pub(crate) fn set_rate(&mut self, rate: Option<f64>) {
        let pace = rate.map(Pace::new);
        if pace.as_ref().map(|pace| pace.spacing) != self.saved.pace.as_ref().map(|pace| pace.spacing) {
            self.saved.pace = pace;
        }
    }

    /// It goes on after a crash: it need not make up for the time lost, and its connections are gone.
    pub(crate) fn forget_the_past(&mut self) {
        self.resume();
        if !self.replayable {
            self.saved.partitions = Partitions::new(Vec::new());
            self.saved.listened = 0;
        }
    }

    /// It cannot read for now.
    pub(crate) fn hold(&mut self) {
        self.listening_since = None;
    }

    pub(crate) fn goes_by_the_clock(&self) -> bool {
        self.timing.event_time.is_none()
    }

    /// The partition that holds the watermark back.
    pub(crate) fn slowest(&self) -> Option<String> {
        self.saved.partitions.slowest(self.quiet_since())?.1.map(str::to_owned)
    }

    pub(crate) fn step(
        &mut self,
        task: &mut Context<'_>,
        clock: Clock,
        ReadTerms { allowance, tick, run_on }: ReadTerms,
        progress: &mut Progress,
        output: &mut Output,
    ) -> Result<Step, StageError> {
        self.saved.listened +=
            self.listening_since.replace(clock.steady).map_or(0, |since| clock.steady - since);
        if self.goes_by_the_clock() {
            progress.frontier.watermark = progress.frontier.watermark.max(clock.wall - clock.wall % tick);
        }
        progress.due = Due::at(clock.wall);
        let request = match self.request(clock) {
            Ok(request) if request.peek => request,
            Ok(request) => {
                ReadRequest { max_records: allowance.min(request.max_records as u64) as usize, ..request }
            }
            Err(next_due) => {
                self.hold();
                return Ok(Step::Wait(Some(next_due)));
            }
        };
        let read = self.source.poll_read(task, &request)?;
        progress.counts.dropped += self.source.take_missed();
        let Poll::Ready(event) = read else {
            if let Some(pace) = self.saved.pace.as_mut().filter(|_| !self.replayable) {
                pace.restart();
            }
            self.advance(&mut progress.frontier);
            let next_step = self.run_on(&mut progress.frontier, run_on, clock);
            return Ok(Step::Wait(self.next_idleness(clock).or(next_step)));
        };
        match event {
            _ if request.peek => self.see_first_time(event, clock),
            SourceEvent::Records(records) => {
                if self.goes_by_the_clock() {
                    progress.frontier.watermark = progress.frontier.watermark.max(clock.wall);
                }
                let count = records.lines.len() + records.rejects.len();
                let last = request.due + (count.saturating_sub(1) as f64 * request.spacing) as i64;
                progress.due = Due { first: request.due, last };
                progress.count_in(count, clock);
                self.saved.pace.iter_mut().for_each(|pace| pace.advance(count));
                self.emit(records, clock, progress.frontier.watermark, output);
            }
            SourceEvent::PartitionBegan(..) if self.goes_by_the_clock() => {}
            SourceEvent::PartitionBegan(id, name) => {
                self.saved.partitions.hear(id, &name, self.saved.listened);
            }
            SourceEvent::PartitionEnded(id) => self.saved.partitions.end(id),
            SourceEvent::Ended => {
                progress.frontier.flow = Flow::Ended;
                return Ok(Step::Again);
            }
        }
        self.advance(&mut progress.frontier);
        Ok(Step::Again)
    }

    /// What to read now, or else when the next record is due.
    fn request(&mut self, clock: Clock) -> Result<ReadRequest, i64> {
        let mut request = ReadRequest {
            max_records: BATCH_RECORDS,
            partition: None,
            peek: false,
            due: clock.wall,
            spacing: 0.0,
        };
        if let Some(unseen) = self.saved.partitions.unseen() {
            return Ok(ReadRequest {
                max_records: PEEK_RECORDS,
                partition: Some(unseen),
                peek: true,
                ..request
            });
        }
        if self.replayable {
            request.partition = self.saved.partitions.slowest(i64::MIN).map(|(id, _)| id);
        }
        if let Some(pace) = &mut self.saved.pace {
            let (next_due, count) = pace.due(clock.steady);
            if count == 0 {
                return Err(next_due);
            }
            request = ReadRequest {
                max_records: count,
                due: clock.wall - (clock.steady - next_due),
                spacing: pace.spacing,
                ..request
            };
        }
        Ok(request)
    }

    /// A partition's first record is never late, so its watermark may stand there before that is read. Files
    /// that follow each other in time are then read one after another.
    fn see_first_time(&mut self, peeked: SourceEvent, clock: Clock) {
        self.saved.partitions.mark_seen();
        let (SourceEvent::Records(records), Some(time)) = (peeked, &self.timing.event_time) else { return };
        let mut failures = Failures::default();
        let times = self.times(&records, clock, 0, &mut failures);
        if let Some(first) = (0..times.len()).find(|row| !failures.contains(*row)) {
            let partition =
                self.saved.partitions.hear(records.partition, &records.partition_name, self.saved.listened);
            partition.watermark = times[first] - time.lateness;
        }
    }

    fn emit(&mut self, mut records: Records, clock: Clock, watermark: i64, output: &mut Output) {
        output.rejects.append(&mut records.rejects);
        if records.lines.is_empty() {
            return;
        }
        if let Some(Stamps { times, read_marks }) = self.source.take_stamps() {
            let origin = Some(Origin { partition: records.partition_name, lines: records.lines.into() });
            return output.emit(Batch { columns: records.columns, times, read_marks, origin });
        }
        let mut failures = Failures::default();
        let times = self.times(&records, clock, watermark, &mut failures);
        let origin = Origin { partition: records.partition_name.clone(), lines: records.lines.into() };
        let mut batch = Batch { origin: Some(origin), ..Batch::new(records.columns, times) };
        if !failures.is_empty() {
            output.rejects.extend(failures.iter().map(|(row, reason)| {
                let reject = Output::rejection(&self.schema, &batch, row, reason);
                self.source
                    .raw(row)
                    .map_or_else(|| reject.clone(), |raw| Reject::new(raw, reject.origin.clone(), reason))
            }));
            batch = batch.take(failures.survivors(batch.len()));
        }
        if let Some(time) = self.timing.event_time.as_ref().filter(|_| !batch.is_empty()) {
            let partition =
                self.saved.partitions.hear(records.partition, &records.partition_name, self.saved.listened);
            batch.read_marks = stamp::read_marks(&batch.times, time.lateness, &mut partition.watermark);
            self.lull.hear(partition.watermark, time, clock.wall);
        }
        output.emit(batch);
    }

    /// Without a time field, every record has the time of the `watermark`, which follows the clock.
    fn times(
        &self,
        records: &Records,
        clock: Clock,
        watermark: i64,
        failures: &mut Failures,
    ) -> arrow_buffer::ScalarBuffer<i64> {
        let timed = self.timing.event_time.as_ref().and_then(|time| {
            let column = records.columns.get(self.schema.index_of(&time.field)?)?;
            Some(stamp::event_times(column, time, &self.timing.format, clock.wall, failures))
        });
        timed.unwrap_or_else(|| vec![watermark; records.lines.len()].into())
    }

    fn advance(&self, frontier: &mut Frontier) {
        if let Some(watermark) = self.source.watermark() {
            frontier.watermark = frontier.watermark.max(watermark);
        } else if !self.goes_by_the_clock() {
            self.saved.partitions.advance(frontier, self.quiet_since());
        }
    }

    /// Gives when to look again.
    fn run_on(&mut self, frontier: &mut Frontier, span: i64, clock: Clock) -> Option<i64> {
        let time = self.timing.event_time.as_ref().filter(|_| span > 0 && frontier.flow == Flow::Idle)?;
        let pause =
            self.lull.run_on(&mut frontier.watermark, time, span, (self.saved.listened, clock.wall))?;
        Some(clock.steady + pause)
    }

    fn idle_after(&self) -> Option<i64> {
        self.timing.event_time.as_ref()?.idle_after.filter(|_| !self.replayable)
    }

    fn quiet_since(&self) -> i64 {
        self.idle_after().map_or(i64::MIN, |quiet| self.saved.listened - quiet)
    }

    fn next_idleness(&self, clock: Clock) -> Option<i64> {
        let quiet_since = self.saved.listened - self.idle_after()?;
        Some(clock.steady + self.saved.partitions.next_to_fall_quiet(quiet_since)? - quiet_since)
    }
}
