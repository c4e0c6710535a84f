//! A join's results, gathered into batches.

use std::iter::repeat;

use garua_expr::{Expr, Failures};
use garua_record::{Batch, Row, Rows, Schema, Value};
use garua_stage::Output;

use super::Terms;
use crate::Tumbling;
use crate::bisecting::bisect;
use crate::computed::failure_of;

pub(super) struct Pairs {
    rows: Rows,
    schema: Schema,
    left_fields: usize,
    windows: Option<Tumbling>,
    bounds: [bool; 2],
}

impl Pairs {
    pub(super) fn new(terms: &Terms) -> Self {
        Self {
            rows: Rows::new(&terms.schema),
            schema: terms.schema.clone(),
            left_fields: terms.marker - terms.key.len(),
            windows: terms.windows.clone(),
            bounds: terms.bounds,
        }
    }

    /// `own` is from `side`, and `partner` from the other.
    pub(super) fn push(&mut self, time: i64, key: &Row, side: usize, own: &Row, partner: Option<&Row>) {
        let span = self.windows.as_mut().and_then(|windows| windows.window_of(time));
        let bounds = span.into_iter().flat_map(|span| [span.start, span.end]).zip(self.bounds);
        let bounds = bounds.filter_map(|(bound, is_added)| is_added.then_some(Value::Timestamp(bound)));
        let (left, right) = if side == 0 { (Some(own), partner) } else { (partner, Some(own)) };
        let left = left.into_iter().flat_map(Row::values).chain(repeat(Value::Null)).take(self.left_fields);
        self.rows.push(
            time,
            key.values().chain(bounds).chain(left).chain(right.into_iter().flat_map(Row::values)),
        );
    }

    pub(super) fn is_full(&self) -> bool {
        self.rows.is_full()
    }

    /// Emits those that meet the condition, and says for each whether it did.
    pub(super) fn emit(&mut self, condition: Option<&Expr>, output: &mut Output) -> Vec<bool> {
        let batch = self.rows.finish();
        if let Some(condition) = condition.filter(|_| !batch.is_empty()) {
            return self.sift(&batch, condition, output);
        }
        let all = vec![true; batch.len()];
        output.emit(batch);
        all
    }

    /// A pair for which the condition fails is rejected in place of its records, which may have other partners.
    fn sift(&self, batch: &Batch, condition: &Expr, output: &mut Output) -> Vec<bool> {
        let mut failures = Failures::default();
        let results = condition.evaluate(&batch.columns, batch.len(), &mut failures);
        if failures.is_batch_too_large() {
            return bisect(batch).iter().flat_map(|half| self.sift(half, condition, output)).collect();
        }
        for (row, reason) in failures.iter() {
            output.rejects.push(Output::rejection(&self.schema, batch, row, failure_of("on", reason)));
        }
        let passes = Vec::from_iter(
            (0..batch.len()).map(|row| !failures.contains(row) && results.value(row) == Value::Bool(true)),
        );
        output.emit(batch.filter(&passes.clone().into()));
        passes
    }
}
