//! Expressions over aggregates.

use garua_expr::{AggregateExpr, ExprError, Failures};
use garua_record::{Column, FieldType, Value};

use crate::table::record;

fn compile(sql: &str) -> Result<AggregateExpr, ExprError> {
    AggregateExpr::compile(sql, &record().0, &["count", "min", "max", "avg", "last"])
}

#[test]
fn a_call_has_arguments_and_a_filter() {
    let all = compile("COUNT(*)").unwrap();
    assert_eq!((all.calls[0].function.as_str(), all.calls[0].arguments.len()), ("count", 0));
    assert_eq!(all.outer(&[FieldType::Int]).unwrap().as_field(), Some(0));

    let call = &compile("count(DISTINCT zero) FILTER (WHERE p.ok)").unwrap().calls[0];
    assert!(call.distinct);
    assert_eq!(call.arguments[0].as_field(), Some(1));
    assert_eq!(call.filter.as_ref().unwrap().kind(), FieldType::Bool);
}

#[test]
fn the_outer_expression_reads_the_results_in_order() {
    let spread = compile("round(max(f) - min(f + 1), 1)").unwrap();
    assert_eq!(Vec::from_iter(spread.calls.iter().map(|call| &call.function)), ["max", "min"]);
    let results = [9.27, 2.0].map(|value| Column::from_values(FieldType::Float, [Value::Float(value)]));
    let outer = spread.outer(&[FieldType::Float; 2]).unwrap();
    assert_eq!(outer.evaluate(&results, 1, &mut Failures::default()).value(0), Value::Float(7.3));
    assert_eq!(spread.outer(&[FieldType::Timestamp; 2]).unwrap().kind(), FieldType::Float);
    assert!(spread.outer(&[FieldType::Text; 2]).unwrap_err().message.contains("`max(f)` is text"));
    assert!(spread.outer(&[FieldType::Float]).is_err());
}

#[test]
fn mistakes_have_a_fix() {
    for (sql, part) in [
        ("1 + 1", "has no aggregate function; use one of count, min"),
        ("f", "outside any aggregate function; put it inside one, as in `last(f)`"),
        ("max(f) - f", "outside any aggregate function"),
        ("max(avg(f))", "`avg(f)` lies inside another"),
        ("max(f) FILTER (WHERE count(*) > 1)", "lies inside another"),
        ("max(f) FILTER (WHERE i)", "where bool is needed"),
        ("agv(f)", "did you mean `avg`?"),
    ] {
        let error = compile(sql).unwrap_err();
        assert!(error.fix.is_some() && error.to_string().contains(part), "{sql}: {error}");
    }
    assert_eq!(compile("max(nope)").unwrap_err().unknown_field.as_deref(), Some("nope"));
}
