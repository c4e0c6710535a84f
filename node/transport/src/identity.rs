//! What a peer proves its name with.

use std::{fmt, path::Path};

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use crate::{Boots, PeerName, TransportError, boots::Start, expiry, join, name::name_in, secret, tls};

const FILE_NAME: &str = "identity.keys";

/// A private key, its certificate, and the CA that signed it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub(crate) name: PeerName,
    pub(crate) ca: Vec<u8>,
    pub(crate) certificate: Vec<u8>,
    pub(crate) key: Vec<u8>,
    #[serde(skip)]
    pub(crate) start: Start,
}

impl Identity {
    /// The identity that [`join`](crate::join) saved in `dir`, if any.
    pub fn load(dir: impl AsRef<Path>) -> Result<Option<Self>, TransportError> {
        secret::load(&dir.as_ref().join(FILE_NAME))
    }

    /// Fails if a file of the identity in `dir` is damaged or of a newer format. Writes nothing.
    pub fn check(dir: impl AsRef<Path>) -> Result<(), TransportError> {
        let dir = dir.as_ref();
        if dir.is_dir() {
            Self::load(dir)?;
            join::load_key(dir)?;
            Boots::load(dir)?;
            crate::RevokedKeys::load(dir)?;
        }
        Ok(())
    }

    /// Records in `dir` that its node starts, so that peers can tell it from a copy. The caller must hold the
    /// folder's lock from before this until the transport is closed.
    pub fn started_in(self, dir: impl AsRef<Path>) -> Result<Self, TransportError> {
        Ok(Self { start: Start::record(dir.as_ref())?, ..self })
    }

    pub fn name(&self) -> &PeerName {
        &self.name
    }

    /// Whether this identity is of the cluster that `token` admits to.
    pub fn belongs_to(&self, token: &crate::JoinToken) -> bool {
        self.ca == token.ca
    }

    /// When its certificate ends, in microseconds since 1970.
    pub fn ends_at(&self) -> i64 {
        expiry::end_of(&self.certificate)
    }

    /// Itself with a later certificate, provided that this is for its name and key.
    pub fn renewed(&self, certificate: Vec<u8>) -> Result<Self, TransportError> {
        if name_in(&certificate.as_slice().into()).as_ref() != Some(&self.name) {
            return Err(TransportError::tls("the new certificate is not for this node"));
        }
        let renewed = Self { certificate, ..self.clone() };
        tls::server(&renewed, false).map(|_| renewed)
    }

    pub fn save(&self, dir: &Path) -> Result<(), TransportError> {
        secret::save(&dir.join(FILE_NAME), self)
    }

    pub(crate) fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![self.certificate.clone().into()]
    }

    pub(crate) fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::Pkcs8(self.key.clone().into())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("name", &self.name).finish_non_exhaustive()
    }
}
