//! `garua run --data` goes on after a crash, and its files show each record once.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Process, Scratch, field, rows, sorted, wait_until};

const RUN: &str = "run plan.toml --data data";

const PLAN: &str = r#"
    checkpoint_every = "20ms"
    [sources.in]
    type = "file"
    path = "in/*.csv"
    time = { field = "ts", unit = "s", lateness = "5s" }
    rate = 1000
    [operators.so_far]
    type = "running"
    inputs = ["in"]
    key = ["key"]
    aggregate = { total = "sum(v)" }
    parallelism = 2
    [operators.windows]
    type = "window"
    inputs = ["so_far"]
    key = ["key"]
    size = "10m"
    aggregate = { n = "count(*)", most = "max(total)" }
    parallelism = 3
    [sinks.totals]
    type = "file"
    inputs = ["so_far"]
    path = "totals.csv"
    [sinks.out]
    type = "file"
    inputs = ["windows"]
    path = "out.jsonl"
    [sinks.bad]
    type = "file"
    inputs = ["in.rejected"]
    path = "bad.jsonl"
"#;

/// Two files with keys of their own, and now and then a bad line.
fn with_input(plan: &str) -> Scratch {
    let scratch = Scratch::new();
    for file in ["a", "b"] {
        let line = |n| {
            if n % 500 == 499 {
                format!("{n},{file},oops\n")
            } else {
                format!("{n},{file}{},{}\n", n * 7 % 40, n % 13)
            }
        };
        scratch.write(
            &format!("in/{file}.csv"),
            "ts,key,v\n".to_owned() + &(0..3000).map(line).collect::<String>(),
        );
    }
    scratch.write("plan.toml", plan);
    scratch
}

fn sorted_lines(scratch: &Scratch, name: &str) -> Vec<String> {
    let mut lines: Vec<String> = scratch.read(name).lines().map(String::from).collect();
    lines.sort();
    lines
}

fn assert_as_without_crashes(scratch: &Scratch) {
    let clean = with_input(&PLAN.replace("rate =", "# rate ="));
    clean.garua("run plan.toml").expect(0, &["12 records rejected"]);
    assert!(sorted_lines(scratch, "totals.csv") == sorted_lines(&clean, "totals.csv"));
    for name in ["out.jsonl", "bad.jsonl"] {
        assert_eq!(sorted(scratch.rows(name)), sorted(clean.rows(name)), "{name}");
    }
}

fn has_ended(running: &Process) -> bool {
    ["STAGE", "already finished"].iter().any(|words| running.stderr().contains(words))
}

/// Starts the plan, and waits until it has written more or has ended.
fn run_a_little(scratch: &Scratch, name: &str) -> Process {
    let before = scratch.read(name).len();
    let running = Process::start(scratch.command(RUN));
    wait_until("more output", || scratch.read(name).len() > before || has_ended(&running));
    running
}

/// Oldest first.
fn manifests(scratch: &Scratch) -> Vec<PathBuf> {
    let files = fs::read_dir(scratch.path("data/runs/0")).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<PathBuf> =
        files.filter(|path| path.extension().is_some_and(|it| it == "manifest")).collect();
    found.sort_by_key(|path| path.file_stem().unwrap().to_str().unwrap()[2..].parse::<u64>().unwrap());
    found
}

#[test]
fn whenever_it_is_killed_each_record_shows_once_and_none_is_taken_back() {
    let scratch = with_input(PLAN);
    let mut shown = String::new();
    for _ in 0..15 {
        drop(run_a_little(&scratch, "totals.csv"));
        assert!(scratch.read("totals.csv").starts_with(&shown));
        shown = scratch.read("totals.csv");
    }
    let finished = scratch.garua(RUN);
    assert!(!finished.expect(0, &[]).stderr.contains("broken"));
    assert_as_without_crashes(&scratch);

    scratch.garua(RUN).expect(0, &["already finished"]);
    assert_as_without_crashes(&scratch);
}

const NUMBERS: &str = r#"
    checkpoint_every = "20ms"
    sources.in = { type = "generator", count = 3000, rate = 1000, keep = ["n"] }
    sinks.out = { type = "file", inputs = ["in"], path = "out.jsonl" }
"#;

fn assert_all_numbers(scratch: &Scratch) {
    assert!(field(&scratch.rows("out.jsonl"), "n") == json!((0..3000).collect::<Vec<_>>()));
}

#[test]
fn ctrl_c_leaves_windows_open_and_repeats_nothing_on_any_sink() {
    let scratch = Scratch::new();
    let plan = r#"
        sources.in = { type = "generator", rate = 1000, keep = ["n"] }
        operators.all = { type = "window", inputs = ["in"], count = 1000000000, aggregate = { n = "count(*)" } }
        sinks.total = { type = "file", inputs = ["all"], path = "total.jsonl" }
        sinks.file = { type = "file", inputs = ["in"], path = "out.jsonl" }
        sinks.screen = { type = "stdout", inputs = ["in"] }"#;
    let mut printed = Vec::new();
    for _ in 0..3 {
        let running = Process::start(scratch.write("plan.toml", plan).command(RUN));
        wait_until("a record", || !running.stdout().is_empty());
        printed.extend(running.interrupt().rows());
    }
    assert_eq!(field(&printed, "n"), json!((0..printed.len()).collect::<Vec<_>>()));
    assert_eq!((scratch.rows("out.jsonl"), scratch.read("total.jsonl")), (printed, String::new()));
}

#[test]
fn the_weaker_guarantees_hold_on_a_sink_that_cannot_commit() {
    for guarantee in ["at-least-once", "at-most-once"] {
        let scratch = Scratch::new();
        let plan =
            NUMBERS.replace(r#""file", inputs = ["in"], path = "out.jsonl""#, r#""stdout", inputs = ["in"]"#);
        scratch.write("plan.toml", format!("guarantee = \"{guarantee}\"\n{plan}"));
        let mut printed = Vec::new();
        for _ in 0..5 {
            let running = Process::start(scratch.command(RUN));
            wait_until("records", || running.stdout().len() > 500 || has_ended(&running));
            running.signal(Signal::KILL);
            printed.extend(rows(&running.wait().stdout));
        }
        printed.extend(scratch.garua(RUN).rows());

        let mut distinct = sorted(printed.clone());
        distinct.dedup();
        assert_eq!(
            distinct.len(),
            if guarantee == "at-least-once" { 3000 } else { printed.len() },
            "{guarantee}"
        );
    }
}

#[test]
fn a_damaged_checkpoint_is_set_aside_and_the_one_before_it_used() {
    let scratch = Scratch::new();
    scratch.write("plan.toml", NUMBERS);
    run_a_little(&scratch, "out.jsonl").interrupt();
    let newest = manifests(&scratch).pop().unwrap();
    fs::write(&newest, &fs::read(&newest).unwrap()[..20]).unwrap();

    scratch.garua(RUN).expect(0, &["damaged", "the checkpoint before"]);
    assert!(scratch.path(&format!("data/damaged/0-{}", newest.file_name().unwrap().display())).exists());
    assert_all_numbers(&scratch);

    manifests(&scratch).iter().for_each(|file| fs::write(file, "").unwrap());
    scratch.garua(RUN).expect(1, &["no checkpoint can be read"]);
    assert_all_numbers(&scratch);
}

#[test]
fn a_folder_belongs_to_one_plan_one_process_and_one_format() {
    let scratch = Scratch::new();
    let running = run_a_little(scratch.write("plan.toml", NUMBERS.replace("count = 3000,", "")), "out.jsonl");
    scratch.garua(RUN).expect(1, &["another"]);
    running.interrupt().expect(0, &[]);

    scratch.write("plan.toml", NUMBERS).garua(RUN).expect(2, &["another plan"]);
    let commented = format!("# A comment.\n{}", NUMBERS.replace("count = 3000,", ""));
    run_a_little(scratch.write("plan.toml", commented), "out.jsonl").interrupt().expect(0, &["Going on"]);
    scratch.write("data/format", "garua store 2").garua(RUN).expect(1, &["version 2", "upgrade"]);
}
