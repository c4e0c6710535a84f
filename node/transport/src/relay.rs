//! Carrying the packets of two peers that cannot dial each other through a third, to which both have a link.
//!
//! The two run an ordinary QUIC connection, so the relay can neither read it nor pose as either end. Each packet
//! travels in a UDP datagram of its own, behind a header:
//!
//! | bytes | on the way to the relay | from the relay |
//! | --- | --- | --- |
//! | 1 | [`TO_RELAY`] | [`FROM_RELAY`] |
//! | 8 | the ticket of the sender's link to the relay | that of the receiver's |
//! | 8 | the receiver's id | the sender's id |
//!
//! Both ends of a link derive its ticket from its keys, so a relay keeps nothing for a pair, and sends to wherever
//! the receiver's link has moved. A sender with no route tries all its relays at once, and keeps to the one that
//! answers. The connection knows its peer by an address made of the id, and so outlasts any relay.

use std::{
    collections::{BTreeSet, HashMap},
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use quinn::Connection;

use crate::{COORDINATOR, PeerName, address::canonical, secret};

/// No QUIC packet begins so, as long as its fixed bit is not greased.
const TO_RELAY: u8 = 1;
const FROM_RELAY: u8 = 2;
const HEADER_BYTES: usize = 17;

/// Of IPv6's prefix for addresses that no router forwards.
const PREFIX: u64 = 0x0100 << 48;
const MAX_ROUTES: usize = 4096;
/// A route that has brought nothing for so long gives way to one that does.
const STALE_AFTER: Duration = Duration::from_millis(500);
/// How often a pair that talks through the coordinator tries to leave it to its own work.
const TRY_NODES_EVERY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PeerId(u64);

/// A direct link, as a way for relayed packets.
pub(crate) struct Leg {
    peer: PeerName,
    id: PeerId,
    ticket: u64,
    pub(crate) connection: Connection,
}

struct Route {
    relay: PeerName,
    heard_at: Instant,
    tried_nodes_at: Instant,
}

/// No connection is touched while this is locked, since connections send with their own locks held.
#[derive(Default)]
pub(crate) struct Switchboard(Mutex<Board>);

#[derive(Default)]
struct Board {
    by_ticket: HashMap<u64, Arc<Leg>>,
    by_id: HashMap<PeerId, Arc<Leg>>,
    /// Beside the coordinator.
    relays: BTreeSet<PeerName>,
    routes: HashMap<PeerId, Route>,
}

/// What is to become of a packet that has arrived.
pub(crate) enum Errand {
    Forward(Datagram),
    Deliver { from: SocketAddr, packet: Vec<u8> },
}

pub(crate) struct Datagram {
    pub(crate) to: SocketAddr,
    /// A host with several addresses must answer from the one that the NAT knows.
    pub(crate) from: Option<IpAddr>,
    pub(crate) bytes: Vec<u8>,
}

impl PeerId {
    pub(crate) fn of(peer: &str) -> Self {
        Self(secret::fingerprint(peer.as_bytes()))
    }

    pub(crate) fn address(self) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(u128::from(PREFIX) << 64 | u128::from(self.0)).into(), 1)
    }

    /// `None` for a real address.
    pub(crate) fn at(address: SocketAddr) -> Option<Self> {
        let IpAddr::V6(ip) = address.ip() else { return None };
        (ip.to_bits() >> 64 == PREFIX.into()).then_some(Self(ip.to_bits() as u64))
    }
}

pub(crate) fn is_relayed(packet: &[u8]) -> bool {
    matches!(packet.first(), Some(&(TO_RELAY | FROM_RELAY)))
}

impl Leg {
    fn wrap(&self, kind: u8, other: PeerId, packet: &[u8]) -> Datagram {
        let bytes = [&[kind][..], &self.ticket.to_le_bytes(), &other.0.to_le_bytes(), packet].concat();
        Datagram { to: self.connection.remote_address(), from: self.connection.local_ip(), bytes }
    }
}

impl Switchboard {
    pub(crate) fn plug(&self, peer: &PeerName, connection: &Connection) {
        let mut ticket = [0; 8];
        if connection.export_keying_material(&mut ticket, b"garua relay ticket", b"").is_err() {
            return;
        }
        let (id, ticket) = (PeerId::of(peer), u64::from_le_bytes(ticket));
        let leg = Arc::new(Leg { peer: peer.clone(), id, ticket, connection: connection.clone() });
        let _replaced = self.unplug(peer);
        let board = &mut *self.0.lock();
        board.by_ticket.insert(ticket, leg.clone());
        board.by_id.insert(id, leg);
    }

    /// Gives the leg, which must not be dropped under the lock.
    pub(crate) fn unplug(&self, peer: &str) -> Option<Arc<Leg>> {
        let (id, board) = (PeerId::of(peer), &mut *self.0.lock());
        let leg = board.by_id.remove(&id)?;
        board.by_ticket.remove(&leg.ticket);
        Some(leg)
    }

    /// Its connections hold the socket that holds it.
    pub(crate) fn clear(&self) {
        let _board = std::mem::take(&mut *self.0.lock());
    }

    pub(crate) fn set_relays(&self, relays: BTreeSet<PeerName>) {
        self.0.lock().relays = relays;
    }

    /// The links to all the relays that it may use.
    pub(crate) fn relays(&self) -> Vec<Arc<Leg>> {
        self.0.lock().relay_legs()
    }

    pub(crate) fn relay_to(&self, peer: PeerId) -> Option<PeerName> {
        Some(self.0.lock().routes.get(&peer)?.relay.clone())
    }

    /// Its next packets try every relay.
    pub(crate) fn forget_route(&self, peer: PeerId) {
        self.0.lock().routes.remove(&peer);
    }

    /// What to send so that `packet` reaches `peer`.
    pub(crate) fn dispatch(&self, peer: PeerId, packet: &[u8]) -> Vec<Datagram> {
        let legs = self.0.lock().legs_to(peer, Instant::now());
        legs.iter().map(|leg| leg.wrap(TO_RELAY, peer, packet)).collect()
    }

    /// Only what a peer sends from the present address of its link counts.
    pub(crate) fn sort(&self, source: SocketAddr, datagram: &[u8], is_relay: bool) -> Option<Errand> {
        let (header, packet) = datagram.split_first_chunk::<HEADER_BYTES>()?;
        let [ticket, other] = [1, 9].map(|at| header[at..].first_chunk().map(|it| u64::from_le_bytes(*it)));
        let (leg, other) = (self.0.lock().by_ticket.get(&ticket?)?.clone(), PeerId(other?));
        if canonical(leg.connection.remote_address()) != canonical(source) {
            return None;
        }
        if header[0] == FROM_RELAY {
            self.0.lock().hear(other, &leg.peer, Instant::now());
            return Some(Errand::Deliver { from: other.address(), packet: packet.to_vec() });
        }
        let onward = self.0.lock().by_id.get(&other).filter(|_| is_relay)?.clone();
        Some(Errand::Forward(onward.wrap(FROM_RELAY, leg.id, packet)))
    }
}

impl Board {
    fn relay_legs(&self) -> Vec<Arc<Leg>> {
        let names = self.relays.iter().map(|name| &**name).chain([COORDINATOR]);
        names.filter_map(|name| self.by_id.get(&PeerId::of(name)).cloned()).collect()
    }

    fn legs_to(&mut self, peer: PeerId, now: Instant) -> Vec<Arc<Leg>> {
        let Some(route) = self.routes.get_mut(&peer) else { return self.relay_legs() };
        if *route.relay == *COORDINATOR && now >= route.tried_nodes_at + TRY_NODES_EVERY {
            route.tried_nodes_at = now;
            return self.relay_legs();
        }
        self.by_id.get(&PeerId::of(&route.relay)).map_or_else(|| self.relay_legs(), |leg| vec![leg.clone()])
    }

    fn hear(&mut self, peer: PeerId, relay: &PeerName, now: Instant) {
        if self.routes.len() >= MAX_ROUTES {
            self.routes.clear();
        }
        let new = || Route { relay: relay.clone(), heard_at: now, tried_nodes_at: now };
        let route = self.routes.entry(peer).or_insert_with(new);
        if route.relay == *relay || *route.relay == *COORDINATOR || now > route.heard_at + STALE_AFTER {
            (route.relay, route.heard_at) = (relay.clone(), now);
        }
    }
}
