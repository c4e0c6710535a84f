//! Telling the coordinator how things stand here, and following its directions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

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
        let (plan, revision) = {
            let deployment = lock(&share.deployment);
            (deployment.name.clone(), deployment.revision)
        };
        RunReport { run: share.run.id, plan, revision, instances: share.run.reports(), last_move }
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
