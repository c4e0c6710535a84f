//! Giving a version to some sites first, and to the next only while those do well.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use garua_node::protocol::RunId;
use garua_plan::{Site, share_name};
use garua_record::suggest::quote;
use garua_record::time::{DAY, parse_duration};
use garua_region::Condition;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Share;
use crate::api;
use crate::events::About;
use crate::refusal::Refusal;
use crate::run::Run;
use crate::state::State;

const MAX_WAVES: usize = 16;
const DEFAULT_WATCH: Duration = Duration::from_secs(60);

/// Rejects count as rising once there are so many, and their share is beyond twice the former one plus the margin.
const LEAST_REJECTS: u64 = 10;
const REJECT_MARGIN: f64 = 0.01;

/// The waves before the last, which is all sites.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pace {
    waves: Vec<Wave>,
    watch: Duration,
}

#[derive(Serialize, Deserialize)]
enum Wave {
    Label(String),
    /// Of all sites, those of earlier waves included.
    Percent(u8),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Rollout {
    /// The version of the sites that it has not reached.
    pub(super) from: u32,
    pace: Pace,
    wave: usize,
    halted: Option<String>,
    core: Option<Baseline>,
    /// Since when all the sites of its waves that answer have had the version.
    #[serde(skip)]
    complete_since: Option<Instant>,
}

/// How a run did before it was to change.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Baseline {
    run: RunId,
    /// By stage: the records that it has read from outside, and those that it has rejected.
    counts: BTreeMap<u32, (u64, u64)>,
    was_failing: bool,
    #[serde(default)]
    was_hindered: bool,
}

impl Pace {
    /// `waves` is like `canary,25%`.
    pub(crate) fn parse(waves: Option<&str>, watch: Option<&str>) -> Result<Option<Self>, Refusal> {
        let Some(waves) = waves else {
            return watch.map_or(Ok(None), |_| Err(Refusal::invalid("`watch` goes with `rollout`")));
        };
        let wave = |text: &str| match text.trim().strip_suffix('%').map(str::parse) {
            Some(Ok(percent @ 1..=100)) => Ok(Wave::Percent(percent)),
            None if !text.trim().is_empty() => Ok(Wave::Label(text.trim().to_owned())),
            _ => Err(Refusal::invalid(format!(
                "in `rollout`, {} is neither a label nor a share from 1% to 100%",
                quote(text)
            ))),
        };
        let waves: Vec<Wave> = waves.split(',').map(wave).collect::<Result<_, _>>()?;
        if waves.len() > MAX_WAVES {
            return Err(Refusal::invalid(format!("`rollout` has more than the limit of {MAX_WAVES} waves")));
        }
        let watch = match watch.map(parse_duration).transpose() {
            Ok(None) => DEFAULT_WATCH,
            Ok(Some(micros)) if (0..=30 * DAY).contains(&micros) => {
                Duration::from_micros(micros.unsigned_abs())
            }
            Ok(Some(_)) => return Err(Refusal::invalid("`watch` is not from 0s to 30d")),
            Err(cause) => return Err(Refusal::invalid(format!("`watch`: {cause}"))),
        };
        Ok(Some(Self { waves, watch }))
    }

    /// `sites` are those with a share.
    pub(super) fn check(&self, sites: &[Site]) -> Result<(), Refusal> {
        for wave in &self.waves {
            if let Wave::Label(label) = wave
                && sites.iter().all(|site| !site.labels.contains(label))
            {
                return Err(Refusal::invalid(format!(
                    "in `rollout`, no site of the plan has the label {}",
                    quote(label)
                )));
            }
        }
        Ok(())
    }

    pub(super) fn begin(self, from: u32, core: Option<&Run>) -> Rollout {
        Rollout {
            from,
            pace: self,
            wave: 0,
            halted: None,
            core: Some(Baseline::of(core)),
            complete_since: None,
        }
    }
}

impl fmt::Display for Wave {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(label) => formatter.write_str(label),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

impl Rollout {
    pub(super) fn view(&self) -> api::Rollout {
        api::Rollout {
            from_version: self.from,
            waves: self.pace.waves.iter().map(Wave::to_string).collect(),
            wave: self.wave,
            watch_s: self.pace.watch.as_secs_f64(),
            halted: self.halted.clone(),
        }
    }
}

impl Baseline {
    fn of(run: Option<&Run>) -> Self {
        let Some(run) = run else { return Self { was_failing: true, was_hindered: true, ..Self::default() } };
        let mut counts: BTreeMap<u32, (u64, u64)> = BTreeMap::new();
        for instance in &run.instances {
            let (sum, own) = (counts.entry(instance.id.stage).or_default(), instance.status.counts);
            let read = if run.outline().stage(instance.id.stage).is_source { own.records_in } else { 0 };
            *sum = (sum.0.saturating_add(read), sum.1.saturating_add(own.rejected));
        }
        Self {
            run: run.id,
            counts,
            was_failing: failure_of(run).is_some(),
            was_hindered: run.hindrance().is_some(),
        }
    }

    fn total(&self) -> (u64, u64) {
        self.counts.values().fold((0, 0), |sum, it| (sum.0.saturating_add(it.0), sum.1.saturating_add(it.1)))
    }

    /// What has got worse since, if anything has.
    fn complaint(&self, run: &Run) -> Option<String> {
        let failure = failure_of(run).filter(|_| !self.was_failing).map(|cause| format!("fails: {cause}"));
        let hindrance = || Some(format!("is held up at {}", run.hindrance().filter(|_| !self.was_hindered)?));
        failure.or_else(hindrance).or_else(|| self.rising_rejects(Self::of(Some(run))))
    }

    fn rising_rejects(&self, mut now: Self) -> Option<String> {
        for (stage, counts) in now.counts.iter_mut().filter(|_| now.run == self.run) {
            let before = self.counts.get(stage).copied().unwrap_or_default();
            *counts = (counts.0.saturating_sub(before.0), counts.1.saturating_sub(before.1));
        }
        let share = |(read, rejected): (u64, u64)| rejected as f64 / read.max(rejected).max(1) as f64;
        let (before, since) = (share(self.total()), share(now.total()));
        (now.total().1 >= LEAST_REJECTS && since > 2.0 * before + REJECT_MARGIN).then(|| {
            format!("rejects {:.1}% of its records, and {:.1}% before", 100.0 * since, 100.0 * before)
        })
    }
}

fn failure_of(run: &Run) -> Option<&String> {
    run.used_regions().find_map(|(region, _)| match &run.lead(region)?.condition {
        Condition::Failing { cause, .. } => Some(cause),
        _ => None,
    })
}

impl State {
    /// Gives the latest version to the sites of the present wave, or to all after the last.
    pub(super) fn admit_wave(&mut self, plan: &str) {
        let sites = self.sites();
        let Some((fleet, rollout)) = self.fleets.get(plan).and_then(|it| Some((it, it.rollout.as_ref()?)))
        else {
            return;
        };
        let (version, wave) = (fleet.version(), rollout.pace.waves.get(rollout.wave));
        let run_at = |site: &str| self.runs.get(&share_name(plan, site));
        let mut chosen = Vec::from_iter(fleet.shares.iter());
        match wave {
            None => {}
            Some(Wave::Label(label)) => {
                chosen.retain(|(site, _)| sites.get(*site).is_some_and(|site| site.labels.contains(label)))
            }
            Some(Wave::Percent(percent)) => {
                // Those that can show how the version does go first.
                chosen.sort_by_cached_key(|(site, share)| {
                    let runs = run_at(site).is_some_and(|run| run.state == api::PlanState::Running);
                    (share.target != version, !self.is_in_reach(site), !runs)
                });
                chosen.truncate((chosen.len() * usize::from(*percent)).div_ceil(100));
            }
        }
        chosen.retain(|(_, share)| share.target != version);
        let (kind, message) = match wave {
            Some(wave) => {
                ("rollout-advanced", format!("goes to wave `{wave}`, with {} more sites", chosen.len()))
            }
            None => ("rollout-done", "goes to all sites".to_owned()),
        };
        let baseline = |site: &str| wave.map(|_| Baseline::of(run_at(site)));
        let (chosen, is_last) = (
            Vec::from_iter(chosen.into_iter().map(|(site, _)| (site.clone(), baseline(site)))),
            wave.is_none(),
        );
        for (site, baseline) in chosen {
            self.fleets.change_share(plan, &site, |it| (it.target, it.baseline) = (version, baseline));
        }
        if let Some(fleet) = self.fleets.all.get_mut(plan).filter(|_| is_last) {
            fleet.rollout = None;
        }
        self.fleets.save(plan);
        let message = format!("version {version} of plan `{plan}` {message}");
        self.events.record(kind, About::plan(plan), &message, json!({ "version": version }));
    }

    pub(super) fn review_rollout(&mut self, plan: &str, now: Instant) {
        let Some(fleet) = self.fleets.get(plan) else { return };
        let Some(rollout) = fleet.rollout.as_ref().filter(|it| it.halted.is_none()) else { return };
        let version = fleet.version();
        let complaint_of = |(site, share): (&String, &Share)| {
            let baseline = share.baseline.as_ref()?;
            let setback =
                share.setback.as_ref().filter(|it| it.wish.version == version && !baseline.was_failing);
            let refusal = setback.map(|setback| format!("cannot take it: {}", setback.cause));
            let complaint =
                refusal.or_else(|| baseline.complaint(self.runs.get(&share_name(plan, site))?))?;
            Some(format!("site `{site}` {complaint}"))
        };
        let of_core =
            || Some(format!("the core {}", rollout.core.as_ref()?.complaint(self.runs.get(plan)?)?));
        if let Some(complaint) = fleet.shares.iter().find_map(complaint_of).or_else(of_core) {
            return self.halt_rollout(plan, complaint);
        }
        let admitted = || fleet.shares.iter().filter(|(_, share)| share.target == version);
        let has_it = |share: &Share| share.version() == Some(version);
        let is_complete = admitted().any(|(site, share)| has_it(share) && self.is_in_reach(site))
            && admitted().all(|(site, it)| has_it(it) || it.setback.is_some() || !self.is_in_reach(site))
            && !fleet.is_paused;
        let Some(rollout) = self.fleets.all.get_mut(plan).and_then(|fleet| fleet.rollout.as_mut()) else {
            return;
        };
        rollout.complete_since = is_complete.then(|| rollout.complete_since.unwrap_or(now));
        if rollout.complete_since.take_if(|since| now >= *since + rollout.pace.watch).is_some() {
            rollout.wave += 1;
            self.admit_wave(plan);
        }
    }

    /// A site that has not begun to change keeps the version that it has.
    fn halt_rollout(&mut self, plan: &str, complaint: String) {
        let Some(fleet) = self.fleets.all.get_mut(plan) else { return };
        let (version, from) = (fleet.version(), fleet.version_for_newcomers());
        let message = format!("the rollout of version {version} of plan `{plan}` is halted: {complaint}");
        fleet.rollout.iter_mut().for_each(|rollout| rollout.halted = Some(complaint.clone()));
        for site in Vec::from_iter(fleet.shares.keys().cloned()) {
            if !self.fleets.busy.contains(&share_name(plan, &site)) {
                self.fleets.change_share(plan, &site, |share| {
                    if share.target == version && share.version() != Some(version) {
                        share.target = from;
                    }
                    share.setback.take_if(|setback| setback.wish.version != share.target);
                });
            }
        }
        self.fleets.save(plan);
        self.events.record("rollout-halted", About::plan(plan), &message, json!({ "version": version }));
    }

    /// Goes on to the next wave. What the sites so far do is no longer held against it.
    pub(crate) fn continue_rollout(&mut self, plan: &str) -> Result<(), Refusal> {
        if self.fleets.get(plan).is_none() {
            self.plan(plan)?;
        }
        let none = || Refusal::conflict(format!("the plan `{plan}` is not being rolled out"));
        let fleet = self.fleets.all.get_mut(plan).ok_or_else(none)?;
        let rollout = fleet.rollout.as_mut().ok_or_else(none)?;
        (rollout.halted, rollout.core, rollout.complete_since) = (None, None, None);
        rollout.wave += 1;
        for site in Vec::from_iter(fleet.shares.keys().cloned()) {
            self.fleets.change_share(plan, &site, |share| share.baseline = None);
        }
        self.admit_wave(plan);
        self.fleets.wake.notify_one();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_rise_only_beyond_what_the_site_had_before() {
        let counted = |stages: &[(u32, (u64, u64))]| Baseline {
            counts: stages.iter().copied().collect(),
            ..Baseline::default()
        };
        let before = counted(&[(0, (1000, 50))]);
        let rises = |stages| before.rising_rejects(counted(stages)).is_some();
        assert!(!rises(&[(0, (2000, 150))]));
        assert!(!rises(&[(0, (1009, 59))]));
        assert!(rises(&[(0, (2000, 100)), (1, (0, 70))]));
    }

    #[test]
    fn waves_are_labels_and_shares() {
        let waves = |text| Pace::parse(Some(text), None).ok().flatten().map(|pace| pace.waves.len());
        assert_eq!(["canary, 25%", "0%", "101%", "a,,b", "x%"].map(waves), [Some(2), None, None, None, None]);
    }
}
