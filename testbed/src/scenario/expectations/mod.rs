//! What a run is judged by. A new expectation is one function, and one line in [`EXPECTATIONS`].

mod cluster;
mod output;
mod speed;

use std::path::PathBuf;

use garua_coordinator::api::PlanState;
use garua_netem::Item;

use super::names::Names;
use super::values::{Read, field, optional, required, word};
use crate::error::{Error, Result};
use crate::recording::{Counter, Pair, Recording};
use crate::rehearsal::Rehearsal;
use crate::report::{EventReport, Verdict};
use crate::stall::Stall;

type Reader = fn(Item, &Names) -> Read<Vec<Expectation>>;

pub(super) const EXPECTATIONS: &[(&str, Reader)] = &[
    ("state", state),
    ("output", output::output),
    ("latency", speed::latency),
    ("throughput", speed::throughput),
    ("link_filled", speed::link_filled),
    ("wan_bytes", speed::wan_bytes),
    ("placement", cluster::placement),
    ("events", cluster::events),
    ("memory", cluster::memory),
];

const BOUND_KEYS: [&str; 2] = ["at_least", "at_most"];

pub(super) struct Expectation {
    title: String,
    /// The plan whose final state it judges.
    pub(super) state_of: Option<String>,
    observe: Observe,
}

type Observe = Box<dyn Fn(&mut Evidence) -> Result<Observation>>;

/// Whether it is as expected, and what was seen: a line, and perhaps more lines of detail.
type Observation = (bool, String);

pub(super) struct Evidence<'a> {
    pub(super) recording: &'a Recording,
    pub(super) plans: &'a [Rehearsal],
    pub(super) events: &'a [EventReport],
    pub(super) work: PathBuf,
    /// Makes sure that a plan's reference output is there.
    pub(super) run_reference: &'a mut dyn FnMut(&Rehearsal) -> Result<()>,
}

impl Expectation {
    fn new(title: String, observe: impl Fn(&mut Evidence) -> Result<Observation> + 'static) -> Self {
        Self { title, state_of: None, observe: Box::new(observe) }
    }

    /// What is asked of a plan whose state the scenario does not mention.
    pub(super) fn no_failure(plan: &str) -> Self {
        Self::of_state(plan, format!("plan {plan} ends up neither failed nor degraded"), |state| {
            !matches!(state, PlanState::Failed | PlanState::Degraded)
        })
    }

    fn of_state(plan: &str, title: String, accepts: impl Fn(PlanState) -> bool + 'static) -> Self {
        let name = plan.to_owned();
        let expectation = Self::new(title, move |evidence| {
            let plan = evidence.recording.plans.get(&name).ok_or_else(unobserved)?;
            let reason = plan.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            Ok((accepts(plan.state), format!("{}{reason}", plan.state)))
        });
        Self { state_of: Some(plan.to_owned()), ..expectation }
    }

    pub(super) fn judge(&self, evidence: &mut Evidence) -> Verdict {
        let (passed, observed) = (self.observe)(evidence).unwrap_or_else(|error| (false, error.to_string()));
        Verdict::new(&self.title, passed, &observed)
    }
}

impl Evidence<'_> {
    fn stall(&self, sink: &Pair, until_s: f64, limit_s: f64) -> Option<Stall> {
        let plan = self.plans.iter().find(|each| each.plan.name == sink.0)?;
        Stall::find(&plan.plan, &sink.1, self.recording.flows.get(&sink.0)?, until_s, limit_s)
    }

    fn records(&self, stage: &Pair) -> Result<&Counter> {
        self.recording.records.get(stage).ok_or_else(unobserved)
    }
}

fn unobserved() -> Error {
    Error::Failed("nothing was observed in that time".to_owned())
}

/// From the keys `at_least` and `at_most`, with words for them.
fn bounds(
    item: Item,
    parse: fn(&str) -> Result<f64, String>,
    show: fn(f64) -> String,
) -> Read<(std::ops::RangeInclusive<f64>, String)> {
    let [least, most] = BOUND_KEYS.map(|key| optional(field(item, key), parse));
    let (least, most) = (least?, most?);
    let words = match (least, most) {
        (Some(least), Some(most)) if least > most => {
            return Err(item.error("at_least is above at_most; swap them"));
        }
        (Some(least), Some(most)) => format!("{} to {}", show(least), show(most)),
        (Some(least), None) => format!("at least {}", show(least)),
        (None, Some(most)) => format!("at most {}", show(most)),
        (None, None) => return Err(item.error(format!("{} has no bound; add at_least or at_most", item.key))),
    };
    Ok((least.unwrap_or(0.0)..=most.unwrap_or(f64::MAX), words))
}

fn state(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    let wanted = if item.is_table() {
        item.fields(["plan", "is"], &[]).and_then(|_| required(item, "is", "\"finished\""))?
    } else {
        item
    };
    let wanted = word(wanted, "state", PlanState::ALL)?;
    let of_plan = |each: &Rehearsal| {
        Expectation::of_state(
            &each.plan.name,
            format!("plan {} ends up {wanted}", each.plan.name),
            move |state| state == wanted,
        )
    };
    Ok(names.plans(item)?.iter().map(of_plan).collect())
}
