//! Which stages go on in a changed plan, with their state and their instances. The others are replaced.

use std::collections::BTreeMap;
use std::sync::Arc;

use garua_plan::{Plan, PlanError, Role, StagePlan, WhenFull};
use garua_stage::{Behaviour, Facts, Graph, Registry, Stage};
use garua_transport::PeerName;

use crate::nodes::{Node, Nodes};
use crate::plans::arrangement::{Arrangement, Kept};
use crate::plans::prepare::Findings;
use crate::run::Run;
use crate::run::definition::Definition;
use crate::run::{crew, inspection};

/// The current edition.
pub(super) struct Base {
    pub(super) definition: Arc<Definition>,
    pub(super) plan: Plan,
    pub(super) graph: Arc<Graph>,
    /// By the stages' names, in the order of their instances.
    pub(super) hosts: BTreeMap<String, Vec<PeerName>>,
}

/// By name, for each stage that both editions have: why it is replaced, if it is.
pub(super) type Fates = BTreeMap<String, Result<(), String>>;

impl Base {
    pub(super) fn planned(&self, name: &str) -> Option<&StagePlan> {
        Some(&self.plan.stages[self.plan.position(name)?])
    }

    pub(super) fn stage(&self, name: &str) -> Option<&Stage> {
        Some(&self.graph.stages[self.graph.position(name)?])
    }

    pub(super) fn facts(&self, name: &str) -> Option<&Facts> {
        self.definition.blueprint.facts.get(self.plan.position(name)?)
    }

    /// As far as the texts tell. Operators are judged by [`Self::judge_state`] too.
    pub(super) fn fates(&self, plan: &Plan, registry: &Registry, nodes: &Nodes) -> Fates {
        let fate = |new: &StagePlan| {
            let (old, stage) = (self.planned(&new.name)?, self.stage(&new.name)?);
            let admits =
                |host: &PeerName| nodes.get(host).is_none_or(|it| it.satisfies(host, new.place.as_ref()));
            let has_to_leave = !self.hosts.get(&new.name)?.iter().all(admits);
            let spools = |stage: &StagePlan| stage.when_full == Some(WhenFull::Spool);
            let origins = [old, new].map(|stage| registry.origin_of(stage));
            let cause = match (new.role, stage.tied()) {
                _ if (old.role, &old.type_name) != (new.role, &new.type_name) => {
                    format!("it was a `{}` {}", old.type_name, old.role)
                }
                (_, Some(reason)) if has_to_leave => {
                    format!("it cannot move to its new `place`, because {reason}")
                }
                (Role::Source, _) if origins[1].is_some() && origins[0] != origins[1] => {
                    format!("it read {}", origins[0].as_deref().unwrap_or_default())
                }
                (Role::Source, _) if new.parallelism.map_or(1, |it| it.min) != stage.instances => {
                    "each of its instances has a position of its own, and their number changes".to_owned()
                }
                (Role::Sink, _) if spools(old) != spools(new) => {
                    "a sink that spools has a region of its own".to_owned()
                }
                (Role::Sink, _) if has_to_leave && old.own_settings() != new.own_settings() => {
                    "it writes to another place, from another node".to_owned()
                }
                _ => return Some((new.name.clone(), Ok(()))),
            };
            Some((new.name.clone(), Err(cause)))
        };
        plan.stages.iter().filter_map(fate).collect()
    }

    pub(super) fn judge_state(&self, fates: &mut Fates, fresh: &Graph) {
        for stage in &fresh.stages {
            let earlier = self.stage(&stage.name).and_then(Stage::operator);
            if let (Some(fate @ Ok(())), Some(new), Some(old)) =
                (fates.get_mut(&stage.name), stage.operator(), earlier)
            {
                *fate = new.can_inherit(old);
            }
        }
    }

    /// The stages of `plan` that go on. One that was scaled keeps its instances, as far as its `parallelism` allows.
    pub(super) fn kept(&self, fates: &Fates, plan: &Plan, fresh: &Graph) -> BTreeMap<String, Kept> {
        let kept = |(new, stage): (&StagePlan, &Stage)| {
            fates.get(&new.name)?.as_ref().ok()?;
            let hosts = self.hosts.get(&new.name)?.clone();
            let instances = match new.parallelism {
                _ if stage.single().is_some() => None,
                same if same == self.planned(&new.name)?.parallelism => Some(hosts.len() as u32),
                range => range.map(|range| (hosts.len() as u32).clamp(range.min, range.max)),
            };
            Some((new.name.clone(), Kept { instances, hosts }))
        };
        plan.stages.iter().zip(&fresh.stages).filter_map(kept).collect()
    }

    /// Where a stage that goes on can run, if no node has to be asked about that again.
    pub(super) fn known_findings(&self, new: &StagePlan, run: &Run, nodes: &Nodes) -> Option<Findings> {
        let (old, facts) = (self.planned(&new.name)?, self.facts(&new.name)?);
        if (&old.place, old.needs.gpu) != (&new.place, new.needs.gpu)
            || new.role == Role::Sink && old.own_settings() != new.own_settings()
        {
            return None;
        }
        let number = self.graph.position(&new.name)? as u32;
        let outline = run.outline().find_number(number)?;
        let fits = |(name, node): &(&PeerName, &Node)| {
            outline.tied.is_none()
                && node.is_up()
                && node.satisfies(name, new.place.as_ref())
                && node.lack_of_room(0).is_none()
                && crew::is_at_home(run, outline.region, node)
                && inspection::fit(run, number, name).is_ok()
        };
        let names = nodes.iter().filter(fits).map(|(name, _)| name).chain(self.hosts.get(&new.name)?);
        let folder = |name: &PeerName| inspection::folder(run, number, name).unwrap_or(facts.folder);
        Some(names.map(|name| (name.clone(), Facts { folder: folder(name), ..facts.clone() })).collect())
    }

    /// For a moment both editions are open, so no new stage can have the file or port of an old one.
    pub(super) fn refuse_clashes(&self, next: &Arrangement) -> Result<(), PlanError> {
        for (id, node) in &next.placement {
            let new = &next.graph.stages[id.stage as usize];
            let settings = &next.plan.stages[next.definition.outline.stage(id.stage).position].settings;
            let written =
                next.definition.facts_of(id.stage).filter(|_| new.commits()).map_or(&[][..], |it| &it.files);
            for (number, old) in self.graph.stages.iter().enumerate().filter(|(_, old)| old.instances > 0) {
                if !self.hosts.get(&old.name).is_some_and(|hosts| hosts.contains(node)) {
                    continue;
                }
                let used = self.definition.facts_of(number as u32).map_or(&[][..], |facts| &facts.files);
                let file = written.iter().find(|file| used.contains(file));
                if number != id.stage as usize
                    && (file.is_some() || old.tied().is_some() && new.keeps_endpoint_of(old))
                {
                    let what = file.map_or("its address or stream", String::as_str);
                    let cause = format!("`{}` has {what} until the change is made", old.name);
                    return Err(settings
                        .error(cause)
                        .with_fix("remove the old stage in one change, and add this in the next"));
                }
                if let (Some(file), Behaviour::Sink(old), Behaviour::Sink(new)) =
                    (file, &old.behaviour, &new.behaviour)
                    && old.header != new.header
                {
                    let cause = format!("{file} would get another format, or another header");
                    return Err(settings.error_at("path", cause).with_fix("write to another file"));
                }
            }
        }
        Ok(())
    }
}
