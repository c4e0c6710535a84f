//! The moves and changes that the coordinator orders, one at a time.

use std::sync::Arc;

use garua_instance::InstanceId;
use garua_plan::Place;
use garua_record::time::SECOND;
use garua_region::{
    ChangeStep, Charter, Location, MoveOrder, MoveOutcome, NodeName, Term, has_settled, next_change_step,
};
use garua_stage::check::Seating;
use garua_stage::{Behaviour, Editions, Graph};

use super::{Coordinator, Deployment};
use crate::Path;
use crate::agenda::{Agenda, Event};
use crate::changes::Variant;
use crate::process::Input;
use crate::scenario::CLOUD;

/// A change that is not due by then is withdrawn.
const PREPARE_WITHIN: i64 = 15 * SECOND;

pub(super) struct Change {
    variant: Variant,
    path: Path,
    began_at: i64,
}

impl Coordinator {
    pub(super) fn go_on_with_operations(&mut self, next: &mut Deployment, agenda: &mut Agenda<'_>) {
        if let Some(order) = next.charter.upcoming.clone() {
            next.charter.upcoming.take_if(|_| self.is_answered(&order, agenda));
            return;
        }
        let Editions { serial, is_due, .. } = next.editions;
        let leads = Vec::from_iter(self.regions().map(|region| self.lead(region, agenda)));
        if let Some(change) = &self.change {
            match next_change_step(serial, is_due, false, &leads) {
                ChangeStep::Wait if is_due || agenda.now < change.began_at + PREPARE_WITHIN => {}
                ChangeStep::Wait | ChangeStep::Withdraw(_) | ChangeStep::MakeCurrent => {
                    self.end_change(next, agenda)
                }
                ChangeStep::MakeDue => {
                    (next.editions.serial, next.editions.is_due) = (serial + 1, true);
                    agenda.graphs.push(agenda.graph.clone());
                }
            }
        } else if next.charter.is_started && agenda.now < agenda.calm_at {
            let is_time = |every: Option<i64>, at: i64| every.is_some() && at <= agenda.now;
            let is_hushed = leads.iter().all(|lead| lead.is_some_and(|lead| lead.hush == next.charter.hush));
            if is_time(agenda.scenario.change_every, self.change_at) && has_settled(serial, &leads) {
                if agenda.scenario.do_leaders_steer && next.charter.hush.is_none() {
                    next.charter.hush = Some(agenda.next_serial());
                } else if is_hushed {
                    next.charter.hush = None;
                    self.begin_change(next, agenda);
                }
            } else if is_time(agenda.scenario.move_every, self.move_at) {
                next.charter.upcoming = self.choose_move(agenda);
            }
        }
    }

    /// Plays the leaders' planners, which go on while the coordinator is down.
    pub(crate) fn steer(&self, agenda: &mut Agenda<'_>) {
        if !(agenda.scenario.do_leaders_steer && agenda.now < agenda.calm_at && agenda.dice.chance(0.2)) {
            return;
        }
        let Some(order) = self.choose_move(agenda) else { return };
        let graph = &self.saved.editions.current;
        let node = agenda.scenario.index(&self.charter().terms[order.instance.region(graph)].leader);
        if graph.stages[order.instance.stage as usize].operator().is_some() {
            agenda.add(agenda.now, Event::Input { node, boot: self.boots[node], input: Input::Steer(order) });
        }
    }

    fn begin_change(&mut self, next: &mut Deployment, agenda: &mut Agenda<'_>) {
        let (serial, used) = (next.editions.serial + 1, Seating::of(&agenda.graph));
        let (variant, path) =
            self.variant.choose_next(serial, &used, agenda.scenario, &agenda.outside, &mut agenda.dice);
        let graph = Arc::new(variant.build(agenda.scenario, &agenda.outside));
        let editions = Editions { serial, next: Some(graph.clone()), ..next.editions.clone() };
        let mut charter = next.charter.clone();
        self.admit(&graph, &mut charter, agenda);
        agenda.trace(
            agenda.scenario.machines.len(),
            format_args!(
                "{path:?}: {:?}",
                InstanceId::all(&graph).map(|id| id.describe(&graph)).collect::<Vec<_>>()
            ),
        );
        (next.editions, next.charter, agenda.graph) = (editions, charter, graph);
        self.change = Some(Change { variant, path, began_at: agenda.now });
    }

    /// It is made if it is due, and otherwise withdrawn.
    pub(super) fn end_change(&mut self, next: &mut Deployment, agenda: &mut Agenda<'_>) {
        let (Some(change), Some(graph)) = (self.change.take(), next.editions.next.take()) else { return };
        agenda.tally.count(if next.editions.is_due { change.path } else { Path::ChangeWithdrawn });
        if std::mem::take(&mut next.editions.is_due) {
            (self.variant, next.editions.current) = (change.variant, graph);
        }
        next.editions.serial += 1;
        next.charter.locations.retain(|id, _| id.is_in(&next.editions.current));
        next.charter.standbys.retain(|id, _| id.is_in(&next.editions.current));
        self.change_at = agenda.now + agenda.dice.within(0..agenda.scenario.change_every.unwrap_or(1));
    }

    /// Gives a place to the regions, stages and instances of `graph` that have none.
    pub(super) fn admit(&mut self, graph: &Graph, charter: &mut Charter, agenda: &mut Agenda<'_>) {
        let Agenda { scenario, dice, .. } = agenda;
        let nodes_at = |place: Option<&_>| Vec::from_iter(scenario.nodes_at(place).cloned());
        let cloud = Place::Site(CLOUD.to_owned());
        for region in &graph.regions[self.eligible.len()..] {
            let nodes = nodes_at(region.home.as_ref().or(Some(&cloud)));
            let leader = dice.pick(&nodes);
            let deputy = dice.pick_any(nodes.iter().filter(|node| **node != leader)).cloned();
            charter.terms.push(Term { deputy, ..Term::alone(1, leader) });
            self.eligible.push(nodes);
        }
        for stage in &graph.stages[charter.allowed.len()..] {
            charter
                .allowed
                .push(nodes_at(stage.place.as_ref().or(graph.regions[stage.region].home.as_ref())));
        }
        for id in InstanceId::all(graph) {
            charter
                .locations
                .entry(id)
                .or_insert_with(|| Location::first(dice.pick(&self.eligible[id.region(graph)])));
        }
    }

    fn is_answered(&mut self, order: &MoveOrder, agenda: &mut Agenda<'_>) -> bool {
        let graph = self.saved.editions.current.clone();
        let last = self.lead(order.instance.region(&graph), agenda).and_then(|lead| lead.last_move.as_ref());
        let Some((_, outcome)) = last.filter(|(id, _)| *id == order.id) else { return false };
        agenda.tally.count(match (outcome, &graph.stages[order.instance.stage as usize].behaviour) {
            (MoveOutcome::Moved(None), _) => return true,
            (MoveOutcome::Cancelled(_), _) => Path::MoveCancelled,
            (_, Behaviour::Source(..)) => Path::SourceMoved,
            (_, Behaviour::Operator(_)) => Path::OperatorMoved,
            (_, Behaviour::Sink(_)) => Path::SinkMoved,
        });
        self.move_at = agenda.now + agenda.dice.within(0..agenda.scenario.move_every.unwrap_or(1));
        true
    }

    /// The nodes that could run the instance, but for its own.
    pub(super) fn other_nodes(&self, instance: InstanceId, agenda: &Agenda<'_>) -> Vec<NodeName> {
        let Deployment { editions, charter, .. } = &*self.saved;
        let (from, graph) = (&charter.locations[&instance].node, &editions.current);
        let targets = agenda.scenario.nodes_at(graph.stages[instance.stage as usize].place.as_ref());
        targets.filter(|node| *node != from).cloned().collect()
    }

    fn choose_move(&self, agenda: &mut Agenda<'_>) -> Option<MoveOrder> {
        let instance = agenda.dice.pick_any(InstanceId::all(&self.saved.editions.current))?;
        let targets = self.other_nodes(instance, agenda);
        let to = agenda.dice.pick_any(targets)?;
        Some(MoveOrder { id: agenda.next_serial(), instance, to, is_forced: false })
    }
}
