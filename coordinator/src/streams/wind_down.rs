//! Letting a plan that uses streams write out what it has read, before it is stopped.
//!
//! Its checkpoints go with it, so whatever is in flight would be lost. And a cursor trails its source by up to
//! two checkpoints, so the next run would repeat that much.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use garua_node::protocol::{Command, Reply, RunId, SavepointStep, StreamStep};
use garua_stage::StreamUse;
use garua_transport::PeerName;
use serde_json::json;

use crate::cluster::Cluster;
use crate::events::About;

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

struct Winding {
    run: RunId,
    hosts: BTreeSet<PeerName>,
    /// With the numbers of their regions.
    leaders: Vec<(u32, PeerName)>,
    /// The home, stream and name of each.
    subscriptions: Vec<(PeerName, String, String)>,
}

impl Cluster {
    /// Does nothing for a plan that uses no stream. The caller has the plan's turn, and stops it next.
    pub(crate) async fn wind_down(&self, plan: &str) {
        let uses_streams = self.state().runs.get(plan).is_some_and(|run| !run.stream_uses().is_empty());
        let Some(winding) = self.winding(plan).filter(|_| uses_streams) else { return };
        let late = || format!("records were still in flight after {} s", PATIENCE.as_secs());
        let outcome = tokio::time::timeout(PATIENCE, self.empty_out(&winding)).await;
        if let Err(cause) = outcome.unwrap_or_else(|_| Err(late())) {
            let message = format!(
                "plan `{plan}` is stopped before it has written all that it read, so records may be lost or \
                 repeated: {cause}"
            );
            self.state().events.record("plan-cut-short", About::plan(plan), &message, json!({}));
        }
    }

    /// Whether no record is under way in the plan just now.
    pub(crate) async fn has_written_all(&self, plan: &str) -> bool {
        let Some(winding) = self.winding(plan) else { return true };
        tokio::time::timeout(PATIENCE, self.is_drained(&winding)).await == Ok(Ok(true))
    }

    fn winding(&self, plan: &str) -> Option<Winding> {
        let state = self.state();
        let run = state.runs.get(plan).filter(|run| !run.has_ended())?;
        let subscription = |StreamUse { name, subscription }: &StreamUse| {
            Some((state.streams.streams.get(name)?.home.clone(), name.clone(), subscription.clone()?))
        };
        Some(Winding {
            run: run.id,
            hosts: run.nodes_where(|_| true),
            leaders: run.leaders(),
            subscriptions: run.stream_uses().into_iter().filter_map(subscription).collect(),
        })
    }

    async fn empty_out(&self, winding: &Winding) -> Result<(), String> {
        let pauses =
            winding.hosts.iter().map(|host| self.ask_about_streams(host, StreamStep::WindDown(winding.run)));
        try_join_all(Vec::from_iter(pauses)).await?;
        loop {
            // Noted before the checkpoints, so that all before these places is out if those are drained.
            let mut releases = Vec::new();
            for (home, stream, subscription) in &winding.subscriptions {
                let status = self.survey_home(home).await?.remove(stream).transpose()?;
                let found =
                    status.into_iter().flat_map(|it| it.subscriptions).find(|it| it.name == *subscription);
                releases.extend(found.and_then(|it| it.reading).map(|reading| {
                    (
                        home,
                        StreamStep::Release {
                            stream: stream.clone(),
                            subscription: subscription.clone(),
                            reading,
                        },
                    )
                }));
            }
            if self.is_drained(winding).await? && releases.len() == winding.subscriptions.len() {
                let releases = releases.into_iter().map(|(home, step)| self.ask_about_streams(home, step));
                let answers = join_all(Vec::from_iter(releases)).await;
                if answers.iter().all(|answer| matches!(answer, Ok(Reply::Found(true)))) {
                    return Ok(());
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// A record may pass to a region that has just been looked at, so there is a round for each.
    async fn is_drained(&self, Winding { run, leaders, .. }: &Winding) -> Result<bool, String> {
        let reader = RandomState::new().hash_one(run);
        for &(region, ref leader) in Vec::from_iter(leaders.iter().flat_map(|_| leaders)) {
            let pinned = self.ask_step(leader, *run, SavepointStep::Pin { region, reader }).await?;
            // A leader that misses this lets the pin expire.
            let _ =
                self.ask(leader, Command::Savepoint(*run, SavepointStep::Unpin { reader }), PATIENCE).await;
            if !matches!(pinned, Reply::Checkpoint(manifest) if manifest.parts.values().all(|(_, part)| part.is_drained))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
