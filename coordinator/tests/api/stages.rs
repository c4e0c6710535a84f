//! The real stages, and two that misbehave on purpose.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex};
use std::task::Poll;

use garua_plan::form::{Key, Kind, required};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_stage::{
    Context, Define, Operator, OperatorDefinition, Registry, Sink, SinkDefinition, StageError, StageType,
};

use crate::cluster::DEADLINE;

const GATE: Key = required("gate", Kind::Text, "\"first\"", "What it waits for.");

pub(crate) fn registry() -> Registry {
    let ours = [
        StageType {
            name: "panic",
            summary: "Panics.",
            keys: &[],
            define: Define::Operator(define_panic),
            inspect: None,
        },
        StageType {
            name: "gated",
            summary: "Waits.",
            keys: &[&[GATE]],
            define: Define::Sink(define_gated),
            inspect: None,
        },
    ];
    Registry::new([garua_connectors::STAGE_TYPES, garua_operators::STAGE_TYPES, &ours].concat())
}

struct Panicking;

fn define_panic(_: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    Ok(OperatorDefinition::new(input.clone(), || Panicking))
}

impl Operator for Panicking {
    type State = ();

    fn process(&mut self, _: &Batch, _: &mut Context<'_, ()>) {
        panic!("the operator's own fault");
    }
}

/// The closed gates, each with how many sinks have come to it.
static GATES: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());
static GATE_OPENED: Condvar = Condvar::new();

/// While it lasts, a `gated` sink with this `gate` cannot open. That holds its move in the middle.
pub(crate) struct ClosedGate(&'static str);

impl ClosedGate {
    pub(crate) fn new(name: &'static str) -> Self {
        GATES.lock().unwrap().insert(name.into(), 0);
        Self(name)
    }

    pub(crate) fn is_reached(&self) -> bool {
        GATES.lock().unwrap()[self.0] > 0
    }
}

impl Drop for ClosedGate {
    fn drop(&mut self) {
        GATES.lock().unwrap().remove(self.0);
        GATE_OPENED.notify_all();
    }
}

struct Discarding;

fn define_gated(settings: &Settings, _: &Schema) -> Result<SinkDefinition, PlanError> {
    let gate: String = settings.require("gate", "")?;
    let open = move |_: &garua_stage::Opening<'_>| {
        let mut gates = GATES.lock().unwrap();
        gates.entry(gate.clone()).and_modify(|arrivals| *arrivals += 1);
        drop(GATE_OPENED.wait_timeout_while(gates, DEADLINE, |gates| gates.contains_key(&gate)));
        Ok(Box::new(Discarding) as Box<dyn Sink>)
    };
    Ok(SinkDefinition {
        commits: false,
        is_remote: false,
        single: None,
        tied: None,
        endpoint: None,
        open: Box::new(open),
        header: Vec::new(),
        adapt: None,
    })
}

impl Sink for Discarding {
    fn poll_flush(&mut self, _: &mut std::task::Context<'_>) -> Poll<Result<(), StageError>> {
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, _: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        Ok(Vec::new())
    }
}
