//! Telling nodes of the outboxes that they keep or read. A node reports the digest of what it has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use garua_node::protocol::Command;
use garua_plan::inbox_name;
use garua_streams::{Duties, Member, OutboxDuty};
use garua_transport::PeerName;

use super::{Fleet, Outbox};
use crate::cluster::{CALL_TIMEOUT, Cluster};
use crate::state::State;

const RETRY: Duration = Duration::from_secs(1);

impl Cluster {
    pub(super) fn brief_nodes(self: &Arc<Self>) {
        let mut state = self.state();
        for (node, duties) in state.due_duties() {
            if !state.fleets.briefing.insert(node.clone()) {
                continue;
            }
            let cluster = self.clone();
            self.spawn(async move {
                // A node removes the outboxes that its duties lack, which no restart must bring back.
                let is_told = cluster.store.flush().await.is_ok()
                    && cluster.ask(&node, Command::Duties(duties), CALL_TIMEOUT).await.is_ok()
                    && cluster.refresh(&node, CALL_TIMEOUT).await;
                if !is_told {
                    tokio::time::sleep(RETRY).await;
                }
                cluster.state().fleets.briefing.remove(&node);
            });
        }
    }
}

impl State {
    /// For the nodes that are up, and have others.
    pub(super) fn due_duties(&self) -> Vec<(PeerName, Duties)> {
        let mut all: BTreeMap<PeerName, Duties> = BTreeMap::new();
        for (plan, fleet) in &self.fleets.all {
            self.add_duties(plan, fleet, &mut all);
        }
        let up = self.nodes.iter().filter(|(_, node)| node.is_up());
        let due = up.filter_map(|(name, node)| {
            let duties = all.remove(name).unwrap_or_default().sealed(self.last_run_number());
            (duties.digest != node.heard.as_ref()?.exchange.duties).then(|| (name.clone(), duties))
        });
        due.collect()
    }

    fn add_duties(&self, plan: &str, fleet: &Fleet, all: &mut BTreeMap<PeerName, Duties>) {
        let contact =
            |name: &PeerName| (name.to_string(), self.nodes.get(name).and_then(|node| node.address));
        // Any node that has the core may be told to restart an inbox, or be moved one.
        let core = self.live_runs().find(|run| run.name() == plan);
        let inboxes = core.iter().flat_map(|run| {
            fleet.latest.crossings.iter().filter_map(|crossing| {
                let stage = run.outline().find(&inbox_name(crossing.number)).ok()?;
                let hosts = run.nodes_where(|instance| instance.id.stage == stage);
                let mut others = run.allowed.get(stage as usize).cloned().unwrap_or_default();
                others.retain(|name| !hosts.contains(name));
                Some((crossing.number, (hosts, others)))
            })
        });
        let inboxes = BTreeMap::from_iter(inboxes);
        for name in inboxes.values().flat_map(|(hosts, others)| hosts.iter().chain(others)) {
            all.entry(name.clone()).or_default().rosters.entry(plan.to_owned()).or_default();
        }
        let nowhere = Default::default();
        for (site, share) in &fleet.shares {
            for Outbox { number, crossing, node, has_ended } in &share.outboxes {
                let (hosts, others) = inboxes.get(crossing).unwrap_or(&nowhere);
                let readers = || hosts.iter().chain(others);
                let keepers = node.is_none().then(|| self.nodes.at(site).map(|(name, _)| name));
                for keeper in node.iter().chain(keepers.into_iter().flatten()) {
                    let duties = all.entry(keeper.clone()).or_default();
                    let readers = readers().map(ToString::to_string).collect();
                    duties.outboxes.insert(*number, OutboxDuty { readers, has_ended: *has_ended });
                    let wanted = |name: &&PeerName| *name != keeper && (node.is_some() || share.is_awaited);
                    duties.contacts.extend(hosts.iter().filter(wanted).map(contact));
                    duties.spare_contacts.extend(others.iter().filter(wanted).map(contact));
                }
                let member = Member {
                    crossing: *crossing,
                    site: site.clone(),
                    node: node.as_deref().map(String::from),
                    is_awaited: share.is_awaited,
                };
                for reader in readers() {
                    let duties = all.entry(reader.clone()).or_default();
                    duties.rosters.entry(plan.to_owned()).or_default().insert(*number, member.clone());
                    let must_dial =
                        hosts.contains(reader) && self.nodes.get(reader).is_some_and(|it| it.dial_only());
                    duties.contacts.extend(node.iter().filter(|it| must_dial && *it != reader).map(contact));
                }
            }
        }
    }
}
