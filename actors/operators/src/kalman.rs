//! `kalman`: replaces a field by its estimate under a scalar Kalman filter.

use arrow_array::builder::Float64Builder;
use garua_expr::{Expr, Failures};
use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Batch, Column, FieldType, Schema, Value};
use garua_stage::{
    Context, Define, Entry, Keys, Operator, OperatorDefinition, Output, StageType, StateLayout, fields,
};
use serde::{Deserialize, Serialize};

use crate::bisecting::process_bisected;
use crate::computed::{ComputedField, extended, failure_of};
use crate::ttl::{Lapsing, TTL, Ttl};

pub(crate) const TYPE: StageType = StageType {
    name: "kalman",
    summary: "Smooths a field with a Kalman filter for each key.",
    keys: &[&[
        required("field", Kind::Field, "\"temp\"", "The measurement, which its estimate replaces."),
        required("q", Kind::Number, "0.01", "The variance of the process."),
        required("r", Kind::Number, "0.5", "The variance of the measurement."),
        fields::KEY,
        optional("a", Kind::Number, "0.9", "The factor of the transition.").by_default("1"),
        optional("h", Kind::Number, "2", "The factor of the measurement.").by_default("1"),
        optional("x0", Kind::Number, "20", "The first estimate.").by_default("0"),
        optional("p0", Kind::Number, "10", "The variance of the first estimate.").by_default("1"),
        TTL,
    ]],
    define: Define::Operator(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let key = fields::key(settings, input)?;
    let setting: Setting = settings.require("field", "\"temp\"")?;
    let name: String = setting.read()?;
    let position = fields::find(&name, input, &setting)?;
    let kind = input.fields()[position].kind;
    if !matches!(kind, FieldType::Int | FieldType::Float | FieldType::Json) {
        let error = setting.error(format!("the field `{name}` is {kind}, not a number"));
        return Err(error.with_fix("name another, or cast it in a `map` stage"));
    }
    if key.contains(&position) {
        let error = setting.error(format!("`{name}` is part of the key, and so cannot be replaced"));
        return Err(error.with_fix("remove it from `key`"));
    }
    let expression = Expr::field(input, position)
        .coerce(FieldType::Float)
        .map_err(|error| fields::expression_error(&setting, error))?;
    let measured = ComputedField { name: name.clone(), expression };
    let schema = extended(input, std::slice::from_ref(&measured));

    let ttl = Ttl::from_settings(settings)?;
    let kalman = Kalman { key: key.clone(), position, measured, model: Model::from_settings(settings)?, ttl };
    let mut definition = OperatorDefinition::new(schema, move || kalman.clone());
    definition.layout =
        StateLayout { settings: vec![("field", name.clone())], ..StateLayout::keyed(input, &key) };
    definition.key = Some(key);
    definition.needs_order = true;
    definition.waits_for_time = ttl.sets_timers();
    definition.overwrites = Some(vec![name]);
    Ok(definition)
}

/// The state moves by `x = a x` plus noise of variance `q`, and is measured as `h x` plus noise of variance `r`.
#[derive(Clone, Copy)]
struct Model {
    a: f64,
    h: f64,
    q: f64,
    r: f64,
    initial: Estimate,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Estimate {
    value: f64,
    variance: f64,
}

impl Model {
    fn from_settings(settings: &Settings) -> Result<Self, PlanError> {
        let variance = |key: &str, value: f64| match value < 0.0 {
            true => Err(settings
                .error_at(key, format!("{value} is negative, which a variance cannot be"))
                .with_fix("use 0 or more")),
            false => Ok(value),
        };
        let model = Self {
            a: settings.get("a")?.unwrap_or(1.0),
            h: settings.get("h")?.unwrap_or(1.0),
            q: variance("q", settings.require("q", "0.01")?)?,
            r: variance("r", settings.require("r", "0.5")?)?,
            initial: Estimate {
                value: settings.get("x0")?.unwrap_or(0.0),
                variance: variance("p0", settings.get("p0")?.unwrap_or(1.0))?,
            },
        };
        if model.r == 0.0 && (model.q == 0.0 || model.h == 0.0) {
            let other = if model.q == 0.0 { "q" } else { "h" };
            let cause = format!("with `r` and `{other}` both 0, the gain is 0 divided by 0");
            return Err(settings.error_at("r", cause).with_fix("set `r` above 0"));
        }
        Ok(model)
    }

    /// `None` if the step leaves the range of a float.
    fn step(&self, before: Estimate, measurement: f64) -> Option<Estimate> {
        let Self { a, h, q, r, .. } = *self;
        let (predicted, variance) = (a * before.value, a * a * before.variance + q);
        let total_variance = h * h * variance + r;
        let gain = variance * h / total_variance;
        let value = predicted + gain * (measurement - h * predicted);
        let variance = (1.0 - gain * h) * variance;
        // Rounding can leave the variance just below zero.
        let finite = total_variance.is_finite() && value.is_finite() && variance.is_finite();
        finite.then_some(Estimate { value, variance: variance.max(0.0) })
    }
}

#[derive(Clone)]
struct Kalman {
    key: Vec<usize>,
    /// Of the field that is replaced.
    position: usize,
    measured: ComputedField,
    model: Model,
    ttl: Ttl,
}

impl Operator for Kalman {
    type State = Lapsing<Estimate>;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>) {
        let mut failures = Failures::default();
        let measurements = self.measured.evaluate(&batch.columns, batch.len(), &mut failures);
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        let mut estimates = Float64Builder::with_capacity(batch.len());
        for (row, &mark) in batch.marks().iter().enumerate() {
            let (Value::Float(measurement), false) = (measurements.value(row), failures.contains(row)) else {
                estimates.append_null();
                continue;
            };
            let mut entry = context.state.entry_at(&keys, row);
            let before = *self.ttl.current(&entry, mark).unwrap_or(&self.model.initial);
            let after = self.model.step(before, measurement);
            estimates.append_option(after.map(|after| after.value));
            if let Some(after) = after {
                *self.ttl.renew(&mut entry, mark, Estimate::default) = after;
                continue;
            }
            let reason = format!("{measurement:?} would take the estimate beyond the range of a float");
            failures.add(row, failure_of(&self.measured.name, &reason));
            if entry.is_new() {
                entry.remove();
            }
        }
        let mut estimated = batch.clone();
        estimated.columns[self.position] = Column::Float(estimates.finish());
        context.output.emit(match failures.is_empty() {
            true => estimated,
            false => estimated.take(failures.survivors(batch.len())),
        });
        context.output.reject_failures(batch, &failures);
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, Self::State>, _output: &mut Output) {
        self.ttl.on_timer(time, entry);
    }
}
