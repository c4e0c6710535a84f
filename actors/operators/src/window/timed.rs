//! Tumbling and sliding windows.

use garua_expr::Failures;
use garua_record::Batch;
use garua_stage::{Context, Entry, Keys, Operator, Output};

use super::closed::ClosedWindows;
use super::grid::{Grid, Locator};
use super::open::{Lifecycle, OpenWindows};
use super::{OUT_OF_RANGE, Span, Summary};
use crate::aggregate::{Arguments, Order};
use crate::bisecting::process_bisected;

pub(super) struct TimeWindows {
    summary: Summary,
    locator: Locator,
    lifecycle: Lifecycle,
}

impl TimeWindows {
    pub(super) fn new(summary: &Summary, grid: Grid, closed: ClosedWindows) -> Self {
        Self {
            summary: summary.clone(),
            locator: Locator::new(grid),
            lifecycle: Lifecycle::new(summary, closed),
        }
    }
}

impl Operator for TimeWindows {
    type State = OpenWindows;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, OpenWindows>) {
        let Self { summary, locator, lifecycle } = self;
        let mut failures = Failures::default();
        let arguments = Arguments::new(&summary.aggregates, batch, Order::EventTime, &mut failures);
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let keys = Keys::of_fields(&batch.columns, &summary.key, batch.len());
        let (shape, watermark, any_failed) = (lifecycle.shape, context.watermark, !failures.is_empty());
        context.output.reject_failures(batch, &failures);

        for (row, (&time, &mark)) in batch.times.iter().zip(batch.marks()).enumerate() {
            if any_failed && failures.contains(row) {
                continue;
            }
            let Some(mut spans) = locator.windows_of(time) else {
                context.output.reject(batch, row, OUT_OF_RANGE);
                continue;
            };
            let Some(last) = spans.last() else { continue };
            let mark = mark.max(watermark);
            if last.end <= mark {
                context.output.reject_late(batch, row, mark);
                continue;
            }
            if spans[0].end <= mark {
                spans = &spans[spans.partition_point(|span| span.end <= mark)..];
            }

            let mut entry = context.state.entry_fetching(&keys, row, OpenWindows::fetch);
            let windows = &mut *entry;
            if (arguments.can_overflow() || windows.len() + spans.len() > lifecycle.max_open)
                && let Err(reason) = admit(row, spans, windows, &arguments, lifecycle)
                    .and_then(|()| windows.make_room(spans.len() * summary.aggregates.sketch_growth()))
            {
                context.output.reject(batch, row, reason);
                if windows.is_empty() {
                    entry.remove();
                }
                continue;
            }
            lifecycle.prepare(windows);
            for span in spans {
                arguments.add(row, windows.open(*span, shape));
            }
            entry.wake_at(spans[0].end);
        }
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, OpenWindows>, output: &mut Output) {
        self.lifecycle.close(time, entry, output);
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.lifecycle.closed.emit(output);
    }
}

/// A record joins all of its windows or none.
#[inline(never)]
fn admit(
    row: usize,
    spans: &[Span],
    windows: &OpenWindows,
    arguments: &Arguments<'_>,
    lifecycle: &Lifecycle,
) -> Result<(), String> {
    let mut open = windows.len();
    for span in spans {
        match windows.find(*span, lifecycle.shape) {
            Some(totals) => arguments.check(row, &[totals])?,
            None => open += 1,
        }
    }
    if open > lifecycle.max_open { Err(lifecycle.too_many_open()) } else { Ok(()) }
}
