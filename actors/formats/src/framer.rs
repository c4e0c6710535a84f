//! Finding where records start and end, whatever is in them.
//!
//! Every decision here rests on a bounded run of bytes, and waits until it has them all. That is why the
//! result does not depend on how the input is cut.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use garua_record::Schema;
use garua_record::limits::MAX_RECORD_BYTES;
use memchr::{memchr2, memchr2_iter};
use serde::{Deserialize, Serialize};

use crate::csv::framer::CsvFramer;
use crate::csv::header::Header;
use crate::json::layout::{Layout, Nesting};
use crate::{Format, FormatError, ReadOptions, signature, windows_1252};

pub(crate) const FIX_ENCODING: &str = "save or send the data as UTF-8, or set `encoding` on a file source";
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// What a decoder has learnt from the bytes that it consumed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecoderPosition {
    pub(crate) lines_ended: i64,
    is_text: bool,
    /// The last byte was a CR, so an LF would only finish that line break.
    after_cr: bool,
    skipping: Option<Skip>,
    layout: Layout,
    /// From Excel's `sep=` line.
    pub(crate) stated_delimiter: Option<u8>,
    pub(crate) header: Option<Arc<Header>>,
    /// A CSV number has had a decimal comma, though no setting said so.
    pub(crate) shows_commas: bool,
}

impl DecoderPosition {
    /// Without what was learnt from other settings, and not from the bytes.
    pub(crate) fn fitted(mut self, options: &ReadOptions, schema: &Schema) -> Self {
        self.shows_commas &= options.csv.decimal_comma.is_none();
        if let Some(header) = &mut self.header
            && options.csv.header == Some(false)
            && schema.names().next().is_some()
            && !schema.names().eq(&header.titles)
        {
            let header = Arc::make_mut(header);
            header.titles = schema.names().map(str::to_owned).collect();
            header.least_cells = header.titles.len();
        }
        self
    }

    pub(crate) fn of_any_format(self) -> Self {
        let Self { lines_ended, is_text, after_cr, skipping, .. } = self;
        Self { lines_ended, is_text, after_cr, skipping, ..Self::default() }
    }
}

/// What is left of a record that is too long.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Skip {
    Line,
    Document(Nesting),
}

/// What the input starts with. A length leaves out the line break that follows.
pub(crate) enum Piece {
    Incomplete,
    /// No record: white space, a header, or the punctuation of an array.
    Filler(usize),
    Record(usize),
    Unreadable(usize, String),
    /// The first [`MAX_RECORD_BYTES`] of a longer record.
    TooLong(Skip),
}

pub(crate) struct Frame {
    pub line: i64,
    pub span: Range<usize>,
    problem: Option<String>,
}

pub(crate) struct Framer {
    format: Format,
    pub position: DecoderPosition,
    pub csv: CsvFramer,
}

impl Framer {
    pub(crate) fn new(options: &ReadOptions, schema: &Schema, position: DecoderPosition) -> Self {
        Self { format: options.format, position, csv: CsvFramer::new(&options.csv, schema) }
    }

    /// Whether the next byte starts a line, and a line that is one valid record needs no framing.
    pub(crate) fn expects_line(&self) -> bool {
        let DecoderPosition { is_text, after_cr, skipping, layout, header, .. } = &self.position;
        let is_ready = match self.format {
            Format::Json => *layout == Layout::Lines,
            Format::Csv => header.is_some(),
            Format::Text => *is_text,
            Format::Senml => false,
        };
        is_ready && !after_cr && skipping.is_none()
    }

    /// The next record from `at`, which moves past it and past whatever is no record.
    pub(crate) fn next(
        &mut self,
        bytes: &[u8],
        at: &mut usize,
        at_end: bool,
    ) -> Result<Option<Frame>, FormatError> {
        while *at < bytes.len() {
            let (start, line) = (*at, self.position.lines_ended + 1);
            let (length, problem) = match self.piece(&bytes[start..], at_end)? {
                Piece::Incomplete => break,
                Piece::Filler(length) => {
                    self.pass(bytes, at, length);
                    continue;
                }
                Piece::Record(length) => (length, None),
                Piece::Unreadable(length, problem) => (length, Some(problem)),
                Piece::TooLong(rest) => {
                    self.position.skipping = Some(rest);
                    (
                        MAX_RECORD_BYTES,
                        Some(format!("the record is longer than the limit of {MAX_RECORD_BYTES} bytes")),
                    )
                }
            };
            self.pass(bytes, at, length);
            if self.position.skipping.is_none() {
                let line_break = match bytes[*at..] {
                    [b'\r', b'\n', ..] => 2,
                    [b'\r' | b'\n', ..] => 1,
                    _ => 0,
                };
                self.pass(bytes, at, line_break);
            }
            return Ok(Some(Frame { line, span: start..start + length, problem }));
        }
        Ok(None)
    }

    /// The text of the latest record, or why it cannot be read. A CSV row's cells then lie in that text.
    pub(crate) fn text<'a>(&mut self, frame: &mut Frame, bytes: &'a [u8]) -> Result<Cow<'a, str>, String> {
        if let Some(problem) = frame.problem.take() {
            return Err(problem);
        }
        let record = &bytes[frame.span.clone()];
        let at = match simdutf8::compat::from_utf8(record) {
            Ok(text) => return Ok(text.into()),
            Err(error) => error.valid_up_to(),
        };
        let recoded = match (self.format, &self.position.header) {
            (Format::Csv, Some(header)) => self.csv.recode(record, header.delimiter),
            (Format::Text, _) if !self.csv.options.is_only_utf8 => windows_1252::recode(record),
            _ => None,
        };
        recoded.map(Cow::Owned).ok_or_else(|| {
            format!("invalid UTF-8 at byte {} (\\x{:02X}); {FIX_ENCODING}", at + 1, record[at])
        })
    }

    /// Moves `at` on by `length`, and counts the lines that end there.
    fn pass(&mut self, bytes: &[u8], at: &mut usize, length: usize) {
        let (passed, position) = (&bytes[*at..*at + length], &mut self.position);
        for index in memchr2_iter(b'\n', b'\r', passed) {
            let after_cr = if index == 0 { position.after_cr } else { passed[index - 1] == b'\r' };
            position.lines_ended += i64::from(passed[index] == b'\r' || !after_cr);
        }
        position.after_cr = passed.last().map_or(position.after_cr, |last| *last == b'\r');
        *at += length;
    }

    fn piece(&mut self, bytes: &[u8], at_end: bool) -> Result<Piece, FormatError> {
        let position = &mut self.position;
        if !position.is_text {
            if !signature::is_text(bytes, at_end)? {
                return Ok(Piece::Incomplete);
            }
            position.is_text = true;
        }
        if let Some(skip) = &mut position.skipping {
            let end = match skip {
                Skip::Line => memchr2(b'\n', b'\r', bytes),
                Skip::Document(nesting) => nesting.find_end(bytes),
            };
            position.skipping.take_if(|_| end.is_some());
            return Ok(Piece::Filler(end.unwrap_or(bytes.len())));
        }
        Ok(match bytes {
            [b'\n' | b'\r', ..] => Piece::Filler(1),
            // Files that were joined have one at each seam.
            _ if bytes.starts_with(BYTE_ORDER_MARK) => Piece::Filler(BYTE_ORDER_MARK.len()),
            _ if BYTE_ORDER_MARK.starts_with(bytes) && !at_end => Piece::Incomplete,
            _ => match self.format {
                Format::Json => position.layout.piece(bytes, at_end, position.lines_ended),
                Format::Csv if self.csv.is_title(position.lines_ended) => {
                    position.skipping = Some(Skip::Line);
                    Piece::Filler(0)
                }
                Format::Csv => self.csv.piece(bytes, at_end, position)?,
                Format::Text => line(bytes, at_end),
                Format::Senml => position.layout.pack(bytes, at_end),
            },
        })
    }
}

/// The line that `bytes` starts with, as a record.
pub(crate) fn line(bytes: &[u8], at_end: bool) -> Piece {
    match memchr2(b'\n', b'\r', &bytes[..bytes.len().min(MAX_RECORD_BYTES + 1)]) {
        Some(length) => Piece::Record(length),
        None if bytes.len() > MAX_RECORD_BYTES => Piece::TooLong(Skip::Line),
        None if at_end => Piece::Record(bytes.len()),
        None => Piece::Incomplete,
    }
}
