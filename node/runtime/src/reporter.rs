//! Telling the coordinator how things stand here, and following its directions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use garua_instance::Phase;
use garua_record::encoding::{decode, encode};
use garua_region::Tempo;
use garua_transport::COORDINATOR;

use crate::lock;
use crate::member::{Deployed, Member};
use crate::protocol::{Directions, NodeInfo, NodeReport, RunReport};

const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn keep_reporting(member: Arc<Member>) {
    let mut following = tokio::spawn(async {});
    loop {
        let haste = member.all_runs().iter().filter_map(|it| it.driver.run.graph().recover_within()).min();
        let interval = Duration::from_micros(Tempo::new(haste).report_interval.unsigned_abs());
        let _ = tokio::time::timeout(interval, member.news.notified()).await;
        let report = report(&member);
        let reply = member.transport().call(COORDINATOR, encode(&report).into(), REPORT_TIMEOUT).await;
        let Ok(Ok(directions)) = reply.map(|bytes| decode::<Directions>(&bytes)) else { continue };
        // A coordinator that stands by knows nothing of the node, and has kept nothing of its report.
        if let Some(repute) = directions.repute {
            *lock(&member.repute) = repute;
            lock(&member.deeds).forget_until(report.deeds.last().map_or(0, |deed| deed.number));
        }
        directions.contact.iter().for_each(|(name, address)| member.scouting.meet(name, Some(*address)));
        member.leaving.hear(directions.is_drained);
        member.may_act.send_if_modified(|may| !std::mem::replace(may, true));
        // These wait for the disk, and a late report would look like this node's death.
        if following.is_finished() {
            following = tokio::spawn(follow(member.clone(), directions));
        }
    }
}

async fn follow(member: Arc<Member>, Directions { stop, updates, revoked, .. }: Directions) {
    if let Some(keys) = revoked {
        member.revoke(keys).await;
    }
    for deployment in updates.into_iter().filter(|deployment| member.run(deployment.run).is_ok()) {
        if let Err(cause) = member.update(deployment).await {
            tracing::warn!("cannot take a plan's update: {cause}");
        }
    }
    for run in stop {
        member.remove(run).await;
    }
}

pub(crate) fn report(member: &Member) -> NodeReport {
    let of_run = |deployed: &Arc<Deployed>| {
        let (revision, serial) = {
            let deployment = lock(&deployed.deployment);
            (deployment.revision, deployment.blueprints.serial)
        };
        let run = &deployed.driver.run;
        let mut instances = run.reports();
        for instance in &mut instances {
            instance.load = lock(&member.measurements).of(run.id, instance.id, &instance.location).cloned();
        }
        let running = instances.iter().filter(|instance| instance.status.phase == Phase::Running);
        let mut unreachable = run.nodes_next_to(running.map(|instance| instance.id));
        unreachable.retain(|peer| !member.transport().is_connected(peer));
        let standings = deployed.driver.outlook.borrow().standings.clone();
        RunReport {
            run: run.id,
            plan: run.graph().name.clone(),
            revision,
            serial,
            instances,
            unreachable,
            standings,
            wanted: lock(&deployed.reasonings).values().flat_map(|it| it.wanted.clone()).collect(),
        }
    };
    let dormant = Vec::from_iter(lock(&member.folders).keys().copied());
    // With port 0 only the transport knows the port.
    let listen = member.info.listen.map(|_| member.transport().local_addr());
    let (coordinate, scouting) = {
        let scout = lock(&member.scouting.scout);
        (scout.advert().coordinate, scout.counters())
    };
    NodeReport {
        info: NodeInfo { listen, ..member.info.clone() },
        boot: member.boot,
        sequence: member.reports_made.fetch_add(1, Ordering::Relaxed),
        runs: member.all_runs().iter().map(of_run).collect(),
        dormant: dormant.into_iter().filter(|run| member.run(*run).is_err()).collect(),
        disk: member.store.budget.usage(),
        exchange: member.exchange.status(),
        load: lock(&member.measurements).node.clone(),
        coordinate,
        scouting,
        deeds: lock(&member.deeds).report(),
        drain_within: member.leaving.drain_within(),
        revoked_digest: member.revocations.digest(),
    }
}
