//! `garua testbed`.

mod measure;
mod simulate;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use garua_netem::{Backend, Network, RttMatrix};
use garua_plan::{Plan, PlanText, Role};
use garua_stage::Registry;
use garua_testbed::report::{HTML_FILE, JSON_FILE};
use garua_testbed::{Cluster, ClusterOptions, Error, Scenario, Stop, child};

use crate::failure::Failure;
use crate::settings::Settings;
use crate::signals::StopSignals;
use crate::{plan_file, terminal};

#[derive(clap::Subcommand)]
pub(crate) enum TestbedCommand {
    /// Run a cluster on an emulated network, until Ctrl-C
    Up {
        #[command(flatten)]
        network: NetworkArguments,
        /// Where it keeps its state and logs, and writes admin.token and api.url
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
        /// A folder whose files plans may touch, beside DIR, the current folder and the network's
        #[arg(long, value_name = "DIR")]
        allow_path: Vec<PathBuf>,
        /// Forget the nodes, plans and logs of an earlier cluster in DIR; DIR/work stays
        #[arg(long)]
        fresh: bool,
    },
    /// Run plans through a timeline of faults, and check the outcome
    Run {
        /// A TOML file
        scenario: PathBuf,
        /// Where the report goes [default: reports/NAME]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Only check the scenario, its network and its plans
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        backend: BackendArgument,
    },
    /// Measure an emulated network's round trips, loss and bandwidth against its description
    Measure(measure::MeasureArguments),
    /// Let simulated nodes place stages on a round-trip matrix, until nothing moves
    Simulate(simulate::SimulateArguments),
    /// Become `garua ARGUMENTS`, in a process that ends with its parent
    #[command(hide = true)]
    Child {
        #[arg(long)]
        parent: i32,
        #[arg(long)]
        cgroup: Vec<PathBuf>,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Keep processors and a disk busy
    #[command(hide = true)]
    Load {
        #[arg(long)]
        threads: usize,
        #[arg(long)]
        disk: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub(crate) struct NetworkArguments {
    /// A TOML description, or a round-trip matrix (.csv) with one node a site
    network: PathBuf,
    /// Only these sites of a matrix
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    sites: Vec<String>,
    #[command(flatten)]
    backend: BackendArgument,
}

#[derive(clap::Args)]
pub(crate) struct BackendArgument {
    /// What imposes the network
    #[arg(long, value_enum, default_value_t = BackendName::Emulator)]
    backend: BackendName,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BackendName {
    /// Shapes QUIC, and needs no privileges
    Emulator,
    /// Shapes all traffic, and needs root
    Namespaces,
}

pub(crate) fn run(command: TestbedCommand, settings: &Settings, registry: &Registry) -> Result<(), Failure> {
    match command {
        TestbedCommand::Up { network, dir, allow_path, fresh } => {
            up(&network, settings.require(dir, "dir")?, settings.pick_all(allow_path, "allow_path")?, fresh)
        }
        TestbedCommand::Run { scenario, out, check, backend } => {
            let read_plan = |plan: &Path| read_plan(plan, registry).map_err(Failure::into_message);
            let scenario = Scenario::load(&scenario, &read_plan)?;
            match check {
                true => terminal::print(&format!("scenario {} is valid", scenario.name)),
                false => run_scenario(&scenario, out, backend.get()),
            }
        }
        TestbedCommand::Measure(arguments) => measure::measure(&arguments),
        TestbedCommand::Simulate(arguments) => simulate::simulate(&arguments),
        TestbedCommand::Child { parent, cgroup, arguments } => {
            Err(Failure::running(child::become_garua(parent, &cgroup, &arguments)))
        }
        TestbedCommand::Load { threads, disk } => {
            child::load(threads, disk.as_deref()).map_err(Failure::running)
        }
    }
}

fn up(
    arguments: &NetworkArguments,
    folder: PathBuf,
    mut allowed_paths: Vec<PathBuf>,
    afresh: bool,
) -> Result<(), Failure> {
    let (network, stop) = (arguments.load()?, stop_on_signals()?);
    let here = Path::new(".");
    allowed_paths.extend([
        folder.clone(),
        here.to_owned(),
        here.join(arguments.network.parent().unwrap_or(here)),
        "/dev/null".into(),
    ]);
    let described = network.nodes().len();
    terminal::note(&format!("starting {described} nodes at {} sites", network.sites().len()));
    let options = ClusterOptions { network, backend: arguments.backend.get(), folder, afresh, allowed_paths };
    let mut cluster = match Cluster::start(options, &stop) {
        Err(Error::Interrupted) => return Ok(()),
        started => started?,
    };
    let up: Vec<String> = cluster.nodes_up().iter().map(|node| node.name.clone()).collect();
    let emulation = cluster.emulation();
    let mut banner = format!("{} of {described} nodes are up, on {}.", up.len(), emulation.shaping());
    if arguments.backend.get() == Backend::Namespaces {
        banner += "\nEach node has its own loopback ports. To reach those of its tcp stages:\n\n";
        for name in &up {
            let prefix = emulation.host(name).map_err(Error::from)?.command_prefix.join(" ");
            banner += &format!("  {prefix} COMMAND    # on {name}\n");
        }
    }
    // Nobody need be reading.
    let _ = terminal::print(&banner);
    serve(&mut cluster, &stop)
}

/// Says how to use the cluster, and keeps it until Ctrl-C.
pub(crate) fn serve(cluster: &mut Cluster, stop: &Stop) -> Result<(), Failure> {
    let mut folder = cluster.folder().display().to_string();
    if !folder.chars().all(|sign| sign.is_alphanumeric() || "/._-".contains(sign)) {
        folder = format!("'{}'", folder.replace('\'', r"'\''"));
    }
    let _ = terminal::print(&format!(
        "The API is at {}. In another terminal:\n\n  garua nodes --dir {folder}\n  garua apply PLAN --dir {folder}\n  \
         garua status --dir {folder}\n\nRelative paths in plans start at {}. Ctrl-C stops the cluster.",
        cluster.client().url(),
        cluster.work_folder().display()
    ));
    let watch = || {
        cluster.casualties()?.iter().for_each(|casualty| terminal::note(&format!("warning: {casualty}")));
        Ok(None::<()>)
    };
    // A signal to the whole session may reach the coordinator first.
    stop.wait_for(watch).or_else(|error| if stop.is_requested() { Ok(()) } else { Err(error.into()) })
}

fn run_scenario(scenario: &Scenario, out: Option<PathBuf>, backend: Backend) -> Result<(), Failure> {
    let out = out.unwrap_or_else(|| Path::new("reports").join(&scenario.name));
    let report = scenario.run(&out, backend, &stop_on_signals()?, &mut terminal::note)?;
    let mut lines = Vec::new();
    for verdict in &report.verdicts {
        lines.push(format!(
            "{:<4}  {}: {}",
            if verdict.passed { "ok" } else { "MISS" },
            verdict.expectation,
            verdict.observed
        ));
        lines.extend(verdict.details.iter().map(|detail| format!("        {detail}")));
    }
    lines.push(format!("report: {} and {JSON_FILE}", out.join(HTML_FILE).display()));
    let printed = terminal::print(&lines.join("\n"));
    match report.verdicts.iter().filter(|verdict| !verdict.passed).count() {
        0 => printed,
        misses => Err(Failure::running(format!("{misses} of {} expectations missed", report.verdicts.len()))),
    }
}

/// The testbed puts the sinks' files elsewhere, so only what stands in the way of a source counts.
fn read_plan(path: &Path, registry: &Registry) -> Result<(PlanText, Plan), Failure> {
    let (text, plan) = plan_file::read(path)?;
    let is_source =
        |name: &String| plan.stages.iter().any(|stage| stage.name == *name && stage.role == Role::Source);
    let site = plan_file::SiteFlags::default().or_made_up();
    let obstacles = plan_file::check_here(path, (text.clone(), plan.clone()), registry, 1, &site)?.obstacles;
    match obstacles.iter().find(|obstacle| obstacle.stage.as_ref().is_some_and(is_source)) {
        Some(obstacle) => Err(plan_file::invalid(path, obstacle)),
        None => Ok((text, plan)),
    }
}

/// The first Ctrl-C or SIGTERM asks to stop. The second exits at once, and the children die with this process.
pub(crate) fn stop_on_signals() -> Result<Stop, Failure> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::running)?;
    let mut signals = runtime.block_on(async { StopSignals::catch() })?;
    let stop = Stop::default();
    let requester = stop.clone();
    let listen = move || {
        runtime.block_on(signals.next());
        requester.request();
        runtime.block_on(signals.next());
        std::process::exit(1);
    };
    std::thread::Builder::new().name("signals".to_owned()).spawn(listen).map_err(Failure::running)?;
    Ok(stop)
}

impl NetworkArguments {
    fn load(&self) -> Result<Network, Error> {
        let mut network = Network::load(&self.network)?;
        if !self.sites.is_empty() {
            if !self.network.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
                let fix = "in a description, write matrix = { path = \"FILE.csv\", sites = [...] }";
                return Err(Error::Invalid(format!("--sites picks from a .csv matrix; {fix}")));
            }
            network = Network::from_matrix(RttMatrix::load(&self.network)?.with_sites(&self.sites)?);
        }
        if let Some(gaps) = network.matrix().and_then(RttMatrix::gap_report) {
            terminal::note(&gaps);
        }
        Ok(network)
    }
}

impl BackendArgument {
    fn get(&self) -> Backend {
        match self.backend {
            BackendName::Emulator => Backend::Emulator,
            BackendName::Namespaces => Backend::Namespaces,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) => Self::usage(error),
            _ => Self::running(error),
        }
    }
}
