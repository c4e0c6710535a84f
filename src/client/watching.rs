//! The commands that look into a running plan: its graph, its last hour, its records and its logs.

use std::path::PathBuf;
use std::time::Duration;

use garua_coordinator::api::{
    FrameQuery, Graph, GraphStage, LogLine, NodeHistory, PlanHistory, Port, Sample, SampleQuery, Side,
};
use garua_coordinator::client::ClientError;
use garua_record::time::{SECOND, format_rfc3339};
use serde::Serialize;
use serde_json::json;

use super::tables::to_the_second;
use super::{Options, Session, query};
use crate::failure::Failure;
use crate::terminal::table;

/// Each look crosses the links to the stage's nodes.
const FOLLOW_POLL: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub(crate) enum WatchCommand {
    /// Show a running plan's stages, their inputs and their fields
    Graph {
        plan: String,
        #[command(flatten)]
        options: Options,
    },
    /// Show the last hour of a plan's stages, or of a node
    History {
        #[arg(required_unless_present = "node")]
        plan: Option<String>,
        /// Only this stage; with --json, all are shown
        stage: Option<String>,
        /// Show this node's load instead
        #[arg(long, conflicts_with = "plan")]
        node: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Show a sample of the records that pass a stage
    Sample {
        #[command(flatten)]
        target: Target,
        /// Show at most so many [default: 20]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// Go on showing new ones, one a line
        #[arg(long)]
        follow: bool,
    },
    /// Save a stage's latest frame as a JPEG, with its boxes drawn in
    Frame {
        #[command(flatten)]
        target: Target,
        file: PathBuf,
        /// An image field [default: the first]
        #[arg(long)]
        field: Option<String>,
    },
    /// Show what an instance has logged
    Logs {
        plan: String,
        stage: String,
        /// Which of the stage's instances
        #[arg(long, value_name = "N", default_value_t = 0)]
        instance: u32,
        /// Go on showing new lines; with --json, one a line
        #[arg(long)]
        follow: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Print the cluster's metrics, as Prometheus gets them
    Metrics {
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub(crate) struct Target {
    plan: String,
    stage: String,
    /// `in` for what the stage takes [default: out]
    #[arg(long)]
    side: Option<Side>,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(
    command: WatchCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        WatchCommand::Graph { plan, options } => {
            let session = open(options)?;
            session.show(&session.client.graph(&plan)?, graph)
        }
        WatchCommand::History { node: Some(node), options, .. } => {
            let session = open(options)?;
            session.show(&session.client.node_history(&node)?, node_history)
        }
        WatchCommand::History { plan, stage, options, .. } => {
            let session = open(options)?;
            let history = session.client.plan_history(&plan.unwrap_or_default())?;
            let names = || history.stages.iter().map(|it| it.stage.as_str());
            if let Some(stage) = stage.as_deref().filter(|stage| !names().any(|name| name == *stage)) {
                let fix = garua_record::suggest::fix_for(stage, names());
                return Err(Failure::usage(format!("the plan has no stage `{stage}`; {fix}")));
            }
            session.show(&history, |history| plan_history(history, stage.as_deref()))
        }
        WatchCommand::Sample { target: Target { plan, stage, side, options }, limit, follow } => {
            let session = open(options)?;
            let fetch = || session.client.sample(&plan, &stage, SampleQuery { side, limit });
            match follow {
                false => session.show(&fetch()?, sample),
                true => session.keep_showing(|| Ok(fetch()?.records), |it| it.record.get().to_owned()),
            }
        }
        WatchCommand::Frame { target: Target { plan, stage, side, options }, file, field } => {
            let (session, name) = (open(options)?, file.display().to_string());
            let jpeg = session.client.frame(&plan, &stage, FrameQuery { side, field })?;
            let jpeg = jpeg.ok_or_else(|| {
                Failure::running(format!("no frame has passed `{stage}` just now; try again"))
            })?;
            std::fs::write(&file, &jpeg)
                .map_err(|error| Failure::running(format!("cannot write {name}: {error}")))?;
            session.show(&json!({ "file": name, "bytes": jpeg.len() }), |_| format!("{name} holds the frame"))
        }
        WatchCommand::Logs { plan, stage, instance, follow, options } => {
            let session = open(options)?;
            let fetch = || session.client.log(&plan, &stage, instance);
            match follow {
                false => session.show(&fetch()?[..], log),
                true => session.keep_showing(fetch, log_line),
            }
        }
        WatchCommand::Metrics { options } => {
            let session = open(options)?;
            session.show(&session.client.metrics()?, String::clone)
        }
    }
}

impl Session {
    /// Shows what each answer has that the one before lacked.
    fn keep_showing<T: Serialize>(
        &self,
        fetch: impl Fn() -> Result<Vec<T>, ClientError>,
        as_text: impl Fn(&T) -> String,
    ) -> Result<(), Failure> {
        let (mut seen, mut items) = (Vec::new(), fetch()?);
        loop {
            let keys = Vec::from_iter(items.iter().map(|item| serde_json::to_string(item).ok()));
            let mut new = items.iter().zip(&keys).filter(|(_, key)| !seen.contains(*key));
            new.try_for_each(|(item, _)| self.show_line(item, &as_text))?;
            if !keys.is_empty() {
                seen = keys;
            }
            std::thread::sleep(FOLLOW_POLL);
            items = self.patiently(&fetch)?;
        }
    }
}

fn graph(graph: &Graph) -> String {
    let row = |stage: &GraphStage| {
        let inputs = stage
            .inputs
            .iter()
            .map(|it| it.stage.clone() + if it.port == Port::Main { "" } else { ".rejected" });
        let fields = stage.fields.iter().map(|field| format!("{} {}", field.name, field.kind));
        let (inputs, fields) = (Vec::from_iter(inputs).join(", "), Vec::from_iter(fields).join(", "));
        vec![
            stage.name.clone(),
            format!("{} {}", stage.kind, stage.role),
            stage.parallelism.to_string(),
            inputs,
            fields,
        ]
    };
    table(&["stage", "type", "instances", "inputs", "fields"], &Vec::from_iter(graph.stages.iter().map(row)))
}

fn plan_history(history: &PlanHistory, only: Option<&str>) -> String {
    let stages = history.stages.iter().filter(|it| only.is_none_or(|only| only == it.stage));
    let point = |(at, time): (usize, &i64)| {
        let time = format_rfc3339(time.saturating_mul(SECOND));
        stages.clone().map(move |it| {
            let series = [
                &it.records_in_per_s,
                &it.records_out_per_s,
                &it.rejected_per_s,
                &it.busy_share,
                &it.blocked_share,
                &it.queued_records,
                &it.latency_ms,
            ];
            [time.clone(), it.stage.clone()]
                .into_iter()
                .chain(series.map(|series| cell(series, at)))
                .collect()
        })
    };
    let header = ["time", "stage", "in/s", "out/s", "rejected/s", "busy", "blocked", "queued", "p99 ms"];
    table(&header, &Vec::from_iter(history.times.iter().enumerate().flat_map(point)))
}

fn node_history(it: &NodeHistory) -> String {
    let point = |(at, time): (usize, &i64)| {
        let series = [&it.own_cpu_cores, &it.free_cpu_cores, &it.sent_bytes_per_s, &it.disk_used_bytes];
        [format_rfc3339(time.saturating_mul(SECOND))]
            .into_iter()
            .chain(series.map(|series| cell(series, at)))
            .collect()
    };
    let header = ["time", "own cores", "free cores", "sent bytes/s", "disk bytes"];
    table(&header, &Vec::from_iter(it.times.iter().enumerate().map(point)))
}

fn cell(series: &[Option<f32>], at: usize) -> String {
    match series.get(at).copied().flatten() {
        Some(value) if value >= 100.0 => format!("{value:.0}"),
        Some(value) => format!("{value:.2}"),
        None => "-".into(),
    }
}

fn sample(sample: &Sample) -> String {
    let records =
        Vec::from_iter(sample.records.iter().filter_map(|it| serde_json::from_str(it.record.get()).ok()));
    query::as_table(&records, "no record has passed yet")
}

fn log(lines: &[LogLine]) -> String {
    match lines {
        [] => "the nodes that are up have no log of it".into(),
        _ => Vec::from_iter(lines.iter().map(log_line)).join("\n"),
    }
}

fn log_line(LogLine { time, level, node, message }: &LogLine) -> String {
    format!("{}  {level:5}  {node}  {}", to_the_second(time), message.replace('\n', " "))
}
