//! `garua run`.

mod progress;
mod resume;
mod summary;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_node::protocol::InstanceReport;
use garua_node::{EmbeddedNode, Mishap};
use garua_stage::{Behaviour, Graph, Registry};

use crate::failure::Failure;
use crate::flags::{GpuUse, Workers};
use crate::plan_file::{self, CheckedPlan, SiteFlags};
use crate::settings::Settings;
use crate::signals::StopSignals;
use crate::terminal;
use progress::Progress;

const REFRESH: Duration = Duration::from_millis(100);

/// How long sinks get to write what is left once the sources are halted.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// An endless run says this often that records are being rejected.
const REJECT_WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct RunArguments {
    /// A .toml or .json file. Relative paths in it start at its folder
    plan: PathBuf,
    /// Keep checkpoints in this folder, and go on from the latest one there
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    flags: RunFlags,
}

/// The flags of any command that runs a plan in this process.
#[derive(clap::Args)]
pub(crate) struct RunFlags {
    /// Fail if any record is rejected
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    workers: Workers,
    #[command(flatten)]
    gpu: GpuUse,
    #[command(flatten)]
    pub(crate) site: SiteFlags,
}

pub(crate) async fn run(
    arguments: RunArguments,
    settings: &Settings,
    registry: &Registry,
) -> Result<(), Failure> {
    let started = Instant::now();
    let workers = arguments.flags.workers.count(settings)?;
    arguments.flags.gpu.allow(settings)?;
    let mut checked = plan_file::check_here(
        &arguments.plan,
        plan_file::read(&arguments.plan)?,
        registry,
        workers as u32,
        &arguments.flags.site,
    )?;
    // Only the flag counts: `data` in a machine's settings is its node's folder.
    let folder = match &arguments.data {
        Some(folder) => Some(resume::open_folder(folder, &arguments.plan, &mut checked, registry)?),
        None => checked.refuse_obstacles(&arguments.plan).map(|()| None)?,
    };
    let resumes = matches!(folder, Some((_, None)));
    let graph = Arc::new(checked.graph);
    let signals = StopSignals::catch()?;
    let node =
        EmbeddedNode::start(graph.clone(), &checked.host, workers, folder).await.map_err(Failure::running)?;
    if let Some(folder) = arguments.data.as_deref().filter(|_| resumes).map(Path::display) {
        if node.is_finished() {
            terminal::note(&format!("The plan had already finished. Remove {folder} to run it anew."));
            node.stop().await;
            return Ok(());
        }
        terminal::note(&format!(
            "Going on from the checkpoint in {folder}; the counts include earlier runs."
        ));
    }
    finish(node, &graph, signals, arguments.flags.strict, started).await
}

/// Runs a plan whose sources all end, with no checkpoints.
pub(crate) async fn run_to_the_end(
    checked: CheckedPlan,
    flags: &RunFlags,
    settings: &Settings,
) -> Result<(), Failure> {
    let (started, workers) = (Instant::now(), flags.workers.count(settings)?);
    flags.gpu.allow(settings)?;
    let (graph, signals) = (Arc::new(checked.graph), StopSignals::catch()?);
    let node =
        EmbeddedNode::start(graph.clone(), &checked.host, workers, None).await.map_err(Failure::running)?;
    finish(node, &graph, signals, flags.strict, started).await
}

async fn finish(
    node: EmbeddedNode,
    graph: &Graph,
    signals: StopSignals,
    strict: bool,
    started: Instant,
) -> Result<(), Failure> {
    let outcome = watch(&node, graph, signals, strict).await;

    let rejects = node.kept_rejects().await;
    node.stop().await;
    let reports = node.reports();
    if outcome.as_ref().is_err_and(Failure::is_silent) {
        return outcome;
    }
    terminal::note(&summary::summary(graph, &reports, &rejects, started.elapsed()));
    outcome?;
    match rejected(&reports) {
        count @ 1.. if strict => {
            Err(Failure::running(format!("--strict allows no rejected record, and there were {count}")))
        }
        _ => Ok(()),
    }
}

/// Waits for the plan to finish or fail. A signal halts its sources, so that what they have read still comes out.
async fn watch(
    node: &EmbeddedNode,
    graph: &Graph,
    mut signals: StopSignals,
    strict: bool,
) -> Result<(), Failure> {
    let is_source = |report: &&InstanceReport| {
        matches!(graph.stages[report.id.stage as usize].behaviour, Behaviour::Source(..))
    };
    let has_end = node.reports().iter().filter(is_source).all(|report| report.status.progress.is_some());
    let progress = Progress::new(graph, has_end);
    let mut halted_at: Option<Instant> = None;
    let mut warned: Option<(Instant, u64)> = None;
    loop {
        let mut should_halt = tokio::select! {
            () = node.changed() => false,
            () = tokio::time::sleep(REFRESH) => false,
            () = signals.next() => true,
        };
        let reports = node.reports();
        if let Some(mishap) = node.mishap() {
            return Err(failure_of(graph, mishap));
        }
        if node.is_finished() || halted_at.is_some() && node.checkpoint_if_drained().await {
            return match has_end && halted_at.is_some() {
                true => Err(Failure::running("interrupted before the end of the input")),
                false => Ok(()),
            };
        }
        if halted_at.is_some_and(|at| should_halt || at.elapsed() > DRAIN_TIMEOUT) {
            return Err(Failure::running("stopped before the sinks had written everything"));
        }
        let count = rejected(&reports);
        progress.show(reports.iter().filter(is_source).map(|report| &report.status), count);
        if !has_end && count > 0 && halted_at.is_none() {
            should_halt |= strict;
            if warned.is_none_or(|(at, known)| known < count && at.elapsed() >= REJECT_WARNING_INTERVAL) {
                warned = Some((Instant::now(), count));
                progress.note(&summary::latest_reject(graph, &node.kept_rejects().await, count));
            }
        }
        if should_halt {
            node.halt_sources();
            halted_at = Some(Instant::now());
        }
    }
}

fn failure_of(graph: &Graph, mishap: Mishap) -> Failure {
    // A reader that has seen enough is no fault, unless another sink's output is cut short by it.
    let mut sinks = graph.stages.iter().filter(|stage| stage.output().is_none());
    match mishap {
        Mishap::Instance(_, cause)
            if cause == garua_connectors::STDOUT_CLOSED && sinks.all(|sink| sink.type_name == "stdout") =>
        {
            Failure::output_closed()
        }
        Mishap::Instance(id, cause) => {
            Failure::running(format!("stage `{}` failed: {cause}", graph.stages[id.stage as usize].name))
        }
        Mishap::Checkpoints(cause) => Failure::running(cause),
    }
}

fn rejected(reports: &[InstanceReport]) -> u64 {
    reports.iter().map(|report| report.status.counts.rejected).sum()
}
