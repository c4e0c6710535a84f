//! One file that is followed, under whatever name it has by now.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use garua_formats::{Decoded, Decoder, Format};
use garua_record::Schema;
use garua_record::limits::{BATCH_BYTES, MAX_RECORD_BYTES};
use garua_record::time::{SECOND, now};
use garua_stage::{PartitionId, SourceEvent, StageError};
use serde::{Deserialize, Serialize};

use crate::dialect::{Dialect, HEAD_BYTES};
use crate::file_source::bookmark::Bookmark;
use crate::file_source::buffer::Buffer;
use crate::file_source::content::Content;
use crate::file_source::times;
use crate::records;

/// A writer may go on in a rotated file for a moment. After this long without a write, it is taken to have let go.
const QUIET_AFTER: i64 = 5 * SECOND;
const GUESSED_RECORD_BYTES: usize = 256;

/// What changes whenever a file is written to or replaced, and stays when it is renamed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    /// Mixed with its device, since a pattern may span several.
    pub(super) inode: u64,
    pub(super) size: u64,
    /// In microseconds.
    pub(super) modified: i64,
}

/// A file as it was found just now.
#[derive(Clone)]
pub(super) struct Sighting {
    pub(super) path: String,
    pub(super) stamp: Stamp,
}

/// What a checkpoint keeps of a file.
#[derive(Serialize, Deserialize)]
pub(super) struct Trail {
    pub(super) id: PartitionId,
    /// The path under which it was written, and the one that it has now.
    pub(super) origin: String,
    pub(super) path: String,
    pub(super) stamp: Stamp,
    pub(super) is_rotated: bool,
    pub(super) bookmark: Bookmark,
    /// All was read that it had at `stamp`.
    is_drained: bool,
}

pub(super) struct Followed {
    pub(super) trail: Trail,
    pub(super) name: Arc<str>,
    /// Why it cannot be read for now.
    pub(super) problem: Option<String>,
    /// In how many rounds in a row it was not found.
    pub(super) misses: u32,
    /// Its last record waits for a line break.
    pub(super) is_unfinished: bool,
    /// The pattern of times that it has just settled, for the source to take.
    pub(super) found_pattern: Option<String>,
    open: Option<OpenFile>,
    is_due: bool,
    is_announced: bool,
}

struct OpenFile {
    content: Content,
    inode: u64,
    /// Always at the bookmark.
    decoder: Option<Decoder>,
}

pub(super) enum Outcome {
    /// From the start of the buffer.
    Decoded(Decoded),
    /// It was rotated and is read to its end, so it no longer holds event time back.
    Ended,
    Idle,
}

impl Stamp {
    pub(super) fn of(file: &Metadata) -> Self {
        let modified = file.mtime().saturating_mul(SECOND).saturating_add(file.mtime_nsec() / 1000);
        Self { inode: file.ino() ^ file.dev().rotate_left(32), size: file.len(), modified }
    }

    pub(super) fn is_quiet(self) -> bool {
        now().saturating_sub(self.modified) > QUIET_AFTER
    }
}

impl Trail {
    pub(super) fn new(id: PartitionId, origin: String, Sighting { path, stamp }: Sighting) -> Self {
        Self {
            id,
            is_rotated: origin != path,
            origin,
            path,
            stamp,
            bookmark: Bookmark::default(),
            is_drained: false,
        }
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Followed {
    pub(super) fn new(trail: Trail) -> Self {
        let name = file_name(&trail.path).into();
        Self {
            name,
            trail,
            problem: None,
            misses: 0,
            is_unfinished: false,
            found_pattern: None,
            open: None,
            is_due: true,
            is_announced: false,
        }
    }

    pub(super) fn has_given_records(&self) -> bool {
        self.trail.bookmark.has_fingerprints()
    }

    pub(super) fn path_if_due(&self) -> Option<String> {
        self.is_due.then(|| self.trail.path.clone())
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.trail.is_drained
    }

    pub(super) fn close(&mut self) {
        self.open = None;
    }

    /// The dialect has changed.
    pub(super) fn drop_decoder(&mut self) {
        self.open.iter_mut().for_each(|open| open.decoder = None);
    }

    /// The beginning of its partition, if that is yet to be told.
    pub(super) fn announce(&mut self) -> Option<SourceEvent> {
        let is_over = self.trail.is_rotated && self.trail.is_drained;
        let is_news = !is_over && !std::mem::replace(&mut self.is_announced, true);
        is_news.then(|| SourceEvent::PartitionBegan(self.trail.id, self.name.clone()))
    }

    /// Goes on in `found`, if that has the bytes that were read.
    pub(super) fn go_on_in(&mut self, found: &Sighting, dialect: &Dialect) -> io::Result<bool> {
        let bookmark = &self.trail.bookmark;
        let difference = match self.open.as_mut().filter(|open| open.inode == found.stamp.inode) {
            _ if found.stamp == self.trail.stamp => None,
            Some(open) => bookmark.change(&mut open.content)?,
            None => {
                bookmark.difference(&mut Content::open(Path::new(&found.path), dialect.encoding, true)?)?
            }
        };
        if difference.is_none() {
            self.move_to(found);
        }
        Ok(difference.is_none())
    }

    /// `found` is a copy that lacks the last of what was read, so there is nothing new in it.
    pub(super) fn end_in(&mut self, found: &Sighting) {
        self.move_to(found);
        self.trail.bookmark.keep_only_the_start();
        (self.trail.is_drained, self.is_due) = (true, false);
    }

    fn move_to(&mut self, found: &Sighting) {
        self.open.take_if(|open| open.inode != found.stamp.inode);
        if found.path != self.trail.path {
            (self.trail.path, self.name) = (found.path.clone(), file_name(&found.path).into());
        }
        self.trail.is_drained &= found.stamp == self.trail.stamp || self.trail.bookmark.ended;
        (self.trail.stamp, self.misses, self.is_due) = (found.stamp, 0, !self.trail.is_drained);
    }

    /// It was not found. If it was removed while it was open, the rest can still be read.
    pub(super) fn miss(&mut self) {
        let bookmark = &self.trail.bookmark;
        self.open.take_if(|open| !matches!(bookmark.change(&mut open.content), Ok(None)));
        let stamp =
            self.open.as_ref().and_then(|open| open.content.file.metadata().ok()).map(|it| Stamp::of(&it));
        self.misses += 1;
        self.is_due = stamp.is_some();
        if let Some(stamp) = stamp {
            self.trail.is_drained &= stamp == self.trail.stamp;
            (self.trail.stamp, self.trail.is_rotated) = (stamp, true);
        }
    }

    pub(super) fn read(
        &mut self,
        dialect: &Dialect,
        schema: &Schema,
        buffer: &mut Buffer,
        max_records: usize,
    ) -> Result<Outcome, StageError> {
        if self.is_due {
            match self.decode(dialect, schema, buffer, max_records) {
                Ok(Some(decoded)) => {
                    (self.problem, self.is_unfinished) = (None, false);
                    return Ok(Outcome::Decoded(decoded));
                }
                Ok(None) => {}
                // It was renamed since it was found.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error)
                    if [ErrorKind::InvalidData, ErrorKind::PermissionDenied].contains(&error.kind()) =>
                {
                    self.complain(&error)
                }
                Err(error) => return Err(StageError(format!("cannot read {}: {error}", self.trail.path))),
            }
            self.is_due = false;
        }
        let is_over =
            self.trail.is_rotated && self.trail.is_drained && std::mem::take(&mut self.is_announced);
        Ok(if is_over { Outcome::Ended } else { Outcome::Idle })
    }

    /// One file that cannot be read does not stop the others. It may be half written, so it is tried again until
    /// it has fallen quiet, and then whenever it changes.
    fn complain(&mut self, error: &io::Error) {
        let problem = format!("cannot read {}: {error}", self.trail.path);
        let is_lasting = self.trail.stamp.is_quiet() && error.kind() == ErrorKind::InvalidData;
        if self.problem.as_ref() != Some(&problem) {
            tracing::warn!("{problem}; it is tried again when it changes");
        }
        (self.problem, self.open, self.trail.is_drained) = (Some(problem), None, is_lasting);
    }

    /// `None` if there is no more for this round.
    fn decode(
        &mut self,
        dialect: &Dialect,
        schema: &Schema,
        buffer: &mut Buffer,
        max_records: usize,
    ) -> io::Result<Option<Decoded>> {
        let Trail { path, stamp, bookmark, is_rotated, is_drained, .. } = &mut self.trail;
        let open = match &mut self.open {
            Some(open) => open,
            closed => {
                let mut content = Content::open(Path::new(path), dialect.encoding, true)?;
                if Stamp::of(&content.file.metadata()?).inode != stamp.inode
                    || bookmark.difference(&mut content)?.is_some()
                {
                    return Ok(None);
                }
                closed.insert(OpenFile { content, inode: stamp.inode, decoder: None })
            }
        };
        let is_closed = open.content.is_gzip() || *is_rotated && stamp.is_quiet();
        let mut wanted = max_records.saturating_mul(GUESSED_RECORD_BYTES).min(BATCH_BYTES);
        let (mut decoded, mut position) = loop {
            let decoder = match &mut open.decoder {
                Some(decoder) => decoder,
                none => none.insert(dialect.decoder(
                    schema,
                    &open.content.read(0, HEAD_BYTES)?,
                    &bookmark.decoder,
                )),
            };
            buffer.forget();
            buffer.fill(0, &mut open.content, bookmark.offset, wanted)?;
            // Checked after the read: if it was truncated and has grown again, these bytes start anywhere.
            if bookmark.change(&mut open.content)?.is_some() {
                self.open = None;
                return Ok(None);
            }
            let decoded = decoder.decode(buffer.bytes(), is_closed && buffer.at_end(), max_records);
            let decoded = decoded.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            if decoded.consumed > 0 || buffer.at_end() || wanted > MAX_RECORD_BYTES {
                break (decoded, decoder.position());
            }
            wanted = MAX_RECORD_BYTES + 1;
        };
        if records::count(&decoded) == 0 && decoded.consumed < buffer.bytes().len() && buffer.at_end() {
            // Asked after the read, so that a line which is just being written never passes for an old one.
            let quiet = now().saturating_sub(Stamp::of(&open.content.file.metadata()?).modified);
            let is_due = dialect.last_line_after.is_some_and(|after| quiet >= after);
            let may_be_whole =
                dialect.options.format == Format::Json && buffer.bytes().trim_ascii_end().ends_with(b"}");
            if is_due || may_be_whole {
                let mut decoder =
                    dialect.decoder(schema, &open.content.read(0, HEAD_BYTES)?, &bookmark.decoder);
                let is_taken = |last: &Decoded| {
                    last.lines.len() + usize::from(is_due) * last.failures.len() > 0
                        && (is_due || last.failures.is_empty())
                };
                if let Some(last) = decoder.decode(buffer.bytes(), true, max_records).ok().filter(is_taken) {
                    (decoded, position, open.decoder) = (last, decoder.position(), Some(decoder));
                }
            }
        }
        // The first time that is not ambiguous settles the pattern, and is then read again with it.
        if dialect.options.time.pattern.is_none()
            && decoded
                .failures
                .iter()
                .any(|failure| failure.reason.ends_with("`time.format` for other forms"))
            && let Ok(Some(pattern)) = times::pattern_of(std::slice::from_ref(path), dialect, schema)
        {
            (self.found_pattern, open.decoder, *is_drained) = (Some(pattern), None, false);
            return Ok(None);
        }
        let has_records = records::count(&decoded) > 0;
        // Until it has a record it is read from its start each time, since its head may yet tell more.
        let is_blank = !has_records && !bookmark.has_fingerprints() && buffer.at_end();
        if decoded.consumed == 0 || is_blank {
            *is_drained = decoded.consumed == buffer.bytes().len() || is_closed;
            self.is_unfinished = !*is_drained;
            self.open.take_if(|open| is_blank || open.content.is_gzip());
            return Ok(None);
        }
        if has_records && !bookmark.has_fingerprints() {
            times::check_newcomer(path, dialect, schema)
                .map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
            dialect.warn_of_absent_fields(path, schema, &open.content.read(0, HEAD_BYTES)?);
        }
        bookmark.advance(&buffer.bytes()[..decoded.consumed], has_records, position);
        // What it has gained since it was found waits for the next round, so that the others get their turn.
        self.is_due = open.content.is_packed() || bookmark.offset <= stamp.size;
        Ok(Some(decoded))
    }
}
