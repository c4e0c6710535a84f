//! Reaching the running source or sink that a changed plan adapts.

use std::any::Any;

use garua_stage::StageError;

pub(crate) fn running<T: Any>(stage: &mut dyn Any) -> Result<&mut T, StageError> {
    stage.downcast_mut().ok_or_else(|| StageError("the running stage is of another type".to_owned()))
}

/// Lines of the old format would otherwise come out under the new header.
pub(crate) fn require_flushed(is_flushed: bool) -> Result<(), StageError> {
    is_flushed.then_some(()).ok_or_else(|| StageError("the sink still has records to write".to_owned()))
}
