//! `garua coordinator` and `garua node`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use garua_coordinator::{Coordinator, CoordinatorError, CoordinatorOptions, EtcdOptions, MAX_DRAIN_DEADLINE};
use garua_netem::Tunnel;
use garua_node::{Node, NodeError, NodeOptions};
use garua_plan::Needs;
use garua_record::time::parse_duration;
use garua_stage::Registry;
use garua_transport::{Address, JoinToken, WrapSocket};
use garua_units::parse_size;

use crate::doctor;
use crate::failure::Failure;
use crate::flags::{GpuUse, Variable, Workers};
use crate::plan_file;
use crate::settings::Settings;
use crate::signals::StopSignals;
use crate::uplink::UplinkArguments;

const DEFAULT_ETCD_PREFIX: &str = "/garua";
const MIN_DISK_BUDGET: u64 = 1_000_000;
/// Within the 30 s that Kubernetes allows by default.
const DEFAULT_DRAIN_DEADLINE: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub(crate) struct CoordinatorArguments {
    /// Where it keeps its state, and writes admin.token and join.token
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The UDP address that nodes join at
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<ListenAddress>,
    /// The address of the REST API: plain HTTP on loopback, TLS on any other
    #[arg(long, value_name = "HOST:PORT")]
    api: Option<ListenAddress>,
    #[command(flatten)]
    emulation: Emulation,
    #[command(flatten)]
    sharing: Sharing,
}

#[derive(clap::Args)]
#[command(next_help_heading = "High availability")]
struct Sharing {
    /// Keep the state in this etcd, and take turns with the other coordinators that do
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    etcd: Vec<String>,
    /// What the cluster's keys in etcd begin with [default: /garua]
    #[arg(long, value_name = "PREFIX")]
    etcd_prefix: Option<String>,
    /// The certificate of etcd's CA, for an https URL
    #[arg(long, value_name = "FILE")]
    etcd_ca_file: Option<PathBuf>,
    /// A client certificate to show to etcd
    #[arg(long, value_name = "FILE")]
    etcd_cert_file: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE")]
    etcd_key_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct NodeArguments {
    /// Where it keeps its identity and state
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Its name in the cluster
    #[arg(long)]
    name: Option<String>,
    /// The site that it stands at
    #[arg(long)]
    site: Option<String>,
    /// The UDP address that other nodes reach it at. Without one it only dials out
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<ListenAddress>,
    /// The coordinator's --listen address, or those of several
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    join: Vec<Address>,
    /// A copy of the coordinator's join.token; needed at the first start
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A folder whose files plans may read and write. Relative paths in plans start at the first
    #[arg(long, value_name = "DIR")]
    allow_path: Vec<PathBuf>,
    /// An environment variable that plans may use as a secret
    #[arg(long, value_name = "NAME")]
    allow_env: Vec<String>,
    /// A whole command line that `multilang` stages may run, such as "python3 split.py"
    #[arg(long, value_name = "COMMAND")]
    allow_command: Vec<String>,
    /// A label of this node, for `place`, and of its site, for `each`
    #[arg(long, value_name = "NAME")]
    label: Vec<String>,
    /// A variable of this node's site, which stages with `each` use as ${site.KEY}
    #[arg(long, value_name = "KEY=VALUE")]
    var: Vec<Variable>,
    /// What a core of this node costs, in any unit that all nodes share, for plans that aim at price [default: 0]
    #[arg(long, value_name = "NUMBER")]
    price: Option<f32>,
    /// The most that checkpoints, journals and streams may take of the disk, such as 10GB [default: what is free]
    #[arg(long, value_name = "SIZE")]
    disk_budget: Option<DiskBudget>,
    /// How long it may take to move its work away on SIGTERM or Ctrl-C; 0 stops at once [default: 25s]
    #[arg(long, value_name = "DURATION")]
    drain_deadline: Option<DrainDeadline>,
    #[command(flatten)]
    workers: Workers,
    #[command(flatten)]
    gpu: GpuUse,
    #[command(flatten)]
    emulation: Emulation,
    #[command(flatten)]
    uplink: UplinkArguments,
}

#[derive(clap::Args)]
struct Emulation {
    /// Set by the testbed: sends every packet through its link emulator
    #[arg(long, hide = true)]
    tunnel: Option<Tunnel>,
}

/// An IP address or a host name, and a port.
#[derive(Clone)]
struct ListenAddress(SocketAddr);

/// In bytes.
#[derive(Clone)]
struct DiskBudget(u64);

#[derive(Clone)]
struct DrainDeadline(Duration);

pub(crate) async fn coordinator(
    arguments: CoordinatorArguments,
    settings: &Settings,
    registry: Registry,
) -> Result<(), Failure> {
    let options = CoordinatorOptions {
        data: settings.require(arguments.data, "data")?,
        listen: settings.require(arguments.listen, "listen")?.0,
        api: settings.require(arguments.api, "api")?.0,
        etcd: arguments.sharing.options(settings)?,
        registry,
        wrap_socket: arguments.emulation.wrap_socket(),
    };
    let mut signals = StopSignals::catch()?;
    let coordinator = tokio::select! {
        started = Coordinator::start(options) => started.map_err(|error| match error {
            CoordinatorError::Options(_) => Failure::usage(error),
            _ => Failure::running(error),
        })?,
        () = signals.next() => return Ok(()),
    };
    tracing::info!("nodes join at {}; the API is at {}", coordinator.listen_addr(), coordinator.api_url());
    signals.next().await;
    coordinator.shutdown().await;
    Ok(())
}

pub(crate) async fn node(
    arguments: NodeArguments,
    settings: &Settings,
    registry: Registry,
) -> Result<(), Failure> {
    let mut labels: Vec<String> = settings.pick_all(arguments.label, "label")?;
    let allowance = arguments.gpu.allow(settings)?;
    if !labels.iter().any(|label| label == Needs::GPU_LABEL) && doctor::has_gpu(allowance) {
        labels.push(Needs::GPU_LABEL.to_owned());
    }
    let (advertise, terms) = arguments.uplink.settle(settings)?;
    let options = NodeOptions {
        data: settings.require(arguments.data, "data")?,
        name: settings.require(arguments.name, "name")?,
        site: settings.require(arguments.site, "site")?,
        listen: settings.pick(arguments.listen, "listen")?.map(|address| address.0),
        advertise,
        terms,
        coordinators: settings.require_all(arguments.join, "join")?,
        token: settings.pick(arguments.token_file, "token_file")?.as_deref().map(read_token).transpose()?,
        allowed_paths: settings.pick_all(arguments.allow_path, "allow_path")?,
        grants: garua_stage::Grants {
            variables: settings.pick_all(arguments.allow_env, "allow_env")?,
            commands: settings.pick_all(arguments.allow_command, "allow_command")?,
        },
        labels,
        variables: settings
            .pick_all(arguments.var, "var")?
            .into_iter()
            .map(|Variable(key, value)| (key, value))
            .collect(),
        price: settings.pick(arguments.price, "price")?.unwrap_or(0.0),
        disk_budget: settings.pick(arguments.disk_budget, "disk_budget")?.map(|size| size.0),
        workers: arguments.workers.count(settings)?,
        registry,
        wrap_socket: arguments.emulation.wrap_socket(),
    };
    let deadline =
        settings.pick(arguments.drain_deadline, "drain_deadline")?.map_or(DEFAULT_DRAIN_DEADLINE, |it| it.0);
    let (name, dial_only) = (options.name.clone(), options.listen.is_none());
    let mut signals = StopSignals::catch()?;
    let node = tokio::select! {
        started = Node::start(options) => started.map_err(|error| match error {
            NodeError::Options(_) => Failure::usage(error),
            _ => Failure::running(error),
        })?,
        () = signals.next() => return Ok(()),
    };
    match dial_only {
        true => tracing::info!("node {name} has started, and only dials out"),
        false => tracing::info!("node {name} listens at {}", node.local_addr()),
    }
    let leaving = async {
        signals.next().await;
        tracing::info!("draining before it stops; a second signal stops it at once");
        tokio::select! {
            () = node.leave(deadline) => {}
            () = signals.next() => {}
        }
    };
    let ending = tokio::select! {
        () = leaving => Ok(()),
        error = node.expelled() => Err(Failure::running(error)),
    };
    node.shutdown().await;
    ending
}

pub(crate) fn read_token(path: &Path) -> Result<JoinToken, Failure> {
    read_text(path)?.parse().map_err(|error| Failure::usage(format!("{}: {error}", path.display())))
}

fn read_text(path: &Path) -> Result<String, Failure> {
    Ok(String::from_utf8_lossy(&plan_file::read_bounded(path)?).into_owned())
}

impl Sharing {
    fn options(self, settings: &Settings) -> Result<Option<EtcdOptions>, Failure> {
        let read =
            |flag: Option<PathBuf>, key| settings.pick(flag, key)?.as_deref().map(read_text).transpose();
        let urls = settings.pick_all(self.etcd, "etcd")?;
        let prefix = settings.pick(self.etcd_prefix, "etcd_prefix")?;
        let ca_pem = read(self.etcd_ca_file, "etcd_ca_file")?;
        let client_pem = match (
            read(self.etcd_cert_file, "etcd_cert_file")?,
            read(self.etcd_key_file, "etcd_key_file")?,
        ) {
            (Some(certificate), Some(key)) => Some(format!("{certificate}\n{key}")),
            (None, None) => None,
            _ => return Err(Failure::usage("--etcd-cert-file and --etcd-key-file go together; give both")),
        };
        if urls.is_empty() {
            return match prefix.or(ca_pem).or(client_pem) {
                Some(_) => Err(Failure::usage("the other --etcd-* settings need --etcd, with etcd's URL")),
                None => Ok(None),
            };
        }
        let prefix = prefix.unwrap_or_else(|| DEFAULT_ETCD_PREFIX.to_owned());
        Ok(Some(EtcdOptions { urls, prefix, ca_pem, client_pem }))
    }
}

impl Emulation {
    fn wrap_socket(self) -> Option<WrapSocket> {
        self.tunnel.map(|tunnel| Arc::new(move |socket| tunnel.wrap(socket)) as WrapSocket)
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    /// A name with both kinds of address gives its IPv4 one, so that `localhost` means the same everywhere.
    fn from_str(text: &str) -> Result<Self, String> {
        let found = text
            .to_socket_addrs()
            .map_err(|error| format!("{text:?} is no HOST:PORT that resolves: {error}"))?;
        found.min_by_key(SocketAddr::is_ipv6).map(Self).ok_or_else(|| format!("{text:?} has no address"))
    }
}

impl FromStr for DiskBudget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse().or_else(|_| parse_size(text))? {
            bytes @ MIN_DISK_BUDGET.. => Ok(Self(bytes)),
            _ => Err(format!("{text:?} is too little; give at least 1MB")),
        }
    }
}

impl FromStr for DrainDeadline {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Duration::from_micros(parse_duration(text)?.unsigned_abs()) {
            within if within <= MAX_DRAIN_DEADLINE => Ok(Self(within)),
            _ => Err(format!("{text:?} is over the limit of {}h", MAX_DRAIN_DEADLINE.as_secs() / 3600)),
        }
    }
}
