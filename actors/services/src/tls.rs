//! The `tls` key. Its files are read anew for each connection, so a renewed certificate needs no restart.

use std::sync::Arc;

use garua_plan::form::{Key, Kind, names, optional, required};
use garua_plan::{PlanError, Settings};
use garua_stage::Host;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub(crate) const TLS: Key =
    optional("tls", Kind::Bool, "true", "Whether the connection is encrypted, or with which certificates.")
        .with_keys(KEYS);

pub(crate) const KEYS: &[Key] = &[
    optional(
        "ca",
        Kind::Path,
        "\"ca.pem\"",
        "The authorities to trust; by default a client trusts the system's.",
    ),
    optional("cert", Kind::Path, "\"cert.pem\"", "Its own certificate, which needs key."),
    required("key", Kind::Path, "\"key.pem\"", "The key of that certificate.").only_with("cert", &[]),
];

const MAX_PEM_BYTES: u64 = 1 << 20;

/// Paths of PEM files.
#[derive(Clone, Default)]
pub struct Tls {
    /// Whom to trust. A client trusts the system's authorities without it.
    pub ca: Option<String>,
    /// Its own certificate and key.
    pub identity: Option<(String, String)>,
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl Tls {
    pub(crate) fn read(settings: &Settings) -> Result<Option<Self>, PlanError> {
        let Some(setting) = settings.setting("tls") else { return Ok(None) };
        if !setting.is_table() {
            let is_on =
                setting.read().map_err(|error| error.with_fix("write true, or { ca = \"ca.pem\" }"))?;
            return Ok(bool::then(is_on, Self::default));
        }
        let table: Settings = setting.read()?;
        table.allow_only(&names(KEYS))?;
        let identity = match table.has("cert") || table.has("key") {
            true => Some((table.require("cert", "\"cert.pem\"")?, table.require("key", "\"key.pem\"")?)),
            false => None,
        };
        Ok(Some(Self { ca: table.get("ca")?, identity }))
    }

    /// The text of one of its files.
    pub fn pem(path: &str, host: &Host) -> Result<String, String> {
        String::from_utf8(host.read_small(path, MAX_PEM_BYTES)?)
            .map_err(|_| format!("{path} is not a PEM file"))
    }

    pub(crate) fn client(&self, host: &Host) -> Result<ClientConfig, String> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(self.roots(host)?);
        match self.identity(host)? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(unfitting),
            None => Ok(builder.with_no_client_auth()),
        }
    }

    /// With a `ca`, each client must show a certificate.
    pub(crate) fn server(&self, host: &Host) -> Result<ServerConfig, String> {
        let provider = provider();
        let (chain, key) = self.identity(host)?.ok_or("to serve TLS, `tls` needs `cert` and `key`")?;
        let verifier = match self.ca {
            Some(_) => {
                WebPkiClientVerifier::builder_with_provider(self.roots(host)?.into(), provider.clone())
                    .build()
                    .map_err(|error| error.to_string())?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).map_err(unfitting)
    }

    fn roots(&self, host: &Host) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates(path, host)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        match roots.is_empty() {
            true => Err("there is no authority to trust; name its certificate in `tls.ca`".to_owned()),
            false => Ok(roots),
        }
    }

    fn identity(&self, host: &Host) -> Result<Option<Identity>, String> {
        let Some((cert, key)) = &self.identity else { return Ok(None) };
        let parsed = PrivateKeyDer::from_pem_slice(Self::pem(key, host)?.as_bytes())
            .map_err(|_| format!("{key} has no unencrypted private key in PEM"))?;
        Ok(Some((certificates(cert, host)?, parsed)))
    }
}

#[allow(deprecated, reason = "for lacking post-quantum key exchange; ring builds everywhere we run")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(path: &str, host: &Host) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(Tls::pem(path, host)?.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| format!("{path} has no certificate in PEM"))
}

fn unfitting(error: rustls::Error) -> String {
    format!("`tls.cert` and `tls.key` cannot be used together: {error}")
}
