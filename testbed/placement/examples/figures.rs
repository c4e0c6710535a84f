//! Measures the figures of docs/placement.md, and fails if one misses its target.
//! The one argument is the number of trees for each matrix.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use garua_netem::RttMatrix;
use garua_placement::{MAX_PROBED_PEERS, Policy};
use garua_placement_simulator::reference::{least_usage, random_network, random_tree};
use garua_placement_simulator::{Network, Options, Simulation};

/// Coordinates fit Seattle badly, so it is shown, but held only to the probe budget.
const MATRICES: [(&str, bool); 5] = [
    ("aws_cloudping_p50", true),
    ("azure_p50", true),
    ("gcp_fantoch", true),
    ("wondernetwork_2018", true),
    ("seattle_99", false),
];
const MAX_MEDIAN_ERROR: f64 = 0.12;

#[derive(Default)]
struct Figures {
    mean_error: f64,
    worst_error: f64,
    mean_ratio: f64,
    worst_ratio: f64,
    mean_moves: f64,
    most_peers: usize,
    /// Runs that did not settle, or moved afterwards.
    restless: usize,
}

/// Each tree gets a cluster and a seed of its own.
fn measure(
    network: &Network,
    policy: Policy,
    trees: u64,
    watch: Duration,
) -> Result<Figures, Box<dyn Error>> {
    let mut figures = Figures::default();
    for seed in 0..trees {
        let tree = random_tree(network.sites(), seed);
        let least = least_usage(network, &tree);
        let mut simulation = Simulation::start(network.clone(), tree, Options::new(policy, seed))?;
        let settled = simulation.settle();
        let (usage, moves, error) =
            (simulation.usage(), simulation.moves(), simulation.coordinate_error().median);
        let ratio = if usage == least { 1.0 } else { usage / least };
        simulation.run_for(watch);
        figures.mean_error += error / trees as f64;
        figures.worst_error = figures.worst_error.max(error);
        figures.mean_ratio += ratio / trees as f64;
        figures.worst_ratio = figures.worst_ratio.max(ratio);
        figures.mean_moves += moves as f64 / trees as f64;
        figures.most_peers = figures.most_peers.max(simulation.most_probed_peers());
        figures.restless += usize::from(!settled || simulation.moves() > moves);
    }
    Ok(figures)
}

/// Prints a row, and says whether it meets its targets.
fn report(name: &str, policy: Policy, figures: &Figures, has_targets: bool) -> bool {
    let Figures { mean_error, worst_error, mean_ratio, worst_ratio, mean_moves, most_peers, restless } =
        *figures;
    let max_ratio = match policy {
        Policy::Auto => 1.05,
        Policy::Rizou => 1.3,
        _ => f64::INFINITY,
    };
    let met = most_peers <= MAX_PROBED_PEERS
        && (!has_targets || (worst_error <= MAX_MEDIAN_ERROR && mean_ratio <= max_ratio && restless == 0));
    println!(
        "{name:<19} {policy:<12} {mean_error:.3} ({worst_error:.3})  {mean_ratio:.3} ({worst_ratio:5.2})  \
         {mean_moves:5.1}  {most_peers:5}  {restless:8}  {}",
        if met { "" } else { "MISS" }
    );
    met
}

fn main() -> Result<(), Box<dyn Error>> {
    let trees: u64 = std::env::args().nth(1).map_or(Ok(40), |count| count.parse())?;
    println!("matrix              policy       error (worst)  usage (worst)  moves  peers  restless");
    let mut met = true;
    match std::env::var_os("GARUA_TEST_DATA").filter(|folder| !folder.is_empty()) {
        None => println!("skipped the measured matrices: GARUA_TEST_DATA is not set"),
        Some(data) => {
            for (name, has_targets) in MATRICES {
                let network =
                    Network::from_matrix(&RttMatrix::load(Path::new(&data).join(format!("rtt/{name}.csv")))?);
                for policy in Policy::ALL {
                    let watch = Duration::from_secs(if policy.adapts() { 60 } else { 0 });
                    met &= report(name, policy, &measure(&network, policy, trees, watch)?, has_targets);
                }
            }
        }
    }
    for policy in [Policy::Auto, Policy::Rizou] {
        let figures =
            measure(&random_network(1000, 0), policy, trees.div_ceil(50), Duration::from_secs(600))?;
        met &= report("1,000 made-up sites", policy, &figures, true);
    }
    if met { Ok(()) } else { Err("a figure missed its target".into()) }
}
