//! What can go wrong, and whether trying again can help.

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

use garua_record::suggest::printable;
use quinn::{ConnectionError, TransportErrorCode, VarInt};

use crate::{MAX_MESSAGE_BYTES, PeerName, relay::PeerId};

#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum TransportError {
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("{0}")]
    Name(String),
    #[error("not a join token: {0}; copy the whole of the coordinator's join.token")]
    Token(&'static str),
    #[error("the join token has format {0}, and this Garua reads 1; upgrade Garua")]
    TokenVersion(u32),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot open a UDP socket on {address}: {cause}")]
    Socket { address: SocketAddr, cause: String },
    #[error("the peer at {0} belongs to another cluster; check the address and the join token")]
    OtherCluster(SocketAddr),
    #[error("the peer at {address} is not {expected}; check the address")]
    OtherPeer { address: SocketAddr, expected: PeerName },
    #[error("{peer} refused: {reason}")]
    Refused { peer: PeerName, reason: String },
    #[error("{peer} refuses for now: {reason}")]
    Postponed { peer: PeerName, reason: String },
    /// This node has been replaced, or runs on a copy of another's data folder.
    #[error("{peer} refused this node: {reason}")]
    Expelled { peer: PeerName, reason: String },
    #[error("{0}")]
    Versions(String),
    #[error("cannot reach {peer} at {address}: {cause}")]
    Unreachable { peer: PeerName, address: SocketAddr, cause: String },
    #[error("no connection to {peer}: {cause}")]
    NotConnected { peer: PeerName, cause: String },
    #[error("the request to {peer} failed: {cause}")]
    Call { peer: PeerName, cause: String },
    #[error("{peer} did not answer within {timeout:?}")]
    Timeout { peer: PeerName, timeout: Duration },
    #[error("a message of {0} bytes is over the limit of {MAX_MESSAGE_BYTES}")]
    TooLarge(usize),
    #[error("the transport is closed")]
    Closed,
}

impl TransportError {
    /// Whether somebody has to change something before another try can succeed.
    pub fn is_permanent(&self) -> bool {
        !matches!(
            self,
            Self::Postponed { .. }
                | Self::Unreachable { .. }
                | Self::NotConnected { .. }
                | Self::Call { .. }
                | Self::Timeout { .. }
        )
    }

    pub(crate) fn file(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn tls(cause: impl ToString) -> Self {
        Self::Tls(cause.to_string())
    }

    pub(crate) fn unreachable(peer: &PeerName, address: SocketAddr, cause: impl ToString) -> Self {
        let (peer, cause) = (peer.clone(), cause.to_string());
        match PeerId::at(address) {
            Some(_) => Self::NotConnected { peer, cause: format!("through a relay: {cause}") },
            None => Self::Unreachable { peer, address, cause },
        }
    }

    /// Names the cause of a connection that ended before it was up.
    pub(crate) fn handshake(peer: &PeerName, address: SocketAddr, error: ConnectionError) -> Self {
        const BAD_CERTIFICATE_ALERT: u8 = 42;
        const UNKNOWN_CA_ALERT: u8 = 48;
        match error {
            ConnectionError::TransportError(e) if e.code == TransportErrorCode::crypto(UNKNOWN_CA_ALERT) => {
                Self::OtherCluster(address)
            }
            ConnectionError::TransportError(e)
                if e.code == TransportErrorCode::crypto(BAD_CERTIFICATE_ALERT) =>
            {
                Self::OtherPeer { address, expected: peer.clone() }
            }
            ConnectionError::ApplicationClosed(ref close) => {
                let (peer, reason) =
                    (peer.clone(), printable(&String::from_utf8_lossy(&close.reason)).to_string());
                match close.error_code {
                    code if code == Close::Refused.code() => Self::Refused { peer, reason },
                    code if code == Close::Later.code() => Self::Postponed { peer, reason },
                    code if code == Close::Expelled.code() => Self::Expelled { peer, reason },
                    _ => Self::unreachable(&peer, address, error),
                }
            }
            other => Self::unreachable(peer, address, other),
        }
    }

    /// Like [`Self::handshake`], for an error on one of the connection's streams.
    pub(crate) fn exchange(peer: &PeerName, connection: &quinn::Connection, error: io::Error) -> Self {
        match connection.close_reason() {
            Some(reason) => Self::handshake(peer, connection.remote_address(), reason),
            None => Self::unreachable(peer, connection.remote_address(), error),
        }
    }
}

/// Why we closed a connection, as the peer is told.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Close {
    Done = 0,
    Refused = 1,
    /// The pair has a better connection.
    Superseded = 2,
    Broken = 3,
    /// A refusal that may not last.
    Later = 4,
    /// The peer has no right to its name, and must stop.
    Expelled = 5,
}

impl Close {
    pub(crate) fn code(self) -> VarInt {
        VarInt::from_u32(self as u32)
    }

    pub(crate) fn apply(self, connection: &quinn::Connection, reason: &str) {
        connection.close(self.code(), reason.as_bytes());
    }
}
