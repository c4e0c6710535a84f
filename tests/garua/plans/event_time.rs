//! Watermarks, lateness, idleness and clocks.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::harness::{Cluster, Process, Scratch, field, rows, wait_until};

const WINDOWS: &str = r#"
    operators.windows = { type = "window", inputs = ["in"], size = "10s", aggregate = { n = "count(*)" } }
    sinks.out = { type = "stdout", inputs = ["windows"] }
    sinks.bad = { type = "file", inputs = ["in.rejected", "windows.rejected"], path = "bad.jsonl" }
"#;

fn seconds(times: &[i64]) -> String {
    times.iter().map(|time| format!("{{\"ts\": {time}}}\n")).collect()
}

fn file_plan(extra: &str) -> String {
    format!(
        r#"sources.in = {{ type = "file", path = "in", time = {{ field = "ts", unit = "s", lateness = "2s" }}{extra} }}{WINDOWS}"#
    )
}

#[test]
fn a_record_is_late_by_its_own_partition_at_any_speed() {
    for extra in ["", ", rate = 200", ", parallelism = 1", ", parallelism = 2"] {
        let scratch = Scratch::new();
        // 9 comes just in time. 8 does not, though the other file holds its window open.
        scratch
            .write("in/a.jsonl", seconds(&[1, 11, 9, 12, 8, 100]))
            .write("in/b.jsonl", seconds(&[2, 3, 4, 15]));
        let finished = scratch.run(&file_plan(extra));
        assert_eq!(field(&finished.expect(0, &["1 late"]).rows(), "n"), json!([5, 3, 1]), "{extra}");
        assert_eq!(field(&scratch.rows("bad.jsonl"), "origin"), json!(["a.jsonl:5"]));
    }
}

#[test]
fn a_clock_years_ahead_is_rejected_and_moves_no_watermark() {
    let scratch = Scratch::new();
    scratch.write("in/a.jsonl", seconds(&[1, 32_000_000_000, 2]) + "{\"other\": true}\n");
    assert_eq!(field(&scratch.run(&file_plan("")).rows(), "n"), json!([2]));
    let bad = scratch.rows("bad.jsonl");
    assert_eq!(field(&bad, "raw"), json!([r#"{"ts": 32000000000}"#, r#"{"other": true}"#]));
    assert!(bad[0]["reason"].as_str().unwrap().contains("max_skew"));
}

#[test]
fn the_hosts_time_zone_never_matters() {
    let scratch = Scratch::new();
    scratch.write("in.csv", "ts\n2024-03-30 23:30:00\n2024-03-31 00:30:00\n2024-03-31 23:30:00\n").write(
        "plan.toml",
        r#"sources.in = { type = "file", path = "in.csv", time = { field = "ts" } }
           operators.days = { type = "window", inputs = ["in"], size = "1d", zone = "Europe/Rome", aggregate = { n = "count(*)" } }
           sinks.out = { type = "stdout", inputs = ["days"], format = "csv" }"#,
    );
    for zone in ["UTC", "Asia/Kolkata", "America/Los_Angeles"] {
        let mut command = scratch.command("run plan.toml");
        command.env("TZ", zone);
        assert_eq!(
            Process::start(command).wait().stdout,
            "window_start,window_end,n\n2024-03-30T23:00:00Z,2024-03-31T22:00:00Z,2\n2024-03-31T22:00:00Z,2024-04-01T22:00:00Z,1\n"
        );
    }
}

#[test]
fn files_that_follow_each_other_in_time_are_read_in_that_order() {
    let scratch = Scratch::new();
    let (early, late): (Vec<i64>, Vec<i64>) = ((0..20_000).collect(), (20_000..40_000).collect());
    scratch.write("in/a.jsonl", seconds(&late)).write("in/b.jsonl", seconds(&early));
    let finished = scratch.run(
        r#"sources.in = { type = "file", path = "in", time = { field = "ts", unit = "s" } }
           operators.seen = { type = "running", inputs = ["in"], aggregate = { n = "count(*)" } }
           operators.misplaced = { type = "filter", inputs = ["seen"], where = "n <> epoch(ts) + 1" }
           sinks.out = { type = "stdout", inputs = ["misplaced"] }"#,
    );
    assert_eq!(finished.expect(0, &["read 40,000"]).stdout, "");
}

#[test]
fn without_a_time_field_windows_close_by_the_clock() {
    let (scratch, server) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let running = scratch.start(&format!(
        r#"sources.in = {{ type = "tcp", connect = "{}" }}
           operators.windows = {{ type = "window", inputs = ["in"], size = "100ms", aggregate = {{ total = "sum(v)" }} }}
           sinks.out = {{ type = "stdout", inputs = ["windows"] }}"#,
        server.local_addr().unwrap()
    ));
    let (mut sender, _) = server.accept().unwrap();
    sender.write_all(b"{\"v\": 7}\n").unwrap();
    wait_until("the window, with no later record", || !rows(&running.stdout()).is_empty());
    assert_eq!(field(&running.interrupt().rows(), "total"), json!([7]));
}

/// Two sources, of which `quiet` never speaks. Gives the connection to the other.
fn one_quiet_source(cluster: &Cluster, plan: &str, time: &str) -> (TcpStream, TcpListener) {
    let [busy, quiet] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let source = |server: &TcpListener| {
        format!(
            r#"{{ type = "tcp", connect = "{}", time = {{ field = "ts", unit = "s"{time} }} }}"#,
            server.local_addr().unwrap()
        )
    };
    let text = format!(
        r#"sources = {{ busy = {}, quiet = {} }}
           operators.windows = {{ type = "window", inputs = ["busy", "quiet"], size = "10s", aggregate = {{ n = "count(*)" }} }}
           sinks.out = {{ type = "file", inputs = ["windows"], path = "{plan}.jsonl" }}"#,
        source(&busy),
        source(&quiet)
    );
    cluster.apply(plan, &text);
    let (mut sender, _) = busy.accept().unwrap();
    sender.write_all(seconds(&[1, 2, 15]).as_bytes()).unwrap();
    (sender, quiet)
}

#[test]
fn a_quiet_source_holds_time_back_and_is_named_until_it_is_idle() {
    let cluster = Cluster::start(&["a"]);
    let _patient = one_quiet_source(&cluster, "patient", "");
    let _impatient = one_quiet_source(&cluster, "impatient", r#", idle_after = "200ms""#);

    wait_until("the window", || !cluster.scratch.rows("impatient.jsonl").is_empty());
    assert_eq!(field(&cluster.scratch.rows("impatient.jsonl"), "n"), json!([2]));
    wait_until("idleness to show", || cluster.instance("impatient", "quiet", 0)["idle"] == true);

    wait_until("the records", || cluster.instance("patient", "windows", 0)["records_in"] == 3);
    assert_eq!(cluster.instance("patient", "windows", 0)["watermark_held_by"], "quiet[0]");
    assert_eq!(cluster.scratch.read("patient.jsonl"), "");
}

#[test]
fn a_quiet_connection_stops_holding_back_the_others() {
    let cluster = Cluster::start(&["a"]);
    cluster.apply(
        "p",
        r#"sources.in = { type = "tcp", listen = "127.0.0.1:0", time = { field = "ts", unit = "s", idle_after = "200ms" } }
           operators.windows = { type = "window", inputs = ["in"], size = "10s", aggregate = { n = "count(*)" } }
           sinks.out = { type = "file", inputs = ["windows"], path = "out.jsonl" }"#,
    );
    let address = cluster.wait_for_address("p", "in");
    let [mut quiet, mut busy] = [(); 2].map(|()| TcpStream::connect(&address).unwrap());
    quiet.write_all(seconds(&[1]).as_bytes()).unwrap();
    wait_until("the first record", || cluster.instance("p", "windows", 0)["records_in"] == 1);
    wait_until("the window", || {
        busy.write_all(seconds(&[15]).as_bytes()).unwrap();
        !cluster.scratch.rows("out.jsonl").is_empty()
    });
    assert_eq!(field(&cluster.scratch.rows("out.jsonl"), "n"), json!([1]));
}
