//! Whether a move is allowed, ordering it, and what the reports say has become of it.

use std::time::Duration;

use garua_instance::InstanceId;
use garua_node::protocol::Step;
use garua_region::{Condition, MoveOrder, MoveOutcome};
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{Migrate, Operation, OperationKind, OperationState, PlanState};
use crate::events::{About, Events};
use crate::nodes::{Node, Nodes, unknown};
use crate::refusal::Refusal;
use crate::run::Run;
use crate::run::cancel::Withdrawal;
use crate::run::crew;
use crate::run::queue::Request;
use crate::run::steps::RunMut;

/// The move in hand. The region's leader carries it out, and its order has the id of its operation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Move {
    pub(crate) order: MoveOrder,
    pub(crate) from: PeerName,
    pub(crate) withdrawn: Option<Withdrawal>,
}

/// The node that `id` would leave for `to`. If that is `to` itself, there is nothing to do.
pub(crate) fn check(run: &Run, id: InstanceId, to: &str, nodes: &Nodes) -> Result<PeerName, Refusal> {
    let stage = run.outline().stage(id.stage);
    let name = &stage.name;
    let instance = run.instance(id).ok_or_else(|| no_instance(name, id.index, stage.instances))?;
    let target = nodes.get(to).ok_or_else(|| Refusal::invalid(unknown(to, nodes)))?;
    if run.has_ended() || run.state == PlanState::Failed {
        return Err(not_running(run));
    }
    let from = instance.location.node.clone();
    if *from == *to {
        return Ok(from);
    }
    if let Some(reason) = &stage.tied {
        return Err(Refusal::invalid(format!("`{name}` cannot move, because {reason}")));
    }
    if let Some(place) = stage.place.as_ref().filter(|place| !target.satisfies(to, Some(place))) {
        return Err(Refusal::invalid(format!(
            "the `place` of `{name}` asks for {place}, which node `{to}` does not satisfy"
        )));
    }
    if !crew::is_welcome(run, stage, target) {
        return Err(Refusal::invalid(format!("node `{to}` refuses other sites' work, such as `{name}`")));
    }
    let term = &run.regions[stage.region].term;
    if let Some(down) =
        [to, &*from, &*term.leader].into_iter().find(|name| nodes.get(*name).is_some_and(Node::is_down))
    {
        return Err(Refusal::conflict(format!("node `{down}` is down")));
    }
    if target.is_draining() {
        return Err(Refusal::conflict(format!("node `{to}` is draining")));
    }
    if let Some(lack) = target.lack_of_room(instance.status.state_bytes) {
        return Err(Refusal::conflict(format!("node `{to}` is full: {lack}")));
    }
    if let Some(lack) = target.lack_of(stage.needs) {
        return Err(Refusal::conflict(format!("node `{to}` does not meet the `needs` of `{name}`: {lack}")));
    }
    Ok(from)
}

pub(crate) fn no_instance(stage: &str, index: u32, count: u32) -> Refusal {
    Refusal::not_found(format!("`{stage}` has no instance {index}; it has {count}, numbered from 0"))
}

pub(crate) fn not_running(run: &Run) -> Refusal {
    Refusal::conflict(format!("the plan `{}` is not running: its state is {}", run.name(), run.state))
}

/// `None` while it is under way.
fn outcome(run: &Run, moving: &Move, nodes: &Nodes) -> Option<MoveOutcome> {
    let region = run.outline().region_of(moving.order.instance);
    let leader = &run.regions[region].term.leader;
    match run.lead(region).and_then(|lead| lead.last_move.as_ref()) {
        Some((id, outcome)) if *id == moving.order.id => Some(outcome.clone()),
        _ if nodes.get(leader).is_none_or(Node::is_down) => Some(MoveOutcome::Cancelled(format!(
            "node `{leader}`, which leads the move, is down; see the plan for where the instance is"
        ))),
        _ if run.state == PlanState::Failed => {
            Some(MoveOutcome::Cancelled("the plan failed first".to_owned()))
        }
        _ => outcome_of_withdrawal(run, moving, region),
    }
}

/// A leader that never began the move has no outcome to tell. It will not begin one whose withdrawal it has seen.
fn outcome_of_withdrawal(run: &Run, moving: &Move, region: usize) -> Option<MoveOutcome> {
    let (withdrawn, lead) = (moving.withdrawn.as_ref()?, run.lead(region)?);
    let has_seen = *run.live.revisions.get(&run.regions[region].term.leader)? >= withdrawn.revision;
    // An earlier leader may have carried it out.
    let has_moved = run.instance(moving.order.instance)?.location.node == moving.order.to;
    (has_seen && !lead.is_moving && lead.condition != Condition::Starting).then(|| match has_moved {
        true => MoveOutcome::Moved(None),
        false => MoveOutcome::Cancelled(withdrawn.reason.clone()),
    })
}

impl RunMut<'_> {
    pub(crate) fn request_move(&mut self, stage: &str, request: Migrate) -> Result<Operation, Refusal> {
        let id = InstanceId { stage: self.run.outline().find(stage)?, index: request.instance };
        let from = check(self.run, id, &request.to, self.nodes)?;
        let is_done = *from == *request.to && self.run.operations().next().is_none();
        let operation = Operation {
            stage: Some(stage.to_owned()),
            instance: Some(id.index),
            from: Some(from.to_string()),
            to: Some(request.to.clone()),
            state_bytes: is_done.then_some(0),
            pause_ms: is_done.then_some(0.0),
            ..self.new_operation(OperationKind::Migrate)
        };
        let request = Request::Move { instance: id, to: request.to.into(), is_forced: request.force };
        self.enqueue(operation, Some(request).filter(|_| !is_done))
    }

    pub(crate) fn begin_move(&mut self, order: MoveOrder) -> Result<(), Refusal> {
        if self.run.outline().find_number(order.instance.stage).is_none() {
            return Err(Refusal::conflict("a change has removed or replaced its stage"));
        }
        let from = check(self.run, order.instance, &order.to, self.nodes)?;
        self.operations.update(order.id, |asked| asked.from = Some(from.to_string()));
        if from == order.to {
            self.complete(order.id, Some((0, 0)));
            return Ok(());
        }
        self.operations.update(order.id, |asked| asked.state = OperationState::Running);
        let moving = Move { order, from, withdrawn: None };
        self.record_move(&moving, None);
        self.run.moving = Some(moving);
        self.run.revise(self.nodes);
        Ok(())
    }

    pub(crate) fn advance_move(&mut self) {
        let Some(moving) = &self.run.moving else { return };
        let lead = self.run.lead(self.run.outline().region_of(moving.order.instance));
        match (outcome(self.run, moving, self.nodes), lead.filter(|lead| lead.is_moving)) {
            (Some(outcome), _) => self.end_move(outcome),
            (None, Some(lead)) => self.operations.note_progress(moving.order.id, lead.copying),
            (None, None) => {}
        }
    }

    fn end_move(&mut self, outcome: MoveOutcome) {
        let Some(moving) = self.run.moving.take() else { return };
        let (state, outcome) = match (outcome, &moving.withdrawn) {
            (MoveOutcome::Cancelled(_), Some(withdrawn)) => {
                (OperationState::Cancelled, MoveOutcome::Cancelled(withdrawn.reason.clone()))
            }
            (outcome, _) => (OperationState::Failed, outcome),
        };
        self.record_move(&moving, Some(&outcome));
        match outcome {
            MoveOutcome::Moved(figures) => {
                self.complete(moving.order.id, figures);
                let reason = format!(
                    "it was moved there from node `{}` by operation {}",
                    moving.from, moving.order.id
                );
                self.run.give_reasons([(moving.order.instance, reason)].into());
            }
            MoveOutcome::Cancelled(reason) => self.operations.end(moving.order.id, state, Some(reason)),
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

    fn record_move(&mut self, Move { from, order, .. }: &Move, outcome: Option<&MoveOutcome>) {
        let step = Step { instance: order.instance, from: from.clone(), to: order.to.clone() };
        tell_of_move(self.run, self.events, (&step, Duration::ZERO), Some(order.id), outcome);
    }
}

/// Without an outcome it has begun. A leader's own move has no operation.
pub(crate) fn tell_of_move(
    run: &Run,
    events: &mut Events,
    (step, age): (&Step, Duration),
    operation: Option<u64>,
    outcome: Option<&MoveOutcome>,
) {
    let (Step { instance, from, to }, outline) = (step, run.outline());
    let mut details = json!({
        "operation": operation,
        "stage": outline.stage(instance.stage).name,
        "instance": instance.index,
        "from": from,
        "to": to,
    });
    let (kind, what_happened) = match outcome {
        None => ("move-started", "began".to_owned()),
        Some(MoveOutcome::Moved(figures)) => {
            let (bytes, pause_ms) = figures.map(|(bytes, micros)| (bytes, micros as f64 / 1e3)).unzip();
            (details["state_bytes"], details["pause_ms"]) = (json!(bytes), json!(pause_ms));
            let told =
                bytes.zip(pause_ms).map(|(bytes, ms)| format!(": {bytes} bytes, paused for {ms:.1} ms"));
            ("move-done", format!("is done{}", told.unwrap_or_default()))
        }
        Some(MoveOutcome::Cancelled(reason)) => {
            details["reason"] = json!(reason);
            ("move-cancelled", format!("was cancelled: {reason}"))
        }
    };
    let message =
        format!("the move of {} from `{from}` to `{to}` {what_happened}", outline.describe(*instance));
    events.record_past(age, kind, About { plan: Some(run.name()), node: Some(to) }, &message, details);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::NodeStatus;
    use crate::samples::{self, begin_move, id, lead, nodes, set_status};

    fn refusal(run: &Run, stage: u32, to: &str, nodes: &Nodes) -> String {
        let problem = check(run, id(stage), to, nodes).unwrap_err().0;
        format!("{} {}", problem.status, problem.detail)
    }

    fn judge(run: &Run, nodes: &Nodes) -> Option<MoveOutcome> {
        outcome(run, run.moving.as_ref().unwrap(), nodes)
    }

    #[test]
    fn a_move_needs_both_nodes_and_a_running_plan() {
        let (mut nodes, mut run) = (nodes(), samples::run("abb"));
        assert_eq!(&*check(&run, id(1), "c", &nodes).unwrap(), "b");
        set_status(&mut nodes, "a", NodeStatus::Down);
        assert_eq!(refusal(&run, 1, "a", &nodes), "409 node `a` is down");
        assert_eq!(refusal(&run, 0, "c", &nodes), "409 node `a` is down");
        run.state = PlanState::Failed;
        assert!(refusal(&run, 1, "b", &nodes).starts_with("409 the plan `p` is not running"));
    }

    #[test]
    fn a_target_may_only_dial_out_but_not_refuse_the_work() {
        let (mut nodes, run) = (nodes(), samples::run("xaa"));
        assert!((0..3).all(|stage| check(&run, id(stage), "y", &nodes).is_ok()));
        nodes.get_mut("y").unwrap().info.terms.refuses.insert(garua_node::protocol::Favour::Work);
        assert!(refusal(&run, 1, "y", &nodes).starts_with("422 node `y` refuses other sites' work"));
    }

    #[test]
    fn a_withdrawn_move_ends_once_the_leader_knows_and_has_none_in_hand() {
        let (nodes, mut run) = (nodes(), samples::run("ab"));
        begin_move(&mut run, 1, "c");
        run.moving.as_mut().unwrap().withdrawn = Some(Withdrawal { revision: 9, reason: "why".into() });
        assert_eq!(run.deployment().charter.upcoming, None);
        let mut after = |revision, is_moving| {
            lead(&mut run, |lead| lead.is_moving = is_moving);
            run.live.revisions.insert("a".into(), revision);
            judge(&run, &nodes)
        };
        assert_eq!([after(8, false), after(9, true)], [None, None]);
        assert_eq!(after(9, false), Some(MoveOutcome::Cancelled("why".into())));
    }

    #[test]
    fn a_move_ends_as_the_leader_says_or_with_the_leader() {
        let (mut nodes, mut run) = (nodes(), samples::run("ab"));
        begin_move(&mut run, 1, "c");
        lead(&mut run, |lead| lead.last_move = Some((0, MoveOutcome::Moved(None))));
        assert_eq!(judge(&run, &nodes), None);
        set_status(&mut nodes, "a", NodeStatus::Down);
        assert!(matches!(judge(&run, &nodes), Some(MoveOutcome::Cancelled(_))));
        lead(&mut run, |lead| lead.last_move = Some((1, MoveOutcome::Moved(Some((5, 6))))));
        assert_eq!(judge(&run, &nodes), Some(MoveOutcome::Moved(Some((5, 6)))));
    }
}
