//! One connection or pipe of a source, which is one partition.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use garua_formats::{Decoded, Decoder, ReadOptions};
use garua_record::limits::MAX_RECORD_BYTES;
use garua_record::{Reject, Schema};
use garua_stage::{PartitionId, Records};
use tokio::io::{AsyncRead, ReadBuf};

use crate::records::{self, Spans};

const FIRST_BUFFER_BYTES: usize = 4 << 10;

/// A buffer grows to this while its peer keeps filling it.
const BUSY_BUFFER_BYTES: usize = 128 << 10;

/// It grows to this only for one long record. With that much, a decoder always makes progress.
const MAX_BUFFER_BYTES: usize = MAX_RECORD_BYTES + FIRST_BUFFER_BYTES;

/// So that a peer that sends no record, but much else, cannot hold the thread.
const MAX_READS_A_TURN: usize = 16;

pub(crate) struct Inlet<S> {
    pub(crate) id: PartitionId,
    pub(crate) peer: Arc<str>,
    stream: S,
    /// Whether it has given records, and so has begun as a partition.
    pub(crate) has_begun: bool,
    /// What went wrong with it, if anything.
    pub(crate) error: Option<String>,
    decoder: Decoder,
    buffer: Vec<u8>,
    /// The bytes not yet decoded lie from here to `end`.
    start: usize,
    end: usize,
    flow: Flow,
    spans: Spans,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    /// The buffer may hold a record, so the socket is left alone. That is what pushes back on the peer.
    Decoding,
    Starved,
    /// The peer has sent all.
    Closed,
    /// What was sent last may be missing, so a half line is no record.
    Broken,
}

impl<S: AsyncRead + Unpin> Inlet<S> {
    pub(crate) fn new(id: PartitionId, peer: Arc<str>, stream: S, decoder: Decoder) -> Self {
        Self {
            id,
            peer,
            stream,
            has_begun: false,
            error: None,
            decoder,
            buffer: vec![0; FIRST_BUFFER_BYTES],
            start: 0,
            end: 0,
            flow: Flow::Starved,
            spans: Spans::default(),
        }
    }

    pub(crate) fn adapt(&mut self, options: &ReadOptions, schema: &Schema) {
        self.decoder.adapt(options, schema);
        // What was half a record may be a whole one in another format.
        if self.flow == Flow::Starved {
            self.flow = Flow::Decoding;
        }
    }

    pub(crate) fn raw(&self, row: usize) -> Option<&[u8]> {
        self.spans.get(&self.buffer, row)
    }

    /// At least one record, good or rejected; `None` once the connection has ended.
    pub(crate) fn poll_records(
        &mut self,
        task: &mut Context<'_>,
        max_records: usize,
        schema: &Schema,
    ) -> Poll<Option<Records>> {
        for _ in 0..MAX_READS_A_TURN {
            if self.flow == Flow::Starved {
                self.flow = match ready!(self.poll_fill(task)) {
                    Ok(0) => Flow::Closed,
                    Ok(_) => Flow::Decoding,
                    Err(error) => {
                        self.error = Some(error.to_string());
                        Flow::Broken
                    }
                };
            }
            let bytes = &self.buffer[self.start..self.end];
            if bytes.is_empty() && self.flow != Flow::Decoding {
                return Poll::Ready(None);
            }
            let reason = match self.decoder.decode(bytes, self.flow == Flow::Closed, max_records) {
                Ok(decoded) if records::count(&decoded) > 0 => return Poll::Ready(Some(self.give(decoded))),
                Ok(decoded) if decoded.consumed > 0 => {
                    self.start += decoded.consumed;
                    continue;
                }
                Ok(_) if self.flow == Flow::Decoding => {
                    self.flow = Flow::Starved;
                    continue;
                }
                Ok(_) => "the connection broke in the middle of a record".to_owned(),
                Err(error) => {
                    self.error = Some(error.to_string());
                    format!("the connection was closed because {error}")
                }
            };
            return Poll::Ready(Some(self.give_up(reason, schema)));
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }

    fn give(&mut self, decoded: Decoded) -> Records {
        let start = self.start;
        self.start += decoded.consumed;
        if self.start == self.end && self.flow == Flow::Decoding {
            self.flow = Flow::Starved;
        }
        let (records, spans) = records::from_decoded(self.id, &self.peer, decoded, &self.buffer, start);
        (self.spans, self.has_begun) = (spans, true);
        records
    }

    /// Rejects what is left in the buffer, and reads no more.
    fn give_up(&mut self, reason: String, schema: &Schema) -> Records {
        let peer = &self.peer;
        let mut records = records::none(self.id, peer.clone(), schema);
        records.rejects.push(Reject::new(&self.buffer[self.start..self.end], peer.to_string(), reason));
        (self.start, self.flow, self.has_begun) = (self.end, Flow::Broken, true);
        records
    }

    /// How many bytes came; none if the peer has closed.
    fn poll_fill(&mut self, task: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let was_filled = self.end == self.buffer.len();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let size = self.buffer.len();
        if self.end == size || was_filled && size < BUSY_BUFFER_BYTES {
            self.buffer.resize((2 * size).min(MAX_BUFFER_BYTES), 0);
        } else if size > BUSY_BUFFER_BYTES && self.end < BUSY_BUFFER_BYTES / 2 {
            self.buffer.truncate(BUSY_BUFFER_BYTES);
            self.buffer.shrink_to_fit();
        }
        let mut room = ReadBuf::new(&mut self.buffer[self.end..]);
        ready!(Pin::new(&mut self.stream).poll_read(task, &mut room))?;
        let count = room.filled().len();
        self.end += count;
        Poll::Ready(Ok(count))
    }
}
