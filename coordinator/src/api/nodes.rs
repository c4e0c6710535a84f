//! Nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::NodeLoad;

words! {
    NodeStatus {
        Up = "up",
        Suspect = "suspect",
        Down = "down",
        /// It is up, and takes no new work.
        Draining = "draining",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub name: String,
    pub site: String,
    pub status: NodeStatus,
    /// Where other nodes reach it.
    pub address: Option<String>,
    /// It has no address, and others like it reach it through a relay.
    pub dial_only: bool,
    pub uplink: Uplink,
    /// How far its clock is ahead of the coordinator's. These two are null until it has reported.
    pub clock_skew_s: Option<f64>,
    pub certificate_ends_at: Option<String>,
    pub labels: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub cores: u32,
    pub version: String,
    /// How many instances of plans that have not ended are placed on it.
    pub instances: usize,
    /// Null until it has reported since the coordinator started.
    pub last_report_age_s: Option<f64>,
    /// Likewise.
    pub disk: Option<Disk>,
    /// How much more memory it could take, within its cgroup's limit. Null if that is not known.
    pub free_memory_bytes: Option<u64>,
    /// The share of about the last day in which it was up, as the coordinator has seen it.
    pub availability: f64,
    /// Its `--price`.
    pub price: f32,
    /// How many round trips, coordinates and messages of gossip it has refused as impossible, since it started.
    pub refused_gossip: u64,
    /// Null until it has reported since the coordinator started.
    pub coordinate: Option<Coordinate>,
    /// Null unless it is up.
    pub load: Option<NodeLoad>,
}

/// A node's checkpoints and journals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Disk {
    pub used_bytes: u64,
    /// Its `--disk-budget`.
    pub budget_bytes: Option<u64>,
    /// Its journals may not grow.
    pub full: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Uplink {
    pub metered: bool,
    /// What it does not do for other sites: any of `work`, `checkpoints` and `relaying`.
    pub refuses: Vec<String>,
    pub upload_limit_bytes_per_s: Option<u64>,
    /// Since its process started, with IP and UDP headers, and without what stays within its site.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// What it has passed on between other nodes.
    pub relayed_bytes: u64,
    /// The nodes that it reaches through a relay, each with that: a node, or `@coordinator`.
    pub relayed_peers: BTreeMap<String, String>,
}

/// A node's place in a space where the round trip between two is the distance of their points plus both heights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Coordinate {
    pub point_ms: Vec<f64>,
    pub height_ms: f64,
    /// The relative error that the node sees in its own estimates.
    pub error: f64,
}
