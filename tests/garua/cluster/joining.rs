//! Joining, configuring and operating a cluster.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::plans::{assert_all_numbers, numbers};
use crate::harness::{Cluster, Process, Scratch, field, wait_until};

#[test]
fn the_client_commands_operate_several_plans_at_once() {
    let cluster = Cluster::start(&["a", "b"]);
    for name in ["one", "two"] {
        cluster.scratch.write(&format!("{name}.toml"), numbers(&format!("{name}.jsonl")));
        cluster.garua(&format!("apply {name}.toml")).expect(0, &[]);
    }
    assert_eq!(field(cluster.json("nodes").as_array().unwrap(), "status"), json!(["up", "up"]));
    assert_eq!(cluster.json("migrate one pass --to b")["state"], "done");
    assert!(
        cluster.garua("status one").stdout.lines().any(|line| line.contains("pass") && line.contains(" b "))
    );
    assert!(cluster.garua("events").stdout.contains("pass"));
    cluster.garua("migrate one out --to a").expect(2, &["place"]);
    cluster.garua("migrate one pass --to nowhere").expect(2, &["nowhere"]);

    let applied_at = cluster.json("status one")["applied_at"].clone();
    cluster.apply("one", &format!("# Only a comment is new.\n{}", numbers("one.jsonl")));
    assert!(applied_at.is_string() && cluster.json("status one")["applied_at"] == applied_at);

    cluster.garua("delete two").expect(0, &[]);
    cluster.garua("status two").expect(2, &["two"]);
    cluster.run_out("one", "in");
    assert_all_numbers(&cluster, "one.jsonl");
}

#[test]
fn an_invalid_plan_is_refused_by_the_api_and_the_command() {
    let cluster = Cluster::start(&["a", "b"]);
    for (plan, word) in [
        (numbers("out.jsonl").replace("n >= 0", "m >= 0"), "`m`"),
        (numbers("out.jsonl").replace(r#"site = "a""#, r#"site = "mars""#), "mars"),
        (numbers("../outside.jsonl"), "--allow-path"),
    ] {
        let (status, problem) = cluster.try_apply("p", &plan);
        assert!(status == 422 && problem["detail"].as_str().unwrap().contains(word), "{status}: {problem}");
        cluster
            .scratch
            .write("p.toml", plan)
            .garua("apply p.toml --dir coordinator")
            .expect(2, &[word, "line"]);
    }
    assert_eq!(cluster.get("/v1/plans"), json!([]));
    assert!(!cluster.scratch.path("out.jsonl").exists());
}

#[test]
fn only_the_clusters_own_tokens_let_anyone_in() {
    let (ours, theirs) = (Cluster::start(&[]), Cluster::start(&["stranger"]));
    for token in ["admin.token", "join.token"] {
        assert_eq!(
            ours.scratch.path(&format!("coordinator/{token}")).metadata().unwrap().permissions().mode()
                & 0o777,
            0o600
        );
        ours.scratch.write(token, theirs.scratch.read(&format!("coordinator/{token}")));
    }
    ours.scratch
        .garua(&ours.node_arguments("x").replace("coordinator/join.token", "join.token"))
        .expect(1, &["cluster"]);
    let api = ours.scratch.read("coordinator/api.url");
    ours.scratch.garua(&format!("nodes --api {api} --token-file admin.token")).expect(2, &["token"]);

    // A node that holds another cluster's certificate.
    let Cluster { scratch, nodes, .. } = theirs;
    drop(nodes);
    let arguments = format!(
        "node --data nodes/stranger --name stranger --site s --join {} --log debug",
        ours.join_address()
    );
    let stranger = Process::start(scratch.command(&arguments));
    wait_until("its handshake to fail", || {
        ["certificate", "cluster"].iter().any(|word| stranger.stderr().contains(word))
    });
    assert_eq!(ours.get("/v1/nodes"), json!([]));
}

#[test]
fn a_name_belongs_to_one_node_and_a_folder_to_one_process() {
    let mut cluster = Cluster::start(&["a"]);
    let arguments = cluster.node_arguments("a");
    cluster.scratch.garua(&arguments).expect(1, &["another garua is running"]);
    cluster.scratch.garua(&arguments.replace("nodes/a", "nodes/impostor")).expect(1, &["`a`"]);

    cluster.nodes.remove("a").unwrap().interrupt().expect(0, &[]);
    cluster.scratch.garua(&arguments.replace("--name a", "--name z")).expect(2, &["belongs to node `a`"]);
    cluster.start_node("a", "--label again");
    wait_until("it to rejoin as itself", || cluster.node("a")["labels"] == json!(["again"]));
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let cluster = Cluster::start(&[]);
    let file = format!(
        "data = 'n'\nname = 'file'\nsite = 'file'\nlabel = ['file', 'gpu']\njoin = '{}'\ntoken-file = 'coordinator/join.token'",
        cluster.join_address()
    );
    let mut command = cluster.scratch.write("node.toml", file).command("node --config node.toml --name flag");
    command.env("GARUA_NAME", "environment").env("GARUA_SITE", "environment");
    let _node = Process::start(command);
    wait_until("the node", || cluster.node("flag")["status"] == "up");
    assert_eq!(
        (&cluster.node("flag")["site"], &cluster.node("flag")["labels"]),
        (&json!("environment"), &json!(["file", "gpu"]))
    );

    let scratch = Scratch::new();
    scratch
        .write("node.toml", "stie = 'x'")
        .garua("node --config node.toml")
        .expect(2, &["did you mean `site`?"]);
    scratch.garua("node --data d --name n").expect(2, &["--site", "GARUA_SITE"]);
}

#[test]
fn records_flow_while_the_coordinator_is_away() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &numbers("out.jsonl"));
    cluster.wait_for_progress("p", "out", 0);
    cluster.coordinator = None;
    let before = cluster.scratch.rows("out.jsonl").len();
    wait_until("more records", || cluster.scratch.rows("out.jsonl").len() > before + 50);

    cluster.restart_coordinator();
    wait_until("the nodes", || {
        field(cluster.get("/v1/nodes").as_array().unwrap(), "status") == json!(["up", "up"])
    });
    cluster.wait_for_state("p", "running");
    cluster.move_on("p", "pass", 0);
    cluster.run_out("p", "in");
    assert_all_numbers(&cluster, "out.jsonl");
}

#[test]
fn a_node_that_freezes_until_its_connections_close_loses_nothing() {
    let cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &numbers("out.jsonl"));
    cluster.wait_for_progress("p", "out", 0);
    cluster.nodes["b"].signal(Signal::STOP);
    wait_until("the node to be down", || cluster.node("b")["status"] == "down");
    cluster.wait_for_state("p", "degraded");

    cluster.nodes["b"].signal(Signal::CONT);
    cluster.wait_for_state("p", "running");
    cluster.run_out("p", "in");
    assert_all_numbers(&cluster, "out.jsonl");
}
