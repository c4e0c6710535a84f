//! As much of a checked plan as it takes to place and move its instances.

use std::collections::BTreeSet;

use garua_instance::InstanceId;
use garua_plan::{Needs, Parallelism, Place, Placement, Plan};
use garua_record::suggest::{fix_for, quote};
use garua_stage::{Behaviour, Graph, Route};
use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    /// By the numbers that [`InstanceId::stage`] names. One that is gone has no instances.
    pub(crate) stages: Vec<StageOutline>,
    /// A stage's inputs are in the plan's order.
    pub(crate) edges: Vec<EdgeOutline>,
    /// For each region, its site; `None` if it is shared.
    pub(crate) homes: Vec<Option<String>>,
    #[serde(default)]
    pub(crate) placement: Placement,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StageOutline {
    pub(crate) name: String,
    /// Among the stages of its plan.
    pub(crate) position: usize,
    pub(crate) is_keyed: bool,
    /// In microseconds.
    pub(crate) recover_within: Option<i64>,
    pub(crate) is_source: bool,
    pub(crate) is_sink: bool,
    /// It is a source that cannot read a record again.
    pub(crate) is_live: bool,
    pub(crate) instances: u32,
    /// Its `parallelism`, if that is a range.
    pub(crate) elastic: Option<Parallelism>,
    pub(crate) place: Option<Place>,
    #[serde(default)]
    pub(crate) needs: Needs,
    #[serde(default)]
    pub(crate) is_confined: bool,
    /// Why it cannot move, if so.
    pub(crate) tied: Option<String>,
    pub(crate) region: usize,
    /// For a sink: what it really gets, and whether it commits.
    pub(crate) guarantee: Option<String>,
    pub(crate) commits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EdgeOutline {
    pub(crate) from: u32,
    pub(crate) to: u32,
    /// Each sender has a channel to one receiver, and not to all.
    pub(crate) forward: bool,
}

impl Outline {
    pub(crate) fn of(plan: &Plan, graph: &Graph) -> Self {
        let stages = graph.stages.iter().map(|stage| StageOutline {
            name: stage.name.clone(),
            position: plan.position(&stage.name).unwrap_or_default(),
            is_keyed: stage.is_keyed(),
            recover_within: stage.recover_within,
            is_source: matches!(stage.behaviour, Behaviour::Source(..)),
            is_sink: matches!(stage.behaviour, Behaviour::Sink(_)),
            is_live: stage.is_live(),
            instances: stage.instances,
            elastic: (plan.position(&stage.name).and_then(|at| plan.stages[at].parallelism))
                .filter(|range| range.min < range.max),
            place: stage.place.clone(),
            needs: stage.needs,
            is_confined: stage.is_confined,
            tied: stage.tied().map(String::from),
            region: stage.region,
            guarantee: stage.output().is_none().then(|| graph.describe_guarantee(stage)),
            commits: stage.commits(),
        });
        let edges = graph.edges.iter().map(|edge| EdgeOutline {
            from: edge.from as u32,
            to: edge.to as u32,
            forward: matches!(edge.route, Route::Forward),
        });
        let homes = graph.regions.iter().map(|region| match &region.home {
            Some(Place::Site(site)) => Some(site.clone()),
            _ => None,
        });
        Self {
            stages: stages.collect(),
            edges: edges.collect(),
            homes: homes.collect(),
            placement: plan.placement,
        }
    }

    /// With the stages and instances of both, as while a change is under way.
    pub(crate) fn joined_by(&self, next: &Self) -> Self {
        let mut joint = next.clone();
        for (stage, before) in joint.stages.iter_mut().zip(&self.stages) {
            match stage.instances {
                0 => stage.clone_from(before),
                _ => stage.instances = stage.instances.max(before.instances),
            }
        }
        joint.edges.extend(self.edges.iter().filter(|edge| !next.edges.contains(edge)));
        joint
    }

    pub(crate) fn stage(&self, number: u32) -> &StageOutline {
        &self.stages[number as usize]
    }

    pub(crate) fn find_number(&self, number: u32) -> Option<&StageOutline> {
        self.stages.get(number as usize).filter(|stage| stage.instances > 0)
    }

    /// Those that are not gone, with their numbers.
    pub(crate) fn numbered(&self) -> impl Iterator<Item = (u32, &StageOutline)> + Clone {
        (0..).zip(&self.stages).filter(|(_, stage)| stage.instances > 0)
    }

    /// The numbers of those that have stages, rising.
    pub(crate) fn regions(&self) -> Vec<usize> {
        Vec::from_iter(BTreeSet::from_iter(self.numbered().map(|(_, stage)| stage.region)))
    }

    /// The number of the stage that a request names.
    pub(crate) fn find(&self, name: &str) -> Result<u32, Refusal> {
        self.numbered().find(|(_, stage)| stage.name == name).map(|(number, _)| number).ok_or_else(|| {
            let fix = fix_for(name, self.numbered().map(|(_, stage)| stage.name.as_str()));
            Refusal::not_found(format!("the plan has no stage {}; {fix}", quote(name)))
        })
    }

    /// In rising order.
    pub(crate) fn instances(&self) -> impl Iterator<Item = InstanceId> {
        (0..self.stages.len() as u32).flat_map(|stage| self.instances_of(stage))
    }

    pub(crate) fn instances_of(&self, stage: u32) -> impl Iterator<Item = InstanceId> + use<> {
        (0..self.stage(stage).instances).map(move |index| InstanceId { stage, index })
    }

    /// The instances with which `id` has a channel.
    pub(crate) fn neighbours(&self, id: InstanceId) -> Vec<InstanceId> {
        let mut neighbours = Vec::new();
        for edge in &self.edges {
            let receivers = self.stage(edge.to).instances;
            let joins = |sender: u32, receiver: u32| !edge.forward || sender % receivers == receiver;
            if edge.from == id.stage {
                neighbours.extend(self.instances_of(edge.to).filter(|other| joins(id.index, other.index)));
            } else if edge.to == id.stage {
                neighbours.extend(self.instances_of(edge.from).filter(|other| joins(other.index, id.index)));
            }
        }
        neighbours
    }

    pub(crate) fn declares_memory(&self) -> bool {
        self.numbered().any(|(_, stage)| stage.needs.memory_bytes > 0)
    }

    pub(crate) fn region_of(&self, id: InstanceId) -> usize {
        self.stage(id.stage).region
    }

    pub(crate) fn stages_of(&self, region: usize) -> impl Iterator<Item = &str> {
        self.numbered().filter(move |(_, stage)| stage.region == region).map(|(_, stage)| stage.name.as_str())
    }

    /// A region, as messages name it.
    pub(crate) fn describe_region(&self, region: usize) -> String {
        let named: Vec<&str> = self.stages_of(region).take(3).collect();
        let more = if self.stages_of(region).count() > named.len() { " and more" } else { "" };
        format!("the region of `{}`{more}", named.join("`, `"))
    }

    /// An instance, as messages name it.
    pub(crate) fn describe(&self, id: InstanceId) -> String {
        format!("instance {} of `{}`", id.index, self.stage(id.stage).name)
    }
}
