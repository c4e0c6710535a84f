//! Scaling stages, and sharing their key groups out, as their load asks.
//!
//! `reading` says what each stage is asked to take and how hard its instances work. Its `scaler` decides from that,
//! and judges what came of it. This file turns the decisions into operations and events.

mod reading;
mod regrouping;
mod scaler;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use garua_plan::Adapt;
use serde_json::json;

use crate::api::{Operation, OperationKind, OperationState, PlanState};
use crate::changes::Wish;
use crate::events::About;
use crate::run::queue::Request;
use crate::run::steering::USER_HOLDS;
use crate::run::steps::RunMut;
use scaler::{Action, Decision, Scaler};

/// An overloaded instance copies its state only between long batches, and so expects a long pause. Once it has
/// stopped, so little is copied at once.
const SMALL_STATE_BYTES: u64 = 16 << 20;

/// A little under the time between a node's reports, which is what wakes a run's driver.
const LOOK_INTERVAL: Duration = Duration::from_millis(900);
/// Loads that were measured during an operation are still being reported for this long.
const SETTLING: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct Elasticity {
    next_look: Option<Instant>,
    /// By the stages' names.
    scalers: BTreeMap<String, Scaler>,
    /// The latest operation that was begun for each.
    operations: BTreeMap<String, u64>,
}

impl Elasticity {
    pub(crate) fn defer_to_user(&mut self, stage: &str, now: Instant) {
        self.scalers.entry(stage.to_owned()).or_default().rest_until(now + USER_HOLDS);
    }

    pub(crate) fn shortages(&self) -> impl Iterator<Item = String> {
        self.scalers
            .iter()
            .filter_map(|(stage, scaler)| Some(format!("`{stage}` is overloaded: {}", scaler.shortage?)))
    }
}

impl RunMut<'_> {
    pub(crate) fn adapt(&mut self, now: Instant) {
        let is_free = self.run.state == PlanState::Running
            && self.run.operations().next().is_none()
            && self.run.used_regions().all(|(at, _)| self.run.lead(at).is_none_or(|lead| !lead.is_moving))
            && !self.run.unconfirmed;
        let (definition, elasticity) = (self.run.definition.clone(), &mut self.run.live.elasticity);
        if definition.adapt == Adapt::Off {
            return elasticity.scalers.clear();
        }
        if !is_free {
            elasticity.next_look = Some(now + SETTLING);
            return elasticity.scalers.values_mut().for_each(Scaler::forget_readings);
        }
        if elasticity.next_look.is_some_and(|at| now < at) {
            return;
        }
        elasticity.next_look = Some(now + LOOK_INTERVAL);
        elasticity.scalers.retain(|stage, _| definition.outline.find(stage).is_ok());
        for (stage, operation) in std::mem::take(&mut elasticity.operations) {
            if self.operations.get(operation).is_none_or(|it| it.state != OperationState::Done) {
                elasticity.scalers.entry(stage).or_default().rest_until(now + RETRY_AFTER);
            }
        }
        for (number, reading) in reading::read(self.run, self.nodes) {
            let stage = definition.outline.stage(number);
            let may_change = stage.elastic.is_some() || stage.is_keyed && stage.instances > 1;
            if may_change && !stage.is_source {
                let scaler = self.run.live.elasticity.scalers.entry(stage.name.clone()).or_default();
                if let Some(decision) = scaler.decide(reading, stage.elastic, now) {
                    self.carry_out(&stage.name, decision, now);
                }
            }
        }
    }

    fn carry_out(
        &mut self,
        stage: &str,
        Decision { action, why, expected_gain, seen_gain }: Decision,
        now: Instant,
    ) {
        let is_advice = self.run.definition.adapt == Adapt::Advise;
        let kind = match (&action, seen_gain) {
            (None, _) => "adapt-assessed",
            _ if is_advice => "adapt-advised",
            (_, None) => "adapt-started",
            (_, Some(_)) => "adapt-undone",
        };
        let message = match &action {
            None => format!("`{stage}`: {why}"),
            Some(action) => {
                format!("`{stage}` {} {action}: {why}", if is_advice { "should" } else { "is to" })
            }
        };
        let operation = action.filter(|_| !is_advice).and_then(|action| self.begin(stage, action, why));
        let elasticity = &mut self.run.live.elasticity;
        elasticity.operations.extend(operation.map(|operation| (stage.to_owned(), operation)));
        if is_advice {
            elasticity.defer_to_user(stage, now);
        }
        let details = json!({ "stage": stage, "operation": operation, "expected_gain": expected_gain, "seen_gain": seen_gain });
        self.events.record(kind, About::plan(self.run.name()), &message, details);
    }

    /// `None` if the plan's queue is full.
    fn begin(&mut self, stage: &str, action: Action, why: String) -> Option<u64> {
        let (operation, wish) = match action {
            Action::Scale { to, .. } => (
                Operation { parallelism: Some(to), ..self.new_operation(OperationKind::Scale) },
                Wish::Scale { stage: stage.to_owned(), instances: to },
            ),
            Action::Regroup { groups, to, .. } => (
                Operation {
                    instance: Some(to),
                    key_groups: Some(groups.iter().collect()),
                    ..self.new_operation(OperationKind::Regroup)
                },
                Wish::Regroup { stage: stage.to_owned(), groups, instance: to },
            ),
        };
        let operation = Operation { stage: Some(stage.to_owned()), reason: Some(why), ..operation };
        let of_stage =
            self.run.instances.iter().filter(|it| self.run.outline().stage(it.id.stage).name == stage);
        let is_forced = of_stage.map(|it| it.status.state_bytes).sum::<u64>() <= SMALL_STATE_BYTES;
        self.enqueue(operation, Some(Request::Change { wish, is_forced })).ok().map(|queued| queued.id)
    }
}
