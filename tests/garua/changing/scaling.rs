//! Stages are scaled on real node processes, and the output is that of `garua run`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::plans::{CHAIN, assert_same_rows};
use crate::harness::{Cluster, LISTENING, field, wait_for, wait_until};

fn ask_to_scale(cluster: &Cluster, stage: &str, parallelism: u32) -> (u16, Value) {
    cluster.post(&format!("/v1/plans/p/stages/{stage}/scale"), json!({ "parallelism": parallelism }))
}

fn shares(cluster: &Cluster, stage: &str) -> Vec<usize> {
    cluster.instances("p", stage).iter().map(|it| it["key_groups"].as_array().unwrap().len()).collect()
}

#[test]
fn stages_are_scaled_out_and_in_and_onto_a_node_that_joined_later() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", CHAIN);
    cluster.start_node("late", LISTENING);
    for (stage, parallelism, expected) in [
        ("smooth", 4, vec![32; 4]),
        ("sessions", 3, vec![43, 43, 42]),
        ("smooth", 1, vec![128]),
        ("smooth", 2, vec![64; 2]),
    ] {
        cluster.wait_for_progress("p", "in", 0);
        assert_eq!(cluster.json(&format!("scale p {stage} {parallelism}"))["state"], "done");
        assert_eq!(shares(&cluster, stage), expected);
    }
    assert_eq!(cluster.instance("p", "sessions", 2)["node"], "late");

    cluster.garua("regroup p sessions --key-groups 0-99,127 --instance 2").expect(0, &[]);
    let owned = cluster.instance("p", "sessions", 2)["key_groups"].clone();
    assert!((0..100).all(|group| owned[group] == group), "{owned}");
    cluster.move_on("p", "sessions", 2);
    assert_eq!(json!(cluster.events("region-restarted")), json!([]));
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}

#[test]
fn what_is_asked_for_at_once_runs_in_turn_though_the_coordinator_and_a_node_are_killed() {
    let mut cluster = Cluster::start(&["a", "b", "c"]);
    cluster.apply("p", CHAIN);
    cluster.wait_for_progress("p", "sessions", 0);
    let asked = [("smooth", 3), ("sessions", 1), ("sessions", 4)]
        .map(|(stage, to)| ask_to_scale(&cluster, stage, to));
    cluster.wait_for_event("change-started");
    cluster.restart_coordinator();
    wait_until("the second to begin", || cluster.events("change-started").len() > 1);
    let host = cluster.instance("p", "smooth", 2)["node"].as_str().unwrap().to_owned();
    cluster.restart_node(&host, LISTENING);
    for answer in asked {
        assert_eq!(cluster.follow(answer)["state"], "done");
    }
    assert_eq!([shares(&cluster, "smooth").len(), shares(&cluster, "sessions").len()], [3, 4]);
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}

#[test]
fn a_scaling_that_has_begun_is_cancelled_and_can_be_asked_for_again() {
    let mut cluster = Cluster::start(&["a"]);
    cluster.apply("p", CHAIN);
    cluster.start_node("b", LISTENING);
    wait_until("it to have the plan", || {
        cluster.get("/v1/plans/p")["regions"][0]["holders"] == json!(["a", "b"])
    });
    // The new instance goes to the node that has none, and cannot open there.
    cluster.nodes["b"].signal(Signal::STOP);
    let id = cluster.json("scale p smooth 3 --no-wait")["id"].clone();
    cluster.wait_for_event("change-started");
    assert_eq!(cluster.json(&format!("cancel {id}"))["state"], "cancelled");
    assert_eq!(shares(&cluster, "smooth"), [64, 64]);
    cluster.nodes["b"].signal(Signal::CONT);
    cluster.wait_for_nodes();
    cluster.garua("scale p smooth 3").expect(0, &[]);
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}

#[test]
fn a_scaled_plan_is_saved_and_restored_as_it_is() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", CHAIN);
    cluster.wait_for_progress("p", "sessions", 0);
    cluster.garua("backup before").expect(0, &[]);
    cluster.garua("scale p sessions 3").expect(0, &[]);

    cluster.restore_coordinator("before");
    cluster.wait_for_event("plan-adopted");
    assert_eq!(shares(&cluster, "sessions"), [43, 43, 42]);

    cluster.garua("scale p smooth 1").expect(0, &[]);
    cluster.garua("pause p").expect(0, &[]);
    cluster.garua("savepoint take p scaled").expect(0, &[]);
    cluster.apply_file(&format!("name = 'p'\n{CHAIN}"), "--from-savepoint scaled").expect(0, &[]);
    assert_eq!([shares(&cluster, "smooth").len(), shares(&cluster, "sessions").len()], [1, 3]);
    cluster.garua("scale p sessions 2").expect(0, &[]);
    cluster.run_out("p", "in");
    assert_same_rows(&cluster, CHAIN);
}

#[test]
fn a_move_shows_how_far_it_is() {
    let cluster = Cluster::start(&["a", "b"]);
    cluster.apply(
        "p",
        r#"sources.in = { type = "generator", rate = 20000, noise = 200, start_on = "a" }
           operators.seen = { type = "running", inputs = ["in"], key = ["n"], aggregate = { l = "length(last(noise))" } }
           operators.none = { type = "filter", inputs = ["seen"], where = "l = 0" }
           sinks.out = { type = "stdout", inputs = ["none"] }"#,
    );
    wait_until("some state", || cluster.instance("p", "seen", 0)["state_bytes"].as_u64() > Some(4_000_000));
    let progress = wait_for("a move to be seen under way", || {
        let to = if cluster.instance("p", "seen", 0)["node"] == "a" { "b" } else { "a" };
        let path = format!("/v1/operations/{}", cluster.ask_to_move("p", "seen", 0, to).1["id"]);
        let is_telling = |it: &Value| it["state"] == "done" || !it["progress"].is_null();
        wait_for("news of it", || Some(cluster.get(&path)).filter(is_telling))["progress"].as_f64()
    });
    assert!((0.0..=1.0).contains(&progress));
}

#[test]
fn what_cannot_be_scaled_is_refused_with_the_reason() {
    let cluster = Cluster::start(&["a"]);
    cluster.apply("p", &CHAIN.replacen("parallelism = 2", "parallelism = { min = 2, max = 3 }", 1));
    for (arguments, words) in [
        ("scale p in 2", "is a source"),
        ("scale p out 2", "it writes one file"),
        ("scale p smooth 4", "from 2 to 3"),
        ("scale p sessions 0", "not from 1 to 128"),
        ("scale p sesions 3", "did you mean"),
        ("regroup p out --key-groups 1 --instance 0", "has no state"),
        ("regroup p smooth --key-groups 1 --instance 2", "has no instance 2"),
        ("regroup p smooth --key-groups 5-128 --instance 0", "from 0 to 127"),
    ] {
        cluster.garua(arguments).expect(2, &[words]);
    }
    assert_eq!(cluster.json("scale p sessions 2")["state"], "done");
    assert_eq!(field(&cluster.events("change-started"), "message"), json!([]));
}
