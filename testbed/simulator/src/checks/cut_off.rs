//! While site `a` is cut off, all that does not need the other side goes on.

use garua_plan::Place;
use garua_record::time::SECOND;
use garua_stage::Graph;

use crate::world::World;

/// Long enough for a node's restart to fit in.
pub(crate) const LOOK_EVERY: i64 = 20 * SECOND;

/// The numbers that must rise, each with what it counts.
pub(crate) fn gauges(world: &mut World<'_>) -> Vec<(String, Option<u64>)> {
    let graph = world.agenda.graph.clone();
    let mut gauges = Vec::new();
    for (position, stage) in graph.stages.iter().enumerate().filter(|(at, _)| has_input(&graph, *at)) {
        let leader = world.agenda.scenario.index(&world.coordinator.charter().terms[stage.region].leader);
        let standing = world.nodes[leader]
            .process
            .as_mut()
            .and_then(|it| it.share.standings().swap_remove(stage.region));
        gauges.push((
            format!("the checkpoints of `{}`", stage.name),
            standing.and_then(|it| it.lead?.checkpoint),
        ));
        if stage.output().is_none() {
            let lines = world.agenda.outside.lock().lines(position, true).len() as u64;
            gauges.push((format!("the output of `{}`", stage.name), Some(lines)));
        }
    }
    gauges
}

fn has_input(graph: &Graph, stage: usize) -> bool {
    let side = |at: usize| graph.regions[graph.stages[at].region].home == Some(Place::Site("a".to_owned()));
    let inputs = || graph.edges.iter().filter(|edge| edge.to == stage);
    let flows = |edge: &garua_stage::Edge| side(edge.from) == side(stage) && has_input(graph, edge.from);
    inputs().all(flows) || inputs().any(|edge| !edge.feeds_timers && flows(edge))
}
