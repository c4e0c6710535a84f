//! The value of each aggregate function.

use garua_record::limits::{MAX_COLUMN_BYTES, MAX_RECORD_BYTES};

use crate::harness::Instance;

/// One window over `values` of a field `v`.
fn window(sql: &str, kind: &str, values: &[&str]) -> Instance {
    let settings = format!("size = '1h'\naggregate = {{ result = \"{sql}\" }}");
    let records: Vec<String> = values.iter().map(|value| format!("0|{value}")).collect();
    Instance::new("window", &settings, &format!("v:{kind}")).feed(&records).finish()
}

fn result(instance: &Instance) -> String {
    instance.rows()[0].strip_prefix("0|3600|").unwrap().to_owned()
}

#[test]
fn each_function_has_its_value() {
    let spread = ["2", "4", "4", "", "4", "5", "5", "7", "9"];
    let (max, min) = ("9223372036854775807", "-9223372036854775808");
    let cases: &[(&str, &str, &[&str], &str)] = &[
        ("count(*)", "int", &["1", ""], "2"),
        ("COUNT(v)", "json", &["{}", "", "[1]"], "2"),
        ("sum(v)", "int", &["9007199254740993", "", "2"], "9007199254740995"),
        ("sum(v)", "float", &["0.5", "2"], "2.5"),
        ("sum(v)", "json", &["1", "2.5"], "3.5"),
        ("avg(v)", "int", &["1", "2", ""], "1.5"),
        ("avg(v)", "int", &[max, max, "5", min, min], "0.6"),
        ("avg(v)", "float", &["1", "2.5"], "1.75"),
        ("min(v)", "int", &[max], max),
        ("max(v)", "int", &[min], min),
        ("min(v)", "int", &["3", "-4", "0"], "-4"),
        ("min(v)", "float", &["-1.5", "-2.5", "3"], "-2.5"),
        ("max(v)", "float", &["-1.5", "-2.5", ""], "-1.5"),
        ("max(v)", "json", &["9", "10"], "10"),
        ("sum(v)", "json", &["9007199254740993", "", "\"NaN\"", "2"], "9007199254740995"),
        ("sum(v)", "json", &[""], ""),
        ("max(v)", "json", &["9007199254740992.0", "9007199254740993", "2.5"], "9007199254740993"),
        ("min(v)", "json", &["3", "-2.5", "\"-2\""], "-2.5"),
        ("min(v)", "json", &["2.0", "2", "2.0"], "2"),
        ("max(CAST(v AS text))", "json", &["\"a\"", "\"b\""], "b"),
        ("round(sum(v) / count(v), 1)", "json", &["1", "2"], "1.5"),
        ("min(v)", "text", &["b", "", "ab", "c"], "ab"),
        ("max(v)", "text", &["b", "é", "c"], "é"),
        ("min(v)", "bool", &["true", "false"], "false"),
        ("max(v)", "bool", &["false", "true"], "true"),
        ("max(v)", "timestamp", &["-5", "7"], "7"),
        ("stddev_pop(v)", "int", &spread, "2.0"),
        ("var_pop(v)", "float", &spread, "4.0"),
        ("stddev(v)", "json", &["1", "3", "5"], "2.0"),
        ("stddev_samp(v)", "int", &["1", "3", "5"], "2.0"),
        ("variance(v)", "float", &["1000000001", "1000000003", "1000000005"], "4.0"),
        ("var_samp(v)", "int", &["1", "3"], "2.0"),
        ("stddev(v)", "int", &["1"], ""),
        ("var_pop(v)", "int", &["1"], "0.0"),
        ("first(v)", "json", &["", r#"{"a":1}"#, "2"], r#"{"a":1}"#),
        ("last(v)", "text", &["a", "b", ""], "b"),
        ("first(v)", "float", &["", "1.5", "2"], "1.5"),
        ("last(v)", "bool", &["true", "false"], "false"),
        ("count(*) FILTER (WHERE v > 1)", "int", &["1", "", "2", "3"], "2"),
        ("sum(6 / v) FILTER (WHERE v <> 0)", "int", &["0", "2", "3"], "5"),
        ("round(avg(v), 1)", "float", &["1", "1", "2"], "1.3"),
        ("max(v) - min(v) + count(*)", "int", &["10", "40"], "32"),
    ];
    for (sql, kind, values, expected) in cases {
        let window = window(sql, kind, values);
        assert_eq!(
            (result(&window), window.reasons()),
            (expected.to_string(), vec![]),
            "{sql} of {values:?}"
        );
    }
}

#[test]
fn an_aggregate_of_no_value_is_null() {
    for function in ["sum", "avg", "min", "max", "stddev", "var_pop", "first", "last"] {
        assert_eq!(result(&window(&format!("{function}(v)"), "int", &[""])), "", "{function}");
    }
    assert_eq!(result(&window("count(v)", "int", &[""])), "0");
}

#[test]
fn one_bad_value_is_rejected_and_poisons_nothing() {
    let cases: &[(&str, &str, &[&str], &str, &str)] = &[
        ("sum(v)", "int", &["9223372036854775806", "2", "1"], "9223372036854775807", "not fit in 64 bits"),
        ("sum(v)", "float", &["1e308", "1e308", "-1e308"], "0.0", "beyond the range of a float"),
        ("avg(v)", "float", &["1e308", "1e308", "-1e308"], "0.0", "beyond the range of a float"),
        ("variance(v)", "float", &["1", "1e300", "3"], "2.0", "1e300 is beyond 1e140"),
        ("sum(v)", "json", &["1", "[]", "3"], "4", "`result` cannot be computed"),
        ("sum(v)", "json", &["9223372036854775806", "2", "1"], "9223372036854775807", "not fit in 64 bits"),
        ("sum(v)", "json", &["0.5", "9007199254740993", "1"], "1.5", "would round a whole number"),
        ("sum(v)", "json", &["1e308", "1e308", "-1e308"], "0.0", "beyond the range of a float"),
        ("max(v)", "json", &["1", "18446744073709551615", "3"], "3", "18446744073709551615"),
        ("max(v)", "json", &["1", "\"b\"", "3"], "3", "CAST(x AS text)"),
        ("count(*) FILTER (WHERE 1 / v > 0)", "int", &["1", "0", "1"], "2", "`result` cannot be computed"),
    ];
    for (sql, kind, values, expected, reason) in cases {
        let window = window(sql, kind, values);
        assert_eq!(
            (result(&window), window.rejected_origins()),
            (expected.to_string(), vec!["in:2"]),
            "{sql}"
        );
        assert!(window.reasons()[0].contains(reason), "{:?}", window.reasons());
    }
}

#[test]
fn long_texts_leave_in_batches_that_keep_to_the_column_limit() {
    let count = MAX_COLUMN_BYTES / MAX_RECORD_BYTES + 1;
    let mut records = vec![format!("0|{}", "a".repeat(MAX_RECORD_BYTES))];
    let window = format!("size = '{count}s'\nslide = '1s'\naggregate = {{ v = 'first(v)' }}");
    let window = Instance::new("window", &window, "v:text").feed(&records).finish();
    records.resize(count, "0|b".to_owned());
    let running = Instance::new("running", "aggregate = { v = 'first(v)' }", "v:text").feed(&records);
    for emitted in [window.emitted, running.emitted] {
        let sizes = || emitted.iter().map(|batch| batch.columns.last().unwrap().size_bytes());
        assert_eq!(sizes().sum::<usize>() / MAX_RECORD_BYTES, count);
        assert!(sizes().all(|bytes| bytes <= MAX_COLUMN_BYTES));
    }
}

#[test]
fn json_numbers_stay_exact_when_sessions_merge() {
    let settings = "gap = '10s'\naggregate = { total = 'sum(v)', most = 'max(v)', least = 'min(v)' }";
    let sessions =
        Instance::new("window", settings, "v:json").feed(&["0|1", "15@0|9007199254740993", "8@0|3"]);
    assert_eq!(sessions.finish().rows(), ["0|25|9007199254740997|9007199254740993|1"]);
}

#[test]
fn no_record_is_rejected_for_the_text_of_its_batch() {
    let count = MAX_COLUMN_BYTES / MAX_RECORD_BYTES + 1;
    let records: Vec<String> = (0..count).map(|n| format!("{n}|{MAX_RECORD_BYTES}")).collect();
    let long = |length: &str| format!("(repeat('a', {length}) <> '')");
    let argument = format!("aggregate = {{ x = \"count({})\" }}", long("v"));
    let result = format!("aggregate = {{ x = \"CASE WHEN {} THEN count(*) END\" }}", long("max(v)"));
    for (kind, settings, last) in [
        ("map", format!("set = {{ x = \"{}\" }}", long("v")), "true".to_owned()),
        ("filter", format!("where = \"{}\"", long("v")), MAX_RECORD_BYTES.to_string()),
        ("running", argument.clone(), count.to_string()),
        ("running", result.clone(), count.to_string()),
        ("window", format!("size = '1s'\n{argument}"), "1".to_owned()),
        ("window", format!("gap = '1s'\n{argument}"), "1".to_owned()),
        ("window", format!("count = 1\n{argument}"), "1".to_owned()),
        ("window", format!("count = 1\n{result}"), "1".to_owned()),
    ] {
        let instance = Instance::new(kind, &settings, "v:int").feed(&records).finish();
        let rows = instance.rows();
        assert_eq!((rows.len(), instance.reasons()), (count, vec![]), "{settings}");
        assert_eq!(rows[count - 1].rsplit('|').next(), Some(&*last), "{settings}");
    }
}
