//! `garua explain`.

use garua_coordinator::api::{Action, Alternative, Explanation, Whereabouts};
use garua_record::suggest::printable;

use super::{Session, tables};
use crate::failure::Failure;
use crate::terminal::table;

/// For each instance, when a whole plan is shown.
const MAX_ALTERNATIVES: usize = 4;

impl Session {
    pub(super) fn explain(&self, plan: &str, stage: Option<&str>) -> Result<(), Failure> {
        let most = if stage.is_some() { usize::MAX } else { MAX_ALTERNATIVES };
        self.show(&self.client.explain(plan, stage)?, |found| explanation(found, most))
    }
}

fn explanation(
    Explanation { plan, policy, aim, adapt, instances, actions }: &Explanation,
    most: usize,
) -> String {
    let aim = aim.as_ref().map(|aim| format!(", aiming at {aim}")).unwrap_or_default();
    let mut parts = vec![printable(&format!("plan `{plan}`: policy {policy}{aim}; adapt = {adapt}"))];
    parts.extend(instances.iter().map(|instance| whereabouts(instance, most)));
    if !actions.is_empty() {
        let header = ["time", "expected gain", "seen gain", "action"];
        parts.push(table(&header, &Vec::from_iter(actions.iter().map(action))));
    }
    parts.join("\n\n")
}

fn whereabouts(instance: &Whereabouts, most: usize) -> String {
    let Whereabouts { stage, index, node, reason, stays_because, alternatives, weighed_age_s } = instance;
    let mut lines = vec![printable(&format!("`{stage}` {index} is on node `{node}`: {reason}"))];
    lines.extend(stays_because.iter().map(|cause| printable(&format!("  it stays: {cause}"))));
    if let Some(age_s) = weighed_age_s {
        let shown = alternatives.iter().enumerate().filter(|(rank, it)| *rank < most || it.node == *node);
        let rows = Vec::from_iter(shown.map(|(_, it)| alternative(it, node)));
        lines.push(format!(
            "  {age_s:.0} s ago, with just this instance on another node, its region would have cost, in ms:"
        ));
        let costs = table(&["node", "cost", "delay", "load", "nodes", "move", ""], &rows);
        lines.extend(costs.lines().map(|line| format!("  {line}")));
    }
    lines.join("\n")
}

fn alternative(it: &Alternative, present: &str) -> Vec<String> {
    let costs = [it.cost_ms, it.delay_ms, it.load_ms, it.nodes_ms, it.move_ms].map(|ms| format!("{ms:.1}"));
    let remark = if it.node == present { "here" } else { "" };
    [it.node.clone()].into_iter().chain(costs).chain([remark.to_owned()]).collect()
}

fn action(action: &Action) -> Vec<String> {
    let gain = |gain: Option<f64>| gain.map_or("-".to_owned(), |gain| format!("{gain:.2}x"));
    vec![
        tables::to_the_second(&action.time),
        gain(action.expected_gain),
        gain(action.seen_gain),
        action.message.clone(),
    ]
}
