//! `throttle`: passes on a few of a key's records in each period, and drops the rest.

use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_stage::{
    Context, Define, Entry, Keys, Operator, OperatorDefinition, Output, StageType, StateLayout, fields,
};
use serde::{Deserialize, Serialize};

use crate::window::positive_duration;

pub(crate) const TYPE: StageType = StageType {
    name: "throttle",
    summary: "Passes each key's first records in each period.",
    keys: &[&[
        required("every", Kind::Duration, "\"10s\"", "The length of a period."),
        optional("limit", Kind::Integer, "5", "How many records of a period pass.").by_default("1"),
        fields::KEY,
    ]],
    define: Define::Operator(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let key = fields::key(settings, input)?;
    let every = positive_duration(&settings.require("every", "\"10s\"")?)?;
    let limit = settings.get("limit")?.unwrap_or(1);
    if limit == 0 {
        return Err(settings.error_at("limit", "no record would pass").with_fix("use 1 or more"));
    }
    let operator = Throttle { key: key.clone(), every, limit };
    let mut definition = OperatorDefinition::new(input.clone(), move || operator.clone());
    definition.layout = StateLayout::keyed(input, &key);
    definition.key = Some(key);
    definition.needs_order = true;
    definition.waits_for_time = true;
    Ok(definition)
}

#[derive(Clone)]
struct Throttle {
    key: Vec<usize>,
    every: i64,
    limit: u64,
}

/// It starts at the read mark of its first record. Its end is not kept, so that a new `every` holds at once.
#[derive(Default, Serialize, Deserialize)]
struct Period {
    start: i64,
    passed: u64,
}

impl Operator for Throttle {
    type State = Period;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Period>) {
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        let mut passing = Vec::new();
        for (row, &mark) in batch.marks().iter().enumerate() {
            let (mut period, mark) = (context.state.entry_at(&keys, row), mark.max(context.watermark));
            if period.passed == 0 || mark >= period.start.saturating_add(self.every) {
                let end = mark.saturating_add(self.every);
                *period = Period { start: mark, passed: 0 };
                period.wake_at(end);
            }
            if period.passed < self.limit {
                period.passed += 1;
                passing.push(row as u32);
            }
        }
        context.output.emit(batch.take(passing));
    }

    fn on_timer(&mut self, time: i64, mut period: Entry<'_, Period>, _output: &mut Output) {
        match period.start.saturating_add(self.every) {
            end if end > time => period.wake_at(end),
            _ => period.remove(),
        }
    }
}
