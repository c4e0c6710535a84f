//! Drives one placer a site, and carries their messages and moves with the network's delays.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use garua_placement::{
    Action, Decision, Graph, InstanceId, Memory, Message, NoRoom, NodeId, Placer, PlanId, Policy, Resources,
    TICK, first_placement,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::network::Network;

/// No longer than the period of a node's probe budget, which therefore holds for a whole simulation.
pub const MAX_DURATION: Duration = Duration::from_secs(3600);
/// How long the cluster has been up when the plan arrives.
const WARM_UP: Duration = Duration::from_secs(300);
const QUIET: Duration = Duration::from_secs(30);
const MOVE_PAUSE: Duration = Duration::from_millis(200);
const CONTACTS: usize = 3;
const PLAN: PlanId = PlanId(0);

#[derive(Clone, Copy)]
pub struct Options {
    pub policy: Policy,
    pub seed: u64,
    /// The share of messages between nodes that is lost.
    pub loss: f64,
    /// A message takes up to this share longer than the network's delay.
    pub jitter: f64,
    /// Of each node.
    pub capacity: Resources,
}

impl Options {
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            seed,
            loss: 0.0,
            jitter: 0.0,
            capacity: Resources { millicores: 4000, memory_mib: 8192 },
        }
    }
}

/// Of `|estimate - round trip| / round trip`, over the pairs that have a round trip above zero.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct CoordinateError {
    pub median: f64,
    pub p90: f64,
}

enum Event {
    Message { from: NodeId, message: Message },
    Arrival { instance: InstanceId, memory: Box<Memory> },
}

pub struct Simulation {
    pub network: Network,
    graph: Arc<Graph>,
    options: Options,
    rng: Xoshiro256PlusPlus,
    placers: Vec<Placer>,
    /// Counted here and not by the nodes, so that it checks their budget.
    probed: Vec<BTreeSet<NodeId>>,
    hosts: Vec<NodeId>,
    now: Duration,
    /// When, for whom, and which slot of `events`.
    queue: BinaryHeap<Reverse<(Duration, NodeId, usize)>>,
    events: Vec<Option<Event>>,
    free_slots: Vec<usize>,
    moves: u64,
    moving: usize,
    stirred_at: Duration,
}

impl Simulation {
    /// Lets the cluster form, and gives the plan its first placement.
    pub fn start(network: Network, graph: Arc<Graph>, options: Options) -> Result<Self, NoRoom> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(options.seed);
        let mut simulation = Self {
            placers: network.nodes().map(|node| Placer::new(node, rng.random())).collect(),
            probed: vec![BTreeSet::new(); network.sites()],
            network,
            graph,
            options,
            rng,
            hosts: Vec::new(),
            now: Duration::ZERO,
            queue: BinaryHeap::new(),
            events: Vec::new(),
            free_slots: Vec::new(),
            moves: 0,
            moving: 0,
            stirred_at: WARM_UP,
        };
        for node in simulation.network.nodes() {
            simulation.join(node);
        }
        simulation.run_for(WARM_UP);
        simulation.place()?;
        Ok(simulation)
    }

    /// Runs until every group rests and nothing has moved for a while; false if time runs out first.
    pub fn settle(&mut self) -> bool {
        while self.now < self.stirred_at + QUIET {
            if self.now >= MAX_DURATION {
                return false;
            }
            self.run_for(TICK);
            if self.moving > 0 || !self.placers.iter().all(Placer::is_settled) {
                self.stirred_at = self.now;
            }
        }
        true
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            let next_tick = self.now + TICK;
            for node in self.network.nodes() {
                self.placers[node.0 as usize].tick(self.now);
                self.carry_out(node);
            }
            while let Some(&Reverse((at, node, slot))) = self.queue.peek().filter(|next| next.0.0 < next_tick)
            {
                self.queue.pop();
                self.now = at;
                self.deliver(node, slot);
            }
            self.now = next_tick;
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn hosts(&self) -> &[NodeId] {
        &self.hosts
    }

    pub fn usage(&self) -> f64 {
        self.network.usage(&self.graph, &self.hosts)
    }

    pub fn moves(&self) -> u64 {
        self.moves
    }

    pub fn probes(&self) -> u64 {
        self.placers.iter().map(|placer| placer.counters().probes).sum()
    }

    /// The most distinct peers that any one node has probed.
    pub fn most_probed_peers(&self) -> usize {
        self.probed.iter().map(BTreeSet::len).max().unwrap_or(0)
    }

    pub fn decision(&self, instance: InstanceId) -> Option<&Decision> {
        self.placers[self.hosts[instance].0 as usize].decision(PLAN, instance)
    }

    pub fn coordinate_error(&self) -> CoordinateError {
        let adverts: Vec<_> = self.placers.iter().map(Placer::advert).collect();
        let mut errors = Vec::new();
        for (index, a) in adverts.iter().enumerate() {
            for b in &adverts[..index] {
                let true_s = self.network.round_trip_s(a.node, b.node);
                if true_s > 0.0 && true_s.is_finite() {
                    errors.push((a.coordinate.estimate_s(&b.coordinate) - true_s).abs() / true_s);
                }
            }
        }
        errors.sort_unstable_by(f64::total_cmp);
        let percentile = |percent: usize| errors.get(errors.len() * percent / 100).copied().unwrap_or(0.0);
        CoordinateError { median: percentile(50), p90: percentile(90) }
    }

    /// A node joins through a few earlier ones that it can reach, so each island of a matrix is a cluster.
    fn join(&mut self, node: NodeId) {
        let earlier = (0..node.0).map(NodeId);
        let members: Vec<_> =
            earlier.filter(|other| self.network.round_trip_s(node, *other).is_finite()).collect();
        for _ in 0..CONTACTS.min(members.len()) {
            self.placers[node.0 as usize].introduce(members[self.rng.random_range(0..members.len())]);
        }
        self.report_capacity(node);
    }

    /// Plays the coordinator. An instance starts on a node that its busiest pinned neighbour has heard of.
    fn place(&mut self) -> Result<(), NoRoom> {
        let adverts: Vec<_> = self.placers.iter().map(Placer::advert).collect();
        let first_pin = self.graph.instances().iter().find_map(|instance| instance.pinned_to);
        let allows = |instance, node| {
            let anchor = self.graph.main_anchor(instance).or(first_pin).unwrap_or(NodeId(0));
            self.placers[anchor.0 as usize].knows(node)
        };
        self.hosts = first_placement(self.options.policy, &self.graph, &adverts, allows)?;
        for (instance, node) in self.hosts.clone().into_iter().enumerate() {
            self.placers[node.0 as usize].host(
                PLAN,
                &self.graph,
                self.options.policy,
                instance,
                Memory::default(),
            );
            self.report_capacity(node);
        }
        Ok(())
    }

    fn report_capacity(&mut self, node: NodeId) {
        let here = self.graph.instances().iter().zip(&self.hosts).filter(|(_, host)| **host == node);
        let used = here.fold(Resources::default(), |used, (instance, _)| used.plus(instance.needs));
        let load_percent =
            u64::from(used.millicores) * 100 / u64::from(self.options.capacity.millicores.max(1));
        self.placers[node.0 as usize]
            .set_capacity(self.options.capacity.minus(used), load_percent.min(100) as u8);
    }

    fn deliver(&mut self, node: NodeId, slot: usize) {
        self.free_slots.push(slot);
        let placer = &mut self.placers[node.0 as usize];
        match self.events[slot].take() {
            Some(Event::Message { from, message }) => placer.receive(from, message, self.now),
            Some(Event::Arrival { instance, memory }) => {
                placer.host(PLAN, &self.graph, self.options.policy, instance, *memory);
                self.moving -= 1;
            }
            None => {}
        }
        self.carry_out(node);
    }

    fn carry_out(&mut self, node: NodeId) {
        for action in self.placers[node.0 as usize].actions().collect::<Vec<_>>() {
            match action {
                Action::Send { to, message } => self.send(node, to, message),
                Action::SendToHost { instance, message, .. } => {
                    self.send(node, self.hosts[instance], message)
                }
                Action::Move { instance, to, memory, .. } => self.begin_move(instance, to, memory),
            }
        }
    }

    fn send(&mut self, from: NodeId, to: NodeId, message: Message) {
        assert!(message.is_within_limits(), "a node broke a message's limit: {message:?}");
        if matches!(message, Message::Ping { .. }) {
            self.probed[from.0 as usize].insert(to);
        }
        let Some(delay) = self.network.delay(from, to) else { return };
        if from == to || self.rng.random::<f64>() >= self.options.loss {
            let late = delay.mul_f64(self.options.jitter * self.rng.random::<f64>());
            self.schedule(delay + late, to, Event::Message { from, message });
        }
    }

    /// Gossip may be stale, so the target has the last word on its room.
    fn begin_move(&mut self, instance: InstanceId, to: NodeId, memory: Box<Memory>) {
        let from = self.hosts[instance];
        let has_room =
            self.placers[to.0 as usize].advert().free.covers(self.graph.instances()[instance].needs);
        let delay = self.network.delay(from, to).filter(|_| has_room);
        if delay.is_some() {
            self.hosts[instance] = to;
            self.moves += 1;
            self.report_capacity(from);
            self.report_capacity(to);
        }
        self.moving += 1;
        self.schedule(
            MOVE_PAUSE + delay.unwrap_or_default(),
            self.hosts[instance],
            Event::Arrival { instance, memory },
        );
    }

    fn schedule(&mut self, after: Duration, node: NodeId, event: Event) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[slot] = Some(event);
        self.queue.push(Reverse((self.now + after, node, slot)));
    }
}
