//! Windows that last until a key has been quiet for a gap.

use garua_expr::Failures;
use garua_record::Batch;
use garua_record::time::RANGE;
use garua_stage::{Context, Entry, Keys, Operator, Output};

use super::closed::ClosedWindows;
use super::open::{Lifecycle, OpenWindows};
use super::{OUT_OF_RANGE, Span, Summary};
use crate::aggregate::{Aggregates, Arguments, Order, Totals};
use crate::bisecting::process_bisected;

pub(super) struct Sessions {
    summary: Summary,
    gap: i64,
    lifecycle: Lifecycle,
}

impl Sessions {
    pub(super) fn new(summary: &Summary, gap: i64) -> Self {
        Self {
            summary: summary.clone(),
            gap,
            lifecycle: Lifecycle::new(summary, ClosedWindows::new(summary)),
        }
    }
}

impl Operator for Sessions {
    type State = OpenWindows;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, OpenWindows>) {
        let Self { summary: Summary { key, aggregates, .. }, gap, lifecycle } = self;
        let mut failures = Failures::default();
        let arguments = Arguments::new(aggregates, batch, Order::EventTime, &mut failures);
        if failures.is_batch_too_large() {
            return process_bisected(self, batch, context);
        }
        let keys = Keys::of_fields(&batch.columns, key, batch.len());
        context.output.reject_failures(batch, &failures);

        for (row, (&time, &mark)) in batch.times.iter().zip(batch.marks()).enumerate() {
            let (own, mark) =
                (Span { start: time, end: time.saturating_add(*gap) }, mark.max(context.watermark));
            if failures.contains(row) {
                continue;
            } else if time < mark {
                context.output.reject_late(batch, row, mark);
            } else if !RANGE.contains(&own.end) {
                context.output.reject(batch, row, OUT_OF_RANGE);
            } else {
                let mut entry = context.state.entry_fetching(&keys, row, OpenWindows::fetch);
                lifecycle.prepare(&mut entry);
                match join(row, own, &mut entry, &arguments, aggregates, lifecycle) {
                    Ok(end) => entry.wake_at(end),
                    Err(reason) => context.output.reject(batch, row, reason),
                }
            }
        }
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, OpenWindows>, output: &mut Output) {
        self.lifecycle.close(time, entry, output);
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.lifecycle.closed.emit(output);
    }
}

/// Adds a record that alone would make the session `own`, and gives the end of the session that it joins.
/// Every session is at least as long as `own`, so at most two overlap it: one that holds the record's time,
/// and one that starts after it.
fn join(
    row: usize,
    own: Span,
    sessions: &mut OpenWindows,
    arguments: &Arguments<'_>,
    aggregates: &Aggregates,
    lifecycle: &Lifecycle,
) -> Result<i64, String> {
    let shape = lifecycle.shape;
    sessions.make_room(aggregates.sketch_growth())?;
    let overlaps = |(span, _): &(Span, Totals<'_>)| span.end > own.start;
    let (holding, following) = match sessions.last_before(own.end, shape).filter(overlaps) {
        Some(last) if last.0.start > own.start => {
            (sessions.last_before(last.0.start, shape).filter(overlaps), Some(last))
        }
        last => (last, None),
    };
    match (holding, following) {
        (Some((_, first)), Some((_, second))) => arguments.check(row, &[first, second])?,
        (Some((_, only)), None) | (None, Some((_, only))) if arguments.can_overflow() => {
            arguments.check(row, &[only])?;
        }
        (None, None) if sessions.len() >= lifecycle.max_open => return Err(lifecycle.too_many_open()),
        _ => {}
    }
    let joined = Span {
        start: holding.map_or(own.start, |(span, _)| span.start),
        end: following.or(holding).map_or(own.end, |(span, _)| span.end.max(own.end)),
    };
    if let Some((start, totals)) = following.map(|(span, totals)| (span.start, totals.to_owned())) {
        sessions.remove(start, shape);
        aggregates.merge(sessions.open(joined, shape), totals.view());
    }
    arguments.add(row, sessions.open(joined, shape));
    Ok(joined.end)
}
