//! Logs, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure::Failure;

/// Libraries say much at `info`, and quinn warns of every packet that it cannot send on a dead link.
const SERVER_FILTER: &str = "warn,garua=info,quinn=error";

/// Other commands report rejected records themselves.
const COMMAND_FILTER: &str = "warn,garua_instance=error";

pub(crate) fn start(filter: Option<&str>, serves: bool) -> Result<(), Failure> {
    const LEVELS: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];
    let filter = filter.unwrap_or(if serves { SERVER_FILTER } else { COMMAND_FILTER });
    // A bare word that is no level would be taken for a module, and silence everything else.
    let is_valid = |part: &str| part.contains('=') || LEVELS.contains(&part.to_lowercase().as_str());
    let targets =
        filter.parse::<Targets>().ok().filter(|_| filter.split(',').all(is_valid)).ok_or_else(|| {
            Failure::usage(format!(
                "--log {filter:?}: use one of {}, or a list of MODULE=LEVEL",
                LEVELS.join(", ")
            ))
        })?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(targets).try_init().map_err(Failure::running)
}
