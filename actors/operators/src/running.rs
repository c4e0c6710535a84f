//! `running`: adds to every record its key's aggregates so far.

use std::collections::HashSet;
use std::sync::Arc;

use garua_expr::Failures;
use garua_plan::form::{Kind, required};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_stage::{
    Context, Define, Entry, KeyedState, Keys, Operator, OperatorDefinition, Output, StageType, StateLayout,
    fields,
};

use crate::aggregate::{Aggregates, Arguments, Order, OwnedTotals, Packing, Results};
use crate::bisecting::{SWELLING_BATCH_RECORDS, process_bisected};
use crate::computed::{Arrangement, extended};
use crate::ttl::{Lapsing, TTL, Ttl};

pub(crate) const TYPE: StageType = StageType {
    name: "running",
    summary: "Adds to each record its key's aggregates so far.",
    keys: &[&[
        required("aggregate", Kind::Aggregates, "{ n = \"count(*)\" }", "The fields to add."),
        fields::KEY,
        TTL,
    ]],
    define: Define::Operator(define),
    inspect: None,
};

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let key = fields::key(settings, input)?;
    let table: Settings = settings.require("aggregate", "{ n = \"count(*)\" }")?;
    let aggregates = Arc::new(Aggregates::compile(Some(&table), input, &key, Packing::ByField)?);
    if aggregates.fields().is_empty() {
        return Err(table.error("the table is empty").with_fix("add `n = \"count(*)\"` or the like"));
    }
    let ttl = Ttl::from_settings(settings)?;
    let schema = extended(input, aggregates.fields());
    let arrangement = Arrangement::new(input, aggregates.fields(), &schema);

    let (own_key, own_aggregates) = (key.clone(), aggregates.clone());
    let mut definition = OperatorDefinition::new(schema, move || Running {
        key: own_key.clone(),
        aggregates: own_aggregates.clone(),
        ttl,
        arrangement: arrangement.clone(),
        results: Results::new(own_aggregates.clone()),
    });
    definition.layout =
        StateLayout { parts: aggregates.parts(), can_grow: true, ..StateLayout::keyed(input, &key) };
    definition.key = Some(key);
    definition.needs_order = true;
    definition.waits_for_time = ttl.sets_timers();
    definition.overwrites = Some(aggregates.fields().iter().map(|field| field.name.clone()).collect());
    definition.reads_clock = aggregates.reads_clock();
    if aggregates.results_swell() {
        definition.batch_records = SWELLING_BATCH_RECORDS;
    }
    Ok(definition)
}

type State = Lapsing<OwnedTotals>;

struct Running {
    key: Vec<usize>,
    aggregates: Arc<Aggregates>,
    ttl: Ttl,
    arrangement: Arrangement,
    results: Results,
}

/// Consecutive records that have been added to their keys' totals, and may yet be taken back: an expression
/// around the aggregates runs on whole columns, so only afterwards is it known to have failed.
#[derive(Default)]
struct Attempt {
    added: Vec<u32>,
    /// The positions of added records, each with its key's state before it. Empty if no expression can fail.
    before: Vec<(usize, State)>,
    /// Sketches are too large to copy for every record, so these keys were copied only for their first.
    copied_keys: HashSet<Vec<u8>>,
    overflowed: Vec<(usize, String)>,
    /// The first row that was not looked at.
    next_row: usize,
}

impl Operator for Running {
    type State = State;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, State>) {
        let mut failures = Failures::default();
        let aggregates = self.aggregates.clone();
        let arguments = Arguments::new(&aggregates, batch, Order::Arrival, &mut failures);
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        let (mut row, mut stride) = (0, batch.len());
        while row < batch.len() {
            let rows = (row..batch.len().min(row + stride)).filter(|row| !failures.contains(*row));
            let mut attempt = Attempt { next_row: batch.len().min(row + stride), ..Attempt::default() };
            self.add(rows, batch.marks(), &keys, &arguments, context.state, &mut attempt);
            let mut failed = Failures::default();
            let mut computed = aggregates.compute(&self.results.finish(), attempt.added.len(), &mut failed);
            if failed.is_batch_too_large() {
                stride = attempt.added.len() / 2;
                attempt.take_back(0, &keys, context.state);
                continue;
            }
            // The stride shrinks after a failure and doubles after a success, which bounds the work redone.
            stride = batch.len().min(2 * stride);
            if let Some((position, reason)) = failed.iter().next() {
                failures.add(attempt.take_back(position, &keys, context.state), reason);
                if aggregates.has_sketches() {
                    self.add_again(&attempt.added, batch.marks(), &keys, &arguments, context.state);
                }
                computed = computed.iter().map(|column| column.slice(0, position)).collect();
                stride = attempt.next_row - row;
            }
            attempt.overflowed.into_iter().for_each(|(row, reason)| failures.add(row, reason));
            let kept = match attempt.added.len() == batch.len() {
                true => batch.clone(),
                false => batch.take(attempt.added),
            };
            context.output.emit(kept.with_columns(self.arrangement.columns(&kept.columns, &computed)));
            row = attempt.next_row;
        }
        context.output.reject_failures(batch, &failures);
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, State>, _output: &mut Output) {
        self.ttl.on_timer(time, entry);
    }
}

impl Running {
    /// Adds `rows` and gathers their results, until those fill a batch.
    fn add(
        &mut self,
        rows: impl Iterator<Item = usize>,
        marks: &[i64],
        keys: &Keys,
        arguments: &Arguments<'_>,
        state: &mut KeyedState<State>,
        attempt: &mut Attempt,
    ) {
        let (shape, can_fail) = (self.aggregates.shape(), self.aggregates.results_can_fail());
        for row in rows {
            let mut entry = state.entry_at(keys, row);
            if let Some(totals) = entry.value_mut() {
                totals.grow(shape);
            }
            if arguments.can_overflow()
                && let Some(totals) = self.ttl.current(&entry, marks[row])
                && let Err(reason) = arguments.check_alone(row, totals.view())
            {
                attempt.overflowed.push((row, reason));
                continue;
            }
            if can_fail
                && (!self.aggregates.has_sketches() || attempt.copied_keys.insert(entry.key().to_vec()))
            {
                attempt.before.push((attempt.added.len(), entry.clone()));
            }
            attempt.added.push(row as u32);
            let totals = self.ttl.renew(&mut entry, marks[row], || OwnedTotals::empty(shape));
            arguments.add(row, totals.view_mut());
            self.results.push(totals.view());
            if self.results.is_full() {
                attempt.next_row = row + 1;
                return;
            }
        }
    }

    /// For records whose results are known, and that were taken back along with a later one.
    fn add_again(
        &self,
        rows: &[u32],
        marks: &[i64],
        keys: &Keys,
        arguments: &Arguments<'_>,
        state: &mut KeyedState<State>,
    ) {
        for row in rows.iter().map(|row| *row as usize) {
            let (mut entry, shape) = (state.entry_at(keys, row), self.aggregates.shape());
            arguments
                .add(row, self.ttl.renew(&mut entry, marks[row], || OwnedTotals::empty(shape)).view_mut());
        }
    }
}

impl Attempt {
    /// Undoes everything from the added record at `position` on, and gives that record's row. With sketches it
    /// undoes the earlier records too, though they stay listed.
    fn take_back(&mut self, position: usize, keys: &Keys, state: &mut KeyedState<State>) -> usize {
        let failed_row = self.added[position] as usize;
        let undone = if self.copied_keys.is_empty() { position } else { 0 };
        for (at, before) in self.before.drain(undone..).rev() {
            let mut entry = state.entry(keys.get(self.added[at] as usize));
            if before.is_new() { entry.remove() } else { *entry = before }
        }
        self.added.truncate(position);
        self.overflowed.retain(|(row, _)| *row < failed_row);
        self.next_row = failed_row + 1;
        failed_row
    }
}
