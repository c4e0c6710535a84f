//! One stream's log, as its publisher and its subscribers share it.
//!
//! The publisher appends, and `upkeep` syncs in the background. Subscribers read only what is synced, so no
//! power cut takes back a record that one has seen. Only the last segment can be torn, since each is synced
//! before the next begins.

mod format;
mod opening;
mod publisher;
mod subscriber;
#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::Waker;

use garua_record::Schema;
use parking_lot::{Mutex, MutexGuard};

use crate::status::Cursor;
use crate::{Allowance, Reading, StreamStatus, SubscriptionStatus};
use format::State;
pub(crate) use format::{replace_file, sync_folder};
pub(crate) use publisher::Publisher;
pub(crate) use subscriber::{Position, Read, Start, Subscriber};

pub(crate) struct Log {
    pub(crate) name: String,
    folder: PathBuf,
    allowance: Arc<dyn Allowance>,
    /// Taken before `head`, and held while it waits for the disk.
    upkeep: Mutex<Upkeep>,
    is_upkeep_due: AtomicBool,
    head: Mutex<Head>,
}

struct Upkeep {
    saved: State,
    /// Trimmed, and to be removed once a saved state says so.
    doomed: Vec<Segment>,
}

struct Head {
    /// With all that is written, synced or not.
    state: State,
    /// What subscribers may see.
    synced_end: u64,
    synced_watermark: i64,
    segments: VecDeque<Segment>,
    bytes: u64,
    /// The last segment, if it may be appended to.
    tail: Option<Tail>,
    /// Each opening of a stage has a ticket, so that one given up for dead can do nothing more.
    publishing: Option<u64>,
    readings: BTreeMap<String, Reading>,
    /// By ticket.
    waiting: BTreeMap<u64, Waker>,
    /// Why it can no longer be used.
    failure: Option<String>,
}

#[derive(Clone, Copy)]
struct Segment {
    first: u64,
    end: u64,
    bytes: u64,
}

struct Tail {
    file: Arc<File>,
    schema: Arc<Schema>,
    /// Its name may not have reached the disk.
    is_new: bool,
}

impl Log {
    fn head(&self) -> Result<MutexGuard<'_, Head>, String> {
        let head = self.head.lock();
        head.failure.clone().map_or(Ok(head), Err)
    }

    fn describe(&self, error: &io::Error) -> String {
        format!("stream `{}` cannot use {}: {error}", self.name, self.folder.display())
    }

    /// After a failed sync nobody knows what the disk has, and a second one would pass without writing.
    fn fail(&self, head: &mut Head, error: &io::Error) -> String {
        let cause = format!("{}; mend the disk and restart the node", self.describe(error));
        head.failure = Some(cause.clone());
        head.wake_all();
        cause
    }

    pub(crate) fn status(&self) -> Result<StreamStatus, String> {
        let head = self.head()?;
        let (first, end) = (head.state.first, head.synced_end);
        let subscription = |(name, stored): (&String, &Cursor)| {
            let reading = head.readings.get(name).copied();
            let mut cursor = reading.map_or(*stored, |reading| reading.cursor);
            cursor.pass_over(first);
            let unread = end.saturating_sub(cursor.next);
            SubscriptionStatus { name: name.clone(), unread, lost: cursor.lost, reading }
        };
        Ok(StreamStatus {
            id: head.state.id,
            first,
            end,
            bytes: head.bytes,
            is_full: head.is_spent() && !head.state.budget.drops_oldest || self.allowance.is_spent(),
            subscriptions: head.state.cursors.iter().map(subscription).collect(),
        })
    }

    /// How many records are kept for the subscription, and whether it has a publisher.
    pub(crate) fn backlog(&self, subscription: &str) -> Result<(u64, bool), String> {
        let head = self.head()?;
        let next = head.state.cursors.get(subscription).map_or(0, |cursor| cursor.next);
        Ok((head.state.end.saturating_sub(next.max(head.state.first)), head.publishing.is_some()))
    }

    /// As [`Subscriber::acknowledge`], for a reader on another node.
    pub(crate) fn keep(self: &Arc<Self>, subscription: &str, position: Position) {
        let Ok(mut head) = self.head() else { return };
        let is_its_own = position.stream == head.state.id && position.cursor.next <= head.synced_end;
        if let Some(stored) = head.state.cursors.get_mut(subscription)
            && is_its_own
            && stored.next < position.cursor.next
        {
            *stored = position.cursor;
            self.tend_soon();
        }
    }

    pub(crate) fn unsubscribe(&self, subscription: &str) -> Result<bool, String> {
        let mut head = self.head()?;
        if head.readings.contains_key(subscription) {
            return Err(format!("a plan is still reading as `{subscription}`"));
        }
        let was_there = head.state.cursors.remove(subscription).is_some();
        drop(head);
        self.tend().map(|()| was_there)
    }

    pub(crate) fn release(&self, subscription: &str, reading: Reading) -> Result<bool, String> {
        let mut head = self.head()?;
        if head.readings.get(subscription) != Some(&reading) {
            return Ok(false);
        }
        head.state.cursors.insert(subscription.to_owned(), reading.cursor);
        drop(head);
        self.tend().map(|()| true)
    }

    /// Before its folder is removed.
    pub(crate) fn close(&self) -> Result<(), String> {
        let (mut upkeep, mut head) = (self.upkeep.lock(), self.head.lock());
        if head.publishing.is_some() || !head.readings.is_empty() {
            return Err(format!("a plan is still using stream `{}`", self.name));
        }
        head.failure = Some(format!("stream `{}` was deleted", self.name));
        self.allowance
            .subtract(head.segments.drain(..).chain(upkeep.doomed.drain(..)).map(|it| it.bytes).sum());
        Ok(())
    }
}

impl Head {
    /// The latest records are never dropped, even if they alone pass the budget.
    fn is_spent(&self) -> bool {
        let budget = self.state.budget;
        self.bytes >= budget.bytes && (!budget.drops_oldest || self.segments.len() > 1)
    }

    fn wake_all(&mut self) {
        std::mem::take(&mut self.waiting).into_values().for_each(Waker::wake);
    }
}
