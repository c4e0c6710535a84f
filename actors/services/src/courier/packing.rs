//! Turning each record of a batch into the body of a message.

use std::collections::VecDeque;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use garua_formats::{Encoder, Format};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Column, Field, FieldType, Schema, Value};
use garua_stage::{StageError, fields};

pub struct Item {
    /// In its batch.
    pub row: usize,
    pub body: Vec<u8>,
    /// Its topic or key.
    pub address: Option<Vec<u8>>,
}

/// Gives a row's address, or why it can have none.
type Addresser = dyn Fn(&[Column], usize) -> Result<Option<Vec<u8>>, String> + Send + Sync;

type Unpacked = Vec<(usize, String)>;

#[derive(Clone)]
pub struct Packing {
    schema: Schema,
    body: Body,
    addresser: Arc<Addresser>,
}

#[derive(Clone, Copy)]
enum Body {
    Record(Format),
    /// The field at this position.
    Text(usize),
    /// The same, which is in Base64.
    Bytes(usize),
}

impl Packing {
    pub fn json(schema: &Schema) -> Self {
        Self {
            schema: schema.clone(),
            body: Body::Record(Format::Json),
            addresser: Arc::new(|_, _| Ok(None)),
        }
    }

    /// By the keys `format` and `field`.
    pub fn read(settings: &Settings, schema: &Schema) -> Result<Self, PlanError> {
        let field = || match (&fields::list(settings, "field", schema)?[..], schema.names().count()) {
            ([field], _) => Ok(*field),
            ([], 1) => Ok(0),
            _ => Err(settings.error_at("format", "it sends one field").with_fix("name that in `field`")),
        };
        let body =
            match settings.choose("format", &["json", "csv", "text", "bytes"].map(|name| (name, name)))? {
                Some("text") => Body::Text(field()?),
                Some("bytes") => Body::Bytes(field()?),
                _ if settings.has("field") => {
                    return Err(settings.error_at("field", "it goes with the formats \"text\" and \"bytes\""));
                }
                Some("csv") => Body::Record(Format::Csv),
                _ => Body::Record(Format::Json),
            };
        Ok(Self { body, ..Self::json(schema) })
    }

    pub fn addressed(
        self,
        addresser: impl Fn(&[Column], usize) -> Result<Option<Vec<u8>>, String> + Send + Sync + 'static,
    ) -> Self {
        Self { addresser: Arc::new(addresser), ..self }
    }

    /// A value with no quotes or escapes; `None` for null.
    pub fn bare(column: &Column, row: usize) -> Option<String> {
        let json = match column.value(row) {
            Value::Null => return None,
            Value::Text(text) => return Some(text.to_owned()),
            Value::Json(json) => json.to_owned(),
            _ => {
                let schema = Schema::new([Field::new("", column.kind())]);
                let object = garua_formats::record_json(&schema, std::slice::from_ref(column), row);
                String::from_utf8_lossy(&object[br#"{"":"#.len()..object.len() - 1]).into_owned()
            }
        };
        Some(serde_json::from_str(&json).unwrap_or(json))
    }

    /// Also gives the rows that cannot be packed, with the reasons.
    pub(super) fn pack(&self, batch: &Batch) -> Result<(VecDeque<Item>, Unpacked), StageError> {
        let format = if let Body::Record(format) = self.body { format } else { Format::Json };
        let mut encoder =
            Encoder::new(format, &self.schema).map_err(|error| StageError(error.to_string()))?;
        // Whoever reads a message is a program.
        encoder.set_escape_formulas(false);
        let (mut items, mut unpacked) = (VecDeque::with_capacity(batch.len()), Vec::new());
        let mut lines = Vec::new();
        if let Body::Record(Format::Json) = self.body {
            encoder.encode(&batch.columns, batch.len(), &mut lines);
        }
        let mut objects = lines.split(|byte| *byte == b'\n');
        for row in 0..batch.len() {
            let bare = |field: usize| Self::bare(&batch.columns[field], row).unwrap_or_default();
            let body = match self.body {
                Body::Record(Format::Json) => Ok(objects.next().unwrap_or_default().to_vec()),
                Body::Record(_) => line_of(&mut encoder, &batch.slice(row, 1)),
                Body::Text(field) => Ok(bare(field).into_bytes()),
                Body::Bytes(field) if batch.columns[field].kind() == FieldType::Image => {
                    Err("an image is not Base64".to_owned())
                }
                Body::Bytes(field) => {
                    BASE64_STANDARD.decode(bare(field)).map_err(|error| format!("it is not Base64: {error}"))
                }
            };
            match body
                .and_then(|body| Ok(Item { row, body, address: (self.addresser)(&batch.columns, row)? }))
            {
                Ok(item) => items.push_back(item),
                Err(reason) => unpacked.push((row, reason)),
            }
        }
        Ok((items, unpacked))
    }
}

fn line_of(encoder: &mut Encoder, record: &Batch) -> Result<Vec<u8>, String> {
    let mut line = Vec::new();
    let refused = encoder.encode(&record.columns, 1, &mut line).pop();
    line.pop();
    refused.map_or(Ok(line), |(_, reason)| Err(reason))
}
