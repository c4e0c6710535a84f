//! Records that could not be read or computed, or were late.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::limits::MAX_REJECT_BYTES;
use crate::{Column, Field, FieldType, Schema, Value};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    /// The bytes that a source read; past the source, the record as JSON.
    pub raw: Vec<u8>,
    /// Usually `file:line`.
    pub origin: String,
    pub reason: String,
}

impl Reject {
    pub fn new(raw: &[u8], origin: String, reason: impl Into<String>) -> Self {
        Self { raw: raw[..raw.len().min(MAX_REJECT_BYTES)].to_vec(), origin, reason: reason.into() }
    }

    /// The fields of a `<stage>.rejected` stream.
    pub fn schema() -> Schema {
        Schema::new(["stage", "origin", "reason", "raw"].map(|name| Field::new(name, FieldType::Text)))
    }

    /// `rejects` as the columns of [`Reject::schema`].
    pub fn columns(stage: &str, rejects: &[Self]) -> Vec<Column> {
        let raw: Vec<String> = rejects.iter().map(Self::raw_text).collect();
        let text = FieldType::Text;
        vec![
            Column::from_values(text, rejects.iter().map(|_| Value::Text(stage))),
            Column::from_values(text, rejects.iter().map(|reject| Value::Text(&reject.origin))),
            Column::from_values(text, rejects.iter().map(|reject| Value::Text(&reject.reason))),
            Column::from_values(text, raw.iter().map(|raw| Value::Text(raw))),
        ]
    }

    /// The raw bytes as text, with `\xNN` for each byte that is not UTF-8.
    pub fn raw_text(&self) -> String {
        let mut text = String::with_capacity(self.raw.len());
        for chunk in self.raw.utf8_chunks() {
            text.push_str(chunk.valid());
            for byte in chunk.invalid() {
                let _ = write!(text, "\\x{byte:02X}");
            }
        }
        text
    }
}
