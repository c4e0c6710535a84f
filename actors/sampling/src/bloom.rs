//! `bloom`: passes on the records whose field is probably in a given set.

use std::sync::Arc;

use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::time::TimeFormat;
use garua_record::{Batch, Column, Field, FieldType, Schema, Value};
use garua_sketches::Bloom;
use garua_stage::{Context, Define, Operator, OperatorDefinition, StageType};

use crate::settings::{optional_share, seed};
use crate::values::ValueField;

pub(crate) const TYPE: StageType = StageType {
    name: "bloom",
    summary: "Passes the records whose field is in a list, by a Bloom filter.",
    keys: &[&[
        required("field", Kind::Field, "\"sensor\"", "The field to look for in the list."),
        required("values", Kind::Any, r#"["s-17", "s-204"]"#, "The list."),
        optional("error", Kind::Number, "0.001", "The share of other records that pass too.")
            .by_default("0.01"),
        crate::settings::SEED,
    ]],
    define: Define::Stateless(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let field = ValueField::from_settings(settings, input)?;
    let list: Setting = settings.require("values", "[\"ann\", \"bob\"]")?;
    let members: Vec<Setting> = list.read()?;
    let error = optional_share(settings, "error", 0.01, 1e-9..=0.5)?;
    let mut filter = Bloom::new(members.len(), error, seed(settings)?);
    let batch = Batch::new(vec![column_of(&members, field.kind)?], vec![0; members.len()]);
    let schema = Schema::new([Field::new(&field.name, batch.columns[0].kind())]);
    let values = ValueField::at(&schema, 0, &list)?.of(&batch);
    (0..members.len()).for_each(|row| filter.add(values.get(row)));
    let operator = Membership { field, filter: Arc::new(filter) };
    Ok(OperatorDefinition::new(input.clone(), move || operator.clone()))
}

/// Floats and timestamps have several spellings, so they are read as the field's type first.
fn column_of(members: &[Setting], kind: FieldType) -> Result<Column, PlanError> {
    let text = |member: &Setting| member.read::<String>().or_else(|error| member.literal().ok_or(error));
    let instant =
        |member: &Setting| TimeFormat::default().parse(&text(member)?).map_err(|cause| member.error(cause));
    Ok(match kind {
        FieldType::Float => {
            Column::Float(members.iter().map(Setting::read).collect::<Result<Vec<f64>, _>>()?.into())
        }
        FieldType::Timestamp => {
            Column::Timestamp(members.iter().map(instant).collect::<Result<Vec<_>, _>>()?.into())
        }
        _ => {
            let texts = members.iter().map(text).collect::<Result<Vec<_>, _>>()?;
            Column::from_values(FieldType::Text, texts.iter().map(|text| Value::Text(text)))
        }
    })
}

#[derive(Clone)]
struct Membership {
    field: ValueField,
    filter: Arc<Bloom>,
}

impl Operator for Membership {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        let values = self.field.of(batch);
        let passing =
            (0..batch.len() as u32).filter(|row| self.filter.may_contain(values.get(*row as usize)));
        context.output.emit(batch.take(passing.collect()));
    }
}
