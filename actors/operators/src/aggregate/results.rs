//! Turning totals into the columns of a stage's aggregates.

use std::sync::Arc;

use garua_expr::Failures;
use garua_record::limits::{BATCH_RECORDS, MAX_COLUMN_BYTES};
use garua_record::{Column, ColumnBuilder};

use super::{Aggregates, Totals};

/// Results are full at this much text, which leaves room for one more and for expressions that lengthen it.
const FULL_TEXT_BYTES: usize = MAX_COLUMN_BYTES / 16;

pub(crate) struct Results {
    aggregates: Arc<Aggregates>,
    /// One for each call.
    builders: Vec<ColumnBuilder>,
    rows: usize,
    text_bytes: usize,
}

impl Results {
    pub(crate) fn new(aggregates: Arc<Aggregates>) -> Self {
        let builders = aggregates.calls.iter().map(|call| ColumnBuilder::new(call.result, 0)).collect();
        Self { aggregates, builders, rows: 0, text_bytes: 0 }
    }

    #[inline]
    pub(crate) fn push(&mut self, totals: Totals<'_>) {
        for (call, builder) in self.aggregates.calls.iter().zip(&mut self.builders) {
            builder.push(call.fold.result(totals.after(call.offset), call.result));
        }
        self.rows += 1;
        self.text_bytes += totals.texts.iter().map(String::len).sum::<usize>();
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

    /// Takes a column for each field, and starts anew.
    pub(crate) fn finish(&mut self, failures: &mut Failures) -> Vec<Column> {
        let rows = std::mem::take(&mut self.rows);
        self.text_bytes = 0;
        let mut calls = self.aggregates.calls.iter().zip(&mut self.builders).peekable();
        let mut columns = Vec::with_capacity(self.aggregates.fields.len());
        for (position, field) in self.aggregates.fields.iter().enumerate() {
            let own = std::iter::from_fn(|| calls.next_if(|(call, _)| call.field == position));
            let results: Vec<Column> = own.map(|(_, builder)| builder.finish()).collect();
            columns.push(field.evaluate(&results, rows, failures));
        }
        columns
    }
}
