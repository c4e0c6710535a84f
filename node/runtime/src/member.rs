//! A cluster member's runs: opening, updating and removing them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use garua_region::{Charter, Setting, Share};
use garua_stage::{Editions, Host, Registry};
use garua_streams::{Exchange, Streams};
use garua_transport::{PeerName, Transport};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::driver::{Driver, Wiring};
use crate::leaving::Leaving;
use crate::memory;
use crate::monitor::Measurements;
use crate::protocol::{Deployment, NodeInfo, Reasoning, Repute, RunId};
use crate::revocations::Revocations;
use crate::run::Run;
use crate::savepoints::Leases;
use crate::scouting::Scouting;
use crate::steering::{Deeds, Flows, HeldFlows};
use crate::store::{RunFolder, Store};
use crate::uplink::Uplink;
use crate::workers::Workers;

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
    pub(crate) is_of_a_fleet: bool,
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
    pub(crate) async fn open(self: &Arc<Self>, deployment: Deployment, is_saved: bool) -> Result<(), String> {
        let _turn = self.turn.lock().await;
        if self.run(deployment.run).is_ok() {
            return Ok(());
        }
        let given = deployment.clone();
        let prepare = move |member: &Self| {
            (member.prepare(&given, is_saved), given.blueprints.are_of_a_fleet(&given.name))
        };
        let (prepared, is_of_a_fleet) = self.blocking(prepare).await?;
        let (share, run, folder) = prepared?;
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
            is_of_a_fleet,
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

    pub(crate) fn tell_link(&self, deployed: &Deployed, peer: &PeerName, is_up: bool) {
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
