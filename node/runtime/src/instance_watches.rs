//! Following the readings of every instance in this process, with or without a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use garua_instance::InstanceId;
use garua_monitor::{Environment, InstanceLoad, InstanceWatch, NodeLoad};
use garua_region::Location;

use crate::protocol::RunId;
use crate::run::Run;
use crate::switching::Switching;

/// An instance that comes back, or is restarted, has another location, and its counters begin anew.
pub(crate) type ByInstance<T> = BTreeMap<(RunId, InstanceId), (Location, T)>;

#[derive(Default)]
pub(crate) struct InstanceWatches(ByInstance<Watched>);

struct Watched {
    watch: InstanceWatch,
    switching: Switching,
    /// A load takes two readings.
    has_bucket: bool,
}

impl InstanceWatches {
    /// Once a bucket. It forgets the instances that have gone.
    pub(crate) fn observe(&mut self, runs: &[Arc<Run>], now: Duration, node: &NodeLoad, is_disk_full: bool) {
        let mut before = std::mem::take(&mut self.0);
        for run in runs {
            let (graph, node_of) = (run.graph(), |id| run.node_of(id));
            for (id, location, handle) in run.instances() {
                let watched = match before.remove(&(run.id, id)).filter(|(at, _)| *at == location) {
                    None => Watched {
                        watch: InstanceWatch::new(now, handle.readings()),
                        switching: Switching::default(),
                        has_bucket: false,
                    },
                    Some((_, mut watched)) => {
                        let writes_to_disk =
                            graph.stages.get(id.stage as usize).is_some_and(|it| it.writes_to_disk());
                        let environment =
                            Environment { node, is_disk_full, writes_to_disk, node_of: &node_of };
                        watched.watch.observe(now, handle.readings(), &environment);
                        Watched { has_bucket: true, ..watched }
                    }
                };
                self.0.insert((run.id, id), (location, watched));
            }
        }
    }

    /// Ends a round, and switches the instances that should change their device.
    pub(crate) fn sum_up(
        &mut self,
        runs: &[Arc<Run>],
        now: Duration,
        node: &NodeLoad,
        has_gpu: bool,
    ) -> ByInstance<InstanceLoad> {
        let mut loads = ByInstance::new();
        for run in runs {
            let graph = run.graph();
            for (id, location, handle) in run.instances() {
                let found = self.0.get_mut(&(run.id, id)).filter(|(at, it)| *at == location && it.has_bucket);
                let Some((_, Watched { watch, switching, .. })) = found else { continue };
                let mut load = watch.sum_up(handle.take_latencies());
                switching.follow(now, (&graph, id, &handle), &mut load, (node, has_gpu));
                loads.insert((run.id, id), (location, load));
            }
        }
        loads
    }
}
