//! The stages that tell each record about how often its value has come, in its key and window.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};

use garua_operators::held::Load;
use garua_operators::{Tumbling, add_field};
use garua_plan::form::{Key, Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Field, FieldType, Row, Rows, Schema, Value};
use garua_stage::{Context, Entry, Keys, Operator, OperatorDefinition, Output, StateLayout, fields};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::generator::Generator;
use crate::settings::seed;
use crate::values::ValueField;

/// Of every stage that counts.
pub(crate) const KEYS: &[Key] = &[
    required("field", Kind::Field, "\"sensor\"", "The field whose values are counted."),
    garua_stage::fields::KEY,
    optional(
        "size",
        Kind::Duration,
        "\"1m\"",
        "It starts anew in each tumbling window of this length; by default never.",
    ),
    garua_operators::ZONE,
    crate::settings::SEED,
];

pub(crate) trait Counter: Clone + Send + Sync + 'static {
    type Table: Serialize + DeserializeOwned + Send;

    /// The fields that it adds to a record.
    const FIELDS: &[(&str, FieldType)];

    /// What a user can do about a key that holds too much.
    const FIX: &str;

    fn table(&self, generator: Generator) -> Self::Table;

    /// Gives the values of its fields, or nothing for a record that is dropped.
    fn count(
        &self,
        table: &mut Self::Table,
        value: &[u8],
    ) -> Option<impl IntoIterator<Item = Value<'static>>>;

    /// Whether counting the value could make the table larger.
    fn may_grow(table: &Self::Table, value: &[u8]) -> bool;

    fn size_bytes(table: &Self::Table) -> usize;
}

/// `own` is the counter's settings that its tables are void without.
pub(crate) fn define<C: Counter>(
    settings: &Settings,
    input: &Schema,
    counter: C,
    own: Vec<(&'static str, String)>,
) -> Result<OperatorDefinition, PlanError> {
    let (key, field) = (fields::key(settings, input)?, ValueField::from_settings(settings, input)?);
    let mut layout = StateLayout { settings: own, ..StateLayout::keyed(input, &key) };
    layout.settings.push(("field", format!("{} ({})", field.name, field.kind)));
    let windows = Tumbling::from_settings(settings, &mut layout)?;
    let added = Schema::new(C::FIELDS.iter().map(|(name, kind)| Field::new(*name, *kind)));
    let mut schema = input.clone();
    added.fields().iter().try_for_each(|field| add_field(&mut schema, field.clone(), settings))?;

    let (waits_for_time, named_fields) = (windows.is_some(), input.names().count());
    let operator =
        Counting { counter, key: key.clone(), field, windows, seed: seed(settings)?, added, named_fields };
    let mut definition = OperatorDefinition::new(schema, move || operator.clone());
    (definition.layout, definition.key) = (layout, Some(key));
    (definition.needs_order, definition.waits_for_time) = (true, waits_for_time);
    definition.overwrites = Some(C::FIELDS.iter().map(|(name, _)| (*name).to_owned()).collect());
    Ok(definition)
}

#[derive(Clone)]
struct Counting<C> {
    counter: C,
    key: Vec<usize>,
    field: ValueField,
    /// Without them, a key has one table for ever.
    windows: Option<Tumbling>,
    seed: u64,
    added: Schema,
    /// How many of the input's fields come before those that are added.
    named_fields: usize,
}

#[derive(Serialize, Deserialize)]
struct Tables<T> {
    /// By their windows' ends.
    open: BTreeMap<i64, T>,
    load: Load,
}

impl<T> Default for Tables<T> {
    fn default() -> Self {
        Self { open: BTreeMap::new(), load: Load::default() }
    }
}

impl<C: Counter> Counting<C> {
    fn count(
        &self,
        entry: &mut Entry<'_, Tables<C::Table>>,
        end: i64,
        value: &[u8],
    ) -> Result<Option<Row>, String> {
        let generator = Generator::new(self.seed, entry.key(), end);
        let Tables { open, load } = &mut **entry;
        if open.get(&end).is_none_or(|table| C::may_grow(table, value)) {
            load.check(C::FIX)?;
        }
        let (before, table) = match open.entry(end) {
            Occupied(table) => (C::size_bytes(table.get()), table.into_mut()),
            Vacant(place) => (0, place.insert(self.counter.table(generator))),
        };
        let results = self.counter.count(table, value).map(Row::from_iter);
        load.add(C::size_bytes(table) - before);
        Ok(results)
    }
}

impl<C: Counter> Operator for Counting<C> {
    type State = Tables<C::Table>;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>) {
        let (keys, values) = (Keys::of_fields(&batch.columns, &self.key, batch.len()), self.field.of(batch));
        let (mut passing, mut added) = (Vec::new(), Rows::new(&self.added));
        for row in 0..batch.len() {
            let end = match self
                .windows
                .as_mut()
                .map(|all| all.admit(batch, row, context.watermark, context.output))
            {
                Some(None) => continue,
                span => span.flatten().map(|span| span.end),
            };
            let mut entry = context.state.entry_at(&keys, row);
            match self.count(&mut entry, end.unwrap_or(i64::MAX), values.get(row)) {
                Ok(results) => {
                    end.into_iter().for_each(|end| entry.wake_at(end));
                    passing.extend(results.is_some().then_some(row as u32));
                    results.iter().for_each(|results| added.push(0, results.values()));
                }
                Err(reason) => context.output.reject(batch, row, reason),
            }
        }
        let mut counted = batch.take(passing);
        counted.columns.splice(self.named_fields..self.named_fields, added.finish().columns);
        context.output.emit(counted);
    }

    fn on_timer(&mut self, time: i64, mut entry: Entry<'_, Self::State>, _output: &mut Output) {
        while let Some(first) = entry.open.first_entry() {
            let end = *first.key();
            if end > time {
                return entry.wake_at(end);
            }
            let bytes = C::size_bytes(&first.remove());
            entry.load.release(bytes);
        }
        entry.remove();
    }
}
