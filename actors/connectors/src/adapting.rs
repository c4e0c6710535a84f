//! What it takes for a changed plan to adapt a running sink.

use garua_stage::StageError;

/// Lines of the old format would otherwise come out under the new header.
pub(crate) fn require_flushed(is_flushed: bool) -> Result<(), StageError> {
    is_flushed.then_some(()).ok_or_else(|| StageError("the sink still has records to write".to_owned()))
}
