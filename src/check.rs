//! `garua check`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use garua_plan::{Plan, PlanError, Port};
use garua_stage::{Graph, Registry, Release, Stage, check, written_name};

use crate::failure::Failure;
use crate::plan_file::{self, CheckedPlan, SiteFlags};
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct CheckArguments {
    /// A .toml or .json file
    plan: PathBuf,
    #[command(flatten)]
    site: SiteFlags,
}

pub(crate) fn check(arguments: CheckArguments, registry: &Registry) -> Result<(), Failure> {
    let (text, plan) = plan_file::read(&arguments.plan)?;
    let is_fleet = plan.stages.iter().any(|stage| stage.each.is_some());
    let on_a_cluster = (text, if is_fleet { plan } else { registry.split(plan) });
    let CheckedPlan { mut graph, plan, obstacles, .. } =
        plan_file::check_here(&arguments.plan, on_a_cluster, registry, 1, &arguments.site.or_made_up())?;
    let pins: Vec<_> = graph.stages.iter().map(|stage| stage.place.clone()).collect();
    check::cut(&mut graph, &pins);
    graph
        .notes
        .extend(fleet_notes(&plan, &graph).map_err(|error| plan_file::invalid(&arguments.plan, &error))?);
    for obstacle in obstacles {
        terminal::note(&format!("warning: it cannot run on this machine: {obstacle}"));
    }
    let rows: Vec<Vec<String>> =
        graph.stages.iter().enumerate().map(|(position, stage)| row(&graph, position, stage)).collect();
    terminal::print(&format!("The plan `{}` is valid.\n\n", graph.name))?;
    terminal::print(&terminal::table(&["stage", "type", "instances", "inputs", "fields"], &rows))?;
    let regions: Vec<Vec<String>> =
        (0..graph.regions.len()).map(|region| region_row(&graph, region)).collect();
    terminal::print(&format!("\n{}", terminal::table(&["region", "stages", "journals"], &regions)))?;
    let sinks = graph.stages.iter().filter(|stage| stage.output().is_none());
    let sinks: Vec<Vec<String>> = sinks
        .map(|sink| {
            vec![
                sink.name.clone(),
                graph.describe_guarantee(sink),
                when(graph.writes_at_commits(sink)).to_owned(),
            ]
        })
        .collect();
    terminal::print(&format!("\n{}", terminal::table(&["sink", "guarantee", "writes"], &sinks)))?;
    let notes = graph.all_notes();
    if !notes.is_empty() {
        terminal::print(&notes.iter().map(|note| format!("\nnote: {note}")).collect::<String>())?;
    }
    Ok(())
}

/// What one site stands for, and what leaves it.
fn fleet_notes(plan: &Plan, graph: &Graph) -> Result<Vec<String>, PlanError> {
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

fn when(waits_for_commits: bool) -> &'static str {
    if waits_for_commits { "at each commit" } else { "at once" }
}

fn region_row(graph: &Graph, position: usize) -> Vec<String> {
    let (region, name) = (&graph.regions[position], |stage: usize| graph.stages[stage].name.as_str());
    let journals =
        graph.edges.iter().filter(|edge| graph.stages[edge.from].region == position).filter_map(|edge| {
            let when = when(edge.journal?.release == Release::Committed);
            Some(format!("{} to {} {when}", name(edge.from), name(edge.to)))
        });
    vec![
        region.home.as_ref().map_or("shared".to_owned(), ToString::to_string),
        region.stages.iter().map(|stage| name(*stage)).collect::<Vec<_>>().join(", "),
        journals.collect::<Vec<_>>().join(", "),
    ]
}

fn row(graph: &Graph, position: usize, stage: &Stage) -> Vec<String> {
    let inputs = graph.edges.iter().filter(|edge| edge.to == position).map(|edge| {
        format!(
            "{}{}",
            graph.stages[edge.from].name,
            if edge.port == Port::Rejected { ".rejected" } else { "" }
        )
    });
    let schema = stage.output().unwrap_or(&stage.input);
    let named = schema.names().zip(schema.fields()).map(|(name, field)| format!("{name} {}", field.kind));
    let fields = named.chain(schema.is_open().then(|| "...".to_owned()));
    let fields = match stage.is_first_half() {
        true => format!("totals for `{}`", written_name(&stage.name)),
        false => fields.collect::<Vec<_>>().join(", "),
    };
    vec![
        stage.name.clone(),
        stage.type_name.clone(),
        stage.instances.to_string(),
        inputs.collect::<Vec<_>>().join(", "),
        fields,
    ]
}
