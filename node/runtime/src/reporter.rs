//! Telling the coordinator how things stand here, and following its directions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use garua_instance::Phase;
use garua_record::encoding::{decode, encode};
use garua_transport::COORDINATOR;

use crate::lock;
use crate::member::{Member, Share};
use crate::protocol::{Directions, NodeInfo, NodeReport, RunReport};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn keep_reporting(member: Arc<Member>) {
    loop {
        let _ = tokio::time::timeout(REPORT_INTERVAL, member.changed.notified()).await;
        let reply =
            member.transport().call(COORDINATOR, encode(&report(&member)).into(), REPORT_TIMEOUT).await;
        let Ok(Ok(Directions { stop, updates })) = reply.map(|bytes| decode(&bytes)) else { continue };
        for run in stop {
            member.stop(run).await;
        }
        for deployment in updates.into_iter().filter(|deployment| member.share(deployment.run).is_ok()) {
            if let Err(cause) = member.update(deployment).await {
                tracing::warn!("cannot take a plan's update: {cause}");
            }
        }
    }
}

pub(crate) fn report(member: &Member) -> NodeReport {
    let of_run = |share: &Arc<Share>| {
        // Read first: an instance is released before the move says so, and must not seem both moved and here.
        let last_move = lock(&share.last_move).clone();
        let revision = lock(&share.deployment).revision;
        let instances = share.run.reports();
        let running = instances.iter().filter(|instance| instance.status.phase == Phase::Running);
        let mut unreachable = share.run.nodes_next_to(running.map(|instance| instance.id));
        unreachable.retain(|peer| !member.transport().is_connected(peer));
        RunReport {
            run: share.run.id,
            plan: share.run.graph.name.clone(),
            revision,
            instances,
            unreachable,
            last_move,
        }
    };
    // With port 0 only the transport knows the port.
    let listen = member.info.listen.map(|_| member.transport().local_addr());
    NodeReport {
        info: NodeInfo { listen, ..member.info.clone() },
        boot: member.boot,
        sequence: member.reports_made.fetch_add(1, Ordering::Relaxed),
        runs: member.all_shares().iter().map(of_run).collect(),
    }
}
