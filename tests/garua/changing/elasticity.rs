//! Stages are scaled and regrouped unasked, on real node processes. No test here depends on a gain in speed.

use serde_json::json;

use crate::harness::plans::COSTLY;
use crate::harness::{Cluster, field, wait_until};

/// It has more records than it can take, and `top` goes before its stages.
fn overloaded(top: &str, key: &str, parallelism: &str) -> String {
    format!(
        r#"
        {top}
        [sources.in]
        type = "generator"
        set = {{ key = "{key}" }}
        # Credit is in bytes, so this keeps short the backlog that a change waits behind.
        noise = 2000
        [operators.totals]
        type = "running"
        inputs = ["in"]
        key = ["key"]
        aggregate = {{ seen = "count(*)", total = "sum({COSTLY})" }}
        parallelism = {parallelism}
        [operators.small]
        type = "map"
        inputs = ["totals"]
        keep = ["n", "seen"]
        [sinks.out]
        type = "file"
        inputs = ["small"]
        path = "out.jsonl"
        "#
    )
}

#[test]
fn more_instances_for_one_key_are_tried_and_undone_and_no_record_is_lost() {
    let cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &overloaded("", "0", "{ min = 1, max = 2 }"));
    assert!(cluster.wait_for_event("adapt-started")["message"].to_string().contains("scale from 1 to 2"));
    let undone = cluster.wait_for_event("adapt-undone");
    assert!(undone["message"].to_string().contains("do not spread"), "{undone}");
    assert!(
        undone["details"]["seen_gain"].as_f64() <= Some(1.0) && undone["details"]["expected_gain"] == 2.0
    );
    let operation = cluster.follow((202, json!({ "id": undone["details"]["operation"] })));
    assert!(operation["state"] == "done" && operation["reason"].is_string(), "{operation}");
    assert_eq!(cluster.instances("p", "totals").len(), 1);
    wait_until("the note", || {
        cluster.get("/v1/plans/p")["notes"].to_string().contains("`totals` is overloaded")
    });

    cluster.wait_for_output("out.jsonl");
    cluster.garua("delete p").expect(0, &[]);
    let rows = cluster.scratch.rows("out.jsonl");
    assert!(rows.iter().zip(0..).all(|(row, n)| row["n"] == n && row["seen"] == n + 1));
}

#[test]
fn busy_key_groups_go_to_an_idle_instance() {
    let cluster = Cluster::start(&["a", "b"]);
    // Their key groups are 54 and 28.
    cluster.apply("p", &overloaded("", "if(n % 2 = 0, 'a', 'b')", "2"));
    let keys = || field(&cluster.instances("p", "totals"), "keys");
    wait_until("both keys on one instance", || keys() == json!([2, 0]) || keys() == json!([0, 2]));
    assert!(cluster.wait_for_event("adapt-started")["message"].to_string().contains("move key groups"));
    wait_until("a key on each", || keys() == json!([1, 1]));
}

#[test]
fn advice_changes_nothing() {
    let cluster = Cluster::start(&["a"]);
    let plan = overloaded("adapt = 'advise'", "n % 100", "{ min = 1, max = 2 }");
    let (status, refusal) = cluster.try_apply("p", &plan.replace("advise", "maybe"));
    assert!(status == 422 && refusal["fix"].to_string().contains("advise"), "{refusal}");
    cluster.apply("p", &plan);
    assert!(
        cluster.wait_for_event("adapt-advised")["message"].to_string().contains("should scale from 1 to 2")
    );
    assert_eq!(cluster.get("/v1/operations"), json!([]));
}
