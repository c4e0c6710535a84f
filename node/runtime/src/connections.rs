//! Which nodes a member keeps connections to.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use garua_transport::PeerName;

use crate::member::Member;

/// Keeps connections to just the nodes that its runs and its scout need, and to relays if they need those.
pub(crate) async fn keep_connections(member: Arc<Member>) {
    let mut wanted: BTreeMap<PeerName, Option<SocketAddr>> = BTreeMap::new();
    let mut scouted = BTreeMap::new();
    loop {
        member.peers_changed.notified().await;
        let mut needed = member.scouting.contacts();
        // No probe is worth a relay.
        needed.retain(|_, address| address.is_some());
        let scouted_before = std::mem::replace(&mut scouted, needed.clone());
        needed.extend(member.exchange_contacts());
        for deployed in member.all_runs() {
            let (deployment, outlook) = (deployed.deployment.lock(), deployed.driver.outlook.borrow());
            needed.extend(
                outlook.peers.iter().filter_map(|peer| Some((peer.clone(), *deployment.peers.get(peer)?))),
            );
        }
        let relays = member.uplink.relays();
        member.transport().set_relays(relays.keys().cloned().collect());
        if member.info.listen.is_none() && needed.values().any(Option::is_none) {
            needed.extend(relays.into_iter().map(|(relay, address)| (relay, Some(address))));
        }
        for peer in wanted.keys().filter(|peer| !needed.contains_key(*peer)) {
            member.transport().unwant(peer);
            // Nothing else has needed it for minutes, and probes reach ever more nodes.
            if scouted_before.contains_key(peer) {
                member.transport().hang_up_on(peer, "it is idle");
            }
        }
        for (peer, address) in needed.iter().filter(|(peer, address)| wanted.get(*peer) != Some(address)) {
            member.transport().want(peer, *address);
        }
        wanted = needed;
    }
}
