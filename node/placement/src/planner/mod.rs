//! The decisions for one region's instances, made on its leader.
//!
//! A planner *watches* the links and nodes in use. When their cost changes, and now and then anyway, it *searches*:
//!
//! 1. Coordinates nominate a shortlist of nodes for each instance.
//! 2. Those nodes say how they are, and probe the round trips between neighbouring shortlists.
//! 3. The best joint choice is worked out, with the price of its moves.
//!
//! Two searches in a row must gain enough before it proposes anything. Neighbours cannot fight, since one planner
//! moves them all.

mod caution;
mod nomination;
mod position;
mod problem;
mod solver;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use garua_plan::{Placement, Policy};

use self::caution::Caution;
use self::nomination::Shortlists;
use self::problem::Problem;
pub use self::problem::{Cost, Ground};
use crate::advert::NodeId;
use crate::graph::{Graph, InstanceId};
use crate::probes::Reading;
use crate::survey::{Answers, Questions, pair};

const WATCH_PAUSE: Duration = Duration::from_secs(1);
/// Loads that were measured before a move are still being reported for this long.
const SETTLING: Duration = Duration::from_secs(5);
/// For answers, beyond which a node counts as silent; and for how long it is then not waited for.
const PATIENCE: Duration = Duration::from_secs(6);
const SHUNNED_FOR: Duration = Duration::from_secs(60);
const OWN_STALL: Duration = Duration::from_secs(4);
/// How many searches in a row may wait for a node to be given the plan.
const MOST_WAITS: u32 = 3;
const MAX_WANTED: usize = 8;

/// A region as it is now.
#[derive(Clone)]
pub struct Situation {
    pub placement: Placement,
    /// The instances of other regions are pinned where they are.
    pub graph: Arc<Graph>,
    pub hosts: Vec<NodeId>,
    /// For the instances that may not run everywhere.
    pub allowed: BTreeMap<InstanceId, Arc<BTreeSet<NodeId>>>,
    /// The nodes that have the plan, and so can be moved to; `None` if all have.
    pub ready: Option<BTreeSet<NodeId>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    /// In an order in which each has room.
    pub moves: Vec<(InstanceId, NodeId)>,
    pub before: Cost,
    pub after: Cost,
    pub ground: Ground,
    /// It takes back the moves of the last, which did not help.
    pub is_undoing: bool,
    /// Many links are full, so moves are slow, and the others' capacities are guesses.
    pub is_crowded: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Answer it with [`Planner::hear_outcome`].
    Move(Proposal),
    /// What the placement costs after the last proposal was carried out.
    Seen { before: Cost, after: Cost },
}

/// What the latest search found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    pub at: Duration,
    pub present: Cost,
    pub best: Cost,
    /// For each instance that may move: the cost with it alone on each node that has room, cheapest first.
    pub alternatives: BTreeMap<InstanceId, Vec<(NodeId, Cost)>>,
    /// The nodes that should have the plan, the most useful first.
    pub wanted: Vec<NodeId>,
}

enum Phase {
    Pausing {
        until: Duration,
    },
    Watching,
    Nominating,
    /// With how many searches in a row have gained enough.
    Searching {
        wins: u32,
    },
    Proposed,
}

/// It is for one shape of graph: the same instances, links, pins and limits. Rates and hosts may change.
#[derive(Default)]
pub struct Planner {
    phase: Phase,
    stepped_at: Duration,
    questions: Questions,
    /// The hosts that those are about.
    hosts: Vec<NodeId>,
    shortlists: Shortlists,
    /// The nodes that have not answered, or not taken an instance, and until when that counts.
    shunned: BTreeMap<NodeId, Duration>,
    caution: Caution,
    findings: Option<Findings>,
}

impl Default for Phase {
    fn default() -> Self {
        Self::Pausing { until: Duration::ZERO }
    }
}

impl Planner {
    pub fn questions(&self) -> &Questions {
        &self.questions
    }

    pub fn findings(&self) -> Option<&Findings> {
        self.findings.as_ref()
    }

    /// It has searched to the end, and only watches.
    pub fn is_settled(&self) -> bool {
        self.caution.is_at_rest()
            && matches!(self.phase, Phase::Pausing { .. } | Phase::Watching | Phase::Searching { wins: 0 })
    }

    /// Whether [`Self::step`] has anything to do.
    pub fn is_due(&self, now: Duration) -> bool {
        match self.phase {
            Phase::Pausing { until } => now >= until,
            Phase::Proposed => false,
            _ => true,
        }
    }

    /// `answers` are to its latest questions. It takes long for a large graph.
    pub fn step(&mut self, situation: &Situation, answers: &Answers, now: Duration) -> Option<Verdict> {
        // Others are not to blame for questions that it has stopped asking.
        if now > std::mem::replace(&mut self.stepped_at, now) + OWN_STALL && self.is_due(now) {
            self.pause(now);
        }
        self.review_shunned(answers, now);
        match self.phase {
            _ if !self.is_due(now) => {}
            Phase::Pausing { .. } => self.ask(Phase::Watching, situation, now),
            _ if self.hosts != situation.hosts => self.pause(now),
            Phase::Nominating => {
                let view = answers.view.iter().filter(|advert| !self.shunned.contains_key(&advert.node));
                self.shortlists = nomination::nominate(situation, &Vec::from_iter(view.copied()));
                self.ask(Phase::Searching { wins: 0 }, situation, now);
            }
            Phase::Watching | Phase::Searching { .. } if !self.has_answers(answers, now) => {}
            Phase::Watching => return self.watch(situation, answers, now),
            Phase::Searching { wins } => {
                return self.search(situation, answers, wins, now).map(Verdict::Move);
            }
            Phase::Proposed => {}
        }
        None
    }

    /// How many of the proposal's moves were made. If not all were, `has_failed` unless that was nobody's fault.
    pub fn hear_outcome(&mut self, proposal: &Proposal, made: usize, has_failed: bool, now: Duration) {
        let failed = proposal.moves.get(made).filter(|_| has_failed);
        self.shunned.extend(failed.map(|(_, node)| (*node, now + SHUNNED_FOR)));
        self.caution.note_action(proposal, &self.hosts, made, has_failed, now);
        self.pause(now + SETTLING);
    }

    fn pause(&mut self, until: Duration) {
        (self.phase, self.questions) = (Phase::Pausing { until }, Questions::default());
    }

    fn ask(&mut self, phase: Phase, situation: &Situation, now: Duration) {
        let nothing = Shortlists::new();
        let shortlists = if matches!(phase, Phase::Searching { .. }) { &self.shortlists } else { &nothing };
        let choices = |instance: InstanceId| {
            [&situation.hosts[instance]]
                .into_iter()
                .chain(shortlists.get(&instance).into_iter().flatten())
                .copied()
        };
        let (mut questions, mut known) = (Questions { since: now, ..Questions::default() }, BTreeSet::new());
        questions.nodes.extend(situation.graph.involved().into_iter().flat_map(choices));
        let anchors = BTreeSet::from_iter(situation.graph.instances().iter().filter_map(|it| it.pinned_to));
        let probed = situation.graph.links().iter().filter(|_| situation.placement.policy == Policy::Auto);
        for link in probed.filter(|link| situation.graph.is_open(link)) {
            for (a, b) in choices(link.from).flat_map(|a| choices(link.to).map(move |b| (a, b))) {
                // Anchors are on every shortlist, and would be the first to run out of budget.
                if a != b && known.insert(pair(a, b)) {
                    questions.pairs.push(if anchors.contains(&a) { (b, a) } else { (a, b) });
                }
            }
        }
        if matches!(phase, Phase::Nominating) {
            questions = Questions { wants_view: true, ..Questions::default() };
        }
        (self.phase, self.questions, self.hosts) = (phase, questions, situation.hosts.clone());
    }

    /// All that it is worth waiting for.
    fn has_answers(&self, answers: &Answers, now: Duration) -> bool {
        let mut silent = self.questions.nodes.iter().filter(|node| !answers.nodes.contains_key(node));
        let mut pending = answers.readings.iter().filter(|(_, reading)| **reading == Reading::Pending);
        let is_shunned = |node: &NodeId| self.shunned.contains_key(node);
        now >= self.questions.since + PATIENCE
            || silent.all(is_shunned) && pending.all(|((a, b), _)| is_shunned(a) || is_shunned(b))
    }

    fn review_shunned(&mut self, answers: &Answers, now: Duration) {
        let is_back = |node: &NodeId| answers.nodes.contains_key(node) && self.hosts.contains(node);
        self.shunned.retain(|node, until| now < *until && !is_back(node));
        if now >= self.questions.since + PATIENCE {
            let silent = self.questions.nodes.iter().filter(|node| !answers.nodes.contains_key(node));
            self.shunned.extend(silent.map(|node| (*node, now + SHUNNED_FOR)));
        }
    }

    fn watch(&mut self, situation: &Situation, answers: &Answers, now: Duration) -> Option<Verdict> {
        self.pause(now + WATCH_PAUSE);
        // Without probes it has only coordinates to go by.
        if situation.placement.policy != Policy::Auto && !answers.has_bearings && answers.open_nodes > 1 {
            return None;
        }
        let Some(problem) = Problem::new(situation, &Shortlists::new(), answers) else {
            self.caution.note_idle();
            return None;
        };
        let present = problem.cost(&problem.present);
        let seen = self.caution.assess(present).map(|before| Verdict::Seen { before, after: present });
        if self.caution.wants_nominees(situation.placement.policy, present, answers) {
            self.ask(Phase::Nominating, situation, now);
        } else if self.caution.wants_search(now) {
            self.ask(Phase::Searching { wins: 0 }, situation, now);
        }
        seen
    }

    fn search(
        &mut self,
        situation: &Situation,
        answers: &Answers,
        wins: u32,
        now: Duration,
    ) -> Option<Proposal> {
        self.pause(now + WATCH_PAUSE);
        let mut shortlists = self.shortlists.clone();
        shortlists.values_mut().for_each(|nodes| nodes.retain(|node| !self.shunned.contains_key(node)));
        let (mut proposal, findings) = solve(situation, &shortlists, answers, now)?;
        let is_ready = |node: &NodeId| situation.ready.as_ref().is_none_or(|ready| ready.contains(node));
        let must_wait = !proposal.moves.iter().all(|(_, node)| is_ready(node));
        self.findings = Some(findings);
        if must_wait && wins >= MOST_WAITS {
            shortlists.values_mut().for_each(|nodes| nodes.retain(is_ready));
            proposal = solve(situation, &shortlists, answers, now)?.0;
        }
        proposal.is_undoing = self.caution.is_undone_by(&proposal, now);
        if !self.caution.approves(situation.placement.policy, &proposal, now) {
            self.caution.note_rest(proposal.before, now);
            return None;
        }
        if wins == 0 || must_wait && wins < MOST_WAITS {
            self.ask(Phase::Searching { wins: wins + 1 }, situation, now);
            return None;
        }
        self.phase = Phase::Proposed;
        Some(proposal)
    }
}

fn solve(
    situation: &Situation,
    shortlists: &Shortlists,
    answers: &Answers,
    now: Duration,
) -> Option<(Proposal, Findings)> {
    let problem = Problem::new(situation, shortlists, answers)?;
    let (best, order) = solver::solve(&problem);
    let (before, after) = (problem.cost(&problem.present), problem.cost(&best));
    let moves = Vec::from_iter(order.into_iter().map(|member| problem.name(member, best[member])));
    let alternatives = solver::alternatives(&problem);
    let mut ranked = Vec::from_iter(alternatives.values().flatten());
    ranked.sort_by(|a, b| a.1.total_s().total_cmp(&b.1.total_s()));
    let mut wanted = Vec::new();
    for node in moves.iter().map(|(_, node)| node).chain(ranked.into_iter().map(|(node, _)| node)) {
        let is_needed = moves.iter().any(|(_, target)| target == node);
        if !wanted.contains(node)
            && !situation.hosts.contains(node)
            && (is_needed || wanted.len() < MAX_WANTED)
        {
            wanted.push(*node);
        }
    }
    let proposal = Proposal {
        moves,
        before,
        after,
        ground: problem.ground(&best),
        is_undoing: false,
        is_crowded: problem.is_crowded(),
    };
    Some((proposal, Findings { at: now, present: before, best: after, alternatives, wanted }))
}
