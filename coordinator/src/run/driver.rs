//! The task that takes one run from its start to its end, by the steps that `steps` decides.

use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_node::protocol::{Command, Deployment, RunId};
use garua_transport::PeerName;

use crate::api::PlanState;
use crate::cluster::{CALL_TIMEOUT, CallError, Cluster, REPORT_TIMEOUT};
use crate::plans::launch::OPEN_TIMEOUT;
use crate::run::Run;
use crate::run::steps::{RunMut, Step};

const SAVE_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    cluster: Arc<Cluster>,
    plan: String,
    run: RunId,
}

impl Driver {
    pub(crate) fn new(cluster: &Arc<Cluster>, run: &Run) -> Self {
        Self { cluster: cluster.clone(), plan: run.name().to_owned(), run: run.id }
    }

    /// `None` once the run has ended.
    fn with_run<T>(&self, action: impl FnOnce(&mut RunMut<'_>) -> T) -> Option<T> {
        self.cluster.state().live(&self.plan, self.run).as_mut().map(action)
    }

    /// It waits for no node, since a failover may be due at any moment.
    pub(crate) async fn drive(self) {
        while let Some((step, wake)) =
            self.with_run(|it| (it.next_step(Instant::now()), it.run.live.wake.clone()))
        {
            match step {
                Step::Wait => {
                    self.cluster.inspect_newcomers(&self.plan, self.run);
                    wake.notified().await
                }
                Step::Publish => self.publish().await,
                Step::Offer(nodes, deployment) => {
                    nodes.into_iter().for_each(|node| self.offer(node, &deployment))
                }
                Step::Draft(queued) => {
                    self.cluster.spawn(self.cluster.clone().begin_change(self.plan.clone(), self.run, queued))
                }
                Step::CatchUp(node) => {
                    self.cluster.spawn(self.cluster.clone().catch_up(self.plan.clone(), self.run, node))
                }
                Step::End(state, reason) => return self.end(state, reason).await,
            }
        }
    }

    /// A term that was sent and then forgotten could be given to another leader.
    async fn publish(&self) {
        let Some(deployment) = self.with_run(|it| {
            it.save();
            it.run.deployment()
        }) else {
            return;
        };
        if self.cluster.store.flush().await.is_err() {
            return tokio::time::sleep(SAVE_RETRY).await;
        }
        let Some(crew) = self.with_run(|it| {
            it.run.live.published = Some(Arc::new(deployment.clone()));
            it.crew()
        }) else {
            return;
        };
        // A node that misses this gets it in answer to its next report.
        let cluster = self.cluster.clone();
        self.cluster.spawn(async move {
            cluster.ask_all(crew, &Command::Update(deployment), CALL_TIMEOUT).await;
        });
    }

    fn offer(&self, node: PeerName, deployment: &Deployment) {
        let (cluster, plan, command) =
            (self.cluster.clone(), self.plan.clone(), Command::Open(deployment.clone()));
        self.cluster.spawn(async move {
            match cluster.ask(&node, command, OPEN_TIMEOUT).await {
                Ok(_) => cluster.refresh_all([&node], CALL_TIMEOUT).await,
                Err(CallError::Refused(cause)) => {
                    tracing::warn!(%plan, "node `{node}` cannot take part: {cause}")
                }
                Err(CallError::Unanswered(_)) => {}
            }
        });
    }

    async fn end(&self, state: PlanState, reason: Option<String>) {
        let Some(crew) = self.with_run(|it| it.crew()) else { return };
        let (rejected, ()) = tokio::join!(
            self.cluster.fetch_rejected(&self.plan, self.run),
            self.cluster.refresh_all(&crew, REPORT_TIMEOUT)
        );
        let _turn = self.cluster.turn(&self.plan).await;
        let crew = self.with_run(|it| {
            it.run.rejected = rejected;
            it.end(state, reason)
        });
        if let Some(crew) = crew {
            // The store has logged its failure, and the run is over either way.
            let _ = self.cluster.stop(self.run, crew).await;
        }
    }
}
