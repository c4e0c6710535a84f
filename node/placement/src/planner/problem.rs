//! What a placement costs. Everything is counted as seconds of delay, so that it can be weighed together.

use std::collections::BTreeMap;

use garua_plan::{Aim, Placement, Policy};
use serde::{Deserialize, Serialize};

use super::Situation;
use super::nomination::Shortlists;
use crate::advert::{Advert, NodeId, Resources, Strain};
use crate::graph::{Graph, Instance, InstanceId, Link};
use crate::probes::{Reading, SAME_PLACE};
use crate::survey::{Answers, pair};

const UNREACHABLE_S: f64 = 20.0;
/// A pair that neither end may probe has to look this much better to win over measured ones.
const DOUBT: f64 = 1.5;
/// The delay that losing every packet stands for, and the one that a spring weighs like a plain link.
const LOSS_S: f64 = 1.0;
const SPRING_S: f64 = 0.05;
/// Processors or a link cost nothing up to this use, and `FULL_S` when full. Where the use would rise it counts
/// `HEADROOM` more, so that work does not return to where it has just been too much.
const COMFORTABLE: f64 = 0.8;
const FULL_S: f64 = 1.0;
const HEADROOM: f64 = 0.1;
/// When so many links are full, the others are taken to be as narrow as the narrowest of those.
const MANY_FULL: usize = 3;
/// A move must have paid for its transfer within this time, even within a site.
const PAYBACK_S: f64 = 600.0;
const LEAST_MOVE_DELAY_S: f64 = 0.001;
/// How much of an instance's traffic a move relays or sends again.
const RESENT_S: f64 = 0.25;
/// The share of its processor time that an instance takes along to a GPU. Busy processors do it no harm there.
const LEFT_BY_GPU: f64 = 0.25;
/// An instance that is all but idle still counts as this much.
const LEAST_MILLICORES: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// The mean delay of the bytes on the region's edges: its network usage over its data rate. With the aim of
    /// latency, the mean delay along its paths.
    pub delay_s: f64,
    /// For the nodes' unavailability and prices.
    pub nodes_s: f64,
    /// For processors and links that are nearly full, and nodes that lack memory or a quick disk.
    pub load_s: f64,
    pub moves_s: f64,
}

/// What a proposal gains most by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ground {
    Delay,
    Nodes,
    BusyNode(NodeId),
    StrainedNode(NodeId),
    FullLink(NodeId, NodeId),
}

impl Cost {
    pub fn total_s(&self) -> f64 {
        self.aim_s() + self.load_s + self.moves_s
    }

    pub(super) fn aim_s(&self) -> f64 {
        self.delay_s + self.nodes_s
    }
}

/// An instance that may move, or a neighbour of one. Nodes go by their positions in the problem.
pub(super) struct Member {
    instance: InstanceId,
    pub(super) needs: Resources,
    millicores: f64,
    /// The part of that which does not count, so that instances may fill a node with what they have declared.
    pardoned: f64,
    has_state: bool,
    gpu_helps: bool,
    /// Its share of what is lost when its node is overloaded.
    stake: f64,
    /// The present one is first.
    pub(super) choices: Vec<usize>,
    /// For each of those: what it costs whatever the others do.
    pub(super) own_costs: Vec<Cost>,
}

pub(super) struct Edge {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) weight: f64,
    bytes_per_s: f64,
}

/// From one node to another.
type Way = (usize, usize);

/// Processors or a link, in millicores or bytes a second.
#[derive(Clone, Copy)]
struct Supply {
    capacity: f64,
    used: f64,
    /// What the members take of that.
    taken: f64,
}

pub(super) struct Problem {
    pub(super) nodes: Vec<Advert>,
    pub(super) members: Vec<Member>,
    pub(super) edges: Vec<Edge>,
    /// Each member's node.
    pub(super) present: Vec<usize>,
    /// What a byte costs between two nodes, row by row.
    link_costs: Vec<f64>,
    /// Each with the nodes that draw on it.
    processors: Vec<(Vec<usize>, Supply)>,
    narrow_links: BTreeMap<Way, Supply>,
    /// Of the other links, if it is not taken to be ample.
    presumed_capacity: Option<f64>,
    /// Load must outweigh any aim.
    full_s: f64,
}

impl Problem {
    /// `None` if nothing flows, or the node of an instance that may move has not answered. A pinned instance whose
    /// node has not is left out: it is as far from every node, and would only drown the other costs.
    pub(super) fn new(situation: &Situation, shortlists: &Shortlists, answers: &Answers) -> Option<Self> {
        let Situation { placement, graph, hosts, .. } = situation;
        let nodes = Vec::from_iter(answers.nodes.values().map(|(advert, _)| *advert));
        let position = |node: &NodeId| nodes.binary_search_by_key(node, |advert| advert.node).ok();
        graph.unpinned().try_for_each(|instance| position(&hosts[instance]).map(drop))?;
        let (instances, present): (Vec<InstanceId>, Vec<usize>) =
            graph.involved().into_iter().filter_map(|it| Some((it, position(&hosts[it])?))).unzip();
        let edges = edges(graph, placement.aim, &instances)?;
        let member = |(&instance, &host): (&InstanceId, &usize)| {
            let Instance { needs, used_millicores, state_bytes, gpu_helps, .. } = graph.instances()[instance];
            let others = shortlists.get(&instance).into_iter().flatten().filter_map(position);
            // On a busy node, the GPU comes before a move.
            let stays =
                gpu_helps && nodes[host].offer.has_gpu && nodes[host].offer.busy_share() > COMFORTABLE;
            let others = others.filter(|node| *node != host && !nodes[*node].offer.refuses_work && !stays);
            Member {
                instance,
                needs,
                millicores: used_millicores.into(),
                pardoned: (1.0 - COMFORTABLE) * f64::from(used_millicores.min(needs.millicores)),
                has_state: state_bytes > 0,
                gpu_helps,
                stake: 0.0,
                choices: [host].into_iter().chain(others).collect(),
                own_costs: Vec::new(),
            }
        };
        let members = instances.iter().zip(&present).map(member).collect();
        let full_s =
            if matches!(placement.aim, Aim::Network | Aim::Latency) { FULL_S } else { 10.0 * FULL_S };
        let (link_costs, processors, narrow_links, presumed_capacity) = Default::default();
        let mut problem = Self {
            nodes,
            members,
            edges,
            present,
            link_costs,
            processors,
            narrow_links,
            presumed_capacity,
            full_s,
        };
        problem.price_links(placement.policy, answers);
        problem.find_processors();
        problem.price_members(*placement, graph);
        Some(problem)
    }

    fn price_links(&mut self, policy: Policy, answers: &Answers) {
        let count = self.nodes.len();
        let in_use = Vec::from_iter(
            self.edges.iter().map(|it| [it.from, it.to].map(|end| self.nodes[self.present[end]].node)),
        );
        let strains = |from: &Advert| answers.nodes[&from.node].1.iter().filter(|_| policy == Policy::Auto);
        let loss =
            |from: &Advert, to: &Advert| strains(from).find(|it| it.to == to.node).map_or(0.0, |it| it.loss);
        let cost = |a: &Advert, b: &Advert| {
            let is_in_use = || in_use.contains(&[a.node, b.node]) || in_use.contains(&[b.node, a.node]);
            let estimate_s = a.coordinate.estimate_s(&b.coordinate);
            // Doubt never counts against a pair in use, or it would cause moves.
            let round_trip_s = match answers.readings.get(&pair(a.node, b.node)) {
                _ if a.node == b.node => 0.0,
                Some(Reading::RoundTrip(round_trip)) => round_trip.as_secs_f64(),
                Some(Reading::Unreachable) => UNREACHABLE_S,
                Some(Reading::Pending) if !is_in_use() => UNREACHABLE_S,
                Some(Reading::OverBudget) if !is_in_use() => DOUBT * estimate_s,
                _ => estimate_s,
            };
            let delay_s = if round_trip_s < SAME_PLACE.as_secs_f64() { 0.0 } else { round_trip_s / 2.0 };
            match policy {
                Policy::Pietzuch => delay_s * delay_s / SPRING_S,
                _ => delay_s + LOSS_S * f64::max(loss(a, b), loss(b, a)),
            }
        };
        self.link_costs =
            (0..count * count).map(|at| cost(&self.nodes[at / count], &self.nodes[at % count])).collect();
        let flows = self.flows(&self.present);
        for (from, advert) in self.nodes.iter().enumerate() {
            for &Strain { to, capacity_bytes_per_s, bytes_per_s: used, .. } in strains(advert) {
                if let Some((to, capacity)) =
                    self.nodes.iter().position(|it| it.node == to).zip(capacity_bytes_per_s)
                {
                    let taken = flows.get(&(from, to)).copied().unwrap_or_default();
                    self.narrow_links.insert((from, to), Supply { capacity, used, taken });
                }
            }
        }
        if self.narrow_links.len() >= MANY_FULL {
            let narrowest = self.narrow_links.values().map(|it| it.capacity).fold(f64::MAX, f64::min);
            self.presumed_capacity = Some(narrowest);
            for (way, taken) in flows {
                let capacity = narrowest.max(taken / COMFORTABLE);
                self.narrow_links.entry(way).or_insert(Supply { capacity, used: taken, taken });
            }
        }
    }

    fn find_processors(&mut self) {
        let mut pools = BTreeMap::<u64, (Vec<usize>, Supply)>::new();
        for (node, advert) in self.nodes.iter().enumerate() {
            for it in advert.offer.processors.iter().flatten() {
                let supply =
                    Supply { capacity: it.millicores.into(), used: it.used_millicores.into(), taken: 0.0 };
                pools.entry(it.id).or_insert((Vec::new(), supply)).0.push(node);
            }
        }
        for (nodes, supply) in pools.values_mut() {
            supply.taken = self.on(nodes, &self.present).map(|member| member.millicores).sum();
        }
        self.processors = pools.into_values().collect();
    }

    fn price_members(&mut self, Placement { aim, .. }: Placement, graph: &Graph) {
        let work = |member: &Member| member.millicores.max(LEAST_MILLICORES);
        let is_movable = |member: &&Member| graph.instances()[member.instance].pinned_to.is_none();
        let all_work: f64 = self.members.iter().map(work).sum();
        let (movable_work, movable) =
            (self.members.iter().filter(is_movable).map(work).sum::<f64>(), graph.unpinned().count() as f64);
        let all_bytes_per_s: f64 = self.edges.iter().map(|edge| edge.bytes_per_s).sum();
        let dearest = self.nodes.iter().map(|it| f64::from(it.offer.price)).fold(f64::MIN_POSITIVE, f64::max);
        for at in 0..self.members.len() {
            let member = &self.members[at];
            let touching = self.edges.iter().filter(|edge| edge.from == at || edge.to == at);
            let bytes_per_s: f64 = touching.map(|edge| edge.bytes_per_s).sum();
            let moved_bytes = graph.instances()[member.instance].state_bytes as f64 + bytes_per_s * RESENT_S;
            let stake = f64::midpoint(bytes_per_s / all_bytes_per_s / 2.0, work(member) / all_work);
            let own_cost = |&node: &usize| {
                let (away, price) =
                    (f64::from(self.nodes[node].offer.unavailability), self.nodes[node].offer.price);
                // Under any aim, a node that is away over a twentieth of the time is worth a detour.
                let unreliable_s = 0.5 * (away - 0.05).max(0.0) / movable;
                let nodes_s = match aim {
                    _ if !is_movable(&member) => 0.0,
                    Aim::Availability => 100.0 * away / movable,
                    Aim::Price => unreliable_s + f64::from(price) / dearest * work(member) / movable_work,
                    Aim::Network | Aim::Latency => unreliable_s,
                };
                let delay_s = self.link_cost(member.choices[0], node).max(LEAST_MOVE_DELAY_S);
                let moves_s = if node == member.choices[0] {
                    0.0
                } else {
                    moved_bytes / PAYBACK_S / all_bytes_per_s * delay_s
                };
                let load_s =
                    if member.has_state && self.is_strained(node) { self.full_s * stake } else { 0.0 };
                Cost { delay_s: 0.0, nodes_s, load_s, moves_s }
            };
            let own_costs = member.choices.iter().map(own_cost).collect();
            (self.members[at].stake, self.members[at].own_costs) = (stake, own_costs);
        }
    }

    fn is_strained(&self, node: usize) -> bool {
        let own = &self.nodes[node].offer;
        let shares_machine =
            |other: &&Advert| own.machine().is_some() && other.offer.machine() == own.machine();
        own.is_strained || self.nodes.iter().filter(shares_machine).any(|other| other.offer.is_strained)
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.presumed_capacity.is_some()
    }

    pub(super) fn link_cost(&self, from: usize, to: usize) -> f64 {
        self.link_costs[from * self.nodes.len() + to]
    }

    /// As the planner's caller knows them.
    pub(super) fn name(&self, member: usize, node: usize) -> (InstanceId, NodeId) {
        (self.members[member].instance, self.nodes[node].node)
    }

    /// `hosts` has one of its choices for each member.
    pub(super) fn cost(&self, hosts: &[usize]) -> Cost {
        let delay = |edge: &Edge| edge.weight * self.link_cost(hosts[edge.from], hosts[edge.to]);
        let mut cost = Cost { delay_s: self.edges.iter().map(delay).sum(), ..Cost::default() };
        for (member, host) in self.members.iter().zip(hosts) {
            let own = member.own_cost(*host);
            (cost.nodes_s, cost.moves_s) = (cost.nodes_s + own.nodes_s, cost.moves_s + own.moves_s);
            cost.load_s += own.load_s;
        }
        cost.load_s += self.overloads(hosts).map(|(_, cost)| cost).sum::<f64>();
        cost
    }

    pub(super) fn ground(&self, hosts: &[usize]) -> Ground {
        let (before, after) = (self.cost(&self.present), self.cost(hosts));
        let left = Vec::from_iter(self.overloads(hosts));
        let relieved = self.overloads(&self.present).map(|(ground, cost)| {
            (ground, cost - left.iter().find(|it| it.0 == ground).map_or(0.0, |it| it.1))
        });
        let eased = self.members.iter().zip(hosts).map(|(member, host)| {
            (
                Ground::StrainedNode(self.nodes[member.choices[0]].node),
                member.own_costs[0].load_s - member.own_cost(*host).load_s,
            )
        });
        let plain = [
            (Ground::Nodes, before.nodes_s - after.nodes_s),
            (Ground::Delay, before.delay_s - after.delay_s),
        ];
        relieved
            .chain(eased)
            .chain(plain)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map_or(Ground::Delay, |(ground, _)| ground)
    }

    fn overloads(&self, hosts: &[usize]) -> impl Iterator<Item = (Ground, f64)> {
        // Processors that all the nodes share give no choice.
        let processors = self.processors.iter().filter(|(nodes, _)| nodes.len() < self.nodes.len()).map(
            move |(nodes, supply)| {
                let (mut millicores, mut pardoned, mut stake) = (0.0, 0.0, 0.0);
                for (member, host) in self.members.iter().zip(hosts).filter(|(_, host)| nodes.contains(host))
                {
                    let has_gpu = member.gpu_helps && self.nodes[*host].offer.has_gpu;
                    let share = if has_gpu && *host != member.choices[0] { LEFT_BY_GPU } else { 1.0 };
                    (millicores, pardoned) =
                        (millicores + share * member.millicores, pardoned + share * member.pardoned);
                    stake += if has_gpu { 0.0 } else { member.stake };
                }
                let cost = self.full_s * stake * supply.overload(millicores, pardoned);
                (Ground::BusyNode(self.nodes[nodes[0]].node), cost)
            },
        );
        let flows = if self.narrow_links.is_empty() { BTreeMap::new() } else { self.flows(hosts) };
        let links = flows.into_iter().filter_map(|((from, to), flow)| {
            let presumed = self.presumed_capacity.map(|capacity| Supply { capacity, used: 0.0, taken: 0.0 });
            let supply = self.narrow_links.get(&(from, to)).copied().or(presumed)?;
            let cost = self.full_s * supply.overload(flow, 0.0) * (flow / supply.capacity).min(1.0);
            Some((Ground::FullLink(self.nodes[from].node, self.nodes[to].node), cost))
        });
        processors.chain(links)
    }

    fn on<'a>(&'a self, nodes: &'a [usize], hosts: &'a [usize]) -> impl Iterator<Item = &'a Member> {
        self.members.iter().zip(hosts).filter(|(_, host)| nodes.contains(host)).map(|(member, _)| member)
    }

    /// In bytes a second.
    fn flows(&self, hosts: &[usize]) -> BTreeMap<Way, f64> {
        let mut flows = BTreeMap::new();
        for edge in self.edges.iter().filter(|it| hosts[it.from] != hosts[it.to] && it.bytes_per_s > 0.0) {
            *flows.entry((hosts[edge.from], hosts[edge.to])).or_default() += edge.bytes_per_s;
        }
        flows
    }

    /// How long one [`Self::cost`] takes, in small steps.
    pub(super) fn effort(&self) -> usize {
        let per_edge = if self.narrow_links.is_empty() { 1 } else { 8 };
        self.edges.len() * per_edge + self.members.len() * (2 + self.processors.len())
    }
}

impl Member {
    fn own_cost(&self, host: usize) -> Cost {
        self.own_costs[self.choices.iter().position(|node| *node == host).unwrap_or_default()]
    }
}

impl Supply {
    /// From 0, and 1 when it is full, if the members were to take so much.
    fn overload(&self, taken: f64, pardoned: f64) -> f64 {
        let share = ((self.used - self.taken).max(0.0) + taken - pardoned) / self.capacity.max(1.0);
        let headroom = if taken > self.taken * 1.001 { HEADROOM } else { 0.0 };
        ((share + headroom - COMFORTABLE) / (1.0 - COMFORTABLE)).clamp(0.0, 20.0)
    }
}

/// Between the positions in `instances`. `None` if nothing flows.
fn edges(graph: &Graph, aim: Aim, instances: &[InstanceId]) -> Option<Vec<Edge>> {
    let path_shares = (aim == Aim::Latency).then(|| graph.path_shares());
    let edge = |(index, link): (usize, &Link)| {
        let [from, to] = [link.from, link.to].map(|end| instances.binary_search(&end).ok());
        let weight = path_shares.as_ref().map_or(link.bytes_per_s, |shares| shares[index]);
        Some(Edge { from: from?, to: to?, weight, bytes_per_s: link.bytes_per_s })
            .filter(|_| graph.is_open(link))
    };
    let mut edges = Vec::from_iter(graph.links().iter().enumerate().filter_map(edge));
    let all_bytes_per_s: f64 = edges.iter().map(|edge| edge.bytes_per_s).sum();
    if path_shares.is_none() {
        edges.iter_mut().for_each(|edge| edge.weight /= all_bytes_per_s);
    }
    (all_bytes_per_s > 0.0).then_some(edges)
}
