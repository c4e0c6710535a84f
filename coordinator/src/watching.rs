//! Fetching samples, frames and logs from the nodes, only while somebody asks.

use std::time::{Duration, Instant};

use garua_instance::{InstanceId, Side};
use garua_node::protocol::{Command, Reply, RunId};
use garua_record::FieldType;
use garua_record::suggest::{fix_for, quote};
use garua_record::time::{self, format_rfc3339};
use garua_transport::PeerName;
use serde_json::value::RawValue;

use crate::api::{self, Field, FrameQuery, LogLine, Sample, SampleQuery, SampledRecord, StageRole};
use crate::cluster::{CALL_TIMEOUT, CallError, Cluster};
use crate::refusal::Refusal;
use crate::state::State;

const DEFAULT_RECORDS: usize = 20;
const MAX_RECORDS: usize = 1000;
const POLL: Duration = Duration::from_millis(200);

/// One side of a running stage.
struct Watched {
    run: RunId,
    stage: u32,
    side: Side,
    fields: Vec<Field>,
    nodes: Vec<PeerName>,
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
        let Watched { run, stage, side, fields, nodes } = self.watched(plan, stage, query.side).await?;
        let (deadline, mut found) = (Instant::now() + patience, Vec::new());
        loop {
            for (_, answer) in
                self.ask_all(nodes.clone(), &Command::Sample(run, stage, side), CALL_TIMEOUT).await
            {
                let Ok(Reply::Samples(samples)) = answer else { continue };
                found.extend(
                    samples.into_iter().flat_map(|(index, kept)| kept.into_iter().map(move |it| (index, it))),
                );
            }
            if !found.is_empty() || nodes.is_empty() || Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        found.sort_by_key(|(_, sampled)| sampled.time);
        let latest = found.split_off(found.len().saturating_sub(limit)).into_iter();
        let records = latest.filter_map(|(instance, sampled)| {
            Some(SampledRecord {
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
        let Watched { run, stage, side, fields, nodes } = self.watched(plan, name, query.side).await?;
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
        let (command, deadline) =
            (Command::Frame(run, stage, side, field.to_owned()), Instant::now() + patience);
        while Instant::now() < deadline {
            // One after another, since one frame is enough and each may be metered.
            for node in &nodes {
                match self.ask(node, command.clone(), CALL_TIMEOUT).await {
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
            let run = state.plan(plan)?;
            let id = InstanceId { stage: run.outline().find(stage)?, index };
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
        let graph = self.graph(plan).await?;
        let state = self.state();
        let run = state.plan(plan)?;
        let stage = run.definition.outline.find(name)?;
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
        Ok(Watched { run: run.id, stage, side, fields, nodes })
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
