//! Keeping a link alive, noticing that it has gone silent, and at last giving it up.
//!
//! A restarted peer resets a connection only when a packet of it arrives, and on a link that is idle, or whose
//! window is full, that can take seconds. So a silent link is kept, and its peer is dialled beside it.
//!
//! QUIC's own keep-alive is fixed before the hello has told whether the link is metered, so it is not used.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use quinn::Connection;

use crate::{link::Link, peers::Peers};

const SHORTEST_QUIET: Duration = Duration::from_millis(200);
/// Longer than the keep-alive, so that a long link carries nothing more.
const LONGEST_QUIET: Duration = Duration::from_millis(1500);
const QUIET_ROUND_TRIPS: u32 = 40;

/// A metered link is never probed. It is silent once its packets have gone unanswered for so many looks.
const UNANSWERED_LOOKS: u32 = 3;

/// The last two count looks without a packet, so a process that stood still blames nobody.
struct Rhythm {
    look: Duration,
    ping_after: u32,
    dead_after: u32,
}

const USUAL: Rhythm = Rhythm { look: Duration::from_millis(250), ping_after: 3, dead_after: 40 };
/// Many NATs forget a mapping after 30 s.
const METERED: Rhythm = Rhythm { look: Duration::from_secs(1), ping_after: 20, dead_after: 60 };

/// Returns when the link is dead, with the cause.
pub(crate) async fn watch(peers: &Peers, link: &Link) -> String {
    let listen = async {
        if link.is_metered { listen_for_answers(peers, link).await } else { probe(peers, link).await }
    };
    tokio::select! {
        cause = keep_alive(link) => cause,
        never = listen => match never {},
    }
}

/// The smallest packet that is acknowledged. Nobody reads it.
fn ping(connection: &Connection) {
    let _ = connection.send_datagram(Bytes::new());
}

fn received(link: &Link) -> u64 {
    link.connection.stats().udp_rx.datagrams
}

async fn keep_alive(link: &Link) -> String {
    let Rhythm { look, ping_after, dead_after } = if link.is_metered { METERED } else { USUAL };
    // One ping does for both ends, and it is the dialler that a NAT has to hear from.
    let ping_after = ping_after + if link.connection.side().is_server() { ping_after / 8 } else { 0 };
    let mut quiet = 0;
    while quiet < dead_after {
        let before = received(link);
        tokio::time::sleep(look).await;
        quiet = if received(link) == before { quiet + 1 } else { 0 };
        if quiet > 0 && quiet % ping_after == 0 {
            ping(&link.connection);
        }
    }
    "timed out".into()
}

async fn probe(peers: &Peers, link: &Link) -> Infallible {
    loop {
        let (before, rtt) = (received(link), link.connection.rtt());
        tokio::time::sleep((rtt * QUIET_ROUND_TRIPS).clamp(SHORTEST_QUIET, LONGEST_QUIET)).await;
        if received(link) == before && !link.is_silent() {
            if !peers.is_dialling(&link.peer) && link.relayed.is_none() {
                continue;
            }
            link.answers_within(SHORTEST_QUIET + 2 * rtt).await;
        }
        judge(peers, link, received(link) == before);
    }
}

/// A lone packet may be an acknowledgement. QUIC repeats any other that gets none.
async fn listen_for_answers(peers: &Peers, link: &Link) -> Infallible {
    let (mut heard, mut unanswered) = (link.connection.stats(), 0);
    loop {
        tokio::time::sleep(METERED.look).await;
        let now = link.connection.stats();
        if now.udp_rx.datagrams != heard.udp_rx.datagrams {
            (heard, unanswered) = (now, 0);
        }
        unanswered += u32::from(now.udp_tx.datagrams > heard.udp_tx.datagrams + 1);
        judge(peers, link, unanswered >= UNANSWERED_LOOKS);
    }
}

fn judge(peers: &Peers, link: &Link, is_silent: bool) {
    if !link.set_silent(is_silent) {
        return;
    }
    if let Some(peer) = link.relayed.filter(|_| is_silent) {
        // The relay may be gone, or our NAT may have a new address, which relays learn from our links to them.
        peers.switchboard.forget_route(peer);
        peers.switchboard.relays().iter().for_each(|relay| ping(&relay.connection));
        ping(&link.connection);
    }
    peers.wake_diallers();
}
