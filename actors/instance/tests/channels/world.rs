//! A plan's instances on virtual time, over links that lose, repeat and reorder frames. A seed decides all.
//!
//! It has one region, and no nodes. The simulator in `testbed/simulator` has those.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use garua_instance::{
    Clock, Epoch, Frame, Instance, InstanceId, Links, Notice, Order, Part, Recovery, Segment, SegmentId,
    Snapshot, Standby, Step, Surroundings, Transfer,
};
use garua_plan::{Plan, PlanText};
use garua_record::Batch;
use garua_record::encoding::{decode, encode};
use garua_record::time::{DAY, MILLISECOND};
use garua_stage::{Behaviour, Editions, Fence, Graph, Host, Registry, Resumption, Sink, StageError, check};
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
    epoch: Epoch,
    /// Whether a checkpoint is being taken, and its parts so far.
    is_taking: bool,
    taken: BTreeMap<InstanceId, Snapshot>,
    /// The latest committed, and the segments that it needs.
    committed: u64,
    parts: BTreeMap<InstanceId, Part>,
    pub(crate) segments: BTreeMap<SegmentId, Segment>,
}

#[derive(Default)]
struct Wire {
    frames: Mutex<Vec<(InstanceId, Frame)>>,
    notices: Mutex<Vec<Notice>>,
}

impl Links for Wire {
    fn send(&self, to: InstanceId, frame: Frame) {
        self.frames.lock().unwrap().push((to, frame));
    }

    fn is_remote(&self, _: InstanceId) -> bool {
        false
    }

    fn notify(&self, notice: Notice) {
        self.notices.lock().unwrap().push(notice);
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

    fn resume(&mut self, position: &[u8], _: Resumption) -> Result<(), StageError> {
        self.replaying_at = Some(decode(position)?);
        Ok(())
    }
}

fn started(mut instance: Instance) -> Instance {
    instance.obey(Order::Start).unwrap();
    instance
}

fn host() -> Host {
    Host::unrestricted(Path::new("."))
}

impl World {
    pub(crate) fn new(plan: &str) -> Self {
        Self::opening(plan, 0, |graph, id| Instance::open(graph, id, &host()))
    }

    pub(crate) fn with_checkpoints(plan: &str, seed: u64) -> Self {
        let mut world = Self::opening(plan, seed, |graph, id| {
            let (editions, host) = (&Editions::only(graph), &host());
            Instance::begin(id, Surroundings { editions, host, epoch: Epoch::default(), committed: 0 })
        });
        world.checkpoint();
        world
    }

    fn opening(
        plan: &str,
        seed: u64,
        open: fn(Arc<Graph>, InstanceId) -> Result<Instance, StageError>,
    ) -> Self {
        let registry = Registry::new([garua_connectors::STAGE_TYPES, garua_operators::STAGE_TYPES].concat());
        let plan = Plan::parse(&PlanText::toml(plan), Some("test")).unwrap();
        let mut graph = check::check(&plan, &registry, &[], 1).unwrap();
        let written = Arc::<Mutex<Written>>::default();
        for stage in &mut graph.stages {
            if let Behaviour::Sink(sink) = &mut stage.behaviour {
                let (name, written) = (stage.name.clone(), written.clone());
                (sink.endpoint, sink.adapt) = (None, None);
                sink.open = Box::new(move |_| {
                    Ok(Box::new(Collect { name: name.clone(), written: written.clone(), replaying_at: None }))
                });
            }
        }
        let graph = Arc::new(graph);
        let instances =
            InstanceId::all(&graph).map(|id| (id, started(open(graph.clone(), id).unwrap()))).collect();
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
    pub(crate) fn round(&mut self, faults: f64, awake: impl Fn(InstanceId) -> bool) {
        let mut busy = false;
        for id in InstanceId::all(&self.graph.clone()).filter(|id| awake(*id)) {
            if self.disk.committed > 0 && !self.disk.is_taking && self.random.random_bool(faults / 8.0) {
                self.move_instance(id);
            }
            if !self.random.random_bool(faults) {
                let (step, notices) = self.step(id);
                busy |= step == Step::Again;
                for notice in notices {
                    if let Notice::Saved(snapshot) = notice {
                        self.disk.taken.insert(id, *snapshot);
                    }
                }
            }
        }
        let frames = std::mem::take(self.wire.frames.get_mut().unwrap());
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

    fn step(&mut self, id: InstanceId) -> (Step, Vec<Notice>) {
        let (mut task, clock) =
            (Context::from_waker(Waker::noop()), Clock { wall: self.now, steady: self.now });
        let step = self.instances.get_mut(&id).unwrap().step(&mut task, clock, &self.wire).unwrap();
        (step, std::mem::take(self.wire.notices.get_mut().unwrap()))
    }

    fn order(&mut self, id: InstanceId, order: Order) {
        self.instances.get_mut(&id).unwrap().obey(order).unwrap();
    }

    fn open(
        &mut self,
        id: InstanceId,
        make: impl FnOnce(&Disk, Surroundings<'_>) -> Result<Instance, StageError>,
    ) {
        let (editions, host) = (&Editions::only(self.graph.clone()), &host());
        let Disk { epoch, committed, .. } = self.disk;
        let instance = make(&self.disk, Surroundings { editions, host, epoch, committed }).unwrap();
        self.instances.insert(id, started(instance));
    }

    /// One move in four is cancelled.
    fn move_instance(&mut self, id: InstanceId) {
        let (transfer, mut standby) = (Transfer::Move(1), Standby::new(&self.graph, id));
        self.order(id, Order::Send { transfer, credit_bytes: 1 << 30, parcel_bytes: 1 << 30 });
        self.order(id, Order::Depart(transfer));
        // Frames that it relays may follow the parcel.
        let last = self.step(id).1.into_iter().rfind(|notice| !matches!(notice, Notice::Relay(_)));
        let Some(Notice::Parcel(_, parcel, _)) = last else { panic!("{id:?} did not depart") };
        if self.random.random_bool(0.25) {
            return self.order(id, Order::Recall(transfer));
        }
        standby.reflect(&parcel.pieces).unwrap();
        self.open(id, |_, surroundings| Instance::arrive(standby, surroundings, parcel.last.unwrap()));
        self.moves += 1;
    }

    /// Asks each instance for its part with this `chance`, and commits once it has them all.
    fn push_checkpoint(&mut self, chance: f64) {
        for id in InstanceId::all(&self.graph.clone()) {
            if self.random.random_bool(chance) {
                self.disk.is_taking = true;
                self.order(id, Order::Checkpoint(self.disk.committed + 1));
            }
        }
        let disk = &mut self.disk;
        if disk.taken.len() < self.instances.len() {
            return;
        }
        (disk.committed, disk.is_taking) = (disk.committed + 1, false);
        for (id, Snapshot { part, segments, .. }) in std::mem::take(&mut disk.taken) {
            disk.parts.insert(id, part);
            disk.segments.extend(segments.into_iter().map(|segment| (segment.id, segment)));
        }
        let spans: Vec<_> = disk.parts.values().flat_map(Part::logs).flat_map(|log| log.spans()).collect();
        disk.segments.retain(|id, _| {
            spans.iter().any(|(series, indices)| *series == id.series && indices.contains(&id.index))
        });
        self.instances
            .values_mut()
            .for_each(|instance| instance.obey(Order::Commit(disk.committed)).unwrap());
    }

    /// Takes a whole checkpoint. Time stands still meanwhile.
    pub(crate) fn checkpoint(&mut self) {
        let now = self.now;
        self.push_checkpoint(1.0);
        while self.disk.is_taking {
            self.round(0.0, |_| true);
            self.push_checkpoint(0.0);
            self.now = now;
        }
    }

    /// All goes back to the latest checkpoint committed, but for what the sinks have written.
    pub(crate) fn crash(&mut self) {
        self.disk.epoch.step += 1;
        (self.disk.taken, self.disk.is_taking) = (BTreeMap::new(), false);
        for id in InstanceId::all(&self.graph.clone()) {
            let standby = Standby::new(&self.graph, id);
            self.open(id, |disk, surroundings| {
                let recovery =
                    Recovery { part: &disk.parts[&id], is_elsewhere: false, has_fallen_back: false };
                Instance::recover(standby, surroundings, recovery, &mut |id| Ok(disk.segments[&id].clone()))
            });
        }
    }

    /// With checkpoints and moves. Gives how often it crashed on the way.
    pub(crate) fn finish_through(&mut self, faults: f64, crash_chance: f64) -> u32 {
        let mut crashes = 0;
        for _ in 0..100_000 {
            if self.instances.values().all(Instance::is_finished) {
                return crashes;
            }
            self.round(faults, |_| true);
            self.push_checkpoint(if self.disk.is_taking { 0.3 } else { 0.01 });
            if self.random.random_bool(crash_chance) {
                self.crash();
                crashes += 1;
            }
        }
        panic!("the plan is stuck");
    }

    pub(crate) fn finish(&mut self) -> Written {
        for _ in 0..100_000 {
            if self.instances.values().all(Instance::is_finished) {
                return self.written.lock().unwrap().clone();
            }
            self.round(0.0, |_| true);
        }
        panic!("the plan is stuck: {:#?}", self.instances.values().map(Instance::status).collect::<Vec<_>>());
    }
}
