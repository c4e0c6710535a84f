//! Followed files, rolling output, standard input and `garua infer`, through the binary.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::process::Command;

use serde_json::json;

use crate::harness::{Cluster, Finished, LISTENING, Process, Scratch, field, rows, wait_until};

const PRINT: &str = "\n[sinks.out]\ntype = 'stdout'\ninputs = ['input']\n";

fn append(scratch: &Scratch, name: &str, numbers: Range<u64>) {
    let lines: String = numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect();
    let mut file = File::options().append(true).create(true).open(scratch.path(name)).unwrap();
    file.write_all(lines.as_bytes()).unwrap();
}

/// The numbers in the visible files of the folder `out`, in the order of their names.
fn published(scratch: &Scratch) -> Vec<u64> {
    let names = fs::read_dir(scratch.path("out")).into_iter().flatten().map(|it| it.unwrap().file_name());
    let mut names: Vec<String> =
        names.map(|it| it.into_string().unwrap()).filter(|it| !it.starts_with('.')).collect();
    names.sort();
    names
        .iter()
        .flat_map(|name| scratch.rows(&format!("out/{name}")))
        .map(|row| row["n"].as_u64().unwrap())
        .collect()
}

#[test]
fn a_followed_log_reaches_rolling_files_exactly_once_through_kills_and_rotations() {
    let scratch = Scratch::new();
    scratch.write("logs/app.jsonl", "").write(
        "plan.toml",
        r#"checkpoint_every = "10ms"
           sources.input = { type = "file", path = "logs/app.jsonl", follow = true, schema = { n = "int" }, rate = 2000 }
           sinks.out = { type = "file", inputs = ["input"], path = "out/n.jsonl", roll = { records = 50 } }"#,
    );
    let start = || Process::start(scratch.command("run plan.toml --data state"));
    for round in 0..4 {
        let (first, rotated) = (1000 * round, scratch.path(&format!("logs/app.jsonl.{round}")));
        append(&scratch, "logs/app.jsonl", first..first + 800);
        let process = start();
        wait_until("some of the new records", || published(&scratch).len() as u64 >= first + 100);
        drop(process);
        append(&scratch, "logs/app.jsonl", first + 800..first + 1000);
        if round % 2 == 0 {
            fs::rename(scratch.path("logs/app.jsonl"), rotated).unwrap();
        } else {
            fs::copy(scratch.path("logs/app.jsonl"), rotated).unwrap();
            scratch.write("logs/app.jsonl", "");
        }
    }
    let process = start();
    wait_until("all records", || published(&scratch).len() >= 4000);
    process.interrupt().expect(0, &[]);
    assert_eq!(published(&scratch), Vec::from_iter(0..4000));
}

#[test]
fn a_follower_and_a_rolling_sink_are_moved_and_their_node_is_killed() {
    let mut cluster = Cluster::start(&["a", "b"]);
    cluster.scratch.write("logs/app.jsonl", "");
    cluster.apply(
        "p",
        r#"checkpoint_every = "50ms"
           sources.input = { type = "file", path = "logs/app.jsonl", follow = true, schema = { n = "int" }, rate = 1000 }
           sinks.out = { type = "file", inputs = ["input"], path = "out/n.jsonl", roll = { records = 70, every = "200ms" } }"#,
    );
    for (round, stage) in (0..).zip(["input", "out", "input", "out"]) {
        append(&cluster.scratch, "logs/app.jsonl", 500 * round..500 * (round + 1));
        wait_until("some of the new records", || published(&cluster.scratch).len() as u64 > 500 * round);
        fs::rename(
            cluster.scratch.path("logs/app.jsonl"),
            cluster.scratch.path(&format!("logs/app.jsonl.{round}")),
        )
        .unwrap();
        cluster.move_on("p", stage, 0);
    }
    append(&cluster.scratch, "logs/app.jsonl", 2000..2500);
    let node = cluster.instance("p", "out", 0)["node"].as_str().unwrap().to_owned();
    cluster.restart_node(&node, LISTENING);
    wait_until("all records", || published(&cluster.scratch).len() >= 2500);
    assert_eq!(published(&cluster.scratch), Vec::from_iter(0..2500));

    let (status, problem) = cluster.try_apply("q", &format!("[sources.input]\ntype = 'stdin'{PRINT}"));
    assert!(status >= 400 && problem.to_string().contains("standard input"), "{problem}");
}

#[test]
fn a_file_rolls_by_time_while_its_source_is_quiet_and_an_interrupted_run_shows_the_rest() {
    for (every, awaits_file) in [("50ms", true), ("1h", false)] {
        let scratch = Scratch::new();
        append(&scratch, "in.jsonl", 0..3);
        let process = scratch.start(&format!(
            r#"sources.input = {{ type = "file", path = "in.jsonl", follow = true }}
               sinks.out = {{ type = "file", inputs = ["input"], path = "out/n.jsonl", roll.every = "{every}" }}
               sinks.seen = {{ type = "stdout", inputs = ["input"] }}"#
        ));
        wait_until("the records", || {
            if awaits_file { published(&scratch).len() == 3 } else { rows(&process.stdout()).len() == 3 }
        });
        process.interrupt().expect(0, &[]);
        assert_eq!(published(&scratch), [0, 1, 2]);
        assert_eq!(fs::read_dir(scratch.path("out")).unwrap().count(), 1, "nothing stays hidden");
    }
}

fn pipe_in(scratch: &Scratch, name: &str, keys: &str) -> Finished {
    let mut command = scratch
        .write("plan.toml", format!("[sources.input]\ntype = 'stdin'\n{keys}{PRINT}"))
        .command("run plan.toml");
    command.stdin(File::open(scratch.path(name)).unwrap());
    Process::start(command).wait()
}

#[test]
fn standard_input_is_read_to_its_end_whether_packed_or_not() {
    let scratch = Scratch::new();
    append(&scratch, "in.jsonl", 0..20_000);
    assert!(Command::new("gzip").arg("-k").arg(scratch.path("in.jsonl")).status().unwrap().success());
    for name in ["in.jsonl", "in.jsonl.gz"] {
        assert_eq!(
            field(&pipe_in(&scratch, name, "").rows(), "n"),
            json!(Vec::from_iter(0..20_000)),
            "{name}"
        );
    }
    let packed = fs::read(scratch.path("in.jsonl.gz")).unwrap();
    scratch
        .write("cut.gz", &packed[..packed.len() / 2])
        .write("empty", "")
        .write("sheet", "Report\r\nN;x\r\n1;2,5");
    pipe_in(&scratch, "cut.gz", "").expect(1, &["standard input", "cut short"]);
    assert_eq!(pipe_in(&scratch, "empty", "").rows().len(), 0);
    let keys = "format = 'csv'\nschema = { n = 'int', x = 'float' }";
    assert_eq!(pipe_in(&scratch, "sheet", keys).rows(), [json!({"n": 1, "x": 2.5})]);
}

/// The stage that is inferred for `content`, and the records that it reads.
fn infer(name: &str, content: impl AsRef<[u8]>) -> (String, Vec<serde_json::Value>) {
    let scratch = Scratch::new();
    let mut command = scratch.write(name, content).command("infer");
    command.arg(name);
    let stage = Process::start(command).wait().expect(0, &[]).stdout.clone();
    let records =
        scratch.write("plan.toml", format!("{stage}{PRINT}")).garua("run plan.toml --strict").rows();
    (stage, records)
}

#[test]
fn the_inferred_stage_has_the_settings_that_the_data_settles() {
    let (stage, records) = infer(
        "log.txt",
        "Report\nDate;Time;T\n12/03/2024;10:05;-999\n13/03/2024;10:00;1,5\n13/03/2024;09:30;-999\n",
    );
    let expected = r#"# Records: 3 read, 0 rejected
[sources.input]
type = "file"
path = "log.txt"
format = "csv"
combine = { ts = ["Date", "Time"] }
decimal = ","
time = { field = "ts", format = "%d/%m/%Y %H:%M", lateness = "30m" }
# missing = [-999]    # if that stands for no reading
schema = { ts = "timestamp", T = "float" }
"#;
    assert_eq!((&*stage, &records[1]), (expected, &json!({"ts": "2024-03-13T10:00:00Z", "T": 1.5})));

    let (_, records) = infer("a.csv", "Time,Date\n10:00:00,2024-03-01\n");
    assert_eq!(records, [json!({"ts": "2024-03-01T10:00:00Z"})]);

    let (stage, records) = infer("a.jsonl", r#"{"id": 1700000000, "time": 1700000000}"#);
    assert!(stage.contains(r#"time = { field = "time", unit = "s" }"#), "{stage}");
    assert_eq!(records, [json!({"id": 1_700_000_000, "time": "2023-11-14T22:13:20Z"})]);

    let (stage, records) = infer("a.csv", "day,n\n01/02/2024,1\n");
    assert!(stage.contains("ambiguous") && stage.contains("`time.format`"), "{stage}");
    assert_eq!(records, [json!({"day": "01/02/2024", "n": 1})]);

    let (stage, records) = infer("a.json", r#"[{"bt":1700000000,"n":"t","v":2}]"#);
    assert!(stage.contains(r#"format = "senml""#), "{stage}");
    assert_eq!(records, [json!({"ts": "2023-11-14T22:13:20Z", "t": 2.0})]);
}

#[test]
fn names_stay_text_in_the_inferred_stage() {
    let record = json!({"a\"\n[sinks.x]\\": 1, "\u{1b}[2J\u{85}é": "x", "a.b": true, "": 2});
    let (stage, records) = infer("it's \"a\"\\.jsonl", record.to_string());
    assert!(!stage.contains('\u{1b}'), "{stage}");
    assert_eq!(records, [record]);
}

#[test]
fn a_file_that_tells_nothing_is_refused_by_infer() {
    let scratch = Scratch::new();
    scratch.write("empty.csv", "").write("book.xlsx", b"PK\x03\x04\x14\0\0\0\0");
    for (name, word) in
        [("empty.csv", "no record"), ("book.xlsx", "spreadsheet"), ("no.csv", "does not exist")]
    {
        scratch.garua(&format!("infer {name}")).expect(2, &[name, word]);
    }
}

#[test]
fn a_windows_path_gets_a_word_on_its_backslashes() {
    let scratch = Scratch::new();
    scratch.write("data/new.csv", "n\n1\n");
    for (input, output, word) in [
        (r#""data\new.csv""#, "'out.csv'", "write paths with `/`"),
        (r#""C:\Users\data.csv""#, "'out.csv'", "backslashes"),
        ("'data/new.csv'", r"'C:\out\all.csv'", "write paths with `/`"),
        ("'data/new.csv'", r#""out\new.csv""#, "write paths with `/`"),
    ] {
        let plan = format!(
            "sources.in = {{ type = 'file', path = {input} }}\r\nsinks.out = {{ type = 'file', inputs = ['in'], path = {output} }}\r\n"
        );
        scratch.run(&plan).expect(2, &[word]);
    }
}

#[test]
fn relative_windows_paths_work() {
    let scratch = Scratch::new();
    let plan = r"sources.in = { type = 'file', path = 'data\*.csv' }
                 sinks.out = { type = 'file', inputs = ['in'], path = 'out\all.csv' }";
    scratch.write("data/new.csv", "n\n1\n").run(plan).expect(0, &[]);
    assert_eq!(scratch.read("out/all.csv"), "n\n1\n");
}

#[test]
fn inferred_fields_take_the_spelling_of_the_plan() {
    let plan = |path: &str, keep: &str| {
        format!(
            "sources.in = {{ type = 'file', path = '{path}', time.field = 'ts' }}
             operators.kept = {{ type = 'map', inputs = ['in'], keep = ['{keep}', 'air_temp'] }}
             operators.input = {{ type = 'running', inputs = ['kept'], key = ['sensor'], aggregate.top = 'max(air_temp)' }}{PRINT}"
        )
    };
    let scratch = Scratch::new();
    scratch
        .write("a.csv", "TS,Sensor,Air Temp\n1,a,2\n")
        .write("a.jsonl", r#"{"TS":1,"Sensor":"a","Air Temp":2}"#);
    for path in ["a.csv", "a.jsonl"] {
        assert_eq!(
            scratch.run(&plan(path, "sensor")).rows(),
            [json!({"sensor": "a", "air_temp": 2, "top": 2})]
        );
    }
    scratch.run(&plan("a.csv", "Sensor")).expect(2, &["unknown field `sensor`"]);
    scratch.write("a.csv", "TS,Sensor,SENSOR,Air Temp\n1,a,b,2\n");
    scratch.run(&plan("a.csv", "sensor")).expect(2, &["unknown field `sensor`"]);
}

#[test]
fn what_is_read_but_suspect_gets_one_warning() {
    let scratch = Scratch::new();
    let plan = |keys: &str| format!("[sources.input]\ntype = 'file'\npath = '*.csv'\n{keys}{PRINT}");
    for (time, word) in [("20240313", "`time.format = \"%Y%m%d\"`"), ("1700000000", "`time.unit = \"s\"`")] {
        scratch.write("1.csv", format!("ts,v\n{time},1\n"));
        assert_eq!(scratch.run(&plan("time.field = 'ts'")).stderr.matches(word).count(), 1);
        assert!(!scratch.run(&plan("time = { field = 'ts', unit = 'ms' }")).stderr.contains("1970"));
    }
    let finished = scratch.write("2.csv", format!("ts\n{}", "2\n".repeat(20_000))).run(&plan(""));
    assert_eq!(finished.stderr.matches("2.csv has no column \"v\"").count(), 1, "{}", finished.stderr);

    let process = scratch.write("2.csv", "ts,v\n").start(&plan("follow = true"));
    wait_until("the record", || rows(&process.stdout()).len() == 1);
    scratch.write("1.csv", "ts,v\n5,5\n");
    wait_until("the warning", || process.stderr().contains("1.csv was written anew"));
}

#[test]
fn a_title_on_standard_input_may_come_by_itself() {
    let scratch = Scratch::new();
    let plan = format!("[sources.input]\ntype = 'stdin'\nformat = 'csv'\nschema = {{ n = 'int' }}{PRINT}");
    // Each gzip member is a read of its own, however fast they come.
    scratch.write("title", "Report\n").write("rows", "n\n1\n").write("plan.toml", plan);
    let packed = Command::new("gzip").arg("-c").args(["title", "rows"].map(|it| scratch.path(it))).output();
    let mut command = scratch.write("in.gz", packed.unwrap().stdout).command("run plan.toml");
    command.stdin(File::open(scratch.path("in.gz")).unwrap());
    assert_eq!(Process::start(command).wait().rows(), [json!({"n": 1})]);
}

#[test]
fn a_sink_whose_file_is_rotated_goes_on_in_a_new_one() {
    let scratch = Scratch::new();
    scratch.write("in.jsonl", "").write(
        "plan.toml",
        r#"checkpoint_every = "10ms"
           sources.input = { type = "file", path = "in.jsonl", follow = true, schema = { n = "int" } }
           sinks.out = { type = "file", inputs = ["input"], path = "out/b.jsonl" }"#,
    );
    let _process = Process::start(scratch.command("run plan.toml --data state"));
    let has_line =
        |line| fs::read_to_string(scratch.path("out/b.jsonl")).is_ok_and(|text| text.ends_with(line));
    append(&scratch, "in.jsonl", 0..10);
    wait_until("the first records", || has_line("{\"n\":9}\n"));
    fs::rename(scratch.path("out/b.jsonl"), scratch.path("out/a.jsonl")).unwrap();
    append(&scratch, "in.jsonl", 10..20);
    wait_until("the later records", || has_line("{\"n\":19}\n"));
    assert_eq!(published(&scratch), Vec::from_iter(0..20));
}
