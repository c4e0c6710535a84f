//! End-to-end latency, counted from when a record was due so that a stall is not hidden.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

const SIGNIFICANT_DIGITS: u8 = 2;

/// A large batch is recorded as this many evenly spread samples.
const SAMPLES_PER_BATCH: usize = 16;

/// When the first and the last record of a source's batch were due, in microseconds of the wall clock. What
/// a stage makes of that batch, or of its watermark, was due then too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Due {
    pub(crate) first: i64,
    pub(crate) last: i64,
}

/// The buckets of an HDR histogram that are not empty: their microseconds, rising, and their counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latencies(pub Vec<(u64, u64)>);

pub(crate) struct LatencyRecorder(Histogram<u64>);

impl Due {
    pub(crate) fn at(time: i64) -> Self {
        Self { first: time, last: time }
    }
}

impl Latencies {
    pub fn count(&self) -> u64 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    /// In microseconds, for a `quantile` from 0 to 1.
    pub fn quantile(&self, quantile: f64) -> Option<u64> {
        let rank = (quantile * self.count() as f64).ceil() as u64;
        let mut seen = 0;
        let reached = self.0.iter().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        reached.map(|(micros, _)| *micros)
    }

    /// What has been added to `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let before =
            |micros| earlier.0.binary_search_by_key(micros, |it| it.0).map_or(0, |at| earlier.0[at].1);
        let added = self.0.iter().map(|(micros, count)| (*micros, count.saturating_sub(before(micros))));
        Self(added.filter(|(_, count)| *count > 0).collect())
    }

    pub fn merged<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = LatencyRecorder::new();
        all.into_iter().for_each(|latencies| sum.add(latencies));
        sum.latencies()
    }
}

impl LatencyRecorder {
    pub(crate) fn new() -> Self {
        Self(Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid"))
    }

    pub(crate) fn record(&mut self, due: Due, records: usize, now: i64) {
        let samples = records.min(SAMPLES_PER_BATCH);
        let span = due.last.saturating_sub(due.first) as f64;
        for sample in 0..samples {
            let count = (sample + 1) * records / samples - sample * records / samples;
            let offset = span * (sample as f64 + 0.5) / samples as f64;
            let micros = now.saturating_sub(due.first).saturating_sub(offset as i64).max(0);
            // The histogram grows to any value.
            let _ = self.0.record_n(micros.unsigned_abs(), count as u64);
        }
    }

    pub(crate) fn record_alike(&mut self, micros: i64, records: u64) {
        let _ = self.0.record_n(micros.max(0).unsigned_abs(), records);
    }

    /// And begins anew.
    pub(crate) fn take(&mut self) -> Latencies {
        let latencies = self.latencies();
        self.0.reset();
        latencies
    }

    pub(crate) fn add(&mut self, latencies: &Latencies) {
        for (micros, count) in &latencies.0 {
            let _ = self.0.record_n(*micros, *count);
        }
    }

    pub(crate) fn latencies(&self) -> Latencies {
        Latencies(
            self.0
                .iter_recorded()
                .map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value()))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_held_up_by_a_stall_each_count_their_own_wait() {
        let mut recorder = LatencyRecorder::new();
        recorder.record(Due { first: 0, last: 1_000_000 }, 1000, 1_000_000);
        let latencies = recorder.latencies();
        assert_eq!(latencies.count(), 1000);
        assert!((450_000..550_000).contains(&latencies.quantile(0.5).unwrap()));
        assert!(latencies.quantile(1.0).unwrap() > 950_000);
    }
}
