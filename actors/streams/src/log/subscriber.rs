//! Reading a log, for one subscription.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::task::Waker;

use garua_record::{Batch, Column, Schema};
use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};

use super::format::{Frame, segment_path};
use super::{Head, Log};
use crate::status::Cursor;
use crate::{Reading, random};

const MAX_SUBSCRIPTIONS: usize = 64;

/// Where a new subscription begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    Oldest,
    Latest,
}

/// What a checkpoint holds of a subscriber.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(super) stream: u64,
    pub(crate) cursor: Cursor,
}

impl Position {
    /// In the same log, before the record of this number.
    pub(crate) fn at(self, next: u64) -> Self {
        Self { cursor: Cursor { next, ..self.cursor }, ..self }
    }
}

pub(crate) enum Read {
    /// With the stream's watermark before them.
    Records { first: u64, batch: Batch, schema: Arc<Schema>, watermark: i64 },
    /// The waker is woken when there may be more.
    CaughtUp { watermark: i64 },
}

pub(crate) struct Subscriber {
    pub(crate) log: Arc<Log>,
    name: String,
    ticket: u64,
    pub(crate) position: Position,
    segment: Option<OpenSegment>,
    /// The frame of which some records are yet to be given.
    in_hand: Option<(Frame, Batch, Arc<Schema>)>,
}

struct OpenSegment {
    first: u64,
    file: File,
    schema: Arc<Schema>,
    next_at: u64,
}

impl Subscriber {
    /// Takes the place of any other of that name. Without `saved` it goes on from the stored cursor. It waits
    /// for the disk.
    pub(crate) fn new(
        log: Arc<Log>,
        name: &str,
        start: Start,
        saved: Option<Position>,
    ) -> Result<Self, String> {
        let mut head = log.head()?;
        let (stream, stored) = (head.state.id, head.state.cursors.get(name).copied());
        if stored.is_none() && head.state.cursors.len() >= MAX_SUBSCRIPTIONS {
            let stream = &log.name;
            return Err(format!(
                "stream `{stream}` has its limit of {MAX_SUBSCRIPTIONS} subscriptions; delete one"
            ));
        }
        let cursor = match saved {
            Some(saved) if saved.stream == stream => {
                Cursor { next: saved.cursor.next.min(head.synced_end), ..saved.cursor }
            }
            None if start == Start::Latest => stored.unwrap_or(Cursor { next: head.synced_end, lost: 0 }),
            // A position in a stream that has since been made anew is before all of this one.
            _ => stored.unwrap_or(Cursor { next: head.state.first, lost: 0 }),
        };
        let ticket = random();
        head.state
            .cursors
            .insert(name.to_owned(), stored.filter(|it| it.next <= cursor.next).unwrap_or(cursor));
        head.readings.insert(name.to_owned(), Reading { ticket, cursor });
        drop(head);
        let position = Position { stream, cursor };
        let subscriber = Self { log, name: name.to_owned(), ticket, position, segment: None, in_hand: None };
        subscriber.log.tend().map(|()| subscriber)
    }

    /// Whether the stored cursor is behind `position`.
    pub(crate) fn keeps(&self, position: Position) -> bool {
        let head = self.log.head.lock();
        head.state.cursors.get(&self.name).is_some_and(|stored| stored.next < position.cursor.next)
    }

    /// The records before `position` will not be needed again.
    pub(crate) fn acknowledge(&self, position: Position) {
        if let Ok(mut head) = self.own_head()
            && let Some(stored) = head.state.cursors.get_mut(&self.name)
            && stored.next < position.cursor.next
        {
            *stored = position.cursor;
            self.log.tend_soon();
        }
    }

    /// Passes over the records that are no longer there, and counts them in its position.
    pub(crate) fn read(&mut self, max_records: usize, waker: &Waker) -> Result<Read, String> {
        loop {
            let taken = self.take(max_records);
            let mut head = self.own_head()?;
            let (ticket, cursor) = (self.ticket, self.position.cursor);
            head.readings.insert(self.name.clone(), Reading { ticket, cursor });
            if let Some(read) = taken {
                return Ok(read);
            }
            if cursor.next >= head.synced_end {
                head.waiting.insert(ticket, waker.clone());
                return Ok(Read::CaughtUp { watermark: head.synced_watermark });
            }
            let at = head.segments.partition_point(|segment| segment.end <= cursor.next);
            let (segment, synced_end) = (head.segments.get(at).copied(), head.synced_end);
            drop(head);
            match segment {
                Some(segment) if segment.first <= cursor.next => {
                    if !self.next_frame(segment.first).map_err(|error| self.log.describe(&error))? {
                        self.pass_over_damage(segment.end.min(synced_end));
                    }
                }
                _ => {
                    self.position.cursor.pass_over(segment.map_or(synced_end, |it| it.first.min(synced_end)))
                }
            }
        }
    }

    fn take(&mut self, max_records: usize) -> Option<Read> {
        let next = &mut self.position.cursor.next;
        self.in_hand.take_if(|(frame, ..)| frame.end <= *next);
        let (frame, batch, schema) = self.in_hand.as_ref()?;
        let (first, count) = (*next, max_records.min((frame.end - *next) as usize));
        *next += count as u64;
        let batch = batch.slice((first - frame.first) as usize, count);
        Some(Read::Records { first, batch, schema: schema.clone(), watermark: frame.watermark })
    }

    /// Goes one frame on in the segment that begins with record `first`. Says whether that has one.
    fn next_frame(&mut self, first: u64) -> io::Result<bool> {
        if self.segment.as_ref().is_none_or(|open| open.first != first) {
            self.segment = OpenSegment::open(&self.log, first)?;
        }
        let Some(open) = &mut self.segment else { return Ok(false) };
        let next = self.position.cursor.next;
        let Some(frame) = Frame::read(&open.file, open.next_at)?.filter(|frame| frame.first <= next) else {
            return Ok(false);
        };
        open.next_at = frame.next_at;
        if frame.end > next {
            let kinds = || open.schema.fields().iter().map(|field| field.kind);
            let fits = |batch: &Batch| {
                batch.len() as u64 == frame.end - frame.first
                    && batch.columns.iter().map(Column::kind).eq(kinds())
            };
            match frame.payload(&open.file)?.filter(fits) {
                Some(batch) => self.in_hand = Some((frame, batch, open.schema.clone())),
                None => self.pass_over_damage(frame.end),
            }
        }
        Ok(true)
    }

    fn pass_over_damage(&mut self, until: u64) {
        let (stream, next) = (&self.log.name, self.position.cursor.next);
        tracing::warn!(
            "records {next} to {until} of stream `{stream}` are gone or damaged, and are passed over"
        );
        self.position.cursor.pass_over(until);
    }

    fn own_head(&self) -> Result<MutexGuard<'_, Head>, String> {
        Some(self.log.head()?)
            .filter(|head| self.is_current(head))
            .ok_or_else(|| format!("another source has begun to read as `{}`", self.name))
    }

    fn is_current(&self, head: &Head) -> bool {
        head.readings.get(&self.name).is_some_and(|reading| reading.ticket == self.ticket)
    }
}

impl OpenSegment {
    /// `None` if it has just been dropped, or its schema is damaged.
    fn open(log: &Log, first: u64) -> io::Result<Option<Self>> {
        let file = match File::open(segment_path(&log.folder, first)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let Some(frame) = Frame::read(&file, 0)? else { return Ok(None) };
        Ok(frame.payload(&file)?.map(|schema| Self { first, file, schema, next_at: frame.next_at }))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        let mut head = self.log.head.lock();
        if self.is_current(&head) {
            head.readings.remove(&self.name);
        }
        head.waiting.remove(&self.ticket);
    }
}
