//! Turning totals into the columns of a stage's aggregates.

use std::sync::Arc;

use garua_expr::Failures;
use garua_record::limits::{BATCH_RECORDS, MAX_COLUMN_BYTES};
use garua_record::{Column, ColumnBuilder};

use super::{Aggregates, Totals, json_numbers};

/// Results are full at this much text, which leaves room for one more and for expressions that lengthen it.
const FULL_TEXT_BYTES: usize = MAX_COLUMN_BYTES / 16;

pub(crate) struct Results {
    aggregates: Arc<Aggregates>,
    /// One for each call; or if it keeps totals as they are, for each of their words and texts.
    builders: Vec<ColumnBuilder>,
    are_totals: bool,
    rows: usize,
    text_bytes: usize,
    scratch: Vec<u8>,
}

impl Results {
    pub(crate) fn new(aggregates: Arc<Aggregates>) -> Self {
        let builders = aggregates.calls.iter().map(|call| ColumnBuilder::new(call.result, 0)).collect();
        Self { aggregates, builders, are_totals: false, rows: 0, text_bytes: 0, scratch: Vec::new() }
    }

    pub(crate) fn of_totals(aggregates: Arc<Aggregates>) -> Self {
        let builders = aggregates.shape.kinds().map(|kind| ColumnBuilder::new(kind, 0)).collect();
        Self { builders, are_totals: true, ..Self::new(aggregates) }
    }

    pub(crate) fn are_totals(&self) -> bool {
        self.are_totals
    }

    #[inline]
    pub(crate) fn push(&mut self, totals: Totals<'_>) {
        self.rows += 1;
        if self.are_totals {
            self.text_bytes += totals.write(&mut self.builders);
            return;
        }
        self.text_bytes += totals.texts.iter().map(|slot| slot.text().len()).sum::<usize>();
        for (call, builder) in self.aggregates.calls.iter().zip(&mut self.builders) {
            if let Some(sketching) = &call.sketching {
                self.text_bytes += sketching.push_result(&totals.texts[call.offset.texts], builder);
                continue;
            }
            match call.fold.result(totals.after(call.offset), call.result) {
                number if call.fold.takes_json_numbers() => {
                    json_numbers::push(number, &mut self.scratch, builder)
                }
                value => builder.push(value),
            }
        }
    }

    /// Counts text that will leave in the same batch.
    #[inline]
    pub(crate) fn count_text(&mut self, bytes: usize) {
        self.text_bytes += bytes;
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.rows >= BATCH_RECORDS || self.text_bytes >= FULL_TEXT_BYTES
    }

    /// Takes a column for each call, and starts anew.
    pub(crate) fn finish(&mut self) -> Vec<Column> {
        (self.rows, self.text_bytes) = (0, 0);
        self.builders.iter_mut().map(ColumnBuilder::finish_one_of_many).collect()
    }
}

impl Aggregates {
    /// A column for each field, from `results`, which has one for each call.
    pub(crate) fn compute(&self, results: &[Column], rows: usize, failures: &mut Failures) -> Vec<Column> {
        let columns = self.fields.iter().zip(&self.uses).map(|(field, uses)| {
            let own: Vec<Column> = uses.iter().map(|call| results[*call].clone()).collect();
            field.evaluate(&own, rows, failures)
        });
        columns.collect()
    }
}
