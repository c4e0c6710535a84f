//! Named savepoints: a checkpoint of every region of a plan, in one file on the coordinator's disk.
//!
//! `take` has the regions' leaders lend checkpoints that fit together (see `rounds`), and copies them to a `file`
//! in the `folder`. An `origin` gives them to the leaders of a new run, if its plan has the same `shape`.

mod file;
mod folder;
mod origin;
mod rounds;
mod shape;
mod take;

use std::time::Duration;

use garua_node::protocol::{Command, Reply, RunId, SavepointStep};
use garua_record::encoding::{decode, encode};

pub use file::{SAVEPOINT_MAGIC, SavepointError, verify_savepoint};
pub(crate) use folder::{Savepoints, check_size};
pub(crate) use origin::Origin;

use crate::cluster::Cluster;
use crate::refusal::Refusal;

/// Enough for the segments in flight on a slow link. A node that falls silent is given up much sooner.
const STEP_TIMEOUT: Duration = Duration::from_secs(300);
const SILENCE_POLL: Duration = Duration::from_millis(200);

/// This bounds the memory that a savepoint takes.
const SEGMENTS_IN_FLIGHT: usize = 4;

pub(crate) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Refusal::internal(format!("the work on the disk broke off: {error}")))?
}

impl Cluster {
    /// An error names the node.
    pub(crate) async fn ask_step(
        &self,
        node: &str,
        run: RunId,
        step: SavepointStep,
    ) -> Result<Reply, String> {
        self.check_term().map_err(|error| error.to_string())?;
        let is_bulk = matches!(step, SavepointStep::Read(_) | SavepointStep::SeedSegment(_));
        let request = encode(&Command::Savepoint(run, step)).into();
        let call = async {
            match is_bulk {
                true => self.transport.call_bulk(node, request, STEP_TIMEOUT).await,
                false => self.transport.call(node, request, STEP_TIMEOUT).await,
            }
        };
        let silence = async {
            while self.state().nodes.get(node).is_some_and(|node| !node.is_down()) {
                tokio::time::sleep(SILENCE_POLL).await;
            }
        };
        let answer = tokio::select! {
            answer = call => answer.map_err(|error| format!("node `{node}` cannot be reached: {error}"))?,
            () = silence => return Err(format!("node `{node}` cannot be reached: it is down")),
        };
        match decode(&answer).map_err(|error| format!("node `{node}` answered with {error}"))? {
            Reply::Refused(cause) => Err(format!("on node `{node}`: {cause}")),
            reply => Ok(reply),
        }
    }
}
