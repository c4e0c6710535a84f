//! The changes that a run goes through, and the next step that its driver has to take. Nothing here waits.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use garua_node::protocol::Deployment;
use garua_record::time::now;
use garua_transport::PeerName;
use serde_json::json;

use crate::api::PlanState;
use crate::events::{About, Events};
use crate::nodes::{Node, Nodes};
use crate::operations::Operations;
use crate::run::Run;
use crate::run::health;
use crate::run::queue::Queued;
use crate::store::{Shelf, Store};

/// A run, with what its changes touch.
pub(crate) struct RunMut<'a> {
    pub(crate) run: &'a mut Run,
    pub(crate) nodes: &'a Nodes,
    pub(crate) operations: &'a mut Operations,
    pub(crate) events: &'a mut Events,
    pub(crate) store: &'a Store,
}

pub(crate) enum Step {
    /// Nothing is to be done until something changes.
    Wait,
    /// Save the deployment, and then send it.
    Publish,
    /// Give the run to nodes that lack it.
    Offer(Vec<PeerName>, Arc<Deployment>),
    /// Make the next edition for the operation at the head of the queue.
    Draft(Queued),
    /// Fetch the editions of a node that is ahead.
    CatchUp(PeerName),
    End(PlanState, Option<String>),
}

impl RunMut<'_> {
    pub(crate) fn save(&self) {
        self.store.put(Shelf::Runs, self.run.name(), self.run);
    }

    /// Follows a change to its deployment from outside its driver, which then publishes that.
    pub(crate) fn announce(&mut self) {
        self.run.revise(self.nodes);
        self.save();
        self.run.live.wake.notify_one();
    }

    pub(crate) fn next_step(&mut self, now: Instant) -> Step {
        if let Some(node) = self.run.live.ahead.clone() {
            let is_fetching = std::mem::replace(&mut self.run.live.is_drafting, true);
            return if is_fetching { Step::Wait } else { Step::CatchUp(node) };
        }
        self.record_incidents();
        if !self.run.unconfirmed {
            self.find_nodes_that_lack_it();
            self.review_terms(now);
        }
        if let Some(queued) = self.advance_operations() {
            return Step::Draft(queued);
        }
        self.herd_strays(now);
        self.adapt(now);
        self.follow_leaders();
        self.tend_standbys();
        if let Some((state, reason)) = self.settle_state() {
            return Step::End(state, reason);
        }
        match self.run.live.published.clone().filter(|published| published.revision == self.run.revision) {
            None => Step::Publish,
            Some(published) => match self.due_offers(now) {
                nodes if nodes.is_empty() => Step::Wait,
                nodes => Step::Offer(nodes, published),
            },
        }
    }

    /// Brings the state up to date, unless the run is to end: that takes its driver, and is given instead.
    pub(crate) fn settle_state(&mut self) -> Option<(PlanState, Option<String>)> {
        if let Some(reason) = &self.run.live.ended_unseen {
            return Some((PlanState::Failed, Some(reason.clone())));
        }
        let (state, reason) = health::assess(self.run, self.nodes);
        if state == PlanState::Finished {
            return Some((state, reason));
        }
        if (state, &reason) != (self.run.state, &self.run.reason) {
            self.enter(state, reason);
        }
        None
    }

    fn enter(&mut self, state: PlanState, reason: Option<String>) {
        if matches!(state, PlanState::Running | PlanState::Finished) {
            self.run.started_at.get_or_insert_with(now);
        }
        let verb = if matches!(state, PlanState::Finished | PlanState::Failed) { "has" } else { "is" };
        let because = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let message = format!("plan `{}` {verb} {state}{because}", self.run.name());
        let details = json!({ "run": self.run.id, "reason": reason });
        self.events.record(&format!("plan-{state}"), About::plan(self.run.name()), &message, details);
        (self.run.state, self.run.reason) = (state, reason);
        self.save();
    }

    /// Gives the nodes on which it has to be stopped.
    pub(crate) fn end(&mut self, state: PlanState, reason: Option<String>) -> BTreeSet<PeerName> {
        let cause = format!("the plan {state} first");
        self.run.operations().for_each(|operation| self.operations.fail(operation, &cause));
        self.run.moving = None;
        self.run.queue.clear();
        self.leave_change(false);
        self.run.ended_at = Some(now());
        self.enter(state, reason);
        self.run.live.wake.notify_one();
        self.crew()
    }

    /// The nodes that know the run or should, as far as they can be reached.
    pub(crate) fn crew(&self) -> BTreeSet<PeerName> {
        let knows_it = |name: &PeerName, node: &Node| {
            self.run.peers.contains_key(name) || node.has_run(self.run.id) == Some(true)
        };
        self.nodes
            .iter()
            .filter(|(name, node)| knows_it(name, node) && !node.is_down())
            .map(|(name, _)| name.clone())
            .collect()
    }
}
