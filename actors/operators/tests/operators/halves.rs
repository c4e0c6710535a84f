//! A time window in two halves, against the whole.

use proptest::prelude::*;

use crate::harness::{Instance, define, schema};
use crate::streams::{FIELDS, Record, Step, at_once, config, in_steps, records, schedule};

/// Each part of the records passes a first half of its own.
fn merged(settings: &str, parts: &[&[Record]], steps: &[Step]) -> (Instance, u64) {
    let halves = || *define("window", settings, FIELDS).unwrap().halves.unwrap();
    let [first, second] = halves();
    let (mut second, mut late) = (Instance::of(second, first.schema), 0);
    for part in parts {
        let [first, _] = halves();
        let first = in_steps(Instance::of(first, schema(FIELDS)), part, steps);
        first.emitted.iter().for_each(|totals| second.relocate(|second| second.process(totals)));
        late += first.output.late;
    }
    (second.finish(), late)
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn halves_give_what_the_whole_does(records in records(100, 15, 6, false), steps in schedule(), cut: prop::sample::Index, size in 1..12, slide in 1..12) {
        let shape = format!("key = ['k']\nsize = '{size}s'\nslide = '{slide}s'\n");
        let exact = format!("{shape}aggregate = {{ n = 'count(i)', mean = 'avg(i)', least = 'min(x)', most = 'max(s)', a = 'first(s)', z = 'last(i)', d = 'count(DISTINCT s)', h = 'approx_distinct(x, 0.5)', m = 'median(x)', q = 'approx_quantile(i, 0.3)', f = 'heavy_hitters(s, 3)' }}");
        let (early, later) = records.split_at(cut.index(records.len() + 1));
        let (whole, (split, late)) = (at_once(Instance::new("window", &exact, FIELDS), &records), merged(&exact, &[early, later], &steps));
        prop_assert_eq!((split.rows(), late), (whole.rows(), whole.output.late));

        // From one place, even sums of floats are the same to the last bit.
        let rounded = format!("{shape}aggregate = {{ total = 'sum(x)', spread = 'stddev(x)' }}");
        let whole = at_once(Instance::new("window", &rounded, FIELDS), &records);
        prop_assert_eq!(merged(&rounded, &[&records], &steps).0.rows(), whole.rows());
    }
}

#[test]
fn totals_that_would_overflow_together_are_rejected() {
    let large = Record { time: 1, mark: 1, key: None, int: Some(i64::MAX), float: None, text: None };
    let part = std::slice::from_ref(&large);
    let [first, second] =
        *define("window", "size = '10s'\naggregate = { total = 'sum(i)' }", FIELDS).unwrap().halves.unwrap();
    let mut second = Instance::of(second, first.schema.clone());
    let totals = at_once(Instance::of(first, schema(FIELDS)), part).emitted.remove(0);
    (0..2).for_each(|_| second.process(&totals));
    let second = second.finish();
    assert_eq!(second.rows(), [format!("0|10|{}", i64::MAX)]);
    assert!(second.reasons()[0].contains("would not fit"));
}

#[test]
fn a_first_half_tells_of_time_only_when_a_window_ends() {
    let [first, _] = *define("window", "size = '10s'\nslide = '4s'", FIELDS).unwrap().halves.unwrap();
    let round = first.round_watermark.unwrap();
    assert_eq!([9, 10, 13, 14].map(|seconds| round(seconds * 1_000_000) / 1_000_000), [6, 10, 10, 14]);
    assert_eq!([i64::MIN, i64::MAX].map(round), [i64::MIN, i64::MAX]);
}
