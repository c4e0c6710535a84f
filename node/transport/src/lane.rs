//! The sending side of lanes: a queue, a task and a stream for each one in use.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use quinn::{Connection, SendStream};
use tokio::{
    runtime::Handle,
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
};

use crate::{
    budget::{Budget, Charge},
    error::Close,
    frame::{self, Kind, MAX_MESSAGE_BYTES},
    meter::{self, Meter},
    pace::{Pace, Path},
    transport::Settings,
};

/// Messages on one lane arrive in order. Lanes do not wait for each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Control,
    Data(u64),
    /// As `Data`, but no faster than the link takes it without a queue.
    Bulk(u64),
}

/// Which stream QUIC serves first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// Data lanes and bulk calls take turns, so that neither starves the other.
    Data = 1,
    Call = 2,
    Control = 3,
}

/// Data lanes in use at once on one connection.
pub(crate) const MAX_LANES: usize = 16_384;
const CONTROL_QUEUE_BYTES: usize = 128 << 20;
/// Charged on top of each message's length, so that empty messages fill a queue too.
const MESSAGE_OVERHEAD_BYTES: usize = 64;
/// Larger messages go to QUIC without a copy.
const MAX_COPIED_MESSAGE_BYTES: usize = 4 << 10;
const COALESCED_WRITE_BYTES: usize = 64 << 10;
/// Data that would wait longer than this for the link is worth compressing.
const COMPRESS_AFTER_WAIT: Duration = Duration::from_millis(50);
/// Ending a stream and opening the next costs as much as a small message.
const METERED_IDLE_FACTOR: u32 = 30;

type Queued = (Bytes, Charge);

/// What waits to leave on one connection. A message counts until the peer has acknowledged it.
pub(crate) struct Outbox {
    connection: Connection,
    runtime: Handle,
    /// `None` once the connection has ended. The budgets bound these channels.
    lanes: Mutex<Option<HashMap<Lane, UnboundedSender<Queued>>>>,
    control: Arc<Budget>,
    data: Arc<Budget>,
    lane_idle: Duration,
    /// From the first bulk message on.
    pace: Mutex<Option<Pace>>,
    /// That of the uplink, if the connection crosses it.
    pub(crate) meter: Option<Arc<Meter>>,
    /// Bytes cost money, or are rationed, so all is compressed.
    pub(crate) is_dear: bool,
}

impl Outbox {
    pub(crate) fn new(
        connection: Connection,
        settings: &Settings,
        meter: Option<Arc<Meter>>,
        is_metered: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            connection,
            runtime: Handle::current(),
            lanes: Mutex::new(Some(HashMap::new())),
            control: Budget::new(CONTROL_QUEUE_BYTES),
            data: Budget::new(settings.data_queue_bytes),
            lane_idle: settings.lane_idle * if is_metered { METERED_IDLE_FACTOR } else { 1 },
            pace: Mutex::new(None),
            is_dear: is_metered || meter.as_ref().is_some_and(|meter| meter.is_limited()),
            meter,
        })
    }

    pub(crate) fn send(self: &Arc<Self>, lane: Lane, message: Bytes) -> bool {
        if message.len() > MAX_MESSAGE_BYTES {
            return false;
        }
        let budget = if lane == Lane::Control { &self.control } else { &self.data };
        let Some(charge) = budget.charge(message.len() + MESSAGE_OVERHEAD_BYTES) else { return false };
        let mut lanes = self.lanes.lock();
        let Some(lanes) = lanes.as_mut() else { return false };
        let full = lanes.len() >= MAX_LANES && lane != Lane::Control;
        let queue = match lanes.entry(lane) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if full => return false,
            Entry::Vacant(entry) => {
                let (sender, receiver) = mpsc::unbounded_channel();
                self.runtime.spawn(self.clone().run_lane(lane, receiver));
                entry.insert(sender)
            }
        };
        queue.send((message, charge)).is_ok()
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.control.held_bytes() + self.data.held_bytes()
    }

    #[cfg(test)]
    pub(crate) fn open_lanes(&self) -> usize {
        self.lanes.lock().as_ref().map_or(0, HashMap::len)
    }

    pub(crate) fn close(&self) {
        *self.lanes.lock() = None;
    }

    async fn run_lane(self: Arc<Self>, lane: Lane, mut queue: UnboundedReceiver<Queued>) {
        loop {
            if let Err(error) = self.write_until_idle(lane, &mut queue).await {
                // Messages are only ever lost together with their connection, which both ends hear of.
                if self.connection.close_reason().is_none() {
                    Close::Broken.apply(&self.connection, &format!("a lane failed: {error}"));
                }
                return;
            }
            let mut lanes = self.lanes.lock();
            if queue.is_empty() {
                lanes.as_mut().map(|lanes| lanes.remove(&lane));
                return;
            }
        }
    }

    async fn write_until_idle(&self, lane: Lane, queue: &mut UnboundedReceiver<Queued>) -> io::Result<()> {
        let mut stream = self.connection.open_uni().await?;
        stream.set_priority(if lane == Lane::Control { Priority::Control } else { Priority::Data } as i32)?;
        loop {
            let next = match lane {
                Lane::Control => queue.recv().await,
                Lane::Data(_) => tokio::time::timeout(self.lane_idle, queue.recv()).await.unwrap_or(None),
                Lane::Bulk(_) => self.next_in_bulk(queue).await,
            };
            let Some(first) = next else { break };
            let compress = self.is_dear || lane != Lane::Control && self.link_is_the_limit();
            if let Lane::Bulk(_) = lane {
                self.write_paced(&mut stream, first, compress).await?;
                continue;
            }
            let meter = self.meter.as_deref().filter(|_| lane != Lane::Control);
            meter::write(meter, &mut stream, &mut with_waiting(first, queue, compress)).await?;
            if compress {
                // Compressing a long queue in one go would keep the connection from sending any of it.
                tokio::task::yield_now().await;
            }
        }
        // The peer stops the stream once it has delivered everything on it. A next stream that was opened
        // sooner could overtake this one.
        stream.write_all(&frame::header(Kind::End, 0)).await?;
        stream.stopped().await?;
        Ok(())
    }

    async fn next_in_bulk(&self, queue: &mut UnboundedReceiver<Queued>) -> Option<Queued> {
        if let Ok(next) = tokio::time::timeout(self.connection.rtt(), queue.recv()).await {
            return next;
        }
        self.with_pace(|pace, now, path| pace.observe(now, path));
        tokio::time::timeout(self.lane_idle, queue.recv()).await.unwrap_or(None)
    }

    async fn write_paced(
        &self,
        stream: &mut SendStream,
        (message, charge): Queued,
        compress: bool,
    ) -> io::Result<()> {
        let (kind, body) = match compress {
            // A large message would hold every other up for milliseconds.
            true => tokio::task::spawn_blocking(|| frame::compress(message)).await?,
            false => (Kind::Plain, message),
        };
        stream.write_all(&frame::header(kind, body.len())).await?;
        let mut rest = charge.attach(body);
        while !rest.is_empty() {
            let (bytes, at) = self.with_pace(|pace, now, path| pace.reserve(rest.len(), now, path));
            if at > Instant::now() {
                tokio::time::sleep_until(at.into()).await;
            }
            meter::write(self.meter.as_deref(), stream, &mut [rest.split_to(bytes)]).await?;
        }
        Ok(())
    }

    fn with_pace<T>(&self, action: impl FnOnce(&mut Pace, Instant, Path) -> T) -> T {
        let (now, stats) = (Instant::now(), self.connection.stats().path);
        let path = Path { round_trip: stats.rtt, window_bytes: stats.cwnd };
        action(self.pace.lock().get_or_insert_with(|| Pace::new(now, path)), now, path)
    }

    /// Whether the queued data, leaving at one congestion window a round trip, has long to wait.
    fn link_is_the_limit(&self) -> bool {
        let path = self.connection.stats().path;
        let waiting_windows = self.data.held_bytes() as f64 / path.cwnd.max(1) as f64 - 1.0;
        waiting_windows * path.min_rtt.as_secs_f64() > COMPRESS_AFTER_WAIT.as_secs_f64()
    }
}

/// One write: `first`, and the small messages that already wait behind it.
fn with_waiting(first: Queued, queue: &mut UnboundedReceiver<Queued>, compress: bool) -> Vec<Bytes> {
    let (mut message, mut charge) = first;
    let mut copied = Vec::new();
    loop {
        let (kind, body) = if compress { frame::compress(message) } else { (Kind::Plain, message) };
        copied.reserve(frame::HEADER_BYTES + body.len().min(MAX_COPIED_MESSAGE_BYTES));
        copied.extend_from_slice(&frame::header(kind, body.len()));
        if body.len() > MAX_COPIED_MESSAGE_BYTES {
            copied.shrink_to_fit();
            return vec![copied.into(), charge.attach(body)];
        }
        copied.extend_from_slice(&body);
        if copied.len() < COALESCED_WRITE_BYTES
            && let Ok((next, next_charge)) = queue.try_recv()
        {
            message = next;
            charge.absorb(next_charge);
        } else {
            return vec![charge.attach(copied.into())];
        }
    }
}
