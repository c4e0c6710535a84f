//! Going on with the state of an earlier definition.

use crate::harness::{Instance, define, instant};

const INTS: &str = "k:text x:int";
const FLOATS: &str = "k:text x:float";
const EVERY_FOLD: &str = "key = ['k']\naggregate = { n = 'count(x)', s = 'sum(x)', a = 'avg(x)', lo = 'min(x)', \
    hi = 'max(x)', f = 'first(x)', l = 'last(x)', v = 'var_pop(x)' }";

fn calls(table: &str) -> String {
    format!("key = ['k']\naggregate = {{ {table} }}")
}

#[test]
fn widened_totals_give_what_floats_would_have_given_all_along() {
    // Key b is never touched again. The record at 18 bridges two sessions of ints, that at 58 one of each.
    let before = ["10|a|-7", "11|a|3", "25|a|40", "12|b|-2", "13|b|5", "50|c|9", "14|d|", "15|e|1"];
    let after = ["18|a|0.5", "65|c|-1.5", "58|c|2.25", "15|d|1.5", "16|e|", "17|e|1e300"];
    let unmarked = |records: &[&str]| -> Vec<String> {
        records.iter().map(|record| record.replacen('|', "@0|", 1)).collect()
    };
    let (before, after) = (unmarked(&before), unmarked(&after));
    for (kind, keys) in [
        ("running", ""),
        ("window", "size = '100s'"),
        ("window", "size = '40s'\nslide = '20s'"),
        ("window", "gap = '10s'"),
        ("window", "count = 4"),
    ] {
        for settings in [EVERY_FOLD.to_owned(), calls("s = 'sum(x)'")] {
            let settings = format!("{keys}\n{settings}");
            let mut floats = Instance::new(kind, &settings, FLOATS).feed(&before);
            floats.emitted.clear();
            let expected = floats.feed(&after).finish();
            let ints = Instance::new(kind, &settings, INTS).feed(&before);
            let found = ints.changed(kind, &settings, FLOATS).feed(&after).finish();
            assert!(expected.rows().len() >= 4, "{settings}");
            assert_eq!((found.rows(), found.reasons()), (expected.rows(), expected.reasons()), "{settings}");
        }
    }
}

#[test]
fn a_sum_beyond_64_bits_is_widened_whole() {
    let (settings, large) = (calls("a = 'avg(x)'"), format!("1|a|{}", 1_i64 << 62));
    let ints = Instance::new("running", &settings, INTS).feed(&[&large; 7]);
    let floats = ints.changed("running", &settings, FLOATS).feed(&["2|a|0"]);
    assert_eq!(floats.rows(), [format!("a|0.0|{:?}", 7.0 * 2_f64.powi(59))]);
}

#[test]
fn input_fields_names_and_outer_expressions_may_change() {
    let earlier = calls("span = 'max(x) - min(x)', n = 'count(*)'");
    let later = calls("middle = '(MIN( x ) + max(x)) / 2 + 0 * max(x)', seen = '10 * count(*)'");
    let running = Instance::new("running", &earlier, "k:text gone:bool x:int").feed(&["1|a|true|2"]);
    let running = running.changed("running", &later, "x:float new:int k:text").feed(&["2|5|1|a"]);
    assert_eq!(running.rows(), ["5.0|1|a|3.5|20"]);

    let reordered =
        format!("size = '1m'\nslide = '60s'\n{}", calls("n = 'count(*)', lo = 'min(x)', hi = 'max(x)'"));
    let window = Instance::new("window", &format!("size = '60s'\n{earlier}"), INTS).feed(&["1|a|2"]);
    let window = window.changed("window", &reordered, "x:int k:text").feed(&["2|5|a"]).finish();
    assert_eq!(window.rows(), ["a|0|60|2|2|5"]);
}

#[test]
fn an_aggregate_appended_to_running_starts_empty() {
    let earlier = Instance::new("running", &calls("t = 'min(k)'"), INTS).feed(&["1|a|2"]);
    let later = calls("t = 'min(k)', n = 'count(*)'");
    let later = earlier.changed("running", &later, INTS).feed(&["2|a|3"]);
    let last = calls("t = 'min(k)', n = 'count(*)', s = 'sum(x)', l = 'last(k)'");
    let last = later.changed("running", &last, INTS).feed(&["3|a|4", "4|b|1"]);
    assert_eq!(last.rows(), ["a|4|a|2|4|a", "b|1|b|1|1|b"]);
}

#[test]
fn the_new_ttl_decides_what_has_lapsed() {
    for (old, new, count) in [
        ("ttl = '10s'", "", 2),
        ("ttl = '10s'", "ttl = '1m'", 2),
        ("ttl = '1m'", "ttl = '10s'", 1),
        ("", "ttl = '10s'", 1),
    ] {
        let settings = |ttl: &str| format!("{ttl}\n{}", calls("n = 'count(*)'"));
        let earlier = Instance::new("running", &settings(old), INTS).feed(&["1|a|0"]);
        let mut later = earlier.changed("running", &settings(new), INTS);
        later.advance(instant("30"));
        assert_eq!(later.feed(&["30|a|0"]).rows(), [format!("a|0|{count}")], "{old} to {new}");
    }
}

#[test]
fn kalman_goes_on_from_its_estimate_with_new_parameters() {
    let earlier = Instance::new("kalman", "key = ['k']\nfield = 'x'\nq = 0\nr = 1", INTS).feed(&["1|a|8"]);
    let later = earlier.changed("kalman", "key = ['k']\nfield = 'x'\nq = 0.5\nr = 3\nx0 = 99", FLOATS);
    assert_eq!(later.feed(&["2|a|12"]).rows(), ["a|6.0"]);
}

#[track_caller]
fn assert_refused(kind: &str, earlier: (&str, &str), later: (&str, &str), words: &str) {
    let [earlier, later] = [earlier, later].map(|(settings, fields)| define(kind, settings, fields).unwrap());
    let reason = later.can_inherit(&earlier).unwrap_err();
    assert!(reason.contains(words), "{reason:?} lacks {words:?}");
}

#[test]
fn other_windows_and_keys_are_refused() {
    for (earlier, later, words) in [
        ("size = '10s'", "size = '20s'", "its `size` was 10s"),
        ("size = '10s'", "size = '10s'\nslide = '5s'", "its `slide` was 10s"),
        ("size = '1y'", "size = '12us'", "its `size` was 12mo"),
        ("size = '1d'", "size = '1d'\nzone = '+01:00'", "it had no `zone`"),
        ("size = '1d'\nzone = '+01:00'", "size = '1d'", "its `zone` was +01:00"),
        ("size = '10s'", "gap = '10s'", "its `size` was 10s"),
        ("gap = '10s'", "gap = '11s'", "its `gap` was 10s"),
        ("count = 3", "count = 4", "its `count` was 3"),
        ("count = 3", "count = 3\nkey = ['k']", "it had no `key`"),
        ("count = 3\nkey = ['k', 'x']", "count = 3\nkey = ['x', 'k']", "its `key` was k (text), x (int)"),
        ("count = 3", "count = 3\naggregate = { n = 'count(*)' }", "did not compute"),
    ] {
        assert_refused("window", (earlier, INTS), (later, INTS), words);
    }
    let by_number = "count = 3\nkey = ['x']";
    assert_refused("window", (by_number, INTS), (by_number, FLOATS), "its `key` was x (int)");
    let (x, y) = ("field = 'x'\nq = 1\nr = 1", "field = 'y'\nq = 1\nr = 1");
    assert_refused("kalman", (x, "x:int y:int"), (y, "x:int y:int"), "its `field` was x");
}

#[test]
fn other_calls_are_refused() {
    let long = format!("a = 'count(*) FILTER (WHERE {}x =", "ok OR ".repeat(900));
    let (one, two) = (calls(&format!("{long} 1)'")), calls(&format!("{long} 2)'")));
    assert_refused("running", (&one, "k:text x:int ok:bool"), (&two, "k:text x:int ok:bool"), "it computed");
    for (earlier, later, words) in [
        ("a = 'min(x)'", "a = 'max(x)'", "min(x)"),
        ("a = 'count(*)'", "a = 'count(x)'", "count(*)"),
        ("a = 'sum((x + 1) * 2)'", "a = 'sum(x + 1 * 2)'", "it computed"),
        ("a = 'sum(-(x + 1))'", "a = 'sum(-x + 1)'", "it computed"),
        (r#"a = "count(k IN ('a', 'b'))""#, r#"a = "count(k IN ('a'', ''b'))""#, "count(k IN ('a', 'b'))"),
        ("a = 'count(*) filter(where x>1)'", "a = 'count(*)'", "count(*) FILTER (WHERE x > 1)"),
        ("a = 'sum(x)'", "a = 'sum(x) FILTER (WHERE x > 1)'", "sum(x)"),
        ("a = 'sum(x) FILTER (WHERE x IN (1, 2))'", "a = 'sum(x) FILTER (WHERE x IN (1, 3))'", "it computed"),
        ("a = 'min(x)', b = 'max(x)'", "a = 'min(x)'", "max(x)"),
        ("a = 'min(x)', b = 'max(x)'", "b = 'max(x)', a = 'min(x)'", "came before"),
        ("a = 'min(x)'", "b = 'max(x)', a = 'min(x)'", "which is not last"),
    ] {
        assert_refused("running", (&calls(earlier), INTS), (&calls(later), INTS), words);
    }
    let last = calls("a = 'last(x)'");
    assert_refused("running", (&last, FLOATS), (&last, INTS), "was float");
    assert_refused("running", (&last, INTS), (&last, "k:text x:timestamp"), "was int");
}

#[test]
fn a_new_every_holds_at_once() {
    let systematic = |every| format!("method = 'systematic'\nevery = {every}");
    let earlier = Instance::new("sample", &systematic(1_000_000), INTS).feed(&["1|a|0"]);
    assert_eq!(earlier.changed("sample", &systematic(2), INTS).feed(&["2|a|1"; 10]).rows(), ["a|1"; 5]);

    for (old, new, passed) in [("1h", "2s", &["a|3", "a|5"][..]), ("2s", "1h", &[])] {
        let earlier = Instance::new("throttle", &format!("every = '{old}'"), INTS).feed(&["1|a|1"]);
        let later = earlier.changed("throttle", &format!("every = '{new}'"), INTS);
        assert_eq!(later.feed(&["2|a|2", "3|a|3", "4|a|4", "5|a|5"]).rows(), passed);
    }
}
