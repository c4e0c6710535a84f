//! Nodes' measurements as the API shows them.

use garua_monitor::{Bottleneck, Cause, ChannelLoad, InstanceLoad, NodeLoad, Quantiles};

use crate::api;
use crate::run::outline::Outline;

pub(super) fn of_node(load: &NodeLoad) -> api::NodeLoad {
    let links = load.links.iter().map(|(peer, link)| api::Link {
        to: peer.to_string(),
        round_trip_ms: figure(link.round_trip_s * 1e3),
        sent_bytes_per_s: figure(link.sent_bytes_per_s),
        capacity_bytes_per_s: link.capacity_bytes_per_s.map(figure),
        full: link.is_full,
        loss_share: figure(link.loss),
    });
    api::NodeLoad {
        cpu_cores: figure(load.cpu_cores()),
        free_cpu_cores: figure(load.free_cpu_cores()),
        own_cpu_cores: figure(load.own_cpu_cores),
        cpu_pressure: load.cpu_pressure.map(figure),
        memory_pressure: load.memory_pressure.map(figure),
        memory_bytes: load.memory_bytes,
        disk_busy_share: figure(load.disk_busy_share),
        links: links.collect(),
    }
}

pub(super) fn of_instance(load: &InstanceLoad, outline: &Outline) -> api::InstanceLoad {
    let channel = |channel: &ChannelLoad| {
        Some(api::Channel {
            stage: outline.find_number(channel.to.stage)?.name.clone(),
            index: channel.to.index,
            records_per_s: figure(channel.records_per_s),
            bytes_per_s: figure(channel.bytes_per_s),
        })
    };
    api::InstanceLoad {
        records_in_per_s: figure(load.records_in_per_s),
        records_out_per_s: figure(load.records_out_per_s),
        acknowledged_per_s: figure(load.acknowledged_per_s),
        offered_per_s: load.offered_per_s.map(figure),
        busy_share: figure(load.busy_share),
        blocked_share: figure(load.blocked_share),
        cpu_cores: figure(load.cpu_cores),
        cpu_utility: figure(load.cpu_utility()),
        queued_records: load.queued_records,
        execute_ms: load.execute.map(latency),
        process_ms: load.process.map(latency),
        channels: load.outputs.iter().filter_map(channel).collect(),
    }
}

pub(super) fn bottleneck(found: &Bottleneck) -> api::Bottleneck {
    api::Bottleneck { cause: cause(found.cause), evidence: found.evidence.clone() }
}

pub(crate) fn cause(cause: Cause) -> api::Cause {
    match cause {
        Cause::Cpu => api::Cause::Cpu,
        Cause::Memory => api::Cause::Memory,
        Cause::Disk => api::Cause::Disk,
        Cause::Network => api::Cause::Network,
        Cause::Skew => api::Cause::Skew,
        Cause::Outside => api::Cause::Outside,
    }
}

fn latency(Quantiles { p50, p99, max }: Quantiles) -> api::Latency {
    let [p50, p99, max] = [p50, p99, max].map(|micros| micros as f64 / 1e3);
    api::Latency { p50, p99, max }
}

/// To three decimals. JSON has no NaN, and one node's nonsense must not make the whole answer unreadable.
pub(crate) fn figure(value: f64) -> f64 {
    Some((value * 1e3).round() / 1e3).filter(|rounded| rounded.is_finite() && *rounded > 0.0).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_from_a_node_shows_as_one_that_json_has() {
        let sent = [0.12345, f64::NAN, f64::INFINITY, f64::MAX, -1.0];
        assert_eq!(sent.map(figure), [0.123, 0.0, 0.0, 0.0, 0.0]);
    }
}
