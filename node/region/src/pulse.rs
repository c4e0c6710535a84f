//! Telling a dead node from a slow link.
//!
//! Any packet counts as a sign of life. Patience grows with the round trip, and with the gaps that the link has
//! lately come back from.

use std::collections::{BTreeMap, BTreeSet};

use garua_record::time::SECOND;

use crate::{NodeName, Tempo};

const MOST_PATIENCE: i64 = 15 * SECOND;
/// Added for a node that has yet to answer, and may have to be dialled.
const FIRST_CONTACT: i64 = 3 * SECOND;
/// Added where packets come but no answer does, as over a link that works one way.
const UNANSWERED: i64 = 8 * SECOND;
const LONG_SILENCE: i64 = 5 * SECOND;

/// A gap is forgotten by a millisecond in so many.
const GAP_MEMORY: i64 = 100;

#[derive(Default)]
pub(crate) struct Pulses {
    watched: BTreeMap<NodeName, Pulse>,
    now: Option<i64>,
    pub(crate) tempo: Tempo,
    /// The nodes whose latest connection was.
    pub(crate) metered: BTreeSet<NodeName>,
}

#[derive(Default)]
struct Pulse {
    heard_at: i64,
    answered_at: i64,
    has_answered: bool,
    round_trip: i64,
    longest_gap: i64,
}

impl Pulses {
    pub(crate) fn advance(&mut self, now: i64) {
        let elapsed = now - self.now.replace(now).unwrap_or(now);
        // So long a wait between two looks at the clock means that this process stood still, and not the others.
        let has_stalled = elapsed > 2 * self.tempo.ping_interval;
        for pulse in self.watched.values_mut().filter(|_| has_stalled) {
            pulse.heard_at += elapsed;
            pulse.answered_at += elapsed;
        }
    }

    pub(crate) fn tempo_with(&self, node: &NodeName) -> Tempo {
        if self.metered.contains(node) { Tempo::METERED } else { self.tempo }
    }

    /// From now on just these are expected to speak at every ping.
    pub(crate) fn watch(&mut self, nodes: BTreeSet<NodeName>) {
        let now = self.now.unwrap_or(0);
        self.watched.retain(|node, _| nodes.contains(node));
        for node in nodes {
            self.watched.entry(node).or_insert(Pulse { heard_at: now, answered_at: now, ..Pulse::default() });
        }
    }

    pub(crate) fn watched(&self) -> impl Iterator<Item = &NodeName> {
        self.watched.keys()
    }

    pub(crate) fn hear_packet(&mut self, node: &NodeName, round_trip: Option<i64>) {
        let tempo = self.tempo_with(node);
        let (Some(pulse), Some(now)) = (self.watched.get_mut(node), self.now) else { return };
        let gap = now - std::mem::replace(&mut pulse.heard_at, now);
        pulse.longest_gap -= gap / GAP_MEMORY;
        // An outage says nothing of how the link behaves while it works.
        if pulse.has_answered && gap < pulse.patience(tempo) + SECOND {
            pulse.longest_gap = pulse.longest_gap.max(gap - 2 * tempo.ping_interval);
        }
        pulse.longest_gap = pulse.longest_gap.max(0);
        pulse.round_trip = round_trip.unwrap_or(pulse.round_trip);
    }

    pub(crate) fn hear_answer(&mut self, node: &NodeName) {
        self.hear_packet(node, None);
        if let Some(pulse) = self.watched.get_mut(node) {
            (pulse.answered_at, pulse.has_answered) = (pulse.heard_at, true);
        }
    }

    pub(crate) fn is_silent(&self, node: &NodeName) -> bool {
        self.overdue(node) > 0
    }

    pub(crate) fn is_long_silent(&self, node: &NodeName) -> bool {
        self.overdue(node) > LONG_SILENCE
    }

    pub(crate) fn has_answered(&self, node: &NodeName) -> bool {
        self.watched.get(node).is_some_and(|pulse| pulse.has_answered)
    }

    fn overdue(&self, node: &NodeName) -> i64 {
        let (Some(pulse), Some(now)) = (self.watched.get(node), self.now) else { return 0 };
        let patience =
            pulse.patience(self.tempo_with(node)) + if pulse.has_answered { 0 } else { FIRST_CONTACT };
        now - pulse.heard_at.min(pulse.answered_at + UNANSWERED) - patience
    }
}

impl Pulse {
    fn patience(&self, tempo: Tempo) -> i64 {
        (tempo.patience + 4 * self.round_trip + 2 * self.longest_gap).min(MOST_PATIENCE.max(tempo.patience))
    }
}

#[cfg(test)]
mod tests {
    use garua_record::time::MILLISECOND;

    use super::*;

    /// Lets the node answer after each of `gaps`, in milliseconds, and gives how long it may then be silent.
    fn patience_after(gaps: &[i64], round_trip: i64) -> i64 {
        let (node, mut pulses, mut now) = (NodeName::from("a"), Pulses::default(), 0);
        pulses.advance(0);
        pulses.watch([node.clone()].into());
        let mut wait = |pulses: &mut Pulses| {
            now += 10 * MILLISECOND;
            pulses.advance(now);
        };
        for gap in gaps {
            (0..gap / 10).for_each(|_| wait(&mut pulses));
            pulses.hear_packet(&node, Some(round_trip * MILLISECOND));
            pulses.hear_answer(&node);
        }
        let is_silent = |_: &i64| {
            wait(&mut pulses);
            pulses.is_silent(&node)
        };
        (0..).step_by(10).find(is_silent).unwrap()
    }

    #[test]
    fn patience_follows_the_link() {
        assert_eq!(patience_after(&[250; 9], 0), 1200);
        assert_eq!(patience_after(&[250; 9], 600), 3600);
        assert_eq!(patience_after(&[250, 1000], 0), 2200);
        assert_eq!(patience_after(&[&[250, 1000][..], &[250; 400]].concat(), 0), 1200);
        assert_eq!(patience_after(&[250, 300_000], 0), 1200);
    }

    #[test]
    fn a_node_across_a_metered_link_may_miss_a_slow_ping() {
        let (node, mut pulses) = (NodeName::from("a"), Pulses::default());
        pulses.metered.insert(node.clone());
        pulses.advance(0);
        pulses.watch([node.clone()].into());
        pulses.hear_answer(&node);
        let silent_at = (0..).map(|step| step * SECOND / 2).find(|now| {
            pulses.advance(*now);
            pulses.is_silent(&node)
        });
        assert_eq!(silent_at, Some(25 * SECOND + SECOND / 2));
    }

    #[test]
    fn a_process_that_stood_still_blames_nobody() {
        let (node, mut pulses) = (NodeName::from("a"), Pulses::default());
        pulses.advance(0);
        pulses.watch([node.clone()].into());
        pulses.hear_answer(&node);
        pulses.advance(60 * SECOND);
        assert!(!pulses.is_silent(&node));
    }
}
