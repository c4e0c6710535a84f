//! What holds for every operator: batch sizes, watermarks, moves and restarts change nothing, and neither do rejects.

use proptest::prelude::*;

use crate::harness::{Instance, stage_types};
use crate::streams::{FIELDS, JOINED_FIELDS, NESTED_FIELDS, at_once, config, in_steps, records, schedule};

const AGGREGATES: &str = "[operators.op.aggregate]
    n = 'count(*)'
    total = 'sum(i)'
    mean = 'avg(x)'
    spread = 'stddev(x) FILTER (WHERE i < 6 AND i > -4)'
    least = 'min(s)'
    most = 'max(x)'
    opening = 'first(s)'
    closing = 'last(i)'
    shares = 'sum(60 / i) FILTER (WHERE x > 30)'
    ratio = '60 / sum(i % 2) FILTER (WHERE x < -20)'";

const SKETCHES: &str = "[operators.op.aggregate]
    kinds = 'count(DISTINCT s)'
    many = 'approx_distinct(x, 0.2)'
    many_error = 'approx_distinct_error(x, 0.2)'
    middle = 'median(x)'
    high = 'approx_quantile(x, 0.9)'
    frequent = 'heavy_hitters(s, 2, 0.3)'
    least = 'min(s)'
    total = 'sum(i)'
    ratio = '60 / (count(DISTINCT i) FILTER (WHERE x < 0) - 3)'";

/// A type, its settings, and its aggregates.
const CASES: &[(&str, &str, &str)] = &[
    ("filter", "where = '6 / i > 1'", ""),
    ("recent", "records = 20\nlast = '9s'", ""),
    ("map", "set = { i = '6 / i', y = 'x * 2', z = 'y + i' }\ndrop = ['s']", ""),
    ("running", "key = ['k']", AGGREGATES),
    ("running", "key = ['k', 's']\nttl = '6s'", AGGREGATES),
    ("running", "ttl = '2s'\naggregate = { total = 'sum(x)' }", ""),
    ("window", "key = ['k']\nsize = '10s'", AGGREGATES),
    ("window", "key = ['k']\nsize = '10s'\nslide = '3s'", AGGREGATES),
    ("window", "size = '2s'\nslide = '5s'", AGGREGATES),
    ("window", "key = ['s']\nsize = '20s'\nslide = '10s'\nzone = '+05:30'", AGGREGATES),
    ("window", "key = ['k']\ngap = '4s'", AGGREGATES),
    ("window", "key = ['k']\ncount = 4", AGGREGATES),
    ("kalman", "key = ['k']\nfield = 'x'\nq = 0.1\nr = 0.1", ""),
    ("kalman", "key = ['k']\nfield = 'i'\nq = 0.1\nr = 2\nttl = '5s'", ""),
    ("running", "key = ['k']\nttl = '6s'", SKETCHES),
    ("window", "key = ['k']\nsize = '30s'\nslide = '10s'", SKETCHES),
    ("window", "gap = '3s'", SKETCHES),
    ("window", "count = 15", SKETCHES),
    ("window", "key = ['k']\nsize = '4s'\nslide = '2s'\ncorrections = '2s'", AGGREGATES),
    ("window", "size = '3s'\ncorrections = '1m'", SKETCHES),
    ("join", "key = ['k']\nsize = '10s'", ""),
    ("join", "key = ['k']\nsize = '5s'\nkind = 'full'", ""),
    ("join", "key = ['k']\nwithin = '4s'\non = '6 / i > 1'", ""),
    ("join", "key = ['k']\nwithin = { after = '6s' }\nkind = 'full'\non = 'i < CAST(s AS int)'", ""),
    ("top", "key = ['k']\nsize = '10s'\nby = ['6 / i DESC', 's']\nlimit = 2", ""),
    ("top", "by = 'x'\nlimit = 1", ""),
    ("deduplicate", "key = ['k', 's']", ""),
    ("deduplicate", "key = ['k']\nttl = '3s'", ""),
    ("unnest", "field = 's'\nindex = 'at'", ""),
    ("throttle", "key = ['k']\nevery = '7s'\nlimit = 2", ""),
    ("on_change", "key = ['k']\nfield = ['x', 'i']\ndeadband = 30\nheartbeat = '9s'\nttl = '6s'", ""),
    ("previous", "key = ['k']\nset = { before = '6 / i', s = 's' }\nttl = '6s'", ""),
    ("timeout", "key = ['k']\nafter = '4s'", ""),
    ("sample", "method = 'systematic'\nkey = ['k']\nevery = 3", ""),
    ("sample", "method = 'stratified'\nkey = ['k']\nshare = 0.3", ""),
    ("sample", "method = 'hash'\nfield = 'x'\nshare = 0.5", ""),
    ("sample", "method = 'k-sample'\nkey = ['k']\nevery = 4", ""),
    ("sample", "method = 'reservoir'\nkey = ['k']\ntake = 2\nsize = '20s'", ""),
    ("sample", "method = 'reservoir'\ntake = 3\ncount = 10", ""),
    ("sample", "method = 'priority'\nfield = 's'\ntake = 3\nsize = '20s'", ""),
    ("sample", "method = 'cluster'\nfield = 's'\ntake = 2\ncount = 25", ""),
    ("sample", "method = 'binary-bernoulli'\ntake = 3\nsize = '20s'", ""),
    ("bloom", "field = 'i'\nvalues = [1, 2]", ""),
    ("sample_and_hold", "field = 's'\nprobability = 0.3\nsize = '20s'", ""),
    ("count_min", "field = 'i'\nkey = ['k']\nerror = 0.3", ""),
];

fn instance((kind, settings, aggregates): (&str, &str, &str)) -> Instance {
    let fields = match kind {
        "join" => JOINED_FIELDS,
        "unnest" => NESTED_FIELDS,
        _ => FIELDS,
    };
    Instance::new(kind, &format!("{settings}\n{aggregates}"), fields)
}

/// Each row with its sidecars. An outer join emits pairs as they meet, and the rest as the watermark passes, so how
/// those two interleave is left out.
fn results(instance: &Instance, settings: &str) -> Vec<(String, impl Ord + std::fmt::Debug + use<>)> {
    let mut results = Vec::from_iter(instance.rows().into_iter().zip(instance.sidecars()));
    if settings.contains("kind = 'full'") {
        results.sort();
    }
    results
}

/// Records and results are rejected at different moments, so their order is left out.
fn rejects(instance: &Instance) -> Vec<(&str, &str, &[u8])> {
    let rejects = instance.output.rejects.iter();
    let mut rejects: Vec<_> =
        rejects.map(|reject| (&*reject.origin, &*reject.reason, &*reject.raw)).collect();
    rejects.sort();
    rejects
}

#[test]
fn every_operator_has_a_case() {
    for known in stage_types() {
        assert!(CASES.iter().any(|(kind, ..)| *kind == known.name), "{}", known.name);
    }
}

#[test]
fn every_case_emits_something() {
    let mut runner = proptest::test_runner::TestRunner::new(config(1));
    let long = records(120, 12, 7, true).prop_filter("too short", |records| records.len() > 80);
    let records = proptest::strategy::ValueTree::current(&long.new_tree(&mut runner).unwrap());
    for case in CASES {
        assert!(!at_once(instance(*case), &records).rows().is_empty(), "{case:?}");
    }
}

proptest! {
    #![proptest_config(config(10))]

    #[test]
    fn delivery_changes_nothing(records in records(120, 12, 7, true), steps in schedule()) {
        for case in CASES {
            let (plain, stepped) = (at_once(instance(*case), &records), in_steps(instance(*case), &records, &steps));
            prop_assert_eq!(results(&plain, case.1), results(&stepped, case.1), "{:?}", case);
            prop_assert_eq!(rejects(&plain), rejects(&stepped), "{:?}", case);
            prop_assert_eq!(plain.output.late, stepped.output.late);
            if stepped.definition.waits_for_time {
                prop_assert_eq!(stepped.operator.keys().0, 0, "{:?}", case);
            }
        }
    }

    #[test]
    fn rejected_records_leave_no_trace(records in records(120, 12, 7, true)) {
        for case in CASES {
            let all = at_once(instance(*case), &records);
            let rejected = all.rejected_origins();
            let numbered = records.iter().zip(1..).filter(|(_, line)| !rejected.contains(&&*format!("in:{line}")));
            let accepted: Vec<_> = numbered.map(|(record, _)| record.clone()).collect();
            let clean = at_once(instance(*case), &accepted);
            prop_assert_eq!(all.rows(), clean.rows(), "{:?}", case);
            prop_assert_eq!(all.operator.keys().0, clean.operator.keys().0, "{:?}", case);
            prop_assert!(clean.rejected_origins().iter().all(|origin| origin.starts_with("a result")));
        }
    }
}
