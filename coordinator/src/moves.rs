//! Whether a move is allowed, and what the reports say has become of it.

use garua_instance::InstanceId;
use garua_node::protocol::{MoveOrder, MoveOutcome};
use garua_record::suggest::{fix_for, quote};
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};

use crate::api::Rate;
use crate::nodes::{Node, Nodes};
use crate::refusal::Refusal;
use crate::run::Run;

/// The move in hand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Move {
    pub(crate) order: MoveOrder,
    pub(crate) from: PeerName,
    /// The host's boot when it began.
    pub(crate) from_boot: u64,
    /// `None` once the operation has failed for a node that is down. The move itself stays in hand, since
    /// that node may only be cut off, and the two may yet complete it.
    pub(crate) operation: Option<u64>,
    /// As the host last reported it.
    pub(crate) outcome: Option<MoveOutcome>,
    /// A rate set meanwhile, which may have come too late for the copy.
    pub(crate) rate: Option<Rate>,
    /// The host has taken the order from this process.
    #[serde(skip)]
    pub(crate) ordered: bool,
    /// The target has been asked for a report since the host was seen to have restarted.
    #[serde(skip)]
    pub(crate) target_asked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The host may not have the order.
    Order,
    Wait,
    /// The host is gone, and only the target can tell whether it got the instance.
    AskTarget,
    /// Nothing can be known until this node, which is down, is back.
    Stalled(PeerName),
    Ended(MoveEnd),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MoveEnd {
    /// With the state's bytes and the pause's microseconds, if the host lived to tell.
    Moved(Option<(u64, u64)>),
    Cancelled(String),
    Lost(String),
}

/// The node that `id` would leave for `to`. If that is `to` itself, there is nothing to do.
pub(crate) fn check(run: &Run, id: InstanceId, to: &str, nodes: &Nodes) -> Result<PeerName, Refusal> {
    let stage = run.outline().stage(id.stage);
    let name = &stage.name;
    let instance = run.instance(id).ok_or_else(|| {
        let (index, count) = (id.index, stage.instances);
        Refusal::not_found(format!("`{name}` has no instance {index}; it has {count}, numbered from 0"))
    })?;
    let target = nodes.get(to).ok_or_else(|| {
        let fix = fix_for(to, nodes.keys().map(|known| &**known));
        Refusal::invalid(format!("there is no node {}; {fix}", quote(to)))
    })?;
    if run.state.has_ended() {
        return Err(not_running(run));
    }
    let from = instance.location.node.clone();
    if let Some(stalled) = run.moving.as_ref().filter(|moving| moving.operation.is_none()) {
        let (what, from, to) =
            (run.outline().describe(stalled.order.instance), &stalled.from, &stalled.order.to);
        return Err(Refusal::conflict(format!(
            "the move of {what} is undecided until nodes `{from}` and `{to}` are both up"
        )));
    }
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
    if let Some(down) = [to, &*from].into_iter().find(|name| nodes.get(*name).is_some_and(Node::is_down)) {
        return Err(Refusal::conflict(format!("node `{down}` is down")));
    }
    if instance.is_gone(run.id, nodes) {
        return Err(Refusal::conflict(format!(
            "node `{from}` has restarted, and no longer has the instance"
        )));
    }
    let mut partners = run.neighbour_nodes(id).into_iter().chain([from.clone()]);
    let cannot_talk = |other: &PeerName| **other != *to && nodes.get(other).is_some_and(Node::dial_only);
    if let Some(other) = partners.find(cannot_talk).filter(|_| target.dial_only()) {
        let needed = if other == from { "the instance is now" } else { "a neighbour of the instance is" };
        return Err(Refusal::conflict(format!(
            "nodes `{to}` and `{other}`, where {needed}, both only dial out and so cannot talk to each other"
        )));
    }
    Ok(from)
}

pub(crate) fn not_running(run: &Run) -> Refusal {
    Refusal::conflict(format!("the plan `{}` is not running: its state is {}", run.name(), run.state))
}

pub(crate) fn verdict(run: &Run, moving: &Move, nodes: &Nodes) -> Verdict {
    let (host, target) = (nodes.get(&moving.from), nodes.get(&moving.order.to));
    let is_down = |node: Option<&Node>| node.is_none_or(Node::is_down);
    let host_restarted = host.is_some_and(|host| host.has_lost(run.id, moving.from_boot));
    let location = run.instance(moving.order.instance).map(|instance| &instance.location);
    let arrived = location.is_some_and(|location| location.step >= moving.order.step);
    match &moving.outcome {
        Some(MoveOutcome::Moved { state_bytes, pause_micros }) => {
            Verdict::Ended(MoveEnd::Moved(Some((*state_bytes, *pause_micros))))
        }
        Some(MoveOutcome::Cancelled(reason)) => Verdict::Ended(MoveEnd::Cancelled(reason.clone())),
        Some(MoveOutcome::Lost(reason)) => Verdict::Ended(MoveEnd::Lost(reason.clone())),
        _ if arrived && (host_restarted || is_down(host) || is_down(target)) => {
            Verdict::Ended(MoveEnd::Moved(None))
        }
        _ if arrived => Verdict::Wait,
        _ if host_restarted && (moving.target_asked || is_down(target)) => {
            Verdict::Ended(MoveEnd::Cancelled(format!("node `{}` restarted", moving.from)))
        }
        _ if host_restarted => Verdict::AskTarget,
        _ if is_down(host) => Verdict::Stalled(moving.from.clone()),
        Some(MoveOutcome::HandingOver) if is_down(target) => Verdict::Stalled(moving.order.to.clone()),
        None if !moving.ordered && host.is_some_and(|host| host.heard.is_some()) => Verdict::Order,
        _ => Verdict::Wait,
    }
}

#[cfg(test)]
mod tests {
    use garua_instance::Phase;

    use super::*;
    use crate::api::{NodeStatus, PlanState};
    use crate::samples::{self, begin_move, id, nodes, report, restart, set_status};

    fn refusal(run: &Run, stage: u32, to: &str, nodes: &Nodes) -> String {
        let problem = check(run, id(stage), to, nodes).unwrap_err().0;
        format!("{} {}", problem.status, problem.detail)
    }

    fn judge(run: &Run, nodes: &Nodes) -> Verdict {
        verdict(run, run.moving.as_ref().unwrap(), nodes)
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
    fn a_dial_only_target_must_reach_the_host_and_the_neighbours() {
        let (nodes, run) = (nodes(), samples::run("xaa"));
        assert!(refusal(&run, 0, "y", &nodes).contains("where the instance is now"));
        assert!(refusal(&run, 1, "y", &nodes).contains("where a neighbour"));
        assert!(check(&run, id(1), "x", &nodes).is_ok() && check(&run, id(2), "y", &nodes).is_ok());
    }

    #[test]
    fn a_move_is_ordered_and_ends_as_its_host_says() {
        let (nodes, mut run) = (nodes(), samples::run("ab"));
        begin_move(&mut run, 1, "c");
        assert_eq!(judge(&run, &nodes), Verdict::Order);
        report(&mut run, "c", 1, 1, Phase::Running);
        assert_eq!(judge(&run, &nodes), Verdict::Wait);
        run.moving.as_mut().unwrap().outcome = Some(MoveOutcome::Moved { state_bytes: 5, pause_micros: 6 });
        assert_eq!(judge(&run, &nodes), Verdict::Ended(MoveEnd::Moved(Some((5, 6)))));
    }

    #[test]
    fn when_the_host_restarts_the_target_decides() {
        let (mut nodes, mut run) = (nodes(), samples::run("ab"));
        begin_move(&mut run, 1, "c");
        restart(&mut nodes, "b");
        assert_eq!(judge(&run, &nodes), Verdict::AskTarget);
        run.moving.as_mut().unwrap().target_asked = true;
        assert_eq!(judge(&run, &nodes), Verdict::Ended(MoveEnd::Cancelled("node `b` restarted".into())));
        report(&mut run, "c", 1, 1, Phase::Running);
        assert_eq!(judge(&run, &nodes), Verdict::Ended(MoveEnd::Moved(None)));
    }

    #[test]
    fn a_move_stalls_on_a_down_node_and_holds_back_the_next() {
        for down in ["b", "c"] {
            let (mut nodes, mut run) = (nodes(), samples::run("ab"));
            begin_move(&mut run, 1, "c");
            run.moving.as_mut().unwrap().outcome = Some(MoveOutcome::HandingOver);
            set_status(&mut nodes, down, NodeStatus::Down);
            assert_eq!(judge(&run, &nodes), Verdict::Stalled(down.into()));
            assert_eq!(run.assess(&nodes).0, PlanState::Degraded);
            run.moving.as_mut().unwrap().operation = None;
            assert!(refusal(&run, 0, "x", &nodes).contains("undecided"));
        }
    }
}
