//! Leaders move instances on their own, on real node processes.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::harness::{Cluster, LISTENING, Scratch, field, wait_for, wait_until};

/// `dear` costs three times as much as `cheap`, and `edge` more still.
fn priced_cluster() -> Cluster {
    let mut cluster = Cluster::start(&[]);
    for (name, price) in [("edge", 9), ("dear", 3), ("cheap", 1)] {
        cluster.start_node(name, &format!("--listen 127.0.0.1:0 --allow-path . --price {price}"));
    }
    cluster
}

fn thrifty(top: &str, source: &str) -> String {
    format!(
        r#"
        {top}
        placement = {{ aim = "price" }}
        sources.in = {{ {source}, place = {{ node = "edge" }} }}
        operators.count = {{ type = "running", inputs = ["in"], aggregate = {{ seen = "count(*)" }}, start_on = "dear" }}
        sinks.out = {{ type = "file", inputs = ["count"], path = "out.jsonl", place = {{ site = "cheap" }} }}
        "#
    )
}

const PACED: &str = "type = 'generator', rate = 200";

#[track_caller]
fn assert_counted(cluster: &Cluster) {
    let rows = cluster.scratch.rows("out.jsonl");
    assert!(!rows.is_empty() && rows.iter().zip(0..).all(|(row, n)| row["n"] == n && row["seen"] == n + 1));
}

#[test]
fn a_leader_moves_an_instance_with_the_coordinator_down_and_tells_of_it_later() {
    let mut cluster = priced_cluster();
    let feeder = TcpListener::bind("127.0.0.1:0").unwrap();
    let source =
        format!("type = 'tcp', connect = '{}', schema = {{ n = 'int' }}", feeder.local_addr().unwrap());
    cluster.apply("p", &thrifty("", &source));
    let mut feed: TcpStream = feeder.accept().unwrap().0;
    wait_until("the leader to look", || {
        cluster.json("explain p count")["instances"][0]["stays_because"].to_string().contains("records flow")
    });
    cluster.coordinator = None;

    let mut sent = 0;
    wait_until("the move", || {
        writeln!(feed, "{{\"n\":{sent}}}").unwrap();
        sent += 1;
        cluster.nodes["dear"].stderr().contains("to node `cheap`, since other nodes are cheaper")
    });
    cluster.restart_coordinator();
    let (started, back) =
        (cluster.wait_for_event("adapt-started"), cluster.events("coordinator-active").pop());
    assert_eq!(
        started["details"]["moves"],
        json!([{"stage": "count", "instance": 0, "from": "dear", "to": "cheap"}])
    );
    assert!(back.is_none_or(|back| started["time"].as_str() < back["time"].as_str()), "{started}");
    assert_eq!(cluster.wait_for_event("move-done")["details"]["operation"], Value::Null);
    wait_until("every record", || cluster.scratch.rows("out.jsonl").len() == sent);
    assert_counted(&cluster);
}

#[test]
fn a_move_is_explained_its_holders_follow_and_a_users_move_stands() {
    let cluster = priced_cluster();
    cluster.apply("p", &thrifty("", PACED));
    cluster.wait_for_event("adapt-assessed");
    wait_until("the lead to follow", || {
        let regions = cluster.get("/v1/plans/p")["regions"].take();
        regions
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["stages"] == json!(["count"]) && it["leader"] == "cheap")
    });
    let explained = wait_for("the alternatives", || {
        Some(cluster.json("explain p count")).filter(|it| it["instances"][0]["alternatives"][2].is_object())
    });
    let (instance, action) = (&explained["instances"][0], &explained["actions"][0]);
    assert_eq!(field(instance["alternatives"].as_array().unwrap(), "node"), json!(["cheap", "dear", "edge"]));
    assert!(
        instance["reason"].to_string().contains("from node `dear`, since other nodes are cheaper"),
        "{instance}"
    );
    assert!(
        action["expected_gain"].as_f64() > Some(2.0) && action["seen_gain"].as_f64() > Some(1.0),
        "{action}"
    );
    let text = cluster.garua("explain p").stdout;
    assert!(
        ["aiming at price", "it stays: its `place` is node `edge`", "here"]
            .iter()
            .all(|it| text.contains(it)),
        "{text}"
    );
    cluster.garua("explain p cuont").expect(2, &["did you mean"]);

    cluster.move_to("p", "count", 0, "dear");
    assert!(cluster.garua("explain p count").stdout.contains("left alone until"));
    cluster.wait_for_output("out.jsonl");
    assert_eq!(cluster.events("region-restarted"), [] as [Value; 0]);
    assert_counted(&cluster);
}

#[test]
fn advice_moves_nothing_until_the_plan_allows_it() {
    let cluster = priced_cluster();
    cluster.apply("p", &thrifty("adapt = 'advise'", PACED));
    assert!(
        cluster.wait_for_event("adapt-advised")["message"]
            .to_string()
            .contains("should move from `dear` to `cheap`")
    );
    wait_until("a further look", || {
        cluster.json("explain p count")["instances"][0]["weighed_age_s"].as_f64() > Some(6.0)
    });
    assert_eq!(cluster.instance("p", "count", 0)["node"], "dear");
    cluster.apply("p", &thrifty("", PACED));
    assert_eq!(cluster.wait_for_event("move-done")["details"]["to"], "cheap");
}

#[test]
fn work_goes_to_a_gateway_behind_nat_and_leaves_it_when_its_link_degrades() {
    let scratch = Scratch::new();
    let network = r#"
        default_link = { delay = "15ms" }
        sites = { cloud = {}, hub = {}, far = { access = { delay = "60ms" } }, shop = { nat = true } }"#;
    let plan = r#"
        sources.in = { type = "generator", count = 30000, rate = 200, interval = "1s", place = { site = "shop" } }
        operators.some = { type = "filter", inputs = ["in"], where = "n % 2 = 0", start_on = "far" }
        operators.count = { type = "running", inputs = ["some"], aggregate = { seen = "count(*)" }, start_on = "far" }
        sinks.out = { type = "file", inputs = ["count"], path = "out.jsonl", place = { site = "cloud" } }"#;
    let scenario = r#"
        network = "net.toml"
        plans = ["p.toml"]
        timeout = "110s"
        timeline = [
            { when = { stage = "some", on = "shop" }, link = { between = ["shop", "cloud"], delay = "250ms" } },
            { when = { stage = "count", on = "hub" }, rate = { stage = "in", to = "unlimited" } },
        ]
        expect = { state = "finished", output = { order = "same" }, events = { kind = "region-restarted", at_most = 0 } }"#;
    scratch
        .write("net.toml", network)
        .write("p.toml", plan)
        .write("s.toml", scenario)
        .garua("testbed run s.toml")
        .assert_passed();
}

#[test]
fn much_state_on_a_node_that_has_been_away_gets_a_standby_that_takes_over() {
    let mut cluster = Cluster::start(&["a", "b", "c"]);
    cluster.nodes.remove("b");
    wait_until("its record to suffer", || cluster.node("b")["availability"].as_f64() < Some(0.985));
    cluster.start_node("b", LISTENING);
    let plan = r#"
        placement = "r-storm"
        sources.in = { type = "generator", rate = 100, noise = 40000, set = { key = "n % 400" }, start_on = "a" }
        operators.last = { type = "running", inputs = ["in"], key = ["key"], aggregate = { size = "length(last(noise))" }, start_on = "b" }
        operators.small = { type = "map", inputs = ["last"], keep = ["n"], start_on = "b" }
        sinks.out = { type = "file", inputs = ["small"], path = "out.jsonl", start_on = "a" }"#;
    cluster.apply("p", plan);
    assert!(
        cluster.wait_for_event("standby-added")["message"].to_string().contains("node `b` is often away")
    );
    let standby = wait_for("it to be ready", || {
        Some(cluster.instance("p", "last", 0)["standby"].take()).filter(|standby| standby["ready"] == true)
    });
    cluster.nodes.remove("b");
    cluster.wait_for_event("standby-dropped");
    assert_ne!(standby["node"], "b");
    cluster.wait_for_output("out.jsonl");
    assert!(cluster.scratch.rows("out.jsonl").iter().zip(0..).all(|(row, n)| row["n"] == n));
}
