//! Named streams between plans that start, stop, crash and change separately.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{Cluster, LISTENING, Scratch, field, wait_for, wait_until};

/// The numbers from 0, a millisecond apart, into the stream `raw` on node `a1`.
pub(crate) fn collect(source_keys: &str, sink_keys: &str) -> String {
    format!(
        r#"checkpoint_every = "100ms"
        [sources.numbers]
        type = "generator"
        interval = "1ms"
        time = {{ field = "ts" }}
        {source_keys}
        [sinks.out]
        type = "stream"
        inputs = ["numbers"]
        name = "raw"
        place = {{ node = "a1" }}
        {sink_keys}"#
    )
}

/// From a stream into `file`.
pub(crate) fn store(stream: &str, source_keys: &str, file: &str) -> String {
    format!(
        r#"checkpoint_every = "100ms"
        [sources.in]
        type = "stream"
        name = "{stream}"
        {source_keys}
        [sinks.out]
        type = "file"
        inputs = ["in"]
        path = "{file}""#
    )
}

/// From `raw` through one operator into `made`.
fn process(operator: &str, node: &str) -> String {
    format!(
        r#"checkpoint_every = "100ms"
        [sources.in]
        type = "stream"
        name = "raw"
        [operators.work]
        inputs = ["in"]
        {operator}
        [sinks.out]
        type = "stream"
        inputs = ["work"]
        name = "made"
        place = {{ node = "{node}" }}"#
    )
}

fn stream(cluster: &Cluster, name: &str) -> Value {
    let streams = cluster.get("/v1/streams");
    streams.as_array().unwrap().iter().find(|stream| stream["name"] == name).cloned().unwrap_or_default()
}

fn count(cluster: &Cluster, name: &str, pointer: &str) -> u64 {
    stream(cluster, name).pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
}

fn wait_for_more(cluster: &Cluster, name: &str, pointer: &str) {
    let before = count(cluster, name, pointer);
    wait_until(pointer, || count(cluster, name, pointer) > before);
}

#[track_caller]
fn delete(cluster: &Cluster, plan: &str) {
    cluster.garua(&format!("delete {plan}")).expect(0, &[]);
}

pub(crate) fn wait_for_rows(cluster: &Cluster, file: &str, count: u64) -> Vec<Value> {
    wait_until("all records", || cluster.scratch.read(file).matches('\n').count() as u64 >= count);
    cluster.scratch.rows(file)
}

#[track_caller]
fn assert_numbers(rows: &[Value], expected: std::ops::Range<u64>) {
    let wrong = rows.iter().zip(expected.clone()).find(|(row, n)| row["n"] != *n);
    assert_eq!((wrong, rows.len() as u64), (None, expected.end - expected.start));
}

#[track_caller]
fn assert_refused((status, problem): (u16, Value), expected: u16, words: &str) {
    assert!(status == expected && problem["detail"].as_str().unwrap().contains(words), "{status}: {problem}");
}

#[test]
fn collecting_processing_and_storing_are_stopped_and_replaced_separately() {
    let cluster = Cluster::start(&["a1", "b1"]);
    let version = |set: &str| process(&format!("type = \"map\"\nset = {{ {set} }}"), "b1");
    cluster.apply("collect", &collect("rate = 2000", ""));
    wait_for_more(&cluster, "raw", "/kept/records");
    cluster.apply("process", &version("v = \"1\", old = \"true\""));
    cluster.apply("store", &store("made", "", "out.jsonl"));
    assert_eq!(cluster.instance("store", "in", 0)["node"], "b1");
    cluster.wait_for_output("out.jsonl");

    delete(&cluster, "store");
    wait_for_more(&cluster, "made", "/subscriptions/0/unread");
    cluster.apply("process", &version("v = \"2.5\", new = \"'yes'\""));
    wait_for_more(&cluster, "made", "/kept/published");
    cluster.apply("store", &store("made", "", "out.jsonl"));
    cluster.wait_for_output("out.jsonl");

    delete(&cluster, "process");
    wait_for_more(&cluster, "raw", "/subscriptions/0/unread");
    delete(&cluster, "collect");
    let published = count(&cluster, "raw", "/kept/published");
    cluster.apply("process", &version("v = \"3\""));
    let rows = wait_for_rows(&cluster, "out.jsonl", published);
    assert_numbers(&rows, 0..published);
    let mut versions: Vec<_> =
        rows.iter().map(|row| json!([row["v"].as_f64(), row["old"], row["new"]])).collect();
    versions.dedup();
    assert_eq!(json!(versions), json!([[1.0, true, null], [2.5, null, "yes"], [3.0, null, null]]));
    for name in ["raw", "made"] {
        wait_until("the trimming", || stream(&cluster, name)["kept"]["bytes"] == 0);
    }
    assert_eq!(cluster.events("plan-cut-short"), [] as [Value; 0]);
}

#[test]
fn killing_the_home_costs_no_record_and_windows_close_by_the_publishers_watermark() {
    let mut cluster = Cluster::start(&["a1", "a2"]);
    // Its subscription keeps the first records until both subscribers run.
    let copy = store("raw", "schema = { n = \"int\" }\nplace = { node = \"a1\" }", "copy.jsonl");
    cluster.apply("copy", &copy);
    delete(&cluster, "copy");
    cluster.apply("collect", &collect("rate = 1000\ncount = 100001", ""));
    let window = "type = \"window\"\nsize = \"1s\"\naggregate = { count = \"count(*)\", least = \"min(n)\" }";
    cluster.apply("process", &process(window, "a2"));
    cluster.apply("copy", &copy);
    cluster.apply("store", &store("made", "", "windows.jsonl"));
    for stays_away in [false, true, false] {
        cluster.wait_for_output("copy.jsonl");
        if stays_away {
            cluster.nodes.remove("a1");
            cluster.wait_for_event("leader-replaced");
        }
        cluster.restart_node("a1", LISTENING);
    }
    cluster.wait_for_output("copy.jsonl");
    cluster.run_out("collect", "numbers");

    assert_numbers(&wait_for_rows(&cluster, "copy.jsonl", 100_001), 0..100_001);
    // The last record's window stays open.
    let windows = wait_for_rows(&cluster, "windows.jsonl", 100);
    assert_eq!(field(&windows, "count"), json!(vec![1000; 100]));
    assert_eq!(field(&windows, "least"), (0..100).map(|second| second * 1000).collect::<Value>());
    assert_eq!(cluster.events("guarantee-broken"), [] as [Value; 0]);
}

#[test]
fn a_collector_of_two_regions_publishes_all_that_it_read_before_it_is_deleted() {
    let cluster = Cluster::start(&["a1"]);
    // With no regular checkpoint, only the deletion gets the records out.
    let plan = r#"checkpoint_every = "1h"
        sources.in = { type = "tcp", listen = "127.0.0.1:0", schema = { n = "int" } }
        sinks.out = { type = "stream", inputs = ["in"], name = "raw" }"#;
    cluster.apply("collect", plan);
    let address = cluster.wait_for_address("collect", "in");
    let lines: String = (0..1000).map(|n| format!("{}\n", json!({ "n": n }))).collect();
    TcpStream::connect(address).unwrap().write_all(lines.as_bytes()).unwrap();
    wait_until("the records", || cluster.instance("collect", "in", 0)["records_in"] == 1000);
    delete(&cluster, "collect");
    assert_eq!(cluster.events("plan-cut-short"), [] as [Value; 0]);
    cluster.apply("store", &store("raw", "", "out.jsonl"));
    assert_numbers(&wait_for_rows(&cluster, "out.jsonl", 1000), 0..1000);
}

#[test]
fn a_subscriber_goes_back_to_a_savepoint_while_the_stream_keeps_the_records() {
    let cluster = Cluster::start(&["a1"]);
    let subscriber = store("raw", "schema = { n = \"int\" }", "out.jsonl");
    cluster.apply("keeper", &subscriber);
    delete(&cluster, "keeper");
    cluster.apply("store", &subscriber);
    cluster.garua("savepoint take store start").expect(0, &[]);
    cluster.apply("collect", &collect("count = 100", ""));
    wait_for_rows(&cluster, "out.jsonl", 100);
    delete(&cluster, "store");

    cluster.scratch.write("store.toml", subscriber).write("out.jsonl", "");
    cluster.garua("apply store.toml --from-savepoint start").expect(0, &[]);
    assert_numbers(&wait_for_rows(&cluster, "out.jsonl", 100), 0..100);
}

#[test]
fn a_spent_budget_makes_the_publisher_wait_for_a_subscriber() {
    let cluster = Cluster::start(&["a1"]);
    cluster.apply("collect", &collect("count = 60000", "budget = \"64kB\""));
    cluster.wait_for_event("stream-full");
    let kept = stream(&cluster, "raw")["kept"].clone();
    assert!(kept["full"] == true && kept["bytes"].as_u64() < Some(128_000), "{kept}");
    wait_until("the node's report", || cluster.node("a1")["disk"]["used_bytes"].as_u64() >= Some(64_000));
    let status = || cluster.instance("collect", "out", 0)["connection"].clone();
    wait_until("the sink's status", || status() == "waits: the stream's budget is spent");

    cluster.apply("store", &store("raw", "", "out.jsonl"));
    cluster.wait_for_state("collect", "finished");
    assert_numbers(&wait_for_rows(&cluster, "out.jsonl", 60_000), 0..60_000);
}

#[test]
fn dropping_the_oldest_counts_what_a_stopped_subscriber_loses() {
    let cluster = Cluster::start(&["a1"]);
    let subscriber = store("raw", "schema = { n = \"int\" }", "out.jsonl");
    cluster.apply("store", &subscriber);
    delete(&cluster, "store");
    cluster.apply("collect", &collect("count = 60000", "budget = \"64kB\"\nwhen_spent = \"drop-oldest\""));
    cluster.wait_for_state("collect", "finished");
    let lost = count(&cluster, "raw", "/subscriptions/0/lost");
    assert!(lost > 0 && count(&cluster, "raw", "/kept/bytes") < 64_000);
    let event = wait_for("the event", || cluster.events("stream-records-lost").pop());
    assert_eq!(event["details"]["subscription"], "store.in");

    cluster.apply("store", &subscriber);
    assert_numbers(&wait_for_rows(&cluster, "out.jsonl", 60_000 - lost), lost..60_000);
    wait_until("the count", || cluster.instance("store", "in", 0)["dropped"] == lost);
    assert_eq!(count(&cluster, "raw", "/subscriptions/0/lost"), lost);
}

#[test]
fn a_plan_that_cannot_write_out_what_it_read_is_stopped_and_reported() {
    let cluster = Cluster::start(&["a1"]);
    cluster.apply("collect", &collect("", "budget = \"64kB\""));
    wait_until("a full stream", || stream(&cluster, "raw")["kept"]["full"] == true);
    delete(&cluster, "collect");
    assert_eq!(field(&cluster.events("plan-cut-short"), "plan"), json!(["collect"]));
}

#[test]
fn streams_are_guarded_listed_and_deleted_and_outlive_the_coordinator() {
    let mut cluster = Cluster::start(&["a1", "b1"]);
    assert_refused(cluster.try_apply("store", &store("raw", "", "out.jsonl")), 422, "there is no stream");
    cluster.apply("collect", &collect("rate = 100", ""));
    assert_refused(cluster.try_apply("second", &collect("", "")), 409, "`collect` publishes to stream `raw`");
    let with_int = collect("rate = 9\nset = { m = \"1\" }", "");
    cluster.apply("collect", &with_int);
    assert_refused(
        cluster.try_apply("collect", &with_int.replace("\"1\"", "\"'1'\"")),
        422,
        "`m` is text, but int",
    );
    for (keys, words) in [
        ("place = { node = \"b1\" }", "lives on node `a1`"),
        ("schema = { n = \"text\" }", "`n` is int in the stream"),
    ] {
        assert_refused(cluster.try_apply("store", &store("raw", keys, "out.jsonl")), 422, words);
    }
    let named = |file| store("raw", "subscription = \"archive\"\nstart = \"latest\"", file);
    cluster.apply("store", &named("out.jsonl"));
    assert_refused(cluster.try_apply("other", &named("other.jsonl")), 409, "as `archive`");
    assert_refused(cluster.ask_to_move("store", "in", 0, "b1"), 422, "its stream is on that node");

    cluster.restart_coordinator();
    cluster.wait_for_nodes();
    let garua = |arguments: &str| cluster.garua(&format!("streams {arguments}"));
    let listed = cluster.json("streams list");
    let raw = &listed[0];
    assert_eq!(
        json!([raw["node"], raw["publisher"], raw["budget_bytes"], raw["subscriptions"][0]["plan"]]),
        json!(["a1", "collect", 1_000_000_000, "store"])
    );
    assert!(garua("list").stdout.contains("archive"));
    garua("delete raw").expect(1, &["the plan `collect` uses stream `raw`"]);
    garua("unsubscribe raw archive").expect(1, &["the plan `store` reads as `archive`"]);
    ["store", "collect"].iter().for_each(|plan| delete(&cluster, plan));
    garua("unsubscribe raw archive").expect(0, &[]);
    assert!(garua("unsubscribe raw archive").stderr.contains("no subscription"));
    garua("delete raw").expect(0, &[]);
    assert!(garua("delete raw").stderr.contains("there is no stream"));
    assert_eq!(cluster.get("/v1/streams"), json!([]));
    assert!(!cluster.scratch.path("nodes/a1/streams/raw.stream").exists());
}

#[test]
fn a_home_that_has_lost_a_stream_is_reported() {
    let mut cluster = Cluster::start(&["a1"]);
    cluster.apply("collect", &collect("count = 60000", "budget = \"64kB\""));
    // The coordinator has then seen the log.
    cluster.wait_for_event("stream-full");
    cluster.nodes.clear();
    std::fs::remove_dir_all(cluster.scratch.path("nodes/a1/streams")).unwrap();
    cluster.restart_node("a1", LISTENING);
    let event = wait_for("the event", || cluster.events("guarantee-broken").pop());
    assert_eq!(event["details"]["stream"], "raw");
}

#[test]
fn check_takes_a_plan_with_streams_and_run_refuses_it() {
    let scratch = Scratch::new();
    for plan in [collect("", ""), process("type = \"filter\"\nwhere = \"n > 1\"", "a1")] {
        scratch.run(&plan).expect(2, &["a named stream lives on a node of a cluster", "garua apply"]);
        assert!(scratch.garua("check plan.toml").expect(0, &[]).stdout.contains("exactly-once"));
    }
    for (plan, words) in [
        (collect("", "budget = \"1kB\""), "not from 64kB"),
        (collect("", "when_spent = \"drop\""), "drop-oldest"),
        (collect("", "parallelism = 2"), "one publisher"),
        (store("../raw", "", "out.jsonl"), "letters, digits"),
    ] {
        scratch.write("plan.toml", plan).garua("check plan.toml").expect(2, &[words]);
    }
}

#[test]
fn records_pass_through_a_stream_whose_node_they_have_filled() {
    let mut cluster = Cluster::start(&["b1"]);
    cluster.start_node("a1", &format!("{LISTENING} --disk-budget 1MB"));
    cluster.wait_for_nodes();
    cluster.apply("collect", &collect("count = 8000\nnoise = 500\nplace.node = 'a1'", ""));
    cluster.apply("store", &store("raw", "", "out.jsonl"));
    cluster.wait_for_state("collect", "finished");
    wait_until("all records", || cluster.scratch.read("out.jsonl").matches('\n').count() >= 8000);
    assert_eq!(field(&cluster.scratch.rows("out.jsonl"), "n"), json!(Vec::from_iter(0..8000)));
}
