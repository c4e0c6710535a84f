//! A node's way to the rest of the cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
