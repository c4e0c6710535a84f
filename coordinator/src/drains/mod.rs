//! Draining a node: when that begins and ends.
//!
//! The mark on the node keeps new work off it, and makes `recovery` pass its roles on. It outlasts the operation,
//! whose `task` moves what the `survey` finds.

mod survey;
mod task;

use std::time::Duration;

use garua_record::time::{format_rfc3339, now};
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{Operation, OperationKind, OperationState};
use crate::events::About;
use crate::nodes::Referrals;
use crate::refusal::Refusal;
use crate::run::cancel::ON_REQUEST;
use crate::state::State;
use crate::store::Shelf;

pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);
pub const MAX_DRAIN_DEADLINE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub(crate) operation: u64,
    /// It ends with this process of the node.
    pub(crate) boot: u64,
    /// The wall clock's microseconds.
    pub(crate) deadline: i64,
    /// The node exits once the operation has ended.
    pub(crate) is_stopping: bool,
}

impl State {
    /// The node's drain, if its operation has not ended.
    fn open_drain(&self, name: &str) -> Option<Drain> {
        let drain = self.nodes.get(name)?.drain?;
        self.operations.get(drain.operation).filter(|it| !it.state.has_ended()).map(|_| drain)
    }

    /// Gives the operation, and whether it is new and so needs a task. One under way keeps the earlier deadline.
    fn begin_drain(
        &mut self,
        name: &PeerName,
        within: Duration,
        is_stopping: bool,
    ) -> Result<(u64, bool), Refusal> {
        let node = self.node(name)?;
        let boot = node.heard.as_ref().filter(|_| node.is_up()).map(|heard| heard.boot).ok_or_else(|| {
            Refusal::conflict(format!("node `{name}` is {}, so nothing can be moved off it", node.status))
        })?;
        let (open, is_stopping) = (self.open_drain(name), is_stopping || node.is_stopping());
        let deadline = now() + within.min(MAX_DRAIN_DEADLINE).as_micros() as i64;
        let deadline = open.map_or(deadline, |open| open.deadline.min(deadline));
        let id = open.map_or(self.operations.next_id(), |open| open.operation);
        if open.is_none() {
            self.operations.add(Operation {
                node: Some(name.to_string()),
                moved: Some(0),
                ..Operation::new(id, OperationKind::Drain, OperationState::Running)
            });
            let why = if is_stopping { ", because it is stopping" } else { "" };
            let details = json!({ "operation": id, "stopping": is_stopping });
            self.events.record(
                "drain-started",
                About::node(name),
                &format!("node `{name}` is draining{why}"),
                details,
            );
            // Files may have been copied for this very drain.
            let findings = self.runs.values_mut().flat_map(|run| run.findings.values_mut());
            findings.for_each(|found| found.retain(|_, finding| finding.outcome.is_ok()));
        }
        self.operations.update(id, |operation| operation.deadline = Some(format_rfc3339(deadline)));
        self.mark(name, Some(Drain { operation: id, boot, deadline, is_stopping }));
        let arriving: Vec<u64> = (self.operations.unended())
            .filter(|operation| operation.to.as_deref() == Some(name))
            .map(|operation| operation.id)
            .collect();
        arriving.into_iter().for_each(|id| self.cancel_in_plan(id, &format!("node `{name}` is draining")));
        Ok((id, open.is_none()))
    }

    /// Ends the operation, if it has not ended, and its moves. The node stays marked.
    pub(crate) fn end_drain(&mut self, name: &PeerName, state: OperationState, error: Option<String>) {
        let Some(Drain { operation: id, .. }) = self.open_drain(name) else { return };
        let parts: Vec<u64> = self.operations.parts_of(id).map(|part| part.id).collect();
        parts.into_iter().for_each(|part| self.cancel_in_plan(part, "its drain has ended"));
        self.operations.end(id, state, error.clone());
        let Some(Operation { moved, stayed, more_stayed, .. }) = self.operations.get(id) else { return };
        let (moved, stayed) =
            (moved.unwrap_or(0), stayed.as_ref().map_or(0, Vec::len) + more_stayed.unwrap_or(0));
        let message = match (state, error) {
            (OperationState::Failed, Some(error)) => {
                format!("the drain of node `{name}` has failed: {error}")
            }
            (OperationState::Done, _) => format!("node `{name}` is drained: {moved} moved, {stayed} stayed"),
            _ => format!("the drain of node `{name}` was cancelled"),
        };
        let details = json!({ "operation": id, "moved": moved, "stayed": stayed });
        self.events.record(&format!("drain-{state}"), About::node(name), &message, details);
    }

    /// A node that is stopping does so at once, and gets no work meanwhile.
    pub(crate) fn cancel_drain(&mut self, name: &PeerName) {
        self.end_drain(name, OperationState::Cancelled, Some(ON_REQUEST.into()));
        if self.nodes.get(name).is_some_and(|node| node.is_draining() && !node.is_stopping()) {
            self.mark(name, None);
            self.events.record(
                "drain-undone",
                About::node(name),
                &format!("node `{name}` takes work again"),
                json!({}),
            );
        }
    }

    pub(crate) fn undo_drain(&mut self, name: &PeerName) -> Result<(), Refusal> {
        if self.node(name)?.is_stopping() {
            return Err(Refusal::conflict(format!(
                "node `{name}` is stopping; its drain ends when it starts again"
            )));
        }
        self.cancel_drain(name);
        Ok(())
    }

    /// Comes before the node's report is taken in.
    pub(crate) fn end_drain_of_earlier_boot(&mut self, name: &PeerName, boot: u64) {
        if self.nodes.get(name).and_then(|node| node.drain).is_some_and(|drain| drain.boot != boot) {
            self.end_drain(name, OperationState::Failed, Some("the node restarted first".into()));
            self.mark(name, None);
        }
    }

    fn mark(&mut self, name: &PeerName, drain: Option<Drain>) {
        if let (Some(node), Some(record)) = (self.nodes.get_mut(name), self.records.get_mut(&**name)) {
            (node.drain, record.drain) = (drain, drain);
            self.store.put(Shelf::Nodes, name, record);
        }
        self.review_runs();
    }

    /// Follows a change in which nodes take work.
    pub(crate) fn review_runs(&mut self) {
        self.referrals = Referrals::among(&self.nodes);
        for run in self.runs.values_mut().filter(|run| !run.has_ended()) {
            run.follow_nodes(&self.nodes);
            run.live.wake.notify_one();
        }
    }
}
