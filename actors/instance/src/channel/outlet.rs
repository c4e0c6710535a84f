//! The sending end of a channel.

use std::collections::VecDeque;

use garua_record::Batch;
use garua_record::time::SECOND;
use serde::{Deserialize, Serialize};

use super::{Body, ChannelId, LOCAL_WINDOW_BYTES, Message, Post, REMOTE_WINDOW_BYTES};
use crate::InstanceId;
use crate::frontier::{Flow, Frontier};
use crate::latency::Due;

const FIRST_PATIENCE: i64 = SECOND;
const MAX_PATIENCE: i64 = 4 * SECOND;

/// What is not saved starts from nothing, so an outlet that has moved sends its whole queue again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outlet {
    pub(crate) channel: ChannelId,
    pub(crate) receiver: InstanceId,
    /// Every message that is not yet acknowledged, sent or not.
    queue: VecDeque<Message>,
    next_number: u64,
    /// The frontier of the latest message.
    told: Frontier,
    /// Raised by every resend, so that answers to earlier probes cause no second one.
    round: u64,
    /// How many messages at the end of the queue were never sent, and so may still change.
    #[serde(skip)]
    fresh: usize,
    /// How many messages at the front of the queue are on their way, and their cost.
    #[serde(skip)]
    in_flight: (usize, usize),
    /// When to probe next, and how long the wait for that is.
    #[serde(skip)]
    probe: Option<(i64, i64)>,
}

impl Outlet {
    pub(crate) fn new(channel: ChannelId, receiver: InstanceId) -> Self {
        Self {
            channel,
            receiver,
            queue: VecDeque::new(),
            next_number: 0,
            told: Frontier::default(),
            round: 0,
            fresh: 0,
            in_flight: (0, 0),
            probe: None,
        }
    }

    pub(crate) fn push(&mut self, batch: Option<Batch>, due: Due) {
        self.queue.push_back(Message { number: self.next_number, batch, frontier: self.told, due });
        self.next_number += 1;
        self.fresh += 1;
    }

    /// Passes the frontier on with the last batch. A watermark alone is worth a message only if `timely`.
    pub(crate) fn tell(&mut self, frontier: Frontier, due: Due, timely: bool) {
        if self.fresh == 0 && (frontier.flow != self.told.flow || timely && frontier != self.told) {
            self.push(None, due);
        }
        if let Some(last) = self.queue.back_mut().filter(|_| self.fresh > 0) {
            (last.frontier, self.told) = (frontier, frontier);
        }
    }

    /// Sends what the credit allows, and a probe if it is time.
    pub(crate) fn transmit(&mut self, post: &Post<'_>) {
        let now = post.now;
        if self.is_blocked() {
            let window =
                if post.links.is_remote(self.receiver) { REMOTE_WINDOW_BYTES } else { LOCAL_WINDOW_BYTES };
            while let Some(message) = self.queue.get(self.in_flight.0).filter(|_| self.in_flight.1 < window) {
                self.in_flight = (self.in_flight.0 + 1, self.in_flight.1 + message.cost_bytes());
                post.send(self.receiver, self.channel, Body::Data(message.clone()));
            }
            self.fresh = self.fresh.min(self.queue.len() - self.in_flight.0);
        }
        self.probe = match (self.queue.front(), self.probe) {
            (None, _) => None,
            (Some(_), None) => Some((now + FIRST_PATIENCE, FIRST_PATIENCE)),
            (Some(oldest), Some((at, patience))) if at <= now => {
                post.send(
                    self.receiver,
                    self.channel,
                    Body::Probe { sent: oldest.number + self.in_flight.0 as u64, round: self.round },
                );
                let patience = (2 * patience).min(MAX_PATIENCE);
                Some((now + patience, patience))
            }
            (Some(_), waiting) => waiting,
        };
    }

    pub(crate) fn acknowledge(&mut self, handled: u64) {
        while let Some(message) = self.queue.pop_front_if(|message| message.number < handled) {
            if self.in_flight.0 > 0 {
                self.in_flight = (self.in_flight.0 - 1, self.in_flight.1 - message.cost_bytes());
            }
            self.probe = None;
        }
        self.fresh = self.fresh.min(self.queue.len());
    }

    pub(crate) fn resend(&mut self, from: u64, round: Option<u64>) {
        if round.is_none_or(|round| round == self.round) {
            self.round += 1;
            let arrived =
                self.queue.iter().take(self.in_flight.0).take_while(|message| message.number < from);
            self.in_flight =
                arrived.fold((0, 0), |(count, bytes), message| (count + 1, bytes + message.cost_bytes()));
            self.probe = None;
        }
    }

    /// Frames may have been lost, so the next transmission probes.
    pub(crate) fn doubt(&mut self) {
        self.probe = Some((i64::MIN, FIRST_PATIENCE / 2));
    }

    pub(crate) fn deadline(&self) -> Option<i64> {
        self.probe.map(|(at, _)| at)
    }

    /// Some message waits to be sent.
    pub(crate) fn is_blocked(&self) -> bool {
        self.in_flight.0 < self.queue.len()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.told.flow == Flow::Ended && self.queue.is_empty()
    }

    pub(crate) fn has_no_records(&self) -> bool {
        self.queue.iter().all(|message| message.batch.is_none())
    }
}
