//! The servers, and TLS for those that the tests play themselves.

#[cfg(feature = "kafka")]
pub(crate) mod kafka;
pub(crate) mod mosquitto;
pub(crate) mod postgres;

use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::harness::secrets::SECRETS;

/// The keys of a stage that logs in.
pub(super) const LOGIN: &str = r#"user = "garua", password = { file = "password" }, tls = { ca = "ca.pem" }"#;

#[allow(deprecated, reason = "it is the one that the product uses")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificate(at: usize) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(SECRETS[at].1.as_bytes()).unwrap()
}

pub(super) fn accept_tls(stream: TcpStream) -> StreamOwned<ServerConnection, TcpStream> {
    let key = PrivateKeyDer::from_pem_slice(SECRETS[2].1.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate(1)], key)
        .unwrap();
    stream.set_nodelay(true).unwrap();
    StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), stream)
}

pub(super) fn connect_tls(port: u16) -> std::io::Result<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate(0)).unwrap();
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connection = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    Ok(StreamOwned::new(connection, TcpStream::connect(("127.0.0.1", port))?))
}
