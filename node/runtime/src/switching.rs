//! Carrying out what the switcher decides for an instance that can use a GPU.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Weak;
use std::time::{Duration, Instant};

use garua_instance::{InstanceHandle, InstanceId, Order};
use garua_monitor::{
    BUCKET, Environment, Gauges, InstanceLoad, InstanceWatch, MachineWatch, NodeLoad, Switch, Switcher,
};
use garua_plan::{Adapt, Needs};
use garua_stage::Graph;

use crate::monitor::BUCKETS_IN_ROUND;
use crate::run::Run;

/// So many are reported, in case the coordinator has missed some.
const KEPT_SWITCHES: usize = 4;

#[derive(Default)]
pub(crate) struct Switching {
    switcher: Switcher,
    switches: Vec<(i64, Switch)>,
}

pub(crate) fn has_gpu(labels: &[String]) -> bool {
    labels.iter().any(|label| label == Needs::GPU_LABEL)
}

impl Switching {
    /// Once a round. It adds what it has to say to `load`.
    pub(crate) fn follow(
        &mut self,
        now: Duration,
        (graph, id, handle): (&Graph, InstanceId, &InstanceHandle),
        load: &mut InstanceLoad,
        (node, has_gpu): (&NodeLoad, bool),
    ) {
        let Some(status) = handle.device().filter(|_| graph.adapt == Adapt::On) else { return };
        let decision = self.switcher.decide(now, &status, load, node);
        decision.use_gpu.into_iter().for_each(|wanted| handle.order(Order::UseGpu(wanted)));
        if let Some(news) = decision.news {
            tracing::warn!("plan `{}`: {} {}", graph.name, id.describe(graph), news.words);
            self.switches.push((garua_record::time::now(), news));
            self.switches.drain(..self.switches.len().saturating_sub(KEPT_SWITCHES));
        }
        load.switches.clone_from(&self.switches);
        load.gpu_helps = self.switcher.has_hope(&status, load, has_gpu);
    }
}

/// For a plan that runs with no cluster, and so with no monitor.
pub(crate) async fn keep_switching(run: Weak<Run>) {
    let (began, mut machine, mut node) = (Instant::now(), MachineWatch::default(), NodeLoad::default());
    let mut watches = BTreeMap::<InstanceId, (InstanceWatch, Switching)>::new();
    for bucket in (0..BUCKETS_IN_ROUND).cycle() {
        tokio::time::sleep(BUCKET).await;
        let (Some(run), now) = (run.upgrade(), began.elapsed()) else { return };
        if bucket == 0 {
            node = machine.observe(now, Gauges::read(Path::new("/")), Duration::ZERO);
        }
        let outlook =
            Environment { node: &node, is_disk_full: false, writes_to_disk: false, node_of: &|_| None };
        for (id, _, handle) in run.instances().into_iter().filter(|(.., handle)| handle.device().is_some()) {
            let (watch, switching) = watches
                .entry(id)
                .or_insert_with(|| (InstanceWatch::new(now, handle.readings()), Switching::default()));
            watch.observe(now, handle.readings(), &outlook);
            if bucket == 0 {
                let mut load = watch.sum_up(handle.take_latencies());
                switching.follow(now, (&run.graph(), id, &handle), &mut load, (&node, false));
            }
        }
    }
}
