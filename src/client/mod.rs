//! The commands that are clients of a coordinator's REST API.

mod accounts;
mod connection;
mod explain;
mod gateway;
mod nodes;
mod operations;
mod outages;
mod passes;
mod plans;
mod query;
mod saved;
mod savepoints;
mod sites;
mod stage_types;
mod stages;
mod streams;
mod tables;
mod watching;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use garua_coordinator::api::LogQuery;
use garua_coordinator::client::{Client, ClientError};
use garua_coordinator::{BACKUP_MAGIC, Backup};
use garua_transport::write_private;
use serde::Serialize;

use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal;
use connection::Connection;
use savepoints::SavepointCommand;
pub(crate) use stage_types::{StagesArguments, stages};
use streams::StreamsCommand;

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub(crate) enum ClientCommand {
    #[command(flatten)]
    Plan(plans::PlanCommand),
    /// Show a cluster's plans, or one plan's instances
    Status {
        /// The plan's name, or PLAN@SITE for one site's share of it
        plan: Option<String>,
        /// Show the node that has this data folder instead, which needs no coordinator
        #[arg(long, value_name = "DIR", conflicts_with_all = ["dir", "api"])]
        data: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Show a cluster's nodes
    Nodes {
        #[command(flatten)]
        options: Options,
    },
    /// Show why a plan's instances are where they are, what other nodes would cost, and what was done unasked
    Explain {
        plan: String,
        /// Only this stage, with all its alternatives
        stage: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    #[command(flatten)]
    Site(sites::SiteCommand),
    #[command(flatten)]
    Stage(stages::StageCommand),
    #[command(flatten)]
    Node(nodes::NodeCommand),
    #[command(flatten)]
    Operation(operations::OperationCommand),
    /// Show what happened in a cluster, and why
    Events {
        /// Only this plan's
        #[arg(long)]
        plan: Option<String>,
        /// Go on showing new events; with --json, one a line
        #[arg(long)]
        follow: bool,
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        options: Options,
    },
    /// Show the records that a `recent` stage keeps
    Query(query::QueryArguments),
    /// Show the rejected records that a plan has kept
    Rejected {
        plan: String,
        #[command(flatten)]
        options: Options,
    },
    /// Change the pace of a running source
    Rate {
        plan: String,
        stage: String,
        /// Records a second, or "unlimited"
        rate: Pace,
        #[command(flatten)]
        options: Options,
    },
    /// Stop a plan and remove its state
    Delete {
        plan: String,
        #[command(flatten)]
        options: Options,
    },
    /// Save a running plan's state under a name, and manage such savepoints
    #[command(subcommand)]
    Savepoint(SavepointCommand),
    /// Check a plan file against a cluster, even an unfinished one, and show its stages' fields
    Fields(stage_types::FieldsArguments),
    /// Keep sources and sinks for use in other plans
    #[command(subcommand)]
    Saved(saved::SavedCommand),
    /// Show the named streams that plans publish and subscribe to, and remove them
    #[command(subcommand)]
    Streams(StreamsCommand),
    #[command(flatten)]
    Watch(watching::WatchCommand),
    #[command(flatten)]
    Account(accounts::AccountCommand),
    #[command(flatten)]
    Pass(passes::PassCommand),
    /// Save all that the coordinator keeps, its secrets included, for `garua restore`
    Backup {
        file: PathBuf,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print JSON, as the API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// A part of a list whose ids rise.
#[derive(clap::Args)]
pub(crate) struct Page {
    /// Show at most so many [default: 1000]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Show the first that follow this id, and not the latest
    #[arg(long, value_name = "ID")]
    after: Option<u64>,
    /// Show only those before this id
    #[arg(long, value_name = "ID")]
    before: Option<u64>,
}

/// Whether a command that begins an operation waits for its end.
#[derive(clap::Args)]
pub(crate) struct Waiting {
    /// Wait for the outcome, as it does by default
    #[arg(long, display_order = 50, overrides_with = "no_wait")]
    wait: bool,
    /// Return as soon as the operation is queued
    #[arg(long, display_order = 50)]
    no_wait: bool,
}

impl From<Page> for LogQuery {
    fn from(Page { limit, after, before }: Page) -> Self {
        Self { limit, after, before }
    }
}

/// Records a second, if limited.
#[derive(Clone)]
pub(crate) struct Pace(Option<f64>);

/// A call that removes what has a name or an id.
type Removal = fn(&Client, &str) -> Result<(), ClientError>;

struct Session {
    client: Client,
    json: bool,
}

pub(crate) fn run(command: ClientCommand, config: &Settings) -> Result<(), Failure> {
    let open = |options: Options| -> Result<Session, Failure> {
        Ok(Session { client: options.connection.client(config)?, json: options.json })
    };
    match command {
        ClientCommand::Plan(command) => plans::run(command, open),
        ClientCommand::Status { plan, data, options } => {
            let is_local = data.is_some() || !options.connection.is_named(config)?;
            match config.pick(data, "data")?.filter(|_| is_local) {
                Some(folder) => gateway::status(&folder, plan.as_deref(), options.json),
                None if is_local => Err(Failure::usage(
                    "no coordinator is named; give --dir with its data folder, or --api and --token-file. \
                     On a gateway, give its node's --data or --config",
                )),
                None => open(options)?.status(plan.as_deref()),
            }
        }
        ClientCommand::Nodes { options } => open(options)?.list(Client::nodes, tables::nodes),
        ClientCommand::Explain { plan, stage, options } => open(options)?.explain(&plan, stage.as_deref()),
        ClientCommand::Site(command) => sites::run(command, open),
        ClientCommand::Stage(command) => stages::run(command, open),
        ClientCommand::Node(command) => nodes::run(command, open),
        ClientCommand::Operation(command) => operations::run(command, open),
        ClientCommand::Events { plan, follow, page, options } => {
            open(options)?.events(plan.as_deref(), page.into(), follow)
        }
        ClientCommand::Query(arguments) => query::run(arguments, open),
        ClientCommand::Rejected { plan, options } => open(options)?.rejected(&plan),
        ClientCommand::Rate { plan, stage, rate, options } => open(options)?.rate(&plan, &stage, rate.0),
        ClientCommand::Delete { plan, options } => open(options)?.delete("plan", &plan, Client::delete),
        ClientCommand::Savepoint(command) => savepoints::run(command, open),
        ClientCommand::Fields(arguments) => stage_types::fields(arguments, open),
        ClientCommand::Saved(command) => saved::run(command, open),
        ClientCommand::Streams(command) => streams::run(command, open),
        ClientCommand::Watch(command) => watching::run(command, open),
        ClientCommand::Account(command) => accounts::run(command, open, config),
        ClientCommand::Pass(command) => passes::run(command, open),
        ClientCommand::Backup { file, options } => open(options)?.backup(&file),
    }
}

impl Session {
    fn status(&self, plan: Option<&str>) -> Result<(), Failure> {
        match plan {
            Some(plan) => self.show(&self.client.plan(plan)?, tables::plan),
            None => {
                let (plans, capacity) = (self.client.plans()?, self.client.capacity()?);
                let clocks = tables::clocks(&self.client.nodes()?);
                self.show(&plans[..], |plans| tables::plans(plans) + &tables::capacity(&capacity) + &clocks)
            }
        }
    }

    fn events(&self, plan: Option<&str>, page: LogQuery, follow: bool) -> Result<(), Failure> {
        let (mut events, mut after) = (self.client.events(plan, page)?, page.after);
        if !follow {
            return self.show(&events[..], tables::events);
        }
        loop {
            events.iter().try_for_each(|event| self.show_line(event, tables::event))?;
            after = events.last().map(|event| event.id).or(after);
            std::thread::sleep(POLL);
            let page = LogQuery { after: after.or(Some(0)), ..LogQuery::default() };
            events = self.patiently(|| self.client.events(plan, page))?;
        }
    }

    fn rejected(&self, plan: &str) -> Result<(), Failure> {
        self.show(&self.client.rejected(plan)?[..], tables::rejected)
    }

    fn rate(&self, plan: &str, stage: &str, rate: Option<f64>) -> Result<(), Failure> {
        self.show(&self.client.set_rate(plan, stage, rate)?, |set| match set.rate {
            Some(rate) => format!("`{stage}` now reads {rate} records a second"),
            None => format!("`{stage}` now reads as fast as it can"),
        })
    }

    fn list<T: Serialize>(
        &self,
        fetch: fn(&Client) -> Result<Vec<T>, ClientError>,
        as_text: fn(&[T]) -> String,
    ) -> Result<(), Failure> {
        self.show(&fetch(&self.client)?[..], as_text)
    }

    fn delete(&self, what: &str, name: &str, delete: Removal) -> Result<(), Failure> {
        delete(&self.client, name)?;
        self.show(&serde_json::json!({ "deleted": name }), |_| format!("{what} `{name}` was deleted"))
    }

    fn backup(&self, file: &Path) -> Result<(), Failure> {
        let name = file.display();
        refuse_to_replace_another_kind(file, "backup", BACKUP_MAGIC)?;
        let bytes = self.client.backup()?;
        let made_at = Backup::parse(&bytes)
            .map_err(|error| Failure::running(format!("the coordinator's answer was not saved: {error}")))?
            .made_at();
        write_private(file, &bytes)
            .map_err(|error| Failure::running(format!("cannot write {name}: {error}")))?;
        let saved = serde_json::json!({ "file": name.to_string(), "bytes": bytes.len(), "made_at": made_at });
        self.show(&saved, |_| format!("{name} holds the coordinator's state of {made_at}; keep it secret"))
    }

    /// One of many that are shown as they come.
    fn show_line<T: Serialize>(&self, value: &T, as_text: impl Fn(&T) -> String) -> Result<(), Failure> {
        terminal::print(&if self.json { inert(serde_json::to_string(value))? } else { as_text(value) })
    }

    fn show<T: Serialize + ?Sized>(&self, value: &T, as_text: impl Fn(&T) -> String) -> Result<(), Failure> {
        terminal::print(&if self.json { inert(serde_json::to_string_pretty(value))? } else { as_text(value) })
    }
}

/// A file is put in place by renaming, which would replace a device or a link.
fn refuse_unless_plain(file: &Path, content: &str) -> Result<(), Failure> {
    match file.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        true => Err(Failure::usage(format!(
            "{} is not a plain file; name one to write {content} to",
            file.display()
        ))),
        false => Ok(()),
    }
}

/// A backup may replace a backup, and a savepoint a savepoint.
fn refuse_to_replace_another_kind(file: &Path, kind: &str, magic: &[u8]) -> Result<(), Failure> {
    refuse_unless_plain(file, &format!("the {kind}"))?;
    let mut head = Vec::new();
    match File::open(file).and_then(|found| found.take(magic.len() as u64).read_to_end(&mut head)) {
        Ok(1..) if head != magic => Err(Failure::usage(format!(
            "{} exists, and is no {kind}; remove it, or name another file",
            file.display()
        ))),
        _ => Ok(()),
    }
}

/// JSON may hold some control characters as they are, and the terminal's way to escape those is not JSON's.
fn inert(json: serde_json::Result<String>) -> Result<String, Failure> {
    let mut escaped = String::new();
    for character in json.map_err(Failure::running)?.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    Ok(escaped)
}

/// A request that is wrong in itself is wrong usage. One that the cluster cannot serve just now is not.
impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match (&error, error.status()) {
            (ClientError::Setup(_), _) | (_, Some(400 | 401 | 403 | 404 | 413 | 415 | 422)) => {
                Self::usage(error)
            }
            _ => Self::running(error),
        }
    }
}

impl FromStr for Pace {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "unlimited" | "none" | "null" => Ok(Self(None)),
            _ => text.parse().map(|rate| Self(Some(rate))).map_err(|_| "give a number, or \"unlimited\""),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_stays_json_without_any_control_character() {
        let text = "a\u{1b}[2J\u{7f}\u{9b}é";
        let json = inert(serde_json::to_string(text)).unwrap();
        assert!(!json.contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
