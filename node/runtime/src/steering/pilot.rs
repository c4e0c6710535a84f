//! Driving one region's planner, and making its moves.

use std::time::Duration;

use garua_placement::{Aim, Findings, Ground, NodeId, Planner, Proposal, Verdict};
use garua_plan::Adapt;
use garua_region::{Condition, Lead, MoveOrder, MoveOutcome};

use super::situation::Shape;
use super::{Deed, Reasoning, Step};
use crate::member::{Deployed, Member};

/// After this long, an instance that has not been heard of counts as sending nothing.
const FLOWS_AWAITED: Duration = Duration::from_secs(10);
const ADVICE_INTERVAL: Duration = Duration::from_secs(600);
/// An order that its leader neither has in hand nor has answered by then went to an earlier leader.
const ORDER_LOST_AFTER: Duration = Duration::from_secs(3);

pub(super) struct Pilot {
    region: usize,
    shape: Option<Shape>,
    shaped_at: Duration,
    planner: Planner,
    action: Option<Action>,
    /// The last, and when it was given.
    advice: Option<(Vec<Step>, Duration)>,
}

struct Action {
    proposal: Proposal,
    steps: Vec<Step>,
    made: usize,
    /// When the next step was ordered, which is the order's id too.
    ordered_at: Duration,
}

impl Pilot {
    pub(super) fn new(region: usize, now: Duration) -> Self {
        Self { region, shape: None, shaped_at: now, planner: Planner::default(), action: None, advice: None }
    }

    pub(super) fn step(&mut self, member: &Member, deployed: &Deployed, lead: &Lead) {
        if let Some(action) = self.action.take() {
            return self.follow(action, member, deployed, lead);
        }
        let (run, now) = (&deployed.driver.run, member.scouting.now());
        let is_free =
            lead.is_up && lead.condition == Condition::Running && !lead.is_moving && lead.hush.is_none();
        if !is_free || !self.planner.is_due(now) || run.editions().next.is_some() {
            return;
        }
        let (graph, steering) = (run.graph(), deployed.deployment.lock().steering.clone());
        let obstacle = |shape: &Shape| match member.info.terms.is_metered {
            true => Some("its region's leader is metered, and so surveys no other nodes".to_owned()),
            false => shape.obstacle(),
        };
        let shape = self.shape.take().filter(|shape| shape.fits(&graph, &steering)).unwrap_or_else(|| {
            let shape = Shape::new(&graph, self.region, &steering);
            (self.planner, self.shaped_at) = (Planner::default(), now);
            let obstacle = obstacle(&shape);
            deployed.reasonings.lock().insert(self.region, Reasoning { obstacle, ..Reasoning::default() });
            shape
        });
        let situation = {
            let flows = deployed.flows.lock();
            let is_ready = shape.is_measured(&flows) || now > self.shaped_at + FLOWS_AWAITED;
            (is_ready && obstacle(&shape).is_none())
                .then(|| shape.situation(run, &flows, &steering.ready))
                .flatten()
        };
        if let Some(situation) = situation {
            let searched_at = self.planner.findings().map(|findings| findings.at);
            let answers = member.scouting.scout.lock().answer(self.planner.questions(), now);
            match self.planner.step(&situation, &answers, now) {
                Some(Verdict::Move(proposal)) => self.decide(proposal, &shape, member, deployed),
                Some(Verdict::Seen { before, after }) => {
                    member.tell_of(run.id, Deed::Assessed { region: self.region, before, seen: after })
                }
                None => {}
            }
            if let Some(findings) =
                self.planner.findings().filter(|findings| Some(findings.at) != searched_at)
            {
                let reasoning = reasoning(findings, &shape, member);
                if graph.adapt == Adapt::On
                    && !reasoning.wanted.iter().all(|node| steering.ready.contains(node))
                {
                    member.news.notify_one();
                }
                deployed.reasonings.lock().insert(self.region, reasoning);
            }
        }
        self.shape = Some(shape);
    }

    fn decide(&mut self, proposal: Proposal, shape: &Shape, member: &Member, deployed: &Deployed) {
        let (run, now) = (&deployed.driver.run, member.scouting.now());
        let step = |(position, to): &(usize, NodeId)| {
            let instance = shape.instances[*position];
            Some(Step { instance, from: run.node_of(instance)?, to: member.scouting.name_of(*to)? })
        };
        let (steps, graph) = (Vec::from_iter(proposal.moves.iter().map_while(step)), run.graph());
        let Proposal { before, after: expected, is_undoing, .. } = proposal;
        let why = why(&proposal, graph.placement.aim, member);
        let deed =
            Deed::Decided { region: self.region, steps: steps.clone(), why, before, expected, is_undoing };
        if graph.adapt == Adapt::On {
            member.tell_of(run.id, deed);
            return self.go_on(Action { proposal, steps, made: 0, ordered_at: now }, member, deployed);
        }
        if self
            .advice
            .as_ref()
            .is_none_or(|(given, at)| now > *at + ADVICE_INTERVAL / if *given == steps { 1 } else { 10 })
        {
            member.tell_of(run.id, deed);
            self.advice = Some((steps, now));
        }
        self.planner.hear_outcome(&proposal, 0, false, now);
    }

    /// Orders the next step, if there is one.
    fn go_on(&mut self, action: Action, member: &Member, deployed: &Deployed) {
        let now = member.scouting.now();
        let is_allowed = |step: &&Step| {
            let steering = &deployed.deployment.lock().steering;
            steering.ready.contains(&step.to)
                && self.shape.as_ref().is_none_or(|it| it.fits(&deployed.driver.run.graph(), steering))
        };
        let Some(step) = action.steps.get(action.made).filter(is_allowed) else {
            return self.planner.hear_outcome(&action.proposal, action.made, false, now);
        };
        let order =
            MoveOrder { id: order_id(now), instance: step.instance, to: step.to.clone(), is_forced: false };
        deployed.driver.tell(move |share, now| share.move_unasked(&order, now));
        self.action = Some(Action { ordered_at: now, ..action });
    }

    fn follow(&mut self, action: Action, member: &Member, deployed: &Deployed, lead: &Lead) {
        let now = member.scouting.now();
        let outcome = match lead.last_own_move.clone().filter(|(id, _)| *id == order_id(action.ordered_at)) {
            Some((_, outcome)) => outcome,
            None if lead.is_moving || now < action.ordered_at + ORDER_LOST_AFTER => {
                return self.action = Some(action);
            }
            None => MoveOutcome::Cancelled(MoveOutcome::OVERRULED.to_owned()),
        };
        let (step, graph) = (&action.steps[action.made], deployed.driver.run.graph());
        member.tell_of(deployed.driver.run.id, Deed::Moved(step.clone(), outcome.clone()));
        match outcome {
            MoveOutcome::Moved(_) => {
                let (who, why) =
                    (step.instance.describe(&graph), why(&action.proposal, graph.placement.aim, member));
                tracing::info!(plan = %graph.name, "moved {who} from node `{}` to node `{}`, since {why}", step.from, step.to);
                self.go_on(Action { made: action.made + 1, ..action }, member, deployed)
            }
            MoveOutcome::Cancelled(cause) => {
                self.planner.hear_outcome(&action.proposal, action.made, cause != MoveOutcome::OVERRULED, now)
            }
        }
    }
}

fn order_id(time: Duration) -> u64 {
    time.as_micros() as u64
}

fn reasoning(findings: &Findings, shape: &Shape, member: &Member) -> Reasoning {
    let name = |node: &NodeId| member.scouting.name_of(*node);
    let alternatives = findings.alternatives.iter().map(|(position, costs)| {
        (
            shape.instances[*position],
            costs.iter().filter_map(|(node, cost)| Some((name(node)?, *cost))).collect(),
        )
    });
    let wanted = findings.wanted.iter().filter_map(name).collect();
    Reasoning { time: findings.at, alternatives: alternatives.collect(), wanted, obstacle: None }
}

fn why(Proposal { before, after, ground, .. }: &Proposal, aim: Aim, member: &Member) -> String {
    let name = |node: &NodeId| member.scouting.name_of(*node).unwrap_or_default();
    let [before_ms, after_ms] = [before, after].map(|cost| cost.delay_s * 1e3);
    match (ground, aim) {
        (Ground::Delay, Aim::Latency) => {
            format!("the delay along its paths would fall from {before_ms:.1} ms to {after_ms:.1} ms")
        }
        (Ground::Delay, _) => {
            format!("the mean delay of its bytes would fall from {before_ms:.1} ms to {after_ms:.1} ms")
        }
        (Ground::Nodes, Aim::Price) => "other nodes are cheaper".to_owned(),
        (Ground::Nodes, _) => "other nodes are more available".to_owned(),
        (Ground::BusyNode(node), _) => format!("the processors of node `{}` are overloaded", name(node)),
        (Ground::StrainedNode(node), _) => {
            format!("node `{}` is short of memory, or its disk is slow", name(node))
        }
        (Ground::FullLink(from, to), _) => {
            format!("the link from node `{}` to node `{}` is full", name(from), name(to))
        }
    }
}
