//! `garua savepoint`.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use garua_coordinator::api::Savepoint;
use garua_coordinator::client::Client;
use garua_coordinator::{SAVEPOINT_MAGIC, verify_savepoint};
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Options, Session, tables};
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum SavepointCommand {
    /// Save a running plan's state on the coordinator, for `garua apply --from-savepoint`
    Take {
        plan: String,
        name: String,
        #[command(flatten)]
        options: Options,
    },
    /// Show the coordinator's savepoints
    List {
        #[command(flatten)]
        options: Options,
    },
    /// Copy a savepoint to a file
    Export {
        name: String,
        file: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Give the coordinator an exported savepoint, under any name
    Import {
        name: String,
        file: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Remove a savepoint
    Delete {
        name: String,
        #[command(flatten)]
        options: Options,
    },
}

pub(super) fn run(
    command: SavepointCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    let row = |savepoint: &Savepoint| tables::savepoints(std::slice::from_ref(savepoint));
    match command {
        SavepointCommand::Take { plan, name, options } => {
            let session = open(options)?;
            session.show(&session.client.take_savepoint(&plan, &name)?, row)
        }
        SavepointCommand::List { options } => open(options)?.list(Client::savepoints, tables::savepoints),
        SavepointCommand::Export { name, file, options } => export(&open(options)?, &name, &file),
        SavepointCommand::Import { name, file, options } => {
            let session = open(options)?;
            session.show(&session.client.import_savepoint(&name, &open_whole(&file)?)?, row)
        }
        SavepointCommand::Delete { name, options } => {
            open(options)?.delete("savepoint", &name, Client::delete_savepoint)
        }
    }
}

fn export(session: &Session, name: &str, path: &Path) -> Result<(), Failure> {
    let shown = path.display();
    super::refuse_to_replace_another_kind(path, "savepoint", SAVEPOINT_MAGIC)?;
    let mut arriving = session.client.export_savepoint(name)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut copy = || -> Result<u64, Box<dyn std::error::Error>> {
        let mut draft = NamedTempFile::new_in(folder)?;
        let bytes = io::copy(&mut arriving, &mut draft)?;
        verify_savepoint(draft.reopen()?)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()?;
        Ok(bytes)
    };
    let bytes = copy()
        .map_err(|error| Failure::running(format!("cannot export savepoint `{name}` to {shown}: {error}")))?;
    let saved = json!({ "name": name, "file": shown.to_string(), "bytes": bytes });
    session.show(&saved, |_| format!("{shown} holds savepoint `{name}`"))
}

/// The coordinator checks it too, but only once all of it has been sent.
fn open_whole(path: &Path) -> Result<File, Failure> {
    let open = || -> Result<File, Box<dyn std::error::Error>> {
        if !path.metadata()?.is_file() {
            return Err("it is not a plain file".into());
        }
        let mut file = File::open(path)?;
        verify_savepoint(&file)?;
        file.rewind()?;
        Ok(file)
    };
    open().map_err(|error| Failure::usage(format!("cannot import {}: {error}", path.display())))
}
