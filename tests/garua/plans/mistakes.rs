//! An invalid plan exits with 2 before anything runs, and says where and why.

use crate::harness::Scratch;

const PLAN: &str = r#"name = "p"

[sources.readings]
type = "file"
path = "in.jsonl"
schema = { ts = "timestamp", sensor = "text", temp = "float" }
time = { field = "ts", lateness = "2s" }

[operators.hot]
type = "filter"
inputs = ["readings"]
where = "temp > 20"

[operators.stats]
type = "window"
inputs = ["hot"]
key = ["sensor"]
size = "10s"
aggregate = { n = "count(*)" }
parallelism = 2

[sinks.out]
type = "file"
inputs = ["stats"]
path = "out.jsonl"
"#;

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in.jsonl", r#"{"ts": 1000, "sensor": "a", "temp": 25}"#);
    scratch
}

#[test]
fn each_mistake_is_named_with_its_line_stage_and_fix() {
    let deep = format!("{}temp > 20{}", "(".repeat(3000), ")".repeat(3000));
    let long = format!("temp{} > 0", " + 1".repeat(100_000));
    let cases: &[(&str, &str, &[&str])] = &[
        ("where =", "wher =", &["line 12", "`hot`", "unknown key", "did you mean `where`?"]),
        ("temp > 20", "tmep > 20", &["line 12", "`hot`", "tmep", "did you mean `temp`?"]),
        ("temp > 20", "sensor > 20", &["line 12", "`hot`", "text"]),
        ("temp > 20", "temp + 1", &["line 12", "`hot`", "bool"]),
        ("temp > 20", "temp >", &["line 12", "`hot`"]),
        ("temp > 20", &deep, &["line 12", "`hot`"]),
        ("temp > 20", &long, &["line 12", "`hot`"]),
        (r#"["readings"]"#, r#"["stats"]"#, &["line 11", "cycle: hot -> stats -> hot"]),
        (r#"["readings"]"#, r#"["reading"]"#, &["line 11", "`hot`", "did you mean `readings`?"]),
        (r#"["hot"]"#, r#"["out"]"#, &["line 16", "`out` is a sink"]),
        (r#""filter""#, r#""filtre""#, &["line 10", "did you mean `filter`?"]),
        (r#"["sensor"]"#, r#"["Sensor"]"#, &["line 17", "`stats`", "did you mean `sensor`?"]),
        (r#""10s""#, "10", &["line 18", "`stats`", "duration"]),
        (r#""10s""#, r#""0s""#, &["line 18", "`stats`"]),
        ("count(*)", "avg(sensor)", &["line 19", "`stats`", "text"]),
        ("parallelism = 2", r#"parallelism = "2""#, &["line 20", "remove the quotes"]),
        ("parallelism = 2", "adapt = false", &["line 20", "a key of the plan", "move it to the top"]),
        ("\"out.jsonl\"", "'o.jsonl'\nroll = { size = 100 }", &["line 26", "a size with its unit"]),
        ("\"out.jsonl\"", "'o.jsonl'\nroll = { size = '0B' }", &["line 26", "above zero"]),
        ("parallelism = 2", "parallelism = 0", &["line 20", "from 1 to 128"]),
        ("parallelism = 2", r#"grouping = "shuffle""#, &["line 20", "grouped by its `key`"]),
        (r#""float""#, r#""flaot""#, &["line 6", "`readings`", "did you mean `float`?"]),
        (r#"field = "ts""#, r#"field = "time""#, &["line 7", "`readings`", "unknown field `time`"]),
        ("lateness", "latenes", &["line 7", "did you mean `lateness`?"]),
        ("parallelism = 2", "each = { label = 'shop' }", &["line 16", "cannot read `hot`"]),
        ("where = ", "where =\u{a0}", &["line 12", "no-break"]),
        ("[sinks.out]", "[sink.out]", &["line 22", "did you mean `sinks`?"]),
        ("[sinks.out]", "[sinks.hot]", &["line 22", "has this name too"]),
        ("out.jsonl", "in.jsonl", &["line 25", "`out`", "`readings` uses"]),
        (r#"name = "p""#, r#"name = "../p""#, &["line 1", "letters, digits"]),
        (r#"name = "p""#, r#"name = "p"#, &["line 1", "invalid TOML"]),
        (r#"name = "p""#, r#"guarantee = "exactly_once""#, &["line 1", "did you mean `exactly-once`?"]),
    ];
    let scratch = scratch();
    scratch.write("plan.toml", PLAN).garua("check plan.toml").expect(0, &[]);
    for (right, wrong, words) in cases {
        assert!(PLAN.contains(right));
        scratch.write("plan.toml", PLAN.replacen(right, wrong, 1));
        for command in ["check plan.toml", "run plan.toml"] {
            assert_eq!(scratch.garua(command).expect(2, words).stdout, "");
        }
    }
    assert!(!scratch.path("out.jsonl").exists());
}

#[test]
fn a_missing_input_stops_a_run_but_only_warns_in_a_check() {
    let scratch = Scratch::new();
    scratch.run(PLAN).expect(2, &["line 5", "`readings`", "in.jsonl"]);
    scratch.garua("check plan.toml").expect(0, &["warning", "in.jsonl"]);
    scratch.garua("run absent.toml").expect(2, &["absent.toml"]);
}

#[test]
fn a_field_that_the_sample_lacks_is_unknown() {
    let inferred = PLAN.replace("schema =", "# schema =").replace("temp > 20", "tmp > 20");
    scratch().run(&inferred).expect(2, &["line 12", "did you mean `temp`?"]);
}

#[test]
fn oversized_and_deeply_nested_plans_are_refused() {
    let scratch = scratch();
    scratch.run(&format!("{PLAN}#{}", "x".repeat(1 << 20))).expect(2, &["limit of 1048576 bytes"]);
    scratch.run(&format!("a = {}", "[".repeat(100_000))).expect(2, &["line 1"]);
    scratch.run(&format!("{}a = 1", "a.".repeat(100_000))).expect(2, &["line 1"]);
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    scratch.write("plan.json", nested).garua("check plan.json").expect(2, &["line 1"]);
}

#[test]
fn plans_saved_on_windows_run() {
    let crlf = format!("\u{feff}{}", PLAN.replace('\n', "\r\n"));
    for bytes in [crlf.clone().into_bytes(), crlf.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let scratch = scratch();
        scratch.write("plan.toml", bytes).garua("run plan.toml").expect(0, &[]);
        assert_eq!(scratch.rows("out.jsonl")[0]["n"], 1);
    }
}

#[test]
fn a_json_plan_names_lines_too() {
    let plan = r#"{
        "sources": {"in": {"type": "file", "path": "in.jsonl"}},
        "sinks": {"out": {
            "type": "stdout",
            "inputs": ["in"],
            "format": "json"}}}"#;
    let scratch = scratch();
    assert_eq!(scratch.write("plan.json", plan).garua("run plan.json").rows()[0]["temp"], 25);
    scratch
        .write("plan.json", plan.replace("format", "fromat"))
        .garua("run plan.json")
        .expect(2, &["line 6", "`out`"]);
}

#[test]
fn the_command_of_another_tool_is_answered_with_its_counterpart() {
    let scratch = Scratch::new();
    scratch.garua("kill p").expect(2, &["'kill'", "did you mean 'garua delete'?"]);
    let listed = scratch.garua("list");
    assert!(!listed.expect(2, &["did you mean 'garua status'?"]).stderr.contains("history"));
    assert!(!scratch.garua("savepoint rm x").expect(2, &["'rm'"]).stderr.contains("garua delete"));
}

#[test]
fn a_declared_field_that_looks_misspelt_is_warned_of() {
    let scratch = scratch();
    let warning = "no sampled record has the field `tmp` of `schema`; did you mean `temp`?";
    let check = |plan: &str| scratch.write("plan.toml", plan).garua("check plan.toml");
    check(&PLAN.replace("temp", "tmp")).expect(0, &[warning]);
    for harmless in [PLAN.replace("temp", "TEMP"), PLAN.replace("temp", "alarm"), PLAN.to_owned()] {
        assert!(!check(&harmless).expect(0, &[]).stderr.contains("no sampled record"), "{harmless}");
    }
}
