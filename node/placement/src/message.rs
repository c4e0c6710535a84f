//! What scouts say to each other, and the limits on that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::advert::{Advert, NodeId, Strain};
use crate::coordinate::Coordinate;
use crate::probes::{MAX_ROUND_TRIP, Reading};

pub(crate) const MAX_ADVERTS: usize = 32;
pub(crate) const MAX_TARGETS: usize = 64;
pub(crate) const MAX_STRAINS: usize = 32;

/// Each is under 8 KiB.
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
    Gossip {
        adverts: Vec<Advert>,
        wants_reply: bool,
    },
    /// Asks a node how it is, and for its round trips to others.
    Measure {
        targets: Vec<NodeId>,
    },
    Measured {
        advert: Box<Advert>,
        strains: Vec<Strain>,
        readings: Vec<(NodeId, Reading)>,
    },
}

impl Message {
    /// Adverts are checked apart, so that one that is bad does not void the rest.
    pub fn is_within_limits(&self) -> bool {
        match self {
            Self::Ping { .. } | Self::Pong { .. } => true,
            Self::Gossip { adverts, .. } => adverts.len() <= MAX_ADVERTS,
            Self::Measure { targets } => targets.len() <= MAX_TARGETS,
            Self::Measured { strains, readings, .. } => {
                let too_long = |reading| matches!(reading, Reading::RoundTrip(time) if time > MAX_ROUND_TRIP);
                strains.len() <= MAX_STRAINS
                    && strains.iter().all(Strain::is_valid)
                    && readings.len() <= MAX_TARGETS
                    && !readings.iter().any(|(_, reading)| too_long(*reading))
            }
        }
    }

    /// The nodes that its receiver may go on to talk to.
    pub fn introduces(&self) -> Vec<NodeId> {
        match self {
            Self::Gossip { adverts, .. } => adverts.iter().map(|advert| advert.node).collect(),
            Self::Measure { targets } => targets.clone(),
            _ => Vec::new(),
        }
    }
}
