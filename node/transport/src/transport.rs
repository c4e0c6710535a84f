//! The handle through which a node or the coordinator talks to its peers.

use std::{
    collections::BTreeSet,
    fmt,
    net::SocketAddr,
    ops::RangeInclusive,
    pin::Pin,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use quinn::AsyncUdpSocket;

use crate::{
    Address, Admission, Claim, Denial, Identity, Lane, LinkStats, MAX_MESSAGE_BYTES, PeerName, RevokedKeys,
    Traffic, TransportError, WrapSocket, accept,
    address::{self, LookUp},
    call,
    dial::Way,
    error::Close,
    hello::WIRE_VERSIONS,
    lane::Priority,
    meter::Meter,
    peers::{Endpoints, Peers},
    quic,
    relay::Switchboard,
    socket,
};

/// Unacknowledged messages on all the data lanes to one peer.
const DATA_QUEUE_BYTES: usize = 256 << 20;
const LANE_IDLE: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const CLOSE_POLL: Duration = Duration::from_millis(2);

/// Receives what peers send. Its methods run on the transport's runtime: they must not block, and may use
/// the transport.
pub trait Inbox: Send + Sync + 'static {
    fn message(&self, from: &PeerName, bytes: Bytes);

    /// The future gives the response. It is run to its end even if the caller has given up.
    fn request(&self, from: &PeerName, bytes: Bytes) -> Pin<Box<dyn Future<Output = Vec<u8>> + Send>>;

    /// `up` comes before the connection's first message, and again when a connection replaces another,
    /// since messages may have been lost with the old one.
    fn link_changed(&self, peer: &PeerName, up: bool);

    /// While it is not, new connections are refused in a way that makes their peers try again.
    fn is_open(&self) -> bool {
        true
    }

    /// Decides whether a peer with a valid certificate may connect. A final denial expels it.
    fn vet(&self, _peer: &PeerName, _claim: &Claim) -> Result<(), Denial> {
        Ok(())
    }
}

#[derive(Clone)]
pub struct TransportOptions {
    pub identity: Identity,
    /// `None` only dials out, and accepts connections only through a relay.
    pub listen: Option<SocketAddr>,
    pub uplink: Uplink,
    pub admission: Option<Admission>,
    pub wrap_socket: Option<WrapSocket>,
}

/// The way out of a site.
#[derive(Clone, Debug, Default)]
pub struct Uplink {
    /// Direct connections between peers of one site are neither metered, limited nor counted.
    pub site: Option<String>,
    /// Its connections say as little as they can.
    pub is_metered: bool,
    pub upload_limit_bytes_per_s: Option<u64>,
    /// It passes packets on between peers that cannot dial each other.
    pub is_relay: bool,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) look_up: LookUp,
    pub(crate) versions: RangeInclusive<u16>,
    pub(crate) data_queue_bytes: usize,
    pub(crate) lane_idle: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            look_up: Arc::new(address::look_up),
            versions: WIRE_VERSIONS,
            data_queue_bytes: DATA_QUEUE_BYTES,
            lane_idle: LANE_IDLE,
        }
    }
}

/// One UDP socket, and on it one connection to each peer. Dropping the last clone closes them all.
#[derive(Clone)]
pub struct Transport(Arc<Owner>);

struct Owner {
    peers: Arc<Peers>,
    local_addr: SocketAddr,
    listens: bool,
    socket: Weak<dyn AsyncUdpSocket>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.peers.close();
    }
}

impl Transport {
    /// Binds the socket. Must be called within a tokio runtime, on which the transport's tasks then run.
    pub fn start(options: TransportOptions, inbox: Arc<dyn Inbox>) -> Result<Self, TransportError> {
        Self::start_with(options, inbox, Settings::default())
    }

    pub(crate) fn start_with(
        options: TransportOptions,
        inbox: Arc<dyn Inbox>,
        settings: Settings,
    ) -> Result<Self, TransportError> {
        let TransportOptions { identity, listen, uplink, admission, wrap_socket } = options;
        let socket = match (listen, &wrap_socket) {
            (Some(address), wrap) => quic::bind(address, wrap.as_ref()),
            // A wrapper knows peers by their IPv4 addresses, which a dual-stack socket would disguise.
            (None, Some(wrap)) => quic::bind(quic::ANY_IPV4, Some(wrap)),
            (None, None) => quic::bind(quic::ANY_IPV6, None).or_else(|_| quic::bind(quic::ANY_IPV4, None)),
        }?;
        let weak_socket = Arc::downgrade(&socket);
        let (meter, switchboard) =
            (Arc::new(Meter::new(uplink.upload_limit_bytes_per_s)), Arc::<Switchboard>::default());
        let (direct, relayed) = socket::pair(socket, meter.clone(), switchboard.clone(), uplink.is_relay);
        let server = listen.map(|_| quic::server_config(&identity, admission.is_some())).transpose()?;
        let client = quic::client_config(&identity.ca, Some(&identity))?;
        let (direct, local_addr) = quic::endpoint(direct, &identity.key, server, client.clone())?;
        let (relayed, _) =
            quic::endpoint(relayed, &identity.key, Some(quic::server_config(&identity, false)?), client)?;
        let (listens, routed_from) = (listen.is_some(), wrap_socket.is_none().then_some(local_addr));
        let endpoints = Endpoints { direct: direct.clone(), relayed: relayed.clone(), listens, routed_from };
        let peers = Peers::new(identity, endpoints, inbox, settings, uplink, meter, switchboard);
        if listens {
            tokio::spawn(accept::accept_all(peers.clone(), direct, admission));
        }
        tokio::spawn(accept::accept_all(peers.clone(), relayed, None));
        Ok(Self(Arc::new(Owner { peers, local_addr, listens, socket: weak_socket })))
    }

    #[cfg(test)]
    pub(crate) fn peers(&self) -> &Peers {
        &self.0.peers
    }

    pub fn name(&self) -> &PeerName {
        &self.0.peers.name
    }

    /// The socket's address. A transport that only dials has one too.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local_addr
    }

    /// Keeps a connection to `peer`, dialling `address` whenever there is none. With `None` the peer has to
    /// dial us, or if we do not listen either, we meet at a relay. A change of address leaves a working connection alone.
    pub fn want(&self, peer: &str, address: Option<SocketAddr>) {
        let way = address.map(|it| Way::At(it.into())).or((!self.0.listens).then_some(Way::Relayed));
        self.0.peers.dial(peer, Vec::from_iter(way));
    }

    /// [`Self::want`] for a peer that may be at any of these addresses. They are all dialled at once.
    pub fn want_any(&self, peer: &str, addresses: &[Address]) {
        self.0.peers.dial(peer, addresses.iter().cloned().map(Way::At).collect());
    }

    /// Stops dialling `peer`. A connection stays, since the peer may want it.
    pub fn unwant(&self, peer: &str) {
        self.0.peers.dial(peer, Vec::new());
    }

    /// Names the peers that relay for it, beside the coordinator, while it has connections to them.
    pub fn set_relays(&self, relays: BTreeSet<PeerName>) {
        self.0.peers.switchboard.set_relays(relays);
        self.0.peers.wake_diallers();
    }

    /// Each peer that it reaches through a relay, with that relay.
    pub fn relayed_peers(&self) -> Vec<(PeerName, PeerName)> {
        let peers = &self.0.peers;
        let links = peers.links().into_iter();
        links
            .filter_map(|link| Some((link.peer.clone(), peers.switchboard.relay_to(link.relayed?)?)))
            .collect()
    }

    pub fn traffic(&self) -> Traffic {
        self.0.peers.meter.traffic()
    }

    /// Shows a node's renewed certificate from now on. Its connections stay.
    pub fn present(&self, identity: &Identity) -> Result<(), TransportError> {
        self.0.peers.present(identity)
    }

    /// The coordinator's, in microseconds since 1970. Peers' certificates are judged by it.
    pub fn set_time(&self, now: i64) {
        self.0.peers.clock.set(now);
    }

    /// Ends every connection, and tells the peers why. They may dial again.
    pub fn hang_up(&self, reason: &str) {
        self.0.peers.links().iter().for_each(|link| Close::Done.apply(&link.connection, reason));
    }

    /// Ends the connection to `peer`, which may dial again.
    pub fn hang_up_on(&self, peer: &str, reason: &str) {
        self.0.peers.link(peer).inspect(|link| Close::Done.apply(&link.connection, reason));
    }

    /// Ends the connection to `peer`, and tells it to stop for good. Not to be called from the inbox.
    pub fn expel(&self, peer: &str, reason: &str) {
        self.0.peers.expel(peer, reason);
    }

    /// [`Self::expel`] for every peer that is connected with one of these keys.
    pub fn expel_revoked(&self, keys: &RevokedKeys, reason: &str) {
        self.0.peers.expel_revoked(keys, reason);
    }

    /// Waits until this node is refused as a copy or as replaced, which has closed the transport, and says why.
    pub async fn expelled(&self) -> TransportError {
        let peers = &self.0.peers;
        peers.until(|| peers.expulsion.get().is_some()).await;
        if let Err(error) = peers.start.withdraw() {
            tracing::warn!("{error}");
        }
        peers.expulsion.get().cloned().unwrap_or(TransportError::Closed)
    }

    /// Whether there is a connection to `peer`, and its process still answers on it.
    pub async fn answers_within(&self, peer: &str, patience: Duration) -> bool {
        let Some(link) = self.0.peers.link(peer) else { return false };
        link.answers_within(patience).await
    }

    pub fn is_connected(&self, peer: &str) -> bool {
        self.0.peers.link(peer).is_some()
    }

    /// Why there is no connection to `peer`, or that it has gone silent.
    pub fn trouble_with(&self, peer: &str) -> Option<String> {
        match self.0.peers.link(peer) {
            Some(link) => link.is_silent().then(|| "it does not answer".to_owned()),
            None => Some(match self.0.peers.why_not_connected(peer) {
                TransportError::NotConnected { cause, .. } => cause,
                other => other.to_string(),
            }),
        }
    }

    pub fn link(&self, peer: &str) -> Option<LinkStats> {
        self.0.peers.link(peer).map(|link| link.stats())
    }

    /// Queues a message without blocking. Returns false, and drops it, if there is no connection, the queue is
    /// full, or it is over [`MAX_MESSAGE_BYTES`]. A queued message is lost only with its connection.
    pub fn send(&self, peer: &str, lane: Lane, bytes: Bytes) -> bool {
        self.0.peers.link(peer).is_some_and(|link| link.outbox.send(lane, bytes))
    }

    /// Sends a request, ahead of data, and waits for the response. Fails at once without a connection.
    pub async fn call(&self, peer: &str, bytes: Bytes, timeout: Duration) -> Result<Bytes, TransportError> {
        self.call_at(Priority::Call, peer, bytes, timeout).await
    }

    /// [`Self::call`] for much data: it shares the link with the data lanes, in both directions.
    pub async fn call_bulk(
        &self,
        peer: &str,
        bytes: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, TransportError> {
        self.call_at(Priority::Data, peer, bytes, timeout).await
    }

    async fn call_at(
        &self,
        priority: Priority,
        peer: &str,
        request: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, TransportError> {
        if request.len() > MAX_MESSAGE_BYTES {
            return Err(TransportError::TooLarge(request.len()));
        }
        let link = self.0.peers.link(peer).ok_or_else(|| self.0.peers.why_not_connected(peer))?;
        match tokio::time::timeout(timeout, call::ask(&link, request, priority)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => {
                let cause =
                    link.connection.close_reason().map_or(error.to_string(), |ended| ended.to_string());
                Err(TransportError::Call { peer: link.peer.clone(), cause })
            }
            Err(_) => Err(TransportError::Timeout { peer: link.peer.clone(), timeout }),
        }
    }

    /// Gives queued messages a moment to leave, tells the peers, and frees the socket and the inbox.
    pub async fn close(&self) {
        let Owner { peers, socket, .. } = &*self.0;
        poll_until(FLUSH_TIMEOUT, || peers.links().iter().all(|link| link.outbox.queued_bytes() == 0)).await;
        // Their last words need the links to their relays.
        let relayed = Vec::from_iter(peers.links().into_iter().filter(|link| link.relayed.is_some()));
        if !relayed.is_empty() {
            relayed.iter().for_each(|link| Close::Done.apply(&link.connection, "shutting down"));
            tokio::time::sleep(CLOSE_POLL).await;
        }
        drop(relayed);
        peers.close();
        poll_until(RELEASE_TIMEOUT, || socket.strong_count() == 0).await;
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport")
            .field("name", self.name())
            .field("local_addr", &self.local_addr())
            .finish()
    }
}

/// For what quinn does without telling: letting go of buffers, and of the socket.
async fn poll_until(timeout: Duration, condition: impl Fn() -> bool) {
    let deadline = tokio::time::Instant::now() + timeout;
    while !condition() && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(CLOSE_POLL).await;
    }
}
