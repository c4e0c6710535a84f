//! A batch's values for each call, ready to be added row by row.

use arrow_array::{Array, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use garua_expr::Failures;
use garua_record::{Batch, Column};

use super::functions::{Fold, MAX_WORDS};
use super::json_numbers::{self, Number};
use super::{Aggregates, Call, Room, Shape, Sketching, Slot, Totals, TotalsMut};
use crate::computed::failure_of;

const CAST_TO_ORDER: &str = "; to order texts or times, write `CAST(x AS text)` or `CAST(x AS timestamp)`";

/// What `first` and `last` go by.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Arrival,
    EventTime,
}

pub(crate) struct Arguments<'a> {
    aggregates: &'a Aggregates,
    /// One for each call.
    operands: Vec<Operand>,
    /// Empty if all records count as simultaneous.
    times: &'a [i64],
    can_overflow: bool,
}

struct Operand {
    fold: Fold,
    offset: Shape,
    values: Values,
    /// The rows that are not null and pass the filter. `None` is all.
    counted: Option<NullBuffer>,
}

/// A column without its type: texts, or else each value's bits.
#[derive(Default)]
pub(super) struct Values {
    pub(super) bits: ScalarBuffer<u64>,
    texts: Option<StringArray>,
    /// In place of either, for the folds that take them.
    json_numbers: Vec<Option<Number>>,
    /// In place of all those, for a sketch.
    sketched: Option<Box<(Sketching, Column)>>,
}

impl<'a> Arguments<'a> {
    /// Rows that end up in `failures` must not be added.
    pub(crate) fn new(
        aggregates: &'a Aggregates,
        batch: &'a Batch,
        order: Order,
        failures: &mut Failures,
    ) -> Self {
        let operand = |call: &Call| Operand::new(call, &aggregates.fields[call.field].name, batch, failures);
        let operands: Vec<Operand> = aggregates.calls.iter().map(operand).collect();
        let can_overflow = aggregates.has_sketches()
            || operands.iter().any(|operand| operand.fold.can_overflow(&operand.values));
        let times: &[i64] = match order {
            Order::Arrival => &[],
            Order::EventTime => &batch.times,
        };
        Self { aggregates, operands, times, can_overflow }
    }

    /// Whether a record needs [`Arguments::check`] before it is added to existing totals. A merge always does.
    /// It holds wherever there are sketches, so that one test covers both.
    #[inline]
    pub(crate) fn can_overflow(&self) -> bool {
        self.can_overflow
    }

    /// Refuses the record if merging `parts` in this order, and adding it, would take a sum out of range.
    pub(crate) fn check(&self, row: usize, parts: &[Totals<'_>]) -> Result<(), String> {
        let operands = self.operands.iter().zip(&self.aggregates.calls);
        for (operand, call) in operands.filter(|(operand, _)| operand.fold.is_bounded()) {
            let start = Shape::default();
            let mut trial = TotalsMut { words: &mut [0; MAX_WORDS], texts: &mut [] };
            for part in parts {
                operand.fold.merge(trial.after(start), part.after(operand.offset));
            }
            if operand.counts(row) {
                operand.fold.add(&mut trial, start, &operand.values, row, 0);
            }
            if let Some(reason) = operand.fold.overflow(trial.words) {
                return Err(failure_of(&self.aggregates.fields[call.field].name, reason));
            }
        }
        Ok(())
    }

    /// As [`Arguments::check`], for a key that has no other totals. It also keeps their sketches within the limit.
    pub(crate) fn check_alone(&self, row: usize, totals: Totals<'_>) -> Result<(), String> {
        Room::default().take(self.aggregates.sketch_growth(), || totals.sketch_bytes())?;
        self.check(row, &[totals])
    }

    #[inline(always)]
    pub(crate) fn add(&self, row: usize, mut totals: TotalsMut<'_>) {
        let time = self.times.get(row).copied().unwrap_or_default();
        for operand in &self.operands {
            if operand.counts(row) {
                operand.fold.add(&mut totals, operand.offset, &operand.values, row, time);
            }
        }
    }
}

impl Operand {
    fn new(call: &Call, name: &str, batch: &Batch, failures: &mut Failures) -> Self {
        let mut failed = Failures::default();
        let passing = call.filter.as_ref().map(|filter| {
            NullBuffer::new(true_rows(&filter.evaluate(&batch.columns, batch.len(), &mut failed)))
        });
        let mut failed_arguments = Failures::default();
        let column = (call.argument.as_ref())
            .map(|argument| argument.evaluate(&batch.columns, batch.len(), &mut failed_arguments));
        let (present, values) = match column {
            Some(column) if call.sketching.is_some() => {
                call.sketching.iter().for_each(|sketching| sketching.refuse(&column, &mut failed_arguments));
                let present = column.array().nulls().cloned();
                let sketched = call.sketching.map(|sketching| Box::new((sketching, column)));
                (present, Values { sketched, ..Values::default() })
            }
            Some(Column::Json(column)) if call.fold.takes_json_numbers() => {
                let advice = if let Fold::JsonExtreme { .. } = call.fold { CAST_TO_ORDER } else { "" };
                let json_numbers = json_numbers::read(&column, advice, &mut failed_arguments);
                (
                    Some(json_numbers.iter().map(Option::is_some).collect()),
                    Values { json_numbers, ..Values::default() },
                )
            }
            Some(column) => (column.array().nulls().cloned(), Values::new(column)),
            None => (None, Values::default()),
        };
        if failed_arguments.is_batch_too_large() {
            failed.set_batch_too_large();
        }
        let operand = Self {
            fold: call.fold,
            offset: call.offset,
            counted: NullBuffer::union(passing.as_ref(), present.as_ref())
                .filter(|rows| rows.null_count() > 0),
            values,
        };
        // As in SQL, an argument that the filter leaves out cannot fail.
        for (row, reason) in failed_arguments.iter() {
            if passing.as_ref().is_none_or(|passing| passing.is_valid(row)) {
                failed.add(row, reason);
            }
        }
        for (row, reason) in call.fold.refusals(&operand.values).filter(|(row, _)| operand.counts(*row)) {
            failed.add(row, reason);
        }
        failures.extend(&failed, |reason| failure_of(name, reason));
        operand
    }

    #[inline]
    fn counts(&self, row: usize) -> bool {
        self.counted.as_ref().is_none_or(|counted| counted.is_valid(row))
    }
}

impl Values {
    fn new(column: Column) -> Self {
        let bits = match column {
            Column::Text(texts) | Column::Json(texts) => {
                return Self { texts: Some(texts), ..Self::default() };
            }
            Column::Int(numbers) | Column::Timestamp(numbers) => numbers.values().inner().clone().into(),
            Column::Float(numbers) => numbers.values().inner().clone().into(),
            Column::Image(_) => unreachable!("no expression gives an image"),
            Column::Bool(flags) => flags.values().iter().map(u64::from).collect(),
        };
        Self { bits, ..Self::default() }
    }

    #[inline(never)]
    pub(super) fn add_to_sketch(&self, row: usize, slot: &mut Slot) {
        if let Some((sketching, column)) = self.sketched.as_deref() {
            sketching.add(column.value(row), slot);
        }
    }

    pub(super) fn json_number(&self, row: usize) -> Number {
        self.json_numbers[row].unwrap_or_default()
    }

    pub(super) fn text(&self, row: usize) -> &str {
        self.texts.as_ref().map_or("", |texts| texts.value(row))
    }
}

fn true_rows(column: &Column) -> BooleanBuffer {
    let Column::Bool(flags) = column else { return BooleanBuffer::new_unset(column.len()) };
    flags.nulls().map_or_else(|| flags.values().clone(), |present| flags.values() & present.inner())
}
