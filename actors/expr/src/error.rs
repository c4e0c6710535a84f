//! Why an expression cannot be compiled.

use std::fmt;

/// A mistake in an expression, found before it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExprError {
    pub message: String,
    pub fix: Option<String>,
    /// The top-level name that the schema lacks, if that is the mistake.
    pub unknown_field: Option<String>,
}

impl ExprError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), fix: None, unknown_field: None }
    }

    pub(crate) fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

impl fmt::Display for ExprError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(formatter, "; {fix}"))
    }
}

impl std::error::Error for ExprError {}
