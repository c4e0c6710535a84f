//! One application of a plan: where its instances are, and what state their reports add up to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use garua_instance::{InstanceId, InstanceStatus, Phase};
use garua_node::protocol::{Deployment, Location, MoveOutcome, RunId, RunReport};
use garua_plan::PlanText;
use garua_stage::Facts;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::api::{PlanState, Rejected};
use crate::moves::Move;
use crate::nodes::Nodes;
use crate::outline::Outline;
use crate::placement::Placement;

/// What never changes in a run.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) text: PlanText,
    pub(crate) facts: Vec<Facts>,
    pub(crate) outline: Outline,
    pub(crate) guarantee: String,
    pub(crate) notes: Vec<String>,
}

/// Times are the wall clock's microseconds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    /// Stored apart.
    #[serde(skip, default = "Definition::absent")]
    pub(crate) definition: Arc<Definition>,
    pub(crate) revision: u64,
    pub(crate) state: PlanState,
    pub(crate) reason: Option<String>,
    pub(crate) applied_at: i64,
    pub(crate) started_at: Option<i64>,
    pub(crate) ended_at: Option<i64>,
    /// Ordered by id.
    pub(crate) instances: Vec<Instance>,
    pub(crate) peers: BTreeMap<PeerName, Option<SocketAddr>>,
    /// That of the latest move begun.
    pub(crate) last_step: u64,
    pub(crate) moving: Option<Move>,
    /// The operations that wait for their turn.
    pub(crate) queue: VecDeque<u64>,
    /// An instance is known to be gone, for this reason.
    pub(crate) loss: Option<String>,
    /// It comes from a backup, and its instances may be elsewhere by now. None counts as lost yet.
    #[serde(default)]
    pub(crate) unconfirmed: bool,
    /// Fetched from the nodes when it ends.
    pub(crate) rejected: Vec<Rejected>,
    /// For each node, the others that it last said it has no connection to.
    #[serde(skip)]
    unreachable: BTreeMap<PeerName, BTreeSet<PeerName>>,
    /// Tells its driver that something has changed.
    #[serde(skip)]
    pub(crate) wake: Arc<Notify>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: InstanceId,
    pub(crate) location: Location,
    /// The boot of the node that reported it there; `None` until it has.
    pub(crate) boot: Option<u64>,
    pub(crate) status: InstanceStatus,
}

impl Definition {
    fn absent() -> Arc<Self> {
        Arc::new(Self {
            name: String::new(),
            text: PlanText::toml(""),
            facts: Vec::new(),
            outline: Outline::default(),
            guarantee: String::new(),
            notes: Vec::new(),
        })
    }
}

impl Instance {
    pub(crate) fn is_finished(&self) -> bool {
        self.status.phase == Phase::Finished
    }

    pub(crate) fn is_gone(&self, run: RunId, nodes: &Nodes) -> bool {
        let node = nodes.get(&self.location.node);
        node.zip(self.boot).is_some_and(|(node, boot)| node.has_lost(run, boot))
    }
}

impl Run {
    pub(crate) fn new(
        id: RunId,
        definition: Definition,
        placement: Placement,
        nodes: &Nodes,
        now: i64,
    ) -> Self {
        let instances = placement.into_iter().map(|(id, node)| Instance {
            id,
            location: Location { node, step: 0 },
            boot: None,
            status: InstanceStatus::default(),
        });
        let mut run = Self {
            id,
            definition: Arc::new(definition),
            revision: 0,
            state: PlanState::Starting,
            reason: None,
            applied_at: now,
            started_at: None,
            ended_at: None,
            instances: instances.collect(),
            peers: BTreeMap::new(),
            last_step: 0,
            moving: None,
            queue: VecDeque::new(),
            loss: None,
            unconfirmed: false,
            rejected: Vec::new(),
            unreachable: BTreeMap::new(),
            wake: Arc::default(),
        };
        run.revise(nodes);
        run
    }

    pub(crate) fn name(&self) -> &str {
        &self.definition.name
    }

    pub(crate) fn outline(&self) -> &Outline {
        &self.definition.outline
    }

    pub(crate) fn instance(&self, id: InstanceId) -> Option<&Instance> {
        self.instances.get(self.instances.binary_search_by_key(&id, |instance| instance.id).ok()?)
    }

    pub(crate) fn instance_mut(&mut self, id: InstanceId) -> Option<&mut Instance> {
        let position = self.instances.binary_search_by_key(&id, |instance| instance.id).ok()?;
        self.instances.get_mut(position)
    }

    /// The nodes of the instances that pass `test`.
    pub(crate) fn nodes_where(&self, test: impl Fn(&Instance) -> bool) -> BTreeSet<PeerName> {
        let chosen = self.instances.iter().filter(|instance| test(instance));
        chosen.map(|instance| instance.location.node.clone()).collect()
    }

    pub(crate) fn neighbour_nodes(&self, id: InstanceId) -> BTreeSet<PeerName> {
        let neighbours = self.outline().neighbours(id).into_iter().filter_map(|other| self.instance(other));
        neighbours.map(|instance| instance.location.node.clone()).collect()
    }

    /// Follows any change to the placement, the move in hand or a peer's address.
    pub(crate) fn revise(&mut self, nodes: &Nodes) {
        let mut names = self.nodes_where(|_| true);
        names.extend(self.moving.iter().flat_map(|moving| [moving.from.clone(), moving.order.to.clone()]));
        let address = |name: &PeerName| nodes.get(name).and_then(|node| node.address);
        self.peers = names.iter().map(|name| (name.clone(), address(name))).collect();
        self.revision += 1;
    }

    pub(crate) fn deployment(&self) -> Deployment {
        Deployment {
            run: self.id,
            revision: self.revision,
            name: self.definition.name.clone(),
            text: self.definition.text.clone(),
            facts: self.definition.facts.clone(),
            placement: self
                .instances
                .iter()
                .map(|instance| (instance.id, instance.location.clone()))
                .collect(),
            upcoming: self.moving.as_ref().map(|moving| moving.order.clone()),
            peers: self.peers.clone(),
        }
    }

    /// Takes in what `node` says of this run. Gives whether it brought more than new figures.
    pub(crate) fn absorb(&mut self, node: &PeerName, boot: u64, report: RunReport, nodes: &Nodes) -> bool {
        let mut relocated = false;
        let mut changed =
            self.unreachable.insert(node.clone(), report.unreachable.clone()).unwrap_or_default()
                != report.unreachable;
        for reported in report.instances {
            let location = Location { node: node.clone(), step: reported.step };
            let Some(instance) = self.instance_mut(reported.id) else { continue };
            if location.step > instance.location.step || location == instance.location {
                relocated |= location != instance.location;
                changed |= instance.boot != Some(boot) || instance.status.phase != reported.status.phase;
                *instance = Instance { id: reported.id, location, boot: Some(boot), status: reported.status };
            }
        }
        if let Some(moving) = self.moving.as_mut().filter(|moving| moving.from == *node)
            && let Some(reported) = report.last_move.filter(|reported| reported.order == moving.order)
        {
            changed |= moving.outcome.as_ref() != Some(&reported.outcome);
            moving.outcome = Some(reported.outcome);
        }
        if relocated {
            self.revise(nodes);
        }
        changed || relocated
    }

    /// The state that the reports add up to, and the reason for it. It ends only between moves.
    pub(crate) fn assess(&self, nodes: &Nodes) -> (PlanState, Option<String>) {
        if self.moving.as_ref().is_none_or(|moving| moving.operation.is_none())
            && let Some(reason) = self.failure(nodes)
        {
            return (PlanState::Failed, Some(reason));
        }
        if self.moving.is_none() && self.instances.iter().all(Instance::is_finished) {
            return (PlanState::Finished, None);
        }
        let mut needed = self.nodes_where(|instance| !instance.is_finished());
        let handing_over =
            self.moving.iter().filter(|moving| moving.outcome == Some(MoveOutcome::HandingOver));
        needed.extend(handing_over.map(|moving| moving.order.to.clone()));
        let troubles: Vec<String> = (needed.iter())
            .filter_map(|name| nodes.get_key_value(name).filter(|(_, node)| node.is_troubled()))
            .map(|(name, node)| format!("node `{name}` is {}", node.status))
            .collect();
        if !troubles.is_empty() {
            return (PlanState::Degraded, Some(troubles.join(", ")));
        }
        let mut cuts =
            self.unreachable.iter().flat_map(|(from, peers)| peers.iter().map(move |to| (from, to)));
        if let Some((from, to)) = cuts.find(|(from, to)| needed.contains(*from) && needed.contains(*to)) {
            return (PlanState::Degraded, Some(format!("node `{from}` cannot reach node `{to}`")));
        }
        let is_starting = |instance: &Instance| instance.status.phase == Phase::Starting;
        match self.started_at.is_none() && self.instances.iter().any(is_starting) {
            true => (PlanState::Starting, None),
            false => (PlanState::Running, None),
        }
    }

    fn failure(&self, nodes: &Nodes) -> Option<String> {
        let moving = self.moving.as_ref().map(|moving| moving.order.instance);
        let failed = self.instances.iter().find_map(|instance| {
            let (what, node) = (|| self.outline().describe(instance.id), &instance.location.node);
            match &instance.status.phase {
                Phase::Failed(cause) => Some(format!("{} failed on node `{node}`: {cause}", what())),
                Phase::Finished => None,
                _ if self.unconfirmed => None,
                _ if moving != Some(instance.id) && instance.is_gone(self.id, nodes) => {
                    Some(format!("node `{node}` restarted, and lost {}", what()))
                }
                _ => None,
            }
        });
        self.loss.clone().or(failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::NodeStatus;
    use crate::samples::{self, begin_move, id, nodes, report, restart, set_status};

    #[test]
    fn a_broken_link_between_healthy_nodes_degrades_a_run_until_the_next_report() {
        let (nodes, mut run) = (nodes(), samples::unreported_run("ab"));
        report(&mut run, "a", 0, 0, Phase::Running);
        report(&mut run, "b", 1, 0, Phase::Running);
        let cut = RunReport {
            run: run.id,
            plan: "p".into(),
            revision: 0,
            instances: Vec::new(),
            unreachable: ["b".into()].into(),
            last_move: None,
        };
        assert!(run.absorb(&"a".into(), samples::BOOT, cut, &nodes));
        assert_eq!(
            run.assess(&nodes),
            (PlanState::Degraded, Some("node `a` cannot reach node `b`".to_owned()))
        );

        assert!(report(&mut run, "a", 0, 0, Phase::Running));
        assert_eq!(run.assess(&nodes), (PlanState::Running, None));
    }

    #[test]
    fn a_run_starts_runs_and_finishes_with_its_last_instance() {
        let (nodes, mut run) = (nodes(), samples::unreported_run("ab"));
        let steps = [
            ("a", 0, Phase::Running, PlanState::Starting),
            ("b", 1, Phase::Running, PlanState::Running),
            ("a", 0, Phase::Finished, PlanState::Running),
            ("b", 1, Phase::Finished, PlanState::Finished),
        ];
        for (node, stage, phase, state) in steps {
            assert!(report(&mut run, node, stage, 0, phase));
            assert_eq!(run.assess(&nodes), (state, None));
        }
    }

    #[test]
    fn a_silent_node_degrades_a_run_only_if_it_still_has_work() {
        let (mut nodes, mut run) = (nodes(), samples::run("ab"));
        set_status(&mut nodes, "a", NodeStatus::Down);
        assert_eq!(run.assess(&nodes), (PlanState::Degraded, Some("node `a` is down".into())));
        report(&mut run, "a", 0, 0, Phase::Finished);
        assert_eq!(run.assess(&nodes).0, PlanState::Running);
    }

    #[test]
    fn a_restart_fails_a_run_only_if_it_loses_unfinished_instances() {
        let (mut nodes, mut run) = (nodes(), samples::run("ab"));
        report(&mut run, "a", 0, 0, Phase::Finished);
        restart(&mut nodes, "a");
        assert_eq!(run.assess(&nodes).0, PlanState::Running);
        restart(&mut nodes, "b");
        let reason = "node `b` restarted, and lost instance 0 of `s1`";
        assert_eq!(run.assess(&nodes), (PlanState::Failed, Some(reason.into())));
    }

    #[test]
    fn the_greatest_step_says_where_an_instance_is() {
        let mut run = samples::run("ab");
        let revision = run.revision;
        report(&mut run, "c", 1, 1, Phase::Running);
        assert!(!report(&mut run, "b", 1, 0, Phase::Moving));
        let instance = run.instance(id(1)).unwrap();
        assert_eq!((&*instance.location.node, &instance.status.phase), ("c", &Phase::Running));
        assert!(run.revision > revision && run.peers.contains_key("c"));
    }

    #[test]
    fn a_run_does_not_end_in_the_middle_of_a_move() {
        for (phase, end) in
            [(Phase::Finished, PlanState::Finished), (Phase::Failed("x".into()), PlanState::Failed)]
        {
            let (nodes, mut run) = (nodes(), samples::run("ab"));
            begin_move(&mut run, 1, "c");
            report(&mut run, "a", 0, 0, phase);
            report(&mut run, "b", 1, 0, Phase::Finished);
            assert_eq!(run.assess(&nodes).0, PlanState::Running);
            run.moving = None;
            assert_eq!(run.assess(&nodes).0, end);
        }
    }
}
