//! What a plan's `limits` do to one instance.

use garua_plan::Limits;
use garua_stage::StageError;

use super::Instance;
use crate::{OVER_MEMORY, Ration};

impl Instance {
    pub(crate) fn limits(&self) -> Limits {
        self.graph.limits
    }

    /// Says whether it is to take no records for now. Its senders then wait, so nothing is lost.
    pub(crate) fn mind_memory(&mut self, ration: &Ration) -> Result<bool, StageError> {
        let limit = self.graph.limits.memory_bytes.filter(|_| self.stage().is_keyed());
        self.is_over_memory =
            limit.is_some_and(|limit| ration.note_state(self.id, self.keys_and_bytes().1) > limit);
        match self.memory_remark().filter(|_| self.host.is_attended()) {
            // Nobody could raise the limit of a plan that is run by hand.
            Some(cause) => Err(StageError(cause)),
            None => Ok(self.is_over_memory),
        }
    }

    pub(super) fn memory_remark(&self) -> Option<String> {
        let limit = self.graph.limits.memory_bytes.filter(|_| self.is_over_memory)?;
        Some(format!("{OVER_MEMORY}, {limit} bytes"))
    }
}
