//! All the parts of one run, and the events between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::{Epoch, InstanceId, InstanceStatus};
use garua_record::time::{MILLISECOND, SECOND};
use garua_stage::Release;

use crate::agenda::{Agenda, Event};
use crate::changes::Variant;
use crate::checks::losses::Hurt;
use crate::coordinator::Coordinator;
use crate::dice::Dice;
use crate::node::Node;
use crate::outside::Outside;
use crate::scenario::Scenario;
use crate::{Path, Tally};

pub(crate) const TICK: i64 = 125 * MILLISECOND;

pub(crate) struct World<'a> {
    pub(crate) agenda: Agenda<'a>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) coordinator: Coordinator,
    pub(crate) hurt: Hurt,
    pub(crate) faults_open: u32,
    /// The node that the plan has to finish without.
    pub(crate) dead: Option<usize>,
    /// The losses that leaders have reported, each with its region.
    pub(crate) losses: BTreeSet<(usize, String)>,
    /// The lives that each region's leaders have reported, each with the node that did so last.
    pub(crate) lives: BTreeMap<(usize, Epoch), usize>,
}

impl<'a> World<'a> {
    pub(crate) fn new(scenario: &'a Scenario, dice: Dice, traces: bool) -> Self {
        let outside = Outside::default();
        let variant = Variant::first(scenario, &outside);
        let graph = Arc::new(variant.build(scenario, &outside));
        let mut agenda = Agenda {
            scenario,
            graphs: vec![graph.clone()],
            graph,
            stragglers: Vec::new(),
            outside,
            network: Default::default(),
            dice,
            tally: Tally::default(),
            now: 0,
            calm_at: scenario.calm_at,
            ambushes: Vec::new(),
            violation: None,
            traces,
            events: BTreeMap::new(),
            serial: 0,
        };
        agenda.add(0, Event::Tick);
        scenario.faults.iter().for_each(|planned| agenda.add(planned.at, Event::Fault(*planned)));
        let nodes = (0..scenario.machines.len()).map(|index| Node::new(index, &mut agenda)).collect();
        let (coordinator, (hurt, losses, lives)) =
            (Coordinator::new(variant, &mut agenda), Default::default());
        Self { agenda, nodes, coordinator, hurt, faults_open: 0, dead: None, losses, lives }
    }

    pub(crate) fn run_until(&mut self, until: i64) -> Result<(), String> {
        while self.agenda.now < until {
            let event = self.agenda.next();
            self.handle(event);
            self.agenda.violation.take().map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) {
        let Self { agenda, nodes, coordinator, .. } = self;
        match event {
            Event::Input { node, boot, input } => return nodes[node].take(boot, input, agenda),
            Event::Packet { from, to, connection, packet } => {
                return agenda.deliver(nodes, from, to, connection, packet);
            }
            Event::Deployment { node, boot, deployment } => {
                nodes[node].take_deployment(boot, deployment, agenda);
                if nodes[node].saved.is_some() {
                    self.hurt.readmit(node);
                }
            }
            Event::Report(node, report) => {
                let leads = report
                    .standings
                    .iter()
                    .enumerate()
                    .filter_map(|(at, it)| Some((at, it.as_ref()?.lead.as_ref()?)));
                leads.for_each(|(region, lead)| self.note(node, region, lead));
                self.coordinator.hear(node, report, &mut self.agenda);
            }
            Event::Tick => {
                agenda.add(agenda.now + TICK, Event::Tick);
                nodes.iter_mut().for_each(|node| node.tick(agenda));
                agenda.tend_connections(nodes);
                coordinator.decide(agenda);
                coordinator.steer(agenda);
                self.stop_leavers();
                if self.agenda.now % SECOND == 0 {
                    self.count_spooling();
                }
            }
            Event::Fault(planned) if planned.moment.is_some() => agenda.ambushes.push(planned),
            Event::Fault(planned) if agenda.now <= agenda.calm_at => self.begin(planned),
            Event::Fault(_) => {}
            Event::Mend(mending) => self.mend(mending),
        }
        self.revive_if_needed();
        self.hurt.look(&self.coordinator.charter().terms, self.agenda.scenario);
    }

    fn count_spooling(&mut self) {
        let actors =
            self.nodes.iter_mut().flat_map(|node| &mut node.process).flat_map(|it| it.actors.values_mut());
        for actor in actors.filter(|actor| !actor.has_spooled) {
            let feeds_journal =
                |edge: &garua_stage::Edge| edge.journal.is_some() && edge.from == actor.id.stage as usize;
            let instance =
                actor.instance.as_ref().filter(|_| self.agenda.graph.edges.iter().any(feeds_journal));
            if instance.is_some_and(|instance| instance.status().spooling_for.is_some()) {
                actor.has_spooled = true;
                self.agenda.tally.count(Path::Spooling);
            }
        }
    }

    /// Of every instance that some node has.
    pub(crate) fn statuses(&self) -> impl Iterator<Item = (InstanceId, &str, InstanceStatus)> {
        let actors =
            self.nodes.iter().flat_map(|node| &node.process).flat_map(|process| process.actors.values());
        actors.filter_map(|actor| Some((actor.id, &*actor.location.node, actor.instance.as_ref()?.status())))
    }

    pub(crate) fn into_tally(self) -> Tally {
        let Agenda { mut tally, graph, outside, now, .. } = self.agenda;
        tally.simulated = now;
        tally.add(&outside.lock().tally);
        self.nodes.iter().for_each(|node| tally.add(&node.disk.files().tally));
        for journal in graph.edges.iter().filter_map(|edge| edge.journal) {
            tally.count(match journal.release {
                Release::Replayed => Path::Replayed,
                Release::Committed => Path::Committed,
                Release::Renumbered => Path::Renumbered,
            });
        }
        tally
    }
}
