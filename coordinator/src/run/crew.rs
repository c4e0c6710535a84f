//! Which nodes lead a region, hold its checkpoints, and may take over its instances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use garua_node::protocol::Favour;
use garua_plan::{Needs, Place};
use garua_region::Term;
use garua_transport::PeerName;

use crate::nodes::{Node, Nodes};
use crate::run::Run;
use crate::run::outline::StageOutline;
use crate::run::{holders, inspection};

/// Beside those in use, this many nodes stand ready for each stage, and for each region's checkpoints.
const SPARES: usize = 3;

/// A node that is away for more of the time holds checkpoints only if it has to.
const OFTEN_AWAY: f64 = 0.05;

/// Round trips that differ by less count as equal.
pub(crate) const ROUND_TRIP_STEP: Duration = Duration::from_millis(20);

/// The leader is the host that the region can least do without. If that is lost, the region waits anyway.
pub(crate) fn first_term(run: &Run, region: usize, nodes: &Nodes) -> Term {
    let hosts = hosts(run, region);
    let rank = |name: &&PeerName| {
        let here = || {
            run.instances_in(region)
                .filter(|it| it.location.node == **name)
                .map(|it| run.outline().stage(it.id.stage))
        };
        let fixed = here().filter(|stage| {
            stage.tied.is_some() || stage.commits || matches!(stage.place, Some(Place::Node(_)))
        });
        let is_at_home = nodes.get(*name).is_some_and(|node| is_at_home(run, region, node));
        (
            is_at_home,
            nodes.get(*name).is_some_and(|node| may_hold(run, region, node)),
            hosts.iter().all(|host| is_direct(nodes, name, host)),
            fixed.count(),
            !dials_only(nodes, name),
            here().count(),
        )
    };
    let leader = hosts.iter().rev().max_by_key(rank).cloned().unwrap_or_default();
    let deputy = eligible(run, region, &leader, nodes)
        .into_iter()
        .find(|name| nodes.get(name).is_some_and(Node::is_up));
    Term { deputy, ..Term::alone(1, leader) }
}

/// The nodes that could hold the region's checkpoints beside `leader`, best first.
pub(crate) fn eligible(run: &Run, region: usize, leader: &PeerName, nodes: &Nodes) -> Vec<PeerName> {
    let hosts = hosts(run, region);
    // What it reads while it waits for another holder would be lost in a crash, and it can run nowhere else.
    if run
        .instances_in(region)
        .all(|it| run.outline().stage(it.id.stage).is_live && run.outline().stage(it.id.stage).tied.is_some())
    {
        return Vec::new();
    }
    let home = run.outline().homes[region].as_deref();
    let fits = |(name, node): &(&PeerName, &Node)| {
        // Other sites' gateways are no place for a shared region's checkpoints.
        let is_a_stranger = home.is_none() && node.dial_only() && !hosts.contains(*name);
        *name != leader
            && !node.is_down()
            && !node.is_stopping()
            && !is_a_stranger
            && is_at_home(run, region, node)
            && may_hold(run, region, node)
            // Or a site's commits would come to need its uplink.
            && (hosts.contains(*name) || hosts.iter().chain([leader]).all(|host| is_direct(nodes, name, host)))
    };
    let mut found = Vec::from_iter(nodes.within(home).filter(fits));
    // A standby at another site is of no use if both holders go with the first.
    let has_standbys =
        run.instances_in(region).any(|it| run.outline().stage(it.id.stage).recover_within.is_some());
    found.sort_by_key(|(name, node)| {
        (
            node.is_draining(),
            has_standbys && nodes.get(leader).is_some_and(|leader| leader.info.site == node.info.site),
            node.dial_only(),
            !hosts.contains(*name),
            node.availability.away_share() > OFTEN_AWAY,
            !run.peers.contains_key(*name),
            match run.regions.get(region).is_some_and(|it| it.is_left_behind) {
                true => holders::round_trip(nodes, leader, name).as_micros() / ROUND_TRIP_STEP.as_micros(),
                false => remoteness(node),
            },
        )
    });
    found.into_iter().take(SPARES).map(|(name, _)| name.clone()).collect()
}

/// The nodes on which a stage's leader may restart it.
pub(crate) fn allowed(run: &Run, stage: u32, nodes: &Nodes) -> Vec<PeerName> {
    let Some(outline) = run.outline().find_number(stage) else { return Vec::new() };
    let mut allowed = run.nodes_where(|instance| instance.id.stage == stage);
    // The leader may put all that a lost node had on one other.
    let needs = Needs { memory_bytes: most_memory_on_a_node(run, outline), ..outline.needs };
    let has_room = |node: &Node| node.lack_of(needs).is_none();
    let fits = |(name, node): &(&PeerName, &Node)| {
        outline.tied.is_none()
            && !allowed.contains(*name)
            && !node.is_down()
            && node.satisfies(name, outline.place.as_ref())
            && is_welcome(run, outline, node)
            && has_room(node)
            && is_at_home(run, outline.region, node)
            && inspection::fit(run, stage, name).is_ok()
    };
    let mut others =
        Vec::from_iter(nodes.within(run.outline().homes[outline.region].as_deref()).filter(fits));
    let is_holder = |name| run.regions[outline.region].term.holders().any(|holder| holder == name);
    others.sort_by_key(|(name, node)| {
        (node.is_draining(), !is_holder(*name), node.dial_only(), !run.peers.contains_key(*name))
    });
    let hosts = allowed.clone();
    allowed.extend(others.into_iter().take(SPARES).map(|(name, _)| name.clone()));
    allowed.retain(|name| nodes.get(name).is_none_or(has_room));
    // A host may be outside a `place` that has changed.
    let is_admitted =
        |name: &PeerName| nodes.get(name).is_none_or(|it| it.satisfies(name, outline.place.as_ref()));
    if allowed.iter().any(is_admitted) {
        allowed.retain(is_admitted);
    }
    // Draining nodes are left out once every host has another to fall back on.
    let takes_work =
        |name: &&PeerName| nodes.get(*name).is_some_and(|it| !it.is_draining() && !it.is_troubled());
    if hosts.iter().all(|host| allowed.iter().filter(takes_work).any(|other| other != host)) {
        allowed.retain(|name| !nodes.get(name).is_some_and(Node::is_draining));
    }
    allowed.into_iter().collect()
}

/// What the instances of the stage's region declare on any one node; or 0 if the stage declares none.
fn most_memory_on_a_node(run: &Run, stage: &StageOutline) -> u64 {
    let mut sums = BTreeMap::<&PeerName, u64>::new();
    for instance in run.instances_in(stage.region).take_while(|_| stage.needs.memory_bytes > 0) {
        let sum = sums.entry(&instance.location.node).or_default();
        *sum = sum.saturating_add(run.outline().stage(instance.id.stage).needs.memory_bytes);
    }
    sums.into_values().max().unwrap_or(0)
}

pub(crate) fn hosts(run: &Run, region: usize) -> BTreeSet<PeerName> {
    run.instances_in(region).map(|instance| instance.location.node.clone()).collect()
}

pub(crate) fn is_at_home(run: &Run, region: usize, node: &Node) -> bool {
    match &run.outline().homes[region] {
        Some(home) => *home == node.info.site,
        None => !run.spared_sites.contains(&node.info.site),
    }
}

/// Whether the node has a part in the run, or could be given one.
pub(crate) fn may_include(run: &Run, name: &PeerName, node: &Node) -> bool {
    let is_open = |stage: &StageOutline| {
        node.satisfies(name, stage.place.as_ref()) || is_at_home(run, stage.region, node)
    };
    run.peers.contains_key(name) || run.outline().numbered().any(|(_, stage)| is_open(stage))
}

fn is_of_its_site(run: &Run, region: usize, node: &Node) -> bool {
    run.outline().homes[region].as_ref() == Some(&node.info.site)
}

/// A node that refuses other sites' work runs only its own site's stages, and those whose `place` asks for it.
pub(crate) fn is_welcome(run: &Run, stage: &StageOutline, node: &Node) -> bool {
    node.grants(Favour::Work) || stage.place.is_some() || is_of_its_site(run, stage.region, node)
}

pub(crate) fn may_hold(run: &Run, region: usize, node: &Node) -> bool {
    node.grants(Favour::Checkpoints) || is_of_its_site(run, region, node)
}

fn dials_only(nodes: &Nodes, name: &PeerName) -> bool {
    nodes.get(name).is_some_and(Node::dial_only)
}

/// They need no relay.
pub(crate) fn is_direct(nodes: &Nodes, one: &PeerName, other: &PeerName) -> bool {
    one == other || !dials_only(nodes, one) || !dials_only(nodes, other)
}

/// A node near the coordinator is likely to be well connected.
fn remoteness(node: &Node) -> u128 {
    node.heard.as_ref().map_or(u128::MAX, |heard| heard.round_trip.as_micros() / ROUND_TRIP_STEP.as_micros())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{self, nodes};

    fn holders(run: &Run) -> String {
        run.regions[0].term.holders().map(|name| &**name).collect()
    }

    #[test]
    fn holders_are_hosts_where_they_can_be_and_need_no_relay() {
        assert_eq!(holders(&samples::run("cbc")), "cb");
        assert_eq!(holders(&samples::run("b")), "ba");
        assert_eq!(holders(&samples::run("xxay")), "ab");
        assert_eq!(holders(&samples::run("x")), "xa");
    }

    #[test]
    fn a_node_that_refuses_gets_neither_work_nor_checkpoints_of_other_sites() {
        let (mut nodes, mut run) = (nodes(), samples::run("b"));
        nodes.get_mut("a").unwrap().info.terms.refuses = Favour::ALL.into();
        assert_eq!(first_term(&run, 0, &nodes).deputy, Some("c".into()));
        assert!(!allowed(&run, 0, &nodes).contains(&"a".into()));
        std::sync::Arc::get_mut(&mut run.definition).unwrap().outline.homes[0] = Some(String::new());
        assert_eq!(first_term(&run, 0, &nodes).deputy, Some("a".into()));
        assert!(allowed(&run, 0, &nodes).contains(&"a".into()));
    }

    #[test]
    fn a_draining_node_is_a_last_resort() {
        let (mut nodes, run) = (nodes(), samples::run("b"));
        samples::drain(&mut nodes, "a");
        assert_eq!(first_term(&run, 0, &nodes).deputy, Some("c".into()));
        assert_eq!(allowed(&run, 0, &nodes).concat(), "bcxy");
        ["c", "x", "y"].into_iter().for_each(|name| nodes.remove(name));
        assert_eq!(first_term(&run, 0, &nodes).deputy, Some("a".into()));
        assert_eq!(allowed(&run, 0, &nodes).concat(), "ab");
    }

    #[test]
    fn a_run_that_keeps_to_one_site_is_not_concerned_with_strangers() {
        let (mut nodes, mut run) = (nodes(), samples::run("b"));
        let outline = &mut std::sync::Arc::get_mut(&mut run.definition).unwrap().outline;
        (outline.homes[0], outline.stages[0].place) =
            (Some("milan".into()), Some(Place::Site("milan".into())));
        run.peers.retain(|name, _| **name == *"b");
        samples::set_site(&mut nodes, "y", "milan");
        let included = nodes.iter().filter(|(name, node)| may_include(&run, name, node));
        assert_eq!(String::from_iter(included.map(|(name, _)| &**name)), "by");
    }

    #[test]
    fn a_site_keeps_its_checkpoints_and_its_instances_to_itself() {
        let (mut nodes, mut run) = (nodes(), samples::run("b"));
        std::sync::Arc::get_mut(&mut run.definition).unwrap().outline.homes[0] = Some("milan".into());
        samples::set_site(&mut nodes, "b", "milan");
        assert_eq!((first_term(&run, 0, &nodes).deputy, allowed(&run, 0, &nodes)), (None, vec!["b".into()]));
        samples::set_site(&mut nodes, "y", "milan");
        assert_eq!(
            (first_term(&run, 0, &nodes).deputy, allowed(&run, 0, &nodes).len()),
            (Some("y".into()), 2)
        );
    }
}
