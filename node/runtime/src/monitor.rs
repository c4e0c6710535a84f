//! Showing the monitor's watches this machine, its links and its instances, several times a second.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use garua_instance::{InstanceHandle, InstanceId, Order};
use garua_monitor::{
    BUCKET, Gauges, InstanceLoad, LinkCounters, LinkLoad, LinkWatch, MachineWatch, NodeLoad,
};
use garua_region::Location;
use garua_transport::PeerName;

use crate::instance_watches::{ByInstance, InstanceWatches};
use crate::member::Member;
use crate::protocol::RunId;
use crate::run::Run;
use crate::steering::{Advertiser, tell_leaders};
use crate::switching::has_gpu;

/// The machine is looked at, and loads are summed up, once in so many buckets.
const BUCKETS_IN_ROUND: u32 = 4;
/// Beyond so many times its instances' processor time, what a node uses is not on their account.
const MOST_OVERHEAD: f64 = 4.0;

/// Of the latest round.
#[derive(Default)]
pub(crate) struct Measurements {
    pub(crate) node: NodeLoad,
    instances: ByInstance<InstanceLoad>,
}

#[derive(Default)]
struct Monitor {
    machine: MachineWatch,
    links: BTreeMap<PeerName, LinkWatch>,
    instances: InstanceWatches,
    node: NodeLoad,
    advertiser: Advertiser,
}

impl Measurements {
    pub(crate) fn of(&self, run: RunId, id: InstanceId, location: &Location) -> Option<&InstanceLoad> {
        self.instances.get(&(run, id)).filter(|(at, _)| at == location).map(|(_, load)| load)
    }
}

pub(crate) async fn keep_measuring(member: Arc<Member>) {
    let (began, mut monitor) = (Instant::now(), Monitor::default());
    for bucket in (0..BUCKETS_IN_ROUND).cycle() {
        // On an overloaded node looking takes long, which must not slow the pace.
        let due = tokio::time::Instant::now() + BUCKET;
        if bucket == 0 || !member.runs.lock().is_empty() {
            let observe = move |member: &Member| {
                monitor.observe(member, began.elapsed(), bucket == 0);
                monitor
            };
            monitor = member.blocking(observe).await.unwrap_or_default();
        }
        tokio::time::sleep_until(due).await;
    }
}

/// For a plan that runs with no cluster, where measurements serve only to switch to a GPU and back.
pub(crate) async fn keep_switching(run: Weak<Run>) {
    let (began, mut machine, mut node) = (Instant::now(), MachineWatch::default(), NodeLoad::default());
    let mut instances = InstanceWatches::default();
    for bucket in (0..BUCKETS_IN_ROUND).cycle() {
        tokio::time::sleep(BUCKET).await;
        let (Some(runs), now) = (run.upgrade().map(|run| [run]), began.elapsed()) else { return };
        if bucket == 0 {
            node = machine.observe(now, Gauges::read(Path::new("/")), Duration::ZERO);
        }
        instances.observe(&runs, now, &node, false);
        if bucket == 0 {
            instances.sum_up(&runs, now, &node, false);
        }
    }
}

impl Monitor {
    fn observe(&mut self, member: &Member, now: Duration, ends_round: bool) {
        if ends_round {
            self.node =
                self.machine.observe(now, Gauges::read(Path::new("/")), member.store.writes.busy_time());
        }
        self.observe_links(member, now);
        let runs = Vec::from_iter(member.all_runs().iter().map(|it| it.driver.run.clone()));
        self.instances.observe(&runs, now, &self.node, member.store.budget.usage().is_full);
        if ends_round {
            let loads = self.instances.sum_up(&runs, now, &self.node, has_gpu(&member.info.labels));
            for run in &runs {
                let measured =
                    run.instances().into_iter().filter(|(id, ..)| loads.contains_key(&(run.id, *id)));
                measured.for_each(|(id, _, handle)| self.tell_distances(run, id, &handle));
            }
            self.tell_planners(member, &loads);
            *member.measurements.lock() = Measurements { node: self.node.clone(), instances: loads };
        }
    }

    fn tell_planners(&mut self, member: &Member, loads: &ByInstance<InstanceLoad>) {
        let instances_cores: f64 = loads.values().map(|(_, load)| load.cpu_cores).sum();
        let overhead = (self.node.own_cpu_cores / instances_cores.max(1e-6)).clamp(1.0, MOST_OVERHEAD);
        let (runs, mut instances) = (member.all_runs(), Vec::new());
        for deployed in &runs {
            let run = &*deployed.driver.run;
            let own =
                loads.iter().filter(|((of, _), _)| *of == run.id).map(|((_, id), (_, load))| (*id, load));
            tell_leaders(member, deployed, own.clone(), overhead);
            instances.extend(own.map(|(id, load)| (run, id, load)));
        }
        self.advertiser.publish(member, &self.node, &instances);
    }

    fn observe_links(&mut self, member: &Member, now: Duration) {
        let runs = member.all_runs();
        let of_runs = runs.iter().flat_map(|it| it.driver.outlook.borrow().peers.clone());
        let peers = BTreeSet::from_iter(of_runs.chain(member.exchange_contacts().into_keys()));
        self.links.retain(|peer, _| peers.contains(peer));
        let observe = |peer: PeerName| {
            let link = member.transport().link(&peer)?;
            let counters = LinkCounters {
                round_trip: link.rtt,
                sent_bytes: link.sent_bytes,
                queued_bytes: link.queued_bytes as u64,
                sent_packets: link.sent_packets,
                lost_packets: link.lost_packets,
            };
            Some((peer.clone(), self.links.entry(peer).or_default().observe(now, counters)))
        };
        self.node.links = peers.into_iter().filter_map(observe).collect();
    }

    fn tell_distances(&self, run: &Run, id: InstanceId, handle: &InstanceHandle) {
        let distance = |receiver| match run.node_of(receiver) {
            Some(node) if node == run.node => 0,
            node => node.and_then(|node| self.node.links.get(&node)).map_or(u8::MAX, LinkLoad::distance),
        };
        let distances = BTreeMap::from_iter(id.shuffles_to(&run.graph()).map(|to| (to, distance(to))));
        if !distances.is_empty() {
            handle.order(Order::Distances(distances));
        }
    }
}
