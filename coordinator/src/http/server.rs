//! Accepting the API's connections, each with limits on how long it may do nothing.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use garua_transport::Authority;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

/// Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's headers, counted from the previous response.
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection then closes after its current request, for which it gets as long again.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);
/// Closing with a refused body unread would reset the connection before the caller has seen why.
const LINGER: Duration = Duration::from_secs(2);
const MAX_LINGER_BYTES: u64 = 256 << 20;
/// Accepting fails when the process is out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const MAX_CERTIFICATES: usize = 64;

/// The address that a request comes from.
#[derive(Clone, Copy)]
pub(super) struct Origin(pub(super) IpAddr);

/// With an `authority`, connections speak TLS. They all end when this is dropped.
pub(crate) async fn serve(listener: TcpListener, router: Router, authority: Option<Arc<Authority>>) {
    let mut certificates = authority.map(Certificates::new);
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut conversations = JoinSet::new();
    while let Ok(permit) = connections.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let acceptor = match &mut certificates {
            None => None,
            Some(certificates) => {
                match stream.local_addr().ok().and_then(|at| certificates.acceptor(at.ip())) {
                    None => continue,
                    acceptor => acceptor,
                }
            }
        };
        let router =
            Router::new().fallback_service(router.clone()).layer(Extension(Origin(peer.ip().to_canonical())));
        while conversations.try_join_next().is_some() {}
        conversations.spawn(async move {
            match acceptor {
                None => converse(stream, router).await,
                Some(acceptor) => {
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
                        converse(stream, router).await;
                    }
                }
            }
            drop(permit);
        });
    }
}

async fn converse(mut stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
        let mut connection =
            pin!(builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        if timeout(CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(CONNECTION_LIFETIME, connection).await;
        }
    }
    let linger = async {
        let _ = stream.shutdown().await;
        tokio::io::copy(&mut stream.take(MAX_LINGER_BYTES), &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, linger).await;
}

/// One for each of the machine's addresses that is called, since a socket on 0.0.0.0 does not know them.
struct Certificates {
    authority: Arc<Authority>,
    names: Vec<String>,
    acceptors: HashMap<IpAddr, TlsAcceptor>,
}

impl Certificates {
    fn new(authority: Arc<Authority>) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let host = Some(host.trim()).filter(|host| rustls::pki_types::DnsName::try_from(*host).is_ok());
        let names = ["localhost", "127.0.0.1", "::1"].into_iter().chain(host).map(String::from).collect();
        Self { authority, names, acceptors: HashMap::new() }
    }

    fn acceptor(&mut self, address: IpAddr) -> Option<TlsAcceptor> {
        if !self.acceptors.contains_key(&address) {
            let hosts = [&self.names[..], &[address.to_canonical().to_string()]].concat();
            let config = self.authority.api_server_config(&hosts).ok()?;
            if self.acceptors.len() >= MAX_CERTIFICATES {
                self.acceptors.clear();
            }
            self.acceptors.insert(address, Arc::new(config).into());
        }
        self.acceptors.get(&address).cloned()
    }
}
