//! What a scenario's run came to, as `report.json` and `report.html`.

mod chart;
mod page;

use std::fmt;
use std::fs;
use std::path::Path;

use garua_coordinator::api;
use garua_plan::Role;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::recording::{Counter, Recording, Span, Stay};

pub const JSON_FILE: &str = "report.json";
pub const HTML_FILE: &str = "report.html";

/// Times are seconds since the plans started.
#[derive(Serialize)]
pub struct Report {
    pub(crate) scenario: String,
    pub(crate) passed: bool,
    pub(crate) shaping: String,
    pub(crate) duration_s: f64,
    pub verdicts: Vec<Verdict>,
    pub(crate) steps: Vec<StepReport>,
    pub(crate) events: Vec<EventReport>,
    /// As at the end.
    pub(crate) nodes: Vec<api::Node>,
    pub(crate) plans: Vec<api::Plan>,
    #[serde(flatten)]
    pub(crate) series: Series,
}

#[derive(Serialize)]
pub struct Verdict {
    pub expectation: String,
    pub passed: bool,
    pub observed: String,
    pub details: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct StepReport {
    action: String,
    pub(crate) at_s: Option<f64>,
    pub(crate) ended_s: Option<f64>,
    pub(crate) outcome: String,
    pub(crate) passed: bool,
}

#[derive(Serialize)]
pub(crate) struct EventReport {
    pub(crate) at_s: f64,
    #[serde(flatten)]
    pub(crate) event: api::Event,
}

#[derive(Serialize)]
pub(crate) struct Series {
    latency: Vec<SinkLatency>,
    throughput: Vec<StageRecords>,
    wan: Vec<LinkTraffic>,
    placement: Vec<Placement>,
}

#[derive(Serialize)]
struct SinkLatency {
    plan: String,
    stage: String,
    intervals: Vec<LatencyInterval>,
}

/// The figures are null if no record was written.
#[derive(Serialize)]
struct LatencyInterval {
    #[serde(flatten)]
    span: Span,
    records: u64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    max_ms: Option<f64>,
}

#[derive(Serialize)]
struct StageRecords {
    plan: String,
    stage: String,
    role: String,
    records: Counts,
}

#[derive(Serialize)]
struct LinkTraffic {
    from: String,
    to: String,
    sent_bytes: Counts,
    delivered_bytes: u64,
}

#[derive(Serialize)]
struct Counts {
    total: u64,
    intervals: Vec<CountInterval>,
}

#[derive(Serialize)]
struct CountInterval {
    #[serde(flatten)]
    span: Span,
    count: u64,
}

#[derive(Serialize)]
struct Placement {
    plan: String,
    stage: String,
    instance: u32,
    stays: Vec<Stay>,
}

impl Report {
    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        let json = serde_json::to_string(self).map_err(|error| Error::Failed(error.to_string()))?;
        [(JSON_FILE, json + "\n"), (HTML_FILE, page::render(self))].into_iter().try_for_each(
            |(name, text)| {
                let path = folder.join(name);
                fs::write(&path, text).map_err(Error::file("write", &path))
            },
        )
    }

    /// An earlier run's report must not pass for that of a run that ends without one.
    pub(crate) fn remove(folder: &Path) {
        for name in [JSON_FILE, HTML_FILE] {
            let _ = fs::remove_file(folder.join(name));
        }
    }
}

impl Verdict {
    /// Lines of `observed` after the first are details.
    pub(crate) fn new(expectation: &str, passed: bool, observed: &str) -> Self {
        let mut lines = observed.lines().map(|line| line.trim_start().to_owned());
        Self {
            expectation: expectation.to_owned(),
            passed,
            observed: lines.next().unwrap_or_default(),
            details: lines.collect(),
        }
    }
}

impl StepReport {
    /// A step that has not come to a good end so far.
    pub(crate) fn new(action: &str, at_s: Option<f64>, outcome: &str) -> Self {
        Self { action: action.to_owned(), at_s, ended_s: None, outcome: outcome.to_owned(), passed: false }
    }
}

impl fmt::Display for StepReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}{}{}",
            self.action,
            if self.outcome.is_empty() { "" } else { ": " },
            self.outcome
        )
    }
}

impl Series {
    pub(crate) fn of(recording: &Recording, role: impl Fn(&str, &str) -> Role) -> Self {
        let latency = recording.latencies.iter().map(|((plan, stage), sink)| {
            let intervals = sink.intervals.iter().map(|(span, latencies)| {
                let [p50_ms, p99_ms, max_ms] =
                    [0.5, 0.99, 1.0].map(|quantile| Some(latencies.quantile(quantile)? as f64 / 1e3));
                LatencyInterval { span: *span, records: latencies.count(), p50_ms, p99_ms, max_ms }
            });
            SinkLatency { plan: plan.clone(), stage: stage.clone(), intervals: intervals.collect() }
        });
        let throughput = recording.records.iter().map(|((plan, stage), records)| StageRecords {
            plan: plan.clone(),
            stage: stage.clone(),
            role: role(plan, stage).to_string(),
            records: Counts::of(records),
        });
        let wan = recording.links.iter().map(|((from, to), link)| LinkTraffic {
            from: from.clone(),
            to: to.clone(),
            sent_bytes: Counts::of(&link.sent),
            delivered_bytes: link.delivered.total(),
        });
        // In the plans' own order, from sources to sinks.
        let instances = recording
            .plans
            .values()
            .flat_map(|plan| plan.instances.iter().map(move |instance| (plan, instance)));
        let placement = instances.map(|(plan, instance)| {
            let stays = recording.stays.get(&((plan.name.clone(), instance.stage.clone()), instance.index));
            Placement {
                plan: plan.name.clone(),
                stage: instance.stage.clone(),
                instance: instance.index,
                stays: stays.cloned().unwrap_or_default(),
            }
        });
        Self {
            latency: latency.collect(),
            throughput: throughput.collect(),
            wan: wan.collect(),
            placement: placement.collect(),
        }
    }
}

impl Counts {
    fn of(counter: &Counter) -> Self {
        Self {
            total: counter.total(),
            intervals: counter.intervals().map(|(span, count)| CountInterval { span, count }).collect(),
        }
    }
}
