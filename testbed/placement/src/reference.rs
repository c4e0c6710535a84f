//! Random problems, and the exact optimum to hold the policies against.

use std::sync::Arc;
use std::time::Duration;

use garua_placement::{Graph, Instance, Link, NodeId};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::network::Network;

/// Sites in twelve regions of a plane, with a last mile each and routes up to a fifth longer than the line.
pub fn random_network(sites: usize, seed: u64) -> Network {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let regions: Vec<[f64; 2]> =
        (0..12).map(|_| [rng.random_range(0.0..120.0), rng.random_range(0.0..60.0)]).collect();
    let mut place = |site: usize| {
        let [x, y] = regions[site % regions.len()].map(|ms| ms + rng.random_range(-8.0..8.0));
        [x, y, rng.random_range(0.2..3.0)]
    };
    let places_ms: Vec<[f64; 3]> = (0..sites).map(&mut place).collect();
    let detours: Vec<f64> = (0..sites * sites).map(|_| rng.random_range(1.0..1.2)).collect();
    Network::new(sites, |from, to| {
        let (a, b) = (places_ms[from], places_ms[to]);
        let ms = (a[0] - b[0]).hypot(a[1] - b[1]) * detours[from * sites + to] + a[2] + b[2];
        Some(Duration::from_secs_f64(ms / 1e3))
    })
}

/// Two to six pinned sources of 10 to 100 kB/s, joined in twos and threes by unpinned instances that each pass
/// on 20 to 100% of their input, and a pinned sink. Every link leads to a later instance.
pub fn random_tree(sites: usize, seed: u64) -> Arc<Graph> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let pinned = |site: usize| Instance { pinned_to: Some(NodeId(site as u64)), ..Instance::default() };
    let mut instances: Vec<_> =
        (0..rng.random_range(2..=6)).map(|_| pinned(rng.random_range(0..sites))).collect();
    let mut loose: Vec<(usize, f64)> =
        (0..instances.len()).map(|source| (source, rng.random_range(1e4..1e5))).collect();
    let mut links = Vec::new();
    while loose.len() > 1 {
        let (to, mut input) = (instances.len(), 0.0);
        for _ in 0..rng.random_range(2..=loose.len().min(3)) {
            let (from, bytes_per_s) = loose.swap_remove(rng.random_range(0..loose.len()));
            links.push(Link { from, to, bytes_per_s });
            input += bytes_per_s;
        }
        instances.push(Instance::default());
        loose.push((to, input * rng.random_range(0.2..1.0)));
    }
    links.push(Link { from: loose[0].0, to: instances.len(), bytes_per_s: loose[0].1 });
    instances.push(pinned(rng.random_range(0..sites)));
    Arc::new(Graph::new(instances, links).expect("a tree is a valid plan"))
}

/// The least network usage of a [`random_tree`], over every node for every instance.
pub fn least_usage(network: &Network, tree: &Graph) -> f64 {
    let least = |costs: &mut dyn Iterator<Item = f64>| costs.fold(f64::INFINITY, f64::min);
    let mut costs: Vec<Vec<f64>> = Vec::new();
    for (number, instance) in tree.instances().iter().enumerate() {
        let cost_at = |node| {
            if instance.pinned_to.is_some_and(|pin| pin != node) {
                return f64::INFINITY;
            }
            let input_cost = |link: &Link| {
                let sources = network.nodes().zip(&costs[link.from]);
                least(
                    &mut sources
                        .map(|(from, cost)| cost + link.bytes_per_s * network.round_trip_s(from, node) / 2.0),
                )
            };
            tree.links().iter().filter(|link| link.to == number).map(input_cost).sum()
        };
        costs.push(network.nodes().map(cost_at).collect());
    }
    least(&mut costs.pop().into_iter().flatten())
}
