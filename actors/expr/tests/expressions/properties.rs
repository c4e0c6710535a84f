//! Seeded random expressions over random columns.

use garua_expr::{AggregateExpr, Expr, Failures};
use garua_record::{Column, Field, FieldType, Schema, Value, time};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::table::{outcome, record};

/// More than one word of a bitmap.
const ROWS: usize = 70;

const INTS: [i64; 9] = [0, 1, -1, 2, 7, (1 << 53) + 1, i64::MAX, i64::MIN, 1000];
const FLOATS: [f64; 8] =
    [0.0, -0.0, 1.0, -2.5, 9_007_199_254_740_992.0, 9.223_372_036_854_776e18, 1e308, 7.0];
const TEXTS: [&str; 7] = ["", "a", "é%", "7", "a_b", "2024-01-01", "[1]"];
const JSONS: [&str; 9] =
    ["1", "0", "2.5", "\"7\"", "\"a\"", "true", "[1,2]", r#"{"k":3}"#, r#"{"k":{"k":"a"}}"#];

/// For each type, by its letter: its plain operands, and its forms. `$I` stands for any int expression.
const GRAMMAR: [(char, &str, &str); 6] = [
    (
        'I',
        "i; j; i; 0; 2; -1; NULL::int; 9223372036854775807",
        "$I + $I; $I - $I; $I * $I; $I / $I; $I % $I; -$I; abs($I); length($S); $F::int; TRY_CAST($S AS int); \
         $J::int; CASE WHEN $B THEN $I WHEN $B THEN $I ELSE $I END; CASE $I WHEN $I THEN $I END; \
         coalesce($I, $I, $I); nullif($I, $F); greatest($I, $I); year($T, 'Asia/Tokyo'); round($I, $I); hash($J)",
    ),
    (
        'F',
        "f; f; 0.0; 1.5",
        "$F + $I; $F * $F; $I / $F; $F % $F; $J / $J; sqrt($F); pow($F, $I); round($F, $I); $T - $T; if($B, $F, $I)",
    ),
    (
        'B',
        "b; b; true; false; NULL::bool",
        "$B AND $B; $B OR $B OR $B; NOT $B; $I < $I; $I = $F; $F <= $I; $F > $F; $S >= $S; $B = $B; $T <> $T; \
         $J = $J; $J < $J; $J > $I; $S IS NULL; $B IS NOT FALSE; $I IS DISTINCT FROM $F; $I BETWEEN $I AND $F; \
         $I IN (1, 7.0, NULL); $F NOT IN (0, -2.5); $I IN ($I, $J); $S IN ('a', ''); $J IN (1, 7); $S LIKE $S; \
         $S ILIKE '%A_%'",
    ),
    (
        'S',
        "s; s; 'a'; ''",
        "$S || $I; concat_ws($S, $F, $J); upper($S); substr($S, $I, $I); right($S, $I); lpad($S, $I, $S); \
         replace($S, $S, $S); split_part($S, $S, $I); $J->>'k'; lower($J); coalesce($S, $S); strftime($T, '%F')",
    ),
    (
        'T',
        "t",
        "$T + $I * INTERVAL '1 day'; to_timestamp($F); $S::timestamp; date_trunc('week', $T, '-11:00')",
    ),
    ('J', "p; q", "$J.k; $J[$I]; $J + $J; $J % $I; to_json($S); $S::json; coalesce($J, $F); least($J, $J)"),
];

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases,
        ..ProptestConfig::default()
    }
}

fn expression(letter: char, depth: usize, choices: &mut impl Iterator<Item = usize>) -> String {
    let (_, plain, forms) = GRAMMAR.iter().find(|(known, ..)| *known == letter).unwrap();
    let choice = choices.next().unwrap_or(0);
    let options: Vec<&str> =
        if depth == 0 || choice.is_multiple_of(5) { plain } else { forms }.split("; ").collect();
    let mut parts = options[choice / 5 % options.len()].split('$');
    let mut sql = parts.next().unwrap().to_owned();
    for part in parts {
        sql += &expression(part.chars().next().unwrap(), depth - 1, choices);
        sql += &part[1..];
    }
    format!("({sql})")
}

/// The columns are slices, so their buffers start at an offset.
fn batch(picks: &[usize]) -> (Schema, Vec<Column>) {
    let pools = [
        ("i", FieldType::Int, INTS.map(Value::Int).to_vec()),
        ("j", FieldType::Int, INTS.map(Value::Int).to_vec()),
        ("f", FieldType::Float, FLOATS.map(Value::Float).to_vec()),
        ("b", FieldType::Bool, [true, false].map(Value::Bool).to_vec()),
        ("s", FieldType::Text, TEXTS.map(Value::Text).to_vec()),
        (
            "t",
            FieldType::Timestamp,
            [*time::RANGE.start(), -1, 0, *time::RANGE.end()].map(Value::Timestamp).to_vec(),
        ),
        ("p", FieldType::Json, JSONS.map(Value::Json).to_vec()),
        ("q", FieldType::Json, JSONS.map(Value::Json).to_vec()),
    ];
    let columns = pools.iter().zip(picks.chunks(ROWS + 3)).map(|((_, kind, pool), picks)| {
        let choices = pool.len() + picks[0] % 2;
        let values = picks.iter().map(|pick| pool.get(pick % choices).copied().unwrap_or(Value::Null));
        Column::from_values(*kind, values).slice(3, ROWS)
    });
    (Schema::new(pools.iter().map(|(name, kind, _)| Field::new(*name, *kind))), columns.collect())
}

/// The definition of LIKE, in exponential time.
fn like(text: &[char], pattern: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', rest @ ..], _) => (0..=text.len()).any(|skipped| like(&text[skipped..], rest)),
        ([wanted, rest @ ..], [next, others @ ..]) => {
            (*wanted == '_' || wanted == next) && like(others, rest)
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(config(250))]

    #[test]
    fn a_batch_gives_what_its_rows_give_alone(
        letter in select(&['I', 'F', 'B', 'B', 'S', 'T', 'J'][..]),
        choices in prop::collection::vec(0..100_000_usize, 40),
        picks in prop::collection::vec(0..100_000_usize, 8 * (ROWS + 3)),
    ) {
        let sql = expression(letter, 3, &mut choices.into_iter());
        let (schema, columns) = batch(&picks);
        let expr = Expr::compile(&sql, &schema).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let mut failures = Failures::default();
        let whole = expr.evaluate(&columns, ROWS, &mut failures);
        prop_assert_eq!((whole.kind(), whole.len()), (expr.kind(), ROWS));
        for row in 0..ROWS {
            let record: Vec<Column> = columns.iter().map(|column| column.slice(row, 1)).collect();
            let mut failure = Failures::default();
            let alone = expr.evaluate(&record, 1, &mut failure);
            prop_assert_eq!(whole.value(row), alone.value(0), "{} in row {}", sql, row);
            let reason = failures.iter().find(|(failed, _)| *failed == row).map(|(_, reason)| (0, reason));
            prop_assert_eq!(reason, failure.iter().next(), "{} in row {}", sql, row);
            match whole.value(row) {
                Value::Float(float) => prop_assert!(float.is_finite()),
                Value::Timestamp(micros) => prop_assert!(time::RANGE.contains(&micros)),
                Value::Json(json) => prop_assert!(!serde_json::from_str::<serde_json::Value>(json).unwrap().is_null()),
                _ => {}
            }
        }
    }

    #[test]
    fn like_agrees_with_its_definition(
        text in prop::collection::vec(select(&['a', 'é'][..]), 0..6),
        pattern in prop::collection::vec(select(&['a', 'é', '%', '%', '_'][..]), 0..6),
    ) {
        let sql = format!("'{}' LIKE '{}'", String::from_iter(&text), String::from_iter(&pattern));
        prop_assert_eq!(outcome(&sql), like(&text, &pattern).to_string(), "{}", sql);
    }

    #[test]
    fn ints_and_floats_compare_as_wide_integers_do(int in any::<i64>(), shift in 0..12, nudge in -2..3_i64) {
        let float = (int >> shift) as f64;
        let int = (float as i64).saturating_add(nudge);
        let order = i128::from(int).cmp(&(float as i128));
        let sql = format!("concat({int} < {float:?}, {int} = {float:?}, {int} > {float:?})");
        prop_assert_eq!(outcome(&sql), format!("'{}{}{}'", order.is_lt(), order.is_eq(), order.is_gt()));
    }
}

fn fragments() -> Vec<&'static str> {
    "i f s p ts ok gap top NULL true 0 1 -1 2.5 1e308 'a' '' '%' 'hour' ( ( ) ) [ ] , , . + - * / % || = < :: -> ->> \
     AND OR NOT IS IN BETWEEN LIKE ESCAPE CASE WHEN THEN ELSE END DISTINCT FROM FOR AS int json timestamp INTERVAL \
     CAST( trim( substr( position( extract( max( coalesce( round( if( FILTER WHERE BOTH \" ` ' é"
        .split(' ')
        .collect()
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn any_text_gives_a_result_or_a_printable_error(
        sql in prop_oneof![
            1 => prop::collection::vec(any::<char>(), 0..20).prop_map(String::from_iter),
            5 => prop::collection::vec(select(fragments()), 1..8).prop_map(|words| words.join(" ")),
        ],
    ) {
        let result = outcome(&sql);
        prop_assert!(!result.starts_with("invalid") || !result.contains(char::is_control), "{:?}", result);
        if let Ok(aggregate) = AggregateExpr::compile(&sql, &record().0, &["max"]) {
            prop_assert!(!aggregate.calls.is_empty());
        }
    }
}

#[test]
fn every_function_takes_or_refuses_any_arguments() {
    let (schema, columns) = record();
    let functions = "coalesce nullif if greatest hash to_json json_typeof json_array_length abs sign floor round \
        trunc mod sqrt pow log length trim substr left right replace concat concat_ws split_part position lpad \
        repeat date_part hour date_trunc to_timestamp to_timestamp_millis epoch epoch_ms strftime interval";
    let values = ["NULL", "top", "-9223372036854775808", "-1e308", "'day'", "ts", "p.n"];
    for function in functions.split(' ') {
        let pairs = values.iter().flat_map(|first| values.map(|second| format!("{first}, {second}")));
        let lists = pairs.flat_map(|pair| [format!("{pair}, p.big"), pair]).chain(values.map(String::from));
        let mut accepted = 0;
        for sql in lists.map(|list| format!("{function}({list})")) {
            let Ok(expr) = Expr::compile(&sql, &schema) else { continue };
            let column = expr.evaluate(&columns, 3, &mut Failures::default());
            assert_eq!((column.kind(), column.len()), (expr.kind(), 3), "{sql}");
            accepted += 1;
        }
        assert!(accepted > 0 || function == "interval", "{function}");
    }
}
