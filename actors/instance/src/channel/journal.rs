//! The part of an outgoing channel that lies on the holders' disks.
//!
//! A checkpoint *seals* the channel's messages into segments, once they are enough to be worth a file. When it
//! has committed they may leave memory, and are read back a segment at a time if the receiver needs them.

use std::collections::{BTreeMap, VecDeque};

use garua_record::encoding::{decode, encode};
use garua_stage::StageError;
use serde::{Deserialize, Serialize};

use super::{Message, Position};
use crate::{Chunk, Content, Epoch, InstanceId, Log, LogKind, Segment, SegmentId};

/// Less than this stays in the checkpoint's flow.
const LEAST_SEALED_BYTES: usize = 64 << 10;

/// Where further segments end is found out by reading them.
const MAX_KNOWN_ENDS: usize = 256;

#[derive(Serialize, Deserialize)]
pub(super) struct JournalLog {
    pub(super) log: Log,
    /// Where the last segment ends.
    pub(super) sealed: Position,
    /// Where the channel ended at the last checkpoint.
    pub(super) taken: Position,
    /// `sealed` and `taken`, as of the last commit.
    pub(super) stored: Position,
    pub(super) committed: Position,
    /// Where some of the segments end, by index.
    ends: BTreeMap<u64, Position>,
    /// What is left of the segment read last.
    #[serde(skip)]
    replay: VecDeque<Message>,
    #[serde(skip)]
    asked_for: Option<SegmentId>,
}

impl JournalLog {
    pub(super) fn new(instance: InstanceId, outlet: u32, edition: u32) -> Self {
        Self {
            log: Log::new(instance, LogKind::Journal(outlet), edition),
            sealed: Position::default(),
            taken: Position::default(),
            stored: Position::default(),
            committed: Position::default(),
            ends: BTreeMap::new(),
            replay: VecDeque::new(),
            asked_for: None,
        }
    }

    pub(super) fn seal(&mut self, queue: &VecDeque<Message>, epoch: Epoch, fresh: &mut Vec<Segment>) {
        let unsealed = || queue.range(queue.partition_point(|message| message.end <= self.sealed)..);
        if unsealed().map(Message::cost_bytes).sum::<usize>() < LEAST_SEALED_BYTES {
            return;
        }
        for message in unsealed() {
            let chunk = Chunk { content: Content::Message, bytes: encode(message).into() };
            let index = self.log.append(epoch, chunk, fresh);
            if self.ends.len() < MAX_KNOWN_ENDS || self.ends.contains_key(&index) {
                self.ends.insert(index, message.end);
            }
        }
        self.sealed = queue.back().map_or(self.sealed, |last| last.end);
    }

    pub(super) fn commit(&mut self) {
        (self.stored, self.committed) = (self.sealed, self.taken);
    }

    /// Drops the segments that end by `kept`.
    pub(super) fn trim(&mut self, kept: Position) {
        let first = self.index_after(kept);
        self.log.drop_before(first);
        self.ends = self.ends.split_off(&first);
    }

    fn index_after(&self, position: Position) -> u64 {
        if position >= self.sealed {
            return self.log.indices().end;
        }
        let passed = self.ends.iter().take_while(|(_, end)| **end <= position).last();
        passed.map_or(self.log.indices().start, |(index, _)| index + 1)
    }

    /// The message that follows `sent`, or else the segment to read for it, unless that has been asked for.
    pub(super) fn read_after(&mut self, sent: Position) -> Result<Message, Option<SegmentId>> {
        while self.replay.pop_front_if(|message| message.end <= sent).is_some() {}
        let wanted = self.log.id(self.index_after(sent));
        match self.replay.pop_front_if(|message| message.after <= sent) {
            Some(message) => Ok(message),
            None => Err(wanted.filter(|_| std::mem::replace(&mut self.asked_for, wanted) != wanted)),
        }
    }

    /// Takes in the segment that it asked for, or hears that no holder has it. Gives the position up to which
    /// what follows `sent` is lost, if any is.
    pub(super) fn take_in(
        &mut self,
        id: SegmentId,
        segment: Option<&Segment>,
        sent: Position,
    ) -> Result<Option<Position>, StageError> {
        // If the receiver has got past it meanwhile, the holders were right to drop it.
        if self.asked_for.take_if(|asked| *asked == id).is_none()
            || self.log.id(self.index_after(sent)) != Some(id)
        {
            return Ok(None);
        }
        let Some(segment) = segment else {
            // Where it ended may show only when the next is read.
            self.log.drop_before(id.index + 1);
            let end =
                self.ends.get(&id.index).copied().or(self.log.indices().is_empty().then_some(self.sealed));
            self.ends = self.ends.split_off(&(id.index + 1));
            return Ok(end);
        };
        self.replay = segment.chunks.iter().map(|chunk| decode(&chunk.bytes)).collect::<Result<_, _>>()?;
        self.ends.extend(self.replay.back().map(|last| (id.index, last.end)));
        Ok(self.replay.front().map(|first| first.after).filter(|after| *after > sent))
    }
}
