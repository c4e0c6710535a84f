//! Giving a plan its streams: where its stages must run, and whether it may use them.

use std::collections::{BTreeMap, BTreeSet};

use garua_instance::InstanceId;
use garua_node::protocol::RunId;
use garua_plan::{Plan, PlanError, StagePlan};
use garua_record::Schema;
use garua_stage::StreamUse;
use garua_streams::{Budget, MAX_STREAMS, check_readable, merge_fields, stream_use};
use garua_transport::PeerName;
use serde_json::json;

use super::{Stream, TURN};
use crate::cluster::Cluster;
use crate::events::About;
use crate::plans::arrangement::Arrangement;
use crate::plans::prepare::Findings;
use crate::refusal::Refusal;
use crate::state::State;

impl State {
    /// Leaves each stream stage only its stream's home to run on, and gives a subscriber the stream's fields.
    pub(crate) fn pin_to_streams(
        &self,
        plan: &Plan,
        findings: &mut [Result<Findings, PlanError>],
    ) -> Result<(), PlanError> {
        let mut uses = Vec::new();
        for (position, stage) in plan.stages.iter().enumerate() {
            uses.extend(stream_use(&plan.name, stage)?.map(|used| (position, stage, used)));
        }
        for (position, stage, used) in &uses {
            let known = self.streams.streams.get(&used.name);
            let fields = known.map(|stream| &stream.fields).filter(|fields| !fields.fields().is_empty());
            if used.subscription.is_some() && fields.is_none() && !stage.settings.has("schema") {
                let cause = match known {
                    None => self.streams.unknown(&used.name),
                    Some(_) => format!("stream `{}` has had no publisher yet", used.name),
                };
                let fix = "apply its publisher first, or declare a `schema` here to wait for one";
                return Err(stage.settings.error_at("name", cause).with_fix(fix));
            }
            let siblings =
                uses.iter().filter(|(other, _, theirs)| other != position && theirs.name == used.name);
            let siblings: Vec<BTreeSet<PeerName>> = siblings
                .filter_map(|(other, stage, _)| Some(starts(stage, findings[*other].as_ref().ok()?)))
                .collect();
            let Ok(found) = &mut findings[*position] else { continue };
            let mut possible = starts(stage, found);
            match known {
                Some(Stream { home, .. }) if !possible.contains(home) => {
                    return Err(self.cannot_run_at_home(stage, &used.name, home));
                }
                Some(Stream { home, .. }) => found.retain(|node, _| node == home),
                // They all have to be on the one node that becomes its home.
                None if !siblings.is_empty() => {
                    possible.retain(|node| siblings.iter().all(|theirs| theirs.contains(node)));
                    let home = possible.first().ok_or_else(|| {
                        let cause =
                            format!("no one node can run all the stages that use stream `{}`", used.name);
                        stage.settings.error_at("place", cause).with_fix("place them together")
                    })?;
                    found.retain(|node, _| node == home);
                }
                None => {}
            }
            for facts in found.values_mut() {
                // A savepoint's state is of the fields that it had.
                facts.sampled =
                    facts.sampled.take().or(fields.filter(|_| used.subscription.is_some()).cloned());
                facts.stream = Some(used.clone());
            }
        }
        Ok(())
    }

    fn cannot_run_at_home(&self, stage: &StagePlan, stream: &str, home: &PeerName) -> PlanError {
        let lives = format!("stream `{stream}` lives on node `{home}`");
        let key = if stage.start_on.is_some() { "start_on" } else { "place" };
        match self.nodes.get(home) {
            Some(node) if node.is_up() && stage.settings.has(key) => stage
                .settings
                .error_at(key, format!("{lives}, and this stage must run there"))
                .with_fix("remove the key"),
            _ => (stage.settings.error_at("name", format!("{lives}, which does not answer")))
                .with_fix("start that node"),
        }
    }

    pub(crate) fn check_streams(&self, arranged: &Arrangement) -> Result<(), Refusal> {
        self.streams_with(arranged).map(drop)
    }

    /// The plan's streams as they are to be from now on.
    fn streams_with(&self, arranged: &Arrangement) -> Result<BTreeMap<String, Stream>, Refusal> {
        let Arrangement { definition, placement, plan, graph, .. } = arranged;
        let mut changed: BTreeMap<String, Stream> = BTreeMap::new();
        for (number, used) in definition.stream_uses() {
            let stage = &graph.stages[number as usize];
            let settings = &plan.stages[definition.outline.stage(number).position].settings;
            if definition.stream_uses().any(|(other, theirs)| other < number && theirs == used) {
                let cause = format!("another stage of the plan {} too", describe(used));
                return Err(settings.error_at("name", cause).with_fix("use one stage for both").into());
            }
            if let Some((other, _)) =
                self.stream_users().find(|(other, it)| *other != plan.name && *it == used)
            {
                let what = describe(used);
                return Err(Refusal::conflict(format!(
                    "the plan `{other}` {what}, which one plan does at a time"
                )));
            }
            let home = placement.get(&InstanceId { stage: number, index: 0 }).cloned().unwrap_or_default();
            let stream = changed.entry(used.name.clone()).or_insert_with(|| {
                self.streams.streams.get(&used.name).cloned().unwrap_or_else(|| Stream {
                    home: home.clone(),
                    fields: Schema::default(),
                    budget: Budget::default(),
                    id: None,
                    told_lost: BTreeMap::new(),
                })
            });
            if stream.home != home {
                let (name, home) = (&used.name, &stream.home);
                return Err(Refusal::conflict(format!(
                    "stream `{name}` has just been made on `{home}`; try again"
                )));
            }
            match stage.output() {
                Some(wanted) => check_readable(&stream.fields, wanted).map_err(|cause| {
                    settings.error_at("schema", cause).with_fix("declare it as the stream has it")
                })?,
                None => {
                    let fix = "cast or rename it in a `map` stage, or delete the stream";
                    stream.fields = merge_fields(&stream.fields, &stage.input)
                        .map_err(|cause| settings.error_at("name", cause).with_fix(fix))?;
                    stream.budget = Budget::from_settings(settings)?;
                }
            }
        }
        let new = changed.keys().filter(|name| !self.streams.streams.contains_key(*name)).count();
        if self.streams.streams.len() + new > MAX_STREAMS {
            return Err(Refusal::conflict(format!(
                "the cluster has its limit of {MAX_STREAMS} streams; delete one"
            )));
        }
        Ok(changed)
    }
}

impl Cluster {
    /// Records the streams of a run that is about to be opened or changed. No other plan gets them meanwhile.
    pub(crate) async fn admit_to_streams(&self, run: RunId, arranged: &Arrangement) -> Result<(), Refusal> {
        let definition = &arranged.definition;
        if definition.stream_uses().next().is_none() {
            return Ok(());
        }
        let _turn = self.turn(TURN).await;
        {
            let mut state = self.state();
            for (name, stream) in state.streams_with(arranged)? {
                if !state.streams.streams.contains_key(&name) {
                    let about = About { plan: Some(&definition.name), node: Some(&stream.home) };
                    let message = format!("stream `{name}` was made on node `{}`", stream.home);
                    state.events.record("stream-created", about, &message, json!({ "stream": name }));
                }
                state.streams.put(&name, stream);
            }
            let mut claims = std::mem::take(&mut state.streams.claims);
            claims.retain(|(other, ..)| *other != run && state.is_opening_or_drafting(*other));
            claims.extend(
                definition.stream_uses().map(|(_, used)| (run, definition.name.clone(), used.clone())),
            );
            state.streams.claims = claims;
        }
        Ok(self.store.flush().await?)
    }
}

fn starts(stage: &StagePlan, found: &Findings) -> BTreeSet<PeerName> {
    crate::plans::prepare::starts(stage, found).cloned().collect()
}

fn describe(StreamUse { name, subscription }: &StreamUse) -> String {
    match subscription {
        None => format!("publishes to stream `{name}`"),
        Some(subscription) => format!("reads stream `{name}` as `{subscription}`"),
    }
}
