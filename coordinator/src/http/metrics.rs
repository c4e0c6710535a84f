//! Nodes, plans and instances in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use crate::api::{Instance, InstanceLoad, Link, Node, NodeStatus, Plan, PlanState};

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

/// Each one's name, type and help, and its value if that is known.
type NodeFigure = (&'static str, &'static str, &'static str, fn(&Node) -> Option<f64>);

const NODE_FIGURES: [NodeFigure; 13] = [
    ("node_instances", "gauge", "Instances placed on the node.", |node| Some(node.instances as f64)),
    ("node_last_report_age_seconds", "gauge", "Time since its last report.", |node| node.last_report_age_s),
    ("node_availability_ratio", "gauge", "The share of about the last day in which it was up.", |node| {
        Some(node.availability)
    }),
    ("node_refused_gossip_total", "counter", "Impossible round trips, coordinates and messages.", |node| {
        Some(node.refused_gossip as f64)
    }),
    ("node_disk_used_bytes", "gauge", "The node's checkpoints and journals.", |node| {
        Some(node.disk?.used_bytes as f64)
    }),
    ("node_disk_budget_bytes", "gauge", "The most that those may take.", |node| {
        Some(node.disk?.budget_bytes? as f64)
    }),
    ("node_disk_full", "gauge", "1 while its journals may not grow.", |node| Some(node.disk?.full.into())),
    ("node_disk_busy_ratio", "gauge", "The share of the time that it waits for its disk.", |node| {
        Some(node.load.as_ref()?.disk_busy_share)
    }),
    ("node_cpu_cores", "gauge", "The machine's processors, or its quota.", |node| {
        Some(node.load.as_ref()?.cpu_cores)
    }),
    ("node_free_cpu_cores", "gauge", "What no program uses of those.", |node| {
        Some(node.load.as_ref()?.free_cpu_cores)
    }),
    ("node_own_cpu_cores", "gauge", "What the node's process uses.", |node| {
        Some(node.load.as_ref()?.own_cpu_cores)
    }),
    ("node_memory_bytes", "gauge", "The machine's memory, or its cgroup's limit.", |node| {
        Some(node.load.as_ref()?.memory_bytes? as f64)
    }),
    ("node_free_memory_bytes", "gauge", "How much more it could take.", |node| {
        Some(node.free_memory_bytes? as f64)
    }),
];

const LINK_FIGURES: [Gauge<Link>; 4] = [
    ("link_round_trip_seconds", "To a node that it works with.", |link| link.round_trip_ms / 1e3),
    ("link_sent_bytes_per_second", "On the wire.", |link| link.sent_bytes_per_s),
    ("link_loss_ratio", "The share of packets lost, once that is 4% or more.", |link| link.loss_share),
    ("link_full", "1 while data waits for the link.", |link| link.full.into()),
];

const NODE_UPLINKS: [NodeFigure; 4] = [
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
    /// Each node's.
    sites: BTreeMap<String, String>,
    text: String,
    family: &'static str,
}

pub(super) fn render(nodes: &[Node], plans: &[Plan]) -> String {
    let mut page = Page {
        sites: nodes.iter().map(|it| (it.name.clone(), it.site.clone())).collect(),
        ..Page::default()
    };
    page.family("node_info", "gauge", "The version of Garua that the node runs.");
    nodes.iter().for_each(|node| page.of_node(node, &[("version", &node.version)], 1));
    page.family("node_status", "gauge", "1 for the node's status, 0 for the others.");
    for node in nodes {
        for status in NodeStatus::ALL {
            page.of_node(node, &[("status", &status.to_string())], u8::from(node.status == *status));
        }
    }
    for (name, kind, help, value) in NODE_FIGURES.into_iter().chain(NODE_UPLINKS) {
        page.family(name, kind, help);
        nodes
            .iter()
            .filter_map(|node| Some((node, value(node)?)))
            .for_each(|(node, it)| page.of_node(node, &[], it));
    }
    for (name, help, value) in LINK_FIGURES {
        page.family(name, "gauge", help);
        for node in nodes {
            let links = node.load.iter().flat_map(|load| &load.links);
            links.for_each(|link| page.of_node(node, &[("to", &link.to)], value(link)));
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
    page.family("region_checkpoint", "gauge", "The number of the region's latest checkpoint.");
    for (plan, region) in plans.iter().flat_map(|plan| plan.regions.iter().map(move |region| (plan, region)))
    {
        let (number, site) = (region.number.to_string(), region.site.as_deref().unwrap_or_default());
        region
            .checkpoint
            .inspect(|it| page.sample(&[("plan", &plan.name), ("region", &number), ("site", site)], it));
    }

    let shares = || plans.iter().flat_map(|plan| &plan.sites);
    page.family("share_version", "gauge", "The version of the plan that the site runs, or 0.");
    shares().for_each(|it| page.sample(&[("plan", &it.plan), ("site", &it.site)], it.version.unwrap_or(0)));
    page.family("share_backlog", "gauge", "Records that the site keeps for the plan's core.");
    shares().for_each(|it| page.sample(&[("plan", &it.plan), ("site", &it.site)], it.backlog_records));

    // The node is a label of one series only, so that a move within a site does not cut the others in two.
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

    fn of_node(&mut self, node: &Node, more: &[(&str, &str)], value: impl Display) {
        self.sample(&[&[("node", &*node.name), ("site", &node.site)], more].concat(), value);
    }

    /// `instance` is a label that Prometheus keeps for itself.
    fn of_instance(&mut self, plan: &Plan, instance: &Instance, more: &[(&str, &str)], value: impl Display) {
        let (index, site) =
            (instance.index.to_string(), self.sites.get(&instance.node).cloned().unwrap_or_default());
        self.sample(
            &[&[("plan", &*plan.name), ("stage", &instance.stage), ("index", &index), ("site", &site)], more]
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
