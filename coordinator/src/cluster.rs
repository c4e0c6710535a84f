//! What the coordinator's tasks share: its state, and its connections to the nodes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use garua_node::protocol::{Command, NodeReport, Reply};
use garua_record::encoding::{decode, encode};
use garua_stage::Registry;
use garua_transport::{PeerName, Transport};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedMutexGuard, Semaphore, oneshot, watch};
use tokio::task::JoinSet;

use crate::credentials::Credentials;
use crate::refusal::Refusal;
use crate::savepoints::Savepoints;
use crate::state::State;
use crate::store::{Store, StoreError};

/// For what a node answers at once.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A status is better a second old than late.
pub(crate) const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// With a few round trips on top.
const PROBE_PATIENCE: Duration = Duration::from_millis(1500);

const AGING_PERIOD: Duration = Duration::from_millis(100);
/// Applies and deletes under way, their callers gone or not.
const MAX_PENDING_CHANGES: usize = 128;

pub(crate) struct Cluster {
    state: Mutex<State>,
    pub(crate) store: Store,
    pub(crate) credentials: Credentials,
    pub(crate) registry: Registry,
    pub(crate) transport: Transport,
    pub(crate) savepoints: Arc<Savepoints>,
    /// `None` once it is shutting down or standing by.
    tasks: Mutex<Option<JoinSet<()>>>,
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    changes: Arc<Semaphore>,
    /// Every node known from before the start has reported, or had its time to.
    settled: watch::Sender<bool>,
}

/// Why a node did not do as it was told.
pub(crate) enum CallError {
    Refused(String),
    /// It may have done it all the same.
    Unanswered(String),
}

impl Cluster {
    pub(crate) fn new(
        state: State,
        store: Store,
        credentials: Credentials,
        registry: Registry,
        transport: Transport,
        savepoints: Arc<Savepoints>,
    ) -> Self {
        Self {
            state: Mutex::new(state),
            store,
            credentials,
            registry,
            transport,
            savepoints,
            tasks: Mutex::new(Some(JoinSet::new())),
            turns: Mutex::default(),
            changes: Arc::new(Semaphore::new(MAX_PENDING_CHANGES)),
            settled: watch::Sender::new(false),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Fails once another coordinator may be the active one.
    pub(crate) fn check_term(&self) -> Result<(), StoreError> {
        self.store.term().map_or(Ok(()), |term| term.check())
    }

    /// Runs `task` until it ends or the coordinator shuts down.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = self.tasks.lock().as_mut() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(task);
        }
    }

    /// Dropping the set ends its tasks.
    pub(crate) fn take_tasks(&self) -> Option<JoinSet<()>> {
        self.tasks.lock().take()
    }

    /// Runs `change` to its end, even if the caller goes away.
    pub(crate) async fn see_through<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<T, Refusal> {
        let permit = self.changes.clone().try_acquire_owned().map_err(|_| {
            Refusal::unavailable(format!("{MAX_PENDING_CHANGES} changes to plans are under way; try again"))
        })?;
        let (sender, outcome) = oneshot::channel();
        self.spawn(async move {
            let _ = sender.send(change.await);
            drop(permit);
        });
        outcome.await.unwrap_or_else(|_| Err(Refusal::internal("the coordinator broke the request off")))
    }

    /// Waits until nothing else is starting or stopping a run of this plan.
    pub(crate) async fn turn(&self, plan: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(plan).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(plan.to_owned(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Right after a restart, a plan would otherwise be placed on whichever nodes were back first.
    pub(crate) async fn await_known_nodes(&self) {
        let _ = self.settled.subscribe().wait_for(|settled| *settled).await;
    }

    /// A node that died a moment ago still counts as up, and no plan must be placed on it.
    /// For a share, only its own site matters.
    pub(crate) async fn probe_nodes(&self, plan: &str) {
        let (_, site) = garua_plan::split_share_name(plan);
        let up: Vec<PeerName> = self
            .state()
            .nodes
            .within(site)
            .filter(|(_, node)| node.is_up())
            .map(|(name, _)| name.clone())
            .collect();
        let probes = up.iter().map(|name| async move {
            let round_trip = self.transport.link(name).map(|link| link.rtt).unwrap_or_default();
            if !self.transport.answers_within(name, PROBE_PATIENCE + 8 * round_trip).await {
                self.state().suspect(name);
            }
        });
        join_all(probes).await;
    }

    pub(crate) async fn watch_nodes(self: Arc<Self>) {
        loop {
            {
                let mut state = self.state();
                state.age_nodes(Instant::now());
                self.settled.send_replace(state.nodes.values().all(|node| !node.is_worth_waiting_for()));
            }
            tokio::time::sleep(AGING_PERIOD).await;
        }
    }

    pub(crate) async fn ask(
        &self,
        node: &str,
        command: Command,
        timeout: Duration,
    ) -> Result<Reply, CallError> {
        self.check_term().map_err(|error| CallError::Unanswered(error.to_string()))?;
        let answer = self.transport.call(node, encode(&command).into(), timeout).await;
        match decode(&answer.map_err(|error| CallError::Unanswered(error.to_string()))?) {
            Ok(Reply::Refused(reason)) => Err(CallError::Refused(reason)),
            Ok(reply) => Ok(reply),
            Err(error) => Err(CallError::Unanswered(format!("node `{node}` answered with {error}"))),
        }
    }

    /// Asks them all at once.
    pub(crate) async fn ask_all(
        &self,
        nodes: impl IntoIterator<Item = PeerName>,
        command: &Command,
        timeout: Duration,
    ) -> Vec<(PeerName, Result<Reply, CallError>)> {
        let asked = nodes.into_iter().map(|node| async move {
            let answer = self.ask(&node, command.clone(), timeout).await;
            (node, answer)
        });
        join_all(asked).await
    }

    /// Takes in a report made from now on. Gives whether the node answered.
    pub(crate) async fn refresh(&self, node: &PeerName, timeout: Duration) -> bool {
        let Ok(Reply::Report(report)) = self.ask(node, Command::Report, timeout).await else { return false };
        self.hear(node, *report);
        true
    }

    pub(crate) async fn refresh_all(&self, nodes: impl IntoIterator<Item = &PeerName>, timeout: Duration) {
        join_all(nodes.into_iter().map(|node| self.refresh(node, timeout))).await;
    }

    pub(crate) fn hear(&self, node: &PeerName, report: NodeReport) {
        let link = self.transport.link(node);
        self.state().hear(node, report, link, Instant::now());
    }
}
