//! Taking turns with the other coordinators that share an etcd.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::CoordinatorError;
use crate::credentials::Credentials;
use crate::etcd::{CREDENTIALS, Etcd, Term};
use crate::events::About;
use crate::folder::Folder;
use crate::seat::Seat;
use crate::state::State;
use crate::store::{Entries, Store, StoreError, damaged, expect_format, format_in_etcd};

const TERM_POLL: Duration = Duration::from_millis(100);
const VACANCY_POLL: Duration = Duration::from_millis(500);
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

/// Nodes find out that the former leader is gone only when their connections to it time out, so their silence
/// counts from this much later.
const FOLLOW_TIME: Duration = Duration::from_secs(5);

/// Precedes the credentials in etcd.
const VERSION: u8 = 1;

pub(crate) struct Candidate {
    seat: Arc<Seat>,
    etcd: Arc<Etcd>,
    api_url: String,
    /// Why it stands by, as last logged.
    logged: String,
}

enum Setback {
    /// It may pass.
    Etcd(StoreError),
    Final(CoordinatorError),
}

/// The credentials of the cluster in etcd, which is founded if need be. Waits for etcd as long as it takes.
pub(crate) async fn enrol(etcd: &Arc<Etcd>, folder: &Arc<Folder>) -> Result<Credentials, CoordinatorError> {
    let mut logged = String::new();
    loop {
        let (etcd, folder) = (etcd.clone(), folder.clone());
        let attempt = spawn_blocking(move || try_to_enrol(&etcd, &folder)).await;
        match attempt.map_err(|error| CoordinatorError::Etcd(error.to_string()))? {
            Ok(Some(credentials)) => return Ok(credentials),
            Ok(None) => {}
            Err(Setback::Final(error)) => return Err(error),
            Err(Setback::Etcd(error)) => {
                if std::mem::replace(&mut logged, error.to_string()) != logged {
                    tracing::warn!("cannot start yet, and will keep trying: {error}");
                }
            }
        }
        sleep(VACANCY_POLL).await;
    }
}

/// `None` while another is founding the cluster.
fn try_to_enrol(etcd: &Arc<Etcd>, folder: &Folder) -> Result<Option<Credentials>, Setback> {
    let refuse = |cause| Setback::Final(CoordinatorError::Etcd(format!("{}: {cause}", etcd.describe())));
    if let Some(format) = format_in_etcd(etcd)? {
        expect_format(&format).map_err(|error| refuse(error.to_string()))?;
    }
    if etcd.get(CREDENTIALS)?.is_none() {
        // Founding another cluster would replace the folder's tokens, and its own state is out of date.
        if folder.has_shared() {
            return Err(refuse(
                "there is no cluster, though this data folder has served one in etcd; check --etcd and \
                 --etcd-prefix, or restore a backup into a new folder"
                    .to_owned(),
            ));
        }
        let (credentials, entries) = folder.own_cluster()?;
        let Some(term) = Term::campaign(etcd)? else { return Ok(None) };
        let founded = found(&term, &credentials, entries);
        term.resign();
        founded?;
        folder.share(&credentials, &etcd.describe())?;
        return Ok(Some(credentials));
    }
    if folder.store_path().exists() && !folder.has_shared() {
        return Err(refuse(
            "there is a cluster already, and the data folder has a state of its own; to join that cluster \
             use an empty folder, and to copy this one into etcd use another --etcd-prefix"
                .to_owned(),
        ));
    }
    let credentials = match etcd.get(CREDENTIALS)?.as_deref().and_then(<[u8]>::split_first) {
        None => return Ok(None),
        Some((&VERSION, bytes)) => Credentials::from_bytes(bytes)
            .ok_or_else(|| refuse(damaged(CREDENTIALS, "it cannot be decoded").to_string()))?,
        Some((version, _)) => {
            return Err(refuse(format!(
                "it has format {version}, and this Garua reads {VERSION}; upgrade Garua"
            )));
        }
    };
    folder.share(&credentials, &etcd.describe())?;
    Ok(Some(credentials))
}

fn found(term: &Arc<Term>, credentials: &Credentials, entries: Entries) -> Result<(), StoreError> {
    if term.etcd.get(CREDENTIALS)?.is_some() {
        return Err(StoreError::new("another coordinator has just founded the cluster"));
    }
    Store::found_in_etcd(term.clone(), entries)?;
    term.commit(&[term.etcd.put(CREDENTIALS, &stored(credentials))])
}

fn stored(credentials: &Credentials) -> Vec<u8> {
    [vec![VERSION], credentials.to_bytes()].concat()
}

impl Candidate {
    pub(crate) fn new(seat: Arc<Seat>, etcd: Arc<Etcd>, api_url: String) -> Self {
        Self { seat, etcd, api_url, logged: String::new() }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let pause = self.step().await;
            sleep(pause).await;
        }
    }

    /// Takes the seat if it is free, or leaves it if its term is over. Gives the pause until the next step.
    pub(crate) async fn step(&mut self) -> Duration {
        let term = self.seat.cluster.lock().as_ref().map(|cluster| cluster.check_term());
        match term {
            Some(Ok(())) => return TERM_POLL,
            Some(Err(reason)) => tracing::warn!("no longer the active coordinator: {reason}"),
            None => {}
        }
        let former = self.seat.leave().await;
        // Each time, since a handshake may have been under way when it left.
        self.seat.transport.hang_up("this coordinator stands by");

        let (etcd, credentials) = (self.etcd.clone(), self.seat.credentials.clone());
        let attempt = spawn_blocking(move || {
            former.iter().filter_map(Store::term).for_each(|term| term.resign());
            take_over(&etcd, &credentials)
        });
        let (why, pause) = match attempt.await.unwrap_or_else(|error| Err(StoreError::new(error))) {
            Ok(Some((mut state, store))) => {
                let message = format!("the coordinator at {} is now the active one", self.api_url);
                let details = json!({ "api": self.api_url });
                state.events.record("coordinator-active", About::default(), &message, details);
                self.seat.take(state, store);
                self.logged.clear();
                return TERM_POLL;
            }
            Ok(None) => ("another coordinator is active".to_owned(), VACANCY_POLL),
            Err(error) => (error.to_string(), FAILURE_PAUSE),
        };
        if self.logged != why {
            match pause == FAILURE_PAUSE {
                true => tracing::warn!("standing by: {why}"),
                false => tracing::info!("standing by: {why}"),
            }
            self.logged = why;
        }
        pause
    }
}

fn take_over(etcd: &Arc<Etcd>, credentials: &Credentials) -> Result<Option<(State, Store)>, StoreError> {
    if !Term::is_vacant(etcd)? {
        return Ok(None);
    }
    // Or it would take the lease again and again from a coordinator that can read the state.
    if let Some(format) = format_in_etcd(etcd)? {
        expect_format(&format).map_err(|error| StoreError::new(format!("{}: {error}", etcd.describe())))?;
    }
    // With the state of no cluster, or of another, it would tell the nodes to stop every plan.
    if etcd.get(CREDENTIALS)? != Some(stored(credentials)) {
        return Err(StoreError::new(format!(
            "{} no longer holds this cluster; restore a backup",
            etcd.describe()
        )));
    }
    let Some(term) = Term::campaign(etcd)? else { return Ok(None) };
    let load = || {
        let store = Store::in_etcd(term.clone())?;
        let state = State::load(&store, Instant::now() + FOLLOW_TIME)?;
        store.flush_blocking()?;
        Ok(Some((state, store)))
    };
    load().inspect_err(|_| term.resign())
}

impl From<StoreError> for Setback {
    fn from(error: StoreError) -> Self {
        Self::Etcd(error)
    }
}

impl From<CoordinatorError> for Setback {
    fn from(error: CoordinatorError) -> Self {
        Self::Final(error)
    }
}
