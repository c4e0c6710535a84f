//! The steps of a scenario: when each is due, and carrying them out in order.

use std::collections::VecDeque;

use garua_coordinator::api::{NodeStatus, PlanState};
use garua_netem::Item;

use super::actions::{ACTIONS, Action, Follow};
use super::names::{Names, STAGE_KEYS};
use super::values::{Read, field, optional, parse_count, parse_flag, parse_seconds, required, word};
use crate::cluster::Cluster;
use crate::error::Result;
use crate::recording::{Pair, Recording};
use crate::report::StepReport;

pub(super) struct Step {
    at_s: f64,
    after_s: f64,
    when: Option<Condition>,
    /// Whether the next step waits for this one's outcome.
    wait: bool,
    may_fail: bool,
    action: Action,
}

enum Condition {
    Records { stage: Pair, count: u64 },
    Placed { stage: Pair, node: String },
    Plans { names: Vec<String>, state: PlanState },
    Node { name: String, status: NodeStatus },
}

impl Step {
    /// `earliest_s` is the time that the steps before it have reached, and `latest_s` the scenario's end.
    pub(super) fn read(item: Item, names: &mut Names, earliest_s: &mut f64, latest_s: f64) -> Read<Self> {
        let actions: Vec<&str> = ACTIONS.iter().map(|(key, _)| *key).collect();
        let [at, after, when, wait, may_fail] =
            item.fields(["at", "after", "when", "wait", "may_fail"], &actions)?;
        let at_s = optional(at, |text| match parse_seconds(text)? {
            at_s if at_s < *earliest_s => Err(format!(
                "steps happen in order, and the one before is at {earliest_s} s; move this one up"
            )),
            at_s => Ok(at_s),
        })?;
        let (at_s, after_s) = (at_s.unwrap_or(0.0), optional(after, parse_seconds)?.unwrap_or(0.0));
        *earliest_s = at_s.max(*earliest_s + after_s);
        if *earliest_s >= latest_s {
            return Err(at.or(after).unwrap_or(item).error(format!(
                "the scenario ends at {latest_s} s, before this step; raise duration or timeout"
            )));
        }
        let when = when.map(|when| Condition::read(when, names)).transpose()?;
        let mut given = ACTIONS.iter().filter_map(|(key, read)| Some((field(item, key)?, read)));
        let action = match (given.next(), given.next()) {
            (Some((action, read)), None) => read(action, names)?,
            (_, Some((second, _))) => {
                return Err(
                    second.key_error("a step has one action; give this one a [[timeline]] of its own")
                );
            }
            (None, _) => {
                return Err(item.error(format!("this step has no action; add one of {}", actions.join(", "))));
            }
        };
        let (wait, may_fail) =
            (optional(wait, parse_flag)?.unwrap_or(true), optional(may_fail, parse_flag)?.unwrap_or(false));
        Ok(Self { at_s, after_s, when, wait, may_fail, action })
    }
}

impl Condition {
    fn read(item: Item, names: &Names) -> Read<Self> {
        names.need_coordinator(item, "`when`")?;
        match item.fields(["records", "state", "status", "on"], &["plan", "stage", "node"])? {
            [Some(records), None, None, None] => {
                item.fields(["records"], &STAGE_KEYS)?;
                Ok(Self::Records { stage: names.stage(item, None)?.0, count: records.parse(parse_count)? })
            }
            [None, Some(state), None, None] => {
                item.fields(["state", "plan"], &[])?;
                let names = names.plans(item)?.iter().map(|each| each.plan.name.clone()).collect();
                Ok(Self::Plans { names, state: word(state, "state", PlanState::ALL)? })
            }
            [None, None, Some(status), None] => {
                item.fields(["status", "node"], &[])?;
                let name = names.node(required(item, "node", "\"NAME\"")?)?;
                Ok(Self::Node { name, status: word(status, "status", NodeStatus::ALL)? })
            }
            [None, None, None, Some(on)] => {
                item.fields(["on"], &STAGE_KEYS)?;
                Ok(Self::Placed { stage: names.stage(item, None)?.0, node: names.node(on)? })
            }
            _ => Err(item.error("write { stage = \"NAME\", records = 1000 }, { stage = \"NAME\", on = \"NODE\" }, { state = \"degraded\" } or { node = \"NAME\", status = \"down\" }")),
        }
    }

    fn holds(&self, recording: &Recording) -> bool {
        match self {
            Self::Records { stage, count } => {
                recording.records.get(stage).is_some_and(|records| records.total() >= *count)
            }
            Self::Placed { stage: (plan, stage), node } => recording.plans.get(plan).is_some_and(|plan| {
                plan.instances.iter().filter(|it| it.stage == *stage).all(|it| it.node == *node)
            }),
            Self::Plans { names, state } => {
                names.iter().all(|name| recording.plans.get(name).is_some_and(|plan| plan.state == *state))
            }
            Self::Node { name, status } => {
                recording.nodes.iter().any(|node| node.name == *name && node.status == *status)
            }
        }
    }
}

/// The steps of one run.
pub(super) struct Timeline<'a> {
    waiting: VecDeque<&'a Step>,
    /// With their places in `begun`.
    under_way: Vec<(usize, &'a Step, Follow)>,
    begun: Vec<StepReport>,
    /// When the way became free for the next step.
    free_since_s: f64,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(steps: &'a [Step]) -> Self {
        Self { waiting: steps.iter().collect(), under_way: Vec::new(), begun: Vec::new(), free_since_s: 0.0 }
    }

    /// Follows the steps under way, and begins those that are due. `tell` hears of each outcome.
    pub(super) fn advance(
        &mut self,
        cluster: &mut Cluster,
        recording: &Recording,
        now_s: impl Fn() -> f64,
        tell: &mut dyn FnMut(&str),
    ) {
        loop {
            for (index, step, mut follow) in std::mem::take(&mut self.under_way) {
                match follow(cluster).transpose() {
                    Some(outcome) => self.end(index, step, outcome, now_s(), tell),
                    None => self.under_way.push((index, step, follow)),
                }
            }
            let at_s = now_s();
            let is_free = !self.under_way.iter().any(|(_, step, _)| step.wait);
            let is_fresh = self.is_fresh(recording);
            let is_due = |step: &mut &Step| {
                is_free
                    && at_s >= step.at_s.max(self.free_since_s + step.after_s)
                    && step.when.as_ref().is_none_or(|when| is_fresh && when.holds(recording))
            };
            let Some(step) = self.waiting.pop_front_if(is_due) else { return };
            self.free_since_s = at_s;
            self.begun.push(StepReport::new(&step.action.title, Some(at_s), "did not end"));
            let index = self.begun.len() - 1;
            match (step.action.begin)(cluster) {
                Ok(follow) => self.under_way.push((index, step, follow)),
                Err(error) => self.end(index, step, Err(error), now_s(), tell),
            }
        }
    }

    fn end(
        &mut self,
        index: usize,
        step: &Step,
        outcome: Result<String>,
        now_s: f64,
        tell: &mut dyn FnMut(&str),
    ) {
        let report = &mut self.begun[index];
        report.passed = outcome.is_ok() || step.may_fail;
        report.outcome = outcome.unwrap_or_else(|error| format!("failed: {error}"));
        report.ended_s = Some(now_s);
        tell(&format!("{:7.1} s  {report}", report.at_s.unwrap_or(now_s)));
        if step.wait {
            self.free_since_s = now_s;
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.waiting.is_empty() && self.under_way.is_empty()
    }

    /// Whether anything can still happen once the plans have ended.
    pub(super) fn outlasts_plans(&self, recording: &Recording) -> bool {
        let condition = self.waiting.front().and_then(|step| step.when.as_ref());
        let may_come =
            |condition: &Condition| matches!(condition, Condition::Node { .. }) || !self.is_fresh(recording);
        !self.under_way.is_empty() || condition.is_some_and(may_come)
    }

    /// A condition is not judged by what was seen before the last step.
    fn is_fresh(&self, recording: &Recording) -> bool {
        recording.seen_s >= self.free_since_s
    }

    pub(super) fn into_reports(mut self) -> Vec<StepReport> {
        self.begun.extend(
            self.waiting.iter().map(|step| StepReport::new(&step.action.title, None, "never became due")),
        );
        self.begun
    }
}
