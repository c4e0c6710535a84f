//! Deleting a stream, or one of its subscriptions.

use std::sync::Arc;

use futures_util::future::join_all;
use garua_node::protocol::{Reply, StreamStep};
use garua_record::suggest::quote;
use garua_transport::PeerName;
use serde_json::json;

use super::TURN;
use crate::cluster::Cluster;
use crate::events::About;
use crate::refusal::Refusal;

impl Cluster {
    pub(crate) async fn delete_stream(self: Arc<Self>, name: String) -> Result<(), Refusal> {
        self.await_known_nodes().await;
        let _turn = self.turn(TURN).await;
        let (is_known, asked): (bool, Vec<PeerName>) = {
            let state = self.state();
            if let Some((plan, _)) = state.stream_users().find(|(_, used)| used.name == name) {
                return Err(Refusal::conflict(format!(
                    "the plan `{plan}` uses stream `{name}`; delete it first"
                )));
            }
            // One that is unknown may still be on a node, if the coordinator was restored from a backup.
            let home = state.streams.streams.get(&name).map(|stream| &stream.home);
            let asked = state.nodes.iter().filter(|(node, it)| home.map_or(it.is_up(), |home| home == *node));
            (home.is_some(), asked.map(|(node, _)| node.clone()).collect())
        };
        let delete = |node| self.ask_about_streams(node, StreamStep::Delete(name.clone()));
        let answers = join_all(asked.iter().map(delete)).await;
        if let Some(Err(cause)) = answers.first().filter(|_| is_known) {
            return Err(Refusal::conflict(format!("stream `{name}` cannot be deleted: {cause}")));
        }
        {
            let mut state = self.state();
            if !is_known && !answers.iter().any(|answer| matches!(answer, Ok(Reply::Found(true)))) {
                return Err(Refusal::not_found(state.streams.unknown(&name)));
            }
            state.streams.remove(&name);
            let message = format!("stream `{name}` was deleted");
            state.events.record("stream-deleted", About::default(), &message, json!({ "stream": name }));
        }
        Ok(self.store.flush().await?)
    }

    pub(crate) async fn unsubscribe(
        self: Arc<Self>,
        name: String,
        subscription: String,
    ) -> Result<(), Refusal> {
        self.await_known_nodes().await;
        let _turn = self.turn(TURN).await;
        let home = {
            let state = self.state();
            if let Some(plan) = state.stream_user(&name, Some(&subscription)) {
                return Err(Refusal::conflict(format!(
                    "the plan `{plan}` reads as `{subscription}`; delete it first"
                )));
            }
            let stream = state.streams.streams.get(&name);
            stream.ok_or_else(|| Refusal::not_found(state.streams.unknown(&name)))?.home.clone()
        };
        let step = StreamStep::Unsubscribe { stream: name.clone(), subscription: subscription.clone() };
        let answer = self.ask_about_streams(&home, step).await;
        let refused = |cause| Refusal::conflict(format!("the subscription cannot be deleted: {cause}"));
        if !matches!(answer.map_err(refused)?, Reply::Found(true)) {
            return Err(Refusal::not_found(format!(
                "stream `{name}` has no subscription {}",
                quote(&subscription)
            )));
        }
        let message = format!("subscription `{subscription}` of stream `{name}` was deleted");
        let details = json!({ "stream": name, "subscription": subscription });
        self.state().events.record("subscription-deleted", About::default(), &message, details);
        Ok(self.store.flush().await?)
    }
}
