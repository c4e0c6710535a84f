//! A plan's instances on virtual time, over links that lose, repeat and reorder frames. A seed decides all.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use garua_instance::{Clock, Frame, Instance, InstanceId, Links, Step};
use garua_plan::{Plan, PlanText};
use garua_record::Batch;
use garua_record::encoding::{decode, encode};
use garua_record::time::{DAY, MILLISECOND};
use garua_stage::{Behaviour, Graph, Host, Registry, Sink, StageError, check};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Each sink's records, as the text of their values.
pub(crate) type Written = BTreeMap<String, Vec<String>>;

pub(crate) struct World {
    pub(crate) graph: Arc<Graph>,
    pub(crate) instances: BTreeMap<InstanceId, Instance>,
    pub(crate) written: Arc<Mutex<Written>>,
    pub(crate) moves: u32,
    wire: Wire,
    now: i64,
    random: Xoshiro256PlusPlus,
}

#[derive(Default)]
struct Wire(Mutex<Vec<(InstanceId, Frame)>>);

impl Links for Wire {
    fn send(&self, to: InstanceId, frame: Frame) {
        self.0.lock().unwrap().push((to, frame));
    }

    fn is_remote(&self, _: InstanceId) -> bool {
        false
    }
}

struct Collect(String, Arc<Mutex<Written>>);

impl Sink for Collect {
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        let record =
            |row| format!("{:?}", batch.columns.iter().map(|column| column.value(row)).collect::<Vec<_>>());
        self.1.lock().unwrap().entry(self.0.clone()).or_default().extend((0..batch.len()).map(record));
        Ok(Vec::new())
    }
}

fn host() -> Host {
    Host::unrestricted(Path::new("."))
}

impl World {
    pub(crate) fn new(plan: &str, seed: u64) -> Self {
        let registry = Registry::new([garua_connectors::STAGE_TYPES, garua_operators::STAGE_TYPES].concat());
        let plan = Plan::parse(&PlanText::toml(plan), Some("test")).unwrap();
        let mut graph = check::check(&plan, &registry, &[], 1).unwrap();
        let written = Arc::<Mutex<Written>>::default();
        for stage in &mut graph.stages {
            if let Behaviour::Sink(sink) = &mut stage.behaviour {
                let (name, written) = (stage.name.clone(), written.clone());
                sink.open = Box::new(move |_| Ok(Box::new(Collect(name.clone(), written.clone()))));
            }
        }
        let graph = Arc::new(graph);
        let instances = InstanceId::all(&graph)
            .map(|id| (id, Instance::open(graph.clone(), id, &host()).unwrap()))
            .collect();
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self { graph, instances, written, moves: 0, wire: Wire::default(), now: 21_000 * DAY, random }
    }

    pub(crate) fn id(&self, stage: &str) -> InstanceId {
        InstanceId { stage: self.graph.position(stage).unwrap() as u32, index: 0 }
    }

    /// Gives each instance that is `awake` a step, and delivers the frames. Each fault has the chance `faults`.
    pub(crate) fn round(&mut self, faults: f64, awake: impl Fn(InstanceId) -> bool) {
        let mut task = Context::from_waker(Waker::noop());
        let mut busy = false;
        for (id, instance) in self.instances.iter_mut().filter(|(id, _)| awake(**id)) {
            if self.random.random_bool(faults / 8.0) {
                let Poll::Ready(Ok(chunks)) = instance.freeze(&mut task) else {
                    panic!("{id:?} did not freeze")
                };
                // One move in four is cancelled.
                if self.random.random_bool(0.75) {
                    *instance =
                        Instance::restore(self.graph.clone(), *id, &host(), chunks.into_iter().map(Ok))
                            .unwrap();
                    self.moves += 1;
                }
            }
            if !self.random.random_bool(faults) {
                let clock = Clock { wall: self.now, steady: self.now };
                busy |= instance.step(&mut task, clock, &self.wire).unwrap() == Step::Again;
            }
        }
        let frames = std::mem::take(&mut *self.wire.0.lock().unwrap());
        self.now += if busy { 1 } else { self.random.random_range(1..100) } * MILLISECOND;
        for (to, frame) in frames {
            if self.random.random_bool(faults) {
                self.wire.send(to, frame.clone());
            }
            if !self.random.random_bool(faults) {
                self.instances.get_mut(&to).unwrap().receive(decode(&encode(&frame)).unwrap()).unwrap();
            }
        }
    }

    pub(crate) fn finish(&mut self, faults: f64) -> Written {
        for _ in 0..100_000 {
            if self.instances.values().all(Instance::is_finished) {
                return self.written.lock().unwrap().clone();
            }
            self.round(faults, |_| true);
        }
        panic!("the plan is stuck: {:#?}", self.instances.values().map(Instance::status).collect::<Vec<_>>());
    }
}
