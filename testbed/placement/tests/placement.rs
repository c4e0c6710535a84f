//! The placement loop on small made-up networks.

use std::sync::Arc;
use std::time::Duration;

use garua_placement::{Aim, Graph, Instance, Link, MAX_PROBED_PEERS, NodeId, Policy, Resources};
use garua_placement_simulator::reference::{least_usage, random_network, random_tree};
use garua_placement_simulator::{Conditions, Network, Options, Simulation};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const TEN_MINUTES: Duration = Duration::from_secs(600);

#[track_caller]
fn settled(network: &Network, graph: &Arc<Graph>, options: Options) -> Simulation {
    let mut simulation = Simulation::start(network.clone(), graph.clone(), options).unwrap();
    assert!(simulation.settle(), "seed {}", options.seed);
    simulation
}

fn pinned(site: u64) -> Instance {
    Instance { pinned_to: Some(NodeId(site)), ..Instance::default() }
}

/// Two pinned sources, a pinned sink, and `unpinned` instances between, each pair linked with this chance.
fn random_dag(sites: u64, unpinned: usize, density: f64, seed: u64) -> Arc<Graph> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut instances = vec![Instance::default(); unpinned + 3];
    for pinned in [0, 1, unpinned + 2] {
        instances[pinned].pinned_to = Some(NodeId(rng.random_range(0..sites)));
    }
    let mut links = Vec::new();
    for (from, to) in (2..instances.len()).flat_map(|to| (0..to).map(move |from| (from, to))) {
        if rng.random_bool(density) {
            links.push(Link { from, to, bytes_per_s: f64::from(rng.random_range(0..10)) * 1e3 });
        }
    }
    Arc::new(Graph::new(instances, links).unwrap())
}

/// A light source at site 0, then these instances, then the sink at site 1, to which they all belong.
fn chain(middle: &[Instance]) -> Arc<Graph> {
    let link = |from| Link { from, to: from + 1, bytes_per_s: if from == 0 { 1e3 } else { 1e5 } };
    Arc::new(
        Graph::new([&[pinned(0)], middle, &[pinned(1)]].concat(), (0..=middle.len()).map(link).collect())
            .unwrap(),
    )
}

#[test]
fn trees_come_near_the_optimum_and_then_rest_despite_loss_and_jitter() {
    for (policy, bound) in [(Policy::Auto, 1.05), (Policy::Rizou, 1.3), (Policy::Pietzuch, 1.6)] {
        let mut ratios = 0.0;
        for seed in 0..8 {
            let (network, tree) = (random_network(24, seed), random_tree(24, seed));
            let mut simulation =
                settled(&network, &tree, Options { loss: 0.1, jitter: 0.1, ..Options::new(policy, seed) });
            let moves = simulation.moves();
            simulation.run_for(TEN_MINUTES);
            assert_eq!(simulation.moves(), moves, "{policy}, seed {seed}");
            ratios += simulation.usage() / least_usage(&network, &tree);
        }
        assert!(ratios / 8.0 <= bound, "{policy}: {}", ratios / 8.0);
    }
}

#[test]
fn auto_finds_the_optimum_of_small_plans_that_are_no_trees() {
    for seed in 0..10 {
        let (network, graph) = (random_network(7, seed), random_dag(7, 4, 0.7, seed));
        let simulation = settled(&network, &graph, Options::new(Policy::Auto, seed));
        let mut hosts = simulation.hosts().to_vec();
        for choice in 0..7u64.pow(4) {
            (0..4).for_each(|digit| hosts[2 + digit] = NodeId(choice / 7u64.pow(digit as u32) % 7));
            assert!(simulation.usage() <= 1.01 * network.usage(&graph, &hosts), "seed {seed}");
        }
    }
}

#[test]
fn dense_plans_settle_within_the_probe_budget_and_never_get_worse() {
    for (seed, unpinned, density) in [(1, 10, 0.5), (2, 20, 0.9), (3, 40, 0.08)] {
        let graph = random_dag(100, unpinned, density, seed);
        let mut simulation =
            Simulation::start(random_network(100, seed), graph, Options::new(Policy::Auto, seed)).unwrap();
        let first = simulation.usage();
        assert!(simulation.settle() && simulation.usage() <= first, "seed {seed}");
        assert!(simulation.most_probed_peers() <= MAX_PROBED_PEERS);
    }
}

#[test]
fn neighbours_move_together_once_and_keep_their_reasons() {
    let simulation =
        settled(&random_network(10, 0), &chain(&[Instance::default(); 4]), Options::new(Policy::Auto, 0));
    assert_eq!((&simulation.hosts()[1..], simulation.moves()), (&[NodeId(1); 5][..], 4));
    let alternatives = simulation.alternatives(2).unwrap();
    assert_eq!((alternatives[0].0, alternatives.len()), (NodeId(1), 10));
    assert!((alternatives[0].1.total_s() * 401e3 / simulation.usage() - 1.0).abs() < 1e-6);
}

#[test]
fn a_dense_group_moves_whole() {
    let mut instances = vec![Instance::default(); 22];
    (instances[0].pinned_to, instances[21].pinned_to) = (Some(NodeId(0)), Some(NodeId(1)));
    let link = |from, to| Link { from, to, bytes_per_s: if from == 0 { 10.0 } else { 1e3 } };
    let links = (1..22).flat_map(|to| (0..to).map(move |from| link(from, to))).collect();
    let graph = Arc::new(Graph::new(instances, links).unwrap());
    let simulation = settled(&random_network(5, 0), &graph, Options::new(Policy::Auto, 0));
    assert_eq!((&simulation.hosts()[1..], simulation.moves()), (&[NodeId(1); 21][..], 20));
}

#[test]
fn a_move_that_would_not_pay_for_its_state_is_not_made() {
    let graph = chain(&[Instance { state_bytes: 1 << 30, ..Instance::default() }]);
    assert_eq!(settled(&random_network(5, 0), &graph, Options::new(Policy::Auto, 0)).moves(), 0);
}

#[test]
fn no_policy_overfills_a_node() {
    let big = Instance { needs: Resources { millicores: 100, memory_mib: 5000 }, ..Instance::default() };
    for policy in Policy::ALL {
        let mut hosts =
            settled(&random_network(8, 0), &chain(&[big; 3]), Options::new(policy, 0)).hosts()[1..4].to_vec();
        hosts.sort();
        assert!(hosts[0] != hosts[1] && hosts[1] != hosts[2], "{policy}");
        assert!(Simulation::start(random_network(2, 0), chain(&[big; 3]), Options::new(policy, 0)).is_err());
    }
}

#[test]
fn instances_may_use_more_of_a_node_if_they_have_declared_it() {
    let half = |millicores| Instance {
        needs: Resources { millicores, memory_mib: 0 },
        used_millicores: 1700,
        ..Instance::default()
    };
    let nodes = |millicores| {
        let simulation =
            settled(&random_network(5, 0), &chain(&[half(millicores); 2]), Options::new(Policy::Auto, 0));
        if simulation.hosts()[1] == simulation.hosts()[2] { 1 } else { 2 }
    };
    assert_eq!([nodes(1700), nodes(0)], [1, 2]);
}

#[test]
fn an_idle_instance_makes_way_for_a_busy_one() {
    let big = Instance { needs: Resources { millicores: 0, memory_mib: 5000 }, ..Instance::default() };

    let link = |from, to, bytes_per_s| Link { from, to, bytes_per_s };
    let links = vec![link(0, 1, 0.0), link(1, 2, 0.0), link(0, 2, 1e5), link(2, 3, 0.0), link(3, 4, 0.0)];
    let graph = Arc::new(Graph::new(vec![pinned(0), big, big, big, big], links).unwrap());
    let simulation = settled(&random_network(20, 0), &graph, Options::new(Policy::Auto, 0));
    assert_eq!((simulation.hosts()[2], simulation.moves()), (NodeId(0), 2));
}

#[test]
fn a_resting_group_leaves_a_link_that_degrades() {
    let network = |direct_ms| {
        Network::new(3, move |from, to| {
            Some(Duration::from_millis(if from + to == 1 { direct_ms } else { 20 }))
        })
    };
    let links = [0, 1].map(|from| Link { from, to: from + 1, bytes_per_s: 1e4 }).to_vec();
    let graph = Arc::new(Graph::new(vec![pinned(0), Instance::default(), pinned(1)], links).unwrap());
    let mut simulation = settled(&network(10), &graph, Options::new(Policy::Auto, 0));
    simulation.network = network(200);
    simulation.run_for(Duration::from_secs(15));
    assert_eq!((simulation.hosts()[1], simulation.moves()), (NodeId(2), 1));
}

/// The instance is best at site 0, and next best at site 2. Site 3 is far.
fn triangle(aim: Aim, rates: [f64; 2]) -> Simulation {
    triangle_with(Instance { used_millicores: 500, ..Instance::default() }, aim, rates)
}

fn triangle_with(worker: Instance, aim: Aim, rates: [f64; 2]) -> Simulation {
    let delays_ms = [[0, 20, 5, 90], [20, 0, 17, 90], [5, 17, 0, 90], [90, 90, 90, 0]];
    let network = Network::new(4, |from, to| Some(Duration::from_millis(delays_ms[from][to])));
    let links = [0, 1].map(|from| Link { from, to: from + 1, bytes_per_s: rates[from] }).to_vec();
    let graph = Arc::new(Graph::new(vec![pinned(0), worker, pinned(1)], links).unwrap());
    settled(&network, &graph, Options { aim, ..Options::new(Policy::Auto, 0) })
}

/// Where the instance is so long after a site has changed, provided that it then stays there.
fn host_after(simulation: &mut Simulation, site: u64, conditions: Conditions, seconds: u64) -> u64 {
    simulation.conditions.insert(NodeId(site), conditions);
    simulation.run_for(Duration::from_secs(seconds));
    let moves = simulation.moves();
    simulation.run_for(TEN_MINUTES);
    assert_eq!(simulation.moves(), moves);
    simulation.hosts()[1].0
}

#[test]
fn work_leaves_a_loaded_node_and_returns_only_when_that_has_room_to_spare() {
    let mut simulation = triangle(Aim::Network, [9e4, 1e4]);
    let loaded = |outside_millicores| Conditions { outside_millicores, ..Conditions::default() };
    assert_eq!(host_after(&mut simulation, 0, loaded(2600), 15), 0);
    assert_eq!(host_after(&mut simulation, 0, loaded(4000), 15), 2);
    assert_eq!(host_after(&mut simulation, 0, loaded(2600), 200), 2);
    assert_eq!(host_after(&mut simulation, 0, loaded(0), 200), 0);
}

#[test]
fn work_that_a_gpu_helps_stays_with_one_or_goes_to_one() {
    let loaded = |has_gpu| Conditions { outside_millicores: 4000, has_gpu, ..Conditions::default() };
    let host = |gpu_site| {
        let worker = Instance { used_millicores: 500, gpu_helps: true, ..Instance::default() };
        let mut simulation = triangle_with(worker, Aim::Network, [9e4, 1e4]);
        simulation.conditions.insert(NodeId(2), loaded(gpu_site == 2));
        host_after(&mut simulation, 0, loaded(gpu_site == 0), 15)
    };
    assert_eq!([0, 2, 3].map(host), [0, 2, 1]);
}

#[test]
fn work_goes_round_a_full_link_and_does_not_try_it_again() {
    let narrow = Conditions { narrow_links: [(NodeId(1), 5e3)].into(), ..Conditions::default() };
    let mut simulation = triangle(Aim::Network, [9e4, 1e4]);
    assert_eq!((host_after(&mut simulation, 0, narrow, 15), simulation.moves()), (2, 1));
}

#[test]
fn many_full_links_are_not_traded_for_untried_ones() {
    let network = Network::new(8, |_, _| Some(Duration::from_millis(10)));
    let instances = vec![pinned(1), pinned(2), pinned(3), Instance::default(), pinned(0)];
    let links = [(0, 3), (1, 3), (2, 3), (3, 4)].map(|(from, to)| Link { from, to, bytes_per_s: 1e4 });
    let graph = Arc::new(Graph::new(instances, links.to_vec()).unwrap());
    let mut simulation = settled(&network, &graph, Options::new(Policy::Auto, 0));
    let moves = simulation.moves();
    let narrow_links = (0..8).map(|site| (NodeId(site), 1e4)).collect();
    let narrow = Conditions { narrow_links, ..Conditions::default() };
    simulation.conditions.extend((0..8).map(|site| (NodeId(site), narrow.clone())));
    simulation.run_for(TEN_MINUTES);
    assert_eq!(simulation.moves(), moves);
}

#[test]
fn each_aim_has_its_own_answer() {
    let away = Conditions { unavailability: 0.02, price: 3.0, ..Conditions::default() };
    for (aim, host) in [(Aim::Network, 0), (Aim::Availability, 2), (Aim::Price, 3)] {
        let mut simulation = triangle(aim, [9e4, 1e4]);
        simulation.conditions.insert(NodeId(1), away.clone());
        simulation.conditions.insert(NodeId(2), Conditions { price: 2.0, ..Conditions::default() });
        assert_eq!(host_after(&mut simulation, 0, away.clone(), 15), host, "{aim}");
    }
}

#[test]
fn the_aim_of_latency_takes_a_shorter_path_that_carries_more_bytes() {
    let network =
        Network::new(3, |from, to| Some(Duration::from_millis(if from + to == 1 { 100 } else { 20 })));
    let links = [(0, 1e5), (1, 10.0)].map(|(from, bytes_per_s)| Link { from, to: from + 1, bytes_per_s });
    let graph =
        Arc::new(Graph::new(vec![pinned(0), Instance::default(), pinned(1)], links.to_vec()).unwrap());
    let host = |aim| settled(&network, &graph, Options { aim, ..Options::new(Policy::Auto, 0) }).hosts()[1].0;
    assert_eq!([Aim::Network, Aim::Latency].map(host), [0, 2]);
}
