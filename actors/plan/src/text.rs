//! A plan's text, from the bytes of a file or a request.

use serde::{Deserialize, Serialize};

use crate::{PlanError, document};

/// The longest plan.
pub const MAX_PLAN_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syntax {
    Toml,
    Json,
}

/// The form in which plans are stored and sent: every node checks the text for itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanText {
    pub syntax: Syntax,
    pub text: String,
}

impl PlanText {
    pub fn toml(text: impl Into<String>) -> Self {
        Self { syntax: Syntax::Toml, text: text.into() }
    }

    /// Whether both are valid, and differ at most in layout, comments and syntax.
    pub fn means_the_same(&self, other: &Self) -> bool {
        matches!((document::parse(self), document::parse(other)), (Ok(ours), Ok(theirs)) if ours == theirs)
    }

    /// Reads UTF-8, or the UTF-16 that some Windows programs save, with any line ends.
    pub fn from_bytes(bytes: &[u8], syntax: Syntax) -> Result<Self, PlanError> {
        if bytes.len() > MAX_PLAN_BYTES {
            return Err(PlanError::new(format!(
                "the plan is longer than the limit of {MAX_PLAN_BYTES} bytes"
            )));
        }
        let text = match bytes {
            [0xFF, 0xFE, rest @ ..] => from_utf16(rest, u16::from_le_bytes)?,
            [0xFE, 0xFF, rest @ ..] => from_utf16(rest, u16::from_be_bytes)?,
            _ => std::str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
                let line = 1 + bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
                not_unicode().at_line(line)
            })?,
        };
        Ok(Self {
            syntax,
            text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"),
        })
    }
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, PlanError> {
    let units: Vec<u16> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
    String::from_utf16(&units).map_err(|_| not_unicode())
}

fn not_unicode() -> PlanError {
    PlanError::new("the plan is not valid Unicode text").with_fix("save it as UTF-8")
}
