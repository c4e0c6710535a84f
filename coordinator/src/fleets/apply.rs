//! Applying the text of a plan with `each`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use garua_plan::{Part, Plan, PlanError, PlanText, Site, inbox_name, share_name};
use garua_record::time::now;
use garua_stage::Graph;
use garua_stage::check::{check, with_stand_ins};
use serde_json::json;

use super::release::Release;
use super::{Fleet, MAX_SHARES, Pace, Share, texts_name};
use crate::api::{self, Difference, PlanState, StageChange};
use crate::changes::refuse_to_discard;
use crate::cluster::Cluster;
use crate::events::About;
use crate::plans::apply::{Application, Applied, CHANGE_WAIT};
use crate::plans::launch::{FIRST_POLL, back_off};
use crate::plans::prepare::off_thread;
use crate::plans::versions;
use crate::refusal::Refusal;
use crate::state::State;

const SITES_ASKED_AT_ONCE: usize = 16;

/// A release, and what applying it would do as far as the sites that answer can tell.
struct Forecast {
    release: Release,
    core: Option<PlanText>,
    difference: Difference,
    /// What would be lost beyond the state of stages.
    losses: Vec<String>,
    /// By site: why its share could not start or change, if so.
    sites: BTreeMap<String, Result<(), String>>,
}

impl Cluster {
    /// `None` for an ordinary plan, provided that it may take the place of whatever has the name.
    pub(crate) async fn parse_fleet(
        &self,
        name: &str,
        text: &PlanText,
    ) -> Result<Option<garua_plan::Fleet>, Refusal> {
        let (plan, own) = (self.parse_whole(name, text).await?, text.clone());
        if plan.part.is_some() {
            return Err(Refusal::invalid(
                "this text is a part that Garua has derived; apply the plan as it was written",
            ));
        }
        let fleet = off_thread(move || garua_plan::Fleet::of(&own, &plan)).await?;
        let state = self.state();
        let is_ordinary = state.runs.get(name).is_some_and(|run| !run.has_ended() && !run.is_core());
        match (&fleet, state.fleets.get(name)) {
            (Some(_), None) if is_ordinary => Err(cannot_become(name, "has no stage with `each`")),
            (None, Some(_)) => Err(cannot_become(name, "has stages with `each`")),
            _ => Ok(fleet),
        }
    }

    pub(crate) async fn apply_fleet(
        self: Arc<Self>,
        name: String,
        (text, plan): (PlanText, garua_plan::Fleet),
        Application { savepoint, may_discard, is_forced, pace, editor }: Application,
    ) -> Result<(Applied, api::Plan), Refusal> {
        if savepoint.is_some() {
            return Err(Refusal::invalid("a plan with `each` cannot start from a savepoint"));
        }
        let applying = self.turn(&format!("{name}/apply")).await;
        editor.check(self.state().known(&name), Some(&text))?;
        let is_new = self.state().fleets.get(&name).is_none();
        if is_new && pace.is_some() {
            return Err(Refusal::invalid(
                "a new plan starts at all its sites at once, and only a change is rolled out; to try it at a few, \
                 give `each` a label that only those have",
            ));
        }
        let forecast = self.forecast(&name, text, plan).await?;
        self.state().check_room_for(&name, &forecast, pace.as_ref())?;
        refuse_to_discard(&forecast.difference, may_discard)?;
        if let Some(loss) = forecast.losses.first().filter(|_| !may_discard) {
            return Err(Refusal::needs_discard(loss));
        }
        let mut is_in_force = true;
        match forecast.core.clone() {
            None => self.delete_run(&name).await?,
            Some(core) => {
                let change = self.bring_core(&name, core, may_discard, is_forced).await;
                if let Some(change) = change.map_err(|refusal| forecast.release.locate(refusal))? {
                    is_in_force = matches!(self.await_change(&name, change).await?, Applied::InForce);
                }
            }
        }
        let (foreseen, absentees) = (forecast.sites.clone(), self.state().unfit_absentees(&forecast.release));
        self.state().adopt_release(&name, forecast, (may_discard, is_forced), pace, editor.name);
        self.store.flush().await?;
        drop(applying);

        let (deadline, mut pause) = (Instant::now() + CHANGE_WAIT, FIRST_POLL);
        while self.state().awaits_sites(&name) {
            if Instant::now() > deadline {
                is_in_force = false;
                break;
            }
            back_off(&mut pause).await;
        }
        let mut status = self.status(&name, false).await?;
        for share in status.sites.iter().filter(|share| share.target_version != status.version) {
            if let Some(Err(cause)) = foreseen.get(&share.site) {
                status.notes.push(format!("site `{}` will fail when its turn comes: {cause}", share.site));
            }
        }
        let doomed =
            absentees.iter().map(|(site, cause)| format!("site `{site}` will fail when it is back: {cause}"));
        status.notes.extend(doomed);
        let applied = match (is_new, is_in_force && status.rollout.is_none()) {
            (true, _) => Applied::Created,
            (false, true) => Applied::InForce,
            (false, false) => Applied::UnderWay,
        };
        Ok((applied, status))
    }

    pub(crate) async fn fleet_difference(
        &self,
        name: &str,
        text: PlanText,
        plan: garua_plan::Fleet,
    ) -> Result<Difference, Refusal> {
        let Forecast { mut difference, losses, sites, release, .. } = self.forecast(name, text, plan).await?;
        let failures = sites.into_iter().filter_map(|(site, it)| Some((site, it.err()?)));
        let failures = failures.chain(self.state().unfit_absentees(&release));
        let failures = failures.map(|(site, cause)| format!("site `{site}` would fail: {cause}"));
        difference.warnings.extend(losses.into_iter().chain(failures));
        Ok(difference)
    }

    /// A core that has finished has no inbox, and is not run again for a change that is only to the shares.
    async fn bring_core(
        self: &Arc<Self>,
        name: &str,
        text: PlanText,
        may_discard: bool,
        is_forced: bool,
    ) -> Result<Option<u64>, Refusal> {
        let is_done = self.state().runs.get(name).is_some_and(|run| {
            run.state == PlanState::Finished && run.definition.blueprint.text.means_the_same(&text)
        });
        match is_done {
            true => Ok(None),
            false => {
                let _turn = self.turn(name).await;
                self.apply_in_turn(
                    name,
                    text,
                    Application { may_discard, is_forced, ..Application::default() },
                )
                .await
            }
        }
    }

    /// It changes nothing.
    async fn forecast(
        &self,
        name: &str,
        text: PlanText,
        plan: garua_plan::Fleet,
    ) -> Result<Forecast, Refusal> {
        self.await_known_nodes().await;
        self.probe_nodes(name).await;
        let (mut release, earlier, texts) = self.state().draft_release(name, text, plan);
        let is_same = earlier.as_ref().is_some_and(|earlier| earlier.version == release.version);
        let mut difference =
            Difference { version: release.version, starts_anew: earlier.is_none(), ..Difference::default() };
        let preview = async |(site, text): (Site, Result<PlanText, PlanError>)| {
            let previewed = match text {
                Ok(text) => self.preview(&share_name(name, &site.name), text).await.map_err(|it| (it, true)),
                Err(error) => Err((error.into(), false)),
            };
            (site.name, previewed)
        };
        let previews = stream::iter(Vec::from_iter(texts.into_iter().map(preview)));
        let previews: Vec<_> = previews.buffered(SITES_ASKED_AT_ONCE).collect().await;

        let (mut sites, mut own_fault) = (BTreeMap::new(), None);
        for (site, previewed) in previews {
            let outcome = match previewed {
                Ok((graph, found)) => {
                    release.learn_fields(&graph, true);
                    add(&mut difference, found, &release, earlier.as_deref());
                    Ok(())
                }
                Err((refusal, has_text)) => {
                    let refusal = release.locate(refusal);
                    let cause = refusal.0.detail.clone();
                    let is_about_a_node = cause.contains("on node `") || cause.contains("no node");
                    if has_text && refusal.0.stage.is_some() && !is_about_a_node {
                        own_fault.get_or_insert(refusal);
                    }
                    Err(cause)
                }
            };
            sites.insert(site, outcome);
        }
        let runs_nowhere = sites.values().all(Result::is_err);
        if let Some(refusal) = own_fault.filter(|_| runs_nowhere) {
            return Err(refusal);
        }
        if !is_same && (runs_nowhere || release.lacks_fields()) {
            release.learn_fields(&self.check_without_a_site(&release).await?, false);
        }
        let losses = match earlier {
            Some(earlier) if is_same => {
                release = Release::clone(&earlier);
                Vec::new()
            }
            Some(ref earlier) => release.allow_for(&earlier.crossings),
            None => Vec::new(),
        };

        let core = release.core_text(&self.registry, &self.state().nodes);
        match core.clone() {
            Some(core) => {
                let (graph, found) = self.preview(name, core).await.map_err(|it| release.locate(it))?;
                for crossing in &mut release.crossings {
                    let inbox = graph.position(&inbox_name(crossing.number));
                    crossing.is_timed =
                        graph.edges.iter().any(|it| Some(it.from) == inbox && it.feeds_timers);
                }
                add(&mut difference, found, &release, None);
            }
            None => difference.stages.extend(self.state().loss_of_core(name)),
        }
        Ok(Forecast { release, core, difference, losses, sites })
    }

    async fn check_without_a_site(&self, release: &Release) -> Result<Graph, Refusal> {
        let (release, registry) = (release.clone(), self.registry.clone());
        let sites = self.state().sites();
        let like =
            sites.into_values().find(|site| !release.plan.stages_at(site).is_empty()).unwrap_or_default();
        off_thread(move || {
            with_stand_ins(&release.plan, &Site { name: "site".into(), ..like }, |site| {
                let text = release.share_text(site, &BTreeSet::new(), |_| None)?;
                check(&Plan::parse(&text, None)?, &registry, &[], 1)
            })
        })
        .await
    }
}

fn cannot_become(name: &str, what: &str) -> Refusal {
    Refusal::conflict(format!(
        "the plan `{name}` {what}, and cannot change in that as it runs; delete it first"
    ))
}

/// Adds what a part would do, in the user's own stages. A share that only starts is no news in a plan that runs.
fn add(all: &mut Difference, part: Difference, release: &Release, earlier: Option<&Release>) {
    for setting in part.settings.into_iter().filter(|it| !all.settings.contains(it)).collect::<Vec<_>>() {
        all.settings.push(setting);
    }
    for stage in part.stages {
        let is_old = earlier.is_some_and(|earlier| earlier.plan.stage(&stage.stage).is_some());
        let is_written = release.plan.stage(&stage.stage).is_some() || is_old || stage.discards.is_some();
        match all.stages.iter_mut().find(|known| known.stage == stage.stage) {
            _ if !is_written || is_old && stage.change == StageChange::Added => {}
            Some(known) if known.discards.is_none() && stage.discards.is_some() => *known = stage,
            Some(_) => {}
            None => all.stages.push(stage),
        }
    }
}

type ShareTexts = Vec<(Site, Result<PlanText, PlanError>)>;

impl State {
    /// With the release before it, and the text of each site that answers.
    fn draft_release(
        &self,
        name: &str,
        text: PlanText,
        plan: garua_plan::Fleet,
    ) -> (Release, Option<Arc<Release>>, ShareTexts) {
        let fleet = self.fleets.get(name);
        let version = fleet.map_or(1, |it| it.version() + u32::from(!it.latest.text.means_the_same(&text)));
        let in_use = Vec::from_iter(fleet.iter().flat_map(|it| it.releases()).flat_map(|it| &it.crossings));
        let release = Release::new(version, text, plan, &in_use);
        let mut texts = Vec::new();
        for site in self.sites().into_values().filter(|site| self.is_in_reach(&site.name)) {
            if !release.plan.stages_at(&site).is_empty() {
                let timed = fleet.map(|it| it.wish(version, &site).timed).unwrap_or_default();
                let outbox = |crossing| self.fleets.share(name, &site.name)?.open_outbox(crossing);
                let text = release.share_text(&site, &timed, outbox);
                texts.push((site, text));
            }
        }
        (release, fleet.map(|fleet| fleet.latest.clone()), texts)
    }

    /// The sites that do not answer and are known to lack a variable, each with that.
    fn unfit_absentees(&self, release: &Release) -> Vec<(String, String)> {
        let absent = self.sites().into_values().filter(|site| !self.is_in_reach(&site.name));
        let lack = |site: Site| {
            let error = release.plan.share(&site, &[]).err()?;
            Some((site.name, error.to_string()))
        };
        absent.filter_map(lack).collect()
    }

    fn loss_of_core(&self, name: &str) -> Vec<api::StageDifference> {
        let stages =
            self.live_runs().filter(|run| run.name() == name).flat_map(|run| run.outline().numbered());
        let removal = |(_, stage): (u32, &crate::run::outline::StageOutline)| api::StageDifference {
            stage: stage.name.clone(),
            change: StageChange::Removed,
            details: Vec::new(),
            discards: stage.is_keyed.then(|| "its state".to_owned()),
        };
        stages.map(removal).collect()
    }

    fn check_room_for(&self, name: &str, forecast: &Forecast, pace: Option<&Pace>) -> Result<(), Refusal> {
        self.check_room_for_plan(name)?;
        let sites = Vec::from_iter(
            self.sites().into_values().filter(|it| !forecast.release.plan.stages_at(it).is_empty()),
        );
        let others =
            self.fleets.all.iter().filter(|(other, _)| *other != name).map(|(_, it)| it.shares.len());
        if others.sum::<usize>() + sites.len() > MAX_SHARES {
            return Err(Refusal::conflict(format!(
                "over all plans, the cluster would pass its limit of {MAX_SHARES} shares; delete a plan"
            )));
        }
        pace.map_or(Ok(()), |pace| pace.check(&sites))
    }

    /// The core has it already.
    fn adopt_release(
        &mut self,
        name: &str,
        forecast: Forecast,
        leave: (bool, bool),
        pace: Option<Pace>,
        by: String,
    ) {
        let (Forecast { release, sites, .. }, present) = (forecast, self.sites());
        let (release, id) = (Arc::new(release), self.fleets.get(name).map(|fleet| fleet.id));
        let (id, version) = (id.unwrap_or_else(|| self.next_run_number()), release.version);
        let fleet = self.fleets.all.entry(name.to_owned()).or_insert_with(|| Fleet {
            id,
            applied_at: now(),
            versions: Vec::new(),
            latest: release.clone(),
            earlier: Vec::new(),
            rollout: None,
            is_paused: false,
            shares: BTreeMap::new(),
            is_drained: false,
        });
        let (is_news, from) = (fleet.version() != version, fleet.version_for_newcomers());
        if is_news || fleet.versions.is_empty() {
            versions::add(
                &mut fleet.versions,
                &texts_name(name),
                (version, id, Some(by)),
                &release.text,
                &self.store,
            );
            let message = format!("version {version} of plan `{name}` was applied");
            self.events.record("fleet-applied", About::plan(name), &message, json!({ "version": version }));
        }
        let before = std::mem::replace(&mut fleet.latest, release);
        if is_news {
            fleet.earlier.push(before);
            fleet.rollout = pace.map(|pace| pace.begin(from, self.runs.get(name)));
            fleet.is_drained = false;
        }
        let is_for_all = fleet.rollout.is_none();
        for site in sites.keys().filter(|_| is_for_all) {
            fleet.shares.entry(site.clone()).or_default();
        }
        let is_behind = |(name, share): (&String, &Share)| {
            (name.clone(), share.settled != present.get(name).map(|site| fleet.wish(version, site)))
        };
        for (site, is_behind) in Vec::from_iter(fleet.shares.iter().map(is_behind)) {
            // Or the leave would be used for some later change of a variable.
            let leave = (leave.0 && is_behind, leave.1 && is_behind);
            let is_to_start = sites.get(&site).is_some_and(Result::is_ok)
                && !self.runs.contains_key(&share_name(name, &site));
            self.fleets.change_share(name, &site, |share: &mut Share| {
                share.target = if is_for_all { version } else { share.target };
                // A site that was away for an earlier version still needs the leave that came with that.
                share.may_discard |= leave.0;
                share.is_forced |= leave.1;
                share.baseline.take_if(|_| is_news);
                (share.is_awaited, share.setback) = (is_to_start && is_for_all, None);
            });
        }
        self.fleets.save(name);
        if is_news {
            self.admit_wave(name);
        }
        self.fleets.wake.notify_one();
    }

    /// Some site that answers has yet to try its target, or to get going.
    fn awaits_sites(&self, name: &str) -> bool {
        let Some(fleet) = self.fleets.get(name) else { return false };
        let sites = self.sites();
        fleet.shares.iter().any(|(site, share)| {
            let (Some(site), run) = (sites.get(site), self.runs.get(&share_name(name, site))) else {
                return false;
            };
            let is_behind = share.settled.as_ref() != Some(&fleet.wish(share.target, site))
                && share.setback.is_none()
                && !share.is_leaving
                && !(fleet.is_paused && run.is_none())
                && !fleet.release(share.target).plan.stages_at(site).is_empty();
            self.is_in_reach(&site.name)
                && (is_behind || run.is_some_and(|run| run.state == PlanState::Starting))
        })
    }
}

impl crate::run::Run {
    pub(crate) fn is_core(&self) -> bool {
        let text = &self.definition.blueprint.text;
        Plan::parse(text, Some(self.name())).is_ok_and(|plan| matches!(plan.part, Some(Part::Core(_))))
    }
}
