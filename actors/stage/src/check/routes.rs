//! Which instance gets each record of an edge.

use garua_expr::Expr;
use garua_plan::{Grouping, Plan, PlanError, Port, Setting, StagePlan};
use garua_record::FieldType;

use super::{downstream, key_of, needs_order, upstream};
use crate::{Graph, Route, Stage, fields};

pub(super) fn check_groupings(planned: &StagePlan, stage: &Stage) -> Result<(), PlanError> {
    let mut groupings = planned.inputs.iter().filter_map(|input| input.grouping.as_ref());
    groupings.try_for_each(|(grouping, setting)| chosen(grouping, setting, stage).map(drop))
}

pub(super) fn decide(graph: &mut Graph, plan: &Plan) -> Result<(), PlanError> {
    let order_ahead = downstream(graph, needs_order);
    let order_behind = upstream(graph, |stage| key_of(stage).is_some());
    let inputs = plan.stages.iter().flat_map(|stage| &stage.inputs);
    for (position, input) in inputs.enumerate() {
        let (from, to) = (graph.edges[position].from, graph.edges[position].to);
        let stage = &graph.stages[to];
        let route = match (&input.grouping, key_of(stage)) {
            (Some((grouping, setting)), None) => chosen(grouping, setting, stage)?,
            _ if stage.instances == 1 => Route::Forward,
            (_, Some(key)) => by_fields(stage, key),
            _ if stage.instances == graph.stages[from].instances => Route::Forward,
            _ if order_ahead[to] || order_behind[to] => ordered_route(graph, from, to, order_ahead[to]),
            _ => Route::Shuffle,
        };
        graph.edges[position].route = route;
    }
    Ok(())
}

/// The route that the plan asks for.
fn chosen(grouping: &Grouping, setting: &Setting, stage: &Stage) -> Result<Route, PlanError> {
    let compile =
        |sql| Expr::compile(sql, &stage.input).map_err(|error| fields::expression_error(setting, error));
    let positions = |names: &[String]| -> Result<Vec<usize>, PlanError> {
        names.iter().map(|name| fields::find_key(name, &stage.input, setting)).collect()
    };
    if let Some(key) = key_of(stage) {
        return match grouping {
            Grouping::Fields(names) if positions(names)? == key => Ok(by_fields(stage, key)),
            Grouping::Global if key.is_empty() => Ok(Route::Global),
            _ => Err(setting
                .error("a stage with state is always grouped by its `key`")
                .with_fix("remove the grouping")),
        };
    }
    Ok(match grouping {
        Grouping::Shuffle => Route::Shuffle,
        Grouping::All => Route::All,
        Grouping::Global => Route::Global,
        Grouping::Fields(names) => by_fields(stage, &positions(names)?),
        Grouping::Custom(sql) => Route::Keys(vec![compile(sql)?]),
        Grouping::Direct(sql) => Route::Direct(
            compile(sql)?.coerce(FieldType::Int).map_err(|error| fields::expression_error(setting, error))?,
        ),
    })
}

fn by_fields(stage: &Stage, positions: &[usize]) -> Route {
    Route::Keys(positions.iter().map(|position| Expr::field(&stage.input, *position)).collect())
}

/// A stateless stage near keyed ones must not reorder a key's records. It spreads them by that key if it
/// has the key's fields; otherwise each sender keeps to one of its instances.
fn ordered_route(graph: &Graph, from: usize, to: usize, order_ahead: bool) -> Route {
    let stage = &graph.stages[to];
    let names = if order_ahead { key_ahead(graph, to) } else { key_behind(graph, from) };
    let positions: Option<Vec<usize>> =
        names.and_then(|names| names.iter().map(|name| stage.input.index_of(name)).collect());
    positions.filter(|key| !key.is_empty()).map_or(Route::Forward, |key| by_fields(stage, &key))
}

/// The key of the keyed stage that a chain of stateless ones leads to, if the chain leaves its fields alone.
fn key_ahead(graph: &Graph, position: usize) -> Option<Vec<&str>> {
    let stage = &graph.stages[position];
    if let Some(key) = key_names(stage) {
        return Some(key);
    }
    let readers = graph.edges.iter().filter(|edge| edge.from == position && edge.port == Port::Main);
    let mut operators = readers.filter(|edge| graph.stages[edge.to].operator().is_some());
    let (only, None) = (operators.next()?, operators.next()) else { return None };
    key_ahead(graph, only.to).filter(|key| leaves_alone(stage, key))
}

/// The key of the keyed stage that a chain of stateless ones comes from, on the same condition.
fn key_behind(graph: &Graph, position: usize) -> Option<Vec<&str>> {
    let stage = &graph.stages[position];
    if let Some(key) = key_names(stage) {
        return Some(key);
    }
    let mut inputs = graph.edges.iter().filter(|edge| edge.to == position);
    let (only, None) = (inputs.next()?, inputs.next()) else { return None };
    key_behind(graph, only.from).filter(|key| leaves_alone(stage, key))
}

fn key_names(stage: &Stage) -> Option<Vec<&str>> {
    Some(key_of(stage)?.iter().map(|at| stage.input.fields()[*at].name.as_str()).collect())
}

fn leaves_alone(stage: &Stage, names: &[&str]) -> bool {
    let overwritten = stage.operator().and_then(|operator| operator.overwrites.as_ref());
    overwritten.is_some_and(|overwritten| !overwritten.iter().any(|name| names.contains(&name.as_str())))
}
