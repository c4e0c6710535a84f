//! `recent`: passes records on, and keeps the latest for queries.
//!
//! They lie in numbered pages, each under a key of its own, so that a checkpoint saves only the newest.

use garua_expr::{Expr, Failures};
use garua_formats::record_json;
use garua_plan::{Micros, PlanError, Settings};
use garua_record::limits::BATCH_BYTES;
use garua_record::{Batch, FieldType, Row, Rows, Schema, Value};
use garua_stage::{
    Context, Define, Key, KeyedState, Operator, OperatorDefinition, Query, StageType, StateLayout, StatePart,
};
use serde::{Deserialize, Serialize};

pub(crate) const TYPE: StageType =
    StageType { name: "recent", keys: &["last", "records"], define: Define::Operator(define), inspect: None };

const MAX_KEPT_BYTES: usize = 64 << 20;
const MAX_ANSWER_BYTES: usize = 16 << 20;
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
        let condition = Expr::compile(query.condition.as_deref().unwrap_or("true"), &self.schema)
            .and_then(|condition| condition.coerce(FieldType::Bool))
            .map_err(|error| error.to_string())?;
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
            let meets = condition.evaluate(&batch.columns, batch.len(), &mut Failures::default());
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
