//! `garua check`.

use std::path::PathBuf;

use garua_plan::Port;
use garua_stage::{Graph, Registry, Stage};

use crate::failure::Failure;
use crate::plan_file::{self, LocalPlan};
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct CheckArguments {
    /// A .toml or .json file
    plan: PathBuf,
}

pub(crate) fn check(arguments: &CheckArguments, registry: &Registry) -> Result<(), Failure> {
    let LocalPlan { graph, obstacles, .. } = plan_file::check_here(&arguments.plan, registry, 1)?;
    for obstacle in obstacles {
        terminal::note(&format!("warning: it cannot run on this machine: {obstacle}"));
    }
    let rows: Vec<Vec<String>> =
        graph.stages.iter().enumerate().map(|(position, stage)| row(&graph, position, stage)).collect();
    terminal::print(&format!("The plan `{}` is valid.\n\n", graph.name))?;
    terminal::print(&terminal::table(&["stage", "type", "instances", "inputs", "fields"], &rows))?;
    if !graph.notes.is_empty() {
        terminal::print(&graph.notes.iter().map(|note| format!("\nnote: {note}")).collect::<String>())?;
    }
    Ok(())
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
    vec![
        stage.name.clone(),
        stage.type_name.clone(),
        stage.instances.to_string(),
        inputs.collect::<Vec<_>>().join(", "),
        fields.collect::<Vec<_>>().join(", "),
    ]
}
