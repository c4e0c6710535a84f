//! The servers, and the certificates and the password that all of them use.

#[cfg(feature = "kafka")]
pub(crate) mod kafka;
pub(crate) mod mosquitto;
pub(crate) mod postgres;

use std::net::TcpStream;
use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::harness::Scratch;

pub(crate) const PASSWORD: &str = "s3c 'r\"t@/";

/// The keys of a stage that logs in.
pub(super) const LOGIN: &str = r#"user = "garua", password = { file = "password" }, tls = { ca = "ca.pem" }"#;

/// The names and contents of their files.
pub(super) static SECRETS: LazyLock<[(&str, String); 5]> = LazyLock::new(|| {
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (ca, key) = (authority("ours"), KeyPair::generate().unwrap());
    let cert = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    [
        ("ca.pem", ca.pem()),
        ("cert.pem", cert.pem()),
        ("key.pem", key.serialize_pem()),
        ("other-ca.pem", authority("theirs").pem()),
        ("password", format!("{PASSWORD}\n")),
    ]
});

/// A folder that has them.
pub(crate) fn secured() -> Scratch {
    let scratch = Scratch::new();
    SECRETS.iter().for_each(|(name, content)| _ = scratch.write(name, content));
    scratch
}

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
