//! Sites that are cut off, sinks that are down, and disks that fill.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use serde_json::{Value, json};

use rustix::process::Signal;

use crate::harness::{Cluster, LISTENING, Process, Scratch, field, wait_for, wait_until};

const RECORDS: usize = 40_000;

/// Site `a` keeps its numbers, and sends them with 1 kB each to site `b`.
fn shop(top: &str) -> String {
    format!(
        r#"{top}
           checkpoint_every = "100ms"
           sources.in = {{ type = "generator", count = {RECORDS}, rate = 100, noise = 1000, keep = ["n"], place = {{ site = "a" }} }}
           operators.bare = {{ type = "map", inputs = ["in"], keep = ["n"] }}
           sinks.local = {{ type = "file", inputs = ["bare"], path = "local.jsonl", place = {{ site = "a" }} }}
           sinks.far = {{ type = "file", inputs = ["in"], path = "far.jsonl", place = {{ site = "b" }} }}"#
    )
}

fn has_all(scratch: &Scratch, file: &str) -> bool {
    field(&scratch.rows(file), "n") == json!((0..RECORDS).collect::<Vec<_>>())
}

fn count_lines(scratch: &Scratch, file: &str) -> usize {
    scratch.read(file).matches('\n').count()
}

fn set_rate(cluster: &Cluster, rate: Value) {
    assert_eq!(cluster.post("/v1/plans/p/stages/in/rate", json!({ "rate": rate })).0, 200);
}

/// Site `b` goes away, and `a` reads on, as fast as a debug build can.
fn cut_off(top: &str, flags: &str) -> Cluster {
    let mut cluster = Cluster::start(&["b"]);
    cluster.start_node("a", &format!("{LISTENING} {flags}"));
    cluster.apply("p", &shop(top));
    cluster.wait_for_output("far.jsonl");
    cluster.nodes.remove("b");
    set_rate(&cluster, json!(5000));
    cluster
}

#[test]
fn a_site_goes_on_alone_through_a_restart_and_catches_up() {
    let mut cluster = cut_off("", "");
    wait_until("a backlog", || {
        let source = cluster.instance("p", "in", 0);
        source["spooling_for"] == "far[0]" && source["journalled"].as_u64() > Some(8000)
    });
    cluster.coordinator = None;
    cluster.restart_node("a", LISTENING);
    wait_until("all of its own output", || count_lines(&cluster.scratch, "local.jsonl") == RECORDS);

    cluster.restart_coordinator();
    wait_until("the report", || cluster.node("a")["disk"]["used_bytes"].as_u64() > Some(30_000_000));
    cluster.start_node("b", LISTENING);
    cluster.wait_for_state("p", "finished");
    assert!(has_all(&cluster.scratch, "local.jsonl") && has_all(&cluster.scratch, "far.jsonl"));
    wait_until("the journal to be removed", || cluster.node("a")["disk"]["used_bytes"] == 0);
}

#[test]
fn a_spent_disk_budget_blocks_the_source_and_loses_nothing() {
    let mut cluster = cut_off("", "--disk-budget 20MB");
    wait_until("the budget to be spent", || {
        cluster.node("a")["disk"]["full"] == true && cluster.instance("p", "in", 0)["blocked_by"] == "far[0]"
    });
    let reason = cluster.wait_for_state("p", "degraded")["reason"].to_string();
    assert!(reason.contains("the disk budget of node `a` is spent"), "{reason}");
    assert!(count_lines(&cluster.scratch, "local.jsonl") < RECORDS);

    cluster.start_node("b", LISTENING);
    cluster.wait_for_state("p", "finished");
    assert!(has_all(&cluster.scratch, "local.jsonl") && has_all(&cluster.scratch, "far.jsonl"));
}

#[test]
fn a_plan_that_sheds_keeps_its_own_sinks_going_and_counts_what_it_drops() {
    let mut cluster = cut_off(r#"when_full = "drop""#, "--disk-budget 20MB");
    wait_until("all of its own output", || count_lines(&cluster.scratch, "local.jsonl") == RECORDS);
    cluster.start_node("b", LISTENING);
    cluster.wait_for_state("p", "finished");
    let dropped = cluster.instance("p", "in", 0)["dropped"].as_u64().unwrap() as usize;
    assert!(dropped > 0 && dropped + count_lines(&cluster.scratch, "far.jsonl") == RECORDS, "{dropped}");
}

/// Nobody reads from the `tcp` sink until the test does.
fn two_sinks(when_full: &str, server: SocketAddr) -> String {
    format!(
        r#"checkpoint_every = "100ms"
           sources.in = {{ type = "generator", count = {RECORDS}, noise = 1000, keep = ["n"] }}
           operators.bare = {{ type = "map", inputs = ["in"], keep = ["n"] }}
           sinks.local = {{ type = "file", inputs = ["bare"], path = "local.jsonl" }}
           sinks.far = {{ type = "tcp", inputs = ["in"], connect = "{server}", format = "json", when_full = "{when_full}" }}"#
    )
}

#[test]
fn a_sink_that_is_down_blocks_spools_or_drops_as_it_says() {
    for when_full in ["block", "spool", "drop"] {
        let (cluster, server) = (Cluster::start(&["a"]), TcpListener::bind("127.0.0.1:0").unwrap());
        cluster.apply("p", &two_sinks(when_full, server.local_addr().unwrap()));
        match when_full {
            "block" => wait_until("the sink to be named", || {
                cluster.get("/v1/plans/p")["reason"]
                    == "instance 0 of `far` takes nothing, and holds its senders up"
            }),
            "spool" => {
                wait_until("the other sink", || count_lines(&cluster.scratch, "local.jsonl") == RECORDS)
            }
            _ => drop(cluster.wait_for_state("p", "finished")),
        }
        let received = BufReader::new(server.accept().unwrap().0).lines().count();
        cluster.wait_for_state("p", "finished");
        let count = |name: &str| cluster.instance("p", "far", 0)[name].as_u64().unwrap() as usize;
        assert_eq!(
            (count("records_out") + count("dropped"), count("dropped") > 0),
            (RECORDS, when_full == "drop")
        );
        assert!((count("records_out")..=RECORDS).contains(&received), "{when_full}: {received}");
        assert!(has_all(&cluster.scratch, "local.jsonl"));
    }
}

#[test]
fn a_spooling_sink_gets_its_backlog_after_a_crash_of_one_process() {
    let (scratch, server) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    scratch.write("plan.toml", two_sinks("spool", server.local_addr().unwrap()));
    let first = Process::start(scratch.command("run plan.toml --data data"));
    wait_until("the other sink", || count_lines(&scratch, "local.jsonl") == RECORDS);
    drop(first);
    let numbers = |stream| -> Vec<u64> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()?["n"].as_u64()).collect()
    };
    let before = numbers(server.accept().unwrap().0);
    let second = Process::start(scratch.command("run plan.toml --data data"));
    let after = numbers(server.accept().unwrap().0);
    second.wait().expect(0, &[]);
    assert!(after[0] <= before.len() as u64 && after.iter().copied().eq(after[0]..RECORDS as u64));
}

#[test]
fn what_a_live_source_has_read_outlives_the_nodes_after_it() {
    let mut cluster = Cluster::start(&["a", "a2", "b"]);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    cluster.apply(
        "p",
        &format!(
            r#"sources.in = {{ type = "tcp", listen = "{address}", format = "json", start_on = "a" }}
               operators.seen = {{ type = "running", inputs = ["in"], aggregate = {{ seen = "count(*)" }}, place = {{ site = "b" }} }}
               sinks.out = {{ type = "file", inputs = ["seen"], path = "out.jsonl", place = {{ site = "b" }} }}"#
        ),
    );
    assert_eq!(cluster.get("/v1/plans/p")["regions"][0]["holders"], json!(["a"]));
    let mut peer = wait_for("the port", || TcpStream::connect(address).ok());
    for n in 0..3000 {
        writeln!(peer, "{{\"n\":{n}}}").unwrap();
        if n % 1000 == 500 {
            cluster.restart_node("b", LISTENING);
        }
    }
    wait_until("every record", || count_lines(&cluster.scratch, "out.jsonl") >= 3000);
    let rows = cluster.scratch.rows("out.jsonl");
    assert!(field(&rows, "n") == json!((0..3000).collect::<Vec<_>>()));
    assert!(field(&rows, "seen") == json!((1..=3000).collect::<Vec<_>>()));
}

#[test]
fn a_label_that_only_one_site_has_pins_a_stage_there() {
    let mut cluster = Cluster::start(&["b"]);
    cluster.start_node("a", &format!("{LISTENING} --label edge"));
    cluster.apply("p", &shop("").replace(r#"site = "a""#, r#"label = "edge""#));
    let regions = cluster.get("/v1/plans/p")["regions"].clone();
    assert_eq!(field(regions.as_array().unwrap(), "site"), json!(["a", "b"]));
}

#[test]
fn check_shows_the_regions_and_what_each_sink_gets() {
    let scratch = Scratch::new();
    let screen = r#"sinks.screen = { type = "stdout", inputs = ["in"] }"#;
    let screen = format!(
        r#"{screen}
        sinks.lossy = {{ type = "stdout", inputs = ["in"], when_full = "drop" }}"#
    );
    let checked = scratch.write("plan.toml", format!("{}\n{screen}", shop(""))).garua("check plan.toml");
    let lines: Vec<String> =
        checked.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in [
        "site `b` far",
        "shared screen",
        "far exactly-once at each commit",
        "screen at-least-once at once",
        "lossy best-effort at once",
    ] {
        assert!(lines.contains(&line.to_owned()), "no {line:?} in {}", checked.stdout);
    }
    assert!(
        lines.iter().any(|line| line.starts_with("site `a` in, bare, local in to far at once")),
        "{}",
        checked.stdout
    );
}

#[test]
fn windows_stop_waiting_for_a_silent_site_and_its_backlog_is_late() {
    let cluster = Cluster::start(&["a", "b"]);
    let source = |site| {
        format!(
            "sources.{site} = {{ type = 'generator', rate = 50, interval = '1s', time = {{ field = 'ts' }}, place = {{ site = '{site}' }} }}\n"
        )
    };
    let rest = "wait_for_sites = '1s'
        operators.windows = { type = 'window', inputs = ['a', 'b'], size = '10s', aggregate = { n = 'count(*)' }, place = { site = 'a' } }
        sinks.out = { type = 'file', inputs = ['windows'], path = 'out.jsonl', place = { site = 'a' } }";
    cluster.apply("p", &(source("a") + &source("b") + rest));
    cluster.wait_for_output("out.jsonl");
    cluster.nodes["b"].signal(Signal::STOP);
    wait_until("a window of one site", || cluster.scratch.rows("out.jsonl").iter().any(|row| row["n"] == 10));
    cluster.nodes["b"].signal(Signal::CONT);
    wait_until("its backlog", || cluster.instance("p", "windows", 0)["late"].as_u64() > Some(0));
}
