//! The `format` and `escape_formulas` keys of sinks, and the lines that sinks write.

use std::path::Path;

use garua_formats::{Encoder, Format};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_stage::StageError;

use crate::format_keys::{declared_format, is_tsv};

/// How a sink writes its records.
#[derive(Clone)]
pub(crate) struct LineFormat {
    format: Format,
    schema: Schema,
    escape_formulas: bool,
    tabs: bool,
}

/// Turns batches into whole lines.
pub(crate) struct LineEncoder {
    encoder: Encoder,
    format: Format,
    tabs: bool,
}

impl LineFormat {
    /// The format is the one declared, else that of the extension of `path`, else JSON.
    pub(crate) fn read(settings: &Settings, schema: &Schema, path: Option<&Path>) -> Result<Self, PlanError> {
        let format = declared_format(settings)?
            .or_else(|| path.and_then(Format::of_extension))
            .unwrap_or(Format::Json);
        let escape_formulas = settings.get("escape_formulas")?;
        if escape_formulas.is_some() && format != Format::Csv {
            let cause = format!("it is a key of the csv format, but the format is {}", format.name());
            return Err(settings.error_at("escape_formulas", cause).with_fix("remove it, or set `format`"));
        }
        Encoder::new(format, schema).map_err(|error| settings.error_at("format", error.to_string()))?;
        Ok(Self {
            format,
            schema: schema.clone(),
            escape_formulas: escape_formulas.unwrap_or(true),
            tabs: format == Format::Csv && path.is_some_and(is_tsv),
        })
    }

    pub(crate) fn has_header(&self) -> bool {
        self.format == Format::Csv
    }

    pub(crate) fn encoder(&self) -> Result<LineEncoder, StageError> {
        let mut encoder =
            Encoder::new(self.format, &self.schema).map_err(|error| StageError(error.to_string()))?;
        encoder.set_escape_formulas(self.escape_formulas);
        Ok(LineEncoder { encoder, format: self.format, tabs: self.tabs })
    }
}

impl LineEncoder {
    /// Empty if the format has none.
    pub(crate) fn header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        self.encoder.header(&mut header);
        self.delimit(&mut header);
        header
    }

    /// Appends the batch's lines. Gives back the rows that the format cannot hold.
    pub(crate) fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Vec<(usize, String)> {
        let start = out.len();
        let unwritten = self.encoder.encode(&batch.columns, batch.len(), out);
        self.delimit(&mut out[start..]);
        unwritten
    }

    /// How many bytes of `lines`, which may be cut anywhere, are whole records.
    pub(crate) fn whole_bytes(&self, lines: &[u8]) -> usize {
        let (mut whole, mut quoted) = (0, false);
        for at in memchr::memchr2_iter(b'\n', b'"', lines) {
            match lines[at] {
                b'"' => quoted ^= self.format == Format::Csv,
                _ if !quoted => whole = at + 1,
                _ => {}
            }
        }
        whole
    }

    /// The encoder quotes every cell that holds a comma or a tab, so any other comma is a delimiter.
    fn delimit(&self, lines: &mut [u8]) {
        if self.tabs {
            let mut quoted = false;
            for byte in lines {
                match *byte {
                    b'"' => quoted = !quoted,
                    b',' if !quoted => *byte = b'\t',
                    _ => {}
                }
            }
        }
    }
}
