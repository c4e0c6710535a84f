//! Which nodes an instance considers, going by coordinates.

use std::collections::{BTreeMap, BTreeSet};

use garua_plan::{Aim, Policy};

use super::Situation;
use super::position::{self, Pull, STEPS};
use crate::advert::{Advert, NodeId};
use crate::coordinate::Point;
use crate::graph::InstanceId;

const NEAREST: usize = 8;
const ANCHORS: usize = 8;
/// Where coordinates mislead, these let an instance walk on from the best node that probes have found.
const NEAR_HOST: usize = 3;
/// The nearest whose processors are not this busy, and the best for the plan's aim.
const SPECIAL: usize = 2;
const CALM: f64 = 0.5;
/// Once so many nodes are on shortlists, further instances choose among those.
const MAX_NOMINEES: usize = 64;
/// How far a fully loaded node lies along Pietzuch's load dimension.
const FULL_LOAD_S: f64 = 0.1;

/// For each instance that may move. They need not have its present node.
pub(super) type Shortlists = BTreeMap<InstanceId, Vec<NodeId>>;

pub(super) fn nominate(situation: &Situation, view: &[Advert]) -> Shortlists {
    let Situation { placement, graph, hosts, .. } = situation;
    let by_node = BTreeMap::from_iter(view.iter().map(|advert| (advert.node, advert)));
    let points = relax(situation, &by_node);
    let (mut shortlists, mut nominees) = (Shortlists::new(), BTreeSet::<NodeId>::new());
    for group in graph.groups() {
        let anchors = graph.anchors(&group);
        for instance in group {
            let (Some(host), Some(point)) = (by_node.get(&hosts[instance]), points.get(&instance)) else {
                continue;
            };
            let has_place = |node: NodeId| nominees.len() < MAX_NOMINEES || nominees.contains(&node);
            let open = view.iter().filter(|it| has_place(it.node) && is_open(situation, instance, it));
            let mut list = Shortlist { open: open.collect(), nodes: Vec::new() };
            let reach_s = |advert: &Advert| advert.coordinate.reach_s(point);
            match placement.policy {
                Policy::Pietzuch => list.add(1, |advert| {
                    Some(
                        advert
                            .coordinate
                            .point
                            .distance(point)
                            .hypot(FULL_LOAD_S * advert.offer.busy_share().powi(2)),
                    )
                }),
                Policy::Auto => {
                    list.add(ANCHORS, |advert| {
                        anchors.iter().position(|it| *it == advert.node).map(|at| at as f64)
                    });
                    list.add(NEAREST, |advert| Some(reach_s(advert)));
                    let from_host_s = |advert: &Advert| advert.coordinate.estimate_s(&host.coordinate);
                    list.add(NEAR_HOST, |advert| (advert.node != host.node).then(|| from_host_s(advert)));
                    list.add_for(placement.aim, reach_s);
                }
                _ => {
                    let pinned = Vec::from_iter(graph.pinned_neighbours(instance).map(|(node, _)| node));
                    list.add(ANCHORS, |advert| pinned.contains(&advert.node).then_some(0.0));
                    list.add(NEAREST, |advert| Some(reach_s(advert)));
                }
            }
            if graph.instances()[instance].gpu_helps {
                list.add(SPECIAL, |advert| advert.offer.has_gpu.then(|| reach_s(advert)));
            }
            let nodes = list.nodes;
            nominees.extend(&nodes);
            shortlists.insert(instance, nodes);
        }
    }
    shortlists
}

/// A node without room counts if the region could make room there.
fn is_open(situation: &Situation, instance: InstanceId, advert: &Advert) -> bool {
    let Situation { graph, hosts, allowed, .. } = situation;
    let has_room = || advert.offer.free.covers(graph.instances()[instance].needs);
    let is_host = || hosts.contains(&advert.node);
    let may_make_room = || situation.placement.policy != Policy::Pietzuch && is_host();
    // Another site's gateway would need a relay, or pay for the bytes.
    advert.node == hosts[instance]
        || !advert.offer.refuses_work
            && allowed.get(&instance).is_none_or(|nodes| nodes.contains(&advert.node))
            && (!advert.offer.dials_only || is_host())
            && (has_room() || may_make_room())
}

struct Shortlist<'a> {
    open: Vec<&'a Advert>,
    nodes: Vec<NodeId>,
}

impl Shortlist<'_> {
    /// The `count` further nodes of lowest score. Those without one are left out.
    fn add(&mut self, count: usize, score: impl Fn(&Advert) -> Option<f64>) {
        let further = self.open.iter().filter(|advert| !self.nodes.contains(&advert.node));
        let mut scored = Vec::from_iter(further.filter_map(|advert| Some((score(advert)?, advert.node))));
        scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        self.nodes.extend(scored.into_iter().take(count).map(|(_, node)| node));
    }

    fn add_for(&mut self, aim: Aim, reach_s: impl Fn(&Advert) -> f64) {
        let is_calm = |advert: &Advert| advert.offer.busy_share() < CALM;
        if !self.open.iter().any(|advert| self.nodes.contains(&advert.node) && is_calm(advert)) {
            self.add(SPECIAL, |advert| is_calm(advert).then(|| reach_s(advert)));
        }
        // Of equally good ones, the nearest.
        self.add(SPECIAL, |advert| match aim {
            Aim::Availability => Some(f64::from(advert.offer.unavailability) + reach_s(advert) * 1e-6),
            Aim::Price => Some(f64::from(advert.offer.price) + reach_s(advert) * 1e-6),
            Aim::Network | Aim::Latency => None,
        });
    }
}

/// Each unpinned instance's virtual position, after they have all followed their neighbours many times.
fn relax(situation: &Situation, adverts: &BTreeMap<NodeId, &Advert>) -> BTreeMap<InstanceId, Point> {
    let (graph, point_of) = (&situation.graph, |node| adverts.get(&node).map(|it| it.coordinate.point));
    let starts =
        graph.unpinned().filter_map(|instance| Some((instance, point_of(situation.hosts[instance])?)));
    let mut points = BTreeMap::from_iter(starts);
    for (step, instance) in
        (1..=STEPS).flat_map(|step| graph.unpinned().map(move |instance| (step, instance)))
    {
        let pull = |(other, rate): (&InstanceId, &f64)| {
            let pin = graph.instances()[*other].pinned_to;
            let toward = pin.map_or(points.get(other).copied(), point_of)?;
            Some(Pull { toward, rate: *rate, is_fixed: pin.is_some() })
        };
        let pulls = Vec::from_iter(graph.rates[instance].iter().filter_map(pull));
        if let Some(point) = points.get_mut(&instance) {
            *point = position::relax(situation.placement.policy, *point, &pulls, step);
        }
    }
    points
}
