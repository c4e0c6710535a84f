//! Fetching samples, frames and logs from the nodes, only while somebody asks.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use garua_instance::{Instance, InstanceId, Side};
use garua_node::protocol::{Command, Reply, RunId};
use garua_plan::split_share_name;
use garua_record::FieldType;
use garua_record::suggest::{fix_for, quote};
use garua_record::time::{self, format_rfc3339};
use garua_transport::PeerName;
use serde_json::value::RawValue;

use crate::api::{self, Field, FrameQuery, LogLine, Sample, SampleQuery, SampledRecord, StageRole};
use crate::cluster::{CALL_TIMEOUT, CallError, Cluster};
use crate::refusal::Refusal;
use crate::run::Run;
use crate::state::State;

const DEFAULT_RECORDS: usize = 20;
const MAX_RECORDS: usize = 1000;
const POLL: Duration = Duration::from_millis(200);

/// One side of a running stage.
struct Watched {
    side: Side,
    fields: Vec<Field>,
    posts: Vec<Post>,
}

/// A node that has instances of it.
struct Post {
    node: PeerName,
    run: RunId,
    stage: u32,
    /// For a stage with `each`.
    site: Option<String>,
}

impl Cluster {
    pub(crate) async fn sample(
        &self,
        plan: &str,
        stage: &str,
        query: SampleQuery,
        patience: Duration,
    ) -> Result<Sample, Refusal> {
        let limit = query.limit.unwrap_or(DEFAULT_RECORDS);
        if !(1..=MAX_RECORDS).contains(&limit) {
            return Err(Refusal::invalid(format!("`limit` is not from 1 to {MAX_RECORDS}")));
        }
        let Watched { side, fields, posts } = self.watched(plan, stage, query.side).await?;
        let (deadline, mut found) = (Instant::now() + patience, Vec::new());
        loop {
            let asked = posts
                .iter()
                .map(|it| self.ask(&it.node, Command::Sample(it.run, it.stage, side), CALL_TIMEOUT));
            for (post, answer) in posts.iter().zip(join_all(Vec::from_iter(asked)).await) {
                let Ok(Reply::Samples(samples)) = answer else { continue };
                found.extend(
                    samples
                        .into_iter()
                        .flat_map(|(index, kept)| kept.into_iter().map(move |it| (post, index, it))),
                );
            }
            if !found.is_empty() || posts.is_empty() || Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        found.sort_by_key(|(.., sampled)| sampled.time);
        let latest = found.split_off(found.len().saturating_sub(limit)).into_iter();
        let records = latest.filter_map(|(post, instance, sampled)| {
            Some(SampledRecord {
                site: post.site.clone(),
                instance,
                number: sampled.number,
                record: RawValue::from_string(sampled.json).ok()?,
            })
        });
        Ok(Sample { fields, records: records.collect() })
    }

    /// A JPEG.
    pub(crate) async fn frame(
        &self,
        plan: &str,
        name: &str,
        query: FrameQuery,
        patience: Duration,
    ) -> Result<Option<Vec<u8>>, Refusal> {
        let Watched { side, fields, posts } = self.watched(plan, name, query.side).await?;
        let images = fields.iter().filter(|it| it.kind == FieldType::Image.name()).map(|it| it.name.as_str());
        let field = images.clone().find(|name| query.field.as_deref().is_none_or(|asked| asked == *name));
        let field =
            field.ok_or_else(|| match query.field.as_ref().filter(|_| images.clone().next().is_some()) {
                Some(asked) => Refusal::not_found(format!(
                    "`{name}` has no image {}; {}",
                    quote(asked),
                    fix_for(asked, images)
                )),
                None => Refusal::not_found(format!("the records of `{name}` have no image on that side")),
            })?;
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            // One after another, since one frame is enough and each may be metered.
            for Post { node, run, stage, .. } in &posts {
                match self.ask(node, Command::Frame(*run, *stage, side, field.to_owned()), CALL_TIMEOUT).await
                {
                    Ok(Reply::Frame(Some(jpeg))) => return Ok(Some(jpeg)),
                    Err(CallError::Refused(cause)) => {
                        return Err(Refusal::conflict(format!("node `{node}`: {cause}")));
                    }
                    _ => {}
                }
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(None)
    }

    pub(crate) async fn log(&self, plan: &str, stage: &str, index: u32) -> Result<Vec<LogLine>, Refusal> {
        let (command, nodes) = {
            let state = self.state();
            state.refuse_without_site(plan, stage)?;
            let run = state.plan(plan)?;
            let id = InstanceId { stage: find_open(run, stage)?, index };
            let instance = run.instance(id);
            let instance =
                instance.ok_or_else(|| Refusal::not_found(format!("`{stage}` has no instance {index}")))?;
            let others = run.peers.keys().filter(|node| **node != instance.location.node);
            (Command::Log(run.id, id), state.those_up(others.chain([&instance.location.node])))
        };
        let mut lines = Vec::new();
        for (node, answer) in self.ask_all(nodes, &command, CALL_TIMEOUT).await {
            let Ok(Reply::Log(log)) = answer else { continue };
            lines.extend(
                log.into_iter()
                    .filter(|line| time::RANGE.contains(&line.time))
                    .map(|line| (node.clone(), line)),
            );
        }
        lines.sort_by_key(|(_, line)| line.time);
        let shown = lines.into_iter().map(|(node, line)| LogLine {
            time: format_rfc3339(line.time),
            level: line.level,
            node: node.to_string(),
            message: line.message,
        });
        Ok(shown.collect())
    }

    async fn watched(&self, plan: &str, name: &str, side: Option<api::Side>) -> Result<Watched, Refusal> {
        let runs = self.state().runs_to_watch(plan, name);
        let mut all: Option<Watched> = None;
        for run in runs {
            let one = self.watched_in(&run, name, side).await?;
            match &mut all {
                Some(all) => all.posts.extend(one.posts),
                None => all = Some(one),
            }
        }
        all.ok_or_else(|| Refusal::conflict(format!("no site runs `{name}` just now")))
    }

    async fn watched_in(&self, plan: &str, name: &str, side: Option<api::Side>) -> Result<Watched, Refusal> {
        let graph = self.graph(plan).await?;
        let state = self.state();
        let run = state.plan(plan)?;
        let stage = find_open(run, name)?;
        let described = graph.stages.iter().find(|it| it.name == name);
        let described =
            described.ok_or_else(|| Refusal::conflict("the plan is changing just now; try again"))?;
        if run.has_ended() {
            return Err(Refusal::conflict("the plan has ended, and no records pass"));
        }
        let (side, fields) = match side == Some(api::Side::In) || described.role == StageRole::Sink {
            true => (Side::Input, described.input_fields.clone()),
            false => (Side::Output, described.fields.clone()),
        };
        let has_side = side == Side::Output || described.role != StageRole::Source;
        let nodes = state.those_up(&run.nodes_where(|instance| has_side && instance.id.stage == stage));
        let site = split_share_name(plan).1;
        let post = |node| Post { node, run: run.id, stage, site: site.map(String::from) };
        Ok(Watched { side, fields, posts: nodes.into_iter().map(post).collect() })
    }
}

/// The number of a stage whose records may be shown.
fn find_open(run: &Run, name: &str) -> Result<u32, Refusal> {
    let stage = run.definition.outline.find(name)?;
    match run.definition.outline.stage(stage).is_confined {
        true => Err(Refusal::conflict(Instance::CONFINED)),
        false => Ok(stage),
    }
}

impl State {
    fn those_up<'a>(&self, nodes: impl IntoIterator<Item = &'a PeerName>) -> Vec<PeerName> {
        nodes
            .into_iter()
            .filter(|name| self.nodes.get(*name).is_some_and(|node| node.is_up()))
            .cloned()
            .collect()
    }
}
