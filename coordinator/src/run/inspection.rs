//! Which nodes have the files of a running plan's stages. Those that join or restart after it was applied are asked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use garua_node::protocol::{Command, Reply, RunId};
use garua_stage::Facts;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};

use crate::cluster::{CallError, Cluster};
use crate::nodes::Node;
use crate::plans::prepare::INSPECT_TIMEOUT;
use crate::run::Run;
use crate::run::definition::Folders;

/// For each run.
const MAX_OPEN_QUESTIONS: usize = 16;
const MAX_PROBLEM_CHARS: usize = 300;
const RETRY: Duration = Duration::from_secs(2);

/// By stage.
pub(crate) type LaterFindings = BTreeMap<u32, BTreeMap<PeerName, Finding>>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    /// The process that was asked.
    boot: u64,
    /// Its [`Facts::folder`], or why the stage cannot run there.
    pub(crate) outcome: Result<Option<(u64, u64)>, String>,
}

/// Whether the stage could go on at `node` with the files that it has now, and if not why.
pub(crate) fn fit<'a>(run: &'a Run, stage: u32, node: &PeerName) -> Result<(), &'a str> {
    let Some(at_apply) = at_apply(run, stage) else { return Ok(()) };
    let later = |node| finding(run, stage, node).map(|found| &found.outcome);
    let folder = match later(node) {
        Some(outcome) => outcome.as_ref().map_err(String::as_str)?,
        None => at_apply.get(node).ok_or("it is not known to have the files")?,
    };
    // A sink makes its folder when it opens, so what was found before that matches only its like.
    let shares_with = |host| match (later(host), at_apply.get(host)) {
        (Some(Ok(theirs)), _) if later(node).is_some() => theirs == folder,
        (_, theirs) => theirs.is_some() && (theirs == Some(folder) || theirs == at_apply.get(node)),
    };
    let mut hosts = run.instances.iter().filter(|it| it.id.stage == stage).map(|it| &it.location.node);
    match !run.outline().stage(stage).commits || hosts.any(shares_with) {
        true => Ok(()),
        false => Err("it does not share the sink's folder"),
    }
}

/// As [`fit`], where a sink may begin a file of its own.
pub(crate) fn has_files(run: &Run, stage: u32, node: &PeerName) -> bool {
    at_apply(run, stage).is_none() || folder(run, stage, node).is_some()
}

/// The [`Facts::folder`] that the stage has at `node`, if it is known to fit there.
pub(crate) fn folder(run: &Run, stage: u32, node: &PeerName) -> Option<Option<(u64, u64)>> {
    let later = finding(run, stage, node).and_then(|found| found.outcome.clone().ok());
    later.or_else(|| at_apply(run, stage)?.get(node).copied())
}

/// The process of `node` that has yet to be asked about the stage, if any.
pub(crate) fn unasked(run: &Run, stage: u32, name: &PeerName, node: &Node) -> Option<u64> {
    let (at_apply, outline) = (at_apply(run, stage)?, run.outline().stage(stage));
    // Sampling a source's files is dear, and a node that has lost them refuses the instance.
    let is_settled = outline.tied.is_some() || outline.is_source && at_apply.contains_key(name);
    let boot = node.heard.as_ref().filter(|_| node.is_up() && !is_settled)?.boot;
    let is_known = finding(run, stage, name).is_some_and(|found| found.boot == boot);
    (!is_known && node.satisfies(name, outline.place.as_ref())).then_some(boot)
}

fn at_apply(run: &Run, stage: u32) -> Option<&Folders> {
    let definition = run.definition_of(stage);
    definition.inspected.get(&definition.outline.find_number(stage)?.name)
}

fn finding<'a>(run: &'a Run, stage: u32, node: &PeerName) -> Option<&'a Finding> {
    run.findings.get(&stage)?.get(node)
}

fn judge(run: &Run, stage: u32, found: Facts) -> Result<Option<(u64, u64)>, String> {
    let read = run.definition_of(stage).facts_of(stage).filter(|_| run.outline().stage(stage).is_source);
    let has: BTreeSet<&String> = found.files.iter().collect();
    match read.into_iter().flat_map(|facts| &facts.files).find(|file| !has.contains(file)) {
        Some(file) => Err(format!("it lacks {file}")),
        None => Ok(found.folder),
    }
}

impl Cluster {
    /// Waits for no answer. Each wakes the run's driver, which calls this again.
    pub(crate) fn inspect_newcomers(self: &Arc<Self>, plan: &str, id: RunId) {
        let mut state = self.state();
        let Some(it) = state.live(plan, id) else { return };
        let stages =
            (0..it.run.outline().stages.len() as u32).filter(|stage| at_apply(it.run, *stage).is_some());
        let admitted = |stage| it.nodes.satisfying(it.run.outline().stage(stage).place.as_ref());
        let pairs = stages.flat_map(|stage| admitted(stage).map(move |(name, node)| (stage, name, node)));
        let due: Vec<(u32, PeerName, u64)> = pairs
            .filter_map(|(stage, name, node)| {
                Some((stage, name.clone(), unasked(it.run, stage, name, node)?))
            })
            .filter(|(stage, name, _)| !it.run.live.inspecting.contains(&(*stage, name.clone())))
            .take(MAX_OPEN_QUESTIONS.saturating_sub(it.run.live.inspecting.len()))
            .collect();
        for (stage, node, boot) in due {
            it.run.live.inspecting.insert((stage, node.clone()));
            let edition = it.run.definition_of(stage).edition();
            let command = Command::Inspect {
                name: plan.to_owned(),
                text: it.run.definition_of(stage).blueprint.text.clone(),
                stage: it.run.outline().stage(stage).name.clone(),
            };
            let (cluster, plan) = (self.clone(), plan.to_owned());
            self.spawn(async move {
                let answer = cluster.inspect_anew(&node, command).await;
                let mut state = cluster.state();
                let Some(it) = state.live(&plan, id) else { return };
                it.run.live.inspecting.remove(&(stage, node.clone()));
                if let Some(answer) = answer.filter(|_| it.run.definition_of(stage).edition() == edition) {
                    let outcome = (answer.and_then(|found| judge(it.run, stage, found)))
                        .map_err(|problem| problem.chars().take(MAX_PROBLEM_CHARS).collect());
                    it.run.findings.entry(stage).or_default().insert(node, Finding { boot, outcome });
                    it.run.follow_nodes(it.nodes);
                    it.save();
                }
                it.run.live.wake.notify_one();
            });
        }
    }

    /// `None`, after a pause, if it is to be asked again.
    async fn inspect_anew(&self, node: &str, command: Command) -> Option<Result<Facts, String>> {
        match self.ask(node, command, INSPECT_TIMEOUT).await {
            Ok(Reply::Inspected(found)) => Some(found.map_err(|error| error.cause.clone())),
            Ok(_) => Some(Err("its answer is not to the question".into())),
            Err(CallError::Refused(cause)) => Some(Err(cause)),
            Err(CallError::Unanswered(_)) => {
                tokio::time::sleep(RETRY).await;
                None
            }
        }
    }
}
