//! A plan's instances on virtual time, over links that lose, repeat and reorder frames. A seed decides all.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use garua_instance::{Chunk, Clock, Frame, Instance, InstanceId, Links, Part, Snapshot, Step};
use garua_plan::{Plan, PlanText};
use garua_record::Batch;
use garua_record::encoding::{decode, encode};
use garua_record::time::{DAY, MILLISECOND};
use garua_stage::{Behaviour, Fence, Graph, Host, Registry, Sink, StageError, check};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Each sink's records, as the text of their values.
pub(crate) type Written = BTreeMap<String, Vec<String>>;

pub(crate) struct World {
    pub(crate) graph: Arc<Graph>,
    pub(crate) instances: BTreeMap<InstanceId, Instance>,
    pub(crate) written: Arc<Mutex<Written>>,
    pub(crate) moves: u32,
    pub(crate) disk: Disk,
    wire: Wire,
    now: i64,
    random: Xoshiro256PlusPlus,
}

#[derive(Default)]
pub(crate) struct Disk {
    /// The latest checkpoint begun, and the parts of it so far.
    number: u64,
    parts: BTreeMap<InstanceId, Snapshot>,
    /// The latest committed, with each instance's flow and the state chunks that it needs.
    committed: u64,
    flows: BTreeMap<InstanceId, Vec<Chunk>>,
    pub(crate) states: BTreeMap<InstanceId, Vec<(u64, Chunk)>>,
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

/// A sink that commits, with the number of its records as its fence.
struct Collect {
    name: String,
    written: Arc<Mutex<Written>>,
    replaying_at: Option<usize>,
}

impl Sink for Collect {
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        let mut written = self.written.lock().unwrap();
        let written = written.entry(self.name.clone()).or_default();
        for row in 0..batch.len() {
            let record =
                format!("{:?}", batch.columns.iter().map(|column| column.value(row)).collect::<Vec<_>>());
            match self.replaying_at.take().filter(|at| *at < written.len()) {
                Some(at) => {
                    assert_eq!(written[at], record, "the replay differs");
                    self.replaying_at = Some(at + 1);
                }
                None => written.push(record),
            }
        }
        Ok(Vec::new())
    }

    fn fence(&mut self) -> Result<Option<Fence>, StageError> {
        let end = self
            .replaying_at
            .unwrap_or_else(|| self.written.lock().unwrap().get(&self.name).map_or(0, Vec::len));
        Ok(Some(Fence { position: encode(&end), settle: Box::new(|| Ok(())) }))
    }

    fn resume(&mut self, position: &[u8], _: bool) -> Result<(), StageError> {
        self.replaying_at = Some(decode(position)?);
        Ok(())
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
                sink.open = Box::new(move |_| {
                    Ok(Box::new(Collect { name: name.clone(), written: written.clone(), replaying_at: None }))
                });
            }
        }
        let graph = Arc::new(graph);
        let instances = InstanceId::all(&graph)
            .map(|id| (id, Instance::open(graph.clone(), id, &host()).unwrap()))
            .collect();
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self {
            graph,
            instances,
            written,
            moves: 0,
            disk: Disk::default(),
            wire: Wire::default(),
            now: 21_000 * DAY,
            random,
        }
    }

    pub(crate) fn id(&self, stage: &str) -> InstanceId {
        InstanceId { stage: self.graph.position(stage).unwrap() as u32, index: 0 }
    }

    /// Gives each instance that is `awake` a step, and delivers the frames. Each fault has the chance `faults`.
    /// Instances move only in a world without checkpoints.
    pub(crate) fn round(&mut self, faults: f64, awake: impl Fn(InstanceId) -> bool) {
        let mut task = Context::from_waker(Waker::noop());
        let mut busy = false;
        for (id, instance) in self.instances.iter_mut().filter(|(id, _)| awake(**id)) {
            if self.disk.number == 0 && self.random.random_bool(faults / 8.0) {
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

    pub(crate) fn start_checkpoints(&mut self) {
        self.instances.values_mut().for_each(|instance| instance.expect_checkpoints().unwrap());
        self.checkpoint(1.0);
    }

    /// Begins a checkpoint if there is none, and asks each instance for its part with this `chance`.
    pub(crate) fn checkpoint(&mut self, chance: f64) {
        let disk = &mut self.disk;
        disk.number = disk.committed + 1;
        for (id, instance) in &mut self.instances {
            if !disk.parts.contains_key(id) && self.random.random_bool(chance) {
                disk.parts.insert(*id, instance.checkpoint(disk.number).unwrap());
            }
        }
        if disk.parts.len() < self.instances.len() {
            return;
        }
        disk.committed = disk.number;
        for (id, Snapshot { flow, state, bases, .. }) in std::mem::take(&mut disk.parts) {
            disk.flows.insert(id, flow);
            let chunks = disk.states.entry(id).or_default();
            chunks.extend(state.into_iter().map(|chunk| (disk.number, chunk)));
            chunks.retain(|(number, chunk)| matches!(chunk.part, Part::KeyGroup(group) if bases[usize::from(group)] <= *number));
        }
        self.instances.values_mut().for_each(|instance| instance.commit(disk.committed));
    }

    /// All goes back to the latest checkpoint committed, but for what the sinks have written.
    pub(crate) fn crash(&mut self) {
        self.wire = Wire::default();
        self.disk.parts.clear();
        for (id, instance) in &mut self.instances {
            let chunks =
                self.disk.flows[id].iter().chain(self.disk.states[id].iter().map(|(_, chunk)| chunk));
            *instance = Instance::recover(
                self.graph.clone(),
                *id,
                &host(),
                self.disk.committed,
                chunks.cloned().map(Ok),
            )
            .unwrap();
        }
    }

    /// Gives how often it crashed on the way.
    pub(crate) fn finish_through_crashes(&mut self, faults: f64) -> u32 {
        let mut crashes = 0;
        for _ in 0..100_000 {
            if self.instances.values().all(Instance::is_finished) {
                return crashes;
            }
            self.round(faults, |_| true);
            self.checkpoint(0.15);
            if self.random.random_bool(0.015) {
                self.crash();
                crashes += 1;
            }
        }
        panic!("the plan is stuck");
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
