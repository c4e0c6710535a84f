//! The changes that a run goes through, and the next step that its driver has to take. Nothing here waits.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use garua_instance::InstanceId;
use garua_node::protocol::Deployment;
use garua_record::time::now;
use garua_region::{MoveOrder, MoveOutcome};
use garua_transport::PeerName;
use serde_json::{Value, json};

use crate::api::{Migrate, Operation, OperationKind, OperationState, PlanState};
use crate::events::{About, Events};
use crate::health;
use crate::moves::{self, Move};
use crate::nodes::{Node, Nodes};
use crate::operations::Operations;
use crate::refusal::Refusal;
use crate::run::Run;
use crate::store::{Shelf, Store};

/// The most moves of one plan that wait for their turn.
const MAX_QUEUED_MOVES: usize = 128;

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
    End(PlanState, Option<String>),
}

impl RunMut<'_> {
    pub(crate) fn save(&self) {
        self.store.put(Shelf::Runs, self.run.name(), self.run);
    }

    pub(crate) fn next_step(&mut self, now: Instant) -> Step {
        self.record_incidents();
        if !self.run.unconfirmed {
            self.find_nodes_that_lack_it();
            self.review_terms(now);
        }
        self.advance_moves();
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

    fn advance_moves(&mut self) {
        if let Some(outcome) =
            self.run.moving.as_ref().and_then(|moving| moves::outcome(self.run, moving, self.nodes))
        {
            self.end_move(outcome);
        }
        // Just after the coordinator's start, a move would fail for a node that is about to reconnect.
        let is_ready = self.run.state != PlanState::Starting && !self.nodes.values().any(|node| node.awaited);
        while is_ready && self.run.moving.is_none() {
            let Some(operation) = self.run.queue.pop_front() else { break };
            if let Err(refusal) = self.begin_move(operation) {
                self.operations.fail(operation, &refusal.0.detail);
            }
            self.save();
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
        let in_hand = self.run.moving.take().map(|moving| moving.order.id);
        for operation in in_hand.into_iter().chain(std::mem::take(&mut self.run.queue)) {
            self.operations.fail(operation, &format!("the plan {state} first"));
        }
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

    pub(crate) fn request_move(&mut self, stage: &str, request: Migrate) -> Result<Operation, Refusal> {
        let id = InstanceId { stage: self.run.outline().find(stage)?, index: request.instance };
        let from = moves::check(self.run, id, &request.to, self.nodes)?;
        if self.run.queue.len() >= MAX_QUEUED_MOVES {
            return Err(Refusal::conflict(format!(
                "the plan has its limit of {MAX_QUEUED_MOVES} moves waiting; try again when some are done"
            )));
        }
        let is_done = *from == *request.to && self.run.moving.is_none() && self.run.queue.is_empty();
        let state = if is_done { OperationState::Done } else { OperationState::Queued };
        let operation = Operation {
            plan: Some(self.run.name().to_owned()),
            stage: Some(stage.to_owned()),
            instance: Some(id.index),
            from: Some(from.to_string()),
            to: Some(request.to),
            state_bytes: is_done.then_some(0),
            pause_ms: is_done.then_some(0.0),
            ..Operation::new(self.operations.next_id(), OperationKind::Migrate, state)
        };
        self.operations.add(operation.clone());
        if !is_done {
            self.run.queue.push_back(operation.id);
            self.save();
            self.run.live.wake.notify_one();
        }
        Ok(operation)
    }

    fn begin_move(&mut self, operation: u64) -> Result<(), Refusal> {
        let asked = self.operations.get(operation).filter(|asked| !asked.state.has_ended());
        let Some(Operation { stage: Some(stage), instance: Some(index), to: Some(to), .. }) = asked else {
            return Ok(());
        };
        let instance = InstanceId { stage: self.run.outline().find(stage)?, index: *index };
        let to: PeerName = to.as_str().into();
        let from = moves::check(self.run, instance, &to, self.nodes)?;
        self.operations.update(operation, |asked| asked.from = Some(from.to_string()));
        if from == to {
            self.complete(operation, Some((0, 0)));
            return Ok(());
        }
        self.operations.update(operation, |asked| asked.state = OperationState::Running);
        let moving = Move { order: MoveOrder { id: operation, instance, to }, from, withdrawn: None };
        self.record_move("move-started", &moving, "began", json!({}));
        self.run.moving = Some(moving);
        self.run.revise(self.nodes);
        Ok(())
    }

    fn end_move(&mut self, outcome: MoveOutcome) {
        let Some(moving) = self.run.moving.take() else { return };
        match outcome {
            MoveOutcome::Moved(figures) => {
                let (bytes, pause_ms) = figures.map(|(bytes, micros)| (bytes, micros as f64 / 1e3)).unzip();
                let told =
                    bytes.zip(pause_ms).map(|(bytes, ms)| format!(": {bytes} bytes, paused for {ms:.1} ms"));
                let details = json!({ "state_bytes": bytes, "pause_ms": pause_ms });
                self.record_move(
                    "move-done",
                    &moving,
                    &format!("is done{}", told.unwrap_or_default()),
                    details,
                );
                self.complete(moving.order.id, figures);
            }
            MoveOutcome::Cancelled(reason) => {
                let (state, reason) = match &moving.withdrawn {
                    Some(withdrawn) => (OperationState::Cancelled, withdrawn.reason.clone()),
                    None => (OperationState::Failed, reason),
                };
                self.record_move(
                    "move-cancelled",
                    &moving,
                    &format!("was cancelled: {reason}"),
                    json!({ "reason": reason }),
                );
                self.operations.end(moving.order.id, state, Some(reason));
            }
        }
        self.run.revise(self.nodes);
        self.save();
    }

    fn complete(&mut self, operation: u64, figures: Option<(u64, u64)>) {
        self.operations.update(operation, |operation| {
            operation.state = OperationState::Done;
            operation.state_bytes = figures.map(|(bytes, _)| bytes);
            operation.pause_ms = figures.map(|(_, micros)| micros as f64 / 1e3);
        });
    }

    fn record_move(&mut self, kind: &str, moving: &Move, what_happened: &str, more: Value) {
        let (Move { from, order: MoveOrder { instance, to, .. }, .. }, outline) =
            (moving, self.run.outline());
        let mut details = json!({
            "operation": moving.order.id,
            "stage": outline.stage(instance.stage).name,
            "instance": instance.index,
            "from": from,
            "to": to,
        });
        if let (Value::Object(details), Value::Object(more)) = (&mut details, more) {
            details.extend(more);
        }
        let message =
            format!("the move of {} from `{from}` to `{to}` {what_happened}", outline.describe(*instance));
        self.events.record(kind, About { plan: Some(self.run.name()), node: Some(to) }, &message, details);
    }
}
