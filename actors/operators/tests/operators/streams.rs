//! Seeded streams, and ways to deliver them.

use garua_record::{Batch, FieldType, Schema};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::{Instance, batch};

pub(crate) const FIELDS: &str = "k:text i:int x:float s:text";
pub(crate) const NESTED_FIELDS: &str = "k:text i:int x:float s:json";
pub(crate) const JOINED_FIELDS: &str = "k:text i:int x:float / k:text s:text";

pub(crate) fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() }
}

/// Times are in seconds.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) time: i64,
    pub(crate) mark: i64,
    pub(crate) key: Option<u8>,
    pub(crate) int: Option<i64>,
    pub(crate) float: Option<f64>,
    pub(crate) text: Option<u8>,
}

impl Record {
    /// For [`FIELDS`], [`NESTED_FIELDS`] or [`JOINED_FIELDS`], whichever the instance takes.
    fn written(&self, input: &Schema) -> String {
        let Self { time, mark, key, int, float, text } = self;
        let last = match input.fields()[3].kind {
            FieldType::Bool => format!("{}|{}", self.is_right(), or_empty(*text)),
            FieldType::Json => or_empty(
                text.map(|n| if n == 9 { "9".to_owned() } else { format!("{:?}", Vec::from_iter(0..n)) }),
            ),
            _ => or_empty(*text),
        };
        format!("{time}@{mark}|{}|{}|{}|{last}", or_empty(*key), or_empty(*int), or_empty(*float))
    }

    /// In a join.
    pub(crate) fn is_right(&self) -> bool {
        self.float.is_some_and(|float| float > 0.0)
    }
}

fn batch_for(instance: &Instance, records: &[Record]) -> Batch {
    batch(&instance.input, &Vec::from_iter(records.iter().map(|record| record.written(&instance.input))))
}

pub(crate) fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Two partitions, interleaved, each out of order by up to `disorder` and allowing `lateness`. They start
/// before the epoch. If `extreme`, some numbers are near the ends of their types.
pub(crate) fn records(
    length: usize,
    disorder: i64,
    lateness: i64,
    extreme: bool,
) -> impl Strategy<Value = Vec<Record>> {
    let ends = prop::sample::select(vec![(i64::MAX - 3, 1.5e308), (i64::MIN + 3, -1.5e308)]);
    let numbers = (0..12, ends, -3..6_i64, -50.0..50.0)
        .prop_map(move |(chance, ends, int, float)| if extreme && chance < 2 { ends } else { (int, float) });
    let record =
        (0..2_usize, 0..4_i64, 0..=disorder, 0..3_u8, numbers, 0..10_u8, prop::array::uniform4(0..8));
    prop::collection::vec(record, 0..length).prop_map(move |drawn| {
        let (mut clocks, mut watermarks) = ([-40, -25], [i64::MIN; 2]);
        let records = drawn.into_iter().map(|(partition, step, delay, key, (int, float), text, present)| {
            clocks[partition] += step;
            let time = clocks[partition] - delay;
            let mark = time.max(watermarks[partition]);
            watermarks[partition] = watermarks[partition].max(time - lateness);
            Record {
                time,
                mark,
                key: (present[0] > 0).then_some(key),
                int: (present[1] > 0).then_some(int),
                float: (present[2] > 0).then_some(float),
                text: (present[3] > 0).then_some(text),
            }
        });
        records.collect()
    })
}

/// A batch's size, and what follows it.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    records: usize,
    /// How many seconds the watermark stays behind the least read mark to come, if it advances at all.
    lag: Option<i64>,
    moves: bool,
    restarts: bool,
}

pub(crate) fn schedule() -> impl Strategy<Value = Vec<Step>> {
    let step =
        (1..20_usize, prop::option::of(0..3_i64), prop::bool::weighted(0.3), prop::bool::weighted(0.2));
    prop::collection::vec(
        step.prop_map(|(records, lag, moves, restarts)| Step { records, lag, moves, restarts }),
        1..12,
    )
}

/// Delivers everything in one batch, with no watermark before the end.
pub(crate) fn at_once(mut instance: Instance, records: &[Record]) -> Instance {
    instance.process(&batch_for(&instance, records));
    end(instance, records)
}

/// Inputs that end leave the greatest of their watermarks.
fn end(mut instance: Instance, records: &[Record]) -> Instance {
    instance.output.watermark =
        records.iter().map(|record| record.mark * 1_000_000).max().unwrap_or(i64::MIN);
    instance.finish()
}

pub(crate) fn in_steps(mut instance: Instance, records: &[Record], steps: &[Step]) -> Instance {
    let whole = batch_for(&instance, records);
    let mut done = 0;
    for step in steps.iter().cycle() {
        let length = step.records.min(whole.len() - done);
        let records = whole.slice(done, length);
        done += length;
        let least_mark = whole.marks()[done..].iter().min();
        let deliver = |instance: &mut Instance| {
            instance.process(&records);
            if let (Some(lag), Some(least_mark)) = (step.lag, least_mark) {
                instance.advance(least_mark - lag * 1_000_000);
            }
        };
        if step.moves {
            instance.relocate(deliver)
        } else {
            deliver(&mut instance)
        }
        if step.restarts {
            instance.restart();
        }
        if least_mark.is_none() {
            break;
        }
    }
    end(instance, records)
}
