//! Dialling a peer for as long as it is wanted.

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use quinn::Connection;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    Address, COORDINATOR, PeerName, TransportError,
    address::canonical,
    hello,
    peers::Peers,
    quic,
    relay::{Leg, PeerId},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// A link that ends sooner counts as a failure, or two peers could reconnect in a tight loop.
const STEADY_AFTER: Duration = Duration::from_millis(250);
const SHORTEST_KNOCK: Duration = Duration::from_millis(200);
const KNOCK_ROUND_TRIPS: u32 = 4;
/// Knocks are this part of the outage apart, so they thin out, and end after half a minute.
const KNOCKS_PER_OUTAGE: u32 = 16;
/// The head start that each address of a host name has on the next.
const STAGGER: Duration = Duration::from_millis(250);

/// An attempt costs 5 to 10 kB. On a metered link they are this part of the outage apart.
const METERED_ATTEMPTS_PER_OUTAGE: u32 = 4;
const METERED_MAX_BACKOFF: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq)]
pub(crate) enum Way {
    At(Address),
    Relayed,
}

struct Dialler {
    peers: Arc<Peers>,
    peer: PeerName,
    way: Way,
    /// As the name server last gave them. They are still tried while it is slow or down.
    addresses: Vec<SocketAddr>,
    lookup: JoinSet<Result<Vec<SocketAddr>, String>>,
}

pub(crate) async fn keep_connected(peers: Arc<Peers>, peer: PeerName, way: Way) {
    let (addresses, lookup) = Default::default();
    let mut dialler = Dialler { peers: peers.clone(), peer: peer.clone(), way, addresses, lookup };
    let (mut backoff, mut lost_at) = (FIRST_BACKOFF, Instant::now());
    // The peer's latest error may be that of another of its addresses.
    let mut logged = None;
    loop {
        let waiting_since = Instant::now();
        peers.until(|| peers.needs_link(&peer)).await;
        if waiting_since.elapsed() > STEADY_AFTER {
            (backoff, lost_at, logged) = (FIRST_BACKOFF, Instant::now(), None);
        }
        let started = Instant::now();
        if let Err(error) = dialler.attempt(lost_at).await
            && peers.link(&peer).is_none()
            && !peers.is_closed()
            && peers.note_error(&peer, error.to_string())
            && logged.replace(error.to_string()) != logged
            && peers.log_limit.allows()
        {
            tracing::warn!("{error}; dialling again");
        }
        let thrift = (lost_at.elapsed() / METERED_ATTEMPTS_PER_OUTAGE).min(METERED_MAX_BACKOFF);
        let pause = if peers.uplink.is_metered { backoff.max(thrift) } else { backoff };
        // A steady link ends the pause, so that its loss is answered at once.
        let steady = async {
            peers.until(|| !peers.needs_link(&peer)).await;
            sleep(STEADY_AFTER).await;
        };
        tokio::select! {
            () = sleep_until(started + pause) => {}
            () = steady => backoff = FIRST_BACKOFF,
        }
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

impl Dialler {
    async fn attempt(&mut self, lost_at: Instant) -> Result<(), TransportError> {
        let mut calls = JoinSet::new();
        for (turn, address) in (0..).zip(self.destinations().await?) {
            let (peers, peer) = (self.peers.clone(), self.peer.clone());
            calls.spawn(async move {
                if turn > 0 {
                    sleep(STAGGER * turn).await;
                }
                tokio::select! {
                    connected = connect(&peers, &peer, address) => connected,
                    Some(connected) = knock(&peers, &peer, address, lost_at) => connected,
                }
            });
        }
        let mut outcome = Err(TransportError::Closed);
        while outcome.is_err()
            && let Some(Ok(next)) = calls.join_next().await
        {
            outcome = next;
        }
        drop(calls);
        let outcome = async { hello::greet(&self.peers, &self.peer, &outcome?).await }.await;
        outcome.inspect_err(|_| self.look_up())
    }

    /// At least one.
    async fn destinations(&mut self) -> Result<Vec<SocketAddr>, TransportError> {
        let relayed = PeerId::of(&self.peer);
        match self.way {
            Way::At(Address::Host(..)) => return self.resolve().await,
            Way::At(Address::Ip(address)) if !self.needs_relay_to(address) => return Ok(vec![address]),
            _ => self.peers.switchboard.forget_route(relayed),
        }
        // A link to a relay may be just coming up.
        let has_relay = || !self.peers.switchboard.relays().is_empty();
        let cause = || "it can be reached only through a relay, and there is no connection to one".into();
        timeout(MAX_BACKOFF, self.peers.until(has_relay))
            .await
            .map(|()| vec![relayed.address()])
            .map_err(|_| TransportError::NotConnected { peer: self.peer.clone(), cause: cause() })
    }

    /// Such as an IPv6 address, from a site that has only IPv4. While the uplink is down no relay has a route either,
    /// and a pair that met at one just as it came back would stay there.
    fn needs_relay_to(&self, address: SocketAddr) -> bool {
        let is_routed = |relay: &Arc<Leg>| self.peers.has_route(canonical(relay.connection.remote_address()));
        *self.peer != *COORDINATOR
            && !self.peers.has_route(address)
            && self.peers.switchboard.relays().iter().any(is_routed)
    }

    async fn resolve(&mut self) -> Result<Vec<SocketAddr>, TransportError> {
        let mut answer = self.lookup.try_join_next();
        if self.addresses.is_empty() && answer.is_none() {
            self.look_up();
            answer = self.lookup.join_next().await;
        }
        match answer {
            Some(Ok(Ok(addresses))) => self.addresses = addresses,
            Some(Ok(Err(cause))) if self.addresses.is_empty() => {
                return Err(TransportError::NotConnected { peer: self.peer.clone(), cause });
            }
            _ => {}
        }
        let mut addresses = self.addresses.clone();
        if addresses.iter().any(|address| self.peers.has_route(*address)) {
            addresses.retain(|address| self.peers.has_route(*address));
        }
        Ok(addresses)
    }

    fn look_up(&mut self) {
        if let (Way::At(host @ Address::Host(..)), true) = (&self.way, self.lookup.is_empty()) {
            self.lookup.spawn(host.clone().resolve_with(self.peers.settings.look_up.clone()));
        }
    }
}

async fn connect(peers: &Peers, peer: &PeerName, address: SocketAddr) -> Result<Connection, TransportError> {
    quic::connect(&peers.endpoint_for(address).ok_or(TransportError::Closed)?, peer, address).await
}

/// Short attempts beside a patient one, whose retries soon lie seconds apart. They find a restarted peer at once.
async fn knock(
    peers: &Peers,
    peer: &PeerName,
    address: SocketAddr,
    lost_at: Instant,
) -> Option<Result<Connection, TransportError>> {
    let shortest = SHORTEST_KNOCK.max(peers.last_rtt(peer).unwrap_or(quic::INITIAL_RTT) * KNOCK_ROUND_TRIPS);
    let period = || shortest.max(lost_at.elapsed() / KNOCKS_PER_OUTAGE);
    sleep(period()).await;
    while period() < MAX_BACKOFF && peers.needs_link(peer) && !peers.uplink.is_metered {
        if let Ok(connected) = timeout(period(), connect(peers, peer, address)).await {
            return Some(connected);
        }
    }
    None
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(address) => address.fmt(f),
            Self::Relayed => f.write_str("any relay"),
        }
    }
}
