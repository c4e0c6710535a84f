//! The receiving end of a channel.

use std::collections::BTreeMap;

use garua_record::Batch;
use garua_record::time::MILLISECOND;
use serde::{Deserialize, Serialize};

use super::{Body, ChannelId, Message, Post, REMOTE_WINDOW_BYTES};
use crate::InstanceId;
use crate::frontier::{Flow, Frontier};

/// An acknowledgement waits for this much credit to return, or for this long.
const ACK_BYTES: usize = 128 << 10;
const ACK_DELAY: i64 = 100 * MILLISECOND;

const MAX_JOINED_MESSAGES: usize = 256;

/// Only a sender that ignores its credit gets this far.
const MAX_WAITING_BYTES: usize = 4 * REMOTE_WINDOW_BYTES;

/// Waiting messages are not saved: their sender still has them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inlet {
    pub(crate) channel: ChannelId,
    pub(crate) sender: InstanceId,
    /// The sender's frontier as of the last message handled.
    pub(crate) frontier: Frontier,
    handled: u64,
    #[serde(skip)]
    waiting: BTreeMap<u64, Message>,
    #[serde(skip)]
    waiting_bytes: usize,
    #[serde(skip)]
    owed_bytes: usize,
    #[serde(skip)]
    ack_at: Option<i64>,
    #[serde(skip)]
    resend: Option<Body>,
}

impl Inlet {
    pub(crate) fn new(channel: ChannelId, sender: InstanceId) -> Self {
        Self {
            channel,
            sender,
            frontier: Frontier::default(),
            handled: 0,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            owed_bytes: 0,
            ack_at: None,
            resend: None,
        }
    }

    pub(crate) fn accept(&mut self, message: Message) {
        if message.number < self.handled {
            self.acknowledge_now();
        } else if !self.waiting.contains_key(&message.number)
            && (self.waiting_bytes < MAX_WAITING_BYTES || message.number == self.handled)
        {
            self.waiting_bytes += message.cost_bytes();
            self.waiting.insert(message.number, message);
        }
    }

    pub(crate) fn answer_probe(&mut self, sent: u64, round: u64) {
        let in_order =
            self.waiting.keys().zip(self.handled..).take_while(|(number, next)| *number == next).count();
        let from = self.handled + in_order as u64;
        if from < sent && !matches!(self.resend, Some(Body::Resend { round: None, .. })) {
            self.resend = Some(Body::Resend { from, round: Some(round) });
        }
        self.acknowledge_now();
    }

    /// The instance has just moved, and has none of the messages that waited at its old node.
    pub(crate) fn ask_for_all(&mut self) {
        self.resend = Some(Body::Resend { from: self.handled, round: None });
        self.acknowledge_now();
    }

    pub(crate) fn has_next(&self) -> bool {
        self.waiting.keys().next() == Some(&self.handled)
    }

    /// Takes the next message, which counts as handled from here on. Small ones that have queued up are taken
    /// as one, of at most `most_records`, so that a backlog from a light load is worked off quickly.
    pub(crate) fn take(&mut self, now: i64, most_records: usize) -> Option<Message> {
        let mut joined = self.take_one(now)?;
        if !joined.is_small() {
            return Some(joined);
        }
        let mut batches = Vec::from_iter(joined.batch.take());
        let mut records: usize = batches.iter().map(Batch::len).sum();
        for _ in 1..MAX_JOINED_MESSAGES {
            let fits = |batch: &Batch| {
                records + batch.len() <= most_records
                    && batches.first().is_none_or(|first| first.shares_origin(batch))
            };
            let next = self
                .waiting
                .get(&self.handled)
                .filter(|next| next.is_small() && next.batch.as_ref().is_none_or(fits));
            let Some(next) = next.is_some().then(|| self.take_one(now)).flatten() else { break };
            (joined.frontier, joined.due.last) = (next.frontier, next.due.last);
            records += next.batch.as_ref().map_or(0, Batch::len);
            batches.extend(next.batch);
        }
        Some(Message { batch: Batch::join(batches), ..joined })
    }

    fn take_one(&mut self, now: i64) -> Option<Message> {
        let message = self.waiting.remove(&self.handled)?;
        let cost = message.cost_bytes();
        self.handled += 1;
        self.frontier = message.frontier;
        self.waiting_bytes -= cost;
        self.owed_bytes += cost;
        self.ack_at.get_or_insert(now + ACK_DELAY);
        if self.owed_bytes >= ACK_BYTES || self.frontier.flow == Flow::Ended {
            self.acknowledge_now();
        }
        Some(message)
    }

    pub(crate) fn transmit(&mut self, post: &Post<'_>) {
        let ack = self.ack_at.take_if(|at| *at <= post.now).map(|_| Body::Ack { handled: self.handled });
        if ack.is_some() {
            self.owed_bytes = 0;
        }
        for body in ack.into_iter().chain(self.resend.take()) {
            post.send(self.sender, self.channel, body);
        }
    }

    pub(crate) fn deadline(&self) -> Option<i64> {
        self.ack_at
    }

    fn acknowledge_now(&mut self) {
        self.ack_at = Some(i64::MIN);
    }
}
