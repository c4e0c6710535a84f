//! Runs tables of expressions against one record.

use garua_expr::{Expr, Failures};
use garua_record::time::{TimeFormat, format_rfc3339};
use garua_record::{Column, Field, FieldType, Schema, Value};

const PAYLOAD: &str = r#"{"temp": 21.5, "n": 7, "name": "Ann \"A\"\u00e9", "num": "42", "ok": true, "none": null,
    "big": 9007199254740993, "huge": 99999999999999999999, "a": {"b": {"c": 1}}, "a b": 2, "k\u0065y": "n",
    "at": "2024-03-31T00:30:00Z", "items": [10, [1, "],"], {"x": "}"}], "twice": 1, "twice": 2, "empty": [ ]}"#;

/// The record three times over, so that its fields are columns and not constants.
pub(crate) fn record() -> (Schema, Vec<Column>) {
    let time = TimeFormat::default().parse("2024-03-31T01:30:45.250Z").unwrap();
    let payload = PAYLOAD.replace('\n', "");
    let fields = [
        ("i", FieldType::Int, Value::Int(7)),
        ("zero", FieldType::Int, Value::Int(0)),
        ("big", FieldType::Int, Value::Int((1 << 53) + 1)),
        ("top", FieldType::Int, Value::Int(i64::MAX)),
        ("gap", FieldType::Int, Value::Null),
        ("f", FieldType::Float, Value::Float(2.5)),
        ("s", FieldType::Text, Value::Text("Héllo")),
        ("ok", FieldType::Bool, Value::Bool(true)),
        ("maybe", FieldType::Bool, Value::Null),
        ("ts", FieldType::Timestamp, Value::Timestamp(time)),
        ("p", FieldType::Json, Value::Json(&payload)),
        ("p.shadow", FieldType::Json, Value::Json(r#"{"x":5}"#)),
        ("odd name", FieldType::Int, Value::Int(3)),
        ("Twin", FieldType::Int, Value::Int(1)),
        ("twin", FieldType::Int, Value::Int(2)),
    ];
    let schema = Schema::new(fields.map(|(name, kind, _)| Field::new(name, kind)));
    (schema, fields.map(|(_, kind, value)| Column::from_values(kind, [value; 3])).into())
}

/// A value written so that its type shows.
pub(crate) fn shown(value: Value<'_>) -> String {
    match value {
        Value::Null => "null".to_owned(),
        Value::Bool(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Float(value) => format!("{value:?}"),
        Value::Text(value) => format!("'{value}'"),
        Value::Timestamp(value) => format_rfc3339(value),
        Value::Json(value) => format!("json {value}"),
        Value::Image(image) => format!("{image:?}"),
    }
}

pub(crate) fn outcome(sql: &str) -> String {
    let (schema, columns) = record();
    let expr = match Expr::compile(sql, &schema) {
        Ok(expr) => expr,
        Err(error) => return format!("invalid: {error}"),
    };
    let mut failures = Failures::default();
    let column = expr.evaluate(&columns, 3, &mut failures);
    assert_eq!((column.kind(), column.len()), (expr.kind(), 3), "{sql}");
    match failures.iter().last() {
        Some((row, reason)) => {
            assert_eq!((row, column.value(row)), (2, Value::Null), "{sql}");
            format!("fails: {reason}")
        }
        None => shown(column.value(2)),
    }
}

/// Each line is `expression => result`. After `fails:` or `invalid:` comes a part of the message.
#[track_caller]
pub(crate) fn check(table: &str) {
    let mut wrong = Vec::new();
    for line in table.lines().filter(|line| !line.trim().is_empty()) {
        let (sql, expected) = line.split_once(" => ").expect(line);
        let actual = outcome(sql.trim());
        let is_right = match expected.split_once(": ") {
            Some((stage @ ("fails" | "invalid"), part)) => actual.starts_with(stage) && actual.contains(part),
            _ => actual == expected,
        };
        if !is_right {
            wrong.push(format!("{} gave {actual}", line.trim()));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
