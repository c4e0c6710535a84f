//! A bad record is rejected alone, and good values stay exact.

use serde_json::json;

use crate::harness::{Scratch, field, sorted};

const DIVIDE: &str = r#"
    [sources.in]
    type = "file"
    path = "in.jsonl"
    schema = { id = "int", x = "float", note = "json" }
    [operators.divide]
    type = "map"
    inputs = ["in"]
    set = { y = "10 / x" }
    keep = ["id", "y"]
    [sinks.out]
    type = "stdout"
    inputs = ["divide"]
"#;

const KEEP_REJECTS: &str = r#"
    [sinks.bad]
    type = "file"
    inputs = ["in.rejected", "divide.rejected"]
    path = "bad.jsonl"
"#;

fn mixed_input() -> Scratch {
    let huge = format!(r#"{{"id": 5, "note": "{}"}}"#, "x".repeat(2 << 20));
    let deep = format!(r#"{{"id": 6, "note": {}{}}}"#, "[".repeat(50_000), "]".repeat(50_000));
    let lines: [&[u8]; 8] = [
        br#"{"id": 1, "x": 2}"#,
        br#"{"id": 2, "x"#,
        b"{\"id\": 3, \"note\": \"\xff\"}",
        br#"{"id": 4, "x": 0}"#,
        huge.as_bytes(),
        deep.as_bytes(),
        br#"{"id": 7, "x": "warm"}"#,
        br#"{"id": 8, "x": 4}"#,
    ];
    let scratch = Scratch::new();
    scratch.write("in.jsonl", lines.join(&b'\n'));
    scratch
}

#[test]
fn each_bad_record_leaves_by_the_side_output_with_bytes_origin_and_reason() {
    let scratch = mixed_input();
    assert_eq!(
        scratch.run(&format!("{DIVIDE}{KEEP_REJECTS}")).rows(),
        [json!({"id": 1, "y": 5.0}), json!({"id": 8, "y": 2.5})]
    );

    let mut bad = scratch.rows("bad.jsonl");
    bad.sort_by_key(|row| row["origin"].to_string());
    assert_eq!(
        field(&bad, "origin"),
        json!((2..8).map(|line| format!("in.jsonl:{line}")).collect::<Vec<_>>())
    );
    assert_eq!(field(&bad, "stage"), json!(["in", "in", "divide", "in", "in", "in"]));
    assert_eq!(bad[0]["raw"], r#"{"id": 2, "x"#);
    assert_eq!(bad[1]["raw"], r#"{"id": 3, "note": "\xFF"}"#);
    for (row, word) in bad[1..].iter().zip(["UTF-8", "zero", "limit", "64", "warm"]) {
        assert!(row["reason"].as_str().unwrap().contains(word), "{}", row["reason"]);
    }
}

#[test]
fn a_run_reports_its_rejects_and_fails_only_if_strict() {
    let scratch = mixed_input();
    assert_eq!(
        scratch.run(DIVIDE).expect(0, &["6 records rejected", "in.jsonl:2", "in.jsonl:4"]).rows().len(),
        2
    );
    scratch.garua("run plan.toml --strict").expect(1, &["--strict", "in.jsonl:2"]);
}

#[test]
fn a_flood_of_rejects_is_counted_but_not_printed() {
    let scratch = Scratch::new();
    let finished = scratch.write("in.jsonl", "{\"id\": \x1b[2J\n".repeat(50_000)).run(DIVIDE);
    finished.expect(0, &["50000 records rejected"]);
    assert!(finished.stderr.lines().count() < 25 && !finished.stderr.contains('\x1b'), "{}", finished.stderr);
}

#[test]
fn integers_are_exact_to_64_bits_and_rejected_beyond() {
    let input = "{\"k\":9007199254740993,\"v\":9007199254740993}\n{\"k\":9007199254740992,\"v\":1}\n\
                 {\"k\":9007199254740993,\"v\":2}\n{\"k\":1,\"v\":18446744073709551616}\n";
    for schema in [r#", schema = { k = "int", v = "int" }"#, ""] {
        let finished = Scratch::new().write("in.jsonl", input).run(&format!(
            r#"sources.in = {{ type = "file", path = "in.jsonl"{schema} }}
               operators.sums = {{ type = "running", inputs = ["in"], key = ["k"], aggregate = {{ sum = "sum(v)" }} }}
               sinks.out = {{ type = "stdout", inputs = ["sums"] }}"#
        ));
        let rows = finished.expect(0, &["1 record rejected", "18446744073709551616"]).rows();
        assert_eq!(field(&rows, "sum"), json!([9_007_199_254_740_993_i64, 1, 9_007_199_254_740_995_i64]));
    }
}

#[test]
fn an_integer_that_joins_a_float_field_is_rejected_rather_than_rounded() {
    let scratch = Scratch::new();
    scratch.write("a.jsonl", "{\"id\": 9007199254740993}\n{\"id\": 2}").write("b.jsonl", "{\"id\": 1.5}");
    let finished = scratch.run(
        r#"sources = { a = { type = "file", path = "a.jsonl" }, b = { type = "file", path = "b.jsonl" } }
           sinks.out = { type = "stdout", inputs = ["a", "b"] }"#,
    );
    let rows = sorted(finished.expect(0, &["1 record rejected", "a.jsonl:1", "9007199254740993"]).rows());
    assert_eq!(field(&rows, "id"), json!([1.5, 2.0]));
}

#[test]
fn nan_and_infinity_poison_no_state_and_no_output() {
    let finished = Scratch::new().write("in.csv", "x\n1\nNaN\ninf\n1e999\n3\n").run(
        r#"sources.in = { type = "file", path = "in.csv", schema = { x = "float" } }
           operators.mean = { type = "running", inputs = ["in"], aggregate = { mean = "avg(x)" } }
           operators.smooth = { type = "kalman", inputs = ["mean"], field = "x", q = 0, r = 1 }
           sinks.out = { type = "stdout", inputs = ["smooth"] }"#,
    );
    let rows = finished.expect(0, &["2 records rejected"]).rows();
    assert_eq!(field(&rows, "mean"), json!([1.0, 1.0, 2.0]));
    assert_eq!((&rows[0]["x"], &rows[1]["x"]), (&json!(0.5), &json!(null)));
    assert!((rows[2]["x"].as_f64().unwrap() - 4.0 / 3.0).abs() < 1e-12);
}
