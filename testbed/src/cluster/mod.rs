//! A coordinator and nodes, as processes of this executable on an emulated network.

mod cgroups;
mod coordinator;
mod folder;
pub(crate) mod process;

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use garua_coordinator::api::NodeStatus;
use garua_coordinator::client::Client;
use garua_netem::{Backend, COORDINATOR, Emulation, Network, Node};
use rustix::process::Signal;

use crate::error::{Error, Result};
use crate::stop::{POLL, Stop};
use cgroups::Cgroups;
use coordinator::Coordinator;
pub(crate) use coordinator::Presence;
use folder::{ALL_PARTS, Folder, OWN_PARTS};
use process::{Arguments, Process};

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// From SIGTERM to SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// Beyond a round trip, how long a killed node's last report may still be on its way.
const LAST_REPORT_DELAY: Duration = Duration::from_millis(300);
const MAX_WORKERS: f64 = 255.0;

pub struct ClusterOptions {
    pub network: Network,
    pub backend: Backend,
    pub folder: PathBuf,
    /// Forget the identities, plans and logs of an earlier cluster in the folder.
    pub afresh: bool,
    /// What plans may touch, beside the work folder.
    pub allowed_paths: Vec<PathBuf>,
}

/// Dropping it stops every process. They also end with the thread that made it, which it cannot leave.
pub struct Cluster {
    // The fields are dropped in this order: processes before what they run in.
    members: BTreeMap<String, Member>,
    coordinator: Coordinator,
    emulation: Emulation,
    cgroups: Cgroups,
    folder: Folder,
    client: Client,
    allowed_paths: Vec<PathBuf>,
}

struct Member {
    node: Node,
    cgroups: Vec<PathBuf>,
    process: Option<Process>,
    load: Option<Process>,
    /// While it starts: from when on a report must be from its new process.
    awaited_since: Option<Instant>,
    /// Where it listened at first, and does again after a restart.
    address: Option<SocketAddr>,
    /// Keeps its port from others while it is dead.
    held_port: Option<UdpSocket>,
}

impl Cluster {
    /// Returns once the nodes are up, and `admin.token` and `api.url` are in the folder.
    pub fn start(options: ClusterOptions, stop: &Stop) -> Result<Self> {
        options.backend.check(&options.network)?;
        let folder = Folder::claim(&options.folder, if options.afresh { OWN_PARTS } else { &[] }, || ())?;
        Self::start_in(folder, options, stop)
    }

    /// Starts afresh, and with an empty work folder too. `on_lock` is called as soon as the folder is this cluster's.
    pub(crate) fn start_without_files(
        options: ClusterOptions,
        on_lock: impl FnOnce(),
        stop: &Stop,
    ) -> Result<Self> {
        options.backend.check(&options.network)?;
        Self::start_in(Folder::claim(&options.folder, ALL_PARTS, on_lock)?, options, stop)
    }

    fn start_in(folder: Folder, options: ClusterOptions, stop: &Stop) -> Result<Self> {
        let ClusterOptions { network, backend, allowed_paths, .. } = options;
        let real = |path: &PathBuf| {
            let invalid =
                |cause| Error::Invalid(format!("cannot allow the folder {}: {cause}", path.display()));
            path.canonicalize().map_err(invalid)
        };
        folder.check_fits(&network)?;
        let allowed_paths = [folder.work()].iter().chain(&allowed_paths).map(real).collect::<Result<_>>()?;
        // Before any other process starts, which might keep this one from sharing out its cgroup.
        let mut cgroups = Cgroups::default();
        let members =
            network.nodes().iter().map(|node| (node.name.clone(), Member::new(node, &mut cgroups, &folder)));
        let members = members.collect();
        let mut emulation = Emulation::start(network, backend)?;

        let host = emulation.host(COORDINATOR)?;
        let mut coordinator = Coordinator::unstarted(host);
        coordinator.start(host, &folder)?;
        let token = stop.wait_for(|| {
            Ok(coordinator.has_started(&folder)?.then(|| folder.coordinator_file("admin.token")).flatten())
        })?;
        let api = emulation.expose(COORDINATOR, coordinator.api.port())?;
        let client = Client::new(&format!("http://{api}"), &token, None)?;

        let mut cluster = Self { members, coordinator, emulation, cgroups, folder, client, allowed_paths };
        let names: Vec<String> = cluster.members.keys().cloned().collect();
        names.iter().try_for_each(|name| cluster.start_node(name, Duration::ZERO))?;
        let (reachable, cut_off): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| cluster.round_trip(name).is_some());
        if !cut_off.is_empty() {
            tracing::warn!(
                "these nodes have no way to the coordinator, and stay out: {}",
                cut_off.join(", ")
            );
        }
        stop.wait_for(|| Ok(cluster.have_started(&reachable)?.then_some(())))?;
        cluster.folder.publish(&token, cluster.client.url())?;
        Ok(cluster)
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// `None` while the coordinator is dead or frozen, when a request would fail or hang.
    pub(crate) fn answering_client(&self) -> Option<&Client> {
        self.coordinator.presence.stay().map(|_| &self.client)
    }

    pub(crate) fn presence(&self) -> Presence {
        self.coordinator.presence.clone()
    }

    pub fn emulation(&mut self) -> &mut Emulation {
        &mut self.emulation
    }

    /// Where the relative paths of plans start.
    pub fn work_folder(&self) -> PathBuf {
        self.folder.work()
    }

    pub fn folder(&self) -> &Path {
        &self.folder.path
    }

    /// The nodes that have started and reached the coordinator.
    pub fn nodes_up(&self) -> Vec<&Node> {
        let up = self.members.values().filter(|each| each.process.is_some() && each.awaited_since.is_none());
        up.map(|member| &member.node).collect()
    }

    pub(crate) fn is_dead(&self, name: &str) -> bool {
        self.members.get(name).is_some_and(|member| member.process.is_none())
    }

    /// Of each node that runs.
    pub(crate) fn resident_bytes(&self) -> impl Iterator<Item = (&String, u64)> {
        self.members
            .iter()
            .filter_map(|(name, member)| Some((name, member.process.as_ref()?.resident_bytes()?)))
    }

    /// Says once of each process that has ended by itself what became of it. The coordinator's end is an error.
    pub fn casualties(&mut self) -> Result<Vec<String>> {
        if let Some(ending) = self.coordinator.process.as_mut().and_then(Process::ending) {
            return Err(Error::Failed(format!("the coordinator {ending}")));
        }
        let mut casualties = Vec::new();
        for (name, member) in &mut self.members {
            for (what, process) in [("node", &mut member.process), ("the load on", &mut member.load)] {
                if let Some(ending) = process.as_mut().and_then(Process::ending) {
                    casualties.push(format!("{what} {name} {ending}"));
                    *process = None;
                }
            }
        }
        Ok(casualties)
    }

    /// Starts it; [`Self::have_started`] tells when it is up.
    pub(crate) fn add(&mut self, node: &Node) -> Result<()> {
        self.emulation.add_node(node.clone())?;
        self.members.insert(node.name.clone(), Member::new(node, &mut self.cgroups, &self.folder));
        self.start_node(&node.name, Duration::ZERO)
    }

    pub fn kill(&mut self, name: &str) -> Result<()> {
        let member = self.member(name)?;
        if member.process.take().is_some() {
            // In a namespace of its own, nobody else could take the port.
            let shared = member.address.filter(|address| address.ip().is_loopback());
            member.held_port = shared.and_then(|address| UdpSocket::bind(address).ok());
        }
        Ok(())
    }

    /// Kills it if it runs, and starts it again as the same node; [`Self::have_started`] tells when it is up.
    pub fn restart(&mut self, name: &str) -> Result<()> {
        self.kill(name)?;
        self.start_node(name, self.round_trip(name).unwrap_or_default() + LAST_REPORT_DELAY)
    }

    pub(crate) fn kill_coordinator(&mut self) {
        self.coordinator.kill();
    }

    /// Kills it if it runs; [`Self::coordinator_has_started`] tells when it serves again.
    pub(crate) fn restart_coordinator(&mut self) -> Result<()> {
        self.coordinator.start(self.emulation.host(COORDINATOR)?, &self.folder)
    }

    pub(crate) fn coordinator_has_started(&mut self) -> Result<bool> {
        self.coordinator.has_started(&self.folder)
    }

    pub(crate) fn set_coordinator_frozen(&mut self, frozen: bool) -> Result<()> {
        self.coordinator.set_frozen(frozen)
    }

    pub(crate) fn set_frozen(&mut self, name: &str, frozen: bool) -> Result<()> {
        let process = self.member(name)?.process.as_mut().ok_or_else(|| not_running(name))?;
        process.signal(if frozen { Signal::STOP } else { Signal::CONT });
        Ok(())
    }

    /// Replaces the outside load on a node, which shares the node's cgroups and disk.
    pub(crate) fn load(&mut self, name: &str, cpu_threads: usize, disk: bool) -> Result<()> {
        let arguments = Arguments::new(["testbed", "load"])
            .with("threads", [cpu_threads.to_string()])
            .with("disk", disk.then(|| self.folder.node(name)));
        let log = self.folder.log(&format!("{name}@load"));
        let member = self.member(name)?;
        member.load = Some(Process::start(None, &member.cgroups, arguments, &log)?);
        Ok(())
    }

    pub(crate) fn unload(&mut self, name: &str) -> Result<()> {
        self.member(name).map(|member| member.load = None)
    }

    /// Whether the coordinator has heard from the latest processes of these nodes, where it can. It is an error if one has
    /// ended or takes too long.
    pub fn have_started(&mut self, names: &[String]) -> Result<bool> {
        let asked_at = Instant::now();
        let listed = self.client.nodes();
        let listed = listed.map_err(|error| self.casualties().err().unwrap_or(error.into()))?;
        let mut all = true;
        for name in names {
            let is_cut_off = self.round_trip(name).is_none();
            let member = self.member(name)?;
            let Some(since) = member.awaited_since.filter(|_| !is_cut_off) else { continue };
            let waited_s = asked_at.saturating_duration_since(since).as_secs_f64();
            let heard = listed.iter().find(|node| {
                node.name == *name
                    && node.status == NodeStatus::Up
                    && node.last_report_age_s.is_some_and(|age| age < waited_s)
            });
            check_starting(
                &format!("node {name}"),
                member.process.as_mut().ok_or_else(|| not_running(name))?,
                since,
            )?;
            if let Some(node) = heard {
                member.address = node.address.as_ref().and_then(|address| address.parse().ok());
                member.awaited_since = None;
            }
            all &= heard.is_some();
        }
        Ok(all)
    }

    fn start_node(&mut self, name: &str, stale_reports_for: Duration) -> Result<()> {
        let (network, host) = (self.emulation.network(), self.emulation.host(name)?);
        let member = self.members.get_mut(name).ok_or_else(|| not_running(name))?;
        let listens = network.sites()[network.site_of(name)?].nat.is_none();
        let Node { site, labels, vars, cpu_cores, disk_bytes, price, gpu, .. } = &member.node;
        let arguments = Arguments::new(["node"])
            .with("data", [self.folder.node(name)])
            .with("name", [name])
            .with("site", [site])
            .with(
                "listen",
                listens.then(|| member.address.unwrap_or(SocketAddr::new(host.ip, 0)).to_string()),
            )
            .with("join", [self.coordinator.listen.to_string()])
            .with("token-file", [self.folder.coordinator().join("join.token")])
            .with("allow-path", &self.allowed_paths)
            .with("label", labels)
            .with("metered", member.node.is_metered.then_some("true"))
            .with("price", price.map(|price| price.to_string()))
            .with("gpu", [gpu.as_deref().unwrap_or("none")])
            .with("var", vars.iter().map(|(key, value)| format!("{key}={value}")))
            .with("workers", cpu_cores.map(|cores| cores.ceil().min(MAX_WORKERS).to_string()))
            .with("disk-budget", disk_bytes.map(|bytes| bytes.to_string()))
            .with("tunnel", host.tunnel.iter().map(ToString::to_string));
        member.held_port = None;
        member.awaited_since = Some(Instant::now() + stale_reports_for);
        let mut process = Process::start(Some(host), &member.cgroups, arguments, &self.folder.log(name))?;
        process.memory_limit_bytes =
            member.node.memory_bytes.filter(|_| cgroups::limit_memory(&member.cgroups));
        member.process = Some(process);
        Ok(())
    }

    /// Between a node and the coordinator.
    fn round_trip(&self, name: &str) -> Option<Duration> {
        let network = self.emulation.network();
        network.round_trip(network.site_of(name).ok()?, network.site_of(COORDINATOR).ok()?)
    }

    fn member(&mut self, name: &str) -> Result<&mut Member> {
        self.members.get_mut(name).ok_or_else(|| not_running(name))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.folder.withdraw_address();
        let nodes = self.members.values_mut().filter_map(|member| member.process.as_mut());
        let mut processes: Vec<&mut Process> = self.coordinator.process.iter_mut().chain(nodes).collect();
        for process in &mut processes {
            process.signal(Signal::TERM);
            process.signal(Signal::CONT);
        }
        let asked_at = Instant::now();
        while asked_at.elapsed() < STOP_GRACE
            && processes.iter_mut().any(|process| process.exit_status().is_none())
        {
            std::thread::sleep(POLL);
        }
    }
}

impl Member {
    fn new(node: &Node, cgroups: &mut Cgroups, folder: &Folder) -> Self {
        let (node, cgroups) = (node.clone(), cgroups.confine(node, &folder.work()));
        Self { node, cgroups, process: None, load: None, awaited_since: None, address: None, held_port: None }
    }
}

fn check_starting(who: &str, process: &mut Process, since: Instant) -> Result<()> {
    match process.ending() {
        Some(ending) => Err(Error::Failed(format!("{who} {ending}"))),
        None if since.elapsed() > START_TIMEOUT => {
            Err(Error::Failed(format!("{who} is not up after {START_TIMEOUT:?}; {}", process.log_end())))
        }
        None => Ok(()),
    }
}

fn not_running(name: &str) -> Error {
    Error::Failed(format!("node {name} is not running"))
}
