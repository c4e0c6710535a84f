//! What `garua check` says of a plan with `each`.

use std::collections::BTreeSet;

use garua_plan::{
    End, Fleet, INBOX_TYPE, OUTBOX_TYPE, Plan, PlanError, PlanText, Port, Site, StagePlan, outbox_name,
};
use garua_stage::{Define, Graph, Registry, check};
use serde_json::{Map, json};

use crate::plan_file::CheckedPlan;

/// What one site stands for, and what leaves it.
pub(super) fn notes(plan: &Plan, graph: &Graph) -> Result<Vec<String>, PlanError> {
    let labels = BTreeSet::from_iter(plan.stages.iter().filter_map(|stage| stage.each.as_deref()));
    let Some(site) = plan.stages.iter().find_map(|stage| stage.own_site()) else { return Ok(Vec::new()) };
    let labels = Vec::from_iter(labels).join("` or `");
    let mut notes = vec![format!("site `{site}` stands for each site with the label `{labels}`")];
    let is_each = |stage: usize| plan.stages[stage].each.is_some();
    for edge in graph.edges.iter().filter(|edge| is_each(edge.from) && !is_each(edge.to)) {
        let [from, to] = [edge.from, edge.to].map(|end| &graph.stages[end].name);
        if graph.stages[edge.to].takes_images() {
            let cause = format!("images cannot pass from `{from}`, which has `each`, to a stage without");
            let mut error = PlanError::new(cause).with_fix("drop them in a `map` stage with `each`");
            error.stage = Some(to.clone());
            return Err(error);
        }
        let what = if edge.port == Port::Rejected { "rejects" } else { "puts out" };
        notes.push(format!("all that `{from}` {what} leaves each site, for `{to}`"));
    }
    Ok(notes)
}

/// The share of `site` and the core, each with what users call it. A cluster runs them apart, so each has regions
/// of its own.
pub(super) fn parts(
    (fleet, site): &(Fleet, Site),
    whole: &CheckedPlan,
    registry: &Registry,
) -> Result<Vec<(&'static str, Graph)>, PlanError> {
    let graph_of = |text: PlanText| {
        let plan = registry.split(Plan::parse(&text, None)?);
        let facts = |stage: &StagePlan| whole.plan.position(&stage.name).map(|at| whole.facts[at].clone());
        let facts = Vec::from_iter(plan.stages.iter().map(|stage| facts(stage).unwrap_or_default()));
        let mut graph = check::check(&plan, registry, &facts, 1)?;
        super::cut_as_placed(&mut graph);
        Ok::<_, PlanError>(graph)
    };
    let outbox =
        |((sender, _), crossing)| End { sender, crossing, keys: json!({ "type": OUTBOX_TYPE, "outbox": 0 }) };
    let outboxes = Vec::from_iter(fleet.crossings().into_iter().zip(1..).map(outbox));
    let has_share = !fleet.stages_at(site).is_empty();
    let share = has_share.then(|| graph_of(fleet.share(site, &outboxes)?)).transpose()?;

    let inbox = |End { sender, crossing, .. }| {
        let sent =
            share.as_ref().and_then(|it| Some(it.stages[it.position(&outbox_name(crossing))?].input.clone()));
        let sent = sent.unwrap_or_default();
        let fields =
            sent.names().zip(sent.fields()).map(|(name, it)| (name.to_owned(), json!(it.kind.name())));
        let keys = json!({
            "type": INBOX_TYPE,
            "crossing": crossing,
            "fields": Map::from_iter(fields),
            "open": sent.is_open(),
            "place": common_place(fleet),
        });
        End { sender, crossing, keys }
    };
    let is_join =
        |stage: &StagePlan| registry.type_of(stage).is_ok_and(|it| matches!(it.define, Define::Join(_)));
    let core =
        fleet.core(&Vec::from_iter(outboxes.into_iter().map(inbox)), is_join).map(graph_of).transpose()?;
    Ok(share.map(|graph| ("each site", graph)).into_iter().chain(core.map(|graph| ("core", graph))).collect())
}

/// That of all the core's placed stages, as written. The coordinator puts the inboxes there.
fn common_place(fleet: &Fleet) -> Option<serde_json::Value> {
    let mut placed = fleet.core_stages().filter(|stage| stage.place.is_some());
    let first = placed.next()?;
    let place = first.settings.setting("place")?.json();
    placed.all(|other| other.place == first.place).then_some(place)
}
