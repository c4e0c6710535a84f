//! Why each of a plan's instances is where it is, from its history and from what its leaders last found.

use std::collections::{BTreeMap, BTreeSet};

use garua_node::protocol::{Command, Reasoning, Reply};
use garua_placement::Cost;
use garua_plan::Policy;
use garua_record::time::format_rfc3339;
use garua_stage::written_name;
use garua_transport::PeerName;
use serde_json::Value;

use crate::api::{Action, Alternative, Event, Explanation, Whereabouts};
use crate::cluster::{Cluster, REPORT_TIMEOUT};
use crate::refusal::Refusal;
use crate::run::{Instance, Run};
use crate::view::figure;

const MAX_ACTIONS: usize = 50;

impl Cluster {
    pub(crate) async fn explain(&self, name: &str, stage: Option<&str>) -> Result<Explanation, Refusal> {
        let (id, leaders) = {
            let state = self.state();
            stage.map_or(Ok(()), |stage| state.refuse_without_site(name, stage))?;
            let run = state.plan(name)?;
            (run.id, BTreeSet::from_iter(run.leaders().into_iter().map(|(_, leader)| leader)))
        };
        // A node has reasonings only for the regions that it leads.
        let mut reasonings = BTreeMap::new();
        for (_, answer) in self.ask_all(leaders, &Command::Explain(id), 2 * REPORT_TIMEOUT).await {
            if let Ok(Reply::Reasonings(found)) = answer {
                reasonings.extend(found);
            }
        }
        let state = self.state();
        let run = state.plan(name)?;
        let outline = &run.definition.outline;
        stage.map(|stage| outline.find(stage)).transpose()?;
        let shown = outline
            .instances()
            .filter(|id| stage.is_none_or(|stage| is_part_of(&outline.stage(id.stage).name, stage)));
        let mut instances = Vec::from_iter(shown.filter_map(|id| run.instance(id)));
        instances.sort_by_key(|instance| outline.stage(instance.id.stage).position);
        let explain = |it: &Instance| whereabouts(run, it, reasonings.get(&outline.region_of(it.id)));
        let of_plan = state.events.after(0).rev().filter(|it| it.plan.as_deref() == Some(name));
        let of_run = of_plan.take_while(|it| &*it.kind != "plan-applied");
        let mut events = Vec::from_iter(of_run.filter(|it| it.kind.starts_with("adapt-")).map(Event::from));
        events.reverse();
        Ok(Explanation {
            plan: name.to_owned(),
            policy: outline.placement.policy.to_string(),
            aim: (outline.placement.policy == Policy::Auto).then(|| outline.placement.aim.to_string()),
            adapt: run.definition.adapt.to_string(),
            instances: instances.into_iter().map(explain).collect(),
            actions: actions(&events, stage),
        })
    }
}

fn is_part_of(name: &str, stage: &str) -> bool {
    name == stage || written_name(name) == stage
}

fn whereabouts(run: &Run, instance: &Instance, reasoning: Option<&Reasoning>) -> Whereabouts {
    let stage = run.definition.outline.stage(instance.id.stage);
    let weighed = reasoning.and_then(|reasoning| reasoning.alternatives.get(&instance.id));
    let held_until = instance.held_until.filter(|_| run.steering.held.contains(&instance.id));
    let stays_because = match (run.why_it_stays(stage), held_until, reasoning) {
        (Some(reason), ..) => Some(reason),
        _ if run.has_ended() => Some("the plan has ended".to_owned()),
        _ if !run.steering.stages.contains_key(&instance.id.stage) => {
            Some("no other node may run it".to_owned())
        }
        (_, Some(until), _) => {
            Some(format!("it was moved on request, and is left alone until {}", format_rfc3339(until)))
        }
        (.., None) => Some("its leader does not answer, or has yet to look".to_owned()),
        (.., Some(Reasoning { obstacle: Some(obstacle), .. })) => Some(obstacle.clone()),
        _ if weighed.is_none() => {
            Some("its leader has yet to see records flow, and to find another node with room".to_owned())
        }
        _ => None,
    };
    let alternatives = weighed.filter(|_| stays_because.is_none());
    let mut reason = instance
        .reason
        .clone()
        .unwrap_or_else(|| "it began there, the only node that it could start on".to_owned());
    if written_name(&stage.name) != stage.name {
        reason += &format!(
            "; it is a part of `{}`, made so that only totals leave a site",
            written_name(&stage.name)
        );
    }
    reason.extend(stage.place.iter().map(|place| format!("; its `place` is {place}")));
    reason.extend(stage.needs.gpu.then_some("; it needs a GPU"));
    Whereabouts {
        stage: stage.name.clone(),
        index: instance.id.index,
        node: instance.location.node.to_string(),
        reason,
        stays_because,
        alternatives: alternatives.into_iter().flatten().map(alternative).collect(),
        weighed_age_s: alternatives.and(reasoning).map(|reasoning| figure(reasoning.time.as_secs_f64())),
    }
}

fn alternative((node, cost): &(PeerName, Cost)) -> Alternative {
    let [cost_ms, delay_ms, load_ms, nodes_ms, move_ms] =
        [cost.total_s(), cost.delay_s, cost.load_s, cost.nodes_s, cost.moves_s]
            .map(|seconds| figure(seconds * 1e3));
    Alternative { node: node.to_string(), cost_ms, delay_ms, load_ms, nodes_ms, move_ms }
}

/// An event with a seen gain is about the last action on its stage or region.
fn actions(events: &[Event], stage: Option<&str>) -> Vec<Action> {
    let mut found: Vec<(&Event, Option<f64>)> = Vec::new();
    for event in events {
        let is_alike =
            |other: &Event| ["stage", "region"].iter().all(|key| other.details[key] == event.details[key]);
        if let Some((_, seen_gain)) = found.iter_mut().rfind(|(other, _)| is_alike(other)) {
            *seen_gain = seen_gain.or(event.details["seen_gain"].as_f64());
        }
        found.extend((event.kind != "adapt-assessed").then_some((event, None)));
    }
    let names =
        |details: &Value, stage: &str| details["stage"].as_str().is_some_and(|name| is_part_of(name, stage));
    let moves = |event: &Event, stage| {
        event.details["moves"].as_array().is_some_and(|all| all.iter().any(|it| names(it, stage)))
    };
    found.retain(|(event, _)| stage.is_none_or(|stage| names(&event.details, stage) || moves(event, stage)));
    let action = |(event, seen_gain): &(&Event, Option<f64>)| Action {
        time: event.time.clone(),
        kind: event.kind.clone(),
        message: event.message.clone(),
        expected_gain: event.details["expected_gain"].as_f64(),
        seen_gain: *seen_gain,
    };
    found[found.len().saturating_sub(MAX_ACTIONS)..].iter().map(action).collect()
}
