//! A node's measured round trips, and its budget of peers to measure.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::view::NodeId;

/// How many distinct peers a node probes in any hour, for coordinates and placement together.
pub const MAX_PROBED_PEERS: usize = 64;
const BUDGET_PERIOD: Duration = Duration::from_secs(3600);
pub(crate) const MAX_ROUND_TRIP: Duration = Duration::from_secs(10);
pub(crate) const SAMPLES: usize = 3;
/// Fewer unanswered probes than this may be mere loss.
const UNANSWERED_IF_SILENT: u32 = 12;
const FRESH_FOR: Duration = Duration::from_secs(5);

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
    /// Newest last.
    samples: Vec<Duration>,
    asked_at: Duration,
    answered_at: Duration,
    silent_since: Option<Duration>,
    unanswered: u32,
}

impl Peer {
    fn median(&self) -> Duration {
        let mut sorted = self.samples.clone();
        sorted.sort_unstable();
        sorted[sorted.len() / 2]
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

    /// The median of the last round trips; `None` if this one is out of range, or was never asked for.
    pub(crate) fn finish(&mut self, node: NodeId, sent_at: Duration, now: Duration) -> Option<Duration> {
        let round_trip = now.checked_sub(sent_at).filter(|round_trip| *round_trip <= MAX_ROUND_TRIP)?;
        let peer = self.0.get_mut(&node)?;
        if peer.samples.len() == SAMPLES {
            peer.samples.remove(0);
        }
        peer.samples.push(round_trip);
        (peer.answered_at, peer.silent_since, peer.unanswered) = (now, None, 0);
        Some(peer.median())
    }

    pub(crate) fn is_silent(&self, node: NodeId, now: Duration) -> bool {
        let peer = self.0.get(&node).filter(|peer| peer.unanswered >= UNANSWERED_IF_SILENT);
        let since = peer.and_then(|peer| peer.silent_since);
        since.is_some_and(|since| now.saturating_sub(since) > MAX_ROUND_TRIP)
    }

    pub(crate) fn fresh(&self, node: NodeId, now: Duration) -> Option<Duration> {
        let peer = self.0.get(&node)?;
        (peer.samples.len() == SAMPLES && now.saturating_sub(peer.answered_at) <= FRESH_FOR)
            .then(|| peer.median())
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
    fn the_budget_returns_after_an_hour() {
        let mut probes = Probes::default();
        assert_eq!((0..100).filter(|node| probes.start(NodeId(*node), SECOND)).count(), MAX_PROBED_PEERS);
        assert!(probes.start(NodeId(0), BUDGET_PERIOD) && !probes.start(NodeId(99), BUDGET_PERIOD));
        assert!(probes.start(NodeId(99), BUDGET_PERIOD + 2 * SECOND));
    }
}
