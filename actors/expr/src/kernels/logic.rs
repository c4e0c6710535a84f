//! Three-valued logic, and the forms that choose among values.

use arrow_array::{Array, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use garua_record::{Column, FieldType, Value};

use super::cast;
use crate::ExprError;
use crate::node::{Node, Op, joined};

/// The rows that are true and those that are false. A null is in neither.
pub(crate) struct Truth {
    pub yes: BooleanBuffer,
    pub no: BooleanBuffer,
}

impl Truth {
    pub(crate) fn of(column: &Column, count: usize) -> Self {
        match column {
            Column::Bool(array) if array.len() == count => match (array.values(), array.nulls()) {
                (values, None) => Self { yes: values.clone(), no: !values },
                (values, Some(nulls)) => Self { yes: values & nulls.inner(), no: &!values & nulls.inner() },
            },
            constant => {
                let is = |value| filled(constant.value(0) == Value::Bool(value), count);
                Self { yes: is(true), no: is(false) }
            }
        }
    }

    pub(crate) fn negated_if(self, negated: bool) -> Self {
        if negated { Self { yes: self.no, no: self.yes } } else { self }
    }

    pub(crate) fn into_column(self) -> Column {
        let nulls = NullBuffer::new(&self.yes | &self.no);
        bools(self.yes, Some(nulls).filter(|nulls| nulls.null_count() > 0))
    }
}

pub(crate) fn bools(values: BooleanBuffer, nulls: Option<NullBuffer>) -> Column {
    Column::Bool(BooleanArray::new(values, nulls))
}

fn filled(value: bool, count: usize) -> BooleanBuffer {
    if value { BooleanBuffer::new_set(count) } else { BooleanBuffer::new_unset(count) }
}

/// The rows that are not null.
pub(crate) fn present(column: &Column, count: usize) -> BooleanBuffer {
    match column.array().nulls() {
        Some(nulls) if nulls.len() == count => nulls.inner().clone(),
        nulls => filled(nulls.is_none_or(|nulls| nulls.null_count() == 0), count),
    }
}

fn condition(node: Node) -> Result<Node, ExprError> {
    cast::coerce(node, FieldType::Bool)
}

pub(crate) fn not(operand: Node) -> Result<Node, ExprError> {
    let label = format!("NOT {}", operand.label);
    Ok(Node::kernel(vec![condition(operand)?], FieldType::Bool, &label, |columns, rows| {
        Truth::of(&columns[0], rows.count).negated_if(true).into_column()
    }))
}

pub(crate) fn not_if(negated: bool, operand: Node) -> Result<Node, ExprError> {
    if negated { not(operand) } else { Ok(operand) }
}

/// [`Op::And`] or [`Op::Or`].
pub(crate) fn connective(op: Op, operands: Vec<Node>) -> Result<Node, ExprError> {
    let label = joined(&operands, if matches!(op, Op::And) { " AND " } else { " OR " });
    let operands = operands.into_iter().map(condition).collect::<Result<_, _>>()?;
    Ok(Node::new(op, operands, FieldType::Bool, &label))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Test {
    Null,
    True,
    False,
}

/// `IS [NOT] NULL`, `TRUE` or `FALSE`, which is never null.
pub(crate) fn test(operand: Node, test: Test, negated: bool) -> Result<Node, ExprError> {
    let word = format!("{test:?}").to_uppercase();
    let label = format!("{} IS {}{word}", operand.label, if negated { "NOT " } else { "" });
    let operand = if test == Test::Null { operand } else { condition(operand)? };
    Ok(Node::kernel(vec![operand], FieldType::Bool, &label, move |columns, rows| {
        let passes = match test {
            Test::Null => !&present(&columns[0], rows.count),
            Test::True => Truth::of(&columns[0], rows.count).yes,
            Test::False => Truth::of(&columns[0], rows.count).no,
        };
        bools(if negated { !&passes } else { passes }, None)
    }))
}

/// `results` has one more than `conditions`: the result of the rows that meet none.
pub(crate) fn case(conditions: Vec<Node>, results: Vec<Node>, label: &str) -> Result<Node, ExprError> {
    let (results, kind) = cast::unify(results, label)?;
    let mut conditions = conditions.into_iter();
    let mut operands = Vec::new();
    for result in results {
        operands.extend(conditions.next().map(condition).transpose()?);
        operands.push(result);
    }
    Ok(Node::new(Op::Case, operands, kind, label))
}
