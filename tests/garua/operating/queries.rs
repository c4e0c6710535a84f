//! Ad hoc queries on the records that a `recent` stage keeps.

use serde_json::{Value, json};

use crate::harness::{Cluster, LISTENING, field, wait_until};

#[test]
fn the_latest_records_can_be_filtered_and_outlive_a_move_and_a_crash() {
    let mut cluster = Cluster::start(&["a1", "a2"]);
    let plan = r#"
        adapt = false
        checkpoint_every = "100ms"
        sources.all = { type = "generator", count = 3000, interval = "1s", set = { big = "9007199254740993" }, time = { field = "ts" } }
        sources.never = { type = "generator", rate = 0.001, count = 2, keep = ["ts"] }
        operators.by_count = { type = "recent", inputs = ["all"], records = 1000, start_on = "a1" }
        operators.by_time = { type = "recent", inputs = ["by_count"], last = "10m" }
        sinks.out = { type = "file", inputs = ["by_time", "never"], path = "out.jsonl" }
    "#;
    cluster.apply("p", plan);
    wait_until("the records", || cluster.scratch.rows("out.jsonl").len() > 3000);
    let ask = |cluster: &Cluster, stage: &str, query: &str| {
        cluster.request("GET", &format!("/v1/plans/p/stages/{stage}/records?{query}"), "application/json", "")
    };
    let numbers = |(_, answer): (u16, Value)| answer.as_array().map(|all| field(all, "n"));
    assert_eq!(numbers(ask(&cluster, "by_count", "limit=5000")), Some(Value::from_iter(2000..3000)));
    assert_eq!(numbers(ask(&cluster, "by_time", "limit=5000")), Some(Value::from_iter(2400..3000)));
    assert_eq!(numbers(ask(&cluster, "by_time", "")), Some(Value::from_iter(2900..3000)));
    assert_eq!(
        cluster.json("query p by_count --where n%500=0 --limit 1")[0]["big"],
        json!(9007199254740993_i64)
    );
    assert!(
        cluster
            .garua("query p by_count --where n=2001")
            .expect(0, &[])
            .stdout
            .contains("2025-01-01T00:33:21Z")
    );
    for (stage, query, status, cause) in [
        ("by_time", "where=m>1", 422, "no field `m`"),
        ("by_time", "limit=0", 422, "`limit`"),
        ("all", "", 422, "only a `recent` stage"),
        ("none", "", 404, "no stage"),
    ] {
        let (found, problem) = ask(&cluster, stage, &query.replace('>', "%3E"));
        assert!(found == status && problem["detail"].as_str().unwrap().contains(cause), "{found} {problem}");
    }

    cluster.move_to("p", "by_count", 0, "a2");
    let is_whole = |cluster: &Cluster| {
        numbers(ask(cluster, "by_count", "where=n%25500%3D0")) == Some(json!([2000, 2500]))
    };
    wait_until("the records after the move", || is_whole(&cluster));
    cluster.restart_node("a2", LISTENING);
    cluster.wait_for_event("region-restarted");
    wait_until("the records after the crash", || is_whole(&cluster));
}
