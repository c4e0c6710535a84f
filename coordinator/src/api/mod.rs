//! What the REST API takes and gives. Times are RFC 3339 text in UTC.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An enum of plain words, which are the same in JSON and on a terminal. utoipa would miss a word that
/// was matched as a `literal`, and describe the variant's name instead.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:tt,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("use one of {}", [$($word),+].join(", "))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(match self {
                    $(Self::$variant => $word,)+
                })
            }
        }
    };
}

mod access;
mod loads;
mod operations;
mod paging;
mod placement;
mod queries;
mod saved;
mod sites;
mod stage_types;
mod streams;
mod uplinks;
mod versions;
mod watching;

pub use access::*;
pub use loads::{Bottleneck, Cause, Channel, InstanceLoad, Link, NodeLoad};
pub use operations::{
    Drain, Migrate, Operation, OperationKind, OperationState, RegionRole, Regroup, Scale, Stayed,
};
pub use paging::{LogQuery, PageQuery, PlanFilter};
pub use placement::{Action, Alternative, Capacity, ExplainQuery, Explanation, Whereabouts};
pub use queries::RecordQuery;
pub use saved::*;
pub use sites::{Rollout, Share, ShareState, Site, SiteChange, SiteError};
pub use stage_types::*;
pub use streams::{Kept, Stream, StreamField, Subscription};
pub use uplinks::Uplink;
pub use versions::{Difference, Rollback, StageChange, StageDifference, Version};
pub use watching::*;

words! {
    NodeStatus {
        Up = "up",
        Suspect = "suspect",
        Down = "down",
        /// It is up, and takes no new work.
        Draining = "draining",
    }
}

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

words! {
    Role {
        Active = "active",
        /// It accepts no nodes, and answers the API with 503.
        Standby = "standby",
    }
}

/// Every [`Event::kind`].
pub const EVENT_KINDS: &[&str] = &[
    "node-joined",
    "node-suspect",
    "node-down",
    "node-up",
    "node-replaced",
    "node-removed",
    "drain-started",
    "drain-done",
    "drain-failed",
    "drain-cancelled",
    "drain-undone",
    "plan-applied",
    "plan-refused",
    "plan-deleted",
    "plan-running",
    "plan-degraded",
    "plan-stopped",
    "plan-finished",
    "plan-failed",
    "plan-paused",
    "plan-resumed",
    "plan-adopted",
    "fleet-applied",
    "share-updated",
    "share-refused",
    "share-removed",
    "site-changed",
    "rollout-advanced",
    "rollout-halted",
    "rollout-done",
    "rate-set",
    "bottleneck-found",
    "bottleneck-cleared",
    "device-switched",
    "device-assessed",
    "device-unavailable",
    "adapt-started",
    "adapt-assessed",
    "adapt-undone",
    "adapt-advised",
    "standby-added",
    "standby-moved",
    "standby-dropped",
    "change-started",
    "change-done",
    "change-cancelled",
    "move-started",
    "move-done",
    "move-cancelled",
    "operation-cancelled",
    "region-restarted",
    "leader-replaced",
    "holder-removed",
    "holder-added",
    "files-damaged",
    "guarantee-broken",
    "savepoint-taken",
    "savepoint-imported",
    "savepoint-deleted",
    "stream-created",
    "stream-deleted",
    "stream-full",
    "stream-records-lost",
    "subscription-deleted",
    "plan-cut-short",
    "coordinator-active",
    "coordinator-restored",
    "run-unknown",
];

impl PlanState {
    /// It gets no further without somebody's help.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Stopped | Self::Finished | Self::Failed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub status: String,
    pub role: Role,
    pub version: String,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TakeSavepoint {
    #[schema(pattern = "^[A-Za-z0-9_-]{1,63}$")]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Savepoint {
    pub name: String,
    /// The plan that it was taken of, and when. Null if there is a `problem`.
    pub plan: Option<String>,
    pub taken_at: Option<String>,
    /// The size of its file.
    pub bytes: u64,
    /// Why the head of its file cannot be read.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Rises from 1, and leaps at a restore.
    pub id: u64,
    pub time: String,
    /// Such as `node-joined`, `plan-applied` or `move-done`.
    pub kind: String,
    pub plan: Option<String>,
    pub node: Option<String>,
    pub message: String,
    #[schema(value_type = Object)]
    pub details: serde_json::Value,
}

/// An RFC 9457 problem document. For an invalid plan, `detail` includes the members that follow it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// As in the header `Retry-After`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_s: Option<u64>,
}
