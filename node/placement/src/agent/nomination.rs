//! Which nodes an instance considers in a round.

use super::Surroundings;
use super::table::{MAX_AXES, MAX_COSTS};
use crate::coordinate::Point;
use crate::graph::{Branch, Graph, InstanceId};
use crate::policy::Policy;
use crate::view::{Advert, NodeId};

const NEAREST: usize = 8;
pub(super) const ANCHORS: usize = 8;
/// Where coordinates mislead, these let an instance walk on from the best node that probes have found.
const NEAR_HOST: usize = 3;
pub(super) const MAX_SHORTLIST: usize = 1 + NEAREST + ANCHORS + NEAR_HOST;
/// How far a fully loaded node lies along Pietzuch's load dimension.
const FULL_LOAD_S: f64 = 0.1;

/// Anchors come first and in one order, so that neighbours with cut shortlists are offered the same node.
pub(super) fn nominate(
    policy: Policy,
    graph: &Graph,
    instance: InstanceId,
    branch: &Branch,
    position: &Point,
    around: &Surroundings,
) -> Vec<NodeId> {
    let needs = graph.instances()[instance].needs;
    let nearest = |count, taken: &[NodeId], distance_s: &dyn Fn(&Advert) -> f64| {
        let is_open = |advert: &Advert| {
            !taken.contains(&advert.node) && (advert.node == around.own.node || advert.free.covers(needs))
        };
        around.view.lowest(count, |advert| is_open(advert).then(|| distance_s(advert)))
    };
    let to_position_s = |advert: &Advert| advert.coordinate.reach_s(position);
    if policy == Policy::Pietzuch {
        let load_s = |advert: &Advert| FULL_LOAD_S * (f64::from(advert.load_percent) / 100.0).powi(2);
        return nearest(1, &[], &|advert| advert.coordinate.point.distance(position).hypot(load_s(advert)));
    }
    let mut nominees: Vec<NodeId> = match policy {
        Policy::Auto => graph.groups[branch.group].anchors.iter().copied().take(ANCHORS).collect(),
        _ => graph.pinned_neighbours(instance).map(|(node, _)| node).take(ANCHORS).collect(),
    };
    nominees.extend(nearest(NEAREST, &nominees, &to_position_s));
    if policy == Policy::Auto {
        let taken = [&nominees[..], &[around.own.node]].concat();
        nominees.extend(nearest(NEAR_HOST, &taken, &|advert| {
            advert.coordinate.estimate_s(&around.own.coordinate)
        }));
    }
    nominees
}

/// Members that take turns can hold each other back, so their group also weighs moving whole to an anchor.
pub(super) fn gathering_places<'a>(graph: &'a Graph, branch: &Branch) -> &'a [NodeId] {
    let group = &graph.groups[branch.group];
    if group.most_axes > MAX_AXES { &group.anchors[..group.anchors.len().min(ANCHORS)] } else { &[] }
}

pub(super) struct Shortlist {
    /// The present node is first.
    pub(super) nodes: Vec<NodeId>,
    pub(super) is_partial: bool,
}

impl Shortlist {
    /// The nominees that have room, and that the tables have space for in this turn. Staying is always on it,
    /// so however much is cut, the best joint choice is never worse than the present one.
    pub(super) fn new(
        nominees: &[NodeId],
        graph: &Graph,
        instance: InstanceId,
        branch: &Branch,
        turn: u32,
        around: &Surroundings,
    ) -> Self {
        let (group, turn) = (&graph.groups[branch.group], turn as usize);
        let offered = width(graph, branch, turn) - 1;
        let mut shortlist = Self { nodes: vec![around.own.node], is_partial: offered < nominees.len() };
        let skipped = if shortlist.is_partial { turn * offered % nominees.len() } else { 0 };
        for &node in nominees.iter().cycle().skip(skipped).take(offered.min(nominees.len())) {
            let Some(free) = around.view.get(node).map(|advert| advert.free) else { continue };
            if shortlist.nodes.contains(&node) || !free.covers(graph.instances()[instance].needs) {
                continue;
            }
            // Members choose at once, so a node that cannot take them all is offered to one a turn.
            if !free.covers(group.needs) {
                shortlist.is_partial = true;
                if turn % group.members.len() != branch.rank {
                    continue;
                }
            }
            shortlist.nodes.push(node);
        }
        shortlist
    }
}

/// The longest shortlist with which every table that has this instance as an axis keeps its limit.
fn width(graph: &Graph, branch: &Branch, turn: usize) -> usize {
    if branch.most_axes <= MAX_AXES {
        let fits =
            |width: &usize| width.checked_pow(branch.most_axes as u32).is_some_and(|size| size <= MAX_COSTS);
        return (2..=MAX_SHORTLIST).take_while(fits).last().unwrap_or(1);
    }
    // Not even two nodes each would fit. Members of such tables take turns, and the rest stay.
    let members =
        graph.groups[branch.group].members.iter().filter_map(|member| graph.branches[*member].as_ref());
    let crowded: Vec<usize> =
        members.filter(|other| other.most_axes > MAX_AXES).map(|other| other.rank).collect();
    let mut free = crowded.iter().cycle().skip(turn * (MAX_AXES - 2) % crowded.len());
    if free.by_ref().take(MAX_AXES).any(|rank| *rank == branch.rank) { 2 } else { 1 }
}
