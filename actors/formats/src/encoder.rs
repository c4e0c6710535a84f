//! Columns to lines.

use std::collections::HashSet;

use garua_record::number::{parse_float, write_float, write_int};
use garua_record::suggest::quote;
use garua_record::time::write_rfc3339;
use garua_record::{Column, OTHER_FIELDS, Schema, Value};

use crate::json::string::write_string;
use crate::json::syntax::{Token, for_each_member};
use crate::{Format, FormatError};

/// Writes the records of one schema.
pub struct Encoder {
    format: Format,
    /// The named fields. An open schema's other fields are in the column after theirs.
    fields: Vec<FieldWriter>,
    names: HashSet<String>,
    escape_formulas: bool,
    scratch: String,
}

struct FieldWriter {
    name: String,
    /// What precedes its value in a JSON object, with the comma if it is not the first.
    json_key: Vec<u8>,
    /// Neighbouring records often share a time, such as a window's start.
    last_time: Option<i64>,
    last_time_text: Vec<u8>,
}

/// One record as a JSON object, with no line break.
pub fn record_json(schema: &Schema, columns: &[Column], row: usize) -> Vec<u8> {
    let mut out = Vec::new();
    Encoder::unchecked(Format::Json, schema).write_object(columns, row, &mut out);
    out
}

impl Encoder {
    pub fn new(format: Format, schema: &Schema) -> Result<Self, FormatError> {
        match schema.names().count() {
            count if format == Format::Text && count != 1 => Err(FormatError::TextOutputFields(count)),
            _ if format == Format::Senml => Err(FormatError::SenmlOutput),
            _ => Ok(Self::unchecked(format, schema)),
        }
    }

    fn unchecked(format: Format, schema: &Schema) -> Self {
        let fields = schema.names().enumerate().map(|(index, name)| {
            let mut json_key = if index == 0 { Vec::new() } else { vec![b','] };
            write_string(name, &mut json_key);
            json_key.push(b':');
            FieldWriter { name: name.to_owned(), json_key, last_time: None, last_time_text: Vec::new() }
        });
        let names = schema.names().filter(|_| schema.is_open()).map(str::to_owned).collect();
        Self { format, fields: fields.collect(), names, escape_formulas: true, scratch: String::new() }
    }

    /// Whether CSV text that a spreadsheet would run as a formula gets a leading `'`. It does by default.
    pub fn set_escape_formulas(&mut self, escape: bool) {
        self.escape_formulas = escape;
    }

    /// Appends the line that starts a CSV file. The other formats have none.
    pub fn header(&self, out: &mut Vec<u8>) {
        if self.format == Format::Csv {
            for (index, field) in self.fields.iter().enumerate() {
                write_cell(&field.name, self.escape_formulas, out);
                out.push(if index + 1 < self.fields.len() { b',' } else { b'\n' });
            }
        }
    }

    /// Appends a line for each record. Returns the rows that the format cannot hold, with reasons.
    pub fn encode(&mut self, columns: &[Column], rows: usize, out: &mut Vec<u8>) -> Vec<(usize, String)> {
        let mut unwritten = Vec::new();
        for row in 0..rows {
            let start = out.len();
            if self.format == Format::Json {
                self.write_object(columns, row, out);
            } else if let Err(reason) = self.write_flat(columns, row, out) {
                out.truncate(start);
                unwritten.push((row, reason));
                continue;
            }
            out.push(b'\n');
        }
        unwritten
    }

    #[inline]
    fn other_fields<'a>(&self, columns: &'a [Column], row: usize) -> Option<&'a str> {
        match columns.get(self.fields.len())?.value(row) {
            Value::Json(object) => Some(object),
            _ => None,
        }
    }

    #[inline]
    fn write_object(&mut self, columns: &[Column], row: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for (field, column) in self.fields.iter_mut().zip(columns) {
            out.extend_from_slice(&field.json_key);
            match column.value(row) {
                Value::Null => out.extend_from_slice(b"null"),
                Value::Text(text) => write_string(text, out),
                value @ (Value::Timestamp(_) | Value::Image(_)) => {
                    out.push(b'"');
                    field.write_bare(value, out);
                    out.push(b'"');
                }
                value => field.write_bare(value, out),
            }
        }
        if let Some(object) = self.other_fields(columns, row) {
            self.splice(object, out);
        }
        out.push(b'}');
    }

    /// Appends the members of `object` that no named field hides.
    fn splice(&mut self, object: &str, out: &mut Vec<u8>) {
        let start = out.len();
        let write_member = |key: &str, value: &str, out: &mut Vec<u8>| {
            if !self.fields.is_empty() || out.len() > start {
                out.push(b',');
            }
            [key, ":", value].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        };
        let spliced = for_each_member(object, |key, value| {
            if !self.names.contains(key.content(&mut self.scratch)) {
                write_member(key.text, value.text, out);
            }
        });
        if spliced.is_err() {
            // A stage has put something else than an object there.
            out.truncate(start);
            write_member(&format!("\"{OTHER_FIELDS}\""), object, out);
        }
    }

    /// A row of CSV, or a line of text.
    fn write_flat(&mut self, columns: &[Column], row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        if let Some(object) = self.other_fields(columns, row) {
            return Err(format!(
                "the record has fields that were not inferred, {}, and {} output has no place for them; \
                 declare the source's `schema`, or choose the fields with `keep`",
                quote(object),
                self.format.name()
            ));
        }
        let start = out.len();
        for (index, (field, column)) in self.fields.iter_mut().zip(columns).enumerate() {
            if index > 0 {
                out.push(b',');
            }
            let text = match column.value(row) {
                Value::Text(text) => text,
                Value::Json(json) if json.starts_with('"') => {
                    Token::at(json, 0).map_or(json, |string| string.content(&mut self.scratch))
                }
                Value::Json(json) => json,
                value => {
                    field.write_bare(value, out);
                    continue;
                }
            };
            if self.format == Format::Csv {
                write_cell(text, self.escape_formulas, out);
            } else if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_none() {
                out.extend_from_slice(text.as_bytes());
            } else {
                return Err(format!(
                    "field {}: {} has a line break, which would split the record; use the json or csv format",
                    quote(&field.name),
                    quote(text)
                ));
            }
        }
        if self.format == Format::Csv && out.len() == start {
            // Other programs pass over a blank line.
            out.extend_from_slice(b"\"\"");
        }
        Ok(())
    }
}

impl FieldWriter {
    /// Appends `value` with no quotes or escapes.
    #[inline(always)]
    fn write_bare(&mut self, value: Value<'_>, out: &mut Vec<u8>) {
        match value {
            Value::Null => {}
            Value::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Value::Int(value) => write_int(value, out),
            Value::Float(value) => write_float(value, out),
            Value::Text(text) | Value::Json(text) => out.extend_from_slice(text.as_bytes()),
            Value::Image(image) => out.extend_from_slice(image.shape().to_string().as_bytes()),
            Value::Timestamp(micros) => {
                if self.last_time.replace(micros) != Some(micros) {
                    self.last_time_text.clear();
                    write_rfc3339(micros, &mut self.last_time_text);
                }
                out.extend_from_slice(&self.last_time_text);
            }
        }
    }
}

/// Whether a spreadsheet may run a cell that begins so.
#[inline]
pub fn starts_like_a_formula(text: &str) -> bool {
    matches!(text.as_bytes().first(), Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r'))
}

#[inline]
fn write_cell(text: &str, escape_formulas: bool, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    let is_formula =
        escape_formulas && starts_like_a_formula(text) && !matches!(parse_float(text), Ok(Some(_)));
    // A spreadsheet may split at a semicolon or a tab, and readers trim a cell that has no quotes.
    let needs_quotes = bytes.iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t'))
        || text.starts_with([' ', '\u{feff}'])
        || text.ends_with(' ');
    if needs_quotes {
        out.push(b'"');
    }
    if is_formula {
        out.push(b'\'');
    }
    if !needs_quotes {
        return out.extend_from_slice(bytes);
    }
    for part in bytes.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(part);
        if part.ends_with(b"\"") {
            out.push(b'"');
        }
    }
    out.push(b'"');
}
