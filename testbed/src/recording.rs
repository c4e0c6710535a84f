//! What a cluster did over time, from snapshots of its plans and of the network's counters.
//!
//! Times are seconds since the plans started.

use std::collections::BTreeMap;

use garua_coordinator::api;
use garua_instance::Latencies;
use garua_netem::{Network, Traffic};
use serde::Serialize;

use crate::stall::Flows;

/// A plan and one of its stages; or the sites at the ends of a link.
pub(crate) type Pair = (String, String);

#[derive(Default)]
pub struct Recording {
    /// As last seen.
    pub(crate) plans: BTreeMap<String, api::Plan>,
    pub(crate) nodes: Vec<api::Node>,
    /// When the latest snapshot was begun.
    pub(crate) seen_s: f64,
    /// The records that each stage has taken in.
    pub(crate) records: BTreeMap<Pair, Counter>,
    /// For each plan, one a snapshot.
    pub(crate) flows: BTreeMap<String, Vec<Flows>>,
    pub(crate) latencies: BTreeMap<Pair, SinkLatencies>,
    pub(crate) stays: BTreeMap<(Pair, u32), Vec<Stay>>,
    pub(crate) links: BTreeMap<Pair, LinkBytes>,
    /// Each node's resident bytes, at rising times.
    pub(crate) memory: BTreeMap<String, Vec<(f64, u64)>>,
    /// The network from each time on.
    pub(crate) networks: Vec<(f64, Network)>,
    traffic_before: Vec<Traffic>,
    traffic_at_s: f64,
}

/// From one time to another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Span {
    pub since_s: f64,
    pub until_s: f64,
}

/// A count that starts at zero and grows, at rising times.
#[derive(Default)]
pub(crate) struct Counter(Vec<(f64, u64)>);

#[derive(Default)]
pub(crate) struct SinkLatencies {
    so_far: BTreeMap<u64, u64>,
    /// Of the records written between one snapshot and the next.
    pub(crate) intervals: Vec<(Span, Latencies)>,
}

/// An instance's time on one node.
#[derive(Clone, Serialize)]
pub(crate) struct Stay {
    pub(crate) node: String,
    #[serde(flatten)]
    pub(crate) span: Span,
}

#[derive(Default)]
pub(crate) struct LinkBytes {
    pub(crate) sent: Counter,
    /// Sent, and neither lost nor dropped.
    pub(crate) delivered: Counter,
}

impl Recording {
    /// `traffic_before` is what the network had carried when the recording began.
    pub fn new(traffic_before: Vec<Traffic>) -> Self {
        Self { traffic_before, ..Self::default() }
    }

    /// The plan must have its histograms. Once it has ended, nothing more is taken.
    pub(crate) fn add_plan(&mut self, at_s: f64, mut plan: api::Plan) {
        if self.plans.get(&plan.name).is_some_and(|known| known.ended_at.is_some()) {
            return;
        }
        self.flows.entry(plan.name.clone()).or_default().push(Flows::of(at_s, &plan.instances));
        let mut records: BTreeMap<Pair, u64> = BTreeMap::new();
        let mut buckets: BTreeMap<Pair, BTreeMap<u64, u64>> = BTreeMap::new();
        for instance in &mut plan.instances {
            let stage = (plan.name.clone(), instance.stage.clone());
            *records.entry(stage.clone()).or_default() += instance.records_in;
            if let Some(own) = instance.latency_buckets.take() {
                let all = buckets.entry(stage.clone()).or_default();
                own.into_iter().for_each(|(micros, count)| *all.entry(micros).or_default() += count);
            }
            let stays = self.stays.entry((stage, instance.index)).or_default();
            let since_s = stays.last().map_or(0.0, |stay| stay.span.until_s);
            let until_s = at_s.max(since_s);
            match stays.last_mut().filter(|stay| stay.node == instance.node) {
                Some(stay) => stay.span.until_s = until_s,
                None => stays.push(Stay { node: instance.node.clone(), span: Span { since_s, until_s } }),
            }
        }
        records
            .into_iter()
            .for_each(|(stage, count)| self.records.entry(stage).or_default().add(at_s, count));
        buckets
            .into_iter()
            .for_each(|(sink, buckets)| self.latencies.entry(sink).or_default().add(at_s, buckets));
        self.plans.insert(plan.name.clone(), plan);
    }

    pub fn add_traffic(&mut self, at_s: f64, traffic: &[Traffic]) {
        let delivered = |link: &Traffic| link.sent.bytes.saturating_sub(link.lost.bytes + link.dropped.bytes);
        for link in traffic.iter().filter(|link| link.from != link.to) {
            let before =
                self.traffic_before.iter().find(|old| (&old.from, &old.to) == (&link.from, &link.to));
            let bytes = self.links.entry((link.from.clone(), link.to.clone())).or_default();
            for (counter, now, before) in [
                (&mut bytes.sent, link.sent.bytes, before.map_or(0, |old| old.sent.bytes)),
                (&mut bytes.delivered, delivered(link), before.map_or(0, delivered)),
            ] {
                if counter.0.is_empty() {
                    counter.add(self.traffic_at_s, 0);
                }
                counter.add(at_s, now.saturating_sub(before));
            }
        }
        self.traffic_at_s = at_s;
    }

    /// Of the intervals that end within the span.
    pub(crate) fn latencies_of(&self, plan: &str, sink: &str, span: Span) -> Latencies {
        let intervals = self
            .latencies
            .get(&(plan.to_owned(), sink.to_owned()))
            .into_iter()
            .flat_map(|sink| &sink.intervals);
        let within = intervals
            .filter(|(interval, _)| span.since_s < interval.until_s && interval.until_s <= span.until_s);
        Latencies::merged(within.map(|(_, latencies)| latencies))
    }

    /// Everything sent between different sites.
    pub fn wan_bytes(&self, span: Span) -> f64 {
        self.links.values().map(|link| link.sent.growth(span)).sum()
    }

    /// How many bits the way between two sites could have carried; `None` if it was ever unlimited.
    pub(crate) fn capacity_bits(&self, from: usize, to: usize, span: Span) -> Option<f64> {
        let ends = self.networks.iter().skip(1).map(|(at_s, _)| *at_s).chain([f64::MAX]);
        let periods = self.networks.iter().zip(ends).map(|((since_s, network), until_s)| {
            let seconds = until_s.min(span.until_s) - since_s.max(span.since_s);
            let route = network.route(from, to).filter(|_| seconds > 0.0);
            route.map_or(Some(0.0), |route| Some(route.bits_per_s? as f64 * seconds))
        });
        periods.sum()
    }
}

impl Span {
    pub fn seconds(self) -> f64 {
        (self.until_s - self.since_s).max(0.0)
    }
}

impl Counter {
    /// A count that seems to fall comes from an old report, or from a rollback.
    fn add(&mut self, at_s: f64, count: u64) {
        let count = count.max(self.total());
        match self.0.last_mut() {
            Some(last) if last.0 >= at_s => last.1 = count,
            _ => self.0.push((at_s, count)),
        }
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.last().map_or(0, |(_, count)| *count)
    }

    /// The part of `span` that was recorded.
    pub(crate) fn clip(&self, span: Span) -> Span {
        Span { until_s: span.until_s.min(self.0.last().map_or(0.0, |(at_s, _)| *at_s)), ..span }
    }

    /// An interval that lies partly in the span counts by that part.
    pub(crate) fn growth(&self, span: Span) -> f64 {
        let within = |(interval, count): (Span, u64)| {
            let shared = Span {
                since_s: interval.since_s.max(span.since_s),
                until_s: interval.until_s.min(span.until_s),
            };
            count as f64 * shared.seconds() / interval.seconds().max(f64::MIN_POSITIVE)
        };
        self.intervals().map(within).sum()
    }

    /// What it grew by between each time and the next.
    pub(crate) fn intervals(&self) -> impl Iterator<Item = (Span, u64)> {
        let earlier = [(0.0, 0)].into_iter().chain(self.0.iter().copied());
        let intervals = earlier
            .zip(&self.0)
            .map(|((since_s, before), &(until_s, count))| (Span { since_s, until_s }, count - before));
        intervals.filter(|(span, _)| span.seconds() > 0.0)
    }
}

impl SinkLatencies {
    fn add(&mut self, at_s: f64, buckets: BTreeMap<u64, u64>) {
        let mut grown = Vec::new();
        for (micros, count) in buckets {
            let known = self.so_far.entry(micros).or_default();
            if count > *known {
                grown.push((micros, count - std::mem::replace(known, count)));
            }
        }
        let since_s = self.intervals.last().map_or(0.0, |(span, _)| span.until_s);
        self.intervals.push((Span { since_s, until_s: at_s.max(since_s) }, Latencies(grown)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_shows_as_an_empty_interval_and_then_a_slow_one() {
        let mut sink = SinkLatencies::default();
        sink.add(1.0, [(900, 1000)].into());
        sink.add(2.0, [(900, 1000)].into());
        sink.add(3.0, [(900, 1001), (1_000_000, 9)].into());
        let medians: Vec<_> = sink.intervals.iter().map(|(_, latencies)| latencies.quantile(0.5)).collect();
        assert_eq!(medians, [Some(900), None, Some(1_000_000)]);
    }

    #[test]
    fn growth_is_interpolated_and_never_negative() {
        let mut counter = Counter::default();
        [(1.0, 100), (2.0, 90), (4.0, 300)].into_iter().for_each(|(at_s, count)| counter.add(at_s, count));
        assert_eq!(counter.growth(Span { since_s: 0.5, until_s: 3.0 }), 150.0);
        assert_eq!(counter.clip(Span { since_s: 1.0, until_s: 9.0 }).seconds(), 3.0);
    }
}
