//! What the coordinator does for one run: it names leaders and holders, starts the run, and orders moves.

use std::collections::BTreeSet;
use std::sync::Arc;

use garua_instance::InstanceId;
use garua_plan::Place;
use garua_region::{
    CONFIRMING_SILENCE, Charter, Circumstances, Condition, Lead, Location, MoveOrder, MoveOutcome, NodeName,
    Standing, Term,
};
use garua_stage::Behaviour;

use crate::Path;
use crate::agenda::{Agenda, Event};
use crate::faults::Moment;
use crate::scenario::CLOUD;

pub(crate) struct Report {
    pub(crate) boot: u64,
    pub(crate) has_run: bool,
    pub(crate) version: u64,
    pub(crate) standings: Vec<Option<Standing>>,
}

pub(crate) struct Coordinator {
    /// As saved, with its version.
    saved: Arc<(u64, Charter)>,
    /// The nodes that have been sent the run, each with the boot that was last found without it.
    given: Vec<Option<u64>>,
    /// For each region, the nodes that may hold it.
    pub(crate) eligible: Vec<Vec<NodeName>>,
    /// How many faults keep it down.
    down: u32,
    reports: Vec<Option<Report>>,
    heard_at: Vec<i64>,
    move_at: i64,
}

impl Coordinator {
    pub(crate) fn new(agenda: &mut Agenda<'_>) -> Self {
        let Agenda { scenario, graph, dice, .. } = agenda;
        let nodes_at = |place: Option<&Place>| Vec::from_iter(scenario.nodes_at(place).cloned());
        let cloud = Place::Site(CLOUD.to_owned());
        let eligible: Vec<_> =
            graph.regions.iter().map(|it| nodes_at(it.home.as_ref().or(Some(&cloud)))).collect();
        let term = |nodes: &Vec<NodeName>| {
            let leader = dice.pick(nodes);
            let deputy = dice.pick_any(nodes.iter().filter(|node| **node != leader)).cloned();
            Term { deputy, ..Term::alone(1, leader) }
        };
        let terms = eligible.iter().map(term).collect();
        let locations =
            InstanceId::all(graph).map(|id| (id, Location::first(dice.pick(&eligible[id.region(graph)]))));
        let home = |stage: &garua_stage::Stage| {
            nodes_at(stage.place.as_ref().or(graph.regions[stage.region].home.as_ref()))
        };
        let charter = Charter {
            terms,
            locations: locations.collect(),
            allowed: graph.stages.iter().map(home).collect(),
            dial_only: scenario
                .machines
                .iter()
                .filter(|it| it.is_dial_only)
                .map(|it| it.name.clone())
                .collect(),
            ..Charter::default()
        };
        let count = scenario.machines.len();
        let (saved, reports) = (Arc::new((1, charter)), (0..count).map(|_| None).collect());
        Self {
            saved,
            given: vec![None; count],
            eligible,
            down: 0,
            reports,
            heard_at: vec![0; count],
            move_at: 0,
        }
    }

    pub(crate) fn charter(&self) -> &Charter {
        &self.saved.1
    }

    pub(crate) fn crash(&mut self) {
        self.down += 1;
        self.reports.fill_with(|| None);
    }

    pub(crate) fn revive(&mut self, now: i64) {
        self.down -= 1;
        self.heard_at.fill(now);
    }

    pub(crate) fn withdraw_move(&mut self, agenda: &mut Agenda<'_>) {
        if self.down == 0 {
            self.save(Charter { upcoming: None, ..self.charter().clone() }, agenda);
        }
    }

    fn standing(&self, node: usize, region: usize) -> Option<&Standing> {
        self.reports[node].as_ref()?.standings.get(region)?.as_ref()
    }

    /// What the leader of the present term has said last.
    pub(crate) fn lead(&self, region: usize, agenda: &Agenda<'_>) -> Option<&Lead> {
        let term = &self.charter().terms[region];
        self.standing(agenda.scenario.index(&term.leader), region)
            .filter(|it| it.term == *term)?
            .lead
            .as_ref()
    }

    pub(crate) fn hear(&mut self, node: usize, report: Report, agenda: &mut Agenda<'_>) {
        if self.down > 0 {
            return;
        }
        let mut charter = self.charter().clone();
        if !report.has_run && self.given[node].replace(report.boot).is_some_and(|boot| boot != report.boot) {
            for term in &mut charter.terms {
                *term = term.after_loss_at(&agenda.scenario.machines[node].name).unwrap_or(term.clone());
            }
        }
        let leads = report.standings.iter().flatten().filter_map(|standing| standing.lead.as_ref());
        for (id, location) in leads.flat_map(|lead| &lead.locations) {
            if location.is_later_than(&charter.locations[id]) {
                charter.locations.insert(*id, location.clone());
            }
        }
        let is_behind = report.version < self.saved.0;
        (self.reports[node], self.heard_at[node]) = (Some(report), agenda.now);
        if !self.save(charter, agenda) && is_behind {
            self.send(node, agenda);
        }
        self.decide(agenda);
    }

    pub(crate) fn decide(&mut self, agenda: &mut Agenda<'_>) {
        if self.down > 0 {
            return;
        }
        let mut charter = self.charter().clone();
        let is_ready = |lead: &Lead| lead.checkpoint.is_some() && lead.condition == Condition::Running;
        charter.is_started |=
            (0..charter.terms.len()).all(|region| self.lead(region, agenda).is_some_and(is_ready));
        for (region, term) in charter.terms.iter_mut().enumerate() {
            let index = |node: &NodeName| agenda.scenario.index(node);
            let stages = &agenda.graph.regions[region].stages;
            let next = term.successor(&Circumstances {
                standing: &|node| self.standing(index(node), region),
                is_silent: &|node| agenda.now - self.heard_at[index(node)] > CONFIRMING_SILENCE,
                is_irreplaceable: &|node| {
                    stages.iter().any(|at| self.charter().allowed[*at] == [node.clone()])
                },
                is_leaving: &|_| false,
                is_stopping: &|_| false,
                eligible: &self.eligible[region],
            });
            *term = next.unwrap_or(term.clone());
        }
        charter.upcoming = match charter.upcoming.take() {
            Some(order) => (!self.is_answered(&order, agenda)).then_some(order),
            None => self.choose_move(agenda),
        };
        self.save(charter, agenda);
    }

    fn is_answered(&mut self, order: &MoveOrder, agenda: &mut Agenda<'_>) -> bool {
        let last =
            self.lead(order.instance.region(&agenda.graph), agenda).and_then(|lead| lead.last_move.as_ref());
        let Some((_, outcome)) = last.filter(|(id, _)| *id == order.id) else { return false };
        agenda.tally.count(match (outcome, &agenda.graph.stages[order.instance.stage as usize].behaviour) {
            (MoveOutcome::Moved(None), _) => return true,
            (MoveOutcome::Cancelled(_), _) => Path::MoveCancelled,
            (_, Behaviour::Source(..)) => Path::SourceMoved,
            (_, Behaviour::Operator(_)) => Path::OperatorMoved,
            (_, Behaviour::Sink(_)) => Path::SinkMoved,
        });
        self.move_at = agenda.now + agenda.dice.within(0..agenda.scenario.move_every.unwrap_or(1));
        true
    }

    fn choose_move(&self, agenda: &mut Agenda<'_>) -> Option<MoveOrder> {
        let (charter, graph) = (self.charter(), agenda.graph.clone());
        agenda
            .scenario
            .move_every
            .filter(|_| charter.is_started && (self.move_at..agenda.calm_at).contains(&agenda.now))?;
        let instance = agenda.dice.pick_any(InstanceId::all(&graph))?;
        let from = &charter.locations[&instance].node;
        let neighbours = instance.neighbours(&graph).map(|id| &charter.locations[&id].node);
        let partners: BTreeSet<_> =
            neighbours.chain(&self.eligible[instance.region(&graph)]).chain([from]).collect();
        let can_talk = |node: &&NodeName| {
            !charter.dial_only.contains(*node)
                || partners.iter().all(|it| it == node || !charter.dial_only.contains(*it))
        };
        let targets = agenda.scenario.nodes_at(graph.stages[instance.stage as usize].place.as_ref());
        let to = agenda.dice.pick_any(targets.filter(can_talk).filter(|node| *node != from))?.clone();
        Some(MoveOrder { id: agenda.next_serial(), instance, to })
    }

    /// Says whether it is new, and so was sent to all.
    fn save(&mut self, charter: Charter, agenda: &mut Agenda<'_>) -> bool {
        let before = self.charter();
        if charter == *before {
            return false;
        }
        let me = self.reports.len();
        for (region, (now, before)) in
            charter.terms.iter().zip(&before.terms).enumerate().filter(|(_, (a, b))| a != b)
        {
            agenda.trace(me, format_args!("region {region} has {now:?}"));
            agenda.reach(Moment::NewTerm, agenda.scenario.index(&now.leader));
            if now.leader != before.leader {
                agenda.tally.count(Path::LeaderChange);
            } else if now.deputy.is_some() {
                agenda.tally.count(Path::DeputyJoined);
            }
        }
        for (now, before) in charter.locations.values().zip(before.locations.values()) {
            if now.epoch != before.epoch && before.epoch != Default::default() {
                agenda.tally.count(if now.node == before.node { Path::Restart } else { Path::Failover });
            }
        }
        if (&charter.upcoming, charter.is_started) != (&before.upcoming, before.is_started) {
            agenda
                .trace(me, format_args!("started: {}, upcoming: {:?}", charter.is_started, charter.upcoming));
        }
        self.saved = Arc::new((self.saved.0 + 1, charter));
        (0..me).for_each(|node| self.send(node, agenda));
        true
    }

    fn send(&self, node: usize, agenda: &mut Agenda<'_>) {
        let me = self.reports.len();
        if let Some(report) = self.reports[node].as_ref().filter(|_| agenda.network.passes(me, node)) {
            let event = Event::Charter { node, boot: report.boot, charter: self.saved.clone() };
            agenda.add(agenda.now + agenda.scenario.latency(me, node), event);
        }
    }
}
