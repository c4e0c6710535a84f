//! What the nodes have left for a plan, once the other plans have what they declare and use.

use std::collections::BTreeMap;

use garua_monitor::LinkLoad;
use garua_placement::{Demand, Room, Rooms};
use garua_plan::Needs;
use garua_transport::PeerName;

use crate::nodes::{Node, Nodes};
use crate::run::Run;
use crate::state::State;

/// A stage that was measured to use less is as good as idle. One that uses more is given this much room to grow.
const LEAST_CORES: f64 = 0.05;
const GROWTH: f64 = 1.25;

/// What the instances on a node declare.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reserved {
    pub(crate) cpu_cores: f64,
    memory_bytes: u64,
    /// The part of that which their state does not take yet.
    pub(crate) unused_memory_bytes: u64,
}

pub(crate) struct Prospects {
    /// As if the plan did not run.
    pub(crate) rooms: Rooms<PeerName>,
    /// By name, what each stage of the running plan takes in all.
    pub(crate) measured: BTreeMap<String, Demand>,
}

impl Prospects {
    /// Of one of a stage's `instances`.
    pub(crate) fn demand(&self, stage: &str, needs: Needs, instances: u32) -> Demand {
        let measured =
            self.measured.get(stage).filter(|it| it.cores >= LEAST_CORES).copied().unwrap_or_default();
        let either = |declared: f64, all: f64| {
            if declared > 0.0 { declared } else { all * GROWTH / f64::from(instances) }
        };
        Demand {
            cores: either(needs.cpu_cores, measured.cores),
            memory_bytes: needs.memory_bytes,
            bytes_per_s: either(needs.bytes_per_s as f64, measured.bytes_per_s),
        }
    }
}

impl State {
    /// From all runs. Between two tallies, [`amend_reservations`] follows the reports.
    pub(crate) fn tally_reservations(&mut self) {
        let mut reserved = reservations(self.live_runs());
        self.nodes
            .iter_mut()
            .for_each(|(name, node)| node.reserved = reserved.remove(name).unwrap_or_default());
    }

    pub(crate) fn prospects(&mut self, plan: &str) -> Prospects {
        self.tally_reservations();
        let run = self.runs.get(plan).filter(|run| !run.has_ended());
        let (own, counts) = (reservations(run), self.loads(Some(plan)));
        let (mut measured, mut own_cores) =
            (BTreeMap::<String, Demand>::new(), BTreeMap::<&PeerName, f64>::new());
        for (run, instance) in run.into_iter().flat_map(|run| run.instances.iter().map(move |it| (run, it))) {
            let Some(load) = &instance.load else { continue };
            let stage = measured.entry(run.outline().stage(instance.id.stage).name.clone()).or_default();
            stage.cores += load.cpu_cores;
            stage.bytes_per_s += load.outputs.iter().map(|channel| channel.bytes_per_s).sum::<f64>();
            *own_cores.entry(&instance.location.node).or_default() += load.cpu_cores;
        }
        let room = |(name, node): (&PeerName, &Node)| {
            let (own, used_cores) =
                (own.get(name).copied().unwrap_or_default(), own_cores.get(name).copied());
            let instances = counts.get(name).copied().unwrap_or(0);
            (name.clone(), Room { instances, ..room(node, own, used_cores.unwrap_or(0.0)) })
        };
        Prospects { rooms: Rooms(self.nodes.iter().map(room).collect()), measured }
    }
}

/// Replaces what `run` reserved before by what it does now.
pub(super) fn amend_reservations(nodes: &mut Nodes, before: BTreeMap<PeerName, Reserved>, run: &Run) {
    let mut amend = |parts: BTreeMap<PeerName, Reserved>, sign: f64, bytes: fn(u64, u64) -> u64| {
        for (name, part) in parts {
            let Some(Node { reserved, .. }) = nodes.get_mut(&name) else { continue };
            reserved.cpu_cores += sign * part.cpu_cores;
            reserved.memory_bytes = bytes(reserved.memory_bytes, part.memory_bytes);
            reserved.unused_memory_bytes = bytes(reserved.unused_memory_bytes, part.unused_memory_bytes);
        }
    };
    amend(before, -1.0, u64::saturating_sub);
    amend(reservations([run]), 1.0, u64::saturating_add);
}

pub(super) fn reservations<'a>(runs: impl IntoIterator<Item = &'a Run>) -> BTreeMap<PeerName, Reserved> {
    let mut all = BTreeMap::<PeerName, Reserved>::new();
    for run in runs
        .into_iter()
        .filter(|run| run.outline().numbered().any(|(_, stage)| stage.needs != Needs::default()))
    {
        for instance in &run.instances {
            let (needs, sum) = (
                run.outline().stage(instance.id.stage).needs,
                all.entry(instance.location.node.clone()).or_default(),
            );
            sum.cpu_cores += needs.cpu_cores;
            sum.memory_bytes = sum.memory_bytes.saturating_add(needs.memory_bytes);
            sum.unused_memory_bytes = sum
                .unused_memory_bytes
                .saturating_add(needs.unused_memory_bytes(instance.status.state_bytes));
        }
    }
    all
}

/// With what the plan itself reserves and uses there given back.
fn room(node: &Node, own: Reserved, own_cores: f64) -> Room {
    let load = node.load().filter(|load| load.cpu_cores() > 0.0);
    let (cores, free_cores) =
        load.map_or((node.info.cores.into(), f64::MAX), |it| (it.cpu_cores(), it.free_cpu_cores()));
    let free_memory_bytes = node.load().and_then(|load| load.free_memory_bytes).unwrap_or(u64::MAX);
    let left = |link: &LinkLoad| Some(link.capacity_bytes_per_s? - link.sent_bytes_per_s);
    Room {
        site: node.info.site.clone(),
        coordinate: node.heard.as_ref().map(|heard| heard.coordinate).unwrap_or_default(),
        cores: f64::min(cores - node.reserved.cpu_cores + own.cpu_cores, free_cores + own_cores),
        memory_bytes: free_memory_bytes
            .saturating_sub(node.reserved.unused_memory_bytes)
            .saturating_add(own.memory_bytes),
        bytes_per_s: load.and_then(|load| load.links.values().filter_map(left).reduce(f64::max)),
        instances: 0,
    }
}

pub(crate) fn mebibytes(bytes: u64) -> String {
    format!("{:.0} MiB", bytes as f64 / f64::from(1 << 20))
}

#[cfg(test)]
mod tests {
    use garua_instance::Phase;

    use super::*;
    use crate::samples::{self, nodes, report};

    #[test]
    fn a_reservation_moves_with_its_instance_and_leaves_those_of_other_plans() {
        let (mut nodes, mut run) = (nodes(), samples::run("ab"));
        std::sync::Arc::get_mut(&mut run.definition).unwrap().outline.stages[1].needs.memory_bytes = 100;
        nodes.get_mut("b").unwrap().reserved.unused_memory_bytes = 7;
        amend_reservations(&mut nodes, BTreeMap::new(), &run);
        let before = reservations([&run]);
        report(&mut run, "c", 1, 1, Phase::Running);
        amend_reservations(&mut nodes, before, &run);
        assert_eq!(["a", "b", "c"].map(|name| nodes[name].reserved.unused_memory_bytes), [0, 7, 100]);
    }
}
