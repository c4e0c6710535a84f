//! Pausing a plan: its sources read nothing, and all else stays as it is.

use std::sync::Arc;

use futures_util::future::join_all;
use garua_node::protocol::Command;
use serde_json::json;

use crate::api;
use crate::cluster::{CALL_TIMEOUT, Cluster};
use crate::events::About;
use crate::refusal::Refusal;
use crate::run::moves::not_running;

impl Cluster {
    pub(crate) async fn set_paused(
        self: Arc<Self>,
        name: String,
        is_paused: bool,
    ) -> Result<api::Plan, Refusal> {
        if self.state().fleets.get(&name).is_some() {
            self.pause_fleet(&name, is_paused).await?;
            return self.status(&name, false).await;
        }
        let _turn = self.turn(&name).await;
        self.await_known_nodes().await;
        let (deployment, mut leaders) = {
            let mut state = self.state();
            let mut it = state.plan_mut(&name)?;
            if it.run.has_ended() {
                return Err(not_running(it.run));
            }
            if std::mem::replace(&mut it.run.is_paused, is_paused) != is_paused {
                let (kind, what) =
                    if is_paused { ("plan-paused", "paused") } else { ("plan-resumed", "resumed") };
                it.events.record(kind, About::plan(&name), &format!("plan `{name}` was {what}"), json!({}));
                it.announce();
            }
            let mut leaders = it.run.leaders();
            leaders.retain(|(_, leader)| it.nodes.get(leader).is_some_and(|node| node.is_up()));
            (it.run.deployment(), leaders)
        };
        self.store.flush().await?;
        // A leader that misses this gets it when it is back.
        let (run, names) = (deployment.run, Vec::from_iter(leaders.iter().map(|(_, leader)| leader.clone())));
        self.ask_all(names, &Command::Update(deployment), CALL_TIMEOUT).await;
        // A source that has taken part in a later checkpoint has heard of the pause.
        leaders.retain(|_| is_paused);
        let checkpoint = |(region, leader): (u32, _)| {
            let cluster = self.clone();
            async move { cluster.checkpoint(run, region, &leader, 0, CALL_TIMEOUT).await }
        };
        join_all(Vec::from_iter(leaders.into_iter().map(checkpoint))).await;
        self.status(&name, false).await
    }
}
