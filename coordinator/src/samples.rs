//! Nodes and runs for the tests of decisions.

use std::time::Instant;

use garua_instance::{InstanceId, InstanceStatus, Phase};
use garua_node::protocol::{InstanceReport, MoveOrder, NodeInfo, RunReport};
use garua_plan::PlanText;

use crate::api::NodeStatus;
use crate::moves::Move;
use crate::nodes::{Heard, Node, Nodes};
use crate::outline::{EdgeOutline, Outline, StageOutline};
use crate::run::{Definition, Run};

const RUN: u64 = 1;
pub(crate) const BOOT: u64 = 1;

pub(crate) fn id(stage: u32) -> InstanceId {
    InstanceId { stage, index: 0 }
}

/// All are up. `a`, `b` and `c` listen; `x` and `y` only dial out.
pub(crate) fn nodes() -> Nodes {
    let node = |name: &str| {
        let listen = (name < "x").then(|| ([127, 0, 0, 1], 7700).into());
        let heard = Some(Heard { boot: BOOT, sequence: 0, runs: [RUN].into() });
        let node = Node::remembered(NodeInfo { listen, ..NodeInfo::default() }, listen, Instant::now());
        (name.into(), Node { status: NodeStatus::Up, heard, awaited: false, ..node })
    };
    ["a", "b", "c", "x", "y"].map(node).into()
}

pub(crate) fn set_status(nodes: &mut Nodes, name: &str, status: NodeStatus) {
    nodes.get_mut(name).unwrap().status = status;
}

pub(crate) fn restart(nodes: &mut Nodes, name: &str) {
    nodes.get_mut(name).unwrap().heard = Some(Heard { boot: BOOT + 1, sequence: 0, runs: [].into() });
}

/// Stages `s0`, `s1` and so on, each reading the one before.
pub(crate) fn chain(instances: &[u32], forward: bool) -> Outline {
    let stages = instances.iter().enumerate().map(|(position, &instances)| StageOutline {
        name: format!("s{position}"),
        instances,
        ..StageOutline::default()
    });
    let edges = (1..instances.len() as u32).map(|to| EdgeOutline { from: to - 1, to, forward });
    Outline { stages: stages.collect(), edges: edges.collect() }
}

/// A chain with one instance on the node of each letter.
pub(crate) fn unreported_run(letters: &str) -> Run {
    let definition = Definition {
        name: "p".into(),
        text: PlanText::toml(""),
        facts: Vec::new(),
        outline: chain(&vec![1; letters.len()], true),
        guarantee: String::new(),
        notes: Vec::new(),
    };
    let placement = (0..).zip(letters.chars()).map(|(stage, node)| (id(stage), node.to_string().into()));
    Run::new(RUN, definition, placement.collect(), &nodes(), 0)
}

pub(crate) fn run(letters: &str) -> Run {
    let mut run = unreported_run(letters);
    for (stage, node) in (0..).zip(letters.chars()) {
        report(&mut run, &node.to_string(), stage, 0, Phase::Running);
    }
    run
}

pub(crate) fn report(run: &mut Run, node: &str, stage: u32, step: u64, phase: Phase) -> bool {
    let instance =
        InstanceReport { id: id(stage), step, status: InstanceStatus { phase, ..Default::default() } };
    let report = RunReport {
        run: RUN,
        plan: "p".into(),
        revision: 0,
        instances: vec![instance],
        unreachable: Default::default(),
        last_move: None,
    };
    run.absorb(&node.into(), BOOT, report, &nodes())
}

pub(crate) fn begin_move(run: &mut Run, stage: u32, to: &str) {
    run.moving = Some(Move {
        order: MoveOrder { instance: id(stage), to: to.into(), step: 1 },
        from: run.instance(id(stage)).unwrap().location.node.clone(),
        from_boot: BOOT,
        operation: Some(1),
        outcome: None,
        rate: None,
        ordered: false,
        target_asked: false,
    });
}
