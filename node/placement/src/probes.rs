//! A node's measured round trips, and its budget of peers to measure.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::advert::NodeId;

/// How many distinct peers a node probes in any hour, for coordinates and placement together.
pub const MAX_PROBED_PEERS: usize = 64;
const BUDGET_PERIOD: Duration = Duration::from_secs(3600);
pub(crate) const MAX_ROUND_TRIP: Duration = Duration::from_secs(10);
/// A reading takes so many samples, of this age at most.
const SAMPLES: usize = 4;
const FRESH_FOR: Duration = Duration::from_millis(1500);
/// Fewer unanswered probes, or a shorter silence, may be mere loss or a connection being made.
const UNANSWERED_IF_SILENT: u32 = 8;
const SILENT_AFTER: Duration = Duration::from_secs(4);
/// A reading is the least round trip of one or two such periods, since a busy node answers late.
const FLOOR_PERIOD: Duration = Duration::from_secs(30);
/// When all fresh samples are this much above that, the link has changed.
const RISE: Duration = Duration::from_millis(20);
/// A shorter round trip says more of the nodes' load than of the network, and counts as none.
pub(crate) const SAME_PLACE: Duration = Duration::from_millis(2);

/// A node's answer when asked for its round trip to another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    RoundTrip(Duration),
    /// Probes are on their way; ask again.
    Pending,
    Unreachable,
    OverBudget,
}

#[derive(Default)]
struct Peer {
    /// Each with when it came, the newest last.
    samples: Vec<(Duration, Duration)>,
    /// The least of the present period and of the one before, each with when that began.
    floors: [Option<(Duration, Duration)>; 2],
    /// Some round trip has been that of one place.
    is_local: bool,
    asked_at: Duration,
    silent_since: Option<Duration>,
    unanswered: u32,
}

impl Peer {
    fn record(&mut self, round_trip: Duration, now: Duration) {
        if self.samples.len() == SAMPLES {
            self.samples.remove(0);
        }
        self.samples.push((round_trip, now));
        (self.silent_since, self.unanswered) = (None, 0);
        self.is_local |= round_trip < SAME_PLACE;
        self.floors = match self.floors {
            [Some((least, since)), earlier] if now < since + FLOOR_PERIOD => {
                [Some((least.min(round_trip), since)), earlier]
            }
            [last, _] => [Some((round_trip, now)), last.filter(|(_, since)| now < *since + 2 * FLOOR_PERIOD)],
        };
    }

    fn median_of_three(&self) -> Duration {
        let mut latest = Vec::from_iter(self.samples.iter().rev().take(3).map(|(round_trip, _)| *round_trip));
        latest.sort_unstable();
        latest[latest.len() / 2]
    }
}

#[derive(Default)]
pub(crate) struct Probes(BTreeMap<NodeId, Peer>);

impl Probes {
    /// Whether the budget allows a probe of `node`, which is then taken as sent.
    pub(crate) fn start(&mut self, node: NodeId, now: Duration) -> bool {
        if !self.0.contains_key(&node) {
            self.0.retain(|_, peer| now.saturating_sub(peer.asked_at) <= BUDGET_PERIOD);
            if self.0.len() == MAX_PROBED_PEERS {
                return false;
            }
        }
        let peer = self.0.entry(node).or_default();
        peer.asked_at = now;
        peer.silent_since.get_or_insert(now);
        peer.unanswered = peer.unanswered.saturating_add(1);
        true
    }

    /// The median of the last three round trips; `None` if this one is out of range, or was never asked for.
    pub(crate) fn finish(&mut self, node: NodeId, sent_at: Duration, now: Duration) -> Option<Duration> {
        let round_trip = now.checked_sub(sent_at).filter(|round_trip| *round_trip <= MAX_ROUND_TRIP)?;
        let peer = self.0.get_mut(&node)?;
        peer.record(round_trip, now);
        Some(peer.median_of_three())
    }

    pub(crate) fn note_least(&mut self, node: NodeId, round_trip: Duration) {
        self.0.get_mut(&node).into_iter().for_each(|peer| peer.is_local |= round_trip < SAME_PLACE);
    }

    pub(crate) fn is_silent(&self, node: NodeId, now: Duration) -> bool {
        let peer = self.0.get(&node).filter(|peer| peer.unanswered >= UNANSWERED_IF_SILENT);
        peer.and_then(|peer| peer.silent_since).is_some_and(|since| now.saturating_sub(since) > SILENT_AFTER)
    }

    pub(crate) fn fresh(&mut self, node: NodeId, now: Duration) -> Option<Duration> {
        let is_fresh =
            |peer: &&mut Peer| peer.samples.len() == SAMPLES && now <= peer.samples[0].1 + FRESH_FOR;
        let peer = self.0.get_mut(&node).filter(is_fresh)?;
        let least = |samples: &mut dyn Iterator<Item = &(Duration, Duration)>| samples.map(|it| it.0).min();
        let (lately, floor) = (least(&mut peer.samples.iter())?, least(&mut peer.floors.iter().flatten())?);
        // Overloaded neighbours can be slow for long, but not evenly so.
        if peer.is_local && (lately < RISE || peer.samples.iter().any(|(sample, _)| *sample > 2 * lately)) {
            return Some(Duration::ZERO);
        }
        if lately <= floor + RISE {
            return Some(floor.min(lately));
        }
        peer.floors = [Some((lately, now)), None];
        Some(lately)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn one_slow_answer_does_not_show() {
        let mut probes = Probes::default();
        probes.start(NodeId(1), Duration::ZERO);
        let medians = [20, 21, 900].map(|ms| probes.finish(NodeId(1), SECOND, SECOND + SECOND * ms / 1000));
        assert_eq!(medians[2], Some(Duration::from_millis(21)));
    }

    #[test]
    fn a_reading_follows_a_large_rise_at_once_a_small_one_within_a_minute_and_noise_never() {
        let mut probes = Probes::default();
        probes.start(NodeId(1), Duration::ZERO);
        let mut read = |second: u32, samples_ms: [u32; 4]| {
            let now = SECOND * second;
            for ms in samples_ms {
                probes.finish(NodeId(1), now - SECOND * ms / 1000, now);
            }
            probes.fresh(NodeId(1), now).unwrap().as_millis()
        };
        assert_eq!([read(1, [9, 3, 30, 4]), read(3, [12, 15, 90, 80])], [3, 3]);
        assert_eq!([read(5, [60, 50, 51, 52]), read(7, [60; 4]), read(70, [60; 4])], [50, 50, 60]);
        assert_eq!([read(80, [1, 9, 9, 9]), read(200, [15; 4]), read(202, [30, 90, 40, 35])], [0; 3]);
        assert_eq!(read(204, [50, 51, 60, 55]), 50);
    }

    #[test]
    fn the_budget_returns_after_an_hour() {
        let mut probes = Probes::default();
        assert_eq!((0..100).filter(|node| probes.start(NodeId(*node), SECOND)).count(), MAX_PROBED_PEERS);
        assert!(probes.start(NodeId(0), BUDGET_PERIOD) && !probes.start(NodeId(99), BUDGET_PERIOD));
        assert!(probes.start(NodeId(99), BUDGET_PERIOD + 2 * SECOND));
    }
}
