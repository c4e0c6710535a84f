//! Which node keeps the state of an instance loaded, for a stage that sets `recover_within`.

use garua_transport::PeerName;

use crate::crew::can_talk;
use crate::nodes::{Node, Nodes};
use crate::placement::Loads;
use crate::run::{Instance, Run};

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
    stage.recover_within?;
    let term = &run.regions[stage.region].term;
    let mut partners = run.neighbour_nodes(id);
    partners.extend(term.keepers().cloned());
    let is_present = |name: &PeerName| instance.standby.as_ref() == Some(name);
    let fits = |(name, node): &(&PeerName, &Node)| {
        let is_free = node.is_up() && node.lack_of_room(instance.status.state_bytes).is_none();
        *name != host
            && (is_free || is_present(name) && !node.is_down())
            && !node.is_draining()
            && node.satisfies(name, stage.place.as_ref())
            && partners.iter().all(|partner| can_talk(nodes, name, partner))
    };
    let best = nodes.iter().filter(fits).min_by_key(|(name, node)| {
        let is_beside_it = nodes.get(host).is_some_and(|host| host.info.site == node.info.site);
        // A holder is sent the state anyway.
        let is_holder = term.holders().any(|holder| holder == *name);
        (is_beside_it, !is_present(name), node.dial_only(), !is_holder, loads.get(*name))
    });
    best.map(|(name, _)| name.clone())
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
        nodes.get_mut("c").unwrap().info.site = "milan".into();
        assert_eq!(standby(&nodes), "c");
        nodes.get_mut("b").unwrap().info.site = "turin".into();
        set_status(&mut nodes, "c", NodeStatus::Suspect);
        assert_eq!(standby(&nodes), "c");
        set_status(&mut nodes, "c", NodeStatus::Down);
        assert_eq!(standby(&nodes), "b");
    }
}
