//! Collects the round trips that an instance needs in one round, from the nodes at their ends.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Surroundings;
use crate::graph::InstanceId;
use crate::message::{Action, MAX_TARGETS, Message, PlanId};
use crate::probes::Reading;
use crate::view::{NodeId, View};

const REPEAT: Duration = Duration::from_secs(1);
/// Time for both ends in turn to give up on a probe.
const DEADLINE: Duration = Duration::from_secs(25);
/// Far above any real round trip, but finite, so that costs still compare.
const UNREACHABLE_S: f64 = 1000.0;
/// A pair that neither end may probe has to look this much better to win over measured ones.
const DOUBT: f64 = 1.5;

struct Pair {
    asked: NodeId,
    target: NodeId,
    has_swapped: bool,
    reading: Reading,
}

pub(super) struct Survey {
    pairs: BTreeMap<(NodeId, NodeId), Pair>,
    pending: usize,
    deadline: Duration,
    ask_at: Duration,
}

fn unordered(a: NodeId, b: NodeId) -> (NodeId, NodeId) {
    (a.min(b), a.max(b))
}

impl Survey {
    pub(super) fn new(
        wanted: impl Iterator<Item = (NodeId, NodeId)>,
        anchors: &[NodeId],
        now: Duration,
    ) -> Self {
        let mut pairs = BTreeMap::new();
        for (candidate, end) in wanted.filter(|(candidate, end)| candidate != end) {
            // Anchors are on every shortlist, and would be the first to run out of budget.
            let (asked, target) =
                if anchors.contains(&candidate) { (end, candidate) } else { (candidate, end) };
            let pair = Pair { asked, target, has_swapped: false, reading: Reading::Pending };
            pairs.entry(unordered(asked, target)).or_insert(pair);
        }
        Self { pending: pairs.len(), pairs, deadline: now + DEADLINE, ask_at: now }
    }

    /// Asks for what is missing, and says whether the survey is over.
    pub(super) fn pursue(&mut self, plan: PlanId, instance: InstanceId, around: &mut Surroundings) -> bool {
        if self.pending == 0 || around.now >= self.deadline {
            return true;
        }
        if around.now >= self.ask_at {
            self.ask_at = around.now + REPEAT;
            let mut questions = BTreeMap::<NodeId, Vec<NodeId>>::new();
            for pair in self.pairs.values().filter(|pair| pair.reading == Reading::Pending) {
                questions.entry(pair.asked).or_default().push(pair.target);
            }
            for (to, targets) in questions {
                for targets in targets.chunks(MAX_TARGETS) {
                    let message = Message::Measure { plan, instance, targets: targets.to_vec() };
                    around.actions.push(Action::Send { to, message });
                }
            }
        }
        false
    }

    pub(super) fn record(&mut self, from: NodeId, readings: Vec<(NodeId, Reading)>) {
        for (target, reading) in readings {
            let Some(pair) = self.pairs.get_mut(&unordered(from, target)) else { continue };
            if pair.asked != from || pair.reading != Reading::Pending || reading == Reading::Pending {
                continue;
            }
            if reading == Reading::OverBudget && !pair.has_swapped {
                (pair.asked, pair.target, pair.has_swapped) = (target, from, true);
            } else {
                pair.reading = reading;
                self.pending -= 1;
            }
        }
    }

    /// Measured if it was, and else estimated. Doubt never counts against the pair `in_use`, or it would cause moves.
    pub(super) fn round_trip_s(&self, a: NodeId, b: NodeId, in_use: bool, view: &View) -> f64 {
        let estimate_s = || view.estimate_s(a, b).unwrap_or(UNREACHABLE_S);
        match self.pairs.get(&unordered(a, b)).map(|pair| pair.reading) {
            Some(Reading::RoundTrip(round_trip)) => round_trip.as_secs_f64(),
            Some(Reading::Unreachable) => UNREACHABLE_S,
            Some(Reading::Pending) if !in_use => UNREACHABLE_S,
            Some(Reading::OverBudget) if !in_use => DOUBT * estimate_s(),
            _ => estimate_s(),
        }
    }
}
