//! What nodes measure, over about the last second, or up to ten where batches are few. A share is from 0 to 1.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Latency;

words! {
    Cause {
        Cpu = "cpu",
        Memory = "memory",
        Disk = "disk",
        Network = "network",
        /// It has far more records than the other instances of its stage.
        Skew = "skew",
        /// What a sink writes to is slow.
        Outside = "outside",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Bottleneck {
    pub cause: Cause,
    /// The figures that show it, in words.
    pub evidence: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct InstanceLoad {
    pub records_in_per_s: f64,
    pub records_out_per_s: f64,
    /// The records that it has finished with.
    pub acknowledged_per_s: f64,
    /// For a source with a `rate`: its share of that, whether or not it keeps up.
    pub offered_per_s: Option<f64>,
    /// The share of the time that it worked.
    pub busy_share: f64,
    /// The share of the time that it waited for a receiver or a commit.
    pub blocked_share: f64,
    pub cpu_cores: f64,
    /// The share of its working time in which it had a processor.
    pub cpu_utility: f64,
    /// Those that have arrived and wait for it.
    pub queued_records: u64,
    /// How long a record's batch was worked on.
    pub execute_ms: Option<Latency>,
    /// That, with the batch's wait on the node.
    pub process_ms: Option<Latency>,
    pub channels: Vec<Channel>,
}

/// What an instance sends to one other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Channel {
    pub stage: String,
    pub index: u32,
    pub records_per_s: f64,
    /// As they are in memory.
    pub bytes_per_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeLoad {
    /// The machine's, or its cgroup's quota if that is less.
    pub cpu_cores: f64,
    /// What neither it nor other programs use of that.
    pub free_cpu_cores: f64,
    pub own_cpu_cores: f64,
    /// The share of the time in which some task of the machine waited for a processor, if the kernel tells.
    pub cpu_pressure: Option<f64>,
    /// Likewise, for memory.
    pub memory_pressure: Option<f64>,
    /// The machine's, or the limit of its cgroup.
    pub memory_bytes: Option<u64>,
    /// The share of the time in which it waited for a checkpoint or a journal to be written.
    pub disk_busy_share: f64,
    pub links: Vec<Link>,
}

/// The way from a node to one that it works with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub to: String,
    pub round_trip_ms: f64,
    /// On the wire, so after compression.
    pub sent_bytes_per_s: f64,
    /// What it carried when it was last full, within the last ten minutes.
    pub capacity_bytes_per_s: Option<f64>,
    /// Data waits for the link, and not for its receiver.
    pub full: bool,
    /// The share of its packets that are lost, once that has been 4% or more for some seconds; or else 0.
    pub loss_share: f64,
}
