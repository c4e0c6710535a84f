//! How each edge between regions releases and spools its records.

use garua_plan::{Guarantee, Port, WhenFull};

use super::{downstream, goes_by_the_clock, key_of, upstream};
use crate::{Behaviour, Edge, Graph, Journal, Release, Route, Spool};

pub(super) fn decide(graph: &mut Graph) {
    let needs_exactness = downstream(graph, |stage| stage.commits() || key_of(stage).is_some());
    let by_clock = upstream(graph, goes_by_the_clock);
    // Whether each stage gives the same records, in the same order, when its region rolls back.
    let mut repeats: Vec<bool> =
        (0..graph.stages.len()).map(|at| repeats_its_input(graph, at, by_clock[at])).collect();
    for position in 0..graph.edges.len() {
        let edge = &graph.edges[position];
        let (from, to) = (&graph.stages[edge.from], &graph.stages[edge.to]);
        let crosses = from.region != to.region;
        // A shuffle deals by batches, and those differ from one reading to the next.
        let is_replayed = repeats[edge.from]
            && edge.port == Port::Main
            && !(matches!(edge.route, Route::Shuffle) && to.instances > 1)
            && !(crosses && graph.sheds);
        let release = match graph.guarantee {
            _ if is_replayed => Release::Replayed,
            // It never reads a record twice, so there is nothing to repeat.
            _ if from.reads_once() => Release::Renumbered,
            Guarantee::AtLeastOnce => Release::Renumbered,
            Guarantee::ExactlyOnce if !needs_exactness[edge.to] => Release::Renumbered,
            Guarantee::ExactlyOnce | Guarantee::AtMostOnce => Release::Committed,
        };
        let may_have_gaps = from.reads_once() && graph.guarantee == Guarantee::AtMostOnce;
        let is_steady = is_replayed || may_have_gaps || crosses && release == Release::Committed;
        let (to, journal) = (edge.to, crosses.then(|| Journal { release, spool: spool(graph, edge) }));
        graph.edges[position].journal = journal;
        repeats[to] &= is_steady;
        graph.stages[to].has_steady_inputs &= is_steady;
    }
}

/// Whether the stage's output follows from its input alone, and that input has one order.
fn repeats_its_input(graph: &Graph, position: usize, by_clock: bool) -> bool {
    let stage = &graph.stages[position];
    let channels = |edge: &Edge| match edge.route {
        Route::Forward => graph.stages[edge.from].instances.div_ceil(stage.instances),
        _ => graph.stages[edge.from].instances,
    };
    let inputs = || graph.edges.iter().filter(|edge| edge.to == position);
    match &stage.behaviour {
        Behaviour::Source(source, _) => source.repeats,
        Behaviour::Operator(operator) => {
            let is_timed_by_chance = by_clock || graph.wait_for_sites.is_some() || stage.is_first_half();
            !(operator.reads_clock || operator.varies || operator.waits_for_time && is_timed_by_chance)
                && inputs().map(channels).sum::<u32>() == 1
        }
        Behaviour::Sink(_) => false,
    }
}

fn spool(graph: &Graph, edge: &Edge) -> Spool {
    let region = graph.stages[edge.from].region;
    let region_of = |stage: usize| graph.stages[stage].region;
    let has_sink = graph.regions[region].stages.iter().any(|stage| graph.stages[*stage].output().is_none());
    let serves_another = graph.edges.iter().any(|other| {
        region_of(other.from) == region && ![region, region_of(edge.to)].contains(&region_of(other.to))
    });
    match graph.stages[edge.to].when_full {
        Some(WhenFull::Spool) => Spool::Always,
        None if has_sink || serves_another => Spool::WhenStalled,
        _ => Spool::WhenCutOff,
    }
}
