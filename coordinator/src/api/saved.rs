//! Sources and sinks that are saved, for use in other plans.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::PlanState;

words! {
    SavedRole {
        Source = "source",
        Sink = "sink",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SaveStage {
    pub role: SavedRole,
    /// The stage's keys in TOML, with its `type` and without `inputs`.
    #[schema(example = "type = \"generator\"\nrate = 10\n")]
    pub text: String,
    #[serde(default)]
    #[schema(max_length = 500)]
    pub description: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SavedStage {
    pub name: String,
    pub role: SavedRole,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The stage's keys in TOML.
    pub text: String,
    pub description: String,
    pub created_at: String,
    pub created_by: String,
    pub updated_at: String,
    pub updated_by: String,
    /// As in the header, for `If-Match`.
    pub etag: String,
    /// The stages of plans that have its type and settings, wherever they run. The first 100.
    pub uses: Vec<StageUse>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StageUse {
    pub plan: String,
    pub stage: String,
    pub state: PlanState,
    /// Its connection and last error, or why it failed.
    pub connection: Option<String>,
}
