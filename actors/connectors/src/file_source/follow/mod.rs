//! `follow = true`: reading files as they grow, appear and rotate.
//!
//! It works in rounds. Each begins by finding where its files are now, and then reads them, oldest first, as far
//! as they went at that moment. A file is known by its inode and by the bytes that were read of it, never by an
//! open descriptor alone. So a rotation while the plan was down is handled like any other.

mod followed;
mod rotation;

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use garua_record::Schema;
use garua_record::encoding::{decode, encode};
use garua_stage::{Host, Opening, PartitionId, ReadRequest, Source, SourceEvent, StageError};
use tokio::time::{Sleep, sleep};

use super::buffer::Buffer;
use super::times;
use crate::dialect::Dialect;
use crate::records::{self, Spans};
use followed::{Followed, Outcome, Trail};

const MAX_OPEN_FILES: usize = 128;
/// The pause after a round that found nothing new.
const PAUSE: Duration = Duration::from_millis(50);
/// Where there are many files, it is this many times as long as looking for them takes.
const PAUSE_PER_SEARCH: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Follower {
    host: Host,
    path: String,
    dialect: Dialect,
    schema: Schema,
    /// Oldest first.
    files: Vec<Followed>,
    next_id: PartitionId,
    /// The pattern of its times, once the files have settled it. Those files may be gone after a restart.
    found_pattern: Option<String>,
    events: VecDeque<SourceEvent>,
    /// The file that the round has come to.
    turn: usize,
    has_found_news: bool,
    search_time: Duration,
    pause: Option<Pin<Box<Sleep>>>,
    buffer: Buffer,
    spans: Spans,
}

impl Follower {
    pub(super) fn open(
        path: &str,
        mut dialect: Dialect,
        schema: Schema,
        opening: &Opening<'_>,
    ) -> Result<Self, StageError> {
        let (next_id, found_pattern, trails): (PartitionId, Option<String>, Vec<Trail>) =
            opening.position.map(decode).transpose()?.unwrap_or_default();
        dialect.is_pattern_found = dialect.options.time.pattern.is_none();
        dialect.options.time.pattern = dialect.options.time.pattern.or(found_pattern.clone());
        let mut follower = Self {
            host: opening.host.clone(),
            path: path.to_owned(),
            dialect,
            schema,
            files: trails.into_iter().map(Followed::new).collect(),
            next_id,
            found_pattern,
            events: VecDeque::new(),
            turn: 0,
            has_found_news: false,
            search_time: Duration::ZERO,
            pause: None,
            buffer: Buffer::default(),
            spans: Spans::default(),
        };
        follower.begin_round()?;
        Ok(follower)
    }

    fn begin_round(&mut self) -> Result<(), StageError> {
        let started = Instant::now();
        let gone =
            rotation::find_again(&self.path, &self.host, &self.dialect, &mut self.files, &mut self.next_id)?;
        self.search_time = started.elapsed();
        // All new partitions hold event time back before any other lets go of it.
        self.events.extend(self.files.iter_mut().filter_map(Followed::announce));
        self.events.extend(gone.into_iter().map(SourceEvent::PartitionEnded));
        self.settle_time_pattern();
        (self.turn, self.has_found_news) = (0, false);
        Ok(())
    }

    /// It is looked for until a first record has been read. Times that leave it open are rejected, until a file
    /// meets one that settles it.
    fn settle_time_pattern(&mut self) {
        if self.dialect.options.time.pattern.is_none() && !self.files.iter().any(Followed::has_given_records)
        {
            let paths: Vec<String> = self.files.iter().filter_map(Followed::path_if_due).collect();
            self.found_pattern = times::pattern_of(&paths, &self.dialect, &self.schema).unwrap_or_default();
            self.dialect.options.time.pattern = self.found_pattern.clone();
        }
    }

    /// `None` once the round is over.
    fn read_on(&mut self, max_records: usize) -> Result<Option<SourceEvent>, StageError> {
        while let Some(file) = self.files.get_mut(self.turn) {
            match file.read(&self.dialect, &self.schema, &mut self.buffer, max_records)? {
                Outcome::Decoded(decoded) => {
                    let (records, spans) =
                        records::from_decoded(file.trail.id, &file.name, decoded, self.buffer.bytes(), 0);
                    (self.spans, self.has_found_news) = (spans, true);
                    return Ok(Some(SourceEvent::Records(records)));
                }
                Outcome::Ended => return Ok(Some(SourceEvent::PartitionEnded(file.trail.id))),
                Outcome::Idle => {}
            }
            let is_open = file.is_open();
            if let Some(pattern) = file.found_pattern.take() {
                (self.dialect.options.time.pattern, self.found_pattern) =
                    (Some(pattern.clone()), Some(pattern));
                self.files.iter_mut().for_each(Followed::drop_decoder);
            }
            if is_open && self.files.iter().filter(|file| file.is_open()).count() > MAX_OPEN_FILES {
                self.files[self.turn].close();
            }
            self.turn += 1;
        }
        Ok(None)
    }
}

impl Source for Follower {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        if request.peek {
            return Poll::Ready(Ok(records::empty_peek(request, &self.schema)));
        }
        loop {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(task));
                self.pause = None;
                self.begin_round()?;
            }
            if let Some(event) = self.events.pop_front() {
                return Poll::Ready(Ok(event));
            }
            match self.read_on(request.max_records.max(1))? {
                Some(event) => return Poll::Ready(Ok(event)),
                None if self.has_found_news => {
                    self.pause = Some(Box::pin(sleep(self.search_time.min(MAX_PAUSE))))
                }
                None => {
                    self.pause =
                        Some(Box::pin(sleep((PAUSE_PER_SEARCH * self.search_time).clamp(PAUSE, MAX_PAUSE))))
                }
            }
        }
    }

    fn raw(&self, row: usize) -> Option<&[u8]> {
        self.spans.get(self.buffer.bytes(), row)
    }

    fn position(&self) -> Vec<u8> {
        encode(&(
            self.next_id,
            &self.found_pattern,
            Vec::from_iter(self.files.iter().map(|file| &file.trail)),
        ))
    }

    fn status(&self) -> Option<String> {
        let following = match self.files.iter().filter(|file| !file.trail.is_rotated).count() {
            0 => "waiting for a file".to_owned(),
            1 => "following 1 file".to_owned(),
            count => format!("following {count} files"),
        };
        let unfinished = self.files.iter().find(|file| file.is_unfinished).map(|file| {
            format!("the last line of {} waits for its line break, or for `last_line_after`", file.name)
        });
        let problem = self.files.iter().find_map(|file| file.problem.clone()).or(unfinished);
        Some(problem.map_or(following.clone(), |problem| format!("{following}; {problem}")))
    }
}
