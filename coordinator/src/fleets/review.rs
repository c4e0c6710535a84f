//! An editor's check of a plan with `each`. It comes with every change, so only one site is asked.

use std::collections::BTreeMap;

use garua_plan::{Fleet, Fragment, Plan, PlanError, PlanText, SITE_NAME, Site, StagePlan};
use garua_stage::check::{check, with_stand_ins};
use garua_stage::{Facts, Registry};

use crate::api::Check;
use crate::cluster::Cluster;
use crate::plans::prepare::{Findings, off_thread};
use crate::plans::review;
use crate::refusal::Refusal;
use crate::state::State;

const MAX_NOTES: usize = 5;

impl Cluster {
    pub(crate) async fn review_fleet(
        &self,
        text: PlanText,
        whole: Result<Plan, PlanError>,
        Fragment { plan, .. }: Fragment,
    ) -> Result<Check, Refusal> {
        let (example, sites, nodes) = {
            let state = self.state();
            (state.example_for(&plan), state.sites(), state.nodes.clone())
        };
        let (name, own_text, site) = (plan.name.clone(), text.clone(), example.clone());
        let (fragment, marked) = off_thread(move || Fragment::at_site(&own_text, &name, &site)).await?;
        let mut unasked = review::unasked(&fragment.plan, &nodes);
        let homeless = plan.stages.iter().filter(|stage| stage.each.is_some() && !can_run(&example, stage));
        unasked.extend(homeless.map(|stage| (stage.name.clone(), Findings::new())));
        let findings = self.inspect_all(&fragment.plan, &marked, &nodes, unasked).await;
        let names = fragment.plan.stages.iter().map(|stage| stage.name.clone());
        let (findings, registry) = (BTreeMap::from_iter(names.zip(findings)), self.registry.clone());

        off_thread(move || {
            let stages = |fragment: Fragment| {
                let found = |it: &StagePlan| findings.get(&it.name).cloned().unwrap_or(Ok(Findings::new()));
                let found = fragment.plan.stages.iter().map(found).collect();
                review::stages(fragment, &registry, found)
            };
            let first = |found: &Result<Findings, _>| found.as_ref().ok()?.values().next().cloned();
            let facts = findings.iter().filter_map(|(name, it)| Some((name.clone(), first(it)?))).collect();
            let mut site = example;
            let checked = whole.and_then(|_| check_whole(&text, &plan.name, &mut site, &facts, &registry));
            let stages = stages(Fragment::at_site(&text, &plan.name, &site)?.0);
            let fleet = match checked {
                Ok(fleet) => fleet,
                Err(problem) => return Ok(Check { stages, ..Check::refusing(problem) }),
            };
            let running = sites.values().filter(|site| !fleet.stages_at(site).is_empty());
            let notes =
                running.filter_map(|site| Some(fleet.share(site, &[]).err()?.cause.clone())).take(MAX_NOTES);
            Ok(Check { problem: None, notes: notes.collect(), stages })
        })
        .await
    }
}

fn can_run(site: &Site, stage: &StagePlan) -> bool {
    stage.each.as_ref().is_some_and(|label| site.labels.contains(label))
        && stage.variables().iter().all(|(_, name)| site.variables.contains_key(name) || name == SITE_NAME)
}

/// `example` gets made-up values for the variables that it lacks.
fn check_whole(
    text: &PlanText,
    name: &str,
    example: &mut Site,
    facts: &BTreeMap<String, Facts>,
    registry: &Registry,
) -> Result<Fleet, PlanError> {
    let fleet = Fleet::of(text, &Plan::parse(text, Some(name))?)?;
    let fleet = fleet.ok_or_else(|| PlanError::new("this text is a part that Garua has derived"))?;
    with_stand_ins(&fleet, &example.clone(), |site| {
        example.clone_from(site);
        let plan = Plan::parse(&fleet.whole(site)?, None)?;
        let facts = plan.stages.iter().map(|stage| facts.get(&stage.name).cloned().unwrap_or_default());
        check(&plan, registry, &Vec::from_iter(facts), 1)
    })?;
    Ok(fleet)
}

impl State {
    /// A site that answers and can run the most of it, if possible an unmetered one; or else one that is made up.
    fn example_for(&self, plan: &Plan) -> Site {
        let runs = |site: &Site| plan.stages.iter().filter(|stage| can_run(site, stage)).count();
        let is_metered = |site: &Site| self.nodes.at(&site.name).any(|(_, node)| node.is_metered());
        let sites = self.sites().into_values().filter(|site| self.is_in_reach(&site.name) && runs(site) > 0);
        let best = sites.max_by_key(|site| (runs(site), !is_metered(site)));
        let mut site = best.unwrap_or_else(|| Site { name: "site".into(), ..Site::default() });
        site.variables.entry(SITE_NAME.into()).or_insert(site.name.clone());
        site
    }
}
