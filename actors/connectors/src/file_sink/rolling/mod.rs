//! Output as a series of files, each of which appears whole: with `roll`, gzip or Parquet.
//!
//! Records go to a hidden part. A part is sealed when it is full, and published once a committed checkpoint has a
//! fence beyond it. So after a crash the parts before the fence are complete, and those after it are written again.
//! Only closing publishes the part that the fence is in. By then all that the checkpoint held back is written, so a
//! sink that finds that part gone passes over those records.

mod parquet;
mod policy;
mod series;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use garua_record::Batch;
use garua_record::encoding::{decode, encode};
use garua_record::time::now;
use garua_stage::{Fence, Resumption, Sink, StageError};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};

use super::write_error;
use policy::PartEncoder;
pub(super) use policy::{Layout, Roll};
use series::Series;

/// With this many parts ready behind those that are being published, the inputs wait.
const MAX_WAITING_PARTS: u64 = 16;

pub(super) struct RollingSink {
    series: Series,
    roll: Roll,
    encoder: PartEncoder,
    /// The folder is looked at only when it is first needed, since an instance that is being moved may be
    /// writing there until then.
    has_looked: bool,
    at: Place,
    /// The part that `at` is in, once it exists.
    file: Option<File>,
    /// When that part is due by `roll.every`.
    timer: Option<Pin<Box<Sleep>>>,
    /// The parts before each of these numbers are: before the latest fence, before the latest committed fence,
    /// and given to a publishing thread.
    fenced: u64,
    committed: u64,
    handed_over: u64,
    publishing: Option<(JoinHandle<()>, oneshot::Receiver<io::Result<()>>)>,
    /// Records to come that a published file has already.
    to_skip: u64,
    has_checkpoints: bool,
    is_closed: bool,
    bytes: Vec<u8>,
}

/// Where the next record goes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Place {
    /// When the sink was opened, by which it knows its own fences.
    life: i64,
    part: u64,
    bytes: u64,
    records: u64,
    first_written_at: i64,
}

impl RollingSink {
    pub(super) fn open(path: PathBuf, layout: &Layout, roll: Roll) -> Result<Self, StageError> {
        let series = Series::new(path, layout, roll.is_set());
        series.make_folder().map_err(|error| write_error(&series.path, &error))?;
        Ok(Self {
            series,
            roll,
            encoder: layout.encoder()?,
            has_looked: false,
            at: Place { life: now(), ..Place::default() },
            file: None,
            timer: None,
            fenced: 0,
            committed: 0,
            handed_over: 0,
            publishing: None,
            to_skip: 0,
            has_checkpoints: false,
            is_closed: false,
            bytes: Vec::new(),
        })
    }

    fn error(&self, error: io::Error) -> StageError {
        write_error(&self.series.path, &error)
    }

    /// Parts that an earlier run has left hidden count as sealed, and so are published in their turn.
    fn look(&mut self) -> io::Result<()> {
        if !self.has_looked {
            let (hidden, next) = self.series.survey()?;
            self.start_at(hidden.first().copied().unwrap_or(next), next);
        }
        Ok(())
    }

    fn start_at(&mut self, first_unpublished: u64, part: u64) {
        let first = first_unpublished.min(part);
        (self.fenced, self.committed, self.handed_over) = (first, first, first);
        (self.at, self.has_looked) = (Place { life: self.at.life, part, ..Place::default() }, true);
    }

    fn part_file(&mut self) -> io::Result<&File> {
        self.look()?;
        Ok(match &mut self.file {
            Some(file) => file,
            none => none.insert(self.series.open_part(self.at.part)?),
        })
    }

    fn append(&mut self, batch: &Batch) -> io::Result<Vec<(usize, String)>> {
        self.bytes.clear();
        if self.at.bytes == 0 {
            self.encoder.header(&mut self.bytes);
        }
        let unwritten = self.encoder.encode(batch, &mut self.bytes);
        if unwritten.len() < batch.len() {
            self.append_bytes()?;
            if self.at.records == 0 {
                self.at.first_written_at = now();
            }
            self.at.records += (batch.len() - unwritten.len()) as u64;
        }
        Ok(unwritten)
    }

    /// All or none, so that a full disk leaves no half record.
    fn append_bytes(&mut self) -> io::Result<()> {
        let (bytes, offset) = (std::mem::take(&mut self.bytes), self.at.bytes);
        let file = self.part_file()?;
        file.write_all_at(&bytes, offset).inspect_err(|_| drop(file.set_len(offset)))?;
        (self.at.bytes, self.bytes) = (offset + bytes.len() as u64, bytes);
        Ok(())
    }

    fn seal(&mut self) {
        self.at = Place { life: self.at.life, part: self.at.part + 1, ..Place::default() };
        (self.file, self.timer) = (None, None);
    }

    fn seal_if_due(&mut self, task: &mut Context<'_>) {
        let Some(every) = self.roll.every.filter(|_| self.at.records > 0) else { return };
        let left = self.at.first_written_at.saturating_add(every).saturating_sub(now()).clamp(0, every);
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(Duration::from_micros(left as u64))));
        if timer.as_mut().poll(task).is_ready() {
            self.seal();
        }
    }

    /// Ready once all committed parts are published.
    fn poll_published(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            if let Some((_, outcome)) = &mut self.publishing {
                let outcome = ready!(Pin::new(outcome).poll(task));
                self.publishing = None;
                outcome.map_err(|_| io::Error::other("its publishing thread has stopped"))??;
            }
            if self.handed_over >= self.committed {
                return Poll::Ready(Ok(()));
            }
            let (series, parts) = (self.series.clone(), self.handed_over..self.committed);
            let (done, outcome) = oneshot::channel();
            let run = move || drop(done.send(series.publish(parts)));
            self.publishing =
                Some((thread::Builder::new().name("garua-publish".to_owned()).spawn(run)?, outcome));
            self.handed_over = self.committed;
        }
    }

    /// Seals the last part, and lets all be published.
    fn wind_up(&mut self) -> io::Result<()> {
        self.look()?;
        if self.at.bytes == 0 && self.series.is_only_file(self.at.part) {
            // The one file is there even if it has no record.
            self.bytes.clear();
            self.encoder.header(&mut self.bytes);
            self.append_bytes()?;
            self.seal();
        } else if self.at.bytes > 0 {
            self.seal();
        } else if self.file.take().is_some() {
            self.series.remove_part(self.at.part)?;
        }
        (self.fenced, self.committed, self.is_closed) = (self.at.part, self.at.part, true);
        Ok(())
    }

    fn go_back(&mut self, fence: Place, was_open: bool, how: Resumption) -> io::Result<()> {
        // What it has made for a fence of its own must not pass for the earlier life's.
        if self.file.take().is_some() && self.at.bytes == 0 {
            self.series.remove_part(self.at.part)?;
        }
        let (hidden, next) = self.series.survey()?;
        let first = hidden.first().copied().unwrap_or(u64::MAX);
        let length = self.series.part_length(fence.part)?;
        // A fence that was set while the sink was closed has no part until it is written to again.
        let is_visible = self.series.is_visible(fence.part);
        let is_published = length.is_none() && (was_open || is_visible);
        if is_published && !is_visible && how.is_elsewhere {
            return Err(io::Error::other("this is not the folder that the sink was writing on its own node"));
        }
        if is_published || !how.replays {
            self.to_skip = if how.replays { how.held_records } else { 0 };
            self.start_at(first, next.max(fence.part + u64::from(was_open)));
            return Ok(());
        }
        hidden
            .iter()
            .filter(|part| **part > fence.part)
            .try_for_each(|part| self.series.remove_part(*part))?;
        if length.unwrap_or(0) < fence.bytes {
            let path = self.series.path.display();
            tracing::warn!(
                "a part of {path} is shorter than it was at the checkpoint; what it has lost is not written again"
            );
            self.start_at(first, fence.part + 1);
            return Ok(());
        }
        self.start_at(first, fence.part);
        self.at = Place { life: self.at.life, ..fence };
        self.part_file()?.set_len(fence.bytes)
    }
}

impl Sink for RollingSink {
    fn poll_flush(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        self.is_closed = false;
        self.seal_if_due(task);
        match self.poll_published(task).map_err(|error| self.error(error))? {
            Poll::Pending if self.committed - self.handed_over > MAX_WAITING_PARTS => Poll::Pending,
            _ => Poll::Ready(Ok(())),
        }
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        self.look().map_err(|error| self.error(error))?;
        let mut row = self.to_skip.min(batch.len() as u64) as usize;
        self.to_skip -= row as u64;
        let mut unwritten = Vec::new();
        while row < batch.len() {
            let rows = self.roll.room(self.at.records, self.at.bytes).min(batch.len() - row);
            let refused = self.append(&batch.slice(row, rows)).map_err(|error| self.error(error))?;
            unwritten.extend(refused.into_iter().map(|(at, reason)| (row + at, reason)));
            row += rows;
            if self.roll.is_full(self.at.records, self.at.bytes) {
                self.seal();
            }
        }
        Ok(unwritten)
    }

    fn awaits_checkpoint(&self) -> bool {
        self.fenced < self.at.part
    }

    fn checkpoint(&mut self) {
        self.fenced = self.at.part;
    }

    fn commit(&mut self) {
        self.committed = self.fenced;
    }

    fn poll_close(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        self.wind_up().map_err(|error| self.error(error))?;
        self.poll_published(task).map_err(|error| self.error(error))
    }

    fn fence(&mut self) -> Result<Option<Fence>, StageError> {
        self.has_checkpoints = true;
        // The part exists from now on, so that its absence will mean that it was published.
        let ready = if self.is_closed { self.look() } else { self.part_file().map(drop) };
        ready.map_err(|error| self.error(error))?;
        let (series, parts) = (self.series.clone(), self.committed..self.at.part + 1);
        let settle = move || series.sync(parts).map_err(|error| write_error(&series.path, &error));
        Ok(Some(Fence {
            position: encode(&(self.at, !self.is_closed, self.to_skip)),
            settle: Box::new(settle),
        }))
    }

    fn resume(&mut self, position: &[u8], how: Resumption) -> Result<(), StageError> {
        let (fence, was_open, to_skip): (Place, bool, u64) = decode(position)?;
        if fence.life == self.at.life {
            return Ok(());
        }
        self.to_skip = to_skip;
        self.go_back(fence, was_open, how).map_err(|error| self.error(error))
    }

    fn status(&self) -> Option<String> {
        (self.at.records > 0)
            .then(|| format!("{} records wait for {}", self.at.records, self.series.name(self.at.part)))
    }
}

impl Drop for RollingSink {
    /// The instance that follows must not meet the thread at work. Without checkpoints none follows, and an
    /// interrupted run shows what it has written.
    fn drop(&mut self) {
        if let Some((thread, _)) = self.publishing.take() {
            let _ = thread.join();
        }
        let wound_up = if !self.has_checkpoints && self.has_looked { self.wind_up() } else { Ok(()) };
        if let Err(error) = wound_up.and_then(|()| self.series.publish(self.handed_over..self.committed)) {
            tracing::warn!("{}", self.error(error));
        }
    }
}
