//! A running plan seen from close by: its graph, its last hour, its records and its logs.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

words! {
    StageRole {
        Source = "source",
        Operator = "operator",
        Sink = "sink",
    }
}

words! {
    Port {
        Main = "main",
        Rejected = "rejected",
    }
}

words! {
    Side {
        In = "in",
        Out = "out",
    }
}

/// As it runs: an aggregate that is split has stages that the text lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Graph {
    pub version: u32,
    /// Each after its inputs.
    pub stages: Vec<GraphStage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GraphStage {
    pub name: String,
    pub role: StageRole,
    #[serde(rename = "type")]
    pub kind: String,
    pub inputs: Vec<GraphInput>,
    /// Those that it takes.
    pub input_fields: Vec<Field>,
    /// Those that it puts out; for a sink, those that it takes.
    pub fields: Vec<Field>,
    pub parallelism: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GraphInput {
    pub stage: String,
    pub port: Port,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Field {
    pub name: String,
    /// `bool`, `int`, `float`, `text`, `timestamp`, `json` or `image`.
    #[serde(rename = "type")]
    pub kind: String,
}

/// Each list has a figure for each of `times`, or null where there is none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlanHistory {
    pub step_s: u64,
    /// In seconds since the Unix epoch.
    pub times: Vec<i64>,
    pub stages: Vec<StageHistory>,
}

/// Rates and queues are sums over the stage's instances. Shares and latency are the worst instance's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StageHistory {
    pub stage: String,
    pub records_in_per_s: Vec<Option<f32>>,
    pub records_out_per_s: Vec<Option<f32>>,
    pub rejected_per_s: Vec<Option<f32>>,
    pub busy_share: Vec<Option<f32>>,
    pub blocked_share: Vec<Option<f32>>,
    pub queued_records: Vec<Option<f32>>,
    /// The 99th percentile: for a sink, from when a record was due until it was written; otherwise its `process_ms`.
    pub latency_ms: Vec<Option<f32>>,
}

/// As [`PlanHistory`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeHistory {
    pub step_s: u64,
    pub times: Vec<i64>,
    pub own_cpu_cores: Vec<Option<f32>>,
    pub free_cpu_cores: Vec<Option<f32>>,
    pub sent_bytes_per_s: Vec<Option<f32>>,
    pub disk_used_bytes: Vec<Option<f32>>,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// Only what is later than this.
    #[param(format = DateTime)]
    pub since: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    pub fields: Vec<Field>,
    /// Oldest first.
    pub records: Vec<SampledRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SampledRecord {
    /// For a stage with `each`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    pub instance: u32,
    /// Among all that have passed that instance on this side.
    pub number: u64,
    #[schema(value_type = Object)]
    pub record: Box<RawValue>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SampleQuery {
    /// What the stage takes in, or by default what it puts out.
    #[param(inline)]
    pub side: Option<Side>,
    /// At most this many; 20 by default.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FrameQuery {
    /// As for a sample.
    #[param(inline)]
    pub side: Option<Side>,
    /// An image field; by default the first.
    pub field: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    /// By its node's clock.
    pub time: String,
    /// `error`, `warn`, `info` or `debug`.
    pub level: String,
    pub node: String,
    pub message: String,
}
