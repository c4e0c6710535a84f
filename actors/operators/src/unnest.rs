//! `unnest`: a record for each element of a JSON array.

use std::mem::take;

use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::limits::{BATCH_BYTES, BATCH_RECORDS};
use garua_record::{Batch, Column, Field, FieldType, Schema, Value};
use garua_stage::{Context, Define, Operator, OperatorDefinition, Output, StageType, fields};
use serde_json::value::RawValue;

use crate::bisecting::SWELLING_BATCH_RECORDS;
use crate::computed::ComputedField;

pub(crate) const TYPE: StageType = StageType {
    name: "unnest",
    summary: "Gives a record for each element of a JSON array.",
    keys: &[&[
        required("field", Kind::Field, "\"readings\"", "The array, whose place each element takes."),
        optional("as", Kind::Text, "\"reading\"", "A new name for that field."),
        optional(
            "index",
            Kind::Text,
            "\"position\"",
            "The name of a new field for the element's position, from 0.",
        ),
    ]],
    define: Define::Stateless(define),
    inspect: None,
};

/// The most that the copies of one record's other fields may take.
const MAX_COPIED_BYTES: usize = 16 << 20;

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let setting: Setting = settings.require("field", "\"readings\"")?;
    let name: String = setting.read()?;
    let position = fields::find(&name, input, &setting)?;
    let kind = input.fields()[position].kind;
    if kind != FieldType::Json {
        let error = setting.error(format!("the field `{name}` is {kind}, not json"));
        return Err(error.with_fix("declare it as \"json\", or cast it in a `map` stage"));
    }
    let new_name = |key: &str, schema: &Schema, may_be: Option<&str>| {
        let Some(setting) = settings.setting(key) else { return Ok(None) };
        let name: String = setting.read()?;
        ComputedField::check_name(&name, &setting)?;
        match schema.index_of(&name) {
            Some(_) if may_be != Some(&name) => Err(setting
                .error(format!("there is already a field `{name}`"))
                .with_fix("choose another name")),
            _ => Ok(Some(name)),
        }
    };
    let mut all = input.fields().to_vec();
    all[position].name = new_name("as", input, Some(&name))?.unwrap_or_else(|| name.clone());
    let mut overwrites = vec![name, all[position].name.clone()];
    let mut schema = Schema::new(all);
    let index = new_name("index", &schema, None)?;
    index.iter().for_each(|name| schema.set(Field::new(name, FieldType::Int)));
    let operator = Unnest {
        position,
        name: overwrites[0].clone(),
        index: index.as_ref().and_then(|name| schema.index_of(name)),
    };
    overwrites.extend(index);
    let mut definition = OperatorDefinition::new(schema, move || operator.clone());
    definition.overwrites = Some(overwrites);
    definition.batch_records = SWELLING_BATCH_RECORDS;
    Ok(definition)
}

#[derive(Clone)]
struct Unnest {
    position: usize,
    name: String,
    /// Where an element's number goes in the output.
    index: Option<usize>,
}

/// Elements that have not been emitted yet, each with its record's row and its number there.
#[derive(Default)]
struct Elements<'a> {
    values: Vec<Value<'a>>,
    rows: Vec<u32>,
    numbers: Vec<i64>,
    bytes: usize,
}

impl Unnest {
    /// `others` lacks the array, which would be copied for each element.
    fn emit(&self, others: &Batch, elements: Elements<'_>, output: &mut Output) {
        let mut batch = others.take(elements.rows);
        batch.columns.insert(self.position, Column::from_values(FieldType::Json, elements.values));
        if let Some(index) = self.index {
            batch.columns.insert(index, Column::Int(elements.numbers.into()));
        }
        output.emit(batch);
    }
}

impl Operator for Unnest {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        let mut others = batch.clone();
        let arrays = others.columns.remove(self.position);
        let mut pending = Elements::default();
        for row in 0..batch.len() {
            let Value::Json(text) = arrays.value(row) else { continue };
            let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(text) else {
                context.output.reject(batch, row, format!("`{}` is not an array", self.name));
                continue;
            };
            let copied_bytes: usize = others.columns.iter().map(|column| bytes_of(column.value(row))).sum();
            if elements.len() * copied_bytes > MAX_COPIED_BYTES {
                let (count, limit) = (elements.len(), MAX_COPIED_BYTES >> 20);
                let reason = format!(
                    "{count} copies of its other fields would pass the limit of {limit} MiB; drop some first"
                );
                context.output.reject(batch, row, reason);
                continue;
            }
            for (element, number) in elements.into_iter().map(RawValue::get).zip(0..) {
                pending.values.push(if element == "null" { Value::Null } else { Value::Json(element) });
                pending.rows.push(row as u32);
                pending.numbers.push(number);
                pending.bytes += copied_bytes + element.len();
                if pending.rows.len() >= BATCH_RECORDS || pending.bytes >= BATCH_BYTES {
                    self.emit(&others, take(&mut pending), context.output);
                }
            }
        }
        self.emit(&others, pending, context.output);
    }
}

/// An image's pixels are shared by its copies.
fn bytes_of(value: Value<'_>) -> usize {
    size_of::<u64>() + if let Value::Text(text) | Value::Json(text) = value { text.len() } else { 0 }
}
