//! Nodes, plans and instances in Prometheus's text format.

use std::fmt::{Display, Write};

use crate::api::{Instance, Node, NodeStatus, Plan, PlanState};

type Count = fn(&Instance) -> u64;

/// Each one's name, type and help, and its value.
const INSTANCE_COUNTS: [(&str, &str, &str, Count); 9] = [
    ("instance_records_in_total", "counter", "Records taken in.", |instance| instance.records_in),
    ("instance_records_out_total", "counter", "Records put out.", |instance| instance.records_out),
    ("instance_rejected_total", "counter", "Records rejected, late ones included.", |instance| {
        instance.rejected
    }),
    ("instance_late_total", "counter", "Records that came late.", |instance| instance.late),
    ("instance_dropped_total", "counter", "Records shed, as `when_full` asks.", |instance| instance.dropped),
    ("instance_lost_total", "counter", "Records lost with a disk.", |instance| instance.lost),
    ("instance_journalled", "gauge", "Records in journals, yet to be taken.", |instance| instance.journalled),
    ("instance_keys", "gauge", "Keys that have state.", |instance| instance.keys),
    ("instance_state_bytes", "gauge", "An estimate of the size of that state.", |instance| {
        instance.state_bytes
    }),
];

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

pub(super) fn render(nodes: &[Node], plans: &[Plan]) -> String {
    let mut page = Page::default();
    page.family("node_status", "gauge", "1 for the node's status, 0 for the others.");
    for node in nodes {
        for status in NodeStatus::ALL {
            let labels = [("node", &*node.name), ("site", &node.site), ("status", &status.to_string())];
            page.sample(&labels, u8::from(node.status == *status));
        }
    }
    page.family("node_instances", "gauge", "Instances placed on the node.");
    nodes.iter().for_each(|node| page.sample(&[("node", &node.name), ("site", &node.site)], node.instances));
    page.family("node_disk_used_bytes", "gauge", "The node's checkpoints and journals.");
    for node in nodes {
        node.disk.inspect(|disk| page.sample(&[("node", &node.name), ("site", &node.site)], disk.used_bytes));
    }
    page.family("plan_state", "gauge", "1 for the plan's state, 0 for the others.");
    for plan in plans {
        for state in PlanState::ALL {
            page.sample(
                &[("plan", &plan.name), ("state", &state.to_string())],
                u8::from(plan.state == *state),
            );
        }
    }

    // The node is a label of one series only, so that a move does not cut the others in two.
    let instances =
        || plans.iter().flat_map(|plan| plan.instances.iter().map(move |instance| (plan, instance)));
    page.family("instance_info", "gauge", "Where the instance is.");
    instances().for_each(|(plan, instance)| page.of_instance(plan, instance, &[("node", &instance.node)], 1));
    for (name, kind, help, count) in INSTANCE_COUNTS {
        page.family(name, kind, help);
        instances().for_each(|(plan, instance)| page.of_instance(plan, instance, &[], count(instance)));
    }
    page.family("instance_last_record_age_seconds", "gauge", "Time since the instance's last record.");
    for (plan, instance) in instances() {
        instance.last_record_age_s.inspect(|age| page.of_instance(plan, instance, &[], age));
    }
    page.family("sink_latency_seconds", "summary", "From when a record was due until it was written.");
    for (plan, instance) in instances() {
        let Some(latency) = instance.latency_ms else { continue };
        for (quantile, millis) in [("0.5", latency.p50), ("0.99", latency.p99), ("1", latency.max)] {
            page.of_instance(plan, instance, &[("quantile", quantile)], millis / 1e3);
        }
    }
    page.text
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP garua_{name} {help}\n# TYPE garua_{name} {kind}");
    }

    /// `instance` is a label that Prometheus keeps for itself.
    fn of_instance(&mut self, plan: &Plan, instance: &Instance, more: &[(&str, &str)], value: impl Display) {
        let index = instance.index.to_string();
        self.sample(
            &[&[("plan", &*plan.name), ("stage", &instance.stage), ("index", &index)], more].concat(),
            value,
        );
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<String> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        let _ = writeln!(self.text, "garua_{}{{{}}} {value}", self.family, labels.join(","));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_break_out_of_its_quotes() {
        let mut page = Page { family: "x", ..Page::default() };
        page.sample(&[("site", "a\"b\\\nc")], 1);
        assert_eq!(page.text, "garua_x{site=\"a\\\"b\\\\\\nc\"} 1\n");
    }
}
