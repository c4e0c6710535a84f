//! Turns sqlparser's tree into a typed one.
//!
//! Each form has a function of its own, which keeps the frames of this recursion small.

mod calls;
mod paths;

use garua_record::suggest::fix_for;
use garua_record::{FieldType, Schema, Value, number};
use sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, DataType, Expr as Ast, InTarget, UnaryOperator, Value as Literal,
};

pub(crate) use calls::Aggregates;

use crate::kernels::arithmetic::{self, Operator};
use crate::kernels::cast::{self, Conversion};
use crate::kernels::compare::{self, Comparison};
use crate::kernels::logic::{self, Test};
use crate::kernels::{like, membership};
use crate::limits::MAX_DEPTH;
use crate::node::{Node, Op, shortened};
use crate::{ExprError, functions, syntax};

type Checked = Result<Node, ExprError>;

const TYPE_NAMES: [(FieldType, &[&str]); 6] = [
    (FieldType::Bool, &["bool", "boolean"]),
    (FieldType::Int, &["int", "integer", "bigint", "smallint", "int4", "int8", "int64"]),
    (FieldType::Float, &["float", "double", "real", "float4", "float8", "float64", "numeric", "decimal"]),
    (FieldType::Text, &["text", "varchar", "string"]),
    (FieldType::Timestamp, &["timestamp", "timestamptz", "datetime"]),
    (FieldType::Json, &["json", "jsonb"]),
];

pub(crate) struct Checker<'a, 'b> {
    schema: &'a Schema,
    /// Present in an expression over aggregates.
    aggregates: Option<&'a mut Aggregates<'b>>,
    is_inside_aggregate: bool,
    depth: usize,
}

impl<'a, 'b> Checker<'a, 'b> {
    pub(crate) fn new(schema: &'a Schema, aggregates: Option<&'a mut Aggregates<'b>>) -> Self {
        Self { schema, aggregates, is_inside_aggregate: false, depth: 0 }
    }

    pub(crate) fn check(&mut self, ast: &Ast) -> Checked {
        self.descend(1)?;
        let node = self.form(ast);
        self.depth -= 1;
        node
    }

    fn descend(&mut self, levels: usize) -> Result<(), ExprError> {
        self.depth += levels;
        match self.depth > MAX_DEPTH {
            true => Err(syntax::too_large(format!("is deeper than the limit of {MAX_DEPTH} operations"))),
            false => Ok(()),
        }
    }

    fn check_all(&mut self, asts: &[&Ast]) -> Result<Vec<Node>, ExprError> {
        let mut nodes = Vec::with_capacity(asts.len());
        for ast in asts {
            nodes.push(self.check(ast)?);
        }
        Ok(nodes)
    }

    fn form(&mut self, ast: &Ast) -> Checked {
        match ast {
            Ast::Value(value) => literal(&value.value),
            Ast::Identifier(_) | Ast::CompoundIdentifier(_) => self.path(ast, &[]),
            Ast::CompoundFieldAccess { root, access_chain } => self.path(root, access_chain),
            Ast::Nested(inner) => self.bracketed(inner),
            Ast::UnaryOp { op, expr } => self.unary(*op, expr),
            Ast::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => self.chain(ast, op),
            Ast::BinaryOp { left, op, right } => self.binary(left, op, right),
            Ast::IsNull(operand) => self.test(operand, Test::Null, false),
            Ast::IsNotNull(operand) => self.test(operand, Test::Null, true),
            Ast::IsTrue(operand) => self.test(operand, Test::True, false),
            Ast::IsNotTrue(operand) => self.test(operand, Test::True, true),
            Ast::IsFalse(operand) => self.test(operand, Test::False, false),
            Ast::IsNotFalse(operand) => self.test(operand, Test::False, true),
            Ast::IsDistinctFrom(left, right) => self.distinct(left, right, false),
            Ast::IsNotDistinctFrom(left, right) => self.distinct(left, right, true),
            Ast::Between { expr, negated, low, high } => self.between(expr, low, high, *negated),
            Ast::In { expr, target: InTarget::List(list), negated, .. } => self.in_list(expr, list, *negated),
            Ast::Like { negated, expr, pattern, escape_char, .. }
            | Ast::ILike { negated, expr, pattern, escape_char, .. } => {
                self.like([expr, pattern], escape_char.as_deref(), matches!(ast, Ast::ILike { .. }), *negated)
            }
            Ast::Cast { kind, expr, data_type, .. } => self.cast(expr, data_type, kind),
            Ast::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Ast::Function(function) => self.call(function),
            _ => Err(unsupported()),
        }
    }

    fn bracketed(&mut self, inner: &Ast) -> Checked {
        let node = self.check(inner)?;
        let label = format!("({})", node.label);
        Ok(node.labelled(&label))
    }

    fn unary(&mut self, operator: UnaryOperator, operand: &Ast) -> Checked {
        let operand = self.check(operand)?;
        match operator {
            UnaryOperator::Not => logic::not(operand),
            UnaryOperator::Minus => arithmetic::negate(operand),
            _ => arithmetic::numeric(operand),
        }
    }

    /// `a OR b OR c` becomes one node, so its length does not count as depth.
    fn chain(&mut self, mut ast: &Ast, operator: &BinaryOperator) -> Checked {
        let mut operands = Vec::new();
        while let Ast::BinaryOp { left, op, right } = ast
            && op == operator
        {
            operands.push(&**right);
            ast = left;
        }
        operands.push(ast);
        operands.reverse();
        let op = if *operator == BinaryOperator::And { Op::And } else { Op::Or };
        logic::connective(op, self.check_all(&operands)?)
    }

    fn binary(&mut self, left: &Ast, operator: &BinaryOperator, right: &Ast) -> Checked {
        binary(self.check(left)?, operator, self.check(right)?)
    }

    fn test(&mut self, operand: &Ast, test: Test, negated: bool) -> Checked {
        logic::test(self.check(operand)?, test, negated)
    }

    fn distinct(&mut self, left: &Ast, right: &Ast, negated: bool) -> Checked {
        compare::distinct(self.check(left)?, self.check(right)?, negated)
    }

    fn between(&mut self, subject: &Ast, low: &Ast, high: &Ast, negated: bool) -> Checked {
        let (subject, low, high) = (self.check(subject)?, self.check(low)?, self.check(high)?);
        let within = subject.shared(|subject| {
            let above = compare::compare(subject.clone(), Comparison::GreaterOrEqual, low)?;
            logic::connective(
                Op::And,
                vec![above, compare::compare(subject.clone(), Comparison::LessOrEqual, high)?],
            )
        })?;
        logic::not_if(negated, within)
    }

    fn in_list(&mut self, subject: &Ast, list: &[Ast], negated: bool) -> Checked {
        let (subject, list) = (self.check(subject)?, self.check_all(&Vec::from_iter(list))?);
        logic::not_if(negated, membership::is_in(subject, list)?)
    }

    fn like(
        &mut self,
        operands: [&Ast; 2],
        escape: Option<&Ast>,
        ignores_case: bool,
        negated: bool,
    ) -> Checked {
        let (subject, pattern) = (self.check(operands[0])?, self.check(operands[1])?);
        let escape = escape.map(|escape| self.check(escape)).transpose()?;
        logic::not_if(negated, like::like(subject, pattern, escape, ignores_case)?)
    }

    fn cast(&mut self, operand: &Ast, data_type: &DataType, form: &CastKind) -> Checked {
        let (operand, kind) = (self.check(operand)?, type_named(data_type)?);
        let (name, conversion) = match form {
            CastKind::TryCast => ("TRY_CAST", Conversion::TryCast),
            _ => ("CAST", Conversion::Cast),
        };
        let label = format!("{name}({} AS {kind})", operand.label);
        let is_needed = operand.kind != kind;
        let node = cast::cast(operand, kind, conversion)?;
        Ok(if is_needed { node.labelled(&label) } else { node })
    }

    fn case(&mut self, subject: Option<&Ast>, branches: &[CaseWhen], otherwise: Option<&Ast>) -> Checked {
        let subject = subject.map(|subject| self.check(subject)).transpose()?;
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for branch in branches {
            conditions.push(self.check(&branch.condition)?);
            results.push(self.check(&branch.result)?);
        }
        results.push(otherwise.map_or_else(|| Ok(Node::null()), |otherwise| self.check(otherwise))?);
        let Some(subject) = subject else { return logic::case(conditions, results, "CASE ... END") };
        subject.shared(|subject| {
            let equals = |value| compare::compare(subject.clone(), Comparison::Equal, value);
            logic::case(
                conditions.into_iter().map(equals).collect::<Result<_, _>>()?,
                results,
                "CASE ... END",
            )
        })
    }
}

fn binary(left: Node, operator: &BinaryOperator, right: Node) -> Checked {
    use BinaryOperator as Sql;
    let label = format!("{} {operator} {}", left.label, right.label);
    match operator {
        Sql::Plus => arithmetic::binary(left, Operator::Add, right, &label),
        Sql::Minus => arithmetic::binary(left, Operator::Subtract, right, &label),
        Sql::Multiply => arithmetic::binary(left, Operator::Multiply, right, &label),
        Sql::Divide => arithmetic::binary(left, Operator::Divide, right, &label),
        Sql::Modulo => arithmetic::binary(left, Operator::Modulo, right, &label),
        Sql::Eq => compare::compare(left, Comparison::Equal, right),
        Sql::NotEq => compare::compare(left, Comparison::NotEqual, right),
        Sql::Lt => compare::compare(left, Comparison::Less, right),
        Sql::LtEq => compare::compare(left, Comparison::LessOrEqual, right),
        Sql::Gt => compare::compare(left, Comparison::Greater, right),
        Sql::GtEq => compare::compare(left, Comparison::GreaterOrEqual, right),
        Sql::StringConcat => Ok(functions::join(left, right, &label)),
        Sql::Arrow => paths::step(left, right, &label),
        Sql::LongArrow => paths::step(left, right, &label).map(cast::to_text),
        _ => Err(unsupported()),
    }
}

fn literal(literal: &Literal) -> Checked {
    let invalid =
        |cause: String| ExprError::new(cause).with_fix("ints have 64 bits, and floats reach about 1.8e308");
    Ok(match literal {
        Literal::Null => Node::null(),
        Literal::Boolean(value) => Node::literal(FieldType::Bool, Value::Bool(*value), &value.to_string()),
        Literal::SingleQuotedString(text) => {
            Node::literal(FieldType::Text, Value::Text(text), &format!("'{text}'"))
        }
        Literal::Number(digits, _) if digits.contains(['.', 'e', 'E']) => {
            let value = number::parse_float(digits).map_err(invalid)?;
            Node::literal(FieldType::Float, value.map_or(Value::Null, Value::Float), digits)
        }
        Literal::Number(digits, _) => {
            Node::literal(FieldType::Int, Value::Int(number::parse_int(digits).map_err(invalid)?), digits)
        }
        _ => return Err(unsupported()),
    })
}

fn type_named(data_type: &DataType) -> Result<FieldType, ExprError> {
    let name = match data_type {
        DataType::Custom(name, sizes) if sizes.is_empty() => name.to_string().to_lowercase(),
        _ => {
            return Err(ExprError::new("a type is one word").with_fix("remove the size after it"));
        }
    };
    let found = TYPE_NAMES.iter().find(|(_, names)| names.contains(&name.as_str()));
    found.map(|(kind, _)| *kind).ok_or_else(|| {
        let fix = fix_for(&name, FieldType::ALL.map(FieldType::name));
        ExprError::new(format!("there is no type `{}`", shortened(&name))).with_fix(fix)
    })
}

fn unsupported() -> ExprError {
    ExprError::new("the expression uses a form of SQL that is not supported")
        .with_fix("see docs/expressions.md")
}
