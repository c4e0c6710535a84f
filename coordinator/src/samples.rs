//! Nodes and runs for the tests of decisions.

use std::time::Instant;

use garua_instance::{Epoch, InstanceId, InstanceStatus, Phase};
use garua_node::protocol::{InstanceReport, NodeInfo, RunReport};
use garua_region::{Condition, Lead, Location, MoveOrder, Standing, Uptake};

use crate::api::NodeStatus;
use crate::nodes::{Heard, Node, Nodes};
use crate::run::Run;
use crate::run::definition::Definition;
use crate::run::moves::Move;
use crate::run::outline::{EdgeOutline, Outline, StageOutline};

const RUN: u64 = 1;

pub(crate) fn id(stage: u32) -> InstanceId {
    InstanceId { stage, index: 0 }
}

/// All are up. `a`, `b` and `c` listen; `x` and `y` only dial out.
pub(crate) fn nodes() -> Nodes {
    let node = |name: &str| {
        let listen = (name < "x").then(|| ([127, 0, 0, 1], 7700).into());
        let heard = Some(Heard { runs: [RUN].into(), ..Heard::default() });
        let node = Node::remembered(NodeInfo { listen, ..NodeInfo::default() }, listen, Instant::now());
        (name.into(), Node { status: NodeStatus::Up, heard, awaited: false, ..node })
    };
    ["a", "b", "c", "x", "y"].into_iter().map(node).collect()
}

pub(crate) fn set_status(nodes: &mut Nodes, name: &str, status: NodeStatus) {
    nodes.get_mut(name).unwrap().status = status;
}

pub(crate) fn set_site(nodes: &mut Nodes, name: &str, site: &str) {
    let mut node = nodes[name].clone();
    node.info.site = site.to_owned();
    nodes.insert(name.into(), node);
}

pub(crate) fn drain(nodes: &mut Nodes, name: &str) {
    nodes.get_mut(name).unwrap().drain = Some(Default::default());
}

/// Stages `s0`, `s1` and so on, each reading the one before.
pub(crate) fn chain(instances: &[u32], forward: bool) -> Outline {
    let stages = instances.iter().enumerate().map(|(position, &instances)| StageOutline {
        name: format!("s{position}"),
        instances,
        ..StageOutline::default()
    });
    let edges = (1..instances.len() as u32).map(|to| EdgeOutline { from: to - 1, to, forward });
    Outline { stages: stages.collect(), edges: edges.collect(), homes: vec![None], ..Outline::default() }
}

/// A chain with one instance on the node of each letter.
pub(crate) fn unreported_run(letters: &str) -> Run {
    let absent = std::sync::Arc::into_inner(Definition::absent()).unwrap();
    let definition = Definition { name: "p".into(), outline: chain(&vec![1; letters.len()], true), ..absent };
    let placement = (0..).zip(letters.chars()).map(|(stage, node)| (id(stage), node.to_string().into()));
    Run::new(RUN, definition, placement.collect(), Default::default(), &nodes(), 0)
}

pub(crate) fn run(letters: &str) -> Run {
    let mut run = unreported_run(letters);
    for (stage, node) in (0..).zip(letters.chars()) {
        report(&mut run, &node.to_string(), stage, 0, Phase::Running);
    }
    run
}

fn empty_report() -> RunReport {
    let (instances, unreachable, standings, wanted) = Default::default();
    RunReport {
        run: RUN,
        plan: "p".into(),
        revision: 0,
        serial: 0,
        instances,
        unreachable,
        standings,
        wanted,
    }
}

pub(crate) fn report(run: &mut Run, node: &str, stage: u32, moves: u32, phase: Phase) -> bool {
    let location = Location { node: node.into(), epoch: Epoch::default(), moves };
    let instance = InstanceReport {
        id: id(stage),
        location,
        status: InstanceStatus { phase, ..Default::default() },
        load: None,
    };
    run.absorb(&node.into(), RunReport { instances: vec![instance], ..empty_report() }, &nodes())
}

/// The leader reports that all is well, but for `change`.
pub(crate) fn lead(run: &mut Run, change: impl FnOnce(&mut Lead)) {
    let uptake = Uptake { is_saved: true, ..Uptake::default() };
    let mut lead = Lead { condition: Condition::Running, checkpoint: Some(1), uptake, ..Lead::default() };
    change(&mut lead);
    let term = run.regions[0].term.clone();
    let standing =
        Standing { term: term.clone(), silent: [].into(), long_silent: [].into(), lead: Some(lead) };
    run.absorb(&term.leader, RunReport { standings: vec![Some(standing)], ..empty_report() }, &nodes());
}

pub(crate) fn begin_move(run: &mut Run, stage: u32, to: &str) {
    let from = run.instance(id(stage)).unwrap().location.node.clone();
    run.moving = Some(Move {
        order: MoveOrder { id: 1, instance: id(stage), to: to.into(), is_forced: false },
        from,
        withdrawn: None,
    });
}
