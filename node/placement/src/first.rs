//! Where instances start: by R-Storm's method, or in turn.

use crate::graph::{Graph, InstanceId};
use crate::policy::Policy;
use crate::view::{Advert, NodeId, Resources};

/// The round trip that counts as half of R-Storm's greatest network distance.
const HALF_DISTANCE_S: f64 = 0.002;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("no node that instance {instance} may use has {} MiB of memory free", needs.memory_mib)]
pub struct NoRoom {
    pub instance: InstanceId,
    pub needs: Resources,
}

/// A node for each instance. Pins, memory and `allows` are hard limits, and processors a soft one.
pub fn first_placement(
    policy: Policy,
    graph: &Graph,
    nodes: &[Advert],
    allows: impl Fn(InstanceId, NodeId) -> bool,
) -> Result<Vec<NodeId>, NoRoom> {
    let mut nodes = nodes.to_vec();
    for instance in graph.instances() {
        if let Some(host) = nodes.iter_mut().find(|advert| Some(advert.node) == instance.pinned_to) {
            host.free = host.free.minus(instance.needs);
        }
    }
    let mut hosts = vec![NodeId(0); graph.instances().len()];
    let (mut last, mut next_in_turn) = (None, 0);
    for &instance in &graph.order {
        if let Some(node) = graph.instances()[instance].pinned_to {
            hosts[instance] = node;
            last = nodes.iter().position(|advert| advert.node == node);
            continue;
        }
        let needs = graph.instances()[instance].needs;
        let mut fitting = (0..nodes.len())
            .map(|step| (next_in_turn + step) % nodes.len())
            .filter(|at| nodes[*at].free.memory_mib >= needs.memory_mib && allows(instance, nodes[*at].node));
        let chosen = match (policy, last) {
            (Policy::RoundRobin, _) => fitting.next().inspect(|at| next_in_turn = at + 1),
            (_, None) => {
                fitting.rev().max_by_key(|at| (nodes[*at].free.millicores, nodes[*at].free.memory_mib))
            }
            (_, Some(last)) => {
                let misfit = |at: &usize| misfit(needs, &nodes[*at], &nodes[last]);
                fitting.min_by(|a, b| misfit(a).total_cmp(&misfit(b)))
            }
        };
        let host = &mut nodes[chosen.ok_or(NoRoom { instance, needs })?];
        host.free = host.free.minus(needs);
        (hosts[instance], last) = (host.node, chosen);
    }
    Ok(hosts)
}

/// The square of R-Storm's distance, with processors in percent of a core as published.
fn misfit(needs: Resources, node: &Advert, last: &Advert) -> f64 {
    let term = |needed: f64, free: f64| (needed - free) / (free + 1.0);
    let cpu = term(f64::from(needs.millicores) / 10.0, f64::from(node.free.millicores) / 10.0);
    let memory = term(needs.memory_mib.into(), node.free.memory_mib.into());
    let round_trip_s =
        if node.node == last.node { 0.0 } else { node.coordinate.estimate_s(&last.coordinate) };
    let network = round_trip_s / (round_trip_s + HALF_DISTANCE_S);
    cpu * cpu + memory * memory + network * network
}
