//! Why instances are where they are, and whether the cluster has the nodes for them.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    /// Only this stage's instances and actions.
    pub stage: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub plan: String,
    pub policy: String,
    /// Only the policy `auto` has one.
    pub aim: Option<String>,
    /// `true`, `false` or `advise`.
    pub adapt: String,
    pub instances: Vec<Whereabouts>,
    /// The latest 50 of the run, oldest first.
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Whereabouts {
    pub stage: String,
    pub index: u32,
    pub node: String,
    /// How it came to be there.
    pub reason: String,
    /// Why it has no `alternatives`, if so.
    pub stays_because: Option<String>,
    /// The nodes that its leader last weighed, its own among them, cheapest first.
    pub alternatives: Vec<Alternative>,
    pub weighed_age_s: Option<f64>,
}

/// What the region's placement would cost with just this instance on `node`. `cost_ms` is the sum of the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alternative {
    pub node: String,
    pub cost_ms: f64,
    /// The mean delay of its bytes, or with the aim of latency of its paths.
    pub delay_ms: f64,
    /// For processors and links that are nearly full, and nodes that lack memory or a quick disk.
    pub load_ms: f64,
    /// For the nodes' unavailability and prices.
    pub nodes_ms: f64,
    pub move_ms: f64,
}

/// Something that the cluster has done to the plan unasked, or has advised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Action {
    pub time: String,
    /// That of its event.
    pub kind: String,
    pub message: String,
    /// How many times the capacity that a stage gets, or by what factor moves lower the cost.
    pub expected_gain: Option<f64>,
    /// Null until it has been assessed.
    pub seen_gain: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Capacity {
    /// Why the cluster needs more or larger nodes. Empty if it does not.
    pub shortages: Vec<String>,
    /// Those that listen, are up, and have no instance, standby, checkpoint or stream; none during a shortage.
    pub spare_nodes: Vec<String>,
}
