//! Checking a plan that may be far from complete, as an editor does after each change.

use std::collections::BTreeMap;

use garua_plan::{Fragment, Plan, PlanError, PlanText, Settings};
use garua_stage::check::survey;
use garua_stage::{Facts, Registry};

use crate::api::{Check, CheckedStage, Mistake};
use crate::cluster::Cluster;
use crate::nodes::Nodes;
use crate::plans::arrangement::Groundwork;
use crate::plans::prepare::{Findings, off_thread};
use crate::plans::{graphs, placement};
use crate::refusal::Refusal;

/// Of a plan whose text has none.
const NAME: &str = "draft";

impl Cluster {
    /// It changes nothing. Only the coordinator's own faults are errors.
    pub(crate) async fn review(&self, text: PlanText) -> Result<Check, Refusal> {
        let (registry, own_text) = (self.registry.clone(), text.clone());
        let (whole, fragment) = off_thread(move || Ok(parse(&own_text, &registry))).await?;
        let fragment = match fragment {
            Ok(fragment) => fragment,
            Err(problem) => return Ok(Check::refusing(problem)),
        };
        self.await_known_nodes().await;
        if fragment.plan.stages.iter().any(|stage| stage.each.is_some()) {
            return self.review_fleet(text, whole, fragment).await;
        }
        let nodes = self.state().nodes.clone();
        let mut findings =
            self.inspect_all(&fragment.plan, &text, &nodes, unasked(&fragment.plan, &nodes)).await;
        let names = fragment.plan.stages.iter().map(|stage| stage.name.clone());
        let by_name: BTreeMap<String, _> = names.zip(findings.clone()).collect();
        // The whole plan's check tells what is wrong with a stream.
        let _ = self.state().pin_to_streams(&fragment.plan, &mut findings);
        let registry = self.registry.clone();
        let stages = off_thread(move || Ok(stages(fragment, &registry, findings))).await?;

        let plan = match whole {
            Ok(plan) => plan,
            Err(problem) => return Ok(Check { stages, ..Check::refusing(problem) }),
        };
        // Each stage is inspected once. Only those that a split adds are left, and they need no node's word.
        let stand_in = |(name, found): (&String, &Result<Findings, _>)| {
            (name.clone(), found.clone().unwrap_or_default())
        };
        let mut findings =
            self.inspect_all(&plan, &text, &nodes, by_name.iter().map(stand_in).collect()).await;
        for (stage, found) in plan.stages.iter().zip(&mut findings) {
            if let Some(Err(problem)) = by_name.get(&stage.name) {
                *found = Err(problem.clone());
            }
        }
        let pinned = self.state().pin_to_streams(&plan, &mut findings);
        let (prospects, registry) = (self.state().prospects(&plan.name), self.registry.clone());
        let arrange =
            move || Groundwork::new(plan, text, 1, registry, findings, nodes, prospects).arrange(None);
        Ok(match off_thread(move || Ok(pinned.and_then(|()| arrange()))).await? {
            Ok(arranged) => Check { problem: None, notes: arranged.definition.notes, stages },
            Err(problem) => Check { stages, ..Check::refusing(problem) },
        })
    }
}

impl Check {
    pub(crate) fn refusing(problem: PlanError) -> Self {
        Self { problem: Some(problem.into()), notes: Vec::new(), stages: Vec::new() }
    }
}

/// Inspecting a stage that has a `url` may log in there, and a half-typed one names somebody else's host.
pub(crate) fn unasked(plan: &Plan, nodes: &Nodes) -> BTreeMap<String, Findings> {
    let has_url = |settings: &Settings| {
        settings.has("url")
            || settings.get::<Settings>("from").is_ok_and(|from| from.is_some_and(|it| it.has("url")))
    };
    let assumed = plan.stages.iter().filter(|stage| has_url(&stage.settings)).filter_map(|stage| {
        let allowed = placement::allowed_nodes(stage, nodes).ok()?;
        Some((stage.name.clone(), allowed.into_iter().map(|node| (node, Facts::default())).collect()))
    });
    assumed.collect()
}

fn parse(text: &PlanText, registry: &Registry) -> (Result<Plan, PlanError>, Result<Fragment, PlanError>) {
    let whole = Plan::parse(text, Some(NAME)).and_then(|plan| {
        plan.stages.iter().try_for_each(|stage| registry.type_of(stage).map(drop))?;
        Ok(registry.split(plan))
    });
    let fragment = Fragment::parse(text, whole.as_ref().map_or(NAME, |plan| &plan.name));
    (whole, fragment)
}

pub(crate) fn stages(
    fragment: Fragment,
    registry: &Registry,
    findings: Vec<Result<Findings, PlanError>>,
) -> Vec<CheckedStage> {
    let Fragment { plan, problems } = fragment;
    let first = |found: &Result<Findings, _>| found.as_ref().ok()?.values().next().cloned();
    let facts: Vec<Facts> = findings.iter().map(|found| first(found).unwrap_or_default()).collect();
    let surveyed = survey(&plan, registry, &facts).into_iter().map(|stage| {
        let obstacle = || findings[plan.position(&stage.name)?].clone().err();
        CheckedStage {
            takes: graphs::fields(&stage.takes),
            emits: stage.emits.as_ref().map(graphs::fields),
            problem: stage.problem.or_else(obstacle).map(Mistake::from),
            name: stage.name,
        }
    });
    let unread = problems.into_iter().map(|problem| CheckedStage {
        name: problem.stage.clone().unwrap_or_default(),
        takes: Vec::new(),
        emits: None,
        problem: Some(problem.into()),
    });
    surveyed.chain(unread).collect()
}
