//! Turning a run of messages into columns.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use garua_formats::{Decoder, Format, ReadOptions};
use garua_record::{Batch, Column, Field, Origin, Reject, Row, Value};
use garua_stage::{Keys, PartitionId, Records};

use super::Reading;
use super::payload::Unread;
use super::seen::Seen;

/// What one message may grow by as it becomes columns.
const MAX_UNFOLDED_BYTES: usize = 32 << 20;

/// What became of a message's records.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub(crate) accepted: u64,
    /// Dropped, since their `id` had come before.
    pub(crate) repeated: u64,
    pub(crate) rejected: u64,
    pub(crate) first_reason: Option<String>,
}

pub(super) struct Reader {
    reading: Reading,
    decoder: Decoder,
    lines: Vec<u8>,
    line_count: usize,
    unfolded_bytes: usize,
    messages: Vec<Added>,
    /// Of the records given last, in `lines`.
    spans: Vec<Range<usize>>,
}

struct Added {
    number: i64,
    details: Row,
    /// Of its lines.
    end: usize,
    unread: Vec<Unread>,
}

impl Reader {
    pub(super) fn new(reading: Reading) -> Self {
        let options = ReadOptions { format: Format::Json, ..reading.translator.csv.clone() };
        let mut decoder = Decoder::new(&options, &reading.translator.schema);
        // Its first lines settle the layout, which a broken message must not do.
        let _ = decoder.decode(b"{}\n{}\n{}\n", false, usize::MAX);
        Self {
            reading,
            decoder,
            lines: Vec::new(),
            line_count: 0,
            unfolded_bytes: 0,
            messages: Vec::new(),
            spans: Vec::new(),
        }
    }

    pub(super) fn clear(&mut self) {
        self.lines.clear();
        self.spans.clear();
        (self.line_count, self.unfolded_bytes) = (0, 0);
    }

    pub(super) fn add(&mut self, number: i64, payload: Result<Bytes, String>, details: Row) {
        let start = self.lines.len();
        let mut unread = match payload {
            Ok(payload) => self.reading.translator.translate(&payload, &mut self.lines),
            Err(reason) => vec![(Vec::new(), reason)],
        };
        let records = unread.len() + self.lines[start..].iter().filter(|byte| **byte == b'\n').count();
        // Each record has every field, and a copy of the details.
        let bytes = records * (details.size_bytes() + 8 * self.reading.schema.fields().len());
        if bytes > MAX_UNFOLDED_BYTES {
            let reason = format!(
                "its {records} records would take more than the limit of {MAX_UNFOLDED_BYTES} bytes; send fewer at once"
            );
            unread = vec![(self.lines.split_off(start), reason)];
        } else {
            self.unfolded_bytes += bytes;
        }
        self.line_count += records;
        self.messages.push(Added { number, details, end: self.lines.len(), unread });
    }

    /// In records and bytes.
    pub(super) fn size(&self) -> (usize, usize) {
        (self.line_count, self.lines.len().max(self.unfolded_bytes))
    }

    pub(super) fn raw(&self, row: usize) -> Option<&[u8]> {
        self.lines.get(self.spans.get(row)?.clone())
    }

    /// The records of the messages added, and an outcome for each message.
    pub(super) fn finish(
        &mut self,
        (partition, name): (PartitionId, Arc<str>),
        seen: &mut Seen,
    ) -> (Records, Vec<Outcome>) {
        let own_columns = self.decode();
        let messages = std::mem::take(&mut self.messages);
        let mut owners = Vec::from_iter(self.spans.iter().map(|span| owner(&messages, span)));
        let mut own_columns = own_columns.into_iter();
        let column = |(field, detail): (&Field, &Option<usize>)| match *detail {
            Some(detail) => {
                let value = |at: &usize| messages[*at].details.values().nth(detail).unwrap_or(Value::Null);
                Some(Column::from_values(field.kind, owners.iter().map(value)))
            }
            None => own_columns.next(),
        };
        let columns = self.reading.schema.fields().iter().zip(&self.reading.details).filter_map(column);
        let mut batch = Batch::new(columns.collect(), vec![0; owners.len()]);

        let mut outcomes = vec![Outcome::default(); messages.len()];
        owners.iter().for_each(|at| outcomes[*at].repeated += 1);
        if self.reading.has_id() {
            let new = self.new_rows(&batch, seen);
            owners = new.iter().map(|row| owners[*row as usize]).collect();
            self.spans = new.iter().map(|row| self.spans[*row as usize].clone()).collect();
            batch = batch.take(new);
        }
        owners.iter().for_each(|at| outcomes[*at].accepted += 1);
        let lines = owners.iter().map(|at| messages[*at].number).collect();
        let mut rejects = Vec::new();
        for (message, outcome) in messages.into_iter().zip(&mut outcomes) {
            outcome.repeated -= outcome.accepted;
            outcome.rejected = message.unread.len() as u64;
            outcome.first_reason = message.unread.first().map(|(_, reason)| reason.clone());
            let origin = || match message.details.values().next() {
                Some(Value::Text(place)) => {
                    format!("{}, at {place}", Origin::describe(&name, message.number))
                }
                _ => Origin::describe(&name, message.number),
            };
            rejects.extend(message.unread.iter().map(|(raw, reason)| Reject::new(raw, origin(), reason)));
        }
        (Records { partition, partition_name: name, columns: batch.columns, lines, rejects }, outcomes)
    }

    /// The columns that payloads fill. It notes the spans, and adds to each message what is unread.
    fn decode(&mut self) -> Vec<Column> {
        let (mut parts, mut at) = (Vec::new(), 0);
        while at < self.lines.len()
            && let Ok(decoded) = self.decoder.decode(&self.lines[at..], true, usize::MAX)
        {
            let span = |span: Range<u32>| at + span.start as usize..at + span.end as usize;
            for failure in decoded.failures {
                let span = span(failure.span);
                let message = owner(&self.messages, &span);
                self.messages[message].unread.push((self.lines[span].to_vec(), failure.reason));
            }
            parts.push(Batch::new(decoded.columns, vec![0; decoded.spans.len()]));
            self.spans.extend(decoded.spans.into_iter().map(span));
            at += decoded.consumed.max(1);
        }
        let none =
            || self.reading.translator.schema.fields().iter().map(|it| Column::nulls(it.kind, 0)).collect();
        Batch::join(parts).map_or_else(none, |batch| batch.columns)
    }

    /// A record with a null in its id cannot be told from another, and so is always new.
    fn new_rows(&self, batch: &Batch, seen: &mut Seen) -> Vec<u32> {
        let Reading { id, remembered, .. } = &self.reading;
        let ids = Keys::of_fields(&batch.columns, id, batch.len());
        let lacks_id = |row: usize| id.iter().any(|field| batch.columns[*field].value(row) == Value::Null);
        let rows =
            (0..batch.len()).filter(|row| lacks_id(*row) || seen.note(ids.get(*row).bytes, *remembered));
        rows.map(|row| row as u32).collect()
    }
}

fn owner(messages: &[Added], span: &Range<usize>) -> usize {
    messages.partition_point(|message| message.end <= span.start)
}
