//! The decisions for one unpinned instance, made on its node.
//!
//! A group decides in *rounds*, which the root of its tree opens:
//!
//! 1. Each instance nominates a shortlist, with its present node first, and tells its neighbours.
//! 2. It learns the round trips between its shortlist and those of its ancestors and pinned neighbours.
//! 3. It sends its parent the least cost of its subtree for each choice that its ancestors could make.
//! 4. The root sees the best joint placement and the present one. Its verdict passes down the tree, and each
//!    instance picks its node given the choices above it.
//!
//! Neighbours cannot fight, since a group moves by one verdict, and the next round needs every member's
//! costs from its new node. Each message holds a whole state and is repeated, so any may be lost.

mod decision;
mod nomination;
mod position;
mod round;
mod search;
mod solution;
mod survey;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::decision::{Alternative, Decision};
use self::nomination::Shortlist;
use self::position::{Pull, STEPS};
pub use self::round::{Costs, Status};
use self::round::{Round, Verdict};
use self::search::Search;
use self::solution::Solution;
use self::survey::Survey;
use crate::coordinate::Point;
use crate::graph::{Branch, Graph, InstanceId};
use crate::message::{Action, Message, PlanId};
use crate::policy::Policy;
use crate::probes::Reading;
use crate::view::{Advert, NodeId, View};

const REPEAT_STATUS: Duration = Duration::from_secs(1);
const REPEAT_COSTS: Duration = Duration::from_secs(4);

/// What an agent may see and do on its node.
pub(crate) struct Surroundings<'a> {
    pub(crate) own: &'a Advert,
    pub(crate) view: &'a View,
    pub(crate) now: Duration,
    pub(crate) actions: &'a mut Vec<Action>,
}

/// What travels with an instance when it moves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    round: Round,
    position: Option<Point>,
    nominees: Vec<NodeId>,
    verdict: Option<Verdict>,
    decision: Option<Decision>,
    /// Used by a root only.
    search: Search,
}

/// The work of an open round.
#[derive(Default)]
struct Deliberation {
    steps_left: u32,
    shortlist: Option<Shortlist>,
    survey: Option<Survey>,
    from_children: BTreeMap<InstanceId, Costs>,
    solution: Option<Solution>,
}

pub(crate) struct Agent {
    plan: PlanId,
    graph: Arc<Graph>,
    policy: Policy,
    instance: InstanceId,
    branch: Branch,
    memory: Memory,
    heard: BTreeMap<InstanceId, Status>,
    open: Option<Deliberation>,
    /// When a root last opened or closed a round.
    since: Option<Duration>,
    told_at: Duration,
    destination: Option<NodeId>,
}

impl Agent {
    pub(crate) fn new(
        plan: PlanId,
        graph: &Arc<Graph>,
        policy: Policy,
        instance: InstanceId,
        memory: Memory,
    ) -> Option<Self> {
        Some(Self {
            branch: graph.branches.get(instance)?.clone().filter(|_| policy.adapts())?,
            plan,
            graph: graph.clone(),
            policy,
            instance,
            memory,
            heard: BTreeMap::new(),
            open: None,
            since: None,
            told_at: Duration::ZERO,
            destination: None,
        })
    }

    pub(crate) fn into_memory(self) -> Memory {
        self.memory
    }

    pub(crate) fn decision(&self) -> Option<&Decision> {
        self.memory.decision.as_ref()
    }

    pub(crate) fn destination(&self) -> Option<NodeId> {
        self.destination
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.branch.parent.is_some() || self.memory.search.is_resting()
    }

    pub(crate) fn tick(&mut self, around: &mut Surroundings) {
        if self.branch.parent.is_none() {
            self.lead(around);
        }
        if let Some(open) = self.open.as_mut().filter(|open| open.steps_left > 0) {
            open.steps_left -= 1;
            let steps_left = open.steps_left;
            self.relax(STEPS - steps_left, around);
            self.tell(around);
        } else if around.now >= self.told_at + REPEAT_STATUS {
            self.tell(around);
        }
        self.advance(around);
    }

    pub(crate) fn on_status(&mut self, from: InstanceId, status: Status, around: &mut Surroundings) {
        if !self.graph.rates[self.instance].contains_key(&from) {
            return;
        }
        if Some(from) == self.branch.parent {
            if let Some(verdict) =
                status.verdict.clone().filter(|verdict| verdict.round == self.memory.round.number)
            {
                self.conclude(verdict, around);
            }
            if self.destination.is_none() && status.round.number > self.memory.round.number {
                self.open_round(status.round, around);
            }
        }
        let is_overtaken = |old: &Status| {
            (old.round.number, old.shortlist.len()) > (status.round.number, status.shortlist.len())
        };
        if !self.heard.get(&from).is_some_and(is_overtaken) {
            self.heard.insert(from, status);
        }
        self.advance(around);
    }

    pub(crate) fn on_costs(&mut self, from: InstanceId, costs: Costs, around: &mut Surroundings) {
        if let Some(open) = &mut self.open
            && costs.round == self.memory.round.number
            && self.branch.children.contains(&from)
        {
            open.from_children.entry(from).or_insert(costs);
            self.advance(around);
        }
    }

    pub(crate) fn on_readings(
        &mut self,
        from: NodeId,
        readings: Vec<(NodeId, Reading)>,
        around: &mut Surroundings,
    ) {
        if let Some(survey) = self.open.as_mut().and_then(|open| open.survey.as_mut()) {
            survey.record(from, readings);
            self.advance(around);
        }
    }

    /// Opens a round after the pause, or in place of one that a member has lost in a restart.
    fn lead(&mut self, around: &mut Surroundings) {
        let waited = around.now.saturating_sub(*self.since.get_or_insert(around.now));
        let members = self.graph.groups[self.branch.group].members.len() as u64;
        let patience = match self.open {
            Some(_) => Duration::from_secs(90 + 4 * members),
            None => self.memory.search.pause(),
        };
        // A root that has restarted must overtake the rounds of its earlier life.
        let latest =
            self.heard.values().map(|status| status.round.number).fold(self.memory.round.number, u64::max);
        if waited >= patience || latest > self.memory.round.number {
            self.since = Some(around.now);
            let turn = self.memory.search.turn(self.memory.round.turn);
            self.open_round(Round { number: latest.saturating_add(1), turn }, around);
        }
    }

    fn open_round(&mut self, round: Round, around: &mut Surroundings) {
        if round.turn != self.memory.round.turn {
            self.memory.nominees.clear();
        }
        self.memory.round = round;
        let steps_left = if self.memory.nominees.is_empty() { STEPS } else { 0 };
        self.open = Some(Deliberation { steps_left, ..Deliberation::default() });
        self.tell(around);
    }

    fn relax(&mut self, step: u32, around: &Surroundings) {
        let pinned = self.graph.pinned_neighbours(self.instance).filter_map(|(node, rate)| {
            Some(Pull { toward: around.view.get(node)?.coordinate.point, rate, is_fixed: true })
        });
        let unpinned = self.graph.unpinned_neighbours(self.instance).filter_map(|(other, rate)| {
            Some(Pull { toward: self.heard.get(&other)?.position?, rate, is_fixed: false })
        });
        let pulls: Vec<Pull> = pinned.chain(unpinned).collect();
        let start = self.memory.position.unwrap_or(around.own.coordinate.point);
        self.memory.position = Some(position::relax(self.policy, start, &pulls, step));
    }

    fn tell(&mut self, around: &mut Surroundings) {
        self.told_at = around.now;
        let shortlist = self.open.as_ref().and_then(|open| open.shortlist.as_ref());
        let status = Box::new(Status {
            round: self.memory.round,
            position: self.memory.position,
            shortlist: shortlist.map(|shortlist| shortlist.nodes.clone()).unwrap_or_default(),
            verdict: self.memory.verdict.clone(),
        });
        for (to, _) in self.graph.unpinned_neighbours(self.instance) {
            let message =
                Message::Status { plan: self.plan, from: self.instance, to, status: status.clone() };
            around.actions.push(Action::SendToHost { plan: self.plan, instance: to, message });
        }
    }

    /// Takes the open round as far as what has arrived allows.
    fn advance(&mut self, around: &mut Surroundings) {
        let Some(open) = self.open.as_mut().filter(|open| open.steps_left == 0) else { return };
        if open.shortlist.is_none() {
            let memory = &mut self.memory;
            if memory.nominees.is_empty() {
                let position = memory.position.unwrap_or(around.own.coordinate.point);
                memory.nominees = nomination::nominate(
                    self.policy,
                    &self.graph,
                    self.instance,
                    &self.branch,
                    &position,
                    around,
                );
            }
            open.shortlist = Some(Shortlist::new(
                &memory.nominees,
                &self.graph,
                self.instance,
                &self.branch,
                memory.round.turn,
                around,
            ));
            self.tell(around);
        }
        let Some(mut open) = self.open.take() else { return };
        if open.solution.is_none() {
            open.solution = self.solve(&mut open, around);
        }
        let Some(solution) = &mut self.open.insert(open).solution else { return };
        if let Some(to) = self.branch.parent {
            if solution.sent_at.is_none_or(|at| around.now >= at + REPEAT_COSTS) {
                solution.sent_at = Some(around.now);
                let costs = Box::new(solution.costs.clone());
                let message = Message::Costs { plan: self.plan, from: self.instance, to, costs };
                around.actions.push(Action::SendToHost { plan: self.plan, instance: to, message });
            }
        } else {
            let (present_cost, best_cost) = (solution.costs.present, solution.costs.best.costs[0]);
            let nodes = around.view.live().count();
            let places =
                nomination::gathering_places(&self.graph, &self.branch).iter().zip(&solution.costs.gathered);
            let gathering = places
                .filter_map(|(node, cost)| Some((*node, cost.filter(|cost| *cost < best_cost)?)))
                .min_by(|a, b| a.1.total_cmp(&b.1));
            let least = gathering.map_or(best_cost, |(_, cost)| cost);
            let go =
                self.memory.search.judge(self.policy, present_cost, least, solution.costs.partial, nodes);
            self.since = Some(around.now);
            let round = self.memory.round.number;
            self.conclude(
                Verdict { round, go, present_cost, best_cost, choices: Vec::new(), gathering },
                around,
            );
        }
    }

    fn conclude(&mut self, mut verdict: Verdict, around: &mut Surroundings) {
        let Some(Deliberation { shortlist: Some(shortlist), solution: Some(solution), .. }) = &self.open
        else {
            return;
        };
        verdict.choices.retain(|(instance, _)| self.branch.axes.contains(instance));
        let mut alternatives = Vec::new();
        for (&node, &move_cost) in shortlist.nodes.iter().zip(&solution.move_costs) {
            let choices = [&verdict.choices[..], &[(self.instance, node)]].concat();
            let Some(cost) = solution.terms.iter().map(|term| term.at(&choices)).sum() else { return };
            alternatives.push(Alternative { node, cost, move_cost });
        }
        // The sort is stable, so a tie keeps the instance where it is.
        alternatives.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        let best = alternatives[0];
        alternatives.iter_mut().for_each(|alternative| alternative.cost += verdict.best_cost - best.cost);
        if shortlist.nodes.len() > 1 {
            verdict.choices.push((self.instance, best.node));
        }
        if let Some((node, cost)) = verdict.gathering {
            alternatives.retain(|alternative| alternative.node != node);
            alternatives.insert(
                0,
                Alternative {
                    node,
                    cost,
                    move_cost: solution.gathering_move_costs.get(&node).copied().unwrap_or_default(),
                },
            );
        }
        let (from, round, present_cost) = (around.own.node, verdict.round, verdict.present_cost);
        let (to, best_cost) = (if verdict.go { alternatives[0].node } else { from }, alternatives[0].cost);
        self.destination = (to != from).then_some(to);
        self.memory.decision = Some(Decision { round, from, to, present_cost, best_cost, alternatives });
        (self.memory.verdict, self.open) = (Some(verdict), None);
        self.tell(around);
    }
}
