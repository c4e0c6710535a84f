//! `window`, case by case.

use garua_record::limits::BATCH_RECORDS;

use crate::harness::{Instance, define, instant, schema};

fn summing(shape: &str) -> Instance {
    Instance::new("window", &format!("{shape}\naggregate = {{ total = 'sum(v)' }}"), "v:int")
}

#[test]
fn a_window_closes_when_the_watermark_reaches_its_end() {
    let settings = "key = ['k', 'b']\nsize = '10s'\naggregate = { n = 'count(*)' }";
    let mut window = Instance::new("window", settings, "b:bool k:text *:json");
    window = window.feed(&["-1|true|x|", "-10|true|x|", "0|true|x|", "-3|||"]);
    window.advance(-1);
    assert!(window.rows().is_empty());
    window.advance(0);
    assert_eq!(window.rows(), ["x|true|-10|0|2", "||-10|0|1"]);
    assert_eq!(window.sidecars(), [(-1, -1, None); 2]);
    assert_eq!(window.operator.keys().0, 1);
    let fields = "k:text b:bool window_start:timestamp window_end:timestamp n:int";
    assert_eq!(window.definition.schema, schema(fields));
}

#[test]
fn a_record_joins_the_windows_that_it_is_not_late_for() {
    let window = summing("size = '10s'\nslide = '5s'").feed(&["7|1", "7@10|10", "7@15|100"]).finish();
    assert_eq!(window.rows(), ["0|10|1", "5|15|11"]);
    assert_eq!((window.rejected_origins(), window.output.late), (vec!["in:3"], 1));
}

#[test]
fn a_record_between_windows_is_dropped_and_never_late() {
    let window = summing("size = '2s'\nslide = '10s'").feed(&["1|1", "2@50|10", "10|100"]).finish();
    assert_eq!((window.rows(), window.reasons()), (vec!["0|2|1".into(), "10|12|100".into()], vec![]));
}

#[test]
fn a_watermark_that_passed_an_idle_input_makes_its_records_late() {
    for shape in ["size = '10s'", "gap = '10s'"] {
        let mut window = summing(shape);
        window.advance(instant("10"));
        let window = window.feed(&["9|1", "10|2"]).finish();
        assert_eq!((window.rows(), window.output.late), (vec!["10|20|2".into()], 1), "{shape}");
    }
}

#[test]
fn a_record_that_would_overflow_one_window_joins_none() {
    let window = summing("size = '10s'\nslide = '5s'").feed(&["12|9223372036854775807", "7|1"]).finish();
    assert_eq!(window.rows(), ["5|15|9223372036854775807", "10|20|9223372036854775807"]);
    assert_eq!((window.rejected_origins(), window.output.late), (vec!["in:2"], 0));
}

#[test]
fn sessions_touch_without_merging_and_a_record_between_merges_them() {
    let settings =
        "gap = '10s'\naggregate = { a = 'first(v)', z = 'last(v)', spread = 'round(var_pop(v), 9)' }";
    let records = ["15|5", "16|7", "0|1", "7|2", "26|9", "-10|0"];
    let window = Instance::new("window", settings, "v:int").feed(&records).finish();
    assert_eq!(window.rows(), ["-10|0|0|0|0.0", "0|26|1|7|5.6875", "26|36|9|9|0.0"]);
}

#[test]
fn a_record_whose_merge_would_overflow_is_rejected() {
    let settings = "gap = '10s'\naggregate = { total = 'sum(v)' }";
    let window = Instance::new("window", settings, "v:float").feed(&["0|1e308", "15|1e308"]);
    let window = window.feed(&["7|"]).finish();
    assert_eq!(window.rows(), ["0|10|1e308", "15|25|1e308"]);
    assert_eq!(
        window.reasons(),
        ["`total` cannot be computed: the sum would be beyond the range of a float"]
    );
}

#[test]
fn count_windows_are_numbered_and_partial_ones_close_at_the_end() {
    let mut window = summing("count = 2").feed(&["1@8|1", "2|2", "3|3", "4|4", "5|5"]);
    window.advance(instant("1000"));
    assert_eq!(window.rows(), ["0|2|3", "2|4|7"]);
    let window = window.finish();
    assert_eq!(window.rows()[2..], ["4|6|5"]);
    let times: Vec<i64> = window.sidecars().iter().map(|(time, ..)| *time).collect();
    assert_eq!(times, ["8", "4", "1000"].map(instant));
    assert_eq!(window.operator.keys().0, 0);
    assert_eq!(summing("count = 2").feed(&["5|5"]).finish().sidecars()[0].0, instant("5"));
}

#[test]
fn a_result_that_cannot_be_computed_is_rejected_alone() {
    let window = Instance::new("window", "count = 1\naggregate = { share = '6 / sum(v)' }", "v:int");
    let window = window.feed(&["1|0", "2|3"]);
    assert_eq!(window.rows(), ["1|2|2"]);
    assert_eq!(window.rejected_origins(), ["a result for 1970-01-01T00:00:01Z"]);
    assert!(window.output.rejects[0].raw.starts_with(br#"{"window_start":0,"window_end":1"#));
}

#[test]
fn bounds_that_are_no_timestamps_reject_the_record() {
    for shape in ["size = '36500d'", "gap = '2d'", "size = '100 years'", "size = '1d'\nzone = 'Asia/Tokyo'"] {
        let window = summing(shape).feed(&["9998-12-31T23:00:00Z|1", "0|2"]).finish();
        assert_eq!(window.reasons(), ["its window reaches beyond the years 1 to 9998"], "{shape}");
        assert_eq!(window.rows().len(), 1);
    }
    assert_eq!(summing("size = '1w'").feed(&["0001-01-01T00:00:00Z|1"]).rejected_origins(), ["in:1"]);
}

#[test]
fn thousands_of_windows_opened_backwards_close_in_order() {
    let count = BATCH_RECORDS as i64 + 100;
    let records: Vec<String> = (0..count).rev().map(|second| format!("{second}|")).collect();
    let window = Instance::new("window", "size = '1s'", "v:int").feed(&records).finish();
    assert_eq!(
        window.rows(),
        (0..count).map(|second| format!("{second}|{}", second + 1)).collect::<Vec<_>>()
    );
    assert!(window.emitted.iter().all(|batch| batch.len() <= BATCH_RECORDS));
}

#[test]
fn a_key_cannot_open_windows_without_limit() {
    let aggregates: Vec<String> =
        (0..600).map(|number| format!("a{number} = 'last(v + {number})'")).collect();
    let settings = format!("size = '10000s'\nslide = '1s'\naggregate = {{ {} }}", aggregates.join(", "));
    let window = Instance::new("window", &settings, "v:int").feed(&["0|1"]);
    assert!(window.reasons()[0].contains("limit of 9310 open windows"), "{:?}", window.reasons());
    assert_eq!(window.operator.keys().0, 0);
}

#[test]
fn it_declares_its_key_order_and_timers() {
    for (shape, by_count) in [("size = '1s'", false), ("gap = '1s'", false), ("count = 5", true)] {
        let window = define("window", shape, "v:int").unwrap();
        assert_eq!((window.key, window.overwrites), (Some(vec![]), None));
        assert_eq!((window.needs_order, window.waits_for_time), (by_count, !by_count));
    }
}

#[test]
fn a_partial_count_window_is_no_older_than_the_last_watermark() {
    let mut window = summing("count = 2").feed(&["5|5"]);
    window.output.watermark = instant("24");
    assert_eq!(window.finish().sidecars()[0].0, instant("24"));
}

#[test]
fn many_slides_make_batches_small() {
    let records = |shape| summing(shape).definition.batch_records;
    assert_eq!(records("size = '1d'\nslide = '1m'"), 69);
    assert_eq!(records("size = '1d'\nslide = '1m'\nzone = 'Europe/Rome'"), 69);
    assert_eq!(records("size = '1d'"), garua_record::limits::BATCH_RECORDS);
}
