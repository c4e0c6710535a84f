//! `garua demo`: sensors and a camera on three continents, a bad few minutes, and nothing lost. Every figure in it is measured.

mod scene;
mod story;
mod tally;

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use garua_coordinator::api::{self, NewSignInLink, PlanState};
use garua_netem::{Backend, Network};
use garua_plan::PlanText;
use garua_testbed::{Cluster, ClusterOptions, Error, Stop};
use garua_units::parse_duration;

use crate::failure::Failure;
use crate::{terminal, testbed};

const FACTORIES: &str = "factories";
const FACTORIES_PLAN: &str = include_str!("factories.toml");
const HARBOUR: &str = "harbour";
const HARBOUR_PLAN: &str = include_str!("harbour.toml");

const MAX_WATCH: Duration = Duration::from_secs(600);
const TIMEOUT: Duration = Duration::from_secs(120);
/// A fresh status is asked of the nodes, over the WAN.
const POLL: Duration = Duration::from_millis(200);
const LINK_LIFETIME: &str = "24h";
const LINK_USES: u32 = 100;

#[derive(clap::Args)]
pub(crate) struct DemoArguments {
    /// Leave the cluster up afterwards, until Ctrl-C. At a terminal it stays up anyway
    #[arg(long)]
    keep: bool,
    /// How long to watch between the steps of the story
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_watch)]
    watch: Duration,
}

struct Demo {
    cluster: Cluster,
    stop: Stop,
    watch: Duration,
}

pub(crate) fn run(arguments: &DemoArguments) -> Result<(), Failure> {
    let stop = testbed::stop_on_signals()?;
    let folder = tempfile::Builder::new().prefix("garua-demo-").tempdir();
    let folder =
        folder.map_err(|cause| Failure::running(format!("cannot make a temporary folder: {cause}")))?;
    terminal::print("Starting a coordinator and six nodes, as processes on an emulated WAN.")?;
    let mut demo = Demo::start(folder.path(), stop, arguments.watch)?;
    let link = demo.sign_in_link()?;
    terminal::print(&format!(
        "\nWatch it in the console. This link signs you in:\n\n  {link}\n\n\
         The running count is under Plans, factories, Records, at the stage tally."
    ))?;
    demo.tell_story()?;
    demo.check()?;
    if !arguments.keep && !std::io::stdout().is_terminal() {
        return terminal::print("\nTo try plans of your own on this cluster: garua demo --keep");
    }
    for plan in [FACTORIES, HARBOUR] {
        demo.cluster.client().resume(plan).map_err(Error::from)?;
    }
    terminal::print(&format!("\nThe cluster stays up, and its plans go on: {link}"))?;
    testbed::serve(&mut demo.cluster, &demo.stop)
}

impl Demo {
    fn start(folder: &Path, stop: Stop, watch: Duration) -> Result<Self, Failure> {
        let options = ClusterOptions {
            network: Network::from_toml(include_str!("network.toml"), "network.toml").map_err(Error::from)?,
            backend: Backend::Emulator,
            folder: folder.to_owned(),
            afresh: false,
            allowed_paths: vec![".".into()],
        };
        let cluster = Cluster::start(options, &stop)?;
        let film = cluster.work_folder().join("harbour.y4m");
        scene::write(&film)
            .map_err(|cause| Failure::running(format!("cannot write {}: {cause}", film.display())))?;
        for (name, text) in [(FACTORIES, FACTORIES_PLAN), (HARBOUR, HARBOUR_PLAN)] {
            cluster.client().apply(name, &PlanText::toml(text)).map_err(Error::from)?;
        }
        Ok(Self { cluster, stop, watch })
    }

    fn sign_in_link(&self) -> Result<String, Error> {
        let request = NewSignInLink { lifetime: Some(LINK_LIFETIME.to_owned()), uses: Some(LINK_USES) };
        Ok(self.cluster.client().sign_in_link(&request)?)
    }

    fn status(&self, plan: &str) -> Result<api::Plan, Error> {
        let status = self.cluster.client().plan(plan)?;
        match status.state {
            PlanState::Failed => {
                Err(Error::Failed(format!("{plan} failed: {}", status.reason.unwrap_or_default())))
            }
            _ => Ok(status),
        }
    }

    fn wait_for<T>(
        &self,
        what: &str,
        mut poll: impl FnMut() -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let started = Instant::now();
        self.stop.wait_for(|| match poll()? {
            None if started.elapsed() > TIMEOUT => {
                Err(Error::Failed(format!("gave up waiting for {what} after {TIMEOUT:?}")))
            }
            None => self.linger(POLL).map(|()| None),
            found => Ok(found),
        })
    }

    fn linger(&self, time: Duration) -> Result<(), Error> {
        let started = Instant::now();
        self.stop.wait_for(|| Ok((started.elapsed() >= time).then_some(())))
    }
}

fn say(text: &str) -> Result<(), Failure> {
    terminal::print(&format!("  {text}"))
}

fn parse_watch(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|time| *time <= MAX_WATCH)
        .ok_or_else(|| format!("the limit is {MAX_WATCH:?}"))
}
