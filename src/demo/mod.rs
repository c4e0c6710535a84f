//! `garua demo`: a plan on three continents, and a move while it runs. Every figure in it is measured.

use std::path::Path;
use std::time::{Duration, Instant};

use garua_coordinator::api::{self, OperationState, PlanState};
use garua_netem::units::parse_duration;
use garua_netem::{Backend, Network};
use garua_plan::{Plan, PlanText};
use garua_testbed::quantities::{bytes, milliseconds};
use garua_testbed::{Cluster, ClusterOptions, Comparison, Error, Order, Recording, Rehearsal, Span, Stop};

use crate::failure::Failure;
use crate::terminal::{self, grouped};
use crate::testbed;

const NETWORK: &str = include_str!("network.toml");
const PLAN: &str = include_str!("plan.toml");
const SOURCE: &str = "readings";
const WINDOW: &str = "stats";
const SINK: &str = "out";
const TARGET: &str = "milan";

/// The source has a minute of readings, which must outlast both watches and the move.
const MAX_WATCH: Duration = Duration::from_secs(20);
const TIMEOUT: Duration = Duration::from_secs(120);
const RESULTS_SHOWN: usize = 4;

#[derive(clap::Args)]
pub(crate) struct DemoArguments {
    /// Leave the cluster up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// How long to watch the plan before the move, and again after it
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = parse_watch)]
    watch: Duration,
}

struct Demo {
    cluster: Cluster,
    plan: Rehearsal,
    stop: Stop,
}

struct Figures {
    median_latency_ms: f64,
    wan_bytes_per_s: f64,
}

pub(crate) fn run(arguments: &DemoArguments) -> Result<(), Failure> {
    let stop = testbed::stop_on_signals()?;
    let folder = tempfile::Builder::new().prefix("garua-demo-").tempdir();
    let folder =
        folder.map_err(|cause| Failure::running(format!("cannot make a temporary folder: {cause}")))?;
    let mut demo = Demo::start(folder.path(), stop)?;
    demo.apply()?;
    let before = demo.watch(arguments.watch)?;
    demo.move_window()?;
    let after = demo.watch(arguments.watch)?;
    let row =
        |name: &str, figure: fn(&Figures) -> String| vec![name.to_owned(), figure(&before), figure(&after)];
    let rows = [
        row("median latency", |figures| milliseconds(figures.median_latency_ms)),
        row("WAN traffic", |figures| bytes(figures.wan_bytes_per_s) + "/s"),
    ];
    terminal::print(&format!(
        "\nWhat the move changed:\n{}",
        indented(&terminal::table(&["", "before", "after"], &rows))
    ))?;
    demo.check()?;
    if arguments.keep {
        terminal::print("\nThe cluster stays up.")?;
        return testbed::serve(&mut demo.cluster, &demo.stop);
    }
    terminal::print("\nTo try plans of your own on this cluster: garua demo --keep")
}

impl Demo {
    fn start(folder: &Path, stop: Stop) -> Result<Self, Failure> {
        let network = Network::from_toml(NETWORK, "network.toml").map_err(Error::from)?;
        let sites = network.sites();
        let pairs = (0..sites.len()).flat_map(|a| (a + 1..sites.len()).map(move |b| (a, b)));
        let rows = pairs.map(|(a, b)| {
            let round_trip = milliseconds(network.round_trip(a, b).unwrap_or_default().as_secs_f64() * 1e3);
            vec![format!("{} - {}", sites[a].name, sites[b].name), round_trip]
        });
        let links = indented(&terminal::table(&["link", "round trip"], &Vec::from_iter(rows)));
        terminal::print(&format!(
            "Starting a coordinator and three nodes, as processes on an emulated WAN:\n{links}"
        ))?;

        let text = PlanText::toml(PLAN);
        let plan = Rehearsal::new(&text, Plan::parse(&text, None).map_err(Failure::running)?, folder)?;
        let allowed_paths = vec![folder.to_owned(), ".".into()];
        let options = ClusterOptions {
            network,
            backend: Backend::Emulator,
            folder: folder.to_owned(),
            afresh: false,
            allowed_paths,
        };
        Ok(Self { cluster: Cluster::start(options, &stop)?, plan, stop })
    }

    fn apply(&self) -> Result<(), Failure> {
        terminal::print(
            "\nA factory in Milan has 40 sensors, which give 2,000 readings a second. A window sums up each\n\
             sensor's second, for an office in Virginia. The window starts in a bad place:",
        )?;
        let text = self.plan.for_cluster(&self.cluster.work_folder());
        let applied = self.cluster.client().apply(&self.plan.plan.name, &text).map_err(Error::from)?;
        self.show_placement(&applied)
    }

    fn show_placement(&self, plan: &api::Plan) -> Result<(), Failure> {
        let places = plan.instances.iter().map(|instance| format!("{} on {}", instance.stage, instance.node));
        terminal::print(&indented(&Vec::from_iter(places).join("  ->  ")))
    }

    /// Shows results as they come, and measures for `time`, or until some have come.
    fn watch(&mut self, time: Duration) -> Result<Figures, Failure> {
        // Results that are on their way tell of the time before.
        let mut seen = self.results().len();
        seen = self.next_results(seen)?.len();
        let mut recording = Recording::new(self.cluster.emulation().traffic().map_err(Error::from)?);
        let started = Instant::now();
        recording.add_plan(0.0, self.status()?);
        terminal::print("\nLive results, one of each second's 40:")?;
        for shown in 0.. {
            let results = self.next_results(seen)?;
            if shown < RESULTS_SHOWN {
                terminal::print(&indented(&result_words(&results[seen])))?;
            }
            seen = results.len();
            if started.elapsed() + Duration::from_millis(500) >= time {
                break;
            }
        }
        let span = Span { since_s: 0.0, until_s: started.elapsed().as_secs_f64() };
        recording.add_traffic(span.until_s, &self.cluster.emulation().traffic().map_err(Error::from)?);
        // The first status may have counted the only results that came meanwhile.
        let latency = self.wait_for(|| {
            recording.add_plan(span.until_s, self.status()?);
            Ok(recording.latencies_of(&self.plan.plan.name, SINK, span).quantile(0.5))
        })?;
        let figures = Figures {
            median_latency_ms: latency as f64 / 1e3,
            wan_bytes_per_s: recording.wan_bytes(span) / span.seconds(),
        };
        terminal::print(&format!(
            "A result is in Virginia {} after its second ends. The WAN carries {}/s.",
            milliseconds(figures.median_latency_ms),
            bytes(figures.wan_bytes_per_s)
        ))?;
        Ok(figures)
    }

    fn move_window(&self) -> Result<(), Failure> {
        let (client, name) = (self.cluster.client(), &self.plan.plan.name);
        terminal::print(&format!(
            "\nMoving the window to its sensors while it runs:\n  garua migrate {name} {WINDOW} --to {TARGET}"
        ))?;
        let id = client.migrate(name, WINDOW, 0, TARGET).map_err(Error::from)?.id;
        let done = self
            .wait_for(|| Ok(Some(client.operation(id)?).filter(|operation| operation.state.has_ended())))?;
        if done.state != OperationState::Done {
            return Err(Failure::running(format!("the move failed: {}", done.error.unwrap_or_default())));
        }
        let (size, pause) =
            (bytes(done.state_bytes.unwrap_or(0) as f64), milliseconds(done.pause_ms.unwrap_or(0.0)));
        terminal::print(&format!("It took {size} of state along, and paused for {pause}."))?;
        self.show_placement(&self.status()?)
    }

    fn check(&self) -> Result<(), Failure> {
        terminal::print(
            "\nRunning the remaining readings at full speed, and then the same plan in one process.",
        )?;
        let (name, work) = (&self.plan.plan.name, self.cluster.work_folder());
        self.cluster.client().set_rate(name, SOURCE, None).map_err(Error::from)?;
        let finished = self.wait_for(|| Ok(Some(self.status()?).filter(|plan| plan.state.has_ended())))?;
        self.plan.run_reference(&work, TIMEOUT, &self.stop)?;
        let files = self.plan.reference(&work, SINK).zip(self.plan.output(&work, SINK)).unwrap_or_default();
        let comparison = Comparison::of(&files.0, &files.1, &Order::PerKey(vec!["sensor".to_owned()]))?;
        let read: u64 = finished
            .instances
            .iter()
            .filter(|instance| instance.stage == SOURCE)
            .map(|source| source.records_in)
            .sum();
        let counted: u64 = self.results().iter().filter_map(|result| result["readings"].as_u64()).sum();
        terminal::print(&indented(&format!(
            "{} readings were made, and the results count {}.\nThe two outputs, compared one by one: {}.",
            grouped(read),
            grouped(counted),
            comparison.summary()
        )))?;
        if read != counted || !comparison.is_exact() {
            return Err(Failure::running(format!(
                "the output is wrong\n{}",
                comparison.examples().join("\n")
            )));
        }
        terminal::print("Nothing was lost or repeated.")
    }

    fn status(&self) -> Result<api::Plan, Error> {
        let plan = self.cluster.client().plan_with_histograms(&self.plan.plan.name)?;
        match plan.state {
            PlanState::Failed => {
                Err(Error::Failed(format!("the plan failed: {}", plan.reason.unwrap_or_default())))
            }
            _ => Ok(plan),
        }
    }

    /// All that the sink has written. A line that is half written is no JSON.
    fn results(&self) -> Vec<serde_json::Value> {
        let file = self.plan.output(&self.cluster.work_folder(), SINK).unwrap_or_default();
        std::fs::read_to_string(file)
            .unwrap_or_default()
            .lines()
            .map_while(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// All the results, once there are more than `seen`.
    fn next_results(&self, seen: usize) -> Result<Vec<serde_json::Value>, Error> {
        self.wait_for(|| {
            // The list of plans is the coordinator's own knowledge, so asking for it adds no WAN traffic.
            let ended = self.cluster.client().plans()?.into_iter().find(|plan| plan.state.has_ended());
            if let Some(plan) = ended {
                return Err(Error::Failed(format!(
                    "the plan has {} early. {}",
                    plan.state,
                    plan.reason.unwrap_or_default()
                )));
            }
            Ok(Some(self.results()).filter(|results| results.len() > seen))
        })
    }

    fn wait_for<T>(&self, mut poll: impl FnMut() -> Result<Option<T>, Error>) -> Result<T, Error> {
        let started = Instant::now();
        self.stop.wait_for(|| match started.elapsed() > TIMEOUT {
            true => Err(Error::Failed(format!("the cluster has made no progress for {TIMEOUT:?}"))),
            false => poll(),
        })
    }
}

fn result_words(result: &serde_json::Value) -> String {
    let time = result["window_start"].as_str().and_then(|time| time.get(11..19)).unwrap_or_default();
    let [sensor, readings, mean, peak] = ["sensor", "readings", "mean", "peak"].map(|field| &result[field]);
    format!("{time}  sensor {sensor}: {readings} readings, mean {mean} °C, peak {peak} °C")
}

fn indented(text: &str) -> String {
    Vec::from_iter(text.lines().map(|line| format!("  {line}"))).join("\n")
}

fn parse_watch(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|time| *time <= MAX_WATCH)
        .ok_or_else(|| format!("the limit is {MAX_WATCH:?}"))
}
