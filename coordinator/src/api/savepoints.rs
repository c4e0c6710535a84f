//! Savepoints.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
