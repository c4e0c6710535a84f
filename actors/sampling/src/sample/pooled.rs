//! Keeping a pool for each key and window, and emitting its sample when the window closes.

use std::collections::BTreeMap;

use garua_operators::Tumbling;
use garua_operators::held::{self, Load, Outgoing};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Row, Schema};
use garua_stage::{
    Context, END_OF_TIME, Entry, Keys, Operator, OperatorDefinition, Output, StateLayout, fields,
};
use serde::{Deserialize, Serialize};

use super::pool::{Pool, Rule};
use crate::generator::Generator;
use crate::settings::{positive, seed};
use crate::values::ValueField;

const MAX_TAKE: u64 = 100_000;

/// What the settings come to.
#[derive(Clone)]
pub(super) struct Terms {
    pub(super) input: Schema,
    pub(super) key: Vec<usize>,
    pub(super) rule: Rule,
    pub(super) take: u64,
    field: Option<ValueField>,
    pub(super) windows: Windows,
    pub(super) seed: u64,
    layout: StateLayout,
}

#[derive(Clone)]
pub(super) enum Windows {
    Timed(Tumbling),
    Counted(u64),
}

pub(super) fn define(
    settings: &Settings,
    input: &Schema,
    rule: Rule,
) -> Result<OperatorDefinition, PlanError> {
    Ok(Terms::from_settings(settings, input, rule)?.definition())
}

/// One record of each block is a reservoir of one.
pub(super) fn define_blocks(
    settings: &Settings,
    input: &Schema,
    every: u64,
) -> Result<OperatorDefinition, PlanError> {
    Ok(Terms::new(settings, input, Rule::Reservoir, 1, ("every", every))?.definition())
}

impl Terms {
    pub(super) fn from_settings(settings: &Settings, input: &Schema, rule: Rule) -> Result<Self, PlanError> {
        let take = positive(&settings.require("take", "100")?)?;
        if take > MAX_TAKE {
            return Err(settings
                .error_at("take", format!("{take} is above the limit of {MAX_TAKE}"))
                .with_fix("shorten the windows instead"));
        }
        let count = match settings.one_of(&["size", "count"])? {
            ("count", setting) => positive(&setting)?,
            _ => 0,
        };
        Self::new(settings, input, rule, take, ("count", count))
    }

    /// `count` is the key and the value that give a window's length, unless there is a `size`.
    fn new(
        settings: &Settings,
        input: &Schema,
        rule: Rule,
        take: u64,
        count: (&'static str, u64),
    ) -> Result<Self, PlanError> {
        let key = fields::key(settings, input)?;
        let mut layout = held::layout(settings, input, &key)?;
        let has_field = matches!(rule, Rule::Priority | Rule::Cluster);
        let field = has_field.then(|| ValueField::from_settings(settings, input)).transpose()?;
        layout.settings.extend(field.iter().map(|field| ("field", field.name.clone())));
        layout.settings.push(("take", take.to_string()));
        let windows = match Tumbling::from_settings(settings, &mut layout)? {
            Some(windows) => Windows::Timed(windows),
            None => {
                layout.settings.push((count.0, count.1.to_string()));
                Windows::Counted(count.1)
            }
        };
        Ok(Self { input: input.clone(), key, rule, take, field, windows, seed: seed(settings)?, layout })
    }

    pub(super) fn definition(&self) -> OperatorDefinition {
        let terms = self.clone();
        let mut definition = OperatorDefinition::new(self.input.clone(), move || Pooled {
            sample: Outgoing::new(&terms.input, &terms.input),
            terms: terms.clone(),
        });
        (definition.layout, definition.key) = (self.layout.clone(), Some(self.key.clone()));
        (definition.needs_order, definition.overwrites) = (true, None);
        definition.waits_for_time = matches!(self.windows, Windows::Timed(_));
        definition
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pools {
    /// By their windows' ends. A count window's is the end of time.
    open: BTreeMap<i64, Pool>,
    /// How many count windows have closed.
    closed: i64,
    load: Load,
}

impl Pools {
    /// Lets `change` work on the pool that ends at `end`. A new one gets the generator that `start` gives.
    pub(super) fn offer(
        entry: &mut Entry<'_, Self>,
        end: i64,
        start: impl FnOnce() -> Generator,
        change: impl FnOnce(&mut Pool),
    ) -> Result<(), String> {
        let Self { open, load, .. } = &mut **entry;
        load.check("lower `take` or `lateness`, shorten the windows, or drop fields")?;
        load.release(open.get(&end).map_or(0, Pool::size_bytes));
        let pool = open.entry(end).or_insert_with(|| Pool::new(start()));
        change(pool);
        load.add(pool.size_bytes());
        entry.wake_at(end);
        Ok(())
    }

    /// Gives `emit` the pools that end by `time`, and waits for the next or forgets the key.
    pub(super) fn close(mut entry: Entry<'_, Self>, time: i64, mut emit: impl FnMut(i64, Pool)) {
        while let Some(&end) = entry.open.keys().next() {
            if end > time {
                return entry.wake_at(end);
            }
            entry.remove_pool(end).into_iter().for_each(|pool| emit(end, pool));
        }
        entry.remove();
    }

    fn remove_pool(&mut self, end: i64) -> Option<Pool> {
        self.open.remove(&end).inspect(|pool| self.load.release(pool.size_bytes()))
    }
}

struct Pooled {
    terms: Terms,
    sample: Outgoing,
}

impl Pooled {
    fn emit(&mut self, time: i64, pool: Pool, output: &mut Output) {
        for (_, record) in pool.finish(self.terms.rule, self.terms.take) {
            self.sample.push(time, &record, &[], output);
        }
    }
}

impl Operator for Pooled {
    type State = Pools;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Pools>) {
        let keys = Keys::of_fields(&batch.columns, &self.terms.key, batch.len());
        let values = self.terms.field.as_ref().map(|field| field.of(batch));
        let Terms { rule, take, seed, .. } = self.terms;
        for (row, &mark) in batch.marks().iter().enumerate() {
            let (end, count) = match &mut self.terms.windows {
                Windows::Counted(count) => (END_OF_TIME, *count),
                Windows::Timed(windows) => match windows.admit(batch, row, context.watermark, context.output)
                {
                    Some(span) => (span.end, u64::MAX),
                    None => continue,
                },
            };
            let key = keys.get(row);
            let mut entry = context.state.entry(key);
            let (window, mut is_full) = (end.wrapping_add(entry.closed), false);
            let offered = Pools::offer(
                &mut entry,
                end,
                || Generator::new(seed, key.bytes, window),
                |pool| {
                    let value = values.as_ref().map_or(&[][..], |values| values.get(row));
                    pool.offer(rule, take, value, || Row::of(&batch.columns, row));
                    pool.greatest_mark = pool.greatest_mark.max(mark);
                    is_full = pool.seen >= count;
                },
            );
            // No record could ever close a count window that has reached the limit, so it closes early.
            is_full |= end == END_OF_TIME && entry.load.is_full();
            if let Err(reason) = offered {
                context.output.reject(batch, row, reason);
            } else if is_full && let Some(pool) = entry.remove_pool(end) {
                entry.closed += 1;
                self.emit(pool.greatest_mark, pool, context.output);
            }
        }
        self.sample.emit(context.output);
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, Pools>, output: &mut Output) {
        Pools::close(entry, time, |end, pool| {
            // The stages that follow have seen this watermark, and would find an older record late.
            let time = if end == END_OF_TIME { pool.greatest_mark.max(output.watermark) } else { end - 1 };
            self.emit(time, pool, output);
        });
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.sample.emit(output);
    }
}
