//! Named streams, as the API gives them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stream {
    pub name: String,
    /// Its home.
    pub node: String,
    /// Those of all its publishers so far. `*` stands for the fields that a publisher did not name.
    pub fields: Vec<StreamField>,
    pub budget_bytes: u64,
    /// `wait` or `drop-oldest`.
    pub when_spent: String,
    /// The plan that publishes to it now.
    pub publisher: Option<String>,
    /// Absent if there is a `problem`.
    pub kept: Option<Kept>,
    pub subscriptions: Vec<Subscription>,
    /// Why its home cannot say how it stands.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StreamField {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Kept {
    pub records: u64,
    pub bytes: u64,
    /// The records that it has ever taken.
    pub published: u64,
    /// A publisher has to wait.
    pub full: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Subscription {
    pub name: String,
    /// The plan that reads as it now.
    pub plan: Option<String>,
    pub unread: u64,
    /// Dropped or damaged before it had read them.
    pub lost: u64,
}
