//! Finding where one key's records can overtake each other on their way to a stage that depends on their order.

use garua_plan::Port;

use super::{key_of, needs_order};
use crate::{Edge, Graph, Route, Stage};

pub(super) fn notes(graph: &Graph) -> Vec<String> {
    let ordered = graph.stages.iter().enumerate().filter(|(_, stage)| needs_order(stage));
    let note = |(position, stage): (usize, &Stage)| {
        let cause = reordering(graph, position)?;
        Some(format!(
            "`{}` depends on the order of each key's records, but {cause}, so its results may differ from run to run",
            stage.name
        ))
    };
    ordered.filter_map(note).collect()
}

/// Walks back from `target` for as long as the records are the same ones.
fn reordering(graph: &Graph, target: usize) -> Option<String> {
    let stage = &graph.stages[target];
    let key: Vec<&str> = key_of(stage)?.iter().map(|at| stage.input.fields()[*at].name.as_str()).collect();
    let mut reaches = vec![false; target + 1];
    reaches[target] = true;
    for edge in graph.edges.iter().rev().filter(|edge| edge.to <= target && edge.port == Port::Main) {
        let receiver = &graph.stages[edge.to];
        let makes_new_records = receiver.operator().is_none_or(|operator| operator.overwrites.is_none());
        if !reaches[edge.to] || edge.to != target && makes_new_records {
            continue;
        }
        if edge.to != target && receiver.instances > 1 && splits_key(edge, receiver, &key) {
            return Some(format!("`{}` spreads them over its instances", receiver.name));
        }
        if std::mem::replace(&mut reaches[edge.from], true) {
            return Some(format!("they come from `{}` by more than one path", graph.stages[edge.from].name));
        }
    }
    None
}

/// Whether records with one value of `key` may go to different instances.
fn splits_key(edge: &Edge, receiver: &Stage, key: &[&str]) -> bool {
    match &edge.route {
        Route::Forward | Route::Global => false,
        Route::Keys(values) => !values.iter().all(|value| {
            value.as_field().is_some_and(|at| key.contains(&receiver.input.fields()[at].name.as_str()))
        }),
        Route::Shuffle | Route::All | Route::Direct(_) => true,
    }
}
