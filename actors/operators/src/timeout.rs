//! `timeout`: reports a key that has gone silent, with its last record.
//!
//! Records may be far ahead of the watermark, and another partition may yet fill a gap between them. So a key keeps
//! each of its *spells*, the runs of records with no silence in them, until the watermark has passed it.

use std::collections::BTreeMap;

use garua_plan::form::{Kind, required};
use garua_plan::{PlanError, Settings};
use garua_record::time::format_duration;
use garua_record::{Batch, Field, FieldType, Row, Schema, Value};
use garua_stage::{Context, Define, Entry, Keys, Operator, OperatorDefinition, Output, StageType, fields};
use serde::{Deserialize, Serialize};

use crate::add_field;
use crate::held::{self, Load, Outgoing};
use crate::window::positive_duration;

pub(crate) const TYPE: StageType = StageType {
    name: "timeout",
    summary: "Emits the last record of a key that has gone silent.",
    keys: &[&[required("after", Kind::Duration, "\"1m\"", "How long a silence is."), fields::KEY]],
    define: Define::Operator(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let key = fields::key(settings, input)?;
    let after = positive_duration(&settings.require("after", "\"1m\"")?)?;
    let mut layout = held::layout(settings, input, &key)?;
    layout.settings.push(("after", format_duration(after)));
    let mut schema = input.clone();
    add_field(&mut schema, Field::new("silent_since", FieldType::Timestamp), settings)?;
    let (own_key, input) = (key.clone(), input.clone());
    let mut definition = OperatorDefinition::new(schema.clone(), move || Timeout {
        key: own_key.clone(),
        after,
        reports: Outgoing::new(&input, &schema),
    });
    (definition.layout, definition.key) = (layout, Some(key));
    (definition.waits_for_time, definition.overwrites) = (true, None);
    Ok(definition)
}

struct Timeout {
    key: Vec<usize>,
    after: i64,
    reports: Outgoing,
}

#[derive(Default, Serialize, Deserialize)]
struct Spells {
    /// By the read marks of their first records.
    spells: BTreeMap<i64, Spell>,
    load: Load,
}

#[derive(Serialize, Deserialize)]
struct Spell {
    last_mark: i64,
    last: Row,
}

impl Spells {
    /// Gives the last read mark of the spell that the record joins.
    fn hear(&mut self, mark: i64, row: Row, after: i64) -> Result<i64, String> {
        let touching = |spells: &BTreeMap<i64, Spell>| {
            let (start, spell) = spells.range(..=mark + after).next_back()?;
            (spell.last_mark + after >= mark).then_some(*start)
        };
        if touching(&self.spells).is_none() {
            self.load.check("lengthen `after`, or lower `lateness`")?;
        }
        let (mut start, mut joined) = (mark, Spell { last_mark: mark, last: row });
        while let Some((other_start, other)) =
            touching(&self.spells).and_then(|start| self.spells.remove_entry(&start))
        {
            self.load.release(Load::of(&other.last));
            start = start.min(other_start);
            if other.last_mark > joined.last_mark {
                joined = other;
            }
        }
        let last_mark = joined.last_mark;
        self.load.add(Load::of(&joined.last));
        self.spells.insert(start, joined);
        Ok(last_mark)
    }
}

impl Operator for Timeout {
    type State = Spells;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Spells>) {
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        for (row, &mark) in batch.marks().iter().enumerate() {
            let mut entry = context.state.entry_at(&keys, row);
            match entry.hear(mark.max(context.watermark), Row::of(&batch.columns, row), self.after) {
                Ok(last_mark) => entry.wake_at(last_mark + self.after + 1),
                Err(reason) => context.output.reject(batch, row, reason),
            }
        }
    }

    fn on_timer(&mut self, time: i64, mut entry: Entry<'_, Spells>, output: &mut Output) {
        while let Some(first) = entry.spells.first_entry() {
            let deadline = first.get().last_mark + self.after;
            if deadline >= time {
                return entry.wake_at(deadline + 1);
            }
            let Spell { last_mark, last } = first.remove();
            entry.load.release(Load::of(&last));
            // The end of the input fires every timer, but is no silence.
            if deadline < output.watermark || !entry.spells.is_empty() {
                self.reports.push(deadline, &last, &[Value::Timestamp(last_mark)], output);
            }
        }
        entry.remove();
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.reports.emit(output);
    }
}
