//! The instances of one run that a node has, and the routes to all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use actix::ArbiterHandle;
use bytes::Bytes;
use futures_util::future::join_all;
use garua_instance::{Frame, Instance, InstanceHandle, InstanceId, Links, Notice, Order, Ration};
use garua_record::Reject;
use garua_region::{Location, Locations};
use garua_stage::{Editions, Graph, Query};
use garua_transport::{PeerName, Transport};
use parking_lot::Mutex;

use crate::envelope::{Content, Envelope, FrameAddress};
use crate::protocol::{InstanceReport, RunId};
use crate::workers::Workers;

/// A frame follows a moved instance through at most this many of its former nodes.
const MAX_FORWARDS: u8 = 3;

/// It is called on the instance's own thread.
pub(crate) type OnNotice = Arc<dyn Fn(InstanceId, &Location, Notice) + Send + Sync>;

pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) node: PeerName,
    pub(crate) transport: Option<Transport>,
    workers: Arc<Workers>,
    routes: Mutex<Routes>,
    ration: Ration,
    /// Its link to some node that it needs is, or that from its outboxes to the core.
    is_metered: AtomicBool,
}

struct Routes {
    editions: Editions,
    locations: Locations,
    /// With the location that each was adopted with. One that is known to be elsewhere by now gets no frames.
    local: BTreeMap<InstanceId, (Location, InstanceHandle)>,
    arbiters: BTreeMap<InstanceId, ArbiterHandle>,
}

enum Destination {
    Here(InstanceHandle),
    Peer(PeerName),
}

impl Run {
    /// `locations` has every instance of `editions`.
    pub(crate) fn new(
        id: RunId,
        editions: Editions,
        locations: Locations,
        node: PeerName,
        transport: Option<Transport>,
        workers: Arc<Workers>,
    ) -> Arc<Self> {
        let routes =
            Mutex::new(Routes { editions, locations, local: BTreeMap::new(), arbiters: BTreeMap::new() });
        Arc::new(Self {
            id,
            node,
            transport,
            workers,
            routes,
            ration: Ration::default(),
            is_metered: false.into(),
        })
    }

    pub(crate) fn set_metered(&self, is_metered: bool) {
        self.is_metered.store(is_metered, Relaxed);
    }

    pub(crate) fn editions(&self) -> Editions {
        self.routes.lock().editions.clone()
    }

    pub(crate) fn graph(&self) -> Arc<Graph> {
        self.routes.lock().editions.current.clone()
    }

    pub(crate) fn follow(&self, editions: Editions, locations: &Locations) {
        let routes = &mut *self.routes.lock();
        routes.locations.retain(|id, _| locations.contains_key(id));
        routes.arbiters.retain(|id, _| locations.contains_key(id));
        for (id, location) in locations {
            routes.locations.entry(*id).or_insert_with(|| location.clone());
        }
        routes.editions = editions;
    }

    pub(crate) fn adopt(self: &Arc<Self>, instance: Instance, location: Location, on_notice: OnNotice) {
        let (id, mut routes) = (instance.id(), self.routes.lock());
        if !routes.arbiters.contains_key(&id) {
            // Those that are about to follow are spread over the workers together with it.
            let is_due = |(other, at): &(&InstanceId, &Location)| {
                at.node == self.node && !routes.arbiters.contains_key(other)
            };
            let due: BTreeSet<InstanceId> =
                routes.locations.iter().filter(is_due).map(|(id, _)| *id).chain([id]).collect();
            let arbiters = self.workers.assign(routes.editions.latest(), &due).into_iter().cloned();
            routes.arbiters.extend(due.into_iter().zip(arbiters));
        }
        let links = Arc::new(InstanceLinks { run: self.clone(), id, location: location.clone(), on_notice });
        let handle = InstanceHandle::spawn(instance, links, &routes.arbiters[&id]);
        routes.local.insert(id, (location, handle));
    }

    /// Ends an instance. The future only waits for that.
    pub(crate) fn release(&self, id: InstanceId) -> Option<impl Future<Output = Option<()>> + use<>> {
        self.routes.lock().local.remove(&id).map(|(_, handle)| handle.stop())
    }

    pub(crate) fn order(&self, id: InstanceId, order: Order) {
        if let Some((_, handle)) = self.routes.lock().local.get(&id) {
            handle.order(order);
        }
    }

    pub(crate) fn order_all(&self, order: impl Fn() -> Order) {
        self.routes.lock().local.values().for_each(|(_, handle)| handle.order(order()));
    }

    /// Takes note of where an instance is, unless something later is known.
    pub(crate) fn learn(&self, id: InstanceId, location: Location) {
        let mut routes = self.routes.lock();
        if let Some(known) = routes.locations.get_mut(&id).filter(|known| location.is_later_than(known)) {
            *known = location;
            let (editions, moved) = (routes.editions.clone(), Arc::new(BTreeSet::from([id])));
            drop(routes);
            let neighbours = BTreeSet::from_iter(editions.all().flat_map(|graph| id.neighbours(graph)));
            neighbours.into_iter().for_each(|neighbour| self.order(neighbour, Order::Doubt(moved.clone())));
        }
    }

    /// The connection to `peer` is new, so frames to its instances may have been lost.
    pub(crate) fn doubt_link(&self, peer: &PeerName) {
        let routes = self.routes.lock();
        let there = routes.locations.iter().filter(|(_, at)| at.node == *peer).map(|(id, _)| *id);
        let there: Arc<BTreeSet<InstanceId>> = Arc::new(there.collect());
        drop(routes);
        self.order_all(|| Order::Doubt(there.clone()));
    }

    /// A frame from `peer`.
    pub(crate) fn receive(&self, peer: &PeerName, address: FrameAddress, frame: Bytes) {
        let FrameAddress { from, epoch, moves, to, forwards, .. } = address;
        if forwards == 0 {
            self.learn(from, Location { node: peer.clone(), epoch, moves });
        }
        match (self.destination(to), &self.transport) {
            (Some(Destination::Here(handle)), _) => handle.deliver_encoded(frame),
            (Some(Destination::Peer(next)), Some(transport)) if forwards < MAX_FORWARDS => {
                let content = Content::Frame(FrameAddress { forwards: forwards + 1, ..address });
                let onward = Envelope { run: self.id, content };
                transport.send(&next, onward.lane(), onward.wrap_encoded(&frame));
            }
            _ => {}
        }
    }

    fn destination(&self, id: InstanceId) -> Option<Destination> {
        let routes = self.routes.lock();
        match &routes.locations.get(&id)?.node {
            node if *node == self.node => Some(Destination::Here(routes.local.get(&id)?.1.clone())),
            node => Some(Destination::Peer(node.clone())),
        }
    }

    /// The other nodes that have a neighbour of any of `instances`.
    pub(crate) fn nodes_next_to(
        &self,
        instances: impl IntoIterator<Item = InstanceId>,
    ) -> BTreeSet<PeerName> {
        let graph = self.graph();
        let locations = self.routes.lock().locations.clone();
        let neighbours = instances.into_iter().flat_map(|id| id.neighbours(&graph));
        let nodes = neighbours.filter_map(|neighbour| Some(&locations.get(&neighbour)?.node));
        nodes.filter(|node| **node != self.node).cloned().collect()
    }

    pub(crate) fn node_of(&self, id: InstanceId) -> Option<PeerName> {
        Some(self.routes.lock().locations.get(&id)?.node.clone())
    }

    /// The instances here, in order.
    pub(crate) fn instances(&self) -> Vec<(InstanceId, Location, InstanceHandle)> {
        self.routes.lock().local.iter().map(|(id, (at, handle))| (*id, at.clone(), handle.clone())).collect()
    }

    pub(crate) fn reports(&self) -> Vec<InstanceReport> {
        let report = |(id, (location, handle)): (&InstanceId, &(Location, InstanceHandle))| InstanceReport {
            id: *id,
            location: location.clone(),
            status: handle.status(),
            load: None,
        };
        self.routes.lock().local.iter().map(report).collect()
    }

    pub(crate) async fn kept_rejects(&self) -> Vec<(InstanceId, Reject)> {
        let mut all = Vec::new();
        for (id, _, handle) in self.instances() {
            all.extend(handle.kept_rejects().await.into_iter().map(|reject| (id, reject)));
        }
        all
    }

    pub(crate) async fn query(&self, stage: u32, query: Query) -> Option<Result<Vec<String>, String>> {
        let (_, _, handle) = self.instances().into_iter().find(|(id, ..)| id.stage == stage)?;
        handle.query(query).await
    }

    /// Ends the instances here. Their last statuses can still be read.
    pub(crate) async fn stop(&self) {
        join_all(self.instances().iter().map(|(.., handle)| handle.stop())).await;
    }
}

struct InstanceLinks {
    run: Arc<Run>,
    id: InstanceId,
    location: Location,
    on_notice: OnNotice,
}

impl Links for InstanceLinks {
    fn send(&self, to: InstanceId, frame: Frame) {
        match (self.run.destination(to), &self.run.transport) {
            (Some(Destination::Here(handle)), _) => handle.deliver(frame),
            (Some(Destination::Peer(peer)), Some(transport)) => {
                let Location { epoch, moves, .. } = self.location;
                let address =
                    FrameAddress { from: self.id, epoch, moves, to, forwards: 0, channel_lane: frame.lane() };
                let envelope = Envelope { run: self.run.id, content: Content::Frame(address) };
                transport.send(&peer, envelope.lane(), envelope.wrap(&frame));
            }
            _ => {}
        }
    }

    fn is_remote(&self, instance: InstanceId) -> bool {
        !self.run.routes.lock().local.contains_key(&instance)
    }

    fn is_metered(&self) -> bool {
        self.run.is_metered.load(Relaxed)
    }

    fn notify(&self, notice: Notice) {
        (self.on_notice)(self.id, &self.location, notice);
    }

    fn ration(&self) -> Option<&Ration> {
        Some(&self.run.ration)
    }
}
