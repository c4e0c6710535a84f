//! Measurements over about the last second, or longer where batches are few. A share is from 0 to 1.

use std::collections::BTreeMap;
use std::sync::Arc;

use garua_instance::{InstanceId, Latencies};
use serde::{Deserialize, Serialize};

use crate::Switch;

/// An instance has work for this share of the time, or a node's processors are this busy.
pub(crate) const SATURATED: f64 = 0.9;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InstanceLoad {
    pub records_in_per_s: f64,
    pub records_out_per_s: f64,
    pub acknowledged_per_s: f64,
    /// For a source with a `rate`: that, whether or not it keeps up.
    pub offered_per_s: Option<f64>,
    /// The shares of the time that it worked, that it had work and waited for its thread, and that it waited for
    /// a receiver or a commit.
    pub busy_share: f64,
    pub ready_share: f64,
    pub blocked_share: f64,
    /// Processor time a second.
    pub cpu_cores: f64,
    pub queued_records: u64,
    pub state_bytes: u64,
    /// How long a record's batch was worked on; and that with its wait on the node.
    pub execute: Option<Quantiles>,
    pub process: Option<Quantiles>,
    pub outputs: Vec<ChannelLoad>,
    /// For each stage with state and several instances that it feeds: the records a second of each key group.
    pub key_groups: Vec<(u32, Vec<f32>)>,
    pub bottleneck: Option<Bottleneck>,
    /// The latest few on this node, with their times.
    pub switches: Vec<(i64, Switch)>,
    /// As [`crate::Switcher::has_hope`] says.
    pub gpu_helps: bool,
}

/// In microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quantiles {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelLoad {
    pub to: InstanceId,
    pub records_per_s: f64,
    /// As they are in memory.
    pub bytes_per_s: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeLoad {
    /// The machine's processors, and its cgroup's quota if it has one.
    pub pools: Vec<Pool>,
    /// What its own process uses.
    pub own_cpu_cores: f64,
    /// The shares of the time in which some task of the machine waited for each, where the kernel tells.
    pub cpu_pressure: Option<f64>,
    pub memory_pressure: Option<f64>,
    /// Within its cgroups' limits.
    pub memory_bytes: Option<u64>,
    pub free_memory_bytes: Option<u64>,
    /// The share of the time in which it waited for a write to its data folder.
    pub disk_busy_share: f64,
    /// By the peers' names.
    pub links: BTreeMap<Arc<str>, LinkLoad>,
}

/// Processors that a node shares with other programs, and perhaps with other nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    /// The same on every node that draws on it.
    pub id: u64,
    pub cores: f64,
    pub used_cores: f64,
}

/// The way from a node to one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkLoad {
    pub round_trip_s: f64,
    /// On the wire, so after compression.
    pub sent_bytes_per_s: f64,
    /// What it carried when it was last full, within the last ten minutes.
    pub capacity_bytes_per_s: Option<f64>,
    /// Data waits for the link, and not for its receiver.
    pub is_full: bool,
    /// The share of its packets that are lost, if that is high and has lasted; or else 0.
    pub loss: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bottleneck {
    pub cause: Cause,
    /// The figures that show it, in words.
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Cpu,
    Memory,
    Disk,
    Network,
    /// Only the coordinator can tell, since it takes all of a stage's instances.
    Skew,
    /// A system that a sink writes to is slow.
    Outside,
}

impl InstanceLoad {
    /// The share of its working time in which it had a processor.
    pub fn cpu_utility(&self) -> f64 {
        (self.cpu_cores / self.busy_share.max(1e-6)).min(1.0)
    }

    /// The share of the time that it has work.
    pub fn occupancy(&self) -> f64 {
        (self.busy_share + self.ready_share).min(1.0)
    }
}

impl Quantiles {
    pub fn of(latencies: &Latencies) -> Option<Self> {
        Some(Self {
            p50: latencies.quantile(0.5)?,
            p99: latencies.quantile(0.99)?,
            max: latencies.quantile(1.0)?,
        })
    }
}

impl NodeLoad {
    pub fn cpu_cores(&self) -> f64 {
        self.pools.iter().map(|pool| pool.cores).reduce(f64::min).unwrap_or(0.0)
    }

    pub fn free_cpu_cores(&self) -> f64 {
        self.pools.iter().map(|pool| pool.cores - pool.used_cores).reduce(f64::min).unwrap_or(0.0).max(0.0)
    }

    /// Of its fullest pool.
    pub fn cpu_share(&self) -> f64 {
        self.pools.iter().map(|pool| pool.used_cores / pool.cores).fold(0.0, f64::max).min(1.0)
    }

    pub fn is_overloaded(&self) -> bool {
        self.cpu_share() > SATURATED
    }

    pub fn is_short_of_memory(&self) -> bool {
        let is_low = self.free_memory_bytes.zip(self.memory_bytes).is_some_and(|(free, all)| free < all / 20);
        is_low || self.memory_pressure.is_some_and(|share| share > 0.2)
    }

    pub fn has_slow_disk(&self) -> bool {
        self.disk_busy_share > 0.5
    }
}
