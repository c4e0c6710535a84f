//! Asking the homes how their streams stand, for the API and for events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use garua_node::protocol::{Reply, StreamStep};
use garua_streams::{StreamStatus, SubscriptionStatus};
use garua_transport::PeerName;
use serde_json::json;

use super::Stream;
use crate::api;
use crate::cluster::Cluster;
use crate::events::About;
use crate::state::State;

const SURVEY_PERIOD: Duration = Duration::from_secs(1);

/// A stream that stays at its budget would otherwise fill the log of events.
const RETELL_AFTER: Duration = Duration::from_secs(60);

/// `None` if the home answers, and does not have the stream.
type Surveyed = Result<Option<StreamStatus>, String>;

/// The latest event of each stream about its being full (`None`), and about each subscription's loss.
#[derive(Default)]
struct Told {
    at: BTreeMap<(String, Option<String>), Instant>,
    full: BTreeSet<String>,
}

impl Cluster {
    pub(crate) async fn list_streams(&self) -> Vec<api::Stream> {
        self.await_known_nodes().await;
        let surveyed = self.survey_streams().await;
        let state = self.state();
        surveyed
            .into_iter()
            .map(|(name, stream, surveyed)| state.view_stream(name, stream, surveyed))
            .collect()
    }

    pub(crate) async fn watch_streams(self: Arc<Self>) {
        let mut told = Told::default();
        loop {
            tokio::time::sleep(SURVEY_PERIOD).await;
            let surveyed = self.survey_streams().await;
            // A deletion that is under way would look like a loss.
            let _turn = self.turn(super::TURN).await;
            told.at.retain(|_, at| at.elapsed() < RETELL_AFTER);
            told.full.retain(|full| surveyed.iter().any(|(name, ..)| name == full));
            let mut state = self.state();
            for (name, asked_about, surveyed) in surveyed {
                if let Ok(status) = surveyed
                    && state.streams.streams.get(&name) == Some(&asked_about)
                {
                    state.tell_of_stream(&name, asked_about, status, &mut told);
                }
            }
        }
    }

    async fn survey_streams(&self) -> Vec<(String, Stream, Surveyed)> {
        let streams = self.state().streams.streams.clone();
        let homes: BTreeSet<&PeerName> = streams.values().map(|stream| &stream.home).collect();
        let ask = async |home: PeerName| (home.clone(), self.survey_home(&home).await);
        let answers =
            BTreeMap::from_iter(join_all(Vec::from_iter(homes.into_iter().cloned().map(ask))).await);
        let of_stream = |(name, stream): (String, Stream)| {
            let all = answers[&stream.home].as_ref().map_err(String::clone);
            let surveyed = all.and_then(|all| all.get(&name).cloned().transpose());
            (name, stream, surveyed)
        };
        streams.into_iter().map(of_stream).collect()
    }

    pub(super) async fn survey_home(
        &self,
        home: &PeerName,
    ) -> Result<BTreeMap<String, Result<StreamStatus, String>>, String> {
        match self.ask_about_streams(home, StreamStep::Survey).await? {
            Reply::Streams(streams) => Ok(streams),
            _ => Err(format!("the answer of node `{home}` is not to the question")),
        }
    }
}

impl State {
    fn view_stream(&self, name: String, stream: Stream, surveyed: Surveyed) -> api::Stream {
        let status = surveyed.and_then(|status| status.ok_or_else(|| "its node has no log of it".to_owned()));
        let user = |subscription: Option<&str>| self.stream_user(&name, subscription).map(String::from);
        let subscription = |it: &SubscriptionStatus| api::Subscription {
            name: it.name.clone(),
            plan: user(Some(&it.name)),
            unread: it.unread,
            lost: it.lost,
        };
        let fields = stream.fields.fields().iter();
        api::Stream {
            node: stream.home.to_string(),
            fields: fields
                .map(|it| api::StreamField { name: it.name.clone(), kind: it.kind.to_string() })
                .collect(),
            budget_bytes: stream.budget.bytes,
            when_spent: if stream.budget.drops_oldest { "drop-oldest" } else { "wait" }.to_owned(),
            publisher: user(None),
            kept: status.as_ref().ok().map(|status| api::Kept {
                records: status.end.saturating_sub(status.first),
                bytes: status.bytes,
                published: status.end,
                full: status.is_full,
            }),
            subscriptions: status.iter().flat_map(|status| &status.subscriptions).map(subscription).collect(),
            problem: status.err(),
            name,
        }
    }

    fn tell_of_stream(
        &mut self,
        name: &str,
        mut stream: Stream,
        status: Option<StreamStatus>,
        told: &mut Told,
    ) {
        let (home, id) = (stream.home.clone(), status.as_ref().map(|status| status.id));
        if std::mem::replace(&mut stream.id, id).is_some_and(|known| Some(known) != id) {
            let message = format!(
                "node `{home}` has lost stream `{name}`, with the records that subscribers had not read"
            );
            self.events.record("guarantee-broken", About::node(&home), &message, json!({ "stream": name }));
        }
        let publisher = self.stream_user(name, None).map(String::from);
        if publisher.is_none() || !status.as_ref().is_some_and(|status| status.is_full) {
            told.full.remove(name);
        } else if told.full.insert(name.to_owned()) && told.is_due(name, None) {
            let message = format!("stream `{name}` has no room left, so its publisher waits");
            let about = About { plan: publisher.as_deref(), node: Some(&home) };
            self.events.record("stream-full", about, &message, json!({ "stream": name }));
        }
        let before = std::mem::take(&mut stream.told_lost);
        for SubscriptionStatus { name: subscription, lost, .. } in
            status.into_iter().flat_map(|it| it.subscriptions)
        {
            let mut told_lost = before.get(&subscription).copied().unwrap_or(0);
            if lost > told_lost && told.is_due(name, Some(&subscription)) {
                let message = format!(
                    "subscription `{subscription}` of stream `{name}` has lost {lost} records in all, which were \
                     dropped or damaged before it read them"
                );
                let plan = self.stream_user(name, Some(&subscription)).map(String::from);
                let details = json!({ "stream": name, "subscription": subscription, "lost": lost });
                let about = About { plan: plan.as_deref(), node: Some(&home) };
                self.events.record("stream-records-lost", about, &message, details);
                told_lost = lost;
            }
            stream.told_lost.insert(subscription, told_lost);
        }
        self.streams.put(name, stream);
    }
}

impl Told {
    fn is_due(&mut self, stream: &str, subscription: Option<&str>) -> bool {
        let key = (stream.to_owned(), subscription.map(String::from));
        !self.at.contains_key(&key) && self.at.insert(key, Instant::now()).is_none()
    }
}
