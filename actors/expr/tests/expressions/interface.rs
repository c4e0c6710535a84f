//! What other crates rely on, beyond the language.

use garua_expr::{Expr, Failures};
use garua_record::{Column, Field, FieldType, Schema, Value};

use crate::table::{record, shown};

fn ints(values: &[i64]) -> Column {
    Column::from_values(FieldType::Int, values.iter().copied().map(Value::Int))
}

fn all_shown(column: &Column) -> Vec<String> {
    (0..column.len()).map(|row| shown(column.value(row))).collect()
}

#[test]
fn a_row_fails_alone_and_keeps_its_first_reason() {
    let schema = Schema::new([Field::new("a", FieldType::Int)]);
    let mut failures = Failures::default();
    failures.add(3, "earlier");
    let expr = Expr::compile("coalesce(6 / a, 0)", &schema).unwrap();
    let column = expr.evaluate(&[ints(&[1, 0, 2, 0])], 4, &mut failures);
    assert_eq!(all_shown(&column), ["6", "null", "3", "null"]);
    assert_eq!(Vec::from_iter(failures.iter()), [(1, "division by zero in `6 / a`"), (3, "earlier")]);
    assert_eq!(failures.survivors(5), [0, 2, 4]);
}

#[test]
fn fields_may_be_named_like_keywords() {
    let names = "timestamp value user key count date time end start interval position label temp left order \
        group current window select from case in filter distinct text extract trim both like current_timestamp";
    for name in names.split(' ') {
        let schema = Schema::new([Field::new(name, FieldType::Int), Field::new("p", FieldType::Json)]);
        let object = format!(r#"{{"{name}":2}}"#);
        let columns = [ints(&[2]), Column::from_values(FieldType::Json, [Value::Json(&object)])];
        for form in [
            "@ = 2",
            "2 = @",
            "@ + 1 = 1 + @ AND (@) * @ = 4",
            "@ IN (1, @) AND @ NOT IN (3) AND @ BETWEEN @ AND @",
            "@ IS NOT NULL AND NOT @ IS DISTINCT FROM @",
            "CASE WHEN @ > 1 THEN @ ELSE @ END = 2",
            "greatest(@, @) = abs(@) AND CAST(@ AS text) = trim(@::text)",
            "p.@ = @",
        ] {
            let sql = form.replace('@', name);
            let expr = Expr::compile(&sql, &schema).unwrap_or_else(|error| panic!("{sql}: {error}"));
            assert_eq!(
                expr.evaluate(&columns, 1, &mut Failures::default()).value(0),
                Value::Bool(true),
                "{sql}"
            );
        }
    }
}

#[test]
fn an_unknown_field_is_named_by_its_top_level() {
    let schema = record().0.opened();
    let unknown = |sql| Expr::compile(sql, &schema).unwrap_err().unknown_field;
    assert_eq!(unknown("i + body.a[0]").as_deref(), Some("body"));
    assert_eq!(unknown("\"a.b\"").as_deref(), Some("a.b"));
    assert_eq!(unknown("\"OK\"").as_deref(), Some("OK"));
    assert_eq!(unknown("nothing(i)"), None);
}

#[test]
fn only_implicit_conversions_are_coerced() {
    let (schema, _) = record();
    let coerces =
        |sql, kind| Expr::compile(sql, &schema).unwrap().coerce(kind).is_ok_and(|expr| expr.kind() == kind);
    for kind in FieldType::ALL {
        assert!(coerces("p", kind) && coerces("NULL", kind));
        assert_eq!(coerces("i", kind), matches!(kind, FieldType::Int | FieldType::Float));
        assert_eq!(coerces("'2024-01-01'", kind), kind == FieldType::Text);
    }
}

#[test]
fn every_field_casts_to_json_and_to_text() {
    let (schema, columns) = record();
    let cast = |index, kind| {
        let mut failures = Failures::default();
        let column = Expr::field(&schema, index).cast(kind).unwrap().evaluate(&columns, 3, &mut failures);
        assert!(failures.is_empty() && column.kind() == kind);
        shown(column.value(0))
    };
    for (index, column) in columns.iter().enumerate() {
        for kind in [FieldType::Json, FieldType::Text] {
            assert_eq!(cast(index, kind) == "null", column.value(0) == Value::Null);
        }
    }
    assert_eq!(cast(schema.index_of("s").unwrap(), FieldType::Json), r#"json "Héllo""#);
}

#[test]
fn an_expression_describes_itself() {
    fn shareable<T: Clone + Send + Sync>(expr: T) -> T {
        expr
    }
    let (schema, _) = record();
    let compile = |sql| shareable(Expr::compile(sql, &schema).unwrap());
    assert_eq!([compile("(zero)").as_field(), compile("zero + 0").as_field()], [Some(1), None]);
    assert!(compile("hour(now()) > 1").reads_clock() && !compile("hour(ts) > 1").reads_clock());
    assert_eq!(compile("NULL").kind(), FieldType::Text);
    assert!(compile("1 / 0").evaluate(&[], 0, &mut Failures::default()).is_empty());
}

#[test]
fn widening_fails_an_int_that_a_float_would_round() {
    let schema = Schema::new([Field::new("id", FieldType::Int)]);
    let widened = Expr::field(&schema, 0).widen(FieldType::Float).unwrap();
    let mut failures = Failures::default();
    let column =
        widened.evaluate(&[ints(&[3, (1 << 53) + 1, 1 << 60, i64::MAX, i64::MIN])], 5, &mut failures);
    assert_eq!(failures.survivors(5), [0, 2, 4]);
    assert_eq!(column.value(0), Value::Float(3.0));
    assert!(failures.iter().next().unwrap().1.contains("round 9007199254740993 in `id`"));
}
