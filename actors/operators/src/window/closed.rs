//! Windows that have closed, gathered into batches of results.

use std::sync::Arc;

use garua_expr::Failures;
use garua_record::{Batch, Column, FieldType, Schema};
use garua_stage::{KeyColumns, Output};

use super::{Span, Summary};
use crate::aggregate::{Aggregates, Results, Totals};
use crate::bisecting::{SWELLING_BATCH_RECORDS, bisect};

pub(super) struct ClosedWindows {
    schema: Schema,
    keys: KeyColumns,
    starts: Vec<i64>,
    ends: Vec<i64>,
    times: Vec<i64>,
    /// The positions of the corrections among the results, and their read marks.
    corrections: Vec<(usize, i64)>,
    results: Results,
    aggregates: Arc<Aggregates>,
    /// A batch may be full sooner.
    max_rows: usize,
}

impl ClosedWindows {
    pub(super) fn new(summary: &Summary) -> Self {
        let key_fields = &summary.schema.fields()[..summary.key.len()];
        Self {
            schema: summary.schema.clone(),
            keys: KeyColumns::new(key_fields.iter().map(|field| field.kind)),
            starts: Vec::new(),
            ends: Vec::new(),
            times: Vec::new(),
            corrections: Vec::new(),
            results: Results::new(summary.aggregates.clone()),
            aggregates: summary.aggregates.clone(),
            max_rows: if summary.aggregates.results_swell() { SWELLING_BATCH_RECORDS } else { usize::MAX },
        }
    }

    /// Its batches have the totals themselves, for another instance to merge.
    pub(super) fn of_totals(summary: &Summary) -> Self {
        let results = Results::of_totals(summary.aggregates.clone());
        Self { results, max_rows: usize::MAX, ..Self::new(summary) }
    }

    /// Adds a result whose event time is `time`, and emits the batch if that fills it.
    #[inline]
    pub(super) fn push(
        &mut self,
        key: &[u8],
        span: Span,
        time: i64,
        totals: Totals<'_>,
        output: &mut Output,
    ) {
        self.keys.push(key);
        self.starts.push(span.start);
        self.ends.push(span.end);
        self.times.push(time);
        self.results.push(totals);
        self.results.count_text(key.len());
        if self.results.is_full() || self.times.len() >= self.max_rows {
            self.emit(output);
        }
    }

    /// Adds a window's result once more. Its read mark tells later stages that it is late.
    pub(super) fn push_correction(
        &mut self,
        key: &[u8],
        span: Span,
        mark: i64,
        totals: Totals<'_>,
        output: &mut Output,
    ) {
        self.corrections.push((self.times.len(), mark));
        self.push(key, span, span.end - 1, totals, output);
    }

    /// A result that cannot be computed is rejected in place of its records, which are long gone.
    pub(super) fn emit(&mut self, output: &mut Output) {
        if self.times.is_empty() {
            return;
        }
        let mut columns = self.keys.finish();
        let bound = match self.schema.fields()[columns.len()].kind {
            FieldType::Int => Column::Int,
            _ => Column::Timestamp,
        };
        columns.extend([&mut self.starts, &mut self.ends].map(|bounds| bound(renew(bounds).into())));
        let first_call = columns.len();
        columns.extend(self.results.finish());
        let mut gathered = Batch::new(columns, renew(&mut self.times));
        if !self.corrections.is_empty() {
            let mut marks = gathered.times.to_vec();
            self.corrections.drain(..).for_each(|(row, mark)| marks[row] = mark);
            gathered.read_marks = Some(marks.into());
        }
        match self.results.are_totals() {
            true => output.emit(gathered),
            false => self.compute(&gathered, first_call, output),
        }
    }

    /// `gathered` has the keys, the bounds, and from `first_call` on the result of each call.
    fn compute(&self, gathered: &Batch, first_call: usize, output: &mut Output) {
        let (leading, calls) = gathered.columns.split_at(first_call);
        let mut failures = Failures::default();
        let computed = self.aggregates.compute(calls, gathered.len(), &mut failures);
        if failures.is_batch_too_large() {
            drop(computed);
            return bisect(gathered).iter().for_each(|half| self.compute(half, first_call, output));
        }
        let batch = gathered.with_columns(leading.iter().cloned().chain(computed).collect());
        for (row, reason) in failures.iter() {
            output.rejects.push(Output::rejection(&self.schema, &batch, row, reason));
        }
        output.emit(if failures.is_empty() { batch } else { batch.take(failures.survivors(batch.len())) });
    }
}

/// Takes the values, and leaves room for as many.
fn renew(values: &mut Vec<i64>) -> Vec<i64> {
    std::mem::replace(values, Vec::with_capacity(values.len()))
}
