//! Telling of the switches between CPU and GPU that nodes have made.

use garua_monitor::SwitchKind;
use garua_transport::PeerName;
use serde_json::json;

use crate::events::{About, Events};
use crate::run::Run;

/// After a report from `node`.
pub(crate) fn review(run: &mut Run, node: &PeerName, events: &mut Events) {
    for at in 0..run.instances.len() {
        let instance = &run.instances[at];
        let Some(load) = instance.load.as_ref().filter(|_| instance.location.node == *node) else { continue };
        // Nodes' clocks differ, so times are compared only for equality.
        let told = load.switches.iter().position(|(time, _)| *time == instance.told_switch);
        for (_, switch) in &load.switches[told.map_or(0, |position| position + 1)..] {
            let (kind, device) = match switch.kind {
                SwitchKind::ToGpu => ("device-switched", "gpu"),
                SwitchKind::Assessed => ("device-assessed", "gpu"),
                SwitchKind::ToCpu => ("device-switched", "cpu"),
                SwitchKind::Unavailable => ("device-unavailable", "cpu"),
            };
            let details = json!({
                "stage": run.outline().stage(instance.id.stage).name,
                "instance": instance.id.index,
                "device": device,
                "cpu_fps": switch.rates.0,
                "gpu_fps": switch.rates.1,
            });
            let message = format!("{} {}", run.outline().describe(instance.id), switch.words);
            events.record(kind, About { plan: Some(run.name()), node: Some(node) }, &message, details);
        }
        if let Some(&(time, _)) = load.switches.last() {
            run.instances[at].told_switch = time;
        }
    }
}
