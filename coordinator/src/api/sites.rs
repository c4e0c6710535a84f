//! Sites, and their shares of plans with `each`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::NodeStatus;

words! {
    ShareState {
        Starting = "starting",
        Running = "running",
        Degraded = "degraded",
        /// No node of the site reports. It goes on by itself, and keeps its results.
        CutOff = "cut-off",
        Paused = "paused",
        /// The site no longer has the label, and hands over what it has read.
        Leaving = "leaving",
        Finished = "finished",
        /// It cannot start, or fails again and again. It is tried again.
        Failed = "failed",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Site {
    pub name: String,
    /// The best of its nodes'. Null if none has joined.
    pub status: Option<NodeStatus>,
    pub nodes: Vec<String>,
    /// These two are those of its nodes' flags, with what the API has set.
    pub labels: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// Several, with commas, if its nodes differ.
    pub garua_version: String,
    /// After a start of the coordinator it is null until the site reports, unless that was down before.
    pub last_contact_at: Option<String>,
    pub last_contact_age_s: Option<f64>,
    /// It may be over.
    pub last_error: Option<SiteError>,
    /// What waits on its disks for a receiver, as of the last contact.
    pub backlog_records: u64,
    /// The least of its nodes', as of the last contact.
    pub disk_room_bytes: Option<u64>,
    /// An estimate. Null unless a disk is filling.
    pub disk_full_in_s: Option<u64>,
    /// By plan.
    pub shares: Vec<Share>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SiteError {
    pub time: String,
    pub message: String,
}

/// Names that are left out stay as they are. Null leaves a name to the nodes' flags again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteChange {
    /// False takes a label away, even one that a flag gives.
    pub labels: BTreeMap<String, Option<bool>>,
    pub variables: BTreeMap<String, Option<String>>,
}

/// What one site runs of a plan with `each`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Share {
    pub plan: String,
    pub site: String,
    pub state: ShareState,
    /// Why it cannot start, change or go on, or reach a peer.
    pub problem: Option<String>,
    /// Of the plan. Null until it has started.
    pub version: Option<u32>,
    /// The one that it gets as soon as it can.
    pub target_version: u32,
    pub garua_version: String,
    /// What it keeps for the core, as of the last contact.
    pub backlog_records: u64,
}

/// A version on its way to the sites. After the last of its waves, all get it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    /// What a site that joins meanwhile gets.
    pub from_version: u32,
    /// Labels, and shares such as `25%`.
    pub waves: Vec<String>,
    /// The present one, from 0.
    pub wave: usize,
    /// How long each wave has to do well.
    pub watch_s: f64,
    /// Why it goes no further until it is continued.
    pub halted: Option<String>,
}
