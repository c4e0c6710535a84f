//! What holds for every operator: batch sizes, watermarks and moves change nothing, and neither do rejects.

use garua_operators::STAGE_TYPES;
use proptest::prelude::*;

use crate::harness::Instance;
use crate::streams::{FIELDS, at_once, config, in_steps, records, schedule};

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

/// A type, its settings, and whether it takes the aggregates.
const CASES: &[(&str, &str, bool)] = &[
    ("filter", "where = '6 / i > 1'", false),
    ("map", "set = { i = '6 / i', y = 'x * 2', z = 'y + i' }\ndrop = ['s']", false),
    ("running", "key = ['k']", true),
    ("running", "key = ['k', 's']\nttl = '6s'", true),
    ("running", "ttl = '2s'\naggregate = { total = 'sum(x)' }", false),
    ("window", "key = ['k']\nsize = '10s'", true),
    ("window", "key = ['k']\nsize = '10s'\nslide = '3s'", true),
    ("window", "size = '2s'\nslide = '5s'", true),
    ("window", "key = ['s']\nsize = '20s'\nslide = '10s'\nzone = '+05:30'", true),
    ("window", "key = ['k']\ngap = '4s'", true),
    ("window", "key = ['k']\ncount = 4", true),
    ("kalman", "key = ['k']\nfield = 'x'\nq = 0.1\nr = 0.1", false),
    ("kalman", "key = ['k']\nfield = 'i'\nq = 0.1\nr = 2\nttl = '5s'", false),
];

fn instance((kind, settings, aggregates): (&str, &str, bool)) -> Instance {
    Instance::new(kind, &format!("{settings}\n{}", if aggregates { AGGREGATES } else { "" }), FIELDS)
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
    for known in STAGE_TYPES {
        assert!(CASES.iter().any(|(kind, ..)| *kind == known.name), "{}", known.name);
    }
}

proptest! {
    #![proptest_config(config(10))]

    #[test]
    fn delivery_changes_nothing(records in records(120, 12, 7, true), steps in schedule()) {
        for case in CASES {
            let (plain, stepped) = (at_once(instance(*case), &records), in_steps(instance(*case), &records, &steps));
            prop_assert_eq!(plain.rows(), stepped.rows(), "{:?}", case);
            prop_assert_eq!(plain.sidecars(), stepped.sidecars(), "{:?}", case);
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
