//! How a region stands, as one node tells the coordinator.

use std::collections::BTreeSet;

use garua_instance::{Epoch, InstanceId};
use serde::{Deserialize, Serialize};

use crate::{Incident, Location, NodeName, Term};

/// Only a region's holders and its candidate have one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub term: Term,
    /// Those of the others among them that it does not hear, and those that it has not for a long while.
    pub silent: BTreeSet<NodeName>,
    pub long_silent: BTreeSet<NodeName>,
    pub lead: Option<Lead>,
}

/// What only the leader knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lead {
    pub condition: Condition,
    pub locations: Vec<(InstanceId, Location)>,
    /// That of its instances, once they are open.
    pub epoch: Option<Epoch>,
    /// The number of the latest checkpoint committed.
    pub checkpoint: Option<u64>,
    /// In that checkpoint, every instance has finished.
    pub is_finished: bool,
    /// No checkpoint commits without the candidate any more; and it has the latest.
    pub needs_candidate: bool,
    pub has_candidate_joined: bool,
    pub last_restart: Option<Incident>,
    pub last_loss: Option<Incident>,
    /// It has begun a move that has no outcome yet.
    pub is_moving: bool,
    /// With the id of its order.
    pub last_move: Option<(u64, MoveOutcome)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// Its instances are being opened, or restored.
    Starting,
    Running,
    /// It cannot commit or restart, until what this says has changed.
    Waiting(String),
    /// It has failed so many times in a row, and will be restarted.
    Failing {
        instance: Option<InstanceId>,
        cause: String,
        times: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveOutcome {
    /// With the bytes copied and the microseconds of the pause, unless it was there already.
    Moved(Option<(u64, u64)>),
    /// The instance is not at the target.
    Cancelled(String),
}

impl Standing {
    /// Whether the coordinator should hear of it at once. It need not of every checkpoint.
    pub fn is_news_after(&self, before: &Self) -> bool {
        let blurred = |standing: &Self| {
            let mut standing = standing.clone();
            standing.lead.iter_mut().for_each(|lead| lead.checkpoint = lead.checkpoint.min(Some(0)));
            standing
        };
        blurred(self) != blurred(before)
    }
}
