//! Dialling a peer for as long as it is wanted.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use quinn::Endpoint;
use tokio::time::{Instant, sleep_until};

use crate::{PeerName, hello, peers::Peers, quic};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

pub(crate) async fn keep_connected(
    peers: Arc<Peers>,
    endpoint: Endpoint,
    peer: PeerName,
    address: SocketAddr,
) {
    let mut backoff = FIRST_BACKOFF;
    // The peer's latest error may be that of another of its addresses.
    let mut logged = None;
    loop {
        peers.until(|| peers.link(&peer).is_none()).await;
        let started = Instant::now();
        let attempt =
            async { hello::greet(&peers, &peer, &quic::connect(&endpoint, &peer, address).await?).await };
        if let Err(error) = attempt.await
            && peers.link(&peer).is_none()
            && peers.note_error(&peer, error.to_string())
            && logged.replace(error.to_string()) != logged
            && peers.log_limit.allows()
        {
            tracing::warn!("{error}; dialling again");
        }
        // A link that ends at once counts as a failure, or two peers could reconnect in a tight loop.
        let attempted = Instant::now();
        peers.until(|| peers.link(&peer).is_none()).await;
        if attempted.elapsed() > MAX_BACKOFF {
            (backoff, logged) = (FIRST_BACKOFF, None);
        }
        sleep_until(started + backoff).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}
