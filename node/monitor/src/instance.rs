//! Following one instance's readings.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use garua_instance::{InstanceId, Latencies, Readings, Traffic};

use crate::detector::{Detector, Vitals};
use crate::symptoms::{self, Waits};
use crate::{ChannelLoad, InstanceLoad, NodeLoad, Quantiles, per_second, share};

/// An instance with less than this on its way is not what fills a link.
const FILLING_BYTES: u64 = 16 << 10;
/// Counts rise a batch at a time. A load is of as few rounds as hold so many batches, or else of the most.
const LEAST_BATCHES: u64 = 8;
const MOST_ROUNDS: usize = 10;

/// What an instance runs in.
pub struct Environment<'a> {
    pub node: &'a NodeLoad,
    pub is_disk_full: bool,
    /// It is a sink that writes to its node's disk.
    pub writes_to_disk: bool,
    pub node_of: &'a dyn Fn(InstanceId) -> Option<Arc<str>>,
}

/// Times are from any origin.
pub struct InstanceWatch {
    /// As of the last bucket; and of the last loads in its edition, the latest first.
    latest: (Duration, Readings),
    rounds: VecDeque<(Duration, Readings)>,
    detector: Detector,
}

impl InstanceWatch {
    pub fn new(now: Duration, readings: Readings) -> Self {
        Self { latest: (now, readings.clone()), rounds: [(now, readings)].into(), detector: Detector::new() }
    }

    pub fn observe(&mut self, now: Duration, readings: Readings, environment: &Environment<'_>) {
        let (then, before) = std::mem::replace(&mut self.latest, (now, readings));
        let (readings, elapsed) = (&self.latest.1, now.saturating_sub(then));
        let has_turned = readings.levels.edition != before.levels.edition;
        if has_turned {
            self.rounds = [self.latest.clone()].into();
        }
        if has_turned || !(readings.levels.is_steady && before.levels.is_steady) {
            return self.detector.excuse();
        }
        let (load, times) = (figures(readings, &before, elapsed), &readings.times);
        let filling = readings.levels.in_flight_bytes.iter().filter(|(_, bytes)| *bytes >= FILLING_BYTES);
        let is_full = |peer: &Arc<str>| environment.node.links.get(peer).is_some_and(|link| link.is_full);
        let full_link_to = filling.filter_map(|(receiver, _)| (environment.node_of)(*receiver)).find(is_full);
        let waits = Waits {
            stalled_share: share(times.stalled, before.times.stalled, elapsed),
            full_link_to: full_link_to.as_deref(),
        };
        let batches = times.batches.saturating_sub(before.times.batches);
        let vitals = Vitals {
            age_s: (batches > 0)
                .then(|| times.age.saturating_sub(before.times.age).as_secs_f64() / batches as f64),
            cpu_utility: load.cpu_utility(),
            acknowledged_per_s: load.acknowledged_per_s,
            out_per_s: load.records_out_per_s,
        };
        self.detector.observe(&vitals, symptoms::find(&load, &waits, environment));
    }

    /// Ends a round.
    pub fn sum_up(&mut self, latencies: [Latencies; 2]) -> InstanceLoad {
        let batches = self.latest.1.times.batches;
        let enough = self.rounds.iter().find(|(_, then)| batches >= then.times.batches + LEAST_BATCHES);
        let load = self.load_since(enough.or(self.rounds.back()).unwrap_or(&self.latest), latencies);
        self.rounds.push_front(self.latest.clone());
        self.rounds.truncate(MOST_ROUNDS);
        load
    }

    fn load_since(
        &self,
        (then, before): &(Duration, Readings),
        [execute, process]: [Latencies; 2],
    ) -> InstanceLoad {
        let (elapsed, tallies) = (self.latest.0.saturating_sub(*then), &self.latest.1.tallies);
        let key_groups =
            tallies.key_groups.iter().zip(&before.tallies.key_groups).map(|((stage, now), (_, then))| {
                (
                    *stage,
                    now.iter().zip(then).map(|(now, then)| per_second(*now, *then, elapsed) as f32).collect(),
                )
            });
        InstanceLoad {
            execute: Quantiles::of(&execute),
            process: Quantiles::of(&process),
            outputs: channels(&tallies.outputs, &before.tallies.outputs, elapsed),
            key_groups: key_groups.collect(),
            bottleneck: self.detector.bottleneck.clone(),
            ..figures(&self.latest.1, before, elapsed)
        }
    }
}

fn figures(
    Readings { tallies, levels, times }: &Readings,
    before: &Readings,
    elapsed: Duration,
) -> InstanceLoad {
    InstanceLoad {
        records_in_per_s: per_second(tallies.records_in, before.tallies.records_in, elapsed),
        records_out_per_s: per_second(tallies.records_out, before.tallies.records_out, elapsed),
        acknowledged_per_s: per_second(tallies.acknowledged, before.tallies.acknowledged, elapsed),
        offered_per_s: levels.offered_per_s,
        busy_share: share(times.busy, before.times.busy, elapsed),
        ready_share: share(times.ready, before.times.ready, elapsed),
        blocked_share: share(times.blocked, before.times.blocked, elapsed),
        cpu_cores: share(times.cpu, before.times.cpu, elapsed),
        queued_records: levels.queued_records,
        state_bytes: levels.state_bytes,
        ..InstanceLoad::default()
    }
}

/// One for each peer, however many edges lead there.
fn channels(
    now: &[(InstanceId, Traffic)],
    before: &[(InstanceId, Traffic)],
    elapsed: Duration,
) -> Vec<ChannelLoad> {
    let [now, before] = [now, before].map(|channels| {
        let mut sums = BTreeMap::<InstanceId, Traffic>::new();
        for (peer, traffic) in channels {
            let sum = sums.entry(*peer).or_default();
            (sum.records, sum.bytes) = (sum.records + traffic.records, sum.bytes + traffic.bytes);
        }
        sums
    });
    let load = |(peer, now): (InstanceId, Traffic)| {
        let before = before.get(&peer).copied().unwrap_or_default();
        ChannelLoad {
            to: peer,
            records_per_s: per_second(now.records, before.records, elapsed),
            bytes_per_s: per_second(now.bytes, before.bytes, elapsed),
        }
    };
    now.into_iter().map(load).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_that_take_seconds_give_a_steady_rate_and_quick_ones_a_fresh_one() {
        let (mut readings, mut now) = (Readings::default(), Duration::ZERO);
        let mut watch = InstanceWatch::new(now, readings.clone());
        let mut round = |batches| {
            now += Duration::from_secs(1);
            readings.times.batches += batches;
            readings.tallies.records_in += 1000 * batches;
            watch.latest = (now, readings.clone());
            watch.sum_up(Default::default()).records_in_per_s
        };
        let slow = Vec::from_iter((0..30).map(|second| round(second % 2)));
        assert_eq!(slow[10..], [500.0; 20]);
        assert_eq!([round(50), round(9)], [50_000.0, 9000.0]);
    }
}
