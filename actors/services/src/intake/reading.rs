//! The keys that say how messages become records.

use garua_formats::{Format, ReadOptions};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Field, FieldType, Schema};
use garua_stage::{SourceSetup, fields};

use super::payload::{Payload, Translator};

const DEFAULT_REMEMBERED_IDS: u64 = 10_000;
const MAX_REMEMBERED_IDS: u64 = 1_000_000;

/// What a source knows of a message besides its payload, and can give as a field.
#[derive(Clone, Copy)]
pub struct Detail {
    pub name: &'static str,
    pub kind: FieldType,
    /// A source with no `schema` gives it unasked.
    pub is_usual: bool,
}

/// The keys `format`, `schema`, `header`, `details`, `id` and `remember`.
#[derive(Clone)]
pub struct Reading {
    pub(super) schema: Schema,
    pub(super) translator: Translator,
    /// For each field, which detail it is, if any.
    pub(super) details: Vec<Option<usize>>,
    pub(super) id: Vec<usize>,
    pub(super) remembered: usize,
}

impl Reading {
    pub fn new(setup: &SourceSetup<'_>, offered: &[Detail]) -> Result<Self, PlanError> {
        let (settings, mut schema) = (setup.settings, setup.schema()?);
        for name in settings.get::<Vec<String>>("id")?.unwrap_or_default() {
            if schema.is_open() && schema.index_of(&name).is_none() {
                schema.set(Field::new(name, FieldType::Json));
            }
        }
        let chosen = choose_details(settings, &schema, offered)?;
        chosen.iter().for_each(|at| schema.set(Field::new(offered[*at].name, offered[*at].kind)));
        let detail = |field: &Field| chosen.iter().copied().find(|at| offered[*at].name == field.name);
        let own = Schema::new(schema.fields().iter().filter(|field| detail(field).is_none()).cloned());

        let payload = settings.choose("format", &Payload::NAMES)?.unwrap_or(Payload::Json);
        let mut csv = ReadOptions { time: setup.timing.format.clone(), ..ReadOptions::new(Format::Csv) };
        csv.csv.header = Some(settings.get("header")?.unwrap_or(false));
        if payload != Payload::Csv && settings.has("header") {
            return Err(settings.error_at("header", "it is a key of the csv format").with_fix("remove it"));
        }
        if payload == Payload::Csv && csv.csv.header == Some(false) && own.is_open() {
            let error = settings.error_at("format", "nothing names the cells");
            return Err(error.with_fix("list them in order in `schema`, or set `header = true`"));
        }
        let bare_name = match own.fields() {
            [only] if !own.is_open() => &only.name,
            _ => "value",
        };
        if matches!(payload, Payload::Text | Payload::Bytes)
            && !own.is_open()
            && own.index_of(bare_name).is_none()
        {
            return Err(settings
                .error_at("schema", "it has no field for the payload")
                .with_fix("add `value`"));
        }
        let remembered = settings.get("remember")?.unwrap_or(DEFAULT_REMEMBERED_IDS);
        if !(1..=MAX_REMEMBERED_IDS).contains(&remembered) || settings.has("remember") && !settings.has("id")
        {
            return Err(settings
                .error_at("remember", format!("it goes with `id`, and is from 1 to {MAX_REMEMBERED_IDS}")));
        }
        Ok(Self {
            details: schema.fields().iter().map(detail).collect(),
            id: fields::list(settings, "id", &schema)?,
            remembered: remembered as usize,
            translator: Translator {
                payload,
                bare_key: serde_json::Value::from(bare_name).to_string(),
                schema: own,
                csv,
            },
            schema,
        })
    }

    /// For a feed that writes its own JSON objects.
    pub fn of_objects(setup: &SourceSetup<'_>, schema: Schema) -> Self {
        let csv = ReadOptions { time: setup.timing.format.clone(), ..ReadOptions::new(Format::Csv) };
        let bare_key = "\"value\"".to_owned();
        let translator = Translator { payload: Payload::Json, bare_key, schema: schema.clone(), csv };
        Self { details: vec![None; schema.fields().len()], id: Vec::new(), remembered: 0, translator, schema }
    }

    pub(crate) fn has_id(&self) -> bool {
        !self.id.is_empty()
    }
}

/// Their positions in `offered`.
fn choose_details(settings: &Settings, schema: &Schema, offered: &[Detail]) -> Result<Vec<usize>, PlanError> {
    let names = Vec::from_iter(offered.iter().map(|detail| detail.name).zip(0..));
    let is_named = |detail: &Detail| schema.index_of(detail.name).is_some();
    let chosen: Vec<usize> = match settings.get::<Vec<Setting>>("details")? {
        Some(listed) => listed.iter().map(|name| name.choose(&names)).collect::<Result<_, _>>()?,
        None => (0..offered.len())
            .filter(|at| is_named(&offered[*at]) || schema.is_open() && offered[*at].is_usual)
            .collect(),
    };
    for Detail { name, kind, .. } in chosen.iter().map(|at| offered[*at]).filter(|_| !schema.is_open()) {
        if schema.index_of(name).is_some_and(|at| schema.fields()[at].kind != kind) {
            let error =
                settings.error_at("schema", format!("`{name}` is a detail of each message, and is {kind}"));
            return Err(error.with_fix("declare it so, or list the details that you want in `details`"));
        }
    }
    Ok(chosen)
}
