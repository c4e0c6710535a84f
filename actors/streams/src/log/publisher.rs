//! Appending to a log.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::task::Waker;

use garua_record::{Batch, Schema};
use parking_lot::MutexGuard;

use super::format::{append_frame, segment_path, sync_folder};
use super::{Head, Log, Segment, Tail};
use crate::{Budget, random};

/// A segment is the unit of trimming, so it is a small share of the budget.
const SEGMENTS_IN_BUDGET: u64 = 8;
const MAX_SEGMENT_BYTES: u64 = 16 << 20;

pub(crate) struct Publisher {
    pub(crate) log: Arc<Log>,
    ticket: u64,
    schema: Arc<Schema>,
    bytes: Vec<u8>,
}

impl Publisher {
    /// Takes the place of any other.
    pub(crate) fn new(log: Arc<Log>, schema: Schema, budget: Budget) -> Result<Self, String> {
        let (mut head, ticket) = (log.head()?, random());
        (head.publishing, head.state.budget) = (Some(ticket), budget);
        drop(head);
        Ok(Self { log, ticket, schema: Arc::new(schema), bytes: Vec::new() })
    }

    /// For the records that follow.
    pub(crate) fn change(&mut self, schema: Schema, budget: Budget) -> Result<(), String> {
        own_head(&self.log, self.ticket)?.state.budget = budget;
        self.schema = Arc::new(schema);
        self.log.tend_soon();
        Ok(())
    }

    /// Makes `identity` the stream's publisher, and says whether it was already. It waits for the disk.
    pub(crate) fn claim(&self, identity: u64) -> Result<bool, String> {
        let before = own_head(&self.log, self.ticket)?.state.publisher.replace(identity);
        self.log.tend().map(|()| before == Some(identity))
    }

    /// The number of the next record.
    pub(crate) fn end(&self) -> Result<u64, String> {
        Ok(own_head(&self.log, self.ticket)?.state.end)
    }

    /// Why it has to wait before it appends, if so. It is then woken when that may have changed.
    pub(crate) fn lacks_room(&self, waker: &Waker) -> Result<Option<&'static str>, String> {
        let mut head = own_head(&self.log, self.ticket)?;
        let cause = match (head.is_spent(), self.log.allowance.is_spent()) {
            (true, _) => "the stream's budget is spent",
            (_, true) => "the node's disk is full, or its disk budget spent",
            _ => return Ok(None),
        };
        head.waiting.insert(self.ticket, waker.clone());
        Ok(Some(cause))
    }

    /// No record that is appended later counts as earlier than this.
    pub(crate) fn advance(&self, watermark: i64) {
        if let Ok(mut head) = own_head(&self.log, self.ticket)
            && watermark > head.state.watermark
        {
            head.state.watermark = watermark;
            self.log.tend_soon();
        }
    }

    /// All of the batch or none.
    pub(crate) fn append(&mut self, batch: &Batch) -> Result<(), String> {
        if batch.is_empty() {
            return Ok(());
        }
        let (log, count) = (&self.log, batch.len() as u32);
        let mut head = own_head(log, self.ticket)?;
        let head = &mut *head;
        let (first, watermark) = (head.state.end, head.state.watermark);
        let end = first.checked_add(count.into()).ok_or("the stream has run out of record numbers")?;
        let segment_bytes = MAX_SEGMENT_BYTES.min(head.state.budget.bytes / SEGMENTS_IN_BUDGET);
        let is_long = head.segments.back().is_some_and(|last| last.bytes >= segment_bytes);
        if let Some(tail) = head.tail.take_if(|tail| is_long || tail.schema != self.schema) {
            let sealed = tail.file.sync_data().and_then(|()| sync_folder(&log.folder));
            sealed.map_err(|error| log.fail(head, &error))?;
        }

        self.bytes.clear();
        if head.tail.is_none() {
            append_frame(&mut self.bytes, first, 0, watermark, &*self.schema);
        }
        // A subscriber knows a record by its number in the stream.
        append_frame(&mut self.bytes, first, count, watermark, &Batch { origin: None, ..batch.clone() });
        self.write(head, end).map_err(|error| log.describe(&error))?;
        head.state.end = end;
        head.bytes += self.bytes.len() as u64;
        log.allowance.add(self.bytes.len() as u64);
        log.tend_soon();
        Ok(())
    }

    /// If undoing a failed write fails too, the next one overwrites it.
    fn write(&self, head: &mut Head, end: u64) -> io::Result<()> {
        let (first, bytes) = (head.state.end, self.bytes.len() as u64);
        if let (Some(Tail { file, .. }), Some(last)) = (&head.tail, head.segments.back_mut()) {
            file.write_all_at(&self.bytes, last.bytes).inspect_err(|_| drop(file.set_len(last.bytes)))?;
            (last.end, last.bytes) = (end, last.bytes + bytes);
            return Ok(());
        }
        let path = segment_path(&self.log.folder, first);
        let file = File::create(&path)?;
        file.write_all_at(&self.bytes, 0).inspect_err(|_| drop(fs::remove_file(&path)))?;
        head.tail = Some(Tail { file: Arc::new(file), schema: self.schema.clone(), is_new: true });
        head.segments.push_back(Segment { first, end, bytes });
        Ok(())
    }
}

fn own_head(log: &Log, ticket: u64) -> Result<MutexGuard<'_, Head>, String> {
    Some(log.head()?)
        .filter(|head| head.publishing == Some(ticket))
        .ok_or_else(|| format!("another sink has begun to publish to stream `{}`", log.name))
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let mut head = self.log.head.lock();
        head.publishing.take_if(|ticket| *ticket == self.ticket);
        head.waiting.remove(&self.ticket);
    }
}
