//! `recent`: passes records on, and keeps the latest for queries.
//!
//! They lie in numbered pages, each under a key of its own, so that a checkpoint saves only the newest.

use std::collections::HashMap;

use garua_expr::{Expr, ExprError, Failures};
use garua_formats::record_json;
use garua_plan::form::{Kind, optional};
use garua_plan::{Micros, PlanError, Settings};
use garua_record::limits::BATCH_BYTES;
use garua_record::{Batch, Column, Field, FieldType, Row, Rows, Schema, Value};
use garua_stage::{
    Context, Define, Key, KeyedState, Operator, OperatorDefinition, Query, StageType, StateLayout, StatePart,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) const TYPE: StageType = StageType {
    name: "recent",
    summary: "Passes its records on, and keeps the latest for queries.",
    keys: &[&[
        optional("last", Kind::Duration, "\"10m\"", "How far back it keeps them; set this, records or both."),
        optional("records", Kind::Integer, "1000", "How many it keeps."),
    ]],
    define: Define::Operator(define),
    inspect: None,
};

const MAX_KEPT_BYTES: usize = 64 << 20;
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_UNNAMED_FIELDS: usize = 32;
const PAGE_RECORDS: usize = 256;
const SHELF_KEY: &[u8] = b"";

#[derive(Clone)]
struct Recent {
    schema: Schema,
    /// Counted back from the newest record.
    span: i64,
    records: usize,
}

/// Each key uses one of the two.
#[derive(Default, Serialize, Deserialize)]
struct Kept {
    shelf: Shelf,
    /// With their times, in the order of their arrival.
    page: Vec<(i64, Row)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Shelf {
    first_page: u64,
    last_page: u64,
    records: usize,
    bytes: usize,
    newest: Option<i64>,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let (span, records) = (settings.get::<Micros>("last")?, settings.get::<u64>("records")?);
    if span.is_none() && records.is_none() || span == Some(Micros(0)) || records == Some(0) {
        return Err(settings
            .error("it would keep nothing")
            .with_fix("add `last = \"10m\"`, `records = 1000`, or both"));
    }
    let recent = Recent {
        schema: input.clone(),
        span: span.map_or(i64::MAX, |Micros(span)| span),
        records: records.and_then(|records| records.try_into().ok()).unwrap_or(usize::MAX),
    };
    let mut definition = OperatorDefinition::new(input.clone(), move || recent.clone());
    let parts = input
        .fields()
        .iter()
        .map(|field| StatePart { name: format!("{} ({})", field.name, field.kind), kind: None });
    definition.layout = StateLayout { parts: parts.collect(), ..StateLayout::keyed(input, &[]) };
    (definition.key, definition.single) = (Some(Vec::new()), Some("a query asks one instance"));
    Ok(definition)
}

impl Recent {
    fn is_fresh(&self, time: i64, shelf: &Shelf) -> bool {
        shelf.newest.is_none_or(|newest| time > newest.saturating_sub(self.span))
    }

    /// A name that an open schema lacks stands for one of the fields that travel along. These are given too.
    fn compile(&self, sql: &str) -> Result<(Expr, Vec<String>), String> {
        let (mut schema, mut unnamed) = (self.schema.clone(), Vec::new());
        loop {
            match Expr::compile(sql, &schema).and_then(|condition| condition.coerce(FieldType::Bool)) {
                Ok(condition) => return Ok((condition, unnamed)),
                Err(ExprError { unknown_field: Some(name), .. })
                    if schema.is_open()
                        && schema.index_of(&name).is_none()
                        && unnamed.len() < MAX_UNNAMED_FIELDS =>
                {
                    schema.set(Field::new(&name, FieldType::Json));
                    unnamed.push(name);
                }
                Err(error) => return Err(error.to_string()),
            }
        }
    }

    fn drop_old_pages(&self, shelf: &mut Shelf, state: &mut KeyedState<Kept>) {
        while shelf.first_page < shelf.last_page {
            let key = shelf.first_page.to_be_bytes();
            let page = state.get(Key::new(&key)).map_or(&[][..], |kept| &kept.page);
            let is_needed =
                shelf.records - page.len() < self.records && page.iter().any(|it| self.is_fresh(it.0, shelf));
            if is_needed && shelf.bytes <= MAX_KEPT_BYTES {
                return;
            }
            shelf.records -= page.len();
            shelf.bytes -= page.iter().map(|(_, row)| row.size_bytes()).sum::<usize>();
            shelf.first_page += 1;
            state.entry(Key::new(&key)).remove();
        }
    }
}

/// Its columns, with one for each of `names` before that of the other fields.
fn with_unnamed(batch: &Batch, names: &[String]) -> Vec<Column> {
    let mut columns = batch.columns.clone();
    let Some(others) = columns.pop_if(|_| !names.is_empty()) else { return columns };
    let members = |row| match others.value(row) {
        Value::Json(object) => serde_json::from_str(object).unwrap_or_default(),
        _ => HashMap::<String, Option<&RawValue>>::new(),
    };
    let objects = Vec::from_iter((0..batch.len()).map(members));
    for name in names {
        let values = objects.iter().map(|object| {
            object.get(name).copied().flatten().map_or(Value::Null, |it| Value::Json(it.get()))
        });
        columns.push(Column::from_values(FieldType::Json, values));
    }
    columns.push(others.clone());
    columns
}

impl Operator for Recent {
    type State = Kept;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Kept>) {
        let (mut shelf, mut page_bytes) = (context.state.entry(Key::new(SHELF_KEY)).shelf, None);
        for (row, &time) in batch.times.iter().enumerate() {
            let (values, mut entry) =
                (Row::of(&batch.columns, row), context.state.entry(Key::new(&shelf.last_page.to_be_bytes())));
            let filled = page_bytes
                .get_or_insert_with(|| entry.page.iter().map(|(_, row)| row.size_bytes()).sum::<usize>());
            (*filled, shelf.bytes) = (*filled + values.size_bytes(), shelf.bytes + values.size_bytes());
            (shelf.records, shelf.newest) = (shelf.records + 1, shelf.newest.max(Some(time)));
            entry.page.push((time, values));
            if entry.page.len() == PAGE_RECORDS || *filled >= BATCH_BYTES {
                (shelf.last_page, page_bytes) = (shelf.last_page + 1, None);
                self.drop_old_pages(&mut shelf, context.state);
            }
        }
        context.state.entry(Key::new(SHELF_KEY)).shelf = shelf;
        context.output.emit(batch.clone());
    }

    fn query(&self, query: &Query, state: &KeyedState<Kept>) -> Result<Vec<String>, String> {
        let (condition, unnamed) = self.compile(query.condition.as_deref().unwrap_or("true"))?;
        let shelf = state.get(Key::new(SHELF_KEY)).map(|kept| kept.shelf).unwrap_or_default();
        let (mut found, mut bytes, mut left, mut rows) =
            (Vec::new(), 0, self.records, Rows::new(&self.schema));
        let pages = (shelf.first_page..=shelf.last_page).rev();
        for page in pages.filter_map(|number| Some(&state.get(Key::new(&number.to_be_bytes()))?.page)) {
            let newest_first = page.iter().rev().take(left).filter(|(time, _)| self.is_fresh(*time, &shelf));
            newest_first.for_each(|(time, row)| rows.push(*time, row.values()));
            left = left.saturating_sub(page.len());
            // A record for which it cannot be computed does not meet it.
            let batch = rows.finish();
            let meets =
                condition.evaluate(&with_unnamed(&batch, &unnamed), batch.len(), &mut Failures::default());
            for row in (0..batch.len())
                .filter(|row| meets.value(*row) == Value::Bool(true))
                .take(query.limit - found.len())
            {
                let object = record_json(&self.schema, &batch.columns, row);
                bytes += object.len();
                found.push(String::from_utf8_lossy(&object).into_owned());
            }
            if bytes > MAX_ANSWER_BYTES {
                return Err(format!(
                    "the answer has more than the limit of {MAX_ANSWER_BYTES} bytes; lower `limit`"
                ));
            }
            if found.len() == query.limit {
                break;
            }
        }
        found.reverse();
        Ok(found)
    }
}
