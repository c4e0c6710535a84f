//! `filter`: passes on the records for which an expression is true.

use garua_expr::{Expr, Failures};
use garua_plan::form::{Kind, required};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Column, FieldType, Schema, Value};
use garua_stage::{Context, Define, Operator, OperatorDefinition, StageType, fields};

use crate::bisecting::process_bisected;

pub(crate) const TYPE: StageType = StageType {
    name: "filter",
    summary: "Passes the records that meet a condition.",
    keys: &[&[required(
        "where",
        Kind::Condition,
        "\"temp > 20\"",
        "A record for which it is false or null is dropped.",
    )]],
    define: Define::Stateless(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let setting = settings.require("where", "\"temp > 20\"")?;
    let condition = fields::expression_of(FieldType::Bool, &setting, input)?;
    let reads_clock = condition.reads_clock();
    let mut definition =
        OperatorDefinition::new(input.clone(), move || Filter { condition: condition.clone() });
    definition.reads_clock = reads_clock;
    Ok(definition)
}

struct Filter {
    condition: Expr,
}

impl Operator for Filter {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        let mut failures = Failures::default();
        let passes = self.condition.evaluate(&batch.columns, batch.len(), &mut failures);
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let kept = match passes {
            Column::Bool(passes) if failures.is_empty() => batch.filter(&passes),
            passes => {
                let mut rows = failures.survivors(batch.len());
                rows.retain(|row| passes.value(*row as usize) == Value::Bool(true));
                batch.take(rows)
            }
        };
        context.output.emit(kept);
        context.output.reject_failures(batch, &failures);
    }
}
