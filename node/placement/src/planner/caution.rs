//! When a planner searches, and which gains it takes.
//!
//! At first, and after each action, it is *eager*: it searches again at once, and takes small gains. At rest it keeps
//! its shortlists and only a large gain counts, so that noise moves nothing. Actions that come thick and fast, fail
//! or do not help make it wait ever longer.

use std::time::Duration;

use garua_plan::Policy;

use super::{Cost, Ground, Proposal};
use crate::advert::NodeId;
use crate::graph::InstanceId;
use crate::survey::Answers;

const EAGER_SEARCHES: u32 = 2;
/// No less is a gain, or a change.
const LEAST_GAIN_S: f64 = 0.0002;
const LEAST_LOAD_CHANGE_S: f64 = 0.02;
/// The share of the load that must go, where many links are full.
const CROWDED_MARGIN: f64 = 2.0 / 3.0;
/// Between searches at rest. It doubles from the first to the second.
const SEARCH_INTERVALS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(160)];
/// An action adds 1 to the unrest, and a setback this. It falls by 1 in `CALMING`.
const SETBACK: f64 = 2.0;
const CALMING: Duration = Duration::from_secs(120);
/// Above this unrest, actions are `FIRST_WAIT` apart, and twice as far for each 1 more.
const FREE_UNREST: f64 = 4.0;
const FIRST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const UNDONE_WITHIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Caution {
    /// Searches in a row that gained nothing, and when the last ended.
    rests: u32,
    rested_at: Duration,
    /// What the placement cost then.
    rested_cost: Cost,
    /// The nodes that take work, and whether coordinates told, at the last nomination.
    world: (usize, bool),
    /// At the last look there was nothing to decide.
    is_idle: bool,
    unrest: f64,
    acted_at: Duration,
    last: Option<Action>,
}

struct Action {
    /// Where the instances were.
    origins: Vec<(InstanceId, NodeId)>,
    /// `None` once it has been assessed.
    cost_before: Option<Cost>,
}

impl Caution {
    pub(super) fn is_at_rest(&self) -> bool {
        self.is_idle || !self.is_eager()
    }

    pub(super) fn note_idle(&mut self) {
        self.is_idle = true;
    }

    fn is_eager(&self) -> bool {
        self.rests < EAGER_SEARCHES
    }

    pub(super) fn wants_nominees(&mut self, policy: Policy, present: Cost, answers: &Answers) -> bool {
        self.is_idle = false;
        let (before, world) = (self.rested_cost, (answers.open_nodes, answers.has_bearings));
        let differs = |now: f64, then: f64, share: f64, least: f64| (now - then).abs() > share * then + least;
        let has_changed = differs(present.aim_s(), before.aim_s(), margins(policy).1, LEAST_GAIN_S)
            || differs(present.load_s, before.load_s, 0.25, LEAST_LOAD_CHANGE_S);
        let known = std::mem::replace(&mut self.world, world);
        if has_changed || known != world {
            self.rests = self.rests.min(EAGER_SEARCHES);
        }
        self.is_eager() || has_changed || world.0 > known.0 || world.1 != known.1
    }

    /// A link or a node that is not in use may have got better.
    pub(super) fn wants_search(&self, now: Duration) -> bool {
        let [first, longest] = SEARCH_INTERVALS;
        now >= self.rested_at + longest.min(first * (1 << self.rests.saturating_sub(EAGER_SEARCHES).min(8)))
    }

    pub(super) fn approves(&self, policy: Policy, proposal: &Proposal, now: Duration) -> bool {
        let (eager_margin, resting_margin) = margins(policy);
        // The margin widens as actions go on, so that they cannot chase noise for long.
        let margin = if self.is_eager() {
            f64::min(eager_margin * (1.0 + self.unrest), resting_margin)
        } else {
            resting_margin
        };
        let excess = self.unrest - FREE_UNREST;
        let wait = if excess > 0.0 {
            LONGEST_WAIT.min(FIRST_WAIT.mul_f64(excess.min(8.0).exp2()))
        } else {
            Duration::ZERO
        };
        let Proposal { before, after, .. } = proposal;
        // A plan is as slow as its fullest link, so relieving a few of many gains nothing.
        let is_about_links = matches!(proposal.ground, Ground::FullLink(..) | Ground::Delay);
        let least_s =
            if proposal.is_crowded && is_about_links { CROWDED_MARGIN * before.load_s } else { 0.0 };
        before.total_s() - after.total_s() > least_s.max(margin * before.aim_s()) + LEAST_GAIN_S
            && now >= self.acted_at + if proposal.is_undoing { wait / 2 } else { wait }
    }

    pub(super) fn is_undone_by(&self, proposal: &Proposal, now: Duration) -> bool {
        let last = self.last.as_ref().filter(|_| now < self.acted_at + UNDONE_WITHIN);
        last.is_some_and(|last| proposal.moves.iter().all(|step| last.origins.contains(step)))
    }

    pub(super) fn note_rest(&mut self, cost: Cost, now: Duration) {
        (self.rests, self.rested_at, self.rested_cost) = (self.rests.saturating_add(1), now, cost);
    }

    /// `hosts` are from before it.
    pub(super) fn note_action(
        &mut self,
        proposal: &Proposal,
        hosts: &[NodeId],
        made: usize,
        has_failed: bool,
        now: Duration,
    ) {
        if made == 0 && !has_failed {
            return self.note_rest(proposal.before, now);
        }
        let calmed = now.saturating_sub(self.acted_at).div_duration_f64(CALMING);
        self.unrest =
            (self.unrest - calmed).max(0.0) + if has_failed || proposal.is_undoing { SETBACK } else { 1.0 };
        (self.acted_at, self.rests) = (now, 0);
        let origins =
            proposal.moves[..made].iter().map(|(instance, _)| (*instance, hosts[*instance])).collect();
        self.last = Some(Action { origins, cost_before: (made > 0).then_some(proposal.before) });
    }

    /// The cost before the last action, if this is the first look since.
    pub(super) fn assess(&mut self, present: Cost) -> Option<Cost> {
        let before = self.last.as_mut()?.cost_before.take()?;
        if present.total_s() >= before.total_s() {
            self.unrest += SETBACK;
        }
        Some(before)
    }
}

/// The shares of the cost that an eager planner must gain, and one at rest. Estimates wander more than probes do, and
/// their squares more still.
fn margins(policy: Policy) -> (f64, f64) {
    match policy {
        Policy::Auto => (0.005, 0.1),
        Policy::Pietzuch => (0.1, 0.75),
        _ => (0.03, 0.5),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn among_many_full_links_only_relieving_most_is_worth_moves() {
        let approves = |load_s, is_crowded| {
            let [before, after] = [1.0, load_s].map(|load_s| Cost { load_s, ..Cost::default() });
            let ground = Ground::FullLink(NodeId(0), NodeId(1));
            let proposal =
                Proposal { moves: Vec::new(), before, after, ground, is_undoing: false, is_crowded };
            Caution::default().approves(Policy::Auto, &proposal, Duration::ZERO)
        };
        assert_eq!([approves(0.6, false), approves(0.6, true), approves(0.2, true)], [true, false, true]);
    }
}
