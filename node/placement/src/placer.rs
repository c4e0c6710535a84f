//! One node's part: it keeps its coordinate, gossips, measures for others, and runs its instances' agents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::agent::{Agent, Decision, Memory, Surroundings};
use crate::graph::{Graph, InstanceId};
use crate::message::{Action, MAX_ADVERTS, Message, PlanId};
use crate::policy::Policy;
use crate::probes::{MAX_PROBED_PEERS, Probes, Reading, SAMPLES};
use crate::view::{Advert, NodeId, Resources, View};
use crate::vivaldi::Vivaldi;

pub const TICK: Duration = Duration::from_millis(250);
const GOSSIP_INTERVAL: Duration = Duration::from_secs(1);
/// The other half of the budget is for placement.
const MAX_PEERS: usize = MAX_PROBED_PEERS / 2;
/// Before this many samples, a coordinate does not tell who is near.
const SAMPLES_BEFORE_NEAR_PEERS: u64 = 90;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub probes: u64,
    pub samples: u64,
    pub refused_samples: u64,
    pub refused_coordinates: u64,
    pub refused_messages: u64,
    pub coordinate_resets: u64,
}

/// Times are on the node's own monotonic clock, from any origin.
pub struct Placer {
    own: Advert,
    rng: Xoshiro256PlusPlus,
    vivaldi: Vivaldi,
    view: View,
    probes: Probes,
    /// Those that it samples and gossips with.
    peers: Vec<NodeId>,
    next_peer: usize,
    gossip_at: Duration,
    agents: BTreeMap<(PlanId, InstanceId), Agent>,
    counters: Counters,
    actions: Vec<Action>,
}

impl Placer {
    pub fn new(node: NodeId, seed: u64) -> Self {
        let vivaldi = Vivaldi::default();
        let coordinate = vivaldi.coordinate;
        Self {
            own: Advert { node, version: 0, coordinate, free: Resources::default(), load_percent: 0 },
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            vivaldi,
            view: View::default(),
            probes: Probes::default(),
            peers: Vec::new(),
            next_peer: 0,
            gossip_at: Duration::ZERO,
            agents: BTreeMap::new(),
            counters: Counters::default(),
            actions: Vec::new(),
        }
    }

    /// Names a member of the cluster. One is enough: gossip brings the rest.
    pub fn introduce(&mut self, peer: NodeId) {
        if peer != self.own.node && self.peers.len() < MAX_PEERS && !self.peers.contains(&peer) {
            self.peers.push(peer);
        }
    }

    pub fn set_capacity(&mut self, free: Resources, load_percent: u8) {
        (self.own.free, self.own.load_percent) = (free, load_percent);
    }

    /// Takes on the decisions for an instance that runs here, if it is one that may move. A new or restarted
    /// instance has the default `memory`.
    pub fn host(
        &mut self,
        plan: PlanId,
        graph: &Arc<Graph>,
        policy: Policy,
        instance: InstanceId,
        memory: Memory,
    ) {
        if let Some(agent) = Agent::new(plan, graph, policy, instance, memory) {
            self.agents.insert((plan, instance), agent);
        }
    }

    /// For an instance that ends, or leaves for another reason than an [`Action::Move`].
    pub fn release(&mut self, plan: PlanId, instance: InstanceId) -> Option<Memory> {
        self.agents.remove(&(plan, instance)).map(Agent::into_memory)
    }

    pub fn advert(&self) -> Advert {
        self.own
    }

    pub fn knows(&self, node: NodeId) -> bool {
        self.view.get(node).is_some()
    }

    pub fn counters(&self) -> Counters {
        Counters { coordinate_resets: self.vivaldi.resets, ..self.counters }
    }

    /// The latest decision for an instance here.
    pub fn decision(&self, plan: PlanId, instance: InstanceId) -> Option<&Decision> {
        self.agents.get(&(plan, instance))?.decision()
    }

    /// Whether no group that is led from here is still searching.
    pub fn is_settled(&self) -> bool {
        self.agents.values().all(Agent::is_settled)
    }

    pub fn actions(&mut self) -> impl Iterator<Item = Action> {
        self.actions.drain(..)
    }

    pub fn tick(&mut self, now: Duration) {
        self.view.advance(now);
        if now >= self.gossip_at {
            self.gossip_at = now + GOSSIP_INTERVAL;
            self.own.version = self.own.version.saturating_add(1);
            self.view.merge(self.own);
            self.choose_peers(now);
            if !self.peers.is_empty() {
                self.next_peer = (self.next_peer + 1) % self.peers.len();
                self.gossip(self.peers[self.next_peer], true);
                let sampled = self.peers[self.rng.random_range(0..self.peers.len())];
                self.ping(sampled, true, now);
            }
        }
        for key in self.agents.keys().copied().collect::<Vec<_>>() {
            self.with_agent(key, now, Agent::tick);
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
                self.send(sender, Message::Pong { sent_at, coordinate });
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
            Message::Measure { plan, instance, targets } => {
                let readings = targets.into_iter().map(|target| (target, self.read(target, now))).collect();
                self.send(sender, Message::Measured { plan, instance, readings });
            }
            Message::Measured { plan, instance, readings } => {
                self.with_agent((plan, instance), now, |agent, around| {
                    agent.on_readings(sender, readings, around)
                });
            }
            Message::Status { plan, from, to, status } => {
                self.with_agent((plan, to), now, |agent, around| agent.on_status(from, *status, around));
            }
            Message::Costs { plan, from, to, costs } => {
                self.with_agent((plan, to), now, |agent, around| agent.on_costs(from, *costs, around));
            }
        }
    }

    fn with_agent(
        &mut self,
        key: (PlanId, InstanceId),
        now: Duration,
        step: impl FnOnce(&mut Agent, &mut Surroundings),
    ) {
        let Some(agent) = self.agents.get_mut(&key) else { return };
        step(agent, &mut Surroundings { own: &self.own, view: &self.view, now, actions: &mut self.actions });
        if let Some(to) = agent.destination()
            && let Some(memory) = self.release(key.0, key.1)
        {
            self.actions.push(Action::Move { plan: key.0, instance: key.1, to, memory: Box::new(memory) });
        }
    }

    fn hear(&mut self, advert: Advert) {
        if !advert.coordinate.is_valid() {
            self.counters.refused_coordinates += 1;
        } else if advert.node == self.own.node {
            // After a restart, this overtakes what the others remember of the node's earlier life.
            self.own.version = self.own.version.max(advert.version);
        } else {
            self.view.merge(advert);
        }
    }

    /// Adds at most one peer a call, so that they are drawn from a view that has had time to widen.
    /// Random peers hold the space together, and a few near ones sharpen it where shortlists are made.
    fn choose_peers(&mut self, now: Duration) {
        let is_gone = |peer: &NodeId| self.probes.is_silent(*peer, now) && self.view.get(*peer).is_none();
        // A node that is cut off from all its peers keeps them, as its way back.
        if !self.peers.iter().all(is_gone) {
            self.peers.retain(|peer| !is_gone(peer));
        }
        let wanted = (5 * self.view.log_size()).min(MAX_PEERS);
        let newcomer = if self.peers.len() < wanted - wanted / 4 {
            self.view.sample(1, &mut self.rng).next().map(|advert| advert.node)
        } else if self.peers.len() < wanted && self.counters.samples >= SAMPLES_BEFORE_NEAR_PEERS {
            let is_new = |node| node != self.own.node && !self.peers.contains(&node);
            let distance_s = |advert: &Advert| advert.coordinate.estimate_s(&self.own.coordinate);
            self.view.lowest(1, |advert| is_new(advert.node).then(|| distance_s(advert))).pop()
        } else {
            None
        };
        newcomer.into_iter().for_each(|peer| self.introduce(peer));
    }

    fn gossip(&mut self, to: NodeId, wants_reply: bool) {
        let others = (3 * self.view.log_size()).min(MAX_ADVERTS - 2);
        let mut adverts = Vec::with_capacity(others + 2);
        adverts.push(self.own);
        adverts.extend(self.view.get(to));
        adverts.extend(self.view.sample(others, &mut self.rng));
        self.send(to, Message::Gossip { adverts, wants_reply });
    }

    fn read(&mut self, target: NodeId, now: Duration) -> Reading {
        if let Some(round_trip) = self.probes.fresh(target, now) {
            Reading::RoundTrip(round_trip)
        } else if !(0..SAMPLES).all(|_| self.ping(target, false, now)) {
            Reading::OverBudget
        } else if self.probes.is_silent(target, now) {
            Reading::Unreachable
        } else {
            Reading::Pending
        }
    }

    fn ping(&mut self, to: NodeId, for_coordinate: bool, now: Duration) -> bool {
        let allowed = self.probes.start(to, now);
        if allowed {
            self.counters.probes += 1;
            self.send(to, Message::Ping { sent_at: now, for_coordinate });
        }
        allowed
    }

    fn send(&mut self, to: NodeId, message: Message) {
        self.actions.push(Action::Send { to, message });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinate::Coordinate;

    #[test]
    fn bad_samples_coordinates_and_messages_are_refused_and_counted() {
        let (peer, at) = (NodeId(1), Duration::from_secs);
        let mut placer = Placer::new(NodeId(0), 0);
        placer.introduce(peer);
        placer.tick(at(20));
        let (good, bad) = (Coordinate::default(), Coordinate { height_s: f64::NAN, ..Coordinate::default() });
        let pong = |sent_at, coordinate| Message::Pong { sent_at, coordinate: Some(coordinate) };
        let gossip = |coordinate, count| Message::Gossip {
            adverts: vec![Advert { node: peer, coordinate, ..Placer::new(peer, 0).advert() }; count],
            wants_reply: false,
        };
        let (negative, too_long) = (pong(at(22), good), pong(at(1), good));
        for message in [negative, too_long, pong(at(20), bad), gossip(bad, 1), gossip(good, MAX_ADVERTS + 1)]
        {
            placer.receive(peer, message, at(21));
        }
        let refused = Counters {
            refused_samples: 2,
            refused_coordinates: 2,
            refused_messages: 1,
            ..Counters::default()
        };
        assert_eq!(placer.counters(), Counters { probes: 1, ..refused });
        assert!(placer.advert().coordinate == good && !placer.knows(peer));
    }
}
