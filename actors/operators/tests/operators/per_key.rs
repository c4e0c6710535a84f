//! The small operators that follow each key's records, and `unnest`.

use crate::harness::{Instance, instant};

fn rows(kind: &str, settings: &str, records: &[&str]) -> Vec<String> {
    Instance::new(kind, &format!("key = 'k'\n{settings}"), "k:text v:int").feed(records).finish().rows()
}

#[test]
fn deduplicate_forgets_a_key_that_has_been_quiet() {
    let records = ["0|a|1", "1|b|2", "4|a|3", "8|a|4", "13|a|5", "13||6", "13||7"];
    assert_eq!(rows("deduplicate", "", &records), ["a|1", "b|2", "|6"]);
    assert_eq!(rows("deduplicate", "ttl = '5s'", &records), ["a|1", "b|2", "a|5", "|6"]);
}

#[test]
fn throttle_starts_a_period_with_its_first_record() {
    let records = ["3|a|1", "4|a|2", "5|b|3", "12|a|4", "13|a|5", "14|a|6", "22|a|7"];
    assert_eq!(rows("throttle", "every = '10s'", &records), ["a|1", "b|3", "a|5"]);
    assert_eq!(rows("throttle", "every = '10s'\nlimit = 2", &records), ["a|1", "a|2", "b|3", "a|5", "a|6"]);
}

#[test]
fn on_change_measures_from_the_last_report_so_that_drift_shows() {
    let records = ["0|a|10", "1|a|10", "2|a|12", "3|a|13", "4|a|", "5|a|", "6|a|13", "15|a|13", "16|a|14"];
    assert_eq!(rows("on_change", "field = 'v'", &records), ["a|10", "a|12", "a|13", "a|", "a|13", "a|14"]);
    assert_eq!(rows("on_change", "field = 'v'\ndeadband = 2", &records), ["a|10", "a|13", "a|", "a|13"]);
    assert_eq!(rows("on_change", "field = 'v'\ndeadband = 2\nheartbeat = '10s'", &records)[4..], ["a|14"]);

    let json = Instance::new("on_change", "field = 'v'\ndeadband = 0.5", "v:json")
        .feed(&["1|1", "1|1.2", "1|[]", "1|2"]);
    assert_eq!((json.rows(), json.rejected_origins()), (vec!["1".to_owned(), "2".to_owned()], vec!["in:3"]));
}

#[test]
fn previous_is_null_for_a_key_that_is_new_or_has_lapsed() {
    let records = ["0|a|1", "1|b|2", "2|a|", "3|a|4", "9|a|5"];
    let expected = ["a|1|", "b|2|", "a||10", "a|4|", "a|5|"];
    assert_eq!(rows("previous", "set = { last = 'v * 10' }\nttl = '5s'", &records), expected);
}

#[test]
fn previous_cuts_its_output_where_the_kept_values_are_long() {
    let long = Vec::from_iter((0..80).map(|key| format!("1|{key}|{}", "x".repeat(1 << 20))));
    let mut previous = Instance::new("previous", "key = 'k'\nset = { v = 'v' }", "k:int v:text")
        .feed(&long[..40])
        .feed(&long[40..]);
    previous.emitted.clear();
    let previous = previous.feed(&Vec::from_iter((0..80).map(|key| format!("2|{key}|"))));
    assert_eq!(Vec::from_iter(previous.emitted.iter().map(|batch| batch.len())), [1; 80]);
}

#[test]
fn timeout_reports_each_silence_once_and_not_the_end_of_the_input() {
    let timeout = Instance::new("timeout", "key = 'k'\nafter = '10s'", "k:text v:int");
    let mut timeout = timeout.feed(&["0|a|1", "0|b|2", "10|a|3", "0|c|4", "18|c|5", "9|c|6"]);
    timeout.advance(instant("10"));
    assert!(timeout.rows().is_empty());
    timeout.advance(instant("21"));
    assert_eq!(timeout.rows(), ["b|2|0", "a|3|10"]);
    assert_eq!(timeout.sidecars()[0].0, instant("10"));
    // A silence that a later record has ended is sure, though the watermark never got there.
    assert_eq!(timeout.feed(&["22|b|7", "40|b|8"]).finish().rows()[2..], ["b|7|22"]);
}

#[test]
fn unnest_gives_a_record_for_each_element() {
    let unnest = Instance::new("unnest", "field = 'all'\nas = 'one'\nindex = 'at'", "all:json k:int *:json");
    let unnest = unnest.feed(&[r#"1|[1, {"a": [2]}, null]|7|"#, "2|[]|8|", "3||9|", "4|{}|10|"]);
    assert_eq!(unnest.json()[0], r#"{"one":1,"k":7,"at":0}"#);
    assert_eq!(unnest.rows()[1..], [r#"{"a": [2]}|7|1|"#, "|7|2|"]);
    assert_eq!(unnest.reasons(), ["`all` is not an array"]);
}

#[test]
fn unnest_bounds_its_batches_and_its_copies() {
    let record = |text_bytes| format!("1|{:?}|{}", [0; 20_000], "x".repeat(text_bytes));
    let unnest = Instance::new("unnest", "field = 'all'", "all:json s:text").feed(&[record(1), record(1000)]);
    assert_eq!(Vec::from_iter(unnest.emitted.iter().map(|batch| batch.len())), [8192, 8192, 3616]);
    assert!(unnest.reasons()[0].contains("20000 copies of its other fields would pass the limit of 16 MiB"));
}

#[test]
fn a_step_of_exactly_the_deadband_never_passes_by_rounding() {
    let records = Vec::from_iter((200..260).map(|tenths| format!("1|{}.{}", tenths / 10, tenths % 10)));
    let passed = Instance::new("on_change", "field = 'v'\ndeadband = 0.1", "v:float").feed(&records).rows();
    assert_eq!(passed, Vec::from_iter(records.iter().step_by(2).map(|record| &record[2..])));
}
