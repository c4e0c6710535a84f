//! What a run's leaders may move on their own, and giving the run to the nodes that they want for that.

use std::collections::BTreeSet;
use std::time::Duration;

use garua_instance::InstanceId;
use garua_node::protocol::Steering;
use garua_plan::{Adapt, Place};
use garua_record::time::now;
use garua_transport::PeerName;

use crate::nodes::{Node, Nodes};
use crate::run::outline::StageOutline;
use crate::run::queue::Request;
use crate::run::steps::RunMut;
use crate::run::{Peer, Run};
use crate::run::{crew, inspection};

/// What a user has moved or scaled is left alone for this long.
pub(crate) const USER_HOLDS: Duration = Duration::from_secs(600);
/// Leaders' wishes add no more than so many nodes to those that have a part in the run.
const MAX_ONLOOKERS: usize = 64;
/// Of those that satisfy a stage's `place`, its leader is told of so many.
const MAX_ADMITTED: usize = 256;

impl Run {
    /// Why no leader moves the stage's instances, if so.
    pub(crate) fn why_it_stays(&self, stage: &StageOutline) -> Option<String> {
        let policy = self.definition.outline.placement.policy;
        Some(match (&stage.tied, &stage.place) {
            (Some(reason), _) => format!("it cannot move, because {reason}"),
            (_, Some(place @ Place::Node(_))) => format!("its `place` is {place}"),
            _ if stage.is_source || stage.is_sink => "sources and sinks move only on request".to_owned(),
            _ if self.definition.adapt == Adapt::Off => "the plan has `adapt = false`".to_owned(),
            _ if !policy.adapts() => format!("the policy `{policy}` places an instance only once"),
            _ => return None,
        })
    }

    pub(crate) fn hold(&mut self, id: InstanceId) {
        let until = now() + USER_HOLDS.as_micros() as i64;
        self.instance_mut(id).into_iter().for_each(|instance| instance.held_until = Some(until));
    }

    /// No leader has a move of its own in hand, or will begin one.
    pub(crate) fn is_hushed(&self) -> bool {
        let mut steered = self.outline().numbered().filter(|(_, stage)| self.why_it_stays(stage).is_none());
        steered.all(|(_, stage)| self.lead(stage.region).is_some_and(|lead| lead.hush == self.hush))
    }
}

/// Says whether it has changed.
pub(crate) fn review(run: &mut Run, nodes: &Nodes) -> bool {
    let mut steering = Steering::default();
    for (number, stage) in run.definition.outline.numbered().filter(|(_, it)| run.why_it_stays(it).is_none())
    {
        let admits = |(name, node): &(&PeerName, &Node)| {
            (stage.place.is_some() || !run.spared_sites.contains(&node.info.site))
                && crew::is_welcome(run, stage, node)
                && !node.lacks_gpu_for(stage.needs)
                && inspection::fit(run, number, name).is_ok()
        };
        let admitted = nodes.satisfying(stage.place.as_ref()).filter(admits).take(MAX_ADMITTED);
        let admitted = BTreeSet::from_iter(admitted.map(|(name, _)| name.clone()));
        let is_limited = stage.place.is_some()
            || stage.needs.gpu
            || !run.spared_sites.is_empty()
            || run.definition.inspected.contains_key(&stage.name);
        if admitted.len() > 1 {
            steering.stages.insert(number, is_limited.then_some(admitted));
        }
    }
    if !steering.stages.is_empty() {
        let held = run.instances.iter().filter(|it| it.held_until.is_some_and(|until| until > now()));
        steering.held = held.map(|instance| instance.id).collect();
        let is_ready = |name: &&PeerName| {
            let has_run = |node: &Node| node.has_run(run.id).unwrap_or(run.steering.ready.contains(*name));
            nodes.get(*name).is_some_and(|node| has_run(node) && !node.is_draining())
        };
        steering.ready = run.peers.keys().filter(is_ready).cloned().collect();
    }
    std::mem::replace(&mut run.steering, steering) != run.steering
}

impl RunMut<'_> {
    pub(crate) fn follow_leaders(&mut self) {
        let (run, nodes) = (&mut *self.run, self.nodes);
        let wanted = run.live.wanted.values().flatten().filter(|name| !run.peers.contains_key(*name));
        let wanted = wanted.filter_map(|name| nodes.get_key_value(name)).filter(|(_, node)| node.is_up());
        let mut invited = Vec::from_iter(wanted.filter(|_| run.definition.adapt == Adapt::On));
        if !invited.is_empty() {
            invited.truncate((run.active_nodes().len() + MAX_ONLOOKERS).saturating_sub(run.peers.len()));
        }
        run.peers.extend(invited.iter().map(|(name, node)| ((*name).clone(), Peer::of(node))));
        // The room that other plans leave decides where its instances may be restarted.
        let has_changed =
            if run.outline().declares_memory() { run.review_crew(nodes) } else { review(run, nodes) };
        if has_changed || !invited.is_empty() {
            run.revision += 1;
        }
    }

    /// Before a change, which must not meet a move.
    pub(crate) fn hush_leaders(&mut self) {
        let head = self.run.queue.front().filter(|_| self.run.operation_in_hand().is_none());
        let change = head.filter(|queued| matches!(queued.request, Request::Change { .. }));
        let hush = change.map(|queued| queued.operation).filter(|_| self.run.definition.adapt == Adapt::On);
        if std::mem::replace(&mut self.run.hush, hush) != hush {
            self.run.revision += 1;
        }
    }
}
