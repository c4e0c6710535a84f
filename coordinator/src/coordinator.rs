//! Starting and stopping a coordinator.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use garua_stage::Registry;
use garua_transport::{Admission, Transport, TransportError, TransportOptions, WrapSocket};
use tokio::net::TcpListener;

use crate::cluster::{Cluster, Reception};
use crate::credentials::Credentials;
use crate::driver::Driver;
use crate::folder::{Folder, unusable};
use crate::http;
use crate::state::State;
use crate::store::Store;

#[derive(Clone)]
pub struct CoordinatorOptions {
    pub data: PathBuf,
    /// For QUIC from the nodes. Port 0 takes any.
    pub listen: SocketAddr,
    /// For the REST API: plain HTTP on a loopback address, TLS on any other. Port 0 takes any.
    pub api: SocketAddr,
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
    #[error(transparent)]
    Transport(#[from] TransportError),
}

/// Serves until it is shut down or dropped. Plans go on without it.
pub struct Coordinator {
    cluster: Arc<Cluster>,
    api_url: String,
    admin_token: String,
    _folder: Arc<Folder>,
}

/// What a start finds on disk.
struct Loaded {
    folder: Folder,
    store: Store,
    state: State,
    credentials: Credentials,
}

impl Coordinator {
    /// Its tasks run on the caller's tokio runtime.
    pub async fn start(options: CoordinatorOptions) -> Result<Self, CoordinatorError> {
        let CoordinatorOptions { data, listen, api, registry, wrap_socket } = options;
        let path = data.clone();
        let Loaded { folder, store, state, credentials } = on_disk(&data, move || load(&path)).await?;
        let folder = Arc::new(folder);
        let Credentials { authority, admin_token } = credentials.clone();

        let unbound =
            |error: std::io::Error| CoordinatorError::Api { address: api, cause: error.to_string() };
        let listener = TcpListener::bind(api).await.map_err(unbound)?;
        let api = listener.local_addr().map_err(unbound)?;
        let is_exposed = !api.ip().to_canonical().is_loopback();

        let reception = Arc::new(Reception::default());
        let admitting = reception.clone();
        let admission = Admission {
            authority: authority.clone(),
            admit: Arc::new(move |name, key| admitting.admit(name, key)),
        };
        let identity = authority.coordinator_identity()?;
        let options =
            TransportOptions { identity, listen: Some(listen), admission: Some(admission), wrap_socket };
        let transport = Transport::start(options, reception.clone())?;
        let cluster = Arc::new(Cluster::new(state, store, credentials, registry, transport));
        let _ = reception.0.set(Arc::downgrade(&cluster));

        let drivers: Vec<Driver> =
            cluster.state().live_runs().map(|run| Driver::new(&cluster, run)).collect();
        drivers.into_iter().for_each(|driver| cluster.spawn(driver.drive()));
        cluster.spawn(cluster.clone().watch_nodes());
        let router = http::router(cluster.clone(), admin_token.clone(), is_exposed);
        cluster.spawn(http::serve(cluster.clone(), listener, router, is_exposed.then_some(authority)));

        let api_url = format!("{}://{}", if is_exposed { "https" } else { "http" }, reachable(api));
        let coordinator = Self { cluster, api_url: api_url.clone(), admin_token, _folder: folder.clone() };
        let listen = reachable(coordinator.listen_addr()).to_string();
        on_disk(&data, move || folder.publish_addresses(&listen, &api_url)).await?;
        Ok(coordinator)
    }

    /// The address that its QUIC socket is bound to.
    pub fn listen_addr(&self) -> SocketAddr {
        self.cluster.transport.local_addr()
    }

    /// Where this machine reaches the API, with no slash at the end.
    pub fn api_url(&self) -> &str {
        &self.api_url
    }

    /// As in `admin.token`.
    pub fn admin_token(&self) -> &str {
        &self.admin_token
    }

    /// Saves its state, and frees its folder and ports. The QUIC port may drain for a few seconds more.
    pub async fn shutdown(self) {
        if let Some(mut tasks) = self.cluster.take_tasks() {
            tasks.shutdown().await;
        }
        self.cluster.transport.close().await;
        // The store has logged its failure.
        let _ = self.cluster.store.flush().await;
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        drop(self.cluster.take_tasks());
    }
}

async fn on_disk<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, CoordinatorError> + Send + 'static,
) -> Result<T, CoordinatorError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| unusable(path, error))?
}

fn load(path: &Path) -> Result<Loaded, CoordinatorError> {
    let folder = Folder::claim(path)?;
    let store = folder.open_store()?;
    folder.withdraw_addresses()?;
    let credentials = folder.credentials()?;
    let state = State::load(&store, Instant::now()).and_then(|state| store.flush_blocking().map(|()| state));
    let state = state.map_err(|error| unusable(&folder.store_path(), error))?;
    Ok(Loaded { folder, store, state, credentials })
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
