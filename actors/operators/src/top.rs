//! `top`: the first few of each key's records in each window, in a given order.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use garua_expr::{Expr, Failures};
use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Batch, Column, Field, FieldType, Row, Schema, Value};
use garua_stage::{Context, Define, Entry, Keys, Operator, OperatorDefinition, Output, StageType, fields};
use serde::{Deserialize, Serialize};

use crate::ZONE;
use crate::bisecting::process_bisected;
use crate::held::{self, Load, Outgoing};
use crate::window::BOUNDS;
use crate::{Span, Tumbling, add_field};

pub(crate) const TYPE: StageType = StageType {
    name: "top",
    summary: "Ranks the records of each key and window, and passes the first.",
    keys: &[&[
        required(
            "by",
            Kind::Expressions,
            "[\"temp DESC\"]",
            "What they are ordered by; each may end in ASC or DESC.",
        ),
        required("limit", Kind::Integer, "3", "How many records pass, up to 10,000."),
        fields::KEY,
        optional(
            "size",
            Kind::Duration,
            "\"1m\"",
            "The length of tumbling windows; by default records of one event time compete.",
        ),
        ZONE,
    ]],
    define: Define::Operator(define),
    inspect: None,
};

const MAX_LIMIT: u64 = 10_000;
const MAX_CRITERIA: usize = 16;

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let key = fields::key(settings, input)?;
    let by: Setting = settings.require("by", "[\"n DESC\"]")?;
    let written: Vec<Setting> = by.read()?;
    if !(1..=MAX_CRITERIA).contains(&written.len()) {
        return Err(by.error(format!("it must list from 1 to {MAX_CRITERIA} expressions")));
    }
    let order =
        written.iter().map(|setting| Criterion::compile(setting, input)).collect::<Result<Vec<_>, _>>()?;
    let limit: u64 = settings.require("limit", "3")?;
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(settings.error_at("limit", format!("{limit} is not from 1 to {MAX_LIMIT}")));
    }
    let mut layout = held::layout(settings, input, &key)?;
    layout.settings.extend([("by", by.words()), ("limit", limit.to_string())]);
    let windows = Tumbling::from_settings(settings, &mut layout)?;
    let mut schema = input.clone();
    for name in BOUNDS.into_iter().filter(|_| windows.is_some()) {
        add_field(&mut schema, Field::new(name, FieldType::Timestamp), settings)?;
    }
    add_field(&mut schema, Field::new("rank", FieldType::Int), settings)?;

    let reads_clock = order.iter().any(|criterion| criterion.value.reads_clock());
    let (own_key, input) = (key.clone(), input.clone());
    let mut definition = OperatorDefinition::new(schema.clone(), move || Top {
        key: own_key.clone(),
        order: order.clone(),
        limit: limit as usize,
        windows: windows.clone(),
        ranked: Outgoing::new(&input, &schema),
    });
    (definition.layout, definition.key, definition.reads_clock) = (layout, Some(key), reads_clock);
    (definition.waits_for_time, definition.overwrites) = (true, None);
    Ok(definition)
}

#[derive(Clone)]
struct Criterion {
    value: Expr,
    descends: bool,
}

impl Criterion {
    fn compile(setting: &Setting, input: &Schema) -> Result<Self, PlanError> {
        let text = setting.sql()?;
        let (sql, descends) = match text.trim_end().rsplit_once(char::is_whitespace) {
            Some((sql, word)) if word.eq_ignore_ascii_case("desc") => (sql, true),
            Some((sql, word)) if word.eq_ignore_ascii_case("asc") => (sql, false),
            _ => (&*text, false),
        };
        let value = Expr::compile(sql, input).and_then(|value| match value.kind() {
            FieldType::Json => value.coerce(FieldType::Float),
            _ => Ok(value),
        });
        Ok(Self { value: value.map_err(|error| fields::expression_error(setting, error))?, descends })
    }

    /// Nulls come last in either direction.
    fn compare(&self, a: Value<'_>, b: Value<'_>) -> Ordering {
        let ascending = match (a, b) {
            (Value::Bool(a), Value::Bool(b)) => a.cmp(&b),
            (Value::Int(a), Value::Int(b)) | (Value::Timestamp(a), Value::Timestamp(b)) => a.cmp(&b),
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(&b).unwrap_or(Ordering::Equal),
            (Value::Text(a), Value::Text(b)) => a.cmp(b),
            _ => return (a == Value::Null).cmp(&(b == Value::Null)),
        };
        if self.descends { ascending.reverse() } else { ascending }
    }
}

struct Top {
    key: Vec<usize>,
    order: Vec<Criterion>,
    limit: usize,
    /// Without them, the records that share an event time compete.
    windows: Option<Tumbling>,
    ranked: Outgoing,
}

#[derive(Default, Serialize, Deserialize)]
struct Rankings {
    /// By their windows' ends and starts.
    open: BTreeMap<(i64, i64), Vec<Contender>>,
    load: Load,
}

#[derive(Serialize, Deserialize)]
struct Contender {
    criteria: Row,
    record: Row,
}

impl Contender {
    fn bytes(&self) -> usize {
        Load::of(&self.record) + self.criteria.size_bytes()
    }
}

impl Top {
    fn window_of(&mut self, batch: &Batch, row: usize, watermark: i64, output: &mut Output) -> Option<Span> {
        let (time, mark) = (batch.times[row], batch.marks()[row].max(watermark));
        match &mut self.windows {
            Some(windows) => windows.admit(batch, row, watermark, output),
            None if time >= mark => Some(Span { start: time, end: time + 1 }),
            None => {
                output.reject_late(batch, row, mark);
                None
            }
        }
    }

    /// Whether the record at `row` of `criteria` must go before `other`.
    fn beats(&self, criteria: &[Column], row: usize, other: &Contender) -> bool {
        let pairs = self.order.iter().zip(criteria).zip(other.criteria.values());
        let mut orders = pairs.map(|((criterion, own), other)| criterion.compare(own.value(row), other));
        orders.find(|order| order.is_ne()) == Some(Ordering::Less)
    }
}

impl Operator for Top {
    type State = Rankings;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Rankings>) {
        let mut failures = Failures::default();
        let criteria =
            self.order.iter().map(|by| by.value.evaluate(&batch.columns, batch.len(), &mut failures));
        let criteria = Vec::from_iter(criteria);
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        context.output.reject_failures(batch, &failures);
        for row in (0..batch.len()).filter(|row| !failures.contains(*row)) {
            let Some(span) = self.window_of(batch, row, context.watermark, context.output) else { continue };
            let mut entry = context.state.entry_at(&keys, row);
            let Rankings { open, load } = &mut *entry;
            let ahead = |ranking: &Vec<Contender>| {
                ranking.partition_point(|other| !self.beats(&criteria, row, other))
            };
            let place = open.get(&(span.end, span.start)).map_or(0, ahead);
            if place >= self.limit {
                continue;
            }
            if let Err(reason) = load.check("lower `limit` or `lateness`, or drop fields") {
                context.output.reject(batch, row, reason);
                continue;
            }
            let contender =
                Contender { criteria: Row::of(&criteria, row), record: Row::of(&batch.columns, row) };
            load.add(contender.bytes());
            let ranking = open.entry((span.end, span.start)).or_default();
            ranking.insert(place, contender);
            ranking.drain(self.limit.min(ranking.len())..).for_each(|beaten| load.release(beaten.bytes()));
            entry.wake_at(span.end);
        }
    }

    fn on_timer(&mut self, time: i64, mut entry: Entry<'_, Rankings>, output: &mut Output) {
        while let Some(first) = entry.open.first_entry() {
            let (end, start) = *first.key();
            if end > time {
                return entry.wake_at(end);
            }
            for (contender, rank) in first.remove().into_iter().zip(1..) {
                entry.load.release(contender.bytes());
                let added = [Value::Timestamp(start), Value::Timestamp(end), Value::Int(rank)];
                let added = if self.windows.is_some() { &added } else { &added[BOUNDS.len()..] };
                self.ranked.push(end - 1, &contender.record, added, output);
            }
        }
        entry.remove();
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.ranked.emit(output);
    }
}
