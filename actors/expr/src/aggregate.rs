//! Expressions over aggregates, split into the calls and what lies around them.

use garua_record::{FieldType, Schema};

use crate::check::{Aggregates, Checker};
use crate::{Expr, ExprError, syntax};

/// One call such as `avg(temp) FILTER (WHERE ok)`.
#[derive(Clone, Debug)]
pub struct AggregateCall {
    /// In lower case. The number and types of its arguments are for the caller to check.
    pub function: String,
    /// Empty for `*`.
    pub arguments: Vec<Expr>,
    pub distinct: bool,
    /// Of type bool.
    pub filter: Option<Expr>,
    /// The whole call, whatever its spacing and the case of its keywords and functions.
    pub sql: String,
}

/// An expression whose fields all lie inside aggregate calls, such as `round(max(t) - min(t), 1)`.
#[derive(Clone, Debug)]
pub struct AggregateExpr {
    /// In the order in which [`Self::outer`] takes their results.
    pub calls: Vec<AggregateCall>,
    sql: String,
    functions: Vec<String>,
}

impl AggregateExpr {
    /// `functions` are the names that count as aggregates.
    pub fn compile(sql: &str, schema: &Schema, functions: &[&str]) -> Result<AggregateExpr, ExprError> {
        let functions: Vec<String> = functions.iter().map(|name| name.to_lowercase()).collect();
        let ast = syntax::parse(sql)?;
        let mut aggregates = Aggregates::collecting(&functions, syntax::Wording::new(sql)?);
        let root = Checker::new(schema, Some(&mut aggregates)).check(&ast)?;
        let calls = aggregates.into_calls();
        if calls.is_empty() {
            let message = format!("`{}` has no aggregate function", root.label);
            return Err(ExprError::new(message).with_fix(format!("use one of {}", functions.join(", "))));
        }
        Ok(Self { calls, sql: sql.to_owned(), functions })
    }

    /// The expression around the calls, over columns that hold their results, of these types, in order.
    pub fn outer(&self, results: &[FieldType]) -> Result<Expr, ExprError> {
        let mut aggregates = Aggregates::with_results(&self.functions, results);
        Checker::new(&Schema::default(), Some(&mut aggregates))
            .check(&syntax::parse(&self.sql)?)
            .map(Expr::of)
    }
}
