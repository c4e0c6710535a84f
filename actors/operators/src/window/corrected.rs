//! Time windows that emit on time, and again for late records.
//!
//! A late record does not go straight into its window's totals, since the watermark may not have closed that yet. It
//! waits in totals of its own until the watermark has passed its read mark. So each result covers the same records
//! however they are delivered, and a backlog that arrives while the watermark stands gives one correction.

use std::collections::BTreeMap;

use garua_expr::Failures;
use garua_record::time::format_rfc3339;
use garua_record::{Batch, Reject};
use garua_stage::{Context, Entry, Keys, Operator, Output};
use serde::{Deserialize, Serialize};

use super::closed::ClosedWindows;
use super::grid::{Grid, Locator};
use super::open::{Lifecycle, OpenWindows};
use super::{OUT_OF_RANGE, Span, Summary};
use crate::aggregate::{Arguments, Order, OwnedTotals, Room};
use crate::bisecting::process_bisected;

pub(super) struct CorrectedWindows {
    summary: Summary,
    locator: Locator,
    lifecycle: Lifecycle,
    /// How long after its end a window takes late records.
    grace: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Windows {
    open: OpenWindows,
    emitted: OpenWindows,
    /// By read mark, and then by the window's start and end.
    late: BTreeMap<(i64, i64, i64), OwnedTotals>,
    #[serde(skip)]
    room: Room,
}

impl Windows {
    fn len(&self) -> usize {
        self.open.len() + self.emitted.len() + self.late.len()
    }
}

impl CorrectedWindows {
    pub(super) fn new(summary: &Summary, grid: Grid, grace: i64) -> Self {
        let lifecycle = Lifecycle::new(summary, ClosedWindows::new(summary));
        Self { summary: summary.clone(), locator: Locator::new(grid), lifecycle, grace }
    }

    /// Waits for the next thing that is due, or forgets a key that has none.
    fn wait(&self, mut entry: Entry<'_, Windows>) {
        let end = |windows: &OpenWindows| windows.earliest(self.lifecycle.shape).map(|(span, _)| span.end);
        let correction = entry.late.keys().next().map(|(mark, ..)| mark + 1);
        let expiry = end(&entry.emitted).map(|end| end + self.grace);
        match [end(&entry.open), correction, expiry].into_iter().flatten().min() {
            Some(time) => entry.wake_at(time),
            None => entry.remove(),
        }
    }
}

impl Operator for CorrectedWindows {
    type State = Windows;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Windows>) {
        let aggregates = self.summary.aggregates.clone();
        let mut failures = Failures::default();
        let arguments = Arguments::new(&aggregates, batch, Order::EventTime, &mut failures);
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let keys = Keys::of_fields(&batch.columns, &self.summary.key, batch.len());
        context.output.reject_failures(batch, &failures);

        for row in (0..batch.len()).filter(|row| !failures.contains(*row)) {
            let Some(all) = self.locator.windows_of(batch.times[row]) else {
                context.output.reject(batch, row, OUT_OF_RANGE);
                continue;
            };
            let mark = batch.marks()[row].max(context.watermark);
            let spans = &all[all.partition_point(|span| span.end + self.grace <= mark)..];
            if !spans.is_empty() {
                let mut entry = context.state.entry_at(&keys, row);
                let growth = spans.len() * aggregates.sketch_growth();
                match admit(row, mark, spans, growth, &mut entry, &arguments, &self.lifecycle) {
                    Ok(()) => add(row, mark, spans, &mut entry, &arguments, &self.lifecycle),
                    Err(reason) => context.output.reject(batch, row, reason),
                }
                self.wait(entry);
            } else if !all.is_empty() {
                context.output.reject_late(batch, row, mark);
            }
        }
    }

    fn on_timer(&mut self, time: i64, mut entry: Entry<'_, Windows>, output: &mut Output) {
        let (aggregates, Lifecycle { shape, closed, .. }) = (&self.summary.aggregates, &mut self.lifecycle);
        let (key, shape) = (entry.key().to_vec(), *shape);
        let Windows { open, emitted, late, .. } = &mut *entry;
        while let Some((span, totals)) = open.earliest(shape).filter(|(span, _)| span.end <= time) {
            closed.push(&key, span, span.end - 1, totals, output);
            aggregates.merge(emitted.open(span, shape), totals);
            open.remove_earliest(shape);
        }
        while let Some(first) = late.first_entry().filter(|first| first.key().0 < time) {
            let ((mark, start, end), totals) = first.remove_entry();
            let span = Span { start, end };
            if let Some(before) = emitted.find(span, shape)
                && let Err(reason) = aggregates.check_merge([before, totals.view()])
            {
                let origin = format!("a result for {}", format_rfc3339(end - 1));
                output.rejects.push(Reject::new(
                    &[],
                    origin,
                    format!("late records were left out: {reason}"),
                ));
                continue;
            }
            aggregates.merge(emitted.open(span, shape), totals.view());
            if let Some(corrected) = emitted.find(span, shape) {
                closed.push_correction(&key, span, mark, corrected, output);
            }
        }
        while emitted.earliest(shape).is_some_and(|(span, _)| span.end + self.grace <= time) {
            emitted.remove_earliest(shape);
        }
        self.wait(entry);
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.lifecycle.closed.emit(output);
    }
}

/// A record joins all of `spans` or none. It adds at most `growth` bytes to their sketches.
fn admit(
    row: usize,
    mark: i64,
    spans: &[Span],
    growth: usize,
    windows: &mut Windows,
    arguments: &Arguments<'_>,
    lifecycle: &Lifecycle,
) -> Result<(), String> {
    let mut count = windows.len();
    let Windows { open, emitted, late, room } = windows;
    if arguments.can_overflow() || count + spans.len() > lifecycle.max_open {
        for span in spans {
            let totals = match span.end > mark {
                true => open.find(*span, lifecycle.shape),
                false => late.get(&(mark, span.start, span.end)).map(OwnedTotals::view),
            };
            match totals {
                Some(totals) => arguments.check(row, &[totals])?,
                None => count += 1,
            }
        }
    }
    if count > lifecycle.max_open {
        return Err(lifecycle.too_many_open());
    }
    let of_late = || late.values().map(|totals| totals.view().sketch_bytes()).sum::<usize>();
    room.take(growth, || open.sketch_bytes() + emitted.sketch_bytes() + of_late())
}

fn add(
    row: usize,
    mark: i64,
    spans: &[Span],
    windows: &mut Windows,
    arguments: &Arguments<'_>,
    lifecycle: &Lifecycle,
) {
    let shape = lifecycle.shape;
    for span in spans {
        let totals = match span.end > mark {
            true => windows.open.open(*span, shape),
            false => windows
                .late
                .entry((mark, span.start, span.end))
                .or_insert_with(|| OwnedTotals::empty(shape))
                .view_mut(),
        };
        arguments.add(row, totals);
    }
}
