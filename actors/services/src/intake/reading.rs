//! The keys that say how messages become records, and turning a run of them into columns.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use garua_formats::{Decoder, Format, ReadOptions};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Batch, Column, Field, FieldType, Origin, Reject, Row, Schema, Value};
use garua_stage::{Keys, PartitionId, Records, SourceSetup, fields};

use super::payload::{Payload, Translator, Unread};
use super::seen::Seen;

const DEFAULT_REMEMBERED_IDS: u64 = 10_000;
/// What one message may grow by as it becomes columns.
const MAX_UNFOLDED_BYTES: usize = 32 << 20;
const MAX_REMEMBERED_IDS: u64 = 1_000_000;

/// What a source knows of a message besides its payload, and can give as a field.
#[derive(Clone, Copy)]
pub struct Detail {
    pub name: &'static str,
    pub kind: FieldType,
    /// A source with no `schema` gives it unasked.
    pub is_usual: bool,
}

/// The keys `format`, `schema`, `header`, `details`, `id` and `remember`.
#[derive(Clone)]
pub struct Reading {
    pub(super) schema: Schema,
    translator: Translator,
    /// For each field, which detail it is, if any.
    details: Vec<Option<usize>>,
    id: Vec<usize>,
    remembered: usize,
}

/// What became of a message's records.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub accepted: u64,
    /// Dropped, since their `id` had come before.
    pub repeated: u64,
    pub rejected: u64,
    pub first_reason: Option<String>,
}

impl Reading {
    pub fn new(setup: &SourceSetup<'_>, offered: &[Detail]) -> Result<Self, PlanError> {
        let (settings, mut schema) = (setup.settings, setup.schema()?);
        for name in settings.get::<Vec<String>>("id")?.unwrap_or_default() {
            if schema.is_open() && schema.index_of(&name).is_none() {
                schema.set(Field::new(name, FieldType::Json));
            }
        }
        let chosen = choose_details(settings, &schema, offered)?;
        chosen.iter().for_each(|at| schema.set(Field::new(offered[*at].name, offered[*at].kind)));
        let detail = |field: &Field| chosen.iter().copied().find(|at| offered[*at].name == field.name);
        let own = Schema::new(schema.fields().iter().filter(|field| detail(field).is_none()).cloned());

        let payload = settings.choose("format", &Payload::NAMES)?.unwrap_or(Payload::Json);
        let mut csv = ReadOptions { time: setup.timing.format.clone(), ..ReadOptions::new(Format::Csv) };
        csv.csv.header = Some(settings.get("header")?.unwrap_or(false));
        if payload != Payload::Csv && settings.has("header") {
            return Err(settings.error_at("header", "it is a key of the csv format").with_fix("remove it"));
        }
        if payload == Payload::Csv && csv.csv.header == Some(false) && own.is_open() {
            let error = settings.error_at("format", "nothing names the cells");
            return Err(error.with_fix("list them in order in `schema`, or set `header = true`"));
        }
        let bare_name = match own.fields() {
            [only] if !own.is_open() => &only.name,
            _ => "value",
        };
        if matches!(payload, Payload::Text | Payload::Bytes)
            && !own.is_open()
            && own.index_of(bare_name).is_none()
        {
            return Err(settings
                .error_at("schema", "it has no field for the payload")
                .with_fix("add `value`"));
        }
        let remembered = settings.get("remember")?.unwrap_or(DEFAULT_REMEMBERED_IDS);
        if !(1..=MAX_REMEMBERED_IDS).contains(&remembered) || settings.has("remember") && !settings.has("id")
        {
            return Err(settings
                .error_at("remember", format!("it goes with `id`, and is from 1 to {MAX_REMEMBERED_IDS}")));
        }
        Ok(Self {
            details: schema.fields().iter().map(detail).collect(),
            id: fields::list(settings, "id", &schema)?,
            remembered: remembered as usize,
            translator: Translator {
                payload,
                bare_key: serde_json::Value::from(bare_name).to_string(),
                schema: own,
                csv,
            },
            schema,
        })
    }

    /// For a feed that writes its own JSON objects.
    pub fn of_objects(setup: &SourceSetup<'_>, schema: Schema) -> Self {
        let csv = ReadOptions { time: setup.timing.format.clone(), ..ReadOptions::new(Format::Csv) };
        let bare_key = "\"value\"".to_owned();
        let translator = Translator { payload: Payload::Json, bare_key, schema: schema.clone(), csv };
        Self { details: vec![None; schema.fields().len()], id: Vec::new(), remembered: 0, translator, schema }
    }

    pub fn has_id(&self) -> bool {
        !self.id.is_empty()
    }
}

/// Their positions in `offered`.
fn choose_details(settings: &Settings, schema: &Schema, offered: &[Detail]) -> Result<Vec<usize>, PlanError> {
    let names = Vec::from_iter(offered.iter().map(|detail| detail.name).zip(0..));
    let is_named = |detail: &Detail| schema.index_of(detail.name).is_some();
    let chosen: Vec<usize> = match settings.get::<Vec<Setting>>("details")? {
        Some(listed) => listed.iter().map(|name| name.choose(&names)).collect::<Result<_, _>>()?,
        None => (0..offered.len())
            .filter(|at| is_named(&offered[*at]) || schema.is_open() && offered[*at].is_usual)
            .collect(),
    };
    for Detail { name, kind, .. } in chosen.iter().map(|at| offered[*at]).filter(|_| !schema.is_open()) {
        if schema.index_of(name).is_some_and(|at| schema.fields()[at].kind != kind) {
            let error =
                settings.error_at("schema", format!("`{name}` is a detail of each message, and is {kind}"));
            return Err(error.with_fix("declare it so, or list the details that you want in `details`"));
        }
    }
    Ok(chosen)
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
