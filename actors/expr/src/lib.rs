//! SQL expressions, checked once and run on whole columns.
//!
//! `syntax` parses the text, `check` turns it into a typed tree of `node`s, and `evaluate` walks that tree
//! once a batch, calling `kernels` and `functions`. A row that cannot be computed fails alone:
//!
//! ```
//! use garua_expr::{Expr, Failures};
//! use garua_record::{Column, Field, FieldType, Schema, Value};
//!
//! let schema = Schema::new([Field::new("n", FieldType::Int)]);
//! let column = Column::from_values(FieldType::Int, [Value::Int(4), Value::Int(0)]);
//! let mut failures = Failures::default();
//! let result = Expr::compile("100 / n", &schema)?.evaluate(&[column], 2, &mut failures);
//! assert_eq!([result.value(0), result.value(1)], [Value::Int(25), Value::Null]);
//! assert_eq!(Vec::from_iter(failures.iter()), [(1, "division by zero in `100 / n`")]);
//! # Ok::<(), garua_expr::ExprError>(())
//! ```

mod aggregate;
mod check;
mod error;
mod evaluate;
mod failures;
mod functions;
mod json;
mod kernels;
pub mod limits;
mod node;
mod rows;
mod syntax;

use std::fmt;
use std::sync::Arc;

use garua_record::{Column, FieldType, Schema, Value};

pub use aggregate::{AggregateCall, AggregateExpr};
pub use error::ExprError;
pub use failures::Failures;
pub use kernels::compare::exact_number as json_number;

use check::Checker;
use kernels::cast::{self, Conversion};
use node::{Node, Op};

/// An expression that has been parsed and type-checked against a schema. Cloning shares it.
#[derive(Clone)]
pub struct Expr {
    root: Arc<Node>,
}

impl Expr {
    pub fn compile(sql: &str, schema: &Schema) -> Result<Expr, ExprError> {
        Checker::new(schema, None).check(&syntax::parse(sql)?).map(Self::of)
    }

    /// The field at `index`, which must lie in `schema`.
    pub fn field(schema: &Schema, index: usize) -> Expr {
        let field = &schema.fields()[index];
        Self::of(Node::field(index, field.kind, &field.name))
    }

    fn of(root: Node) -> Self {
        Self { root: Arc::new(root) }
    }

    /// The type of the result. A bare `NULL` is text.
    pub fn kind(&self) -> FieldType {
        self.root.kind
    }

    /// Converts only what needs no `CAST`: int to float, and json or a bare `NULL` to anything.
    pub fn coerce(self, kind: FieldType) -> Result<Expr, ExprError> {
        cast::coerce(Arc::unwrap_or_clone(self.root), kind).map(Self::of)
    }

    /// Converts as `CAST` does, except that text becomes a JSON string, as with `to_json`, and is not
    /// parsed. So every value converts to json and to text.
    pub fn cast(self, kind: FieldType) -> Result<Expr, ExprError> {
        let root = Arc::unwrap_or_clone(self.root);
        match kind {
            FieldType::Json => Ok(Self::of(cast::to_json(root))),
            _ => cast::cast(root, kind, Conversion::Cast).map(Self::of),
        }
    }

    /// As [`Expr::cast`], but an int that a float would round fails.
    pub fn widen(self, kind: FieldType) -> Result<Expr, ExprError> {
        match (self.kind(), kind) {
            (FieldType::Int, FieldType::Float) => {
                Ok(Self::of(cast::to_exact_float(Arc::unwrap_or_clone(self.root))))
            }
            _ => self.cast(kind),
        }
    }

    /// Whether it repeats or pads text so far that a small batch may give a huge one.
    pub fn swells(&self) -> bool {
        self.root.swells_anywhere()
    }

    /// The field's index, if the expression is nothing but a field.
    pub fn as_field(&self) -> Option<usize> {
        match self.root.op {
            Op::Field(index) => Some(index),
            _ => None,
        }
    }

    /// Its value, if it is a number that depends on no record.
    pub fn as_number(&self) -> Option<f64> {
        match self.root.constant()? {
            Value::Int(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            _ => None,
        }
    }

    /// Whether it calls `now()`, so that a replay may give another result.
    pub fn reads_clock(&self) -> bool {
        self.root.reads_clock()
    }

    /// Computes a value for each row. `columns` follow the schema that it was compiled against, and hold
    /// `rows` values each. A row that cannot be computed is null in the result, and is added to `failures`.
    pub fn evaluate(&self, columns: &[Column], rows: usize, failures: &mut Failures) -> Column {
        evaluate::evaluate(&self.root, columns, rows, failures)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Expr({}: {})", self.root.label, self.root.kind)
    }
}
