//! The keys that say what a file sink's files hold, and when the next one begins.

use std::path::Path;

use garua_formats::Format;
use garua_plan::form::names;
use garua_plan::{PlanError, Settings, Size};
use garua_record::time::{DAY, MILLISECOND};
use garua_record::{Batch, Schema};
use garua_stage::StageError;

use super::parquet;
use crate::format_keys::has_extension;
use crate::lines::{LineEncoder, LineFormat};

const PARQUET: &str = "parquet";

pub(in crate::file_sink) enum Layout {
    Lines { format: LineFormat, is_gzip: bool },
    Parquet(Schema),
}

/// Turns batches into the bytes of a hidden part.
pub(super) enum PartEncoder {
    Lines(LineEncoder),
    Parquet(Schema),
}

#[derive(Clone, Copy, Default)]
pub(in crate::file_sink) struct Roll {
    /// In microseconds, from a file's first record.
    pub(super) every: Option<i64>,
    bytes: Option<u64>,
    records: Option<u64>,
}

fn is_parquet(settings: &Settings, path: &Path) -> bool {
    settings.get::<String>("format").ok().flatten().map_or(has_extension(path, PARQUET), |it| it == PARQUET)
}

impl Layout {
    pub(in crate::file_sink) fn is_packed(settings: &Settings, path: &Path) -> bool {
        is_parquet(settings, path) || has_extension(path, "gz")
    }

    pub(in crate::file_sink) fn read(
        settings: &Settings,
        schema: &Schema,
        path: &Path,
    ) -> Result<Self, PlanError> {
        let is_gzip = has_extension(path, "gz");
        let names = [Format::Json.name(), Format::Csv.name(), Format::Text.name(), PARQUET];
        settings.choose("format", &names.map(|name| (name, ())))?;
        let unpacked = if is_gzip { path.with_extension("") } else { path.to_owned() };
        if !is_parquet(settings, &unpacked) {
            return Ok(Self::Lines { format: LineFormat::read(settings, schema, Some(path))?, is_gzip });
        }
        if is_gzip {
            return Err(settings.error_at("path", "Parquet is compressed already").with_fix("remove `.gz`"));
        }
        if settings.has("escape_formulas") {
            let cause = "it is a key of the csv format, but the format is parquet";
            return Err(settings.error_at("escape_formulas", cause).with_fix("remove it, or set `format`"));
        }
        parquet::check(schema).map_err(|(cause, fix)| settings.error_at("format", cause).with_fix(fix))?;
        Ok(Self::Parquet(schema.clone()))
    }

    pub(super) fn encoder(&self) -> Result<PartEncoder, StageError> {
        Ok(match self {
            Self::Lines { format, .. } => PartEncoder::Lines(format.encoder()?),
            Self::Parquet(schema) => PartEncoder::Parquet(schema.clone()),
        })
    }
}

impl PartEncoder {
    pub(super) fn header(&self, out: &mut Vec<u8>) {
        match self {
            Self::Lines(encoder) => out.extend(encoder.header()),
            Self::Parquet(schema) => parquet::append_frame(schema, out),
        }
    }

    /// Gives back the rows that the format cannot hold.
    pub(super) fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Vec<(usize, String)> {
        match self {
            Self::Lines(encoder) => encoder.encode(batch, out),
            Self::Parquet(schema) => parquet::append_batch(schema, batch, out),
        }
    }
}

impl Roll {
    pub(in crate::file_sink) fn read(settings: &Settings) -> Result<Self, PlanError> {
        const FIX: &str =
            "write it like { every = \"1h\", size = \"100MB\", records = 1000000 }, with any of these";
        let Some(table) = settings.get::<Settings>("roll").map_err(|error| error.with_fix(FIX))? else {
            return Ok(Self::default());
        };
        table.allow_only(&names(crate::file_sink::ROLL_KEYS))?;
        let roll = Self {
            every: table.duration_within("every", MILLISECOND..=365 * DAY)?.map(|every| every.0),
            bytes: table.get("size")?.map(|Size(bytes)| bytes),
            records: table.get("records")?,
        };
        if roll.bytes == Some(0) {
            return Err(table.error_at("size", "it must be above zero"));
        }
        if roll.records == Some(0) {
            return Err(table.error_at("records", "it must be at least 1"));
        }
        if roll.is_set() { Ok(roll) } else { Err(table.error("it is empty").with_fix(FIX)) }
    }

    pub(in crate::file_sink) fn is_set(self) -> bool {
        self.every.is_some() || self.bytes.is_some() || self.records.is_some()
    }

    pub(super) fn is_full(self, records: u64, bytes: u64) -> bool {
        records > 0
            && (self.records.is_some_and(|limit| records >= limit)
                || self.bytes.is_some_and(|limit| bytes >= limit))
    }

    /// How many more records to write before asking again whether the part is full: at least one. By size, that
    /// is half of what would fit if they were like those before.
    pub(super) fn room(self, records: u64, bytes: u64) -> usize {
        let by_count = self.records.map_or(u64::MAX, |limit| limit.saturating_sub(records));
        let by_size = self.bytes.map_or(u64::MAX, |limit| match bytes.checked_div(records) {
            Some(mean) => (limit.saturating_sub(bytes) / (2 * mean.max(1))).min(8 * records),
            None => 1,
        });
        usize::try_from(by_count.min(by_size)).unwrap_or(usize::MAX).max(1)
    }
}
