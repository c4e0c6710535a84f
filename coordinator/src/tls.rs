//! What the API's client and the gateway to etcd share of TLS.

use std::sync::Arc;

use ureq::tls::{Certificate, PemItem, TlsConfig, TlsConfigBuilder};

#[allow(deprecated, reason = "for lacking post-quantum key exchange; ring builds everywhere we run")]
pub(crate) fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn tls_config() -> TlsConfigBuilder {
    TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(provider()))
}

pub(crate) fn certificates(pem: &str) -> Vec<Certificate<'static>> {
    let items = ureq::tls::parse_pem(pem.as_bytes()).map_while(Result::ok);
    let certificates = items.filter_map(|item| match item {
        PemItem::Certificate(certificate) => Some(certificate),
        _ => None,
    });
    certificates.collect()
}
