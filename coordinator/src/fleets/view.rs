//! A plan with `each` as the API shows it: its core and its shares as one.

use std::collections::BTreeSet;

use garua_plan::share_name;
use garua_record::time::format_rfc3339;

use super::{Fleet, Share};
use crate::api::{self, PlanState, ShareState};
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
            let labels = Vec::from_iter(fleet.plan().labels()).join("` or `");
            notes.push(format!("no site has the label `{labels}` yet"));
        }
        let mut seen = BTreeSet::new();
        notes.extend(parts.iter().flat_map(|part| &part.notes).filter(|note| seen.insert(*note)).cloned());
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
            _ if self.nodes_at(site).all(|(_, node)| node.is_troubled()) => ShareState::CutOff,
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
            problem: problem.or_else(|| run.filter(|_| is_unwell)?.reason.clone()),
            version: share.version(),
            target_version: share.target,
            garua_version: self.garua_version_at(site),
            backlog_records: share.outboxes.iter().filter_map(backlog).fold(0, u64::saturating_add),
        }
    }
}
