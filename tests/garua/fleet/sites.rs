//! What is set for a site, and what the table of sites tells.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{add_shop, numbers_of, share, wait_for_share, with_shops};
use crate::harness::{Cluster, lasting_port, wait_for, wait_until};

#[test]
fn labels_that_are_set_for_a_site_count_for_place() {
    let mut cluster = Cluster::start(&["a", "b"]);
    let plan = r#"sources.in = { type = "generator", rate = 50, place.node = "a" }
                  operators.work = { type = "filter", inputs = ["in"], where = "n < 0", place.label = "fast" }
                  sinks.out = { type = "file", inputs = ["work"], path = "out.jsonl", place.node = "a" }"#;
    assert_eq!(cluster.try_apply("p", plan).0, 422);
    cluster.garua("site b --label fast").expect(0, &[]);
    cluster.apply("p", plan);
    assert_eq!(cluster.instance("p", "work", 0)["node"], "b");

    cluster.garua("site a --label fast").expect(0, &[]);
    cluster.garua("site b --no-label fast").expect(0, &[]);
    wait_until("the move", || cluster.instance("p", "work", 0)["node"] == "a");
    cluster.nodes.clear();
    cluster.restart_coordinator();
    assert_eq!(json!(["a", "b"].map(|name| cluster.node(name)["labels"].clone())), json!([["fast"], []]));
}

#[test]
fn a_peer_that_does_not_answer_is_a_sites_problem_and_halts_a_rollout() {
    let (till, nobody) = (TcpListener::bind("127.0.0.1:0").unwrap(), lasting_port());
    let flags = format!("--label canary --var till={}", till.local_addr().unwrap());
    let cluster = with_shops(&[("a", &flags), ("b", &format!("--var till=127.0.0.1:{nobody}"))]);
    let apply = |address: &str, flags: &str| {
        let plan = format!(
            r#"checkpoint_every = "100ms"
               sources.in = {{ type = "tcp", each.label = "shop", connect = "{address}", format = "text" }}
               sinks.out = {{ type = "file", inputs = ["in"], path = "out.jsonl" }}"#
        );
        cluster.apply_file(&plan, flags).expect(0, &[]);
    };
    apply("${site.till}", "");
    let error = wait_for("an error", || {
        cluster.get("/v1/sites/b")["last_error"]["message"].as_str().map(String::from)
    });
    assert!(error.starts_with(&format!("in plan `p`, `in`: connecting to 127.0.0.1:{nobody}; ")), "{error}");
    let status = cluster.wait_for_state("p", "running");
    assert!(
        share(&status, "b")["problem"].is_string() && share(&status, "a")["problem"].is_null(),
        "{status}"
    );

    apply(&format!("127.0.0.1:{nobody}"), "--discard-state --rollout canary --watch 1h");
    let halt =
        wait_for("the halt", || cluster.get("/v1/plans/p")["rollout"]["halted"].as_str().map(String::from));
    assert!(halt.starts_with("site `a` ") && halt.contains(&nobody.to_string()), "{halt}");
}

#[test]
fn leave_to_discard_state_is_not_kept_for_a_later_change_of_a_variable() {
    let cluster = with_shops(&[("a", "--var size=10s")]);
    cluster.scratch.write(
        "p.toml",
        r#"checkpoint_every = "100ms"
           sources.in = { type = "generator", each.label = "shop", rate = 20, time.field = "ts" }
           operators.sums = { type = "window", each.label = "shop", inputs = ["in"], size = "${site.size}", aggregate.n = "count(*)" }
           sinks.out = { type = "file", inputs = ["sums"], path = "out.jsonl" }"#,
    );
    cluster.garua("apply p.toml").expect(0, &[]);
    cluster.garua("apply p.toml --discard-state").expect(0, &[]);
    cluster.garua("site a --var size=7s").expect(0, &[]);
    let problem = || share(&cluster.get("/v1/plans/p"), "a")["problem"].as_str().map(String::from);
    assert!(wait_for("the refusal", problem).contains("--discard-state"));
    cluster.garua("apply p.toml --discard-state").expect(0, &[]);
    assert_eq!(problem(), None);
}

#[test]
fn a_site_that_was_away_for_two_versions_has_the_leave_that_came_with_the_first() {
    let mut cluster = with_shops(&[("a", "")]);
    let apply = |cluster: &Cluster, size: &str, rate: u32, flags: &str| {
        let plan = format!(
            r#"checkpoint_every = "100ms"
               sources.in = {{ type = "generator", each.label = "shop", rate = {rate}, time.field = "ts" }}
               operators.sums = {{ type = "window", each.label = "shop", inputs = ["in"], size = "{size}", aggregate.n = "count(*)" }}
               sinks.out = {{ type = "file", inputs = ["sums"], path = "out.jsonl" }}"#
        );
        cluster.apply_file(&plan, flags).expect(0, &[]);
    };
    apply(&cluster, "10s", 20, "");
    cluster.nodes.remove("a");
    apply(&cluster, "7s", 20, "--discard-state");
    apply(&cluster, "7s", 30, "");
    add_shop(&mut cluster, "a", "");
    wait_for_share(&cluster, "a", "version", 3);
}

#[test]
fn a_site_that_is_away_shows_when_its_disk_fills_and_what_it_lacks_and_its_last_contact_outlives_the_coordinator()
 {
    let mut cluster = with_shops(&[]);
    let plan = r#"checkpoint_every = "100ms"
                  sources.in = { type = "generator", each.label = "shop", rate = 200, noise = 100 }
                  sinks.out = { type = "file", inputs = ["in"], path = "out.jsonl" }"#;
    cluster.apply("p", plan);
    let plan = plan.replace("200", "201");
    cluster.apply("p", &plan);
    add_shop(&mut cluster, "a", "--disk-budget 200MB");
    wait_for_share(&cluster, "a", "version", 2);
    assert_eq!(cluster.get("/v1/plans/p@a")["version"], 2);
    let local = cluster.scratch.garua("status p --data nodes/a");
    assert!(local.expect(0, &[]).stdout.contains("plan `p@a`\n"), "{}", local.stdout);

    // With its cloud gone, all that it reads stays on its disk.
    let cloud = format!("--listen {} --allow-path .", cluster.node("cloud")["address"].as_str().unwrap());
    cluster.nodes.remove("cloud");
    let site = wait_for("an estimate", || {
        Some(cluster.get("/v1/sites/a"))
            .filter(|site| site["disk_full_in_s"].is_u64() && site["backlog_records"] != 0)
    });
    // At most 201 records a second, of under 1 kB each, into over 100 MB.
    assert!(site["disk_full_in_s"].as_u64() > Some(500), "{site}");

    cluster.restart_node("cloud", &cloud);
    cluster.nodes.remove("a");
    wait_until("it to be down", || cluster.get("/v1/sites/a")["status"] == "down");
    let contact = |cluster: &Cluster| cluster.get("/v1/sites/a")["last_contact_age_s"].as_f64();
    let before = contact(&cluster);
    cluster.wait_for_nodes();
    let (_, answer) = cluster.try_apply("p", &plan.replace("201", "'${site.rate}'"));
    let names_it = |note: &Value| note.as_str().unwrap().contains("`a` will fail when it is back: line 2");
    assert!(answer["notes"].as_array().is_some_and(|notes| notes.iter().any(names_it)), "{answer}");
    cluster.restart_coordinator();
    assert!(contact(&cluster) > before);
}

#[test]
fn a_site_whose_disk_is_full_says_so_and_goes_on_once_the_core_is_back() {
    let mut cluster = with_shops(&[("a", "--disk-budget 1MB")]);
    let cloud = format!("--listen {} --allow-path .", cluster.node("cloud")["address"].as_str().unwrap());
    cluster.apply(
        "p",
        r#"checkpoint_every = "100ms"
           sources.in = { type = "generator", each.label = "shop", count = 8000, rate = 10, noise = 500 }
           sinks.out = { type = "file", inputs = ["in"], path = "out.jsonl" }"#,
    );
    cluster.wait_for_output("out.jsonl");
    cluster.nodes.remove("cloud");
    assert_eq!(cluster.post("/v1/plans/p/stages/in/rate", json!({ "rate": null })).0, 200);
    wait_until("a full disk", || {
        let site = cluster.get("/v1/sites/a");
        site["disk_room_bytes"] == 0
            && site["last_error"]["message"].to_string().contains("disk budget spent")
    });
    cluster.restart_node("cloud", &cloud);
    cluster.wait_for_state("p", "finished");
    assert!(numbers_of(&cluster.scratch.rows("out.jsonl"), "a").into_iter().eq(0..8000));
}
