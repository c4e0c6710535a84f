//! Draining and removing real node processes, and cancelling operations.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::plans::{CHAIN, assert_all_numbers, assert_same_rows, numbers, numbers_as_csv};
use crate::harness::{Cluster, LISTENING, Process, field, wait_for, wait_until};

/// Longer than any test waits, so a node that ends has not waited for its deadline.
const PATIENT: &str = "--listen 127.0.0.1:0 --allow-path . --drain-deadline 1h";

const COPY: &str = r#"sources.in = { type = "file", path = "in.csv", rate = 100 }
                      sinks.out = { type = "file", inputs = ["in"], path = "new/out.csv" }"#;

fn patient(nodes: &[&str]) -> Cluster {
    let mut cluster = Cluster::start(&[]);
    nodes.iter().for_each(|name| cluster.start_node(name, PATIENT));
    cluster
}

fn terminate(cluster: &mut Cluster, name: &str) -> Process {
    cluster.nodes[name].signal(Signal::TERM);
    cluster.nodes.remove(name).unwrap()
}

/// Whether the node has an instance or a role.
fn has_part(cluster: &Cluster, plan: &str, node: &str) -> bool {
    let status = cluster.get(&format!("/v1/plans/{plan}"));
    let holds = |region: &Value| region["holders"].as_array().unwrap().contains(&json!(node));
    status["instances"].as_array().unwrap().iter().any(|instance| instance["node"] == node)
        || status["regions"].as_array().unwrap().iter().any(holds)
}

fn start_copying(cluster: &Cluster) -> String {
    let input = numbers_as_csv(20_000);
    cluster.scratch.write("in.csv", &input);
    cluster.apply("p", COPY);
    cluster.wait_for_output("new/out.csv");
    input
}

/// Runs a plan on `a` whose sink takes 20 s to fail any move, since its peer does not read.
fn start_blocked(cluster: &Cluster) -> TcpStream {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    cluster.apply(
        "p",
        &format!(
            r#"sources.in = {{ type = "generator", noise = 1000, start_on = "a" }}
               sinks.out = {{ type = "tcp", inputs = ["in"], connect = "{}", format = "csv", start_on = "a" }}"#,
            server.local_addr().unwrap()
        ),
    );
    let (peer, _) = server.accept().unwrap();
    wait_until("the sink to block", || !cluster.get("/v1/plans/p")["reason"].is_null());
    peer
}

#[test]
fn every_node_is_restarted_in_turn_and_the_output_is_that_of_one_process() {
    let mut cluster = patient(&["a", "b", "c"]);
    cluster.apply("p", CHAIN);
    for name in ["a", "b", "c"] {
        cluster.wait_for_progress("p", "in", 0);
        terminate(&mut cluster, name).wait().expect(0, &["its drain has ended"]);
        assert!(!has_part(&cluster, "p", name), "{}", cluster.get("/v1/operations"));
        cluster.wait_for_progress("p", "in", 0);
        cluster.start_node(name, PATIENT);
    }
    assert_eq!(field(&cluster.events("drain-done"), "node"), json!(["a", "b", "c"]));
    assert_eq!(json!(cluster.events("region-restarted")), json!([]));
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}

#[test]
fn a_tcp_sink_repeats_nothing_while_every_node_is_restarted_even_those_that_stages_are_pinned_to() {
    let (mut cluster, server) = (patient(&["a", "b", "c"]), TcpListener::bind("127.0.0.1:0").unwrap());
    let plan = r#"sources.in = { type = "generator", count = 40000, rate = 400, keep = ["n"], place = { node = "a" } }
        operators.seen = { type = "running", inputs = ["in"], aggregate = { seen = "count(*)" }, start_on = "b" }
        sinks.out = { type = "tcp", inputs = ["seen"], connect = "ADDRESS", place = { node = "c" } }"#;
    cluster.apply("p", &plan.replace("ADDRESS", &server.local_addr().unwrap().to_string()));
    let reading = std::thread::spawn(move || {
        let lines = server.incoming().flat_map(|peer| BufReader::new(peer.unwrap()).lines());
        let rows = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        for (n, row) in (0..40_000).zip(rows) {
            assert_eq!([&row["n"], &row["seen"]], [n, n + 1]);
        }
    });
    for name in ["a", "b", "c"] {
        cluster.wait_for_progress("p", "out", 0);
        terminate(&mut cluster, name).wait().expect(0, &["its drain has ended"]);
        cluster.start_node(name, PATIENT);
        cluster.wait_for_state("p", "running");
    }
    cluster.run_out("p", "in");
    reading.join().unwrap();
}

#[test]
fn a_drained_node_gives_its_files_to_a_newcomer_and_gets_no_work_until_that_is_undone() {
    let mut cluster = Cluster::start(&["a"]);
    let input = start_copying(&cluster);
    cluster.start_node("bare", "--listen 127.0.0.1:0");
    cluster.start_node("late", LISTENING);
    let drained = cluster.json("drain a");
    assert_eq!(
        [&drained["state"], &drained["moved"], &drained["stayed"]],
        [&json!("done"), &json!(2), &json!([])]
    );
    assert!(!has_part(&cluster, "p", "a"));
    let operations = cluster.json("operations --plan p");
    assert_eq!(field(operations.as_array().unwrap(), "to"), json!(["late", "late"]));
    assert_eq!(operations[0]["part_of"], drained["id"]);

    cluster.restart_coordinator();
    wait_until("the drain to be remembered", || cluster.node("a")["status"] == "draining");
    cluster.garua("migrate p in --to a").expect(1, &["node `a` is draining"]);
    cluster.apply("q", &CHAIN.replace("out.jsonl", "q.jsonl"));
    assert!(!has_part(&cluster, "q", "a"));

    cluster.garua("drain a --undo").expect(0, &[]);
    assert_eq!(cluster.node("a")["status"], "up");
    cluster.move_to("p", "in", 0, "a");
    cluster.run_out("p", "in");
    assert!(cluster.scratch.read("new/out.csv") == input);
}

#[test]
fn stages_with_files_fail_over_to_a_node_that_joined_later() {
    let mut cluster = Cluster::start(&["a"]);
    let input = start_copying(&cluster);
    cluster.start_node("late", LISTENING);
    wait_until("it to hold the region", || has_part(&cluster, "p", "late"));
    cluster.wait_for_output("new/out.csv");
    cluster.nodes.remove("a");
    wait_until("the failover", || cluster.instance("p", "out", 0)["node"] == "late");
    cluster.run_out("p", "in");
    assert!(cluster.scratch.read("new/out.csv") == input);
}

#[test]
fn a_drain_names_what_stays_and_checkpoints_it() {
    let mut cluster = Cluster::start(&["a"]);
    cluster.scratch.write("in.csv", format!("n\n{}", "1\n".repeat(100_000)));
    cluster.apply("p", &format!("checkpoint_every = '1h'\n{COPY}"));
    cluster.apply(
        "q",
        r#"sources.in = { type = "generator", rate = 10, place = { node = "a" } }
           sources.ended = { type = "generator", count = 1 }
           sinks.out = { type = "stdout", inputs = ["in"] }
           sinks.once = { type = "stdout", inputs = ["ended"] }"#,
    );
    cluster.scratch.write("other/file", "");
    cluster.start_node("b", "--listen 127.0.0.1:0 --allow-path other");
    cluster.wait_for_progress("p", "out", 0);
    let read = cluster.instance("p", "out", 0)["records_in"].as_u64().unwrap();
    let told = cluster.garua("drain a").expect(0, &[]).stdout.clone();
    for words in [
        "3 instances moved",
        "`in` in plan `q`: its `place`",
        "`b` cannot take it: it does not share",
        "leader of region",
    ] {
        assert!(told.contains(words), "{told}");
    }
    wait_until("what was read to be committed", || {
        cluster.scratch.read("new/out.csv").lines().count() as u64 > read
    });

    cluster.garua("drain z").expect(2, &["no node \"z\""]);
    cluster.garua("drain a --deadline soon").expect(2, &["`deadline`", "not a duration"]);
    cluster.garua("drain a --deadline 2d").expect(2, &["at most 24h"]);
    cluster
        .scratch
        .garua(&format!("{} --drain-deadline 2d", cluster.node_arguments("c")))
        .expect(2, &["24h"]);
}

#[test]
fn nodes_do_not_wait_when_all_stop_at_once_or_no_coordinator_answers() {
    let names = ["a", "b", "c"];
    let mut cluster = patient(&names);
    cluster.apply("p", CHAIN);
    for is_frozen in [false, true] {
        cluster.wait_for_output("out.jsonl");
        let coordinator = cluster.coordinator.take().unwrap();
        coordinator.signal(if is_frozen { Signal::STOP } else { Signal::CONT });
        for stopping in names.map(|name| terminate(&mut cluster, name)) {
            stopping
                .wait()
                .expect(0, &[if is_frozen { "no coordinator answers" } else { "its drain has ended" }]);
        }
        coordinator.signal(Signal::CONT);
        cluster.coordinator = Some(coordinator);
        names.iter().for_each(|name| cluster.start_node(name, PATIENT));
    }
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}

#[test]
fn operations_are_cancelled_and_a_drain_ends_at_its_deadline_or_a_second_signal() {
    let mut cluster = patient(&["a", "b"]);
    let _peer = start_blocked(&cluster);
    cluster.json("migrate p out --to b --no-wait");
    let queued = cluster.json("migrate p in --to b --no-wait")["id"].clone();
    assert_eq!(cluster.json(&format!("cancel {queued}"))["state"], "cancelled");
    cluster.garua(&format!("cancel {queued}")).expect(1, &["has ended"]);
    cluster.garua("cancel 999").expect(2, &["no operation 999"]);

    let drain = cluster.json("drain a --no-wait")["id"].clone();
    assert_eq!(cluster.node("a")["status"], "draining");
    assert_eq!(cluster.json(&format!("cancel {drain}"))["state"], "cancelled");
    assert_eq!(cluster.node("a")["status"], "up");
    assert!(
        cluster
            .garua("operations")
            .stdout
            .lines()
            .any(|line| line.contains("drain") && line.contains("cancelled"))
    );

    cluster.garua("drain a --deadline 300ms").expect(1, &["deadline passed", "instance 0 of `out`"]);

    let stopping = terminate(&mut cluster, "a");
    wait_until("its drain", || cluster.events("drain-started").len() == 3);
    cluster.garua("drain a --undo").expect(1, &["is stopping"]);
    assert!(!stopping.interrupt().expect(0, &[]).stderr.contains("its drain has ended"));
}

#[test]
fn a_move_to_a_full_node_is_refused() {
    let mut cluster = Cluster::start(&["a"]);
    cluster.start_node("small", &format!("{LISTENING} --disk-budget 1MB"));
    assert!(wait_for("its memory", || cluster.node("small")["free_memory_bytes"].as_u64()) > 0);
    cluster.apply(
        "large",
        r#"sources.in = { type = "generator", rate = 5000, noise = 200, place = { node = "small" } }
           operators.seen = { type = "running", inputs = ["in"], key = ["n"], aggregate = { last = "last(noise)" }, place = { node = "small" } }
           sinks.out = { type = "file", inputs = ["seen"], path = "large.jsonl", place = { node = "small" } }"#,
    );
    cluster.apply(
        "p",
        r#"sources.in = { type = "generator", rate = 10, start_on = "a" }
                          sinks.out = { type = "stdout", inputs = ["in"] }"#,
    );
    wait_until("its budget to be spent", || cluster.node("small")["disk"]["full"] == true);
    cluster.garua("migrate p in --to small").expect(1, &["node `small` is full", "disk budget"]);
}

#[test]
fn a_removed_node_is_refused_and_its_name_is_free() {
    let mut cluster = Cluster::start(&["a", "b", "c"]);
    cluster.apply("p", &numbers("out.jsonl"));
    cluster.move_to("p", "pass", 0, "c");
    cluster.garua("remove c").expect(1, &["instance 0 of `pass` in plan `p`"]);
    cluster.garua("remove a").expect(1, &["the only copy"]);
    cluster.garua("remove z").expect(2, &["no node \"z\""]);
    cluster.garua("drain c").expect(0, &[]);
    assert_eq!(cluster.json("remove c"), json!({"removed": "c"}));
    cluster.nodes.remove("c").unwrap().wait().expect(1, &["node `c` has been removed"]);
    assert!(cluster.node("c").is_null());
    assert_eq!(field(&cluster.events("node-removed"), "node"), json!(["c"]));

    cluster.restart_coordinator();
    cluster.scratch.garua(&cluster.node_arguments("c")).expect(1, &["node `c` has been removed"]);
    std::fs::remove_dir_all(cluster.scratch.path("nodes/c")).unwrap();
    cluster.start_node("c", LISTENING);
    cluster.wait_for_nodes();
    cluster.move_to("p", "pass", 0, "c");
    cluster.run_out("p", "in");
    assert_all_numbers(&cluster, "out.jsonl");
}

#[test]
fn nodes_refuse_one_that_was_removed_by_force_even_after_a_restart_with_no_coordinator() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &numbers("out.jsonl"));
    cluster.wait_for_output("out.jsonl");
    let address = cluster.node("b")["address"].as_str().unwrap().to_owned();
    let removed = cluster.nodes.remove("a").unwrap();
    removed.signal(Signal::STOP);
    cluster.garua("remove a --force").expect(0, &[]);
    wait_until("its peer to drop it", || cluster.nodes["b"].stderr().contains("link down"));
    wait_until("its peer to save that", || cluster.scratch.path("nodes/b/revoked.keys").exists());
    let reason = cluster.wait_for_state("p", "degraded")["reason"].clone();
    assert!(reason.as_str().unwrap().contains("node `a` was removed"), "{reason}");

    drop(removed);
    cluster.coordinator = None;
    cluster.restart_node("b", &format!("--listen {address} --allow-path ."));
    let arguments = format!("{} {LISTENING}", cluster.node_arguments("a"));
    cluster.scratch.garua(&arguments).expect(1, &["b refused this node", "revoked"]);
}
