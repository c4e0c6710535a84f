//! `garua testbed run`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{NETWORK, processes};
use crate::harness::{Process, Scratch, field, say_skipped, wait_until};

/// At its own rate it would take two minutes, so a timeline ends by lifting that.
const PLAN: &str = r#"adapt = false
[sources.readings]
type = "file"
path = "readings.jsonl"
schema = { n = "int", sensor = "int" }
rate = 100
place = { label = "edge" }

[operators.totals]
type = "running"
inputs = ["readings"]
key = ["sensor"]
aggregate = { total = "sum(n)" }
start_on = "b"

[sinks.out]
type = "file"
inputs = ["totals"]
path = "out.jsonl"
place = { node = "a" }
"#;

const READINGS: usize = 12_000;

fn with_scenario(rest: &str) -> Scratch {
    let scratch = Scratch::new();
    let readings: String = (0..READINGS).map(|n| format!("{{\"n\":{n},\"sensor\":{}}}\n", n % 7)).collect();
    scratch.write("net.toml", NETWORK).write("plans/p.toml", PLAN).write("plans/readings.jsonl", readings);
    scratch.write(
        "s.toml",
        format!("network = 'net.toml'\nplans = ['plans/p.toml']\nsample_every = '50ms'\n{rest}"),
    );
    scratch
}

fn report(scratch: &Scratch) -> Value {
    serde_json::from_str(&scratch.read("reports/s/report.json")).unwrap()
}

#[test]
fn output_is_exact_through_a_timeline_of_faults() {
    let scratch = with_scenario(
        r#"
timeline = [
    { when = { stage = "out", records = 5 }, link = { between = ["b", "c"], loss = "5%", reorder = "5%" } },
    { access = { site = "c", direction = "up", bandwidth = "50Mbit/s" } },
    { when = { stage = "out", records = 20 }, partition = { from = "c", to = "b" } },
    { add = { late = { site = "d" } } },
    { heal = { from = "c", to = "b" } },
    { freeze = "b" },
    { kill = "spare" },
    { restart = "spare" },
    { thaw = "b" },
    { load = { node = "b", cpu = 1, disk = true } },
    { when = { node = "b", status = "up" }, move = { stage = "totals", to = "late" } },
    { unload = "b" },
    { move = { stage = "out", to = "b" }, may_fail = true },
    { change_address = "c" },
    { when = { state = "running" }, rate = { stage = "readings", to = "unlimited" } },
]

[expect]
state = "finished"
output = [{ order = "per-key", key = "sensor" }, { stage = "out", order = "same" }]
placement = [{ stage = "totals", node = "late" }, { stage = "readings", site = "c" }]
wan_bytes = { from = "c", to = "d", at_least = "10kB" }
link_filled = { from = "c", to = "d", stage = "totals", record_size = "8B", at_most = "100%" }
latency = { max = "1h" }
throughput = { stage = "out", at_least = 1 }
"#,
    );
    let finished = scratch.garua("testbed run s.toml");
    finished.assert_passed();
    assert!(finished.stdout.contains(&format!("of {READINGS} records, 0 lost, 0 repeated")));
    assert!(finished.stderr.contains("move out[0] to b: failed"));
    assert_eq!(processes(&scratch), []);

    let report = report(&scratch);
    assert_eq!((&report["passed"], report["verdicts"].as_array().unwrap().len()), (&json!(true), 9));
    assert_eq!(field(report["placement"][1]["stays"].as_array().unwrap(), "node"), json!(["b", "late"]));
    let intervals = report["latency"][0]["intervals"].as_array().unwrap();
    assert_eq!(intervals.iter().map(|each| each["records"].as_u64().unwrap()).sum::<u64>(), READINGS as u64);
    assert!(report["events"].as_array().unwrap().iter().any(|event| event["kind"] == "move-done"));
    let page = scratch.read("reports/s/report.html");
    assert_eq!(page.matches("<svg").count(), 4);
    assert!(["<script", "http:", "NaN"].iter().all(|word| !page.contains(word)));
}

#[test]
fn each_key_keeps_its_order_while_a_timeline_scales_a_stage() {
    let scratch = with_scenario(
        r#"
timeline = [
    { when = { stage = "out", records = 5 }, scale = { stage = "totals", to = 3 } },
    { rate = { stage = "readings", to = "unlimited" } },
]

[expect]
state = "finished"
output = { order = "per-key", key = "sensor" }
placement = { stage = "totals", nodes = 2 }
"#,
    );
    let finished = scratch.garua("testbed run s.toml");
    finished.assert_passed();
    assert!(finished.stderr.contains("scale totals to 3"), "{}", finished.stderr);
}

#[test]
fn output_is_exact_while_the_coordinator_is_killed_and_frozen() {
    let scratch = with_scenario(
        r#"
timeline = [
    { when = { stage = "out", records = 5 }, kill = "@coordinator" },
    { after = "200ms", restart = "spare" },
    { restart = "@coordinator" },
    { when = { node = "a", status = "up" }, heal = true },
    { when = { node = "b", status = "up" }, heal = true },
    { when = { node = "c", status = "up" }, freeze = "@coordinator" },
    { after = "200ms", add = { late = { site = "d" } } },
    { thaw = "@coordinator" },
    { when = { node = "late", status = "up" }, move = { stage = "totals", to = "late" } },
    { restart = "@coordinator" },
    { when = { node = "c", status = "up" }, rate = { stage = "readings", to = "unlimited" } },
]
expect = { state = "finished", output = { order = "same" }, placement = { stage = "totals", node = "late" } }
"#,
    );
    let finished = scratch.garua("testbed run s.toml");
    finished.assert_passed();
    assert!(finished.stderr.contains("add late: started, with no coordinator"), "{}", finished.stderr);
    let log = scratch.read("reports/s/cluster/logs/@coordinator.log");
    let starts: Vec<_> = log.lines().filter_map(|line| Some(line.split_once("nodes join at")?.1)).collect();
    assert_eq!(starts, [starts[0]; 3]);
    assert_eq!(processes(&scratch), []);
}

#[test]
fn a_scenario_can_be_interrupted_while_its_coordinator_is_frozen() {
    let scratch =
        with_scenario("timeline = [{ freeze = '@coordinator' }, { at = '9m', thaw = '@coordinator' }]");
    let testbed = Process::start(scratch.command("testbed run s.toml"));
    wait_until("the timeline", || testbed.stderr().contains("freeze the coordinator"));
    let frozen =
        processes(&scratch).into_iter().find(|(_, words)| words.contains("\0coordinator\0")).unwrap().0;
    wait_until("it to stop", || {
        fs::read_to_string(format!("/proc/{}/status", frozen.as_raw_pid())).unwrap().contains("(stopped)")
    });
    testbed.interrupt().expect(1, &[]);
    assert_eq!(report(&scratch)["verdicts"][0]["observed"], "interrupted");
    assert_eq!(processes(&scratch), []);
}

#[test]
fn every_miss_is_reported_and_the_exit_status_is_1() {
    let scratch = with_scenario(
        r#"
timeline = [
    { rate = { stage = "readings", to = "unlimited" } },
    { when = { stage = "out", records = 999_999 }, kill = "a" },
]

[expect]
state = "running"
output = { equals = "expected.jsonl" }
placement = { stage = "totals", node = "a" }
wan_bytes = { at_most = "1kB" }
link_filled = { from = "c", to = "d", stage = "totals", record_size = "8B", at_least = "1%" }
latency = { p50 = "1ms" }
throughput = { stage = "out", at_most = 1 }
"#,
    );
    scratch.write("expected.jsonl", "{\"total\": 0, \"sensor\": 0, \"n\": 0}\n<script>\n");
    let finished = scratch.garua("testbed run s.toml");
    finished.expect(1, &["8 of 8 expectations missed"]);
    let unexpected = format!("of 2 records, 1 lost, 0 repeated, {} unexpected", READINGS - 1);
    for words in
        ["kill a: never became due", &unexpected, "lost, expected at line 2: <script>", "ends up on a: on b"]
    {
        assert!(finished.stdout.contains(words), "no {words:?} in: {}", finished.stdout);
    }
    let page = scratch.read("reports/s/report.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
}

#[test]
fn a_scenario_ends_at_its_duration_or_timeout_or_when_interrupted() {
    with_scenario("duration = '200ms'\nexpect.state = 'running'").garua("testbed run s.toml").expect(0, &[]);
    let late = with_scenario("timeout = '200ms'").garua("testbed run s.toml");
    assert!(late.expect(1, &[]).stdout.contains("the timeout of 200ms was reached"));

    let scratch = with_scenario("timeline = [{ freeze = 'spare' }, { load = { node = 'b', disk = true } }]");
    let testbed = Process::start(scratch.command("testbed run s.toml"));
    wait_until("the timeline", || testbed.stderr().contains("load b"));
    testbed.interrupt().expect(1, &[]);
    assert_eq!(report(&scratch)["verdicts"][0]["observed"], "interrupted");
    assert_eq!(processes(&scratch), []);
}

#[test]
fn a_plan_that_waits_for_a_dead_node_ends_the_run_and_its_stall_is_a_miss() {
    let scratch = with_scenario(
        "timeline = [{ when = { stage = 'out', records = 5 }, kill = 'a' }]\n\
         expect = { latency = { max = '1ms' }, output = { equals = 'plans/readings.jsonl' } }",
    );
    let finished = scratch.garua("testbed run s.toml");
    finished.expect(1, &["plan p is degraded", "node a is dead", "3 of 3 expectations missed"]);
    for words in ["nor degraded: degraded", "records are still under way", "yet to produce count as lost"] {
        assert!(finished.stdout.contains(words), "no {words:?} in: {}", finished.stdout);
    }
}

#[test]
fn a_node_restarts_while_it_is_cut_off_and_events_and_memory_are_judged() {
    let scratch = with_scenario(
        "timeline = [{ when = { stage = 'out', records = 5 }, isolate = 'c' }, { restart = 'c' }, { heal = true },\n\
                     { when = { state = 'running' }, rate = { stage = 'readings', to = 'unlimited' } }]\n\
         [expect]\n\
         output = { order = 'same' }\n\
         events = [{ kind = 'guarantee-broken', at_most = 0 }, { kind = 'region-restarted', at_most = 0 }]\n\
         memory = [{ node = 'c', at_least = '1MB' }, { node = 'c', at_most = '1MB' }]",
    );
    let finished = scratch.garua("testbed run s.toml");
    finished.expect(1, &["2 of 6 expectations missed"]);
    for words in ["MISS  there are at most 0 region-restarted", "MISS  the peak memory of c is at most 1 MB"]
    {
        assert!(finished.stdout.contains(words), "no {words:?} in: {}", finished.stdout);
    }
}

#[test]
fn a_start_that_fails_leaves_no_earlier_report() {
    let scratch = with_scenario("");
    scratch.write("reports/s/report.json", "{\"passed\": true}").write("reports/s/cluster/testbed.lock", "");
    scratch.write("reports/s/cluster/api.url/obstacle", "");
    scratch.garua("testbed run s.toml").expect(1, &["cannot remove"]);
    assert!(!scratch.path("reports/s/report.json").exists());
}

#[test]
fn a_bad_scenario_is_refused_with_its_place_and_a_fix() {
    for (text, words) in [
        ("duraton = '1s'", "did you mean \"duration\""),
        ("timeline = [{ kil = 'a' }]", "did you mean \"kill\""),
        ("timeline = [{ kill = 'spar' }]", "did you mean \"spare\""),
        ("timeline = [{ kill = 'late' }, { add = { late = { site = 'd' } } }]", "unknown node"),
        ("timeline = [{ kill = 'coordinator' }]", "did you mean \"@coordinator\""),
        ("timeline = [{ kill = '@coordinator' }]", "add a step restart"),
        ("timeline = [{ kill = '@coordinator' }, { thaw = '@coordinator' }]", "dead by then"),
        (
            "timeline = [{ freeze = '@coordinator' }, { when = { state = 'running' }, kill = 'a' }]",
            "`when` needs",
        ),
        (
            "timeline = [{ freeze = '@coordinator' }, { move = { stage = 'totals', to = 'a' } }]",
            "`move` needs",
        ),
        ("timeline = [{ isolate = 'mars' }]", "use one of a, b, c, d"),
        ("timeline = [{ at = '1s' }]", "no action"),
        ("timeline = [{ kill = 'a', freeze = 'b' }]", "one action"),
        ("timeline = [{ at = '2s', kill = 'a' }, { at = '1s', kill = 'b' }]", "in order"),
        ("timeline = [{ at = '1h', kill = 'a' }]", "raise duration or timeout"),
        ("timeline = [{ link = { between = ['a', 'b'], delay = '-1ms' } }]", "negative"),
        ("timeline = [{ access = { site = 'a', jitter = '1ms' } }]", "add a delay"),
        ("timeline = [{ change_address = 'a' }]", "nat = true"),
        ("timeline = [{ move = { stage = 'total', to = 'a' } }]", "did you mean \"totals\""),
        ("timeline = [{ rate = { stage = 'out', to = 1 } }]", "unknown source"),
        ("expect.state = { plan = 'q', is = 'finished' }", "unknown plan"),
        ("expect.state = 'finishd'", "did you mean \"finished\""),
        ("expect.latency = { p50 = 50 }", "with a unit"),
        ("expect.throughput = { stage = 'out' }", "at_least"),
        ("expect.output = { equals = 'none.jsonl' }", "there is no file"),
    ] {
        let scratch = with_scenario(text);
        scratch.garua("testbed run s.toml").expect(2, &["s.toml:4:", words]);
        assert!(!scratch.path("reports").exists());
    }
    let scratch = with_scenario("");
    let with_plan = |plan: String| scratch.write("plans/p.toml", plan).garua("testbed run s.toml");
    with_plan(PLAN.replace("\"edge\"", "\"egde\""))
        .expect(2, &["s.toml:2:", "line 7", "did you mean `edge`"]);
    with_plan(PLAN.replace("sum(n)", "sum(m)")).expect(2, &["s.toml:2:", "p.toml: line 13"]);
}

#[test]
fn the_shipped_scenarios_are_valid() {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/scenarios")).unwrap();
    let scenarios: Vec<_> = folder.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    assert!(scenarios.len() >= 4);
    for scenario in scenarios {
        let scratch = Scratch::new();
        let mut command = scratch.command("testbed run --check");
        command.arg(scenario);
        Process::start(command).wait().expect(0, &[]);
        assert!(!scratch.path("reports").exists());
    }
}

#[test]
fn namespaces_carry_a_scenario_too() {
    let scratch = with_scenario(
        r#"
timeline = [
    { add = { late = { site = "d" } } },
    { restart = "spare" },
    { move = { stage = "totals", to = "late" } },
    { restart = "@coordinator" },
    { when = { node = "c", status = "up" }, rate = { stage = "readings", to = "unlimited" } },
]
expect = { state = "finished", output = { order = "same" }, wan_bytes = { from = "d", to = "a", at_least = "10kB" } }
"#,
    );
    let finished = scratch.garua("testbed run s.toml --backend namespaces");
    if finished.stderr.contains("network namespaces need") {
        return say_skipped(&finished.stderr);
    }
    finished.assert_passed();
    assert!(report(&scratch)["shaping"].as_str().unwrap().contains("namespaces"));
    assert_eq!(processes(&scratch), []);
}
