//! What a run is judged by. A new expectation is one function here and one line in [`EXPECTATIONS`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use garua_coordinator::api::PlanState;
use garua_netem::Item;
use garua_netem::units::{parse_share, parse_size};
use garua_plan::{Role, StagePlan};

use super::names::{
    END_KEYS, Names, Read, SPAN_KEYS, STAGE_KEYS, field, instance, optional, parse_count, parse_seconds,
    required, span,
};
use super::timeline::word;
use super::upkeep;
use crate::comparison::{Comparison, Order};
use crate::error::{Error, Result};
use crate::quantities::{bandwidth, bytes, milliseconds, percent};
use crate::recording::{Counter, Pair, Recording};
use crate::rehearsal::Rehearsal;
use crate::report::{EventReport, Verdict};
use crate::stall::Stall;

type Reader = fn(Item, &Names) -> Read<Vec<Expectation>>;

pub(super) const EXPECTATIONS: &[(&str, Reader)] = &[
    ("state", state),
    ("output", output),
    ("latency", latency),
    ("throughput", throughput),
    ("link_filled", link_filled),
    ("wan_bytes", wan_bytes),
    ("placement", placement),
    ("events", upkeep::events),
    ("memory", upkeep::memory),
];

const QUANTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];
pub(super) const BOUND_KEYS: [&str; 2] = ["at_least", "at_most"];

pub(super) struct Expectation {
    title: String,
    /// The plan whose final state it judges.
    pub(super) state_of: Option<String>,
    observe: Observe,
}

type Observe = Box<dyn Fn(&mut Evidence) -> Result<Observation>>;

/// Whether it is as expected, and what was seen: a line, and perhaps more lines of detail.
type Observation = (bool, String);

pub(super) struct Evidence<'a> {
    pub(super) recording: &'a Recording,
    pub(super) plans: &'a [Rehearsal],
    pub(super) events: &'a [EventReport],
    pub(super) work: PathBuf,
    /// Makes sure that a plan's reference output is there.
    pub(super) run_reference: &'a mut dyn FnMut(&Rehearsal) -> Result<()>,
}

impl Expectation {
    pub(super) fn new(
        title: String,
        observe: impl Fn(&mut Evidence) -> Result<Observation> + 'static,
    ) -> Self {
        Self { title, state_of: None, observe: Box::new(observe) }
    }

    /// What is asked of a plan whose state the scenario does not mention.
    pub(super) fn no_failure(plan: &str) -> Self {
        Self::of_state(plan, format!("plan {plan} ends up neither failed nor degraded"), |state| {
            !matches!(state, PlanState::Failed | PlanState::Degraded)
        })
    }

    fn of_state(plan: &str, title: String, accepts: impl Fn(PlanState) -> bool + 'static) -> Self {
        let name = plan.to_owned();
        let expectation = Self::new(title, move |evidence| {
            let plan = evidence.recording.plans.get(&name).ok_or_else(unobserved)?;
            let reason = plan.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            Ok((accepts(plan.state), format!("{}{reason}", plan.state)))
        });
        Self { state_of: Some(plan.to_owned()), ..expectation }
    }

    pub(super) fn judge(&self, evidence: &mut Evidence) -> Verdict {
        let (passed, observed) = (self.observe)(evidence).unwrap_or_else(|error| (false, error.to_string()));
        Verdict::new(&self.title, passed, &observed)
    }
}

impl Evidence<'_> {
    fn stall(&self, sink: &Pair, until_s: f64, limit_s: f64) -> Option<Stall> {
        let plan = self.plans.iter().find(|each| each.plan.name == sink.0)?;
        Stall::find(&plan.plan, &sink.1, self.recording.flows.get(&sink.0)?, until_s, limit_s)
    }

    fn records(&self, stage: &Pair) -> Result<&Counter> {
        self.recording.records.get(stage).ok_or_else(unobserved)
    }
}

pub(super) fn unobserved() -> Error {
    Error::Failed("nothing was observed in that time".to_owned())
}

/// From the keys `at_least` and `at_most`, with words for them.
pub(super) fn bounds(
    item: Item,
    parse: fn(&str) -> Result<f64, String>,
    show: fn(f64) -> String,
) -> Read<(std::ops::RangeInclusive<f64>, String)> {
    let [least, most] = BOUND_KEYS.map(|key| optional(field(item, key), parse));
    let (least, most) = (least?, most?);
    let words = match (least, most) {
        (Some(least), Some(most)) if least > most => {
            return Err(item.error("at_least is above at_most; swap them"));
        }
        (Some(least), Some(most)) => format!("{} to {}", show(least), show(most)),
        (Some(least), None) => format!("at least {}", show(least)),
        (None, Some(most)) => format!("at most {}", show(most)),
        (None, None) => return Err(item.error(format!("{} has no bound; add at_least or at_most", item.key))),
    };
    Ok((least.unwrap_or(0.0)..=most.unwrap_or(f64::MAX), words))
}

fn state(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    let wanted = if item.is_table() {
        item.fields(["plan", "is"], &[]).and_then(|_| required(item, "is", "\"finished\""))?
    } else {
        item
    };
    let wanted = word(wanted, "state", PlanState::ALL)?;
    let of_plan = |each: &Rehearsal| {
        Expectation::of_state(
            &each.plan.name,
            format!("plan {} ends up {wanted}", each.plan.name),
            move |state| state == wanted,
        )
    };
    Ok(names.plans(item)?.iter().map(of_plan).collect())
}

fn output(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    let [equals, order, key] = item.fields(["equals", "order", "key"], &STAGE_KEYS)?;
    let (order, in_order) =
        match (order.map(|order| order.choose("order", ["any", "same", "per-key"])).transpose()?, key) {
            (None | Some(0), None) => (Order::Any, String::new()),
            (Some(1), None) => (Order::Same, ", in order".to_owned()),
            (Some(2), Some(key)) => {
                let fields = key
                    .one_or_more()
                    .iter()
                    .map(|field| Ok(field.text()?.into_owned()))
                    .collect::<Read<Vec<_>>>()?;
                let words = format!(", in order for each {}", fields.join(", "));
                (Order::PerKey(fields), words)
            }
            _ => {
                return Err(
                    item.error("order = \"per-key\" and key = [\"FIELD\"] go together; give both or neither")
                );
            }
        };
    let given = optional(equals, |path| match names.folder.join(path) {
        path if path.is_file() => Ok(path),
        path => Err(format!("there is no file {}; its path starts at the scenario's folder", path.display())),
    })?;
    let mut sinks = names.sinks(item)?;
    sinks.retain(|(plan, sink)| plan.sink_file(Path::new(""), sink).is_some());
    if sinks.is_empty() || (given.is_some() && sinks.len() > 1) {
        return Err(item.error("name one sink that writes a file, with stage = \"NAME\""));
    }
    let mut expectations = Vec::new();
    for (plan, sink) in sinks {
        if let Some(source) = plan.plan.stages.iter().find(|stage| given.is_none() && is_unrepeatable(stage))
        {
            return Err(item.error(format!(
                "`garua run` cannot repeat the source {:?}; use a file or a generator with a count, or add equals = \"FILE\"",
                source.name
            )));
        }
        let sink = (plan.plan.name.clone(), sink.name.clone());
        let model = equals.map_or(Ok("that of `garua run`".into()), |path| path.text())?;
        let title = format!("the output of {} equals {model}{in_order}", names.label(&sink));
        let (given, order) = (given.clone(), order.clone());
        expectations.push(Expectation::new(title, move |evidence| {
            let plan = evidence.plans.iter().find(|each| each.plan.name == sink.0).ok_or_else(unobserved)?;
            if given.is_none() {
                (evidence.run_reference)(plan)?;
            }
            let expected = given.clone().or_else(|| plan.reference(&evidence.work, &sink.1));
            let (expected, found) =
                expected.zip(plan.output(&evidence.work, &sink.1)).ok_or_else(unobserved)?;
            let comparison = Comparison::of(&expected, &found, &order)?;
            let mut lines = vec![comparison.summary()];
            let state = evidence.recording.plans.get(&sink.0).map(|plan| plan.state);
            if let Some(state) = state.filter(|state| !state.has_ended() && !comparison.is_exact()) {
                lines.push(format!(
                    "the plan was still {state}, so records that it had yet to produce count as lost"
                ));
            }
            lines.extend(comparison.examples());
            Ok((comparison.is_exact(), lines.join("\n")))
        }));
    }
    Ok(expectations)
}

fn is_unrepeatable(stage: &StagePlan) -> bool {
    stage.role == Role::Source
        && stage.type_name != "file"
        && !(stage.type_name == "generator" && stage.settings.has("count"))
}

fn latency(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    let limits = item.fields(QUANTILES.map(|(key, _)| key), &[STAGE_KEYS, SPAN_KEYS].concat())?;
    let (span, during) = span(item)?;
    let mut expectations = Vec::new();
    for (plan, sink) in names.sinks(item)? {
        for ((name, quantile), limit) in QUANTILES.into_iter().zip(limits) {
            let Some(limit_s) = optional(limit, parse_seconds)? else { continue };
            let sink = (plan.plan.name.clone(), sink.name.clone());
            let title = format!(
                "{name} latency at {} is at most {}{during}",
                names.label(&sink),
                milliseconds(limit_s * 1e3)
            );
            expectations.push(Expectation::new(title, move |evidence| {
                let stall = evidence.stall(&sink, span.until_s, limit_s);
                if let Some(stall) = stall.filter(|stall| stall.is_total || quantile == 1.0) {
                    return Ok((false, stall.words));
                }
                let latencies = evidence.recording.latencies_of(&sink.0, &sink.1, span);
                let micros = latencies.quantile(quantile).ok_or_else(unobserved)? as f64;
                Ok((
                    micros <= limit_s * 1e6,
                    format!("{} over {} records", milliseconds(micros / 1e3), latencies.count()),
                ))
            }));
        }
    }
    if expectations.is_empty() {
        return Err(item.error("latency has no limit; add one such as p99 = \"100ms\""));
    }
    Ok(expectations)
}

fn throughput(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    item.fields(BOUND_KEYS, &[STAGE_KEYS, SPAN_KEYS].concat())?;
    let ((stage, _), (span, during)) = (names.stage(item, None)?, span(item)?);
    let parse = |text: &str| {
        text.parse().ok().filter(|rate| *rate >= 0.0).ok_or("write a number of records a second".to_owned())
    };
    let (range, words) = bounds(item, parse, |rate| rate.to_string())?;
    let title = format!("{} takes {words} records a second{during}", names.label(&stage));
    Ok(vec![Expectation::new(title, move |evidence| {
        let records = evidence.records(&stage)?;
        let span = Some(records.clip(span)).filter(|span| span.seconds() > 0.0).ok_or_else(unobserved)?;
        let rate = records.growth(span) / span.seconds();
        Ok((range.contains(&rate), format!("{rate:.0} a second over {:.1} s", span.seconds())))
    })])
}

fn link_filled(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    item.fields(["from", "to", "record_size"], &[STAGE_KEYS, SPAN_KEYS, BOUND_KEYS].concat())?;
    let site = |key| names.site(required(item, key, "\"SITE\"")?);
    let link = (site("from")?, site("to")?);
    let (from, to) = (names.network.site_index(&link.0)?, names.network.site_index(&link.1)?);
    let ((stage, _), (span, during)) = (names.stage(item, None)?, span(item)?);
    let record_bytes = required(item, "record_size", "\"1kB\"")?.parse(parse_size)?;
    let (range, words) = bounds(item, parse_share, percent)?;
    let title =
        format!("records for {} fill {words} of {} → {}{during}", names.label(&stage), link.0, link.1);
    Ok(vec![Expectation::new(title, move |evidence| {
        let records = evidence.records(&stage)?;
        let span = records.clip(span);
        let unlimited = || Error::Failed("the link has no bandwidth to fill; give it one".to_owned());
        let capacity_bits = evidence.recording.capacity_bits(from, to, span).ok_or_else(unlimited)?;
        let carried =
            evidence.recording.links.get(&link).filter(|_| capacity_bits > 0.0).ok_or_else(unobserved)?;
        // Records that were compressed, or took another way, cannot count for more than the link carried.
        let bits = 8.0 * (records.growth(span) * record_bytes as f64).min(carried.delivered.growth(span));
        let [payload, capacity] = [bits, capacity_bits].map(|bits| bandwidth(bits / span.seconds()));
        let share = bits / capacity_bits;
        Ok((
            range.contains(&share),
            format!("{}: {payload} of payload in {capacity}, over {:.1} s", percent(share), span.seconds()),
        ))
    })])
}

fn wan_bytes(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    let ends = item.fields(END_KEYS, &[SPAN_KEYS, BOUND_KEYS].concat())?;
    let ends = ends.iter().any(Option::is_some).then(|| names.ends(item)).transpose()?;
    let (span, during) = span(item)?;
    let (range, words) = bounds(item, |text| parse_size(text).map(|size| size as f64), bytes)?;
    let title = format!(
        "{} carries {words}{during}",
        ends.as_ref().map_or("the WAN".to_owned(), ToString::to_string)
    );
    Ok(vec![Expectation::new(title, move |evidence| {
        let counts = |(from, to): &Pair| {
            ends.as_ref().is_none_or(|ends| {
                (from, to) == (&ends.from, &ends.to)
                    || (ends.both_ways && (to, from) == (&ends.from, &ends.to))
            })
        };
        let links = evidence.recording.links.iter().filter(|(link, _)| counts(link));
        let sent = links.fold(0.0, |sum, (_, link)| sum + link.sent.growth(span));
        Ok((range.contains(&sent), bytes(sent)))
    })])
}

fn placement(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    let [node, site, nodes, _] = item.fields(["node", "site", "nodes", "instance"], &STAGE_KEYS)?;
    let (stage, settings) = names.stage(item, None)?;
    let index = instance(item, settings)?;
    let (allowed, least, words): (Option<BTreeSet<String>>, usize, String) =
        match (node, site, optional(nodes, parse_count)?) {
            (Some(node), None, None) => {
                (Some([names.node(node)?].into()), 1, format!("on {}", names.node(node)?))
            }
            (None, Some(site), None) => {
                let site = names.site(site)?;
                let there = names.network.nodes().iter().filter(|node| node.site == site);
                (Some(there.map(|node| node.name.clone()).collect()), 1, format!("at {site}"))
            }
            (None, None, Some(least)) => (None, least, format!("on at least {least} nodes")),
            _ => return Err(item.error("give one of node = \"NAME\", site = \"NAME\" and nodes = COUNT")),
        };
    let title = format!(
        "{}{} ends up {words}",
        names.label(&stage),
        index.map(|index| format!("[{index}]")).unwrap_or_default()
    );
    Ok(vec![Expectation::new(title, move |evidence| {
        let instances = evidence.recording.plans.get(&stage.0).ok_or_else(unobserved)?.instances.iter();
        let mut hosts: BTreeMap<&str, usize> = BTreeMap::new();
        for instance in
            instances.filter(|each| each.stage == stage.1 && index.is_none_or(|index| each.index == index))
        {
            *hosts.entry(&instance.node).or_default() += 1;
        }
        let passed = hosts.len() >= least
            && allowed.as_ref().is_none_or(|allowed| hosts.keys().all(|host| allowed.contains(*host)));
        let observed = match allowed {
            Some(_) if !hosts.is_empty() => format!("on {}", Vec::from_iter(hosts.into_keys()).join(", ")),
            _ => format!("{} instances on {} nodes", hosts.values().sum::<usize>(), hosts.len()),
        };
        Ok((passed, observed))
    })])
}
