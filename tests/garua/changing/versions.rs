//! Plans are changed and paused while they run on real node processes.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{Cluster, LISTENING, field, wait_until};

const COUNT: u64 = 60_000;

/// Each record shows which version has handled it, and how many of its key the state has seen.
const PLAN: &str = r#"
    name = "p"
    sources.in = { type = "generator", count = 60000, rate = 500, set = { key = "n % 10" }, place = { node = "a" } }
    operators.seen = { type = "running", inputs = ["in"], key = ["key"], aggregate = { seen = "count(*)" }, parallelism = 2 }
    operators.some = { type = "filter", inputs = ["seen"], where = "n % 2 = 0" }
    operators.tag = { type = "map", inputs = ["some"], set = { version = "1" } }
    sinks.out = { type = "file", inputs = ["tag"], path = "out.jsonl", place = { node = "b" } }
"#;
const COPY: &str =
    r#"sinks.copy = { type = "file", inputs = ["tag"], path = "copy.jsonl", place = { node = "c" } }"#;

fn start(plan: &str) -> Cluster {
    let cluster = Cluster::start(&["a", "b", "c"]);
    cluster.apply("p", plan);
    cluster.wait_for_output("out.jsonl");
    cluster
}

fn number(row: &Value, name: &str) -> u64 {
    row[name].as_u64().unwrap_or_else(|| panic!("no {name} in {row}"))
}

fn rows_in_order(cluster: &Cluster, file: &str) -> Vec<Value> {
    let mut rows = cluster.scratch.rows(file);
    rows.sort_by_key(|row| number(row, "n"));
    rows
}

fn has_kept_count(row: &Value) -> bool {
    number(row, "seen") == number(row, "n") / 10 + 1
}

#[test]
fn a_filter_is_changed_and_a_sink_added_and_rolled_back_and_each_record_has_one_version() {
    let cluster = start(PLAN);
    let second =
        format!("{PLAN}{COPY}").replace("n % 2 = 0", "true").replace(r#"version = "1""#, r#"version = "2""#);
    let told = cluster.apply_file(&second, "--dry-run").expect(0, &[]).stdout.clone();
    for words in ["version 2", r#"where: "n % 2 = 0" -> "true""#, "added `copy`"] {
        assert!(told.contains(words) && !told.contains("`seen`"), "{told}");
    }
    assert_eq!(cluster.get("/v1/plans/p")["version"], 1);

    cluster.apply_file(&second, "").expect(0, &[]);
    cluster.wait_for_output("copy.jsonl");
    assert_eq!(cluster.json("rollback p")["version"], 3);
    assert_eq!(cluster.instances("p", "copy").len(), 0);
    assert_eq!(field(cluster.json("versions p").as_array().unwrap(), "version"), json!([1, 2, 3]));
    assert_eq!(cluster.json("versions p 2")["text"], second);
    cluster.garua("rollback p --to 9").expect(2, &["no version 9", "1, 2, 3"]);
    assert_eq!(cluster.run_out("p", "in")["run"], 1);
    assert_eq!(json!(cluster.events("region-restarted")), json!([]));

    let (all, copied) = (rows_in_order(&cluster, "out.jsonl"), rows_in_order(&cluster, "copy.jsonl"));
    let second = number(&copied[0], "n")..=number(&copied[copied.len() - 1], "n");
    let expected = (0..COUNT)
        .filter(|n| n % 2 == 0 || second.contains(n))
        .map(|n| (n, 1 + u64::from(second.contains(&n))));
    assert!(all.iter().map(|row| (number(row, "n"), number(row, "version"))).eq(expected));
    assert!(all.iter().all(has_kept_count));
    assert!(all.iter().filter(|row| row["version"] == 2).eq(&copied));
}

#[test]
fn fields_are_added_widened_and_dropped_around_state_that_stays() {
    let plan = |set: &str, more: &str| {
        let aggregates = format!(r#"seen = "count(*)", total = "sum(x)"{more}"#);
        PLAN.replace(r#"key = "n % 10""#, &format!(r#"key = "n % 10", {set}"#))
            .replace(r#"seen = "count(*)""#, &aggregates)
    };
    let cluster = start(&plan(r#"x = "1", old = "'o'""#, ""));
    cluster.garua("scale p seen 3").expect(0, &[]);
    let second = plan(r#"new = "'n'", x = "1.0""#, r#", most = "max(n)""#);
    let told = cluster.apply_file(&second, "--dry-run").stdout;
    for words in ["field `new` is added", "field `old` is dropped", "field `x`: int -> float"] {
        assert!(told.contains(words), "{told}");
    }
    cluster.apply_file(&second, "").expect(0, &[]);
    assert_eq!(cluster.instances("p", "seen").len(), 3);
    cluster.run_out("p", "in");

    let rows = rows_in_order(&cluster, "out.jsonl");
    assert!(rows.iter().map(|row| number(row, "n")).eq((0..COUNT).step_by(2)));
    assert!(rows.iter().all(|row| has_kept_count(row) && row["total"].as_f64() == row["seen"].as_f64()));
    let (first, last) = (&rows[0], &rows[rows.len() - 1]);
    assert_eq!(
        json!([first["old"], first["new"], last["old"], last["new"], last["most"]]),
        json!(["o", null, null, "n", COUNT - 2])
    );
}

#[test]
fn state_is_discarded_only_on_request() {
    let cluster = start(PLAN);
    let second = PLAN.replace(r#"key = ["key"]"#, r#"key = ["n"]"#);
    let told = cluster.apply_file(&second, "--dry-run").expect(0, &[]).stdout.clone();
    assert!(told.contains("replaced `seen`") && told.contains("needs --discard-state"), "{told}");
    cluster
        .apply_file(&second, "")
        .expect(1, &["`seen` would lose its state", "its `key` was key (int)", "--discard-state"]);
    cluster
        .apply_file(&PLAN.replace("operators.seen", "# ").replace(r#"["seen"]"#, r#"["in"]"#), "")
        .expect(1, &["`seen` would lose"]);
    let renamed = PLAN.replace("sources.in", "sources.new").replace(r#"["in"]"#, r#"["new"]"#);
    cluster.apply_file(&renamed, "").expect(1, &["`in` would lose its position"]);
    cluster.apply_file(&second, "--discard-state").expect(0, &[]);
    cluster.garua("rollback p").expect(1, &["--discard-state"]);
    cluster.run_out("p", "in");

    let rows = rows_in_order(&cluster, "out.jsonl");
    assert!(rows.iter().map(|row| number(row, "n")).eq((0..COUNT).step_by(2)));
    let kept = rows.iter().take_while(|row| has_kept_count(row)).count();
    assert!(0 < kept && kept < rows.len() && rows[kept..].iter().all(|row| row["seen"] == 1));
}

#[test]
fn a_change_that_cannot_be_made_leaves_the_plan_running_as_it_was() {
    let plan = format!("{PLAN}{}", COPY.replace("copy.jsonl", "copy.csv"));
    let cluster = start(&plan);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listening = format!(
        "\nsinks.port = {{ type = 'tcp', inputs = ['tag'], listen = '{}' }}",
        taken.local_addr().unwrap()
    );
    cluster
        .apply_file(&(plan.clone() + &listening), "")
        .expect(1, &["was not changed", "instance 0 of `port`"]);
    for (old, new, words) in [
        ("n % 2 = 0", "m % 2 = 0", "`m`"),
        (r#"version = "1""#, r#"edition = "1""#, "another header"),
        ("sinks.out", "sinks.renamed", "`out` has"),
        (r#"node = "c""#, r#"node = "z""#, "no node matches"),
    ] {
        cluster.apply_file(&plan.replace(old, new), "").expect(2, &[words]);
    }
    cluster.apply_file(&plan.replace("copy.csv", "next.csv"), "").expect(0, &[]);
    assert_eq!(cluster.run_out("p", "in")["version"], 2);
    assert!(
        rows_in_order(&cluster, "out.jsonl").iter().map(|row| number(row, "n")).eq((0..COUNT).step_by(2))
    );
    let lines = ["copy.csv", "next.csv"].map(|file| cluster.scratch.read(file).lines().count() as u64 - 1);
    assert_eq!(lines[0] + lines[1], COUNT / 2);
}

#[test]
fn a_stage_follows_its_place_and_a_source_its_rate() {
    let cluster = start(PLAN);
    cluster.garua("rate p in 400").expect(0, &[]);
    cluster.garua("drain c").expect(0, &[]);
    let second = PLAN.replace("parallelism = 2", r#"parallelism = 3, place = { node = "c" }"#);
    cluster
        .apply_file(&second, "")
        .expect(1, &["version 2 is in force", "outside its `place`", "`c` is draining"]);
    assert!(cluster.get("/v1/plans/p")["notes"].to_string().contains("has yet to move"));
    cluster.garua("drain c --undo").expect(0, &[]);
    wait_until("its instances to move", || cluster.instances("p", "seen").iter().all(|it| it["node"] == "c"));
    let second = second.replace(r#"3, place = { node = "c" }"#, r#"3, place = { node = "b" }"#);
    cluster.apply_file(&second, "").expect(0, &[]);
    assert_eq!(field(&cluster.instances("p", "seen"), "node"), json!(["b", "b", "b"]));
    cluster.apply_file(&second.replace("rate = 500,", ""), "--wait").expect(0, &[]);
    let rows = rows_in_order(&cluster, "out.jsonl");
    assert!(rows.len() as u64 == COUNT / 2 && rows.iter().all(has_kept_count));
    cluster.garua("rollback p").expect(1, &["has ended", "--discard-state"]);
}

#[test]
fn a_sink_that_takes_nothing_refuses_all_changes_but_those_that_may_cure_it() {
    let cluster = Cluster::start(&["a"]);
    let plan = r#"name = "p"
        sources.in = { type = "generator", rate = 2000, noise = 500 }
        operators.pass = { type = "filter", inputs = ["in"], where = "true" }
        sinks.out = { type = "stream", inputs = ["pass"], name = "s", budget = "64kB" }"#;
    cluster.apply("p", plan);
    wait_until("it to hold its senders up", || !cluster.get("/v1/plans/p")["reason"].is_null());
    cluster
        .garua("scale p pass 2")
        .expect(1, &["instance 0 of `out`", "takes no records", "budget is spent"]);
    cluster.apply_file(&plan.replace("true", "n >= 0"), "").expect(1, &["takes no records"]);
    cluster.apply_file(&plan.replace("64kB", "1GB"), "").expect(0, &[]);
    cluster.garua("scale p pass 2").expect(0, &[]);
}

#[test]
fn a_live_source_keeps_its_connections_and_a_subscriber_its_place() {
    let cluster = Cluster::start(&["a", "b"]);
    let collect = r#"sources.in = { type = "tcp", listen = "127.0.0.1:0", schema = { n = "int" } }
                     sinks.out = { type = "stream", inputs = ["in"], name = "numbers" }"#;
    let store = r#"sources.in = { type = "stream", name = "numbers" }
                   sinks.out = { type = "file", inputs = ["in"], path = "out.jsonl" }"#;
    cluster.apply("collect", collect);
    cluster.apply("store", store);
    let address = cluster.wait_for_address("collect", "in");
    let mut sensor = TcpStream::connect(address).unwrap();
    let mut send = |n: usize| {
        writeln!(sensor, r#"{{"n": {n}, "unit": "K"}}"#).unwrap();
        wait_until("the record", || cluster.scratch.rows("out.jsonl").len() > n);
    };
    send(0);
    cluster.apply("collect", &collect.replace(r#"n = "int""#, r#"n = "int", unit = "text""#));
    send(1);
    cluster.apply("store", &format!("checkpoint_every = '200ms'\n{store}"));
    send(2);
    assert_eq!(json!(cluster.scratch.rows("out.jsonl")), json!([{"n": 0}, {"n": 1}, {"n": 2, "unit": "K"}]));
}

#[test]
fn a_paused_plan_reads_nothing_through_a_change_and_restarts_and_then_goes_on() {
    let mut cluster = start(PLAN);
    let paused = cluster.json("pause p");
    assert_eq!(json!([paused["state"], paused["paused"]]), json!(["stopped", true]));
    let read = cluster.instance("p", "in", 0)["records_in"].as_u64().unwrap();
    wait_until("all that was read", || cluster.scratch.rows("out.jsonl").len() as u64 == read.div_ceil(2));

    cluster.apply_file(&PLAN.replace("n % 2 = 0", "true"), "").expect(0, &[]);
    cluster.restart_coordinator();
    cluster.restart_node("a", LISTENING);
    cluster.garua("scale p seen 1").expect(0, &[]);
    assert_eq!(cluster.instance("p", "in", 0)["records_in"], read);

    assert_eq!(cluster.json("resume p")["paused"], false);
    cluster.run_out("p", "in");
    let rows = rows_in_order(&cluster, "out.jsonl");
    assert!(rows.iter().map(|row| number(row, "n")).eq((0..COUNT).filter(|n| n % 2 == 0 || *n >= read)));
    cluster.garua("pause p").expect(1, &["its state is finished"]);
}
