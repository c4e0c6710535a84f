//! TLS 1.3 that trusts the cluster's CA and nothing else.

use std::sync::Arc;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier, client::Resumption,
    crypto::CryptoProvider, pki_types::CertificateDer, server::WebPkiClientVerifier, version::TLS13,
};

use crate::{Identity, TransportError, expiry::StoppedClock, join::PUBLIC_KEY_BYTES};

const ALPN: &[u8] = b"garua";

#[allow(deprecated, reason = "for lacking post-quantum key exchange; ring is what builds everywhere we run")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn roots(ca: &[u8]) -> Result<Arc<RootCertStore>, TransportError> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from(ca)).map_err(TransportError::tls)?;
    Ok(Arc::new(roots))
}

pub(crate) fn server_builder() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, TransportError> {
    ServerConfig::builder_with_details(provider(), Arc::new(StoppedClock))
        .with_protocol_versions(&[&TLS13])
        .map_err(TransportError::tls)
}

/// Only a server that `admits` new nodes completes a handshake with a client that has no certificate.
pub(crate) fn server(identity: &Identity, admits: bool) -> Result<QuicServerConfig, TransportError> {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(&identity.ca)?, provider());
    let verifier = if admits { verifier.allow_unauthenticated() } else { verifier };
    let mut config = server_builder()?
        .with_client_cert_verifier(verifier.build().map_err(TransportError::tls)?)
        .with_single_cert(identity.chain(), identity.private_key())
        .map_err(TransportError::tls)?;
    config.alpn_protocols = vec![ALPN.into()];
    config.send_tls13_tickets = 0;
    config.try_into().map_err(TransportError::tls)
}

/// A client without an identity can only ask to join.
pub(crate) fn client(ca: &[u8], identity: Option<&Identity>) -> Result<QuicClientConfig, TransportError> {
    let builder = ClientConfig::builder_with_details(provider(), Arc::new(StoppedClock))
        .with_protocol_versions(&[&TLS13])
        .map_err(TransportError::tls)?
        .with_root_certificates(roots(ca)?);
    let mut config = match identity {
        Some(own) => {
            builder.with_client_auth_cert(own.chain(), own.private_key()).map_err(TransportError::tls)?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![ALPN.into()];
    config.resumption = Resumption::disabled();
    config.try_into().map_err(TransportError::tls)
}

/// The certificate that the handshake verified, if the peer showed one.
pub(crate) fn peer_certificate(connection: &quinn::Connection) -> Option<CertificateDer<'static>> {
    connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?.into_iter().next()
}

/// The key in the peer's certificate, as in its join request.
pub(crate) fn peer_key(connection: &quinn::Connection) -> Option<Vec<u8>> {
    let certificate = peer_certificate(connection)?;
    let described = webpki::EndEntityCert::try_from(&certificate).ok()?.subject_public_key_info();
    described.last_chunk::<PUBLIC_KEY_BYTES>().map(|key| key.to_vec())
}
