//! Windows that stay open to late records.

use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::harness::{Instance, instant};
use crate::streams::{FIELDS, Record, at_once, config, in_steps, records, schedule};

const SETTINGS: &str = "size = '10s'\ncorrections = '20s'\naggregate = { total = 'sum(v)' }";

#[test]
fn a_window_is_emitted_on_time_and_once_more_for_a_backlog() {
    let mut windows = Instance::new("window", SETTINGS, "v:int").feed(&["1|1"]);
    windows.advance(instant("25"));
    assert_eq!(windows.rows(), ["0|10|1"]);
    let mut windows = windows.feed(&["2|10", "12|5"]).feed(&["3|100"]);
    windows.advance(instant("30"));
    assert_eq!(windows.rows(), ["0|10|1", "0|10|111", "10|20|5"]);
    assert_eq!(windows.sidecars()[1], (instant("10") - 1, instant("25"), None));

    let mut windows = windows.feed(&["4|1000"]);
    assert_eq!((windows.output.late, windows.rejected_origins()), (1, vec!["in:1"]));
    windows.advance(instant("40"));
    assert_eq!((windows.rows().len(), windows.operator.keys().0), (3, 0));
}

#[test]
fn late_records_that_would_overflow_a_sum_are_reported() {
    let records = [format!("1|{}", i64::MAX), "2@15|1".to_owned()];
    let windows = Instance::new("window", SETTINGS, "v:int").feed(&records).finish();
    assert_eq!(windows.rows(), [format!("0|10|{}", i64::MAX)]);
    assert!(windows.reasons()[0].contains("late records were left out"));
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn the_last_results_are_those_of_a_run_with_no_late_record(records in records(100, 20, 2, false), steps in schedule()) {
        let settings = "key = 'k'\nsize = '6s'\nslide = '3s'\naggregate = { n = 'count(*)', s = 'sum(i)', d = 'count(DISTINCT s)' }";
        let upserted = |instance: &Instance| {
            BTreeMap::from_iter(instance.rows().into_iter().map(|row| (row.split('|').take(2).collect::<Vec<_>>().join("|"), row.clone())))
        };
        let corrected = in_steps(Instance::new("window", &format!("corrections = '1m'\n{settings}"), FIELDS), &records, &steps);
        let punctual = Vec::from_iter(records.iter().map(|record| Record { mark: record.time, ..record.clone() }));
        prop_assert_eq!(upserted(&corrected), upserted(&at_once(Instance::new("window", settings, FIELDS), &punctual)));

        // What comes on time is what a window without corrections gives.
        let on_time = corrected.rows().into_iter().zip(corrected.sidecars()).filter(|(_, (time, mark, _))| time == mark);
        prop_assert_eq!(Vec::from_iter(on_time.map(|(row, _)| row)), at_once(Instance::new("window", settings, FIELDS), &records).rows());
    }
}
