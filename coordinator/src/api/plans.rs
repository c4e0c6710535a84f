//! Plans as they run, with their regions and instances.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Bottleneck, InstanceLoad, Rollout, Share};

words! {
    PlanState {
        Starting = "starting",
        Running = "running",
        /// Some of it waits for a node, a link or a disk, or is being restarted.
        Degraded = "degraded",
        /// It is paused, or has been given up for a new run.
        Stopped = "stopped",
        Finished = "finished",
        /// An instance fails again and again. Unless the plan has an `ended_at`, it keeps its state and is retried.
        Failed = "failed",
    }
}

words! {
    InstanceState {
        Starting = "starting",
        Running = "running",
        Moving = "moving",
        /// Its node is suspect or down.
        Unreachable = "unreachable",
        /// Its plan ended before it did.
        Stopped = "stopped",
        Finished = "finished",
        Failed = "failed",
    }
}

impl PlanState {
    /// It gets no further without somebody's help.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Stopped | Self::Finished | Self::Failed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub name: String,
    pub state: PlanState,
    /// Why it is degraded, stopped or failed.
    pub reason: Option<String>,
    /// Changes each time that the plan starts from scratch.
    pub run: u64,
    /// That of the text in force.
    pub version: u32,
    /// Its sources read nothing until it is resumed.
    pub paused: bool,
    /// The ids of its operations that have not ended, in their order.
    pub operations: Vec<u64>,
    pub guarantee: String,
    /// Exceptions to the guarantee, and likely mistakes.
    pub notes: Vec<String>,
    /// When the run was applied.
    pub applied_at: String,
    /// When the version in force was, and by whom.
    pub changed_at: String,
    pub applied_by: Option<String>,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
    pub instances: Vec<Instance>,
    pub regions: Vec<Region>,
    /// For a plan with `each`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

/// Stages that checkpoint and roll back together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Region {
    /// It keeps this through changes of the plan.
    pub number: usize,
    pub stages: Vec<String>,
    /// Null if it is shared.
    pub site: Option<String>,
    pub leader: String,
    /// The nodes that have its checkpoints, the leader first.
    pub holders: Vec<String>,
    /// A node that is catching up, to become a holder.
    pub joining: Option<String>,
    /// The number of its latest checkpoint.
    pub checkpoint: Option<u64>,
    /// Why it cannot commit or restart.
    pub waiting: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Instance {
    pub stage: String,
    /// For a stage with `each`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    pub index: u32,
    pub node: String,
    pub state: InstanceState,
    /// Why it failed.
    pub error: Option<String>,
    pub records_in: u64,
    pub records_out: u64,
    pub rejected: u64,
    /// Those of the rejected that were late.
    pub late: u64,
    /// Shed, as `when_full` asks; or the frames that a live camera has left out.
    pub dropped: u64,
    /// On their way between regions when the disks that had them were lost.
    pub lost: u64,
    /// The records in its journals that their receivers have yet to take.
    pub journalled: u64,
    /// How many keys have state.
    pub keys: u64,
    /// An estimate of that state's size.
    pub state_bytes: u64,
    /// For a stage with state: those that it owns, from 0 to 127.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_groups: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standby: Option<Standby>,
    /// Null before the first, and once all its inputs have ended.
    pub watermark: Option<String>,
    pub watermark_held_by: Option<String>,
    pub idle: bool,
    /// The instance whose credit it waits for.
    pub blocked_by: Option<String>,
    /// The instance for which it keeps records on disk, and goes on.
    pub spooling_for: Option<String>,
    /// It holds all that it may until a checkpoint commits.
    pub awaits_commit: bool,
    /// For a sink: what it really gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guarantee: Option<String>,
    /// A source's or sink's connection and last error.
    pub connection: Option<String>,
    /// For a stage that can use a GPU: `cpu` or `gpu`, and in brackets which, or why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// From 0 to 1, for a source with a known end.
    pub progress: Option<f64>,
    pub last_record_age_s: Option<f64>,
    /// Null unless it runs, and for its first second on a node.
    pub load: Option<InstanceLoad>,
    /// What limits it, if anything does.
    pub bottleneck: Option<Bottleneck>,
    /// For a sink that has written something: from when a record was due at its source until then, over the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<Latency>,
    /// For a sink, on request: pairs of microseconds and a count, rising.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Vec<u64>>>)]
    pub latency_buckets: Option<Vec<(u64, u64)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Standby {
    pub node: String,
    /// It has the state loaded.
    pub ready: bool,
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rejected {
    pub stage: String,
    /// For a stage with `each`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    pub index: u32,
    pub origin: String,
    pub reason: String,
    /// With `\xNN` for each byte that is not UTF-8.
    pub raw: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    /// Records a second, over all the source's instances. Null lifts the limit.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required, minimum = 0.000001, maximum = 1e12)]
    pub rate: Option<f64>,
}
