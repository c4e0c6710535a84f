//! `deduplicate`: passes on the first record of each key.

use garua_plan::form::{Kind, required};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Batch, Schema};
use garua_stage::{
    Context, Define, Entry, Keys, Operator, OperatorDefinition, Output, StageType, StateLayout, fields,
};

use crate::ttl::{Lapsing, TTL, Ttl};

pub(crate) const TYPE: StageType = StageType {
    name: "deduplicate",
    summary: "Passes the first record of each key.",
    keys: &[&[required("key", Kind::Fields, "[\"id\"]", "The fields that duplicates share."), TTL]],
    define: Define::Operator(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let setting: Setting = settings.require("key", "[\"id\"]")?;
    let (key, ttl) = (fields::key(settings, input)?, Ttl::from_settings(settings)?);
    if key.is_empty() {
        return Err(setting.error("the list is empty").with_fix("name the fields that duplicates share"));
    }
    let operator = Deduplicate { key: key.clone(), ttl };
    let mut definition = OperatorDefinition::new(input.clone(), move || operator.clone());
    definition.layout = StateLayout::keyed(input, &key);
    definition.key = Some(key);
    definition.needs_order = true;
    definition.waits_for_time = ttl.sets_timers();
    Ok(definition)
}

#[derive(Clone)]
struct Deduplicate {
    key: Vec<usize>,
    ttl: Ttl,
}

impl Operator for Deduplicate {
    type State = Lapsing<()>;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>) {
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        let mut firsts = Vec::new();
        for (row, &mark) in batch.marks().iter().enumerate() {
            self.ttl.renew(&mut context.state.entry_at(&keys, row), mark, || firsts.push(row as u32));
        }
        context.output.emit(batch.take(firsts));
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, Self::State>, _output: &mut Output) {
        self.ttl.on_timer(time, entry);
    }
}
