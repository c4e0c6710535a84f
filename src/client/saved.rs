//! `garua saved`.

use std::path::PathBuf;

use garua_coordinator::api::{SaveStage, SavedRole, SavedStage};
use garua_coordinator::client::Client;
use garua_plan::{PlanText, Syntax};

use super::tables::{self, to_the_second};
use super::{Options, Session};
use crate::failure::Failure;
use crate::plan_file;

#[derive(clap::Subcommand)]
pub(crate) enum SavedCommand {
    /// Show the saved sources and sinks, and the plans that use them
    List {
        #[command(flatten)]
        options: Options,
    },
    /// Print one, as a table for a plan
    Show {
        name: String,
        #[command(flatten)]
        options: Options,
    },
    /// Save a source or a sink
    Put {
        name: String,
        #[command(flatten)]
        file: StageFile,
        /// A few words on what it is
        #[arg(long, value_name = "TEXT", default_value = "")]
        description: String,
        /// Replace it even if another user has saved it
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Remove one; the plans that use it keep their copies
    Delete {
        name: String,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct StageFile {
    /// A TOML file of a source's keys
    #[arg(long, value_name = "FILE")]
    source: Option<PathBuf>,
    /// A TOML file of a sink's keys, without `inputs`
    #[arg(long, value_name = "FILE")]
    sink: Option<PathBuf>,
}

pub(super) fn run(
    command: SavedCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        SavedCommand::List { options } => open(options)?.list(Client::saved_stages, listing),
        SavedCommand::Show { name, options } => {
            let session = open(options)?;
            let saved = session.client.saved_stage(&name)?;
            session.show(&saved, |saved| format!("[{}s.{}]\n{}", saved.role, saved.name, saved.text))
        }
        SavedCommand::Put { name, file, description, replace, options } => {
            let role = if file.source.is_some() { SavedRole::Source } else { SavedRole::Sink };
            let path = file.source.or(file.sink).unwrap_or_default();
            let text = PlanText::from_bytes(&plan_file::read_bounded(&path)?, Syntax::Toml);
            let text = text.map_err(|error| plan_file::invalid(&path, &error))?.text;
            let (session, request) = (open(options)?, SaveStage { role, text, description });
            let replacing =
                (replace && session.client.saved_stage(&name).is_ok()).then(|| session.client.based_on(None));
            let saved = replacing.as_ref().unwrap_or(&session.client).save_stage(&name, &request)?;
            session.show(&saved, |_| format!("the {role} `{name}` is saved"))
        }
        SavedCommand::Delete { name, options } => {
            open(options)?.delete("the saved stage", &name, Client::delete_saved_stage)
        }
    }
}

fn listing(saved: &[SavedStage]) -> String {
    let row = |it: &SavedStage| {
        let uses = Vec::from_iter(it.uses.iter().map(|used| format!("{} ({})", used.plan, used.state)));
        vec![
            it.name.clone(),
            it.role.to_string(),
            it.type_name.clone(),
            if uses.is_empty() { "-".to_owned() } else { uses.join(", ") },
            to_the_second(&it.updated_at),
            it.updated_by.clone(),
            it.description.clone(),
        ]
    };
    tables::listing(
        "no source or sink is saved",
        &["name", "role", "type", "used by", "updated", "by", "description"],
        saved,
        row,
    )
}
