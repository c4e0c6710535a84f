//! `top`.

use crate::harness::{Instance, instant};

#[test]
fn records_that_share_a_time_are_ranked_with_nulls_last_and_ties_by_arrival() {
    let top = Instance::new("top", "by = ['n DESC', 'length(s)']\nlimit = 4", "n:int s:text *:json");
    let mut top = top.feed(&["1||a|", "1|2|bb|", "2|0|z|", "1|2|c|", "1|2|d|", "1|10|eee|{}", "2||y|"]);
    top.advance(instant("2"));
    assert_eq!(top.rows(), ["10|eee|1|{}", "2|c|2|", "2|d|3|", "2|bb|4|"]);
    let top = top.feed(&["1|99|late|"]).finish();
    assert_eq!((&top.rows()[4..], top.output.late), (&["0|z|1|", "|y|2|"].map(String::from)[..], 1));
}

#[test]
fn with_a_size_each_key_has_a_ranking_in_each_window() {
    let top = Instance::new("top", "key = 'k'\nsize = '10s'\nby = 'v asc'\nlimit = 1", "k:text v:json");
    let top = top.feed(&["1|a|10", "2|a|9", "3|b|5", "11|a|7", "4|b|{}"]).finish();
    assert_eq!(top.rows(), ["a|9|0|10|1", "b|5|0|10|1", "a|7|10|20|1"]);
    assert_eq!((top.sidecars()[0].0, top.rejected_origins()), (instant("10") - 1, vec!["in:5"]));
}

#[test]
fn a_key_holds_only_so_much() {
    let records = Vec::from_iter((0..34).map(|time| format!("{time}|{}", "x".repeat(1 << 20))));
    let top = Instance::new("top", "by = '1'\nlimit = 1", "v:text").feed(&records);
    assert_eq!(top.rejected_origins(), ["in:33", "in:34"]);
}
