//! Sites: the labels and variables that their nodes and the API give them, and how each is doing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use garua_node::protocol::NodeInfo;
use garua_plan::{Site, share_name, split_share_name, validate_name};
use garua_record::suggest::{fix_for, quote};
use garua_record::time::{format_rfc3339, now};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{self, NodeStatus, ShareState, SiteChange};
use crate::events::About;
use crate::nodes::{MAX_NODES, Node};
use crate::refusal::Refusal;
use crate::state::State;
use crate::store::Shelf;

/// As for a node's flags.
const MAX_TAGS: usize = 256;
const MAX_TAG_BYTES: usize = 1024;

/// The events that count as a site's errors.
const ERRORS: [&str; 7] = [
    "node-down",
    "files-damaged",
    "guarantee-broken",
    "plan-failed",
    "plan-refused",
    "region-restarted",
    "share-refused",
];

/// What the API has set. It beats the flags of the site's nodes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SiteRecord {
    labels: BTreeMap<String, bool>,
    variables: BTreeMap<String, String>,
}

impl State {
    /// Those that have a node, by name.
    pub(crate) fn sites(&self) -> BTreeMap<String, Site> {
        let mut sites: BTreeMap<String, Site> = BTreeMap::new();
        // Where nodes differ in a variable, the first by name decides.
        for info in self.nodes.values().rev().map(|node| &node.info) {
            let site = sites.entry(info.site.clone()).or_insert_with(|| bare(&info.site));
            site.labels.extend(info.labels.iter().cloned());
            site.variables.extend(info.variables.clone());
        }
        for (name, record) in &self.site_records {
            sites.get_mut(name).into_iter().for_each(|site| record.impose_on(site));
        }
        sites
    }

    pub(crate) fn is_in_reach(&self, site: &str) -> bool {
        self.nodes.at(site).any(|(_, node)| node.is_up())
    }

    /// Those of its nodes, if they differ.
    pub(crate) fn garua_version_at(&self, site: &str) -> String {
        let versions = BTreeSet::from_iter(self.nodes.at(site).map(|(_, node)| node.info.version.as_str()));
        Vec::from_iter(versions).join(", ")
    }

    /// The site need not have a node yet.
    pub(crate) fn change_site(&mut self, name: &str, change: SiteChange) -> Result<(), Refusal> {
        let before = self.site_records.get(name).cloned().unwrap_or_default();
        if self.nodes.at(name).next().is_none() {
            validate_name(name).map_err(Refusal::invalid)?;
        }
        let mut record = before.clone();
        let changed = BTreeSet::from_iter(change.labels.keys().chain(change.variables.keys()).cloned());
        set(&mut record.labels, change.labels)?;
        set(&mut record.variables, change.variables)?;
        if let Some((key, _)) = record.variables.iter().find(|(_, value)| value.len() > MAX_TAG_BYTES) {
            return Err(Refusal::invalid(format!(
                "the variable {} is longer than {MAX_TAG_BYTES} bytes",
                quote(key)
            )));
        }
        if record == before {
            return Ok(());
        } else if record == SiteRecord::default() {
            self.site_records.remove(name);
            self.store.remove(Shelf::Sites, name);
        } else if self.site_records.len() >= MAX_NODES && !self.site_records.contains_key(name) {
            return Err(Refusal::conflict(format!(
                "the cluster has its limit of {MAX_NODES} sites with settings"
            )));
        } else {
            self.store.put(Shelf::Sites, name, &record);
            self.site_records.insert(name.to_owned(), record);
        }
        let message = format!("site `{name}` has changed in `{}`", Vec::from_iter(changed).join("`, `"));
        self.events.record("site-changed", About::default(), &message, json!({ "site": name }));
        self.fleets.wake.notify_one();
        if self.label_nodes() {
            for run in self.runs.values_mut().filter(|run| !run.has_ended()) {
                if run.follow_nodes(&self.nodes) {
                    self.store.put(Shelf::Runs, run.name(), run);
                }
                run.live.wake.notify_one();
            }
        }
        Ok(())
    }

    /// Says whether any has other labels now.
    pub(crate) fn label_nodes(&mut self) -> bool {
        let mut has_changed = false;
        for (_, node) in self.nodes.iter_mut() {
            let labels = labels_of(&node.info, &self.site_records);
            has_changed |= std::mem::replace(&mut node.labels, labels) != node.labels;
        }
        has_changed
    }

    pub(crate) fn view_site(&self, name: &str, at: Instant) -> Result<api::Site, Refusal> {
        let all = self.view_sites(at);
        all.iter().find(|site| site.name == name).cloned().ok_or_else(|| {
            let fix = fix_for(name, all.iter().map(|site| site.name.as_str()));
            Refusal::not_found(format!("there is no site {}; {fix}", quote(name)))
        })
    }

    /// By name, with those that only have settings.
    pub(crate) fn view_sites(&self, at: Instant) -> Vec<api::Site> {
        let mut sites = self.sites();
        for (name, record) in &self.site_records {
            record.impose_on(sites.entry(name.clone()).or_insert_with(|| bare(name)));
        }
        let mut shares: BTreeMap<String, Vec<api::Share>> = BTreeMap::new();
        for share in self.fleets.names().flat_map(|plan| self.view_shares(plan)) {
            shares.entry(share.site.clone()).or_default().push(share);
        }
        let (mut errors, journalled) = (self.last_errors(), self.journalled());
        let view = |Site { name, labels, variables }| {
            let (nodes, shares) = (self.nodes.at(&name), shares.remove(&name).unwrap_or_default());
            let heard = nodes.clone().filter_map(|(_, node)| Some((node, node.heard.as_ref()?)));
            let silence = |node: &Node| at.saturating_duration_since(node.silent_since);
            let recalled =
                nodes.clone().filter_map(|(name, _)| self.records.get(&**name)?.last_heard_at).max();
            let recalled = recalled.map(|at| Duration::from_micros((now() - at).max(0).unsigned_abs()));
            let age = heard.clone().map(|(node, _)| silence(node)).min().or(recalled);
            let last_contact_at = age.map(|age| format_rfc3339(now() - age.as_micros() as i64));
            // A peer that does not answer, or a full disk, is no event.
            let hindered =
                shares.iter().filter(|share| share.state != ShareState::CutOff).find_map(|share| {
                    let hindrance = self.runs.get(&share_name(&share.plan, &name))?.hindrance()?;
                    let message = format!("in plan `{}`, {hindrance}", share.plan);
                    Some(api::SiteError { time: last_contact_at.clone()?, message })
                });
            let full_in =
                heard.clone().filter_map(|(node, it)| it.filling.full_in(node.is_troubled(), silence(node)));
            let statuses = [NodeStatus::Up, NodeStatus::Suspect, NodeStatus::Down];
            let backlogs = shares.iter().map(|share| share.backlog_records);
            api::Site {
                status: statuses.into_iter().find(|status| nodes.clone().any(|(_, it)| it.status == *status)),
                nodes: nodes.clone().map(|(name, _)| name.to_string()).collect(),
                labels: labels.into_iter().collect(),
                variables,
                garua_version: self.garua_version_at(&name),
                last_contact_at,
                last_contact_age_s: age.map(|age| age.as_millis() as f64 / 1e3),
                last_error: hindered.or(errors.remove(&name)),
                backlog_records: backlogs.chain(journalled.get(&*name).copied()).fold(0, u64::saturating_add),
                disk_room_bytes: heard.clone().filter_map(|(_, heard)| heard.disk.room_bytes).min(),
                disk_full_in_s: full_in.min().map(|time: Duration| time.as_secs()),
                shares,
                name: name.clone(),
            }
        };
        sites.into_values().map(view).collect()
    }

    /// By site.
    fn last_errors(&self) -> BTreeMap<String, api::SiteError> {
        let errors =
            self.events.after(0).filter(|event| ERRORS.contains(&&*event.kind)).filter_map(|event| {
                let of_node = event.node.as_deref().and_then(|name| Some(&*self.nodes.get(name)?.info.site));
                let site =
                    event.plan.as_deref().and_then(|name| split_share_name(name).1).or(of_node)?.to_owned();
                Some((
                    site,
                    api::SiteError { time: event.time.to_string(), message: event.message.to_string() },
                ))
            });
        errors.collect()
    }

    /// By site: the records in journals that wait for a receiver.
    fn journalled(&self) -> BTreeMap<&str, u64> {
        let mut sums = BTreeMap::new();
        for instance in self.live_runs().flat_map(|run| &run.instances) {
            if let Some(node) = self.nodes.get(&instance.location.node) {
                let sum: &mut u64 = sums.entry(&*node.info.site).or_default();
                *sum = sum.saturating_add(instance.status.journalled);
            }
        }
        sums
    }
}

impl SiteRecord {
    fn impose_on(&self, site: &mut Site) {
        site.labels.extend(self.labels.keys().cloned());
        site.labels.retain(|label| self.labels.get(label) != Some(&false));
        site.variables.extend(self.variables.clone());
    }
}

pub(crate) fn labels_of(node: &NodeInfo, records: &BTreeMap<String, SiteRecord>) -> Vec<String> {
    let Some(SiteRecord { labels: set, .. }) = records.get(&node.site) else { return node.labels.clone() };
    let given = set.iter().filter(|(_, is_given)| **is_given).map(|(label, _)| label);
    node.labels.iter().filter(|label| !set.contains_key(*label)).chain(given).cloned().collect()
}

fn bare(name: &str) -> Site {
    Site { name: name.to_owned(), ..Site::default() }
}

fn set<T>(kept: &mut BTreeMap<String, T>, changes: BTreeMap<String, Option<T>>) -> Result<(), Refusal> {
    for (key, value) in changes {
        if !(1..=MAX_TAG_BYTES).contains(&key.len()) {
            return Err(Refusal::invalid(format!(
                "the name of a label or variable has 1 to {MAX_TAG_BYTES} bytes"
            )));
        }
        match value {
            Some(value) => kept.insert(key, value),
            None => kept.remove(&key),
        };
    }
    match kept.len() <= MAX_TAGS {
        true => Ok(()),
        false => {
            Err(Refusal::invalid(format!("a site takes at most {MAX_TAGS} labels, and as many variables")))
        }
    }
}
