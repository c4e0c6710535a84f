//! Checking, placing and seating a plan whose stages the nodes have inspected. Nothing here waits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::InstanceId;
use garua_node::protocol::{Blueprint, Favour};
use garua_placement::Demand;
use garua_plan::{Place, Plan, PlanError, PlanText, Policy, Role, StagePlan};
use garua_stage::check::{Seating, check_files, check_scaled, cut};
use garua_stage::{Facts, Graph, Registry};
use garua_transport::PeerName;

use crate::nodes::rooms::{Prospects, mebibytes};
use crate::nodes::{Node, Nodes, spare_draining};
use crate::plans::placement::{self, Misfit, Placement, Reasons};
use crate::plans::prepare::{Findings, starts};
use crate::run::definition::Definition;
use crate::run::outline::Outline;

/// A plan, and what is known of the cluster for it.
pub(crate) struct Groundwork {
    pub(crate) plan: Plan,
    text: PlanText,
    version: u32,
    registry: Registry,
    /// These two are in the order of the plan's stages. Only sources have their facts before they are placed.
    findings: Vec<Result<Findings, PlanError>>,
    facts: Vec<Facts>,
    nodes: Nodes,
    prospects: Prospects,
}

/// What the next edition of a run goes on from, or a run that starts from a savepoint.
pub(crate) struct Past {
    pub(crate) seating: Seating,
    /// The number that the edition gets.
    pub(crate) edition: u32,
    /// The stages that go on, by name.
    pub(crate) kept: BTreeMap<String, Kept>,
    /// Its regions have holders, and so cannot be given other homes.
    pub(crate) is_running: bool,
}

pub(crate) struct Kept {
    /// If not as its plan says.
    pub(crate) instances: Option<u32>,
    /// Of the instances that it has now.
    pub(crate) hosts: Vec<PeerName>,
}

pub(crate) struct Arrangement {
    pub(crate) definition: Definition,
    pub(crate) placement: Placement,
    pub(crate) reasons: Reasons,
    pub(crate) plan: Plan,
    pub(crate) graph: Arc<Graph>,
}

impl Groundwork {
    pub(crate) fn new(
        plan: Plan,
        text: PlanText,
        version: u32,
        registry: Registry,
        mut findings: Vec<Result<Findings, PlanError>>,
        nodes: Nodes,
        prospects: Prospects,
    ) -> Self {
        let facts = plan.stages.iter().zip(&mut findings).map(|(stage, found)| match (stage.role, found) {
            (Role::Source, Ok(found)) => agree_on_files(stage, found, &nodes, &prospects),
            _ => Facts::default(),
        });
        Self { facts: facts.collect(), plan, text, version, registry, findings, nodes, prospects }
    }

    /// Its stages are in the plan's order.
    pub(crate) fn check(&self, past: Option<&Past>) -> Result<Graph, PlanError> {
        let instances = |stage: &str| past?.kept.get(stage)?.instances;
        check_scaled(&self.plan, &self.registry, &self.facts, 1, &instances)
    }

    pub(crate) fn arrange(mut self, past: Option<&Past>) -> Result<Arrangement, PlanError> {
        // What is wrong with the plan itself is told before what is missing on a node.
        let mut graph = self.check(past)?;
        let findings: Vec<Findings> =
            std::mem::take(&mut self.findings).into_iter().collect::<Result<_, _>>()?;
        let (placement, reasons) = self.place(&graph, &findings, past)?;
        let hosts =
            |stage: usize| placement.iter().filter(move |(id, _)| id.stage as usize == stage).map(|it| it.1);
        let hosts: Vec<BTreeSet<&PeerName>> =
            (0..graph.stages.len()).map(|stage| hosts(stage).collect()).collect();
        for (position, found) in
            findings.iter().enumerate().filter(|it| self.plan.stages[it.0].role != Role::Source)
        {
            let on_its_node = hosts[position].iter().find_map(|node| found.get(*node));
            self.facts[position] = on_its_node.or(found.values().next()).cloned().unwrap_or_default();
        }
        check_files(&self.plan, &self.facts, |one, other| !hosts[one].is_disjoint(&hosts[other]))?;
        self.cut(&mut graph, &hosts);
        let seating = past.map_or_else(|| Ok(Seating::of(&graph)), |past| past.seat(&graph))?;

        let Self { plan, text, version, registry, facts, .. } = self;
        let needs_inspection = |stage| registry.type_of(stage).is_ok_and(|found| found.inspect.is_some());
        let folders =
            |found: &Findings| found.iter().map(|(node, facts)| (node.clone(), facts.folder)).collect();
        let inspected = plan.stages.iter().zip(&findings).filter(|(stage, _)| needs_inspection(stage));
        let inspected = inspected.map(|(stage, found)| (stage.name.clone(), folders(found))).collect();
        let renumber = |id: InstanceId| {
            Some(InstanceId { stage: seating.number(&plan.stages[id.stage as usize].name)? as u32, ..id })
        };
        let placement = placement.into_iter().filter_map(|(id, node)| Some((renumber(id)?, node))).collect();
        let reasons = reasons.into_iter().filter_map(|(id, reason)| Some((renumber(id)?, reason))).collect();
        let blueprint = Blueprint { version, text, facts, seating };
        let (plan, graph) = blueprint.build(&plan.name, &registry)?;
        check_confinement(&plan, &graph)?;
        let definition = Definition::new(blueprint, inspected, &plan, &graph);
        Ok(Arrangement { definition, placement, reasons, plan, graph: Arc::new(graph) })
    }

    /// By the stages' positions in the plan.
    fn place(
        &self,
        graph: &Graph,
        findings: &[Findings],
        past: Option<&Past>,
    ) -> Result<(Placement, Reasons), PlanError> {
        let Self { plan, nodes, prospects, .. } = self;
        let outline = Outline::of(plan, graph);
        let mut candidates: Vec<Vec<PeerName>> = plan
            .stages
            .iter()
            .zip(findings)
            .map(|(stage, found)| {
                let equipped =
                    |name: &PeerName| nodes.get(name).is_none_or(|it| !it.lacks_gpu_for(stage.needs));
                starts(stage, found).filter(|name| equipped(name)).cloned().collect()
            })
            .collect();
        self.heed_refusals(&mut candidates, past)?;
        let preferred: Vec<_> = candidates.iter().map(|names| spare_draining(names.clone(), nodes)).collect();
        let host =
            |id: InstanceId| past?.kept.get(&outline.stage(id.stage).name)?.hosts.get(id.index as usize);
        let placed: Placement = outline.instances().filter_map(|id| Some((id, host(id)?.clone()))).collect();
        placement::place(&outline, &preferred, nodes, prospects, &placed)
            .or_else(|_| placement::place(&outline, &candidates, nodes, prospects, &placed))
            .map_err(|Misfit { instance, roomiest, free_bytes }| {
                no_room(plan, instance, &roomiest, free_bytes)
            })
    }

    /// Leaves a node that refuses other sites' work only the stages that name it, and those of its own site.
    /// A metered site lends none of its own.
    fn heed_refusals(&self, candidates: &mut [Vec<PeerName>], past: Option<&Past>) -> Result<(), PlanError> {
        if self.nodes.values().all(|node| node.grants(Favour::Work) && !node.is_metered()) {
            return Ok(());
        }
        let (mut graph, hosts) =
            (self.check(past)?, Vec::from_iter(candidates.iter().map(BTreeSet::from_iter)));
        self.cut(&mut graph, &hosts);
        for ((stage, checked), names) in self.plan.stages.iter().zip(&graph.stages).zip(candidates) {
            let is_running =
                past.is_some_and(|past| past.kept.get(&stage.name).is_some_and(|it| !it.hosts.is_empty()));
            let Some(first) =
                names.first().cloned().filter(|_| stage.place.is_none() && stage.start_on.is_none())
            else {
                continue;
            };
            let home = graph.regions[checked.region].home.as_ref();
            let is_at_home = |node: &Node| matches!(home, Some(Place::Site(site)) if *site == node.info.site);
            let stays_home =
                names.iter().filter_map(|it| self.nodes.get(it)).any(|it| it.is_metered() && is_at_home(it));
            let is_welcome = |node: &Node| is_at_home(node) || !stays_home && node.grants(Favour::Work);
            let welcoming = Vec::from_iter(
                names.iter().filter(|it| self.nodes.get(*it).is_some_and(is_welcome)).cloned(),
            );
            if !welcoming.is_empty() {
                *names = welcoming;
            } else if !is_running {
                let cause =
                    format!("the nodes that could run it, such as `{first}`, refuse other sites' work");
                return Err(stage
                    .settings
                    .error(cause)
                    .with_fix("give it a `place`, or add a node that takes work"));
            }
        }
        Ok(())
    }

    /// A stage that is tied to a machine is as good as pinned to it, and so is one whose label is at one site only.
    fn cut(&self, graph: &mut Graph, hosts: &[BTreeSet<&PeerName>]) {
        let mut pins = Vec::new();
        for (stage, hosts) in graph.stages.iter_mut().zip(hosts) {
            let is_open_to = |(name, node): &(&PeerName, &Node)| match stage.tied() {
                Some(_) => hosts.contains(name),
                None => stage.place.is_some() && node.satisfies(name, stage.place.as_ref()),
            };
            let sites: BTreeSet<&String> =
                self.nodes.iter().filter(is_open_to).map(|(_, node)| &node.info.site).collect();
            let pin = sites.first().filter(|_| sites.len() == 1).map(|site| Place::Site((*site).clone()));
            stage.place = stage.place.take().or(pin.clone());
            pins.push(pin);
        }
        cut(graph, &pins);
    }
}

impl Past {
    fn seat(&self, fresh: &Graph) -> Result<Seating, PlanError> {
        let mut seating =
            self.seating.successor(self.edition, fresh, |it| self.kept.contains_key(&it.name))?;
        for region in (0..seating.homes.len()).filter(|_| !self.is_running) {
            let is_in_it =
                |name: &str| seating.number(name).is_some_and(|at| seating.seats[at].region == region);
            let stages = fresh.stages.iter().filter(|stage| is_in_it(&stage.name));
            let homes = Vec::from_iter(stages.map(|stage| &fresh.regions[stage.region].home));
            seating.homes[region] = homes
                .first()
                .filter(|first| homes.iter().all(|home| home == *first))
                .and_then(|it| (*it).clone());
        }
        Ok(seating)
    }
}

/// A stage keeps its region through a change, and that region may have stages and holders at other sites.
fn check_confinement(plan: &Plan, graph: &Graph) -> Result<(), PlanError> {
    for planned in plan.stages.iter().filter(|stage| stage.is_confined) {
        let Some(position) = graph.position(&planned.name) else { continue };
        let region = &graph.regions[graph.stages[position].region];
        let is_at_home = match (&region.home, &planned.place) {
            (Some(home), Some(site @ Place::Site(_))) => home == site,
            (home, _) => home.is_some(),
        };
        if !is_at_home || region.stages.iter().any(|other| graph.stages[*other].place.is_none()) {
            let cause = "its state or its checkpoints could leave their site, which `stay_on_site` forbids";
            let error = planned.settings.error(cause);
            return Err(error.with_fix(
                "give the stages beside it the same `place`, or delete the plan and apply it anew",
            ));
        }
    }
    Ok(())
}

/// A source's instances share one list of files. Keeps the nodes that have those of the least loaded.
fn agree_on_files(stage: &StagePlan, found: &mut Findings, nodes: &Nodes, prospects: &Prospects) -> Facts {
    let preferred = spare_draining(starts(stage, found).cloned().collect(), nodes);
    let ranked = prospects.rooms.rank(Policy::RoundRobin, Demand::default(), &preferred, None);
    let chosen = ranked.first().and_then(|(node, _)| found.get(*node));
    let chosen = chosen.cloned().unwrap_or_default();
    found.retain(|_, facts| facts.files == chosen.files);
    chosen
}

fn no_room(plan: &Plan, instance: InstanceId, roomiest: &str, free_bytes: u64) -> PlanError {
    let stage = &plan.stages[instance.stage as usize];
    let cause = format!(
        "the cluster is short of memory: instance {} needs {}, and of the nodes that it may use `{roomiest}` has the most left, {}",
        instance.index,
        mebibytes(stage.needs.memory_bytes),
        mebibytes(free_bytes),
    );
    stage.settings.error_at("needs", cause).with_fix("add a node, ask for less, or delete another plan")
}
