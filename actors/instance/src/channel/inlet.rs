//! The receiving end of a channel.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use garua_record::Batch;
use garua_record::time::{MILLISECOND, SECOND};
use serde::{Deserialize, Serialize};

use super::{Body, ChannelId, Frame, Message, Position, Post, REMOTE_WINDOW_BYTES};
use crate::frontier::{Flow, Frontier};
use crate::{Epoch, InstanceId};

/// An acknowledgement waits for this much credit to return, or for this long.
const ACK_BYTES: usize = 128 << 10;
const ACK_DELAY: i64 = 100 * MILLISECOND;

/// A restored inlet asks this often until its sender answers.
const ASK_INTERVAL: i64 = 2 * SECOND;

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
    pub(crate) handled: Position,
    pub(crate) is_closed: bool,
    /// The latest that a frame has had.
    pub(crate) sender_epoch: Epoch,
    /// It has one if its sender is in another region.
    pub(crate) keeping: Option<Keeping>,
    /// By where they begin.
    #[serde(skip)]
    waiting: BTreeMap<Position, Message>,
    #[serde(skip)]
    waiting_bytes: usize,
    #[serde(skip)]
    owed_bytes: usize,
    #[serde(skip)]
    ack_at: Option<i64>,
    #[serde(skip)]
    resend: Option<Body>,
    #[serde(skip)]
    ask_at: Option<i64>,
    /// When a frame last came, or else when it first looked.
    #[serde(skip)]
    pub(crate) heard_at: Option<i64>,
    #[serde(skip)]
    has_told_level: bool,
}

/// How much of what is handled the region's checkpoints have.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Keeping {
    taken: Position,
    committed: Position,
    /// As of the commit before the latest, so that the region can fall back on that.
    kept: Position,
}

impl Inlet {
    pub(crate) fn new(channel: ChannelId, sender: InstanceId, has_journal: bool) -> Self {
        Self {
            channel,
            sender,
            frontier: Frontier::default(),
            handled: Position::default(),
            is_closed: false,
            sender_epoch: Epoch::default(),
            has_told_level: false,
            keeping: has_journal.then(Keeping::default),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            owed_bytes: 0,
            ack_at: None,
            resend: None,
            ask_at: None,
            heard_at: None,
        }
    }

    pub(crate) fn accept(&mut self, message: Message) {
        self.hear();
        // What a sender that has rolled back says before it closes again, its earlier life has said.
        if message.end <= self.handled || self.is_closed {
            self.advance_to(self.handled.max(message.end));
            self.acknowledge_now();
        } else if self.waiting.get(&message.after).is_none_or(|known| known.end < message.end)
            && (self.waiting_bytes < MAX_WAITING_BYTES || message.after <= self.handled)
        {
            self.waiting_bytes += message.cost_bytes();
            self.waiting_bytes -=
                self.waiting.insert(message.after, message).map_or(0, |old| old.cost_bytes());
        }
    }

    /// A frame may have been on its way before the first time that it asks, so that is never left out.
    fn hear(&mut self) {
        (self.heard_at, self.ask_at) = (None, self.ask_at.filter(|at| *at == i64::MIN));
    }

    /// Its sender no longer has what lies before `oldest`. Gives how many records it has had to pass over,
    /// because its region has lost the checkpoints that had them.
    pub(crate) fn pass_over(&mut self, oldest: Position, end: Option<(Frontier, bool)>) -> u64 {
        let lost = oldest.records.saturating_sub(self.handled.records);
        if self.handled >= oldest {
            return 0;
        }
        self.advance_to(oldest);
        if let Some(end) = end.filter(|_| !self.is_closed) {
            (self.frontier, self.is_closed) = end;
        }
        lost
    }

    pub(crate) fn answer_probe(&mut self, sent: Position, round: u64) {
        self.hear();
        let mut from = self.handled;
        for message in self.waiting.values() {
            from = if message.after <= from { from.max(message.end) } else { break };
        }
        if from < sent {
            self.resend = Some(Body::Resend { from, round: Some(round) });
        }
        self.acknowledge_now();
    }

    /// The instance has just been restored, and has none of the messages that waited.
    pub(crate) fn ask_for_all(&mut self) {
        self.ask_at = Some(i64::MIN);
        self.acknowledge_now();
    }

    /// A replay may lack records that a live source has lost. Its numbers then stand for later records than they
    /// did, so a message of before must not follow it.
    pub(crate) fn forget_lives_before(&mut self, epoch: Epoch) {
        if self.sender_epoch < epoch {
            (self.sender_epoch, self.waiting, self.waiting_bytes) = (epoch, BTreeMap::new(), 0);
        }
    }

    pub(crate) fn acknowledge_now(&mut self) {
        self.ack_at = Some(i64::MIN);
    }

    pub(crate) fn checkpoint(&mut self) {
        self.keeping.iter_mut().for_each(|keeping| keeping.taken = self.handled);
    }

    /// The checkpoint last taken is committed.
    pub(crate) fn commit(&mut self) {
        let Some(keeping) = &mut self.keeping else { return };
        let kept = std::mem::replace(&mut keeping.committed, keeping.taken);
        if std::mem::replace(&mut keeping.kept, kept) != kept {
            self.acknowledge_now();
        }
    }

    /// Its sender has ended, and waits for checkpoints here before it can finish.
    pub(crate) fn delays_an_end(&self) -> bool {
        self.frontier.flow == Flow::Ended && self.awaits_checkpoint()
    }

    /// Its sender keeps records, or waits to finish, until the region takes another checkpoint.
    pub(crate) fn awaits_checkpoint(&self) -> bool {
        self.keeping.as_ref().is_some_and(|keeping| match self.frontier.flow {
            Flow::Ended => keeping.kept < self.handled,
            _ => keeping.kept.lacks_records_of(self.handled),
        })
    }

    /// What it has not handled, as the frames that brought it.
    pub(crate) fn waiting_frames(&self) -> impl Iterator<Item = Frame> {
        let (channel, epoch) = (self.channel, self.sender_epoch);
        self.waiting.values().map(move |it| Frame {
            channel,
            epoch,
            checkpoint: 0,
            body: Body::Data(it.clone()),
        })
    }

    pub(crate) fn waiting_records(&self) -> u64 {
        self.waiting
            .values()
            .next_back()
            .map_or(0, |last| last.end.records.saturating_sub(self.handled.records))
    }

    pub(crate) fn has_next(&self) -> bool {
        self.next().is_some()
    }

    fn next(&self) -> Option<&Message> {
        self.waiting.values().next().filter(|message| message.after <= self.handled)
    }

    /// Those of the next message that are not handled yet.
    pub(crate) fn next_records(&self) -> Option<Batch> {
        let next = self.next()?;
        self.unhandled(next.batch.clone()?, next.end)
    }

    fn unhandled(&self, batch: Batch, end: Position) -> Option<Batch> {
        match self.handled.records_until(end).filter(|new| *new < batch.len() as u64) {
            Some(new) => (new > 0).then(|| batch.slice(batch.len() - new as usize, new as usize)),
            None => Some(batch),
        }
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
            let next = self.next().filter(|next| next.is_small() && next.batch.as_ref().is_none_or(fits));
            let Some(next) = next.is_some().then(|| self.take_one(now)).flatten() else { break };
            (joined.frontier, joined.due.last) = (next.frontier, next.due.last);
            records += next.records();
            batches.extend(next.batch);
        }
        Some(Message { batch: Batch::join(batches), ..joined })
    }

    fn take_one(&mut self, now: i64) -> Option<Message> {
        let mut message = self.next().is_some().then(|| self.waiting.pop_first())??.1;
        let cost = message.cost_bytes();
        self.waiting_bytes -= cost;
        self.owed_bytes += cost;
        message.batch = message.batch.and_then(|batch| self.unhandled(batch, message.end));
        self.advance_to(message.end);
        // A sender that has rolled back says again what it had said.
        message.frontier.watermark = message.frontier.watermark.max(self.frontier.watermark);
        if self.frontier.flow == Flow::Ended {
            message.frontier.flow = Flow::Ended;
        }
        (self.frontier, self.is_closed) = (message.frontier, message.is_last);
        if self.is_closed {
            self.advance_to(self.waiting.values().map(|later| later.end).fold(self.handled, Position::max));
        }
        self.ack_at.get_or_insert(now + ACK_DELAY);
        if self.owed_bytes >= ACK_BYTES || self.frontier.flow == Flow::Ended || self.is_closed {
            self.acknowledge_now();
        }
        Some(message)
    }

    fn advance_to(&mut self, handled: Position) {
        self.handled = handled;
        while let Some(repeat) = self.waiting.first_entry().filter(|first| first.get().end <= handled) {
            self.waiting_bytes -= repeat.remove().cost_bytes();
        }
    }

    pub(crate) fn transmit(&mut self, post: &Post<'_>) {
        let kept = self.keeping.as_ref().map_or(self.handled, |keeping| keeping.kept);
        let is_level = post.is_turning
            && match self.channel.edition.cmp(&post.edition) {
                // It has passed on all of that edition. Its present outlets may need the sender's turn to catch up.
                Ordering::Less => true,
                Ordering::Equal => post.is_level,
                // An earlier life may have sent much by that one.
                Ordering::Greater => false,
            };
        if is_level != std::mem::replace(&mut self.has_told_level, is_level) {
            self.acknowledge_now();
        }
        let ack = self.ack_at.take_if(|at| *at <= post.now).map(|_| {
            let furthest =
                || self.waiting.values().map(|message| message.end).fold(self.handled, Position::max);
            Body::Ack {
                handled: self.handled,
                kept,
                level: is_level.then(|| (self.sender_epoch, furthest())),
            }
        });
        if ack.is_some() {
            self.owed_bytes = 0;
        }
        if self.ask_at.is_some_and(|at| at <= post.now) {
            self.ask_at = Some(post.now + ASK_INTERVAL);
            self.resend = Some(Body::Resend { from: self.handled, round: None });
        }
        for body in ack.into_iter().chain(self.resend.take()) {
            post.send(self.sender, self.channel, body);
        }
    }

    pub(crate) fn deadline(&self) -> Option<i64> {
        self.ack_at.into_iter().chain(self.ask_at).min()
    }
}
