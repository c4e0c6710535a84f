//! Nodes and coordinators that are killed, frozen or replaced while a plan runs.

use std::fs;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::plans::{assert_all_numbers, in_one_process, numbers, numbers_as_csv};
use crate::harness::{Cluster, LISTENING, field, sorted, wait_for, wait_until};

/// One shared region, which the node of its sink leads.
const COUNTING: &str = r#"
    checkpoint_every = "100ms"
    sources.in = { type = "generator", count = 50000, rate = 200, keep = ["n"], start_on = "a" }
    operators.seen = { type = "running", inputs = ["in"], aggregate = { seen = "count(*)" }, start_on = "b" }
    sinks.out = { type = "file", inputs = ["seen"], path = "out.jsonl", start_on = "c" }
"#;

fn region(cluster: &Cluster, stage: &str) -> Value {
    let plan = cluster.get("/v1/plans/p");
    plan["regions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["stages"].as_array().unwrap().contains(&json!(stage)))
        .unwrap()
        .clone()
}

fn wait_for_two_holders(cluster: &Cluster, stage: &str) {
    wait_until("a second holder", || region(cluster, stage)["holders"].as_array().unwrap().len() == 2);
}

fn finish_counting(cluster: &Cluster) {
    cluster.run_out("p", "in");
    assert_all_numbers(cluster, "out.jsonl");
    assert!(field(&cluster.scratch.rows("out.jsonl"), "seen") == json!((1..=50_000).collect::<Vec<_>>()));
    assert_eq!(cluster.events("guarantee-broken"), [] as [Value; 0]);
}

#[test]
fn one_node_after_another_is_lost_for_good_and_the_last_finishes_the_plan() {
    let mut cluster = Cluster::start(&["a", "b", "c", "d"]);
    cluster.apply("p", COUNTING);
    assert_eq!(region(&cluster, "in")["leader"], "c");
    for lost in ["b", "c", "a"] {
        wait_for_two_holders(&cluster, "in");
        cluster.wait_for_output("out.jsonl");
        cluster.nodes.remove(lost);
        wait_until("the failover", || {
            let plan = cluster.get("/v1/plans/p");
            plan["state"] == "running"
                && plan["instances"].as_array().unwrap().iter().all(|it| it["node"] != lost)
                && !plan["regions"][0]["holders"].as_array().unwrap().contains(&json!(lost))
        });
    }
    finish_counting(&cluster);
    assert!(cluster.events("leader-replaced").len() >= 2 && !cluster.events("holder-added").is_empty());
    assert!(
        cluster.events("region-restarted")[0]["message"].as_str().unwrap().contains("node `b` fell silent")
    );
}

#[test]
fn a_leader_fails_instances_over_while_there_is_no_coordinator() {
    let mut cluster = Cluster::start(&["a", "b", "c"]);
    cluster.apply("p", COUNTING);
    cluster.wait_for_output("out.jsonl");
    // Only the coordinator could replace a holder.
    let (lost, stage) = if region(&cluster, "in")["holders"][1] == "a" { ("b", "seen") } else { ("a", "in") };
    cluster.coordinator = None;
    cluster.nodes.remove(lost);
    wait_until("the failover", || {
        cluster.nodes["c"].stderr().contains(&format!("node `{lost}` fell silent"))
    });
    cluster.wait_for_output("out.jsonl");
    cluster.restart_coordinator();
    wait_until("the news", || cluster.instance("p", stage, 0)["node"] != lost);
    finish_counting(&cluster);
}

#[test]
fn a_leader_that_wakes_up_after_its_failover_is_fenced() {
    let cluster = Cluster::start(&["a", "b", "c"]);
    cluster.apply("p", COUNTING);
    cluster.wait_for_output("out.jsonl");
    cluster.nodes["c"].signal(Signal::STOP);
    wait_until("the failover", || cluster.instance("p", "out", 0)["node"] != "c");
    cluster.wait_for_output("out.jsonl");
    cluster.nodes["c"].signal(Signal::CONT);
    cluster.wait_for_nodes();
    cluster.move_to("p", "out", 0, "c");
    finish_counting(&cluster);
}

#[test]
fn a_sink_does_not_fail_over_to_a_node_that_lacks_its_file() {
    let mut cluster = Cluster::unstarted();
    cluster.start_coordinator("127.0.0.1:0");
    fs::create_dir(cluster.scratch.path("elsewhere")).unwrap();
    ["a", "b"]
        .iter()
        .for_each(|name| cluster.start_node(name, "--listen 127.0.0.1:0 --allow-path elsewhere"));
    cluster.start_node("c", LISTENING);
    cluster.apply("p", COUNTING);
    cluster.wait_for_output("out.jsonl");
    let holders = region(&cluster, "out")["holders"].clone();
    cluster.nodes.remove("c");
    wait_until("it to be missed", || cluster.get("/v1/plans/p")["reason"] == "node `c` is suspect");
    assert_eq!(
        (&region(&cluster, "out")["holders"], cluster.events("region-restarted").len()),
        (&holders, 0)
    );
    assert!(!cluster.scratch.path("elsewhere/out.jsonl").exists());
    cluster.start_node("c", LISTENING);
    finish_counting(&cluster);
}

#[test]
fn two_plans_never_come_to_write_one_file_on_one_node() {
    let cluster = Cluster::start(&["a", "b", "c"]);
    cluster.apply("p", COUNTING);
    let (status, refusal) = cluster.try_apply("q", COUNTING);
    assert!(status == 409 && refusal["detail"].to_string().contains("`p` is writing"), "{refusal}");
    cluster.apply("q", &COUNTING.replace(r#"start_on = "c""#, r#"start_on = "b""#));
    assert_eq!(cluster.ask_to_move("q", "out", 0, "c").0, 409);
}

#[test]
fn a_plan_is_not_given_to_a_node_that_has_just_died() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.nodes.remove("b");
    let plan = r#"sources.in = { type = "generator", rate = 10, start_on = "a" }
                  sinks.out = { type = "stdout", inputs = ["in"] }"#;
    cluster.apply("p", plan);
    assert_eq!(region(&cluster, "in")["holders"], json!(["a"]));
    cluster.start_node("b", LISTENING);
    wait_for_two_holders(&cluster, "in");
}

#[test]
fn a_failing_instance_is_retried_with_its_state_until_its_cause_is_mended() {
    let mut cluster = Cluster::start(&["a"]);
    let input = numbers_as_csv(50_000);
    cluster.scratch.write("in.csv", input);
    cluster.apply(
        "p",
        r#"sources.in = { type = "file", path = "in.csv", rate = 200 }
                          sinks.out = { type = "file", inputs = ["in"], path = "out.jsonl" }"#,
    );
    cluster.wait_for_output("out.jsonl");
    fs::rename(cluster.scratch.path("in.csv"), cluster.scratch.path("away.csv")).unwrap();
    cluster.restart_node("a", LISTENING);
    let reason = cluster.wait_for_state("p", "failed")["reason"].to_string();
    assert!(reason.contains("`in` failed on node `a`") && reason.contains("in.csv"), "{reason}");

    fs::rename(cluster.scratch.path("away.csv"), cluster.scratch.path("in.csv")).unwrap();
    wait_until("the recovery", || cluster.get("/v1/plans/p")["state"] == "running");
    cluster.run_out("p", "in");
    assert_all_numbers(&cluster, "out.jsonl");
}

#[test]
fn files_that_are_damaged_on_one_holder_are_fetched_from_the_other() {
    let mut cluster = Cluster::start(&["a", "b", "c"]);
    cluster.apply("p", COUNTING);
    cluster.wait_for_output("out.jsonl");
    for (node, kinds) in [("c", ["state", "manifest"]), ("c", ["state", "ledger"])] {
        wait_for_two_holders(&cluster, "in");
        cluster.nodes.remove(node);
        let store = cluster.scratch.path(&format!("nodes/{node}/store"));
        for entry in fs::read_dir(store.join("runs/1")).unwrap().map(Result::unwrap) {
            if entry.path().extension().is_some_and(|kind| kinds.contains(&kind.to_str().unwrap())) {
                fs::write(entry.path(), vec![7; entry.metadata().unwrap().len() as usize]).unwrap();
            }
        }
        fs::write(store.join("index/db"), [7; 5000]).unwrap();
        cluster.start_node(node, LISTENING);
        cluster.wait_for_output("out.jsonl");
    }
    finish_counting(&cluster);
    assert_eq!(cluster.events("files-damaged")[0]["node"], "c");
    assert!(fs::read_dir(cluster.scratch.path("nodes/c/store/damaged")).unwrap().count() > 0);
}

#[test]
fn a_gateway_that_is_replaced_works_again_and_what_it_had_is_reported_lost() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &numbers("out.jsonl").replace(r#""n >= 0""#, r#""n >= 0", place = { site = "b" }"#));
    cluster.wait_for_output("out.jsonl");
    cluster.nodes.remove("a");
    fs::remove_dir_all(cluster.scratch.path("nodes/a")).unwrap();
    cluster.start_node("a", LISTENING);
    let event = wait_for("the report", || cluster.events("guarantee-broken").pop());
    assert!(event["message"].as_str().unwrap().contains("the region of `in`, no holder has"), "{event}");

    // Its records count as new, though they have the numbers of the old ones.
    cluster.run_out("p", "in");
    let rows = cluster.scratch.rows("out.jsonl");
    let (old, new) = rows.split_at(rows.len() - 50_000);
    assert!(!old.is_empty() && old == &new[..old.len()]);
    assert!(field(new, "n") == json!((0..50_000).collect::<Vec<_>>()));
}

/// Two sites of which one has two nodes, and a shared region between them.
const ACROSS_SITES: &str = r#"
    checkpoint_every = "50ms"
    [sources.in]
    type = "generator"
    count = 200000
    rate = 300
    interval = "10ms"
    noise = 100
    set = { key = "hash(n) % 500", level = "hash(n) % 1000 / 7.0" }
    time = { field = "ts" }
    place = { site = "a" }
    [operators.smooth]
    type = "kalman"
    inputs = ["in"]
    key = ["key"]
    field = "level"
    q = 0.1
    r = 2
    parallelism = 2
    [operators.windows]
    type = "window"
    inputs = ["smooth"]
    key = ["key"]
    size = "1s"
    aggregate = { n = "count(*)", level = "last(level)", noise = "first(noise)" }
    parallelism = 2
    [sinks.local]
    type = "file"
    inputs = ["in"]
    path = "local.jsonl"
    place = { site = "a" }
    [sinks.out]
    type = "file"
    inputs = ["windows"]
    path = "out.jsonl"
    place = { node = "b" }
"#;

/// Each kill follows some output, by a random few status requests. Half of them meet a move.
fn survive_kills(kills: u32, seed: u64) {
    let names = ["a1", "a2", "b", "c"];
    let (mut cluster, mut random) = (Cluster::start(&names), Xoshiro256PlusPlus::seed_from_u64(seed));
    cluster.apply("p", ACROSS_SITES);
    let mut shown = String::new();
    for _ in 0..kills {
        if random.random_bool(0.6) {
            cluster.wait_for_output("out.jsonl");
        }
        if random.random_bool(0.5) {
            let (stage, index) =
                *[("in", 0), ("local", 0), ("smooth", 0), ("smooth", 1), ("windows", 0), ("windows", 1)]
                    .choose(&mut random)
                    .unwrap();
            cluster.ask_to_move(
                "p",
                stage,
                index,
                names[..if ["in", "local"].contains(&stage) { 2 } else { 4 }].choose(&mut random).unwrap(),
            );
        }
        (0..random.random_range(0..8)).for_each(|_| drop(cluster.get("/v1/plans")));
        match names.get(random.random_range(0..=names.len())) {
            None => {
                cluster.restart_coordinator();
            }
            Some(name) => {
                cluster.nodes.remove(*name);
                if random.random_bool(0.25) {
                    wait_until("it to be missed", || cluster.node(name)["status"] != "up");
                }
                cluster.restart_node(name, LISTENING);
            }
        }
        let now = cluster.scratch.read("out.jsonl");
        assert!(now.starts_with(&shown), "output was taken back");
        shown = now;
    }
    cluster.run_out("p", "in");
    let expected = in_one_process(ACROSS_SITES);
    assert!(cluster.scratch.read("local.jsonl") == expected.read("local.jsonl"));
    assert!(sorted(cluster.scratch.rows("out.jsonl")) == sorted(expected.rows("out.jsonl")));
    assert_eq!(cluster.events("guarantee-broken"), [] as [Value; 0]);
    let count = |kind| format!("{} {kind}", cluster.events(kind).len());
    println!("{:?}", ["region-restarted", "leader-replaced", "move-done", "move-cancelled"].map(count));
}

#[test]
fn twelve_kills_at_random_change_no_output() {
    survive_kills(12, 1);
}

#[test]
#[ignore = "takes a few minutes"]
fn a_hundred_kills_at_random_change_no_output() {
    survive_kills(100, std::env::var("GARUA_TEST_SEED").map_or(2, |seed| seed.parse().unwrap()));
}
