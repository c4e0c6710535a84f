//! Starting and stopping a coordinator.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use garua_stage::Registry;
use garua_transport::{Admission, Transport, TransportError, TransportOptions, Uplink, WrapSocket};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::credentials::Credentials;
use crate::election::{self, Candidate};
use crate::etcd::{Etcd, EtcdOptions};
use crate::folder::{Folder, unusable};
use crate::http;
use crate::savepoints::Savepoints;
use crate::seat::{Reception, Seat};
use crate::state::State;
use crate::store::Store;

#[derive(Clone)]
pub struct CoordinatorOptions {
    pub data: PathBuf,
    /// For QUIC from the nodes. Port 0 takes any.
    pub listen: SocketAddr,
    /// For the REST API: plain HTTP on a loopback address, TLS on any other. Port 0 takes any.
    pub api: SocketAddr,
    /// Keeps the state there instead of in `data`, and takes turns with the other coordinators that do.
    pub etcd: Option<EtcdOptions>,
    /// The types of stage that the nodes know.
    pub registry: Registry,
    pub wrap_socket: Option<WrapSocket>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CoordinatorError {
    #[error("another coordinator is using {0}; stop it, or choose another data folder")]
    InUse(PathBuf),
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("cannot serve the API on {address}: {cause}")]
    Api { address: SocketAddr, cause: String },
    /// The options are wrong in themselves.
    #[error("{0}")]
    Options(String),
    #[error("cannot use {0}")]
    Etcd(String),
    #[error(transparent)]
    Transport(#[from] TransportError),
}

/// Serves until it is shut down or dropped. Plans go on without it.
pub struct Coordinator {
    /// The API's server, and the election if there is one.
    tasks: JoinSet<()>,
    seat: Arc<Seat>,
    api_url: String,
    _folder: Arc<Folder>,
}

/// Where its state comes from.
enum Source {
    Disk(Box<State>, Store),
    Etcd(Arc<Etcd>),
}

impl Coordinator {
    /// Its tasks run on the caller's tokio runtime. With etcd, this waits until etcd answers, and the
    /// coordinator may be standing by afterwards.
    pub async fn start(options: CoordinatorOptions) -> Result<Self, CoordinatorError> {
        let CoordinatorOptions { data, listen, api, etcd, registry, wrap_socket } = options;
        let etcd = etcd.as_ref().map(Etcd::new).transpose().map_err(CoordinatorError::Options)?;
        let path = data.clone();
        let folder = Arc::new(on_disk(&data, move || Folder::claim(&path)).await?);
        let (credentials, source) = match (etcd.map(Arc::new), folder.clone(), data.clone()) {
            (None, folder, path) => on_disk(&data, move || load(&folder, &path)).await?,
            (Some(etcd), claimed, _) => {
                on_disk(&data, move || claimed.withdraw_addresses()).await?;
                (election::enrol(&etcd, &folder).await?, Source::Etcd(etcd))
            }
        };
        let authority = credentials.authority.clone();
        let path = data.clone();
        let savepoints = on_disk(&data, move || Savepoints::open(&path)).await?;

        let unbound =
            |error: std::io::Error| CoordinatorError::Api { address: api, cause: error.to_string() };
        let listener = TcpListener::bind(api).await.map_err(unbound)?;
        let api = listener.local_addr().map_err(unbound)?;
        let is_exposed = !api.ip().to_canonical().is_loopback();
        let api_url = format!("{}://{}", if is_exposed { "https" } else { "http" }, reachable(api));

        let reception = Arc::new(Reception::default());
        let admitting = reception.clone();
        let admission = Admission {
            authority: authority.clone(),
            admit: Arc::new(move |name, key, secret| admitting.admit(name, key, secret)),
        };
        let identity = authority.coordinator_identity()?;
        let uplink = Uplink { is_relay: true, ..Uplink::default() };
        let options = TransportOptions {
            identity,
            listen: Some(listen),
            uplink,
            admission: Some(admission),
            wrap_socket,
        };
        let transport = Transport::start(options, reception.clone())?;
        let router = http::router(reception.clone(), &credentials, is_exposed);
        let seat = Arc::new(Seat {
            transport,
            credentials,
            registry,
            savepoints,
            reception,
            cluster: Default::default(),
        });

        let mut tasks = JoinSet::new();
        match source {
            Source::Disk(state, store) => seat.take(*state, store),
            Source::Etcd(etcd) => {
                let mut candidate = Candidate::new(seat.clone(), etcd, api_url.clone());
                // The first of a cluster is active by the time that its addresses are published.
                candidate.step().await;
                tasks.spawn(candidate.run());
            }
        }
        tasks.spawn(http::serve(listener, router, is_exposed.then_some(authority)));

        let coordinator = Self { tasks, seat, api_url: api_url.clone(), _folder: folder.clone() };
        let listen = reachable(coordinator.listen_addr()).to_string();
        on_disk(&data, move || folder.publish_addresses(&listen, &api_url)).await?;
        Ok(coordinator)
    }

    /// The address that its QUIC socket is bound to.
    pub fn listen_addr(&self) -> SocketAddr {
        self.seat.transport.local_addr()
    }

    /// Where this machine reaches the API, with no slash at the end.
    pub fn api_url(&self) -> &str {
        &self.api_url
    }

    /// Saves its state, and frees its folder and ports. The QUIC port may drain for a few seconds more.
    pub async fn shutdown(mut self) {
        self.tasks.shutdown().await;
        let store = self.seat.leave().await;
        self.seat.transport.close().await;
        let Some(store) = store else { return };
        // The store has logged its failure.
        let _ = store.flush().await;
        if let Some(term) = store.term().cloned() {
            let _ = tokio::task::spawn_blocking(move || term.resign()).await;
        }
    }
}

async fn on_disk<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, CoordinatorError> + Send + 'static,
) -> Result<T, CoordinatorError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| unusable(path, error))?
}

fn load(folder: &Folder, path: &Path) -> Result<(Credentials, Source), CoordinatorError> {
    if folder.has_shared() {
        return Err(unusable(
            path,
            "its cluster is kept in etcd; give --etcd, or restore a backup into a new folder",
        ));
    }
    let store = folder.open_store()?;
    folder.withdraw_addresses()?;
    let credentials = folder.credentials()?;
    let state = State::load(&store, Instant::now()).and_then(|state| store.flush_blocking().map(|()| state));
    let state = state.map_err(|error| unusable(&folder.store_path(), error))?;
    Ok((credentials, Source::Disk(Box::new(state), store)))
}

/// Where this machine reaches a socket that is bound to `address`.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
