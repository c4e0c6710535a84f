//! Nodes, plans and instances in Prometheus's text format.

use std::fmt::{Display, Write};

use crate::api::{Instance, InstanceLoad, Node, NodeLoad, NodeStatus, Plan, PlanState};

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

/// A gauge's name and help, and its value.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> f64);

const INSTANCE_LOADS: [Gauge<InstanceLoad>; 4] = [
    ("instance_busy_ratio", "The share of the time that it works.", |load| load.busy_share),
    ("instance_blocked_ratio", "The share that it waits for a receiver or a commit.", |load| {
        load.blocked_share
    }),
    ("instance_cpu_cores", "Processor time a second.", |load| load.cpu_cores),
    ("instance_queued", "Records that have arrived and wait for it.", |load| load.queued_records as f64),
];

const NODE_LOADS: [Gauge<NodeLoad>; 3] = [
    ("node_free_cpu_cores", "What no program uses of the node's processors.", |load| load.free_cpu_cores),
    ("node_own_cpu_cores", "What the node's process uses.", |load| load.own_cpu_cores),
    ("node_disk_busy_ratio", "The share of the time that it waits for its disk.", |load| {
        load.disk_busy_share
    }),
];

type Figure = fn(&Node) -> Option<f64>;

const NODE_UPLINKS: [(&str, &str, &str, Figure); 4] = [
    ("node_sent_bytes_total", "counter", "What has left its site, with IP and UDP headers.", |node| {
        Some(node.uplink.sent_bytes as f64)
    }),
    ("node_received_bytes_total", "counter", "What has come from other sites, likewise.", |node| {
        Some(node.uplink.received_bytes as f64)
    }),
    ("node_relayed_bytes_total", "counter", "What it has passed on between other nodes.", |node| {
        Some(node.uplink.relayed_bytes as f64)
    }),
    ("node_clock_skew_seconds", "gauge", "How far its clock is ahead of the coordinator's.", |node| {
        node.clock_skew_s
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
    page.family("node_availability_ratio", "gauge", "The share of about the last day in which it was up.");
    nodes
        .iter()
        .for_each(|node| page.sample(&[("node", &node.name), ("site", &node.site)], node.availability));
    page.family("node_refused_gossip_total", "counter", "Impossible round trips, coordinates and messages.");
    nodes
        .iter()
        .for_each(|node| page.sample(&[("node", &node.name), ("site", &node.site)], node.refused_gossip));
    for (name, kind, help, value) in NODE_UPLINKS {
        page.family(name, kind, help);
        for (node, value) in nodes.iter().filter_map(|node| Some((node, value(node)?))) {
            page.sample(&[("node", &node.name), ("site", &node.site)], value);
        }
    }
    for (name, help, value) in NODE_LOADS {
        page.family(name, "gauge", help);
        for node in nodes {
            node.load
                .as_ref()
                .inspect(|load| page.sample(&[("node", &node.name), ("site", &node.site)], value(load)));
        }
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

    let shares = || plans.iter().flat_map(|plan| &plan.sites);
    page.family("share_version", "gauge", "The version of the plan that the site runs, or 0.");
    shares().for_each(|it| page.sample(&[("plan", &it.plan), ("site", &it.site)], it.version.unwrap_or(0)));
    page.family("share_backlog", "gauge", "Records that the site keeps for the plan's core.");
    shares().for_each(|it| page.sample(&[("plan", &it.plan), ("site", &it.site)], it.backlog_records));

    // The node is a label of one series only, so that a move does not cut the others in two.
    let instances =
        || plans.iter().flat_map(|plan| plan.instances.iter().map(move |instance| (plan, instance)));
    page.family("instance_info", "gauge", "Where the instance is.");
    instances().for_each(|(plan, instance)| page.of_instance(plan, instance, &[("node", &instance.node)], 1));
    for (name, kind, help, count) in INSTANCE_COUNTS {
        page.family(name, kind, help);
        instances().for_each(|(plan, instance)| page.of_instance(plan, instance, &[], count(instance)));
    }
    for (name, help, value) in INSTANCE_LOADS {
        page.family(name, "gauge", help);
        for (plan, instance) in instances() {
            instance.load.as_ref().inspect(|load| page.of_instance(plan, instance, &[], value(load)));
        }
    }
    page.family("instance_bottleneck", "gauge", "1 while the instance is limited by this cause.");
    for (plan, instance) in instances() {
        let Some(found) = &instance.bottleneck else { continue };
        page.of_instance(plan, instance, &[("cause", &found.cause.to_string())], 1);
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
        let site = instance.site.as_deref().map(|site| ("site", site));
        self.sample(
            &[&[("plan", &*plan.name), ("stage", &instance.stage), ("index", &index)], site.as_slice(), more]
                .concat(),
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
