//! Plays the coordinator, which says where instances start.

use garua_placement::{Demand, Graph, InstanceId, NodeId, Policy, Resources, Room, Rooms, Scout};

#[derive(Debug, PartialEq)]
pub struct NoRoom(InstanceId);

impl std::error::Error for NoRoom {}

impl std::fmt::Display for NoRoom {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "no node has the memory for instance {}", self.0)
    }
}

fn demand(Resources { millicores, memory_mib }: Resources) -> Demand {
    Demand { cores: f64::from(millicores) / 1e3, memory_bytes: u64::from(memory_mib) << 20, bytes_per_s: 0.0 }
}

/// An instance starts on a node that its group's busiest pinned neighbour has heard of.
pub(crate) fn first_placement(
    policy: Policy,
    graph: &Graph,
    scouts: &[Scout],
) -> Result<Vec<NodeId>, NoRoom> {
    let room = |scout: &Scout| {
        let (advert, Demand { cores, memory_bytes, .. }) =
            (scout.advert(), demand(scout.advert().offer.free));
        let site = advert.node.0.to_string();
        (advert.node, Room { site, coordinate: advert.coordinate, cores, memory_bytes, ..Room::default() })
    };
    let mut rooms = Rooms(scouts.iter().map(room).collect());
    let (nodes, groups) = (Vec::from_iter(rooms.0.keys().copied()), graph.groups());
    let mut hosts = Vec::from_iter(graph.instances().iter().map(|instance| instance.pinned_to));
    for instance in graph.instances() {
        instance.pinned_to.iter().for_each(|node| rooms.take(node, demand(instance.needs)));
    }
    let first_pin = hosts.iter().flatten().next().copied();
    for &instance in graph.order() {
        let Some(group) = groups.iter().find(|group| group.contains(&instance)) else { continue };
        let anchor = graph.anchors(group).first().copied().or(first_pin).unwrap_or(NodeId(0));
        let is_known = |node: &NodeId| scouts[anchor.0 as usize].knows(*node).is_some();
        let mut inputs =
            graph.links().iter().filter(|link| link.to == instance).filter_map(|link| hosts[link.from]);
        let (near, needs) = (inputs.rfind(is_known), demand(graph.instances()[instance].needs));
        let ranked = rooms.rank(policy, needs, nodes.iter().filter(|node| is_known(node)), near.as_ref());
        let (&host, _) = *ranked.first().ok_or(NoRoom(instance))?;
        rooms.take(&host, needs);
        hosts[instance] = Some(host);
    }
    Ok(hosts.into_iter().flatten().collect())
}
