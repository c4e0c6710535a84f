//! The formats, and the settings for reading them.

use std::path::Path;

use garua_record::time::TimeFormat;
use serde::{Deserialize, Serialize};

use crate::Habits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Json,
    Csv,
    Text,
    /// It is only read.
    Senml,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Json, Self::Csv, Self::Text, Self::Senml];

    /// The name that plans use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Csv => "csv",
            Self::Text => "text",
            Self::Senml => "senml",
        }
    }

    /// A last `.gz` is passed over.
    pub fn of_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "csv" | "tsv" => Some(Self::Csv),
            "txt" | "log" => Some(Self::Text),
            "senml" | "sensml" => Some(Self::Senml),
            "gz" => Self::of_extension(Path::new(path.file_stem()?)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub format: Format,
    pub time: TimeFormat,
    pub csv: CsvOptions,
    /// More markers of null: for CSV fields of any type, and for JSON fields that are neither text nor json.
    /// `None` if the source has no such key, which messages then do not name.
    pub missing: Option<Vec<String>>,
    /// The fields that also take a JSON key which differs from their name only in case, spaces and underscores.
    pub loose_fields: Vec<String>,
}

impl ReadOptions {
    /// `format` with every setting at its default.
    pub fn new(format: Format) -> Self {
        Self {
            format,
            time: TimeFormat::default(),
            csv: CsvOptions::default(),
            missing: None,
            loose_fields: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// An ASCII character. If absent, the first row decides among `,` `;` tab and `|`.
    pub delimiter: Option<u8>,
    /// True if absent. Without a header, the cells are the schema's fields in order.
    pub header: Option<bool>,
    /// Lines to pass over at the start, such as a title.
    pub skip_lines: usize,
    /// If absent, a comma is a decimal mark where it is neither the delimiter nor ambiguous.
    pub decimal_comma: Option<bool>,
    /// What the head of this input has shown.
    pub habits: Habits,
    pub combine: Vec<Combination>,
    /// A row or a line of text that is not UTF-8 is rejected, even if it looks like Windows-1252.
    pub is_only_utf8: bool,
}

/// A field that is read from the cells of several columns, joined by spaces.
#[derive(Clone, Debug)]
pub struct Combination {
    pub field: String,
    pub parts: Vec<String>,
}
