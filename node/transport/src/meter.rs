//! Counting the bytes on a node's uplink, and keeping what it sends within a limit.
//!
//! The limit holds data back before QUIC has it, so nothing queues in front of control messages, and lanes
//! take turns slice by slice. Headers, repeats and control are charged as they leave.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use quinn::SendStream;
use serde::{Deserialize, Serialize};

use crate::address::canonical;

/// Of IP and UDP.
const IPV4_HEADER_BYTES: usize = 28;
const IPV6_HEADER_BYTES: usize = 48;
/// A slice is this long at the limit, and so much unused time may be made up for.
const SLICE: Duration = Duration::from_millis(20);
const SLICE_BYTES: (f64, f64) = (1100.0, 65536.0);
/// Control alone may exceed the limit, and data must still get a turn.
const MOST_DEBT: Duration = Duration::from_secs(2);

/// Since the start, with IP and UDP headers. Connections within the site do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// What it has passed on between others.
    pub relayed_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Meter {
    sent_bytes: AtomicU64,
    received_bytes: AtomicU64,
    relayed_bytes: AtomicU64,
    /// The peers at its own site, with the ids of their links.
    neighbours: Mutex<HashMap<SocketAddr, u64>>,
    limit: Option<Limit>,
}

struct Limit {
    bytes_per_s: f64,
    /// Fair, so a lane with a backlog goes to the end of the line after each slice.
    turn: tokio::sync::Mutex<()>,
    account: Mutex<Account>,
}

struct Account {
    paid_until: Instant,
    /// Charged when QUIC was given them, and yet to leave.
    prepaid_bytes: f64,
}

impl Meter {
    pub(crate) fn new(limit_bytes_per_s: Option<u64>) -> Self {
        let limit = limit_bytes_per_s.map(|rate| Limit {
            bytes_per_s: rate.max(1) as f64,
            turn: Default::default(),
            account: Mutex::new(Account { paid_until: Instant::now(), prepaid_bytes: 0.0 }),
        });
        Self { limit, ..Self::default() }
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let [sent_bytes, received_bytes, relayed_bytes] =
            [&self.sent_bytes, &self.received_bytes, &self.relayed_bytes].map(|it| it.load(Relaxed));
        Traffic { sent_bytes, received_bytes, relayed_bytes }
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// What cannot be held back has used the limit up for now.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.limit.as_ref().is_some_and(|it| it.account.lock().paid_until > Instant::now() + MOST_DEBT / 8)
    }

    pub(crate) fn add_neighbour(&self, address: SocketAddr, link: u64) {
        self.neighbours.lock().insert(canonical(address), link);
    }

    pub(crate) fn remove_neighbour(&self, link: u64) {
        self.neighbours.lock().retain(|_, known| *known != link);
    }

    pub(crate) fn count_sent(&self, to: SocketAddr, bytes: usize, segment_bytes: usize) {
        let bytes = self.on_uplink(to, bytes, segment_bytes);
        self.sent_bytes.fetch_add(bytes as u64, Relaxed);
        if let Some(limit) = &self.limit {
            let account = &mut *limit.account.lock();
            let covered = account.prepaid_bytes.min(bytes as f64);
            account.prepaid_bytes -= covered;
            limit.charge(account, bytes as f64 - covered);
        }
    }

    pub(crate) fn count_received(&self, from: SocketAddr, bytes: usize, segment_bytes: usize) {
        self.received_bytes.fetch_add(self.on_uplink(from, bytes, segment_bytes) as u64, Relaxed);
    }

    pub(crate) fn count_relayed(&self, bytes: usize) {
        self.relayed_bytes.fetch_add(bytes as u64, Relaxed);
    }

    fn on_uplink(&self, peer: SocketAddr, bytes: usize, segment_bytes: usize) -> usize {
        let peer = canonical(peer);
        if self.neighbours.lock().contains_key(&peer) {
            return 0;
        }
        let header_bytes = if peer.is_ipv4() { IPV4_HEADER_BYTES } else { IPV6_HEADER_BYTES };
        bytes + bytes.div_ceil(segment_bytes.max(1)) * header_bytes
    }
}

impl Limit {
    fn charge(&self, account: &mut Account, bytes: f64) {
        let now = Instant::now();
        let from = account.paid_until.max(now.checked_sub(SLICE).unwrap_or(now));
        account.paid_until = (from + Duration::from_secs_f64(bytes / self.bytes_per_s)).min(now + MOST_DEBT);
    }

    /// Waits for a turn, and gives how many of `bytes` may go.
    async fn admit(&self, bytes: usize) -> usize {
        let _turn = self.turn.lock().await;
        let due = self.account.lock().paid_until;
        if due > Instant::now() {
            tokio::time::sleep_until(due.into()).await;
        }
        let slice = (self.bytes_per_s * SLICE.as_secs_f64()).clamp(SLICE_BYTES.0, SLICE_BYTES.1);
        let (admitted, account) = (bytes.min(slice as usize), &mut *self.account.lock());
        self.charge(account, admitted as f64);
        // What a stalled connection has piled up is charged again when it leaves.
        account.prepaid_bytes = (account.prepaid_bytes + admitted as f64).min(4.0 * slice);
        admitted
    }
}

/// Writes data to `stream`, no faster than `meter` allows.
pub(crate) async fn write(
    meter: Option<&Meter>,
    stream: &mut SendStream,
    chunks: &mut [Bytes],
) -> io::Result<()> {
    let Some(limit) = meter.and_then(|meter| meter.limit.as_ref()) else {
        return Ok(stream.write_all_chunks(chunks).await?);
    };
    for chunk in chunks {
        while !chunk.is_empty() {
            let admitted = limit.admit(chunk.len()).await;
            stream.write_chunk(chunk.split_to(admitted)).await?;
        }
    }
    Ok(())
}
