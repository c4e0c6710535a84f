//! The fields of as many stages as can be known, in a plan that may be wrong in several places.

use std::collections::{BTreeMap, BTreeSet};

use garua_plan::{Plan, PlanError, Port, Role, StagePlan};
use garua_record::Schema;

use super::schemas::define_all;
use crate::site_field::rejected_schema;
use crate::{Facts, Registry, SourceSetup};

/// Each has the plan checked once more. From the last on, no stage is looked at.
const MAX_PROBLEMS: usize = 16;

pub struct Surveyed {
    pub name: String,
    /// The fields that its keys can name: those of its inputs, or a source's own.
    pub takes: Schema,
    /// `None` for a sink, and for a stage that has a problem.
    pub emits: Option<Schema>,
    pub problem: Option<PlanError>,
}

/// Leaves out the stages after one that has a problem. `facts` is as for [`check`](super::check).
pub fn survey(plan: &Plan, registry: &Registry, facts: &[Facts]) -> Vec<Surveyed> {
    let facts: BTreeMap<&str, &Facts> = plan.stages.iter().map(|it| it.name.as_str()).zip(facts).collect();
    let facts_of = |stage: &StagePlan| facts.get(&*stage.name).copied().cloned().unwrap_or_default();
    let (mut sound, mut problems) = (plan.clone(), BTreeMap::new());
    let defined = loop {
        let problem = match define_all(&sound, registry, &Vec::from_iter(sound.stages.iter().map(facts_of))) {
            Ok((stages, _)) => break stages,
            Err(problem) => problem,
        };
        let Some(at) = problem.stage.as_deref().and_then(|name| sound.position(name)) else {
            return Vec::new();
        };
        let name = sound.stages.remove(at).name;
        if problems.len() + 1 >= MAX_PROBLEMS {
            sound.stages.truncate(at);
        }
        let mut gone = BTreeSet::from([name.clone()]);
        sound.stages.retain(|stage| {
            let is_cut_off = stage.inputs.iter().any(|input| gone.contains(&input.stage));
            gone.extend(is_cut_off.then(|| stage.name.clone()));
            !is_cut_off
        });
        problems.insert(name, problem);
    };
    let output = |name: &str| defined[sound.position(name)?].output().cloned();
    let surveyed = plan.stages.iter().filter_map(|stage| {
        let (problem, emits) = (problems.remove(&stage.name), output(&stage.name));
        if problem.is_none() {
            sound.position(&stage.name)?;
        }
        let takes = match stage.role {
            Role::Source => (emits.clone())
                .or_else(|| SourceSetup::declared_schema(&stage.settings).ok()?)
                .or_else(|| facts_of(stage).sampled)
                .unwrap_or_default(),
            _ => union(stage.inputs.iter().filter_map(|input| match input.port {
                Port::Main => output(&input.stage),
                Port::Rejected => {
                    Some(rejected_schema(plan.stages[plan.position(&input.stage)?].each.is_some()))
                }
            })),
        };
        Some(Surveyed { name: stage.name.clone(), takes, emits, problem })
    });
    surveyed.collect()
}

fn union(schemas: impl Iterator<Item = Schema>) -> Schema {
    let (mut names, mut fields) = (BTreeSet::new(), Vec::new());
    for schema in schemas {
        fields.extend(schema.fields().iter().filter(|field| names.insert(field.name.clone())).cloned());
    }
    Schema::new(fields)
}
