//! A run's operations: it takes one at a time, in the order in which they were asked for.

use garua_instance::InstanceId;
use garua_region::MoveOrder;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};

use crate::api::{Operation, OperationKind, OperationState, PlanState};
use crate::changes::Wish;
use crate::refusal::Refusal;
use crate::run::Run;
use crate::run::steps::RunMut;

/// The most operations of one plan that wait for their turn.
const MAX_QUEUED: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Queued {
    pub(crate) operation: u64,
    pub(crate) request: Request,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Move { instance: InstanceId, to: PeerName, is_forced: bool },
    Change { wish: Wish, is_forced: bool },
}

impl Run {
    pub(crate) fn operation_in_hand(&self) -> Option<u64> {
        self.moving.as_ref().map(|moving| moving.order.id).or(self.change.as_ref().map(|it| it.operation))
    }

    /// Those that have not ended.
    pub(crate) fn operations(&self) -> impl Iterator<Item = u64> {
        self.operation_in_hand().into_iter().chain(self.queue.iter().map(|queued| queued.operation))
    }
}

impl RunMut<'_> {
    pub(crate) fn new_operation(&self, kind: OperationKind) -> Operation {
        let operation = Operation::new(self.operations.next_id(), kind, OperationState::Queued);
        Operation { plan: Some(self.run.name().to_owned()), ..operation }
    }

    /// Without a request there is nothing to do, and it is done.
    pub(crate) fn enqueue(
        &mut self,
        mut operation: Operation,
        request: Option<Request>,
    ) -> Result<Operation, Refusal> {
        if self.run.queue.len() >= MAX_QUEUED {
            return Err(Refusal::conflict(format!(
                "the plan has its limit of {MAX_QUEUED} operations waiting; try again when some are done"
            )));
        }
        operation.state = if request.is_some() { OperationState::Queued } else { OperationState::Done };
        self.operations.add(operation.clone());
        if let Some(request) = request {
            self.run.queue.push_back(Queued { operation: operation.id, request });
            self.save();
            self.run.live.wake.notify_one();
        }
        Ok(operation)
    }

    /// Gives the change that is to be drafted now. That stays at the head of the queue until it begins.
    pub(crate) fn advance_operations(&mut self) -> Option<Queued> {
        self.advance_move();
        self.advance_change();
        self.hush_leaders();
        self.run.queue.front()?;
        // Just after the coordinator's start, an operation would fail for a node that is about to reconnect.
        let is_ready = self.run.state != PlanState::Starting && !self.nodes.values().any(|node| node.awaited);
        while is_ready && self.run.operation_in_hand().is_none() && !self.run.live.is_drafting {
            let queued = self.run.queue.front()?.clone();
            let outcome = match queued.request.clone() {
                Request::Move { instance, to, is_forced } => {
                    self.begin_move(MoveOrder { id: queued.operation, instance, to, is_forced })
                }
                Request::Change { .. } => match self.run.check_can_change(self.nodes) {
                    Err(refusal) => Err(refusal),
                    Ok(()) => {
                        self.run.live.is_drafting =
                            self.run.has_settled() && self.run.is_hushed() && !self.run.unconfirmed;
                        return self.run.live.is_drafting.then_some(queued);
                    }
                },
            };
            self.dequeue(queued.operation, outcome);
            self.hush_leaders();
        }
        None
    }

    /// It has begun, or failed to.
    pub(crate) fn dequeue(&mut self, operation: u64, outcome: Result<(), Refusal>) {
        if let Err(refusal) = outcome {
            self.operations.fail(operation, &refusal.0.detail);
        }
        self.run.queue.retain(|queued| queued.operation != operation);
        self.save();
    }
}
