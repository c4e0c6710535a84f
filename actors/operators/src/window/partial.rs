//! Time windows in two halves. The first gives each window's totals for some of the records, in one piece or
//! several, and the second merges those.

use garua_record::{Batch, Column, Field, Schema};
use garua_stage::{Context, Entry, Keys, Operator, OperatorDefinition, Output, StateLayout};

use super::closed::ClosedWindows;
use super::grid::Grid;
use super::open::{Lifecycle, OpenWindows};
use super::timed::TimeWindows;
use super::{BOUNDS, Span, Summary};
use crate::aggregate::{OwnedTotals, Totals};

/// `layout` is that of the whole.
pub(super) fn halves(summary: &Summary, grid: &Grid, layout: &StateLayout) -> [OperatorDefinition; 2] {
    let (own_summary, own_grid) = (summary.clone(), grid.clone());
    let mut first = OperatorDefinition::new(schema_of_totals(summary), move || {
        TimeWindows::new(&own_summary, own_grid.clone(), ClosedWindows::of_totals(&own_summary))
    });
    let own_grid = grid.clone();
    first.round_watermark = Some(Box::new(move |watermark| own_grid.last_end(watermark)));
    first.key = Some(summary.key.clone());

    let own_summary = summary.clone();
    let mut second = OperatorDefinition::new(summary.schema.clone(), move || Merger::new(&own_summary));
    (second.key, second.layout) = (Some((0..summary.key.len()).collect()), layout.clone());

    [first, second].map(|mut half| {
        (half.waits_for_time, half.overwrites) = (true, None);
        half.reads_clock = summary.aggregates.reads_clock();
        half
    })
}

/// The key fields, the bounds, the totals.
fn schema_of_totals(summary: &Summary) -> Schema {
    let leading = &summary.schema.fields()[..summary.key.len() + BOUNDS.len()];
    let mut prefix = "$".to_owned();
    while leading.iter().any(|field| field.name.starts_with(&prefix)) {
        prefix.push('$');
    }
    let kinds = summary.aggregates.shape().kinds().enumerate();
    let totals = kinds.map(|(position, kind)| Field::new(format!("{prefix}{position}"), kind));
    Schema::new(leading.iter().cloned().chain(totals))
}

struct Merger {
    summary: Summary,
    lifecycle: Lifecycle,
    arrived: OwnedTotals,
}

impl Merger {
    fn new(summary: &Summary) -> Self {
        let lifecycle = Lifecycle::new(summary, ClosedWindows::new(summary));
        Self { summary: summary.clone(), arrived: OwnedTotals::empty(lifecycle.shape), lifecycle }
    }

    fn admit(&self, span: Span, totals: Totals<'_>, windows: &mut OpenWindows) -> Result<(), String> {
        windows.make_room(totals.sketch_bytes())?;
        match windows.find(span, self.lifecycle.shape) {
            Some(open) => self.summary.aggregates.check_merge([open, totals]),
            _ if windows.len() >= self.lifecycle.max_open => Err(self.lifecycle.too_many_open()),
            _ => Ok(()),
        }
    }
}

impl Operator for Merger {
    type State = OpenWindows;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, OpenWindows>) {
        let (key, rest) = batch.columns.split_at(self.summary.key.len());
        let [Column::Timestamp(starts), Column::Timestamp(ends), totals @ ..] = rest else {
            unreachable!("its input has the schema of totals");
        };
        let keys = Keys::new(key, batch.len());
        for row in 0..batch.len() {
            let span = Span { start: starts.value(row), end: ends.value(row) };
            if span.end <= context.watermark {
                context.output.reject_late(batch, row, context.watermark);
                continue;
            }
            if let Err(reason) = self.summary.aggregates.read_totals(totals, row, &mut self.arrived) {
                context.output.reject(batch, row, reason);
                continue;
            }
            let mut entry = context.state.entry_fetching(&keys, row, OpenWindows::fetch);
            if let Err(reason) = self.admit(span, self.arrived.view(), &mut entry) {
                context.output.reject(batch, row, reason);
                continue;
            }
            self.lifecycle.prepare(&mut entry);
            self.summary.aggregates.merge(entry.open(span, self.lifecycle.shape), self.arrived.view());
            entry.wake_at(span.end);
        }
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, OpenWindows>, output: &mut Output) {
        self.lifecycle.close(time, entry, output);
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.lifecycle.closed.emit(output);
    }
}
