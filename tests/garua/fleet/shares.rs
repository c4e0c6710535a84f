//! Shares that start, fail, leave and crash, each by itself.

use serde_json::{Value, json};

use super::{add_shop, numbers_of, share, wait_for_share, with_shops};
use crate::harness::{Cluster, field, lasting_port, sorted, wait_until};

const FAST: &str = "checkpoint_every = '100ms'";

fn outboxes(cluster: &Cluster, node: &str) -> usize {
    let entries = std::fs::read_dir(cluster.scratch.path(&format!("nodes/{node}/outboxes"))).unwrap();
    entries.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
}

#[test]
fn a_site_that_lacks_a_variable_a_path_or_a_secret_is_named_and_starts_once_mended() {
    let given = "--var file=in.jsonl";
    let cluster = with_shops(&[
        ("good", given),
        ("bare", ""),
        ("astray", "--var file=/etc/hostname"),
        ("keyless", given),
    ]);
    for site in ["good", "bare", "astray", "keyless"] {
        cluster
            .scratch
            .write(&format!("{site}/in.jsonl"), "{\"n\":1,\"site\":\"forged\"}\nbroken\n{\"n\":2}\n");
    }
    cluster.scratch.write("good/key", "k").write("bare/key", "k").write("astray/key", "k");
    // No record reaches the sink that has the secret, so it never dials.
    let plan = format!(
        r#"{FAST}
           sources.in = {{ type = "file", each.label = "shop", path = "${{site.file}}", format = "json" }}
           operators.none = {{ type = "filter", each.label = "shop", inputs = ["in"], where = "n < 0" }}
           sinks.hook = {{ type = "http", each.label = "shop", inputs = ["none"], url = "http://127.0.0.1:{}", token.file = "key" }}
           sinks.out = {{ type = "file", inputs = ["in"], path = "out.jsonl" }}
           sinks.bad = {{ type = "file", inputs = ["in.rejected"], path = "bad.jsonl" }}"#,
        lasting_port()
    );
    let (code, status) = cluster.try_apply("p", &plan);
    assert_eq!((code, &status["state"]), (201, &json!("degraded")), "{status}");
    for (site, words) in [
        ("bare", "line 2, stage `in`, key `path`: site `bare` has no variable `file`"),
        ("astray", "--allow-path"),
        ("keyless", "line 4, stage `hook`"),
    ] {
        let share = share(&status, site);
        assert!(share["state"] == "failed" && share["problem"].as_str().unwrap().contains(words), "{share}");
    }
    wait_for_share(&cluster, "good", "state", "finished");
    let table = cluster.garua("sites").expect(0, &[]).stdout.clone();
    assert!(
        table.contains("p v1 (finished)") && table.contains("site `bare` cannot run version 1"),
        "{table}"
    );

    cluster.scratch.write("bare/in.jsonl", "{\"n\":1,\"own\":[7]}\nbroken\n{\"n\":2}\n");
    cluster.garua("site bare --var file=in.jsonl").expect(0, &[]);
    cluster.garua("site astray --var file=in.jsonl").expect(0, &[]);
    cluster.scratch.write("keyless/key", "k");
    let status = cluster.wait_for_state("p", "finished");
    let rows = cluster.scratch.rows("out.jsonl");
    assert_eq!(rows.len(), 8);
    assert!(rows.contains(&json!({ "n": 1, "site": "bare", "own": [7] })), "{rows:?}");
    for site in ["good", "bare", "astray", "keyless"] {
        assert_eq!(numbers_of(&rows, site), [1, 2]);
    }
    assert_eq!(share(&status, "bare")["garua_version"], env!("CARGO_PKG_VERSION"));
    let rejected = cluster.json("rejected p");
    assert_eq!(field(rejected.as_array().unwrap(), "site"), json!(["astray", "bare", "good", "keyless"]));
    let bad = sorted(cluster.scratch.rows("bad.jsonl"));
    assert_eq!(field(&bad, "site"), json!(["astray", "bare", "good", "keyless"]));
    let metrics = cluster.metrics();
    assert!(metrics.contains(r#"rejected_total{plan="p",stage="in",index="0",site="bare"} 1"#), "{metrics}");
    assert_eq!(field(cluster.get("/v1/plans").as_array().unwrap(), "name"), json!(["p"]));
}

#[test]
fn records_arrive_once_through_crashes_of_a_shop_the_core_and_the_coordinator() {
    let mut cluster = with_shops(&[("a", ""), ("b", "")]);
    let cloud = format!("--listen {} --allow-path .", cluster.node("cloud")["address"].as_str().unwrap());
    let plan = format!(
        r#"{FAST}
           sources.in = {{ type = "generator", each.label = "shop", count = 20000, rate = 100, keep = ["n"] }}
           sinks.near = {{ type = "file", each.label = "shop", inputs = ["in"], path = "near.jsonl" }}
           sinks.out = {{ type = "file", inputs = ["in"], path = "out.jsonl" }}"#
    );
    cluster.apply("p", &plan);
    let more_from = |cluster: &Cluster, site| {
        let count = || numbers_of(&cluster.scratch.rows("out.jsonl"), site).len();
        let before = count();
        wait_until("more records", || count() > before + 30);
    };
    more_from(&cluster, "a");

    cluster.nodes.remove("cloud");
    wait_until("a backlog", || cluster.get("/v1/sites/b")["backlog_records"].as_u64().unwrap() > 100);
    cluster.wait_for_output("b/near.jsonl");
    // They find each other again with no coordinator.
    cluster.coordinator = None;
    cluster.restart_node("a", "--label shop --allow-path a");
    cluster.restart_node("cloud", &cloud);
    more_from(&cluster, "a");
    more_from(&cluster, "b");

    cluster.restart_coordinator();
    cluster.wait_for_nodes();
    cluster.garua("scale p in 2").expect(2, &["`in` runs at each site; name one, as in `p@SITE`"]);
    cluster.garua("delete p@a").expect(2, &["take its label away"]);
    cluster.garua("savepoint take p s").expect(2, &["no savepoints"]);
    assert_eq!(cluster.json("status p@a")["instances"][0]["site"], "a");
    cluster.run_out("p", "in");
    let rows = cluster.scratch.rows("out.jsonl");
    assert!(["a", "b"].iter().all(|site| numbers_of(&rows, site).into_iter().eq(0..20_000)));
    assert!(numbers_of(&cluster.scratch.rows("b/near.jsonl"), "b").into_iter().eq(0..20_000));
    wait_until("the outboxes to go", || outboxes(&cluster, "a") + outboxes(&cluster, "b") == 0);
}

#[test]
fn a_site_that_loses_its_label_hands_over_its_open_windows_and_one_that_is_removed_holds_nothing_up() {
    let mut cluster = with_shops(&[("a", ""), ("b", "")]);
    let plan = format!(
        r#"{FAST}
           sources.in = {{ type = "generator", each.label = "shop", rate = 50, interval = "1s", time.field = "ts" }}
           sinks.near = {{ type = "file", each.label = "shop", inputs = ["in"], path = "near.jsonl" }}
           operators.days = {{ type = "window", each.label = "shop", inputs = ["in"], key = ["site"], size = "1d", aggregate.n = "count(*)" }}
           operators.all = {{ type = "window", inputs = ["days"], size = "1d", aggregate.n = "sum(n)" }}
           sinks.each = {{ type = "file", inputs = ["days"], path = "each.jsonl" }}
           sinks.out = {{ type = "file", inputs = ["all"], path = "out.jsonl" }}"#
    );
    cluster.apply("p", &plan);
    cluster.wait_for_output("a/near.jsonl");
    wait_until("its link to the core", || cluster.node("a")["load"]["links"][0]["to"] == "cloud");
    cluster.garua("site a --no-label shop").expect(0, &[]);
    wait_for_share(&cluster, "a", "state", Value::Null);
    let read = cluster.scratch.rows("a/near.jsonl").len();
    assert_eq!(numbers_of(&cluster.scratch.rows("each.jsonl"), "a"), [read as u64]);
    assert_eq!(cluster.scratch.read("out.jsonl"), "", "the other site still holds the day open");

    cluster.nodes.remove("b");
    cluster.garua("remove b").expect(1, &["force"]);
    cluster.garua("remove b --force").expect(0, &[]);
    wait_until("the day's total", || field(&cluster.scratch.rows("out.jsonl"), "n") == json!([read]));

    cluster.garua("site c --var ready=yes").expect(0, &[]);
    add_shop(&mut cluster, "c", "");
    cluster.wait_for_output("c/near.jsonl");
    assert_eq!(cluster.json("site c")["variables"], json!({ "ready": "yes" }));
    cluster.garua("delete p").expect(0, &[]);
    assert_eq!(cluster.get("/v1/plans"), json!([]));
    wait_until("the outboxes to go", || outboxes(&cluster, "c") == 0);
}

#[test]
fn a_quiet_site_holds_no_window_open_and_the_core_joins_by_the_names_that_were_written() {
    let cluster = with_shops(&[("busy", ""), ("quiet", "")]);
    let lines = (1..=3).map(|n| format!("{{\"ts\":{},\"n\":{n}}}\n", n * 10_000));
    cluster.scratch.write("busy/in.jsonl", String::from_iter(lines)).write("quiet/in.jsonl", "");
    cluster.scratch.write("names.jsonl", "{\"ts\":10000,\"n\":1,\"name\":\"one\"}\n");
    let plan = format!(
        r#"{FAST}
           sources.in = {{ type = "file", each.label = "shop", path = "in.jsonl", follow = true, schema = {{ ts = "timestamp", n = "int" }}, time = {{ field = "ts", idle_after = "500ms" }} }}
           sources.names = {{ type = "file", path = "names.jsonl", time.field = "ts" }}
           operators.counts = {{ type = "window", inputs = ["in"], size = "10s", aggregate.n = "max(n)" }}
           operators.named = {{ type = "join", inputs = ["in", "names"], key = ["n"], size = "10s" }}
           sinks.out = {{ type = "file", inputs = ["counts"], path = "out.jsonl" }}
           sinks.pairs = {{ type = "file", inputs = ["named"], path = "pairs.jsonl" }}"#
    );
    cluster.apply("p", &plan);
    wait_until("two windows", || field(&cluster.scratch.rows("out.jsonl"), "n") == json!([1, 2]));
    wait_until("a pair", || !cluster.scratch.rows("pairs.jsonl").is_empty());
    let pairs = sorted(cluster.scratch.rows("pairs.jsonl"));
    assert!(
        pairs[0]["site"] == "busy"
            && pairs[0]["name"] == "one"
            && !pairs[0].to_string().contains("from-sites"),
        "{pairs:?}"
    );

    let (code, problem) = cluster.try_apply("p", &plan.replace("max(n)", "max(m)"));
    assert_eq!((code, &problem["line"], &problem["stage"]), (422, &json!(4), &json!("counts")), "{problem}");
    let (code, problem) = cluster.try_apply("p", &plan.replace("follow = true", "follow = 3"));
    assert_eq!((code, &problem["line"], &problem["key"]), (422, &json!(2), &json!("follow")), "{problem}");
    let status = cluster.get("/v1/plans/p");
    assert!(status["version"] == 1 && status["applied_by"].is_string(), "{status}");

    let graph = cluster.get("/v1/plans/p/graph");
    let stages = graph["stages"].as_array().unwrap();
    assert_eq!(stages.len(), 6, "{graph}");
    let counts = stages.iter().find(|stage| stage["name"] == "counts").unwrap();
    assert_eq!(counts["inputs"], json!([{ "stage": "in", "port": "main" }]));
    assert_eq!(field(stages[0]["fields"].as_array().unwrap(), "name"), json!(["ts", "n", "site"]));
    let review = |text: &str| cluster.request("POST", "/v1/check", "application/toml", text).1;
    let found = review(&plan.replace("\"in.jsonl\"", "\"${site.file}\""));
    assert!(
        found["problem"].is_null() && found["notes"][0] == "site `busy` has no variable `file`",
        "{found}"
    );
    let found = review(&plan.replace("max(n)", "max(m)"));
    assert_eq!(
        (&found["problem"]["line"], &found["stages"][0]["emits"][2]["name"]),
        (&json!(4), &json!("site"))
    );
    let history = cluster.get("/v1/plans/p/history");
    assert_eq!(history["stages"].as_array().unwrap().iter().filter(|it| it["stage"] == "in").count(), 1);
}
