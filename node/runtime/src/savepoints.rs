//! A node's part in savepoints: lending a checkpoint to the coordinator, and taking one in for a new run.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use garua_region::{Condition, Manifest, Share, read_segment, write_first_manifest, write_segment};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::driver::Driver;
use crate::member::{Deployed, Member, cannot_store};
use crate::protocol::{PIN_LEASE, Reply, RunId, SavepointStep};
use crate::store::RunFolder;

const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(60);

/// When each reader's pins expire.
#[derive(Default)]
pub(crate) struct Leases(Mutex<BTreeMap<u64, Instant>>);

impl Member {
    pub(crate) async fn serve_savepoint(
        self: &Arc<Self>,
        run: RunId,
        step: SavepointStep,
    ) -> Result<Reply, String> {
        match step {
            SavepointStep::Pin { region, reader } => {
                let deployed = self.run(run)?;
                let pinned =
                    timeout(CHECKPOINT_TIMEOUT, pin(&deployed.driver, region as usize, reader)).await;
                if deployed.leases.0.lock().insert(reader, Instant::now() + PIN_LEASE).is_none() {
                    tokio::spawn(unpin_on_expiry(Arc::downgrade(&deployed), reader));
                }
                let late = |_| format!("no checkpoint committed within {} s", CHECKPOINT_TIMEOUT.as_secs());
                return pinned.map_err(late)?.map(Reply::Checkpoint);
            }
            SavepointStep::Renew { reader } => {
                self.run(run)?
                    .leases
                    .0
                    .lock()
                    .entry(reader)
                    .and_modify(|end| *end = Instant::now() + PIN_LEASE);
            }
            SavepointStep::Unpin { reader } => unpin(&*self.run(run)?, reader),
            SavepointStep::Read(id) => {
                let folder = self.run(run)?.driver.folder.clone();
                let segment = self.blocking(move |_| read_segment(&*folder, id)).await?;
                return segment.map(Reply::Segment).map_err(|error| error.to_string());
            }
            SavepointStep::SeedSegment(segment) => {
                self.seed(run, move |folder| match folder.has_room() {
                    true => write_segment(folder, &segment),
                    false => Err(io::Error::other("its disk is full, or its disk budget spent")),
                })
                .await?
            }
            SavepointStep::SeedManifest { region, manifest } => {
                self.seed(run, move |folder| write_first_manifest(folder, region, &manifest)).await?
            }
        }
        Ok(Reply::Done)
    }

    /// Until it is opened the run counts as dormant, so the coordinator has it removed if it never is.
    async fn seed(
        self: &Arc<Self>,
        run: RunId,
        write: impl FnOnce(&RunFolder) -> io::Result<()> + Send + 'static,
    ) -> Result<(), String> {
        let _turn = self.turn.lock().await;
        if self.run(run).is_ok() {
            return Err("the run is open already".to_owned());
        }
        self.blocking(move |member| write(&*member.folder(run)?).map_err(cannot_store)).await?
    }
}

async fn pin(driver: &Driver, region: usize, reader: u64) -> Result<Manifest, String> {
    let (stopped, deposed) = ("the plan was stopped", "it does not lead the region");
    let mut outlook = driver.outlook.clone();
    let ticket =
        driver.ask(move |share| share.demand_checkpoint(region)).await.ok_or(stopped)?.ok_or(deposed)?;
    // In one call, so that no later commit drops a segment in between.
    let take = move |share: &mut Share| {
        share.demanded(region, ticket).inspect(|manifest| share.pin(region, reader, manifest))
    };
    loop {
        let standing = outlook.borrow_and_update().standings.get(region).cloned().flatten();
        if let Some(manifest) = driver.ask(take).await.ok_or(stopped)? {
            return Ok(Arc::unwrap_or_clone(manifest));
        }
        match standing.and_then(|standing| standing.lead).ok_or(deposed)?.condition {
            Condition::Waiting(cause) | Condition::Failing { cause, .. } => return Err(cause),
            Condition::Starting | Condition::Running => outlook.changed().await.map_err(|_| stopped)?,
        }
    }
}

fn unpin(deployed: &Deployed, reader: u64) {
    deployed.leases.0.lock().remove(&reader);
    deployed.driver.tell(move |share, _| share.unpin(reader));
}

async fn unpin_on_expiry(deployed: Weak<Deployed>, reader: u64) {
    while let Some(deployed) = deployed.upgrade() {
        let Some(end) = deployed.leases.0.lock().get(&reader).copied() else { return };
        if end <= Instant::now() {
            return unpin(&deployed, reader);
        }
        drop(deployed);
        sleep_until(end).await;
    }
}
