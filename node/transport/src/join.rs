//! Joining: a node trades the join secret for a certificate.
//!
//! The request is a version byte, the secret, a public key and the name. The answer is the certificate, and a
//! refusal is the reason with which the connection closes. Strangers write the request, so it has a fixed
//! layout and no lengths to believe.

use std::{io, net::SocketAddr, path::Path, sync::Arc};

use quinn::Connection;
use rcgen::KeyPair;

use crate::{
    Authority, COORDINATOR, Identity, JoinToken, PeerName, TransportError, WrapSocket,
    authority::{new_key, parse_key},
    checkup,
    error::Close,
    name::name_in,
    peers::Peers,
    quic,
    secret::{self, SECRET_CHARS},
    validate_name,
};

const KEY_FILE_NAME: &str = "node.keys";
const JOIN_VERSION: u8 = 1;
/// An uncompressed point of P-256.
pub(crate) const PUBLIC_KEY_BYTES: usize = 65;
const MAX_REQUEST_BYTES: usize = 1 << 10;
const MAX_CERTIFICATE_BYTES: usize = 4 << 10;

/// Decides whether the node with this name, public key and secret of a join token may join. It may block.
pub type Admit = Arc<dyn Fn(&str, &[u8], &[u8]) -> Result<(), Denial> + Send + Sync>;

/// Why a node may not join.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    Final(String),
    /// The node keeps trying.
    ForNow(String),
}

impl<T: Into<String>> From<T> for Denial {
    fn from(reason: T) -> Self {
        Self::Final(reason.into())
    }
}

/// Lets a transport admit new nodes.
#[derive(Clone)]
pub struct Admission {
    pub authority: Arc<Authority>,
    /// Called once the name has been checked.
    pub admit: Admit,
}

/// Makes one attempt to get an identity from the coordinator, and saves it in `dir`.
pub async fn join(
    dir: impl AsRef<Path>,
    coordinator: SocketAddr,
    token: &JoinToken,
    name: &str,
    wrap_socket: Option<WrapSocket>,
) -> Result<Identity, TransportError> {
    validate_name(name).map_err(TransportError::Name)?;
    let key = saved_key(dir.as_ref())?;
    let local = if coordinator.is_ipv4() { quic::ANY_IPV4 } else { quic::ANY_IPV6 };
    let socket = quic::bind(local, wrap_socket.as_ref())?;
    let (endpoint, _) =
        quic::endpoint(socket, key.serialized_der(), None, quic::client_config(&token.ca, None)?)?;

    let peer = PeerName::from(COORDINATOR);
    let connection = quic::connect(&endpoint, &peer, coordinator).await?;
    let request = [&[JOIN_VERSION], token.secret.as_bytes(), key.public_key_raw(), name.as_bytes()].concat();
    let certificate = tokio::time::timeout(quic::GREETING_TIMEOUT, ask(&connection, &request))
        .await
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
        .map_err(|error| TransportError::exchange(&peer, &connection, error))?;
    Close::Done.apply(&connection, "joined");

    if name_in(&certificate.as_slice().into()).as_deref() != Some(name) {
        return Err(TransportError::unreachable(&peer, coordinator, "its answer is not our certificate"));
    }
    let identity = Identity {
        name: name.into(),
        ca: token.ca.clone(),
        certificate,
        key: key.serialize_der(),
        start: Default::default(),
    };
    identity.save(dir.as_ref())?;
    Ok(identity)
}

/// The key is on disk before anybody hears of it, so that after a crash the node is known by the same one.
fn saved_key(dir: &Path) -> Result<KeyPair, TransportError> {
    if let Some(key) = load_key(dir)? {
        return Ok(key);
    }
    let key = new_key()?;
    secret::save(&dir.join(KEY_FILE_NAME), &key.serialize_der())?;
    Ok(key)
}

pub(crate) fn load_key(dir: &Path) -> Result<Option<KeyPair>, TransportError> {
    secret::load::<Vec<u8>>(&dir.join(KEY_FILE_NAME))?.as_deref().map(parse_key).transpose()
}

pub(crate) async fn ask(connection: &Connection, request: &[u8]) -> io::Result<Vec<u8>> {
    let (mut send, mut receive) = connection.open_bi().await?;
    send.write_all(request).await?;
    send.finish()?;
    receive.read_to_end(MAX_CERTIFICATE_BYTES).await.map_err(io::Error::other)
}

impl Admission {
    /// Answers the one request that a connection without a certificate may make.
    pub(crate) async fn serve(&self, connection: &Connection, peers: &Peers) -> io::Result<()> {
        let (mut send, mut receive) = connection.accept_bi().await?;
        let request = receive.read_to_end(MAX_REQUEST_BYTES).await.map_err(io::Error::other)?;
        if request == checkup::TIME_REQUEST {
            return checkup::tell_time(connection, send).await;
        }
        let admission = self.clone();
        match tokio::task::spawn_blocking(move || admission.decide(&request)).await? {
            Ok(certificate) => {
                send.write_all(&certificate).await?;
                send.finish()?;
                // An acknowledged certificate may still be unread, and closing first could discard it.
                connection.closed().await;
                Ok(())
            }
            Err(denial) => {
                let (close, reason) = match denial {
                    // That of a coordinator which has just stood down must not be final.
                    Denial::Final(reason) if peers.is_open() => (Close::Refused, reason),
                    Denial::Final(reason) | Denial::ForNow(reason) => (Close::Later, reason),
                };
                close.apply(connection, &reason);
                Err(io::Error::other(reason))
            }
        }
    }

    fn decide(&self, request: &[u8]) -> Result<Vec<u8>, Denial> {
        const MALFORMED: &str = "the join request is malformed";
        let (&version, rest) = request.split_first().ok_or(MALFORMED)?;
        if version != JOIN_VERSION {
            return Err(format!(
                "the node joins by version {version} and the coordinator by {JOIN_VERSION}; upgrade the older"
            )
            .into());
        }
        let (secret, rest) = rest.split_at_checked(SECRET_CHARS).ok_or(MALFORMED)?;
        let (public_key, name) = rest.split_at_checked(PUBLIC_KEY_BYTES).ok_or(MALFORMED)?;
        let name = str::from_utf8(name).map_err(|_| MALFORMED)?;
        validate_name(name)?;
        (self.admit)(name, public_key, secret)?;
        self.authority.certify(name, public_key).map_err(|error| error.to_string().into())
    }
}
