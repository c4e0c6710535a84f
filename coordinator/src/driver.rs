//! The task that takes one run from its start to its end, by the steps that `steps` decides.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use garua_instance::InstanceId;
use garua_node::protocol::{Command, RunId};
use garua_transport::PeerName;

use crate::api::{PlanState, Rate};
use crate::cluster::{CALL_TIMEOUT, CallError, Cluster, REPORT_TIMEOUT};
use crate::moves::{Move, MoveEnd};
use crate::run::Run;
use crate::steps::{RunMut, Step};

const FIRST_RETRY: Duration = Duration::from_millis(2);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Driver {
    cluster: Arc<Cluster>,
    plan: String,
    run: RunId,
}

impl Driver {
    pub(crate) fn new(cluster: &Arc<Cluster>, run: &Run) -> Self {
        Self { cluster: cluster.clone(), plan: run.name().to_owned(), run: run.id }
    }

    /// `None` once the run has ended.
    fn with_run<T>(&self, action: impl FnOnce(&mut RunMut<'_>) -> T) -> Option<T> {
        self.cluster.state().live(&self.plan, self.run).as_mut().map(action)
    }

    pub(crate) async fn drive(self) {
        // Steps that fall to be taken again are taken ever more slowly.
        let mut pause = Duration::ZERO;
        while let Some((step, wake)) = self.with_run(|it| (it.next_step(), it.run.wake.clone())) {
            let may_repeat = matches!(step, Step::Prompt(_) | Step::Order(_) | Step::AskTarget(_));
            if may_repeat && !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            pause = if may_repeat { (pause * 2).clamp(FIRST_RETRY, SLOWEST_RETRY) } else { Duration::ZERO };
            match step {
                Step::Wait => wake.notified().await,
                Step::Prompt(nodes) => drop(join_all(nodes.iter().map(|node| self.prompt(node))).await),
                Step::Order(moving) => self.order(moving).await,
                Step::AskTarget(target) => {
                    let answered = self.cluster.refresh(&target, CALL_TIMEOUT).await;
                    self.with_move(|moving| moving.target_asked = answered);
                }
                Step::EndMove(end) => self.end_move(end).await,
                Step::End(state, reason) => return self.end(state, reason).await,
            }
        }
    }

    fn with_move(&self, action: impl FnOnce(&mut Move)) {
        self.with_run(|it| it.run.moving.as_mut().map(action));
    }

    async fn prompt(&self, node: &PeerName) {
        let Some(expected) = self.with_run(|it| -> Vec<InstanceId> {
            let here = it.run.instances.iter().filter(|instance| instance.location.node == *node);
            here.map(|instance| instance.id).collect()
        }) else {
            return;
        };
        // Whether it worked shows in the report.
        let _ = self.cluster.ask(node, Command::Start(self.run), CALL_TIMEOUT).await;
        if self.cluster.refresh(node, CALL_TIMEOUT).await {
            self.with_run(|it| it.expect_reported(node, &expected));
        }
    }

    /// May be repeated, by a later process too, so only a refusal can cancel the move, and silence cannot.
    async fn order(&self, Move { order, from, .. }: Move) {
        if self.cluster.store.flush().await.is_err() {
            // A step that is forgotten could be given to another move.
            return self.end_move(MoveEnd::Cancelled("the coordinator cannot save its state".into())).await;
        }
        let Some((deployment, mut involved)) = self.with_run(|it| {
            let mut neighbours = it.run.neighbour_nodes(order.instance);
            neighbours.retain(|name| it.nodes.get(name).is_some_and(|node| node.is_up()));
            (it.run.deployment(), neighbours)
        }) else {
            return;
        };
        involved.extend([from.clone(), order.to.clone()]);
        for (node, answer) in self.cluster.ask_all(involved, &Command::Update(deployment), CALL_TIMEOUT).await
        {
            match answer {
                Err(CallError::Refused(reason)) if node == order.to => {
                    return self
                        .end_move(MoveEnd::Cancelled(format!("node `{node}` refused: {reason}")))
                        .await;
                }
                // After a restart of the coordinator, the target may be just about to reconnect.
                Err(_)
                    if node == order.to
                        && self.cluster.state().nodes.get(&node).is_some_and(|it| it.awaited) =>
                {
                    return;
                }
                _ => {}
            }
        }
        match self.cluster.ask(&from, Command::Move(self.run, order), CALL_TIMEOUT).await {
            Ok(_) => self.with_move(|moving| moving.ordered = true),
            Err(CallError::Refused(reason)) => self.end_move(MoveEnd::Cancelled(reason)).await,
            Err(CallError::Unanswered(_)) => {}
        }
    }

    async fn end_move(&self, end: MoveEnd) {
        let Some((holders, deployment, rate)) = self.with_run(|it| {
            let rate = it.run.moving.as_ref().and_then(|moving| Some((moving.rate?, moving.order.clone())));
            let holders = it.holders();
            it.end_move(end);
            (holders, it.run.deployment(), rate)
        }) else {
            return;
        };
        // A node that misses this gets it in answer to its next report.
        let cluster = self.cluster.clone();
        self.cluster.spawn(async move {
            cluster.ask_all(holders, &Command::Update(deployment), CALL_TIMEOUT).await;
        });
        if let Some((Rate { rate }, order)) = rate {
            let command = Command::SetRate { run: self.run, stage: order.instance.stage, rate };
            let _ = self.cluster.ask(&order.to, command, CALL_TIMEOUT).await;
        }
    }

    async fn end(&self, state: PlanState, reason: Option<String>) {
        let Some(holders) = self.with_run(|it| it.holders()) else { return };
        let (rejected, ()) = tokio::join!(
            self.cluster.fetch_rejected(&self.plan, self.run),
            self.cluster.refresh_all(&holders, REPORT_TIMEOUT)
        );
        let _turn = self.cluster.turn(&self.plan).await;
        let holders = self.with_run(|it| {
            it.run.rejected = rejected;
            it.end(state, reason)
        });
        if let Some(holders) = holders {
            // The store has logged its failure, and the run is over either way.
            let _ = self.cluster.stop(self.run, holders).await;
        }
    }
}
