//! `garua restore`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use garua_coordinator::{Backup, MAX_BACKUP_BYTES};

use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct RestoreArguments {
    /// What `garua backup` wrote
    file: PathBuf,
    /// An empty or new folder, to start a coordinator on
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub(crate) fn restore(arguments: RestoreArguments, settings: &Settings) -> Result<(), Failure> {
    let data = settings.require(arguments.data, "data")?;
    let name = arguments.file.display();
    let mut bytes = Vec::new();
    File::open(&arguments.file)
        .and_then(|file| file.take(MAX_BACKUP_BYTES).read_to_end(&mut bytes))
        .map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
    let backup = Backup::parse(&bytes).map_err(|error| Failure::usage(format!("{name}: {error}")))?;
    let made_at = backup.made_at();
    backup.restore(&data).map_err(Failure::running)?;
    terminal::print(&format!(
        "{} holds the state of {made_at}; start a coordinator on it once the old one has stopped",
        data.display()
    ))
}
