//! Named streams. The coordinator knows each one's home, fields and budget; its records and cursors are only
//! on that node.

mod admission;
mod deletion;
mod survey;
mod wind_down;

use std::collections::{BTreeMap, BTreeSet};

use garua_node::protocol::{Command, Reply, RunId, StreamStep};
use garua_record::Schema;
use garua_record::suggest::{fix_for, quote};
use garua_stage::StreamUse;
use garua_streams::Budget;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};

use crate::cluster::{CALL_TIMEOUT, CallError, Cluster};
use crate::run::Run;
use crate::run::definition::Definition;
use crate::state::State;
use crate::store::{Shelf, Store, StoreError};

/// Taken while a stream is given to a plan or deleted. No plan has this name.
const TURN: &str = "/streams";

pub(crate) struct Catalog {
    store: Store,
    streams: BTreeMap<String, Stream>,
    /// What the runs that are being opened, or changed, will use, with their plans' names.
    claims: Vec<(RunId, String, StreamUse)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stream {
    home: PeerName,
    /// Those of all its publishers so far.
    fields: Schema,
    budget: Budget,
    /// Of the log that its home last had.
    id: Option<u64>,
    /// For each subscription, how many lost records an event has told of.
    told_lost: BTreeMap<String, u64>,
}

impl Catalog {
    pub(crate) fn load(store: &Store) -> Result<Self, StoreError> {
        let streams = store.load(Shelf::Streams)?.into_iter().collect();
        Ok(Self { store: store.clone(), streams, claims: Vec::new() })
    }

    pub(crate) fn kept_on<'a>(&'a self, node: &'a PeerName) -> impl Iterator<Item = &'a String> {
        self.streams.iter().filter(move |(_, stream)| stream.home == *node).map(|(name, _)| name)
    }

    fn put(&mut self, name: &str, stream: Stream) {
        if self.streams.get(name) != Some(&stream) {
            self.store.put(Shelf::Streams, name, &stream);
            self.streams.insert(name.to_owned(), stream);
        }
    }

    fn remove(&mut self, name: &str) {
        self.store.remove(Shelf::Streams, name);
        self.streams.remove(name);
    }

    fn unknown(&self, name: &str) -> String {
        format!(
            "there is no stream {}; {}",
            quote(name),
            fix_for(name, self.streams.keys().map(String::as_str))
        )
    }
}

impl Definition {
    /// With the numbers of its stages.
    fn stream_uses(&self) -> impl Iterator<Item = (u32, &StreamUse)> {
        self.outline.numbered().filter_map(|(stage, _)| Some((stage, self.facts_of(stage)?.stream.as_ref()?)))
    }
}

impl Run {
    /// Those of either edition.
    fn stream_uses(&self) -> BTreeSet<&StreamUse> {
        self.definitions().flat_map(|definition| definition.stream_uses()).map(|(_, used)| used).collect()
    }
}

impl State {
    /// What plans do with streams now, or are about to.
    fn stream_users(&self) -> impl Iterator<Item = (&str, &StreamUse)> {
        let live =
            self.live_runs().flat_map(|run| run.stream_uses().into_iter().map(|used| (run.name(), used)));
        let opening = self.streams.claims.iter().filter(|(run, ..)| self.is_opening_or_drafting(*run));
        live.chain(opening.map(|(_, plan, used)| (plan.as_str(), used)))
    }

    /// The plan that publishes, or that reads as the subscription.
    fn stream_user(&self, stream: &str, subscription: Option<&str>) -> Option<&str> {
        let is_it = |used: &StreamUse| used.name == stream && used.subscription.as_deref() == subscription;
        self.stream_users().find(|(_, used)| is_it(used)).map(|(plan, _)| plan)
    }
}

impl Cluster {
    /// An error names the node.
    async fn ask_about_streams(&self, node: &PeerName, step: StreamStep) -> Result<Reply, String> {
        match self.state().nodes.get(node) {
            Some(known) if known.is_down() => return Err(format!("node `{node}` is down")),
            _ => {}
        }
        self.ask(node, Command::Stream(step), CALL_TIMEOUT).await.map_err(|error| match error {
            CallError::Refused(cause) => format!("on node `{node}`: {cause}"),
            CallError::Unanswered(cause) => format!("node `{node}` does not answer: {cause}"),
        })
    }
}
