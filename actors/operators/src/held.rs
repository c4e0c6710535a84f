//! What the operators share that hold whole records in their state.

use garua_plan::{PlanError, Settings};
use garua_record::{FieldType, Row, Rows, Schema, Value};
use garua_stage::{Output, StateLayout};
use serde::{Deserialize, Serialize};

/// A key moves between nodes as one encoded value, so it must stay far below the limit on those.
const MAX_HELD_BYTES: usize = 32 << 20;

/// What a record takes in memory beside its values.
const OVERHEAD_BYTES: usize = 64;

/// How much one key holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Load(usize);

impl Load {
    pub fn of(row: &Row) -> usize {
        row.size_bytes() + OVERHEAD_BYTES
    }

    pub fn is_full(self) -> bool {
        self.0 >= MAX_HELD_BYTES
    }

    /// Refuses a further record once the limit is reached. `fix` says what the user can do about that.
    pub fn check(self, fix: &str) -> Result<(), String> {
        match self.is_full() {
            false => Ok(()),
            true => Err(format!("its key holds the limit of {} MiB; {fix}", MAX_HELD_BYTES >> 20)),
        }
    }

    pub fn add(&mut self, bytes: usize) {
        self.0 += bytes;
    }

    pub fn release(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(bytes);
    }
}

/// That of a stage which holds records of `input`. They are void once its fields change.
pub fn layout(settings: &Settings, input: &Schema, key: &[usize]) -> Result<StateLayout, PlanError> {
    if let Some(image) = input.fields().iter().find(|field| field.kind == FieldType::Image) {
        let error = settings.error(format!("it keeps records, and cannot keep the image `{}`", image.name));
        return Err(error.with_fix("drop that field in a `map` stage"));
    }
    let fields =
        Vec::from_iter(input.fields().iter().map(|field| format!("{} ({})", field.name, field.kind)));
    Ok(StateLayout { settings: vec![("inputs", fields.join(", "))], ..StateLayout::keyed(input, key) })
}

/// Records on their way out, in batches of a bounded size.
pub struct Outgoing {
    rows: Rows,
    /// How many of the input's fields come before those that are added.
    named_fields: usize,
}

impl Outgoing {
    /// `output` is `input`, with any further fields after the named ones.
    pub fn new(input: &Schema, output: &Schema) -> Self {
        Self { rows: Rows::new(output), named_fields: input.names().count() }
    }

    pub fn push(&mut self, time: i64, row: &Row, added: &[Value<'_>], output: &mut Output) {
        let (named, unnamed) = (row.values().take(self.named_fields), row.values().skip(self.named_fields));
        self.rows.push(time, named.chain(added.iter().copied()).chain(unnamed));
        if self.rows.is_full() {
            self.emit(output);
        }
    }

    pub fn emit(&mut self, output: &mut Output) {
        output.emit(self.rows.finish());
    }
}
