//! What the coordinator does for one run: it names leaders, holders and standbys, and starts the run.

mod operations;

use std::sync::Arc;

use garua_instance::InstanceId;
use garua_region::{Charter, Circumstances, Condition, Lead, MoveOutcome, NodeName, Standing, Tempo};
use garua_stage::Editions;

use crate::Path;
use crate::agenda::{Agenda, Event};
use crate::changes::Variant;
use crate::faults::Moment;
use operations::Change;

#[derive(Clone)]
pub(crate) struct Deployment {
    pub(crate) version: u64,
    pub(crate) editions: Editions,
    pub(crate) charter: Charter,
}

pub(crate) struct Report {
    pub(crate) boot: u64,
    pub(crate) has_run: bool,
    pub(crate) version: u64,
    pub(crate) standings: Vec<Option<Standing>>,
}

pub(crate) struct Coordinator {
    saved: Arc<Deployment>,
    /// That of the current edition.
    variant: Variant,
    change: Option<Change>,
    /// How many faults want the plan paused.
    pub(crate) pauses: u32,
    /// The nodes that are being drained, once for each fault.
    pub(crate) leaving: Vec<NodeName>,
    /// The nodes that have been sent the run, each with the boot that was last found without it.
    given: Vec<Option<u64>>,
    /// For each region, the nodes that may hold it.
    pub(crate) eligible: Vec<Vec<NodeName>>,
    /// How many faults keep it down.
    down: u32,
    reports: Vec<Option<Report>>,
    heard_at: Vec<i64>,
    /// Of each node, as last reported.
    boots: Vec<u64>,
    move_at: i64,
    change_at: i64,
}

impl Coordinator {
    pub(crate) fn new(variant: Variant, agenda: &mut Agenda<'_>) -> Self {
        let (graph, machines) = (agenda.graph.clone(), &agenda.scenario.machines);
        let dial_only = machines.iter().filter(|it| it.is_dial_only).map(|it| it.name.clone()).collect();
        let charter = Charter { dial_only, ..Charter::default() };
        let mut first = Deployment { version: 1, editions: Editions::only(graph.clone()), charter };
        let mut coordinator = Self {
            saved: Arc::new(first.clone()),
            variant,
            change: None,
            pauses: 0,
            leaving: Vec::new(),
            given: vec![None; machines.len()],
            eligible: Vec::new(),
            down: 0,
            reports: machines.iter().map(|_| None).collect(),
            heard_at: vec![0; machines.len()],
            boots: vec![0; machines.len()],
            move_at: 0,
            change_at: 0,
        };
        coordinator.admit(&graph, &mut first.charter, agenda);
        Self { saved: Arc::new(first), ..coordinator }
    }

    pub(crate) fn charter(&self) -> &Charter {
        &self.saved.charter
    }

    pub(crate) fn editions(&self) -> &Editions {
        &self.saved.editions
    }

    /// Those that have stages.
    pub(crate) fn regions(&self) -> impl Iterator<Item = usize> {
        (0..self.eligible.len()).filter(|region| !self.editions().is_vacant(*region))
    }

    pub(crate) fn crash(&mut self) {
        self.down += 1;
        self.reports.fill_with(|| None);
    }

    pub(crate) fn revive(&mut self, now: i64) {
        self.down -= 1;
        self.heard_at.fill(now);
    }

    /// The move in hand, or a change that is not yet due.
    pub(crate) fn withdraw(&mut self, agenda: &mut Agenda<'_>) {
        let mut next = (*self.saved).clone();
        if self.down == 0 && !next.editions.is_due {
            next.charter.upcoming = None;
            self.end_change(&mut next, agenda);
            self.save(next, agenda);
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
        self.boots[node] = report.boot;
        if self.down > 0 {
            return;
        }
        let own_moves = |report: &Report| {
            let leads = report.standings.iter().flatten().flat_map(|standing| &standing.lead);
            Vec::from_iter(leads.filter_map(|lead| lead.last_own_move.clone()))
        };
        let known = self.reports[node].as_ref().map(own_moves).unwrap_or_default();
        if own_moves(&report)
            .iter()
            .any(|it| matches!(it.1, MoveOutcome::Moved(Some(_))) && !known.contains(it))
        {
            agenda.tally.count(Path::MovedUnasked);
        }
        let mut charter = self.charter().clone();
        if !report.has_run && self.given[node].replace(report.boot).is_some_and(|boot| boot != report.boot) {
            for term in &mut charter.terms {
                *term = term.after_loss_at(&agenda.scenario.machines[node].name).unwrap_or(term.clone());
            }
        }
        let leads = report.standings.iter().flatten().filter_map(|standing| standing.lead.as_ref());
        for (id, location) in leads.flat_map(|lead| &lead.locations) {
            if charter.locations.get(id).is_some_and(|known| location.is_later_than(known)) {
                charter.locations.insert(*id, location.clone());
            }
        }
        let is_behind = report.version < self.saved.version;
        (self.reports[node], self.heard_at[node]) = (Some(report), agenda.now);
        if !self.save(Deployment { charter, ..(*self.saved).clone() }, agenda) && is_behind {
            self.send(node, agenda);
        }
        self.decide(agenda);
    }

    pub(crate) fn decide(&mut self, agenda: &mut Agenda<'_>) {
        if self.down > 0 {
            return;
        }
        let mut next = (*self.saved).clone();
        let is_ready = |lead: &Lead| lead.checkpoint.is_some() && lead.condition == Condition::Running;
        next.charter.is_started |=
            self.regions().all(|region| self.lead(region, agenda).is_some_and(is_ready));
        next.charter.is_paused = self.pauses > 0;
        let silence = Tempo::new(agenda.graph.recover_within()).confirming_silence;
        for region in self.regions() {
            let (index, term) =
                (|node: &NodeName| agenda.scenario.index(node), &mut next.charter.terms[region]);
            let stages = || {
                self.editions().all().filter_map(|graph| graph.regions.get(region)).flat_map(|it| &it.stages)
            };
            let successor = term.successor(&Circumstances {
                standing: &|node| self.standing(index(node), region),
                is_silent: &|node| agenda.now - self.heard_at[index(node)] > silence,
                is_irreplaceable: &|node| stages().any(|at| self.charter().allowed[*at] == [node.clone()]),
                is_leaving: &|node| self.leaving.contains(node),
                is_stopping: &|node| self.leaving.contains(node),
                eligible: &self.eligible[region],
            });
            *term = successor.unwrap_or(term.clone());
        }
        let graph = self.editions().current.clone();
        for id in
            InstanceId::all(&graph).filter(|id| graph.stages[id.stage as usize].recover_within.is_some())
        {
            if next
                .charter
                .standbys
                .get(&id)
                .is_none_or(|standby| *standby == next.charter.locations[&id].node)
            {
                let mut nodes = self.other_nodes(id, agenda);
                nodes.retain(|node| !next.charter.dial_only.contains(node));
                next.charter.standbys.remove(&id);
                next.charter.standbys.extend(agenda.dice.pick_any(nodes).map(|node| (id, node)));
            }
        }
        self.go_on_with_operations(&mut next, agenda);
        self.save(next, agenda);
    }

    /// Says whether it is new, and so was sent to all.
    fn save(&mut self, next: Deployment, agenda: &mut Agenda<'_>) -> bool {
        let (before, charter) = (self.charter(), &next.charter);
        if charter == before && next.editions.serial == self.editions().serial {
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
        for (id, now) in &charter.locations {
            if let Some(then) =
                before.locations.get(id).filter(|it| ![now.epoch, Default::default()].contains(&it.epoch))
            {
                agenda.tally.count(match before.standbys.get(id) {
                    Some(standby) if *standby == now.node => Path::StoodIn,
                    _ if now.node == then.node => Path::Restart,
                    _ => Path::Failover,
                });
            }
        }
        let (editions, Charter { is_started, is_paused, upcoming, .. }) = (&next.editions, charter);
        agenda.trace(
            me,
            format_args!("started: {is_started}, paused: {is_paused}, upcoming: {upcoming:?}, {editions:?}"),
        );
        self.saved = Arc::new(Deployment { version: self.saved.version + 1, ..next });
        (0..me).for_each(|node| self.send(node, agenda));
        true
    }

    fn send(&self, node: usize, agenda: &mut Agenda<'_>) {
        let me = self.reports.len();
        if let Some(report) = self.reports[node].as_ref().filter(|_| agenda.network.passes(me, node)) {
            let event = Event::Deployment { node, boot: report.boot, deployment: self.saved.clone() };
            agenda.add(agenda.now + agenda.scenario.latency(me, node), event);
        }
    }
}
