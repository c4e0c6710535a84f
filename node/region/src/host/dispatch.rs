//! The sending end of a transfer: it gives the instance credit, and keeps each parcel until its receipt.

use std::collections::VecDeque;

use garua_instance::{Chunk, LEAST_PARCEL_BYTES, Order, Parcel};
use garua_record::time::SECOND;

use super::pacing::Pacing;
use crate::NodeName;
use crate::effect::Context;
use crate::message::{Body, Consignment};

/// How long a sink may take to write what it holds.
pub(super) const DEPARTURE_TIMEOUT: i64 = 20 * SECOND;

/// Parcels are lost only with their connection, which is noticed. So this may grow long enough for any link.
const FIRST_PATIENCE: i64 = 2 * SECOND;
const MOST_PATIENCE: i64 = 120 * SECOND;

/// The chunks that end a transfer go in parcels of about this size.
const LAST_PARCEL_BYTES: usize = 1 << 20;

pub(super) struct Dispatch {
    of: Consignment,
    pub(super) to: NodeName,
    /// The parcels with no receipt yet, each with when it was first sent; and how many came before them.
    queue: VecDeque<(Parcel, i64)>,
    received: u64,
    /// What the instance was given credit for, and has no receipt yet.
    lent_bytes: i64,
    pacing: Pacing,
    /// When to send them all again, and how long the wait for that is.
    resend: (i64, i64),
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Copying,
    /// The instance is to depart, by this time.
    Departing(i64),
    /// The last parcel is out. The state may be in use at the other end.
    Ended,
    TimedOut,
}

impl Dispatch {
    pub(super) fn new(of: Consignment, to: NodeName, now: i64) -> Self {
        let (queue, pacing, resend) = (VecDeque::new(), Pacing::new(now), (now, FIRST_PATIENCE));
        Self { of, to, queue, received: 0, lent_bytes: 0, pacing, resend, state: State::Copying }
    }

    pub(super) fn depart(&mut self, is_sink: bool, context: &mut Context<'_>) {
        if self.state == State::Copying {
            self.state = State::Departing(if is_sink { context.now + DEPARTURE_TIMEOUT } else { i64::MAX });
            context.order(self.of.from, Order::Depart(self.of.transfer));
        }
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.state == State::TimedOut
    }

    pub(super) fn send(&mut self, mut parcel: Parcel, context: &mut Context<'_>) {
        if self.has_timed_out() {
            return;
        }
        if self.queue.is_empty() {
            self.resend.0 = context.now + self.resend.1;
        }
        let first = self.queue.len();
        match parcel.last.take() {
            None => self.queue.push_back((parcel, context.now)),
            Some(chunks) => {
                for last in spread(chunks) {
                    let pieces = std::mem::take(&mut parcel.pieces);
                    self.queue.push_back((Parcel { pieces, last: Some(last), ..parcel }, context.now));
                }
                self.state = State::Ended;
            }
        }
        self.transmit_from(first, context);
    }

    fn transmit_from(&self, first: usize, context: &mut Context<'_>) {
        for (position, (parcel, _)) in self.queue.iter().enumerate().skip(first) {
            let (number, parcel) = (self.received + position as u64, parcel.clone());
            let is_last = self.state == State::Ended && position + 1 == self.queue.len();
            context.send(&self.to, Body::Parcel { of: self.of, number, parcel, is_last });
        }
    }

    pub(super) fn hear_receipt(&mut self, taken: u64, now: i64) {
        while let Some((parcel, sent_at)) = self.queue.pop_front_if(|_| self.received < taken) {
            let bytes = parcel.size_bytes().max(LEAST_PARCEL_BYTES);
            (self.received, self.lent_bytes) = (self.received + 1, self.lent_bytes - bytes as i64);
            self.pacing.hear_receipt(sent_at, bytes, now);
            self.resend = (now + FIRST_PATIENCE, FIRST_PATIENCE);
        }
    }

    pub(super) fn doubt(&mut self, peer: &NodeName) {
        if *peer == self.to {
            self.resend.0 = i64::MIN;
        }
    }

    pub(super) fn poll(&mut self, context: &mut Context<'_>) {
        if matches!(self.state, State::Departing(until) if until <= context.now) {
            self.state = State::TimedOut;
        }
        if !self.queue.is_empty() && self.resend.0 <= context.now {
            self.transmit_from(0, context);
            let patience = (2 * self.resend.1).min(MOST_PATIENCE);
            self.resend = (context.now + patience, patience);
        }
        let (room, parcel_bytes) =
            (self.pacing.window_bytes as i64 - self.lent_bytes, self.pacing.parcel_bytes());
        if room >= parcel_bytes as i64 && matches!(self.state, State::Copying | State::Departing(_)) {
            self.lent_bytes += room;
            let (transfer, credit_bytes) = (self.of.transfer, room as usize);
            context.order(self.of.from, Order::Send { transfer, credit_bytes, parcel_bytes });
        }
    }
}

/// In at least one part.
fn spread(chunks: Vec<Chunk>) -> Vec<Vec<Chunk>> {
    let (mut parts, mut part, mut filled) = (Vec::new(), Vec::new(), 0);
    for chunk in chunks {
        if filled > 0 && filled + chunk.bytes.len() > LAST_PARCEL_BYTES {
            parts.push(std::mem::take(&mut part));
            filled = 0;
        }
        filled += chunk.bytes.len();
        part.push(chunk);
    }
    parts.push(part);
    parts
}
