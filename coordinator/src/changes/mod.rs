//! Changing a running plan: its text, a stage's parallelism, or who owns a key group.
//!
//! Each makes a next edition. `draft` works that out, by what `carry` says goes on, and `difference` tells users of
//! it. This file then takes the run through the steps of [`garua_region::next_change_step`].

mod carry;
mod catch_up;
mod difference;
mod draft;
mod requests;

use std::sync::Arc;

use garua_region::{ChangeStep, Copying, Lead, Location, Term, has_settled, next_change_step};
use garua_stage::KeyGroups;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{OperationState, PlanState};
use crate::events::About;
use crate::nodes::Nodes;
use crate::plans::placement::Placement;
use crate::refusal::Refusal;
use crate::run::definition::{self, Definition};
use crate::run::steps::RunMut;
use crate::run::strays::Herding;
use crate::run::{Instance, Region, Run};
use crate::run::{crew, moves};
use crate::store::Shelf;
pub(crate) use difference::of_new_run;
pub(crate) use draft::refuse_to_discard;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Wish {
    /// The text is that of the plan's next version.
    Text {
        may_discard: bool,
    },
    Scale {
        stage: String,
        instances: u32,
    },
    Regroup {
        stage: String,
        groups: KeyGroups,
        instance: u32,
    },
}

/// The change in hand.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) operation: u64,
    /// Of the next edition. It is stored apart, under that number.
    #[serde(skip, default = "Definition::absent")]
    pub(crate) definition: Arc<Definition>,
    pub(crate) edition: u32,
    pub(crate) is_due: bool,
    terms: Terms,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Terms {
    /// As events name it.
    subject: String,
    is_forced: bool,
    /// The sources whose plan sets another rate, which then counts again.
    repaced: Vec<u32>,
}

impl Run {
    fn leads(&self) -> Vec<Option<&Lead>> {
        self.used_regions().map(|(number, _)| self.lead(number)).collect()
    }

    /// Every region has committed the end of the latest change.
    pub(crate) fn has_settled(&self) -> bool {
        self.change.is_none() && has_settled(self.serial, &self.leads())
    }

    pub(crate) fn check_can_change(&self, nodes: &Nodes) -> Result<(), Refusal> {
        self.obstacle_to_change(nodes).map_or(Ok(()), |obstacle| Err(Refusal::conflict(obstacle)))
    }

    /// Every region has to take part in a change.
    fn obstacle_to_change(&self, nodes: &Nodes) -> Option<String> {
        if self.has_ended() || self.state == PlanState::Failed {
            let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            return Some(format!("{}{reason}", moves::not_running(self).0.detail));
        }
        let mut needed =
            self.nodes_where(|_| true).into_iter().chain(self.leaders().into_iter().map(|it| it.1));
        let down = needed.find(|name| nodes.get(name).is_none_or(|node| node.is_down()))?;
        Some(format!("node `{down}` is down, and the plan cannot change without it"))
    }
}

impl RunMut<'_> {
    /// `placement` has the nodes of the instances that are new, and those have the run.
    fn enter_change(&mut self, operation: u64, definition: Definition, placement: &Placement, terms: Terms) {
        let run = &mut *self.run;
        self.store.put(Shelf::Definitions, definition::key(run.id, definition.edition()), &definition);
        let added = placement.iter().filter(|(id, _)| run.instance(**id).is_none());
        let added = Vec::from_iter(added.map(|(id, node)| Instance::new(*id, Location::first(node.clone()))));
        run.instances.extend(added);
        run.instances.sort_by_key(|instance| instance.id);
        run.live.joint_outline = Some(run.definition.outline.joined_by(&definition.outline));
        let (edition, definition) = (definition.edition(), Arc::new(definition));
        run.change = Some(Change { operation, definition, edition, is_due: false, terms });
        for region in run.regions.len()..run.outline().homes.len() {
            // A holder that lacks the run would be taken to have lost its files.
            let mut term: Term = crew::first_term(run, region, self.nodes);
            term.deputy.take_if(|name| self.nodes.get(name).and_then(|it| it.has_run(run.id)) != Some(true));
            run.regions.push(Region::new(term));
        }
        self.take_step(edition);
    }

    pub(crate) fn advance_change(&mut self) {
        let Some(change) = self.run.change.as_ref().filter(|_| !self.run.unconfirmed) else { return };
        let (operation, leads) = (change.operation, self.run.leads());
        let informed = leads.iter().flatten().filter(|lead| lead.uptake.serial == self.run.serial);
        let copying = informed.map(|lead| lead.copying).fold(Copying::default(), Copying::and);
        self.operations.note_progress(operation, copying);
        let obstacle = self.run.obstacle_to_change(self.nodes).filter(|_| !change.is_due);
        match (obstacle, next_change_step(self.run.serial, change.is_due, change.terms.is_forced, &leads)) {
            (Some(cause), _) | (_, ChangeStep::Withdraw(cause)) => {
                self.withdraw_change(OperationState::Failed, &cause)
            }
            (_, ChangeStep::Wait) => {}
            (_, ChangeStep::MakeDue) => {
                if let Some(change) = &mut self.run.change {
                    change.is_due = true;
                    self.run.rates.retain(|source, _| !change.terms.repaced.contains(source));
                }
                self.take_step(self.run.serial + 1);
            }
            (_, ChangeStep::MakeCurrent) => {
                self.record_change("change-done", "is done");
                self.leave_change(true);
                self.operations.end(operation, OperationState::Done, None);
                self.run.live.herding = Herding::after(operation);
            }
        }
    }

    /// It must not be due.
    pub(crate) fn withdraw_change(&mut self, state: OperationState, cause: &str) {
        let Some(operation) = self.run.change.as_ref().map(|change| change.operation) else { return };
        self.record_change("change-cancelled", &format!("was cancelled: {cause}"));
        self.leave_change(false);
        self.operations.end(operation, state, Some(cause.to_owned()));
    }

    /// Leaves the run with one edition: the next if the change `is_made`.
    pub(crate) fn leave_change(&mut self, is_made: bool) {
        let run = &mut *self.run;
        let Some(Change { definition: mut dropped, .. }) = run.change.take() else { return };
        if is_made {
            std::mem::swap(&mut run.definition, &mut dropped);
            run.edition = run.definition.edition();
            run.add_version(self.store);
        }
        let (definition, has_stage) =
            (&run.definition, |stage: u32| run.definition.outline.find_number(stage));
        run.live.joint_outline = None;
        run.instances.retain(|it| has_stage(it.id.stage).is_some_and(|stage| it.id.index < stage.instances));
        run.rates.retain(|source, _| has_stage(*source).is_some());
        run.live.grounds.retain(|id, _| has_stage(id.stage).is_some());
        run.findings.retain(|stage, _| definition.facts_of(*stage) == dropped.facts_of(*stage));
        self.take_step(self.run.serial + 1);
        self.store.remove(Shelf::Definitions, definition::key(self.run.id, dropped.edition()));
    }

    fn take_step(&mut self, serial: u32) {
        self.run.serial = serial;
        self.run.regions.iter_mut().for_each(|region| region.is_finished = false);
        self.run.revise(self.nodes);
        self.save();
    }

    fn record_change(&mut self, kind: &str, what_happened: &str) {
        let Some(Change { operation, definition, terms, .. }) = &self.run.change else { return };
        let details = json!({ "operation": operation, "version": definition.blueprint.version });
        let message = format!("{} {what_happened}", terms.subject);
        self.events.record(kind, About::plan(self.run.name()), &message, details);
    }
}
