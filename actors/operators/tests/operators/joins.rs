//! Joins, against nested loops.

use proptest::prelude::*;

use crate::harness::{Instance, define, instant};
use crate::streams::{JOINED_FIELDS, Record, config, in_steps, or_empty, records, schedule};

/// The rows of a join whose output is `k|i|x|s`.
fn nested_loops(records: &[&Record], kind: &str, pairs_up: impl Fn(&Record, &Record) -> bool) -> Vec<String> {
    let (rights, lefts): (Vec<&Record>, Vec<&Record>) = records.iter().partition(|record| record.is_right());
    let matches =
        |left: &Record, right: &Record| left.key.is_some() && left.key == right.key && pairs_up(left, right);
    let row = |left: Option<&Record>, right: Option<&Record>| {
        let (key, float) =
            (left.or(right).and_then(|it| it.key), left.and_then(|it| it.float).map(|x| format!("{x:?}")));
        let (int, text) = (left.and_then(|it| it.int), right.and_then(|it| it.text));
        [or_empty(key), or_empty(int), or_empty(float), or_empty(text)].join("|")
    };
    let mut rows = Vec::new();
    for left in &lefts {
        let before = rows.len();
        rows.extend(
            rights.iter().filter(|right| matches(left, right)).map(|right| row(Some(left), Some(right))),
        );
        rows.extend(
            (rows.len() == before && ["left", "full"].contains(&kind)).then(|| row(Some(left), None)),
        );
    }
    let alone = rights.iter().filter(|right| !lefts.iter().any(|left| matches(left, right)));
    rows.extend(alone.filter(|_| ["right", "full"].contains(&kind)).map(|right| row(None, Some(right))));
    sorted(rows)
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn by_interval(records in records(80, 9, 6, false), steps in schedule(), before in 0..4_i64, after in 0..8_i64) {
        let punctual = Vec::from_iter(records.iter().filter(|record| record.time >= record.mark));
        for kind in ["inner", "left", "right", "full"] {
            let settings = format!("key = 'k'\nkind = '{kind}'\nwithin = {{ before = '{before}s', after = '{after}s' }}\non = 'i < CAST(s AS int)'");
            let join = in_steps(Instance::new("join", &settings, JOINED_FIELDS), &records, &steps);
            let expected = nested_loops(&punctual, kind, |left, right| {
                (-before..=after).contains(&(right.time - left.time)) && left.int.zip(right.text).is_some_and(|(i, s)| i < s.into())
            });
            prop_assert_eq!(sorted(join.rows()), expected);
            prop_assert_eq!(join.output.late as usize, records.len() - punctual.len());
        }
    }

    #[test]
    fn by_window(records in records(80, 9, 3, false), steps in schedule(), size in 1..9_i64) {
        let window = |record: &Record| record.time.div_euclid(size);
        let punctual = Vec::from_iter(records.iter().filter(|record| (window(record) + 1) * size > record.mark));
        for kind in ["inner", "left", "right", "full"] {
            let settings = format!("key = 'k'\nkind = '{kind}'\nsize = '{size}s'");
            let join = in_steps(Instance::new("join", &settings, JOINED_FIELDS), &records, &steps);
            let unbounded = join.rows().into_iter().map(|row| {
                let cells = Vec::from_iter(row.split('|'));
                [&cells[..1], &cells[3..]].concat().join("|")
            });
            prop_assert_eq!(sorted(unbounded.collect()), nested_loops(&punctual, kind, |left, right| window(left) == window(right)));
        }
    }
}

#[test]
fn a_pair_leaves_at_once_and_a_lone_record_when_no_partner_can_come() {
    let join = Instance::new("join", "key = 'k'\nkind = 'left'\nwithin = '5s'", "k:int v:int / k:int v:int");
    let mut join = join.feed(&["1|1|10|false|", "2|2|20|false|", "3|1||true|30"]);
    assert_eq!(join.json(), [r#"{"k":1,"a_v":10,"b_v":30}"#]);
    join.advance(instant("7"));
    assert_eq!(join.rows().len(), 1);
    join.advance(instant("7") + 1);
    assert_eq!(join.rows(), ["1|10|30", "2|20|"]);
    assert_eq!(Vec::from_iter(join.sidecars().iter().map(|it| it.0)), ["3", "7"].map(instant));
}

#[test]
fn names_that_clash_get_their_input_before_them() {
    let names = |settings, fields| {
        define("join", settings, fields).map(|join| Vec::from_iter(join.schema.names()).join(" "))
    };
    let windowed = "window_start:timestamp n:int / window_start:timestamp window_end:timestamp *:json";
    assert_eq!(
        names("size = '1h'", windowed).unwrap(),
        "window_start window_end a_window_start n b_window_start b_window_end"
    );
    assert_eq!(
        names("size = '1h'\nkey = 'window_start'", windowed).unwrap(),
        "window_start window_end n b_window_end"
    );
    for (settings, fields, words) in [
        ("size = '1h'", "v:int a_v:int / v:int", "two fields would be named `a_v`"),
        ("size = '1h'\nkey = 'k'", "k:int / v:int", "`b` has no field `k`"),
        ("size = '1h'\nkey = 'k'", "k:int / k:text", "`k` is int in `a`, but text in `b`"),
        ("size = '1h'\nkey = 'k'", "k:json / k:text", "`k` is json in `a`, but text in `b`"),
        ("key = 'k'", "k:int / k:float", "add one of `size`, `within`"),
        ("within = { later = '1s' }", "k:int / v:int", "unknown key"),
        ("within = '1s'\nkind = 'outer'", "k:int / v:int", "unknown value"),
    ] {
        let error = names(settings, fields).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_key_holds_only_so_much_and_a_record_has_only_so_many_pairs() {
    let lefts = vec![format!("1|{}|false|", "x".repeat(1 << 20)); 33];
    let join = Instance::new("join", "size = '10s'", "v:text / w:int").feed(&lefts[..9]).feed(&["1||true|1"]);
    assert!(
        join.rows().is_empty() && join.reasons()[0].contains("its 9 pairs would pass the limit of 8 MiB")
    );
    let mut join = join.feed(&lefts[9..]);
    assert!(join.reasons().len() == 2 && join.reasons()[1].contains("its key holds the limit of 32 MiB"));
    join.advance(instant("10"));
    assert_eq!(join.feed(&["11|x|false|", "11||true|1"]).rows(), ["10|20|x|1"]);
}
