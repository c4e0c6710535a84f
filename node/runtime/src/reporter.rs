//! Telling the coordinator how things stand here, and following its directions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use garua_instance::Phase;
use garua_record::encoding::{decode, encode};
use garua_region::Tempo;
use garua_transport::COORDINATOR;

use crate::member::{Deployed, Member};
use crate::protocol::{Directions, NodeInfo, NodeReport, RunReport};

const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn keep_reporting(member: Arc<Member>) {
    let (mut following, mut told) = (tokio::spawn(async {}), None);
    let metered_interval = Duration::from_micros(Tempo::METERED.report_interval.unsigned_abs());
    loop {
        let haste = member.all_runs().iter().filter_map(|it| it.driver.run.graph().recover_within()).min();
        let interval = Duration::from_micros(Tempo::new(haste).report_interval.unsigned_abs());
        let has_news = tokio::time::timeout(interval, member.news.notified()).await.is_ok();
        let report = report(&member);
        if member.info.terms.is_metered {
            let gist = gist(&report);
            let is_told =
                |(known, at): &(Vec<u8>, Instant)| *known == gist && at.elapsed() < metered_interval;
            if !has_news && told.as_ref().is_some_and(is_told) {
                continue;
            }
            told = Some((gist, Instant::now()));
        }
        let reply = member.transport().call(COORDINATOR, encode(&report).into(), REPORT_TIMEOUT).await;
        let Ok(Ok(directions)) = reply.map(|bytes| decode::<Directions>(&bytes)) else { continue };
        // A coordinator that stands by knows nothing of the node, and has kept nothing of its report.
        if let Some(repute) = directions.repute {
            *member.repute.lock() = repute;
            member.deeds.lock().forget_until(report.deeds.last().map_or(0, |deed| deed.number));
        }
        directions.uplink.iter().for_each(|uplink| member.hear_time(uplink.time, report.uplink.time));
        directions.contact.iter().for_each(|(name, address)| member.scouting.meet(name, Some(*address)));
        member.leaving.hear(directions.is_drained);
        member.may_act.send_if_modified(|may| !std::mem::replace(may, true));
        // These wait for the disk, and a late report would look like this node's death.
        if following.is_finished() {
            following = tokio::spawn(follow(member.clone(), directions));
        }
    }
}

/// What a metered node reports as soon as it changes. Its figures can wait.
fn gist(report: &NodeReport) -> Vec<u8> {
    let of_run = |run: &RunReport| {
        let phases = Vec::from_iter(run.instances.iter().map(|it| (it.id, &it.status.phase)));
        encode(&(run.run, run.revision, phases, &run.unreachable))
    };
    let runs = Vec::from_iter(report.runs.iter().map(of_run));
    let exchange = (report.exchange.duties, &report.exchange.drained);
    encode(&(runs, exchange, &report.info, &report.dormant, report.disk.is_full, &report.uplink.relayed))
}

async fn follow(member: Arc<Member>, Directions { stop, updates, revoked, uplink, .. }: Directions) {
    if let Some(uplink) = uplink {
        member.follow_uplink(uplink).await;
    }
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
            let deployment = deployed.deployment.lock();
            (deployment.revision, deployment.blueprints.serial)
        };
        let run = &deployed.driver.run;
        let mut instances = run.reports();
        for instance in &mut instances {
            instance.load = member.measurements.lock().of(run.id, instance.id, &instance.location).cloned();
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
            wanted: deployed.reasonings.lock().values().flat_map(|it| it.wanted.clone()).collect(),
        }
    };
    let dormant = Vec::from_iter(member.folders.lock().keys().copied());
    let listen = member.address();
    let (coordinate, scouting) = {
        let scout = member.scouting.scout.lock();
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
        uplink: member.uplink_report(),
        load: member.measurements.lock().node.clone(),
        coordinate,
        scouting,
        deeds: member.deeds.lock().report(),
        drain_within: member.leaving.drain_within(),
        revoked_digest: member.revocations.digest(),
    }
}
