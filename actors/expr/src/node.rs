//! The typed tree of a checked expression.

use std::sync::Arc;

use garua_record::suggest::printable;
use garua_record::{Column, FieldType, Value};

use crate::rows::{Arguments, Nulls, Outcome, Rows};
use crate::{Failures, evaluate};

const MAX_LABEL_CHARS: usize = 80;

/// A longer constant is computed with each batch, so that a short plan cannot hold much memory.
const MAX_FOLDED_BYTES: usize = 4096;

/// Computes a column from its operands. An operand of length one is a constant that stands for every row.
type Kernel = dyn Fn(&[Column], &mut Rows<'_>) -> Column + Send + Sync;

#[derive(Clone)]
pub(crate) enum Op {
    Field(usize),
    Constant(Column),
    /// A bare `NULL`, which takes the type that its context needs.
    Null,
    Now,
    /// Computes its first operand once, for the second to use as [`Op::Subject`].
    With,
    Subject,
    And,
    Or,
    /// Its operands are pairs of a condition and a result, and then the result of the other rows.
    Case,
    Coalesce,
    Kernel(Arc<Kernel>),
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub operands: Vec<Node>,
    pub kind: FieldType,
    /// This part of the expression, as errors name it.
    pub label: String,
    /// Whether this float is an `INTERVAL` in seconds, and so may be added to a timestamp.
    pub is_interval: bool,
    /// Whether this call can make a long text of short operands.
    pub swells: bool,
}

impl Node {
    /// A node whose operands are all constants becomes one itself. If computing it fails it stays as it
    /// is, to fail only the rows that reach it.
    pub(crate) fn new(op: Op, operands: Vec<Node>, kind: FieldType, label: &str) -> Self {
        let node = Self { op, operands, kind, label: shortened(label), is_interval: false, swells: false };
        if node.operands.is_empty() || !node.operands.iter().all(|operand| operand.constant().is_some()) {
            return node;
        }
        let mut failures = Failures::default();
        let column = evaluate::evaluate(&node, &[], 1, &mut failures);
        match failures.is_empty() && column.size_bytes() <= MAX_FOLDED_BYTES {
            true => Self { op: Op::Constant(column), operands: Vec::new(), ..node },
            false => node,
        }
    }

    pub(crate) fn swells_anywhere(&self) -> bool {
        self.swells || self.operands.iter().any(Self::swells_anywhere)
    }

    pub(crate) fn field(index: usize, kind: FieldType, name: &str) -> Self {
        Self::new(Op::Field(index), Vec::new(), kind, name)
    }

    pub(crate) fn literal(kind: FieldType, value: Value<'_>, label: &str) -> Self {
        Self::new(Op::Constant(Column::from_values(kind, [value])), Vec::new(), kind, label)
    }

    pub(crate) fn null() -> Self {
        Self::new(Op::Null, Vec::new(), FieldType::Text, "NULL")
    }

    /// A node that works on whole columns.
    pub(crate) fn kernel(
        operands: Vec<Node>,
        kind: FieldType,
        label: &str,
        kernel: impl Fn(&[Column], &mut Rows<'_>) -> Column + Send + Sync + 'static,
    ) -> Self {
        Self::new(Op::Kernel(Arc::new(kernel)), operands, kind, label)
    }

    /// A node that works row by row, and is null where an operand is.
    pub(crate) fn each_row(
        operands: Vec<Node>,
        kind: FieldType,
        label: &str,
        function: impl for<'a> Fn(Arguments<'a>, &'a mut String) -> Outcome<'a> + Send + Sync + 'static,
    ) -> Self {
        Self::kernel(operands, kind, label, move |columns, rows| {
            rows.map(columns, kind, Nulls::Spread, &function)
        })
    }

    /// Builds a tree that uses this node several times and computes it once. Copies would take
    /// exponential time when such trees nest.
    pub(crate) fn shared<E>(self, build: impl FnOnce(&Node) -> Result<Node, E>) -> Result<Node, E> {
        if matches!(self.op, Op::Field(_) | Op::Constant(_) | Op::Null) {
            return build(&self);
        }
        let body = build(&Self::new(Op::Subject, Vec::new(), self.kind, &self.label))?;
        let (kind, label) = (body.kind, body.label.clone());
        Ok(Self::new(Op::With, vec![self, body], kind, &label))
    }

    pub(crate) fn labelled(self, label: &str) -> Self {
        Self { label: shortened(label), ..self }
    }

    pub(crate) fn constant(&self) -> Option<Value<'_>> {
        match &self.op {
            Op::Constant(column) => Some(column.value(0)),
            Op::Null => Some(Value::Null),
            _ => None,
        }
    }

    pub(crate) fn constant_text(&self) -> Option<&str> {
        match self.constant() {
            Some(Value::Text(text)) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.op, Op::Null)
    }

    pub(crate) fn reads_clock(&self) -> bool {
        matches!(self.op, Op::Now) || self.operands.iter().any(Self::reads_clock)
    }
}

/// The start of a user's text, fit for a message.
pub(crate) fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_LABEL_CHARS) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

/// The labels of `nodes`, with `separator` between them.
pub(crate) fn joined(nodes: &[Node], separator: &str) -> String {
    let labels: Vec<&str> = nodes.iter().take(MAX_LABEL_CHARS).map(|node| node.label.as_str()).collect();
    labels.join(separator)
}
