//! The changes that a run goes through, and the next step that its driver has to take. Nothing here waits.

use std::collections::BTreeSet;

use garua_instance::{InstanceId, Phase};
use garua_node::protocol::{Location, MoveOrder};
use garua_record::time::now;
use garua_transport::PeerName;
use serde_json::{Value, json};

use crate::api::{Migrate, Operation, OperationKind, OperationState, PlanState};
use crate::events::{About, Events};
use crate::moves::{self, Move, MoveEnd, Verdict};
use crate::nodes::{Node, Nodes};
use crate::operations::Operations;
use crate::refusal::Refusal;
use crate::run::{Instance, Run};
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
    /// Start the run on these nodes, or find out whether they have the instances placed on them.
    Prompt(BTreeSet<PeerName>),
    Order(Move),
    AskTarget(PeerName),
    EndMove(MoveEnd),
    End(PlanState, Option<String>),
}

impl RunMut<'_> {
    pub(crate) fn save(&self) {
        self.store.put(Shelf::Runs, self.run.name(), self.run);
    }

    pub(crate) fn next_step(&mut self) -> Step {
        if let Some((state, reason)) = self.settle_state() {
            return Step::End(state, reason);
        }
        let is_unsure =
            |instance: &Instance| instance.boot.is_none() || instance.status.phase == Phase::Starting;
        let mut unsure = self.run.nodes_where(is_unsure);
        unsure.retain(|name| self.nodes.get(name).is_some_and(Node::is_up));
        if self.run.moving.is_none() && !self.run.unconfirmed && !unsure.is_empty() {
            return Step::Prompt(unsure);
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
        let Some(moving) = self.run.moving.clone() else { return Step::Wait };
        match moves::verdict(self.run, &moving, self.nodes) {
            Verdict::Wait => Step::Wait,
            Verdict::Order => Step::Order(moving),
            Verdict::AskTarget => Step::AskTarget(moving.order.to),
            Verdict::Ended(end) => Step::EndMove(end),
            Verdict::Stalled(node) => {
                self.give_up_waiting(&moving, &node);
                Step::Wait
            }
        }
    }

    /// Brings the state up to date, unless the run is to end: that takes its driver, and is given instead.
    pub(crate) fn settle_state(&mut self) -> Option<(PlanState, Option<String>)> {
        let (state, reason) = self.run.assess(self.nodes);
        if state.has_ended() {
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
        let in_hand = self.run.moving.take().and_then(|moving| moving.operation);
        for operation in in_hand.into_iter().chain(std::mem::take(&mut self.run.queue)) {
            self.operations.fail(operation, &format!("the plan {state} first"));
        }
        self.run.ended_at = Some(now());
        self.enter(state, reason);
        self.run.wake.notify_one();
        self.holders()
    }

    /// The nodes that know the run or should, as far as they can be reached.
    pub(crate) fn holders(&self) -> BTreeSet<PeerName> {
        let reports_it =
            |node: &Node| node.heard.as_ref().is_some_and(|heard| heard.runs.contains(&self.run.id));
        let holders =
            self.nodes.iter().filter(|(name, node)| self.run.peers.contains_key(*name) || reports_it(node));
        holders.filter(|(_, node)| !node.is_down()).map(|(name, _)| name.clone()).collect()
    }

    /// `node` has made a report since these instances were placed on it. Any that it left out is gone.
    pub(crate) fn expect_reported(&mut self, node: &PeerName, expected: &[InstanceId]) {
        let boot = self.nodes.get(node).and_then(|node| node.heard.as_ref()).map(|heard| heard.boot);
        for &id in expected {
            let what = self.run.outline().describe(id);
            let missing =
                self.run.instance_mut(id).filter(|it| it.boot.is_none() && it.location.node == *node);
            match missing {
                Some(instance) if instance.is_finished() => instance.boot = boot,
                Some(_) => self.run.loss = Some(format!("node `{node}` restarted, and lost {what}")),
                None => {}
            }
        }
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
        let operation = Operation {
            id: self.operations.next_id(),
            kind: OperationKind::Migrate,
            plan: self.run.name().to_owned(),
            stage: stage.to_owned(),
            instance: id.index,
            from: from.to_string(),
            to: request.to,
            state: if is_done { OperationState::Done } else { OperationState::Queued },
            error: None,
            state_bytes: is_done.then_some(0),
            pause_ms: is_done.then_some(0.0),
        };
        self.operations.add(operation.clone());
        if !is_done {
            self.run.queue.push_back(operation.id);
            self.save();
            self.run.wake.notify_one();
        }
        Ok(operation)
    }

    fn begin_move(&mut self, operation: u64) -> Result<(), Refusal> {
        let Some(asked) = self.operations.get(operation).filter(|asked| !asked.state.has_ended()) else {
            return Ok(());
        };
        let instance = InstanceId { stage: self.run.outline().find(&asked.stage)?, index: asked.instance };
        let to: PeerName = asked.to.as_str().into();
        let from = moves::check(self.run, instance, &to, self.nodes)?;
        self.operations.update(operation, |asked| asked.from = from.to_string());
        if from == to {
            self.complete(operation, Some((0, 0)));
            return Ok(());
        }
        let from_boot = (self.run.instance(instance).and_then(|instance| instance.boot))
            .ok_or_else(|| Refusal::conflict(format!("node `{from}` has not reported the instance yet")))?;
        self.operations.update(operation, |asked| asked.state = OperationState::Running);
        self.run.last_step += 1;
        let order = MoveOrder { instance, to, step: self.run.last_step };
        let operation = Some(operation);
        let moving = Move {
            order,
            from,
            from_boot,
            operation,
            outcome: None,
            rate: None,
            ordered: false,
            target_asked: false,
        };
        self.record_move("move-started", &moving, "began", json!({}));
        self.run.moving = Some(moving);
        self.run.revise(self.nodes);
        Ok(())
    }

    pub(crate) fn end_move(&mut self, end: MoveEnd) {
        let Some(moving) = self.run.moving.take() else { return };
        let MoveOrder { instance: id, to, step } = moving.order.clone();
        match end {
            MoveEnd::Moved(figures) => {
                if let Some(instance) = self.run.instance_mut(id).filter(|it| it.location.step < step) {
                    (instance.location, instance.boot) = (Location { node: to, step }, None);
                }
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
                moving.operation.inspect(|operation| self.complete(*operation, figures));
            }
            MoveEnd::Cancelled(reason) => {
                self.fail_move("move-cancelled", &moving, &format!("was cancelled: {reason}"), &reason);
            }
            MoveEnd::Lost(reason) => {
                self.fail_move("move-failed", &moving, &format!("lost it: {reason}"), &reason);
                let what = self.run.outline().describe(id);
                self.run.loss = Some(format!("{what} was lost on its way to node `{to}`: {reason}"));
            }
        }
        self.run.revise(self.nodes);
        self.save();
    }

    fn give_up_waiting(&mut self, moving: &Move, node: &PeerName) {
        if moving.operation.is_none() {
            return;
        }
        let reason =
            format!("node `{node}` is down, and where the instance is will be known when it is back");
        self.fail_move("move-failed", moving, &format!("is undecided: {reason}"), &reason);
        self.run.moving = Some(Move { operation: None, ..moving.clone() });
        for operation in std::mem::take(&mut self.run.queue) {
            self.operations
                .fail(operation, &format!("an earlier move is undecided, since node `{node}` is down"));
        }
        self.save();
        // A failure that was held back for the move can be told now.
        self.run.wake.notify_one();
    }

    fn complete(&mut self, operation: u64, figures: Option<(u64, u64)>) {
        self.operations.update(operation, |operation| {
            operation.state = OperationState::Done;
            operation.state_bytes = figures.map(|(bytes, _)| bytes);
            operation.pause_ms = figures.map(|(_, micros)| micros as f64 / 1e3);
        });
    }

    fn fail_move(&mut self, kind: &str, moving: &Move, what_happened: &str, reason: &str) {
        self.record_move(kind, moving, what_happened, json!({ "reason": reason }));
        moving.operation.inspect(|operation| self.operations.fail(*operation, reason));
    }

    fn record_move(&mut self, kind: &str, moving: &Move, what_happened: &str, more: Value) {
        let (Move { from, order: MoveOrder { instance, to, .. }, .. }, outline) =
            (moving, self.run.outline());
        let mut details = json!({
            "operation": moving.operation,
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
