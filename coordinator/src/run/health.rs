//! The state that a run's reports add up to.

use std::collections::BTreeSet;

use garua_instance::{InstanceId, OVER_MEMORY, Phase};
use garua_record::time::{SECOND, now};
use garua_region::Condition;
use garua_transport::PeerName;

use crate::api::PlanState;
use crate::nodes::Nodes;
use crate::run::Run;

/// A plan counts as failed once a region has failed this often in a row, which takes about three seconds.
const FAILURES_TO_FAIL: u32 = 6;

const BLOCKING_AFTER: i64 = 3 * SECOND;

/// With the reason. It finishes only between operations.
pub(crate) fn assess(run: &Run, nodes: &Nodes) -> (PlanState, Option<String>) {
    if run.operation_in_hand().is_none() && run.used_regions().all(|(_, region)| region.is_finished) {
        return (PlanState::Finished, None);
    }
    let is_up = |name: &PeerName| nodes.get(name).is_some_and(|node| !node.is_troubled());
    let led = || run.used_regions().filter(|(_, region)| is_up(&region.term.leader)).map(|(at, _)| at);
    let conditions = || led().filter_map(|at| Some((at, &run.lead(at)?.condition)));
    let failing = conditions().filter_map(|(_, condition)| match condition {
        Condition::Failing { cause, times, .. } => Some((*times, cause)),
        _ => None,
    });
    if let Some((times, cause)) = failing.max() {
        return (
            if times >= FAILURES_TO_FAIL { PlanState::Failed } else { PlanState::Degraded },
            Some(cause.clone()),
        );
    }
    let needed = needed_nodes(run);
    let troubles: Vec<String> = (needed.iter())
        .filter_map(|name| match nodes.get(name) {
            Some(node) => node.is_troubled().then(|| format!("node `{name}` is {}", node.status)),
            None => Some(format!("node `{name}` was removed")),
        })
        .collect();
    let is_being_added = |region| run.definition.outline.stages_of(region).next().is_none();
    let mut waits = conditions().filter_map(|(at, condition)| match condition {
        Condition::Waiting(cause) => Some(cause.clone()),
        Condition::Starting if run.started_at.is_some() && troubles.is_empty() && !is_being_added(at) => {
            Some(format!("{} is being restored", run.outline().describe_region(at)))
        }
        _ => None,
    });
    let names_no_trouble =
        |cause: &String| needed.iter().all(|name| is_up(name) || !cause.contains(&format!("`{name}`")));
    let waiting = waits.find(names_no_trouble);
    // Either end may say so first.
    let cuts = run
        .live
        .unreachable
        .iter()
        .flat_map(|(from, peers)| peers.iter().map(move |to| (from.min(to), from.max(to))));
    let cut = cuts.filter(|(from, to)| needed.contains(*from) && needed.contains(*to)).min();
    let cut = cut
        .filter(|_| troubles.is_empty())
        .map(|(from, to)| format!("node `{from}` cannot reach node `{to}`"));
    let is_full = |name: &&PeerName| {
        nodes.get(*name).and_then(|node| node.heard.as_ref()).is_some_and(|heard| heard.disk.is_full)
    };
    let spools = run.instances.iter().any(|instance| instance.status.spooling_for.is_some());
    let full = needed
        .iter()
        .find(is_full)
        .filter(|_| spools)
        .map(|name| format!("the disk budget of node `{name}` is spent"));
    let troubled = Some(troubles.join(", ")).filter(|it| !it.is_empty());
    let over_memory = run.instances.iter().find_map(|it| {
        let remark = it.status.connection.as_ref().filter(|remark| remark.starts_with(OVER_MEMORY))?;
        Some(format!("on node `{}`, {remark}, and it waits", it.location.node))
    });
    let reasons: Vec<String> = [troubled, waiting.or(cut), full, over_memory].into_iter().flatten().collect();

    let is_starting =
        run.started_at.is_none() && run.instances.iter().any(|it| it.status.phase == Phase::Starting);
    match (is_starting && troubles.is_empty() && run.state == PlanState::Starting, reasons.is_empty()) {
        (true, _) => (PlanState::Starting, None),
        (false, true) if run.is_paused => (PlanState::Stopped, Some("it is paused".to_owned())),
        (false, true) => (PlanState::Running, blocking_sink(run, now())),
        (false, false) => (PlanState::Degraded, Some(reasons.join(", and "))),
    }
}

/// Names a sink that has taken nothing for a while, and holds a sender up.
fn blocking_sink(run: &Run, now: i64) -> Option<String> {
    let blockers: BTreeSet<&String> =
        run.instances.iter().filter_map(|it| it.status.blocked_by.as_ref()).collect();
    let sink = run.instances.iter().find(|it| {
        let stage = run.outline().stage(it.id.stage);
        stage.is_sink
            && it.status.last_record_at.is_some_and(|at| now.saturating_sub(at) > BLOCKING_AFTER)
            && blockers.contains(&format!("{}[{}]", stage.name, it.id.index))
    })?;
    Some(format!("{} takes nothing, and holds its senders up", run.outline().describe(sink.id)))
}

/// Why the instance keeps its region from going on, if it does.
pub(crate) fn failure_of(run: &Run, id: InstanceId) -> Option<&String> {
    match &run.lead(run.outline().region_of(id))?.condition {
        Condition::Failing { instance, cause, times }
            if *instance == Some(id) && *times >= FAILURES_TO_FAIL =>
        {
            Some(cause)
        }
        _ => None,
    }
}

/// The hosts and holders of the regions that have not finished.
fn needed_nodes(run: &Run) -> BTreeSet<PeerName> {
    let mut needed =
        run.nodes_where(|instance| !run.regions[run.outline().region_of(instance.id)].is_finished);
    needed.extend(
        run.used_regions()
            .filter(|(_, region)| !region.is_finished)
            .flat_map(|(_, region)| region.term.holders())
            .cloned(),
    );
    needed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::NodeStatus;
    use crate::samples::{self, begin_move, lead, nodes, report, set_status};

    #[test]
    fn a_run_starts_with_its_last_instance_and_finishes_when_that_is_committed() {
        let (nodes, mut run) = (nodes(), samples::unreported_run("ab"));
        report(&mut run, "a", 0, 0, Phase::Finished);
        assert_eq!(assess(&run, &nodes), (PlanState::Starting, None));
        report(&mut run, "b", 1, 0, Phase::Finished);
        assert_eq!(assess(&run, &nodes), (PlanState::Running, None));
        begin_move(&mut run, 1, "c");
        lead(&mut run, |lead| lead.is_finished = true);
        assert_eq!(assess(&run, &nodes), (PlanState::Running, None));
        run.moving = None;
        assert_eq!(assess(&run, &nodes), (PlanState::Finished, None));
    }

    #[test]
    fn a_broken_link_or_a_silent_node_degrades_a_run() {
        let (mut nodes, mut run) = (nodes(), samples::run("ab"));
        run.live.unreachable.insert("a".into(), ["b".into()].into());
        assert_eq!(
            assess(&run, &nodes),
            (PlanState::Degraded, Some("node `a` cannot reach node `b`".into()))
        );
        report(&mut run, "a", 0, 0, Phase::Running);
        set_status(&mut nodes, "c", NodeStatus::Down);
        assert_eq!(assess(&run, &nodes), (PlanState::Running, None));
        set_status(&mut nodes, "b", NodeStatus::Down);
        assert_eq!(assess(&run, &nodes), (PlanState::Degraded, Some("node `b` is down".into())));
    }

    #[test]
    fn only_failures_in_a_row_fail_a_run() {
        let (nodes, mut run) = (nodes(), samples::run("ab"));
        for (times, state) in [(1, PlanState::Degraded), (FAILURES_TO_FAIL, PlanState::Failed)] {
            lead(&mut run, |lead| {
                lead.condition = Condition::Failing { instance: None, cause: "why".into(), times }
            });
            assert_eq!(assess(&run, &nodes), (state, Some("why".into())));
        }
    }
}
