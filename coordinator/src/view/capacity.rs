//! Whether the cluster needs more nodes, or has some to spare.

use std::collections::BTreeSet;

use garua_monitor::{Cause, NodeLoad};
use garua_node::protocol::Favour;
use garua_transport::PeerName;

use crate::api::Capacity;
use crate::nodes::{Node, Nodes};
use crate::run::crew;
use crate::run::{Instance, Run};
use crate::state::State;

const MAX_SHORTAGES: usize = 20;
/// Another node is of use to a starved instance only with this much more than it gets now.
const MORE: f64 = 1.25;

pub(crate) fn capacity(state: &State) -> Capacity {
    let overbooked = state.nodes.iter().filter_map(|(name, node)| {
        let (cores, declared) = (node.load().filter(|_| node.is_up())?.cpu_cores(), node.reserved.cpu_cores);
        (declared > cores * 1.001)
            .then(|| format!("node `{name}` has {cores:.2} cores, and its instances declare {declared:.2}"))
    });
    let instances =
        state.live_runs().flat_map(|run| run.instances.iter().map(move |instance| (run, instance)));
    let starved =
        BTreeSet::from_iter(instances.clone().filter_map(|(run, it)| shortage(run, it, &state.nodes)));
    let shortages = Vec::from_iter(overbooked.chain(starved).take(MAX_SHORTAGES));

    let mut used = BTreeSet::from_iter(state.live_runs().flat_map(Run::active_nodes));
    used.extend(instances.filter_map(|(_, instance)| instance.standby.clone()));
    let is_spare = |(name, node): &(&PeerName, &Node)| {
        node.is_up()
            && !node.dial_only()
            && node.grants(Favour::Work)
            && !used.contains(*name)
            && state.streams.kept_on(name).next().is_none()
    };
    let spare = state.nodes.iter().filter(is_spare).filter(|_| shortages.is_empty());
    Capacity { spare_nodes: spare.map(|(name, _)| name.to_string()).collect(), shortages }
}

/// The instance's node is what limits it, and no other that it may use has the room.
fn shortage(run: &Run, instance: &Instance, nodes: &Nodes) -> Option<String> {
    let (stage, load, host) =
        (run.outline().stage(instance.id.stage), instance.load.as_ref()?, &instance.location.node);
    let (what, has_room): (_, &dyn Fn(&NodeLoad) -> bool) = match instance.bottleneck.as_ref()?.cause {
        Cause::Cpu if nodes.get(host)?.load()?.is_overloaded() => {
            ("processors", &|other| !other.is_overloaded() && other.free_cpu_cores() > MORE * load.cpu_cores)
        }
        Cause::Memory => ("memory", &|other| {
            other.free_memory_bytes.is_some_and(|free| free as f64 > MORE * load.state_bytes as f64)
        }),
        _ => return None,
    };
    let is_of_use = |(name, node): (&PeerName, &Node)| {
        name != host
            && stage.tied.is_none()
            && node.is_up()
            && !node.is_draining()
            && node.satisfies(name, stage.place.as_ref())
            && crew::is_welcome(run, stage, node)
            && node.lack_of(stage.needs).is_none()
            && node.load().is_some_and(has_room)
    };
    (!nodes.iter().any(is_of_use)).then(|| {
        format!(
            "`{}` of plan `{}` lacks {what} on node `{host}`, and no other node that it may use has room",
            stage.name,
            run.name()
        )
    })
}
