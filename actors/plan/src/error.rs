//! Why a plan is invalid.

use std::fmt;
use std::ops::{Deref, DerefMut};

use garua_record::hide_passwords;
use garua_record::suggest::printable;
use serde::{Deserialize, Serialize};

/// Where a plan is wrong, why, and the likely fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanError(Box<PlanErrorDetails>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanErrorDetails {
    /// From 1.
    pub line: Option<usize>,
    pub stage: Option<String>,
    /// The key within the stage, or within the plan: `time.lateness`.
    pub key: Option<String>,
    pub cause: String,
    pub fix: Option<String>,
    /// The field that the stage's input lacks, if that is the cause.
    pub unknown_field: Option<String>,
}

impl PlanError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(PlanErrorDetails {
            cause: hide_passwords(&cause.into()),
            ..PlanErrorDetails::default()
        }))
    }

    pub fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    pub(crate) fn at_line(mut self, line: usize) -> Self {
        self.line = Some(line);
        self
    }
}

impl Deref for PlanError {
    type Target = PlanErrorDetails;

    fn deref(&self) -> &PlanErrorDetails {
        &self.0
    }
}

impl DerefMut for PlanError {
    fn deref_mut(&mut self) -> &mut PlanErrorDetails {
        &mut self.0
    }
}

/// One line: ``line 12, stage `hot`, key `where`: unknown field `tmep`; did you mean `temp`?``
impl fmt::Display for PlanError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = [
            self.line.map(|line| format!("line {line}")),
            self.stage.as_ref().map(|stage| format!("stage `{stage}`")),
            self.key.as_ref().map(|key| format!("key `{key}`")),
        ];
        let place = places.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let colon = if place.is_empty() { "" } else { ": " };
        let fix = self.fix.as_ref().map(|fix| format!("; {fix}")).unwrap_or_default();
        formatter.write_str(&printable(&format!("{place}{colon}{}{fix}", self.cause)))
    }
}

impl std::error::Error for PlanError {}
