//! A node's uplink, as the API shows it.

use crate::api;
use crate::nodes::Node;

pub(super) fn of_node(node: &Node) -> api::Uplink {
    let (terms, report) = (&node.info.terms, node.heard.as_ref().map(|heard| &heard.uplink.report));
    let traffic = report.map(|report| report.traffic).unwrap_or_default();
    let relayed = report.filter(|_| node.is_up()).into_iter().flat_map(|report| &report.relayed);
    api::Uplink {
        metered: terms.is_metered,
        refuses: terms.refuses.iter().map(|favour| favour.name().to_owned()).collect(),
        upload_limit_bytes_per_s: terms.upload_limit_bytes_per_s,
        sent_bytes: traffic.sent_bytes,
        received_bytes: traffic.received_bytes,
        relayed_bytes: traffic.relayed_bytes,
        relayed_peers: relayed.map(|(peer, relay)| (peer.to_string(), relay.to_string())).collect(),
    }
}
