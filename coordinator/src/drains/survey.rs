//! What a draining node still has, and where each of that can go. Nothing here changes the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use garua_instance::InstanceId;
use garua_node::protocol::RunId;
use garua_region::{Condition, Tempo};
use garua_transport::PeerName;

use crate::api::{Migrate, Operation, OperationState, RegionRole, Stayed};
use crate::nodes::Node;
use crate::run::Run;
use crate::run::cancel::ON_REQUEST;
use crate::run::{crew, inspection, moves};
use crate::state::State;

/// For each instance.
const MAX_ATTEMPTS: usize = 3;
/// How many of the nodes that cannot take an instance are named.
const MAX_NAMED: usize = 3;
/// A region that is held up for longer is not merely changing a holder, and is not waited for.
const STALL_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Leaving,
    /// It has nowhere to go.
    Pinned,
    /// It has somewhere to go, and could not be got there.
    Stuck,
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) left: Vec<(Stayed, Fate)>,
    /// To be asked for now, with their plans and stages: at most one a plan.
    pub(super) moves: Vec<(String, String, Migrate)>,
    /// A move of the node's is under way, or a region that it has left is not yet back to strength.
    pub(super) is_settling: bool,
    /// The regions of the instances that stay, with their leaders, unless they are held up.
    pub(super) to_checkpoint: Vec<(RunId, u32, PeerName)>,
}

pub(super) struct Surveyor {
    node: PeerName,
    operation: u64,
    /// The regions in which the node has had a part, and since when each is held up.
    regions: BTreeMap<(RunId, usize), Option<Instant>>,
}

/// What one survey goes by.
struct Sight<'a> {
    state: &'a State,
    node: &'a PeerName,
    /// The other nodes, best first.
    others: Vec<(&'a PeerName, &'a Node)>,
    /// The drain's moves so far.
    parts: Vec<&'a Operation>,
}

impl Surveyor {
    pub(super) fn new(node: PeerName, operation: u64) -> Self {
        Self { node, operation, regions: BTreeMap::new() }
    }

    pub(super) fn survey(&mut self, state: &State, now: Instant) -> Survey {
        let (node, loads) = (&self.node, state.loads(None));
        let mut others: Vec<_> = state.nodes.iter().filter(|(name, _)| *name != node).collect();
        others.sort_by_key(|(name, other)| (other.dial_only(), loads.get(*name)));
        let sight = Sight { state, node, others, parts: state.operations.parts_of(self.operation).collect() };
        let mut survey = Survey::default();
        for run in state.live_runs() {
            let hosted: BTreeSet<usize> = (run.instances.iter())
                .filter(|it| it.location.node == *node)
                .map(|it| run.outline().region_of(it.id))
                .collect();
            let moving = run.moving.as_ref().filter(|it| it.from == *node || it.order.to == *node);
            for (region, term) in run.used_regions().map(|(number, region)| (number, &region.term)) {
                let is_moving = moving.is_some_and(|it| run.outline().region_of(it.order.instance) == region);
                if is_moving || hosted.contains(&region) || term.keepers().any(|keeper| keeper == node) {
                    self.regions.entry((run.id, region)).or_default();
                }
                let Some(since) = self.regions.get_mut(&(run.id, region)) else { continue };
                let hold_up = sight.hold_up(run, region, now);
                *since = hold_up.as_ref().map(|_| since.unwrap_or(now));
                let stall = hold_up.filter(|_| since.is_some_and(|since| now >= since + STALL_PATIENCE));
                survey.is_settling |= stall.is_none() && (is_moving || !is_steady(run, region));
                if hosted.contains(&region) && stall.is_none() {
                    survey.to_checkpoint.push((run.id, region as u32, term.leader.clone()));
                }
                sight.survey_region(run, region, stall.as_deref(), &mut survey);
            }
        }
        survey
    }
}

/// It runs in its latest term, and no node is catching up.
fn is_steady(run: &Run, region: usize) -> bool {
    let term = &run.regions[region].term;
    term.candidate.is_none()
        && run.standing(region, &term.leader).is_some_and(|standing| standing.term == *term)
        && is_running(run, region)
        && run.lead(region).is_some_and(|lead| !lead.is_moving)
}

fn is_running(run: &Run, region: usize) -> bool {
    run.lead(region).is_some_and(|lead| lead.condition == Condition::Running)
}

impl Sight<'_> {
    fn hold_up(&self, run: &Run, region: usize, now: Instant) -> Option<String> {
        let leader = &run.regions[region].term.leader;
        if self.state.nodes.get(leader).is_none_or(|node| node.is_silent(now, Tempo::default())) {
            return Some(format!("node `{leader}`, which leads its region, does not answer"));
        }
        match &run.lead(region)?.condition {
            Condition::Waiting(cause) | Condition::Failing { cause, .. } => {
                Some(format!("its region is held up: {cause}"))
            }
            Condition::Starting | Condition::Running => None,
        }
    }

    fn survey_region(&self, run: &Run, region: usize, stall: Option<&str>, survey: &mut Survey) {
        let (plan, first) = (run.name(), survey.left.len());
        let unless_stalled = |fate, reason: String| match stall.filter(|_| fate == Fate::Leaving) {
            Some(stall) => (Fate::Stuck, stall.to_owned()),
            None => (fate, reason),
        };
        let is_busy = self.parts.iter().any(|it| it.plan.as_deref() == Some(plan) && !it.state.has_ended());
        for id in run.instances_in(region).filter(|it| it.location.node == *self.node).map(|it| it.id) {
            let stage = run.outline().stage(id.stage).name.clone();
            let (fate, reason) = match self.target(run, id) {
                Ok(to) => {
                    let is_next = !is_busy && survey.moves.last().is_none_or(|(other, ..)| other != plan);
                    if is_next && stall.is_none() && is_running(run, region) {
                        let request = Migrate { instance: id.index, to: to.to_string(), force: false };
                        survey.moves.push((plan.to_owned(), stage.clone(), request));
                    }
                    (Fate::Leaving, "it had not moved by the deadline".to_owned())
                }
                Err(staying) => staying,
            };
            let (fate, reason) = unless_stalled(fate, reason);
            let (plan, stage, instance) = (plan.to_owned(), Some(stage), Some(id.index));
            survey.left.push((Stayed { plan, region, stage, instance, role: None, reason }, fate));
        }
        let term = &run.regions[region].term;
        if term.keepers().any(|keeper| keeper == self.node) {
            let is_leader = term.leader == *self.node;
            let (fate, reason) = match (survey.left.len() > first, self.has_successor(run, region)) {
                (true, _) => (Fate::Pinned, "it still has instances of the region"),
                (false, true) => (Fate::Leaving, "no other node had taken over by the deadline"),
                (false, false) => (Fate::Pinned, "no other node can hold the region's checkpoints"),
            };
            let (fate, reason) = unless_stalled(fate, reason.to_owned());
            let role = Some(if is_leader { RegionRole::Leader } else { RegionRole::Holder });
            let plan = plan.to_owned();
            survey.left.push((Stayed { plan, region, stage: None, instance: None, role, reason }, fate));
        }
    }

    /// Whether `Term::successor` is going to relieve the node, once it has no instances.
    fn has_successor(&self, run: &Run, region: usize) -> bool {
        let (term, nodes) = (&run.regions[region].term, &self.state.nodes);
        let is_stopping = |name: &PeerName| nodes.get(name).is_none_or(Node::is_stopping);
        let takes_work = |name: &PeerName| nodes.get(name).is_some_and(|it| it.is_up() && !it.is_draining());
        let has_newcomer = (crew::eligible(run, region, &term.leader, nodes).iter())
            .any(|name| takes_work(name) && Some(name) != term.deputy.as_ref());
        match &term.deputy {
            _ if term.leader != *self.node => {
                has_newcomer || is_stopping(self.node) && !is_stopping(&term.leader)
            }
            Some(deputy) if run.instances_in(region).any(|it| it.location.node == *deputy) => {
                !is_stopping(deputy)
            }
            Some(deputy) => has_newcomer || takes_work(deputy),
            None => has_newcomer,
        }
    }

    fn target(&self, run: &Run, id: InstanceId) -> Result<&PeerName, (Fate, String)> {
        let stage = run.outline().stage(id.stage);
        if let Some(reason) = &stage.tied {
            return Err((Fate::Pinned, format!("it cannot move, because {reason}")));
        }
        let is_its = |it: &Operation| {
            (it.plan.as_deref(), it.stage.as_ref(), it.instance)
                == (Some(run.name()), Some(&stage.name), Some(id.index))
        };
        let tried: Vec<&Operation> = (self.parts.iter().copied())
            .filter(|it| matches!(it.state, OperationState::Failed | OperationState::Cancelled) && is_its(it))
            .collect();
        match tried.last().and_then(|last| last.error.as_deref()) {
            Some(ON_REQUEST) => return Err((Fate::Stuck, "its move was cancelled on request".into())),
            Some(error) if tried.len() >= MAX_ATTEMPTS => {
                return Err((Fate::Stuck, format!("{MAX_ATTEMPTS} moves failed, the last because {error}")));
            }
            _ => {}
        }
        let (mut again, mut is_awaited, mut obstacles) = (None, false, Vec::new());
        for (name, node) in
            self.others.iter().filter(|(name, node)| node.satisfies(name, stage.place.as_ref()))
        {
            if node.awaited || inspection::unasked(run, id.stage, name, node).is_some() {
                is_awaited = true;
                continue;
            }
            match self.check(run, id, name, node) {
                Ok(()) if tried.iter().all(|it| it.to.as_deref() != Some(name)) => return Ok(name),
                Ok(()) => again = again.or(Some(*name)),
                Err(obstacle) if obstacles.len() < MAX_NAMED => obstacles.push(obstacle),
                Err(_) => {}
            }
        }
        again.ok_or_else(|| match &stage.place {
            _ if is_awaited => (Fate::Leaving, "no node had said by the deadline that it can take it".into()),
            _ if !obstacles.is_empty() => (Fate::Pinned, obstacles.join("; ")),
            Some(place) => {
                (Fate::Pinned, format!("its `place` asks for {place}, which no other node satisfies"))
            }
            None => (Fate::Pinned, "there is no other node".into()),
        })
    }

    fn check(&self, run: &Run, id: InstanceId, name: &PeerName, node: &Node) -> Result<(), String> {
        if !node.is_up() {
            return Err(format!("node `{name}` is {}", node.status));
        }
        if !crew::is_at_home(run, run.outline().region_of(id), node) {
            return Err(format!("node `{name}` is not at its region's site"));
        }
        inspection::fit(run, id.stage, name)
            .map_err(|problem| format!("node `{name}` cannot take it: {problem}"))?;
        (run.files_of(id.stage).try_for_each(|file| self.state.refuse_used_file(run.name(), name, file)))
            .and_then(|()| moves::check(run, id, name, &self.state.nodes).map(drop))
            .map_err(|refusal| refusal.0.detail)
    }
}
