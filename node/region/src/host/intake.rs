//! The receiving end of a transfer: it asks for the parcels, and loads them in order.

use std::collections::BTreeMap;

use garua_instance::{Chunk, Parcel, Standby};
use garua_record::time::{MILLISECOND, SECOND};
use garua_stage::Mirrored;

use super::Outcome;
use super::building::guarded;
use crate::effect::{self, Context};
use crate::message::{Body, Consignment};
use crate::{Copying, NodeName};

/// A receipt is repeated this often, until the transfer has ended.
const ASK_INTERVAL: i64 = 250 * MILLISECOND;

const REPORT_INTERVAL: i64 = 200 * MILLISECOND;

/// A copy that has had all keys for this long, and has never caught up, will not.
const CATCH_UP_TIMEOUT: i64 = 3 * SECOND;

/// Only a sender that ignores its credit gets this far ahead.
const MAX_WAITING_PARCELS: u64 = 1 << 18;

pub(super) struct Intake {
    of: Consignment,
    pub(super) from: NodeName,
    /// Away while parcels are being loaded, and once it is handed on.
    state: Option<Standby>,
    waiting: BTreeMap<u64, Parcel>,
    /// How many parcels are loaded, or will be when the state is back; and how many there are in all.
    taken: u64,
    count: Option<u64>,
    last_chunks: Vec<Chunk>,
    ask_at: i64,
    gauge: Gauge,
    pub(super) failure: Option<String>,
}

/// What the parcels that are loaded say of the copy.
#[derive(Default)]
struct Gauge {
    mirrored: Option<Mirrored>,
    bytes: u64,
    has_caught_up: bool,
    /// When it had had every key once, and the bytes by then.
    filled: Option<(i64, u64)>,
    /// What it has said last, and when.
    told: Option<(Copying, i64)>,
}

impl Intake {
    pub(super) fn new(of: Consignment, from: NodeName, context: &Context<'_>) -> Self {
        let state = Some(Standby::new(&context.editions.current, of.from));
        let (waiting, last_chunks, gauge) = Default::default();
        Self {
            of,
            from,
            state,
            waiting,
            taken: 0,
            count: None,
            last_chunks,
            ask_at: i64::MIN,
            gauge,
            failure: None,
        }
    }

    pub(super) fn receive(&mut self, number: u64, parcel: Parcel, is_last: bool) {
        if number < self.taken {
            self.ask_at = i64::MIN;
        } else if number < self.taken + MAX_WAITING_PARCELS {
            self.count = self.count.or(is_last.then_some(number + 1));
            self.waiting.insert(number, parcel);
        }
    }

    pub(super) fn doubt(&mut self, peer: &NodeName) {
        if *peer == self.from {
            self.ask_at = i64::MIN;
        }
    }

    pub(super) fn poll(&mut self, context: &mut Context<'_>) {
        let is_complete = self.count == Some(self.taken);
        if self.state.is_some() || is_complete {
            if self.ask_at <= context.now {
                context.send(&self.from, Body::Receipt(self.of, self.taken));
                self.ask_at = if is_complete { i64::MAX } else { context.now + ASK_INTERVAL };
            }
            self.gauge.look(context.now);
        }
        let Some(mut state) = self.state.take_if(|_| self.waiting.contains_key(&self.taken)) else { return };
        let mut pieces = Vec::new();
        while let Some(mut parcel) = self.waiting.remove(&self.taken) {
            self.taken += 1;
            self.gauge.add(&parcel, context.now);
            pieces.append(&mut parcel.pieces);
            self.last_chunks.extend(parcel.last.into_iter().flatten());
        }
        let of = self.of;
        context.run(move |_| {
            let loaded = guarded(|| state.reflect(&pieces).map(|()| state));
            effect::Outcome::Host(Outcome::Loaded(of, loaded))
        });
    }

    pub(super) fn finish(&mut self, loaded: Result<Standby, String>) {
        (self.state, self.failure, self.ask_at) = match loaded {
            Ok(state) => (Some(state), None, i64::MIN),
            Err(cause) => (None, Some(cause), i64::MAX),
        };
    }

    /// The state and the chunks that ended the transfer, once and as soon as all is loaded.
    pub(super) fn take_whole(&mut self) -> Option<(Standby, Vec<Chunk>)> {
        let state = self.state.take_if(|_| self.count == Some(self.taken))?;
        Some((state, std::mem::take(&mut self.last_chunks)))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.gauge.bytes
    }

    pub(super) fn copying(&self) -> Copying {
        self.gauge.told.map_or(Copying { is_pending: true, ..Copying::default() }, |(copying, _)| copying)
    }
}

impl Gauge {
    fn add(&mut self, parcel: &Parcel, now: i64) {
        self.bytes += parcel.size_bytes() as u64;
        self.mirrored = Some(parcel.mirrored);
        self.has_caught_up |= parcel.mirrored.is_whole();
        self.filled = self.filled.or((parcel.mirrored.unsent == 0).then_some((now, self.bytes)));
    }

    fn look(&mut self, now: i64) {
        let Some(Mirrored { all, unsent, outdated }) = self.mirrored else { return };
        let pause = match self.filled.filter(|(at, _)| now - at >= CATCH_UP_TIMEOUT) {
            _ if self.has_caught_up => Some(0),
            Some((at, bytes)) => {
                let backlog_bytes = bytes as f64 * outdated as f64 / all.max(1) as f64;
                Some(((now - at) as f64 * backlog_bytes / (self.bytes - bytes).max(1) as f64) as i64)
            }
            None => None,
        };
        let (keys_copied, is_pending) = (all.saturating_sub(unsent), pause.is_none());
        let copying =
            Copying { keys_copied, keys: all, bytes: self.bytes, is_pending, pause: pause.unwrap_or(0) };
        if self.told.is_none_or(|(told, at)| told.is_pending != is_pending || now >= at + REPORT_INTERVAL) {
            self.told = Some((copying, now));
        }
    }
}
