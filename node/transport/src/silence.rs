//! Noticing that a link has gone silent, long before it times out.
//!
//! A restarted peer resets a connection only when a packet of it arrives, and on a link that is idle, or whose
//! window is full, that can take seconds. So a silent link is kept, and its peer is dialled beside it.

use std::{convert::Infallible, time::Duration};

use crate::{link::Link, peers::Peers};

const SHORTEST_QUIET: Duration = Duration::from_millis(200);
/// Longer than QUIC's keep-alive, so that a long link, which may be metered, carries nothing more.
const LONGEST_QUIET: Duration = Duration::from_millis(1500);
const QUIET_ROUND_TRIPS: u32 = 40;

pub(crate) async fn watch(peers: &Peers, link: &Link) -> Infallible {
    let received = || link.connection.stats().udp_rx.datagrams;
    loop {
        let (before, rtt) = (received(), link.connection.rtt());
        tokio::time::sleep((rtt * QUIET_ROUND_TRIPS).clamp(SHORTEST_QUIET, LONGEST_QUIET)).await;
        if received() == before && !link.is_silent() {
            if !peers.is_dialling(&link.peer) {
                continue;
            }
            link.answers_within(SHORTEST_QUIET + 2 * rtt).await;
        }
        if link.set_silent(received() == before) {
            peers.wake_diallers();
        }
    }
}
