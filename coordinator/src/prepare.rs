//! From a plan's text to a checked and placed plan. Nodes are asked questions, but nothing changes on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use garua_node::protocol::{Command, Reply, cut_into_regions};
use garua_plan::{Plan, PlanError, PlanText, Role, StagePlan};
use garua_stage::check::{check, check_files};
use garua_stage::{Facts, Registry, Stage};
use garua_transport::PeerName;

use crate::cluster::{CallError, Cluster};
use crate::nodes::{Node, Nodes, spare_draining};
use crate::outline::Outline;
use crate::placement::{self, CannotTalk, Loads, Placement};
use crate::refusal::Refusal;
use crate::run::Definition;
use crate::savepoints::Origin;

/// Inspecting a source lists and samples its files.
pub(crate) const INSPECT_TIMEOUT: Duration = Duration::from_secs(15);
const STAGES_INSPECTED_AT_ONCE: usize = 8;

/// The nodes on which a stage can run, with what it finds on each: at least one.
pub(crate) type Findings = BTreeMap<PeerName, Facts>;

pub(crate) async fn prepare(
    cluster: &Cluster,
    name: &str,
    text: PlanText,
    origin: Option<&Origin>,
) -> Result<(Definition, Placement), Refusal> {
    let (registry, plan_name, plan_text) = (cluster.registry.clone(), name.to_owned(), text.clone());
    let plan = Arc::new(off_thread(move || parse(&plan_name, &plan_text, &registry)).await?);

    cluster.await_known_nodes().await;
    cluster.probe_nodes().await;
    let (nodes, loads) = {
        let state = cluster.state();
        (state.nodes.clone(), state.loads(Some(name)))
    };
    let inspections: Vec<_> =
        plan.stages.iter().map(|stage| inspect(cluster, name, &text, stage, &nodes)).collect();
    let mut findings: Vec<_> = stream::iter(inspections).buffered(STAGES_INSPECTED_AT_ONCE).collect().await;
    if let Some(origin) = origin {
        origin.impose_facts(&plan, &mut findings);
    }
    cluster.state().pin_to_streams(&plan, &mut findings)?;

    let registry = cluster.registry.clone();
    off_thread(move || arrange(&plan, text, &registry, findings, &nodes, loads)).await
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
    let allowed =
        nodes.iter().filter(|(name, node)| node.is_up() && node.satisfies(name, stage.place.as_ref()));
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

fn arrange(
    plan: &Plan,
    text: PlanText,
    registry: &Registry,
    mut findings: Vec<Result<Findings, PlanError>>,
    nodes: &Nodes,
    loads: Loads,
) -> Result<(Definition, Placement), PlanError> {
    let mut facts = vec![Facts::default(); plan.stages.len()];
    for ((stage, found), facts) in plan.stages.iter().zip(&mut findings).zip(&mut facts) {
        if let (Role::Source, Ok(found)) = (stage.role, found) {
            *facts = agree_on_files(stage, found, nodes, &loads);
        }
    }
    // What is wrong with the plan itself is told before what is missing on a node.
    let mut graph = check(plan, registry, &facts, 1)?;
    let findings: Vec<Findings> = findings.into_iter().collect::<Result<_, _>>()?;

    let outline = Outline::of(&graph);
    let candidates: Vec<Vec<PeerName>> = plan
        .stages
        .iter()
        .zip(&findings)
        .map(|(stage, found)| starts(stage, found).cloned().collect())
        .collect();
    let preferred: Vec<_> = candidates.iter().map(|names| spare_draining(names.clone(), nodes)).collect();
    let placement = placement::place(&outline, &preferred, nodes, loads.clone())
        .or_else(|_| placement::place(&outline, &candidates, nodes, loads))
        .map_err(|pair| cannot_talk(plan, &pair, &candidates))?;
    let nodes_of = |stage: usize| outline.instances_of(stage as u32).filter_map(|id| placement.get(&id));
    for (position, (found, facts)) in findings.iter().zip(&mut facts).enumerate() {
        if let Some(on_its_node) = nodes_of(position).next().and_then(|node| found.get(node))
            && !outline.stage(position as u32).is_source
        {
            facts.clone_from(on_its_node);
        }
    }
    check_files(plan, &facts, |one, other| nodes_of(one).any(|node| nodes_of(other).any(|it| it == node)))?;

    // A stage that is tied to a machine is as good as pinned to it, and so is one whose label is at one site only.
    let site = |(position, stage): (usize, &Stage)| {
        let is_open_to = |(name, node): &(&PeerName, &Node)| match stage.tied() {
            Some(_) => nodes_of(position).any(|host| host == *name),
            None => stage.place.is_some() && node.satisfies(name, stage.place.as_ref()),
        };
        let sites: BTreeSet<&String> =
            nodes.iter().filter(is_open_to).map(|(_, node)| &node.info.site).collect();
        sites.first().filter(|_| sites.len() == 1).map(|site| (*site).clone())
    };
    let sites: Vec<Option<String>> = graph.stages.iter().enumerate().map(site).collect();
    cut_into_regions(&mut graph, &sites);
    let needs_inspection = |stage| registry.type_of(stage).is_ok_and(|found| found.inspect.is_some());
    let inspected = (plan.stages.iter().zip(&findings)).map(|(stage, found)| {
        needs_inspection(stage)
            .then(|| found.iter().map(|(node, facts)| (node.clone(), facts.folder)).collect())
    });

    let (outline, inspected) = (Outline::of(&graph), inspected.collect());
    let (name, guarantee) = (plan.name.clone(), plan.guarantee.to_string());
    Ok((
        Definition { name, text, facts, sites, inspected, outline, guarantee, notes: graph.notes },
        placement,
    ))
}

pub(crate) fn starts<'a>(stage: &'a StagePlan, found: &'a Findings) -> impl Iterator<Item = &'a PeerName> {
    found.keys().filter(|node| stage.start_on.as_ref().is_none_or(|start| ***node == **start))
}

/// A source's instances share one list of files. Keeps the nodes that have those of the least loaded.
fn agree_on_files(stage: &StagePlan, found: &mut Findings, nodes: &Nodes, loads: &Loads) -> Facts {
    let preferred = spare_draining(starts(stage, found).cloned().collect(), nodes);
    let chosen = placement::least_loaded(&preferred, loads).and_then(|node| found.get(node));
    let chosen = chosen.cloned().unwrap_or_default();
    found.retain(|_, facts| facts.files == chosen.files);
    chosen
}

fn cannot_talk(plan: &Plan, pair: &CannotTalk, candidates: &[Vec<PeerName>]) -> PlanError {
    let stage = |position: u32| &plan.stages[position as usize];
    let nodes = |position: u32| candidates[position as usize].join("`, `");
    let cause = format!(
        "it can run only on `{}`, and `{}` only on `{}`; nodes that only dial out cannot talk to each other",
        nodes(pair.stage),
        stage(pair.neighbour).name,
        nodes(pair.neighbour),
    );
    let error = stage(pair.stage).settings.error(cause);
    error.with_fix("give one of the nodes --listen, or put a stage between them on a node that listens")
}
