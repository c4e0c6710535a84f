//! `join`: pairs the records of two inputs that share a key and are close in time.
//!
//! A record meets the other side's records as it arrives, and is then held until no partner can come that is not
//! late. A join by window is one by an interval of no length, in which a record's time is its window's last instant.

mod held;
mod matching;
mod pairs;

use garua_expr::Expr;
use garua_plan::form::{Key, Kind, alternative, names, optional};
use garua_plan::{Micros, PlanError, Setting, Settings};
use garua_record::time::format_duration;
use garua_record::{Field, FieldType, Schema};
use garua_stage::{Define, JoinInput, OperatorDefinition, StageType, fields};

use crate::Tumbling;
use crate::ZONE;
use crate::bisecting::SWELLING_BATCH_RECORDS;
use crate::window::BOUNDS;
use matching::Join;

const WITHIN_KEYS: &[Key] = &[
    optional("before", Kind::Duration, "\"1s\"", "The right record is at most so long before the left one.")
        .by_default("\"0s\""),
    optional("after", Kind::Duration, "\"5s\"", "The right record is at most so long after the left one.")
        .by_default("\"0s\""),
];

pub(crate) const TYPE: StageType = StageType {
    name: "join",
    summary: "Pairs the records of two inputs that share a key and are close in time.",
    keys: &[&[
        optional(
            "key",
            Kind::Fields,
            "[\"sensor\"]",
            "Fields that both inputs have, and that must be equal.",
        ),
        alternative(
            "size",
            Kind::Duration,
            "\"1m\"",
            "Both records lie in one tumbling window of this length.",
        ),
        alternative("within", Kind::Duration, "\"5s\"", "Their times are at most so far apart.")
            .with_keys(WITHIN_KEYS),
        ZONE,
        optional("kind", Kind::Choice, "\"left\"", "Whose records are emitted if they find no partner.")
            .by_default("\"inner\"")
            .among(&["inner", "left", "right", "full"]),
        optional(
            "on",
            Kind::Condition,
            "\"temp > 20\"",
            "A condition over the result's fields that a pair must meet.",
        ),
    ]],
    define: Define::Join(define),
    inspect: None,
};

/// Whether the left and the right side's records are emitted if they find no partner.
const KINDS: [(&str, [bool; 2]); 4] =
    [("inner", [false, false]), ("left", [true, false]), ("right", [false, true]), ("full", [true, true])];

/// What the settings come to. Arrays have the left side first.
#[derive(Clone)]
struct Terms {
    key: Vec<usize>,
    /// The position of the input field that tells the sides apart.
    marker: usize,
    is_outer: [bool; 2],
    /// How much later than a side's record its partner may be.
    reach: [i64; 2],
    windows: Option<Tumbling>,
    /// Which of the window's bounds the output adds. The key may have them already.
    bounds: [bool; 2],
    condition: Option<Expr>,
    /// The key fields, the bounds, the left fields, the right fields.
    schema: Schema,
}

fn define(settings: &Settings, input: &JoinInput) -> Result<OperatorDefinition, PlanError> {
    let key = Vec::from_iter(0..input.key_fields);
    let mut layout = crate::held::layout(settings, &input.schema, &key)?;
    let reach = match settings.one_of(&["size", "within"])? {
        ("within", setting) => interval(&setting)?,
        _ => [0, 0],
    };
    let windows = Tumbling::from_settings(settings, &mut layout)?;
    let is_outer = settings.choose("kind", &KINDS)?.unwrap_or_default();
    if windows.is_none() {
        let [after, before] = reach.map(format_duration);
        layout.settings.push(("within", format!("{before} before and {after} after")));
    }
    layout.settings.push(("kind", settings.get("kind")?.unwrap_or_else(|| "inner".to_owned())));

    let is_in_key = |name| input.schema.index_of(name).is_some_and(|position| position < key.len());
    let bounds = BOUNDS.map(|name| windows.is_some() && !is_in_key(name));
    let schema = output_schema(settings, input, bounds)?;
    let condition =
        settings.setting("on").map(|on| fields::expression_of(FieldType::Bool, &on, &schema)).transpose()?;
    let reads_clock = condition.as_ref().is_some_and(Expr::reads_clock);
    let terms =
        Terms { key: key.clone(), marker: input.marker, is_outer, reach, windows, bounds, condition, schema };
    let mut definition = OperatorDefinition::new(terms.schema.clone(), move || Join::new(terms.clone()));
    (definition.layout, definition.key, definition.reads_clock) = (layout, Some(key), reads_clock);
    (definition.waits_for_time, definition.overwrites) = (true, None);
    definition.batch_records = SWELLING_BATCH_RECORDS;
    Ok(definition)
}

/// `"5s"`, or `{ before = "1s", after = "5s" }` for the right record's time around the left one's.
fn interval(setting: &Setting) -> Result<[i64; 2], PlanError> {
    if !setting.is_table() {
        return setting.read().map(|Micros(reach)| [reach; 2]);
    }
    let table: Settings = setting.read()?;
    table.allow_only(&names(WITHIN_KEYS))?;
    let reach = |key| table.get::<Micros>(key).map(|reach| reach.unwrap_or_default().0);
    Ok([reach("after")?, reach("before")?])
}

fn output_schema(settings: &Settings, input: &JoinInput, bounds: [bool; 2]) -> Result<Schema, PlanError> {
    let added = Vec::from_iter(
        BOUNDS.into_iter().zip(bounds).filter_map(|(name, is_added)| is_added.then_some(name)),
    );
    let mut all = input.schema.fields()[..input.key_fields].to_vec();
    all.extend(added.iter().map(|name| Field::new(*name, FieldType::Timestamp)));
    for (position, Field { name, kind }) in input.schema.fields().iter().enumerate().skip(input.key_fields) {
        let prefix = if added.contains(&&**name) {
            &*input.prefixes[usize::from(position > input.marker)]
        } else {
            ""
        };
        all.extend((position != input.marker).then(|| Field::new(format!("{prefix}{name}"), *kind)));
    }
    JoinInput::unique(settings, all)
}
