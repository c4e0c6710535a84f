//! A node of its own for one plan, with no cluster around it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use garua_instance::{Instance, InstanceId};
use garua_record::Reject;
use garua_stage::{Graph, Host};
use garua_transport::PeerName;
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::leader::Leader;
use crate::protocol::{InstanceReport, Location};
use crate::run::Run;
use crate::store::CheckpointStore;
use crate::workers::Workers;

pub struct EmbeddedNode {
    run: Arc<Run>,
    changed: Arc<Notify>,
    checkpoints: Option<Checkpoints>,
    /// Whether it went on from a checkpoint.
    pub has_resumed: bool,
    _workers: Workers,
}

struct Checkpoints {
    leader: Arc<Mutex<Leader>>,
    failure: Arc<OnceLock<String>>,
    schedule: JoinHandle<()>,
}

impl EmbeddedNode {
    /// Opens every instance of `graph` here, whatever its `place`, and starts them on `threads` threads. With
    /// a store it goes on from the latest checkpoint there, and takes more.
    pub async fn start(
        graph: Arc<Graph>,
        host: &Host,
        threads: usize,
        mut store: Option<CheckpointStore>,
    ) -> Result<Self, String> {
        let workers =
            Workers::start(threads).map_err(|error| format!("cannot start worker threads: {error}"))?;
        let node = PeerName::from("embedded");
        let placement =
            InstanceId::all(&graph).map(|id| (id, Location { node: node.clone(), step: 0 })).collect();
        let changed = Arc::new(Notify::new());
        let run = Run::new(0, graph.clone(), placement, node, None, changed.clone());

        let recovered = store.as_mut().map(|store| store.recover(&graph, host)).transpose()?.flatten();
        let (has_resumed, expects_checkpoints) = (recovered.is_some(), store.is_some());
        let (number, instances) = match recovered {
            Some(recovered) => recovered,
            None => (
                0,
                run.open(host, |instance| {
                    if expects_checkpoints { Instance::expect_checkpoints(instance) } else { Ok(()) }
                })?,
            ),
        };
        run.adopt_all(instances, &workers);

        let mut checkpoints = None;
        if let Some(store) = store {
            let mut leader = Leader::new(run.clone(), store, number);
            if !has_resumed {
                // It records where the sinks' files ended before the plan wrote to them.
                leader.checkpoint().await?;
            }
            checkpoints = Some(Checkpoints::schedule(leader, run.clone(), changed.clone()));
        }
        run.start().await;
        Ok(Self { run, changed, checkpoints, has_resumed, _workers: workers })
    }

    /// Waits until some instance has finished, or anything has failed, since the last call.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn reports(&self) -> Vec<InstanceReport> {
        self.run.reports()
    }

    /// Why it can take no more checkpoints, if so.
    pub fn checkpoint_failure(&self) -> Option<&str> {
        self.checkpoints.as_ref()?.failure.get().map(String::as_str)
    }

    pub async fn kept_rejects(&self) -> Vec<(InstanceId, Reject)> {
        self.run.kept_rejects().await
    }

    /// Makes the sources read no more. Without checkpoints they end, and so the plan finishes. With them they
    /// only pause, so that windows stay open for the next start.
    pub fn halt_sources(&self) {
        for (_, handle) in self.run.instances() {
            if self.checkpoints.is_some() { handle.pause_source() } else { handle.end_source() }
        }
    }

    /// Takes a checkpoint now, and says whether no record was under way. `false` without checkpoints.
    pub async fn checkpoint(&self) -> Result<bool, String> {
        match &self.checkpoints {
            Some(checkpoints) => checkpoints.leader.lock().await.checkpoint().await,
            None => Ok(false),
        }
    }

    /// Ends every instance between two batches.
    pub async fn stop(&self) {
        self.checkpoints.iter().for_each(|checkpoints| checkpoints.schedule.abort());
        self.run.stop().await;
    }
}

impl Checkpoints {
    /// Takes a checkpoint at the plan's interval, and whenever an instance wants one.
    fn schedule(leader: Leader, run: Arc<Run>, changed: Arc<Notify>) -> Self {
        let (leader, failure) = (Arc::new(Mutex::new(leader)), Arc::new(OnceLock::new()));
        let (scheduled, failed) = (leader.clone(), failure.clone());
        let interval = Duration::from_micros(run.graph.checkpoint_every.unsigned_abs());
        let schedule = tokio::spawn(async move {
            let mut began = Instant::now();
            let cause = loop {
                let _ = timeout_at(began + interval, run.checkpoint_wanted.notified()).await;
                began = Instant::now();
                if let Err(cause) = scheduled.lock().await.checkpoint().await {
                    break cause;
                }
            };
            failed.get_or_init(|| cause);
            changed.notify_one();
        });
        Self { leader, failure, schedule }
    }
}
