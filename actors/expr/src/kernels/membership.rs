//! `IN` lists. Constants of one sort are searched as a set, and any other list is a chain of `=`.

use std::collections::HashSet;

use arrow_array::Array;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use garua_record::FieldType::{self, Bool, Float, Int, Json, Text, Timestamp};
use garua_record::{Column, Value};

use super::cast;
use super::compare::{self, Comparison};
use super::logic::{self, bools};
use crate::ExprError;
use crate::node::{Node, Op, joined};
use crate::rows::{Nulls, Rows};

pub(crate) fn is_in(subject: Node, list: Vec<Node>) -> Result<Node, ExprError> {
    let label = format!("{} IN ({})", subject.label, joined(&list, ", "));
    let all_are = |kinds: &[FieldType]| {
        list.iter().all(|item| item.is_null() || (item.constant().is_some() && kinds.contains(&item.kind)))
    };
    let (subject, list) = match subject.kind {
        _ if list.iter().all(Node::is_null) => return any_equal(subject, list),
        Int | Float | Json if all_are(&[Int, Float]) => (subject, list),
        Text | Json if all_are(&[Text]) => (cast::coerce(subject, Text)?, list),
        Timestamp if all_are(&[Text, Timestamp]) => {
            (subject, list.into_iter().map(|item| cast::fit(item, Timestamp)).collect::<Result<_, _>>()?)
        }
        _ => return any_equal(subject, list),
    };
    let set = Set::of(list.iter().filter_map(Node::constant));
    Ok(Node::kernel(vec![subject], Bool, &label, move |columns, rows| set.search(columns, rows)))
}

fn any_equal(subject: Node, list: Vec<Node>) -> Result<Node, ExprError> {
    subject.shared(|subject| {
        let tests = list.into_iter().map(|item| compare::compare(subject.clone(), Comparison::Equal, item));
        logic::connective(Op::Or, tests.collect::<Result<_, _>>()?)
    })
}

#[derive(Default)]
struct Set {
    /// Sorted. It holds the whole floats too, so that `2.0` finds `2`.
    ints: Vec<i64>,
    /// The bits of the other floats, sorted.
    floats: Vec<u64>,
    texts: HashSet<String>,
    has_null: bool,
}

impl Set {
    fn of<'a>(values: impl Iterator<Item = Value<'a>>) -> Self {
        let mut set = Self::default();
        for value in values {
            match value {
                Value::Int(int) | Value::Timestamp(int) => set.ints.push(int),
                Value::Float(float) if compare::int_equals(float as i64, float) => {
                    set.ints.push(float as i64)
                }
                Value::Float(float) => set.floats.push(float.to_bits()),
                Value::Text(text) => set.texts.extend([text.to_owned()]),
                _ => set.has_null = true,
            }
        }
        set.ints.sort_unstable();
        set.floats.sort_unstable();
        set
    }

    fn has_int(&self, int: i64) -> bool {
        self.ints.binary_search(&int).is_ok()
    }

    fn has_float(&self, float: f64) -> bool {
        match compare::int_equals(float as i64, float) {
            true => self.has_int(float as i64),
            false => self.floats.binary_search(&float.to_bits()).is_ok(),
        }
    }

    /// With a null in the list, a value that is not found gives null.
    fn search(&self, operands: &[Column], rows: &mut Rows<'_>) -> Column {
        let found = match &operands[0] {
            Column::Int(ints) | Column::Timestamp(ints) => {
                BooleanBuffer::collect_bool(ints.len(), |row| self.has_int(ints.value(row)))
            }
            Column::Float(floats) => {
                BooleanBuffer::collect_bool(floats.len(), |row| self.has_float(floats.value(row)))
            }
            Column::Text(texts) => {
                BooleanBuffer::collect_bool(texts.len(), |row| self.texts.contains(texts.value(row)))
            }
            Column::Json(_) | Column::Bool(_) | Column::Image(_) => return self.search_json(operands, rows),
        };
        let known = self.has_null.then(|| NullBuffer::new(found.clone()));
        bools(found, NullBuffer::union(rows.validity(operands).as_ref(), known.as_ref()))
    }

    fn search_json(&self, operands: &[Column], rows: &mut Rows<'_>) -> Column {
        rows.map(operands, Bool, Nulls::Spread, &|row, _| {
            let found = match compare::exact_number(row.text(0))? {
                Value::Int(int) => self.has_int(int),
                Value::Float(float) => self.has_float(float),
                _ => return Ok(Value::Null),
            };
            Ok(if found || !self.has_null { Value::Bool(found) } else { Value::Null })
        })
    }
}
