//! Cancelling operations.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{Operation, OperationKind, OperationState};
use crate::events::About;
use crate::refusal::Refusal;
use crate::run::steps::RunMut;
use crate::state::State;

pub(crate) const ON_REQUEST: &str = "it was cancelled on request";

/// A move whose order is no longer in the charter. It may be too far on to be stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Withdrawal {
    /// The first deployment without the order.
    pub(crate) revision: u64,
    pub(crate) reason: String,
}

impl State {
    /// Gives it as it is afterwards. A running move ends only once its leader has spoken.
    pub(crate) fn cancel(&mut self, id: u64) -> Result<Operation, Refusal> {
        let operation = self.operations.find(id)?.clone();
        if operation.state.has_ended() {
            return Err(Refusal::conflict(format!(
                "operation {id} has ended: its state is {}",
                operation.state
            )));
        }
        if self.live_runs().filter_map(|run| run.change.as_ref()).any(|it| it.operation == id && it.is_due) {
            return Err(Refusal::conflict(format!(
                "operation {id} is too far on to be cancelled: the sources have been told to turn"
            )));
        }
        match operation.kind {
            OperationKind::Drain => self.cancel_drain(&operation.node.unwrap_or_default().into()),
            _ => self.cancel_in_plan(id, ON_REQUEST),
        }
        self.operations.find(id).cloned()
    }

    pub(crate) fn cancel_in_plan(&mut self, id: u64, reason: &str) {
        let plan = self.operations.get(id).and_then(|operation| operation.plan.clone());
        if let Some(mut it) = plan.and_then(|plan| self.plan_mut(&plan).ok()) {
            it.cancel(id, reason);
        }
    }
}

impl RunMut<'_> {
    fn cancel(&mut self, id: u64, reason: &str) {
        let revision = self.run.revision + 1;
        if let Some(position) = self.run.queue.iter().position(|queued| queued.operation == id) {
            self.run.queue.remove(position);
            self.operations.end(id, OperationState::Cancelled, Some(reason.to_owned()));
            let message = format!("operation {id} was taken off the queue: {reason}");
            let details = json!({ "operation": id, "reason": reason });
            self.events.record("operation-cancelled", About::plan(self.run.name()), &message, details);
        } else if let Some(moving) =
            self.run.moving.as_mut().filter(|moving| moving.order.id == id && moving.withdrawn.is_none())
        {
            moving.withdrawn = Some(Withdrawal { revision, reason: reason.to_owned() });
            self.run.revise(self.nodes);
        } else if self.run.change.as_ref().is_some_and(|change| change.operation == id && !change.is_due) {
            self.withdraw_change(OperationState::Cancelled, reason);
        } else {
            return;
        }
        self.save();
        self.run.live.wake.notify_one();
    }
}
