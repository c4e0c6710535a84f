//! `map`: sets fields, then keeps or drops some.

use garua_expr::Failures;
use garua_plan::form::{Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::limits::MAX_FIELDS;
use garua_record::{Batch, Schema};
use garua_stage::{Context, Define, Operator, OperatorDefinition, StageType, fields};

use crate::bisecting::{SWELLING_BATCH_RECORDS, process_bisected};
use crate::computed::{Arrangement, ComputedField, extended};

pub(crate) const TYPE: StageType = StageType {
    name: "map",
    summary: "Sets, keeps and drops fields.",
    keys: &[&[
        optional(
            "set",
            Kind::Computed,
            "{ fahrenheit = \"temp * 1.8 + 32\" }",
            "Fields to compute; one of the same name is replaced.",
        ),
        optional("keep", Kind::Fields, r#"["sensor", "temp"]"#, "The fields that remain, in this order."),
        optional("drop", Kind::Fields, "[\"temp\"]", "The fields to remove."),
    ]],
    define: Define::Stateless(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let set = settings.get("set")?.map_or_else(|| Ok(Vec::new()), |set| compile(&set, input))?;
    let schema = select(settings, &extended(input, &set))?;
    let dropped = input.names().filter(|name| schema.index_of(name).is_none());
    let mut overwrites: Vec<String> = set.iter().map(|field| field.name.clone()).collect();
    let dropped: Vec<String> = dropped.map(String::from).filter(|name| !overwrites.contains(name)).collect();
    overwrites.extend(dropped);
    let reads_clock = set.iter().any(|field| field.expression.reads_clock());
    let swells = set.iter().any(|field| field.expression.swells());

    let map = Map {
        arrangement: Arrangement::new(input, &set, &schema),
        named_inputs: input.names().count(),
        set: set.into_iter().map(|field| (input.index_of(&field.name).is_none(), field)).collect(),
    };
    let mut definition = OperatorDefinition::new(schema, move || map.clone());
    definition.overwrites = Some(overwrites);
    definition.reads_clock = reads_clock;
    if swells {
        definition.batch_records = SWELLING_BATCH_RECORDS;
    }
    Ok(definition)
}

/// An expression sees the input's fields as they came, and the new fields written before it.
fn compile(set: &Settings, input: &Schema) -> Result<Vec<ComputedField>, PlanError> {
    let mut scope = input.clone();
    let mut computed = Vec::new();
    for (name, setting) in set.entries() {
        ComputedField::check_name(name, &setting)?;
        if computed.len() == MAX_FIELDS {
            let cause = format!("it sets more than the limit of {MAX_FIELDS} fields");
            return Err(set.error(cause).with_fix("set fewer"));
        }
        let expression = fields::expression(&setting, &scope).map_err(|error| {
            match error.unknown_field.clone().filter(|unknown| unknown != name && set.has(unknown)) {
                Some(later) => error.with_fix(format!("set `{later}` before `{name}`")),
                None => error,
            }
        })?;
        let field = ComputedField { name: name.to_owned(), expression };
        if input.index_of(name).is_none() {
            scope.set(field.field());
        }
        computed.push(field);
    }
    Ok(computed)
}

/// What `keep` and `drop` leave of `all`.
fn select(settings: &Settings, all: &Schema) -> Result<Schema, PlanError> {
    let mut kept = match settings.has("keep") {
        true => fields::list(settings, "keep", all)?,
        false => (0..all.fields().len()).collect(),
    };
    let dropped = fields::list(settings, "drop", all)?;
    kept.retain(|position| !dropped.contains(position));
    if kept.is_empty() {
        let key = if dropped.is_empty() { "keep" } else { "drop" };
        return Err(settings.error_at(key, "no field is left").with_fix("keep at least one"));
    }
    Ok(Schema::new(kept.into_iter().map(|position| all.fields()[position].clone())))
}

#[derive(Clone)]
struct Map {
    /// Each with whether it is new, and so seen by those after it.
    set: Vec<(bool, ComputedField)>,
    /// How many fields the input has, not counting an open schema's last.
    named_inputs: usize,
    arrangement: Arrangement,
}

impl Operator for Map {
    type State = ();

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, ()>) {
        let mut failures = Failures::default();
        let mut scope = batch.columns.clone();
        let mut named = self.named_inputs;
        let mut computed = Vec::with_capacity(self.set.len());
        for (is_new, field) in &self.set {
            let column = field.evaluate(&scope, batch.len(), &mut failures);
            if failures.is_batch_too_large() {
                return process_bisected(self, batch, context);
            }
            if *is_new {
                scope.insert(named, column.clone());
                named += 1;
            }
            computed.push(column);
        }
        let mapped = batch.with_columns(self.arrangement.columns(&batch.columns, &computed));
        context.output.emit(match failures.is_empty() {
            true => mapped,
            false => mapped.take(failures.survivors(batch.len())),
        });
        context.output.reject_failures(batch, &failures);
    }
}
