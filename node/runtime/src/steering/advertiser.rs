//! What a node tells planners of its room, its processors and its links.
//!
//! Trouble is remembered after the instances that met it have left, or they would come straight back.

use std::collections::BTreeMap;
use std::time::Duration;

use garua_instance::InstanceId;
use garua_monitor::{Cause, InstanceLoad, NodeLoad};
use garua_placement::{Offer, Processors, Resources, Strain};
use garua_transport::PeerName;

use crate::member::Member;
use crate::protocol::Favour;
use crate::run::Run;
use crate::scouting::id_of;
use crate::switching::has_gpu;

const STRAINED_FOR: Duration = Duration::from_secs(600);
const LINK_TROUBLE_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Advertiser {
    used_cores: [f64; 2],
    strained_until: Duration,
    /// By peer, each with until when it counts.
    capacities: BTreeMap<PeerName, (f64, Duration)>,
    losses: BTreeMap<PeerName, (f64, Duration)>,
}

impl Advertiser {
    /// Once a second, with every instance here.
    pub(crate) fn publish(
        &mut self,
        member: &Member,
        node: &NodeLoad,
        instances: &[(&Run, InstanceId, &InstanceLoad)],
    ) {
        let now = member.scouting.now();
        let (offer, strains) = (self.offer(member, node, instances, now), self.strains(node, instances, now));
        member.scouting.scout.lock().describe(offer, strains);
    }

    fn offer(
        &mut self,
        member: &Member,
        node: &NodeLoad,
        instances: &[(&Run, InstanceId, &InstanceLoad)],
        now: Duration,
    ) -> Offer {
        let (mut cores, mut memory_bytes) = (node.cpu_cores(), node.free_memory_bytes.unwrap_or(u64::MAX));
        for (run, id, load) in instances {
            let needs =
                run.graph().stages.get(id.stage as usize).map(|stage| stage.needs).unwrap_or_default();
            cores -= needs.cpu_cores;
            memory_bytes = memory_bytes.saturating_sub(needs.unused_memory_bytes(load.state_bytes));
            if load.state_bytes > 0 && matches!(cause(load), Some(Cause::Memory | Cause::Disk)) {
                self.strained_until = now + STRAINED_FOR;
            }
        }
        let processors = [0, 1].map(|at| {
            let pool = node.pools.get(at)?;
            self.used_cores[at] += 0.6 * (pool.used_cores - self.used_cores[at]);
            Some(Processors {
                id: pool.id,
                millicores: millicores(pool.cores),
                used_millicores: millicores(self.used_cores[at]),
            })
        });
        let repute = *member.repute.lock();
        let listen = member.address();
        Offer {
            address: listen.filter(|address| !address.ip().is_unspecified()).or(repute.address),
            dials_only: listen.is_none() || member.info.terms.is_metered,
            is_metered: member.info.terms.is_metered,
            refuses_work: repute.is_draining
                || !member.info.terms.grants(Favour::Work)
                || member.leaving.drain_within().is_some()
                || member.store.budget.usage().is_full,
            free: Resources {
                millicores: millicores(cores),
                memory_mib: (memory_bytes >> 20).try_into().unwrap_or(u32::MAX),
            },
            processors,
            has_gpu: has_gpu(&member.info.labels),
            is_strained: now < self.strained_until,
            unavailability: repute.unavailability,
            price: member.info.price,
        }
    }

    fn strains(
        &mut self,
        node: &NodeLoad,
        instances: &[(&Run, InstanceId, &InstanceLoad)],
        now: Duration,
    ) -> Vec<Strain> {
        // By peer: the bytes a second, and whether a sender is held up by the network.
        let mut flows = BTreeMap::<PeerName, (f64, bool)>::new();
        for (run, _, load) in instances {
            for (peer, channel) in
                load.outputs.iter().filter_map(|channel| Some((run.node_of(channel.to)?, channel)))
            {
                let flow = flows.entry(peer).or_default();
                *flow = (flow.0 + channel.bytes_per_s, flow.1 || cause(load) == Some(Cause::Network));
            }
        }
        let flow = |peer: &PeerName| flows.get(peer).copied().unwrap_or_default();
        for (peer, link) in &node.links {
            let (bytes_per_s, is_held_up) = flow(peer);
            // One that carries nothing is cut, which probes show.
            if link.is_full && is_held_up && bytes_per_s > 0.0 {
                self.capacities.insert(peer.clone(), (bytes_per_s, now + LINK_TROUBLE_FOR));
            } else if self.capacities.get(peer).is_some_and(|(capacity, _)| bytes_per_s > 1.5 * capacity) {
                self.capacities.remove(peer);
            }
            self.losses.insert(peer.clone(), (link.loss, now + LINK_TROUBLE_FOR));
        }
        for troubles in [&mut self.capacities, &mut self.losses] {
            troubles.retain(|_, (figure, until)| *figure > 0.0 && now < *until);
        }
        let only_lossy = self.losses.keys().filter(|peer| !self.capacities.contains_key(*peer));
        let strain = |peer: &PeerName| Strain {
            to: id_of(peer),
            capacity_bytes_per_s: self.capacities.get(peer).map(|(capacity, _)| *capacity),
            bytes_per_s: flow(peer).0,
            loss: self.losses.get(peer).map_or(0.0, |(loss, _)| *loss),
        };
        self.capacities.keys().chain(only_lossy).map(strain).collect()
    }
}

fn cause(load: &InstanceLoad) -> Option<Cause> {
    load.bottleneck.as_ref().map(|found| found.cause)
}

pub(super) fn millicores(cores: f64) -> u32 {
    (cores * 1e3).round() as u32
}
