//! `filter` and `map`.

use crate::harness::{Instance, define, instant, schema};

#[test]
fn filter_drops_false_and_null_and_rejects_what_fails() {
    let filter = Instance::new("filter", "where = '6 / i > 1'", "i:int");
    let filter = filter.feed(&["1|6", "2|", "3|0", "4@9|2"]);
    assert_eq!(filter.rows(), ["2"]);
    assert_eq!(filter.sidecars(), [(instant("4"), instant("9"), Some(4))]);
    assert_eq!(filter.rejected_origins(), ["in:3"]);
    assert_eq!(filter.output.rejects[0].raw, br#"{"i":0}"#);
}

#[test]
fn map_sees_the_input_and_earlier_new_fields() {
    let settings = "set = { a = 'b', b = 'a', c = 'a * 10', d = 'c + b', e = 7 }";
    let map = Instance::new("map", settings, "a:int b:int").feed(&["0|1|2"]);
    assert_eq!(map.json(), [r#"{"a":2,"b":1,"c":10,"d":12,"e":7}"#]);
}

#[test]
fn map_rejects_a_record_as_it_came() {
    let map = Instance::new("map", "set = { i = '6 / i' }", "i:int").feed(&["1|0", "2@5|3"]);
    assert_eq!(map.rows(), ["2"]);
    assert_eq!(map.sidecars(), [(instant("2"), instant("5"), Some(2))]);
    assert_eq!(map.output.rejects[0].raw, br#"{"i":0}"#);
    assert!(map.reasons()[0].starts_with("`i` cannot be computed: "), "{:?}", map.reasons());
}

#[test]
fn keep_orders_and_closes_while_drop_leaves_other_fields() {
    let mapped = |settings| {
        Instance::new("map", settings, "a:int b:int *:json").feed(&[r#"0|1|2|{"z":9}"#]).json().remove(0)
    };
    assert_eq!(mapped("set = { c = 'a + b', d = 'c * 2' }\ndrop = ['a']"), r#"{"b":2,"c":3,"d":6,"z":9}"#);
    assert_eq!(mapped("set = { c = 'a + b' }\nkeep = ['c', 'a']"), r#"{"c":3,"a":1}"#);
    assert_eq!(mapped("keep = ['b', 'a']\ndrop = ['b']"), r#"{"a":1}"#);
    assert_eq!(mapped("drop = ['a', 'b']"), r#"{"z":9}"#);
}

#[test]
fn map_declares_what_it_changes() {
    let map = define("map", "set = { b = 'a / 2.0', d = 'a' }\nkeep = ['d', 'a', 'b']", "a:int b:int c:int")
        .unwrap();
    assert_eq!(map.schema, schema("d:int a:int b:float"));
    assert_eq!(map.overwrites.unwrap(), ["b", "d", "c"]);
    assert_eq!((map.key, map.needs_order, map.waits_for_time, map.reads_clock), (None, false, false, false));
}

#[test]
fn a_clock_is_noticed_wherever_it_is_read() {
    for (kind, settings) in [
        ("filter", "where = 't < now()'"),
        ("map", "set = { seen = 'now()' }"),
        ("running", "aggregate = { n = 'count(*) FILTER (WHERE t < now())' }"),
        ("window", "count = 2\naggregate = { n = 'max(now())' }"),
        ("window", "count = 2\naggregate = { n = 'max(t) < now()' }"),
    ] {
        assert!(define(kind, settings, "t:timestamp").unwrap().reads_clock, "{settings}");
    }
}

#[test]
fn a_map_that_swells_text_takes_small_batches() {
    let records =
        |sql| define("map", &format!("set = {{ x = '{sql}' }}"), "s:text n:int").unwrap().batch_records;
    assert_eq!(["upper(repeat(s, 2500))", "lpad(s, n)", "lpad(s, 8)"].map(records), [128, 128, records("s")]);
}
