//! A plan with `each` as the API shows it: its core and its shares as one.

use std::collections::BTreeSet;

use garua_plan::{share_name, split_share_name};
use garua_record::time::format_rfc3339;

use super::{Fleet, Share};
use crate::api::{self, PlanState, ShareState};
use crate::run::Run;
use crate::state::State;
use crate::view;

/// Of the sites in trouble, a plan's reason names so many.
const MAX_NAMED: usize = 3;

impl State {
    /// `None` if there is no such plan with `each`.
    pub(crate) fn view_fleet(&self, name: &str, histograms: bool, now: i64) -> Option<api::Plan> {
        let fleet = self.fleets.get(name)?;
        let (sites, core) = (self.view_shares(name), self.runs.get(name));
        let parts = self
            .runs_of(name)
            .into_iter()
            .map(|it| view::plan(&self.runs[&it], &self.nodes, histograms, now));
        let mut parts = Vec::from_iter(parts);
        // Records flow from the shares to the core.
        parts.rotate_left(usize::from(core.is_some()));
        let (state, reason) = self.assess_fleet(name, fleet, &sites);
        let mut notes = Vec::new();
        if sites.is_empty() {
            let mut lacking = fleet.plan().labels();
            let all = Vec::from_iter(lacking.iter().cloned()).join("`, `");
            self.sites().values().for_each(|site| lacking.retain(|label| !site.labels.contains(label)));
            notes.push(match Vec::from_iter(lacking).join("` or `") {
                lacking if lacking.is_empty() => {
                    format!("of the labels `{all}`, no site has enough to run a share")
                }
                lacking => format!("no site has the label `{lacking}` yet"),
            });
        }
        let mut seen = BTreeSet::new();
        notes.extend(parts.iter().flat_map(|part| &part.notes).filter(|note| seen.insert(*note)).cloned());
        let latest = fleet.versions.last();
        Some(api::Plan {
            name: name.to_owned(),
            state,
            reason,
            run: fleet.id,
            version: fleet.version(),
            paused: fleet.is_paused,
            // Those of shares may take as long as a site stays away.
            operations: core.iter().flat_map(|run| run.operations()).collect(),
            guarantee: fleet.plan().plan.guarantee.to_string(),
            notes,
            applied_at: format_rfc3339(fleet.applied_at),
            changed_at: latest.map(|it| it.applied_at.clone()).unwrap_or_default(),
            applied_by: latest.and_then(|it| it.applied_by.clone()),
            started_at: parts.iter().filter_map(|part| part.started_at.clone()).min(),
            ended_at: None,
            instances: parts.iter_mut().flat_map(|part| std::mem::take(&mut part.instances)).collect(),
            regions: parts.into_iter().flat_map(|part| part.regions).collect(),
            sites,
            rollout: fleet.rollout.as_ref().map(|rollout| rollout.view()),
        })
    }

    fn assess_fleet(&self, name: &str, fleet: &Fleet, sites: &[api::Share]) -> (PlanState, Option<String>) {
        let core = self.runs.get(name).filter(|run| run.state != PlanState::Finished);
        let trouble = |share: &api::Share| match (share.state, &share.problem) {
            (ShareState::CutOff, _) => Some(format!("site `{}` is cut off", share.site)),
            // As in any plan, a peer that is away is waited for.
            (ShareState::Running | ShareState::Paused | ShareState::Leaving, _)
                if fleet.shares.get(&share.site).is_some_and(|it| it.setback.is_none()) =>
            {
                None
            }
            (_, problem) => problem.as_ref().map(|problem| format!("at site `{}`: {problem}", share.site)),
        };
        let mut troubles = Vec::from_iter(sites.iter().filter_map(trouble));
        if troubles.len() > MAX_NAMED {
            let more = troubles.drain(MAX_NAMED..).count();
            troubles.push(format!("and {more} more"));
        }
        let halted = fleet.rollout.as_ref().and_then(|rollout| rollout.view().halted);
        troubles.splice(..0, halted.map(|cause| format!("the rollout is halted: {cause}")));
        match core.map(|run| (run.state, run.reason.clone())) {
            Some(assessed @ (PlanState::Failed | PlanState::Starting, _)) => assessed,
            Some((PlanState::Degraded, reason)) => {
                (PlanState::Degraded, Some(Vec::from_iter(reason.into_iter().chain(troubles)).join("; ")))
            }
            _ if fleet.is_drained && self.has_read_everything(name) => (PlanState::Finished, None),
            _ if !troubles.is_empty() => (PlanState::Degraded, Some(troubles.join("; "))),
            _ if fleet.is_paused => (PlanState::Stopped, Some("it is paused".to_owned())),
            _ if !sites.is_empty() && sites.iter().all(|it| it.state == ShareState::Starting) => {
                (PlanState::Starting, None)
            }
            assessed => (PlanState::Running, assessed.and_then(|(_, reason)| reason)),
        }
    }

    /// A share's run counts its own texts, which no user knows of.
    pub(crate) fn version_of_share(&self, name: &str) -> Option<u32> {
        let (plan, site) = split_share_name(name);
        self.fleets.share(plan, site?)?.version()
    }

    /// By site.
    pub(crate) fn view_shares(&self, plan: &str) -> Vec<api::Share> {
        let shares = self.fleets.get(plan).into_iter().flat_map(|fleet| &fleet.shares);
        shares.map(|(site, share)| self.view_share(plan, site, share)).collect()
    }

    fn view_share(&self, plan: &str, site: &str, share: &Share) -> api::Share {
        let run = self.runs.get(&share_name(plan, site));
        let is_handed_over = share.outboxes.is_empty();
        let state = match run.map(|run| run.state) {
            Some(PlanState::Finished) if is_handed_over => ShareState::Finished,
            _ if self.nodes.at(site).all(|(_, node)| node.is_troubled()) => ShareState::CutOff,
            _ if share.is_leaving => ShareState::Leaving,
            None if share.setback.is_some() => ShareState::Failed,
            None | Some(PlanState::Starting) => ShareState::Starting,
            Some(PlanState::Running | PlanState::Finished) => ShareState::Running,
            Some(PlanState::Degraded) => ShareState::Degraded,
            Some(PlanState::Stopped) => ShareState::Paused,
            Some(PlanState::Failed) => ShareState::Failed,
        };
        let is_unwell = matches!(state, ShareState::Degraded | ShareState::Failed);
        let problem = share.setback.as_ref().map(|setback| setback.cause.clone());
        let backlog = |outbox: &super::Outbox| {
            self.nodes
                .get(outbox.node.as_ref()?)?
                .heard
                .as_ref()?
                .exchange
                .backlogs
                .get(&outbox.number)
                .copied()
        };
        api::Share {
            plan: plan.to_owned(),
            site: site.to_owned(),
            state,
            problem: (problem.or_else(|| run.filter(|_| is_unwell)?.reason.clone())).or_else(|| {
                run.filter(|_| !matches!(state, ShareState::CutOff | ShareState::Starting))?.hindrance()
            }),
            version: share.version(),
            target_version: share.target,
            garua_version: self.garua_version_at(site),
            backlog_records: share.outboxes.iter().filter_map(backlog).fold(0, u64::saturating_add),
        }
    }
}

impl Run {
    /// What keeps a stage from its work, though it has not failed.
    pub(crate) fn hindrance(&self) -> Option<String> {
        self.instances.iter().filter(|_| !self.has_ended()).find_map(|it| {
            let hindrance = it.status.hindrance()?;
            Some(format!("`{}`: {hindrance}", self.outline().stage(it.id.stage).name))
        })
    }
}
