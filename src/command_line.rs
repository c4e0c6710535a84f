//! The commands, and the stages that they know.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use garua_stage::{Registry, StageType};

use crate::failure::Failure;
use crate::main_thread::block_on;
use crate::settings::Settings;
use crate::{check, client, demo, doctor, infer, logging, plan_test, restore, run, serve, testbed};

/// Stream processing for nodes spread over edge sites and clouds.
///
/// A flag beats its environment variable (--token-file is GARUA_TOKEN_FILE), which beats the config file.
/// Exit status: 0 done, 1 failed while running, 2 wrong usage or invalid plan.
#[derive(Parser)]
#[command(name = "garua", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// A TOML file of settings, named as the flags are
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
    /// What to log: error, warn, info, debug, or a list such as "info,garua_transport=debug"
    #[arg(long, global = true, value_name = "FILTER", display_order = 100)]
    log: Option<String>,
    /// How to log: text, or json for an object a line
    #[arg(long, global = true, value_name = "FORMAT", display_order = 100)]
    log_format: Option<logging::Format>,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a plan run and move on an emulated WAN; needs nothing installed
    Demo(demo::DemoArguments),
    /// Run a plan in this process, until its sources end
    Run(run::RunArguments),
    /// Check a plan without running it
    Check(check::CheckArguments),
    /// Run a plan with files in place of its sources, and compare what its sinks get with expected rows
    Test(plan_test::TestArguments),
    /// Show the types of stage, or the keys of one
    Stages(client::StagesArguments),
    /// Print a source stage that reads a file
    Infer(infer::InferArguments),
    /// Say what this machine offers: processors, ffmpeg, cameras and GPUs; and check its node's network and disk
    Doctor(doctor::DoctorArguments),
    /// Serve as a cluster's coordinator
    Coordinator(serve::CoordinatorArguments),
    /// Serve as a node of a cluster
    Node(serve::NodeArguments),
    #[command(flatten)]
    Client(client::ClientCommand),
    /// Fill a coordinator's folder from a backup
    Restore(restore::RestoreArguments),
    /// Rehearse a deployment on an emulated network
    #[command(subcommand)]
    Testbed(testbed::TestbedCommand),
    /// Print a script that makes a shell complete these commands
    Completion { shell: clap_complete::Shell },
}

pub(crate) fn main(own_types: Vec<StageType>) -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| with_own_word(error).exit());
    match execute(arguments, &own_types) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

/// Suggests Garua's command for that of another tool, and not one that is merely spelled alike.
fn with_own_word(mut error: clap::Error) -> clap::Error {
    let given = error.get(ContextKind::InvalidSubcommand).map(ContextValue::to_string);
    let at_top = std::env::args_os().nth(1).is_some_and(|first| given.as_deref() == first.to_str());
    let own = match given.as_deref().filter(|_| at_top) {
        Some("list" | "ls" | "ps" | "plans") => "status",
        Some("kill" | "rm") => "delete",
        Some("stop" | "deactivate") => "pause",
        Some("submit" | "deploy" | "jar") => "apply",
        Some("move") => "migrate",
        _ => return error,
    };
    error.remove(ContextKind::SuggestedSubcommand);
    let tip = format!("did you mean 'garua {own}'?");
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}

fn execute(arguments: Arguments, own_types: &[StageType]) -> Result<(), Failure> {
    let settings = Settings::load(arguments.config)?;
    let serves = matches!(arguments.command, Command::Coordinator(_) | Command::Node(_));
    let format = settings.pick(arguments.log_format, "log_format")?.unwrap_or_default();
    logging::start(settings.pick(arguments.log, "log")?.as_deref(), format, serves)?;
    let registry = Registry::new(
        [
            own_types,
            garua_connectors::STAGE_TYPES,
            #[cfg(feature = "kafka")]
            garua_kafka::STAGE_TYPES,
            garua_multilang::STAGE_TYPES,
            garua_operators::STAGE_TYPES,
            garua_sampling::STAGE_TYPES,
            garua_services::STAGE_TYPES,
            garua_streams::STAGE_TYPES,
            garua_video::STAGE_TYPES,
        ]
        .concat(),
    )
    .with_painter(garua_video::preview);
    match arguments.command {
        Command::Run(arguments) => block_on(run::run(arguments, &settings, &registry)),
        Command::Check(arguments) => check::check(arguments, &registry),
        Command::Test(arguments) => block_on(plan_test::test(arguments, &settings, &registry)),
        Command::Stages(arguments) => client::stages(arguments, &settings, &registry),
        Command::Infer(arguments) => infer::infer(&arguments),
        Command::Doctor(arguments) => doctor::run(arguments, &settings, &registry),
        Command::Coordinator(arguments) => block_on(serve::coordinator(arguments, &settings, registry)),
        Command::Node(arguments) => block_on(serve::node(arguments, &settings, registry)),
        Command::Client(command) => client::run(command, &settings),
        Command::Restore(arguments) => restore::restore(arguments, &settings),
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Testbed(command) => testbed::run(command, &settings, &registry),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "garua", &mut script);
            crate::terminal::print(&String::from_utf8_lossy(&script).replace('\t', "    "))
        }
    }
}
