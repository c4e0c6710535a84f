//! What every node builds a run's graphs from.

use std::sync::Arc;

use garua_plan::{Plan, PlanError, PlanText};
use garua_stage::check::{Seating, check_scaled};
use garua_stage::{Editions, Facts, Graph, Registry};
use serde::{Deserialize, Serialize};

/// One edition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blueprint {
    /// That of its text, among the plan's versions.
    pub version: u32,
    pub text: PlanText,
    /// In the order of the plan's stages.
    pub facts: Vec<Facts>,
    pub seating: Seating,
}

/// As in [`Editions`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blueprints {
    pub serial: u32,
    pub current: Blueprint,
    pub next: Option<Blueprint>,
    pub is_due: bool,
}

impl Blueprint {
    /// It takes long for a large plan.
    pub fn build(&self, name: &str, registry: &Registry) -> Result<(Plan, Graph), PlanError> {
        let plan = registry.split(Plan::parse(&self.text, Some(name))?);
        let checked = check_scaled(&plan, registry, &self.facts, 1, &|stage| self.seating.instances(stage))?;
        Ok((plan, self.seating.arrange(checked)?))
    }
}

impl Blueprints {
    /// Whether the run is a share or the core of a plan with `each`, which no change alters. It parses the text.
    pub(crate) fn are_of_a_fleet(&self, name: &str) -> bool {
        Plan::parse(&self.current.text, Some(name)).is_ok_and(|plan| plan.part.is_some())
    }

    /// The graphs of `known` are not built again.
    pub(crate) fn build(
        &self,
        name: &str,
        registry: &Registry,
        known: Option<&Editions>,
    ) -> Result<Editions, String> {
        let build = |blueprint: &Blueprint| match known.and_then(|known| known.get(blueprint.seating.edition))
        {
            Some(graph) => Ok(graph.clone()),
            None => blueprint
                .build(name, registry)
                .map(|(_, graph)| Arc::new(graph))
                .map_err(|error| error.to_string()),
        };
        let (current, next) = (build(&self.current)?, self.next.as_ref().map(build).transpose()?);
        Ok(Editions { serial: self.serial, current, next, is_due: self.is_due })
    }
}
