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

use std::sync::Arc;
use std::time::Duration;

use garua_node::protocol::{Command, Reply, RunId, SavepointStep, cut_into_regions};
use garua_plan::Plan;
use garua_record::encoding::{decode, encode};
use garua_stage::Graph;
use garua_stage::check::check;

pub use file::{SavepointError, verify_savepoint};
pub(crate) use folder::{Savepoints, check_size};
pub(crate) use origin::Origin;

use crate::cluster::Cluster;
use crate::prepare::off_thread;
use crate::refusal::Refusal;
use crate::run::Definition;

/// Enough for the segments in flight on a slow link. A node that falls silent is given up much sooner.
const STEP_TIMEOUT: Duration = Duration::from_secs(300);
const SILENCE_POLL: Duration = Duration::from_millis(200);

/// This bounds the memory that a savepoint takes.
const SEGMENTS_IN_FLIGHT: usize = 4;

pub(crate) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Refusal::internal(format!("the work on a savepoint broke off: {error}")))?
}

impl Cluster {
    /// The plan and graph, as the nodes build them.
    pub(crate) async fn rebuild(&self, definition: Arc<Definition>) -> Result<(Plan, Graph), Refusal> {
        let registry = self.registry.clone();
        off_thread(move || {
            let plan = Plan::parse(&definition.text, Some(&definition.name))?;
            let mut graph = check(&plan, &registry, &definition.facts, 1)?;
            cut_into_regions(&mut graph, &definition.sites);
            Ok((plan, graph))
        })
        .await
    }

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
