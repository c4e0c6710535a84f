//! Binary Bernoulli sampling across sites, after Cormode, Muthukrishnan, Yi and Zhang.
//!
//! There a coordinator tells the sites of each new round. A plan has no way back, so here each site runs the rounds on
//! its own records, and sends its sample with the coins that were flipped for each. The second half runs the rounds on
//! those. A site's round is never ahead of the global one, so what it kept back would have been dropped anyway.

use garua_operators::Tumbling;
use garua_plan::{PlanError, Setting, Settings};
use garua_record::{Batch, Field, FieldType, Row, Rows, Schema, Value};
use garua_sketches::hash;
use garua_stage::{Context, Entry, Keys, Opening, Operator, OperatorDefinition, Output, StageError};

use super::pool::Rule;
use super::pooled::{Pools, Terms, Windows};
use crate::generator::Generator;

pub(super) fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    settings.require::<Setting>("size", "\"1m\"")?;
    settings.get::<bool>("split")?;
    let terms = Terms::from_settings(settings, input, Rule::BinaryBernoulli)?;
    let mut whole = terms.definition();
    if let Windows::Timed(windows) = &terms.windows {
        whole.halves = Some(Box::new([Side::Site, Side::Centre].map(|side| half(&terms, windows, side))));
    }
    Ok(whole)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Site,
    Centre,
}

fn half(terms: &Terms, windows: &Tumbling, side: Side) -> OperatorDefinition {
    let (schema, key) = match side {
        Side::Site => (with_flips(&terms.input), terms.key.clone()),
        Side::Centre => (terms.input.clone(), terms.key.iter().map(|position| position + 1).collect()),
    };
    let (own_key, own_windows, take, seed) = (key.clone(), windows.clone(), terms.take, terms.seed);
    let mut half = OperatorDefinition::new(schema.clone(), move || Half {
        side,
        key: own_key.clone(),
        windows: own_windows.clone(),
        take,
        seed,
        sample: Rows::new(&schema),
    });
    (half.key, half.waits_for_time, half.overwrites) = (Some(key), true, None);
    if side == Side::Site {
        let windows = windows.clone();
        half.round_watermark = Some(Box::new(move |watermark| windows.last_end(watermark)));
    }
    half
}

/// The coins, and then the record.
fn with_flips(input: &Schema) -> Schema {
    let mut name = "$flips".to_owned();
    while input.index_of(&name).is_some() {
        name.push('$');
    }
    Schema::new([Field::new(name, FieldType::Int)].into_iter().chain(input.fields().iter().cloned()))
}

struct Half {
    side: Side,
    key: Vec<usize>,
    windows: Tumbling,
    take: u64,
    seed: u64,
    sample: Rows,
}

impl Operator for Half {
    type State = Pools;

    /// Sites that read equal records must not flip equal coins.
    fn open(&mut self, opening: &Opening<'_>) -> Result<(), StageError> {
        self.seed = hash(&opening.index.to_le_bytes(), hash(opening.stage.as_bytes(), self.seed));
        Ok(())
    }

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Pools>) {
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        for row in 0..batch.len() {
            let Some(span) = self.windows.admit(batch, row, context.watermark, context.output) else {
                continue;
            };
            let key = keys.get(row);
            // A site may have given up this window's pool before a restart, and must not flip those coins again.
            let start = || {
                let line = batch.origin.as_ref().map_or(0, |origin| origin.lines[row]);
                Generator::new(hash(&line.to_le_bytes(), self.seed), key.bytes, batch.times[row])
            };
            let offered = Pools::offer(&mut context.state.entry(key), span.end, start, |pool| {
                match (self.side, batch.columns[0].value(row)) {
                    (Side::Centre, Value::Int(flips)) => {
                        pool.offer_with_flips(self.take, flips as u64, || Row::of(&batch.columns[1..], row))
                    }
                    _ => pool.offer(Rule::BinaryBernoulli, self.take, &[], || Row::of(&batch.columns, row)),
                }
            });
            if let Err(reason) = offered {
                context.output.reject(batch, row, reason);
            }
        }
    }

    fn on_timer(&mut self, time: i64, entry: Entry<'_, Pools>, output: &mut Output) {
        if time > output.watermark {
            // The pool is given up early, and the window's next one may begin with an equal record.
            self.seed = hash(&[], self.seed);
        }
        Pools::close(entry, time, |end, pool| {
            for (flips, record) in pool.finish(Rule::BinaryBernoulli, self.take) {
                let flips = (self.side == Side::Site).then_some(Value::Int(flips as i64));
                self.sample.push(end - 1, flips.into_iter().chain(record.values()));
                if self.sample.is_full() {
                    output.emit(self.sample.finish());
                }
            }
        });
    }

    fn after_timers(&mut self, output: &mut Output) {
        output.emit(self.sample.finish());
    }
}
