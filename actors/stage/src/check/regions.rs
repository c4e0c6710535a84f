//! Cutting a plan into regions.

use garua_plan::{Place, WhenFull};

use super::journals;
use crate::{Graph, Region, Stage};

/// Cuts `graph` into regions, with a journal on every edge between two. `pins` has, for each stage, the site
/// or node that it is pinned to; what is missing counts as unpinned.
pub fn cut(graph: &mut Graph, pins: &[Option<Place>]) {
    let homes = homes(graph, pins);
    let mut first: Vec<usize> = (0..graph.stages.len()).collect();
    for edge in &graph.edges {
        if homes[edge.from] == homes[edge.to]
            && ![edge.from, edge.to].iter().any(|end| is_alone(&graph.stages[*end]))
        {
            let (kept, merged) = (first[edge.from].min(first[edge.to]), first[edge.from].max(first[edge.to]));
            first.iter_mut().filter(|first| **first == merged).for_each(|first| *first = kept);
        }
    }
    graph.regions.clear();
    for (position, first) in first.into_iter().enumerate() {
        let region = if first == position { graph.regions.len() } else { graph.stages[first].region };
        if first == position {
            graph.regions.push(Region { home: homes[position].cloned(), stages: Vec::new() });
        }
        graph.regions[region].stages.push(position);
        graph.stages[position].region = region;
    }
    journals::decide(graph);
}

/// A live source must not roll back with its readers, nor a sink that spools hold its senders up.
pub fn is_alone(stage: &Stage) -> bool {
    stage.is_live() || stage.when_full == Some(WhenFull::Spool)
}

/// A stage with no `place` belongs to a site if all its records come from there and all its results go there. One
/// that takes images need only have them from there, since a journal would write each to disk.
fn homes<'a>(graph: &Graph, pins: &'a [Option<Place>]) -> Vec<Option<&'a Place>> {
    let pin = |stage: usize| pins.get(stage)?.as_ref().filter(|place| !matches!(place, Place::Label(_)));
    // For each stage, the one home of all the nearest placed stages in one direction.
    let spread = |edges: Vec<(usize, usize)>| {
        let mut found: Vec<Option<Option<&Place>>> = vec![None; graph.stages.len()];
        for (from, to) in edges {
            let offered = if graph.stages[from].place.is_some() { pin(from) } else { found[from].flatten() };
            found[to] = Some(offered.filter(|_| found[to].is_none_or(|known| known == offered)));
        }
        found
    };
    let before = spread(graph.edges.iter().map(|edge| (edge.from, edge.to)).collect());
    let after = spread(graph.edges.iter().rev().map(|edge| (edge.to, edge.from)).collect());
    // Such a stage may be lent to another site, and could then come to lead the region and hold its checkpoints.
    let confines = |home| graph.stages.iter().enumerate().any(|(at, it)| it.is_confined && pin(at) == home);
    let home = |(position, stage): (usize, &Stage)| match stage.place {
        Some(_) => pin(position),
        None if confines(before[position].flatten()) => None,
        None => {
            before[position].flatten().filter(|_| stage.takes_images() || before[position] == after[position])
        }
    };
    graph.stages.iter().enumerate().map(home).collect()
}
