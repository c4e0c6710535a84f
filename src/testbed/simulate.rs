//! `garua testbed simulate`.

use std::path::PathBuf;

use garua_placement::{Cost, NodeId, Policy};
use garua_placement_simulator::{MAX_DURATION, Network, Options, Problem, Simulation};
use garua_record::suggest::quote;
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct SimulateArguments {
    /// A JSON file with a round-trip matrix's path, stages and edges
    problem: PathBuf,
    /// auto, rizou, pietzuch, r-storm or round-robin
    #[arg(long, value_name = "NAME", default_value_t)]
    policy: Policy,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Add the sites that each stage last weighed, and their costs
    #[arg(long)]
    explain: bool,
}

pub(super) fn simulate(arguments: &SimulateArguments) -> Result<(), Failure> {
    let problem = Problem::load(&arguments.problem).map_err(Failure::usage)?;
    if let Some(gaps) = problem.matrix.gap_report() {
        terminal::note(&gaps);
    }
    let (network, options) =
        (Network::from_matrix(&problem.matrix), Options::new(arguments.policy, arguments.seed));
    let mut simulation =
        Simulation::start(network, problem.graph.clone(), options).map_err(Failure::usage)?;
    if !simulation.settle() {
        let limit_s = MAX_DURATION.as_secs();
        terminal::note(&format!("warning: the nodes were still searching after {limit_s} s of virtual time"));
    }
    warn_of_cut_edges(&problem, &simulation);

    let stages = || problem.stages.iter().cloned();
    let placement: Map<_, _> =
        stages().zip(simulation.hosts().iter().map(|host| problem.site(*host).into())).collect();
    let mut result = json!({
        "placement": placement,
        "moves": simulation.moves(),
        "probes": simulation.probes(),
        "coordinate_error": simulation.coordinate_error(),
    });
    if arguments.explain {
        let explained = |(number, stage)| Some((stage, explain(&problem, simulation.alternatives(number)?)));
        result["decisions"] = Value::Object(stages().enumerate().filter_map(explained).collect());
    }
    terminal::print(&result.to_string())
}

fn warn_of_cut_edges(problem: &Problem, simulation: &Simulation) {
    let (hosts, links) = (simulation.hosts(), problem.graph.links());
    let mut cut =
        links.iter().filter(|link| simulation.network.delay(hosts[link.from], hosts[link.to]).is_none());
    if let Some(first) = cut.next() {
        let (from, to) = (quote(&problem.stages[first.from]), quote(&problem.stages[first.to]));
        let count = 1 + cut.count();
        terminal::note(&format!(
            "warning: edges between sites that cannot reach each other: {count} (the first is {from} to {to})"
        ));
    }
}

fn explain(problem: &Problem, alternatives: &[(NodeId, Cost)]) -> Value {
    let alternatives = alternatives.iter().map(|(node, cost)| {
        json!({ "site": problem.site(*node), "cost_ms": cost.total_s() * 1e3, "move_ms": cost.moves_s * 1e3 })
    });
    json!({ "alternatives": alternatives.collect::<Value>() })
}
