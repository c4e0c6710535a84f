//! Users' own stages: in Python through Storm's protocol, and in Rust through the library.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Cluster, LISTENING, Scratch, field, server, wait_until};

const WORD_COUNT: &str = include_str!("../../../examples/word-count/plan.toml");

/// A folder with the example's scripts, in which `python3` has pystorm.
pub(crate) fn with_python() -> Option<Scratch> {
    let (python, mut scratch) = (server("pystorm")?, Scratch::new());
    let path = format!("{}:{}", python.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let commands = "python3 sentences.py,python3 split.py,python3 count.py";
    scratch.variables = vec![("PATH", path), ("GARUA_ALLOW_COMMAND", commands.to_owned())];
    for name in ["sentences.py", "split.py", "count.py"] {
        scratch.write(
            name,
            std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/word-count").join(name))
                .unwrap(),
        );
    }
    Some(scratch)
}

/// Each word's last count, provided that its counts go up one by one.
fn counts(rows: &[Value]) -> Value {
    let mut counts = BTreeMap::<&str, u64>::new();
    for row in rows {
        let count = counts.entry(row["word"].as_str().unwrap()).or_default();
        *count += 1;
        assert_eq!(row["count"], *count, "{row}");
    }
    json!(counts)
}

fn expected_counts(rounds: u64) -> Value {
    let once = [
        ("the", 3),
        ("fog", 2),
        ("sea", 2),
        ("is", 2),
        ("comes", 1),
        ("from", 1),
        ("cold", 1),
        ("not", 1),
        ("rain", 1),
    ];
    Value::from_iter(once.map(|(word, count)| (word, count * rounds)))
}

#[test]
fn the_example_counts_words() {
    let Some(scratch) = with_python() else { return };
    assert_eq!(counts(&scratch.run(WORD_COUNT).rows()), expected_counts(2));
}

#[test]
fn a_spout_and_bolts_move_and_are_killed_with_their_state() {
    let Some(scratch) = with_python() else { return };
    let mut cluster = Cluster::start_in(scratch, &["a1", "a2"]);
    let plan = WORD_COUNT
        .replace("name = \"word-count\"", "adapt = false\ncheckpoint_every = \"100ms\"")
        .replace("config = { count = 6 }", "config = { count = 1500 }\nrate = 10")
        .replace("type = \"stdout\"", "type = \"file\"\npath = \"out.jsonl\"\nplace = { node = \"a1\" }");
    cluster.apply("p", &plan);
    for stage in ["sentences", "words", "counts"] {
        cluster.wait_for_output("out.jsonl");
        cluster.move_on("p", stage, 0);
    }
    cluster.wait_for_output("out.jsonl");
    for node in ["a2", "a1"] {
        cluster.restart_node(node, LISTENING);
    }
    cluster.wait_for_event("region-restarted");
    cluster.wait_for_state("p", "running");
    cluster.run_out("p", "sentences");
    assert_eq!(counts(&cluster.scratch.rows("out.jsonl")), expected_counts(500));
}

#[test]
fn a_tuple_that_fails_hangs_or_kills_the_bolt_is_retried_and_then_rejected_alone() {
    let Some(scratch) = with_python() else { return };
    let bolt = r#"
import os, time
from pystorm import Bolt

class Moody(Bolt):
    def process(self, tup):
        n = tup.values.n
        self.emit([n], need_task_ids=n == 0)
        if n == 1: raise ValueError("one is unlucky")
        if n == 3: os._exit(3)
        if n == 5: time.sleep(600)
        if n == 7: os.write(1, b"hello\n")
        if n == 8: self.emit([n, n])
        if n == 9 and not os.path.exists("tried"):
            open("tried", "w").close()
            raise OSError("only once")

Moody().run()
"#;
    let plan = r#"
        sources.numbers = { type = "generator", count = 11, keep = ["n"] }
        operators.it = { type = "multilang", inputs = ["numbers"], command = ["python3", "bolt.py"], schema = { n = "int" }, timeout = "3s", retries = 1 }
        sinks.out = { type = "stdout", inputs = ["it"] }
        sinks.bad = { type = "file", inputs = ["it.rejected"], path = "bad.jsonl" }
    "#;
    let finished = scratch.write("bolt.py", bolt).run(plan);
    assert_eq!(
        field(&finished.expect(0, &["`python3 bolt.py`: it ended"]).rows(), "n"),
        json!([0, 2, 4, 6, 9, 10])
    );
    let bad = scratch.rows("bad.jsonl");
    assert_eq!(bad.len(), 5);
    for (reject, cause) in
        bad.iter().zip(["one is unlucky", "exit status: 3", "`timeout`", "hello", "2 values"])
    {
        assert!(reject["reason"].as_str().unwrap().contains(cause), "{reject}");
    }
    scratch.write("bolt.py", "import nothing").run(plan).expect(1, &["No module named 'nothing'"]);
    let unready =
        bolt.replace("    def process(", "    def initialize(self, *_): open('model.bin')\n    def process(");
    scratch.write("bolt.py", unready).run(plan).expect(1, &["model.bin"]);
    scratch.run(&plan.replace("python3", "./absent")).expect(1, &["cannot be started"]);
}

#[test]
fn a_bolt_that_cannot_start_is_mended_by_a_change_and_no_child_is_left_behind() {
    let Some(mut scratch) = with_python() else { return };
    scratch.variables[1].1 = "sh broken.sh,python3 split.py".to_owned();
    scratch.write("broken.sh", "sleep 600 & echo $! >> pids; echo nonsense; wait");
    let cluster = Cluster::start_in(scratch, &["a"]);
    let plan = r#"
        checkpoint_every = "100ms"
        sources.lines = { type = "generator", count = 300, rate = 10, set = { line = "'a b'" }, keep = ["line"] }
        operators.it = { type = "multilang", inputs = ["lines"], command = ["sh", "broken.sh"], schema = { word = "text" } }
        sinks.out = { type = "file", inputs = ["it"], path = "out.jsonl" }
    "#;
    cluster.apply("p", plan);
    wait_until("the cause", || cluster.instance("p", "it", 0)["connection"].to_string().contains("nonsense"));
    let mended = plan.replace(r#""sh", "broken.sh""#, r#""python3", "split.py""#);
    cluster.scratch.write("p.toml", mended).garua("apply p.toml --dir coordinator").expect(0, &[]);
    cluster.run_out("p", "lines");
    assert_eq!(cluster.scratch.rows("out.jsonl").len(), 600);
    let is_sleeping =
        |pid: &str| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.starts_with(b"sleep"));
    wait_until("the children to end", || !cluster.scratch.read("pids").lines().any(is_sleeping));
}

#[test]
fn a_spout_that_crashes_is_restarted_and_hears_of_what_is_kept() {
    let Some(scratch) = with_python() else { return };
    let spout = r#"
import os, sys
from pystorm import Spout

class Counter(Spout):
    def initialize(self, conf, context):
        self.n = conf.get("garua.state", 0)

    def next_tuple(self):
        if self.n < 5:
            self.emit([self.n], tup_id=f"t{self.n}")
            self.n += 1
            self.emit([self.n], stream="state")
        if self.n == 3 and not os.path.exists("tried"):
            open("tried", "w").close()
            raise OSError("only once")

    def ack(self, tup_id):
        if tup_id == "t4": sys.exit(0)

Counter().run()
"#;
    let plan = r#"
        sources.it = { type = "multilang", command = ["python3", "spout.py"], schema = { n = "int" } }
        sinks.out = { type = "stdout", inputs = ["it"] }
    "#;
    let finished = scratch.write("spout.py", spout).run(plan);
    assert_eq!(field(&finished.expect(0, &["only once"]).rows(), "n"), json!([0, 1, 2, 3, 4]));
}

fn with_own_stages() -> Scratch {
    let mut scratch = Scratch::new();
    scratch.program = scratch.program.with_file_name("examples/own_stages");
    assert!(scratch.program.exists(), "build the examples too, as plain `cargo test` does");
    scratch
}

#[test]
fn rust_stages_run_in_their_own_binary_and_move_with_their_state() {
    let plan = include_str!("../../../examples/own-stages/plan.toml").replace("/dev/stdout", "report.txt");
    let scratch = with_own_stages();
    scratch.run(&plan).expect(0, &[]);
    assert!(scratch.read("report.txt").ends_with("meter 1 is at 1200\nmeter 2 is at 1200\n"));
    scratch.run(&plan.replace("1000", "500")).expect(0, &["3 records rejected", "not below 500"]);
    scratch.run(&plan.replace("modulus", "modulo")).expect(2, &["unknown field `modulo`"]);
    Scratch::new().run(&plan).expect(2, &["unknown source type `meters`"]);

    let mut cluster = Cluster::start_in(with_own_stages(), &["a1", "a2"]);
    let plan = plan
        .replace("name = \"own-stages\"", "adapt = false")
        .replace("{ readings = 12 }", "{ readings = 9000 }\nrate = 50");
    cluster.apply("p", &plan);
    for stage in ["readings", "totals", "out"] {
        cluster.wait_for_output("report.txt");
        cluster.move_on("p", stage, 0);
    }
    let node = cluster.instance("p", "totals", 0)["node"].as_str().unwrap().to_owned();
    cluster.restart_node(&node, LISTENING);
    cluster.wait_for_event("region-restarted");
    cluster.wait_for_state("p", "running");
    cluster.run_out("p", "readings");
    let expected = (0..9000).map(|n| format!("meter {} is at {}", n % 3, n / 3 * 400));
    assert!(
        BTreeSet::from_iter(cluster.scratch.read("report.txt").lines().map(str::to_owned))
            == expected.collect()
    );
}
