//! What a change does, in words.

use garua_plan::{Plan, Role, StagePlan};
use garua_record::time::format_duration;
use garua_record::{Schema, hide_passwords};
use garua_stage::{Behaviour, Stage};

use super::carry::{Base, Fates};
use crate::api::{Difference, StageChange, StageDifference};
use crate::plans::arrangement::Arrangement;

/// A longer value is cut.
const MAX_VALUE_CHARS: usize = 200;

const TIME_GOES_ON: &str =
    "event time never goes back, so records behind a later stage's watermark are late there";

pub(crate) fn of_new_run(arranged: &Arrangement) -> Difference {
    let stages = arranged.plan.stages.iter().map(|stage| entry(stage, StageChange::Added)).collect();
    let version = arranged.definition.blueprint.version;
    Difference { version, starts_anew: true, stages, ..Difference::default() }
}

pub(super) fn between(base: &Base, next: &Arrangement, fates: &Fates) -> Difference {
    let of_stage = |new: &StagePlan| {
        let (Some(old), Some(before)) = (base.planned(&new.name), base.stage(&new.name)) else {
            let has_times = new.role == Role::Source && new.settings.has("time");
            let details = Vec::from_iter(has_times.then(|| TIME_GOES_ON.to_owned()));
            return Some(StageDifference { details, ..entry(new, StageChange::Added) });
        };
        let after = &next.graph.stages[next.graph.position(&new.name)?];
        let mut details = of_settings(&keys_of(old), &keys_of(new));
        details.extend(of_fields(fields_of(before), fields_of(after)));
        if new.role == Role::Source && details.iter().any(|detail| detail.starts_with("time: ")) {
            details.push(TIME_GOES_ON.to_owned());
        }
        if before.instances != after.instances {
            details.push(format!("instances: {} -> {}", before.instances, after.instances));
        }
        match fates.get(&new.name)? {
            Ok(()) if details.is_empty() => None,
            Ok(()) => Some(StageDifference { details, ..entry(new, StageChange::Changed) }),
            Err(cause) => {
                let discards = what_it_keeps(old, before).map(|what| format!("{what}, because {cause}"));
                Some(StageDifference { details, discards, ..entry(new, StageChange::Replaced) })
            }
        }
    };
    let removed = base.plan.stages.iter().filter(|old| next.plan.position(&old.name).is_none());
    let removed = removed.filter_map(|old| of_removed(old, base, next));
    Difference {
        version: next.definition.blueprint.version,
        starts_anew: false,
        settings: of_settings(&top_keys_of(&base.plan), &top_keys_of(&next.plan)),
        stages: next.plan.stages.iter().filter_map(of_stage).chain(removed).collect(),
        warnings: Vec::new(),
    }
}

/// Whoever removes a source means to read no more of it, unless another takes its place.
fn of_removed(old: &StagePlan, base: &Base, next: &Arrangement) -> Option<StageDifference> {
    let (stage, stream) = (base.stage(&old.name)?, &base.facts(&old.name)?.stream);
    let reads_the_same = |(number, new): &(u32, &Stage)| {
        let facts = next.definition.facts_of(*number);
        match (&stage.behaviour, &new.behaviour, stream.as_ref().zip(facts.and_then(|it| it.stream.as_ref())))
        {
            (Behaviour::Source(..), Behaviour::Source(..), Some((old, new))) => old.name == new.name,
            (Behaviour::Source(old, _), Behaviour::Source(new, _), None) => old.origin == new.origin,
            _ => false,
        }
    };
    let mut added = (0..).zip(&next.graph.stages).skip(base.graph.stages.len());
    let discards = what_it_keeps(old, stage).and_then(|what| match added.find(reads_the_same) {
        Some((_, new)) => Some(format!("{what}, because `{}` does not go on from there", new.name)),
        None => stage.is_keyed().then(|| what.to_owned()),
    });
    let left = stream.as_ref().and_then(|used| {
        let subscription = used.subscription.as_ref()?;
        Some(format!("stream `{}` keeps records for `{subscription}` until that is unsubscribed", used.name))
    });
    Some(StageDifference { details: Vec::from_iter(left), discards, ..entry(old, StageChange::Removed) })
}

fn entry(stage: &StagePlan, change: StageChange) -> StageDifference {
    StageDifference { stage: stage.name.clone(), change, details: Vec::new(), discards: None }
}

fn what_it_keeps(planned: &StagePlan, stage: &Stage) -> Option<&'static str> {
    match planned.role {
        Role::Source if !stage.is_live() => Some("its position"),
        _ => (stage.is_keyed() && !stage.is_first_half()).then_some("its state"),
    }
}

fn keys_of(stage: &StagePlan) -> Vec<(&str, String)> {
    stage.settings.entries().map(|(key, value)| (key, value.words())).collect()
}

fn top_keys_of(plan: &Plan) -> Vec<(&str, String)> {
    let Plan {
        name: _,
        stages: _,
        part: _,
        guarantee,
        adapt,
        placement,
        checkpoint_every,
        sheds,
        wait_for_sites,
        limits,
    } = plan;
    let mut keys = vec![
        ("guarantee", guarantee.to_string()),
        ("adapt", adapt.to_string()),
        ("placement.policy", placement.policy.to_string()),
        ("placement.aim", placement.aim.to_string()),
        ("checkpoint_every", format_duration(*checkpoint_every)),
        ("limits", limits.to_string()),
        ("when_full", if *sheds { "drop" } else { "block" }.to_owned()),
    ];
    keys.extend(wait_for_sites.map(|wait| ("wait_for_sites", format_duration(wait))));
    keys
}

fn of_settings(old: &[(&str, String)], new: &[(&str, String)]) -> Vec<String> {
    let value = |keys: &[(&str, String)], key: &str| match keys
        .iter()
        .find(|(other, _)| *other == key)
        .map(|(_, value)| hide_passwords(value))
    {
        Some(value) if value.chars().count() > MAX_VALUE_CHARS => {
            format!("{}...", String::from_iter(value.chars().take(MAX_VALUE_CHARS)))
        }
        found => found.unwrap_or_else(|| "not set".to_owned()),
    };
    let dropped = old.iter().filter(|(key, _)| new.iter().all(|(other, _)| other != key));
    let changed = new.iter().filter(|entry| !old.contains(entry)).chain(dropped);
    changed.map(|(key, _)| format!("{key}: {} -> {}", value(old, key), value(new, key))).collect()
}

/// Those that it gives, or for a sink those that it writes.
fn fields_of(stage: &Stage) -> &Schema {
    stage.output().unwrap_or(&stage.input)
}

fn of_fields(old: &Schema, new: &Schema) -> Vec<String> {
    let kind = |schema: &Schema, name| schema.index_of(name).map(|at| schema.fields()[at].kind);
    let names = new.names().chain(old.names().filter(|name| new.index_of(name).is_none()));
    let describe = |name| match (kind(old, name), kind(new, name)) {
        (None, Some(kind)) => Some(format!("field `{name}` is added, as {kind}")),
        (Some(_), None) => Some(format!("field `{name}` is dropped")),
        (Some(old), Some(new)) if old != new => Some(format!("field `{name}`: {old} -> {new}")),
        _ => None,
    };
    names.filter_map(describe).collect()
}
