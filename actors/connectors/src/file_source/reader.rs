//! One instance's reading of its files, in any interleaving and in bounded memory.

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Poll};

use garua_formats::{Decoded, Decoder};
use garua_record::Schema;
use garua_record::encoding::{decode, encode};
use garua_record::limits::{BATCH_BYTES, MAX_RECORD_BYTES};
use garua_stage::{Host, Opening, PartitionId, ReadRequest, Source, SourceEvent, StageError};

use super::bookmark::Bookmark;
use super::buffer::Buffer;
use super::content::Content;
use super::listing::{not_regular, short_names, unreadable};
use super::stage_error;
use crate::dialect::{Dialect, HEAD_BYTES};
use crate::records::{self, Spans};

const MAX_OPEN_FILES: usize = 16;

/// A packed file that is opened again is decoded again from its start.
const MAX_OPEN_PACKED_FILES: usize = 128;

/// How long a record is taken to be until one has been read.
const GUESSED_RECORD_BYTES: usize = 128;

/// How many reads that give no record, such as of a title or a header, a peek looks beyond.
const MAX_PEEK_READS: usize = 8;

pub(super) struct FileReader {
    host: Host,
    dialect: Dialect,
    schema: Schema,
    /// Sorted by id.
    partitions: Vec<Partition>,
    /// All partitions before this one have ended.
    first_unended: usize,
    /// The most recently used first.
    open_files: VecDeque<OpenFile>,
    buffer: Buffer,
    spans: Spans,
    done_bytes: u64,
    total_bytes: u64,
}

struct Partition {
    /// The file's place among those of all instances.
    id: PartitionId,
    path: PathBuf,
    name: Arc<str>,
    bookmark: Bookmark,
    /// The mean of the latest read.
    record_bytes: usize,
    /// Of the file as it is stored.
    done_bytes: u64,
}

struct OpenFile {
    /// Its index in `partitions`.
    number: usize,
    content: Content,
    head: Vec<u8>,
    /// Made when first needed, and always at the partition's bookmark.
    decoder: Option<Decoder>,
}

impl Partition {
    /// The file's real path here, and its size.
    fn locate(&self, host: &Host) -> Result<(PathBuf, u64), StageError> {
        let real = host.resolve(&self.path).map_err(StageError)?;
        let found = fs::metadata(&real).map_err(|error| self.read_error(&error))?;
        // Opening a named pipe would wait for its writer.
        if found.is_file() { Ok((real, found.len())) } else { Err(stage_error(not_regular(&real))) }
    }

    fn open(&self, real: &Path, dialect: &Dialect) -> Result<Content, StageError> {
        Content::open(real, dialect.encoding, false).map_err(|error| self.read_error(&error))
    }

    fn refuse(&self, difference: io::Result<Option<String>>) -> Result<(), StageError> {
        match difference.map_err(|error| self.read_error(&error))? {
            None => Ok(()),
            Some(difference) => Err(StageError(format!(
                "{} is not the file that was being read: {difference}; put the same file there",
                self.path.display()
            ))),
        }
    }

    fn read_error(&self, error: &io::Error) -> StageError {
        stage_error(unreadable(&self.path, error))
    }

    /// Decodes from `offset`, and also gives where that is in the buffer. Nothing is consumed only at the end.
    fn decode(
        &self,
        (number, content): (usize, &mut Content),
        decoder: &mut Decoder,
        buffer: &mut Buffer,
        offset: u64,
        max_records: usize,
    ) -> Result<(Decoded, usize), StageError> {
        let mut wanted = max_records.saturating_mul(self.record_bytes).min(BATCH_BYTES);
        loop {
            let start =
                buffer.fill(number, content, offset, wanted).map_err(|error| self.read_error(&error))?;
            let bytes = &buffer.bytes()[start..];
            let failure = |cause: String| StageError(format!("{}: {cause}", self.path.display()));
            let decoded = decoder
                .decode(bytes, buffer.at_end(), max_records)
                .map_err(|error| failure(error.to_string()))?;
            if decoded.consumed > 0 || bytes.is_empty() {
                return Ok((decoded, start));
            }
            if buffer.at_end() || bytes.len() > MAX_RECORD_BYTES {
                return Err(failure(format!("no record can be told apart at offset {offset}")));
            }
            wanted = (2 * bytes.len()).min(MAX_RECORD_BYTES + 1);
        }
    }
}

impl FileReader {
    /// `files` are those of all instances.
    pub(super) fn open(
        files: &[String],
        dialect: Dialect,
        schema: Schema,
        opening: &Opening<'_>,
    ) -> Result<Self, StageError> {
        let all = (0..).zip(files.iter().zip(short_names(files)));
        let own = all.skip(opening.index as usize).step_by(opening.instances.max(1) as usize);
        let mut partitions: Vec<Partition> = own
            .map(|(id, (path, name))| Partition {
                id,
                path: path.into(),
                name,
                bookmark: Bookmark::default(),
                record_bytes: GUESSED_RECORD_BYTES,
                done_bytes: 0,
            })
            .collect();
        if let Some(position) = opening.position {
            let bookmarks: Vec<Bookmark> = decode(position)?;
            if bookmarks.len() != partitions.len() {
                let (before, here) = (bookmarks.len(), partitions.len());
                return Err(StageError(format!("it was reading {before} files, but finds {here} here")));
            }
            partitions.iter_mut().zip(bookmarks).for_each(|(partition, saved)| partition.bookmark = saved);
        }
        let mut reader = Self {
            host: opening.host.clone(),
            dialect,
            schema,
            partitions,
            first_unended: 0,
            open_files: VecDeque::new(),
            buffer: Buffer::default(),
            spans: Spans::default(),
            done_bytes: 0,
            total_bytes: 0,
        };
        (0..reader.partitions.len()).try_for_each(|number| reader.take_stock(number))?;
        Ok(reader)
    }

    /// Checks that the partition's file is here, and counts it towards the progress.
    fn take_stock(&mut self, number: usize) -> Result<(), StageError> {
        let partition = &self.partitions[number];
        let (real, size) = partition.locate(&self.host)?;
        let (mut content, Bookmark { offset, ended, .. }) =
            (partition.open(&real, &self.dialect)?, &partition.bookmark);
        let (offset, ended) = (*offset, *ended);
        // To check a packed file is to decode it. One that has ended is spared that, and another stays open.
        if !content.is_packed() {
            partition.refuse(partition.bookmark.difference(&mut content))?;
        } else if offset > 0 && !ended {
            self.bring_forward(number)?;
        }
        self.total_bytes = self.total_bytes.saturating_add(size);
        self.note_progress(number, if ended { size } else { content.stored_offset(offset) });
        Ok(())
    }

    fn note_progress(&mut self, number: usize, stored_offset: u64) {
        let done = &mut self.partitions[number].done_bytes;
        self.done_bytes += stored_offset.saturating_sub(*done);
        *done = stored_offset.max(*done);
    }

    /// The index of the partition asked for, unless it has ended; if none is asked for, of the next in order.
    fn choose(&mut self, asked: Option<PartitionId>) -> Option<usize> {
        while self.partitions.get(self.first_unended)?.bookmark.ended {
            self.first_unended += 1;
        }
        let Some(id) = asked else { return Some(self.first_unended) };
        let number = self.partitions.binary_search_by_key(&id, |partition| partition.id).ok();
        number.filter(|number| !self.partitions[*number].bookmark.ended)
    }

    /// Puts the partition's file first among the open ones.
    fn bring_forward(&mut self, number: usize) -> Result<(), StageError> {
        let place = self.open_files.iter().position(|open| open.number == number);
        let open = match place.and_then(|place| self.open_files.remove(place)) {
            Some(open) => open,
            None => {
                let partition = &self.partitions[number];
                let mut content = partition.open(&partition.locate(&self.host)?.0, &self.dialect)?;
                let head = content.read(0, HEAD_BYTES).map_err(|error| partition.read_error(&error))?;
                partition.refuse(partition.bookmark.difference(&mut content))?;
                let limit = if content.is_packed() { MAX_OPEN_PACKED_FILES } else { MAX_OPEN_FILES };
                self.open_files.truncate(limit - 1);
                OpenFile { number, content, head, decoder: None }
            }
        };
        self.open_files.push_front(open);
        Ok(())
    }

    fn read(&mut self, number: usize, max_records: usize) -> Result<SourceEvent, StageError> {
        self.bring_forward(number)?;
        let (partition, open) = (&mut self.partitions[number], &mut self.open_files[0]);
        let resume = || self.dialect.decoder(&self.schema, &open.head, &partition.bookmark.decoder);
        let (decoder, offset) = (open.decoder.get_or_insert_with(resume), partition.bookmark.offset);
        let (decoded, start) =
            partition.decode((number, &mut open.content), decoder, &mut self.buffer, offset, max_records)?;
        if decoded.consumed == 0 {
            // A file that was cut short or written anew meanwhile must not pass for one that was read whole.
            partition.refuse(partition.bookmark.change(&mut open.content))?;
            partition.bookmark.end();
            self.open_files.pop_front();
            return Ok(SourceEvent::PartitionEnded(partition.id));
        }
        let count = records::count(&decoded);
        if count > 0 {
            partition.record_bytes = decoded.consumed.div_ceil(count);
        }
        if count > 0 && !partition.bookmark.has_fingerprints() {
            self.dialect.warn_of_absent_fields(&partition.path.to_string_lossy(), &self.schema, &open.head);
        }
        let consumed = &self.buffer.bytes()[start..start + decoded.consumed];
        partition.bookmark.advance(consumed, count > 0, decoder.position());
        let stored_offset = open.content.stored_offset(partition.bookmark.offset);
        self.note_progress(number, stored_offset);
        Ok(self.give(number, decoded, start))
    }

    fn peek(&mut self, number: usize, max_records: usize) -> Result<SourceEvent, StageError> {
        self.bring_forward(number)?;
        let (partition, OpenFile { content, head, .. }) = (&self.partitions[number], &mut self.open_files[0]);
        let (mut decoder, mut offset) = (
            self.dialect.decoder(&self.schema, head, &partition.bookmark.decoder),
            partition.bookmark.offset,
        );
        let mut reads = 0;
        loop {
            let (decoded, start) =
                partition.decode((number, content), &mut decoder, &mut self.buffer, offset, max_records)?;
            reads += 1;
            if records::count(&decoded) > 0 || decoded.consumed == 0 || reads == MAX_PEEK_READS {
                return Ok(self.give(number, decoded, start));
            }
            offset += decoded.consumed as u64;
        }
    }

    fn give(&mut self, number: usize, decoded: Decoded, start: usize) -> SourceEvent {
        let Partition { id, name, .. } = &self.partitions[number];
        let (records, spans) = records::from_decoded(*id, name, decoded, self.buffer.bytes(), start);
        self.spans = spans;
        SourceEvent::Records(records)
    }
}

impl Source for FileReader {
    fn partitions(&self) -> Vec<PartitionId> {
        let unended =
            self.partitions[self.first_unended..].iter().filter(|partition| !partition.bookmark.ended);
        unended.map(|partition| partition.id).collect()
    }

    fn poll_read(
        &mut self,
        _: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        let (chosen, max_records) = (self.choose(request.partition), request.max_records.max(1));
        Poll::Ready(match (chosen, request.peek) {
            (Some(number), true) => self.peek(number, max_records),
            (None, true) => Ok(records::empty_peek(request, &self.schema)),
            (_, false) => match chosen.or_else(|| self.choose(None)) {
                Some(number) => self.read(number, max_records),
                None => Ok(SourceEvent::Ended),
            },
        })
    }

    fn raw(&self, row: usize) -> Option<&[u8]> {
        self.spans.get(self.buffer.bytes(), row)
    }

    fn position(&self) -> Vec<u8> {
        encode(&self.partitions.iter().map(|partition| &partition.bookmark).collect::<Vec<_>>())
    }

    fn progress(&self) -> Option<(u64, u64)> {
        Some((self.done_bytes, self.total_bytes.max(self.done_bytes)))
    }
}
