//! The run that others are compared with: in one process, with no regions, checkpoints or faults.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Waker};

use garua_instance::{Clock, Frame, Instance, InstanceId, Links, Notice, Order, Step};
use garua_record::time::SECOND;
use garua_stage::{Host, StageError};
use parking_lot::Mutex;

use crate::outside::{Outside, Row};
use crate::scenario::Scenario;
use crate::sinks;

#[derive(Default)]
struct Wire(Mutex<Vec<(InstanceId, Frame)>>);

impl Links for Wire {
    fn send(&self, to: InstanceId, frame: Frame) {
        self.0.lock().push((to, frame));
    }

    fn is_remote(&self, _: InstanceId) -> bool {
        false
    }

    fn notify(&self, _: Notice) {}
}

/// What each stage wrote, by position.
pub(crate) fn run(scenario: &Scenario) -> Result<Vec<Vec<Row>>, StageError> {
    let (mut graph, outside) = (scenario.graph(), Outside::default());
    sinks::replace(&mut graph, &outside, true);
    let (graph, host) = (Arc::new(graph), Host::unrestricted(Path::new("/")));
    let mut instances = BTreeMap::new();
    for id in InstanceId::all(&graph) {
        instances.entry(id).or_insert(Instance::open(graph.clone(), id, &host)?).obey(Order::Start)?;
    }
    let (mut wire, mut now) = (Wire::default(), 0);
    while !instances.values().all(Instance::is_finished) {
        now += 10 * SECOND;
        for instance in instances.values_mut() {
            let clock = Clock { wall: now, steady: now };
            while instance.step(&mut Context::from_waker(Waker::noop()), clock, &wire)? == Step::Again {}
        }
        for (to, frame) in wire.0.get_mut().drain(..) {
            instances.get_mut(&to).expect("it has all").receive(frame)?;
        }
    }
    let state = outside.lock();
    Ok((0..graph.stages.len())
        .map(|at| state.lines(at, false).iter().map(|line| line.row).collect())
        .collect())
}
