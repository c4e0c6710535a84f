//! What the coordinator does for the nodes' links: it names relays and contacts, renews certificates, and tells the time.

use std::net::SocketAddr;

use garua_node::protocol::{Favour, MAX_RELAYS, NodeReport, Relays, UplinkDirections, UplinkReport};
use garua_record::time::now;
use garua_transport::{Authority, LinkStats, PeerName};

use crate::nodes::{Node, Nodes};
use crate::state::State;

#[derive(Clone, Debug, Default)]
pub(crate) struct HeardUplink {
    pub(crate) report: UplinkReport,
    /// By how many microseconds its clock is ahead of ours.
    pub(crate) clock_skew: i64,
    /// Its packets come from its address, or its owner has named that. Otherwise it is behind a NAT itself.
    is_in_the_open: bool,
}

/// Where nodes are sent. It takes a look at all nodes, and so is not worked out for each report.
#[derive(Default)]
pub(crate) struct Referrals {
    /// Those that take part in gossip, and listen.
    contacts: Vec<(PeerName, SocketAddr)>,
    relays: Option<Relays>,
}

impl Referrals {
    pub(crate) fn among(nodes: &Nodes) -> Self {
        let gossiping = nodes.iter().filter(|(_, node)| node.is_up() && !node.is_metered());
        let contacts = gossiping.filter_map(|(name, node)| Some((name.clone(), node.address?)));
        Self { contacts: contacts.collect(), relays: relays(nodes) }
    }

    /// As `turn` rises, each of the others.
    pub(super) fn contact_for(&self, name: &PeerName, turn: u64) -> Option<(PeerName, SocketAddr)> {
        let (before, after) = self.contacts.split_at((turn as usize).checked_rem(self.contacts.len())?);
        after.iter().chain(before).find(|(other, _)| other != name).cloned()
    }
}

impl HeardUplink {
    pub(crate) fn of(report: &NodeReport, link: Option<LinkStats>) -> Self {
        let sent_at = now() - link.map_or(0, |link| link.rtt.as_micros() as i64 / 2);
        let is_seen = report.info.listen.zip(link).is_some_and(|(listen, link)| match listen.ip() {
            ip if ip.is_unspecified() => listen.port() == link.remote.port(),
            _ => listen == link.remote,
        });
        Self {
            report: report.uplink.clone(),
            clock_skew: report.uplink.time.saturating_sub(sent_at),
            is_in_the_open: is_seen || report.uplink.is_advertised,
        }
    }
}

impl State {
    pub(crate) fn uplink_directions(
        &self,
        name: &PeerName,
        report: &NodeReport,
        authority: &Authority,
    ) -> UplinkDirections {
        let key = self.records.get(&**name).map(|record| &record.public_key);
        UplinkDirections {
            time: now(),
            certificate: key.and_then(|key| authority.renew(name, key, report.uplink.certificate_ends_at)),
            relays: report.info.listen.is_none().then(|| self.referrals.relays.clone()).flatten(),
        }
    }
}

/// The same for all, so that any two nodes have them in common. `None` until the nodes are known.
fn relays(nodes: &Nodes) -> Option<Relays> {
    let willing = || nodes.iter().filter(|(_, node)| !node.dial_only() && node.grants(Favour::Relaying));
    let is_fit =
        |node: &Node| !node.is_down() && node.heard.as_ref().is_some_and(|it| it.uplink.is_in_the_open);
    let mut fit = Vec::from_iter(willing().filter(|(_, node)| is_fit(node)));
    fit.sort_by_key(|(_, node)| (node.is_metered(), node.is_draining()));
    let best =
        fit.into_iter().filter_map(|(name, node)| Some((name.clone(), node.address?))).take(MAX_RELAYS);
    willing().all(|(_, node)| !node.awaited).then(|| best.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::NodeStatus;
    use crate::samples::{nodes, set_status};

    #[test]
    fn a_node_is_given_each_other_one_that_listens_and_is_up() {
        let mut nodes = nodes();
        let contacts = |nodes: &Nodes, name: &str| {
            let referrals = Referrals::among(nodes);
            Vec::from_iter((0..3).filter_map(|turn| Some(referrals.contact_for(&name.into(), turn)?.0)))
                .concat()
        };
        assert_eq!([contacts(&nodes, "x"), contacts(&nodes, "c")], ["abc", "aba"]);
        ["a", "b"].into_iter().for_each(|name| set_status(&mut nodes, name, NodeStatus::Suspect));
        assert_eq!([contacts(&nodes, "c"), contacts(&Nodes::default(), "c")], ["", ""]);
    }

    #[test]
    fn relays_listen_in_the_open_and_are_willing() {
        let mut nodes = nodes();
        let names =
            |nodes: &Nodes| relays(nodes).map(|all| all.keys().map(|name| &**name).collect::<String>());
        assert_eq!(names(&nodes).unwrap(), "");
        nodes.iter_mut().for_each(|(_, node)| node.heard.as_mut().unwrap().uplink.is_in_the_open = true);
        assert_eq!(names(&nodes).unwrap(), "ab");
        nodes.get_mut("a").unwrap().info.terms.refuses.insert(Favour::Relaying);
        set_status(&mut nodes, "b", NodeStatus::Down);
        assert_eq!(names(&nodes).unwrap(), "c");
        nodes.get_mut("c").unwrap().awaited = true;
        assert_eq!(names(&nodes), None);
    }
}
