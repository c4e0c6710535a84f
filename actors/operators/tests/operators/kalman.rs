//! `kalman`. The settings are chosen so that each gain is one half, and the arithmetic exact.

use crate::harness::{Instance, instant, schema};

const HALVING: &str = "field = 'v'\nq = 1\nr = 2";

#[test]
fn each_key_has_its_own_estimate_and_nulls_pass() {
    let kalman = Instance::new("kalman", &format!("key = ['k']\n{HALVING}"), "k:text v:int");
    let kalman = kalman.feed(&["0|a|8", "0|b|2", "1@7|a|", "0|c|", "0|a|10", "0|a|0"]);
    assert_eq!(kalman.rows(), ["a|4.0", "b|1.0", "a|", "c|", "a|7.0", "a|3.5"]);
    assert_eq!(kalman.sidecars()[2], (instant("1"), instant("7"), Some(3)));
    assert_eq!(kalman.operator.keys().0, 2);
    let definition = kalman.definition;
    assert_eq!(definition.schema, schema("k:text v:float"));
    assert_eq!(
        (definition.key, definition.needs_order, definition.waits_for_time),
        (Some(vec![0]), true, false)
    );
    assert_eq!(definition.overwrites.unwrap(), ["v"]);
}

#[test]
fn every_parameter_counts() {
    // The predicted variance is 4 and the gain 1/4 at first; then they are 12 and 3/8.
    let settings = "field = 'v'\na = 2\nh = 2\nq = 4\nr = 16\nx0 = 1\np0 = 0";
    assert_eq!(Instance::new("kalman", settings, "v:float").feed(&["0|12", "0|24"]).rows(), ["4.0", "11.0"]);
    let settings = "field = 'v'\nq = 0\nr = 1\np0 = 3";
    assert_eq!(Instance::new("kalman", settings, "v:float").feed(&["0|8"]).rows(), ["6.0"]);
}

#[test]
fn a_bad_measurement_is_rejected_and_leaves_the_estimate_alone() {
    let kalman = Instance::new("kalman", HALVING, "v:json");
    let kalman = kalman.feed(&["0|1.6e308", "0|-1.6e308", "0|[]", "0|-8e307"]);
    assert_eq!(kalman.rows(), ["8e307", "0.0"]);
    assert_eq!(kalman.rejected_origins(), ["in:2", "in:3"]);
}

#[test]
fn a_key_starts_afresh_after_its_ttl() {
    let kalman = Instance::new("kalman", &format!("ttl = '10s'\n{HALVING}"), "v:int");
    let mut kalman = kalman.feed(&["0|8", "9|8", "15|", "19|8"]);
    assert_eq!(kalman.rows(), ["4.0", "6.0", "", "4.0"]);
    kalman.advance(instant("29"));
    assert_eq!((kalman.operator.keys().0, kalman.definition.waits_for_time), (0, true));
}
