//! Where instances start: by R-Storm's method (Peng et al. 2015), or in turn.

use std::collections::BTreeMap;

use garua_plan::Policy;

use crate::coordinate::Coordinate;

/// Between sites, the network distance grows from 0.75 to 1, and is half way at this round trip.
const HALF_WAY_S: f64 = 0.05;

/// With less than this share of the processors that an instance needs, a node is too small for it.
const TIGHT: f64 = 0.85;

/// What an instance takes. Zero is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    pub cores: f64,
    pub memory_bytes: u64,
    pub bytes_per_s: f64,
}

/// What a node has left. Processors and bandwidth are soft limits, and may fall below zero.
#[derive(Clone, Debug, Default)]
pub struct Room {
    pub site: String,
    pub coordinate: Coordinate,
    pub cores: f64,
    pub memory_bytes: u64,
    pub bytes_per_s: Option<f64>,
    pub instances: usize,
}

#[derive(Clone)]
pub struct Rooms<Node>(pub BTreeMap<Node, Room>);

impl<Node: Ord> Rooms<Node> {
    /// Those of `among` that have the memory, best first, each with R-Storm's distance if that decided. `near` is
    /// the node of the neighbour that was placed last.
    pub fn rank<'a>(
        &self,
        policy: Policy,
        demand: Demand,
        among: impl IntoIterator<Item = &'a Node>,
        near: Option<&Node>,
    ) -> Vec<(&'a Node, Option<f64>)> {
        let mut site_cores = BTreeMap::<&str, f64>::new();
        self.0.values().for_each(|room| *site_cores.entry(&room.site).or_default() += room.cores);
        let near = near.and_then(|near| self.0.get_key_value(near)).filter(|_| policy != Policy::RoundRobin);
        let score = |node: &'a Node| {
            let room = self.0.get(node).filter(|room| room.memory_bytes >= demand.memory_bytes)?;
            let distance = near.map(|(name, near)| distance(demand, room, (name != node).then_some(near)));
            let merit = match distance {
                Some(distance) => [distance, 0.0],
                // The freest node of the freest site.
                None if policy != Policy::RoundRobin && demand.cores > 0.0 => {
                    [-site_cores[&*room.site], -room.cores]
                }
                None => [0.0; 2],
            };
            // R-Storm would as soon overfill a node a little as leave as much of it unused.
            let is_tight = policy.adapts() && room.cores < TIGHT * demand.cores && demand.cores > 0.0;
            Some((node, distance, merit, room.instances, is_tight))
        };
        let mut scored = Vec::from_iter(among.into_iter().filter_map(score));
        // Closer scores than these differ by the noise in what was measured.
        scored.sort_by_key(|(node, _, merit, instances, is_tight)| {
            // Where every node is too small, that drowns the network's term.
            let is_apart = *is_tight && near.is_some_and(|(near, _)| near != *node);
            (*is_tight, merit.map(|it| (it * 50.0).round() as i64), is_apart, *instances, *node)
        });
        scored.into_iter().map(|(node, distance, ..)| (node, distance)).collect()
    }

    pub fn take(&mut self, node: &Node, demand: Demand) {
        if let Some(room) = self.0.get_mut(node) {
            room.cores -= demand.cores;
            room.memory_bytes = room.memory_bytes.saturating_sub(demand.memory_bytes);
            room.bytes_per_s = room.bytes_per_s.map(|free| free - demand.bytes_per_s);
            room.instances += 1;
        }
    }
}

/// In the published units: percent of a core, MiB, and Mbit/s. `near` is `None` for the neighbour's own node.
fn distance(demand: Demand, room: &Room, near: Option<&Room>) -> f64 {
    let term =
        |needed: f64, free: f64| if needed > 0.0 { (needed - free) / (free.max(0.0) + 1.0) } else { 0.0 };
    let (mebibytes, megabits) = (|bytes: u64| bytes as f64 / f64::from(1 << 20), |bytes: f64| bytes * 8e-6);
    let network = match near {
        None => 0.0,
        Some(near) if near.site == room.site => 0.5,
        Some(near) => {
            let round_trip_s = room.coordinate.estimate_s(&near.coordinate);
            0.75 + 0.25 * round_trip_s / (round_trip_s + HALF_WAY_S)
        }
    };
    let terms = [
        term(demand.cores * 100.0, room.cores * 100.0),
        term(mebibytes(demand.memory_bytes), mebibytes(room.memory_bytes)),
        // A link that has never been full has plenty.
        term(megabits(demand.bytes_per_s), room.bytes_per_s.map_or(1e9, megabits)),
        network,
    ];
    terms.into_iter().fold(0.0, f64::hypot)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Six one-core nodes of 1 GiB, three at each site.
    fn place(policy: Policy, demand: Demand, count: usize) -> String {
        let room =
            |site: &str| Room { site: site.into(), cores: 1.0, memory_bytes: 1 << 30, ..Room::default() };
        let nodes = ['a', 'b', 'c', 'x', 'y', 'z'];
        let mut rooms =
            Rooms(nodes.map(|node| (node, room(if node < 'x' { "east" } else { "west" }))).into());
        let mut hosts = String::new();
        for _ in 0..count {
            let Some(&(host, _)) = rooms.rank(policy, demand, &nodes, hosts.chars().last().as_ref()).first()
            else {
                break;
            };
            rooms.take(host, demand);
            hosts.push(*host);
        }
        hosts
    }

    #[test]
    fn r_storm_fills_a_node_and_then_its_site() {
        let half = Demand { cores: 0.5, ..Demand::default() };
        assert_eq!(place(Policy::RStorm, half, 8), "aabbccxx");
        assert_eq!(place(Policy::RStorm, Demand::default(), 8), "aaaaaaaa");
        assert_eq!(place(Policy::RoundRobin, half, 8), "abcxyzab");
    }

    #[test]
    fn of_equally_full_nodes_the_neighbours_is_first() {
        let rooms = Rooms([('a', Room::default()), ('b', Room { instances: 1, ..Room::default() })].into());
        let demand = Demand { cores: 3.0, ..Demand::default() };
        assert_eq!(*rooms.rank(Policy::Auto, demand, &['a', 'b'], Some(&'b'))[0].0, 'b');
    }

    #[test]
    fn memory_is_a_hard_limit_and_processors_a_soft_one() {
        for policy in Policy::ALL {
            assert_eq!(place(policy, Demand { memory_bytes: 400 << 20, ..Demand::default() }, 20).len(), 12);
            let hosts = place(policy, Demand { cores: 1.0, ..Demand::default() }, 12);
            assert!("abcxyz".chars().all(|node| hosts.matches(node).count() == 2), "{policy}: {hosts}");
        }
    }
}
