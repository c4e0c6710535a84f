//! Large expressions and large results.

use garua_expr::limits::{MAX_DEPTH, MAX_EXPRESSION_BYTES, MAX_NESTING, MAX_OPERATORS};
use garua_expr::{Expr, Failures};
use garua_record::limits::{MAX_COLUMN_BYTES, MAX_RECORD_BYTES};
use garua_record::{Schema, Value};

use crate::table::outcome;

fn on_small_stack(work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
}

/// What comes before an operand, the operand, and what comes after it.
const SHAPES: [[&str; 3]; 20] = [
    ["", "i", "+1"],
    ["", "i", "::text"],
    ["", "ok", " IS TRUE"],
    ["", "ok", " NOT BETWEEN ok AND p.ok"],
    ["", "ok", " NOT IN (maybe, p.ok)"],
    ["", "p", ".a"],
    ["", "p", "[0]"],
    ["", "p", "->'a'"],
    ["(", "i", ")"],
    ["(", "i", "+1+1+1+1+1+1+1+1)"],
    ["ok OR ok AND 1 = 1 + 1 * if(", "ok", ", 1)"],
    ["- ", "i", ""],
    ["NOT ", "ok", ""],
    ["abs(", "i", ")"],
    ["nullif(", "i", ", 1)"],
    ["p[", "0", "]"],
    ["ok IN (", "ok", ")"],
    ["ok IN ((", "ok", "))"],
    ["CAST(", "i", " AS json)"],
    ["CASE ", "i", " WHEN 1 THEN 1 WHEN 2 THEN 2 END"],
];

#[test]
fn any_depth_runs_or_is_refused_on_a_small_stack() {
    on_small_stack(|| {
        for [before, operand, after] in SHAPES {
            let near = |limit: usize| [limit / 2 - 1, limit - 2, limit - 1];
            for times in [
                [1, 3, MAX_OPERATORS + 1],
                near(MAX_NESTING),
                near(MAX_DEPTH),
                [MAX_DEPTH + 1, MAX_OPERATORS / 3, MAX_OPERATORS],
            ]
            .concat()
            {
                let result = outcome(&[&before.repeat(times), operand, &after.repeat(times)].concat());
                let is_refused = result.starts_with("invalid");
                assert!(
                    !is_refused || result.contains("the limit of"),
                    "{before}{after} x {times}: {result}"
                );
                assert!(if is_refused { times > 3 } else { times <= MAX_DEPTH }, "{before}{after} x {times}");
                // Left open, it is no expression, and finding that out must not take exponential time.
                assert!(before.is_empty() || outcome(&before.repeat(times)).starts_with("invalid"));
            }
        }
        assert!(outcome(&format!("i::int{}", "[]".repeat(MAX_OPERATORS - 1))).starts_with("invalid"));
    });
}

#[test]
fn long_lists_and_chains_are_not_deep() {
    on_small_stack(|| {
        let list: Vec<String> = (-5000..5000).map(|number| (number * 7).to_string()).collect();
        assert_eq!(outcome(&format!("i IN ({})", list.join(","))), "true");
        assert_eq!(outcome(&format!("{}i = 7", "i = 0 OR ".repeat(400))), "true");
        assert_eq!(outcome(&format!("CASE i {} ELSE 2 END", "WHEN 0 THEN 1 ".repeat(2000))), "2");
        assert!(outcome(&format!("concat({}s)", "s,".repeat(100))).contains("more arguments than the limit"));
        assert!(outcome(&"1".repeat(MAX_EXPRESSION_BYTES + 1)).contains("bytes, more than the limit"));
    });
}

#[test]
fn rows_beyond_a_full_column_fail() {
    let fitting = MAX_COLUMN_BYTES / MAX_RECORD_BYTES;
    let expr = Expr::compile(&format!("repeat('a', {MAX_RECORD_BYTES})"), &Schema::default()).unwrap();
    let mut failures = Failures::default();
    let column = expr.evaluate(&[], fitting + 2, &mut failures);
    assert!(failures.is_batch_too_large());
    assert_eq!(failures.survivors(fitting + 2), Vec::from_iter(0..fitting as u32));
    assert!(column.value(fitting - 1) != Value::Null && column.value(fitting) == Value::Null);
}
