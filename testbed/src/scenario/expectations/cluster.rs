//! Expectations of the cluster itself, and not of its records.

use std::collections::{BTreeMap, BTreeSet};

use garua_coordinator::api::EVENT_KINDS;
use garua_netem::Item;
use garua_units::parse_size;
use garua_units::show::bytes;

use super::{BOUND_KEYS, Expectation, bounds, unobserved};
use crate::report::EventReport;
use crate::scenario::names::{Names, STAGE_KEYS};
use crate::scenario::values::{Read, SPAN_KEYS, instance, optional, parse_count, required, span};

const EVENTS_SHOWN: usize = 3;

pub(super) fn events(item: Item, _: &Names) -> Read<Vec<Expectation>> {
    item.fields(["kind"], &[SPAN_KEYS, BOUND_KEYS].concat())?;
    let kind = required(item, "kind", "\"region-restarted\"")?;
    let kinds = kind
        .one_or_more()
        .iter()
        .map(|kind| Ok(EVENT_KINDS[kind.choose("kind", EVENT_KINDS.iter().copied())?]))
        .collect::<Read<Vec<_>>>()?;
    let (span, during) = span(item)?;
    let parse =
        |text: &str| text.parse::<u32>().map(f64::from).map_err(|_| "write a whole number".to_owned());
    let (range, words) = bounds(item, parse, |count| count.to_string())?;
    Ok(vec![Expectation::new(
        format!("there are {words} {} events{during}", kinds.join(" or ")),
        move |evidence| {
            // Every cluster has some, unless its coordinator could not be asked.
            evidence.events.first().ok_or_else(unobserved)?;
            let is_meant = |event: &&EventReport| {
                kinds.contains(&&*event.event.kind) && (span.since_s..=span.until_s).contains(&event.at_s)
            };
            let found: Vec<&EventReport> = evidence.events.iter().filter(is_meant).collect();
            let passed = range.contains(&(found.len() as f64));
            let examples = found
                .iter()
                .take(if passed { 0 } else { EVENTS_SHOWN })
                .map(|event| format!("\n{}", event.event.message));
            Ok((passed, format!("{}{}", found.len(), examples.collect::<String>())))
        },
    )])
}

pub(super) fn memory(item: Item, names: &Names) -> Read<Vec<Expectation>> {
    item.fields(["node"], &[SPAN_KEYS, BOUND_KEYS].concat())?;
    let (node, (span, during)) = (names.node(required(item, "node", "\"NAME\"")?)?, span(item)?);
    let (range, words) = bounds(item, |text| parse_size(text).map(|size| size as f64), bytes)?;
    Ok(vec![Expectation::new(format!("the peak memory of {node} is {words}{during}"), move |evidence| {
        let samples = evidence.recording.memory.get(&node).into_iter().flatten();
        let within = samples.filter(|(at_s, _)| (span.since_s..=span.until_s).contains(at_s));
        let peak = within.map(|(_, resident)| *resident).max().ok_or_else(unobserved)? as f64;
        Ok((range.contains(&peak), bytes(peak)))
    })])
}

pub(super) fn placement(item: Item, names: &Names) -> Read<Vec<Expectation>> {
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
