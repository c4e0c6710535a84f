//! A plan's `limits`.

use serde_json::json;

use crate::harness::{Cluster, Scratch, field, wait_until};

const RECORDS: u64 = 60_000;

fn hoarder(limits: &str) -> String {
    format!(
        r#"limits = {{ {limits} }}
           checkpoint_every = "200ms"
           sources.in = {{ type = "generator", count = {RECORDS}, noise = 100 }}
           operators.hoard = {{ type = "running", inputs = ["in"], key = ["noise"], aggregate.seen = "count(*)" }}
           operators.bare = {{ type = "map", inputs = ["hoard"], keep = ["n"] }}
           sinks.out = {{ type = "file", inputs = ["bare"], path = "out.jsonl" }}"#
    )
}

#[test]
fn a_plan_past_its_memory_waits_beside_one_that_goes_on_and_loses_nothing_once_the_limit_is_raised() {
    let cluster = Cluster::start(&["a"]);
    cluster.apply("p", &hoarder("memory = '1MB', cpu = 0.5"));
    let status = cluster.wait_for_state("p", "degraded");
    assert!(
        status["reason"].as_str().unwrap().contains("past its `limits.memory`, 1000000 bytes"),
        "{status}"
    );
    let keys = || cluster.instance("p", "hoard", 0)["keys"].as_u64().unwrap();
    let held_at = keys();
    cluster.apply("other", &hoarder("").replace("out.jsonl", "other.jsonl").replace("60000", "20000"));
    cluster.wait_for_state("other", "finished");
    assert!(keys() == held_at && held_at < RECORDS / 2, "{held_at}");

    cluster.apply("p", &hoarder("memory = '1GB'"));
    wait_until("the end", || cluster.get("/v1/plans/p")["state"] == "finished");
    assert_eq!(field(&cluster.scratch.rows("out.jsonl"), "n"), json!(Vec::from_iter(0..RECORDS)));
}

#[test]
fn a_plan_that_is_run_by_hand_fails_at_its_memory_and_a_wrong_limit_is_named() {
    let scratch = Scratch::new();
    scratch.run(&hoarder("memory = '1MB'")).expect(1, &["stage `hoard` failed", "`limits.memory`"]);
    scratch.run(&hoarder("cpu = 0")).expect(2, &["key `limits.cpu`", "not from 0.01"]);
    scratch.run(&hoarder("memory = 5")).expect(2, &["key `limits.memory`", "a size with its unit"]);
}
