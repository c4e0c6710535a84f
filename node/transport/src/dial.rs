//! Dialling a peer for as long as it is wanted.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use quinn::{Connection, Endpoint};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{PeerName, TransportError, hello, peers::Peers, quic};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// A link that ends sooner counts as a failure, or two peers could reconnect in a tight loop.
const STEADY_AFTER: Duration = Duration::from_millis(250);
const SHORTEST_KNOCK: Duration = Duration::from_millis(200);
const KNOCK_ROUND_TRIPS: u32 = 4;
/// Knocks are this part of the outage apart, so they thin out, and end after half a minute.
const KNOCKS_PER_OUTAGE: u32 = 16;

pub(crate) async fn keep_connected(
    peers: Arc<Peers>,
    endpoint: Endpoint,
    peer: PeerName,
    address: SocketAddr,
) {
    let (mut backoff, mut lost_at) = (FIRST_BACKOFF, Instant::now());
    // The peer's latest error may be that of another of its addresses.
    let mut logged = None;
    loop {
        let waiting_since = Instant::now();
        peers.until(|| peers.needs_link(&peer)).await;
        if waiting_since.elapsed() > STEADY_AFTER {
            (backoff, lost_at, logged) = (FIRST_BACKOFF, Instant::now(), None);
        }
        let started = Instant::now();
        let attempt = async {
            let connection = tokio::select! {
                connected = quic::connect(&endpoint, &peer, address) => connected?,
                Some(connected) = knock(&peers, &endpoint, &peer, address, lost_at) => connected?,
            };
            hello::greet(&peers, &peer, &connection).await
        };
        if let Err(error) = attempt.await
            && peers.link(&peer).is_none()
            && !peers.is_closed()
            && peers.note_error(&peer, error.to_string())
            && logged.replace(error.to_string()) != logged
            && peers.log_limit.allows()
        {
            tracing::warn!("{error}; dialling again");
        }
        // A steady link ends the pause, so that its loss is answered at once.
        let steady = async {
            peers.until(|| !peers.needs_link(&peer)).await;
            sleep(STEADY_AFTER).await;
        };
        tokio::select! {
            () = sleep_until(started + backoff) => {}
            () = steady => backoff = FIRST_BACKOFF,
        }
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// Short attempts beside a patient one, whose retries soon lie seconds apart. They find a restarted peer at once.
async fn knock(
    peers: &Peers,
    endpoint: &Endpoint,
    peer: &PeerName,
    address: SocketAddr,
    lost_at: Instant,
) -> Option<Result<Connection, TransportError>> {
    let shortest = SHORTEST_KNOCK.max(peers.last_rtt(peer).unwrap_or(quic::INITIAL_RTT) * KNOCK_ROUND_TRIPS);
    let period = || shortest.max(lost_at.elapsed() / KNOCKS_PER_OUTAGE);
    sleep(period()).await;
    while period() < MAX_BACKOFF && peers.needs_link(peer) {
        if let Ok(connected) = timeout(period(), quic::connect(endpoint, peer, address)).await {
            return Some(connected);
        }
    }
    None
}
