//! Which node keeps the state of an instance loaded: for a stage that sets `recover_within`, and as a precaution for
//! much state on a node that is often away.

use std::collections::BTreeMap;
use std::time::Duration;

use garua_plan::Adapt;
use garua_transport::PeerName;
use serde_json::json;

use crate::events::About;
use crate::nodes::{Node, Nodes};
use crate::plans::placement::Loads;
use crate::run::crew::{self, is_direct};
use crate::run::steps::RunMut;
use crate::run::{Instance, Run};

/// A precaution begins above both of these, and ends below half of either. Less state loads in an instant anyway.
const OFTEN_AWAY: f64 = 0.01;
const MUCH_STATE_BYTES: f64 = 10e6;
/// A standby leaves a node that has been overloaded for so long, for one that is less busy than this.
const LONG_BUSY: Duration = Duration::from_secs(30);
const CALM: f64 = 0.6;

/// Says whether any has changed.
pub(crate) fn review(run: &mut Run, nodes: &Nodes) -> bool {
    let (mut loads, mut has_changed) = (Loads::new(), false);
    for position in 0..run.instances.len() {
        let standby = choose(run, &run.instances[position], nodes, &loads);
        standby.iter().for_each(|node| *loads.entry(node.clone()).or_default() += 1);
        has_changed |= standby != run.instances[position].standby;
        run.instances[position].standby = standby;
    }
    has_changed
}

/// One at another site if there is any. It is replaced only for cause, since loading the state again is dear.
fn choose(run: &Run, instance: &Instance, nodes: &Nodes, loads: &Loads) -> Option<PeerName> {
    let (id, host) = (instance.id, &instance.location.node);
    // An instance that a change adds has no state yet.
    let stage = run.definition.outline.find_number(id.stage).filter(|stage| id.index < stage.instances)?;
    let is_asked_for = stage.recover_within.is_some();
    if !is_asked_for && !is_at_risk(run, instance, nodes) {
        return None;
    }
    let term = &run.regions[stage.region].term;
    let mut partners = run.neighbour_nodes(id);
    partners.extend(term.keepers().cloned());
    let is_present = |name: &PeerName| instance.standby.as_ref() == Some(name);
    let fits = |(name, node): &(&PeerName, &Node)| {
        let is_free = node.is_up() && node.lack_of_room(instance.status.state_bytes).is_none();
        let is_worth_it = || !is_short_of_memory(node) && crew::is_at_home(run, stage.region, node);
        *name != host
            && (is_asked_for || is_worth_it())
            && (is_present(name) || node.lack_of(stage.needs).is_none())
            && (is_free || is_present(name) && !node.is_down())
            && !node.is_draining()
            && crew::is_welcome(run, stage, node)
            && crew::may_hold(run, stage.region, node)
    };
    let strained =
        instance.standby.as_ref().and_then(|name| nodes.get(name)).filter(|node| is_strained(node));
    let best = nodes.satisfying(stage.place.as_ref()).filter(fits).min_by_key(|(name, node)| {
        let is_beside_it = nodes.get(host).is_some_and(|host| host.info.site == node.info.site);
        // A holder is sent the state anyway.
        let is_holder = term.holders().any(|holder| holder == *name);
        let is_relief =
            strained.is_some_and(|strained| run.definition.adapt == Adapt::On && relieves(node, strained));
        (
            !partners.iter().all(|partner| is_direct(nodes, name, partner)),
            is_beside_it,
            !is_relief,
            !is_present(name),
            node.dial_only(),
            is_often_away(node),
            !is_holder,
            loads.get(*name),
        )
    });
    best.map(|(name, _)| name.clone())
}

fn is_at_risk(run: &Run, instance: &Instance, nodes: &Nodes) -> bool {
    let share = if instance.standby.is_some() { 0.5 } else { 1.0 };
    run.definition.adapt == Adapt::On
        && instance.status.state_bytes as f64 > share * MUCH_STATE_BYTES
        && nodes.get(&instance.location.node).is_some_and(|host| {
            // One that is away now would be given a standby only to be restarted there, before that is loaded.
            host.availability.away_share() > share * OFTEN_AWAY
                && (host.is_up() || instance.standby.is_some())
        })
}

fn is_often_away(node: &Node) -> bool {
    node.availability.away_share() > OFTEN_AWAY
}

fn is_short_of_memory(node: &Node) -> bool {
    node.load().is_some_and(|load| load.is_short_of_memory())
}

fn is_strained(node: &Node) -> bool {
    let is_long_busy = node.spell(|heard| heard.busy_since) >= LONG_BUSY;
    is_long_busy || is_short_of_memory(node) || node.availability.away_share() > 2.0 * OFTEN_AWAY
}

fn relieves(node: &Node, strained: &Node) -> bool {
    let machine = |node: &Node| Some(node.load()?.pools.last()?.id);
    let is_elsewhere =
        is_often_away(strained) || machine(node).is_none() || machine(node) != machine(strained);
    is_elsewhere
        && !is_often_away(node)
        && !is_strained(node)
        && node.load().is_none_or(|it| it.cpu_share() < CALM)
}

impl RunMut<'_> {
    /// Follows the nodes' availability and load, and tells of what has changed since the last call.
    pub(crate) fn tend_standbys(&mut self) {
        if review(self.run, self.nodes) {
            self.run.revise(self.nodes);
        }
        let standbys = BTreeMap::from_iter(
            self.run.instances.iter().filter_map(|it| Some((it.id, it.standby.clone()?))),
        );
        let Some(told) = self.run.live.told_standbys.replace(standbys) else { return };
        for instance in self.run.instances.iter().filter(|it| it.standby.as_ref() != told.get(&it.id)) {
            let (stage, host) = (self.run.outline().stage(instance.id.stage), &instance.location.node);
            let (kind, what) = match (told.get(&instance.id), &instance.standby) {
                (None, Some(node)) if stage.recover_within.is_none() => (
                    "standby-added",
                    format!("gets a standby on node `{node}`, since node `{host}` is often away"),
                ),
                (None, Some(node)) => ("standby-added", format!("gets a standby on node `{node}`")),
                (Some(from), Some(to)) => {
                    ("standby-moved", format!("has its standby on node `{to}` in place of `{from}`"))
                }
                (from, None) => (
                    "standby-dropped",
                    format!("no longer has a standby on node `{}`", from.cloned().unwrap_or_default()),
                ),
            };
            let about = About { plan: Some(self.run.name()), node: instance.standby.as_deref() };
            let message = format!("{} {what}", self.run.outline().describe(instance.id));
            self.events.record(
                kind,
                about,
                &message,
                json!({ "stage": stage.name, "instance": instance.id.index }),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::NodeStatus;
    use crate::samples::{self, nodes, set_status};

    #[test]
    fn a_standby_is_at_another_site_and_stays_while_it_can() {
        let (mut nodes, mut run) = (nodes(), samples::run("a"));
        std::sync::Arc::get_mut(&mut run.definition).unwrap().outline.stages[0].recover_within = Some(1);
        let mut standby = |nodes: &Nodes| {
            review(&mut run, nodes);
            run.instances[0].standby.as_deref().unwrap().to_owned()
        };
        assert_eq!(standby(&nodes), "b");
        samples::set_site(&mut nodes, "c", "milan");
        assert_eq!(standby(&nodes), "c");
        samples::set_site(&mut nodes, "b", "turin");
        set_status(&mut nodes, "c", NodeStatus::Suspect);
        assert_eq!(standby(&nodes), "c");
        set_status(&mut nodes, "c", NodeStatus::Down);
        assert_eq!(standby(&nodes), "b");
    }

    #[test]
    fn much_state_on_a_node_that_is_often_away_has_a_standby_where_there_is_calm() {
        let (mut nodes, mut run) = (nodes(), samples::run("a"));
        run.instances[0].status.state_bytes = 20_000_000;
        let mut after = |name: &str, change: &dyn Fn(&mut Node)| {
            change(nodes.get_mut(name).unwrap());
            review(&mut run, &nodes);
            run.instances[0].standby.as_deref().unwrap_or("none").to_owned()
        };
        let spend = |seconds, is_away| {
            move |node: &mut Node| node.availability.note(Duration::from_secs(seconds), is_away)
        };
        assert_eq!([after("a", &spend(3, true)), after("a", &spend(9, true))], ["none", "b"]);
        let overload = |node: &mut Node| {
            node.heard.as_mut().unwrap().busy_since = Some(node.silent_since);
            node.silent_since += LONG_BUSY;
        };
        assert_eq!(after("b", &overload), "c");
        assert_eq!([after("a", &spend(1000, false)), after("a", &spend(1000, false))], ["c", "none"]);
    }
}
