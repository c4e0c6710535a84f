//! The task that takes one drain to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use garua_node::protocol::{Command, RunId, SavepointStep};
use garua_record::time::now;
use garua_transport::PeerName;

use super::survey::{Fate, Survey, Surveyor};
use crate::api::{Operation, OperationState};
use crate::cluster::{CALL_TIMEOUT, CallError, Cluster};
use crate::refusal::Refusal;
use crate::state::State;

const SURVEY_INTERVAL: Duration = Duration::from_millis(100);
/// Of what stays, an operation names this much.
const MAX_STAYED: usize = 100;
/// Also after the deadline, what stays gets this long for its checkpoint.
const LEAST_CHECKPOINT_WAIT: Duration = Duration::from_millis(500);

impl Cluster {
    pub(crate) async fn drain(
        self: Arc<Self>,
        name: PeerName,
        within: Duration,
    ) -> Result<Operation, Refusal> {
        self.await_known_nodes().await;
        let id = self.begin_drain(&name, within, false)?;
        self.store.flush().await?;
        self.state().operations.find(id).cloned()
    }

    /// Follows the report of a node that has been told to stop. Gives whether its drain has ended.
    pub(crate) fn drain_to_stop(self: &Arc<Self>, name: &PeerName, within: Duration) -> bool {
        let is_known = self.state().nodes.get(name).is_some_and(|node| node.is_stopping());
        (is_known || self.begin_drain(name, within, true).is_ok()) && self.state().open_drain(name).is_none()
    }

    /// Goes on with those that an earlier coordinator began.
    pub(crate) fn resume_drains(self: &Arc<Self>) {
        let state = self.state();
        for (name, drain) in state.nodes.keys().filter_map(|name| Some((name, state.open_drain(name)?))) {
            self.spawn(self.clone().see_drain_through(name.clone(), drain.operation));
        }
    }

    fn begin_drain(
        self: &Arc<Self>,
        name: &PeerName,
        within: Duration,
        is_stopping: bool,
    ) -> Result<u64, Refusal> {
        let (id, is_new) = self.state().begin_drain(name, within, is_stopping)?;
        if is_new {
            self.spawn(self.clone().see_drain_through(name.clone(), id));
        }
        Ok(id)
    }

    async fn see_drain_through(self: Arc<Self>, name: PeerName, id: u64) {
        self.await_known_nodes().await;
        let mut surveyor = Surveyor::new(name.clone(), id);
        let (survey, deadline) = loop {
            // First, so that nodes that are told to stop together are all known to be draining.
            tokio::time::sleep(SURVEY_INTERVAL).await;
            let mut state = self.state();
            let Some(drain) = state.open_drain(&name).filter(|drain| drain.operation == id) else { return };
            if state.nodes.get(&name).is_some_and(|node| node.is_down()) {
                return state.end_drain(&name, OperationState::Failed, Some("the node is down".into()));
            }
            let survey = surveyor.survey(&state, Instant::now());
            state.count_moves(id);
            let is_over = !survey.is_settling && survey.left.iter().all(|(_, fate)| *fate != Fate::Leaving);
            if is_over || now() >= drain.deadline {
                break (survey, drain.deadline);
            }
            for (plan, stage, request) in survey.moves {
                // The survey has checked it. If the plan's queue is full, the next one asks again.
                if let Ok(part) = state.plan_mut(&plan).and_then(|mut it| it.request_move(&stage, request)) {
                    state.operations.update(part.id, |part| part.part_of = Some(id));
                }
            }
        };
        let left =
            Duration::from_micros(u64::try_from(deadline - now()).unwrap_or(0)).max(LEAST_CHECKPOINT_WAIT);
        let checkpoints = survey
            .to_checkpoint
            .iter()
            .map(|(run, region, leader)| self.checkpoint(*run, *region, leader, id, left));
        let unsaved = join_all(checkpoints).await.into_iter().find_map(Result::err);
        let mut state = self.state();
        if state.open_drain(&name).is_some_and(|drain| drain.operation == id) {
            // A move may have ended meanwhile.
            let survey = surveyor.survey(&state, Instant::now());
            state.conclude_drain(&name, id, survey, unsaved);
        }
    }

    /// Has the leader take one, as for a savepoint that is then not read.
    pub(crate) async fn checkpoint(
        self: &Arc<Self>,
        run: RunId,
        region: u32,
        leader: &PeerName,
        operation: u64,
        patience: Duration,
    ) -> Result<(), String> {
        let reader = u64::MAX - operation;
        let taken =
            self.ask(leader, Command::Savepoint(run, SavepointStep::Pin { region, reader }), patience).await;
        let (cluster, leader) = (self.clone(), leader.clone());
        self.spawn(async move {
            // A pin that is not dropped expires.
            let _ = cluster
                .ask(&leader, Command::Savepoint(run, SavepointStep::Unpin { reader }), CALL_TIMEOUT)
                .await;
        });
        let is_live = self.state().live_runs().any(|live| live.id == run);
        match taken {
            Err(CallError::Refused(cause) | CallError::Unanswered(cause)) if is_live => Err(cause),
            _ => Ok(()),
        }
    }
}

impl State {
    fn count_moves(&mut self, id: u64) {
        let moved =
            Some(self.operations.parts_of(id).filter(|part| part.state == OperationState::Done).count());
        if self.operations.get(id).is_some_and(|operation| operation.moved != moved) {
            self.operations.update(id, |operation| operation.moved = moved);
        }
    }

    fn conclude_drain(
        &mut self,
        name: &PeerName,
        id: u64,
        Survey { mut left, .. }: Survey,
        unsaved: Option<String>,
    ) {
        let has = |fate| left.iter().any(|(_, its)| *its == fate);
        let error = match unsaved {
            _ if has(Fate::Leaving) => Some("its deadline passed".to_owned()),
            _ if has(Fate::Stuck) => Some("some of its work could not be moved".to_owned()),
            unsaved => unsaved.map(|cause| format!("what stays could not be checkpointed: {cause}")),
        };
        // What is not named should be the least surprising.
        left.sort_by_key(|(_, fate)| *fate == Fate::Pinned);
        self.count_moves(id);
        self.operations.update(id, |operation| {
            operation.more_stayed = left.len().checked_sub(MAX_STAYED).filter(|more| *more > 0);
            operation.stayed = Some(left.into_iter().take(MAX_STAYED).map(|(stayed, _)| stayed).collect());
        });
        self.end_drain(
            name,
            if error.is_some() { OperationState::Failed } else { OperationState::Done },
            error,
        );
    }
}
