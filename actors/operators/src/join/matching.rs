//! Finding each record's partners, and letting it go when no more can come.

use garua_record::{Batch, Column, Row, Value};
use garua_stage::{Context, Entry, KeyColumns, Keys, Operator, Output};

use super::Terms;
use super::held::{Place, Sides};
use super::pairs::Pairs;
use crate::held::Load;

/// The most that one record's pairs may take. All those of a batch are in memory at once.
const MAX_PAIRED_BYTES: usize = 8 << 20;

pub(super) struct Join {
    terms: Terms,
    pairs: Pairs,
    /// For each pair that waits for the condition in an outer join: a row with its key, and its records' places.
    candidates: Vec<(usize, [Place; 2])>,
    keys: KeyColumns,
}

impl Join {
    pub(super) fn new(terms: Terms) -> Self {
        let keys = KeyColumns::new(terms.key.iter().map(|position| terms.schema.fields()[*position].kind));
        Self { pairs: Pairs::new(&terms), terms, candidates: Vec::new(), keys }
    }

    /// The time that the record is matched by, unless it is rejected.
    fn time_of(&mut self, batch: &Batch, row: usize, watermark: i64, output: &mut Output) -> Option<i64> {
        let (time, mark) = (batch.times[row], batch.marks()[row].max(watermark));
        match &mut self.terms.windows {
            Some(windows) => windows.admit(batch, row, watermark, output).map(|span| span.end - 1),
            None if time >= mark => Some(time),
            None => {
                output.reject_late(batch, row, mark);
                None
            }
        }
    }

    /// Gives the record's side and the fields that it has there.
    fn side_of(&self, columns: &[Column], row: usize) -> (usize, Row) {
        let Terms { key, marker, .. } = &self.terms;
        match columns[*marker].value(row) {
            Value::Bool(true) => (1, Row::of(&columns[marker + 1..], row)),
            _ => (0, Row::of(&columns[key.len()..*marker], row)),
        }
    }

    fn meet(
        &mut self,
        batch: &Batch,
        row: usize,
        time: i64,
        keys: &Keys,
        context: &mut Context<'_, Sides>,
    ) -> Result<(), String> {
        let key = Row::of(&batch.columns[..self.terms.key.len()], row);
        let ((side, own), reach) = (self.side_of(&batch.columns, row), self.terms.reach);
        if key.values().any(|value| value == Value::Null) {
            // As in SQL, null equals nothing.
            if self.terms.is_outer[side] {
                self.settle(keys, context);
                self.pairs.push(time, &key, side, &own, None);
                self.pairs.emit(None, context.output);
            }
            return Ok(());
        }
        let mut sides = context.state.entry_at(keys, row);
        sides.load.check("shorten `size`, `within` or `lateness`, or use a finer `key`")?;
        let partners = || sides.between(1 - side, time - reach[1 - side], time + reach[side]);
        let own_bytes = key.size_bytes() + Load::of(&own);
        if partners().map(|(_, other)| own_bytes + other.fields.size_bytes()).sum::<usize>()
            > MAX_PAIRED_BYTES
        {
            let (count, limit) = (partners().count(), MAX_PAIRED_BYTES >> 20);
            return Err(format!(
                "its {count} pairs would pass the limit of {limit} MiB; shorten `size` or `within`, or use a finer `key`"
            ));
        }
        for (place, other) in partners() {
            self.pairs.push(time.max(place.0), &key, side, &own, Some(&other.fields));
            if self.terms.is_outer != [false; 2] {
                let mut places = [*place; 2];
                places[side] = sides.place_at(time);
                self.candidates.push((row, places));
            }
        }
        sides.hold(side, time, own);
        sides.wake_at(time + reach[side] + 1);
        Ok(())
    }

    /// Emits the pairs so far that meet the condition, and notes that their records have partners.
    fn settle(&mut self, keys: &Keys, context: &mut Context<'_, Sides>) {
        let passes = self.pairs.emit(self.terms.condition.as_ref(), context.output);
        for ((row, places), _) in self.candidates.drain(..).zip(passes).filter(|(_, passes)| *passes) {
            for (records, place) in context.state.entry_at(keys, row).records.iter_mut().zip(places) {
                records.entry(place).and_modify(|held| held.has_partner = true);
            }
        }
    }
}

impl Operator for Join {
    type State = Sides;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Sides>) {
        let keys = Keys::of_fields(&batch.columns, &self.terms.key, batch.len());
        for row in 0..batch.len() {
            let Some(time) = self.time_of(batch, row, context.watermark, context.output) else { continue };
            if let Err(reason) = self.meet(batch, row, time, &keys, context) {
                context.output.reject(batch, row, reason);
            }
            if self.pairs.is_full() {
                self.settle(&keys, context);
            }
        }
        self.settle(&keys, context);
    }

    fn on_timer(&mut self, time: i64, mut sides: Entry<'_, Sides>, output: &mut Output) {
        let (reach, mut key) = (self.terms.reach, None);
        for side in [0, 1] {
            while let Some((own_time, held)) = sides.release_before(side, time - reach[side]) {
                if held.has_partner || !self.terms.is_outer[side] {
                    continue;
                }
                let key = key.get_or_insert_with(|| {
                    self.keys.push(sides.key());
                    Row::of(&self.keys.finish(), 0)
                });
                self.pairs.push(own_time + reach[side], key, side, &held.fields, None);
                if self.pairs.is_full() {
                    self.pairs.emit(None, output);
                }
            }
        }
        match [0, 1].into_iter().filter_map(|side| Some(sides.earliest_time(side)? + reach[side])).min() {
            Some(last_chance) => sides.wake_at(last_chance + 1),
            None => sides.remove(),
        }
    }

    fn after_timers(&mut self, output: &mut Output) {
        self.pairs.emit(None, output);
    }
}
