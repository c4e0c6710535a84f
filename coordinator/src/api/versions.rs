//! A plan's versions, and what applying another would change.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

words! {
    StageChange {
        Added = "added",
        Removed = "removed",
        /// It goes on with its state.
        Changed = "changed",
        /// It is removed, and added anew.
        Replaced = "replaced",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Version {
    /// Rises from 1.
    pub version: u32,
    /// The first run that had it.
    pub run: u64,
    pub applied_at: String,
    /// A user's name. Null if the version was found on the nodes, after a restore.
    pub applied_by: Option<String>,
    /// Left out of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// The version that the text would be.
    pub version: u32,
    /// A new run would start, with no state.
    pub starts_anew: bool,
    /// The plan's own keys that differ, in words.
    pub settings: Vec<String>,
    /// Those that stay as they are are left out.
    pub stages: Vec<StageDifference>,
    /// For a plan with `each`: the sites that would fail, and records at sites that would be lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StageDifference {
    pub stage: String,
    pub change: StageChange,
    /// Its keys and fields that differ, in words.
    pub details: Vec<String>,
    /// What it would lose, and why. The change then needs `discard_state`.
    pub discards: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// By default, the version before the current one.
    pub to: Option<u32>,
    #[serde(default)]
    pub discard_state: bool,
}
