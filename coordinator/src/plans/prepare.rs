//! From a plan's text to a checked and placed plan. Nodes are asked questions, but nothing changes on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use garua_node::protocol::{Command, Reply};
use garua_plan::{Plan, PlanError, PlanText, StagePlan};
use garua_record::suggest::printable;
use garua_stage::{Facts, Registry};
use garua_transport::PeerName;

use crate::cluster::{CallError, Cluster};
use crate::nodes::Nodes;
use crate::plans::arrangement::{Arrangement, Groundwork};
use crate::plans::placement;
use crate::refusal::Refusal;
use crate::savepoints::Origin;

/// Inspecting a source lists and samples its files.
pub(crate) const INSPECT_TIMEOUT: Duration = Duration::from_secs(15);
const STAGES_INSPECTED_AT_ONCE: usize = 8;

/// The nodes on which a stage can run, with what it finds on each: at least one.
pub(crate) type Findings = BTreeMap<PeerName, Facts>;

impl Cluster {
    /// For a new run.
    pub(crate) async fn prepare(
        &self,
        name: &str,
        (text, plan): (PlanText, Plan),
        version: u32,
        origin: Option<&Origin>,
    ) -> Result<Arrangement, Refusal> {
        self.await_known_nodes().await;
        self.probe_nodes(name).await;
        let (prospects, nodes) = {
            let mut state = self.state();
            (state.prospects(name), state.nodes.clone())
        };
        let mut findings = self.inspect_all(&plan, &text, &nodes, BTreeMap::new()).await;
        if let Some(origin) = origin {
            origin.impose_facts(&plan, &mut findings);
        }
        self.state().pin_to_streams(&plan, &mut findings)?;
        self.state().place_core(&plan, &mut findings);

        let past = origin.map(|origin| origin.past(&plan, &self.registry));
        let groundwork =
            Groundwork::new(plan, text, version, self.registry.clone(), findings, nodes, prospects);
        off_thread(move || groundwork.arrange(past.as_ref())).await
    }

    pub(crate) async fn parse(&self, name: &str, text: &PlanText) -> Result<Plan, Refusal> {
        let (plan, registry) = (self.parse_whole(name, text).await?, self.registry.clone());
        off_thread(move || Ok(registry.split(plan))).await
    }

    /// With no aggregate split.
    pub(crate) async fn parse_whole(&self, name: &str, text: &PlanText) -> Result<Plan, Refusal> {
        let (registry, name, text) = (self.registry.clone(), name.to_owned(), text.clone());
        off_thread(move || parse(&name, &text, &registry)).await
    }

    /// In the order of the plan's stages. No node is asked about those that are `known`, by name.
    pub(crate) async fn inspect_all(
        &self,
        plan: &Plan,
        text: &PlanText,
        nodes: &Nodes,
        mut known: BTreeMap<String, Findings>,
    ) -> Vec<Result<Findings, PlanError>> {
        let find = async |stage, known: Option<Findings>| match known {
            Some(known) => Ok(known),
            None => inspect(self, &plan.name, text, stage, nodes).await,
        };
        let inspections =
            Vec::from_iter(plan.stages.iter().map(|stage| find(stage, known.remove(&stage.name))));
        stream::iter(inspections).buffered(STAGES_INSPECTED_AT_ONCE).collect().await
    }
}

/// A large plan takes long enough to check that the nodes' reports would queue behind it.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, PlanError> + Send + 'static,
) -> Result<T, Refusal> {
    let outcome = tokio::task::spawn_blocking(work).await;
    Ok(outcome.map_err(|error| Refusal::internal(format!("checking the plan broke off: {error}")))??)
}

fn parse(name: &str, text: &PlanText, registry: &Registry) -> Result<Plan, PlanError> {
    let plan = Plan::parse(text, Some(name))?;
    if plan.name != name {
        let mut error =
            PlanError::new(format!("the plan is named `{}`, but the URL names `{name}`", plan.name))
                .with_fix("make them the same, or leave `name` out");
        error.key = Some("name".into());
        return Err(error);
    }
    plan.stages.iter().try_for_each(|stage| registry.type_of(stage).map(drop))?;
    Ok(plan)
}

async fn inspect(
    cluster: &Cluster,
    name: &str,
    text: &PlanText,
    stage: &StagePlan,
    nodes: &Nodes,
) -> Result<Findings, PlanError> {
    let starts = placement::allowed_nodes(stage, nodes)?;
    if cluster.registry.type_of(stage)?.inspect.is_none() {
        return Ok(starts.into_iter().map(|node| (node, Facts::default())).collect());
    }
    // The others are where it could go after a failure.
    let allowed = nodes.satisfying(stage.place.as_ref()).filter(|(_, node)| node.is_up());
    let allowed: Vec<PeerName> = allowed.map(|(name, _)| name.clone()).collect();
    let command = Command::Inspect { name: name.to_owned(), text: text.clone(), stage: stage.name.clone() };
    let (mut findings, mut errors) = (Findings::new(), Vec::new());
    for (node, answer) in cluster.ask_all(allowed, &command, INSPECT_TIMEOUT).await {
        match answer {
            Ok(Reply::Inspected(Ok(facts))) => drop(findings.insert(node, facts)),
            Ok(Reply::Inspected(Err(error))) => errors.push((node, error)),
            Ok(_) => errors.push((node, stage.settings.error("its answer is not to the question"))),
            Err(CallError::Refused(cause) | CallError::Unanswered(cause)) => {
                errors.push((node, stage.settings.error(cause)));
            }
        }
    }
    errors.retain(|(node, _)| starts.contains(node));
    let others = errors.len().saturating_sub(1);
    match errors.into_iter().next().filter(|_| !starts.iter().any(|node| findings.contains_key(node))) {
        None => Ok(findings),
        Some((node, mut error)) => {
            let lead = if others > 0 { "no node can run it; " } else { "" };
            error.cause = format!("{lead}on node `{node}`: {}", error.cause);
            Err(error)
        }
    }
}

pub(crate) fn starts<'a>(stage: &'a StagePlan, found: &'a Findings) -> impl Iterator<Item = &'a PeerName> {
    found.keys().filter(|node| stage.start_on.as_ref().is_none_or(|start| ***node == **start))
}

/// Leaves a source only the nodes that have all the files of `known`, and gives it those. `reader` is what read them.
pub(crate) fn keep_nodes_with(
    known: &Facts,
    reader: &str,
    stage: &StagePlan,
    nodes: &mut Findings,
) -> Result<(), PlanError> {
    let may_start = |node: &str| stage.start_on.as_ref().is_none_or(|start| start == node);
    let mut lack = String::new();
    nodes.retain(|node, found| {
        let present: BTreeSet<String> = std::mem::replace(found, known.clone()).files.into_iter().collect();
        let missing = known.files.iter().find(|file| !present.contains(*file));
        if let Some(file) = missing.filter(|_| may_start(node)) {
            lack = format!("on node `{node}`: it does not find {}, which {reader} reads", printable(file));
        }
        missing.is_none()
    });
    match nodes.keys().any(|node| may_start(node)) {
        true => Ok(()),
        false => Err(stage.settings.error(lack).with_fix("put the file there, and let `path` name it")),
    }
}
