//! A node's share of one run of a plan: its instances, and the routes to all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use actix::ArbiterHandle;
use bytes::Bytes;
use futures_util::future::join_all;
use garua_instance::{Frame, Instance, InstanceHandle, InstanceId, Links};
use garua_record::Reject;
use garua_stage::{Graph, Host, StageError};
use garua_transport::{PeerName, Transport};
use tokio::sync::Notify;

use crate::envelope::Envelope;
use crate::lock;
use crate::protocol::{InstanceReport, Location, RunId};
use crate::workers::Workers;

/// A frame follows a moved instance through at most this many of its former nodes.
const MAX_FORWARDS: u8 = 3;

pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) graph: Arc<Graph>,
    node: PeerName,
    transport: Option<Transport>,
    /// Rung when an instance finishes or fails.
    changed: Arc<Notify>,
    /// Rung when an instance waits for the next checkpoint.
    pub(crate) checkpoint_wanted: Notify,
    routes: Mutex<Routes>,
}

struct Routes {
    placement: BTreeMap<InstanceId, Location>,
    local: BTreeMap<InstanceId, InstanceHandle>,
    stopped: bool,
}

enum Destination {
    Here(InstanceHandle),
    Peer(PeerName),
}

impl Run {
    /// `placement` has every instance of `graph`.
    pub(crate) fn new(
        id: RunId,
        graph: Arc<Graph>,
        placement: BTreeMap<InstanceId, Location>,
        node: PeerName,
        transport: Option<Transport>,
        changed: Arc<Notify>,
    ) -> Arc<Self> {
        let routes = Mutex::new(Routes { placement, local: BTreeMap::new(), stopped: false });
        Arc::new(Self { id, graph, node, transport, changed, checkpoint_wanted: Notify::new(), routes })
    }

    /// Opens and prepares all the instances placed here, or none. It may wait for the disk.
    pub(crate) fn open(
        &self,
        host: &Host,
        prepare: impl Fn(&mut Instance) -> Result<(), StageError>,
    ) -> Result<Vec<Instance>, String> {
        let open = |id: InstanceId| {
            let opened = contain_panic(|| {
                let mut instance = Instance::open(self.graph.clone(), id, host)?;
                prepare(&mut instance).map(|()| instance)
            });
            opened.map_err(|cause| format!("stage `{}`: {cause}", self.graph.stages[id.stage as usize].name))
        };
        let is_here = |id: &InstanceId| self.location(*id).is_some_and(|location| location.node == self.node);
        InstanceId::all(&self.graph).filter(is_here).map(open).collect()
    }

    /// Adopts the instances that begin here.
    pub(crate) fn adopt_all(self: &Arc<Self>, instances: Vec<Instance>, workers: &Workers) {
        let ids: Vec<InstanceId> = instances.iter().map(Instance::id).collect();
        for (instance, arbiter) in instances.into_iter().zip(workers.assign(&self.graph, &ids)) {
            self.adopt(instance.id(), 0, instance, arbiter);
        }
    }

    /// Makes `instance` this node's from `step` on. It is yet to be told to run.
    pub(crate) fn adopt(
        self: &Arc<Self>,
        id: InstanceId,
        step: u64,
        instance: Instance,
        arbiter: &ArbiterHandle,
    ) {
        let mut routes = lock(&self.routes);
        if !routes.stopped {
            let links = Arc::new(InstanceLinks { run: self.clone(), id, step });
            routes.local.insert(id, InstanceHandle::spawn(instance, links, arbiter));
            routes.placement.insert(id, Location { node: self.node.clone(), step });
        }
    }

    /// Starts the instances that wait for it. Their statuses say so afterwards.
    pub(crate) async fn start(&self) {
        join_all(self.instances().iter().map(|(_, handle)| handle.start())).await;
    }

    /// Gives an instance up for good. What still arrives for it is forwarded.
    pub(crate) fn release(&self, id: InstanceId, to: Location) {
        let mut routes = lock(&self.routes);
        routes.placement.insert(id, to);
        drop(routes.local.remove(&id).map(|handle| handle.stop()));
    }

    /// Takes note of where an instance of another node is, unless something later is known.
    pub(crate) fn learn(&self, id: InstanceId, node: &PeerName, step: u64) {
        let mut routes = lock(&self.routes);
        if let Some(known) = routes.placement.get_mut(&id).filter(|known| known.step < step) {
            *known = Location { node: node.clone(), step };
            drop(routes);
            self.doubt_links_to(BTreeSet::from([id]));
        }
    }

    /// The connection to `peer` is new, so frames to its instances may have been lost.
    pub(crate) fn doubt_link(&self, peer: &PeerName) {
        let placement = self.placement();
        self.doubt_links_to(
            placement.into_iter().filter(|(_, location)| location.node == *peer).map(|(id, _)| id).collect(),
        );
    }

    fn doubt_links_to(&self, instances: BTreeSet<InstanceId>) {
        let affected = Arc::new(move |id| instances.contains(&id));
        self.instances().iter().for_each(|(_, handle)| handle.doubt_links(affected.clone()));
    }

    /// A frame from `peer`.
    pub(crate) fn receive(&self, peer: &PeerName, envelope: Envelope, frame: Bytes) {
        if envelope.forwards == 0 {
            self.learn(envelope.from, peer, envelope.from_step);
        }
        match (self.destination(envelope.to), &self.transport) {
            (Some(Destination::Here(handle)), _) => handle.deliver_encoded(frame),
            (Some(Destination::Peer(next)), Some(transport)) if envelope.forwards < MAX_FORWARDS => {
                let onward = Envelope { forwards: envelope.forwards + 1, ..envelope };
                transport.send(&next, onward.lane(), onward.wrap_encoded(&frame));
            }
            _ => {}
        }
    }

    fn destination(&self, id: InstanceId) -> Option<Destination> {
        let routes = lock(&self.routes);
        let elsewhere = || {
            routes.placement.get(&id).map(|location| location.node.clone()).filter(|node| *node != self.node)
        };
        routes.local.get(&id).cloned().map(Destination::Here).or_else(|| elsewhere().map(Destination::Peer))
    }

    pub(crate) fn placement(&self) -> BTreeMap<InstanceId, Location> {
        lock(&self.routes).placement.clone()
    }

    pub(crate) fn location(&self, id: InstanceId) -> Option<Location> {
        lock(&self.routes).placement.get(&id).cloned()
    }

    /// The other nodes that have a neighbour of any of `instances`.
    pub(crate) fn nodes_next_to(
        &self,
        instances: impl IntoIterator<Item = InstanceId>,
    ) -> BTreeSet<PeerName> {
        let placement = self.placement();
        let neighbours = instances.into_iter().flat_map(|id| id.neighbours(&self.graph));
        let nodes = neighbours.filter_map(|neighbour| Some(&placement.get(&neighbour)?.node));
        nodes.filter(|node| **node != self.node).cloned().collect()
    }

    pub(crate) fn instance(&self, id: InstanceId) -> Option<InstanceHandle> {
        lock(&self.routes).local.get(&id).cloned()
    }

    /// The instances here, in order.
    pub(crate) fn instances(&self) -> Vec<(InstanceId, InstanceHandle)> {
        lock(&self.routes).local.iter().map(|(id, handle)| (*id, handle.clone())).collect()
    }

    pub(crate) fn reports(&self) -> Vec<InstanceReport> {
        let routes = lock(&self.routes);
        let report = |(id, handle): (&InstanceId, &InstanceHandle)| InstanceReport {
            id: *id,
            step: routes.placement.get(id).map_or(0, |location| location.step),
            status: handle.status(),
        };
        routes.local.iter().map(report).collect()
    }

    pub(crate) async fn kept_rejects(&self) -> Vec<(InstanceId, Reject)> {
        let mut all = Vec::new();
        for (id, handle) in self.instances() {
            all.extend(handle.kept_rejects().await.into_iter().map(|reject| (id, reject)));
        }
        all
    }

    pub(crate) fn is_stopped(&self) -> bool {
        lock(&self.routes).stopped
    }

    /// Ends the instances here. Their last statuses can still be read.
    pub(crate) async fn stop(&self) {
        lock(&self.routes).stopped = true;
        join_all(self.instances().iter().map(|(_, handle)| handle.stop())).await;
    }
}

/// Runs a stage's own code outside its actor.
pub(crate) fn contain_panic<T>(work: impl FnOnce() -> Result<T, StageError>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| "it panicked".to_owned())?.map_err(|error| error.0)
}

struct InstanceLinks {
    run: Arc<Run>,
    id: InstanceId,
    step: u64,
}

impl Links for InstanceLinks {
    fn send(&self, to: InstanceId, frame: Frame) {
        match (self.run.destination(to), &self.run.transport) {
            (Some(Destination::Here(handle)), _) => handle.deliver(frame),
            (Some(Destination::Peer(peer)), Some(transport)) => {
                let (run, from, from_step) = (self.run.id, self.id, self.step);
                let envelope = Envelope { run, from, from_step, to, forwards: 0, channel_lane: frame.lane() };
                transport.send(&peer, envelope.lane(), envelope.wrap(&frame));
            }
            _ => {}
        }
    }

    fn is_remote(&self, instance: InstanceId) -> bool {
        !lock(&self.run.routes).local.contains_key(&instance)
    }

    fn want_checkpoint(&self) {
        self.run.checkpoint_wanted.notify_one();
    }

    fn phase_changed(&self) {
        self.run.changed.notify_one();
    }
}
