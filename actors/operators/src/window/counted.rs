//! Windows of a fixed number of a key's records.

use garua_expr::Failures;
use garua_record::Batch;
use garua_stage::{Context, END_OF_TIME, Entry, Keys, Operator, Output};
use serde::{Deserialize, Serialize};

use super::closed::ClosedWindows;
use super::{Span, Summary};
use crate::aggregate::{Arguments, Order, OwnedTotals};
use crate::bisecting::process_bisected;

pub(super) struct CountWindows {
    summary: Summary,
    count: i64,
    closed: ClosedWindows,
}

/// A key keeps this between windows too, since their numbering goes on.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct CountWindow {
    /// How many of the key's records went into earlier windows.
    start: i64,
    records: i64,
    greatest_mark: i64,
    totals: OwnedTotals,
}

impl CountWindows {
    pub(super) fn new(summary: &Summary, count: i64) -> Self {
        Self { summary: summary.clone(), count, closed: ClosedWindows::new(summary) }
    }
}

impl Operator for CountWindows {
    type State = CountWindow;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, CountWindow>) {
        let Summary { key, aggregates, .. } = &self.summary;
        let mut failures = Failures::default();
        let arguments = Arguments::new(aggregates, batch, Order::Arrival, &mut failures);
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let keys = Keys::of_fields(&batch.columns, key, batch.len());
        for (row, &mark) in batch.marks().iter().enumerate() {
            if failures.contains(row) {
                continue;
            }
            let mut entry = context.state.entry_at(&keys, row);
            if entry.start == 0 && entry.records == 0 {
                entry.totals = OwnedTotals::empty(aggregates.shape());
                entry.wake_at(END_OF_TIME);
            } else if arguments.can_overflow()
                && let Err(reason) = arguments.check_alone(row, entry.totals.view())
            {
                failures.add(row, reason);
                continue;
            }
            let window = &mut *entry;
            arguments.add(row, window.totals.view_mut());
            window.greatest_mark = if window.records == 0 { mark } else { window.greatest_mark.max(mark) };
            window.records += 1;
            if window.records == self.count {
                close(&mut entry, self.count, &mut self.closed, context.output);
            }
        }
        context.output.reject_failures(batch, &failures);
        self.closed.emit(context.output);
    }

    fn on_timer(&mut self, _time: i64, mut entry: Entry<'_, CountWindow>, output: &mut Output) {
        if entry.records > 0 {
            // The stages that follow have seen this watermark, and would find an older result late.
            entry.greatest_mark = entry.greatest_mark.max(output.watermark);
            close(&mut entry, self.count, &mut self.closed, output);
        }
        entry.remove();
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.closed.emit(output);
    }
}

fn close(entry: &mut Entry<'_, CountWindow>, count: i64, closed: &mut ClosedWindows, output: &mut Output) {
    let span = Span { start: entry.start, end: entry.start.saturating_add(count) };
    closed.push(entry.key(), span, entry.greatest_mark, entry.totals.view(), output);
    entry.start = span.end;
    entry.records = 0;
    entry.totals.clear();
}
