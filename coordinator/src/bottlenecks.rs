//! Telling of the bottlenecks that nodes find, and seeing skew behind those of the processor.

use garua_monitor::{Bottleneck, Cause};
use garua_transport::PeerName;
use serde_json::json;

use crate::events::{About, Events};
use crate::run::{Instance, Run};
use crate::view;

/// An instance is skewed from this many times the mean of its siblings' records, and until it is below the other.
const SKEWED_FROM: f64 = 2.0;
const SKEWED_UNTIL: f64 = 1.5;

/// After a report from `node`.
pub(crate) fn review(run: &mut Run, node: &PeerName, events: &mut Events) {
    for at in 0..run.instances.len() {
        let instance = &run.instances[at];
        if instance.location.node != *node {
            continue;
        }
        let found = diagnose(run, instance);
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
