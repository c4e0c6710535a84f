//! The table of peers: which are wanted, and the one link to each.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use quinn::{Connection, Endpoint};
use tokio::{runtime::Handle, sync::watch, task::AbortHandle};

use crate::{
    COORDINATOR, Denial, Identity, Inbox, PeerName, RevokedKeys, TransportError, Uplink, address,
    boots::Start,
    dial::{self, Way},
    error::Close,
    expiry::ClusterClock,
    hello::{Greeted, Hello},
    link::Link,
    log_limit::LogLimit,
    meter::Meter,
    quic,
    relay::{PeerId, Switchboard},
    secret, silence,
    transport::Settings,
};

/// So many peers are remembered that are neither connected nor wanted.
pub(crate) const MAX_IDLE_PEERS: usize = 1024;

pub(crate) struct Peers {
    pub(crate) name: PeerName,
    pub(crate) log_limit: LogLimit,
    pub(crate) start: Start,
    /// Why it has closed, if a peer made it.
    pub(crate) expulsion: OnceLock<TransportError>,
    pub(crate) settings: Settings,
    pub(crate) uplink: Uplink,
    pub(crate) meter: Arc<Meter>,
    pub(crate) switchboard: Arc<Switchboard>,
    pub(crate) clock: ClusterClock,
    incarnation: u64,
    runtime: Handle,
    table: Mutex<Table>,
    /// Held from a change of link until the inbox has heard of it, which keeps the news in order. The table
    /// is not, since the inbox may send.
    announcing: Mutex<()>,
    changes: watch::Sender<()>,
}

pub(crate) struct Endpoints {
    pub(crate) direct: Endpoint,
    pub(crate) relayed: Endpoint,
    pub(crate) listens: bool,
    /// Where its socket is bound, unless that is wrapped and the kernel's routes say nothing.
    pub(crate) routed_from: Option<SocketAddr>,
}

struct Table {
    /// Given up on closing, since an inbox that holds the transport would keep both alive for ever.
    running: Option<(Endpoints, Arc<dyn Inbox>)>,
    peers: HashMap<PeerName, Peer>,
    last_link_id: u64,
}

#[derive(Default)]
struct Peer {
    link: Option<Arc<Link>>,
    last_link_id: Option<u64>,
    last_rtt: Option<Duration>,
    diallers: Vec<Dialler>,
    last_error: Option<String>,
}

struct Dialler {
    way: Way,
    task: AbortHandle,
}

impl Table {
    fn entry(&mut self, peer: &PeerName) -> &mut Peer {
        let is_idle = |entry: &Peer| entry.link.is_none() && entry.diallers.is_empty();
        if !self.peers.contains_key(peer)
            && self.peers.values().filter(|it| is_idle(it)).count() >= MAX_IDLE_PEERS
        {
            self.peers.retain(|_, entry| !is_idle(entry));
        }
        self.peers.entry(peer.clone()).or_default()
    }
}

impl Drop for Dialler {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Peers {
    pub(crate) fn new(
        Identity { name, start, .. }: Identity,
        endpoints: Endpoints,
        inbox: Arc<dyn Inbox>,
        settings: Settings,
        uplink: Uplink,
        meter: Arc<Meter>,
        switchboard: Arc<Switchboard>,
    ) -> Arc<Self> {
        let incarnation = u64::from_le_bytes(secret::random_bytes());
        // Ids start at a random place, so that no earlier process has used them.
        let table =
            Table { running: Some((endpoints, inbox)), peers: HashMap::new(), last_link_id: incarnation / 2 };
        Arc::new(Self {
            name,
            log_limit: LogLimit::default(),
            start,
            expulsion: OnceLock::new(),
            settings,
            uplink,
            meter,
            switchboard,
            clock: ClusterClock::default(),
            incarnation,
            runtime: Handle::current(),
            table: Mutex::new(table),
            announcing: Mutex::new(()),
            changes: watch::Sender::new(()),
        })
    }

    pub(crate) fn link(&self, peer: &str) -> Option<Arc<Link>> {
        self.table.lock().peers.get(peer)?.link.clone()
    }

    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        self.table.lock().peers.values().filter_map(|peer| peer.link.clone()).collect()
    }

    pub(crate) fn needs_link(&self, peer: &str) -> bool {
        self.link(peer).is_none_or(|link| link.is_silent())
    }

    pub(crate) fn is_dialling(&self, peer: &str) -> bool {
        self.table.lock().peers.get(peer).is_some_and(|entry| !entry.diallers.is_empty())
    }

    pub(crate) fn wake_diallers(&self) {
        self.changes.send_replace(());
    }

    pub(crate) fn last_rtt(&self, peer: &str) -> Option<Duration> {
        self.link(peer)
            .map(|link| link.connection.rtt())
            .or_else(|| self.table.lock().peers.get(peer)?.last_rtt)
    }

    fn inbox(&self) -> Option<Arc<dyn Inbox>> {
        self.table.lock().running.as_ref().map(|(_, inbox)| inbox.clone())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.table.lock().running.is_none()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.inbox().is_some_and(|inbox| inbox.is_open())
    }

    /// Waits until `condition` holds, checking it whenever a link comes or goes.
    pub(crate) async fn until(&self, condition: impl Fn() -> bool) {
        let mut changes = self.changes.subscribe();
        while !condition() && changes.changed().await.is_ok() {}
    }

    pub(crate) fn endpoint_for(&self, address: SocketAddr) -> Option<Endpoint> {
        let table = self.table.lock();
        let (Endpoints { direct, relayed, .. }, _) = table.running.as_ref()?;
        Some(if PeerId::at(address).is_some() { relayed } else { direct }.clone())
    }

    pub(crate) fn has_route(&self, to: SocketAddr) -> bool {
        let local = self.table.lock().running.as_ref().and_then(|(endpoints, _)| endpoints.routed_from);
        local.is_none_or(|local| address::has_route(local, to))
    }

    /// Later connections show this identity's certificate. Not for a transport that admits.
    pub(crate) fn present(&self, identity: &Identity) -> Result<(), TransportError> {
        let server = quic::server_config(identity, false)?;
        let client = quic::client_config(&identity.ca, Some(identity))?;
        let mut table = self.table.lock();
        let (Endpoints { direct, relayed, listens, .. }, _) =
            table.running.as_mut().ok_or(TransportError::Closed)?;
        direct.set_server_config(listens.then(|| server.clone()));
        relayed.set_server_config(Some(server));
        direct.set_default_client_config(client.clone());
        relayed.set_default_client_config(client);
        Ok(())
    }

    /// Keeps dialling `peer` in each of `ways`, or with none stops.
    pub(crate) fn dial(self: &Arc<Self>, peer: &str, ways: Vec<Way>) {
        let mut table = self.table.lock();
        let known = table.peers.get(peer).into_iter().flat_map(|entry| &entry.diallers);
        if known.map(|dialler| &dialler.way).eq(&ways) || table.running.is_none() || peer == &*self.name {
            return;
        }
        let peer = PeerName::from(peer);
        let entry = table.entry(&peer);
        entry.last_error = None;
        let diallers = ways.into_iter().map(|way| {
            let dialling = dial::keep_connected(self.clone(), peer.clone(), way.clone());
            Dialler { way, task: self.runtime.spawn(dialling).abort_handle() }
        });
        entry.diallers = diallers.collect();
    }

    /// Returns whether the error differs from the one before.
    pub(crate) fn note_error(&self, peer: &PeerName, error: String) -> bool {
        let mut table = self.table.lock();
        let last = &mut table.entry(peer).last_error;
        last.replace(error) != *last
    }

    pub(crate) fn why_not_connected(&self, peer: &str) -> TransportError {
        let table = self.table.lock();
        if table.running.is_none() {
            return self.expulsion.get().cloned().unwrap_or(TransportError::Closed);
        }
        let cause = match table.peers.get(peer) {
            Some(Peer { last_error: Some(error), .. }) => error.clone(),
            Some(Peer { diallers, .. }) if !diallers.is_empty() => {
                let addresses: Vec<String> = diallers.iter().map(|it| it.way.to_string()).collect();
                format!("no answer yet from {}", addresses.join(" or "))
            }
            _ => "it has not dialled in, and there is no address to dial it at".into(),
        };
        TransportError::NotConnected { peer: peer.into(), cause }
    }

    pub(crate) fn hello_for(&self, peer: &str) -> Hello {
        let table = self.table.lock();
        let unlinked =
            table.peers.get(peer).filter(|entry| !entry.link.as_ref().is_some_and(|l| l.is_open()));
        Hello {
            versions: self.settings.versions.clone(),
            incarnation: self.incarnation,
            lost_link: unlinked.and_then(|entry| entry.last_link_id),
            boots: self.start.boots.clone(),
            place: self.start.place,
            site: self.uplink.site.as_ref().map(|site| secret::fingerprint(site.as_bytes())),
            is_metered: self.uplink.is_metered,
        }
    }

    /// Makes `connection` the link to `peer` and returns the link's id, or closes it in favour of the present
    /// link. `decided` is the id that the peer gave it, if the decision is the peer's. Of the links to other
    /// processes of the peer, only `replaceable` gives way. On an error the connection is closed.
    pub(crate) fn offer(
        self: &Arc<Self>,
        peer: &PeerName,
        connection: &Connection,
        greeted: Greeted,
        replaceable: Option<u64>,
        decided: Option<u64>,
    ) -> Result<Option<u64>, String> {
        let _announcing = self.announcing.lock();
        let Some(inbox) = self.inbox() else { return Ok(None) };
        let refuse = |close: Close, reason: String| {
            close.apply(connection, &reason);
            reason
        };
        if let Some(present) = self.link(peer).filter(|present| present.is_open()) {
            let is_same_process = present.greeted.incarnation == greeted.incarnation;
            if is_same_process && decided.map_or(greeted.lost_link != Some(present.id), |id| id < present.id)
            {
                Close::Superseded.apply(connection, "already connected");
                return Ok(None);
            }
            if !is_same_process && replaceable != Some(present.id) {
                return Err(refuse(Close::Later, format!("another process has just connected as `{peer}`")));
            }
        }
        if greeted.claim.has_expired && *self.name != *COORDINATOR {
            let reason = format!(
                "by the clock of `{}`, the certificate of `{peer}` has expired; a coordinator mends either",
                self.name
            );
            return Err(refuse(Close::Later, reason));
        }
        inbox.vet(peer, &greeted.claim).map_err(|denial| match denial {
            Denial::Final(reason) => refuse(Close::Expelled, reason),
            Denial::ForNow(reason) => refuse(Close::Later, reason),
        })?;
        let mut table = self.table.lock();
        table.last_link_id += 1;
        let id = decided.unwrap_or(table.last_link_id);
        let entry = table.entry(peer);
        let link = Link::new(peer.clone(), id, greeted, connection.clone(), &self.settings, &self.meter);
        let replaced = entry.link.replace(link.clone());
        entry.last_link_id = Some(id);
        entry.last_error = None;
        drop(table);

        match link.relayed {
            None => self.switchboard.plug(peer, connection),
            Some(_) => drop(self.switchboard.unplug(peer)),
        }
        if link.is_local {
            self.meter.add_neighbour(connection.remote_address(), id);
        }
        if let Some(replaced) = replaced {
            replaced.retire();
            Close::Superseded.apply(&replaced.connection, "replaced by a newer connection under this name");
        }
        tracing::debug!(%peer, remote = %connection.remote_address(), "link up");
        inbox.link_changed(peer, true);
        self.changes.send_replace(());
        self.runtime.spawn(self.clone().run_link(link, inbox));
        Ok(Some(id))
    }

    /// Also ends a link that had been vetted, and was just coming up.
    pub(crate) fn expel(&self, peer: &str, reason: &str) {
        let _announcing = self.announcing.lock();
        if let Some(link) = self.link(peer) {
            link.retire();
            Close::Expelled.apply(&link.connection, reason);
        }
    }

    pub(crate) fn expel_revoked(&self, keys: &RevokedKeys, reason: &str) {
        let _announcing = self.announcing.lock();
        for link in self.links().iter().filter(|link| keys.contains(&link.greeted.claim.public_key)) {
            link.retire();
            Close::Expelled.apply(&link.connection, reason);
        }
    }

    /// Closes the transport if `connection` has ended with our expulsion. Once the coordinator has accepted
    /// this process, no node can overrule it.
    pub(crate) fn heed_expulsion(&self, peer: &PeerName, connection: &Connection) {
        let Some(reason) = connection.close_reason() else { return };
        let error = TransportError::handshake(peer, connection.remote_address(), reason);
        let was_accepted =
            self.table.lock().peers.get(COORDINATOR).is_some_and(|it| it.last_link_id.is_some());
        if matches!(error, TransportError::Expelled { .. })
            && *self.name != *COORDINATOR
            && (**peer == *COORDINATOR || !was_accepted)
        {
            self.expulsion.get_or_init(|| error);
            self.close();
        }
    }

    async fn run_link(self: Arc<Self>, link: Arc<Link>, inbox: Arc<dyn Inbox>) {
        let cause = tokio::select! {
            cause = link.serve(&inbox) => cause,
            cause = silence::watch(&self, &link) => {
                Close::Broken.apply(&link.connection, &cause);
                cause
            }
        };
        self.heed_expulsion(&link.peer, &link.connection);
        let _announcing = self.announcing.lock();
        link.retire();
        self.meter.remove_neighbour(link.id);
        let mut table = self.table.lock();
        let closing = table.running.is_none();
        let Some(entry) = table.peers.get_mut(&link.peer) else { return };
        if entry.link.take_if(|present| Arc::ptr_eq(present, &link)).is_none() {
            return;
        }
        entry.last_error = Some(format!("the connection ended: {cause}"));
        entry.last_rtt = Some(link.connection.rtt());
        drop(table);

        self.switchboard.unplug(&link.peer);
        if !closing && self.log_limit.allows() {
            tracing::info!(peer = %link.peer, ?cause, "link down");
        }
        inbox.link_changed(&link.peer, false);
        self.changes.send_replace(());
    }

    /// Stops dialling and closes every connection.
    pub(crate) fn close(&self) {
        let running = {
            let mut table = self.table.lock();
            table.peers.values_mut().for_each(|peer| peer.diallers.clear());
            table.running.take()
        };
        for endpoint in running.iter().flat_map(|(it, _)| [&it.relayed, &it.direct]) {
            endpoint.close(Close::Done.code(), b"shutting down");
        }
        self.switchboard.clear();
        self.changes.send_replace(());
    }
}
