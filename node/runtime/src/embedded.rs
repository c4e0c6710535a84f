//! A node of its own for one plan, with no cluster around it.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use garua_instance::{Instance, InstanceId, Notice, Order, Phase, Rest};
use garua_plan::PlanText;
use garua_record::Reject;
use garua_region::{Charter, Condition, Disk, FileName, Lead, Setting, Share};
use garua_stage::{Editions, Facts, Graph, Host, StageError};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::StoreError;
use crate::driver::{Driver, Screen, Wiring};
use crate::monitor::keep_switching;
use crate::ownership::FolderOwner;
use crate::protocol::{InstanceReport, RunId};
use crate::run::{OnNotice, Run};
use crate::store::{RunFolder, Store};
use crate::workers::Workers;

const NODE: &str = "local";
const RUN: RunId = 0;

/// Where one plan keeps its checkpoints.
pub struct CheckpointFolder(Arc<RunFolder>);

/// All that a plan's graph is built from, so that it is the same after a restart.
#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    pub text: PlanText,
    pub facts: Vec<Facts>,
    pub readers: u32,
}

pub struct EmbeddedNode {
    run: Arc<Run>,
    /// `None` without checkpoints.
    driver: Option<Driver>,
    changed: Arc<Notify>,
    failure: Arc<OnceLock<(InstanceId, String)>>,
}

/// Why the plan cannot go on. Nothing is restarted here: that is left to whoever started the process.
pub enum Mishap {
    Instance(InstanceId, String),
    Checkpoints(String),
}

impl CheckpointFolder {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        FolderOwner::Run.may_use(path).map_err(StoreError::Foreign)?;
        Ok(Self(RunFolder::open(&Store::open(path, None)?, RUN)?))
    }

    /// The plan that has run on it; `None` if none has yet.
    pub fn plan(&self) -> Result<Option<SavedPlan>, StoreError> {
        let plan = self.0.plan()?;
        if plan.is_none() {
            // What a start that failed has left.
            self.0
                .manifests()?
                .into_iter()
                .try_for_each(|(region, serial)| self.0.remove(FileName::Manifest { region, serial }))?;
        }
        Ok(plan)
    }
}

impl EmbeddedNode {
    /// Opens every instance of `graph` here, whatever its `place`, and starts them on `threads` threads. With a
    /// folder it takes checkpoints: either for a plan that is new to it, or going on from the latest there.
    pub async fn start(
        graph: Arc<Graph>,
        host: &Host,
        threads: usize,
        folder: Option<(CheckpointFolder, Option<SavedPlan>)>,
    ) -> Result<Self, String> {
        let workers =
            Workers::start(threads).map_err(|error| format!("cannot start worker threads: {error}"))?;
        let charter = Charter::on_one_node(&graph, &NODE.into());
        let run = Run::new(
            RUN,
            Editions::only(graph),
            charter.locations.clone(),
            NODE.into(),
            None,
            Arc::new(workers),
        );
        let mut node = Self { run, driver: None, changed: Arc::default(), failure: Arc::default() };
        let started = match folder {
            None => node.start_plainly(host, &charter),
            Some((folder, new_plan)) => node.start_with_checkpoints(host, charter, folder, new_plan).await,
        };
        if started.is_err() {
            node.stop().await;
        } else if node.reports().iter().any(|report| report.status.device.is_some()) {
            tokio::spawn(keep_switching(Arc::downgrade(&node.run)));
        }
        started.map(|()| node)
    }

    fn screen(&self) -> Screen {
        let (changed, failure) = (self.changed.clone(), self.failure.clone());
        Box::new(move |id, notice| {
            if let Notice::Failed(cause) = notice {
                failure.get_or_init(|| (id, cause.clone()));
            }
            if matches!(notice, Notice::Failed(_) | Notice::Finished) {
                changed.notify_one();
            }
            !matches!(notice, Notice::Failed(_))
        })
    }

    fn start_plainly(&self, host: &Host, charter: &Charter) -> Result<(), String> {
        let (graph, screen) = (self.run.graph(), self.screen());
        let on_notice: OnNotice = Arc::new(move |id, _, notice| {
            screen(id, &notice);
        });
        for (&id, location) in &charter.locations {
            let opened = catch_unwind(AssertUnwindSafe(|| Instance::open(graph.clone(), id, host)));
            let instance = opened
                .unwrap_or_else(|_| Err(StageError("it panicked".to_owned())))
                .map_err(|cause| format!("stage `{}`: {cause}", graph.stages[id.stage as usize].name))?;
            self.run.adopt(instance, location.clone(), on_notice.clone());
        }
        self.run.order_all(|| Order::Start);
        Ok(())
    }

    async fn start_with_checkpoints(
        &mut self,
        host: &Host,
        charter: Charter,
        folder: CheckpointFolder,
        new_plan: Option<SavedPlan>,
    ) -> Result<(), String> {
        let unusable = |error| format!("cannot use the data folder: {error}");
        let saved: BTreeSet<u32> =
            folder.0.manifests().map_err(unusable)?.into_iter().map(|(region, _)| region).collect();
        if new_plan.is_none() && saved.len() < charter.terms.len() {
            return Err(with_remedy("no checkpoint can be read: its manifests are missing"));
        }
        let (editions, setting) =
            (self.run.editions(), Setting { node: NODE.into(), boot: 0, host: Arc::new(host.clone()) });
        let share = Share::open(
            setting,
            editions.clone(),
            Charter { is_started: false, ..charter.clone() },
            &*folder.0,
        )
        .map_err(unusable)?;
        let may_act = watch::channel(true).1;
        let wiring = Wiring {
            is_node_metered: false,
            news: self.changed.clone(),
            peers_changed: Arc::default(),
            may_act,
            screen: self.screen(),
        };
        let mut outlook = self
            .driver
            .insert(Driver::start(share, self.run.clone(), folder.0.clone(), wiring))
            .outlook
            .clone();
        while self.leads().iter().filter(|lead| lead.condition == Condition::Running).count()
            < charter.terms.len()
        {
            match self.mishap() {
                Some(Mishap::Checkpoints(cause) | Mishap::Instance(_, cause)) => return Err(cause),
                None => tokio::select! { _ = outlook.changed() => {}, () = self.changed() => {} },
            }
        }
        new_plan.map_or(Ok(()), |plan| folder.0.save_plan(&plan)).map_err(unusable)?;
        if let Some(driver) = &self.driver {
            driver.tell(move |share, _| share.update(editions, charter));
        }
        Ok(())
    }

    fn leads(&self) -> Vec<Lead> {
        let outlook = self.driver.as_ref().map(|driver| driver.outlook.borrow());
        outlook
            .iter()
            .flat_map(|it| it.standings.iter().flatten())
            .filter_map(|standing| standing.lead.clone())
            .collect()
    }

    /// Waits until some instance has finished, or anything has failed, since the last call.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn reports(&self) -> Vec<InstanceReport> {
        self.run.reports()
    }

    pub fn mishap(&self) -> Option<Mishap> {
        if let Some((id, cause)) = self.failure.get() {
            return Some(Mishap::Instance(*id, cause.clone()));
        }
        self.leads().into_iter().find_map(|lead| match lead.condition {
            Condition::Waiting(cause) | Condition::Failing { cause, .. } => {
                let cause =
                    cause.replace(&format!(" on node `{NODE}`"), "").replace(&format!("node `{NODE}` "), "");
                Some(Mishap::Checkpoints(if cause.contains("no checkpoint can be read") {
                    with_remedy(&cause)
                } else {
                    cause
                }))
            }
            Condition::Starting | Condition::Running => None,
        })
    }

    /// Every instance has finished, and with checkpoints that is committed.
    pub fn is_finished(&self) -> bool {
        match self.driver {
            Some(_) => self.leads().iter().all(|lead| lead.is_finished),
            None => self.reports().iter().all(|report| report.status.phase == Phase::Finished),
        }
    }

    pub async fn kept_rejects(&self) -> Vec<(InstanceId, Reject)> {
        self.run.kept_rejects().await
    }

    /// Makes the sources read no more. Without checkpoints they end, and so the plan finishes. With them they
    /// only pause, so that windows stay open for the next start.
    pub fn halt_sources(&self) {
        self.run
            .order_all(|| if self.driver.is_some() { Order::Rest(Rest::Sources) } else { Order::EndSource });
    }

    /// Takes checkpoints now, and says whether no record was under way. `false` without checkpoints.
    pub async fn checkpoint_if_drained(&self) -> bool {
        let regions = self.run.graph().regions.len();
        // A record may pass from a region that is yet to be looked at into one that has been.
        for region in (0..regions).cycle().take(regions * regions) {
            if self.checkpoint(region).await != Some(true) {
                return false;
            }
        }
        true
    }

    async fn checkpoint(&self, region: usize) -> Option<bool> {
        let driver = self.driver.as_ref()?;
        let mut outlook = driver.outlook.clone();
        let ticket = driver.ask(move |share| share.demand_checkpoint(region)).await??;
        while self.mishap().is_none() {
            if let Some(manifest) = driver.ask(move |share| share.demanded(region, ticket)).await? {
                return Some(manifest.is_drained());
            }
            tokio::select! { _ = outlook.changed() => {}, () = self.changed() => {} }
        }
        None
    }

    /// Ends every instance between two batches.
    pub async fn stop(&self) {
        match &self.driver {
            Some(driver) => driver.stop().await,
            None => self.run.stop().await,
        }
    }
}

fn with_remedy(cause: &str) -> String {
    format!("{cause}; restore the data folder, or remove it to start anew")
}
