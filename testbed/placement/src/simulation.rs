//! Drives a scout at each site and a planner for each group of linked instances, and carries their messages.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use garua_placement::{
    Aim, Cost, Graph, Instance, InstanceId, Message, NodeId, Offer, Placement, Planner, Policy, Processors,
    Resources, Scout, Situation, Strain, TICK, Verdict,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::first::{NoRoom, first_placement};
use crate::network::Network;

/// No longer than the period of a node's probe budget, which therefore holds for a whole simulation.
pub const MAX_DURATION: Duration = Duration::from_secs(3600);
/// How long the cluster has been up when the plan arrives.
const WARM_UP: Duration = Duration::from_secs(300);
const QUIET: Duration = Duration::from_secs(30);
const CONTACTS: usize = 3;

#[derive(Clone, Copy)]
pub struct Options {
    pub policy: Policy,
    pub aim: Aim,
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
            aim: Aim::default(),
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

/// What is so at a site, whatever the plan does.
#[derive(Clone, Default)]
pub struct Conditions {
    pub outside_millicores: u32,
    pub unavailability: f32,
    pub price: f32,
    pub has_gpu: bool,
    /// The most bytes a second on the ways to some other sites. The site learns that when they are full.
    pub narrow_links: BTreeMap<NodeId, f64>,
}

/// Linked unpinned instances, which a cluster would make a region of.
struct Region {
    leader: NodeId,
    members: Vec<InstanceId>,
    /// With all other instances pinned.
    graph: Arc<Graph>,
    planner: Planner,
}

pub struct Simulation {
    pub network: Network,
    pub conditions: BTreeMap<NodeId, Conditions>,
    graph: Arc<Graph>,
    options: Options,
    rng: Xoshiro256PlusPlus,
    scouts: Vec<Scout>,
    regions: Vec<Region>,
    /// Counted here and not by the nodes, so that it checks their budget.
    probed: Vec<BTreeSet<NodeId>>,
    found_full: BTreeSet<(NodeId, NodeId)>,
    hosts: Vec<NodeId>,
    now: Duration,
    /// When, for whom, and which slot of `messages`.
    queue: BinaryHeap<Reverse<(Duration, NodeId, usize)>>,
    /// With their senders.
    messages: Vec<Option<(NodeId, Message)>>,
    free_slots: Vec<usize>,
    moves: u64,
}

impl Simulation {
    /// Lets the cluster form, and gives the plan its first placement.
    pub fn start(network: Network, graph: Arc<Graph>, options: Options) -> Result<Self, NoRoom> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(options.seed);
        let mut simulation = Self {
            scouts: network.nodes().map(|node| Scout::new(node, 0, rng.random())).collect(),
            probed: vec![BTreeSet::new(); network.sites()],
            network,
            conditions: BTreeMap::new(),
            graph,
            options,
            rng,
            regions: Vec::new(),
            found_full: BTreeSet::new(),
            hosts: Vec::new(),
            now: Duration::ZERO,
            queue: BinaryHeap::new(),
            messages: Vec::new(),
            free_slots: Vec::new(),
            moves: 0,
        };
        for node in simulation.network.nodes() {
            simulation.join(node);
        }
        simulation.run_for(WARM_UP);
        simulation.place()?;
        Ok(simulation)
    }

    /// Runs until every planner rests and nothing has moved for a while; false if time runs out first.
    pub fn settle(&mut self) -> bool {
        let mut stirred_at = self.now;
        while self.now < stirred_at + QUIET {
            if self.now >= MAX_DURATION {
                return false;
            }
            self.run_for(TICK);
            if !self.regions.iter().all(|region| region.planner.is_settled()) {
                stirred_at = self.now;
            }
        }
        true
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            let next_tick = self.now + TICK;
            Vec::from_iter(self.conditions.keys().copied()).into_iter().for_each(|node| self.describe(node));
            (0..self.regions.len()).for_each(|region| self.plan(region));
            for node in self.network.nodes() {
                self.scouts[node.0 as usize].tick(self.now);
                self.send_for(node);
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
        self.scouts.iter().map(|scout| scout.counters().probes).sum()
    }

    /// The most distinct peers that any one node has probed.
    pub fn most_probed_peers(&self) -> usize {
        self.probed.iter().map(BTreeSet::len).max().unwrap_or(0)
    }

    /// What its planner last found it to cost on each node, cheapest first.
    pub fn alternatives(&self, instance: InstanceId) -> Option<&[(NodeId, Cost)]> {
        let region = self.regions.iter().find(|region| region.members.contains(&instance))?;
        Some(region.planner.findings()?.alternatives.get(&instance)?)
    }

    pub fn coordinate_error(&self) -> CoordinateError {
        let adverts: Vec<_> = self.scouts.iter().map(Scout::advert).collect();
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
            self.scouts[node.0 as usize].introduce(members[self.rng.random_range(0..members.len())]);
        }
        self.describe(node);
    }

    fn place(&mut self) -> Result<(), NoRoom> {
        self.hosts = first_placement(self.options.policy, &self.graph, &self.scouts)?;
        self.hosts.clone().into_iter().for_each(|node| self.describe(node));
        for members in self.graph.groups().into_iter().filter(|_| self.options.policy.adapts()) {
            let pinned = |(number, instance): (usize, &Instance)| Instance {
                pinned_to: (!members.contains(&number)).then_some(self.hosts[number]),
                ..*instance
            };
            let instances = self.graph.instances().iter().enumerate().map(pinned).collect();
            let graph = Graph::new(instances, self.graph.links().to_vec()).expect("only its pins differ");
            let (leader, planner) = (self.hosts[members[0]], Planner::default());
            self.regions.push(Region { leader, members, graph: Arc::new(graph), planner });
        }
        Ok(())
    }

    fn describe(&mut self, node: NodeId) {
        let conditions = self.conditions.get(&node).cloned().unwrap_or_default();
        let here = || self.graph.instances().iter().zip(&self.hosts).filter(|(_, host)| **host == node);
        let used =
            here().map(|(instance, _)| instance.used_millicores).sum::<u32>() + conditions.outside_millicores;
        let millicores = self.options.capacity.millicores;
        let offer = Offer {
            free: here().fold(self.options.capacity, |free, (instance, _)| free.minus(instance.needs)),
            processors: [
                Some(Processors { id: node.0, millicores, used_millicores: used.min(millicores) }),
                None,
            ],
            unavailability: conditions.unavailability,
            price: conditions.price,
            has_gpu: conditions.has_gpu,
            ..Offer::default()
        };
        let mut strains = Vec::new();
        for (to, capacity) in conditions.narrow_links {
            let links =
                self.graph.links().iter().filter(|it| (self.hosts[it.from], self.hosts[it.to]) == (node, to));
            let flow: f64 = links.map(|link| link.bytes_per_s).sum();
            self.found_full.extend((flow >= capacity).then_some((node, to)));
            let capacity_bytes_per_s = self.found_full.contains(&(node, to)).then_some(capacity);
            strains.push(Strain { to, capacity_bytes_per_s, bytes_per_s: flow.min(capacity), loss: 0.0 });
        }
        self.scouts[node.0 as usize].describe(offer, strains);
    }

    fn plan(&mut self, region: usize) {
        let Region { leader, graph, planner, .. } = &mut self.regions[region];
        if !planner.is_due(self.now) {
            return;
        }
        let situation = Situation {
            placement: Placement { policy: self.options.policy, aim: self.options.aim },
            graph: graph.clone(),
            hosts: self.hosts.clone(),
            allowed: BTreeMap::new(),
            ready: None,
        };
        let answers = self.scouts[leader.0 as usize].answer(planner.questions(), self.now);
        if let Some(Verdict::Move(proposal)) = planner.step(&situation, &answers, self.now) {
            let made =
                proposal.moves.iter().take_while(|(instance, to)| self.make_move(*instance, *to)).count();
            self.regions[region].planner.hear_outcome(&proposal, made, true, self.now);
        }
    }

    /// Another region may have taken the room.
    fn make_move(&mut self, instance: InstanceId, to: NodeId) -> bool {
        let (from, free) = (self.hosts[instance], self.scouts[to.0 as usize].advert().offer.free);
        let can_move =
            free.covers(self.graph.instances()[instance].needs) && self.network.delay(from, to).is_some();
        if can_move {
            (self.hosts[instance], self.moves) = (to, self.moves + 1);
            [from, to].into_iter().for_each(|node| self.describe(node));
        }
        can_move
    }

    fn deliver(&mut self, node: NodeId, slot: usize) {
        self.free_slots.push(slot);
        if let Some((from, message)) = self.messages[slot].take() {
            self.scouts[node.0 as usize].receive(from, message, self.now);
        }
        self.send_for(node);
    }

    fn send_for(&mut self, from: NodeId) {
        for (to, message) in self.scouts[from.0 as usize].messages() {
            assert!(message.is_within_limits(), "a node broke a message's limit: {message:?}");
            if matches!(message, Message::Ping { .. }) {
                self.probed[from.0 as usize].insert(to);
            }
            let Some(delay) = self.network.delay(from, to) else { continue };
            if from == to || self.rng.random::<f64>() >= self.options.loss {
                let late = delay.mul_f64(self.options.jitter * self.rng.random::<f64>());
                let slot = self.free_slots.pop().unwrap_or_else(|| {
                    self.messages.push(None);
                    self.messages.len() - 1
                });
                self.messages[slot] = Some((from, message));
                self.queue.push(Reverse((self.now + delay + late, to, slot)));
            }
        }
    }
}
