//! Carrying out what the switcher decides for an instance that can use a GPU.

use std::time::Duration;

use garua_instance::{InstanceHandle, InstanceId, Order};
use garua_monitor::{InstanceLoad, NodeLoad, Switch, Switcher};
use garua_plan::{Adapt, Needs};
use garua_stage::Graph;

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
