//! The coordinator's state as the API shows it.

mod capacity;
mod loads;
mod uplinks;

use std::collections::BTreeSet;
use std::time::Instant;

use garua_instance::{InstanceId, Latencies, Phase};
use garua_record::Reject;
use garua_record::time::{self, format_rfc3339};
use garua_region::Condition;

use crate::api::{self, InstanceState};
use crate::nodes::{Heard, Node, Nodes};
use crate::run::health;
use crate::run::{Instance, Run};
use crate::state::State;
pub(crate) use capacity::capacity;
pub(crate) use loads::{cause, figure};

pub(crate) fn nodes(state: &State, now: Instant) -> Vec<api::Node> {
    let loads = state.loads(None);
    let nodes = state.nodes.iter().map(|(name, node)| api::Node {
        name: name.to_string(),
        site: node.info.site.clone(),
        status: if node.is_up() && node.is_draining() { api::NodeStatus::Draining } else { node.status },
        address: node.address.map(|address| address.to_string()),
        dial_only: node.dial_only(),
        uplink: uplinks::of_node(node),
        clock_skew_s: node.heard.as_ref().map(|heard| (heard.uplink.clock_skew / 1000) as f64 / 1e3),
        certificate_ends_at: node
            .heard
            .as_ref()
            .map(|it| format_rfc3339(it.uplink.report.certificate_ends_at)),
        labels: node.labels.clone(),
        variables: node.info.variables.clone(),
        cores: node.info.cores,
        version: node.info.version.clone(),
        instances: loads.get(name).copied().unwrap_or(0),
        last_report_age_s: (node.heard.as_ref())
            .map(|_| now.saturating_duration_since(node.silent_since).as_millis() as f64 / 1e3),
        disk: node.heard.as_ref().map(|Heard { disk, .. }| api::Disk {
            used_bytes: disk.used_bytes,
            budget_bytes: disk.budget_bytes,
            full: disk.is_full,
        }),
        free_memory_bytes: node.heard.as_ref().and_then(|heard| heard.load.free_memory_bytes),
        availability: 1.0 - (node.availability.away_share() * 1e5).round() / 1e5,
        price: Some(node.info.price).filter(|price| price.is_finite()).unwrap_or(0.0),
        refused_gossip: node.heard.as_ref().map_or(0, |heard| heard.scouting.refused()),
        coordinate: node.heard.as_ref().map(|heard| {
            let (point_s, height_s, error) = heard.coordinate.parts();
            let millis = |seconds: &f64| (seconds * 1e6).round() / 1e3;
            api::Coordinate {
                point_ms: point_s.iter().map(millis).collect(),
                height_ms: millis(&height_s),
                error: figure(error),
            }
        }),
        load: node.heard.as_ref().filter(|_| node.is_up()).map(|heard| loads::of_node(&heard.load)),
    });
    nodes.collect()
}

pub(crate) fn plans(state: &State, now: i64) -> Vec<api::Plan> {
    let ordinary = |name| Some(plan(state.runs.get(name)?, &state.nodes, false, now));
    let names = state.plan_names().into_iter();
    names.filter_map(|name| state.view_fleet(name, false, now).or_else(|| ordinary(name))).collect()
}

pub(crate) fn plan(run: &Run, nodes: &Nodes, histograms: bool, now: i64) -> api::Plan {
    // A stage that replaces another shows once the change is made, since they have one name.
    let is_shown = |stage: u32| {
        run.definition
            .outline
            .find(&run.outline().stage(stage).name)
            .ok()
            .is_none_or(|current| current == stage)
    };
    let shown = BTreeSet::from_iter(
        run.outline().numbered().map(|it| it.0).filter(|it| run.change.is_none() || is_shown(*it)),
    );
    let mut instances = Vec::from_iter(run.instances.iter().filter(|it| shown.contains(&it.id.stage)));
    instances.sort_by_key(|instance| run.outline().stage(instance.id.stage).position);
    api::Plan {
        name: run.name().to_owned(),
        state: run.state,
        reason: run.reason.clone(),
        run: run.id,
        version: run.version(),
        paused: run.is_paused,
        operations: run.operations().collect(),
        guarantee: run.definition.guarantee.clone(),
        notes: run
            .definition
            .notes
            .iter()
            .cloned()
            .chain(lacking_standbys(run))
            .chain(stray_note(run, nodes))
            .chain(run.live.elasticity.shortages().filter(|_| run.state == api::PlanState::Running))
            .collect(),
        applied_at: format_rfc3339(run.applied_at),
        changed_at: run
            .versions
            .last()
            .map_or_else(|| format_rfc3339(run.applied_at), |it| it.applied_at.clone()),
        applied_by: run.versions.last().and_then(|it| it.applied_by.clone()),
        started_at: run.started_at.map(format_rfc3339),
        ended_at: run.ended_at.map(format_rfc3339),
        instances: instances.into_iter().map(|each| instance(run, each, nodes, histograms, now)).collect(),
        regions: run.used_regions().map(|(number, _)| region(run, number)).collect(),
        sites: Vec::new(),
        rollout: None,
    }
}

fn stray_note(run: &Run, nodes: &Nodes) -> Option<String> {
    let stray = run.outline().describe(run.strays(nodes).next().filter(|_| !run.has_ended())?.id);
    let cause = run.live.herding.failure.as_ref().map(|(cause, _)| format!(": {cause}")).unwrap_or_default();
    Some(format!("{stray} has yet to move to its `place`{cause}"))
}

fn lacking_standbys(run: &Run) -> impl Iterator<Item = String> {
    let stages =
        run.definition.outline.numbered().filter(|(_, it)| it.recover_within.is_some() && !run.has_ended());
    let lacks = |number| {
        run.definition
            .outline
            .instances_of(number)
            .any(|id| run.instance(id).is_some_and(|it| it.standby.is_none()))
    };
    let lacking = stages.filter(move |(number, _)| lacks(*number));
    lacking.map(|(_, stage)| {
        format!(
            "`{}` has no standby, since no other node satisfies its `place`, is up, and has room",
            stage.name
        )
    })
}

fn region(run: &Run, number: usize) -> api::Region {
    let (term, lead) = (&run.regions[number].term, run.lead(number));
    api::Region {
        number,
        stages: run.outline().stages_of(number).map(String::from).collect(),
        site: run.outline().homes[number].clone(),
        leader: term.leader.to_string(),
        holders: term.holders().map(ToString::to_string).collect(),
        joining: term.candidate.as_deref().map(String::from),
        checkpoint: lead.and_then(|lead| lead.checkpoint),
        waiting: lead.filter(|_| !run.has_ended()).and_then(|lead| match &lead.condition {
            Condition::Waiting(cause) => Some(cause.clone()),
            _ => None,
        }),
    }
}

fn instance(run: &Run, instance: &Instance, nodes: &Nodes, histograms: bool, now: i64) -> api::Instance {
    let (stage, status) = (run.outline().stage(instance.id.stage), &instance.status);
    let failure = health::failure_of(run, instance.id);
    let (state, error) = match &status.phase {
        Phase::Finished => (InstanceState::Finished, None),
        Phase::Failed(cause) => (InstanceState::Failed, Some(cause.clone())),
        _ if run.has_ended() => (InstanceState::Stopped, None),
        _ if failure.is_some() => (InstanceState::Failed, failure.cloned()),
        _ if nodes.get(&instance.location.node).is_none_or(Node::is_troubled) => {
            (InstanceState::Unreachable, None)
        }
        Phase::Starting => (InstanceState::Starting, None),
        Phase::Running => (InstanceState::Running, None),
        Phase::Moving => (InstanceState::Moving, None),
    };
    let runs = matches!(state, InstanceState::Running | InstanceState::Moving);
    api::Instance {
        stage: stage.name.clone(),
        site: site_of(run),
        index: instance.id.index,
        node: instance.location.node.to_string(),
        state,
        error,
        records_in: status.counts.records_in,
        records_out: status.counts.records_out,
        rejected: status.counts.rejected,
        late: status.counts.late,
        dropped: status.counts.dropped,
        lost: status.counts.lost,
        journalled: status.journalled,
        keys: status.keys,
        state_bytes: status.state_bytes,
        key_groups: stage.is_keyed.then(|| {
            let seat = run.definition.blueprint.seating.seats.get(instance.id.stage as usize);
            seat.iter().flat_map(|seat| seat.owners.groups_of(instance.id.index).iter()).collect()
        }),
        standby: instance.standby.as_ref().filter(|_| !run.has_ended()).map(|node| api::Standby {
            node: node.to_string(),
            ready: run.lead(stage.region).is_some_and(|lead| lead.standing_by.contains(&instance.id)),
        }),
        watermark: status.watermark.filter(|micros| time::RANGE.contains(micros)).map(format_rfc3339),
        watermark_held_by: status.watermark_held_by.clone(),
        idle: status.idle,
        blocked_by: status.blocked_by.clone(),
        spooling_for: status.spooling_for.clone(),
        awaits_commit: status.awaits_commit,
        guarantee: stage.guarantee.clone(),
        connection: status.connection.clone(),
        device: status.device.as_ref().map(|it| it.device.to_string()),
        progress: status.progress.map(|(done, all)| if done >= all { 1.0 } else { done as f64 / all as f64 }),
        last_record_age_s: status
            .last_record_at
            .map(|at| (now.saturating_sub(at).max(0) / 1000) as f64 / 1e3),
        load: instance.load.as_ref().filter(|_| runs).map(|load| loads::of_instance(load, run.outline())),
        bottleneck: instance.bottleneck.as_ref().filter(|_| runs).map(loads::bottleneck),
        latency_ms: latency(&status.latencies),
        latency_buckets: (histograms && stage.is_sink).then(|| status.latencies.0.clone()),
    }
}

/// If it is a share.
fn site_of(run: &Run) -> Option<String> {
    garua_plan::split_share_name(run.name()).1.map(String::from)
}

fn latency(latencies: &Latencies) -> Option<api::Latency> {
    let millis = |quantile| latencies.quantile(quantile).map(|micros| micros as f64 / 1e3);
    Some(api::Latency { p50: millis(0.5)?, p99: millis(0.99)?, max: millis(1.0)? })
}

pub(crate) fn rejected(run: &Run, id: InstanceId, reject: &Reject) -> api::Rejected {
    api::Rejected {
        stage: run.outline().stage(id.stage).name.clone(),
        site: site_of(run),
        index: id.index,
        origin: reject.origin.clone(),
        reason: reject.reason.clone(),
        raw: reject.raw_text(),
    }
}
