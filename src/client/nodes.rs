//! `garua drain` and `garua remove`.

use serde_json::json;

use super::{Options, Session, Waiting};
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum NodeCommand {
    /// Move a node's work away, and give it no more until it restarts
    Drain {
        node: String,
        /// How long that may take, such as 90s [default: 5m]
        #[arg(long, value_name = "DURATION")]
        deadline: Option<String>,
        #[command(flatten)]
        waiting: Waiting,
        /// Let the node take work again. Nothing moves back
        #[arg(long, conflicts_with_all = ["deadline", "no_wait"])]
        undo: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Take a node out of the cluster, and revoke its key
    Remove {
        node: String,
        /// Although it has instances, or the only copy of a checkpoint
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        options: Options,
    },
}

pub(super) fn run(
    command: NodeCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        NodeCommand::Drain { node, undo: true, options, .. } => {
            let session = open(options)?;
            session.client.undo_drain(&node)?;
            session.show(&json!({ "undrained": node }), |_| format!("node `{node}` is not draining"))
        }
        NodeCommand::Drain { node, deadline, waiting, options, .. } => {
            let session = open(options)?;
            session.follow(session.client.drain(&node, deadline.as_deref())?, !waiting.no_wait)
        }
        NodeCommand::Remove { node, force, options } => {
            let session = open(options)?;
            session.client.remove_node(&node, force)?;
            session.show(&json!({ "removed": node }), |_| format!("node `{node}` was removed"))
        }
    }
}
