//! Other projects' test cases: Arroyo's expected outputs, and the documents that every JSON parser must accept.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Scratch, public_data, rows, sorted};

/// Runs `stages`, which lead from `input` to `result`, and compares with Arroyo's output for `case`.
fn arroyo(case: &str, input: &str, lateness: &str, stages: &str) {
    let Some(suite) = public_data().map(|data| data.join("suites/arroyo")) else { return };
    let plan = format!(
        r#"
        [sources.input]
        type = "file"
        path = {:?}
        time = {{ field = "timestamp", lateness = "{lateness}" }}
        {stages}
        [sinks.out]
        type = "stdout"
        inputs = ["result"]
        "#,
        suite.join(format!("inputs/{input}.json")),
    );
    let scratch = Scratch::new();
    let finished = scratch.write("plan.toml", plan).garua("run plan.toml --strict");

    // Arroyo writes UTC times as Garua does, but for the `Z`.
    let mut expected = rows(
        &(fs::read_to_string(suite.join(format!("golden/{case}.json"))).unwrap().trim().to_owned() + "\n"),
    );
    for row in &mut expected {
        for time in ["start", "end", "hour"] {
            if let Some(Value::String(text)) = row.get_mut(time) {
                text.push('Z');
            }
        }
    }
    assert!(!expected.is_empty());
    assert_eq!(sorted(finished.rows()), sorted(expected));
}

#[test]
fn arroyo_union() {
    let stages = r#"
        [operators]
        first = { type = "map", inputs = ["input"], set = { source = "'first'" } }
        second = { type = "map", inputs = ["input"], set = { source = "'second'" } }
        result = { type = "map", inputs = ["first", "second"], keep = ["counter", "source"] }
    "#;
    arroyo("union", "impulse", "0s", stages);
}

#[test]
fn arroyo_sliding_window_end() {
    let stages = r#"
        [operators.windows]
        type = "window"
        inputs = ["input"]
        size = "10s"
        slide = "2s"
        aggregate = { count = "count(*)", min = "min(counter)", max = "max(counter)" }
        [operators.result]
        type = "map"
        inputs = ["windows"]
        set = { start = "window_start", end = "window_end" }
        drop = ["window_start", "window_end"]
    "#;
    arroyo("sliding_window_end", "impulse", "0s", stages);
}

#[test]
fn arroyo_session_window() {
    let stages = r#"
        [operators.users]
        type = "map"
        inputs = ["input"]
        set = { user_id = "CASE WHEN counter % 10 = 0 THEN 0 ELSE counter END" }
        [operators.sessions]
        type = "window"
        inputs = ["users"]
        key = ["user_id"]
        gap = "20s"
        aggregate = { rows = "count(*)" }
        parallelism = 3
        [operators.result]
        type = "map"
        inputs = ["sessions"]
        set = { start = "window_start", end = "window_end" }
        drop = ["window_start", "window_end"]
    "#;
    arroyo("session_window", "impulse", "0s", stages);
}

#[test]
fn arroyo_hourly_by_event_type() {
    let stages = r#"
        [operators.hourly]
        type = "window"
        inputs = ["input"]
        key = ["event_type"]
        size = "1h"
        aggregate = { count = "count(*)" }
        parallelism = 2
        [operators.result]
        type = "map"
        inputs = ["hourly"]
        set = { hour = "window_start" }
        keep = ["event_type", "hour", "count"]
    "#;
    arroyo("hourly_by_event_type", "cars", "30s", stages);
}

#[test]
fn arroyo_offset_impulse_join() {
    let Some(data) = public_data() else { return };
    let stages = format!(
        r#"
        [sources.delayed]
        type = "file"
        path = {:?}
        time = {{ field = "timestamp", lateness = "10m" }}
        [operators.joined]
        type = "join"
        inputs = ["input", "delayed"]
        key = ["counter"]
        size = "1s"
        parallelism = 3
        [operators.result]
        type = "map"
        inputs = ["joined"]
        set = {{ start = "window_start" }}
        keep = ["counter", "start"]
        "#,
        data.join("suites/arroyo/inputs/impulse.json")
    );
    arroyo("offset_impulse_join", "impulse", "0s", &stages);
}

#[test]
fn arroyo_windowed_outer_join() {
    let stages = r#"
        [operators]
        dropoffs = { type = "filter", inputs = ["input"], where = "event_type = 'dropoff'" }
        pickups = { type = "filter", inputs = ["input"], where = "event_type = 'pickup'" }
        left = { type = "window", inputs = ["dropoffs"], size = "1h", aggregate = { drivers = "count(DISTINCT driver_id)" } }
        right = { type = "window", inputs = ["pickups"], size = "1h", aggregate = { pickups = "count(DISTINCT driver_id)" } }
        joined = { type = "join", inputs = ["left", "right"], kind = "full", size = "1h" }
        result = { type = "map", inputs = ["joined"], set = { hour = "window_start" }, keep = ["hour", "drivers", "pickups"] }
    "#;
    arroyo("windowed_outer_join", "cars", "30s", stages);
}

#[test]
fn arroyo_most_active_driver_last_hour() {
    let stages = r#"
        [operators.counts]
        type = "window"
        inputs = ["input"]
        key = ["driver_id"]
        size = "1h"
        slide = "1m"
        aggregate = { count = "count(*)" }
        parallelism = 2
        [operators.best]
        type = "top"
        inputs = ["counts"]
        by = ["count DESC", "driver_id DESC"]
        limit = 1
        [operators.result]
        type = "map"
        inputs = ["best"]
        set = { start = "window_start", end = "window_end", row_number = "rank" }
        drop = ["window_start", "window_end", "rank"]
    "#;
    arroyo("most_active_driver_last_hour", "cars", "30s", stages);
}

#[test]
fn every_document_of_the_json_test_suite_is_read() {
    let Some(suite) = public_data().map(|data| data.join("suites/jsontestsuite")) else { return };
    let files = fs::read_dir(suite).unwrap().map(|entry| entry.unwrap().path());
    let documents: Vec<String> = files
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .map(|path| fs::read_to_string(path).unwrap().replace(['\n', '\r'], " "))
        .collect();
    assert_eq!(documents.len(), 95);
    let scratch = Scratch::new();
    scratch.write(
        "in.jsonl",
        documents
            .iter()
            .zip(0..)
            .map(|(text, id)| format!("{{\"v\":{text},\"id\":{id}}}\n"))
            .collect::<String>(),
    );
    let whole: Vec<Value> = documents
        .iter()
        .zip(0..)
        .map(|(text, id)| json!({"v": serde_json::from_str::<Value>(text).unwrap(), "id": id}))
        .collect();
    let ids: Vec<Value> = (0..95).map(|id| json!({"id": id})).collect();

    for (schema, expected) in [
        (r#", schema = { v = "json", id = "int" }"#, &whole),
        ("", &whole),
        (r#", schema = { id = "int" }"#, &ids),
    ] {
        let plan = format!(
            r#"sources.in = {{ type = "file", path = "in.jsonl"{schema} }}
               sinks.out = {{ type = "stdout", inputs = ["in"] }}"#
        );
        assert_eq!(&scratch.run(&plan).rows(), expected, "{schema}");
    }
}
