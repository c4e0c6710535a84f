//! Keeping the values whose hashes lie in a share of their range.

use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_sketches::hash;
use garua_stage::{Context, Operator, OperatorDefinition};

use super::required_share;
use crate::generator::fraction_of;
use crate::settings::seed;
use crate::values::ValueField;

pub(super) fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let field = ValueField::from_settings(settings, input)?;
    let operator = Hashed { field, share: required_share(settings)?, seed: seed(settings)? };
    Ok(OperatorDefinition::new(input.clone(), move || operator.clone()))
}

#[derive(Clone)]
struct Hashed {
    field: ValueField,
    share: f64,
    seed: u64,
}

impl Operator for Hashed {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        let values = self.field.of(batch);
        let is_kept = |row: &u32| fraction_of(hash(values.get(*row as usize), self.seed)) <= self.share;
        context.output.emit(batch.take((0..batch.len() as u32).filter(is_kept).collect()));
    }
}
