//! The aggregates that keep a sketch.

use crate::harness::Instance;

#[test]
fn each_gives_its_answer_and_skips_nulls() {
    let settings = "key = 'k'\nsize = '10s'\n[operators.op.aggregate]
        a = 'count(DISTINCT v)'
        b = 'approx_distinct(v)'
        c = 'approx_distinct_error(v)'
        d = 'median(v)'
        e = 'quantile(v, 0.9)'
        f = 'round(approx_quantile(v, 0.5, 0.001), 1)'
        g = 'heavy_hitters(v, 2)'";
    let records = ["1|a|7", "1|a|", "1|a|1", "1|a|7", "1|a|2", "1|b|"];
    let hitters = r#"[{"value":7,"count":2,"error":0},{"value":1,"count":1,"error":0}]"#;
    assert_eq!(
        Instance::new("window", settings, "k:text v:int").feed(&records).finish().rows(),
        [format!("a|0|10|3|3|0|4.5|7.0|2.0|{hitters}"), "b|0|10|0|0|0||||[]".to_owned()]
    );
}

#[test]
fn estimates_lie_within_the_bounds_that_they_carry() {
    let settings = "size = '10s'\n[operators.op.aggregate]
        n = 'approx_distinct(v, 0.05)'
        n_error = 'approx_distinct_error(v, 0.05)'
        p = 'approx_quantile(v, 0.99)'
        p_error = 'approx_quantile_error(v, 0.99)'";
    let records = Vec::from_iter((0..=5000).map(|n| format!("1|{n}")));
    let rows = Instance::new("window", settings, "v:int").feed(&records).finish().rows();
    let row = Vec::from_iter(rows[0].split('|').map(|cell| cell.parse::<f64>().unwrap()));
    assert!((row[2] - 5001.0).abs() <= row[3] && (300.0..600.0).contains(&row[3]), "{row:?}");
    assert!((row[4] - 4950.0).abs() <= row[5] && row[5] < 51.0, "{row:?}");
}

#[test]
fn a_record_that_bridges_sessions_merges_their_sketches() {
    let settings = "gap = '5s'\naggregate = { n = 'count(DISTINCT v)', m = 'median(v)' }";
    let sessions = Instance::new("window", settings, "v:int").feed(&["0|1", "1|2", "8|2", "9|9", "4|3"]);
    assert_eq!(sessions.finish().rows(), ["0|14|4|2.0"]);
}

#[test]
fn running_takes_back_only_the_record_whose_result_fails() {
    let settings = "aggregate = { n = 'count(DISTINCT v)', share = '60 / last(v)' }";
    let running =
        Instance::new("running", settings, "v:int").feed(&["1|1", "1|2", "1|0", "1|2", "1|0", "1|3"]);
    assert_eq!(running.rejected_origins(), ["in:3", "in:5"]);
    assert_eq!(running.rows(), ["1|1|60", "2|2|30", "2|2|30", "3|3|20"]);
}

#[test]
fn distinct_ints_are_known_again_once_they_are_floats() {
    let settings = "aggregate = { n = 'count(DISTINCT v)' }";
    let ints = Instance::new("running", settings, "v:int").feed(&["1|1", "1|2"]);
    assert_eq!(
        ints.changed("running", settings, "v:float").feed(&["1|2", "1|2.5"]).rows(),
        ["2.0|2", "2.5|3"]
    );
}

#[test]
fn a_key_at_the_limit_rejects_records_until_its_windows_close() {
    let hitters = "aggregate = { top = 'heavy_hitters(v, 1, 0.0001)' }";
    let records = |time, count| Vec::from_iter((0..count).map(|n| format!("{time}|{n:01000}")));
    for extra in ["", "corrections = '1s'"] {
        let settings = format!("size = '1000s'\nslide = '1s'\n{extra}\n{hitters}");
        let mut windows = Instance::new("window", &settings, "v:text").feed(&records(0, 10));
        windows.restart();
        let mut windows = windows.feed(&records(0, 24));
        // Each value takes a thousandth of a megabyte in each of a thousand windows.
        assert_eq!(windows.reasons().len(), 8);
        assert!(windows.reasons()[0].contains("the limit of 16 MiB"));
        windows.advance(900_000_000);
        assert_eq!(windows.feed(&records(900, 1)).reasons().len(), 8);
    }
    let long =
        Instance::new("window", &format!("count = 5\n{hitters}"), "v:text").feed(&[format!("1|{:02000}", 0)]);
    assert!(long.reasons()[0].contains("the limit for heavy hitters"));
}

#[test]
fn totals_without_windows_of_time_have_the_limit_too() {
    let calls = (0..16).map(|n| format!("a{n} = 'heavy_hitters(v, {}, 0.0001)'\n", n + 1));
    let settings = format!("count = 9999\n[operators.op.aggregate]\n{}", String::from_iter(calls));
    let records = Vec::from_iter((0..1100).map(|n| format!("1|{n:01000}")));
    let counted = Instance::new("window", &settings, "v:text").feed(&records);
    assert_eq!(counted.rejected_origins()[0], "in:1014");
}
