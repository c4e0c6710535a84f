//! Keeping a core off the sites of its shares, so that it never waits for one that is cut off.

use std::collections::{BTreeMap, BTreeSet};

use garua_plan::{INBOX_TYPE, Part, Plan, PlanError, Site};
use garua_record::Schema;

use crate::nodes::Node;
use crate::plans::prepare::Findings;
use crate::state::State;

impl State {
    /// Those with any of the labels, unless no other site has a node that listens.
    fn sites_to_spare(&self, labels: &BTreeSet<String>, sites: &BTreeMap<String, Site>) -> BTreeSet<String> {
        let labelled = sites.values().filter(|site| !site.labels.is_disjoint(labels));
        let spared = BTreeSet::from_iter(labelled.map(|site| site.name.clone()));
        let is_other = |node: &Node| !node.dial_only() && !spared.contains(&node.info.site);
        if self.nodes.values().any(is_other) { spared } else { BTreeSet::new() }
    }

    pub(crate) fn spared_by(&self, plan: &Plan) -> BTreeSet<String> {
        match &plan.part {
            Some(Part::Core(labels)) => self.sites_to_spare(labels, &self.sites()),
            _ => BTreeSet::new(),
        }
    }

    /// Leaves a core's stages the better of the nodes that they can run on, and tells an inbox what it is to be told.
    pub(crate) fn place_core(&self, plan: &Plan, findings: &mut [Result<Findings, PlanError>]) {
        let spared = self.spared_by(plan);
        for (stage, found) in plan.stages.iter().zip(findings) {
            let (Ok(found), is_inbox) = (found, stage.type_name == INBOX_TYPE) else { continue };
            let mut prefer = |is_better: &dyn Fn(&Node) -> bool| {
                let passes = |name: &str| self.nodes.get(name).is_some_and(is_better);
                if stage.start_on.is_none() && found.keys().any(|name| passes(name)) {
                    found.retain(|name, _| passes(name));
                }
            };
            prefer(&|node| !is_inbox || !node.dial_only());
            prefer(&|node| !spared.contains(&node.info.site));
            if is_inbox && stage.settings.has("sampled") {
                found.values_mut().for_each(|facts| facts.sampled = Some(Schema::default()));
            }
        }
    }

    pub(super) fn keep_core_off_sites(&mut self, plan: &str, sites: &BTreeMap<String, Site>) {
        let labels = self.fleets.get(plan).map(|fleet| fleet.plan().labels()).unwrap_or_default();
        let spared = self.sites_to_spare(&labels, sites);
        if let Some(it) =
            self.plan_mut(plan).ok().filter(|it| !it.run.has_ended() && it.run.spared_sites != spared)
        {
            it.run.spared_sites = spared;
            it.run.follow_nodes(it.nodes);
            it.save();
            it.run.live.wake.notify_one();
        }
    }
}
