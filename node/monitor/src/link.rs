//! Following one connection: whether it is full, and what it can carry.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{LinkLoad, per_second};

const BUCKETS: usize = 5;
/// It is full while what it holds would take this much longer than a round trip to leave.
const BACKLOG_S: f64 = 0.1;
const LEAST_BACKLOG_BYTES: u64 = 16 << 10;
const SITE_ROUND_TRIP_S: f64 = 0.004;
const CAPACITY_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub struct LinkCounters {
    pub round_trip: Duration,
    pub sent_bytes: u64,
    /// Given to the connection, and not yet acknowledged by the peer.
    pub queued_bytes: u64,
}

#[derive(Default)]
pub struct LinkWatch {
    /// The latest last.
    buckets: VecDeque<(Duration, LinkCounters)>,
    /// With when it was found.
    capacity: Option<(f64, Duration)>,
}

impl LinkLoad {
    /// For a shuffle's choice. It is 1 within a site, and rises by one each time that the round trip doubles.
    pub fn distance(&self) -> u8 {
        1 + (self.round_trip_s / SITE_ROUND_TRIP_S).log2().ceil().clamp(0.0, 20.0) as u8
    }
}

impl LinkWatch {
    pub fn observe(&mut self, now: Duration, counters: LinkCounters) -> LinkLoad {
        if self.buckets.len() == BUCKETS {
            self.buckets.pop_front();
        }
        self.buckets.push_back((now, counters));
        let (then, first) = self.buckets[0];
        let rate = per_second(counters.sent_bytes, first.sent_bytes, now.saturating_sub(then));
        let has_backlog = |(_, it): &(Duration, LinkCounters)| {
            let carried = rate * (it.round_trip.as_secs_f64() + BACKLOG_S);
            it.queued_bytes >= LEAST_BACKLOG_BYTES && it.queued_bytes as f64 > carried
        };
        let is_full = self.buckets.len() == BUCKETS && self.buckets.iter().all(has_backlog);
        // One that carries next to nothing is cut, which says nothing of its capacity.
        if is_full && rate > LEAST_BACKLOG_BYTES as f64 / 2.0 {
            self.capacity = Some((rate, now));
        }
        self.capacity.take_if(|(capacity, at)| now > *at + CAPACITY_LIFETIME || rate > 1.5 * *capacity);
        LinkLoad {
            round_trip_s: counters.round_trip.as_secs_f64(),
            sent_bytes_per_s: rate,
            capacity_bytes_per_s: self.capacity.map(|(capacity, _)| capacity),
            is_full,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BUCKET;

    #[test]
    fn distances_tell_a_site_from_a_region_and_a_continent() {
        let distance = |ms: f64| LinkLoad { round_trip_s: ms / 1e3, ..LinkLoad::default() }.distance();
        assert_eq!([0.0, 0.2, 3.9, 5.0, 7.0, 30.0, 200.0].map(distance), [1, 1, 1, 2, 2, 4, 7]);
    }

    #[test]
    fn a_long_link_is_full_only_with_a_backlog_and_its_capacity_is_remembered() {
        let (mut watch, mut now, mut sent_bytes) = (LinkWatch::default(), Duration::ZERO, 0);
        let mut after = |bytes_per_s: u64, queued_bytes| {
            let loads = (0..8).map(|_| {
                (now, sent_bytes) = (now + BUCKET, sent_bytes + bytes_per_s / 4);
                watch.observe(
                    now,
                    LinkCounters { round_trip: Duration::from_millis(300), sent_bytes, queued_bytes },
                )
            });
            loads.reduce(|_, last| last).map(|load| (load.is_full, load.capacity_bytes_per_s)).unwrap()
        };
        assert_eq!(after(1_000_000, 300_000), (false, None));
        assert_eq!(after(1_000_000, 4_000_000), (true, Some(1e6)));
        assert_eq!(after(1000, 0), (false, Some(1e6)));
        assert_eq!(after(5_000_000, 0), (false, None));
    }
}
