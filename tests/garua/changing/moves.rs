//! Instances move between real node processes, and the output is that of `garua run`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use rustix::process::Signal;

use crate::harness::plans::{CHAIN, assert_same_rows, in_one_process, numbers_as_csv};
use crate::harness::{Cluster, public_data, wait_until};

/// Moves the stage `windows` twenty times, each time with more of `file` read.
fn twenty_moves(file: &str, time: &str, window: &str, results: usize) {
    let Some(data) = public_data() else { return };
    let plan = format!(
        r#"
        [sources.in]
        type = "file"
        path = {:?}
        place = {{ node = "a" }}
        rate = 250
        {time}
        [operators.windows]
        type = "window"
        inputs = ["in"]
        {window}
        [sinks.out]
        type = "file"
        inputs = ["windows"]
        path = "out.jsonl"
        place = {{ node = "c" }}
        "#,
        data.join(file)
    );
    let mut cluster = Cluster::start(&["b", "c"]);
    cluster.start_node("a", &format!("--listen 127.0.0.1:0 --allow-path {}", data.display()));
    cluster.apply("p", &plan);
    for _ in 0..20 {
        cluster.wait_for_progress("p", "windows", 0);
        cluster.move_on("p", "windows", 0);
    }
    assert_eq!(cluster.instance("p", "in", 0)["state"], "running");
    cluster.run_out("p", "in");

    let output = cluster.scratch.read("out.jsonl");
    assert_eq!(output.lines().count(), results);
    assert!(output == in_one_process(&plan).read("out.jsonl"));
}

#[test]
fn count_windows_per_mote_are_moved_twenty_times() {
    let window = r#"key = ["mote_id"]
        count = 100
        aggregate = { n = "count(*)", mean = "avg(temperature)", spread = "stddev(humidity)", from = "first(reading)", to = "last(reading)" }"#;
    twenty_moves("sensors/telosb_multihop_labelled.csv", "", window, 188);
}

#[test]
fn hourly_windows_of_a_temperature_series_are_moved_twenty_times() {
    let window = r#"size = "1h"
        aggregate = { n = "count(*)", mean = "avg(value)", most = "max(value)" }"#;
    twenty_moves(
        "sensors/nab/machine_temperature_system_failure.csv",
        r#"time = { field = "timestamp" }"#,
        window,
        1891,
    );
}

#[test]
fn sources_operators_and_sinks_all_move_and_one_node_only_dials_out() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.start_node("c", "--allow-path .");
    cluster.apply("p", CHAIN);
    for _ in 0..3 {
        for (stage, index) in
            [("in", 0), ("smooth", 0), ("smooth", 1), ("sessions", 0), ("sessions", 1), ("out", 0)]
        {
            cluster.wait_for_progress("p", "in", 0);
            cluster.move_on("p", stage, index);
        }
    }
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}

#[test]
fn moves_asked_for_all_at_once_run_in_turn() {
    let cluster = Cluster::start(&["a", "b", "c"]);
    cluster.apply("p", CHAIN);
    let asked: Vec<_> = (0..12)
        .map(|nth| cluster.ask_to_move("p", ["smooth", "sessions"][nth % 2], 0, ["a", "b", "c"][nth % 3]))
        .collect();
    for answer in asked {
        assert_eq!(cluster.follow(answer)["state"], "done");
    }
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}

#[test]
fn a_blocked_instance_moves_with_all_that_it_has_in_flight() {
    let (cluster, server) = (Cluster::start(&["a", "b", "c"]), TcpListener::bind("127.0.0.1:0").unwrap());
    cluster.apply(
        "p",
        &format!(
            r#"sources.in = {{ type = "generator", count = 30000, noise = 1000, keep = ["n"], start_on = "a" }}
               operators.seen = {{ type = "running", inputs = ["in"], aggregate = {{ seen = "count(*)" }}, start_on = "b" }}
               sinks.out = {{ type = "tcp", inputs = ["seen"], connect = "{}", format = "csv", start_on = "c" }}"#,
            server.local_addr().unwrap()
        ),
    );
    let (reader, _) = server.accept().unwrap();
    wait_until("backpressure to reach the source", || {
        cluster.instance("p", "seen", 0)["blocked_by"] == "out[0]"
            && cluster.instance("p", "in", 0)["blocked_by"] == "seen[0]"
    });
    for stage in ["seen", "in", "seen", "seen"] {
        cluster.move_on("p", stage, 0);
    }
    let mut count = 0;
    for line in BufReader::new(reader).lines().skip(1).map(Result::unwrap) {
        assert!(
            line.starts_with(&format!("{count},")) && line.ends_with(&format!(",{}", count + 1)),
            "record {count}"
        );
        count += 1;
    }
    assert_eq!(count, 30_000);
}

#[test]
fn a_file_source_moves_only_to_a_node_that_may_read_its_file() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.start_node("bare", "--listen 127.0.0.1:0");
    let input = numbers_as_csv(20_000);
    cluster.scratch.write("in.csv", &input);
    cluster.apply(
        "p",
        r#"sources.in = { type = "file", path = "in.csv", rate = 100, start_on = "a" }
           sinks.out = { type = "file", inputs = ["in"], path = "out.csv" }"#,
    );
    cluster.wait_for_progress("p", "out", 0);
    let refused = cluster.follow(cluster.ask_to_move("p", "in", 0, "bare"));
    assert!(
        refused["state"] == "failed" && refused["error"].as_str().unwrap().contains("--allow-path"),
        "{refused}"
    );

    cluster.wait_for_progress("p", "out", 0);
    cluster.move_to("p", "in", 0, "b");
    cluster.run_out("p", "in");
    assert!(cluster.scratch.read("out.csv") == input);
}

#[test]
fn a_target_that_dies_before_the_handover_cancels_the_move() {
    let mut cluster = Cluster::start(&["a"]);
    cluster.apply("p", CHAIN);
    cluster.start_node("b", "--listen 127.0.0.1:0");
    cluster.nodes["b"].signal(Signal::STOP);
    let (status, answer) = cluster.ask_to_move("p", "smooth", 0, "b");
    cluster.nodes.remove("b");
    // It is refused at once if the node is missed by then.
    assert!(status == 409 || cluster.follow((status, answer))["state"] == "failed");

    assert_eq!(cluster.instance("p", "smooth", 0)["node"], "a");
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}
