//! What takes a while, and the requests for it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

words! {
    OperationKind {
        Migrate = "migrate",
        Drain = "drain",
        Scale = "scale",
        Regroup = "regroup",
        /// To another version of the plan.
        Change = "change",
    }
}

words! {
    OperationState {
        Queued = "queued",
        Running = "running",
        Done = "done",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

words! {
    RegionRole {
        Leader = "leader",
        Holder = "holder",
    }
}

impl OperationState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Migrate {
    #[serde(default)]
    pub instance: u32,
    pub to: String,
    /// Goes ahead even if the state changes faster than it can be copied, so that there is a long pause.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    #[schema(minimum = 1, maximum = 128)]
    pub parallelism: u32,
    /// As for a move.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Regroup {
    /// From 0 to 127.
    #[schema(min_items = 1)]
    pub key_groups: Vec<usize>,
    /// The one that is to own them.
    pub instance: u32,
    /// As for a move.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// A duration such as `90s`, of at most `24h`; `5m` by default.
    #[schema(pattern = "^([1-9][0-9]{0,2}[sm]|([1-9]|1[0-9]|2[0-4])h)$")]
    pub deadline: Option<String>,
}

/// A member that its `kind` does not have, or not yet, is left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Operation {
    pub id: u64,
    pub kind: OperationKind,
    pub state: OperationState,
    /// Why it failed or was cancelled.
    pub error: Option<String>,
    /// The operation that asked for this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<u64>,
    /// Why the cluster began it unasked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<u32>,
    /// While a move is queued, where the instance was when it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallelism: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_groups: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    /// While state is being copied: the share of its keys that the target has, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<f64>,
    /// How much has been copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_bytes: Option<u64>,
    /// How long the instance handled no records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_ms: Option<f64>,
    /// The node that is drained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<String>,
    /// How many instances a drain has moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved: Option<usize>,
    /// What was left on the node at the drain's end: the first 100, and how many more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stayed: Option<Vec<Stayed>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_stayed: Option<usize>,
}

impl Operation {
    /// With none of the members of its kind.
    pub(crate) fn new(id: u64, kind: OperationKind, state: OperationState) -> Self {
        let (error, part_of, reason, plan, stage, instance, from, to, state_bytes, pause_ms) =
            Default::default();
        let (parallelism, key_groups, version, progress, node, deadline, moved, stayed, more_stayed) =
            Default::default();
        Self {
            id,
            kind,
            state,
            error,
            part_of,
            reason,
            plan,
            stage,
            instance,
            from,
            to,
            parallelism,
            key_groups,
            version,
            progress,
            state_bytes,
            pause_ms,
            node,
            deadline,
            moved,
            stayed,
            more_stayed,
        }
    }
}

/// An instance, or a role in a region, that a drain left on its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Stayed {
    pub plan: String,
    /// Its `number`.
    pub region: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<RegionRole>,
    pub reason: String,
}
