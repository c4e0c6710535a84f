//! How a source's files are read: what its keys say, and what the head of each file adds.

use std::collections::HashMap;

use encoding_rs::Encoding;
use garua_formats::{Decoder, DecoderPosition, Format, ReadOptions, infer, loosely, title_lines};
use garua_plan::{PlanError, Settings};
use garua_record::{Field, Schema};

use crate::format_keys::framing;
use crate::unpacking::read_encoding;

/// A file's title and the spelling of its keys are told from this much of it.
pub(crate) const HEAD_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub(crate) struct Dialect {
    pub(crate) options: ReadOptions,
    pub(crate) encoding: Option<&'static Encoding>,
    /// No `skip_lines` is given.
    finds_titles: bool,
}

impl Dialect {
    pub(crate) fn new(settings: &Settings, mut options: ReadOptions) -> Result<Self, PlanError> {
        let encoding = read_encoding(settings)?;
        options.csv.is_only_utf8 = encoding.is_some();
        Ok(Self { finds_titles: !settings.has("skip_lines"), options, encoding })
    }

    pub(crate) fn by_default(format: Format) -> Self {
        Self { options: ReadOptions::new(format), encoding: None, finds_titles: true }
    }

    /// What a position in its files depends on, in words.
    pub(crate) fn describe(&self) -> String {
        let encoding = self.encoding.map(|encoding| format!(", in {}", encoding.name()));
        framing(&self.options) + &encoding.unwrap_or_default()
    }

    /// The options for a file that starts with `head`. `schema` is empty while it is being inferred.
    pub(crate) fn options_for(&self, schema: &Schema, head: &[u8]) -> ReadOptions {
        let mut options = self.options.clone();
        if options.format == Format::Csv && self.finds_titles {
            options.csv.skip_lines = title_lines(&options.csv, schema, &head[..head.len().min(HEAD_BYTES)]);
        }
        options
    }

    /// A decoder that stands at `position` in a file that starts with `head`.
    pub(crate) fn decoder(&self, schema: &Schema, head: &[u8], position: &DecoderPosition) -> Decoder {
        let head = &head[..head.len().min(HEAD_BYTES)];
        Decoder::resume(&self.options_for(schema, head), &self.as_spelled(schema, head), position)
    }

    /// `schema` with the names that a file's JSON has for its fields. A CSV header is matched as it is read.
    fn as_spelled(&self, schema: &Schema, head: &[u8]) -> Schema {
        if !matches!(self.options.format, Format::Json | Format::Senml) {
            return schema.clone();
        }
        let found = infer(&self.options, &[(head, head.len() < HEAD_BYTES)]).unwrap_or_default();
        let unclaimed = found.names().filter(|name| schema.index_of(name).is_none());
        let mut spellings: HashMap<String, &str> = unclaimed.map(|name| (loosely(name), name)).collect();
        Schema::new(schema.fields().iter().map(|field| {
            let spelling = || spellings.remove(&loosely(&field.name));
            let other = found.index_of(&field.name).is_none().then(spelling).flatten();
            Field::new(other.unwrap_or(&field.name), field.kind)
        }))
    }
}
