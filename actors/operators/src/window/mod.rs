//! `window`: aggregates each key's records by time, by session or by count.

mod calendar;
mod closed;
mod corrected;
mod counted;
mod grid;
mod open;
mod partial;
mod sessions;
mod timed;
mod tumbling;

use std::sync::Arc;

use garua_plan::form::{Key, Kind, alternative, optional};
use garua_plan::{Micros, PlanError, Setting, Settings};
use garua_record::limits::BATCH_RECORDS;
use garua_record::time::format_duration;
use garua_record::{Field, FieldType, Schema};
use garua_stage::{Define, OperatorDefinition, StageType, StateLayout, fields};

use crate::aggregate::{Aggregates, Packing};
use crate::computed::ComputedField;
use closed::ClosedWindows;
use corrected::CorrectedWindows;
use counted::CountWindows;
use grid::Grid;
use sessions::Sessions;
use timed::TimeWindows;
pub use tumbling::Tumbling;

/// Of a stage that has a `size`.
pub const ZONE: Key =
    optional("zone", Kind::Text, "\"Europe/Rome\"", "Aligns the windows to this zone's clock.")
        .only_with("size", &[]);

/// Of a stage that has a `size`, and halves.
pub const SPLIT: Key =
    optional("split", Kind::Bool, "false", "Whether a cluster may split it over its sources' sites.")
        .only_with("size", &[]);

pub(crate) const TYPE: StageType = StageType {
    name: "window",
    summary: "Aggregates the records of each key over windows of time, sessions or counts.",
    keys: &[&[
        alternative("size", Kind::Duration, "\"10s\"", "The length of tumbling or sliding windows."),
        alternative("gap", Kind::Duration, "\"30s\"", "The silence that ends a session."),
        alternative("count", Kind::Integer, "100", "The number of records in a window."),
        fields::KEY,
        optional(
            "aggregate",
            Kind::Aggregates,
            r#"{ n = "count(*)", avg_temp = "avg(temp)" }"#,
            "The fields of each result.",
        ),
        optional(
            "slide",
            Kind::Duration,
            "\"5s\"",
            "The time from one window's start to the next; by default their size.",
        )
        .only_with("size", &[]),
        ZONE,
        optional(
            "corrections",
            Kind::Duration,
            "\"1h\"",
            "How long a window takes late records, and is emitted again.",
        )
        .only_with("size", &[]),
        SPLIT,
    ]],
    define: Define::Mergeable(define, |settings| settings.has("size") && !settings.has("corrections")),
    inspect: None,
};

pub(crate) const BOUNDS: [&str; 2] = ["window_start", "window_end"];

/// A batch touches about this many windows at most, so that other stages get their turn.
const WINDOWS_PER_BATCH: usize = 100_000;

const OUT_OF_RANGE: &str = "its window reaches beyond the years 1 to 9998";

/// A window's bounds. The end is not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

/// What every kind of window makes of its records.
#[derive(Clone)]
struct Summary {
    key: Vec<usize>,
    aggregates: Arc<Aggregates>,
    /// The key fields, the bounds, the aggregates.
    schema: Schema,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let (kind, setting) = settings.one_of(&["size", "gap", "count"])?;
    if let Some(key) =
        ["slide", "zone", "split", "corrections"].into_iter().find(|key| kind != "size" && settings.has(key))
    {
        let error = settings.error_at(key, format!("`{key}` goes with `size`, not with `{kind}`"));
        return Err(error.with_fix("remove the key"));
    }
    if settings.get("split")? == Some(true) && settings.has("corrections") {
        return Err(settings
            .error_at("split", "a window with `corrections` cannot be split")
            .with_fix("remove one of the two keys"));
    }
    let bounds = if kind == "count" { FieldType::Int } else { FieldType::Timestamp };
    let summary = Summary::new(settings, input, bounds)?;
    let (key, schema) = (summary.key.clone(), summary.schema.clone());
    let reads_clock = summary.aggregates.reads_clock();
    // It cannot grow: a new aggregate would cover only a part of each open window.
    let mut layout = StateLayout { parts: summary.aggregates.parts(), ..StateLayout::keyed(input, &key) };
    let mut definition = match kind {
        "size" => {
            let grid = Grid::from_settings(settings, &setting)?;
            layout.settings.extend(grid.lengths());
            layout.settings.extend(settings.get("zone")?.map(|zone| ("zone", zone)));
            let batch_records = WINDOWS_PER_BATCH / grid.windows_per_record();
            let batch_records = batch_records.clamp(1, BATCH_RECORDS);
            let mut definition = if let Some(setting) = settings.setting("corrections") {
                let grace = positive_duration(&setting)?;
                layout.settings.push(("corrections", format_duration(grace)));
                OperatorDefinition::new(schema, move || CorrectedWindows::new(&summary, grid.clone(), grace))
            } else {
                let mut halves = partial::halves(&summary, &grid, &layout);
                halves[0].batch_records = batch_records;
                let make = move || TimeWindows::new(&summary, grid.clone(), ClosedWindows::new(&summary));
                let mut definition = OperatorDefinition::new(schema, make);
                definition.halves = Some(Box::new(halves));
                definition
            };
            definition.batch_records = batch_records;
            definition
        }
        "gap" => {
            let gap = positive_duration(&setting)?;
            layout.settings.push(("gap", format_duration(gap)));
            OperatorDefinition::new(schema, move || Sessions::new(&summary, gap))
        }
        _ => {
            let count = setting.read::<u64>()? as i64;
            if count == 0 {
                return Err(setting.error("a window cannot hold 0 records").with_fix("use 1 or more"));
            }
            layout.settings.push(("count", count.to_string()));
            OperatorDefinition::new(schema, move || CountWindows::new(&summary, count))
        }
    };
    definition.layout = layout;
    definition.key = Some(key);
    definition.needs_order = kind == "count";
    definition.waits_for_time = kind != "count";
    definition.overwrites = None;
    definition.reads_clock = reads_clock;
    Ok(definition)
}

impl Summary {
    fn new(settings: &Settings, input: &Schema, bounds: FieldType) -> Result<Self, PlanError> {
        let key = fields::key(settings, input)?;
        let key_fields = || key.iter().map(|position| input.fields()[*position].clone());
        let taken = |name: &str| format!("`{name}` is already the name of one of the window's bounds");
        if let Some(Field { name, .. }) = key_fields().find(|field| BOUNDS.contains(&field.name.as_str())) {
            return Err(settings.error_at("key", taken(&name)).with_fix("rename the field in a `map` stage"));
        }
        let table: Option<Settings> = settings.get("aggregate")?;
        if let Some((name, setting)) =
            table.iter().flat_map(Settings::entries).find(|(name, _)| BOUNDS.contains(name))
        {
            return Err(setting.error(taken(name)).with_fix("choose another name"));
        }
        let aggregates = Arc::new(Aggregates::compile(table.as_ref(), input, &key, Packing::Sorted)?);
        let bounds = BOUNDS.map(|name| Field::new(name, bounds));
        let computed = aggregates.fields().iter().map(ComputedField::field);
        let schema = Schema::new(key_fields().chain(bounds).chain(computed));
        Ok(Self { key, aggregates, schema })
    }
}

pub(crate) fn positive_duration(setting: &Setting) -> Result<i64, PlanError> {
    match setting.read()? {
        Micros(0) => Err(setting.error("it must be longer than zero").with_fix("use \"10s\" or the like")),
        Micros(length) => Ok(length),
    }
}
