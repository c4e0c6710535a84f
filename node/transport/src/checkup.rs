//! Asking a coordinator for its time, which shows that UDP gets there and back. It takes no certificate, so it
//! does not disturb a node that is running.

use std::{io, net::SocketAddr, time::Duration};

use garua_record::time;
use quinn::{Connection, SendStream};
use tokio::time::{Instant, timeout};

use crate::{COORDINATOR, Identity, JoinToken, PeerName, TransportError, error::Close, join, quic, secret};

/// In place of a join request, whose first byte is a version from 1 on.
pub(crate) const TIME_REQUEST: &[u8] = &[0];

#[derive(Clone, Copy, Debug)]
pub struct Checkup {
    pub round_trip: Duration,
    /// By how many microseconds this machine's clock is ahead.
    pub clock_skew: i64,
}

impl Identity {
    /// Tries the coordinator at `address`, which must be of this identity's cluster.
    pub async fn check_up(&self, address: SocketAddr) -> Result<Checkup, TransportError> {
        check_up(&self.ca, address).await
    }
}

impl JoinToken {
    /// As [`Identity::check_up`]. The secret is not sent.
    pub async fn check_up(&self, address: SocketAddr) -> Result<Checkup, TransportError> {
        check_up(&self.ca, address).await
    }
}

async fn check_up(ca: &[u8], address: SocketAddr) -> Result<Checkup, TransportError> {
    let socket = quic::bind(if address.is_ipv4() { quic::ANY_IPV4 } else { quic::ANY_IPV6 }, None)?;
    let (key, peer) = (secret::random_bytes::<32>(), PeerName::from(COORDINATOR));
    let (endpoint, _) = quic::endpoint(socket, &key, None, quic::client_config(ca, None)?)?;
    let connection = quic::connect(&endpoint, &peer, address).await?;
    let asked_at = Instant::now();
    let told = timeout(quic::GREETING_TIMEOUT, join::ask(&connection, TIME_REQUEST))
        .await
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
        .and_then(|answer| answer.try_into().map_err(|_| io::Error::other("its answer is no time")))
        .map_err(|error| TransportError::exchange(&peer, &connection, error))?;
    let halfway = time::now() - asked_at.elapsed().as_micros() as i64 / 2;
    let checkup = Checkup {
        round_trip: connection.rtt(),
        clock_skew: halfway.saturating_sub(i64::from_le_bytes(told)),
    };
    Close::Done.apply(&connection, "checked");
    endpoint.wait_idle().await;
    Ok(checkup)
}

pub(crate) async fn tell_time(connection: &Connection, mut send: SendStream) -> io::Result<()> {
    send.write_all(&time::now().to_le_bytes()).await?;
    send.finish()?;
    connection.closed().await;
    Ok(())
}
