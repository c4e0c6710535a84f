//! The place of the active coordinator, which this process may take and leave any number of times.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use garua_node::protocol::{Directions, NodeReport};
use garua_record::encoding::{decode, encode};
use garua_record::time::now;
use garua_stage::Registry;
use garua_transport::{Claim, Denial, Inbox, PeerName, Transport};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::cluster::Cluster;
use crate::credentials::Credentials;
use crate::nodes::names::{self, Admitted};
use crate::run::driver::Driver;
use crate::savepoints::Savepoints;
use crate::state::State;
use crate::store::Store;

/// How long a node has to show that it is alive, when another asks for its name.
const HOLDER_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Seat {
    pub(crate) transport: Transport,
    pub(crate) credentials: Credentials,
    pub(crate) registry: Registry,
    pub(crate) savepoints: Arc<Savepoints>,
    pub(crate) reception: Arc<Reception>,
    /// `None` while it stands by.
    pub(crate) cluster: Mutex<Option<Arc<Cluster>>>,
}

/// The way from the transport and the API to the cluster. Weak, because the cluster holds the transport.
#[derive(Default)]
pub(crate) struct Reception(Mutex<Weak<Cluster>>);

impl Seat {
    pub(crate) fn take(&self, mut state: State, store: Store) {
        state.access.follow_admin_token(&self.credentials.admin_token);
        let (credentials, registry) = (self.credentials.clone(), self.registry.clone());
        let cluster = Arc::new(Cluster::new(
            state,
            store,
            credentials,
            registry,
            self.transport.clone(),
            self.savepoints.clone(),
        ));
        *self.reception.0.lock() = Arc::downgrade(&cluster);
        let drivers: Vec<Driver> =
            cluster.state().live_runs().map(|run| Driver::new(&cluster, run)).collect();
        drivers.into_iter().for_each(|driver| cluster.spawn(driver.drive()));
        cluster.spawn(cluster.clone().watch_nodes());
        cluster.spawn(cluster.clone().keep_history());
        cluster.resume_drains();
        cluster.spawn(cluster.clone().watch_streams());
        cluster.spawn(cluster.clone().keep_fleets());
        *self.cluster.lock() = Some(cluster);
    }

    /// Ends all that it was doing, and gives the store that it had.
    pub(crate) async fn leave(&self) -> Option<Store> {
        let cluster = self.cluster.lock().take()?;
        *self.reception.0.lock() = Weak::new();
        if let Some(mut tasks) = cluster.take_tasks() {
            tasks.shutdown().await;
        }
        Some(cluster.store.clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        drop(self.cluster.lock().take().map(|cluster| cluster.take_tasks()));
    }
}

impl Reception {
    /// `None` unless this coordinator is the active one at this very moment.
    pub(crate) fn cluster(&self) -> Option<Arc<Cluster>> {
        self.0.lock().upgrade().filter(|cluster| cluster.check_term().is_ok())
    }

    /// Blocks.
    pub(crate) fn admit(&self, name: &str, public_key: &[u8], secret: &[u8]) -> Result<(), Denial> {
        let cluster = self.cluster().ok_or_else(not_active)?;
        let is_taken = cluster.state().names().belongs_to_another(name, public_key);
        cluster.state().access.check_join(&cluster.credentials.authority, secret, name, is_taken, now())?;
        // A node that died a moment ago still counts as up, so it is asked.
        if is_taken && Handle::current().block_on(cluster.transport.answers_within(name, HOLDER_PATIENCE)) {
            return Err(names::taken(name).into());
        }
        let admitted = cluster.state().names().admit(name, public_key, Instant::now())?;
        if admitted == Admitted::AsReplacement {
            cluster.transport.expel(name, &names::replaced(name));
        }
        let revoked = cluster.state().revocations.latest();
        let saved = cluster.store.flush_blocking().map(|()| cluster.state().revocations.publish(revoked));
        saved.map_err(|error| format!("the coordinator cannot save its state: {error}").into())
    }
}

fn not_active() -> Denial {
    Denial::ForNow("the coordinator is not active".into())
}

impl Inbox for Reception {
    fn message(&self, _from: &PeerName, _bytes: Bytes) {}

    fn request(&self, from: &PeerName, bytes: Bytes) -> Pin<Box<dyn Future<Output = Vec<u8>> + Send>> {
        let mut directions = Directions::default();
        if let (Some(cluster), Ok(report)) = (self.cluster(), decode::<NodeReport>(&bytes)) {
            directions = cluster.state().directions(from, &report);
            directions.uplink =
                Some(cluster.state().uplink_directions(from, &report, &cluster.credentials.authority));
            let drain_within = report.drain_within;
            cluster.hear(from, report);
            directions.is_drained = drain_within.is_some_and(|within| cluster.drain_to_stop(from, within));
        }
        Box::pin(std::future::ready(encode(&directions)))
    }

    fn link_changed(&self, _peer: &PeerName, _up: bool) {}

    fn is_open(&self) -> bool {
        self.cluster().is_some()
    }

    fn vet(&self, peer: &PeerName, claim: &Claim) -> Result<(), Denial> {
        self.cluster().ok_or_else(not_active)?.state().names().vet(peer, claim, Instant::now())
    }
}
