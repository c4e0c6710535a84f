//! One edition of a run, as the coordinator keeps it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use garua_node::protocol::{Blueprint, RunId};
use garua_plan::{Adapt, Plan, PlanText};
use garua_stage::check::Seating;
use garua_stage::{Facts, Graph};
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::plans::prepare::off_thread;
use crate::refusal::Refusal;
use crate::run::outline::Outline;

/// The nodes on which a stage was found to fit, each with its [`Facts::folder`].
pub(crate) type Folders = BTreeMap<PeerName, Option<(u64, u64)>>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) blueprint: Blueprint,
    /// By name, for the stages that have to be inspected.
    pub(crate) inspected: BTreeMap<String, Folders>,
    pub(crate) outline: Outline,
    pub(crate) guarantee: String,
    pub(crate) notes: Vec<String>,
    #[serde(default)]
    pub(crate) adapt: Adapt,
    /// Once somebody has asked for it.
    #[serde(skip)]
    pub(crate) described: OnceLock<Arc<crate::api::Graph>>,
}

impl Definition {
    /// `plan` and `graph` are built from `blueprint`.
    pub(crate) fn new(
        blueprint: Blueprint,
        inspected: BTreeMap<String, Folders>,
        plan: &Plan,
        graph: &Graph,
    ) -> Self {
        let (name, guarantee, notes) = (plan.name.clone(), plan.guarantee.to_string(), graph.all_notes());
        Self {
            name,
            blueprint,
            inspected,
            outline: Outline::of(plan, graph),
            guarantee,
            notes,
            adapt: plan.adapt,
            described: OnceLock::new(),
        }
    }

    pub(crate) fn absent() -> Arc<Self> {
        let (name, facts, inspected, outline, guarantee, notes, adapt, described) = Default::default();
        let blueprint =
            Blueprint { version: 0, text: PlanText::toml(""), facts, seating: Seating::default() };
        Arc::new(Self { name, blueprint, inspected, outline, guarantee, notes, adapt, described })
    }

    pub(crate) fn edition(&self) -> u32 {
        self.blueprint.seating.edition
    }

    /// `None` if the edition has no stage of this number.
    pub(crate) fn facts_of(&self, stage: u32) -> Option<&Facts> {
        self.blueprint.facts.get(self.outline.find_number(stage)?.position)
    }
}

/// What a definition is stored under.
pub(crate) fn key(run: RunId, edition: u32) -> String {
    format!("{run}.{edition}")
}

impl Cluster {
    /// The plan and graph, as the nodes build them.
    pub(crate) async fn rebuild(&self, definition: Arc<Definition>) -> Result<(Plan, Graph), Refusal> {
        let registry = self.registry.clone();
        off_thread(move || definition.blueprint.build(&definition.name, &registry)).await
    }
}
