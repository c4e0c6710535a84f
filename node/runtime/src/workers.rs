//! The threads that instances run on, and which gets which.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use actix::{ArbiterHandle, System};
use garua_instance::InstanceId;
use garua_stage::{Behaviour, Graph, Route, Stage};

/// One arbiter a thread. They end when this is dropped.
pub(crate) struct Workers {
    systems: Vec<System>,
    /// Where the next assignment starts, so that many small plans spread out.
    rotation: AtomicUsize,
}

impl Workers {
    pub(crate) fn start(threads: usize) -> io::Result<Self> {
        let start = |number| {
            let (started, system) = std::sync::mpsc::channel();
            std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
                let runner = System::new();
                let _ = started.send(System::current());
                runner.run()
            })?;
            system.recv().map_err(|_| io::Error::other("a worker thread ended as it started"))
        };
        let systems = (0..threads.max(1)).map(start).collect::<io::Result<_>>()?;
        Ok(Self { systems, rotation: AtomicUsize::new(0) })
    }

    pub(crate) fn len(&self) -> usize {
        self.systems.len()
    }

    /// An arbiter for each of `instances`. A stateless operator shares its sender's, where
    /// the batch is still in the cache; any other instance takes the one with the least work so far.
    pub(crate) fn assign(&self, graph: &Graph, instances: &BTreeSet<InstanceId>) -> Vec<&ArbiterHandle> {
        let first = self.rotation.fetch_add(1, Ordering::Relaxed);
        let mut loads = vec![0.0_f64; self.len()];
        let mut chosen: BTreeMap<InstanceId, usize> = BTreeMap::new();
        for id in instances {
            let stage = graph.stages.get(id.stage as usize);
            let forward = graph
                .edges
                .iter()
                .find(|edge| edge.to == id.stage as usize && matches!(edge.route, Route::Forward));
            let beside = forward
                .filter(|_| stage.and_then(Stage::operator).is_some_and(|operator| operator.key.is_none()))
                .and_then(|edge| chosen.get(&InstanceId { stage: edge.from as u32, index: id.index }));
            let least_loaded = (0..self.len())
                .map(|nth| (first + nth) % self.len())
                .min_by(|a, b| loads[*a].total_cmp(&loads[*b]));
            let worker = beside.copied().or(least_loaded).unwrap_or(0);
            loads[worker] += stage.map_or(0.0, |stage| usual_cost(stage) / f64::from(stage.instances.max(1)));
            chosen.insert(*id, worker);
        }
        instances.iter().map(|id| self.systems[chosen[id]].arbiter()).collect()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.systems.iter().for_each(System::stop);
    }
}

/// The rough cost of a record in each kind of stage. Parsing costs most.
fn usual_cost(stage: &Stage) -> f64 {
    match &stage.behaviour {
        Behaviour::Source(..) => 5.0,
        Behaviour::Operator(operator) if operator.key.is_none() => 1.0,
        Behaviour::Operator(_) | Behaviour::Sink(_) => 3.0,
    }
}
