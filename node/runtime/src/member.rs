//! A cluster member's state, and what it does with requests and frames from its peers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use garua_instance::{Instance, InstanceId};
use garua_plan::{Plan, PlanError};
use garua_record::encoding::{decode, encode};
use garua_stage::{Host, Registry, check};
use garua_transport::{COORDINATOR, Inbox, PeerName, Transport};
use tokio::sync::Notify;

use crate::envelope::Envelope;
use crate::moves::{self, Arrival};
use crate::protocol::{Command, Deployment, MoveReport, NodeInfo, Reply, Request, RunId};
use crate::run::Run;
use crate::store::{ArrivalStore, StoreError};
use crate::workers::Workers;
use crate::{lock, memory, reporter};

/// Instances wait this long at most for their connections before they start, so that their first records
/// do not wait for a handshake.
const START_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Member {
    pub(crate) name: PeerName,
    pub(crate) info: NodeInfo,
    pub(crate) boot: u64,
    pub(crate) reports_made: AtomicU64,
    pub(crate) registry: Registry,
    pub(crate) host: Host,
    pub(crate) store: ArrivalStore,
    pub(crate) workers: Workers,
    /// Set as soon as it has started, which takes this member's inbox.
    pub(crate) transport: OnceLock<Transport>,
    pub(crate) shares: Mutex<BTreeMap<RunId, Arc<Share>>>,
    /// The nodes that it keeps a connection to.
    pub(crate) wanted: Mutex<BTreeMap<PeerName, Option<SocketAddr>>>,
    /// Rung when the coordinator should hear from this node at once.
    pub(crate) changed: Arc<Notify>,
}

/// A run, with what a cluster adds to it.
pub(crate) struct Share {
    pub(crate) run: Arc<Run>,
    pub(crate) deployment: Mutex<Deployment>,
    pub(crate) last_move: Mutex<Option<MoveReport>>,
    pub(crate) arrivals: Mutex<BTreeMap<InstanceId, Arrival<Instance>>>,
    /// What opening its instances gave, once they were asked for.
    opened: tokio::sync::OnceCell<Result<(), String>>,
}

impl Member {
    pub(crate) fn transport(&self) -> &Transport {
        self.transport.wait()
    }

    pub(crate) fn share(&self, run: RunId) -> Result<Arc<Share>, String> {
        lock(&self.shares)
            .get(&run)
            .cloned()
            .ok_or_else(|| "it does not have the plan; has it restarted?".to_owned())
    }

    pub(crate) fn all_shares(&self) -> Vec<Arc<Share>> {
        lock(&self.shares).values().cloned().collect()
    }

    async fn obey(self: &Arc<Self>, command: Command) -> Result<Reply, String> {
        match command {
            Command::Inspect { name, text, stage } => {
                let inspect = move |member: &Self| {
                    let plan = Plan::parse(&text, Some(&name))?;
                    let position = plan
                        .position(&stage)
                        .ok_or_else(|| PlanError::new(format!("unknown stage `{stage}`")))?;
                    member.registry.inspect(&plan.stages[position], &member.host)
                };
                return self.blocking(inspect).await.map(Reply::Inspected);
            }
            Command::Open(deployment) => {
                let share = self.update(deployment).await?;
                let run = share.run.clone();
                let open = || async {
                    self.blocking(move |member| {
                        run.open(&member.host, |_| Ok(()))
                            .map(|instances| run.adopt_all(instances, &member.workers))
                    })
                    .await?
                };
                share.opened.get_or_init(open).await.clone()?;
            }
            Command::Update(deployment) => drop(self.update(deployment).await?),
            Command::Start(run) => {
                let share = self.share(run)?;
                let peers = share.peers_of(&self.name);
                join_all(peers.iter().map(|(peer, _)| self.transport().connected(peer, START_WAIT))).await;
                share.run.start().await;
                self.changed.notify_one();
            }
            Command::Stop(run) => self.stop(run).await,
            Command::Move(run, order) => moves::host::begin(self, self.share(run)?, order)?,
            Command::SetRate { run, stage, rate } => {
                let instances = self.share(run)?.run.instances();
                instances
                    .iter()
                    .filter(|(id, _)| id.stage == stage)
                    .for_each(|(_, handle)| handle.set_rate(rate));
            }
            Command::Rejects(run) => return Ok(Reply::Rejects(self.share(run)?.run.kept_rejects().await)),
            Command::Report => return Ok(Reply::Report(Box::new(reporter::report(self)))),
        }
        Ok(Reply::Done)
    }

    /// Makes a run known, or brings it up to date.
    pub(crate) async fn update(self: &Arc<Self>, deployment: Deployment) -> Result<Arc<Share>, String> {
        let share = match self.share(deployment.run) {
            Ok(share) => share,
            Err(_) => {
                let fresh = deployment.clone();
                let share = self.blocking(move |member| member.check(fresh)).await??;
                lock(&self.shares).entry(deployment.run).or_insert(share).clone()
            }
        };
        for (id, location) in &deployment.placement {
            share.run.learn(*id, &location.node, location.step);
        }
        {
            let mut known = lock(&share.deployment);
            if known.revision < deployment.revision {
                *known = deployment;
            }
        }
        self.want_peers();
        Ok(share)
    }

    fn check(&self, deployment: Deployment) -> Result<Arc<Share>, String> {
        let graph = Plan::parse(&deployment.text, Some(&deployment.name))
            .and_then(|plan| check::check(&plan, &self.registry, &deployment.facts, 1))
            .map_err(|error| error.to_string())?;
        if !InstanceId::all(&graph).eq(deployment.placement.keys().copied()) {
            return Err("the placement does not fit the plan; do all nodes run one version?".to_owned());
        }
        let (node, transport) = (self.name.clone(), Some(self.transport().clone()));
        Ok(Arc::new(Share {
            run: Run::new(
                deployment.run,
                Arc::new(graph),
                deployment.placement.clone(),
                node,
                transport,
                self.changed.clone(),
            ),
            deployment: Mutex::new(deployment),
            last_move: Mutex::default(),
            arrivals: Mutex::default(),
            opened: tokio::sync::OnceCell::new(),
        }))
    }

    pub(crate) async fn stop(self: &Arc<Self>, run: RunId) {
        let Some(share) = lock(&self.shares).remove(&run) else { return };
        share.run.stop().await;
        lock(&share.arrivals).clear();
        self.want_peers();
        self.clean_up(move |store| store.remove_run(run)).await;
    }

    /// Keeps connections to just the nodes that its instances talk to, or soon will.
    fn want_peers(&self) {
        let mut wanted = lock(&self.wanted);
        let now: BTreeMap<_, _> =
            self.all_shares().iter().flat_map(|share| share.peers_of(&self.name)).collect();
        wanted.keys().filter(|peer| !now.contains_key(*peer)).for_each(|peer| self.transport().unwant(peer));
        for (peer, address) in now.iter().filter(|(peer, address)| wanted.get(*peer) != Some(address)) {
            self.transport().want(peer, *address);
        }
        *wanted = now;
    }

    /// Runs what may wait for the disk, or take long, off the thread that serves the network.
    pub(crate) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, String> {
        let member = self.clone();
        tokio::task::spawn_blocking(move || work(&member)).await.map_err(|error| error.to_string())
    }

    /// Follows the end of some state: removes it from the store, and returns its memory. What cannot be
    /// removed now goes when the node next starts.
    pub(crate) async fn clean_up(
        self: &Arc<Self>,
        remove: impl FnOnce(&ArrivalStore) -> Result<(), StoreError> + Send + 'static,
    ) {
        if let Ok(Err(error)) = self.blocking(|member| remove(&member.store)).await {
            tracing::warn!("cannot remove old state: {error}");
        }
        let _ = self.blocking(|_| memory::release_freed()).await;
    }
}

impl Share {
    /// The other nodes that `node` needs a connection to for this run, with their addresses.
    fn peers_of(&self, node: &PeerName) -> Vec<(PeerName, Option<SocketAddr>)> {
        let deployment = lock(&self.deployment);
        let placement = self.run.placement();
        let nodes_of = |id: InstanceId| {
            let upcoming =
                deployment.upcoming.iter().filter(move |order| order.instance == id).map(|order| &order.to);
            let known = [&placement, &deployment.placement]
                .into_iter()
                .filter_map(move |placement| placement.get(&id));
            known.map(|location| &location.node).chain(upcoming)
        };
        let here = placement.keys().filter(|id| nodes_of(**id).any(|other| other == node));
        let linked = here.flat_map(|id| id.neighbours(&self.run.graph).chain([*id])).flat_map(nodes_of);
        let peers: BTreeSet<&PeerName> = linked.filter(|peer| *peer != node).collect();
        peers.into_iter().filter_map(|peer| Some((peer.clone(), *deployment.peers.get(peer)?))).collect()
    }
}

/// Weak, because the member owns the transport that owns this.
pub(crate) struct MemberInbox(pub(crate) Weak<Member>);

impl Inbox for MemberInbox {
    fn message(&self, from: &PeerName, bytes: Bytes) {
        if let (Some(member), Ok((envelope, frame))) = (self.0.upgrade(), Envelope::unwrap(&bytes))
            && let Ok(share) = member.share(envelope.run)
        {
            share.run.receive(from, envelope, frame);
        }
    }

    fn request(&self, from: &PeerName, bytes: Bytes) -> Pin<Box<dyn Future<Output = Vec<u8>> + Send>> {
        let (member, from_coordinator) = (self.0.upgrade(), **from == *COORDINATOR);
        let answer = async move {
            let member = member.ok_or("the node is shutting down")?;
            match decode(&bytes).map_err(|error| error.to_string())? {
                Request::Command(command) if from_coordinator => member.obey(command).await,
                Request::Command(_) => Err("only the coordinator gives commands".to_owned()),
                Request::Move(request) => moves::target::answer(&member, request).await.map(|()| Reply::Done),
            }
        };
        // On a task of its own, so that a caller who gives up leaves nothing half done.
        let answer = tokio::spawn(answer);
        Box::pin(async {
            encode(
                &answer.await.unwrap_or_else(|error| Err(error.to_string())).unwrap_or_else(Reply::Refused),
            )
        })
    }

    fn link_changed(&self, peer: &PeerName, up: bool) {
        let Some(member) = self.0.upgrade() else { return };
        match (**peer == *COORDINATOR, up) {
            (true, true) => {
                tracing::info!("connected to the coordinator");
                member.changed.notify_one();
            }
            (true, false) => tracing::warn!("lost the coordinator; plans go on"),
            (false, true) => member.all_shares().iter().for_each(|share| share.run.doubt_link(peer)),
            (false, false) => {}
        }
    }
}
