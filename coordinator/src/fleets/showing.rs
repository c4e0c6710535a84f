//! The graph and the past of a plan with `each`, in the stages that were written.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use garua_plan::{INBOX_TYPE, Input, StagePlan, inbox_name, share_name};

use super::release::Release;
use crate::api::{self, GraphInput, GraphStage, PlanHistory};
use crate::cluster::Cluster;
use crate::refusal::Refusal;
use crate::state::State;

/// A sample is of so many sites, since each may be metered.
const SITES_WATCHED: usize = 3;

impl Cluster {
    /// `None` if there is no such plan with `each`. A stage that no site runs has no fields.
    pub(crate) async fn fleet_graph(&self, name: &str) -> Result<Option<api::Graph>, Refusal> {
        let (release, examples, has_core) = {
            let state = self.state();
            let Some(fleet) = state.fleets.get(name) else { return Ok(None) };
            let each = fleet.plan().plan.stages.iter().filter(|stage| stage.each.is_some());
            let examples = each.filter_map(|stage| state.shares_with(name, &stage.name).into_iter().next());
            (fleet.latest.clone(), BTreeSet::from_iter(examples), state.runs.contains_key(name))
        };
        let mut known = BTreeMap::new();
        for share in examples {
            // It may have left meanwhile.
            let Ok(graph) = self.graph(&share).await else { continue };
            known.extend(graph.stages.iter().map(|stage| (stage.name.clone(), stage.clone())));
        }
        let each = release.plan.plan.stages.iter().filter(|stage| stage.each.is_some());
        let mut stages = Vec::from_iter(each.map(|stage| as_written(stage, known.remove(&stage.name))));
        if has_core {
            let core = self.graph(name).await?;
            let is_own = |stage: &&GraphStage| stage.kind != INBOX_TYPE && !release.plan.is_each(&stage.name);
            stages.extend(core.stages.iter().filter(is_own).map(|stage| past_inboxes(stage, &release)));
        }
        Ok(Some(api::Graph { version: release.version, stages }))
    }
}

fn as_written(stage: &StagePlan, example: Option<GraphStage>) -> GraphStage {
    let input = |Input { stage, port, .. }: &Input| GraphInput { stage: stage.clone(), port: (*port).into() };
    let (input_fields, fields, parallelism) =
        example.map(|it| (it.input_fields, it.fields, it.parallelism)).unwrap_or_default();
    GraphStage {
        name: stage.name.clone(),
        role: stage.role.into(),
        kind: stage.type_name.clone(),
        inputs: stage.inputs.iter().map(input).collect(),
        input_fields,
        fields,
        parallelism,
    }
}

fn past_inboxes(stage: &GraphStage, release: &Release) -> GraphStage {
    let mut stage = stage.clone();
    for input in &mut stage.inputs {
        if let Some(crossing) = release.crossings.iter().find(|it| inbox_name(it.number) == input.stage) {
            *input = match crossing.sender.strip_suffix(".rejected") {
                Some(sender) => GraphInput { stage: sender.to_owned(), port: api::Port::Rejected },
                None => GraphInput { stage: crossing.sender.clone(), port: api::Port::Main },
            };
        }
    }
    stage
}

impl State {
    /// The runs to ask for the records of a stage. For one with `each`, those are of a few sites that answer.
    pub(crate) fn runs_to_watch(&self, plan: &str, stage: &str) -> Vec<String> {
        if !self.is_at_each_site(plan, stage) {
            return vec![plan.to_owned()];
        }
        let runs = self.shares_with(plan, stage).into_iter();
        runs.filter(|name| !self.runs[name].has_ended()).take(SITES_WATCHED).collect()
    }

    /// The runs' names, those of later versions and of sites that answer first.
    fn shares_with(&self, plan: &str, stage: &str) -> Vec<String> {
        let mut shares = Vec::from_iter(self.fleets.get(plan).into_iter().flat_map(|fleet| &fleet.shares));
        shares.sort_by_cached_key(|(site, share)| Reverse((self.is_in_reach(site), share.version())));
        let has_it = |name: &String| self.runs.get(name).is_some_and(|run| run.outline().find(stage).is_ok());
        shares.into_iter().map(|(site, _)| share_name(plan, site)).filter(has_it).collect()
    }

    pub(crate) fn history_of(&self, plan: &str, since_s: i64) -> Result<PlanHistory, Refusal> {
        let Some(fleet) = self.fleets.get(plan) else {
            return Ok(self.history.of_plan(self.plan(plan)?, since_s));
        };
        let mut names = self.runs_of(plan);
        // Records flow from the shares to the core.
        names.sort_by_key(|name| name == plan);
        let parts = names.iter().map(|name| {
            let mut part = self.history.of_plan(&self.runs[name], since_s);
            part.stages.retain(|stage| name != plan || !fleet.plan().is_each(&stage.stage));
            part
        });
        Ok(parts.fold(PlanHistory::empty(), PlanHistory::joined))
    }
}
