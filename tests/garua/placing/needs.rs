//! First placement by what stages declare, across plans, and what the cluster says of its size.

use serde_json::{Value, json};

use crate::harness::{Cluster, Scratch, field, wait_for};

fn plan(top: &str, keys: &str) -> String {
    format!(
        r#"
        {top}
        sources.in = {{ type = "generator", rate = 10, place = {{ node = "a" }} }}
        operators.work = {{ type = "filter", inputs = ["in"], where = "true", {keys} }}
        sinks.out = {{ type = "file", inputs = ["work"], path = "out-{}.jsonl", place = {{ node = "a" }} }}
        "#,
        top.len()
    )
}

fn hosts(cluster: &Cluster, plan: &str) -> Value {
    field(&cluster.instances(plan, "work"), "node")
}

#[test]
fn memory_is_shared_out_between_plans_and_a_plan_that_does_not_fit_is_refused() {
    let cluster = Cluster::start(&["a", "b"]);
    let free = wait_for("the free memory", || cluster.node("a")["free_memory_bytes"].as_u64());
    // One fits a node, and two do not, however much other programs take and give back meanwhile.
    let large = |top| plan(top, &format!("needs = {{ memory = '{}B' }}", free / 10 * 7));
    cluster.apply("one", &large("#"));
    cluster.apply("two", &large("##"));
    assert_eq!([hosts(&cluster, "one"), hosts(&cluster, "two")], [json!(["a"]), json!(["b"])]);

    let (status, refusal) = cluster.try_apply("three", &large("###"));
    assert!(status == 422 && refusal["stage"] == "work" && refusal["key"] == "needs", "{refusal}");
    assert!(refusal["detail"].to_string().contains("short of memory"), "{refusal}");
    let (status, refusal) = cluster.ask_to_move("one", "work", 0, "b");
    assert!(status == 409 && refusal["detail"].to_string().contains("of memory left"), "{refusal}");
    cluster.garua("scale one work 2").expect(2, &["short of memory"]);

    cluster.apply("one", &large("#").replace("true", "n > 3"));
    cluster.garua("delete two").expect(0, &[]);
    cluster.apply("three", &large("###"));
}

#[test]
fn a_stage_that_needs_a_gpu_runs_only_where_there_is_one() {
    let mut cluster = Cluster::start(&["a"]);
    let hungry = plan("", "needs = { gpu = true }");
    let (status, refusal) = cluster.try_apply("p", &hungry);
    assert!(status == 422 && refusal["detail"].to_string().contains("needs a GPU"), "{refusal}");
    cluster.start_node("g", "--listen 127.0.0.1:0 --label gpu");
    cluster.apply("p", &hungry);
    assert_eq!(hosts(&cluster, "p"), json!(["g"]));
    assert_eq!(cluster.ask_to_move("p", "work", 0, "a").0, 409);
}

#[test]
fn policies_pack_or_deal_and_status_says_whether_nodes_are_short_or_spare() {
    let cluster = Cluster::start(&["a", "b", "c", "d", "e", "f", "g"]);
    assert!(cluster.garua("status").stdout.contains("spare nodes: a, b, c, d, e, f, g"));
    cluster.apply("dealt", &plan("placement = 'round-robin'", "parallelism = 3"));
    assert_eq!(hosts(&cluster, "dealt"), json!(["b", "c", "d"]));
    cluster.apply("packed", &plan("placement = 'r-storm'", "parallelism = 3"));
    assert_eq!(hosts(&cluster, "packed"), json!(["a", "a", "a"]));
    assert!(cluster.garua("explain packed work").stdout.contains("R-Storm's distance was 0.00 on `a`"));
    assert_eq!(cluster.get("/v1/capacity"), json!({"shortages": [], "spare_nodes": ["e", "f", "g"]}));

    cluster.apply("greedy", &plan("", "needs = { cpu = 1000 }"));
    let capacity = wait_for("a shortage", || {
        Some(cluster.get("/v1/capacity")).filter(|it| it["shortages"] != json!([]))
    });
    assert_eq!(capacity["spare_nodes"], json!([]));
    assert!(cluster.garua("status").stdout.contains("its instances declare 1000.00"));
}

#[test]
fn bad_needs_and_policies_are_refused_with_their_cause() {
    let scratch = Scratch::new();
    for (top, keys, cause) in [
        ("placement = 'rizu'", "needs = {}", "did you mean"),
        ("placement = { aim = 'speed' }", "needs = {}", "unknown value"),
        ("placement = { policy = 'rizou', aim = 'price' }", "needs = {}", "has no aim"),
        ("", "needs = 2", "write it as"),
        ("", "needs = { cpu = -1 }", "is not from 0 to 1024"),
        ("", "needs = { memory = 'lots' }", "not a number with a unit"),
        ("", "needs = { memory = 5 }", "a size with its unit"),
        ("", "needs = { cpu = 1e300 }", "1e300 is not"),
        ("", "needs = { ram = '1GB' }", "unknown key"),
    ] {
        scratch.write("p.toml", plan(top, keys)).garua("check p.toml").expect(2, &[cause]);
    }
}
