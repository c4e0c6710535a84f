//! The task that makes each plan's shares follow its sites. It waits for no node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_plan::{Site, outbox_name, share_name, split_share_name};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{Fleet, MAX_SHARES, Outbox, Share, Wish};
use crate::api::PlanState;
use crate::cluster::Cluster;
use crate::events::About;
use crate::nodes::Nodes;
use crate::run::Run;
use crate::state::State;
use crate::store::Shelf;

const PERIOD: Duration = Duration::from_millis(250);
/// However often it is woken.
const LEAST_PAUSE: Duration = Duration::from_millis(20);

/// Shares that are being inspected, checked or opened.
const SHARES_AT_ONCE: usize = 16;

/// What a run needs done, which takes talking to nodes.
pub(super) enum Chore {
    Bring(Wish),
    EndSources,
    /// Stop it, and forget it.
    GiveUp,
    /// For a core whose shares have all finished: see whether it has written their results.
    SeeDrained,
}

impl Cluster {
    pub(crate) async fn keep_fleets(self: Arc<Self>) {
        self.await_known_nodes().await;
        let (wake, permits) = (self.state().fleets.wake.clone(), Arc::new(Semaphore::new(SHARES_AT_ONCE)));
        loop {
            let chores = self.state().review_fleets(Instant::now());
            for (name, chore) in chores {
                let (cluster, permits) = (self.clone(), permits.clone());
                self.spawn(async move {
                    cluster.do_chore(&name, chore, &permits).await;
                    let fleets = &mut cluster.state().fleets;
                    fleets.busy.remove(&name);
                    fleets.wake.notify_one();
                });
            }
            self.brief_nodes();
            tokio::time::sleep(LEAST_PAUSE).await;
            let _ = tokio::time::timeout(PERIOD, wake.notified()).await;
        }
    }
}

impl State {
    /// Each chore is for the run of that name, which is then busy.
    fn review_fleets(&mut self, now: Instant) -> Vec<(String, Chore)> {
        let is_orphan = |name: &&String| {
            let (plan, site) = split_share_name(name);
            site.is_some_and(|site| self.fleets.share(plan, site).is_none())
        };
        let mut chores =
            Vec::from_iter(self.runs.keys().filter(is_orphan).map(|it| (it.clone(), Chore::GiveUp)));
        let sites = if self.fleets.all.is_empty() { BTreeMap::new() } else { self.sites() };
        for plan in Vec::from_iter(self.fleets.all.keys().cloned()) {
            self.add_shares(&plan, &sites);
            for site in Vec::from_iter(self.fleets.all[&plan].shares.keys().cloned()) {
                self.follow_outboxes(&plan, &site);
                if !self.fleets.busy.contains(&share_name(&plan, &site)) {
                    let chore = self.review_share(&plan, &site, sites.get(&site), now);
                    chores.extend(chore.map(|chore| (share_name(&plan, &site), chore)));
                }
            }
            self.review_rollout(&plan, now);
            self.keep_core_off_sites(&plan, &sites);
            self.forget_releases(&plan);
            chores.extend(self.may_be_drained(&plan).then_some((plan, Chore::SeeDrained)));
        }
        chores.retain(|(name, _)| self.fleets.busy.insert(name.clone()));
        chores
    }

    fn add_shares(&mut self, plan: &str, sites: &BTreeMap<String, Site>) {
        let room = MAX_SHARES.saturating_sub(self.fleets.all.values().map(|it| it.shares.len()).sum());
        let Some(fleet) = self.fleets.all.get_mut(plan) else { return };
        let release = fleet.release(fleet.version_for_newcomers()).clone();
        let is_new =
            |site: &&Site| !fleet.shares.contains_key(&site.name) && !release.plan.stages_at(site).is_empty();
        for site in Vec::from_iter(sites.values().filter(is_new).take(room)) {
            let share = Share { target: release.version, ..Share::default() };
            self.store.put(Shelf::Shares, share_name(plan, &site.name), &share);
            fleet.shares.insert(site.name.clone(), share);
        }
    }

    /// Notes where they are and which have ended, and drops those that are drained or lost.
    pub(super) fn follow_outboxes(&mut self, plan: &str, site: &str) {
        let (name, fleet) = (share_name(plan, site), self.fleets.get(plan));
        let Some((fleet, share)) = fleet.zip(self.fleets.share(plan, site)) else { return };
        let (run, is_busy) = (self.runs.get(&name), self.fleets.busy.contains(&name));
        let followed = |outbox: &Outbox| {
            let mut outbox = outbox.clone();
            if let Some(run) = run.filter(|_| !outbox.has_ended) {
                let stage = run.outline().find(&outbox_name(outbox.crossing)).ok();
                let host = run.nodes_where(|it| Some(it.id.stage) == stage).pop_first();
                outbox.has_ended = run.has_ended() || host.is_none() && outbox.node.is_some() && !is_busy;
                outbox.node = host.or(outbox.node);
            }
            (!is_over(&outbox, fleet, &self.nodes)).then_some(outbox)
        };
        let outboxes = Vec::from_iter(share.outboxes.iter().filter_map(followed));
        if outboxes != share.outboxes {
            self.fleets.change_share(plan, site, |share| share.outboxes = outboxes);
        }
    }

    fn review_share(&mut self, plan: &str, name: &str, site: Option<&Site>, now: Instant) -> Option<Chore> {
        let (fleet, share) = (self.fleets.get(plan)?, self.fleets.share(plan, name)?);
        let (run, is_in_reach) = (self.runs.get(&share_name(plan, name)), self.is_in_reach(name));
        let live = run.filter(|run| !run.has_ended());
        if live.is_some_and(|run| site.is_none() || has_lost_a_node(run, &self.nodes)) {
            return Some(Chore::GiveUp);
        }
        let wish = site.map(|site| fleet.wish(share.target, site));
        if !share.is_leaving && wish.is_some() && wish == share.settled {
            return None;
        }
        let has_stages = |wish: &Wish| !fleet.release(wish.version).plan.stages_at(&wish.site).is_empty();
        let Some(wish) = wish.filter(|wish| !share.is_leaving && has_stages(wish)) else {
            return match live {
                Some(run) if run.state == PlanState::Failed => Some(Chore::GiveUp),
                Some(run) => (is_in_reach && run.operations().next().is_none()).then_some(Chore::EndSources),
                None => self.let_share_go(plan, name),
            };
        };
        let is_too_soon = (share.setback.as_ref()).is_some_and(|last| {
            now < last.retry_at && last.wish == wish && last.boots == self.boots_at(name)
        });
        if is_in_reach && !is_too_soon && !(fleet.is_paused && run.is_none()) {
            return live.is_none_or(|run| !run.unconfirmed).then_some(Chore::Bring(wish));
        }
        if share.is_awaited {
            self.fleets.change_share(plan, name, |share| share.is_awaited = false);
        }
        None
    }

    /// Once the core has all its records.
    fn let_share_go(&mut self, plan: &str, site: &str) -> Option<Chore> {
        let fleet = self.fleets.all.get_mut(plan)?;
        if fleet.shares.get(site)?.outboxes.iter().all(|outbox| outbox.node.is_none()) {
            let name = share_name(plan, site);
            fleet.shares.remove(site);
            self.remove_plan(&name);
            self.store.remove(Shelf::Shares, &name);
            let message = format!("site `{site}` no longer has a share of plan `{plan}`");
            self.events.record("share-removed", About::plan(&name), &message, json!({ "site": site }));
        }
        None
    }

    fn forget_releases(&mut self, plan: &str) {
        let Some(fleet) = self.fleets.all.get_mut(plan) else { return };
        let (count, for_newcomers) = (fleet.earlier.len(), fleet.version_for_newcomers());
        let is_used =
            |version| fleet.shares.values().any(|it| it.target == version || it.version() == Some(version));
        fleet.earlier.retain(|release| release.version == for_newcomers || is_used(release.version));
        if fleet.earlier.len() < count {
            self.fleets.save(plan);
        }
    }

    /// Whether every share has finished and handed all over, and so has the core's every other source.
    pub(super) fn has_read_everything(&self, plan: &str) -> bool {
        let Some(fleet) = self.fleets.get(plan) else { return false };
        let is_done = |(site, share): (&String, &Share)| {
            share.outboxes.is_empty()
                && self.runs.get(&share_name(plan, site)).is_some_and(|run| run.state == PlanState::Finished)
        };
        let sources = self.runs.get(plan).into_iter().flat_map(|run| {
            let is_own = |name: &str| fleet.plan().stage(name).is_some();
            run.instances.iter().filter(move |it| {
                let stage = run.outline().stage(it.id.stage);
                stage.is_source && is_own(&stage.name)
            })
        });
        !fleet.shares.is_empty()
            && fleet.shares.iter().all(is_done)
            && sources.into_iter().all(|source| source.status.phase == garua_instance::Phase::Finished)
    }

    fn may_be_drained(&mut self, plan: &str) -> bool {
        let has_read_all = self.has_read_everything(plan);
        let Some(fleet) = self.fleets.all.get_mut(plan) else { return false };
        fleet.is_drained &= has_read_all;
        has_read_all && !fleet.is_drained
    }
}

fn is_over(outbox: &Outbox, fleet: &Fleet, nodes: &Nodes) -> bool {
    let Some(name) = &outbox.node else { return outbox.has_ended };
    let Some(node) = nodes.get(name) else { return true };
    let is_drained = node.heard.as_ref().is_some_and(|heard| heard.exchange.drained.contains(&outbox.number));
    outbox.has_ended && (is_drained || fleet.latest.crossings.iter().all(|it| it.number != outbox.crossing))
}

/// One that it cannot go on without has been removed.
fn has_lost_a_node(run: &Run, nodes: &Nodes) -> bool {
    let tied = run.nodes_where(|instance| run.outline().stage(instance.id.stage).tied.is_some());
    tied.iter().any(|name| !nodes.contains_key(name))
        || run.active_nodes().iter().all(|it| !nodes.contains_key(it))
}
