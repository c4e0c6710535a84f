//! Calls of functions and of aggregates.

use garua_record::{FieldType, Value};
use sqlparser::ast::{Expr as Ast, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned};
use sqlparser::tokenizer::Span;

use super::{Checked, Checker, unsupported};
use crate::kernels::cast;
use crate::limits::MAX_ARGUMENTS;
use crate::node::{Node, shortened};
use crate::syntax::Wording;
use crate::{AggregateCall, Expr, ExprError, functions};

/// A full batch of texts padded to this length fits a column.
const MAX_SHORT_PAD_CHARS: i64 = 1024;

/// The aggregate calls of an expression. It is checked twice: to find them, and again once the types of
/// their results are known.
pub(crate) struct Aggregates<'a> {
    functions: &'a [String],
    results: Option<&'a [FieldType]>,
    wording: Wording,
    calls: Vec<AggregateCall>,
    seen: usize,
}

impl<'a> Aggregates<'a> {
    pub(crate) fn collecting(functions: &'a [String], wording: Wording) -> Self {
        Self { functions, results: None, wording, calls: Vec::new(), seen: 0 }
    }

    pub(crate) fn with_results(functions: &'a [String], results: &'a [FieldType]) -> Self {
        Self { results: Some(results), ..Self::collecting(functions, Wording::default()) }
    }

    pub(crate) fn into_calls(self) -> Vec<AggregateCall> {
        self.calls
    }

    /// The column of the next call's result. Until its type is known it is json, which fits everywhere.
    fn next_result(&mut self, call: &Call<'_>) -> Checked {
        let label = call.outline();
        let kind = self.results.map_or(Some(FieldType::Json), |results| results.get(self.seen).copied());
        let kind = kind.ok_or_else(|| ExprError::new(format!("the type of `{label}` is not known")))?;
        self.seen += 1;
        Ok(Node::field(self.seen - 1, kind, &label))
    }
}

struct Call<'a> {
    name: String,
    arguments: Vec<&'a Ast>,
    distinct: bool,
    filter: Option<&'a Ast>,
    span: Span,
}

impl<'a> Call<'a> {
    fn of(function: &'a Function) -> Result<Self, ExprError> {
        let FunctionArguments::List(list) = &function.args else { return Err(unsupported()) };
        let name = function.name.to_string();
        if list.args.len() > MAX_ARGUMENTS {
            let message =
                format!("`{}` has more arguments than the limit of {MAX_ARGUMENTS}", shortened(&name));
            return Err(ExprError::new(message).with_fix("split them among several calls"));
        }
        let plain = |argument: &'a FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast)) => Ok(ast),
            _ => Err(unsupported()),
        };
        let arguments = list.args.iter().map(plain).collect::<Result<_, _>>()?;
        Ok(Self {
            name,
            arguments,
            distinct: list.duplicate_treatment.is_some(),
            filter: function.filter.as_deref(),
            span: function.name.span(),
        })
    }

    fn outline(&self) -> String {
        match self.arguments[..] {
            [] => format!("{}(*)", self.name),
            [Ast::Identifier(field)] => format!("{}({})", self.name, field.value),
            _ => format!("{}(...)", self.name),
        }
    }
}

impl Checker<'_, '_> {
    pub(super) fn call(&mut self, function: &Function) -> Checked {
        let call = Call::of(function)?;
        let aggregates = self.aggregates.as_ref().map_or(&[][..], |aggregates| aggregates.functions);
        if aggregates.contains(&call.name) {
            return self.aggregate(&call);
        }
        // The name comes first, so that `agv(temp)` is not blamed on a field outside an aggregate.
        functions::check_name(&call.name, aggregates)?;
        if call.distinct || call.filter.is_some() {
            let message = format!("`{}` is not an aggregate function", call.name);
            return Err(ExprError::new(message).with_fix("remove DISTINCT or FILTER from it"));
        }
        let arguments = self.check_all(&call.arguments)?;
        let swells = match (call.name.as_str(), arguments.get(1).and_then(Node::constant)) {
            ("lpad" | "rpad", Some(Value::Int(length))) => length > MAX_SHORT_PAD_CHARS,
            (name, _) => matches!(name, "lpad" | "rpad" | "repeat"),
        };
        let mut node = functions::call(&call.name, arguments)?;
        node.swells |= swells;
        Ok(node)
    }

    fn aggregate(&mut self, call: &Call<'_>) -> Checked {
        if self.is_inside_aggregate {
            let message = format!("`{}` lies inside another aggregate function", shortened(&call.outline()));
            return Err(ExprError::new(message).with_fix("compute the inner one in an earlier stage"));
        }
        let is_collecting = self.aggregates.as_ref().is_some_and(|aggregates| aggregates.results.is_none());
        let found = if is_collecting { Some(self.aggregate_call(call)?) } else { None };
        let aggregates = self.aggregates.as_mut().ok_or_else(unsupported)?;
        aggregates.calls.extend(found);
        aggregates.next_result(call)
    }

    fn aggregate_call(&mut self, call: &Call<'_>) -> Result<AggregateCall, ExprError> {
        self.is_inside_aggregate = true;
        let arguments = self.check_all(&call.arguments)?.into_iter().map(Expr::of).collect();
        let filter =
            call.filter.map(|filter| cast::coerce(self.check(filter)?, FieldType::Bool)).transpose()?;
        self.is_inside_aggregate = false;
        Ok(AggregateCall {
            function: call.name.clone(),
            arguments,
            distinct: call.distinct,
            filter: filter.map(Expr::of),
            sql: self.aggregates.as_ref().ok_or_else(unsupported)?.wording.of(call.span),
        })
    }
}
