//! Opening a new run on its nodes, and letting it start once all of it is open.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_node::protocol::{Command, Reply, RunId};
use garua_plan::PlanText;
use garua_record::time::now;
use garua_region::Condition;
use garua_transport::PeerName;
use serde_json::json;

use crate::cluster::{CALL_TIMEOUT, CallError, Cluster};
use crate::events::About;
use crate::plans::arrangement::Arrangement;
use crate::refusal::Refusal;
use crate::run::Run;
use crate::run::driver::Driver;
use crate::savepoints::Origin;

pub(crate) const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

/// Plans that declare memory start one at a time, so that no two are promised the same. No plan has this name.
const MEMORY_TURN: &str = "";

pub(crate) const FIRST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(200);

impl Cluster {
    /// The caller has the plan's turn.
    pub(crate) async fn start_run(
        self: &Arc<Self>,
        name: &str,
        text: PlanText,
        origin: Option<&Origin>,
    ) -> Result<(), Refusal> {
        let version = self.state().version_of_new_run(name, &text);
        let plan = self.parse(name, &text).await?;
        let declares_memory = plan.stages.iter().any(|stage| stage.needs.memory_bytes > 0);
        let _turn = if declares_memory { Some(self.turn(MEMORY_TURN).await) } else { None };
        let arranged = self.prepare(name, (text, plan), version, origin).await?;
        let id = self.state().reserve_run(name)?;
        let launched = self.launch(id, arranged, origin).await;
        self.state().opened(id);
        launched
    }

    async fn launch(
        self: &Arc<Self>,
        id: RunId,
        mut arranged: Arrangement,
        origin: Option<&Origin>,
    ) -> Result<(), Refusal> {
        let name = arranged.plan.name.clone();
        self.state().refuse_used_files(&arranged)?;
        origin.map_or(Ok(()), |origin| origin.check(&mut arranged))?;
        // The run's number must never be given out again.
        self.store.flush().await?;
        self.admit_to_streams(id, &arranged).await?;
        let Arrangement { definition, placement, reasons, graph, plan } = arranged;
        let spared_sites = self.state().spared_by(&plan);
        let mut run = Run::new(id, definition, placement, spared_sites, &self.state().nodes, now());
        run.give_reasons(reasons);
        if let Some(origin) = origin {
            origin.seed(self, &mut run, &graph).await?;
        }
        let replaced = self.stop_plan(&name, "a new run was started under its name").await?;
        let active = run.active_nodes();
        if let Err(refusal) = self.open(&mut run, &active, origin).await {
            self.ask_all(active, &Command::Stop(id), CALL_TIMEOUT).await;
            let message = format!("plan `{name}` could not start: {}", refusal.0.detail);
            self.state().events.record("plan-refused", About::plan(&name), &message, json!({ "run": id }));
            return Err(refusal);
        }
        let driver = Driver::new(self, &run);
        {
            let mut state = self.state();
            let how = match (replaced, state.runs.contains_key(&name)) {
                (true, _) => ": the old run was stopped, and the new starts from scratch",
                (false, true) => " again, and starts from scratch",
                (false, false) => "",
            };
            let how = origin.map_or(how.to_owned(), |origin| format!(" from savepoint `{}`", origin.name));
            let message = format!("plan `{name}` was applied{how}");
            let details = json!({ "run": id, "nodes": run.nodes_where(|_| true), "replaced": replaced });
            state.events.record("plan-applied", About::plan(&name), &message, details);
            run.is_started = true;
            run.revise(&state.nodes);
            state.insert_run(run);
        }
        if let Err(error) = self.store.flush().await {
            let _ = self.stop_plan(&name, "the coordinator cannot save its state").await;
            return Err(error.into());
        }
        self.spawn(driver.drive());
        Ok(())
    }

    /// Until every region has opened its instances and committed its first checkpoint. The driver gives the run
    /// to the nodes that only stand ready.
    async fn open(
        &self,
        run: &mut Run,
        active: &BTreeSet<PeerName>,
        origin: Option<&Origin>,
    ) -> Result<(), Refusal> {
        let unanswered = |node: &str, cause| {
            Refusal::conflict(format!("node `{node}` did not open its instances: {cause}"))
        };
        let mut command = Command::Open(run.deployment());
        let patience = OPEN_TIMEOUT + origin.map_or(Duration::ZERO, Origin::time_to_spread);
        let (deadline, mut pause) = (Instant::now() + patience, FIRST_POLL);
        loop {
            for (node, answer) in self.ask_all(active.clone(), &command, OPEN_TIMEOUT).await {
                match answer {
                    Ok(Reply::Report(report)) => {
                        let reported = report.runs.iter().find(|reported| reported.run == run.id).cloned();
                        self.hear(&node, *report);
                        let reported =
                            reported.ok_or_else(|| unanswered(&node, "it has lost them".to_owned()))?;
                        run.absorb(&node, reported, &self.state().nodes);
                    }
                    Ok(_) => {}
                    Err(CallError::Refused(cause)) => {
                        return Err(Refusal::invalid(format!("on node `{node}`: {cause}")));
                    }
                    Err(CallError::Unanswered(cause)) => return Err(unanswered(&node, cause)),
                }
            }
            let condition = |region: &usize| run.lead(*region).map(|lead| &lead.condition);
            let regions = run.outline().regions();
            let awaited = regions.iter().find(|at| condition(at) != Some(&Condition::Running)).copied();
            let awaited = awaited.or_else(|| origin?.region_without_own_checkpoint(run));
            let Some(awaited) = awaited else { return Ok(()) };
            for condition in regions.iter().filter_map(condition) {
                match condition {
                    Condition::Failing { cause, .. } => return Err(Refusal::invalid(cause)),
                    Condition::Waiting(cause) if Instant::now() > deadline => {
                        return Err(Refusal::conflict(cause));
                    }
                    _ => {}
                }
            }
            if Instant::now() > deadline {
                let region = run.outline().describe_region(awaited);
                return Err(Refusal::conflict(format!(
                    "{region} did not open within {} s",
                    patience.as_secs()
                )));
            }
            command = Command::Report;
            back_off(&mut pause).await;
        }
    }
}

pub(crate) async fn back_off(pause: &mut Duration) {
    tokio::time::sleep(*pause).await;
    *pause = SLOWEST_POLL.min(*pause * 3 / 2);
}
