//! Taking a run's checkpoints, one after another.

use std::sync::Arc;

use futures_util::future::join_all;
use garua_instance::{InstanceId, Snapshot};

use crate::run::Run;
use crate::store::CheckpointStore;

pub(crate) struct Leader {
    run: Arc<Run>,
    /// Each checkpoint builds on the one before, so after one has failed no other may be stored.
    store: Result<CheckpointStore, String>,
    number: u64,
}

impl Leader {
    /// `number` is the checkpoint that the run's instances come from, or 0.
    pub(crate) fn new(run: Arc<Run>, store: CheckpointStore, number: u64) -> Self {
        Self { run, store: Ok(store), number }
    }

    /// Takes and commits the next checkpoint. Says whether it found no record under way.
    pub(crate) async fn checkpoint(&mut self) -> Result<bool, String> {
        let abandoned = Err("a checkpoint was abandoned".to_owned());
        let store = std::mem::replace(&mut self.store, abandoned);
        let outcome = self.take(store).await;
        let is_drained = outcome.as_ref().map(|(_, is_drained)| *is_drained).map_err(String::clone);
        self.store = outcome.map(|(store, _)| store);
        self.number += 1;
        is_drained
    }

    async fn take(&self, store: Result<CheckpointStore, String>) -> Result<(CheckpointStore, bool), String> {
        let (mut store, number, instances) = (store?, self.number + 1, self.run.instances());
        let asked = instances.iter().map(|(id, handle)| {
            let snapshot = handle.checkpoint(number);
            async { Some((*id, snapshot.await?)) }
        });
        let snapshots: Option<Vec<(InstanceId, Snapshot)>> = join_all(asked).await.into_iter().collect();
        let mut snapshots = snapshots.ok_or("an instance has failed")?;
        let is_drained = snapshots.iter().all(|(_, snapshot)| snapshot.is_drained);
        if snapshots.iter().any(|(_, snapshot)| snapshot.has_changed) {
            let write = move || {
                for fence in snapshots.iter_mut().filter_map(|(_, snapshot)| snapshot.fence.take()) {
                    (fence.settle)().map_err(|error| error.0)?;
                }
                store
                    .commit(number, snapshots)
                    .map_err(|error| format!("cannot store a checkpoint: {error}"))?;
                Ok::<_, String>(store)
            };
            store = tokio::task::spawn_blocking(write).await.map_err(|error| error.to_string())??;
            instances.iter().for_each(|(_, handle)| handle.commit(number));
        }
        Ok((store, is_drained))
    }
}
