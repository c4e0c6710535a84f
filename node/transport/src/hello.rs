//! The exchange that turns an authenticated connection into the pair's link.
//!
//! Both ends send a [`Hello`]. The one whose name sorts first then decides alone, so the two cannot disagree:
//! it answers with the new link's id, or closes the connection. A working link is kept, so simultaneous dials
//! lose no message. It gives way only if the hello shows that the peer has lost it, or is a new process and the
//! old one no longer answers.

use std::{io, ops::RangeInclusive, sync::Arc};

use garua_record::encoding;
use quinn::{Connection, RecvStream, SendStream};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Boots, PeerName, TransportError, error::Close, expiry, peers::Peers, quic, rival, tls};

/// A link uses the highest that both ends speak. It covers all that they say, in the layers above too.
pub(crate) const WIRE_VERSIONS: RangeInclusive<u16> = 2..=2;

/// Sent behind a length byte. In every version it begins with `versions`, and later ones may add fields at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) versions: RangeInclusive<u16>,
    /// Drawn at each start of a transport.
    pub(crate) incarnation: u64,
    /// The sender's last link with the receiver, if that has ended.
    pub(crate) lost_link: Option<u64>,
    pub(crate) boots: Boots,
    /// As in [`crate::boots::Start`].
    pub(crate) place: u64,
    /// The fingerprint of its site's name, if it has one.
    pub(crate) site: Option<u64>,
    pub(crate) is_metered: bool,
}

/// On what grounds a peer uses its name.
#[derive(Clone, Debug)]
pub struct Claim {
    pub public_key: Vec<u8>,
    pub boots: Boots,
    /// Its certificate has ended. Only the coordinator is asked about such a peer.
    pub has_expired: bool,
}

/// What the handshake and the hello have shown of a peer.
pub(crate) struct Greeted {
    pub(crate) wire_version: u16,
    pub(crate) incarnation: u64,
    pub(crate) lost_link: Option<u64>,
    pub(crate) place: u64,
    pub(crate) claim: Claim,
    pub(crate) is_at_our_site: bool,
    /// Either end is.
    pub(crate) is_metered: bool,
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
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Err(TransportError::NotConnected { peer: peer.clone(), cause: error.to_string() });
        }
        Err(error) => TransportError::exchange(peer, connection, error),
    };
    peers.heed_expulsion(peer, connection);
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
    let body = read_hello(&mut receive).await?;
    let versions: RangeInclusive<u16> =
        encoding::decode_next(&mut body.as_slice()).map_err(io::Error::other)?;
    let wire_version = *versions.end().min(ours.versions.end());
    if !(versions.contains(&wire_version) && ours.versions.contains(&wire_version)) {
        let speaks = |name, versions: &RangeInclusive<u16>| {
            format!("{name} speaks wire versions {} to {}", versions.start(), versions.end())
        };
        let cause = format!(
            "{}, but {}; upgrade the older",
            speaks(&peers.name, &ours.versions),
            speaks(peer, &versions)
        );
        return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
    }
    let Hello { incarnation, lost_link, boots, place, site, is_metered, .. } =
        encoding::decode_next(&mut body.as_slice()).map_err(io::Error::other)?;
    let public_key =
        tls::peer_key(connection).ok_or_else(|| io::Error::other("its certificate has no key"))?;
    let has_expired =
        tls::peer_certificate(connection).is_none_or(|it| expiry::end_of(&it) < peers.clock.now());
    let greeted = Greeted {
        wire_version,
        incarnation,
        lost_link,
        place,
        claim: Claim { public_key, boots, has_expired },
        is_at_our_site: site.is_some() && site == ours.site,
        is_metered: is_metered || ours.is_metered,
    };

    let denied = |reason| io::Error::new(io::ErrorKind::PermissionDenied, reason);
    let replaceable = rival::settle(peers, peer, connection, &greeted).await.map_err(denied)?;
    let decided = if peers.name < *peer { None } else { Some(receive.read_u64().await?) };
    if let Some(id) = peers.offer(peer, connection, greeted, replaceable, decided).map_err(denied)?
        && decided.is_none()
    {
        send.write_u64(id).await?;
    }
    Ok(())
}

async fn write_hello(stream: &mut SendStream, hello: &Hello) -> io::Result<()> {
    let body = encoding::encode(hello);
    Ok(stream.write_all(&[&[body.len() as u8], body.as_slice()].concat()).await?)
}

async fn read_hello(stream: &mut RecvStream) -> io::Result<Vec<u8>> {
    let mut body = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut body).await.map_err(io::Error::other)?;
    Ok(body)
}
