//! A region as its planner sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::InstanceId;
use garua_placement::{Graph, Instance, Link, MAX_INSTANCES, MAX_LINKS, NodeId, Resources, Situation};
use garua_plan::Adapt;
use garua_transport::PeerName;

use super::Steering;
use super::advertiser::millicores;
use super::flows::Flows;
use crate::run::Run;
use crate::scouting::id_of;

/// An instance's first report is of a part of a second.
const LEAST_REPORTS: u32 = 2;

/// What stays the same for as long as one planner does.
pub(super) struct Shape {
    edition: u32,
    /// Without the nodes that are ready.
    steering: Steering,
    /// Rising. The planner knows them by their positions.
    pub(super) instances: Vec<InstanceId>,
    movable: BTreeSet<InstanceId>,
    channels: BTreeSet<(InstanceId, InstanceId)>,
}

impl Shape {
    pub(super) fn new(graph: &garua_stage::Graph, region: usize, steering: &Steering) -> Self {
        let may_move = |id: &InstanceId| {
            id.region(graph) == region
                && steering.stages.contains_key(&id.stage)
                && !steering.held.contains(id)
        };
        let movable = BTreeSet::from_iter(InstanceId::all(graph).filter(may_move));
        let mut channels = BTreeSet::new();
        for edge in &graph.edges {
            for from in (0..graph.stages[edge.from].instances)
                .map(|index| InstanceId { stage: edge.from as u32, index })
            {
                let receivers = graph
                    .receivers(edge, from.index)
                    .map(|index| InstanceId { stage: edge.to as u32, index });
                channels.extend(
                    receivers
                        .filter(|to| movable.contains(&from) || movable.contains(to))
                        .map(|to| (from, to)),
                );
            }
        }
        let instances =
            BTreeSet::from_iter(channels.iter().flat_map(|(from, to)| [*from, *to])).into_iter().collect();
        let steering = Steering { ready: BTreeSet::new(), ..steering.clone() };
        Self { edition: graph.edition, steering, instances, movable, channels }
    }

    pub(super) fn fits(&self, graph: &garua_stage::Graph, steering: &Steering) -> bool {
        (self.edition, &self.steering.stages, &self.steering.held)
            == (graph.edition, &steering.stages, &steering.held)
    }

    /// Why no planner can take it, if so.
    pub(super) fn obstacle(&self) -> Option<String> {
        (self.instances.len() > MAX_INSTANCES || self.channels.len() > MAX_LINKS).then(|| {
            format!("its region is beyond the limit of {MAX_INSTANCES} instances and {MAX_LINKS} channels that a leader weighs")
        })
    }

    pub(super) fn is_measured(&self, flows: &Flows) -> bool {
        let mut needed = self.channels.iter().map(|(from, _)| from).chain(&self.movable);
        needed.all(|id| flows.0.get(id).is_some_and(|(_, reports)| *reports >= LEAST_REPORTS))
    }

    /// `None` if nothing flows.
    pub(super) fn situation(
        &self,
        run: &Run,
        flows: &Flows,
        ready: &BTreeSet<PeerName>,
    ) -> Option<Situation> {
        let (plan, flow) = (run.graph(), |id: &InstanceId| flows.0.get(id).map(|(flow, _)| flow));
        let hosts: Vec<NodeId> =
            self.instances.iter().map(|id| Some(id_of(&run.node_of(*id)?))).collect::<Option<_>>()?;
        let instance = |(id, host): (&InstanceId, &NodeId)| {
            let (needs, state_bytes) =
                (plan.stages.get(id.stage as usize)?.needs, flow(id).map_or(0, |it| it.state_bytes));
            let memory_mib =
                needs.memory_bytes.max(state_bytes).div_ceil(1 << 20).try_into().unwrap_or(u32::MAX);
            Some(Instance {
                pinned_to: (!self.movable.contains(id)).then_some(*host),
                needs: Resources { millicores: millicores(needs.cpu_cores), memory_mib },
                used_millicores: flow(id).map_or(0, |it| millicores(it.cores)),
                state_bytes,
                gpu_helps: flow(id).is_some_and(|it| it.gpu_helps),
            })
        };
        let link = |(from, to): &(InstanceId, InstanceId)| {
            let bytes_per_s = flow(from).and_then(|it| it.bytes_per_s.get(to).copied()).unwrap_or(0.0);
            Some(Link {
                from: self.instances.binary_search(from).ok()?,
                to: self.instances.binary_search(to).ok()?,
                bytes_per_s,
            })
        };
        let links = Vec::from_iter(self.channels.iter().filter_map(link));
        links.iter().find(|link| link.bytes_per_s > 0.0)?;
        let instances = self.instances.iter().zip(&hosts).map(instance).collect::<Option<_>>()?;
        let ids = |names: &BTreeSet<PeerName>| BTreeSet::from_iter(names.iter().map(|name| id_of(name)));
        let by_stage = self
            .steering
            .stages
            .iter()
            .filter_map(|(stage, nodes)| Some((*stage, Arc::new(ids(nodes.as_ref()?)))));
        let by_stage = BTreeMap::from_iter(by_stage);
        let allowed = self
            .instances
            .iter()
            .enumerate()
            .filter_map(|(at, id)| Some((at, by_stage.get(&id.stage)?.clone())));
        let (graph, allowed) = (Arc::new(Graph::new(instances, links).ok()?), allowed.collect());
        let ready = (plan.adapt == Adapt::On).then(|| ids(ready));
        Some(Situation { placement: plan.placement, graph, hosts, allowed, ready })
    }
}
