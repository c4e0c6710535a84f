//! Replacing a dead node under its name, and refusing a copy of a data folder.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::plans::{assert_all_numbers, numbers};
use crate::harness::{Cluster, Finished, LISTENING, Process, field, wait_until};

fn copy(cluster: &Cluster, from: &str, to: &str) {
    let [from, to] = [from, to].map(|folder| cluster.scratch.path(folder));
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

fn start_on(cluster: &Cluster, name: &str, folder: &str) -> Process {
    let arguments = cluster.node_arguments(name).replace(&format!("nodes/{name}"), folder);
    Process::start(cluster.scratch.command(&format!("{arguments} --label {folder} {LISTENING}")))
}

fn run_on(cluster: &Cluster, name: &str, folder: &str) -> Finished {
    start_on(cluster, name, folder).wait()
}

fn wait_until_up_on(cluster: &Cluster, name: &str, folder: &str) {
    wait_until("the node on its folder", || {
        let node = cluster.node(name);
        node["status"] == "up" && node["labels"] == json!([folder])
    });
}

fn restart(cluster: &mut Cluster, name: &str) {
    cluster.nodes.remove(name);
    cluster.start_node(name, LISTENING);
}

#[test]
fn a_dead_node_is_replaced_under_its_name_and_its_key_is_refused_from_then_on() {
    let mut cluster = Cluster::start(&["a", "b"]);
    run_on(&cluster, "a", "fresh").expect(1, &["belongs to another node, which is up"]);
    cluster.nodes.remove("a");
    let replacement = start_on(&cluster, "a", "fresh");
    wait_until_up_on(&cluster, "a", "fresh");
    assert!(replacement.stderr().contains("silent but not yet down"));
    let replaced = cluster.events("node-replaced");
    assert_eq!(field(&replaced, "node"), json!(["a"]));
    assert!(cluster.events("node-down")[0]["id"].as_u64() < replaced[0]["id"].as_u64());

    cluster.apply("p", &numbers("out.jsonl"));
    run_on(&cluster, "a", "nodes/a").expect(1, &["node `a` has been replaced"]);
    cluster.run_out("p", "in");
    assert_all_numbers(&cluster, "out.jsonl");

    drop(replacement);
    cluster.restart_coordinator();
    run_on(&cluster, "a", "nodes/a").expect(1, &["node `a` has been replaced"]);
}

#[test]
fn a_node_that_was_replaced_while_frozen_stops_when_it_wakes() {
    let mut cluster = Cluster::start(&["a"]);
    let old = cluster.nodes.remove("a").unwrap();
    old.signal(Signal::STOP);
    let replacement = start_on(&cluster, "a", "fresh");
    wait_until_up_on(&cluster, "a", "fresh");
    old.signal(Signal::CONT);
    old.wait().expect(1, &["node `a` has been replaced"]);
    assert_eq!(cluster.node("a")["labels"], json!(["fresh"]));
    assert!(!replacement.stderr().contains("lost the coordinator"));
}

#[test]
fn a_copy_of_a_running_node_is_refused_and_disturbs_nothing() {
    // The first name sorts before the coordinator's, which changes who decides on a link.
    let mut cluster = Cluster::start(&["1", "a", "b"]);
    cluster.apply("p", &numbers("out.jsonl"));
    for name in ["1", "a"] {
        let folder = format!("copy-{name}");
        copy(&cluster, &format!("nodes/{name}"), &folder);
        run_on(&cluster, name, &folder).expect(1, &["is already running", "is a copy"]);
        assert_eq!(cluster.node(name)["labels"], json!([]));
        assert!(!cluster.nodes[name].stderr().contains("lost the coordinator"));
    }
    cluster.run_out("p", "in");
    assert_all_numbers(&cluster, "out.jsonl");
    restart(&mut cluster, "a");
}

#[test]
fn a_stale_copy_is_refused_however_often_it_starts_and_a_moved_folder_is_not() {
    let mut cluster = Cluster::start(&["a"]);
    copy(&cluster, "nodes/a", "stale");
    restart(&mut cluster, "a");
    cluster.nodes.remove("a").unwrap().interrupt().expect(0, &[]);
    cluster.coordinator.as_ref().unwrap().signal(Signal::TERM);
    cluster.coordinator.take().unwrap().wait().expect(0, &[]);
    cluster.start_coordinator("127.0.0.1:0");
    // More starts than a history holds.
    for _ in 0..18 {
        run_on(&cluster, "a", "stale").expect(1, &["has started from another data folder"]);
    }

    copy(&cluster, "nodes/a", "moved");
    let moved = start_on(&cluster, "a", "moved");
    wait_until_up_on(&cluster, "a", "moved");
    moved.interrupt().expect(0, &[]);
    run_on(&cluster, "a", "nodes/a").expect(1, &["has started from another data folder"]);
}

#[test]
fn starts_that_the_coordinator_missed_make_no_node_a_copy() {
    let mut cluster = Cluster::start(&["a"]);
    for starts in [3, 18] {
        cluster.coordinator = None;
        cluster.nodes.clear();
        for _ in 0..starts {
            let offline = start_on(&cluster, "a", "nodes/a");
            wait_until("the node to start", || offline.stderr().contains("listens at"));
        }
        cluster.restart_coordinator();
        cluster.start_node("a", LISTENING);
    }
}

#[test]
fn a_restored_coordinator_accepts_the_starts_and_replacements_since_its_backup() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.garua("backup saved").expect(0, &[]);
    restart(&mut cluster, "a");
    restart(&mut cluster, "a");
    cluster.nodes.insert("b".into(), start_on(&cluster, "b", "fresh"));
    wait_until_up_on(&cluster, "b", "fresh");

    cluster.restore_coordinator("saved");
    cluster.wait_for_nodes();
    assert_eq!(field(&cluster.events("node-replaced"), "node"), json!(["b"]));
    run_on(&cluster, "b", "nodes/b").expect(1, &["node `b` has been replaced"]);
}
