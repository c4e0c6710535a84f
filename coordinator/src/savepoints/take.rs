//! Taking a savepoint of a running plan.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use garua_node::protocol::{Blueprint, Command, PIN_LEASE, Reply, RunId, SavepointStep};
use garua_record::time::now;
use garua_region::Manifest;
use garua_transport::PeerName;
use serde_json::json;

use super::SEGMENTS_IN_FLIGHT;
use super::file::{self, Head, Label};
use super::folder::Draft;
use super::rounds::{MAX_ROUNDS, Rounds, Verdict};
use super::shape::Shape;
use crate::api::{PlanState, Savepoint};
use crate::cluster::{CALL_TIMEOUT, Cluster};
use crate::events::About;
use crate::refusal::Refusal;
use crate::run::definition::Definition;

const OFF_TOPIC: &str = "the answer of its leader is not to the question";

struct Taking<'a> {
    cluster: &'a Cluster,
    run: RunId,
    definition: Arc<Definition>,
    serial: u32,
    /// By the numbers of their regions.
    leaders: BTreeMap<usize, PeerName>,
    reader: u64,
}

impl Cluster {
    pub(crate) async fn take_savepoint(
        self: Arc<Self>,
        plan: String,
        name: String,
    ) -> Result<Savepoint, Refusal> {
        self.await_known_nodes().await;
        let taking = Taking::new(&self, &plan)?;
        let draft = self.savepoints.draft(name).await?;
        let copied = tokio::select! {
            copied = taking.copy_to(&draft) => copied,
            never = taking.renew_pins() => never,
        };
        // A leader that misses this lets the pins expire.
        let (cluster, (leaders, unpin)) =
            (self.clone(), taking.to_all(SavepointStep::Unpin { reader: taking.reader }));
        self.spawn(async move { drop(cluster.ask_all(leaders, &unpin, CALL_TIMEOUT).await) });
        copied?;
        let savepoint = draft.keep().await?;
        let message = format!("savepoint `{}` was taken of plan `{plan}`", savepoint.name);
        self.state().events.record("savepoint-taken", About::plan(&plan), &message, json!(savepoint));
        Ok(savepoint)
    }
}

impl<'a> Taking<'a> {
    fn new(cluster: &'a Cluster, plan: &str) -> Result<Self, Refusal> {
        let state = cluster.state();
        if state.fleets.get(garua_plan::split_share_name(plan).0).is_some() {
            return Err(Refusal::invalid(
                "a plan with `each` has no savepoints, since its sites share no moment",
            ));
        }
        let run = state.plan(plan)?;
        if let Some((_, stage)) = run.outline().numbered().find(|(_, stage)| stage.is_confined) {
            let stage = &stage.name;
            return Err(Refusal::invalid(format!(
                "a savepoint would take the state of `{stage}` away from its site, which `stay_on_site` forbids"
            )));
        }
        if run.has_ended() || run.state == PlanState::Failed {
            let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            let detail = format!("a savepoint needs a running plan, and `{plan}` is {}{reason}", run.state);
            return Err(Refusal::conflict(detail));
        }
        if let Some(change) = &run.change {
            let detail = format!(
                "the plan is changing, as operation {}; try again when that has ended",
                change.operation
            );
            return Err(Refusal::conflict(detail));
        }
        let leaders = run.leaders().into_iter().map(|(region, leader)| (region as usize, leader)).collect();
        let reader = RandomState::new().hash_one(now());
        Ok(Self {
            cluster,
            run: run.id,
            definition: run.definition.clone(),
            serial: run.serial,
            leaders,
            reader,
        })
    }

    async fn copy_to(&self, draft: &Arc<Draft>) -> Result<(), Refusal> {
        let Definition { name, blueprint: Blueprint { text, facts, seating, .. }, .. } = &*self.definition;
        let (plan, graph) = self.cluster.rebuild(self.definition.clone()).await?;
        let stages = Shape::all(&plan, &graph, facts).into_iter().zip(facts.iter().cloned()).collect();
        let (manifests, has_overlap) = self.pin_fitting(Rounds::new(graph)).await?;
        let head = Head {
            text: text.clone(),
            stages,
            seating: seating.clone(),
            serial: self.serial,
            last_term: self.last_term(&manifests)?,
            has_overlap,
            manifests,
        };
        draft.append(file::beginning(&Label { plan: name.clone(), taken_at_micros: now() }, &head)).await?;

        for (&region, manifest) in self.leaders.keys().zip(&head.manifests) {
            let reads =
                stream::iter(manifest.segment_ids()).map(|id| self.ask(region, SavepointStep::Read(id)));
            let mut replies = reads.buffered(SEGMENTS_IN_FLIGHT);
            while let Some(reply) = replies.next().await {
                let Reply::Segment(segment) = reply? else { return Err(self.refuse(region, OFF_TOPIC)) };
                draft.append(file::frame(&segment)).await?;
            }
        }
        Ok(())
    }

    /// A checkpoint of each region, and whether they overlap.
    async fn pin_fitting(&self, mut rounds: Rounds) -> Result<(Vec<Manifest>, bool), Refusal> {
        loop {
            let one_way = |node: &PeerName| {
                self.cluster.transport.link(node).map_or(Duration::ZERO, |link| link.rtt / 2)
            };
            let ways = Vec::from_iter(self.leaders.iter().map(|(region, leader)| (*region, one_way(leader))));
            let longest = ways.iter().map(|(_, way)| *way).max().unwrap_or_default();
            let pins =
                ways.into_iter().map(|(region, way)| self.pin(region, rounds.delay(region) + longest - way));
            let manifests = try_join_all(Vec::from_iter(pins)).await?;
            let serials =
                || manifests.iter().flat_map(|it| it.parts.values()).map(|(_, part)| part.stance.serial);
            if serials().any(|serial| serial > self.serial) {
                return Err(Refusal::conflict("the plan began to change first; try again"));
            }
            // An instance may have yet to hear that the latest change is over.
            let verdict = match serials().any(|serial| serial < self.serial) {
                true => rounds.pass(),
                false => rounds.judge(&manifests),
            };
            match verdict {
                Verdict::Fit { has_overlap } => return Ok((manifests, has_overlap)),
                Verdict::Again => {}
                Verdict::GiveUp => {
                    return Err(Refusal::conflict(format!(
                        "the checkpoints of the plan's regions did not fit together in {MAX_ROUNDS} tries; \
                         try again, or under less load"
                    )));
                }
            }
        }
    }

    async fn pin(&self, region: usize, delay: Duration) -> Result<Manifest, Refusal> {
        tokio::time::sleep(delay).await;
        match self.ask(region, SavepointStep::Pin { region: region as u32, reader: self.reader }).await? {
            Reply::Checkpoint(manifest) => Ok(manifest),
            _ => Err(self.refuse(region, OFF_TOPIC)),
        }
    }

    /// A sender may have heard of a later term than its receiver's checkpoint has.
    fn last_term(&self, manifests: &[Manifest]) -> Result<u32, Refusal> {
        let mut state = self.cluster.state();
        let ended = || Refusal::conflict("the plan ended before the savepoint was taken");
        let it = state.live(&self.definition.name, self.run).ok_or_else(ended)?;
        let terms = it.run.regions.iter().map(|region| region.term.number);
        Ok(terms.chain(manifests.iter().map(|manifest| manifest.id.epoch.term)).max().unwrap_or(0))
    }

    async fn renew_pins<T>(&self) -> T {
        let (leaders, renew) = self.to_all(SavepointStep::Renew { reader: self.reader });
        loop {
            tokio::time::sleep(PIN_LEASE / 6).await;
            self.cluster.ask_all(leaders.clone(), &renew, CALL_TIMEOUT).await;
        }
    }

    fn to_all(&self, step: SavepointStep) -> (BTreeSet<PeerName>, Command) {
        (self.leaders.values().cloned().collect(), Command::Savepoint(self.run, step))
    }

    async fn ask(&self, region: usize, step: SavepointStep) -> Result<Reply, Refusal> {
        let reply = self.cluster.ask_step(&self.leaders[&region], self.run, step).await;
        reply.map_err(|cause| self.refuse(region, &cause))
    }

    fn refuse(&self, region: usize, cause: &str) -> Refusal {
        Refusal::conflict(format!("cannot save {}: {cause}", self.definition.outline.describe_region(region)))
    }
}
