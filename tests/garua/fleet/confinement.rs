//! `stay_on_site`.

use std::path::Path;

use serde_json::json;

use crate::harness::{Cluster, wait_until};

const SECRET: &str = "patient-4711";

fn holds_secret(path: &Path) -> bool {
    match std::fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| entry.is_ok_and(|entry| holds_secret(&entry.path()))),
        Err(_) => std::fs::read(path)
            .is_ok_and(|bytes| bytes.windows(SECRET.len()).any(|it| it == SECRET.as_bytes())),
    }
}

#[test]
fn nothing_of_a_stage_that_stays_on_its_site_reaches_another_or_the_api() {
    let cluster = Cluster::start(&["cloud", "clinic1", "clinic2"]);
    cluster.scratch.write("in.jsonl", format!("{{\"who\":\"{SECRET}\"}}\n{SECRET} is broken\n"));
    let plan = |stays: &str| {
        format!(
            r#"checkpoint_every = "100ms"
               sources.in = {{ type = "file", path = "in.jsonl", follow = true, place.site = "clinic", {stays} }}
               operators.seen = {{ type = "running", inputs = ["in"], key = ["who"], aggregate.n = "count(*)", recover_within = "2s", place.site = "clinic", {stays} }}
               operators.last = {{ type = "recent", records = 10, inputs = ["seen"], place.site = "clinic" }}
               operators.bare = {{ type = "map", inputs = ["seen"], keep = ["n"], place.site = "clinic" }}
               operators.free = {{ type = "filter", inputs = ["bare"], where = "n > 0" }}
               sinks.near = {{ type = "file", inputs = ["free"], path = "near.jsonl", place.site = "clinic" }}
               sinks.far = {{ type = "file", inputs = ["bare"], path = "far.jsonl", place.site = "cloud" }}"#
        )
    };
    // A running plan cannot be given the key while a stage that may be lent shares its region.
    cluster.apply("p", &plan("stay_on_site = false"));
    let (code, problem) = cluster.try_apply("p", &plan("stay_on_site = true"));
    assert!(code == 422 && problem["detail"].as_str().unwrap().contains("could leave"), "{problem}");
    cluster.garua("delete p").expect(0, &[]);

    let cluster = Cluster::start(&["cloud", "clinic1", "clinic2"]);
    cluster.scratch.write("in.jsonl", format!("{{\"who\":\"{SECRET}\"}}\n{SECRET} is broken\n"));
    cluster.apply("p", &plan("stay_on_site = true"));
    wait_until("the result", || cluster.scratch.rows("far.jsonl") == [json!({ "n": 1 })]);
    let seen = cluster.instance("p", "seen", 0);
    assert!(seen["standby"]["node"].as_str().unwrap().starts_with("clinic"), "{seen}");
    assert_eq!(cluster.instance("p", "in", 0)["rejected"], 1);

    assert_eq!(cluster.get("/v1/plans/p/rejected"), json!([]));
    cluster.garua("query p last").expect(2, &["stay_on_site"]);
    cluster.garua("savepoint take p s").expect(2, &["stay_on_site"]);
    assert_ne!(cluster.ask_to_move("p", "seen", 0, "cloud").0, 202);
    assert!(!cluster.get("/v1/plans/p").to_string().contains(SECRET));
    let holds = |folder: &str| holds_secret(&cluster.scratch.path(folder));
    wait_until("both holders", || holds("nodes/clinic1") && holds("nodes/clinic2"));
    assert!(!holds("nodes/cloud") && !holds("coordinator"));
}
