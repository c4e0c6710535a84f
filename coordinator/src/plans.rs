//! What callers do with plans, where that takes talking to nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use garua_instance::InstanceId;
use garua_node::protocol::{Command, Reply, RunId};
use garua_plan::PlanText;
use garua_record::Reject;
use garua_record::time::now;
use garua_stage::Timing;
use garua_transport::PeerName;
use serde_json::json;

use crate::api::{self, Migrate, Operation, PlanState, Rate, Rejected};
use crate::cluster::{CALL_TIMEOUT, CallError, Cluster, REPORT_TIMEOUT};
use crate::driver::Driver;
use crate::events::About;
use crate::moves::not_running;
use crate::prepare::prepare;
use crate::refusal::Refusal;
use crate::run::Run;
use crate::store::StoreError;
use crate::view;

const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

/// The most rejected records of a plan that are shown, or kept after its end.
const MAX_REJECTED: usize = 1000;

impl Cluster {
    /// Gives whether the plan is new, and its status.
    pub(crate) async fn apply(
        self: Arc<Self>,
        name: String,
        text: PlanText,
    ) -> Result<(bool, api::Plan), Refusal> {
        let _turn = self.turn(&name).await;
        let earlier = self
            .state()
            .runs
            .get(&name)
            .map(|run| !run.state.has_ended() && run.definition.text.means_the_same(&text));
        if earlier != Some(true) {
            let (definition, placement) = prepare(&self, &name, text).await?;
            let run = {
                let mut state = self.state();
                Run::new(state.reserve_run(&name)?, definition, placement, &state.nodes, now())
            };
            let id = run.id;
            let launched = self.launch(run).await;
            self.state().opened(id);
            launched?;
        }
        Ok((earlier.is_none(), self.status(&name, false).await?))
    }

    async fn launch(self: &Arc<Self>, run: Run) -> Result<(), Refusal> {
        let (name, id) = (run.name().to_owned(), run.id);
        // The run's number must never be given out again.
        self.store.flush().await?;
        let replaced = self.stop_plan(&name, "a different plan was applied under its name").await?;
        let hosts = run.nodes_where(|_| true);
        if let Err(refusal) = self.open(&run, &hosts).await {
            self.ask_all(hosts, &Command::Stop(id), CALL_TIMEOUT).await;
            let message = format!("plan `{name}` could not start: {}", refusal.0.detail);
            self.state().events.record("plan-refused", About::plan(&name), &message, json!({ "run": id }));
            return Err(refusal);
        }
        let driver = Driver::new(self, &run);
        {
            let mut state = self.state();
            let how = match (replaced, state.runs.contains_key(&name)) {
                (true, _) => " with different text: the old run was stopped, and the new starts from scratch",
                (false, true) => " again, and starts from scratch",
                (false, false) => "",
            };
            let message = format!("plan `{name}` was applied{how}");
            let details = json!({ "run": id, "nodes": hosts, "replaced": replaced });
            state.events.record("plan-applied", About::plan(&name), &message, details);
            state.insert_run(run);
        }
        if let Err(error) = self.store.flush().await {
            let _ = self.stop_plan(&name, "the coordinator cannot save its state").await;
            return Err(error.into());
        }
        // The driver repeats this where it is missed.
        self.ask_all(hosts, &Command::Start(id), CALL_TIMEOUT).await;
        self.spawn(driver.drive());
        Ok(())
    }

    async fn open(&self, run: &Run, hosts: &BTreeSet<PeerName>) -> Result<(), Refusal> {
        let answers = self.ask_all(hosts.clone(), &Command::Open(run.deployment()), OPEN_TIMEOUT).await;
        answers.into_iter().try_for_each(|(node, answer)| match answer {
            Ok(_) => Ok(()),
            Err(CallError::Refused(cause)) => Err(Refusal::invalid(format!("on node `{node}`: {cause}"))),
            Err(CallError::Unanswered(cause)) => {
                Err(Refusal::conflict(format!("node `{node}` did not open its instances: {cause}")))
            }
        })
    }

    /// Stops the plan's run if it has not ended, and gives whether it had not. The caller has the plan's turn.
    async fn stop_plan(&self, name: &str, reason: &str) -> Result<bool, StoreError> {
        let stopping = (self.state().plan_mut(name).ok())
            .filter(|it| !it.run.state.has_ended())
            .map(|mut it| (it.run.id, it.end(PlanState::Stopped, Some(reason.to_owned()))));
        let Some((id, holders)) = stopping else { return Ok(false) };
        self.stop(id, holders).await.map(|()| true)
    }

    /// Saves the end of a run, and tells its nodes. One that misses it is told in answer to its next report.
    pub(crate) async fn stop(&self, run: RunId, holders: BTreeSet<PeerName>) -> Result<(), StoreError> {
        let saved = self.store.flush().await;
        self.ask_all(holders, &Command::Stop(run), CALL_TIMEOUT).await;
        saved
    }

    pub(crate) async fn delete(self: Arc<Self>, name: String) -> Result<(), Refusal> {
        let _turn = self.turn(&name).await;
        self.state().plan(&name)?;
        self.await_known_nodes().await;
        self.stop_plan(&name, "it is being deleted").await?;
        {
            let mut state = self.state();
            state.remove_plan(&name);
            state.events.record(
                "plan-deleted",
                About::plan(&name),
                &format!("plan `{name}` was deleted"),
                json!({}),
            );
        }
        Ok(self.store.flush().await?)
    }

    pub(crate) async fn status(&self, name: &str, histograms: bool) -> Result<api::Plan, Refusal> {
        let askable: Vec<PeerName> = {
            let state = self.state();
            let run = state.plan(name)?;
            let is_up = |node: &&PeerName| state.nodes.get(*node).is_some_and(|node| node.is_up());
            run.peers.keys().filter(|_| !run.state.has_ended()).filter(is_up).cloned().collect()
        };
        self.refresh_all(&askable, REPORT_TIMEOUT).await;
        let mut state = self.state();
        let mut it = state.plan_mut(name)?;
        if !it.run.state.has_ended() {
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
        let operation = self.state().plan_mut(name)?.request_move(stage, request)?;
        self.store.flush().await?;
        Ok(operation)
    }

    pub(crate) async fn set_rate(
        self: Arc<Self>,
        name: String,
        stage: String,
        rate: Option<f64>,
    ) -> Result<(), Refusal> {
        let _turn = self.turn(&name).await;
        self.await_known_nodes().await;
        let (command, hosts) = {
            let mut state = self.state();
            let it = state.plan_mut(&name)?;
            let position = it.run.outline().find(&stage)?;
            if !it.run.outline().stage(position).is_source {
                return Err(Refusal::invalid(format!(
                    "`{stage}` is not a source, and only sources have a rate"
                )));
            }
            rate.map_or(Ok(()), Timing::validate_rate).map_err(Refusal::invalid)?;
            if it.run.state.has_ended() {
                return Err(not_running(it.run));
            }
            if let Some(moving) = it.run.moving.as_mut().filter(|it| it.order.instance.stage == position) {
                moving.rate = Some(Rate { rate });
                it.save();
            }
            let command = Command::SetRate { run: it.run.id, stage: position, rate };
            (command, it.run.nodes_where(|instance| instance.id.stage == position))
        };
        for (node, answer) in self.ask_all(hosts, &command, CALL_TIMEOUT).await {
            if let Err(CallError::Refused(cause) | CallError::Unanswered(cause)) = answer {
                return Err(Refusal::conflict(format!("the rate was not set on node `{node}`: {cause}")));
            }
        }
        let pace = rate.map_or("as fast as it can".into(), |rate| format!("{rate} records a second"));
        let (message, details) =
            (format!("`{stage}` now reads {pace}"), json!({ "stage": stage, "rate": rate }));
        self.state().events.record("rate-set", About::plan(&name), &message, details);
        Ok(())
    }

    pub(crate) async fn rejected(&self, name: &str) -> Result<Vec<Rejected>, Refusal> {
        let id = self.state().plan(name)?.id;
        let fetched = self.fetch_rejected(name, id).await;
        let state = self.state();
        let run = state.plan(name)?;
        Ok(if run.state.has_ended() { run.rejected.clone() } else { fetched })
    }

    /// What the nodes that answer have kept, if the run has not ended.
    pub(crate) async fn fetch_rejected(&self, name: &str, id: RunId) -> Vec<Rejected> {
        let holders = self.state().live(name, id).map(|it| it.holders()).unwrap_or_default();
        let answers = self.ask_all(holders, &Command::Rejects(id), CALL_TIMEOUT).await;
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
