//! Moving an instance from its *host* to a *target*.
//!
//! 1. The target opens its connections to the instance's neighbours.
//! 2. The host freezes the instance and sends its chunks. The target stores them as a checkpoint and loads it.
//! 3. The host hands over. It repeats that until it is acknowledged, and never resumes.
//! 4. The instance's first frames tell its neighbours where it is, and they send again what it had not handled.
//!
//! A failure before step 3 cancels the move. `departure` and `arrival` are the state machines of the two
//! ends, with no socket, disk or clock; `host` and `target` drive them.

mod arrival;
mod departure;
pub(crate) mod host;
pub(crate) mod target;
#[cfg(test)]
mod tests;

use garua_instance::Chunk;
use serde::{Deserialize, Serialize};

pub(crate) use arrival::Arrival;

use crate::protocol::{MoveOrder, RunId};

/// What a host asks of a target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveRequest {
    run: RunId,
    order: MoveOrder,
    ask: Ask,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Ask {
    Prepare,
    /// The chunks from number `first` on.
    Store {
        first: u32,
        chunks: Vec<Chunk>,
    },
    /// All of this many chunks are stored.
    Load {
        count: u32,
    },
    HandOver,
    Cancel,
}
