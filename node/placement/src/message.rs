//! What placers say to each other and ask of their drivers, and the limits on that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::agent::{Costs, Memory, Status};
use crate::coordinate::Coordinate;
use crate::graph::{InstanceId, MAX_INSTANCES};
use crate::probes::{MAX_ROUND_TRIP, Reading};
use crate::view::{Advert, NodeId};

pub(crate) const MAX_ADVERTS: usize = 32;
pub(crate) const MAX_TARGETS: usize = 64;

/// Names a plan with its rates. A changed graph takes a new one, so that no round mixes two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlanId(pub u64);

/// The largest is a table of 8,192 costs, of 8 bytes each. All others are under 4 KiB.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// `sent_at` is on the sender's clock, and only comes back to it.
    Ping {
        sent_at: Duration,
        for_coordinate: bool,
    },
    Pong {
        sent_at: Duration,
        coordinate: Option<Coordinate>,
    },
    /// At most 32 adverts.
    Gossip {
        adverts: Vec<Advert>,
        wants_reply: bool,
    },
    /// Asks a node for its round trips to at most 64 others, for an instance that might go there.
    Measure {
        plan: PlanId,
        instance: InstanceId,
        targets: Vec<NodeId>,
    },
    Measured {
        plan: PlanId,
        instance: InstanceId,
        readings: Vec<(NodeId, Reading)>,
    },
    Status {
        plan: PlanId,
        from: InstanceId,
        to: InstanceId,
        status: Box<Status>,
    },
    Costs {
        plan: PlanId,
        from: InstanceId,
        to: InstanceId,
        costs: Box<Costs>,
    },
}

impl Message {
    /// Coordinates are checked apart, so that one bad advert does not void the rest.
    pub fn is_within_limits(&self) -> bool {
        match self {
            Self::Ping { .. } | Self::Pong { .. } => true,
            Self::Gossip { adverts, .. } => adverts.len() <= MAX_ADVERTS,
            Self::Measure { targets, .. } => targets.len() <= MAX_TARGETS,
            Self::Measured { readings, .. } => {
                let too_long = |reading| matches!(reading, Reading::RoundTrip(time) if time > MAX_ROUND_TRIP);
                readings.len() <= MAX_TARGETS && !readings.iter().any(|(_, reading)| too_long(*reading))
            }
            Self::Status { from, status, .. } => *from < MAX_INSTANCES && status.is_within_limits(),
            Self::Costs { from, costs, .. } => *from < MAX_INSTANCES && costs.is_within_limits(),
        }
    }
}

#[derive(Debug)]
pub enum Action {
    /// `to` may be the node itself.
    Send { to: NodeId, message: Message },
    /// For whichever node hosts the instance, which the plan's channels know.
    SendToHost { plan: PlanId, instance: InstanceId, message: Message },
    /// The placer has let the instance go. Give `memory` to [`Placer::host`](crate::Placer::host) on the
    /// target once it has moved, or on this node again if the target has no room or the move fails.
    Move { plan: PlanId, instance: InstanceId, to: NodeId, memory: Box<Memory> },
}
