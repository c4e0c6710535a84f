//! Telling of what leaders have done on their own, perhaps while no coordinator was there.

use garua_node::protocol::{Deed, DeedReport, Step};
use garua_placement::Cost;
use garua_plan::Adapt;
use garua_region::MoveOutcome;
use serde_json::{Value, json};

use crate::events::{About, Events};
use crate::run::Run;
use crate::run::moves::tell_of_move;

const MAX_NAMED: usize = 4;
/// Costs below this count as this in a gain, which would otherwise have no bound.
const LEAST_COST_S: f64 = 0.0001;

pub(crate) fn record(run: &mut Run, DeedReport { deed, age, .. }: DeedReport, events: &mut Events) {
    match deed {
        Deed::Decided { region, mut steps, why, before, expected, is_undoing } => {
            steps.retain(|step| run.instance(step.instance).is_some());
            let (kind, verb) = match (run.definition.adapt, is_undoing) {
                (Adapt::Advise, _) => ("adapt-advised", "should move"),
                (_, true) => ("adapt-undone", "is to move back"),
                (_, false) => ("adapt-started", "is to move"),
            };
            let describe = |Step { instance, from, to }: &Step| {
                format!("{} {verb} from `{from}` to `{to}`", run.outline().describe(*instance))
            };
            let mut named = Vec::from_iter(steps.iter().take(MAX_NAMED).map(describe));
            named.extend((steps.len() > MAX_NAMED).then(|| format!("and {} more", steps.len() - MAX_NAMED)));
            let detail = |Step { instance, from, to }: &Step| json!({ "stage": run.outline().stage(instance.stage).name, "instance": instance.index, "from": from, "to": to });
            let details = json!({
                "region": region,
                "moves": steps.iter().map(detail).collect::<Value>(),
                "cost_ms": milliseconds(before),
                "expected_cost_ms": milliseconds(expected),
                "expected_gain": gain(before, expected),
            });
            events.record_past(
                age,
                kind,
                About::plan(run.name()),
                &format!("{}: {why}", named.join(", ")),
                details,
            );
            run.live.grounds.extend(steps.iter().map(|step| (step.instance, why.clone())));
        }
        Deed::Moved(step, outcome) if run.instance(step.instance).is_some() => {
            let why = run
                .live
                .grounds
                .remove(&step.instance)
                .map(|why| format!(", since {why}"))
                .unwrap_or_default();
            if matches!(outcome, MoveOutcome::Moved(_)) {
                let reason = format!("its leader moved it there from node `{}`{why}", step.from);
                run.give_reasons([(step.instance, reason)].into());
            }
            tell_of_move(run, events, (&step, age), None, Some(&outcome));
        }
        Deed::Assessed { region, before, seen } if region < run.regions.len() => {
            let [before_ms, seen_ms] = [before, seen].map(milliseconds);
            let verdict = if seen_ms < before_ms { "helped" } else { "did not help" };
            let of = run.outline().describe_region(region);
            let message = format!(
                "the moves in {of} {verdict}: its cost was {before_ms:.1} ms, and is {seen_ms:.1} ms"
            );
            let details = json!({ "region": region, "cost_ms": before_ms, "seen_cost_ms": seen_ms, "seen_gain": gain(before, seen) });
            events.record_past(age, "adapt-assessed", About::plan(run.name()), &message, details);
            run.regions[region].is_left_behind |= seen_ms < before_ms;
        }
        Deed::Moved(..) | Deed::Assessed { .. } => {}
    }
}

fn milliseconds(cost: Cost) -> f64 {
    crate::view::figure(cost.total_s() * 1e3)
}

fn gain(before: Cost, after: Cost) -> f64 {
    crate::view::figure(before.total_s().max(LEAST_COST_S) / after.total_s().max(LEAST_COST_S))
}
