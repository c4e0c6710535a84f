//! Where a plan's instances begin. The same plan, nodes and loads always give the same answer.

use std::collections::{BTreeMap, BTreeSet};

use garua_instance::InstanceId;
use garua_plan::{Place, PlanError, StagePlan};
use garua_record::suggest::{fix_for, quote};
use garua_transport::PeerName;

use crate::nodes::Nodes;
use crate::outline::Outline;

/// How many instances each node has.
pub(crate) type Loads = BTreeMap<PeerName, usize>;

pub(crate) type Placement = BTreeMap<InstanceId, PeerName>;

/// Two stages with a channel between them can run only on different dial-only nodes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CannotTalk {
    pub(crate) stage: u32,
    pub(crate) neighbour: u32,
}

/// The nodes that are up and that the stage's `place` and `start_on` allow: at least one.
pub(crate) fn allowed_nodes(stage: &StagePlan, nodes: &Nodes) -> Result<Vec<PeerName>, PlanError> {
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
    let fitting = || nodes.iter().filter(|(name, node)| node.satisfies(name, place));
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
    let infos = nodes.values().map(|node| &node.info);
    let (name, known): (_, BTreeSet<&str>) = match place {
        Place::Node(name) => (name, nodes.keys().map(|known| &**known).collect()),
        Place::Site(name) => (name, infos.map(|info| info.site.as_str()).collect()),
        Place::Label(name) => (name, infos.flat_map(|info| &info.labels).map(String::as_str).collect()),
    };
    fix_for(name, known)
}

pub(crate) fn least_loaded<'a>(
    among: impl IntoIterator<Item = &'a PeerName>,
    loads: &Loads,
) -> Option<&'a PeerName> {
    among.into_iter().min_by_key(|name| (loads.get(*name), *name))
}

/// `candidates` has, for each stage, the nodes on which it can run. Those in `placed` stay where they are.
pub(crate) fn place(
    outline: &Outline,
    candidates: &[Vec<PeerName>],
    nodes: &Nodes,
    loads: Loads,
    placed: Placement,
) -> Result<Placement, CannotTalk> {
    let mut placer = Placer { outline, candidates, nodes, loads, placement: placed };
    // A node that listens can talk to any other, so only the confined can be left without a choice.
    for id in outline.instances() {
        if placer.is_confined(id) && !placer.placement.contains_key(&id) {
            placer.place_confined(id)?;
        }
    }
    for id in outline.instances() {
        if !placer.placement.contains_key(&id)
            && let Some(node) = placer.choose(id)
        {
            placer.assign(id, node);
        }
    }
    Ok(placer.placement)
}

struct Placer<'a> {
    outline: &'a Outline,
    candidates: &'a [Vec<PeerName>],
    nodes: &'a Nodes,
    loads: Loads,
    placement: Placement,
}

impl<'a> Placer<'a> {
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

    /// Confined instances with channels between them have to share a node.
    fn place_confined(&mut self, first: InstanceId) -> Result<(), CannotTalk> {
        let mut shared = self.candidates(first).to_vec();
        let (mut group, mut unvisited) = (BTreeSet::from([first]), vec![first]);
        while let Some(id) = unvisited.pop() {
            for other in self.outline.neighbours(id) {
                if self.is_confined(other) && group.insert(other) {
                    shared.retain(|name| self.choices(other).contains(name));
                    if shared.is_empty() {
                        return Err(CannotTalk { stage: other.stage, neighbour: id.stage });
                    }
                    unvisited.push(other);
                }
            }
        }
        if let Some(node) = least_loaded(&shared, &self.loads) {
            group.into_iter().for_each(|id| self.assign(id, node.clone()));
        }
        Ok(())
    }

    fn choose(&self, id: InstanceId) -> Option<PeerName> {
        let neighbours = self.outline.neighbours(id);
        let placed = neighbours.iter().filter_map(|other| self.placement.get(other));
        let dialling: BTreeSet<&PeerName> = placed.filter(|name| self.dial_only(name)).collect();
        let can_talk = |name: &&PeerName| !self.dial_only(name) || dialling.iter().all(|other| other == name);
        let possible: Vec<&PeerName> = self.candidates(id).iter().filter(can_talk).collect();
        if let Some(node) = self.first_input_node(id).filter(|node| possible.contains(node)) {
            return Some(node.clone());
        }
        let mut siblings: BTreeMap<&PeerName, usize> = BTreeMap::new();
        for node in self.outline.instances_of(id.stage).filter_map(|other| self.placement.get(&other)) {
            *siblings.entry(node).or_default() += 1;
        }
        let fewest = possible.iter().map(|name| siblings.get(name)).min()?;
        least_loaded(possible.into_iter().filter(|name| siblings.get(name) == fewest), &self.loads).cloned()
    }

    /// Where its records come from, unless its stage is to be spread.
    fn first_input_node(&self, id: InstanceId) -> Option<&PeerName> {
        let edge = self.outline.edges.iter().find(|edge| edge.to == id.stage)?;
        let follows = edge.forward || self.outline.stage(id.stage).instances == 1;
        self.placement.get(&InstanceId { stage: edge.from, index: id.index }).filter(|_| follows)
    }

    fn assign(&mut self, id: InstanceId, node: PeerName) {
        *self.loads.entry(node.clone()).or_default() += 1;
        self.placement.insert(id, node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{chain, nodes};

    /// Nodes are single letters: `x` and `y` only dial out.
    fn placed(outline: &Outline, candidates: &[&str], loads: &[(&str, usize)]) -> Result<String, CannotTalk> {
        let names = |letters: &&str| letters.chars().map(|letter| letter.to_string().into()).collect();
        let candidates: Vec<Vec<PeerName>> = candidates.iter().map(names).collect();
        let loads = loads.iter().map(|(name, load)| ((*name).into(), *load)).collect();
        Ok(place(outline, &candidates, &nodes(), loads, Placement::new())?
            .values()
            .map(|name| &**name)
            .collect())
    }

    #[test]
    fn a_chain_follows_its_source_to_the_least_loaded_node() {
        let outline = chain(&[1, 1, 1], true);
        assert_eq!(placed(&outline, &["abc"; 3], &[("a", 2), ("b", 1), ("c", 1)]).unwrap(), "bbb");
        assert_eq!(placed(&outline, &["a", "bc", "abc"], &[("b", 1)]).unwrap(), "acc");
    }

    #[test]
    fn parallel_stages_spread_unless_they_are_forwarded_to() {
        assert_eq!(placed(&chain(&[1, 4, 1], false), &["abc"; 3], &[]).unwrap(), "abcabb");
        assert_eq!(placed(&chain(&[2, 2, 1], true), &["abc"; 3], &[]).unwrap(), "ababa");
    }

    #[test]
    fn two_dial_only_nodes_never_share_a_channel() {
        assert_eq!(placed(&chain(&[1, 1, 1], true), &["x", "axy", "y"], &[]).unwrap(), "xay");
        assert_eq!(placed(&chain(&[1, 1], true), &["ax", "y"], &[("a", 5)]).unwrap(), "ay");
        assert_eq!(placed(&chain(&[1, 2, 1], false), &["xy", "xy", "y"], &[]).unwrap(), "yyyy");
        assert_eq!(placed(&chain(&[1, 3], false), &["x", "axy"], &[]).unwrap(), "xaxa");
    }

    #[test]
    fn a_plan_that_forces_such_a_pair_is_refused() {
        let refused = placed(&chain(&[1, 1, 1], true), &["x", "xy", "y"], &[]);
        assert_eq!(refused, Err(CannotTalk { stage: 2, neighbour: 1 }));
    }
}
