//! Taking a node out of the cluster for good.

use std::sync::Arc;

use garua_transport::PeerName;
use serde_json::json;

use crate::api::OperationState;
use crate::cluster::Cluster;
use crate::events::About;
use crate::nodes::{Nodes, unknown};
use crate::refusal::Refusal;
use crate::run::Run;
use crate::state::State;
use crate::store::Shelf;

/// Of what a node is needed for, this much is named.
const MAX_NAMED: usize = 5;

impl Cluster {
    pub(crate) async fn remove_node(self: Arc<Self>, name: PeerName, is_forced: bool) -> Result<(), Refusal> {
        self.await_known_nodes().await;
        let revoked = {
            let mut state = self.state();
            state.remove_node(&name, is_forced)?;
            state.revocations.latest()
        };
        self.store.flush().await?;
        self.state().revocations.publish(revoked);
        // A new node may have joined under the name meanwhile, so it goes by the key.
        let keys = self.state().revocations.news_after(0).unwrap_or_default();
        self.transport.expel_revoked(&keys, &removed(&name));
        Ok(())
    }
}

impl State {
    fn remove_node(&mut self, name: &PeerName, is_forced: bool) -> Result<(), Refusal> {
        let record =
            self.records.get(&**name).ok_or_else(|| Refusal::not_found(unknown(name, &self.nodes)))?;
        let mut needs: Vec<String> = self.live_runs().flat_map(|run| needs(run, name, &self.nodes)).collect();
        needs.extend(self.streams.kept_on(name).map(|stream| format!("the only copy of stream `{stream}`")));
        needs.extend(self.fleets.kept_on(name).map(|plan| format!("an outbox of plan `{plan}`")));
        let mut named = needs[..needs.len().min(MAX_NAMED)].join(", ");
        if needs.len() > MAX_NAMED {
            named += &format!(" and {} more", needs.len() - MAX_NAMED);
        }
        if !needs.is_empty() && !is_forced {
            return Err(Refusal::conflict(format!(
                "node `{name}` has {named}; drain it or delete those first, or force its removal"
            )));
        }
        // The key first, so that no crash leaves it valid with its name free.
        self.revocations.add(&record.public_key, removed(name));
        self.end_drain(name, OperationState::Failed, Some("the node was removed".into()));
        self.records.remove(&**name);
        self.store.remove(Shelf::Nodes, name);
        self.nodes.remove(name);
        for run in self.runs.values_mut() {
            run.findings.values_mut().for_each(|found| drop(found.remove(name)));
            run.live.forget(name);
        }
        self.review_runs();
        let with = if needs.is_empty() { String::new() } else { format!(", although it had {named}") };
        let message = format!("node `{name}` was removed and its key revoked{with}");
        self.events.record(
            "node-removed",
            About::node(name),
            &message,
            json!({ "forced": !needs.is_empty() }),
        );
        Ok(())
    }
}

/// What the run would lose with the node.
fn needs(run: &Run, name: &PeerName, nodes: &Nodes) -> Vec<String> {
    let arriving = run.moving.iter().filter(|moving| moving.order.to == *name).map(|it| it.order.instance);
    let hosted = run.instances.iter().filter(|it| it.location.node == *name).map(|it| it.id);
    let instances = hosted.chain(arriving).map(|id| run.outline().describe(id));
    let is_lone_holder = |region: &usize| {
        let holders = || run.regions[*region].term.holders();
        holders().any(|holder| holder == name)
            && holders().all(|holder| holder == name || nodes.get(holder).is_none_or(|node| node.is_down()))
    };
    let copies = run.outline().regions().into_iter().filter(is_lone_holder).map(|region| {
        format!("the only copy of the checkpoints of {}", run.outline().describe_region(region))
    });
    instances.chain(copies).map(|what| format!("{what} in plan `{}`", run.name())).collect()
}

fn removed(name: &str) -> String {
    format!(
        "node `{name}` has been removed, and the key in this data folder is no longer valid; to use this machine \
         again, start it on an empty folder"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::NodeStatus;
    use crate::samples::{self, nodes, set_status};

    #[test]
    fn a_holder_is_needed_once_the_other_is_down() {
        let (mut nodes, run) = (nodes(), samples::run("b"));
        assert_eq!(needs(&run, &"b".into(), &nodes), ["instance 0 of `s0` in plan `p`"]);
        assert!(needs(&run, &"a".into(), &nodes).is_empty());
        set_status(&mut nodes, "b", NodeStatus::Down);
        assert!(needs(&run, &"a".into(), &nodes)[0].starts_with("the only copy"));
        assert!(needs(&run, &"c".into(), &nodes).is_empty());
    }
}
