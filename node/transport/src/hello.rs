//! The exchange that turns an authenticated connection into the pair's link.
//!
//! Both ends send a [`Hello`]. The one whose name sorts first then decides alone, so the two cannot disagree:
//! it answers with the new link's id, or closes the connection. A working link is kept, so simultaneous dials
//! lose no message. It gives way only if the hello shows that the peer has restarted or has lost it.

use std::{io, ops::RangeInclusive, sync::Arc};

use garua_record::encoding;
use quinn::{Connection, RecvStream, SendStream};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{PeerName, TransportError, error::Close, peers::Peers, quic};

pub(crate) const WIRE_VERSIONS: RangeInclusive<u16> = 1..=1;

/// Sent behind a length byte. Later versions may add fields at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) versions: RangeInclusive<u16>,
    /// Drawn at each start of a transport.
    pub(crate) incarnation: u64,
    /// The sender's last link with the receiver, if that has ended.
    pub(crate) lost_link: Option<u64>,
}

/// Succeeds if the pair has a link afterwards, on this connection or a better one.
pub(crate) async fn greet(
    peers: &Arc<Peers>,
    peer: &PeerName,
    connection: &Connection,
) -> Result<(), TransportError> {
    quic::open_up(connection);
    let outcome = tokio::time::timeout(quic::GREETING_TIMEOUT, exchange(peers, peer, connection)).await;
    let error = match outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
        Ok(()) => return Ok(()),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            Close::Refused.apply(connection, &error.to_string());
            return Err(TransportError::Versions(error.to_string()));
        }
        Err(error) => TransportError::exchange(peer, connection, error),
    };
    match connection.close_reason() {
        Some(quinn::ConnectionError::ApplicationClosed(close))
            if close.error_code == Close::Superseded.code() =>
        {
            Ok(())
        }
        _ => {
            Close::Broken.apply(connection, "the hello failed");
            Err(error)
        }
    }
}

async fn exchange(peers: &Arc<Peers>, peer: &PeerName, connection: &Connection) -> io::Result<()> {
    let dialled = connection.side().is_client();
    let (mut send, mut receive) =
        if dialled { connection.open_bi().await? } else { connection.accept_bi().await? };
    let ours = peers.hello_for(peer);
    write_hello(&mut send, &ours).await?;
    let theirs = read_hello(&mut receive).await?;
    if theirs.versions.start() > ours.versions.end() || ours.versions.start() > theirs.versions.end() {
        let speaks = |name, hello: &Hello| {
            format!("{name} speaks wire versions {} to {}", hello.versions.start(), hello.versions.end())
        };
        let cause =
            format!("{}, but {}; upgrade the older", speaks(&peers.name, &ours), speaks(peer, &theirs));
        return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
    }
    if peers.name < *peer {
        if let Some(id) = peers.offer(peer, connection, &theirs, None) {
            send.write_u64(id).await?;
        }
    } else {
        let id = receive.read_u64().await?;
        peers.offer(peer, connection, &theirs, Some(id));
    }
    Ok(())
}

async fn write_hello(stream: &mut SendStream, hello: &Hello) -> io::Result<()> {
    let body = encoding::encode(hello);
    Ok(stream.write_all(&[&[body.len() as u8], body.as_slice()].concat()).await?)
}

async fn read_hello(stream: &mut RecvStream) -> io::Result<Hello> {
    let mut body = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut body).await.map_err(io::Error::other)?;
    encoding::decode_next(&mut body.as_slice()).map_err(io::Error::other)
}
