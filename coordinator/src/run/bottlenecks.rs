//! Telling of the bottlenecks that nodes find, and seeing those that take several nodes' figures: skew, and a
//! holder's slow disk.

use std::time::Duration;

use garua_monitor::{Bottleneck, Cause};
use garua_transport::PeerName;
use serde_json::json;

use crate::events::{About, Events};
use crate::nodes::Nodes;
use crate::run::{Instance, Run};
use crate::view;

/// An instance is skewed from this many times the mean of its siblings' records, and until it is below the other.
const SKEWED_FROM: f64 = 2.0;
const SKEWED_UNTIL: f64 = 1.5;
/// As long as a node takes to raise an alarm.
const SLOW_DISK_FOR: Duration = Duration::from_millis(4500);

/// After a report from `node`.
pub(crate) fn review(run: &mut Run, node: &PeerName, nodes: &Nodes, events: &mut Events) {
    for at in 0..run.instances.len() {
        let instance = &run.instances[at];
        if instance.location.node != *node {
            continue;
        }
        let found = diagnose(run, instance).or_else(|| slow_holder(run, instance, nodes));
        if let Some(news) = News::between(instance.bottleneck.as_ref(), found.as_ref()) {
            news.record(run, instance, events);
        }
        run.instances[at].bottleneck = found;
    }
}

enum News<'a> {
    Found(&'a Bottleneck),
    Cleared(Cause),
}

impl<'a> News<'a> {
    fn between(before: Option<&Bottleneck>, now: Option<&'a Bottleneck>) -> Option<Self> {
        match (before, now) {
            (Some(before), Some(now)) if before.cause == now.cause => None,
            (_, Some(now)) => Some(Self::Found(now)),
            (before, None) => before.map(|before| Self::Cleared(before.cause)),
        }
    }

    fn record(&self, run: &Run, instance: &Instance, events: &mut Events) {
        let who = run.outline().describe(instance.id);
        let (kind, cause, message) = match self {
            Self::Found(Bottleneck { cause, evidence }) => {
                ("bottleneck-found", cause, format!("{who} is limited by {}: {evidence}", noun(*cause)))
            }
            Self::Cleared(cause) => {
                ("bottleneck-cleared", cause, format!("{who} is no longer limited by {}", noun(*cause)))
            }
        };
        let stage = &run.outline().stage(instance.id.stage).name;
        let details = json!({ "stage": stage, "instance": instance.id.index, "cause": view::cause(*cause) });
        events.record(
            kind,
            About { plan: Some(run.name()), node: Some(&instance.location.node) },
            &message,
            details,
        );
    }
}

fn noun(cause: Cause) -> &'static str {
    match cause {
        Cause::Cpu => "the CPU",
        Cause::Memory => "memory",
        Cause::Disk => "the disk",
        Cause::Network => "the network",
        Cause::Skew => "skew",
        Cause::Outside => "an outside system",
    }
}

fn diagnose(run: &Run, instance: &Instance) -> Option<Bottleneck> {
    let found = instance.load.as_ref()?.bottleneck.as_ref()?;
    let skew = (found.cause == Cause::Cpu).then(|| skew(run, instance)).flatten();
    Some(skew.map_or_else(|| found.clone(), |evidence| Bottleneck { cause: Cause::Skew, evidence }))
}

/// Commits wait for every holder. A node that hosts the instance too sees that itself.
fn slow_holder(run: &Run, instance: &Instance, nodes: &Nodes) -> Option<Bottleneck> {
    let stage = Some(run.outline().stage(instance.id.stage))
        .filter(|it| it.commits || instance.status.state_bytes > 0)?;
    let is_slow = |name: &&PeerName| {
        **name != instance.location.node
            && nodes
                .get(*name)
                .is_some_and(|node| node.is_up() && node.spell(|it| it.slow_disk_since) >= SLOW_DISK_FOR)
    };
    let holder = run.regions[stage.region].term.holders().find(is_slow)?;
    let evidence =
        format!("node `{holder}`, which holds its checkpoints, waits for its disk most of the time");
    Some(Bottleneck { cause: Cause::Disk, evidence })
}

fn skew(run: &Run, instance: &Instance) -> Option<String> {
    let stage = instance.id.stage;
    let rate = |it: &Instance| it.load.as_ref().map(|load| load.records_in_per_s);
    let siblings = run.instances.iter().filter(|it| it.id.stage == stage && it.id != instance.id);
    let (own, others) = (rate(instance)?, siblings.map(rate).collect::<Option<Vec<f64>>>()?);
    let was_skewed = instance.bottleneck.as_ref().is_some_and(|it| it.cause == Cause::Skew);
    let (rest, count) = (others.iter().sum::<f64>(), others.len() as f64);
    let is_skewed = own * count > rest * if was_skewed { SKEWED_UNTIL } else { SKEWED_FROM };
    (is_skewed && run.outline().stage(stage).is_keyed).then(|| {
        let taken = format!(
            "it takes {:.0}% of the records of {} instances",
            100.0 * own / (own + rest),
            count + 1.0
        );
        match busiest_key_group(run, stage) {
            None => taken,
            Some((group, share)) if share > 1.0 / (count + 1.0) => {
                format!("{taken}; key group {group} alone has {:.0}%, and cannot be split", 100.0 * share)
            }
            Some(_) => format!("{taken}; `garua regroup` can give some of its key groups to another"),
        }
    })
}

/// With its share of the stage's records. `None` if none were dealt lately.
fn busiest_key_group(run: &Run, stage: u32) -> Option<(usize, f64)> {
    let rates = run.key_group_rates(stage)?;
    let (group, most) = rates.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
    (*most > 0.0).then(|| (group, most / rates.iter().sum::<f64>()))
}
