//! Retrying a batch whose computed text does not fit a column.

use garua_record::Batch;
use garua_stage::{Context, Operator};

/// The batch size of a stage whose expressions swell. All of a batch's results are in memory at once.
pub(crate) const SWELLING_BATCH_RECORDS: usize = 128;

pub(crate) fn bisect(batch: &Batch) -> [Batch; 2] {
    let middle = batch.len() / 2;
    [batch.slice(0, middle), batch.slice(middle, batch.len() - middle)]
}

/// An operator calls this in place of going on, before it has changed any state or emitted anything.
#[cold]
pub(crate) fn process_bisected<O: Operator>(
    operator: &mut O,
    batch: &Batch,
    context: &mut Context<'_, O::State>,
) {
    bisect(batch).iter().for_each(|half| operator.process(half, context));
}
