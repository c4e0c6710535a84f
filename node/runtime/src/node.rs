//! Starting and stopping a member of a cluster.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use garua_stage::{Grants, Host, Registry};
use garua_streams::{Exchange, Streams};
use garua_transport::{
    Address, COORDINATOR, Identity, JoinToken, Transport, TransportError, TransportOptions, WrapSocket, join,
    validate_name,
};
use tokio::task::JoinSet;

use crate::exchange::{MemberWire, keep_searching};
use crate::inbox::MemberInbox;
use crate::member::Member;
use crate::ownership::{FolderOwner, NODE_STORE};
use crate::protocol::{Favour, NodeInfo, Terms};
use crate::revocations::Revocations;
use crate::scouting::Scouting;
use crate::store::Store;
use crate::uplink::Uplink;
use crate::workers::Workers;
use crate::{connections, leaving, local_status, monitor, reporter, scouting, steering, uplink};

const JOIN_RETRY: Duration = Duration::from_secs(1);
/// How long its runs wait for the coordinator's word that this node is no copy, before they start without it.
const ACCEPTANCE_WAIT: Duration = Duration::from_secs(1);
const FREE_SPACE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_COORDINATORS: usize = 16;
const MAX_PRICE: f32 = 1e9;

/// The most labels, and the most variables, of a node; and the longest of each.
const MAX_TAGS: usize = 256;
const MAX_TAG_BYTES: usize = 1024;

pub struct NodeOptions {
    /// Its identity and its store.
    pub data: PathBuf,
    pub name: String,
    pub site: String,
    /// `None` for a node that only dials out.
    pub listen: Option<SocketAddr>,
    /// Where others reach that, if not at the same address.
    pub advertise: Option<Address>,
    pub terms: Terms,
    /// Where coordinators of the cluster listen. It follows whichever is active.
    pub coordinators: Vec<Address>,
    /// Needed only at the first start.
    pub token: Option<JoinToken>,
    pub allowed_paths: Vec<PathBuf>,
    pub grants: Grants,
    pub labels: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// What a core of it costs, for plans that aim at price.
    pub price: f32,
    /// The most bytes of checkpoints, journals and streams. With `None` only the file system limits them.
    pub disk_budget: Option<u64>,
    /// How many threads run instances.
    pub workers: usize,
    pub registry: Registry,
    /// Puts a link emulator under QUIC.
    pub wrap_socket: Option<WrapSocket>,
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    /// The options are wrong in themselves.
    #[error("{0}")]
    Options(String),
    #[error("cannot use the data folder {}: {cause}", folder.display())]
    Data { folder: PathBuf, cause: String },
    #[error("cannot start worker threads: {0}")]
    Workers(std::io::Error),
    #[error(transparent)]
    Transport(#[from] TransportError),
}

pub struct Node {
    member: Arc<Member>,
    tasks: JoinSet<()>,
}

impl Node {
    /// Starts the node on the current tokio runtime. At its first start it waits for the coordinator to admit
    /// it; later it starts whether or not the coordinator is there.
    pub async fn start(options: NodeOptions) -> Result<Self, NodeError> {
        validate(&options).map_err(NodeError::Options)?;
        let mut host = Host::restricted(&options.allowed_paths).map_err(NodeError::Options)?;
        host.grants = options.grants.clone();
        Identity::check(&options.data)?;
        let folder = options.data.clone();
        let unusable = |cause| NodeError::Data { folder: folder.clone(), cause };
        FolderOwner::Node.may_use(&folder).map_err(unusable)?;
        Streams::check_format(&folder.join("streams")).map_err(unusable)?;
        Streams::check_format(&folder.join("outboxes")).map_err(unusable)?;
        let store = Store::open(&folder.join(NODE_STORE), options.disk_budget)
            .map_err(|error| unusable(error.to_string()))?;
        let streams = Streams::open(&folder.join("streams"), store.clone()).map_err(unusable)?;
        let wire = MemberWire::default();
        let exchange = Exchange::open(&folder.join("outboxes"), store.clone(), Box::new(wire.clone()))
            .map_err(unusable)?;
        streams.exchange.get_or_init(|| exchange.clone());
        host.streams = Some(streams.clone());
        let identity = identity(&options).await?.started_in(&options.data)?;
        let uplink =
            Uplink::new(&folder, options.coordinators.clone(), identity.clone(), options.advertise.as_ref());
        let workers = Arc::new(Workers::start(options.workers).map_err(NodeError::Workers)?);
        let NodeOptions {
            name, site, listen, terms, labels, variables, price, registry, wrap_socket, ..
        } = options;
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let boot = RandomState::new().hash_one(std::process::id());
        let member = Arc::new(Member {
            scouting: Scouting::new(&name, boot),
            name: name.into(),
            info: NodeInfo {
                site,
                labels,
                variables,
                listen,
                terms,
                cores: workers.len() as u32,
                price,
                version,
            },
            boot,
            uplink,
            reports_made: Default::default(),
            registry,
            host: Arc::new(host),
            store,
            streams,
            exchange,
            is_searching: Default::default(),
            workers,
            transport: Default::default(),
            runs: Default::default(),
            folders: Default::default(),
            turn: Default::default(),
            news: Default::default(),
            peers_changed: Default::default(),
            may_act: Default::default(),
            leaving: Default::default(),
            revocations: Revocations::load(&folder)?,
            measurements: Default::default(),
            repute: Default::default(),
            deeds: Default::default(),
        });
        member.scouting.meet(&member.name, None);
        let inbox = Arc::new(MemberInbox(Arc::downgrade(&member)));
        let uplink = garua_transport::Uplink {
            site: Some(member.info.site.clone()),
            is_metered: member.info.terms.is_metered,
            upload_limit_bytes_per_s: member.info.terms.upload_limit_bytes_per_s,
            is_relay: listen.is_some() && member.info.terms.grants(Favour::Relaying),
        };
        let transport = Transport::start(
            TransportOptions { identity, listen, uplink, admission: None, wrap_socket },
            inbox,
        )?;
        let transport = member.transport.get_or_init(|| transport);
        wire.0.get_or_init(|| Arc::downgrade(&member));
        member.peers_changed.notify_one();
        // A report that lacked a run would say that its files are lost.
        member.resume_runs().await.map_err(unusable)?;
        transport.want_any(COORDINATOR, &options.coordinators);
        let mut tasks = JoinSet::new();
        tasks.spawn(reporter::keep_reporting(member.clone()));
        tasks.spawn(connections::keep_connections(member.clone()));
        tasks.spawn(local_status::keep_answering(member.clone(), folder));
        if let Some(name @ Address::Host(..)) = options.advertise {
            tasks.spawn(uplink::keep_advertising(member.clone(), name));
        }
        tasks.spawn(keep_house(member.clone()));
        tasks.spawn(keep_searching(member.clone()));
        tasks.spawn(monitor::keep_measuring(member.clone()));
        tasks.spawn(scouting::keep_scouting(member.clone()));
        tasks.spawn(steering::keep_steering(member.clone()));
        Ok(Self { member, tasks })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.member.transport().local_addr()
    }

    /// Waits until the cluster refuses it for good, as a copy, replaced or removed. It must then be shut down.
    pub async fn expelled(&self) -> NodeError {
        self.member.transport().expelled().await.into()
    }

    /// Has the coordinator move its work away, and checkpoints the rest. It returns within `deadline`, and
    /// [`Self::shutdown`] must follow.
    pub async fn leave(&self, deadline: Duration) {
        leaving::leave(&self.member, deadline).await;
    }

    /// Ends its instances, each between two batches, and closes its connections. Its runs stay on its disk.
    pub async fn shutdown(mut self) {
        self.tasks.shutdown().await;
        // First, so that no request opens a run again.
        self.member.transport().close().await;
        let _turn = self.member.turn.lock().await;
        for deployed in self.member.all_runs() {
            deployed.driver.stop().await;
        }
    }
}

async fn keep_house(member: Arc<Member>) {
    tokio::time::sleep(ACCEPTANCE_WAIT).await;
    member.may_act.send_replace(true);
    loop {
        let _ = member.blocking(|member| member.store.budget.look_at_file_system()).await;
        let _ = member.blocking(|member| member.streams.tend()).await;
        let _ = member.blocking(|member| member.exchange.tend()).await;
        tokio::time::sleep(FREE_SPACE_INTERVAL).await;
    }
}

fn validate(options: &NodeOptions) -> Result<(), String> {
    validate_name(&options.name).map_err(|cause| format!("--name: {cause}"))?;
    if !(1..=MAX_COORDINATORS).contains(&options.coordinators.len()) {
        return Err(format!(
            "--join takes 1 to {MAX_COORDINATORS} addresses, not {}",
            options.coordinators.len()
        ));
    }
    if options.advertise.is_some() && options.listen.is_none() {
        return Err("--advertise needs --listen, the address that it leads to".to_owned());
    }
    if let Some(Address::Ip(address)) = options.advertise.as_ref()
        && address.ip().is_unspecified()
    {
        return Err(format!("--advertise is {address}, which nobody can dial; give this machine's address"));
    }
    if !(0.0..=MAX_PRICE).contains(&options.price) {
        return Err(format!("--price is {}, which is not from 0 to {MAX_PRICE}", options.price));
    }
    let variables = options.variables.iter().flat_map(|(key, value)| [key, value]);
    if options.site.is_empty() || options.labels.iter().any(String::is_empty) {
        return Err("--site and --label must not be empty".to_owned());
    }
    if options.labels.len().max(options.variables.len()) > MAX_TAGS
        || options.labels.iter().chain(variables).chain([&options.site]).any(|tag| tag.len() > MAX_TAG_BYTES)
    {
        return Err(format!(
            "a node takes at most {MAX_TAGS} labels and variables, of at most {MAX_TAG_BYTES} bytes each"
        ));
    }
    Ok(())
}

/// The identity in the data folder, or else a new one from the coordinator.
async fn identity(options: &NodeOptions) -> Result<Identity, NodeError> {
    let NodeOptions { data, name, coordinators, wrap_socket, .. } = options;
    if let Some(identity) = Identity::load(data)? {
        if options.token.as_ref().is_some_and(|token| !identity.belongs_to(token)) {
            let cause = "it belongs to another cluster than the token; use another --data".to_owned();
            return Err(NodeError::Data { folder: data.clone(), cause });
        }
        let known: &str = identity.name();
        return match known == name {
            true => Ok(identity),
            false => Err(NodeError::Options(format!(
                "{} belongs to node `{known}`, not `{name}`; use another --data",
                data.display()
            ))),
        };
    }
    let no_token = || {
        NodeError::Options(
            "a node's first start needs --token-file, a copy of the coordinator's join.token".to_owned(),
        )
    };
    let token = options.token.as_ref().ok_or_else(no_token)?;
    let mut last_causes = BTreeMap::new();
    loop {
        for coordinator in coordinators {
            let mut causes = Vec::new();
            let addresses = coordinator.resolve().await.map_err(|cause| causes.push(cause));
            for address in addresses.unwrap_or_default() {
                match join(data, address, token, name, wrap_socket.clone()).await {
                    // A machine without IPv6 may have another address to try.
                    Err(error) if !error.is_permanent() || matches!(error, TransportError::Socket { .. }) => {
                        causes.push(error.to_string())
                    }
                    joined => return Ok(joined?),
                }
            }
            if last_causes.insert(coordinator, causes.clone()).as_ref() != Some(&causes) {
                tracing::warn!("cannot join yet, and will keep trying: {}", causes.join("; "));
            }
        }
        tokio::time::sleep(JOIN_RETRY).await;
    }
}
