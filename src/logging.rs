//! Logs, on standard error.

use std::io::IsTerminal;
use std::str::FromStr;
use std::sync::OnceLock;

use garua_instance::SPAN_TARGET;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure::Failure;

/// Libraries say much at `info`, and quinn warns of every packet that it cannot send on a dead link.
const SERVER_FILTER: &str = "warn,garua=info,quinn=error";

/// Other commands report rejected records themselves.
const COMMAND_FILTER: &str = "warn,garua_instance=error,garua_span=off";

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("use text or json"),
        }
    }
}

pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

pub(crate) fn start(filter: Option<&str>, format: Format, serves: bool) -> Result<(), Failure> {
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
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match FORMAT.get_or_init(|| format) {
        Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).with_target(false).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // What the API shows of an instance does not depend on --log.
    let of_instances =
        [("garua", Level::INFO), ("garua_instance", Level::DEBUG), (SPAN_TARGET, Level::ERROR)];
    let logbook = serves.then(|| garua_node::Logbook.with_filter(Targets::new().with_targets(of_instances)));
    tracing_subscriber::registry()
        .with(lines.with_filter(targets))
        .with(logbook)
        .try_init()
        .map_err(Failure::running)
}
