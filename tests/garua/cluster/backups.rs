//! Backing a coordinator up, and restoring it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::plans::{assert_all_numbers, numbers};
use crate::harness::{Cluster, LISTENING, wait_for, wait_until};

fn back_up(cluster: &Cluster) {
    cluster.garua("backup saved").expect(0, &[]);
}

fn restore(cluster: &mut Cluster) {
    cluster.restore_coordinator("saved");
    cluster.wait_for_nodes();
}

fn run_of(cluster: &Cluster, plan: &str) -> Value {
    cluster.get(&format!("/v1/plans/{plan}"))["run"].clone()
}

#[test]
fn a_restored_coordinator_is_the_same_cluster_and_picks_its_plans_up() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &numbers("out.jsonl"));
    cluster.wait_for_progress("p", "out", 0);
    let secrets = |cluster: &Cluster| {
        ["admin.token", "join.token", "ca.pem"]
            .map(|name| cluster.scratch.read(&format!("coordinator/{name}")))
    };
    let before = (secrets(&cluster), run_of(&cluster, "p"), cluster.events("node-joined"));
    back_up(&cluster);
    assert_eq!(cluster.scratch.path("saved").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    restore(&mut cluster);
    assert_eq!((secrets(&cluster), run_of(&cluster, "p"), cluster.events("node-joined")), before);
    assert_eq!(cluster.events("coordinator-restored").len(), 1);
    let impostor = cluster.node_arguments("a").replace("nodes/a", "nodes/impostor");
    cluster.scratch.garua(&impostor).expect(1, &["belongs to another node"]);
    cluster.start_node("c", LISTENING);
    cluster.move_to("p", "pass", 0, "c");
    cluster.run_out("p", "in");
    assert_all_numbers(&cluster, "out.jsonl");
    assert!(cluster.events("run-unknown").is_empty());
}

#[test]
fn a_stale_backup_reuses_no_number_and_tells_what_it_stops() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", &numbers("out.jsonl").replace("rate = 200", "rate = 50"));
    cluster.apply("deleted", &numbers("deleted.jsonl"));
    ["p", "deleted"].iter().for_each(|plan| cluster.wait_for_progress(plan, "out", 0));
    back_up(&cluster);

    // The backup knows nothing of all this.
    cluster.garua("delete deleted").expect(0, &[]);
    cluster.start_node("c", LISTENING);
    let mut last_operation = 0;
    let mut last_run = 0;
    for _ in 0..2 {
        for to in ["b", "a", "c"] {
            let operation = cluster.move_to("p", "pass", 0, to)["id"].as_u64().unwrap();
            assert!(operation > std::mem::replace(&mut last_operation, operation));
        }
        cluster.apply("later", &numbers("later.jsonl"));
        let run = run_of(&cluster, "later").as_u64().unwrap();
        assert!(run > std::mem::replace(&mut last_run, run));
        let last_event = cluster.get("/v1/events?limit=1")[0]["id"].as_u64();

        restore(&mut cluster);
        assert!(cluster.events("coordinator-restored")[0]["id"].as_u64() > last_event);
        let has_both =
            |told: &Vec<_>| ["a", "b"].iter().all(|node| told.iter().any(|it: &Value| it["node"] == *node));
        let told = wait_for("both hosts", || Some(cluster.events("run-unknown")).filter(has_both));
        assert!(told.iter().all(|event| event["plan"] == "later"), "{told:?}");
        assert_eq!(told[0]["details"]["run"], run);
        wait_until("the instance to be found", || cluster.instance("p", "pass", 0)["node"] == "c");
    }
    let reason = cluster.wait_for_state("deleted", "failed")["reason"].clone();
    assert!(reason.as_str().unwrap().contains("since the backup"), "{reason}");

    // Only a deployment with a higher revision tells the others where a new node is.
    cluster.start_node("d", LISTENING);
    cluster.move_to("p", "pass", 0, "d");
    cluster.run_out("p", "in");
    assert_all_numbers(&cluster, "out.jsonl");
}

#[test]
fn a_bad_file_or_a_used_folder_is_refused_with_nothing_touched() {
    let cluster = Cluster::start(&[]);
    let scratch = &cluster.scratch;
    back_up(&cluster);
    let whole = fs::read(scratch.path("saved")).unwrap();
    let changed = |position: usize| {
        let mut bytes = whole.clone();
        bytes[position] ^= 8;
        bytes
    };
    for (bytes, words) in [
        (changed("garua-backup\n".len()), "version 9"),
        (changed(whole.len() / 2), "damaged"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (Vec::new(), "not a Garua backup"),
    ] {
        scratch.write("bad-file", bytes).garua("restore bad-file --data new").expect(2, &["bad-file", words]);
        assert!(!scratch.path("new").exists());
    }
    scratch.write("used/notes", "mine").garua("restore saved --data used").expect(1, &["not empty"]);
    assert_eq!(fs::read_dir(scratch.path("used")).unwrap().count(), 1);
    scratch.garua("backup used --dir coordinator").expect(2, &["not a plain file"]);
    scratch.garua("backup used/notes --dir coordinator").expect(2, &["is no backup"]);
    scratch.garua("savepoint export any saved --dir coordinator").expect(2, &["is no savepoint"]);
    assert_eq!(
        (scratch.read("used/notes"), fs::read(scratch.path("saved")).unwrap()),
        ("mine".into(), whole)
    );
    back_up(&cluster);

    let start = "coordinator --data half --listen 127.0.0.1:0 --api 127.0.0.1:0";
    scratch.write("half/restoring", "").garua(start).expect(1, &["restore again"]);
}
