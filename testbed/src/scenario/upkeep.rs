//! Expectations of the cluster itself, and not of its records.

use garua_coordinator::api::EVENT_KINDS;
use garua_netem::Item;
use garua_netem::units::parse_size;

use super::expectations::{BOUND_KEYS, Expectation, bounds, unobserved};
use super::names::{Names, Read, SPAN_KEYS, required, span};
use crate::quantities::bytes;
use crate::report::EventReport;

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
