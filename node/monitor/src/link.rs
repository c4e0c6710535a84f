//! Following one connection: whether it is full, what it can carry, and what it loses.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{LinkLoad, per_second};

const BUCKETS: usize = 5;
/// It is full while what it holds would take this much longer than a round trip to leave.
const BACKLOG_S: f64 = 0.1;
const LEAST_BACKLOG_BYTES: u64 = 16 << 10;
const SITE_ROUND_TRIP_S: f64 = 0.004;
const CAPACITY_LIFETIME: Duration = Duration::from_secs(600);
/// Loss is counted in spells of at least so long and so many packets. It counts from when it is `LOSSY` in so many
/// spells running until it is `SOUND` in as many, so that the burst at the end of an outage does not.
const SPELL: (Duration, u64) = (Duration::from_secs(1), 40);
const SPELLS: usize = 3;
const LOSSY: f64 = 0.04;
const SOUND: f64 = 0.02;

#[derive(Clone, Copy, Debug, Default)]
pub struct LinkCounters {
    pub sent_packets: u64,
    pub lost_packets: u64,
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
    /// As of the start of the present spell, and the losses of the last ones.
    spell: Option<(Duration, LinkCounters)>,
    losses: VecDeque<f64>,
    loss: f64,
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
            loss: self.count_loss(now, counters),
        }
    }

    fn count_loss(&mut self, now: Duration, counters: LinkCounters) -> f64 {
        self.spell.take_if(|(_, first)| counters.sent_packets < first.sent_packets);
        let (then, first) = *self.spell.get_or_insert((now, counters));
        let sent = counters.sent_packets - first.sent_packets;
        if now >= then + SPELL.0 && sent >= SPELL.1 {
            self.spell = Some((now, counters));
            self.losses.push_front(
                (counters.lost_packets.saturating_sub(first.lost_packets) as f64 / sent as f64).min(1.0),
            );
            self.losses.truncate(SPELLS);
        }
        if self.losses.len() == SPELLS && self.losses.iter().all(|loss| *loss >= LOSSY) {
            self.loss = self.losses.iter().sum::<f64>() / SPELLS as f64;
        } else if self.losses.iter().all(|loss| *loss <= SOUND) {
            self.loss = 0.0;
        }
        self.loss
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
    fn loss_counts_once_it_lasts() {
        let (mut watch, mut now, mut counters) =
            (LinkWatch::default(), Duration::ZERO, LinkCounters::default());
        let losses = [0, 90, 0, 10, 10, 10, 3, 0, 0, 0].map(|lost| {
            now += Duration::from_secs(1);
            (counters.sent_packets, counters.lost_packets) =
                (counters.sent_packets + 100, counters.lost_packets + lost);
            (watch.observe(now, counters).loss * 100.0).round()
        });
        assert_eq!(losses, [0.0, 0.0, 0.0, 0.0, 0.0, 10.0, 10.0, 10.0, 10.0, 0.0]);
    }

    #[test]
    fn a_long_link_is_full_only_with_a_backlog_and_its_capacity_is_remembered() {
        let (mut watch, mut now, mut sent_bytes) = (LinkWatch::default(), Duration::ZERO, 0);
        let mut after = |bytes_per_s: u64, queued_bytes| {
            let loads = (0..8).map(|_| {
                (now, sent_bytes) = (now + BUCKET, sent_bytes + bytes_per_s / 4);
                watch.observe(
                    now,
                    LinkCounters {
                        round_trip: Duration::from_millis(300),
                        sent_bytes,
                        queued_bytes,
                        ..Default::default()
                    },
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
