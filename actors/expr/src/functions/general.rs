//! Functions on values of any type, and on json.

use std::cmp::Ordering;

use garua_record::FieldType::{Int, Json, Text};
use garua_record::Value;
use garua_record::suggest::quote;
use xxhash_rust::xxh3::xxh3_64;

use super::Body::{Custom, Rows};
use super::{Built, Call, Function, function};
use crate::json;
use crate::kernels::compare::{self, Comparison};
use crate::kernels::{cast, logic};
use crate::limits::MAX_ARGUMENTS;
use crate::node::{Node, Op};
use crate::rows::{Arguments, Nulls, Outcome};

pub(super) const FUNCTIONS: &[Function] = &[
    function("coalesce ifnull", "value, ...", 1..=MAX_ARGUMENTS, Custom(coalesce)),
    function("nullif", "value, other", 2..=2, Custom(null_if)),
    function("if", "condition, then[, otherwise]", 2..=3, Custom(choose)),
    function("greatest", "value, ...", 1..=MAX_ARGUMENTS, Custom(|call| extreme(call, Ordering::Greater))),
    function("least", "value, ...", 1..=MAX_ARGUMENTS, Custom(|call| extreme(call, Ordering::Less))),
    function("hash", "value", 1..=1, Custom(hash)),
    function("to_json", "value", 1..=1, Custom(|mut call| Ok(cast::to_json(call.arguments.remove(0))))),
    function(
        "json_typeof",
        "json",
        1..=1,
        Rows(&[Json], Text, |row, _| Ok(Value::Text(json::type_of(row.text(0))))),
    ),
    function("json_array_length", "json", 1..=1, Rows(&[Json], Int, array_length)),
];

fn coalesce(call: Call) -> Built {
    let (values, kind) = cast::unify(call.arguments, &call.label)?;
    Ok(Node::new(Op::Coalesce, values, kind, &call.label))
}

fn null_if(mut call: Call) -> Built {
    let (value, other) = (call.arguments.remove(0), call.arguments.remove(0));
    value.shared(|value| {
        let is_equal = compare::compare(value.clone(), Comparison::Equal, other)?;
        logic::case(vec![is_equal], vec![Node::null(), value.clone()], &call.label)
    })
}

fn choose(mut call: Call) -> Built {
    let mut results = call.arguments.split_off(1);
    results.resize_with(2, Node::null);
    logic::case(call.arguments, results, &call.label)
}

/// Nulls are ignored, as in PostgreSQL.
fn extreme(call: Call, winning: Ordering) -> Built {
    let (values, kind) = cast::unify(call.arguments, &call.label)?;
    Ok(Node::kernel(values, kind, &call.label, move |columns, rows| {
        rows.map(columns, kind, Nulls::Pass, &|row, _| {
            row.0.iter().filter(|value| **value != Value::Null).try_fold(Value::Null, |best, &value| {
                let wins = best == Value::Null || compare::order(value, best)? == Some(winning);
                Ok(if wins { value } else { best })
            })
        })
    }))
}

/// Hashes the value's text, so that a field gives the same hash whether it is declared or json.
fn hash(mut call: Call) -> Built {
    call.arguments = call.arguments.into_iter().map(cast::to_text).collect();
    call.rows(&[Text], Int, |row, _| Ok(Value::Int((xxh3_64(row.text(0).as_bytes()) >> 1) as i64)))
}

fn array_length<'a>(row: Arguments<'a>, _: &'a mut String) -> Outcome<'a> {
    match json::type_of(row.text(0)) {
        "array" => Ok(Value::Int(json::elements(row.text(0)).count() as i64)),
        _ => Err(format!("{} is not a JSON array", quote(row.text(0)))),
    }
}
