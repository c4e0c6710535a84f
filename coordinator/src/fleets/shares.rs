//! Starting, changing and ending one share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use garua_node::protocol::Command;
use garua_plan::{Plan, PlanText, split_share_name};
use serde_json::json;
use tokio::sync::Semaphore;

use super::keeper::Chore;
use super::release::Release;
use super::{Outbox, Setback, Wish};
use crate::api::PlanState;
use crate::cluster::{CALL_TIMEOUT, Cluster};
use crate::events::About;
use crate::plans::apply::{Application, Course};
use crate::refusal::Refusal;
use crate::state::State;

/// Each try sends the site its text, and its link may be metered.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(100);
/// A source that rolls back has to be told again.
const RETELL_AFTER: Duration = Duration::from_secs(2);

impl Cluster {
    pub(super) async fn do_chore(self: &Arc<Self>, name: &str, chore: Chore, permits: &Semaphore) {
        let (plan, site) = split_share_name(name);
        let site = site.unwrap_or_default();
        match chore {
            Chore::Bring(wish) => {
                let outcome = self.bring(name, &wish, permits).await;
                if outcome.is_err() {
                    self.probe_nodes(name).await;
                }
                self.state().conclude(name, wish, outcome.map_err(|refusal| refusal.0.detail));
            }
            Chore::EndSources => {
                self.state().fleets.change_share(plan, site, |share| share.is_leaving = true);
                let run = self.state().runs.get(name).map(|run| (run.id, run.nodes_where(|_| true)));
                if let (Some((id, hosts)), Ok(())) = (run, self.store.flush().await) {
                    self.ask_all(hosts, &Command::EndSources(id), CALL_TIMEOUT).await;
                }
                tokio::time::sleep(RETELL_AFTER).await;
            }
            Chore::GiveUp => {
                let _turn = self.turn(name).await;
                // The store has logged its failure.
                let _ = self.give_up(name).await;
            }
            Chore::SeeDrained => {
                // Twice, since the inbox closes its last windows only once it has the latest roster.
                let is_briefed = self.state().due_duties().is_empty();
                if is_briefed && self.has_written_all(name).await && self.has_written_all(name).await {
                    self.state().fleets.all.get_mut(name).into_iter().for_each(|it| it.is_drained = true);
                } else {
                    tokio::time::sleep(if is_briefed { FIRST_RETRY } else { POLL }).await;
                }
            }
        }
    }

    /// The caller has the share's turn.
    async fn give_up(&self, name: &str) -> Result<(), Refusal> {
        self.stop_plan(name, "its share is given up").await?;
        let ((plan, site), mut state) = (split_share_name(name), self.state());
        state.follow_outboxes(plan, site.unwrap_or_default());
        state.fleets.change_share(plan, site.unwrap_or_default(), |share| {
            share.end_outboxes();
            share.settled = None;
        });
        state.remove_plan(name);
        Ok(())
    }

    async fn bring(self: &Arc<Self>, name: &str, wish: &Wish, permits: &Semaphore) -> Result<(), Refusal> {
        let (plan, _) = split_share_name(name);
        let release = self.state().fleets.get(plan).ok_or_else(gone)?.release(wish.version).clone();
        let change = {
            let (_permit, _turn) = (permits.acquire().await, self.turn(name).await);
            self.begin_bringing(name, wish, &release).await.map_err(|refusal| release.locate(refusal))?
        };
        // A site that is cut off in the middle of a change takes as long as it stays away.
        while let Some(change) = change {
            let operation = self.state().operations.find(change)?.clone();
            match operation.error {
                Some(error) => return Err(Refusal::conflict(error)),
                None if operation.state.has_ended() => break,
                None => tokio::time::sleep(POLL).await,
            }
        }
        Ok(())
    }

    /// Gives the operation of a change. The caller has the share's turn, so its run cannot end meanwhile.
    async fn begin_bringing(
        self: &Arc<Self>,
        name: &str,
        wish: &Wish,
        release: &Release,
    ) -> Result<Option<u64>, Refusal> {
        let (plan, site) = (split_share_name(name).0, &wish.site.name);
        let leave = self.state().fleets.share(plan, site).map(|share| (share.may_discard, share.is_forced));
        let (may_discard, is_forced) = leave.ok_or_else(gone)?;
        let tentative = self.state().text_of_share(plan, wish, release)?;
        let before =
            self.state().runs.get(name).map(|run| (run.state, run.definition.blueprint.text.clone()));
        let starts = match (self.course(name, &tentative), before) {
            // Reading the same again would count it twice.
            (Course::Start, Some((PlanState::Finished, text)))
                if self.origins(&text) == self.origins(&tentative) =>
            {
                return Ok(None);
            }
            (Course::Start, _) => true,
            (Course::StartOver(_), _) => may_discard,
            _ => false,
        };
        if starts {
            let (graph, _) = self.preview(name, tentative).await?;
            let latest = self.state().fleets.get(plan).ok_or_else(gone)?.latest.clone();
            // Records of an older version are the core's to reject, as was agreed when that was changed.
            if latest.version == release.version {
                latest.check_readable(&graph)?;
            }
            self.give_up(name).await?;
            self.state().fleets.change_share(plan, site, |share| share.is_awaited = true);
        }
        let text = {
            let mut state = self.state();
            state.number_outboxes(plan, wish, release);
            state.text_of_share(plan, wish, release)?
        };
        self.state().fleets.wake.notify_one();
        self.store.flush().await?;
        self.apply_in_turn(name, text, Application { may_discard, is_forced, ..Application::default() }).await
    }

    fn origins(&self, text: &PlanText) -> BTreeSet<String> {
        let stages = Plan::parse(text, None).map(|plan| plan.stages).unwrap_or_default();
        stages.iter().filter_map(|stage| self.registry.origin_of(stage)).collect()
    }
}

fn gone() -> Refusal {
    Refusal::conflict("the plan was deleted")
}

impl State {
    fn text_of_share(&self, plan: &str, wish: &Wish, release: &Release) -> Result<PlanText, Refusal> {
        let share = self.fleets.share(plan, &wish.site.name).ok_or_else(gone)?;
        Ok(release.share_text(&wish.site, &wish.timed, |crossing| share.open_outbox(crossing))?)
    }

    /// Before any node hears of them, or it would take them for ones that are over.
    fn number_outboxes(&mut self, plan: &str, Wish { site, .. }: &Wish, release: &Release) {
        for crossing in release.crossings.iter().filter(|it| release.plan.sends_from(site, &it.sender)) {
            if self.fleets.share(plan, &site.name).is_some_and(|it| it.open_outbox(crossing.number).is_none())
            {
                let number = self.next_run_number();
                let outbox = Outbox { number, crossing: crossing.number, node: None, has_ended: false };
                self.fleets.change_share(plan, &site.name, |share| share.outboxes.push(outbox));
            }
        }
    }

    pub(super) fn boots_at(&self, site: &str) -> Vec<u64> {
        self.nodes.at(site).filter_map(|(_, node)| Some(node.heard.as_ref()?.boot)).collect()
    }

    fn conclude(&mut self, name: &str, wish: Wish, outcome: Result<(), String>) {
        let (plan, site) = (split_share_name(name).0, wish.site.name.clone());
        self.follow_outboxes(plan, &site);
        let (boots, is_in_reach, version) = (self.boots_at(&site), self.is_in_reach(&site), wish.version);
        let is_paused = self.fleets.get(plan).is_some_and(|fleet| fleet.is_paused);
        let news = self.fleets.change_share(plan, &site, |share| {
            share.is_awaited = false;
            let last = share.setback.take();
            let Err(cause) = outcome else {
                if share.target == version {
                    (share.may_discard, share.is_forced) = (false, false);
                }
                let is_news = share.settled.replace(wish).is_none_or(|before| before.version != version);
                return is_news
                    .then(|| ("share-updated", format!("runs version {version} of plan `{plan}`")));
            };
            // Being cut off is no fault of the share.
            if !is_in_reach {
                return None;
            }
            let last = last.filter(|last| last.wish == wish);
            let is_news = last.as_ref().is_none_or(|last| last.cause != cause);
            let pause = last.map_or(FIRST_RETRY, |last| SLOWEST_RETRY.min(2 * last.pause));
            let message = format!("cannot run version {version} of plan `{plan}`: {cause}");
            share.setback = Some(Setback { cause, wish, boots, retry_at: Instant::now() + pause, pause });
            is_news.then_some(("share-refused", message))
        });
        if let Some((kind, what)) = news.flatten() {
            let details = json!({ "site": site, "version": version });
            self.events.record(kind, About::plan(name), &format!("site `{site}` {what}"), details);
        }
        // The plan may have been paused while the share was being opened.
        if is_paused {
            self.pause_run(name, true);
        }
    }
}
