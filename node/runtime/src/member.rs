//! A cluster member's runs, and what it does with requests and messages from its peers.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use garua_plan::{Fragment, PlanError};
use garua_record::encoding::{decode, encode};
use garua_region::{Charter, Setting, Share};
use garua_stage::{Editions, Host, Registry};
use garua_streams::{Exchange, Streams};
use garua_transport::{COORDINATOR, Claim, Denial, Inbox, PeerName, Transport};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::driver::{Driver, Wiring};
use crate::envelope::{Content, Envelope};
use crate::leaving::Leaving;
use crate::monitor::Measurements;
use crate::protocol::{Command, Deployment, NodeInfo, Reasoning, Reply, Repute, RunId};
use crate::revocations::Revocations;
use crate::run::Run;
use crate::savepoints::Leases;
use crate::scouting::Scouting;
use crate::steering::{Deeds, Flows, HeldFlows};
use crate::store::{RunFolder, Store};
use crate::uplink::Uplink;
use crate::workers::Workers;
use crate::{memory, reporter};

pub(crate) struct Member {
    pub(crate) name: PeerName,
    pub(crate) info: NodeInfo,
    pub(crate) boot: u64,
    pub(crate) uplink: Uplink,
    pub(crate) reports_made: AtomicU64,
    pub(crate) registry: Registry,
    pub(crate) host: Arc<Host>,
    pub(crate) store: Arc<Store>,
    pub(crate) streams: Arc<Streams>,
    pub(crate) exchange: Arc<Exchange>,
    /// It dials every node that an inbox for its outboxes may be on.
    pub(crate) is_searching: watch::Sender<bool>,
    pub(crate) workers: Arc<Workers>,
    /// Set as soon as it has started, which takes this member's inbox.
    pub(crate) transport: OnceLock<Transport>,
    pub(crate) runs: Mutex<BTreeMap<RunId, Arc<Deployed>>>,
    /// Of the runs that it has and of those that are dormant.
    pub(crate) folders: Mutex<BTreeMap<RunId, Arc<RunFolder>>>,
    /// Held while a run is opened or removed.
    pub(crate) turn: tokio::sync::Mutex<()>,
    /// Rung when the coordinator should hear from this node at once.
    pub(crate) news: Arc<Notify>,
    pub(crate) peers_changed: Arc<Notify>,
    /// A copy of a node must do nothing, so runs wait a moment for the coordinator to accept this one.
    pub(crate) may_act: watch::Sender<bool>,
    pub(crate) leaving: Leaving,
    pub(crate) revocations: Revocations,
    pub(crate) measurements: Mutex<Measurements>,
    pub(crate) scouting: Scouting,
    pub(crate) repute: Mutex<Repute>,
    pub(crate) deeds: Mutex<Deeds>,
}

pub(crate) struct Deployed {
    pub(crate) driver: Driver,
    pub(crate) deployment: Mutex<Deployment>,
    /// As built from that.
    editions: Mutex<Editions>,
    pub(crate) leases: Leases,
    pub(crate) flows: Mutex<Flows>,
    pub(crate) held_flows: Mutex<HeldFlows>,
    /// By region.
    pub(crate) reasonings: Mutex<BTreeMap<usize, Reasoning>>,
    /// The revision on the disk. It is held while a later one is written.
    saved: tokio::sync::Mutex<u64>,
}

impl Member {
    pub(crate) fn transport(&self) -> &Transport {
        self.transport.wait()
    }

    pub(crate) fn run(&self, run: RunId) -> Result<Arc<Deployed>, String> {
        self.runs.lock().get(&run).cloned().ok_or_else(|| "it does not have the plan".to_owned())
    }

    pub(crate) fn all_runs(&self) -> Vec<Arc<Deployed>> {
        self.runs.lock().values().cloned().collect()
    }

    async fn obey(self: &Arc<Self>, command: Command) -> Result<Reply, String> {
        match command {
            Command::Inspect { name, text, stage } => {
                let inspect = move |member: &Self| {
                    // An editor asks about the stages of a plan that is not yet whole.
                    let plan = Fragment::parse(&text, &name)?.plan;
                    let position = plan
                        .position(&stage)
                        .ok_or_else(|| PlanError::new(format!("unknown stage `{stage}`")))?;
                    member.registry.inspect(&plan.stages[position], &member.host)
                };
                return self.blocking(inspect).await.map(Reply::Inspected);
            }
            Command::Open(deployment) => {
                self.open(deployment.clone(), false).await?;
                self.update(deployment).await?;
            }
            Command::Update(deployment) => self.update(deployment).await?,
            Command::Stop(run) => self.remove(run).await,
            Command::Rejects(run) => {
                return Ok(Reply::Rejects(self.run(run)?.driver.run.kept_rejects().await));
            }
            Command::Query(run, stage, query) => {
                return Ok(Reply::Records(self.run(run)?.driver.run.query(stage, query).await));
            }
            Command::Sample(run, stage, side) => return self.sample(run, stage, side).await,
            Command::Frame(run, stage, side, field) => return self.frame(run, stage, side, field).await,
            Command::Log(run, id) => return self.log(run, id),
            Command::Report => return Ok(Reply::Report(Box::new(reporter::report(self)))),
            Command::Recite(run) => {
                return Ok(Reply::Deployment(Box::new(self.run(run)?.deployment.lock().clone())));
            }
            Command::Explain(run) => {
                let mut reasonings = self.run(run)?.reasonings.lock().clone();
                reasonings.values_mut().for_each(|it| it.time = self.scouting.now().saturating_sub(it.time));
                return Ok(Reply::Reasonings(reasonings));
            }
            Command::Savepoint(run, step) => return self.serve_savepoint(run, step).await,
            Command::Duties(duties) => {
                self.blocking(move |member| member.exchange.take_on(duties)).await??;
                self.peers_changed.notify_one();
            }
            Command::EndSources(run) => {
                self.run(run)?.driver.run.order_all(|| garua_instance::Order::EndSource)
            }
            Command::Stream(step) => return self.serve_streams(step).await,
        }
        Ok(Reply::Done)
    }

    /// Takes up the runs on its disk. One that it cannot stays dormant until the coordinator speaks.
    pub(crate) async fn resume_runs(self: &Arc<Self>) -> Result<(), String> {
        for run in self.blocking(|member| member.store.runs()).await?.map_err(|error| error.to_string())? {
            let saved = self
                .blocking(move |member| member.folder(run)?.plan().map_err(|error| error.to_string()))
                .await?;
            let resumed = match saved {
                Ok(Some(deployment)) => self.open(deployment, true).await,
                other => other.map(drop),
            };
            if let Err(cause) = resumed {
                tracing::warn!("cannot go on with run {run} by itself: {cause}");
            }
        }
        Ok(())
    }

    /// It may wait for the disk.
    pub(crate) fn folder(&self, run: RunId) -> Result<Arc<RunFolder>, String> {
        if let Some(folder) = self.folders.lock().get(&run) {
            return Ok(folder.clone());
        }
        let folder = RunFolder::open(&self.store, run).map_err(cannot_store)?;
        Ok(self.folders.lock().entry(run).or_insert(folder).clone())
    }

    /// Does nothing for a run that it has.
    async fn open(self: &Arc<Self>, deployment: Deployment, is_saved: bool) -> Result<(), String> {
        let _turn = self.turn.lock().await;
        if self.run(deployment.run).is_ok() {
            return Ok(());
        }
        let given = deployment.clone();
        let (share, run, folder) = self.blocking(move |member| member.prepare(&given, is_saved)).await??;
        let wiring = Wiring {
            news: self.news.clone(),
            peers_changed: self.peers_changed.clone(),
            may_act: self.may_act.subscribe(),
            screen: Box::new(|_, _| true),
            is_node_metered: self.info.terms.is_metered,
        };
        let deployed = Deployed {
            editions: Mutex::new(run.editions()),
            driver: Driver::start(share, run, folder, wiring),
            saved: deployment.revision.into(),
            deployment: Mutex::new(deployment.clone()),
            leases: Leases::default(),
            flows: Mutex::default(),
            held_flows: Mutex::default(),
            reasonings: Mutex::default(),
        };
        self.tell_links(&deployed, &deployment);
        self.runs.lock().insert(deployment.run, Arc::new(deployed));
        Ok(())
    }

    fn prepare(
        &self,
        deployment: &Deployment,
        is_saved: bool,
    ) -> Result<(Share, Arc<Run>, Arc<RunFolder>), String> {
        let editions = deployment.blueprints.build(&deployment.name, &self.registry, None)?;
        let (charter, folder) = (deployment.charter.clone(), self.folder(deployment.run)?);
        let mut host = Host::clone(&self.host);
        host.run = deployment.run;
        let setting = Setting { node: self.name.clone(), boot: self.boot, host: Arc::new(host) };
        let share = Share::open(setting, editions.clone(), charter.clone(), &*folder)
            .map_err(|error| error.to_string())?;
        if !is_saved {
            save(&folder, deployment)?;
        }
        let transport = Some(self.transport().clone());
        let run = Run::new(
            deployment.run,
            editions,
            charter.locations,
            self.name.clone(),
            transport,
            self.workers.clone(),
        );
        Ok((share, run, folder))
    }

    /// Connections that were there before the run, or before their peers came to be its.
    fn tell_links(&self, deployed: &Deployed, deployment: &Deployment) {
        deployment.peers.iter().for_each(|(peer, address)| self.scouting.meet(peer, *address));
        for peer in deployment.peers.keys().filter(|peer| self.transport().is_connected(peer)) {
            self.tell_link(deployed, peer, true);
        }
    }

    fn tell_link(&self, deployed: &Deployed, peer: &PeerName, is_up: bool) {
        let (peer, is_metered) = (peer.clone(), is_up.then(|| self.is_metered_to(peer)));
        deployed.driver.tell(move |share, _| {
            is_metered.inspect(|is_metered| share.set_metered(&peer, *is_metered));
            share.link_changed(&peer, is_up);
        });
    }

    pub(crate) async fn update(self: &Arc<Self>, mut deployment: Deployment) -> Result<(), String> {
        let deployed = self.run(deployment.run)?;
        self.take_editions_on(&deployed, &deployment).await?;
        {
            let (mut known, editions) = (deployed.deployment.lock(), deployed.editions.lock().clone());
            // A coordinator that was restored from a backup may be behind.
            if known.revision < deployment.revision && editions.serial == deployment.blueprints.serial {
                let before = std::mem::replace(&mut *known, deployment.clone());
                let charter = deployment.charter.clone();
                deployed.driver.tell(move |share, _| share.update(editions, charter));
                deployment.peers.retain(|peer, _| !before.peers.contains_key(peer));
                self.tell_links(&deployed, &deployment);
                self.peers_changed.notify_one();
            }
        }
        let mut saved = deployed.saved.lock().await;
        let (latest, folder) = (deployed.deployment.lock().clone(), deployed.driver.folder.clone());
        if *saved < latest.revision {
            *saved = self.blocking(move |_| save(&folder, &latest).map(|()| latest.revision)).await??;
        }
        Ok(())
    }

    /// Later editions are saved first, since the node's checkpoints will need them after a restart. So is a hush,
    /// which the coordinator relies on once it is answered.
    async fn take_editions_on(
        self: &Arc<Self>,
        deployed: &Deployed,
        deployment: &Deployment,
    ) -> Result<(), String> {
        let is_later = || {
            let serial = deployed.editions.lock().serial;
            let is_hushing = || deployed.deployment.lock().charter.hush < deployment.charter.hush;
            serial < deployment.blueprints.serial || serial == deployment.blueprints.serial && is_hushing()
        };
        if !is_later() {
            return Ok(());
        }
        let mut saved = deployed.saved.lock().await;
        if is_later() && *saved < deployment.revision {
            let (given, known, folder) =
                (deployment.clone(), deployed.editions.lock().clone(), deployed.driver.folder.clone());
            let build = move |member: &Self| {
                let editions = given.blueprints.build(&given.name, &member.registry, Some(&known))?;
                save(&folder, &given).map(|()| editions)
            };
            let editions = self.blocking(build).await??;
            (*deployed.editions.lock(), *saved) = (editions, deployment.revision);
        }
        Ok(())
    }

    /// Ends a run for good. What cannot be removed now is reported as dormant after the next start.
    pub(crate) async fn remove(self: &Arc<Self>, run: RunId) {
        let _turn = self.turn.lock().await;
        if let Ok(deployed) = self.run(run) {
            deployed.driver.stop().await;
            *deployed.saved.lock().await = u64::MAX;
        }
        self.runs.lock().remove(&run);
        self.peers_changed.notify_one();
        let Some(folder) = self.folders.lock().remove(&run) else { return };
        if let Ok(Err(error)) = self.blocking(move |_| folder.remove_all()).await {
            tracing::warn!("cannot remove old state: {error}");
        }
        tokio::spawn(memory::release_after(async {}));
    }

    /// Keeps connections to just the nodes that its runs and its scout need, and to relays if they need those.
    pub(crate) async fn keep_connections(self: Arc<Self>) {
        let mut wanted: BTreeMap<PeerName, Option<SocketAddr>> = BTreeMap::new();
        let mut scouted = BTreeMap::new();
        loop {
            self.peers_changed.notified().await;
            let mut needed = self.scouting.contacts();
            // No probe is worth a relay.
            needed.retain(|_, address| address.is_some());
            let scouted_before = std::mem::replace(&mut scouted, needed.clone());
            needed.extend(self.exchange_contacts());
            for deployed in self.all_runs() {
                let (deployment, outlook) = (deployed.deployment.lock(), deployed.driver.outlook.borrow());
                needed.extend(
                    outlook
                        .peers
                        .iter()
                        .filter_map(|peer| Some((peer.clone(), *deployment.peers.get(peer)?))),
                );
            }
            let relays = self.uplink.relays();
            self.transport().set_relays(relays.keys().cloned().collect());
            if self.info.listen.is_none() && needed.values().any(Option::is_none) {
                needed.extend(relays.into_iter().map(|(relay, address)| (relay, Some(address))));
            }
            for peer in wanted.keys().filter(|peer| !needed.contains_key(*peer)) {
                self.transport().unwant(peer);
                // Nothing else has needed it for minutes, and probes reach ever more nodes.
                if scouted_before.contains_key(peer) {
                    self.transport().hang_up_on(peer, "it is idle");
                }
            }
            for (peer, address) in needed.iter().filter(|(peer, address)| wanted.get(*peer) != Some(address))
            {
                self.transport().want(peer, *address);
            }
            wanted = needed;
        }
    }

    /// Runs what may wait for the disk, or take long, off the thread that serves the network.
    pub(crate) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, String> {
        let member = self.clone();
        tokio::task::spawn_blocking(move || work(&member)).await.map_err(|error| error.to_string())
    }
}

/// Without the move in hand, which may be long over by the time that the node next starts.
fn save(folder: &RunFolder, deployment: &Deployment) -> Result<(), String> {
    let charter = Charter { upcoming: None, ..deployment.charter.clone() };
    folder.save_plan(&Deployment { charter, ..deployment.clone() }).map_err(cannot_store)
}

pub(crate) fn cannot_store(error: std::io::Error) -> String {
    format!("cannot write to its data folder: {error}")
}

/// Weak, because the member owns the transport that owns this.
pub(crate) struct MemberInbox(pub(crate) Weak<Member>);

impl Inbox for MemberInbox {
    fn message(&self, from: &PeerName, bytes: Bytes) {
        let (Some(member), Ok((envelope, content))) = (self.0.upgrade(), Envelope::unwrap(&bytes)) else {
            return;
        };
        match (envelope.content, member.run(envelope.run)) {
            (Content::Scouting, _) if *member.may_act.borrow() => member.hear_scout(from, &content),
            (Content::Note, _) => {
                decode(&content).into_iter().for_each(|note| member.exchange.receive(from, note))
            }
            (Content::Scouting, _) | (_, Err(_)) => {}
            (Content::Frame(address), Ok(deployed)) => deployed.driver.run.receive(from, address, content),
            (Content::Flows, Ok(deployed)) => deployed.flows.lock().hear(&content, &deployed.driver.run),
            (Content::Region { .. }, Ok(deployed)) => {
                if let (Ok(message), from) = (decode(&content), from.clone()) {
                    deployed.driver.tell(move |share, now| share.receive(&from, message, now));
                }
            }
        }
    }

    fn request(&self, from: &PeerName, bytes: Bytes) -> Pin<Box<dyn Future<Output = Vec<u8>> + Send>> {
        let (member, from_coordinator) = (self.0.upgrade(), **from == *COORDINATOR);
        let answer = async move {
            let member = member.ok_or("the node is shutting down")?;
            if !from_coordinator {
                return Err("only the coordinator gives commands".to_owned());
            }
            member.may_act.send_replace(true);
            member.obey(decode(&bytes).map_err(|error| error.to_string())?).await
        };
        // On a task of its own, so that a caller who gives up leaves nothing half done.
        let answer = tokio::spawn(answer);
        Box::pin(async {
            encode(
                &answer.await.unwrap_or_else(|error| Err(error.to_string())).unwrap_or_else(Reply::Refused),
            )
        })
    }

    fn vet(&self, _peer: &PeerName, claim: &Claim) -> Result<(), Denial> {
        self.0.upgrade().map_or(Ok(()), |member| member.revocations.vet(claim))
    }

    fn link_changed(&self, peer: &PeerName, up: bool) {
        let Some(member) = self.0.upgrade() else { return };
        match (**peer == *COORDINATOR, up) {
            (true, true) => {
                tracing::info!("connected to the coordinator");
                member.news.notify_one();
            }
            (true, false) => tracing::warn!("lost the coordinator; plans go on"),
            (false, _) => {
                if up {
                    member.exchange.doubt_link(peer);
                }
                for deployed in member.all_runs() {
                    if up {
                        deployed.driver.run.doubt_link(peer);
                    }
                    member.tell_link(&deployed, peer, up);
                }
            }
        }
    }
}
