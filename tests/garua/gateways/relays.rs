//! Plans between nodes that only dial out.

use super::{DIALS, assert_all_arrive, numbers};
use crate::harness::{Cluster, LISTENING, Scratch, say_skipped, wait_until};

#[test]
fn two_nodes_that_only_dial_out_outlast_the_coordinator_and_then_their_relay() {
    let mut cluster = Cluster::start(&["hub"]);
    cluster.start_node("choosy", &format!("{LISTENING} --refuse relaying"));
    ["x", "y"].iter().for_each(|name| cluster.start_node(name, DIALS));
    cluster.apply("p", &numbers("x", "y"));
    let relay_is = |cluster: &Cluster, relay: &str| {
        wait_until(relay, || {
            ["x", "y"].iter().all(|it| {
                cluster.node(it)["uplink"]["relayed_peers"].as_object().unwrap().values().eq([relay])
            })
        })
    };
    relay_is(&cluster, "hub");
    wait_until("the relays to be saved", || {
        ["x", "y"].iter().all(|it| cluster.scratch.read(&format!("nodes/{it}/relays")).contains("hub"))
    });

    cluster.coordinator = None;
    cluster.restart_node("x", DIALS);
    (0..3).for_each(|_| cluster.wait_for_output("out.jsonl"));

    cluster.restart_coordinator();
    cluster.nodes.remove("hub");
    relay_is(&cluster, "@coordinator");
    assert_all_arrive(&cluster);
    assert_eq!(cluster.node("choosy")["uplink"]["relayed_bytes"], 0);
}

#[test]
fn an_instance_moves_through_a_relay() {
    let mut cluster = Cluster::start(&[]);
    ["x", "y"].iter().for_each(|name| cluster.start_node(name, DIALS));
    let count = "operators.count = { type = 'running', inputs = ['in'], aggregate = { seen = 'count(*)' }, start_on = 'x' }";
    cluster.apply(
        "p",
        &format!(
            "adapt = false\n{count}\n{}",
            numbers("x", "y").replace("inputs = ['in']", "inputs = ['count']")
        ),
    );
    cluster.wait_for_output("out.jsonl");
    cluster.move_to("p", "count", 0, "y");
    assert_all_arrive(&cluster);
    assert_eq!(cluster.scratch.rows("out.jsonl").last().unwrap()["seen"], super::COUNT);
}

#[test]
fn a_plan_between_two_real_nats_survives_their_changes_of_address() {
    let scratch = Scratch::new();
    let network = "default_link = { delay = '5ms' }\nsites = { cloud = {}, milan = { nat = true }, lyon = { nat = true } }";
    let scenario = r#"
        network = "net.toml"
        plans = ["p.toml"]
        timeout = "100s"
        timeline = [
            { when = { stage = "out", records = 50 }, change_address = "milan" },
            { when = { stage = "out", records = 350 }, change_address = "lyon" },
            { when = { stage = "out", records = 650 }, rate = { stage = "in", to = "unlimited" } },
        ]
        [expect]
        state = "finished"
        output = { order = "same" }
        wan_bytes = [{ from = "milan", to = "cloud", at_least = "100kB" }, { from = "cloud", to = "lyon", at_least = "100kB" }]
        events = { kind = ["region-restarted", "guarantee-broken"], at_most = 0 }"#;
    scratch.write("net.toml", network).write("p.toml", numbers("milan", "lyon")).write("s.toml", scenario);
    let mut finished = scratch.garua("testbed run s.toml --backend namespaces");
    if finished.stderr.contains("network namespaces need") {
        say_skipped(&format!("the kernel's NAT, for a modelled one: {}", finished.stderr));
        finished = scratch.garua("testbed run s.toml");
    }
    finished.assert_passed();
}
