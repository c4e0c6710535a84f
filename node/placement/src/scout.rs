//! One node's part: it keeps its coordinate, gossips, and measures for planners, its own and others'.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use crate::advert::{Advert, NodeId, Offer, Strain};
use crate::message::{MAX_ADVERTS, MAX_STRAINS, MAX_TARGETS, Message};
use crate::probes::{MAX_PROBED_PEERS, Probes, Reading};
use crate::survey::{Answers, Questions, Survey};
use crate::view::View;
use crate::vivaldi::Vivaldi;

pub const TICK: Duration = Duration::from_millis(250);
const GOSSIP_INTERVAL: Duration = Duration::from_secs(1);
/// The other half of the budget is for placement.
const MAX_PEERS: usize = MAX_PROBED_PEERS / 2;
/// Before this many samples a coordinate does not tell who is near, so until then one is taken at every tick.
const SAMPLES_FOR_BEARINGS: u64 = 90;
/// A node that was asked about is probed at every tick for this long.
const PROBE_FOR: Duration = Duration::from_millis(800);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub probes: u64,
    pub samples: u64,
    pub refused_samples: u64,
    pub refused_coordinates: u64,
    pub refused_messages: u64,
    pub coordinate_resets: u64,
}

impl Counters {
    pub fn refused(&self) -> u64 {
        self.refused_samples.saturating_add(self.refused_coordinates).saturating_add(self.refused_messages)
    }
}

/// Times are on the node's own monotonic clock, from any origin.
pub struct Scout {
    own: Advert,
    strains: Vec<Strain>,
    rng: Xoshiro256PlusPlus,
    vivaldi: Vivaldi,
    view: View,
    probes: Probes,
    /// Those that it samples and gossips with.
    peers: Vec<NodeId>,
    next_peer: usize,
    gossip_at: Duration,
    /// Those that it was asked about, and until when it probes them.
    targets: BTreeMap<NodeId, Duration>,
    survey: Survey,
    counters: Counters,
    outbox: Vec<(NodeId, Message)>,
}

impl Scout {
    /// `version` should be above those of the node's earlier lives, or else its news takes longer to count.
    pub fn new(node: NodeId, version: u64, seed: u64) -> Self {
        let vivaldi = Vivaldi::default();
        Self {
            own: Advert { node, version, coordinate: vivaldi.coordinate, offer: Offer::default() },
            strains: Vec::new(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            vivaldi,
            view: View::default(),
            probes: Probes::default(),
            peers: Vec::new(),
            next_peer: 0,
            gossip_at: Duration::ZERO,
            targets: BTreeMap::new(),
            survey: Survey::default(),
            counters: Counters::default(),
            outbox: Vec::new(),
        }
    }

    /// Names a member of the cluster that can be dialled. One is enough: gossip brings the rest.
    pub fn introduce(&mut self, peer: NodeId) {
        if peer != self.own.node && self.peers.len() < MAX_PEERS && !self.peers.contains(&peer) {
            self.peers.push(peer);
        }
    }

    /// It has heard from no other node lately.
    pub fn is_alone(&self) -> bool {
        self.view.live().all(|advert| advert.node == self.own.node)
    }

    pub fn describe(&mut self, offer: Offer, mut strains: Vec<Strain>) {
        strains.truncate(MAX_STRAINS);
        (self.own.offer, self.strains) = (offer, strains);
        self.renew_advert();
    }

    /// The least round trip that the connection to `peer` has seen, which has far more samples than the probes.
    pub fn note_least_round_trip(&mut self, peer: NodeId, round_trip: Duration) {
        self.probes.note_least(peer, round_trip);
    }

    pub fn advert(&self) -> Advert {
        self.own
    }

    /// What gossip has lately told of `node`.
    pub fn knows(&self, node: NodeId) -> Option<&Advert> {
        self.view.get(node)
    }

    pub fn counters(&self) -> Counters {
        Counters { coordinate_resets: self.vivaldi.resets, ..self.counters }
    }

    /// With their receivers, which may be the node itself.
    pub fn messages(&mut self) -> Vec<(NodeId, Message)> {
        std::mem::take(&mut self.outbox)
    }

    /// Answers as far as it can, and asks others for the rest.
    pub fn answer(&mut self, questions: &Questions, now: Duration) -> Answers {
        let mut answers = self.survey.answer(questions, &self.view, now);
        answers.view.extend(self.view.live().take_while(|_| questions.wants_view));
        answers.open_nodes = self.view.live().filter(|advert| !advert.offer.refuses_work).count();
        answers.has_bearings = self.has_bearings();
        answers
    }

    pub fn tick(&mut self, now: Duration) {
        self.view.advance(now);
        let gossips = now >= self.gossip_at;
        if gossips {
            self.gossip_at = now + GOSSIP_INTERVAL;
            self.renew_advert();
            self.drop_lost_peers(now);
        }
        if gossips || !self.has_bearings() {
            self.add_peer();
            if !self.peers.is_empty() {
                let sampled = self.peers[self.rng.random_range(0..self.peers.len())];
                self.ping(sampled, true, now);
            }
        }
        if gossips && !self.peers.is_empty() {
            self.next_peer = (self.next_peer + 1) % self.peers.len();
            self.gossip(self.peers[self.next_peer], true);
        }
        self.targets.retain(|_, until| now < *until);
        for target in Vec::from_iter(self.targets.keys().copied()) {
            self.ping(target, false, now);
        }
        for (asked, targets) in self.survey.due(now) {
            // Those beyond the limit are asked for once these are answered.
            self.outbox
                .push((asked, Message::Measure { targets: targets.into_iter().take(MAX_TARGETS).collect() }));
        }
    }

    pub fn receive(&mut self, sender: NodeId, message: Message, now: Duration) {
        self.view.advance(now);
        if !message.is_within_limits() {
            self.counters.refused_messages += 1;
            return;
        }
        match message {
            Message::Ping { sent_at, for_coordinate } => {
                let coordinate = for_coordinate.then_some(self.own.coordinate);
                self.outbox.push((sender, Message::Pong { sent_at, coordinate }));
            }
            Message::Pong { sent_at, coordinate } => {
                match (self.probes.finish(sender, sent_at, now), coordinate) {
                    (None, _) => self.counters.refused_samples += 1,
                    (_, Some(peer)) if !peer.is_valid() => self.counters.refused_coordinates += 1,
                    (Some(round_trip), Some(peer)) => {
                        self.vivaldi.observe(&peer, round_trip.as_secs_f64(), &mut self.rng);
                        self.own.coordinate = self.vivaldi.coordinate;
                        self.counters.samples += 1;
                    }
                    (Some(_), None) => {}
                }
            }
            Message::Gossip { adverts, wants_reply } => {
                adverts.into_iter().for_each(|advert| self.hear(advert));
                if wants_reply {
                    self.gossip(sender, false);
                }
            }
            Message::Measure { targets } => {
                let readings = targets.into_iter().map(|target| (target, self.read(target, now))).collect();
                let (advert, strains) = (Box::new(self.own), self.strains.clone());
                self.outbox.push((sender, Message::Measured { advert, strains, readings }));
            }
            Message::Measured { advert, strains, readings } => {
                self.hear(*advert);
                self.survey.record(sender, strains, &readings, now);
                self.survey.note_terms(sender, *advert);
            }
        }
    }

    fn has_bearings(&self) -> bool {
        self.counters.samples >= SAMPLES_FOR_BEARINGS
    }

    fn renew_advert(&mut self) {
        self.own.version = self.own.version.saturating_add(1);
        self.view.merge(self.own);
    }

    fn hear(&mut self, advert: Advert) {
        if !advert.is_valid() {
            self.counters.refused_coordinates += 1;
        } else if advert.node == self.own.node {
            // After a restart, this overtakes what the others remember of the node's earlier life.
            self.own.version = self.own.version.max(advert.version);
        } else {
            self.view.merge(advert);
        }
    }

    fn drop_lost_peers(&mut self, now: Duration) {
        let is_gone = |peer: &NodeId| self.probes.is_silent(*peer, now) && self.view.get(*peer).is_none();
        // A node that is cut off from all its peers keeps a few, as its way back.
        match self.peers.iter().all(is_gone) {
            true => self.peers.truncate(MAX_PEERS / 2),
            false => self.peers.retain(|peer| !is_gone(peer)),
        }
    }

    /// One at a time, so that they are drawn from a view that has had time to widen. Random peers hold the space
    /// together, and a few near ones sharpen it where shortlists are made.
    fn add_peer(&mut self) {
        let wanted = (5 * self.view.log_size()).min(MAX_PEERS);
        let is_new = |advert: &Advert| {
            !advert.offer.dials_only && advert.node != self.own.node && !self.peers.contains(&advert.node)
        };
        let newcomer = if self.peers.len() < wanted - wanted / 4 {
            self.view.sample(1, &mut self.rng).find(is_new)
        } else if self.peers.len() < wanted && self.has_bearings() {
            let distance_s = |advert: &Advert| advert.coordinate.estimate_s(&self.own.coordinate);
            self.view.live().copied().filter(is_new).min_by(|a, b| distance_s(a).total_cmp(&distance_s(b)))
        } else {
            None
        };
        self.peers.extend(newcomer.map(|advert| advert.node));
    }

    fn gossip(&mut self, to: NodeId, wants_reply: bool) {
        let others = (3 * self.view.log_size()).min(MAX_ADVERTS - 2);
        let mut adverts = Vec::with_capacity(others + 2);
        adverts.push(self.own);
        adverts.extend(self.view.get(to));
        adverts.extend(
            self.view.sample(others, &mut self.rng).filter(|it| ![self.own.node, to].contains(&it.node)),
        );
        self.outbox.push((to, Message::Gossip { adverts, wants_reply }));
    }

    fn read(&mut self, target: NodeId, now: Duration) -> Reading {
        if let Some(round_trip) = self.probes.fresh(target, now) {
            return Reading::RoundTrip(round_trip);
        }
        if !self.targets.contains_key(&target) && !self.ping(target, false, now) {
            return Reading::OverBudget;
        }
        self.targets.insert(target, now + PROBE_FOR);
        if self.probes.is_silent(target, now) { Reading::Unreachable } else { Reading::Pending }
    }

    fn ping(&mut self, to: NodeId, for_coordinate: bool, now: Duration) -> bool {
        let allowed = self.probes.start(to, now);
        if allowed {
            self.counters.probes += 1;
            self.outbox.push((to, Message::Ping { sent_at: now, for_coordinate }));
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinate::Coordinate;

    #[test]
    fn bad_samples_coordinates_and_messages_are_refused_and_counted() {
        let (peer, at) = (NodeId(1), Duration::from_secs);
        let mut scout = Scout::new(NodeId(0), 0, 0);
        scout.introduce(peer);
        scout.tick(at(20));
        let (good, bad) = (Coordinate::default(), Coordinate { height_s: f64::NAN, ..Coordinate::default() });
        let pong = |sent_at, coordinate| Message::Pong { sent_at, coordinate: Some(coordinate) };
        let advert = |coordinate, price| Advert {
            node: peer,
            version: 1,
            coordinate,
            offer: Offer { price, ..Offer::default() },
        };
        let gossip = |advert, count| Message::Gossip { adverts: vec![advert; count], wants_reply: false };
        let strain = Strain { to: peer, capacity_bytes_per_s: Some(f64::NAN), bytes_per_s: 1.0, loss: 0.0 };
        for message in [
            pong(at(22), good),
            pong(at(1), good),
            pong(at(20), bad),
            gossip(advert(bad, 0.0), 1),
            gossip(advert(good, f32::NAN), 1),
            gossip(advert(good, 0.0), MAX_ADVERTS + 1),
            Message::Measured {
                advert: Box::new(advert(good, 0.0)),
                strains: vec![strain],
                readings: vec![],
            },
        ] {
            scout.receive(peer, message, at(21));
        }
        let refused = Counters {
            refused_samples: 2,
            refused_coordinates: 3,
            refused_messages: 2,
            ..Counters::default()
        };
        assert_eq!(scout.counters(), Counters { probes: 1, ..refused });
        assert!(scout.advert().coordinate == good && scout.knows(peer).is_none());
    }
}
