//! How soon and how fast records flow, and what that takes of the links.

use garua_netem::Item;
use garua_units::show::{bandwidth, bytes, milliseconds, percent};
use garua_units::{parse_share, parse_size};

use super::{BOUND_KEYS, Expectation, bounds, unobserved};
use crate::error::Error;
use crate::recording::Pair;
use crate::scenario::names::{END_KEYS, Names, STAGE_KEYS};
use crate::scenario::values::{Read, SPAN_KEYS, optional, parse_seconds, required, span};

const QUANTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];

pub(super) fn latency(item: Item, names: &Names) -> Read<Vec<Expectation>> {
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

pub(super) fn throughput(item: Item, names: &Names) -> Read<Vec<Expectation>> {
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

pub(super) fn link_filled(item: Item, names: &Names) -> Read<Vec<Expectation>> {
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

pub(super) fn wan_bytes(item: Item, names: &Names) -> Read<Vec<Expectation>> {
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
