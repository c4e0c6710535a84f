//! The fields that a video stage adds to its records.

use garua_record::{Batch, Column, Field, FieldType, Image, Schema, Value};
use garua_stage::{Operator, OperatorDefinition, Output};

/// A stage's output: the input's fields, less some, and with others added or replaced.
#[derive(Clone)]
pub(crate) struct Widening {
    schema: Schema,
    /// For each field, its position among the input's and then the added.
    sources: Vec<usize>,
    kinds: Vec<FieldType>,
    overwrites: Vec<String>,
}

impl Widening {
    pub(crate) fn new(input: &Schema, is_kept: impl Fn(&Field) -> bool, added: &[Field]) -> Self {
        let (kept, dropped): (Vec<&Field>, Vec<&Field>) =
            input.fields().iter().partition(|field| is_kept(field));
        let schema = Schema::new(kept.into_iter().chain(added).cloned());
        let all = || input.fields().iter().chain(added).enumerate();
        let source =
            |field: &Field| all().filter(|(_, other)| other.name == field.name).last().map(|(at, _)| at);
        Self {
            sources: schema.fields().iter().filter_map(source).collect(),
            kinds: added.iter().map(|field| field.kind).collect(),
            overwrites: dropped.into_iter().chain(added).map(|field| field.name.clone()).collect(),
            schema,
        }
    }

    /// With the image `name` added or replaced.
    pub(crate) fn by_image(input: &Schema, name: &str) -> Self {
        Self::new(input, |_| true, &[Field::new(name, FieldType::Image)])
    }

    pub(crate) fn define<O: Operator>(
        &self,
        batch_records: usize,
        make: impl Fn() -> O + Send + Sync + 'static,
    ) -> OperatorDefinition {
        let mut definition = OperatorDefinition::new(self.schema.clone(), make);
        (definition.overwrites, definition.batch_records) = (Some(self.overwrites.clone()), batch_records);
        definition
    }

    /// The records at `rows`. `values` has the added fields of one after another.
    pub(crate) fn apply(&self, batch: &Batch, rows: Vec<u32>, values: &[Value<'_>]) -> Batch {
        let mut records = batch.take(rows);
        records.columns.extend(self.kinds.iter().enumerate().map(|(at, kind)| {
            Column::from_values(*kind, values.iter().skip(at).step_by(self.kinds.len()).copied())
        }));
        records.with_columns(self.sources.iter().map(|at| records.columns[*at].clone()).collect())
    }

    /// For one that is [`Self::by_image`].
    pub(crate) fn emit(
        &self,
        (batch, row): (&Batch, usize),
        image: Result<Image, String>,
        output: &mut Output,
    ) {
        match image {
            Ok(image) => output.emit(self.apply(batch, vec![row as u32], &[Value::Image(&image)])),
            Err(reason) => output.reject(batch, row, reason),
        }
    }
}
