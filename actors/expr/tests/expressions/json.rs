//! Paths into json values, and their conversion row by row.

use crate::table::check;

#[test]
fn paths() {
    check(
        r#"
        p.a.b.c => json 1
        p.a => json {"b": {"c": 1}}
        p['a b'] + p."a b" => json 4
        p.items[0] => json 10
        p.items[1][1] => json "],"
        p.items[-1].x => json "}"
        p.items[zero] => json 10
        p[p.key] => json 7
        p->'a'->'b'->>'c' => '1'
        p->'items'->-1->>'x' => '}'
        p->>'name' => 'Ann "A"é'
        p->>'a' => '{"b": {"c": 1}}'
        p->>'n'::int + p->'n' * 2 => json 21
        (p.a).b['c'] => json 1
        p.twice => json 2
        p.shadow.x => json 5
        p.none IS NULL AND p.missing.deeper IS NULL AND p.items[3] IS NULL AND p.items[-4] IS NULL => true
        p.n.x IS NULL AND p[0] IS NULL AND p.items.x IS NULL AND p.empty[0] IS NULL => true
        json_array_length(p.items) * 10 + json_array_length(p.empty) => 30
        json_array_length(p.a) => fails: is not a JSON array
        concat_ws(' ', json_typeof(p), json_typeof(p.num), json_typeof(p.ok)) => 'object string boolean'
        "#,
    );
}

#[test]
fn values_become_what_their_context_needs() {
    check(
        r#"
        p.temp > 20 AND p.n = 7.0 AND p.num < 100 AND p.ok => true
        p.n + 1 => json 8
        p.temp + 1 => json 22.5
        p.num * 2 => json 84
        p.n / 2 => 3.5
        p.n * 1.5 => 10.5
        -p.n => json -7
        abs(p.n - 10) => json 3
        round(p.temp) => 22.0
        lower(p.name) => 'ann "a"é'
        p.key = 'n' AND p.n LIKE '7' AND p.ok = true => true
        '#' || p.n || p.key => '#7n'
        left(s, p.a.b.c) => 'H'
        p.n IN (1, 7) AND p.key IN ('n') AND p.num IN (42) AND p.n IN ('x', 7) => true
        p.at < ts AND hour(p.at) = 0 => true
        p.at + INTERVAL '1h' => 2024-03-31T01:30:00Z
        ts - p.at => 3645.25
        coalesce(p.missing, p.temp, 0) => json 21.5
        coalesce(p.missing, 'none') => json "none"
        greatest(p.temp, 3, p.num) => json "42"
        p.temp::int + p.ok::int => 23
        hash(p.n) = hash(7) AND hash(p.key) = hash('n') => true
        p.name > 1 => fails: is not a number in `p.name > 1`
        p.a + 1 => fails: is not a number
        p.n % 0 => fails: division by zero
        lower(p.items) => fails: is a JSON array, where text is needed in `p.items`
        left(s, p.temp) => fails: is not a whole number
        NOT p.name => fails: neither true nor false
        "#,
    );
}

#[test]
fn big_integers_stay_exact() {
    check(
        r"
        p.big = big AND p.big > 9007199254740992 AND p.big > 9007199254740992.0 => true
        p.big IN (9007199254740992) => false
        p.big::int => 9007199254740993
        p.big + 2 => json 9007199254740995
        JSON '9007199254740993.0' = big => true
        p.huge::int => fails: 64-bit
        p.huge + 1 => fails: 64-bit
        p.big * p.big => fails: 64-bit
        ",
    );
}

#[test]
fn json_against_json() {
    check(
        r#"
        p.temp > p.n AND p.num > p.n AND p.key > p.name => true
        p.n = JSON '7.0' AND p.num = JSON '42' AND p.key = JSON '"\u006e"' => true
        p.n = p.name OR p.a = p.n OR p.ok = p.a.b.c => false
        JSON '{"a": [1, 2], "b": null}' = JSON '{"b":null,"a":[1.0,2]}' => true
        p.a <> p.a.b => true
        p.n = p.none => null
        p.a < p.n => fails: have no order
        "#,
    );
}

#[test]
fn text_to_json() {
    check(
        r#"
        (' {"a": [5]} '::json).a[0] => json 5
        'null'::json IS NULL => true
        to_json(s || '"') => json "Héllo\""
        s::json => fails: is not JSON
        (repeat('[', 65) || repeat(']', 65))::json => fails: limit of 64
        JSON '"\ud800"'::text => fails: is not Unicode
        "#,
    );
}
