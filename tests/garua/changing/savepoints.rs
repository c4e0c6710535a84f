//! Savepoints are taken of running plans, carried between clusters, and started from.
//!
//! To write the stored sample of the present format:
//! `cargo test --test garua write_the_samples_of_savepoints -- --ignored`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use garua_coordinator::client::Client;
use garua_coordinator::verify_savepoint;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, Finished, LISTENING, Process, Scratch, field, wait_for, wait_until};
use crate::stored::samples_folder;

/// Three regions, with keyed state in the middle one. Its output has one order.
const TOTALS: &str = r#"
    checkpoint_every = "100ms"
    [sources.in]
    type = "generator"
    count = 30000
    rate = 500
    set = { key = "hash(n) % 300" }
    keep = ["n", "key"]
    place = { site = "a" }
    [operators.pass]
    type = "filter"
    inputs = ["in"]
    where = "n >= 0"
    place = { site = "a" }
    [operators.totals]
    type = "running"
    inputs = ["pass"]
    key = ["key"]
    aggregate = { total = "sum(n)" }
    place = { site = "b" }
    [sinks.out]
    type = "file"
    inputs = ["totals"]
    path = "old.jsonl"
    place = { site = "a" }
"#;

fn apply_from(cluster: &Cluster, name: &str, plan: &str, savepoint: &str) -> Finished {
    cluster.scratch.write(&format!("{name}.toml"), plan);
    cluster.garua(&format!("apply {name}.toml --from-savepoint {savepoint}"))
}

/// Runs `plan` as `p`, and takes the savepoint `first` with output before it and after it.
fn start_and_save(plan: &str) -> Cluster {
    let cluster = Cluster::start(&["a", "b"]);
    cluster.apply("p", plan);
    cluster.wait_for_output("old.jsonl");
    cluster.garua("savepoint take p first").expect(0, &[]);
    (0..3).for_each(|_| cluster.wait_for_output("old.jsonl"));
    cluster
}

fn unlimited(plan: &str) -> String {
    plan.replace("rate =", "# rate =")
}

fn in_one_process(plan: &str) -> String {
    let scratch = Scratch::new();
    scratch.run(&unlimited(plan)).expect(0, &[]);
    scratch.read("old.jsonl")
}

/// How much of its old file the sink had written at the savepoint.
fn old_bytes(cluster: &Cluster, plan: &str) -> usize {
    let remark =
        wait_for("the remark", || cluster.instance(plan, "out", 0)["connection"].as_str().map(String::from));
    remark.split(' ').find_map(|word| word.parse().ok()).unwrap()
}

fn files_in(cluster: &Cluster, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(cluster.scratch.path(folder)).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn another_cluster_goes_on_from_an_exported_savepoint_and_survives_a_kill() {
    let mut first = start_and_save(TOTALS);
    first.coordinator = None;
    first.scratch.write("coordinator/savepoints/torn.draft", "garua-sa");
    first.start_coordinator("127.0.0.1:0");
    assert_eq!(files_in(&first, "coordinator/savepoints"), ["first.savepoint"]);
    let listed = first.json("savepoint list");
    assert!(listed[0]["name"] == "first" && listed[0]["plan"] == "p", "{listed}");
    assert_eq!(first.json("savepoint export first copy")["bytes"], listed[0]["bytes"]);
    assert_eq!(first.json("savepoint delete first"), json!({ "deleted": "first" }));
    assert!(first.garua("savepoint list").stdout.contains("there are no savepoints"));
    first.garua("savepoint export first copy").expect(2, &["there is no savepoint"]);

    let mut second = Cluster::start(&["x", "y"]);
    let imported = second.json(&format!("savepoint import moved {}", first.scratch.path("copy").display()));
    assert_eq!(imported["taken_at"], listed[0]["taken_at"]);
    let plan = TOTALS.replace("old.jsonl", "new.jsonl").replace("\"a\"", "\"x\"").replace("\"b\"", "\"y\"");
    apply_from(&second, "q", &plan, "moved").expect(0, &[]);
    let old_bytes = old_bytes(&second, "q");
    second.wait_for_output("new.jsonl");
    second.nodes.remove("x");
    second.start_node("x", LISTENING);
    second.wait_for_output("new.jsonl");
    second.run_out("q", "in");
    let joined = first.scratch.read("old.jsonl")[..old_bytes].to_owned() + &second.scratch.read("new.jsonl");
    assert!(joined == in_one_process(TOTALS));
}

#[test]
fn in_its_old_file_no_record_shows_twice_however_often_it_goes_back() {
    let cluster = start_and_save(TOTALS);
    let run = cluster.get("/v1/plans/p")["run"].clone();
    let applied = apply_from(&cluster, "p", TOTALS, "first");
    assert!(applied.expect(0, &[]).stdout.contains("`out` goes on in"), "{}", applied.stdout);
    assert_ne!(cluster.get("/v1/plans/p")["run"], run);
    cluster.wait_for_output("old.jsonl");

    cluster.garua("savepoint take p second").expect(0, &[]);
    cluster.wait_for_output("old.jsonl");
    // At its old rate it would not finish in time.
    cluster.post("/v1/plans/p/stages/in/rate", json!({ "rate": 0.001 }));
    cluster.garua("savepoint take p slow").expect(0, &[]);
    for savepoint in ["slow", "second"] {
        apply_from(&cluster, "p", &unlimited(TOTALS), savepoint).expect(0, &[]);
        cluster.wait_for_state("p", "finished");
        assert!(cluster.scratch.read("old.jsonl") == in_one_process(TOTALS));
    }
}

#[test]
fn a_changed_filter_takes_effect_and_the_sink_tells_of_other_records_in_its_old_file() {
    let cluster = start_and_save(TOTALS);
    wait_until("a second more", || cluster.scratch.rows("old.jsonl").len() > 1500);
    apply_from(&cluster, "p", &TOTALS.replace("n >= 0", "n % 2 = 0"), "first").expect(0, &[]);
    wait_until("the warning", || cluster.garua("status p").stdout.contains("records may repeat"));
    cluster.run_out("p", "in");
    assert_eq!(cluster.scratch.rows("old.jsonl").last().unwrap()["n"], 29_998);
}

#[test]
fn a_file_source_goes_on_with_the_files_that_it_had() {
    let plan = r#"sources.in = { type = "file", path = "in", rate = 200 }
                  sinks.out = { type = "file", inputs = ["in"], path = "old.csv" }"#;
    let lines =
        |numbers: std::ops::Range<u32>| numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect::<String>();
    let cluster = Cluster::start(&["a", "b"]);
    cluster.scratch.write("in/b.jsonl", lines(0..20_000));
    cluster.apply("p", plan);
    cluster.wait_for_output("old.csv");
    cluster.garua("savepoint take p first").expect(0, &[]);

    cluster.scratch.write("in/a.jsonl", lines(0..10));
    let changed = plan.replace("old.csv", "new.csv");
    apply_from(&cluster, "p", &changed.replace("\"in\", rate", "\"in/a.jsonl\", rate"), "first")
        .expect(2, &["b.jsonl, which the savepoint reads"]);
    apply_from(&cluster, "p", &changed, "first").expect(0, &[]);
    let old_bytes = old_bytes(&cluster, "p");
    cluster.run_out("p", "in");
    let (old, new) = (cluster.scratch.read("old.csv"), cluster.scratch.read("new.csv"));
    let numbers =
        [&old[..old_bytes], &new].into_iter().flat_map(|file| file.strip_prefix("n\n").unwrap().lines());
    assert!(numbers.eq((0..20_000).map(|n| n.to_string())));
}

#[test]
fn a_plan_of_another_shape_is_refused_and_the_running_one_goes_on() {
    let cluster = start_and_save(&TOTALS.replace("30000", "3000000"));
    let run = cluster.get("/v1/plans/p")["run"].clone();
    let extra = "[sinks.more]\ntype = \"stdout\"\ninputs = [\"in\"]\n[sinks.out]";
    for (old, new, words) in [
        ("sum(n)", "max(n)", &["totals", "`aggregate` is { total = \"max(n)\" } here", "sum(n)"][..]),
        ("key = [\"key\"]", "key = [\"n\"]", &["totals", "`key` is [\"n\"] here"]),
        ("key = [", "parallelism = 2\nkey = [", &["totals", "instances is 2 here, and 1 in the savepoint"]),
        ("% 300", "% 300 || 'x'", &["`in`", "its output", "key: text"]),
        ("[sinks.out]", "[sinks.out]\nwhen_full = \"spool\"", &["out", "a region of its own"]),
        ("checkpoint_every", "guarantee = \"at-least-once\"\ncheckpoint_every", &["guarantee"]),
        ("pass", "sieve", &["the savepoint has a stage `pass`"]),
        ("[sinks.out]", extra, &["more", "no stage of this name"]),
    ] {
        apply_from(&cluster, "p", &TOTALS.replace(old, new), "first").expect(2, words);
    }
    apply_from(&cluster, "p", TOTALS, "frist").expect(2, &["there is no savepoint", "first"]);
    assert_eq!(cluster.request("PUT", "/v1/plans/p?savepiont=first", "application/toml", TOTALS).0, 400);
    assert_eq!(cluster.get("/v1/plans/p")["run"], run);
    cluster.wait_for_output("old.jsonl");

    let elsewhere = TOTALS.replace("site = \"b\"", "site = \"a\"").replace("old.jsonl", "new.jsonl");
    apply_from(&cluster, "p", &elsewhere, "first").expect(0, &[]);
    assert_eq!(
        field(cluster.get("/v1/plans/p")["regions"].as_array().unwrap(), "site"),
        json!(["a", "a", "a"])
    );
}

#[test]
fn regions_that_form_a_cycle_are_saved_at_full_speed_with_frequent_checkpoints() {
    // The sink takes the source's records too, which puts it in the source's region.
    let cycle = TOTALS.replace("inputs = [\"totals\"]", "inputs = [\"totals\", \"pass\"]");
    for (plan, regions) in [(TOTALS, 3), (&cycle, 2)] {
        let plan = unlimited(plan).replace("100ms", "20ms").replace("30000", "1000000000");
        // With few keys, the busy region's checkpoints are as frequent as its neighbours'.
        let plan = plan.replace("% 300", "% 2");
        let cluster = Cluster::start(&["a", "b"]);
        cluster.apply("p", &plan);
        assert_eq!(cluster.get("/v1/plans/p")["regions"].as_array().unwrap().len(), regions);
        for nth in 0..3 {
            cluster.wait_for_output("old.jsonl");
            cluster.garua(&format!("savepoint take p busy-{nth}")).expect(0, &[]);
        }
        let read = cluster.instance("p", "in", 0)["records_out"].as_u64().unwrap();
        cluster.garua("delete p").expect(0, &[]);

        let short = plan.replace("1000000000", &(read + 5000).to_string());
        apply_from(&cluster, "p", &short.replace("old.jsonl", "new.jsonl"), "busy-2").expect(0, &[]);
        cluster.wait_for_state("p", "finished");
        let joined = cluster.scratch.read("old.jsonl")[..old_bytes(&cluster, "p")].to_owned()
            + &cluster.scratch.read("new.jsonl");
        let expected = in_one_process(&short);
        let [mut found, mut expected] = [&joined, &expected].map(|text| Vec::from_iter(text.lines()));
        [&mut found, &mut expected].into_iter().for_each(|lines| lines.sort_unstable());
        assert!(found == expected, "{} lines for {}", found.len(), expected.len());
    }
}

#[test]
fn what_cannot_be_saved_is_told_and_leaves_no_file() {
    let cluster = start_and_save(&TOTALS.replace("30000", "3000000"));
    cluster.garua("savepoint take p first").expect(1, &["there is a savepoint `first` already"]);
    cluster.garua("savepoint take p ../up").expect(2, &["letters, digits"]);
    cluster.garua("savepoint take nothing second").expect(2, &["there is no plan"]);
    assert_eq!(cluster.request("DELETE", "/v1/savepoints/..%2Fsavepoints%2Ffirst", "text/plain", "").0, 404);

    cluster.apply("ended", &TOTALS.replace("30000", "1").replace("old.jsonl", "one.jsonl"));
    cluster.wait_for_state("ended", "finished");
    cluster.garua("savepoint take ended second").expect(1, &["`ended` is finished"]);

    cluster.nodes["b"].signal(Signal::STOP);
    cluster
        .garua("savepoint take p second")
        .expect(1, &["the region of `totals`", "node `b` cannot be reached"]);
    assert_eq!(files_in(&cluster, "coordinator/savepoints"), ["first.savepoint"]);
    cluster.nodes["b"].signal(Signal::CONT);
    cluster.wait_for_nodes();
    cluster.wait_for_progress("p", "totals", 0);
    cluster.garua("savepoint take p second").expect(0, &[]);
    assert_eq!(cluster.events("savepoint-taken").len(), 2);
}

#[test]
fn a_failed_plan_is_not_saved() {
    let mut cluster = Cluster::start(&["a"]);
    cluster.scratch.write("in.jsonl", "{\"n\":1}\n".repeat(100_000));
    let plan = r#"sources.in = { type = "file", path = "in.jsonl", rate = 200 }
                  sinks.out = { type = "file", inputs = ["in"], path = "old.jsonl" }"#;
    cluster.apply("p", plan);
    cluster.wait_for_output("old.jsonl");
    cluster.nodes.clear();
    cluster.scratch.write("in.jsonl", "");
    cluster.start_node("a", LISTENING);
    cluster.wait_for_state("p", "failed");
    cluster.garua("savepoint take p first").expect(1, &["`p` is failed", "in.jsonl"]);
    assert!(files_in(&cluster, "coordinator/savepoints").is_empty());
}

/// About 20 MB of state, in a region whose two holders both need it.
const LARGE: &str = r#"
    sources.in = { type = "generator", noise = 10000, rate = 2000, set = { key = "n % 2000" } }
    operators.last = { type = "running", inputs = ["in"], key = ["key"], parallelism = 2, aggregate = { kept = "first(noise)", seen = "count(*)" } }
    operators.wrong = { type = "filter", inputs = ["last"], where = "seen <> (n - key) / 2000 + 1" }
    sinks.out = { type = "file", inputs = ["wrong"], path = "old.jsonl" }
"#;

fn start_large(cluster: &Cluster) {
    cluster.apply("p", LARGE);
    wait_until("all keys", || cluster.instance("p", "wrong", 0)["records_in"].as_u64() > Some(2500));
    cluster.post("/v1/plans/p/stages/in/rate", json!({ "rate": 50 }));
}

#[test]
fn large_state_is_restored_and_damage_to_it_leaves_the_running_plan_alone() {
    let cluster = Cluster::start(&["a", "b"]);
    start_large(&cluster);
    assert!(cluster.json("savepoint take p large")["bytes"].as_u64().unwrap() > 10_000_000);
    cluster.garua("savepoint export large copy").expect(0, &[]);
    cluster.garua("savepoint import large copy").expect(1, &["already"]);
    cluster.garua("savepoint import copied copy").expect(0, &[]);

    let mut bytes = fs::read(cluster.scratch.path("copy")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    cluster.scratch.write("coordinator/savepoints/large.savepoint", bytes);
    let run = cluster.get("/v1/plans/p")["run"].to_string();
    apply_from(&cluster, "p", LARGE, "large").expect(2, &["savepoint `large`", "damaged"]);
    cluster.garua("savepoint export large other").expect(1, &["damaged"]);
    assert!(!cluster.scratch.path("other").exists());
    cluster.wait_for_progress("p", "wrong", 0);
    for node in ["a", "b"] {
        wait_until("the seed to go", || files_in(&cluster, &format!("nodes/{node}/store/runs")) == [&*run]);
    }

    let read = cluster.instance("p", "in", 0)["records_out"].as_u64().unwrap();
    let short = LARGE.replace("rate = 2000", &format!("count = {}", read + 2000));
    apply_from(&cluster, "p", &short, "copied").expect(0, &[]);
    cluster.wait_for_state("p", "finished");
    assert_eq!(cluster.instance("p", "wrong", 0)["records_in"], read + 2000);
    assert_eq!(cluster.scratch.read("old.jsonl").len(), 0);
}

#[test]
fn a_full_disk_is_told_and_leaves_no_file() {
    let mut cluster = Cluster::unstarted();
    // With the signal ignored, a write beyond 4 or 8 MiB fails as on a full disk.
    let script = "trap '' XFSZ; ulimit -f 8192; exec \"$0\" coordinator --data coordinator \
                  --listen 127.0.0.1:0 --api 127.0.0.1:0";
    let mut command = Command::new("sh");
    command
        .args(["-c", script, env!("CARGO_BIN_EXE_garua")])
        .env_clear()
        .current_dir(cluster.scratch.path(""));
    cluster.coordinator = Some(Process::start(command));
    wait_until("the coordinator", || cluster.scratch.path("coordinator/api.url").exists());
    cluster.start_node("a", LISTENING);
    start_large(&cluster);
    let (status, problem) = cluster.post("/v1/plans/p/savepoints", json!({ "name": "large" }));
    assert!(status == 507 && problem["detail"].as_str().unwrap().contains("no room"), "{problem}");
    assert!(files_in(&cluster, "coordinator/savepoints").is_empty());
    cluster.wait_for_progress("p", "wrong", 0);
}

fn present_sample() -> PathBuf {
    samples_folder().join("version-1/savepoint")
}

#[test]
#[ignore = "it writes into the repository"]
fn write_the_samples_of_savepoints() {
    let cluster = start_and_save(TOTALS);
    cluster.garua(&format!("savepoint export first {}", present_sample().display())).expect(0, &[]);
    fs::write(present_sample().with_extension("toml"), TOTALS).unwrap();
}

#[test]
fn plans_go_on_from_the_sampled_savepoints() {
    let all = fs::read_dir(samples_folder()).unwrap().map(|entry| entry.unwrap().path().join("savepoint"));
    let samples: Vec<_> = all.filter(|path| path.exists()).collect();
    assert!(samples.contains(&present_sample()));
    for sample in samples {
        let (cluster, plan) =
            (Cluster::start(&["a", "b"]), fs::read_to_string(sample.with_extension("toml")).unwrap());
        cluster.garua(&format!("savepoint import sample {}", sample.display())).expect(0, &[]);
        apply_from(&cluster, "p", &plan, "sample").expect(0, &[]);
        let old_bytes = old_bytes(&cluster, "p");
        cluster.run_out("p", "in");
        assert!(cluster.scratch.read("old.jsonl") == in_one_process(&plan)[old_bytes..]);
    }
}

#[test]
fn every_changed_byte_and_every_cut_is_noticed() {
    let mut bytes = fs::read(present_sample()).unwrap();
    verify_savepoint(&bytes[..]).unwrap();
    for at in (0..bytes.len()).filter(|at| *at < 200 || at % 13 == 0) {
        assert!(verify_savepoint(&bytes[..at]).is_err(), "{at} bytes");
        bytes[at] ^= 0x10;
        assert!(verify_savepoint(&bytes[..]).is_err(), "byte {at}");
        bytes[at] ^= 0x10;
    }
}

#[test]
fn a_newer_or_damaged_file_is_refused_by_name_with_nothing_touched() {
    let (cluster, whole) = (Cluster::start(&[]), fs::read(present_sample()).unwrap());
    let [url, token] = ["api.url", "admin.token"].map(|name| cluster.file("coordinator", name));
    let client = Client::new(&url, &token, None).unwrap();
    let mut newer = whole.clone();
    newer["garua-savepoint\n".len()] = 9;
    for (bytes, cause) in [
        (&newer[..], "version 9"),
        (&whole[..whole.len() - 1], "damaged"),
        (&[&whole[..], b"\n"].concat(), "damaged"),
        (b"", "not a Garua savepoint"),
    ] {
        cluster.scratch.write("given", bytes);
        cluster.garua("savepoint import bad given").expect(2, &["given", cause]);
        let error =
            client.import_savepoint("bad", &File::open(cluster.scratch.path("given")).unwrap()).unwrap_err();
        let told = error.to_string();
        assert!(error.status() == Some(422) && told.contains("`bad`") && told.contains(cause), "{told}");
        assert!(files_in(&cluster, "coordinator/savepoints").is_empty());
    }

    cluster.scratch.write("coordinator/savepoints/later.savepoint", &newer);
    let listed = cluster.json("savepoint list");
    assert!(field(listed.as_array().unwrap(), "problem").to_string().contains("upgrade Garua"));
    apply_from(&cluster, "p", TOTALS, "later").expect(2, &["`later`", "version 9"]);
    assert!(fs::read(cluster.scratch.path("coordinator/savepoints/later.savepoint")).unwrap() == newer);
}
