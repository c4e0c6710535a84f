//! How a source's files are read: what its keys say, and what the head of each file adds.

use std::collections::HashMap;

use encoding_rs::Encoding;
use garua_formats::{
    Decoder, DecoderPosition, Format, Habits, ReadOptions, infer, loosely, survey_csv, title_lines,
};
use garua_plan::{Micros, PlanError, Settings};
use garua_record::suggest::quote;
use garua_record::{Field, Schema};

use crate::format_keys::framing;
use crate::unpacking::read_encoding;

/// A file's title, its decimal mark and the spelling of its keys are told from this much of it.
pub(crate) const HEAD_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub(crate) struct Dialect {
    pub(crate) options: ReadOptions,
    pub(crate) encoding: Option<&'static Encoding>,
    /// A followed file's last line needs no line break once the file has been quiet for this many microseconds.
    pub(crate) last_line_after: Option<i64>,
    /// A head that is short is all of its file, for good.
    pub(crate) has_whole_heads: bool,
    /// Its pattern of times comes from other files, and not from `time.format`.
    pub(crate) is_pattern_found: bool,
    /// No `skip_lines` is given.
    finds_titles: bool,
}

impl Dialect {
    pub(crate) fn new(settings: &Settings, mut options: ReadOptions) -> Result<Self, PlanError> {
        let encoding = read_encoding(settings)?;
        let last_line_after = settings.get::<Micros>("last_line_after")?.map(|quiet| quiet.0);
        options.csv.is_only_utf8 = encoding.is_some();
        Ok(Self {
            finds_titles: !settings.has("skip_lines"),
            options,
            encoding,
            last_line_after,
            is_pattern_found: false,
            has_whole_heads: true,
        })
    }

    pub(crate) fn by_default(format: Format) -> Self {
        let missing = matches!(format, Format::Csv | Format::Json).then(Vec::new);
        Self {
            options: ReadOptions { missing, ..ReadOptions::new(format) },
            last_line_after: None,
            is_pattern_found: false,
            has_whole_heads: true,
            encoding: None,
            finds_titles: true,
        }
    }

    /// What a position in its files depends on, in words.
    pub(crate) fn describe(&self) -> String {
        let encoding = self.encoding.map(|encoding| format!(", in {}", encoding.name()));
        framing(&self.options) + &encoding.unwrap_or_default()
    }

    /// The options for a file that starts with `head`. `schema` is empty while it is being inferred.
    pub(crate) fn options_for(&self, schema: &Schema, head: &[u8]) -> ReadOptions {
        let (mut options, head) = (self.options.clone(), &head[..head.len().min(HEAD_BYTES)]);
        if options.format == Format::Csv && self.finds_titles {
            options.csv.skip_lines = title_lines(&options.csv, schema, head);
        }
        if options.format == Format::Csv {
            // A short head may end within a number, which is yet to grow or to come through a pipe. Cut short, `1,234`
            // would prove a decimal comma.
            let is_whole = self.has_whole_heads && head.len() < HEAD_BYTES;
            options.csv.habits = Habits::of(&options, schema, head, is_whole);
        }
        options
    }

    /// A decoder that stands at `position` in a file that starts with `head`.
    pub(crate) fn decoder(&self, schema: &Schema, head: &[u8], position: &DecoderPosition) -> Decoder {
        let head = &head[..head.len().min(HEAD_BYTES)];
        let mut options = self.options_for(schema, head);
        if !matches!(options.format, Format::Json | Format::Senml) {
            return Decoder::resume(&options, schema, position);
        }
        let found = infer(&options, &[(head, head.len() < HEAD_BYTES)]).unwrap_or_default();
        let schema = as_spelled(schema, &found);
        options.loose_fields = with_one_spelling(&schema, &found);
        Decoder::resume(&options, &schema, position)
    }

    /// Columns come and go over time, so a file that lacks a field is read all the same.
    pub(crate) fn warn_of_absent_fields(&self, path: &str, schema: &Schema, head: &[u8]) {
        if self.options.format == Format::Csv
            && let Ok(Some(columns)) = survey_csv(&self.options_for(schema, head), schema, head, false)
        {
            for (_, name) in schema.names().enumerate().filter(|(at, _)| !columns.filled.contains(at)) {
                tracing::warn!("{path} has no column {}, so that field is null in its records", quote(name));
            }
        }
    }
}

/// `schema` with the names that were `found` for its fields in a file's JSON. A CSV header is matched as it is read.
fn as_spelled(schema: &Schema, found: &Schema) -> Schema {
    let unclaimed = found.names().filter(|name| schema.index_of(name).is_none());
    let mut spellings: HashMap<String, &str> = unclaimed.map(|name| (loosely(name), name)).collect();
    Schema::new(schema.fields().iter().map(|field| {
        let spelling = || spellings.remove(&loosely(&field.name));
        let other = found.index_of(&field.name).is_none().then(spelling).flatten();
        Field::new(other.unwrap_or(&field.name), field.kind)
    }))
}

/// The fields whose keys may change their spelling further on. Where a file or a plan has both `t` and `T`, they may not.
fn with_one_spelling(schema: &Schema, found: &Schema) -> Vec<String> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for name in schema.names().chain(found.names().filter(|name| schema.index_of(name).is_none())) {
        *counts.entry(loosely(name)).or_default() += 1;
    }
    schema.names().filter(|name| counts[&loosely(name)] == 1).map(str::to_owned).collect()
}
