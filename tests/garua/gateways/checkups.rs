//! `garua status` and `garua doctor` on a gateway.

use std::net::UdpSocket;

use serde_json::{Value, json};

use super::{DIALS, numbers};
use crate::harness::{Cluster, field, wait_until};

/// The names of the checks that fail.
fn failures(cluster: &Cluster, flags: &str) -> Value {
    let finished = cluster.scratch.garua(&format!("doctor --gpu none --json {flags}"));
    let findings: Value = serde_json::from_str(&finished.stdout).unwrap();
    let checks = findings["checks"].as_array().unwrap();
    assert_eq!(field(checks, "name"), json!(["names", "UDP", "clock", "certificate", "disk"]));
    let failed = Vec::from_iter(checks.iter().filter(|it| it["ok"] == false).cloned());
    finished.expect(i32::from(!failed.is_empty()), &[]);
    field(&failed, "name")
}

#[test]
fn status_and_doctor_tell_of_a_node_that_is_new_running_stopped_or_damaged() {
    let mut cluster = Cluster::start(&[]);
    let join = cluster.join_address().replace("127.0.0.1", "localhost");
    let config = format!("data = 'nodes/shop'\njoin = '{join}'\ntoken_file = 'coordinator/join.token'");
    cluster.scratch.write("node.toml", config);
    assert_eq!(failures(&cluster, "--config node.toml"), json!([]));
    cluster.scratch.garua("status --config node.toml").expect(1, &["not the --data of a node"]);

    cluster.start_node("shop", DIALS);
    cluster.apply("p", &numbers("shop", "shop"));
    let status =
        |cluster: &Cluster, plan: &str| cluster.scratch.garua(&format!("status {plan} --config node.toml"));
    wait_until("its instances", || status(&cluster, "p").stdout.matches("running").count() == 3);
    status(&cluster, "q").expect(2, &["has no plan \"q\""]);
    assert_eq!(failures(&cluster, "--data nodes/shop"), json!([]));
    assert!(!cluster.coordinator.as_ref().unwrap().stderr().contains("turned a connection away"));

    cluster.nodes.clear();
    let stopped = status(&cluster, "").stdout;
    assert!(
        stopped.contains("`shop` is not running") && stopped.contains("plan `p`, version 1"),
        "{stopped}"
    );
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    cluster.scratch.write("nodes/shop/boots.keys", "junk");
    let flags = format!("--config node.toml --join {}", silent.local_addr().unwrap());
    assert_eq!(failures(&cluster, &flags), json!(["UDP", "certificate"]));
}
