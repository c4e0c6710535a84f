//! `running`.

use crate::harness::{Instance, define, instant, schema};

#[test]
fn every_record_gets_its_keys_aggregates_in_order_of_arrival() {
    let settings = "key = ['k']\naggregate = { v = 'sum(v)', a = 'first(v)', z = 'last(v)' }";
    let running = Instance::new("running", settings, "k:text v:int *:json");
    let running = running.feed(&["9|a|1|", "5@8|b|10|", "1|a||", r#"0|a|2|{"o":0}"#]);
    assert_eq!(running.rows(), ["a|1|1|1|", "b|10|10|10|", "a|1|1|1|", r#"a|3|1|2|{"o":0}"#]);
    assert_eq!(running.sidecars()[1], (instant("5"), instant("8"), Some(2)));
}

#[test]
fn a_key_starts_afresh_after_its_ttl_and_a_timer_frees_it() {
    let running = Instance::new("running", "ttl = '10s'\naggregate = { n = 'count(*)' }", "v:int");
    let mut running = running.feed(&["0|", "9|", "2|", "18|", "3@28|", "30|"]);
    assert_eq!(running.rows(), ["|1", "|2", "|3", "|4", "|1", "|2"]);
    running.advance(instant("40") - 1);
    assert_eq!(running.operator.keys().0, 1);
    running.advance(instant("40"));
    assert_eq!(running.operator.keys().0, 0);
}

#[test]
fn a_record_whose_result_fails_is_taken_back() {
    let settings = "key = ['k']\naggregate = { n = 'count(*)', share = '12 / sum(v)' }";
    let running = Instance::new("running", settings, "k:text v:int");
    let running = running.feed(&["0|a|2", "0|a|-2", "0|b|0", "0|a|1", "0|a|-3", "0|a|1"]);
    assert_eq!(running.rows(), ["a|2|1|6", "a|1|2|4", "a|1|3|3"]);
    assert_eq!(running.rejected_origins(), ["in:2", "in:3", "in:5"]);
    assert_eq!(running.operator.keys().0, 1);
}

#[test]
fn it_declares_its_key_order_and_timers() {
    let settings = "key = ['k']\naggregate = { v = 'avg(v)', n = 'count(*)' }";
    let running = define("running", settings, "v:int k:text").unwrap();
    assert_eq!(running.schema, schema("v:float k:text n:int"));
    assert_eq!((running.key, running.needs_order, running.waits_for_time), (Some(vec![1]), true, false));
    assert_eq!(running.overwrites.unwrap(), ["v", "n"]);
    assert!(define("running", &format!("ttl = '1m'\n{settings}"), "v:int k:text").unwrap().waits_for_time);
}
