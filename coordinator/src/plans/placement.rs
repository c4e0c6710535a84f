//! Where a plan's instances begin. The same plan, nodes and rooms always give the same answer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use garua_instance::InstanceId;
use garua_placement::{Demand, Rooms};
use garua_plan::{Needs, Place, PlanError, Policy, StagePlan};
use garua_record::suggest::{fix_for, quote};
use garua_transport::PeerName;

use crate::nodes::Nodes;
use crate::nodes::rooms::Prospects;
use crate::run::outline::Outline;

/// How many other nodes the reason for a choice names.
const MAX_NAMED: usize = 3;

/// How many instances each node has.
pub(crate) type Loads = BTreeMap<PeerName, usize>;

pub(crate) type Placement = BTreeMap<InstanceId, PeerName>;

/// Why each instance that had a choice begins where it does.
pub(crate) type Reasons = BTreeMap<InstanceId, String>;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Misfit {
    pub(crate) instance: InstanceId,
    /// The node that it may use that has the most memory left, and how much.
    pub(crate) roomiest: PeerName,
    pub(crate) free_bytes: u64,
}

/// The nodes that are up and that the stage's `place`, `start_on` and need of a GPU allow: at least one.
pub(crate) fn allowed_nodes(stage: &StagePlan, nodes: &Nodes) -> Result<Vec<PeerName>, PlanError> {
    let mut allowed = placed_nodes(stage, nodes)?;
    allowed.retain(|name| nodes.get(name).is_some_and(|node| !node.lacks_gpu_for(stage.needs)));
    if allowed.is_empty() {
        let error =
            stage.settings.error_at("needs", "it needs a GPU, and no node that it may start on has one");
        return Err(error.with_fix(format!("start a node that has one with `--label {}`", Needs::GPU_LABEL)));
    }
    Ok(allowed)
}

fn placed_nodes(stage: &StagePlan, nodes: &Nodes) -> Result<Vec<PeerName>, PlanError> {
    let error = |key, cause: String| stage.settings.error_at(key, cause);
    let place = stage.place.as_ref();
    if let Some(name) = &stage.start_on {
        let Some((name, node)) = nodes.get_key_value(name.as_str()) else {
            let fix = fix_for(name, nodes.keys().map(|known| &**known));
            return Err(error("start_on", format!("there is no node {}", quote(name))).with_fix(fix));
        };
        if let Some(place) = place.filter(|_| !node.satisfies(name, place)) {
            let cause = format!("node `{name}` does not satisfy `place`, which asks for {place}");
            return Err(error("start_on", cause).with_fix("name a node that does, or remove the key"));
        }
        if !node.is_up() {
            let cause = format!("node `{name}` is {}", node.status);
            return Err(error("start_on", cause).with_fix("start it, or name another"));
        }
        return Ok(vec![name.clone()]);
    }
    let fitting = || nodes.satisfying(place);
    let up: Vec<PeerName> =
        fitting().filter(|(_, node)| node.is_up()).map(|(name, _)| name.clone()).collect();
    match (place, fitting().next()) {
        _ if !up.is_empty() => Ok(up),
        (None, _) => Err(stage.settings.error("no node is up").with_fix("start one with `garua node`")),
        (Some(place), Some((name, node))) => {
            let cause = format!("no node that is up matches {place}");
            Err(error("place", cause).with_fix(format!("start node `{name}`, which is {}", node.status)))
        }
        (Some(place), None) => {
            Err(error("place", format!("no node matches {place}")).with_fix(fix_for_place(place, nodes)))
        }
    }
}

fn fix_for_place(place: &Place, nodes: &Nodes) -> String {
    let (name, known): (_, BTreeSet<&str>) = match place {
        Place::Node(name) => (name, nodes.keys().map(|known| &**known).collect()),
        Place::Site(name) => (name, nodes.values().map(|node| node.info.site.as_str()).collect()),
        Place::Label(name) => {
            (name, nodes.values().flat_map(|node| &node.labels).map(String::as_str).collect())
        }
    };
    fix_for(name, known)
}

/// `candidates` has, for each stage, the nodes on which it can run. Those in `placed` stay where they are.
pub(crate) fn place(
    outline: &Outline,
    candidates: &[Vec<PeerName>],
    nodes: &Nodes,
    prospects: &Prospects,
    placed: &Placement,
) -> Result<(Placement, Reasons), Misfit> {
    let demands = outline
        .stages
        .iter()
        .map(|it| prospects.demand(&it.name, it.needs, it.instances))
        .collect::<Vec<_>>();
    let attempt = |walk: &[InstanceId]| {
        let (rooms, (placement, reasons, turns)) = (prospects.rooms.clone(), Default::default());
        let placer =
            Placer { outline, candidates, nodes, demands: &demands, rooms, placement, reasons, turns };
        placer.place_all(walk, placed)
    };
    // R-Storm takes one instance of each stage in turn.
    let mut walk = Vec::from_iter(outline.instances());
    walk.sort_by_key(|id| if outline.placement.policy == Policy::RoundRobin { 0 } else { id.index });
    attempt(&walk).or_else(|_| {
        // Those that are hardest to fit go first.
        walk.sort_by_key(|id| {
            (candidates[id.stage as usize].len(), Reverse(demands[id.stage as usize].memory_bytes))
        });
        attempt(&walk)
    })
}

struct Placer<'a> {
    outline: &'a Outline,
    /// These two are by stage.
    candidates: &'a [Vec<PeerName>],
    demands: &'a [Demand],
    nodes: &'a Nodes,
    rooms: Rooms<PeerName>,
    placement: Placement,
    reasons: Reasons,
    /// When the walk came to each.
    turns: BTreeMap<InstanceId, usize>,
}

impl<'a> Placer<'a> {
    fn place_all(mut self, walk: &[InstanceId], placed: &Placement) -> Result<(Placement, Reasons), Misfit> {
        placed.iter().try_for_each(|(id, node)| self.assign(*id, node))?;
        // A node that listens needs no relay to any other, so the confined choose first.
        for &id in walk {
            if self.is_confined(id) && !self.placement.contains_key(&id) {
                self.place_confined(id)?;
            }
        }
        for &id in walk {
            if let ([only], false) = (self.candidates(id), self.placement.contains_key(&id)) {
                self.assign(id, only)?;
            }
        }
        let mut last = None;
        for (turn, &id) in walk.iter().enumerate() {
            if !self.placement.contains_key(&id) {
                self.choose(id, last)?;
            }
            self.turns.insert(id, turn);
            last = Some(id);
        }
        Ok((self.placement, self.reasons))
    }

    fn candidates(&self, id: InstanceId) -> &'a [PeerName] {
        &self.candidates[id.stage as usize]
    }

    fn dial_only(&self, name: &PeerName) -> bool {
        self.nodes.get(name).is_some_and(|node| node.dial_only())
    }

    /// It can run only on dial-only nodes.
    fn is_confined(&self, id: InstanceId) -> bool {
        self.choices(id).iter().all(|name| self.dial_only(name))
    }

    fn choices(&self, id: InstanceId) -> &[PeerName] {
        self.placement.get(&id).map_or(self.candidates(id), std::slice::from_ref)
    }

    /// Confined instances with channels between them share a node if they can, which spares a relay.
    fn place_confined(&mut self, first: InstanceId) -> Result<(), Misfit> {
        let mut shared = self.candidates(first).to_vec();
        let (mut group, mut unvisited) = (BTreeSet::from([first]), vec![first]);
        while let Some(id) = unvisited.pop() {
            for other in self.outline.neighbours(id) {
                if self.is_confined(other) && group.insert(other) {
                    shared.retain(|name| self.choices(other).contains(name));
                    if shared.is_empty() {
                        return Ok(());
                    }
                    unvisited.push(other);
                }
            }
        }
        group.retain(|id| !self.placement.contains_key(id));
        let memory_bytes =
            group.iter().map(|id| self.demands[id.stage as usize].memory_bytes).fold(0, u64::saturating_add);
        let ranked =
            self.rooms.rank(Policy::RoundRobin, Demand { memory_bytes, ..Demand::default() }, &shared, None);
        let Some(&(node, _)) = ranked.first() else { return Ok(()) };
        group.into_iter().try_for_each(|id| self.assign(id, node))
    }

    fn choose(&mut self, id: InstanceId, last: Option<InstanceId>) -> Result<(), Misfit> {
        let (policy, demand) = (self.outline.placement.policy, self.demands[id.stage as usize]);
        let neighbours = self.outline.neighbours(id);
        let placed = neighbours.iter().filter_map(|other| self.placement.get(other));
        let dialling: BTreeSet<&PeerName> = placed.filter(|name| self.dial_only(name)).collect();
        let is_direct =
            |name: &&PeerName| !self.dial_only(name) || dialling.iter().all(|other| other == name);
        let direct = self.candidates(id).iter().filter(is_direct);
        let needs_relay = !dialling.is_empty() && self.rooms.rank(policy, demand, direct, None).is_empty();
        let possible = || self.candidates(id).iter().filter(|name| needs_relay || is_direct(name));

        let (followed, is_declared) =
            (self.first_input_node(id), self.outline.stage(id.stage).needs.cpu_cores > 0.0);
        let latest = neighbours.iter().filter_map(|other| Some((self.turns.get(other)?, *other))).max();
        let near = followed.or(latest
            .map(|it| it.1)
            .or(last.filter(|_| is_declared))
            .and_then(|it| self.placement.get(&it)));
        let mut ranked = self.rooms.rank(policy, demand, possible(), near);
        // With no word on what they need, parallel instances are taken to need a node each.
        let is_spread =
            policy.adapts() && !is_declared && followed.is_none_or(|node| !possible().any(|it| it == node));
        if is_spread {
            let siblings =
                Vec::from_iter(self.outline.instances_of(id.stage).filter_map(|it| self.placement.get(&it)));
            ranked.sort_by_cached_key(|(node, _)| siblings.iter().filter(|other| *other == node).count());
        }
        let &(node, _) = ranked.first().ok_or_else(|| self.no_room(id, possible()))?;
        let reason = reason(policy, &ranked, is_spread && id.index > 0);
        self.reasons.insert(id, reason);
        self.assign(id, node)
    }

    fn no_room<'n>(&self, instance: InstanceId, among: impl IntoIterator<Item = &'n PeerName>) -> Misfit {
        let free =
            among.into_iter().filter_map(|node| Some((self.rooms.0.get(node)?.memory_bytes, node.clone())));
        let (free_bytes, roomiest) = free.max().unwrap_or_default();
        Misfit { instance, roomiest, free_bytes }
    }

    /// Where its records come from, unless its stage is to be spread.
    fn first_input_node(&self, id: InstanceId) -> Option<&PeerName> {
        let edge = self.outline.edges.iter().find(|edge| edge.to == id.stage)?;
        let follows = edge.forward || self.outline.stage(id.stage).instances == 1;
        self.placement.get(&InstanceId { stage: edge.from, index: id.index }).filter(|_| follows)
    }

    fn assign(&mut self, id: InstanceId, node: &PeerName) -> Result<(), Misfit> {
        let demand = self.demands[id.stage as usize];
        if self.rooms.0.get(node).is_some_and(|room| room.memory_bytes < demand.memory_bytes) {
            return Err(self.no_room(id, [node]));
        }
        self.rooms.take(node, demand);
        self.placement.insert(id, node.clone());
        Ok(())
    }
}

fn reason(policy: Policy, ranked: &[(&PeerName, Option<f64>)], is_spread: bool) -> String {
    let distances = ranked
        .iter()
        .take(1 + MAX_NAMED)
        .filter_map(|(node, distance)| Some(format!("{:.2} on `{node}`", (*distance)?)));
    let apart = if is_spread { ", apart from the stage's other instances" } else { "" };
    match Vec::from_iter(distances).join(", ") {
        _ if policy == Policy::RoundRobin => "it began there, since it was that node's turn".to_owned(),
        distances if distances.is_empty() => format!("it began on the freest node{apart}"),
        distances => format!("it began there{apart}; R-Storm's distance was {distances}"),
    }
}

#[cfg(test)]
mod tests {
    use garua_placement::Room;

    use super::*;
    use crate::samples::{chain, nodes};

    /// Nodes are single letters: `x` and `y` only dial out.
    fn placed(outline: &Outline, candidates: &[&str], loads: &[(&str, usize)]) -> Result<String, Misfit> {
        let names = |letters: &&str| letters.chars().map(|letter| letter.to_string().into()).collect();
        let candidates: Vec<Vec<PeerName>> = candidates.iter().map(names).collect();
        let room = |name: PeerName| {
            let instances = loads.iter().find(|(other, _)| **other == *name).map_or(0, |(_, load)| *load);
            (name, Room { cores: 1.0, memory_bytes: 1000, instances, ..Room::default() })
        };
        let prospects =
            Prospects { rooms: Rooms(nodes().keys().cloned().map(room).collect()), measured: [].into() };
        let (placement, _) = place(outline, &candidates, &nodes(), &prospects, &Placement::new())?;
        Ok(placement.values().map(|name| &**name).collect())
    }

    #[test]
    fn declared_needs_pack_one_instance_of_each_stage_in_turn() {
        let mut outline = chain(&[2, 2, 2], true);
        outline.stages.iter_mut().for_each(|stage| stage.needs.cpu_cores = 0.33);
        assert_eq!(placed(&outline, &["abc"; 3], &[]).unwrap(), "ababab");
        outline.placement.policy = Policy::RoundRobin;
        assert_eq!(placed(&outline, &["abc"; 3], &[]).unwrap(), "abcabc");
    }

    #[test]
    fn memory_is_kept_for_those_with_little_choice_and_its_lack_is_named() {
        let mut outline = chain(&[1, 1, 1], true);
        outline.stages.iter_mut().for_each(|stage| stage.needs.memory_bytes = 600);
        assert_eq!(placed(&outline, &["abc", "ab", "ab"], &[]).unwrap(), "cab");
        let short = Misfit { instance: crate::samples::id(2), roomiest: "b".into(), free_bytes: 400 };
        assert_eq!(placed(&outline, &["ab"; 3], &[]), Err(short));
    }

    #[test]
    fn a_chain_follows_its_source_to_the_least_loaded_node() {
        let outline = chain(&[1, 1, 1], true);
        assert_eq!(placed(&outline, &["abc"; 3], &[("a", 2), ("b", 1), ("c", 1)]).unwrap(), "bbb");
        assert_eq!(placed(&outline, &["a", "bc", "abc"], &[("b", 1)]).unwrap(), "acc");
    }

    #[test]
    fn parallel_stages_spread_unless_they_are_forwarded_to() {
        assert_eq!(placed(&chain(&[1, 4, 1], false), &["abc"; 3], &[]).unwrap(), "aabcaa");
        assert_eq!(placed(&chain(&[2, 2, 1], true), &["abc"; 3], &[]).unwrap(), "ababa");
    }

    #[test]
    fn two_dial_only_nodes_share_a_channel_only_if_they_must() {
        assert_eq!(placed(&chain(&[1, 1, 1], true), &["x", "axy", "y"], &[]).unwrap(), "xay");
        assert_eq!(placed(&chain(&[1, 1], true), &["ax", "y"], &[("a", 5)]).unwrap(), "ay");
        assert_eq!(placed(&chain(&[1, 2, 1], false), &["xy", "xy", "y"], &[]).unwrap(), "yyyy");
        assert_eq!(placed(&chain(&[1, 3], false), &["x", "axy"], &[]).unwrap(), "xxax");
        assert_eq!(placed(&chain(&[1, 1], true), &["x", "y"], &[]).unwrap(), "xy");
        assert_eq!(placed(&chain(&[1, 1, 1], true), &["x", "xy", "y"], &[]).unwrap(), "xxy");
    }
}
