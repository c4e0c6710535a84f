//! Records that are overdue at a sink. A histogram has only those that arrived.

use std::collections::{BTreeMap, BTreeSet};

use garua_coordinator::api;
use garua_plan::{Grouping, Input, Plan, Port, StagePlan};

/// What each stage of a plan had done at one time.
pub(crate) struct Flows {
    at_s: f64,
    stages: BTreeMap<String, Flow>,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    instances: u64,
    taken: u64,
    given: u64,
    rejected: u64,
    is_blocked: bool,
}

pub(crate) struct Stall {
    /// The sink wrote nothing meanwhile, so all its records are held up, and not only some.
    pub(crate) is_total: bool,
    pub(crate) words: String,
}

impl Flows {
    pub(crate) fn of(at_s: f64, instances: &[api::Instance]) -> Self {
        let mut stages: BTreeMap<String, Flow> = BTreeMap::new();
        for instance in instances {
            let flow = stages.entry(instance.stage.clone()).or_default();
            flow.instances += 1;
            flow.taken += instance.records_in;
            flow.given += instance.records_out;
            flow.rejected += instance.rejected;
            flow.is_blocked |= instance.blocked_by.is_some();
        }
        Self { at_s, stages }
    }

    fn stage(&self, name: &str) -> Flow {
        self.stages.get(name).copied().unwrap_or_default()
    }

    /// At least this many were sent to the stage.
    fn sent_to(&self, stage: &StagePlan) -> u64 {
        let sent = |input: &Input| {
            let sender = self.stage(&input.stage);
            let records = match input.port {
                // A record that was given can still be rejected, for want of a route.
                Port::Main => sender.given.saturating_sub(sender.rejected),
                Port::Rejected => sender.rejected,
            };
            match input.grouping {
                Some((Grouping::All, _)) => records * self.stage(&stage.name).instances,
                _ => records,
            }
        };
        stage.inputs.iter().map(sent).sum()
    }
}

impl Stall {
    /// What had been on its way to `sink` for more than `limit_s` at the last sample up to `until_s`. Only
    /// what lies between stages counts, because a window holds records by right.
    pub(crate) fn find(
        plan: &Plan,
        sink: &str,
        samples: &[Flows],
        until_s: f64,
        limit_s: f64,
    ) -> Option<Self> {
        let end = samples.iter().rfind(|sample| sample.at_s <= until_s)?;
        let before = samples.iter().rfind(|sample| sample.at_s < end.at_s - limit_s)?;
        let is_total = end.stage(sink).given == before.stage(sink).given;
        let held = |stage: &StagePlan| {
            let (name, then, now) = (&stage.name, before.stage(&stage.name), end.stage(&stage.name));
            let handled = if name == sink { now.given + now.rejected } else { now.taken };
            match before.sent_to(stage).saturating_sub(handled) {
                0 => (is_total && then.is_blocked && now.is_blocked && then.given == now.given)
                    .then(|| format!("records are still under way from {name}, which is blocked,")),
                records => Some(format!("{records} records are still under way to {name}")),
            }
        };
        let what = upstream(plan, sink).into_iter().find_map(held)?;
        let mut words = format!("{what} at {:.1} s, and have waited longer than the limit", end.at_s);
        if is_total {
            let quiet = samples.iter().find(|sample| sample.stage(sink).given == end.stage(sink).given);
            words += &format!("; {sink} wrote nothing after {:.1} s", quiet.unwrap_or(before).at_s);
        }
        Some(Self { is_total, words })
    }
}

/// The sink, and every stage whose records can reach it.
fn upstream<'a>(plan: &'a Plan, sink: &'a str) -> Vec<&'a StagePlan> {
    let (mut found, mut seen, mut waiting) = (Vec::new(), BTreeSet::new(), vec![sink]);
    while let Some(name) = waiting.pop() {
        if let Some(stage) = plan.stages.iter().find(|stage| stage.name == name).filter(|_| seen.insert(name))
        {
            waiting.extend(stage.inputs.iter().map(|input| input.stage.as_str()));
            found.push(stage);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use garua_plan::PlanText;

    use super::*;

    /// A sample a second of what the source gave, the window took and gave, and the sink wrote.
    fn stall(counts: &[[u64; 4]], until_s: f64, limit_s: f64) -> Option<Stall> {
        let text = "name = 'p'\n[sources.s]\ntype = 'generator'\n[operators.w]\ntype = 'window'\n\
                    inputs = ['s']\n[sinks.o]\ntype = 'file'\ninputs = ['w']";
        let flow = |taken, given| Flow { taken, given, ..Flow::default() };
        let sample = |(second, &[read, taken, given, written]): (usize, &[u64; 4])| Flows {
            at_s: second as f64,
            stages: [("s", flow(read, read)), ("w", flow(taken, given)), ("o", flow(written, written))]
                .map(|(name, flow)| (name.to_owned(), flow))
                .into(),
        };
        let samples: Vec<_> = counts.iter().enumerate().map(sample).collect();
        Stall::find(&Plan::parse(&PlanText::toml(text), None).unwrap(), "o", &samples, until_s, limit_s)
    }

    #[test]
    fn records_between_stages_are_overdue_only_past_the_limit_and_within_the_period() {
        let counts = [[10, 10, 1, 1], [20, 20, 2, 1], [30, 30, 3, 1], [40, 40, 4, 1]];
        let found = stall(&counts, 9.0, 0.5).unwrap();
        assert!(found.is_total && found.words.starts_with("2 records are still under way to o"));
        assert!(stall(&counts, 9.0, 2.5).is_none());
        assert!(stall(&counts, 1.0, 0.5).is_none());
        assert!(!stall(&[[50, 10, 1, 1], [60, 20, 2, 2]], 9.0, 0.5).unwrap().is_total);
    }

    #[test]
    fn a_window_may_hold_records_and_the_latest_may_be_in_flight() {
        assert!(stall(&[[10, 9, 0, 0], [20, 19, 0, 0], [30, 29, 1, 0]], 9.0, 0.5).is_none());
    }
}
