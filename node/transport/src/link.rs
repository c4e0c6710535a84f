//! A connection that is up, and the delivery of what arrives on it.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::RwLock;
use quinn::{Connection, ConnectionError, RecvStream};
use tokio::{sync::Semaphore, task::JoinSet};

use crate::{
    Inbox, PeerName,
    address::canonical,
    budget::Budget,
    call,
    error::Close,
    frame::{self, Kind},
    hello::Greeted,
    lane::{MAX_LANES, Outbox, Priority},
    meter::Meter,
    quic,
    relay::PeerId,
    transport::Settings,
};

/// Well under [`quic::MAX_OPEN_CALLS`], so that bulk leaves room for ordinary calls.
const MAX_OPEN_BULK_CALLS: usize = 32;
/// Bytes of unfinished messages from one peer: more than its queues can hold.
const MAX_ARRIVING_BYTES: usize = 1 << 30;
const MAX_LANE_STREAMS: u32 = 2 * MAX_LANES as u32;

/// The state of the connection to a peer. The counts start anew with each connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LinkStats {
    /// It stands for no machine if the link goes through a relay.
    pub remote: SocketAddr,
    /// It crosses the metered uplink of either end.
    pub is_metered: bool,
    pub rtt: Duration,
    pub least_rtt: Duration,
    /// The highest that both ends speak.
    pub wire_version: u16,
    /// UDP payload, so after compression and with QUIC's overhead.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub sent_packets: u64,
    pub lost_packets: u64,
    /// Messages on lanes that the peer has yet to acknowledge.
    pub queued_bytes: usize,
}

pub(crate) struct Link {
    pub(crate) peer: PeerName,
    /// The same at both ends, and greater for a later link between the same two processes.
    pub(crate) id: u64,
    pub(crate) greeted: Greeted,
    pub(crate) connection: Connection,
    /// The peer's id, if the link goes through a relay.
    pub(crate) relayed: Option<PeerId>,
    /// It does not leave the site.
    pub(crate) is_local: bool,
    pub(crate) is_metered: bool,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) arriving: Arc<Budget>,
    pub(crate) bulk_turns: Semaphore,
    current: RwLock<bool>,
    silent: AtomicBool,
}

impl Link {
    pub(crate) fn new(
        peer: PeerName,
        id: u64,
        greeted: Greeted,
        connection: Connection,
        settings: &Settings,
        meter: &Arc<Meter>,
    ) -> Arc<Self> {
        let relayed = PeerId::at(connection.remote_address());
        let is_local = greeted.is_at_our_site && relayed.is_none();
        let is_metered = greeted.is_metered && !is_local;
        Arc::new(Self {
            peer,
            id,
            greeted,
            relayed,
            is_local,
            is_metered,
            outbox: Outbox::new(connection.clone(), settings, (!is_local).then(|| meter.clone()), is_metered),
            connection,
            arriving: Budget::new(MAX_ARRIVING_BYTES),
            bulk_turns: Semaphore::new(MAX_OPEN_BULK_CALLS),
            current: RwLock::new(true),
            silent: AtomicBool::new(false),
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.connection.close_reason().is_none()
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.silent.load(Ordering::Relaxed)
    }

    /// Returns whether that is news.
    pub(crate) fn set_silent(&self, silent: bool) -> bool {
        self.silent.swap(silent, Ordering::Relaxed) != silent
    }

    /// Whether the peer acknowledges an empty lane. Packets that were already under way do not count.
    pub(crate) async fn answers_within(&self, patience: Duration) -> bool {
        let probe = async {
            let mut stream = self.connection.open_uni().await?;
            stream.set_priority(Priority::Control as i32)?;
            stream.write_all(&frame::header(Kind::End, 0)).await?;
            stream.finish()?;
            io::Result::Ok(stream.stopped().await?)
        };
        matches!(tokio::time::timeout(patience, probe).await, Ok(Ok(_)))
    }

    pub(crate) fn stats(&self) -> LinkStats {
        let (stats, remote) = (self.connection.stats(), self.connection.remote_address());
        LinkStats {
            remote: canonical(remote),
            is_metered: self.is_metered,
            rtt: stats.path.rtt,
            least_rtt: stats.path.min_rtt,
            wire_version: self.greeted.wire_version,
            sent_bytes: stats.udp_tx.bytes,
            received_bytes: stats.udp_rx.bytes,
            sent_packets: stats.path.sent_packets,
            lost_packets: stats.path.lost_packets,
            queued_bytes: self.outbox.queued_bytes(),
        }
    }

    /// After this nothing more is delivered, so no old message follows one from the next link.
    pub(crate) fn retire(&self) {
        *self.current.write() = false;
        self.outbox.close();
    }

    pub(crate) fn while_current<T>(&self, deliver: impl FnOnce() -> T) -> Option<T> {
        let current = self.current.read();
        current.then(deliver)
    }

    /// Feeds the inbox until the connection ends, and returns why it did.
    pub(crate) async fn serve(self: &Arc<Self>, inbox: &Arc<dyn Inbox>) -> String {
        let lanes = self.serve_lanes(inbox);
        let calls = async {
            while let Ok((send, receive)) = self.connection.accept_bi().await {
                tokio::spawn(call::answer(self.clone(), inbox.clone(), send, receive));
            }
        };
        tokio::join!(lanes, calls).0
    }

    async fn serve_lanes(self: &Arc<Self>, inbox: &Arc<dyn Inbox>) -> String {
        let mut readers = JoinSet::new();
        let mut allowed = quic::INITIAL_LANE_STREAMS;
        let mut fault = None;
        let ended = loop {
            tokio::select! {
                accepted = self.connection.accept_uni() => match accepted {
                    Ok(stream) => drop(readers.spawn(self.clone().read_lane(inbox.clone(), stream))),
                    Err(error) => break error,
                },
                Some(outcome) = readers.join_next() => {
                    if let Err(error) = outcome.unwrap_or_else(|panic| Err(panic.into())) && self.is_open() {
                        Close::Broken.apply(&self.connection, fault.insert(error.to_string()));
                    }
                }
            }
            if readers.len() > allowed as usize / 2 && allowed < MAX_LANE_STREAMS {
                allowed *= 2;
                self.connection.set_max_concurrent_uni_streams(allowed.into());
            }
        };
        // What arrived before the end is still delivered.
        while readers.join_next().await.is_some() {}
        fault.unwrap_or_else(|| match ended {
            ConnectionError::Reset => "the peer has restarted".into(),
            other => other.to_string(),
        })
    }

    /// Dropping the stream stops it, which tells the sender that its messages have been delivered.
    async fn read_lane(self: Arc<Self>, inbox: Arc<dyn Inbox>, mut stream: RecvStream) -> io::Result<()> {
        while let Some(message) = frame::read(&mut stream, &self.arriving).await? {
            self.while_current(|| inbox.message(&self.peer, message));
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}
