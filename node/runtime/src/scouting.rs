//! Driving the node's scout: its clock, its messages, and the connections that they need.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_placement::{MAX_KNOWN_NODES, Message, NodeId, Scout, TICK};
use garua_record::encoding::decode;
use garua_transport::{COORDINATOR, PeerName, validate_name};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::envelope::{Content, Envelope};
use crate::member::Member;

/// A connection that only the scout needed is ended after so long without a word.
const IDLE: Duration = Duration::from_secs(300);

/// A message, with the names of the nodes that it introduces.
type Letter = (Vec<PeerName>, Message);

pub(crate) struct Scouting {
    began: Instant,
    pub(crate) scout: Mutex<Scout>,
    /// It is locked after the scout.
    directory: Mutex<Directory>,
}

#[derive(Default)]
struct Directory {
    /// With the address that the coordinator has given, for as long as gossip has none.
    names: HashMap<NodeId, (PeerName, Option<SocketAddr>)>,
    /// Those that it talks to, with their addresses and when it last did.
    contacts: BTreeMap<PeerName, (Option<SocketAddr>, Duration)>,
}

pub(crate) fn id_of(node: &str) -> NodeId {
    NodeId(xxh3_64(node.as_bytes()))
}

impl Scouting {
    pub(crate) fn new(node: &str, seed: u64) -> Self {
        let version = garua_record::time::now().unsigned_abs() / 1000;
        Self {
            began: Instant::now(),
            scout: Scout::new(id_of(node), version, seed).into(),
            directory: Mutex::default(),
        }
    }

    pub(crate) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn name_of(&self, node: NodeId) -> Option<PeerName> {
        self.directory.lock().names.get(&node).map(|(name, _)| name.clone())
    }

    /// Takes note of a member of the cluster, and gossips with it if it is news.
    pub(crate) fn meet(&self, name: &PeerName, address: Option<SocketAddr>) {
        let (node, mut scout) = (id_of(name), self.scout.lock());
        self.directory.lock().names.insert(node, (name.clone(), address));
        if address.is_some() && scout.knows(node).is_none_or(|known| known.offer.address != address) {
            scout.introduce(node);
        }
    }

    /// The nodes that it needs a connection to.
    pub(crate) fn contacts(&self) -> BTreeMap<PeerName, Option<SocketAddr>> {
        self.directory.lock().contacts.iter().map(|(name, (address, _))| (name.clone(), *address)).collect()
    }
}

pub(crate) async fn keep_scouting(member: Arc<Member>) {
    let _ = member.may_act.subscribe().wait_for(|may| *may).await;
    loop {
        member.scouting.scout.lock().tick(member.scouting.now());
        member.post_for_scout();
        member.forget_strangers();
        tokio::time::sleep(TICK).await;
    }
}

impl Member {
    pub(crate) fn hear_scout(&self, from: &PeerName, letter: &[u8]) {
        let (Ok((names, message)), false) = (decode::<Letter>(letter), **from == *COORDINATOR) else {
            return;
        };
        let introduced = message.introduces();
        let names = names.iter().take(introduced.len()).filter(|name| validate_name(name).is_ok());
        for name in names.chain([from]).filter(|_| message.is_within_limits()) {
            self.scouting.directory.lock().names.entry(id_of(name)).or_insert_with(|| (name.clone(), None));
        }
        if let Some(link) =
            matches!(message, Message::Pong { .. }).then(|| self.transport().link(from)).flatten()
        {
            self.scouting.scout.lock().note_least_round_trip(id_of(from), link.least_rtt);
        }
        self.scouting.scout.lock().receive(id_of(from), message, self.scouting.now());
        self.post_for_scout();
    }

    /// Keeps a connection to `node` for a while, and gives its name.
    pub(crate) fn keep_in_touch(&self, node: NodeId) -> Option<PeerName> {
        let gossiped = self.scouting.scout.lock().knows(node).and_then(|advert| advert.offer.address);
        let mut directory = self.scouting.directory.lock();
        let (name, given) = directory.names.get(&node)?.clone();
        let address = gossiped.or(given);
        if directory
            .contacts
            .insert(name.clone(), (address, self.scouting.now()))
            .is_none_or(|it| it.0 != address)
        {
            self.peers_changed.notify_one();
        }
        Some(name)
    }

    fn post_for_scout(&self) {
        let (own, scouting) = (id_of(&self.name), &self.scouting);
        loop {
            let messages = scouting.scout.lock().messages();
            if messages.is_empty() {
                return;
            }
            for (to, message) in messages {
                if to == own {
                    scouting.scout.lock().receive(own, message, scouting.now());
                } else if self.is_worth_sending(to, &message)
                    && let Some(peer) = self.keep_in_touch(to)
                {
                    let names = message.introduces().into_iter().filter_map(|node| scouting.name_of(node));
                    let (letter, envelope) =
                        ((names.collect(), message), Envelope { run: 0, content: Content::Scouting });
                    self.transport().send(&peer, envelope.lane(), envelope.wrap::<Letter>(&letter));
                }
            }
        }
    }

    /// A metered link carries no gossip and no samples for coordinates, only what planners ask.
    fn is_worth_sending(&self, to: NodeId, message: &Message) -> bool {
        let is_chatter =
            matches!(message, Message::Gossip { .. } | Message::Ping { for_coordinate: true, .. });
        let is_metered = || self.scouting.name_of(to).is_some_and(|peer| self.is_metered_to(&peer));
        !is_chatter || !self.info.terms.is_metered && !is_metered()
    }

    fn forget_strangers(&self) {
        let (now, scout) = (self.scouting.now(), self.scouting.scout.lock());
        let Directory { names, contacts } = &mut *self.scouting.directory.lock();
        if contacts.extract_if(.., |_, (_, at)| now > *at + IDLE).count() > 0 {
            self.peers_changed.notify_one();
        }
        if names.len() > 2 * MAX_KNOWN_NODES {
            names.retain(|node, (name, _)| scout.knows(*node).is_some() || contacts.contains_key(name));
        }
    }
}
