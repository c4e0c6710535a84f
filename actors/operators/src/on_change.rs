//! `on_change`: passes on a record if it differs from the last one of its key that passed.

use garua_expr::{Expr, Failures};
use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Batch, Column, Field, FieldType, Row, Schema, Value};
use garua_stage::{
    Context, Define, Entry, Keys, Operator, OperatorDefinition, Output, StageType, StateLayout, fields,
};
use serde::{Deserialize, Serialize};

use crate::computed::ComputedField;
use crate::held;
use crate::ttl::{Lapsing, TTL, Ttl};
use crate::window::positive_duration;

pub(crate) const TYPE: StageType = StageType {
    name: "on_change",
    summary: "Passes the records that differ from the last one that passed.",
    keys: &[&[
        required("field", Kind::Fields, "[\"temp\"]", "The fields to watch."),
        fields::KEY,
        optional("deadband", Kind::Number, "0.5", "A number must differ by more than this.").by_default("0"),
        optional("heartbeat", Kind::Duration, "\"1m\"", "A record also passes if none has for this long."),
        TTL,
    ]],
    define: Define::Operator(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let (key, ttl) = (fields::key(settings, input)?, Ttl::from_settings(settings)?);
    let setting: Setting = settings.require("field", "\"temp\"")?;
    let deadband: Option<f64> = settings.get("deadband")?;
    if deadband.is_some_and(|deadband| deadband < 0.0) {
        return Err(settings.error_at("deadband", "it is negative").with_fix("use 0 or more"));
    }
    let watch = |position: usize| {
        let (Field { name, kind }, value) = (&input.fields()[position], Expr::field(input, position));
        let expression = match (deadband, kind) {
            (Some(_), FieldType::Json) => {
                value.coerce(FieldType::Float).map_err(|error| fields::expression_error(&setting, error))?
            }
            _ => value,
        };
        Ok(ComputedField { name: name.clone(), expression })
    };
    let watched: Vec<ComputedField> =
        fields::list(settings, "field", input)?.into_iter().map(watch).collect::<Result<_, PlanError>>()?;
    let kept = Schema::new(watched.iter().map(ComputedField::field));
    if watched.is_empty() {
        return Err(setting.error("the list is empty").with_fix("name the fields to watch"));
    }
    if deadband.is_some()
        && !kept.fields().iter().any(|field| matches!(field.kind, FieldType::Int | FieldType::Float))
    {
        let error = settings.error_at("deadband", "no field that is watched is a number");
        return Err(error.with_fix("remove the key, or cast the field in a `map` stage"));
    }
    let heartbeat = settings.setting("heartbeat").as_ref().map(positive_duration).transpose()?;
    let operator = OnChange { key: key.clone(), watched, deadband: deadband.unwrap_or(0.0), heartbeat, ttl };
    let mut definition = OperatorDefinition::new(input.clone(), move || operator.clone());
    definition.layout = StateLayout {
        settings: held::layout(settings, &kept, &[])?.settings,
        ..StateLayout::keyed(input, &key)
    };
    definition.key = Some(key);
    definition.needs_order = true;
    definition.waits_for_time = ttl.sets_timers();
    Ok(definition)
}

#[derive(Clone)]
struct OnChange {
    key: Vec<usize>,
    watched: Vec<ComputedField>,
    deadband: f64,
    heartbeat: Option<i64>,
    ttl: Ttl,
}

/// Of the last record that passed.
#[derive(Serialize, Deserialize)]
struct Report {
    values: Row,
    mark: i64,
}

impl OnChange {
    fn is_news(&self, last: &Report, values: &[Column], row: usize, mark: i64) -> bool {
        let differs = |(last, column): (Value<'_>, &Column)| match (last, column.value(row)) {
            (Value::Int(last), Value::Int(value)) => last.abs_diff(value) as f64 > self.deadband,
            (Value::Float(last), Value::Float(value)) => {
                // As floats, 20.1 is a little more than 0.1 above 20.0.
                let rounding = 2.0 * f64::EPSILON * value.abs().max(last.abs());
                (value - last).abs() > self.deadband + rounding.min(self.deadband)
            }
            (last, value) => last != value,
        };
        self.heartbeat.is_some_and(|heartbeat| mark >= last.mark.saturating_add(heartbeat))
            || last.values.values().zip(values).any(differs)
    }
}

impl Operator for OnChange {
    type State = Lapsing<Option<Report>>;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>) {
        let mut failures = Failures::default();
        let values = Vec::from_iter(
            self.watched.iter().map(|field| field.evaluate(&batch.columns, batch.len(), &mut failures)),
        );
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        let mut passing = failures.survivors(batch.len());
        passing.retain(|row| {
            let (row, mark) = (*row as usize, batch.marks()[*row as usize]);
            let mut entry = context.state.entry_at(&keys, row);
            let last = self.ttl.renew(&mut entry, mark, || None);
            let passes = last.as_ref().is_none_or(|last| self.is_news(last, &values, row, mark));
            if passes {
                *last = Some(Report { values: Row::of(&values, row), mark });
            }
            passes
        });
        context.output.emit(batch.take(passing));
        context.output.reject_failures(batch, &failures);
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, Self::State>, _output: &mut Output) {
        self.ttl.on_timer(time, entry);
    }
}
