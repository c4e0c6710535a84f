//! Prices an instance's shortlist: its links, its move, and its subtree.

use std::collections::BTreeMap;
use std::time::Duration;

use super::round::{Costs, Status};
use super::survey::Survey;
use super::table::{self, Axis, Table};
use super::{Agent, Deliberation, Surroundings, nomination};
use crate::policy::Policy;
use crate::view::{NodeId, View};

/// A move must have paid for its transfer within this time.
const PAYBACK_S: f64 = 600.0;
/// How much of an instance's traffic a move relays or sends again.
const RESENT_S: f64 = 0.25;

pub(super) struct Solution {
    /// These add up to the subtree's cost.
    pub(super) terms: Vec<Table>,
    /// In the shortlist's order.
    pub(super) move_costs: Vec<f64>,
    pub(super) gathering_move_costs: BTreeMap<NodeId, f64>,
    pub(super) costs: Costs,
    pub(super) sent_at: Option<Duration>,
}

impl Agent {
    /// The far ends of the links that this instance answers for, with their rates; `None` until all are known.
    fn far_ends(&self, view: &View) -> Option<Vec<(Axis, f64)>> {
        let mut ends = Vec::new();
        for (&instance, &rate) in &self.graph.rates[self.instance] {
            if let Some(node) = self.graph.instances()[instance].pinned_to {
                // A node that is out of reach is so from every candidate, and would only drown the other costs.
                ends.extend(view.get(node).map(|_| (Axis { instance, nodes: vec![node] }, rate)));
            } else if self.branch.axes.contains(&instance) {
                let is_ready =
                    |status: &&Status| status.round == self.memory.round && !status.shortlist.is_empty();
                let nodes = self.heard.get(&instance).filter(is_ready)?.shortlist.clone();
                ends.push((Axis { instance, nodes }, rate));
            }
        }
        Some(ends)
    }

    pub(super) fn solve(&self, open: &mut Deliberation, around: &mut Surroundings) -> Option<Solution> {
        let shortlist = open.shortlist.as_ref()?;
        let places = nomination::gathering_places(&self.graph, &self.branch);
        let is_pinned = |end: &Axis| self.graph.instances()[end.instance].pinned_to.is_some();
        let survey = match &mut open.survey {
            Some(survey) => survey,
            empty => {
                let ends = self.far_ends(around.view)?;
                let probed = ends.iter().filter(|(_, rate)| *rate > 0.0 && self.policy == Policy::Auto);
                let pairs = probed.flat_map(|(end, _)| {
                    let candidates =
                        shortlist.nodes.iter().chain(places.iter().filter(move |_| is_pinned(end)));
                    end.nodes
                        .iter()
                        .flat_map(move |node| candidates.clone().map(|candidate| (*candidate, *node)))
                });
                let anchors = &self.graph.groups[self.branch.group].anchors;
                empty.insert(Survey::new(pairs, anchors, around.now))
            }
        };
        if !survey.pursue(self.plan, self.instance, around)
            || open.from_children.len() < self.branch.children.len()
        {
            return None;
        }

        let own = Axis { instance: self.instance, nodes: shortlist.nodes.clone() };
        let mut terms = Vec::new();
        let mut present = 0.0;
        let mut pinned_costs = vec![0.0; places.len()];
        for (end, rate) in self.far_ends(around.view)? {
            let in_use = (own.nodes[0], end.nodes[0]);
            let cost =
                |a, b| rate * self.policy.cost_of(survey.round_trip_s(a, b, (a, b) == in_use, around.view));
            present += cost(in_use.0, in_use.1);
            if is_pinned(&end) {
                pinned_costs.iter_mut().zip(places).for_each(|(sum, place)| *sum += cost(*place, in_use.1));
            }
            let costs = own.nodes.iter().flat_map(|a| end.nodes.iter().map(|b| cost(*a, *b))).collect();
            terms.push(Table { axes: vec![own.clone(), end], costs });
        }
        let traffic: f64 = self.graph.rates[self.instance].values().sum();
        let moved_bytes = self.graph.instances()[self.instance].state_bytes as f64 + traffic * RESENT_S;
        let move_cost = |to: &NodeId| {
            moved_bytes / PAYBACK_S
                * self.policy.cost_of(survey.round_trip_s(own.nodes[0], *to, false, around.view))
        };
        let move_costs: Vec<f64> = own.nodes.iter().map(move_cost).collect();
        terms.push(Table { axes: vec![own.clone()], costs: move_costs.clone() });

        let needs = self.graph.groups[self.branch.group].needs;
        let gathered_at = |(place, cost): (&NodeId, f64)| {
            around.view.get(*place)?.free.covers(needs).then(|| cost + move_cost(place))
        };
        let mut gathered: Vec<_> = places.iter().zip(pinned_costs).map(gathered_at).collect();

        let mut partial = shortlist.is_partial;
        for child in open.from_children.values() {
            present += child.present;
            partial |= child.partial;
            gathered =
                gathered.iter().zip(&child.gathered).map(|(own, below)| Some((*own)? + (*below)?)).collect();
            terms.push(child.best.clone());
        }
        let costs = Costs {
            round: self.memory.round.number,
            present,
            best: table::eliminate(&terms, &own)?,
            gathered,
            partial,
        };
        let gathering_move_costs = places.iter().map(|place| (*place, move_cost(place))).collect();
        Some(Solution { terms, move_costs, gathering_move_costs, costs, sent_at: None })
    }
}
