//! Joining a node's [`garua_streams::Exchange`] to its transport.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use garua_streams::{Note, Wire};
use garua_transport::{COORDINATOR, Lane, PeerName};

use crate::envelope::{Content, Envelope};
use crate::member::Member;

/// How often it looks whether it has lost both the coordinator and an inbox.
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps the lanes of outboxes apart from those of runs.
const LANE_MARK: u64 = 1 << 31;

/// The member is set as soon as it has its transport.
#[derive(Clone, Default)]
pub(crate) struct MemberWire(pub(crate) Arc<OnceLock<Weak<Member>>>);

impl Wire for MemberWire {
    fn send(&self, node: &str, note: Note) -> bool {
        let Some(member) = self.0.get().and_then(Weak::upgrade) else { return false };
        if *member.name == *node {
            member.exchange.receive(node, note);
            return true;
        }
        let lane = note.cargo().map_or(Lane::Control, |(outbox, is_backlog)| {
            let lane = outbox.rotate_left(32) ^ LANE_MARK;
            if is_backlog { Lane::Bulk(lane) } else { Lane::Data(lane) }
        });
        member.transport().send(node, lane, Envelope { run: 0, content: Content::Note }.wrap(&note))
    }
}

impl Member {
    /// The nodes that its outboxes and inboxes need connections to.
    pub(crate) fn exchange_contacts(&self) -> BTreeMap<PeerName, Option<SocketAddr>> {
        let (duties, is_searching) = (self.exchange.duties(), *self.is_searching.borrow());
        let all = duties.contacts.iter().chain(duties.spare_contacts.iter().filter(|_| is_searching));
        all.map(|(name, address)| (name.as_str().into(), *address)).collect()
    }
}

/// Without a coordinator, nobody tells a site where an inbox has been restarted, so it dials all that it may be on.
pub(crate) async fn keep_searching(member: Arc<Member>) {
    loop {
        tokio::time::sleep(SEARCH_INTERVAL).await;
        let is_lost = |node: &str| !member.transport().is_connected(node);
        let searches = is_lost(COORDINATOR) && member.exchange.duties().contacts.keys().any(|it| is_lost(it));
        if member.is_searching.send_replace(searches) != searches {
            member.peers_changed.notify_one();
        }
    }
}
