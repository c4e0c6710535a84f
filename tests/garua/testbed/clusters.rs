//! `garua testbed up`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{MATRIX, NETWORK, processes, up};
use crate::harness::{Scratch, field, wait_until};

fn nodes(scratch: &Scratch) -> Vec<Value> {
    serde_json::from_str(&scratch.garua("nodes --dir cluster --json").expect(0, &[]).stdout).unwrap()
}

fn node_process(scratch: &Scratch, name: &str) -> Pid {
    processes(scratch).into_iter().find(|(_, words)| words.contains(&format!("--name={name}\0"))).unwrap().0
}

#[test]
fn up_serves_the_client_commands_and_starts_again_in_the_same_folder() {
    let scratch = Scratch::new();
    let plan = "[sources.in]\ntype = 'file'\npath = 'IN'\nplace = { site = 'b' }\n\
                [sinks.out]\ntype = 'file'\ninputs = ['in']\npath = 'out.jsonl'\nplace = { site = 'c' }";
    let plan = plan.replace("IN", scratch.path("cluster/in.jsonl").to_str().unwrap());
    scratch.write("rtt.csv", MATRIX).write("copy.toml", plan).write("cluster/in.jsonl", "{\"n\":1}\n");
    let testbed = up(&scratch, "rtt.csv");
    assert_eq!(field(&nodes(&scratch), "status"), json!(["up", "up", "up"]));
    assert_eq!(
        fs::metadata(scratch.path("cluster/admin.token")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    scratch.garua("apply copy.toml --wait --dir cluster").expect(0, &[]);
    assert_eq!(scratch.rows("cluster/work/out.jsonl"), [json!({"n": 1})]);

    scratch.garua("testbed up rtt.csv --dir cluster").expect(1, &["another testbed"]);
    assert!(scratch.path("cluster/api.url").exists());
    testbed.interrupt().expect(0, &[]);
    assert!(!scratch.path("cluster/api.url").exists());
    assert_eq!(processes(&scratch), []);

    scratch.garua("testbed up rtt.csv --sites b,c --dir cluster").expect(2, &["lacks (a)", "--fresh"]);
    let testbed = up(&scratch, "rtt.csv");
    assert!(testbed.stdout().contains("3 of 3 nodes are up"));
    assert!(scratch.garua("status --dir cluster").stdout.contains("finished"));
    testbed.signal(Signal::TERM);
    testbed.wait().expect(0, &[]);

    let testbed = up(&scratch, "rtt.csv --sites b,c --fresh");
    assert_eq!(field(&nodes(&scratch), "name"), json!(["b", "c"]));
    assert!(!scratch.garua("status --dir cluster").stdout.contains("finished"));
    assert_eq!(scratch.rows("cluster/work/out.jsonl"), [json!({"n": 1})]);
    scratch.write("discard.toml", scratch.read("copy.toml").replace("out.jsonl", "/dev/null"));
    scratch.garua("apply discard.toml --wait --dir cluster").expect(0, &[]);
    testbed.interrupt().expect(0, &[]);
}

#[test]
fn no_process_outlives_a_killed_testbed_not_even_a_frozen_one() {
    let scratch = Scratch::new();
    let testbed = up(scratch.write("net.toml", NETWORK), "net.toml");
    let nodes = nodes(&scratch);
    assert_eq!((&nodes[1]["cores"], &nodes[2]["labels"]), (&json!(1), &json!(["edge"])));
    assert_eq!(field(&nodes, "dial_only"), json!([false, false, true, false]));
    let limited = node_process(&scratch, "b");
    let budgeted =
        processes(&scratch).into_iter().filter(|(_, words)| words.contains("--disk-budget=2147483648\0"));
    assert_eq!(budgeted.map(|(pid, _)| pid).collect::<Vec<_>>(), [limited]);
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", limited.as_raw_pid())).unwrap();
    assert_ne!(cgroups.contains("garua-"), testbed.stderr().contains("not enforced"), "{cgroups}");

    kill_process(node_process(&scratch, "spare"), Signal::KILL).unwrap();
    wait_until("the warning", || testbed.stderr().contains("node spare ended"));
    kill_process(limited, Signal::STOP).unwrap();
    testbed.signal(Signal::KILL);
    wait_until("the processes to end", || processes(&scratch).is_empty());
}

#[test]
fn a_node_that_cannot_start_is_reported_with_its_log() {
    let scratch = Scratch::new();
    scratch
        .write("rtt.csv", MATRIX)
        .write("cluster/nodes/b", "not a folder")
        .write("cluster/api.url", "stale");
    scratch
        .garua("testbed up rtt.csv --dir cluster")
        .expect(1, &["node b ended", "b.log", "cannot use the data folder"]);
    assert!(!scratch.path("cluster/api.url").exists());
    assert_eq!(processes(&scratch), []);
}
