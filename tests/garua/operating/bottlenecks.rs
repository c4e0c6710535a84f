//! Real nodes measure their work, name what limits it, and shuffle records to the nearest instance.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::plans::COSTLY;
use crate::harness::{Cluster, Scratch, wait_for, wait_until};
use crate::testbed::up;

fn bottleneck(cluster: &Cluster, stage: &str, cause: &str) -> Value {
    let has_it = |instance: &Value| instance["bottleneck"]["cause"] == cause;
    wait_for(cause, || cluster.instances("p", stage).into_iter().find(has_it))
}

fn rate(instance: &Value) -> Option<f64> {
    instance["load"]["records_in_per_s"].as_f64()
}

#[test]
fn a_peer_that_does_not_read_is_an_outside_bottleneck_until_it_does() {
    let (cluster, listener) = (Cluster::start(&["a"]), TcpListener::bind("127.0.0.1:0").unwrap());
    let plan = format!(
        "guarantee = 'at-least-once'\n[sources.in]\ntype = 'generator'\nnoise = 100_000\nrate = 50\n\
         [sinks.out]\ntype = 'tcp'\ninputs = ['in']\nconnect = '{}'",
        listener.local_addr().unwrap()
    );
    cluster.apply("p", &plan);
    let (mut peer, _) = listener.accept().unwrap();
    bottleneck(&cluster, "out", "outside");
    assert!(cluster.garua("status p").expect(0, &[]).stdout.contains("bottleneck: outside"));
    let details = json!({ "stage": "out", "instance": 0, "cause": "outside" });
    assert!(cluster.events("bottleneck-found").iter().any(|event| event["details"] == details));
    wait_until("the source to be blocked", || {
        cluster.instance("p", "in", 0)["load"]["blocked_share"].as_f64() > Some(0.9)
    });
    assert!(cluster.instance("p", "out", 0)["load"]["queued_records"].as_u64() > Some(0));

    cluster.garua("rate p in 1").expect(0, &[]);
    std::thread::spawn(move || std::io::copy(&mut peer, &mut std::io::sink()));
    wait_until("the alarm to end", || cluster.instance("p", "out", 0)["bottleneck"]["cause"] != "outside");
    let channel = wait_for("a record", || {
        let channel = cluster.instance("p", "in", 0)["load"]["channels"][0].clone();
        (channel["records_per_s"].as_f64() > Some(0.1)).then_some(channel)
    });
    let record_bytes = channel["bytes_per_s"].as_f64().unwrap() / channel["records_per_s"].as_f64().unwrap();
    assert!(channel["stage"] == "out" && (95e3..110e3).contains(&record_bytes), "{channel}");
}

#[test]
fn a_full_link_is_named_with_its_capacity() {
    let scratch = Scratch::new();
    scratch.write(
        "net.toml",
        "default_link = { bandwidth = '2Mbit/s', delay = '5ms' }\nsites = { a = {}, b = {} }",
    );
    scratch.write(
        "p.toml",
        "[sources.in]\ntype = 'generator'\nnoise = 10_000\nrate = 100\nplace = { site = 'b' }\n\
         [sinks.out]\ntype = 'file'\ninputs = ['in']\npath = '/dev/null'\nplace = { site = 'a' }",
    );
    let _testbed = up(&scratch, "net.toml");
    let ask = |what: &str| scratch.json(&format!("{what} --dir cluster"));
    ask("apply p.toml");
    wait_until("the alarm", || {
        let found = &ask("status p")["instances"][0]["bottleneck"];
        found["cause"] == "network" && found["evidence"].as_str().unwrap().contains("node `a`")
    });
    wait_until("the link's capacity", || {
        let link = &ask("nodes")[1]["load"]["links"][0];
        link["to"] == "a"
            && link["capacity_bytes_per_s"].as_f64().is_some_and(|it| (150e3..300e3).contains(&it))
    });
}

#[test]
fn a_hot_key_is_skew_and_cannot_be_split() {
    let cluster = Cluster::start(&["a"]);
    let plan = format!(
        r#"
        adapt = false
        [sources.in]
        type = "generator"
        set = {{ key = "if(n % 10 = 0, n % 1000, -1)" }}
        [operators.totals]
        type = "running"
        inputs = ["in"]
        key = ["key"]
        aggregate = {{ total = "sum({COSTLY})" }}
        parallelism = 2
        [sinks.out]
        type = "file"
        inputs = ["totals"]
        path = "out.jsonl"
        "#
    );
    cluster.apply("p", &plan);
    wait_until("the key group to be named", || {
        bottleneck(&cluster, "totals", "skew")["bottleneck"]["evidence"]
            .to_string()
            .contains("cannot be split")
    });
    let load = wait_for("a batch", || {
        Some(bottleneck(&cluster, "totals", "skew")["load"].clone())
            .filter(|load| load["execute_ms"].is_object())
    });
    assert!(load["process_ms"]["max"].as_f64() >= load["execute_ms"]["max"].as_f64(), "{load}");
    wait_until("the node's own load", || cluster.node("a")["load"]["own_cpu_cores"].as_f64() > Some(0.0));
}

#[test]
fn a_shuffle_stays_on_its_node_until_the_instance_there_is_full() {
    let cluster = Cluster::start(&["a", "b"]);
    let plan = format!(
        r#"
        [sources.in]
        type = "generator"
        rate = 50
        start_on = "a"
        [operators.costly]
        type = "map"
        inputs = ["in"]
        grouping = "shuffle"
        set = {{ length = "{COSTLY}" }}
        parallelism = 2
        start_on = "a"
        [sinks.out]
        type = "file"
        inputs = ["costly"]
        path = "out.jsonl"
        "#
    );
    cluster.apply("p", &plan);
    cluster.move_to("p", "costly", 0, "b");
    wait_until("all records to stay near", || {
        let instances = cluster.instances("p", "costly");
        rate(&instances[0]) == Some(0.0) && rate(&instances[1]) > Some(25.0)
    });
    cluster.garua("rate p in unlimited").expect(0, &[]);
    cluster.wait_for_progress("p", "costly", 0);
}
