//! The host's side of a handover.

use garua_instance::{Chunk, InstanceId, Order};
use garua_record::time::SECOND;

use crate::effect::Context;
use crate::message::{Body, MoveProgress, Moving};
use crate::{Location, NodeName};

/// How long a sink may take to write what it holds.
const DEPARTURE_TIMEOUT: i64 = 20 * SECOND;

const FIRST_PATIENCE: i64 = 5 * SECOND;
const PARCEL_BYTES: usize = 1 << 20;

pub(super) struct Departure {
    instance: InstanceId,
    to: Location,
    state: State,
}

enum State {
    Stopping {
        until: i64,
    },
    /// The instance may be going on at the target, so only the leader can have it thawed.
    Sending {
        parcels: Vec<Vec<Chunk>>,
        at: i64,
        patience: i64,
    },
    TimedOut,
}

impl Departure {
    pub(super) fn begin(moving: &Moving, context: &mut Context<'_>) -> Self {
        context.order(moving.instance, Order::Depart(moving.to.moves));
        let state = State::Stopping { until: context.now + DEPARTURE_TIMEOUT };
        Self { instance: moving.instance, to: moving.to.clone(), state }
    }

    pub(super) fn number(&self) -> u32 {
        self.to.moves
    }

    pub(super) fn pack(&mut self, chunks: Vec<Chunk>) {
        let State::Stopping { .. } = self.state else { return };
        let (mut parcels, mut room) = (Vec::<Vec<Chunk>>::new(), 0);
        for chunk in chunks {
            let length = chunk.bytes.len();
            match parcels.last_mut().filter(|_| length <= room) {
                Some(parcel) => parcel.push(chunk),
                None => {
                    parcels.push(vec![chunk]);
                    room = PARCEL_BYTES;
                }
            }
            room = room.saturating_sub(length);
        }
        self.state = State::Sending { parcels, at: i64::MIN, patience: FIRST_PATIENCE };
    }

    pub(super) fn doubt(&mut self, peer: &NodeName) {
        if let (State::Sending { at, .. }, true) = (&mut self.state, *peer == self.to.node) {
            *at = i64::MIN;
        }
    }

    pub(super) fn poll(&mut self, context: &mut Context<'_>) {
        match &mut self.state {
            State::Stopping { until } if *until <= context.now => self.state = State::TimedOut,
            State::Sending { parcels, at, patience } if *at <= context.now => {
                for (chunks, index) in parcels.iter().cloned().zip(0..) {
                    let parcel =
                        Body::Parcel { to: self.to.clone(), index, count: parcels.len() as u32, chunks };
                    context.send(&self.to.node, parcel);
                }
                (*at, *patience) =
                    (context.now + *patience, patience.saturating_mul(4).min(100 * FIRST_PATIENCE));
            }
            _ => {}
        }
    }

    /// The move is over. An instance that is still this node's goes on here.
    pub(super) fn thaw_if(self, is_here: impl Fn(&InstanceId) -> bool, context: &mut Context<'_>) {
        if is_here(&self.instance) {
            context.order(self.instance, Order::Thaw);
        }
    }

    pub(super) fn progress(&self) -> Option<(u32, MoveProgress)> {
        let cause =
            || format!("the sink could not write what it holds within {} s", DEPARTURE_TIMEOUT / SECOND);
        matches!(self.state, State::TimedOut).then(|| (self.number(), MoveProgress::Refused(cause())))
    }
}
