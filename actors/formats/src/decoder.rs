//! Bytes to columns, a bad record at a time set aside.

use std::ops::Range;

use garua_record::suggest::quote;
use garua_record::{Column, FieldType, Schema};

use crate::buffer::{ColumnBuffer, Size, fill_with_nulls};
use crate::csv::cell::CellRules;
use crate::csv::reader::CsvReader;
use crate::framer::Framer;
use crate::json::reader::JsonReader;
use crate::words::after_line_break;
use crate::{DecoderPosition, Format, FormatError, ReadOptions, senml};

/// One call reads no more than this, and ends once a column holds this much text. Even if every byte is
/// escaped, a column then stays within [`garua_record::limits::MAX_COLUMN_BYTES`].
const MAX_CALL_BYTES: usize = 4 << 20;

/// UTF-8 is checked this far ahead. The block is then still in the cache when its lines are read.
const BLOCK_BYTES: usize = 32 << 10;
/// A call for a few records checks only this much for each.
const BLOCK_BYTES_PER_RECORD: usize = 512;

/// Reads one file or connection.
pub struct Decoder {
    options: ReadOptions,
    schema: Schema,
    framer: Framer,
    /// Absent until a CSV input's header is known.
    reader: Option<Reader>,
    last_sizes: Vec<Size>,
}

enum Reader {
    Json(JsonReader),
    Senml(JsonReader),
    Csv(CsvReader),
    Text(CellRules),
}

#[derive(Debug)]
pub struct Decoded {
    /// How many bytes the caller should drop. Zero asks for more input.
    pub consumed: usize,
    /// The good records, with a column for each field of the schema.
    pub columns: Vec<Column>,
    /// The line on which each good record starts, from 1.
    pub lines: Vec<i64>,
    /// Where each good record lies in the bytes, without its line break.
    pub spans: Vec<Range<u32>>,
    pub failures: Vec<Failure>,
}

/// A record that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub line: i64,
    /// Where it lies in the bytes. Of a record that is too long, only the start.
    pub span: Range<u32>,
    pub reason: String,
}

/// The good records of one call so far.
struct Rows {
    columns: Vec<ColumnBuffer>,
    lines: Vec<i64>,
    spans: Vec<Range<u32>>,
}

impl Decoder {
    pub fn new(options: &ReadOptions, schema: &Schema) -> Self {
        Self::resume(options, schema, &DecoderPosition::default())
    }

    /// A decoder for the bytes that follow those consumed by the one that gave `position`. That one read the same
    /// format, but may have had another schema.
    pub fn resume(options: &ReadOptions, schema: &Schema, position: &DecoderPosition) -> Self {
        let position = position.clone().fitted(options, schema);
        Self {
            options: options.clone(),
            schema: schema.clone(),
            reader: Reader::new(options, schema, &position),
            framer: Framer::new(options, schema, position),
            last_sizes: vec![Size::default(); schema.fields().len()],
        }
    }

    /// Reads the bytes that follow with other settings. In another format, only the count of lines goes on.
    pub fn adapt(&mut self, options: &ReadOptions, schema: &Schema) {
        let (position, same_format) = (self.position(), options.format == self.options.format);
        *self = Self::resume(options, schema, &if same_format { position } else { position.of_any_format() });
    }

    pub fn position(&self) -> DecoderPosition {
        self.framer.position.clone()
    }

    /// Decodes up to `max_records` whole records, good and rejected together, from the front of `bytes`.
    /// `at_end` says that nothing follows them. The caller drops the bytes consumed and calls again.
    /// A SenML pack is never split, so the first of a call may give more records than that.
    ///
    /// Unless `max_records` is zero, something is consumed whenever `bytes` is longer than
    /// [`garua_record::limits::MAX_RECORD_BYTES`], or is the end of the input and not empty.
    pub fn decode(&mut self, bytes: &[u8], at_end: bool, max_records: usize) -> Result<Decoded, FormatError> {
        if self.options.format == Format::Text && self.schema.names().count() != 1 {
            return Err(FormatError::TextInputFields(self.schema.names().count()));
        }
        let at_end = at_end && bytes.len() <= MAX_CALL_BYTES;
        let bytes = &bytes[..bytes.len().min(MAX_CALL_BYTES)];
        let sized = self.schema.fields().iter().zip(&self.last_sizes);
        let columns = sized.map(|(field, size)| ColumnBuffer::new(field.kind, *size)).collect();
        let expected_rows = self.last_sizes.first().map_or(0, |size| size.rows + size.rows / 16);
        let mut rows = Rows {
            columns,
            lines: Vec::with_capacity(expected_rows),
            spans: Vec::with_capacity(expected_rows),
        };
        let (mut failures, mut unpacked_bytes) = (Vec::new(), 0);
        let (mut at, mut block_start, mut block) = (0, 0, "");
        loop {
            let max_rows = max_records.saturating_sub(failures.len());
            if let Some(reader) =
                self.reader.as_mut().filter(|it| self.framer.expects_line() && it.is_quick())
            {
                if at >= block_start + block.len() {
                    let wanted = (max_rows - rows.spans.len()).saturating_mul(BLOCK_BYTES_PER_RECORD);
                    (block_start, block) = (at, valid_lines(&bytes[at..], wanted.min(BLOCK_BYTES)));
                }
                let run = Run { block, block_start, max_rows };
                at = block_start + reader.read_lines(run, at - block_start, &mut rows);
                let (count, ended) =
                    (rows.spans.len() - rows.lines.len(), &mut self.framer.position.lines_ended);
                rows.lines.extend(*ended + 1..*ended + 1 + count as i64);
                *ended += count as i64;
                if count > 0 && at == block_start + block.len() {
                    continue;
                }
            }
            let is_full = rows.columns.last().is_some_and(|others| others.text.len() > MAX_CALL_BYTES);
            if is_full || rows.spans.len() >= max_rows || unpacked_bytes > MAX_CALL_BYTES {
                break;
            }
            let before = (self.options.format == Format::Senml).then(|| (at, self.position()));
            let Some(mut frame) = self.framer.next(bytes, &mut at, at_end)? else { break };
            let (line, span) = (frame.line, frame.span.start as u32..frame.span.end as u32);
            let text = self.framer.text(&mut frame, bytes);
            let Some(before) = before else {
                let outcome = text.and_then(|record| self.read_record(&record, &mut rows));
                failures.extend(rows.end_record(outcome, line, span));
                continue;
            };
            match text.and_then(|pack| senml::records_of(&pack)) {
                Err(reason) => failures.push(Failure { line, span, reason }),
                Ok(records) => {
                    let so_far = rows.spans.len() + failures.len();
                    if so_far > 0 && so_far + records.lines().count() > max_records {
                        (at, self.framer.position) = before;
                        break;
                    }
                    unpacked_bytes += records.len();
                    for record in records.lines() {
                        let outcome = self.read_record(record, &mut rows);
                        failures.extend(rows.end_record(outcome, line, span.clone()));
                    }
                }
            }
        }
        let Rows { mut columns, mut lines, spans } = rows;
        if let Some(Reader::Json(reader)) = &self.reader {
            reader.drop_missing_numbers(&mut columns);
        }
        if !lines.is_empty() {
            self.last_sizes = columns.iter().map(ColumnBuffer::size).collect();
        }
        lines.shrink_to(2 * lines.len());
        let columns = columns.into_iter().map(ColumnBuffer::finish).collect();
        Ok(Decoded { consumed: at, columns, lines, spans, failures })
    }

    fn read_record(&mut self, record: &str, rows: &mut Rows) -> Result<(), String> {
        if self.reader.is_none() {
            self.reader = Reader::new(&self.options, &self.schema, &self.framer.position);
        }
        let (columns, row) = (&mut rows.columns, rows.spans.len());
        match self.reader.as_mut().expect("a CSV row is framed only after its header") {
            Reader::Json(reader) | Reader::Senml(reader) => reader.read_record(record, columns),
            Reader::Csv(reader) => {
                let cells = &self.framer.csv.cells;
                self.framer.position.shows_commas = reader.watch_for_commas(record, cells, columns);
                reader.read_record(record, cells, columns, row)
            }
            Reader::Text(rules) => read_text(rules, record, columns, row)
                .map_err(|cause| format!("field {}: {cause}", quote(&self.schema.fields()[0].name))),
        }
    }
}

/// Lines of valid UTF-8, to be read until one is unusual or there are `max_rows` rows.
#[derive(Clone, Copy)]
struct Run<'a> {
    block: &'a str,
    block_start: usize,
    max_rows: usize,
}

impl Reader {
    fn new(options: &ReadOptions, schema: &Schema, position: &DecoderPosition) -> Option<Self> {
        Some(match options.format {
            Format::Json => Self::Json(JsonReader::new(schema, options)),
            Format::Senml => {
                // Its times are written here, whatever the source says of others.
                Self::Senml(JsonReader::new(schema, &ReadOptions::new(Format::Senml)))
            }
            Format::Csv => {
                Self::Csv(CsvReader::new(options, schema, position.header.as_ref()?, position.shows_commas))
            }
            Format::Text => Self::Text(CellRules::new(options, b'\n')),
        })
    }

    fn is_quick(&self) -> bool {
        !matches!(self, Self::Csv(reader) if !reader.has_quick_path())
    }

    /// Returns where in the block it stopped.
    fn read_lines(&mut self, run: Run<'_>, at: usize, rows: &mut Rows) -> usize {
        match self {
            Self::Senml(_) => at,
            Self::Json(reader) => {
                rows.read_lines(run, at, |at, columns, row| reader.read_quickly(run.block, at, columns, row))
            }
            Self::Csv(reader) => {
                rows.read_lines(run, at, |at, columns, row| reader.read_quickly(run.block, at, columns, row))
            }
            Self::Text(rules) => rows.read_lines(run, at, |at, columns, row| {
                let end = at + memchr::memchr2(b'\n', b'\r', &run.block.as_bytes()[at..])?;
                let line = run
                    .block
                    .get(at..end)
                    .filter(|line| !line.is_empty() && !line.starts_with('\u{feff}'))?;
                read_text(rules, line, columns, row).ok().map(|()| end)
            }),
        }
    }
}

impl Rows {
    #[inline(never)]
    fn read_lines(
        &mut self,
        run: Run<'_>,
        mut at: usize,
        mut read: impl FnMut(usize, &mut [ColumnBuffer], usize) -> Option<usize>,
    ) -> usize {
        while at < run.block.len() && self.spans.len() < run.max_rows {
            let end = read(at, &mut self.columns, self.spans.len());
            let Some((end, next)) =
                end.and_then(|end| Some((end, after_line_break(run.block.as_bytes(), end)?)))
            else {
                self.take_back();
                break;
            };
            self.spans.push((run.block_start + at) as u32..(run.block_start + end) as u32);
            at = next;
        }
        at
    }

    fn end_record(&mut self, outcome: Result<(), String>, line: i64, span: Range<u32>) -> Option<Failure> {
        if let Err(reason) = outcome {
            self.take_back();
            return Some(Failure { line, span, reason });
        }
        self.lines.push(line);
        self.spans.push(span);
        None
    }

    /// Drops what was read of an unfinished row.
    fn take_back(&mut self) {
        self.columns.iter_mut().for_each(|column| column.truncate(self.spans.len()));
    }
}

fn read_text(
    rules: &mut CellRules,
    line: &str,
    columns: &mut [ColumnBuffer],
    row: usize,
) -> Result<(), String> {
    match &mut columns[0] {
        column if column.kind == FieldType::Text => column.push_text(line),
        column => rules.push(line, column)?,
    }
    fill_with_nulls(columns, row);
    Ok(())
}

/// The valid text that `bytes` starts with, up to `max_bytes` and if possible to the end of a line.
fn valid_lines(bytes: &[u8], max_bytes: usize) -> &str {
    let block = &bytes[..bytes.len().min(max_bytes)];
    let block = memchr::memrchr(b'\n', block).map_or(block, |last| &block[..=last]);
    simdutf8::compat::from_utf8(block)
        .or_else(|error| simdutf8::compat::from_utf8(&block[..error.valid_up_to()]))
        .unwrap_or_default()
}
