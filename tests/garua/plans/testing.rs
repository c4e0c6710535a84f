//! `garua test`.

use crate::harness::Scratch;

const PLAN: &str = r#"
[sources.readings]
type = "tcp"
listen = "127.0.0.1:0"
schema = { ts = "timestamp", sensor = "text", temp = "float" }
time = { field = "ts" }
rate = 0.001
place = { site = "milan" }

[operators.stats]
type = "window"
inputs = ["readings"]
key = ["sensor"]
size = "10s"
aggregate = { n = "count(*)", mean = "avg(temp)" }

[sinks.out]
type = "file"
inputs = ["stats"]
path = "real/out.parquet"

[sinks.bad]
type = "file"
inputs = ["readings.rejected"]
path = "real/bad.jsonl"
"#;

const TEST: &str = "test plans/plan.toml --input readings=in.csv";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    let input = "ts,sensor,temp\n1000,a,1\n2000,a,1\n3000,a,2\n4000,b,5\n5000,b,warm\n11000,b,5\n";
    scratch.write("plans/plan.toml", PLAN).write("in.csv", input);
    scratch
}

#[test]
fn rows_are_compared_in_any_order_on_the_expected_columns_and_no_real_sink_is_touched() {
    let scratch = scratch();
    scratch.write(
        "out.csv",
        "Sensor;window start;mean\nb;1970-01-01T01:00:10+01:00;5\na;1970-01-01 00:00:00;1,3333333\nb;0;5\n",
    );
    scratch.write("bad.jsonl", r#"{"origin": "in.csv:6"}"#);
    let finished = scratch.garua(&format!("{TEST} --expect out=out.csv --expect bad=bad.jsonl"));
    let verdicts = "out: ok (rows: 3 expected, 3 written)\nbad: ok (rows: 1 expected, 1 written)\n";
    assert_eq!(finished.expect(0, &[]).stdout, verdicts);
    assert!(!scratch.path("plans/real").exists());
    scratch.garua(&format!("{TEST} --expect out=out.csv --tolerance 0")).expect(1, &["1 of 1 sinks"]);
}

#[test]
fn missing_and_unexpected_rows_are_shown_and_each_counts_once() {
    let scratch = scratch();
    scratch.write("out.csv", "sensor,mean\na,1.34\nb,5\n").write("none.txt", "");
    let finished = scratch.garua(&format!("{TEST} --expect out=out.csv"));
    let expected = r#"out: FAILED (rows: 2 expected, 3 written)
  missing    {"sensor":"a","mean":1.34}
  unexpected {"sensor":"a","mean":1.3333333333333333}
  unexpected {"sensor":"b","mean":5.0}
"#;
    assert_eq!(finished.expect(1, &[]).stdout, expected);
    assert!(scratch.garua(&format!("{TEST} --expect bad=none.txt")).expect(1, &[]).stdout.contains("warm"));
}

#[test]
fn whole_numbers_have_no_tolerance_and_a_file_keeps_its_reading_keys() {
    let scratch = Scratch::new();
    scratch.write("in.csv", "id,v\n9007199254740993,-9\n").write(
        "plan.toml",
        r#"sources.in = { type = "file", path = "live/*.csv", follow = true, missing = [-9] }
           sinks.out = { type = "stdout", inputs = ["in"] }"#,
    );
    for (id, status) in [(9_007_199_254_740_993_i64, 0), (9_007_199_254_740_992, 1)] {
        scratch.write("out.jsonl", format!("{{\"id\":{id},\"v\":null}}"));
        scratch.garua("test plan.toml --input in=in.csv --expect out=out.jsonl").expect(status, &[]);
    }
}

#[test]
fn a_broker_and_a_database_are_never_called() {
    let (scratch, server) = (Scratch::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    let plan = format!(
        r#"sources.in = {{ type = "mqtt", url = "mqtt://{address}", topic = "a/#", format = "senml", schema.temp = "float", details = ["topic"] }}
           operators.hot = {{ type = "filter", inputs = ["in"], where = "temp > 20 AND topic IS DISTINCT FROM 'a/test'" }}
           sinks.out = {{ type = "postgres", inputs = ["hot"], url = "postgres://{address}/db", user = "u", table = "t" }}"#
    );
    scratch.write("plan.toml", plan).write("out.csv", "temp\n21\n");
    scratch.write("packs.senml", r#"[{"n":"temp","v":21},{"n":"temp","t":1,"v":3}]"#);
    scratch.write("records.csv", "topic,temp\na/test,30\na/1,21\n");
    for input in ["packs.senml", "records.csv"] {
        scratch.garua(&format!("test plan.toml --input in={input} --expect out=out.csv")).expect(0, &[]);
    }
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn a_test_that_cannot_be_run_says_why() {
    let scratch = scratch();
    scratch
        .write("out.csv", "sensor,n\na,3\n")
        .write("typo.csv", "sensr\na\n")
        .write("words.csv", "n\nmany\n");
    scratch.write("plans/wrong.toml", PLAN.replace("avg(temp)", "avg(tmep)"));
    for (arguments, words) in [
        ("test plans/plan.toml --expect out=out.csv".to_owned(), &["--input readings=FILE"][..]),
        (format!("{TEST} --expect oot=out.csv"), &["no sink `oot`", "did you mean `out`?"]),
        (format!("{TEST} --expect out=typo.csv"), &["typo.csv", "did you mean `sensor`?"]),
        (format!("{TEST} --expect out=words.csv"), &["words.csv", "line 2", "many"]),
        (format!("{TEST} --expect out=no.csv"), &["no.csv does not exist"]),
        (format!("{TEST}x --expect out=out.csv"), &["in.csvx does not exist"]),
        (TEST.to_owned(), &["--expect"]),
        (TEST.replace("plan.toml", "wrong.toml") + " --expect out=out.csv", &["line 15", "`stats`", "tmep"]),
    ] {
        assert_eq!(scratch.garua(&arguments).expect(2, words).stdout, "");
    }
}

#[test]
fn a_plan_passes_against_its_own_csv_output() {
    let scratch = Scratch::new();
    scratch.write("in.jsonl", "{\"k\":\"-a\"}\n{\"k\":\"'=b\"}\n").run(
        "sources.in = { type = 'file', path = 'in.jsonl' }\nsinks.out = { type = 'file', inputs = ['in'], path = 'out.csv' }",
    );
    assert_eq!(scratch.read("out.csv"), "k\n'-a\n'=b\n");
    scratch.garua("test plan.toml --input in=in.jsonl --expect out=out.csv").expect(0, &[]);
}
