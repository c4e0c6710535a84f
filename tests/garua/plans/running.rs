//! `garua run` as a program among others: pipes, sockets, signals and terminals.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::{Process, Scratch, field, rows, wait_until};

const ENDLESS: &str = r#"
    sources.in = { type = "generator", rate = 1000, keep = ["n"] }
    sinks.out = { type = "stdout", inputs = ["in"] }
"#;

#[test]
fn records_go_from_tcp_to_tcp_with_no_schema_and_keep_all_their_fields() {
    let scratch = Scratch::new();
    let [upstream, downstream] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let running = scratch.start(&format!(
        r#"sources.in = {{ type = "tcp", connect = "{}", until_closed = true }}
           operators.hot = {{ type = "filter", inputs = ["in"], where = "reading.temp > 20 AND site LIKE 'mi%'" }}
           sinks.out = {{ type = "tcp", inputs = ["hot"], connect = "{}" }}"#,
        upstream.local_addr().unwrap(),
        downstream.local_addr().unwrap()
    ));
    let hot = json!({"site": "milan", "reading": {"temp": 21.5}, "id": 9_007_199_254_740_993_i64});
    let cold = json!({"site": "milan", "reading": {"temp": 3}});
    writeln!(upstream.accept().unwrap().0, "{cold}\n{hot}").unwrap();

    let mut received = String::new();
    downstream.accept().unwrap().0.read_to_string(&mut received).unwrap();
    assert_eq!(rows(&received), [hot]);
    running.wait().expect(0, &["read 2 records and wrote 1"]);
}

#[test]
fn text_and_csv_pass_through_with_paths_from_the_plans_folder() {
    let scratch = Scratch::new();
    scratch.write("job/in.log", "=SUM(A1)\nplain, with a comma\n").write(
        "job/plan.toml",
        r#"sources.in = { type = "file", path = "in.log" }
           sinks.csv = { type = "file", inputs = ["in"], path = "out.csv" }
           sinks.text = { type = "stdout", inputs = ["in"], format = "text" }"#,
    );
    assert_eq!(scratch.garua("run job/plan.toml").stdout, "=SUM(A1)\nplain, with a comma\n");
    assert_eq!(scratch.read("job/out.csv"), "line\n'=SUM(A1)\n\"plain, with a comma\"\n");
}

#[test]
fn ctrl_c_ends_the_sources_and_loses_nothing_that_they_read() {
    let scratch = Scratch::new();
    let running = scratch.start(&format!(
        r#"{ENDLESS}
           operators.all = {{ type = "window", inputs = ["in"], count = 1000000000, aggregate = {{ n = "count(*)" }} }}
           sinks.total = {{ type = "file", inputs = ["all"], path = "total.jsonl" }}"#
    ));
    wait_until("a record", || !running.stdout().is_empty());
    let written = running.interrupt().rows().len();
    assert_eq!(field(&scratch.rows("total.jsonl"), "n"), json!([written]));
}

#[test]
fn an_interrupted_input_is_a_failure() {
    let scratch = Scratch::new();
    let running = scratch.start(&ENDLESS.replace("rate = 1000", "rate = 1000, count = 1000000"));
    wait_until("a record", || !running.stdout().is_empty());
    running.interrupt().expect(1, &["interrupted"]);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly_unless_it_cuts_another_sink_short() {
    let file_too = r#"sinks.file = { type = "file", inputs = ["in"], path = "out.jsonl" }"#;
    for (other_sink, status) in [("", 0), (file_too, 1)] {
        let scratch = Scratch::new();
        let mut command = scratch.write("plan.toml", [ENDLESS, other_sink].concat()).command("run plan.toml");
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let finished = child.wait_with_output().unwrap();
        assert_eq!(first, r#"{"n":0}"#);
        assert_eq!((finished.status.code(), finished.stderr.is_empty()), (Some(status), status == 0));
    }
}

#[test]
fn a_sink_that_cannot_write_fails_the_run() {
    let plan = ENDLESS.replace(r#"type = "stdout""#, r#"type = "file", path = "/dev/full""#);
    Scratch::new().run(&plan).expect(1, &["`out`", "/dev/full", "No space left"]);
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_file_does_not() {
    let scratch = Scratch::new();
    let plan = r#"sources.in = { type = "generator", count = 30, rate = 100 }
                  sinks.out = { type = "file", inputs = ["in"], path = "out.jsonl" }"#;
    assert!(!scratch.run(plan).expect(0, &["read 30 records"]).stderr.contains('%'));

    // script(1) gives its command a terminal.
    let mut command = Command::new("script");
    command
        .args(["-qec", "\"$BINARY\" run plan.toml", "/dev/null"])
        .current_dir(scratch.path(""))
        .stdin(Stdio::null());
    command.env("BINARY", env!("CARGO_BIN_EXE_garua")).env("TERM", "xterm");
    let screen = Process::start(command).wait().stdout;
    assert!(screen.contains("%  ") && screen.contains("read 30 records"), "{screen}");
}
