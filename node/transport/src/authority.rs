//! The cluster's certificate authority.

use std::{fmt, path::Path, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use garua_record::{encoding, time};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::PrivateKeyDer;
use serde::{Deserialize, Serialize};

use crate::{COORDINATOR, Identity, JoinToken, TransportError, expiry, name::dns_name, secret, tls};

const FILE_NAME: &str = "authority.keys";
/// Gateways without a clock battery boot in this year.
const FIRST_VALID_YEAR: i32 = 1970;
const LAST_VALID_YEAR: i32 = 2200;
const PEM_LINE_BYTES: usize = 48;

#[derive(Serialize, Deserialize)]
struct Stored {
    ca: Vec<u8>,
    ca_key: Vec<u8>,
    coordinator_key: Vec<u8>,
    join_secret: String,
}

/// Signs the certificates of one cluster, and holds its join secret.
pub struct Authority {
    stored: Stored,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// The authority kept in `dir`, if any.
    pub fn load(dir: impl AsRef<Path>) -> Result<Option<Self>, TransportError> {
        secret::load(&dir.as_ref().join(FILE_NAME))?.map(Self::from_stored).transpose()
    }

    /// Opens the authority kept in `dir`, or founds a new cluster there.
    pub fn load_or_create(dir: impl AsRef<Path>) -> Result<Self, TransportError> {
        if let Some(authority) = Self::load(&dir)? {
            return Ok(authority);
        }
        let authority = Self::create()?;
        authority.save(dir)?;
        Ok(authority)
    }

    /// Founds a new cluster, and keeps it nowhere.
    pub fn create() -> Result<Self, TransportError> {
        let key = new_key()?;
        Self::from_stored(Stored {
            ca: ca_params(&key).self_signed(&key).map_err(TransportError::tls)?.der().to_vec(),
            ca_key: key.serialize_der(),
            coordinator_key: new_key()?.serialize_der(),
            join_secret: secret::random_secret(),
        })
    }

    /// Keeps it where [`Self::load_or_create`] looks.
    pub fn save(&self, dir: impl AsRef<Path>) -> Result<(), TransportError> {
        secret::save(&dir.as_ref().join(FILE_NAME), &self.stored)
    }

    /// All its secrets, in the clear. Whoever stores them adds a version.
    pub fn to_bytes(&self) -> Vec<u8> {
        encoding::encode(&self.stored)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, TransportError> {
        Self::from_stored(encoding::decode(bytes).map_err(TransportError::tls)?)
    }

    fn from_stored(stored: Stored) -> Result<Self, TransportError> {
        let key = parse_key(&stored.ca_key)?;
        Ok(Self { issuer: Issuer::new(ca_params(&key), key), stored })
    }

    pub fn join_token(&self) -> JoinToken {
        self.join_token_with(self.stored.join_secret.clone())
    }

    /// `secret` is a [`random_secret`](crate::random_secret), which an [`Admit`](crate::Admit) has to know.
    pub fn join_token_with(&self, secret: String) -> JoinToken {
        JoinToken { secret, ca: self.stored.ca.clone() }
    }

    pub fn coordinator_identity(&self) -> Result<Identity, TransportError> {
        self.identity(COORDINATOR, &parse_key(&self.stored.coordinator_key)?)
    }

    /// TLS for the REST API, valid for these host names and IP addresses under [`Self::ca_pem`].
    pub fn api_server_config(&self, hosts: &[String]) -> Result<rustls::ServerConfig, TransportError> {
        let key = new_key()?;
        let usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = self.sign(base_params("Garua API"), hosts.to_vec(), usages, &key)?;
        tls::server_builder()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
            .map_err(TransportError::tls)
    }

    pub fn ca_pem(&self) -> String {
        let lines = self.stored.ca.chunks(PEM_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line) + "\n");
        format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", lines.collect::<String>())
    }

    /// Whether it is that of [`Self::join_token`].
    pub fn accepts_secret(&self, offered: &[u8]) -> bool {
        secret::secrets_match(&self.stored.join_secret, offered)
    }

    pub(crate) fn identity(&self, name: &str, key: &KeyPair) -> Result<Identity, TransportError> {
        Ok(Identity {
            name: name.into(),
            ca: self.stored.ca.clone(),
            certificate: self.certify(name, key.public_key_raw())?,
            key: key.serialize_der(),
            start: Default::default(),
        })
    }

    /// A new certificate for a node whose present one ends at `ends_at`, if it is time for that.
    pub fn renew(&self, name: &str, public_key: &[u8], ends_at: i64) -> Option<Vec<u8>> {
        expiry::is_due_for_renewal(ends_at, time::now()).then(|| self.certify(name, public_key).ok())?
    }

    pub(crate) fn certify(&self, name: &str, public_key: &[u8]) -> Result<Vec<u8>, TransportError> {
        // The coordinator's never ends, so that a node with any clock can reach it. It has the CA's key anyway.
        let ends_at = (name != COORDINATOR).then(|| time::now() + expiry::CERTIFICATE_LIFE);
        self.certify_until(name, public_key, ends_at)
    }

    /// A peer chooses nothing in its certificate but the key.
    pub(crate) fn certify_until(
        &self,
        name: &str,
        public_key: &[u8],
        ends_at: Option<i64>,
    ) -> Result<Vec<u8>, TransportError> {
        let mut params = base_params("Garua peer");
        if let Some(ends_at) = ends_at {
            let latest = (params.not_after - params.not_before).unsigned_abs();
            params.not_after = params.not_before + Duration::from_micros(ends_at.unsigned_abs()).min(latest);
        }
        let usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        self.sign(params, vec![dns_name(name)], usages, &PublicKey(public_key))
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        hosts: Vec<String>,
        usages: Vec<ExtendedKeyUsagePurpose>,
        key: &impl PublicKeyData,
    ) -> Result<Vec<u8>, TransportError> {
        params.subject_alt_names =
            CertificateParams::new(hosts).map_err(TransportError::tls)?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer).map_err(TransportError::tls)?.der().to_vec())
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

/// P-256, because browsers accept it for the API.
pub(crate) fn new_key() -> Result<KeyPair, TransportError> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(TransportError::tls)
}

pub(crate) fn parse_key(pkcs8: &[u8]) -> Result<KeyPair, TransportError> {
    KeyPair::try_from(pkcs8).map_err(TransportError::tls)
}

struct PublicKey<'a>(&'a [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

/// Part of the storage format: the issuer of new certificates is rebuilt from this at each start.
fn ca_params(key: &KeyPair) -> CertificateParams {
    // A subject of its own makes another cluster an unknown issuer, rather than a bad signature.
    let cluster = secret::hex(&secret::sha256(key.public_key_raw())[..8]);
    let mut params = base_params(&format!("Garua cluster {cluster}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn base_params(subject: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = rcgen::date_time_ymd(FIRST_VALID_YEAR, 1, 1);
    params.not_after = rcgen::date_time_ymd(LAST_VALID_YEAR, 12, 31);
    params
}
