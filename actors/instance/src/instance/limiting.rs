//! What a plan's `limits` do to one instance.

use garua_plan::Limits;
use garua_stage::StageError;

use super::Instance;
use crate::work::Work;
use crate::{OVER_MEMORY, Ration};

impl Instance {
    pub(crate) fn limits(&self) -> Limits {
        self.graph.limits
    }

    /// Says whether it is to take no records for now. Its senders then wait, so nothing is lost.
    pub(crate) fn mind_memory(&mut self, ration: &Ration) -> Result<bool, StageError> {
        self.is_over_memory = match (&self.work, self.graph.limits.memory_bytes) {
            (Work::Operator(operator), Some(limit)) if self.stage().is_keyed() => {
                ration.note_state(self.id, operator.memory_bytes()) > limit
            }
            _ => false,
        };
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
