//! What is counted and timed of an instance, for its node's monitor.

use std::time::{Duration, Instant};

use crate::latency::LatencyRecorder;
use crate::{InstanceId, Latencies};

/// What an instance counts. Only the differences between two of these have a meaning.
#[derive(Clone, Debug, Default)]
pub struct Tallies {
    pub records_in: u64,
    pub records_out: u64,
    /// Those that it has finished with.
    pub acknowledged: u64,
    pub outputs: Vec<(InstanceId, Traffic)>,
    /// For each stage with state and several instances that it feeds: how many went to each key group.
    pub key_groups: Vec<(u32, Vec<u64>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub records: u64,
    /// As they are in memory, so that the figure does not depend on where the other end is.
    pub bytes: u64,
}

/// How things stand with it just now.
#[derive(Clone, Debug, Default)]
pub struct Levels {
    /// The records that have arrived and wait for it.
    pub queued_records: u64,
    pub state_bytes: u64,
    /// Its share of a source's `rate`.
    pub offered_per_s: Option<f64>,
    /// The bytes that each receiver has been sent, and has not handled.
    pub in_flight_bytes: Vec<(InstanceId, u64)>,
    pub edition: u32,
    /// It runs, and is neither moving nor changing.
    pub is_steady: bool,
}

/// What an instance spends its time on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Activity {
    #[default]
    Idle,
    Busy,
    Ready,
    Blocked,
    Stalled,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub busy: Duration,
    /// The processor time within that.
    pub cpu: Duration,
    /// It had work, and its thread was taken.
    pub ready: Duration,
    /// It waited for a receiver's credit, or for a commit.
    pub blocked: Duration,
    /// As a sink, it waited for what it writes to.
    pub stalled: Duration,
    /// Over so many batches: the time from when each was due at its source until it was handled.
    pub age: Duration,
    pub batches: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Readings {
    pub tallies: Tallies,
    pub levels: Levels,
    pub times: Times,
}

pub(crate) struct Meter {
    pub(crate) readings: Readings,
    /// With when it began.
    activity: (Activity, Instant),
    execute: LatencyRecorder,
    process: LatencyRecorder,
}

/// Times one stretch of an actor's work.
pub(crate) struct Stopwatch {
    pub(crate) started: Instant,
    cpu_then: Duration,
}

impl Traffic {
    pub(crate) fn add(&mut self, records: usize, bytes: usize) {
        self.records += records as u64;
        self.bytes += bytes as u64;
    }
}

impl Times {
    fn add(&mut self, activity: Activity, length: Duration) {
        match activity {
            Activity::Idle => {}
            Activity::Busy => self.busy += length,
            Activity::Ready => self.ready += length,
            Activity::Blocked => self.blocked += length,
            Activity::Stalled => self.stalled += length,
        }
    }
}

fn thread_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Meter {
    pub(crate) fn new() -> Self {
        Self {
            readings: Readings::default(),
            activity: (Activity::Idle, Instant::now()),
            execute: LatencyRecorder::new(),
            process: LatencyRecorder::new(),
        }
    }

    pub(crate) fn begin_work(&mut self) -> Stopwatch {
        Stopwatch { started: self.turn_to(Activity::Busy), cpu_then: thread_cpu_time() }
    }

    pub(crate) fn end_work(&mut self, watch: Stopwatch, next: Activity) {
        self.readings.times.cpu += thread_cpu_time().saturating_sub(watch.cpu_then);
        self.turn_to(next);
    }

    pub(crate) fn turn_to(&mut self, next: Activity) -> Instant {
        let now = Instant::now();
        let (activity, since) = std::mem::replace(&mut self.activity, (next, now));
        self.readings.times.add(activity, now - since);
        now
    }

    /// All but `records` are in microseconds.
    pub(crate) fn count_batch(&mut self, records: u64, execute: i64, process: i64, age: i64) {
        self.execute.record_alike(execute, records);
        self.process.record_alike(process, records);
        let times = &mut self.readings.times;
        times.age = times.age.saturating_add(Duration::from_micros(age.max(0).unsigned_abs()));
        times.batches += 1;
    }

    /// With the activity that is under way.
    pub(crate) fn read(&self) -> Readings {
        let mut readings = self.readings.clone();
        readings.times.add(self.activity.0, self.activity.1.elapsed());
        readings
    }

    pub(crate) fn take_latencies(&mut self) -> [Latencies; 2] {
        [&mut self.execute, &mut self.process].map(LatencyRecorder::take)
    }
}
