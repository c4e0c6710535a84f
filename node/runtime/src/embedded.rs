//! A node of its own for one plan, with no cluster around it.

use std::sync::Arc;

use garua_instance::InstanceId;
use garua_record::Reject;
use garua_stage::{Graph, Host};
use garua_transport::PeerName;
use tokio::sync::Notify;

use crate::protocol::{InstanceReport, Location};
use crate::run::Run;
use crate::workers::Workers;

pub struct EmbeddedNode {
    run: Arc<Run>,
    changed: Arc<Notify>,
    _workers: Workers,
}

impl EmbeddedNode {
    /// Opens every instance of `graph` here, whatever its `place`, and starts them on `threads` threads.
    pub async fn start(graph: Arc<Graph>, host: &Host, threads: usize) -> Result<Self, String> {
        let workers =
            Workers::start(threads).map_err(|error| format!("cannot start worker threads: {error}"))?;
        let node = PeerName::from("embedded");
        let placement =
            InstanceId::all(&graph).map(|id| (id, Location { node: node.clone(), step: 0 })).collect();
        let changed = Arc::new(Notify::new());
        let run = Run::new(0, graph, placement, node, None, changed.clone());
        run.open(host, &workers)?;
        run.start().await;
        Ok(Self { run, changed, _workers: workers })
    }

    /// Waits until some instance has finished or failed since the last call.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn reports(&self) -> Vec<InstanceReport> {
        self.run.reports()
    }

    pub async fn kept_rejects(&self) -> Vec<(InstanceId, Reject)> {
        self.run.kept_rejects().await
    }

    /// Ends the sources where they are, so that the plan finishes with what they have read.
    pub fn end_sources(&self) {
        self.run.instances().iter().for_each(|(_, handle)| handle.end_source());
    }

    /// Ends every instance between two batches.
    pub async fn stop(&self) {
        self.run.stop().await;
    }
}
