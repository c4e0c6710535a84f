//! The sending end of a channel.

use std::collections::VecDeque;

use garua_record::Batch;
use garua_record::encoding::encode;
use garua_record::time::SECOND;
use garua_stage::{Journal, Release, StageError};
use serde::{Deserialize, Serialize};

use super::appetite::Appetite;
use super::journal::JournalLog;
use super::spooling::Spooling;
use super::{
    Body, ChannelId, LOCAL_WINDOW_BYTES, MESSAGE_OVERHEAD_BYTES, Message, Position, Post, REMOTE_WINDOW_BYTES,
};
use crate::frontier::{Flow, Frontier};
use crate::latency::Due;
use crate::{Chunk, Content, Epoch, InstanceId, Log, Notice, Segment, SegmentId, Traffic};

const FIRST_PATIENCE: i64 = SECOND;
const MAX_PATIENCE: i64 = 4 * SECOND;
/// While the receiver has handled everything and kept every record, which may last for days.
const SETTLED_PATIENCE: i64 = 120 * SECOND;
/// Between the probes that only show a sender to be alive.
const METERED_PATIENCE: i64 = 20 * SECOND;

/// A journal may have this many segments even when the disk is past its budget.
const SEGMENTS_WITHOUT_ROOM: u64 = 4;

pub(crate) struct Outlet {
    pub(crate) channel: ChannelId,
    pub(crate) receiver: InstanceId,
    rules: Option<Journal>,
    saved: SavedOutlet,
    /// The latest messages: all that the receiver has not kept, but for those that only the journal has.
    queue: VecDeque<Message>,
    queue_bytes: usize,
    /// Of the messages that no checkpoint has committed, and of those among them that the last one has.
    uncommitted_bytes: usize,
    taken_bytes: usize,
    /// Whether the last message was neither sent nor saved, and so may still change.
    is_fresh: bool,
    /// When to probe next, and how long the wait for that is.
    probe: Option<(i64, i64)>,
    /// A restored receiver waits for some frame.
    owes_answer: bool,
    spooling: Spooling,
    appetite: Appetite,
    /// How far the sender's earlier lives have brought the receiver, once that has said so.
    level_at: Option<Position>,
    /// Its credit, as last seen.
    window_bytes: usize,
    /// As in [`crate::Order::Distances`].
    pub(crate) distance: u8,
    pub(crate) traffic: Traffic,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SavedOutlet {
    /// Where the latest message ends, and its frontier.
    last: Position,
    told: Frontier,
    is_closed: bool,
    /// That of the next message.
    lineage: Epoch,
    /// The receiver's latest word.
    receiver_epoch: Epoch,
    handled: Position,
    kept: Position,
    sent: Position,
    /// The end and cost of each message that is on its way, and their sum.
    in_flight: VecDeque<(Position, usize)>,
    in_flight_bytes: usize,
    /// Raised by every resend, so that answers to earlier probes cause no second one.
    round: u64,
    journal: Option<JournalLog>,
}

impl Outlet {
    pub(crate) fn new(
        channel: ChannelId,
        ends: [InstanceId; 2],
        number: u32,
        rules: Option<Journal>,
    ) -> Self {
        let [sender, receiver] = ends;
        Self {
            channel,
            receiver,
            rules,
            saved: SavedOutlet {
                journal: rules.map(|_| JournalLog::new(sender, number, channel.edition)),
                ..Default::default()
            },
            queue: VecDeque::new(),
            queue_bytes: 0,
            uncommitted_bytes: 0,
            taken_bytes: 0,
            is_fresh: false,
            probe: None,
            owes_answer: false,
            spooling: Spooling::default(),
            appetite: Appetite::default(),
            level_at: None,
            window_bytes: LOCAL_WINDOW_BYTES,
            distance: 0,
            traffic: Traffic::default(),
        }
    }

    pub(crate) fn push(&mut self, batch: Option<Batch>, due: Due, epoch: Epoch) {
        let (after, records) = (self.saved.last, batch.as_ref().map_or(0, Batch::len));
        let (lineage, messages) = (self.saved.lineage, after.messages + 1);
        let end = Position { lineage, records: after.records + records as u64, epoch, messages };
        let (frontier, is_last) = (self.saved.told, self.saved.is_closed);
        let mut message = Message { after, end, batch, frontier, due, is_last, arrived_at: None };
        // A watermark that has arrived need not be kept beside a later one.
        if let Some(outdated) =
            self.queue.pop_back_if(|last| last.batch.is_none() && last.end <= self.saved.handled)
        {
            self.queue_bytes -= outdated.cost_bytes();
            message.after = outdated.after;
        }
        let cost = message.cost_bytes();
        self.uncommitted_bytes += cost;
        self.traffic.add(records, cost - MESSAGE_OVERHEAD_BYTES);
        self.spooling.count_added(records);
        (self.saved.last, self.is_fresh) = (end, true);
        self.enqueue(message);
    }

    /// For a batch, where that matters.
    pub(crate) fn most_records(&self) -> usize {
        self.appetite.most_records.unwrap_or(usize::MAX)
    }

    pub(crate) fn enqueue(&mut self, message: Message) {
        self.queue_bytes += message.cost_bytes();
        self.queue.push_back(message);
    }

    /// Passes the frontier on with the last batch. A watermark alone is worth a message only if `timely`.
    pub(crate) fn tell(&mut self, frontier: Frontier, due: Due, timely: bool, epoch: Epoch) {
        let told = self.saved.told;
        if !self.is_fresh && (frontier.flow != told.flow || timely && frontier != told) {
            self.push(None, due, epoch);
        }
        if let Some(last) = self.queue.back_mut().filter(|_| self.is_fresh) {
            (last.frontier, self.saved.told) = (frontier, frontier);
        }
        self.repeat_end_if_passed(due, epoch);
    }

    /// Its sender turns to the next edition, with this frontier.
    pub(crate) fn close(&mut self, frontier: Frontier, due: Due, epoch: Epoch) {
        (self.saved.told, self.saved.is_closed) = (frontier, true);
        self.push(None, due, epoch);
        self.is_fresh = false;
        self.repeat_end_if_passed(due, epoch);
    }

    /// Nothing that an earlier life has caused from here on lies ahead of this one. Until then the sender must
    /// not turn, since the next edition would get records that this one has had.
    pub(crate) fn is_level(&self) -> bool {
        self.rules.is_some_and(|rules| rules.release != Release::Replayed)
            || self.level_at.is_some_and(|at| !self.saved.last.lacks_records_of(at))
    }

    /// Sends what the credit allows, and a probe if it is time. If a receiver in another region waits only
    /// for `wait_for_sites`, it probes several times within that, even at rest.
    pub(crate) fn transmit(&mut self, post: &Post<'_>, wait_for_sites: Option<i64>) {
        if self.has_backlog() {
            self.window_bytes =
                if post.links.is_remote(self.receiver) { REMOTE_WINDOW_BYTES } else { LOCAL_WINDOW_BYTES };
            while self.has_backlog() && self.saved.in_flight_bytes < self.window_bytes {
                let Some(message) = self.next_to_send(post) else { break };
                self.saved.in_flight.push_back((message.end, message.cost_bytes()));
                self.saved.in_flight_bytes += message.cost_bytes();
                self.saved.sent = message.end;
                self.is_fresh &= message.end < self.saved.last;
                self.spooling.count_sent(message.records());
                post.send(self.receiver, self.channel, Body::Data(message));
            }
        }
        let SavedOutlet { sent, handled, kept, round, in_flight_bytes, .. } = self.saved;
        self.appetite.observe(post.now, handled.records, in_flight_bytes >= self.window_bytes / 4);
        if let Some(rules) = self.rules {
            self.spooling.update(rules.spool, !self.saved.in_flight.is_empty(), self.has_backlog(), post.now);
        }
        let wait = wait_for_sites.filter(|_| self.rules.is_some() && !self.is_finished());
        let seeks_level = post.is_turning && self.level_at.is_none() && !self.is_level();
        let keeps_alive = wait.is_some() || seeks_level;
        let SavedOutlet { last, told, is_closed, .. } = self.saved;
        let is_settled = post.links.is_metered()
            && handled >= last
            && !kept.lacks_records_of(last)
            && !(is_closed || post.is_turning || told.flow == Flow::Ended);
        let least = match (wait, is_settled) {
            (Some(wait), true) => METERED_PATIENCE.min(wait / 4),
            (Some(wait), false) => FIRST_PATIENCE.min(wait / 4),
            (None, true) => SETTLED_PATIENCE,
            (None, false) => FIRST_PATIENCE,
        };
        self.probe.take_if(|(_, patience)| *patience > MAX_PATIENCE && !is_settled);
        let is_urgent = keeps_alive || self.rules.is_some() && self.has_backlog();
        let mut should_probe = std::mem::take(&mut self.owes_answer);
        self.probe = match self.probe {
            _ if kept >= self.saved.last && !keeps_alive => None,
            None => Some((post.now + least, least)),
            Some((at, patience)) if at <= post.now => {
                should_probe = true;
                let patience = if is_urgent || is_settled { least } else { (2 * patience).min(MAX_PATIENCE) };
                Some((post.now + patience, patience))
            }
            waiting => waiting,
        };
        if should_probe {
            let end = (kept >= self.saved.last).then_some((self.saved.told, self.saved.is_closed));
            post.send(self.receiver, self.channel, Body::Probe { sent, oldest: kept, end, round });
        }
    }

    fn next_to_send(&mut self, post: &Post<'_>) -> Option<Message> {
        let sent = self.saved.sent;
        let queued = self.queue.get(self.queue.partition_point(|message| message.end <= sent));
        match (queued.filter(|message| message.after <= sent), &mut self.saved.journal) {
            (None, Some(journal)) => {
                let ask = |id: Option<SegmentId>| id.inspect(|id| post.links.notify(Notice::Needs(*id)));
                journal.read_after(sent).map_err(ask).ok()
            }
            (message, _) => message.cloned(),
        }
    }

    /// Takes in a frame of the receiver, which was in `epoch`.
    pub(crate) fn hear(&mut self, epoch: Epoch, body: &Body, own_epoch: Epoch) {
        let (Body::Ack { handled: reached, .. } | Body::Resend { from: reached, .. }) = *body else { return };
        if epoch < self.saved.receiver_epoch {
            return;
        }
        self.level_at.take_if(|_| epoch > self.saved.receiver_epoch);
        if let Body::Ack { level: Some((heard, furthest)), .. } = *body
            && heard == own_epoch
        {
            self.level_at.get_or_insert(furthest);
        }
        if std::mem::replace(&mut self.saved.receiver_epoch, epoch) < epoch
            && self.saved.handled > Position::default()
        {
            self.saved.handled = self.saved.handled.min(reached).max(self.saved.kept);
            self.rewind(reached);
        }
        self.spooling.hear(reached > self.saved.handled);
        self.owes_answer |= matches!(body, Body::Resend { round: None, .. });
        match *body {
            Body::Ack { handled, kept, .. } => self.acknowledge(handled, kept),
            Body::Resend { round, .. } if round.is_none_or(|round| round == self.saved.round) => {
                self.rewind(reached)
            }
            _ => {}
        }
    }

    fn acknowledge(&mut self, handled: Position, kept: Position) {
        let saved = &mut self.saved;
        if handled > saved.handled {
            self.probe = None;
        }
        (saved.handled, saved.kept) = (saved.handled.max(handled), saved.kept.max(kept));
        saved.sent = saved.sent.max(saved.handled);
        while let Some((_, cost)) = saved.in_flight.pop_front_if(|(end, _)| *end <= saved.handled) {
            saved.in_flight_bytes -= cost;
        }
        saved.journal.iter_mut().for_each(|journal| journal.trim(saved.kept));
        self.forget(usize::MAX);
    }

    /// A replay that ends sooner than the first reading did would otherwise have its end dropped as a repeat.
    pub(crate) fn repeat_end_if_passed(&mut self, due: Due, epoch: Epoch) {
        let SavedOutlet { last, handled, told, is_closed, .. } = self.saved;
        if (told.flow == Flow::Ended || is_closed) && last.lacks_records_of(handled) {
            (self.saved.last, self.saved.lineage) = (handled, epoch);
            self.push(None, due, epoch);
        }
    }

    fn rewind(&mut self, to: Position) {
        let saved = &mut self.saved;
        saved.round += 1;
        saved.sent = saved.sent.min(to).max(saved.handled).max(saved.kept);
        while let Some((_, cost)) = saved.in_flight.pop_back_if(|(end, _)| *end > saved.sent) {
            saved.in_flight_bytes -= cost;
        }
        // A receiver that asks for less than is left hears so from a probe.
        self.owes_answer |= to < saved.kept;
    }

    /// Drops from memory what is kept, and what the journal has and is either handled or beyond `room_bytes`.
    fn forget(&mut self, room_bytes: usize) {
        let SavedOutlet { handled, kept, .. } = self.saved;
        let stored = self.saved.journal.as_ref().map_or(kept, |journal| journal.stored);
        while let Some(message) = self.queue.pop_front_if(|message| {
            message.end <= kept
                || message.end <= stored && (message.end <= handled || self.queue_bytes > room_bytes)
        }) {
            self.queue_bytes -= message.cost_bytes();
        }
        self.is_fresh &= !self.queue.is_empty();
    }

    /// Moves what is worth it into the journal, for a checkpoint.
    pub(crate) fn seal(&mut self, epoch: Epoch, fresh: &mut Vec<Segment>) {
        self.forget(usize::MAX);
        let Some(journal) = &mut self.saved.journal else { return };
        journal.seal(&self.queue, epoch, fresh);
        journal.taken = self.saved.last;
        self.taken_bytes = self.uncommitted_bytes;
        self.is_fresh = false;
    }

    /// The checkpoint last taken is committed.
    pub(crate) fn commit(&mut self, room_bytes: usize) {
        self.saved.journal.iter_mut().for_each(JournalLog::commit);
        self.uncommitted_bytes -= std::mem::take(&mut self.taken_bytes);
        self.forget(if self.spooling.is_on() && self.has_backlog() { 0 } else { room_bytes });
    }

    /// Itself, and the messages that the journal lacks.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = Chunk> {
        let sealed = self.saved.journal.as_ref().map(|journal| journal.sealed);
        let messages = self.queue.iter().filter(move |message| Some(message.end) > sealed);
        let chunk = |content, bytes: Vec<u8>| Chunk { content, bytes: bytes.into() };
        let own = chunk(Content::Outlet, encode(&(self.channel, &self.saved)));
        [own].into_iter().chain(messages.map(move |message| chunk(Content::Message, encode(message))))
    }

    pub(crate) fn restore(&mut self, saved: SavedOutlet) {
        self.saved = saved;
    }

    /// It goes on from a checkpoint in `epoch`. If later ones were committed, what it releases now may differ
    /// from what it has released, and so must count as new.
    pub(crate) fn start_over(&mut self, epoch: Epoch, has_fallen_back: bool) {
        let saved = &mut self.saved;
        (saved.handled, saved.sent) = (saved.kept, saved.kept);
        (saved.in_flight, saved.in_flight_bytes) = (VecDeque::new(), 0);
        match self.rules.map(|rules| rules.release) {
            Some(Release::Renumbered) => saved.lineage = epoch,
            Some(Release::Committed) if has_fallen_back => saved.lineage = epoch,
            _ => {}
        }
    }

    /// Its region has no past, but the receiver may remember one.
    pub(crate) fn begin(&mut self, epoch: Epoch) {
        self.saved.lineage = epoch;
    }

    /// Takes in the segment that it asked for, or hears that it is lost. Gives how many records were.
    pub(crate) fn take_in(&mut self, id: SegmentId, segment: Option<&Segment>) -> Result<u64, StageError> {
        let Some(journal) = &mut self.saved.journal else { return Ok(0) };
        let Some(beyond) = journal.take_in(id, segment, self.saved.sent)? else { return Ok(0) };
        let lost = beyond.records.saturating_sub(self.saved.sent.records);
        self.acknowledge(beyond, beyond);
        self.owes_answer = true;
        Ok(lost)
    }

    /// Frames may have been lost, so the next transmission probes.
    pub(crate) fn doubt(&mut self) {
        self.probe = Some((i64::MIN, FIRST_PATIENCE / 2));
    }

    pub(crate) fn deadline(&self) -> Option<i64> {
        self.probe.map(|(at, _)| at)
    }

    /// Where the messages end that may leave.
    fn released(&self) -> Position {
        match (self.rules, &self.saved.journal) {
            (Some(Journal { release: Release::Committed, .. }), Some(journal)) => journal.committed,
            _ => self.saved.last,
        }
    }

    /// Some message waits to be sent.
    pub(crate) fn has_backlog(&self) -> bool {
        self.saved.sent < self.released()
    }

    /// Whether the instance has to wait for the receiver. It need not while it spools, if it `has_room`.
    pub(crate) fn is_blocked(&self, has_room: bool) -> bool {
        let Some(journal) = self.journal() else { return self.has_backlog() };
        let may_grow = has_room && self.spooling.is_on() || self.spooling.has_earned_more();
        let segments = journal.indices();
        self.has_backlog() && !may_grow || !has_room && segments.end - segments.start > SEGMENTS_WITHOUT_ROOM
    }

    pub(crate) fn in_flight_bytes(&self) -> u64 {
        self.saved.in_flight_bytes as u64
    }

    /// Half its credit is spent, so more records would soon hold the instance up.
    pub(crate) fn is_crowded(&self) -> bool {
        2 * self.saved.in_flight_bytes >= self.window_bytes
    }

    /// It would spool, were there room.
    pub(crate) fn is_full(&self, has_room: bool) -> bool {
        self.spooling.is_on() && !has_room && self.is_blocked(has_room)
    }

    pub(crate) fn is_spooling(&self) -> bool {
        self.spooling.is_on() && self.has_backlog()
    }

    /// What only a commit lets it forget.
    pub(crate) fn uncommitted_bytes(&self) -> usize {
        self.rules.map_or(0, |_| self.uncommitted_bytes)
    }

    /// It holds messages back for a checkpoint that is yet to be taken.
    pub(crate) fn awaits_checkpoint(&self) -> bool {
        self.released() < self.saved.last
            && self.saved.journal.as_ref().is_some_and(|it| it.taken < self.saved.last)
    }

    /// It leads to another region.
    pub(crate) fn has_journal(&self) -> bool {
        self.rules.is_some()
    }

    /// The records that the receiver has yet to handle, if they lie in a journal.
    pub(crate) fn journalled_records(&self) -> u64 {
        self.rules.map_or(0, |_| self.saved.last.records.saturating_sub(self.saved.handled.records))
    }

    pub(crate) fn journal(&self) -> Option<&Log> {
        self.saved.journal.as_ref().map(|journal| &journal.log)
    }

    /// What it can still send: all between these two.
    pub(crate) fn reach(&self) -> (Position, Position) {
        (self.saved.kept, self.saved.last)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.saved.told.flow == Flow::Ended && self.saved.kept >= self.saved.last
    }

    /// Within its region, not even a watermark is on its way.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.has_journal() || self.saved.handled >= self.saved.last
    }

    pub(crate) fn has_no_records(&self) -> bool {
        self.saved.handled.records >= self.saved.last.records
    }
}
