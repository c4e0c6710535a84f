//! `garua check`.

mod fleet;

use std::path::PathBuf;

use garua_plan::{PlanError, Port};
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
    let mut checked =
        plan_file::check_here(&arguments.plan, on_a_cluster, registry, 1, &arguments.site.or_made_up())?;
    let invalid = |error| plan_file::invalid(&arguments.plan, &error);
    cut_as_placed(&mut checked.graph);
    let fleet_notes = fleet::notes(&checked.plan, &checked.graph).map_err(invalid)?;
    let regions = region_table(&checked, registry).map_err(invalid)?;
    let CheckedPlan { mut graph, obstacles, .. } = checked;
    graph.notes.extend(fleet_notes);
    for obstacle in obstacles {
        terminal::note(&format!("warning: it cannot run on this machine: {obstacle}"));
    }
    let rows: Vec<Vec<String>> =
        graph.stages.iter().enumerate().map(|(position, stage)| row(&graph, position, stage)).collect();
    terminal::print(&format!("The plan `{}` is valid.\n\n", graph.name))?;
    terminal::print(&terminal::table(&["stage", "type", "instances", "inputs", "fields"], &rows))?;
    terminal::print(&format!("\n{regions}"))?;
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

/// As far as the plan alone tells its regions.
fn cut_as_placed(graph: &mut Graph) {
    let pins: Vec<_> = graph.stages.iter().map(|stage| stage.place.clone()).collect();
    check::cut(graph, &pins);
}

fn region_table(checked: &CheckedPlan, registry: &Registry) -> Result<String, PlanError> {
    const HEADER: [&str; 4] = ["part", "region", "stages", "journals"];
    let rows_of = |graph: &Graph| Vec::from_iter((0..graph.regions.len()).map(|at| region_row(graph, at)));
    let Some(at_site @ (fleet, _)) = &checked.fleet else {
        return Ok(terminal::table(&HEADER[1..], &rows_of(&checked.graph)));
    };
    let mut rows = Vec::new();
    for (part, graph) in fleet::parts(at_site, checked, registry).map_err(|error| fleet.locate(error))? {
        rows.extend(rows_of(&graph).into_iter().map(|row| [vec![part.to_owned()], row].concat()));
    }
    Ok(terminal::table(&HEADER, &rows))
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
