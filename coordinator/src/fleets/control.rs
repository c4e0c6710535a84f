//! What callers do with a plan with `each`, beside applying it. None of it waits for a site.

use std::sync::Arc;

use futures_util::future::join_all;
use garua_plan::{Role, share_name, split_share_name};
use garua_stage::Timing;
use serde_json::json;

use super::texts_name;
use crate::api::Rejected;
use crate::cluster::Cluster;
use crate::events::About;
use crate::plans::MAX_REJECTED;
use crate::plans::versions;
use crate::refusal::Refusal;
use crate::state::State;
use crate::store::Shelf;

impl Cluster {
    pub(crate) async fn delete_fleet(self: Arc<Self>, name: &str) -> Result<(), Refusal> {
        // First, so that no change of the core keeps the plan's turn.
        self.delete_run(name).await?;
        let _applying = self.turn(&format!("{name}/apply")).await;
        let Some(fleet) = self.state().fleets.all.remove(name) else { return Ok(()) };
        self.store.remove(Shelf::Fleets, name);
        versions::remove(&fleet.versions, &texts_name(name), &self.store);
        let shares = fleet.shares.keys().map(|site| share_name(name, site));
        let runs = Vec::from_iter(
            shares.inspect(|it| self.store.remove(Shelf::Shares, it)).chain([name.to_owned()]),
        );
        join_all(Vec::from_iter(runs.iter().map(|run| self.delete_run(run)))).await.into_iter().collect()
    }

    pub(crate) async fn pause_fleet(&self, name: &str, is_paused: bool) -> Result<(), Refusal> {
        {
            let mut state = self.state();
            let Some(fleet) = state.fleets.all.get_mut(name) else { return Ok(()) };
            if std::mem::replace(&mut fleet.is_paused, is_paused) != is_paused {
                let what = if is_paused { "paused" } else { "resumed" };
                let message = format!("plan `{name}` was {what}");
                state.events.record(&format!("plan-{what}"), About::plan(name), &message, json!({}));
                state.fleets.save(name);
            }
            state.runs_of(name).iter().for_each(|run| state.pause_run(run, is_paused));
        }
        Ok(self.store.flush().await?)
    }

    /// For a source with `each`, at every site that runs it now.
    pub(crate) async fn set_rate_at_sites(
        &self,
        plan: &str,
        stage: &str,
        rate: Option<f64>,
    ) -> Result<(), Refusal> {
        {
            let mut state = self.state();
            if state
                .fleets
                .get(plan)
                .and_then(|it| it.plan().stage(stage))
                .is_none_or(|it| it.role != Role::Source)
            {
                return Err(Refusal::invalid(format!(
                    "`{stage}` is not a source, and only sources have a rate"
                )));
            }
            rate.map_or(Ok(()), Timing::validate_rate).map_err(Refusal::invalid)?;
            let runs = state.runs_of(plan);
            if let Some(run) =
                runs.iter().find(|it| state.runs[*it].change.as_ref().is_some_and(|it| it.is_due))
            {
                return Err(Refusal::conflict(format!(
                    "`{run}` is changing just now; try again in a moment"
                )));
            }
            for run in runs {
                let mut it = state.plan_mut(&run)?;
                if let (Ok(position), false) = (it.run.outline().find(stage), it.run.has_ended()) {
                    it.run.rates.insert(position, rate);
                    it.announce();
                }
            }
        }
        Ok(self.store.flush().await?)
    }

    pub(crate) async fn rejected_at_sites(&self, plan: &str) -> Vec<Rejected> {
        let runs = {
            let state = self.state();
            let has_some =
                |name: &String| state.runs[name].instances.iter().any(|it| it.status.counts.rejected > 0);
            Vec::from_iter(state.runs_of(plan).into_iter().filter(has_some))
        };
        let each = (MAX_REJECTED / runs.len().max(1)).max(1);
        let lists = join_all(Vec::from_iter(runs.iter().map(|run| self.rejected_of_run(run)))).await;
        lists.into_iter().flatten().flat_map(|list| list.into_iter().take(each)).take(MAX_REJECTED).collect()
    }
}

impl State {
    /// The names of its core, if it has one, and of the shares that have started.
    pub(super) fn runs_of(&self, plan: &str) -> Vec<String> {
        let shares =
            self.fleets.get(plan).into_iter().flat_map(|it| it.shares.keys()).map(|it| share_name(plan, it));
        [plan.to_owned()].into_iter().chain(shares).filter(|name| self.runs.contains_key(name)).collect()
    }

    pub(super) fn pause_run(&mut self, name: &str, is_paused: bool) {
        if let Some(mut it) =
            self.plan_mut(name).ok().filter(|it| !it.run.has_ended() && it.run.is_paused != is_paused)
        {
            it.run.is_paused = is_paused;
            it.announce();
        }
    }

    pub(crate) fn is_at_each_site(&self, plan: &str, stage: &str) -> bool {
        self.fleets.get(plan).is_some_and(|fleet| fleet.plan().is_each(stage))
    }

    /// For a request that is about one run's stage.
    pub(crate) fn refuse_without_site(&self, plan: &str, stage: &str) -> Result<(), Refusal> {
        match self.is_at_each_site(plan, stage) {
            false => Ok(()),
            true => Err(Refusal::invalid(format!(
                "`{stage}` runs at each site; name one, as in `{}`",
                share_name(plan, "SITE")
            ))),
        }
    }
}

/// For what is done to a plan only as a whole.
pub(crate) fn refuse_share(name: &str) -> Result<(), Refusal> {
    match split_share_name(name) {
        (_, None) => Ok(()),
        (plan, Some(_)) => Err(Refusal::invalid(format!(
            "that is done to all of plan `{plan}`, and not to the share of one site; to end that, take its label away"
        ))),
    }
}
