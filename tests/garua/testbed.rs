//! `garua testbed` and `garua demo`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Process, Scratch, field, http_client, say_skipped, wait_for, wait_until};

const MATRIX: &str = "site,a,b,c\na,0,4,6\nb,4,0,\nc,6,8,0\n";

const NETWORK: &str = r#"
default_link = { delay = "2ms" }
sites = { a = {}, b = {}, c = { nat = true }, d = {} }
links = [{ from = "c", to = "d", bandwidth = "100Mbit/s" }]
nodes = { a = {}, b = { cpu = 1, memory = "1GiB", disk = "2GiB" }, c = { labels = ["edge"] }, spare = { site = "a" } }
"#;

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

pub(crate) fn up(scratch: &Scratch, arguments: &str) -> Process {
    let mut command = scratch.command(&format!("testbed up {arguments} --dir cluster"));
    // A node that inherited this would not start.
    command.env("GARUA_WORKERS", "many");
    let testbed = Process::start(command);
    wait_until("the cluster", || {
        assert!(!testbed.stderr().contains("error:"));
        testbed.stdout().contains("Ctrl-C")
    });
    testbed
}

fn nodes(scratch: &Scratch) -> Vec<Value> {
    serde_json::from_str(&scratch.garua("nodes --dir cluster --json").expect(0, &[]).stdout).unwrap()
}

/// The live processes that were started in the scratch folder, with their command lines.
fn processes(scratch: &Scratch) -> Vec<(Pid, String)> {
    let folder = scratch.path("").canonicalize().unwrap();
    let all = fs::read_dir("/proc").unwrap().flatten();
    let ours = all.filter(|entry| fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == folder));
    let named = ours.filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, fs::read_to_string(entry.path().join("cmdline")).ok()?))
    });
    named.collect()
}

fn node_process(scratch: &Scratch, name: &str) -> Pid {
    processes(scratch).into_iter().find(|(_, words)| words.contains(&format!("--name={name}\0"))).unwrap().0
}

#[test]
fn up_serves_the_client_commands_and_starts_again_in_the_same_folder() {
    let scratch = Scratch::new();
    let plan = "[sources.in]\ntype = 'file'\npath = 'IN'\nplace = { site = 'b' }\n\
                [sinks.out]\ntype = 'file'\ninputs = ['in']\npath = 'out.jsonl'\nplace = { site = 'c' }";
    let plan = plan.replace("IN", scratch.path("cluster/in.jsonl").to_str().unwrap());
    scratch.write("rtt.csv", MATRIX).write("copy.toml", plan).write("cluster/in.jsonl", "{\"n\":1}\n");
    let testbed = up(&scratch, "rtt.csv");
    assert_eq!(field(&nodes(&scratch), "status"), json!(["up", "up", "up"]));
    assert_eq!(
        fs::metadata(scratch.path("cluster/admin.token")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    scratch.garua("apply copy.toml --wait --dir cluster").expect(0, &[]);
    assert_eq!(scratch.rows("cluster/work/out.jsonl"), [json!({"n": 1})]);

    scratch.garua("testbed up rtt.csv --dir cluster").expect(1, &["another testbed"]);
    assert!(scratch.path("cluster/api.url").exists());
    testbed.interrupt().expect(0, &[]);
    assert!(!scratch.path("cluster/api.url").exists());
    assert_eq!(processes(&scratch), []);

    scratch.garua("testbed up rtt.csv --sites b,c --dir cluster").expect(2, &["lacks (a)", "--fresh"]);
    let testbed = up(&scratch, "rtt.csv");
    assert!(testbed.stdout().contains("3 of 3 nodes are up"));
    assert!(scratch.garua("status --dir cluster").stdout.contains("finished"));
    testbed.signal(Signal::TERM);
    testbed.wait().expect(0, &[]);

    let testbed = up(&scratch, "rtt.csv --sites b,c --fresh");
    assert_eq!(field(&nodes(&scratch), "name"), json!(["b", "c"]));
    assert!(!scratch.garua("status --dir cluster").stdout.contains("finished"));
    assert_eq!(scratch.rows("cluster/work/out.jsonl"), [json!({"n": 1})]);
    scratch.write("discard.toml", scratch.read("copy.toml").replace("out.jsonl", "/dev/null"));
    scratch.garua("apply discard.toml --wait --dir cluster").expect(0, &[]);
    testbed.interrupt().expect(0, &[]);
}

#[test]
fn no_process_outlives_a_killed_testbed_not_even_a_frozen_one() {
    let scratch = Scratch::new();
    let testbed = up(scratch.write("net.toml", NETWORK), "net.toml");
    let nodes = nodes(&scratch);
    assert_eq!((&nodes[1]["cores"], &nodes[2]["labels"]), (&json!(1), &json!(["edge"])));
    assert_eq!(field(&nodes, "dial_only"), json!([false, false, true, false]));
    let limited = node_process(&scratch, "b");
    let budgeted =
        processes(&scratch).into_iter().filter(|(_, words)| words.contains("--disk-budget=2147483648\0"));
    assert_eq!(budgeted.map(|(pid, _)| pid).collect::<Vec<_>>(), [limited]);
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", limited.as_raw_pid())).unwrap();
    assert_ne!(cgroups.contains("garua-"), testbed.stderr().contains("not enforced"), "{cgroups}");

    kill_process(node_process(&scratch, "spare"), Signal::KILL).unwrap();
    wait_until("the warning", || testbed.stderr().contains("node spare ended"));
    kill_process(limited, Signal::STOP).unwrap();
    testbed.signal(Signal::KILL);
    wait_until("the processes to end", || processes(&scratch).is_empty());
}

#[test]
fn a_node_that_cannot_start_is_reported_with_its_log() {
    let scratch = Scratch::new();
    scratch
        .write("rtt.csv", MATRIX)
        .write("cluster/nodes/b", "not a folder")
        .write("cluster/api.url", "stale");
    scratch
        .garua("testbed up rtt.csv --dir cluster")
        .expect(1, &["node b ended", "b.log", "cannot use the data folder"]);
    assert!(!scratch.path("cluster/api.url").exists());
    assert_eq!(processes(&scratch), []);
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
fn a_bad_network_is_refused_with_its_place() {
    let scratch = Scratch::new();
    scratch.write("rtt.csv", MATRIX).write("ragged.csv", "site,a,b\na,0,1\nb,1,0,7\n");
    scratch.write("net.toml", "[sites.a]\n[[links]]\nbetween = ['a', 'z']");
    scratch.write("jitter.toml", "sites = { a = {}, b = {} }\ndefault_link = { jitter = '5ms' }");
    for (arguments, words) in [
        ("jitter.toml", "jitter.toml:2:27: jitter varies"),
        ("ragged.csv", "ragged.csv:3"),
        ("net.toml", "net.toml:3"),
        ("missing.toml", "cannot read"),
        ("rtt.csv --sites a,mars", "unknown site"),
    ] {
        scratch.garua(&format!("testbed up {arguments} --dir cluster")).expect(2, &[words]);
        scratch.garua(&format!("testbed measure {arguments}")).expect(2, &[words]);
    }
    assert!(!scratch.path("cluster").exists());
}

#[test]
fn measure_sets_the_measured_beside_the_described() {
    let scratch = Scratch::new();
    let finished = scratch
        .write("rtt.csv", MATRIX)
        .garua("testbed measure rtt.csv --from a --to c --duration 200ms --json");
    let way = &serde_json::from_str::<Value>(&finished.stdout).unwrap()[0];
    assert_eq!(way["round_trip_ms"]["described"], 6.0);
    assert!(way["round_trip_ms"]["measured"].as_f64().unwrap() >= 6.0);
    // On a busy machine it may not agree, but the exit status must say which.
    assert_eq!(finished.status, Some(i32::from(way["agrees"] == false)));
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

#[test]
fn the_demo_signs_in_tells_its_story_loses_nothing_and_cleans_up() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("tmp")).unwrap();
    let mut command = scratch.command("demo --watch 0s --keep");
    command.env("TMPDIR", scratch.path("tmp"));
    let demo = Process::start(command);
    let printed = |start: &str| {
        wait_for(start, || {
            assert!(!demo.stderr().contains("error:"), "{}", demo.stderr());
            Some(demo.stdout().split_once(start)?.1.split_once('\n')?.0.to_owned())
        })
    };
    let link = printed("http://");
    let (address, code) = link.split_once("/#/link/").unwrap();
    let agent = http_client();
    for _ in 0..2 {
        let request = agent.post(format!("http://{address}/auth/link")).content_type("application/json");
        assert!(
            request.send(json!({ "code": code }).to_string()).unwrap().headers().contains_key("set-cookie")
        );
    }

    printed("3. A site is cut off");
    let folder = printed("garua status --dir ");
    let plans = scratch.garua(&format!("status --json --dir {folder}")).stdout;
    assert!(plans.contains("factories") && !plans.contains("stopped"), "{plans}");
    wait_until("a boat to be counted", || {
        let results = fs::read_to_string(format!("{folder}/work/boats.jsonl")).unwrap_or_default();
        let mut rows = results.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        rows.any(|row| row["inbound"].as_u64() > Some(0) && row["outbound"].as_u64() > Some(0))
    });
    let finished = demo.interrupt();
    for words in [
        "of state along",
        "by itself, since",
        "catches up",
        "from its checkpoint",
        "missing: 0",
        "Nothing was lost",
    ] {
        assert!(finished.expect(0, &[]).stdout.contains(words), "no {words:?} in: {}", finished.stdout);
    }
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
    assert_eq!(processes(&scratch), []);
}
