//! What callers do with plans, where that takes talking to nodes.
//!
//! A text goes from `apply` through `prepare`, `arrangement` and `placement` to `launch`, which makes a run of it.

pub(crate) mod apply;
pub(crate) mod arrangement;
pub(crate) mod editors;
mod explain;
mod graphs;
pub(crate) mod launch;
mod pause;
pub(crate) mod placement;
pub(crate) mod prepare;
mod queries;
pub(crate) mod review;
pub(crate) mod versions;
mod watching;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::InstanceId;
use garua_node::protocol::{Command, Reply, RunId};
use garua_plan::share_name;
use garua_record::Reject;
use garua_record::time::now;
use garua_stage::Timing;
use garua_transport::PeerName;
use serde_json::json;

use crate::api::{self, Migrate, Operation, PlanState, Rejected};
use crate::cluster::{CALL_TIMEOUT, Cluster, REPORT_TIMEOUT};
use crate::events::About;
use crate::plans::editors::Editor;
use crate::refusal::Refusal;
use crate::run::moves::not_running;
use crate::store::StoreError;
use crate::{fleets, view};

/// The most rejected records of a plan that are shown, or kept after its end.
pub(crate) const MAX_REJECTED: usize = 1000;

impl Cluster {
    /// Stops the plan's run if it has not ended, and gives whether it had not. The caller has the plan's turn.
    pub(crate) async fn stop_plan(&self, name: &str, reason: &str) -> Result<bool, StoreError> {
        self.wind_down(name).await;
        let stopping = (self.state().plan_mut(name).ok())
            .filter(|it| !it.run.has_ended())
            .map(|mut it| (it.run.id, it.end(PlanState::Stopped, Some(reason.to_owned()))));
        let Some((id, crew)) = stopping else { return Ok(false) };
        self.stop(id, crew).await.map(|()| true)
    }

    /// Saves the end of a run, and tells its nodes. One that misses it is told in answer to its next report.
    pub(crate) async fn stop(&self, run: RunId, crew: BTreeSet<PeerName>) -> Result<(), StoreError> {
        let saved = self.store.flush().await;
        self.ask_all(crew, &Command::Stop(run), CALL_TIMEOUT).await;
        saved
    }

    pub(crate) async fn delete(self: Arc<Self>, name: String, editor: Editor) -> Result<(), Refusal> {
        fleets::refuse_share(&name)?;
        let is_fleet = self.state().fleets.get(&name).is_some();
        if is_fleet {
            editor.check(self.state().known(&name), None)?;
            self.clone().delete_fleet(&name).await?;
        } else {
            let _turn = self.turn(&name).await;
            self.state().plan(&name)?;
            editor.check(self.state().known(&name), None)?;
            self.delete_in_turn(&name).await?;
        }
        let message = format!("plan `{name}` was deleted");
        self.state().events.record("plan-deleted", About::plan(&name), &message, json!({}));
        Ok(self.store.flush().await?)
    }

    /// If there is one.
    pub(crate) async fn delete_run(&self, name: &str) -> Result<(), Refusal> {
        let _turn = self.turn(name).await;
        if self.state().plan(name).is_err() {
            return Ok(());
        }
        self.delete_in_turn(name).await
    }

    async fn delete_in_turn(&self, name: &str) -> Result<(), Refusal> {
        self.await_known_nodes().await;
        self.stop_plan(name, "it is being deleted").await?;
        self.state().remove_plan(name);
        Ok(())
    }

    /// The shares of a plan with `each` are shown as last reported, since their links may be metered.
    pub(crate) async fn status(&self, name: &str, histograms: bool) -> Result<api::Plan, Refusal> {
        let own = self.status_of_run(name, histograms).await;
        let state = self.state();
        let own = own
            .map(|plan| api::Plan { version: state.version_of_share(name).unwrap_or(plan.version), ..plan });
        state.view_fleet(name, histograms, now()).map_or(own, Ok)
    }

    async fn status_of_run(&self, name: &str, histograms: bool) -> Result<api::Plan, Refusal> {
        let askable: Vec<PeerName> = {
            let state = self.state();
            let run = state.plan(name)?;
            // Or whoever watches a plan would spend a metered node's bytes.
            let is_up =
                |node: &&PeerName| state.nodes.get(*node).is_some_and(|it| it.is_up() && !it.is_metered());
            run.active_nodes().iter().filter(|_| !run.has_ended()).filter(is_up).cloned().collect()
        };
        self.refresh_all(&askable, REPORT_TIMEOUT).await;
        let mut state = self.state();
        let mut it = state.plan_mut(name)?;
        if !it.run.has_ended() {
            it.settle_state();
        }
        Ok(view::plan(it.run, it.nodes, histograms, now()))
    }

    pub(crate) async fn migrate(
        &self,
        name: &str,
        stage: &str,
        request: Migrate,
    ) -> Result<Operation, Refusal> {
        let operation = {
            let mut state = self.state();
            // A stage with `each` never leaves its site, so the target tells which is meant.
            let site = state.nodes.get(&*request.to).filter(|_| state.is_at_each_site(name, stage));
            let name = &site.map_or(name.to_owned(), |node| share_name(name, &node.info.site));
            state.refuse_without_site(name, stage)?;
            let run = state.plan(name)?;
            run.files_of(run.outline().find(stage)?)
                .try_for_each(|file| state.refuse_used_file(name, &request.to, file))?;
            let mut it = state.plan_mut(name)?;
            let id = InstanceId { stage: it.run.outline().find(stage)?, index: request.instance };
            let operation = it.request_move(stage, request)?;
            it.run.hold(id);
            it.follow_leaders();
            it.save();
            it.run.live.wake.notify_one();
            operation
        };
        self.store.flush().await?;
        Ok(operation)
    }

    pub(crate) async fn set_rate(
        self: Arc<Self>,
        name: String,
        stage: String,
        rate: Option<f64>,
    ) -> Result<(), Refusal> {
        if self.state().is_at_each_site(&name, &stage) {
            return self.set_rate_at_sites(&name, &stage, rate).await;
        }
        let _turn = self.turn(&name).await;
        self.await_known_nodes().await;
        let (deployment, hosts) = {
            let mut state = self.state();
            let mut it = state.plan_mut(&name)?;
            let position = it.run.outline().find(&stage)?;
            if !it.run.outline().stage(position).is_source {
                return Err(Refusal::invalid(format!(
                    "`{stage}` is not a source, and only sources have a rate"
                )));
            }
            rate.map_or(Ok(()), Timing::validate_rate).map_err(Refusal::invalid)?;
            if it.run.has_ended() {
                return Err(not_running(it.run));
            }
            // The sources have settled on the record at which they turn, by their present rates.
            if it.run.change.as_ref().is_some_and(|change| change.is_due) {
                return Err(Refusal::conflict("the plan is changing just now; try again in a moment"));
            }
            it.run.rates.insert(position, rate);
            it.announce();
            (it.run.deployment(), it.run.nodes_where(|instance| instance.id.stage == position))
        };
        self.store.flush().await?;
        // A node that misses this gets it when it is back.
        self.ask_all(hosts, &Command::Update(deployment), CALL_TIMEOUT).await;
        let pace = rate.map_or("as fast as it can".into(), |rate| format!("{rate} records a second"));
        let (message, details) =
            (format!("`{stage}` now reads {pace}"), json!({ "stage": stage, "rate": rate }));
        self.state().events.record("rate-set", About::plan(&name), &message, details);
        Ok(())
    }

    pub(crate) async fn rejected(&self, name: &str) -> Result<Vec<Rejected>, Refusal> {
        let is_fleet = self.state().fleets.get(name).is_some();
        if is_fleet { Ok(self.rejected_at_sites(name).await) } else { self.rejected_of_run(name).await }
    }

    pub(crate) async fn rejected_of_run(&self, name: &str) -> Result<Vec<Rejected>, Refusal> {
        let id = self.state().plan(name)?.id;
        let fetched = self.fetch_rejected(name, id).await;
        let state = self.state();
        let run = state.plan(name)?;
        Ok(if run.has_ended() { run.rejected.clone() } else { fetched })
    }

    /// What the nodes that answer have kept, if the run has not ended.
    pub(crate) async fn fetch_rejected(&self, name: &str, id: RunId) -> Vec<Rejected> {
        let crew = self.state().live(name, id).map(|it| it.crew()).unwrap_or_default();
        let answers = self.ask_all(crew, &Command::Rejects(id), CALL_TIMEOUT).await;
        let mut state = self.state();
        let Some(it) = state.live(name, id) else { return Vec::new() };

        // Around a handover two nodes may have the same instance's.
        let mut kept: BTreeMap<InstanceId, (PeerName, Vec<Reject>)> = BTreeMap::new();
        for (node, answer) in answers {
            let Ok(Reply::Rejects(rejects)) = answer else { continue };
            for (instance, reject) in rejects.into_iter().filter(|(id, _)| it.run.instance(*id).is_some()) {
                let (first_node, list) = kept.entry(instance).or_insert_with(|| (node.clone(), Vec::new()));
                if *first_node == node {
                    list.push(reject);
                }
            }
        }
        let share = (MAX_REJECTED / kept.len().max(1)).max(1);
        let all =
            kept.iter().flat_map(|(id, (_, list))| list.iter().take(share).map(move |reject| (id, reject)));
        all.take(MAX_REJECTED).map(|(id, reject)| view::rejected(it.run, *id, reject)).collect()
    }
}
