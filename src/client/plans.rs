//! The commands that start, change and pause a plan.

use std::path::PathBuf;

use garua_coordinator::api::{
    Difference, OperationKind, Plan, PlanState, Rollback, StageDifference, Version,
};
use garua_coordinator::client::{Client, ClientError};

use super::{Options, POLL, Session, tables};
use crate::failure::Failure;
use crate::plan_file;
use crate::terminal::table;

#[derive(clap::Subcommand)]
pub(crate) enum PlanCommand {
    /// Run a plan on a cluster, or change it while it runs
    Apply(Apply),
    /// Show a plan's versions, or the text of one
    Versions {
        plan: String,
        version: Option<u32>,
        #[command(flatten)]
        options: Options,
    },
    /// Apply an earlier version of a plan again
    Rollback {
        plan: String,
        /// By default, the version before the current one
        #[arg(long, value_name = "VERSION")]
        to: Option<u32>,
        /// Go ahead even if a stage loses its state
        #[arg(long)]
        discard_state: bool,
        /// Wait until the plan finishes, fails or is paused
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        base: Base,
        #[command(flatten)]
        options: Options,
    },
    /// Stop a plan's sources, and keep its state
    Pause {
        plan: String,
        #[command(flatten)]
        options: Options,
    },
    /// Let a paused plan go on
    Resume {
        plan: String,
        /// Wait until the plan finishes, fails or is paused
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub(crate) struct Apply {
    /// A TOML or JSON file
    plan: PathBuf,
    /// Wait until the plan finishes, fails or is paused
    #[arg(long)]
    wait: bool,
    /// Show what would change, and change nothing
    #[arg(long, conflicts_with_all = ["wait", "from_savepoint"])]
    dry_run: bool,
    /// Go ahead even if a stage loses its state
    #[arg(long)]
    discard_state: bool,
    /// Go ahead even if a new parallelism pauses a stage for long
    #[arg(long)]
    force: bool,
    /// Start a new run with this savepoint's state
    #[arg(long, value_name = "NAME")]
    from_savepoint: Option<String>,
    /// For a plan with `each`: change these sites first, in waves of labels or shares, such as canary,25%
    #[arg(long, value_name = "WAVES", conflicts_with = "from_savepoint")]
    rollout: Option<String>,
    /// How long each wave has to do well before the next [default: 60s]
    #[arg(long, value_name = "DURATION", requires = "rollout")]
    watch: Option<String>,
    #[command(flatten)]
    base: Base,
    #[command(flatten)]
    options: Options,
}

/// What a change may replace. With neither flag, only the caller's own version.
#[derive(clap::Args)]
pub(crate) struct Base {
    /// Refuse unless the plan is still at this version
    #[arg(long, value_name = "VERSION")]
    base: Option<u32>,
    /// Replace the plan, whoever has changed it
    #[arg(long, conflicts_with = "base")]
    overwrite: bool,
}

impl Base {
    fn client(&self, client: &Client, plan: &str) -> Result<Client, Failure> {
        match (self.base, self.overwrite) {
            (None, false) => Ok(client.clone()),
            (base, _) => match client.plan(plan) {
                Ok(found) => Ok(client.based_on(base.map(|version| (found.run, version)))),
                Err(error) if base.is_none() && error.status() == Some(404) => Ok(client.clone()),
                Err(error) => Err(error.into()),
            },
        }
    }
}

pub(super) fn run(
    command: PlanCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        PlanCommand::Apply(arguments) => apply(arguments, open),
        PlanCommand::Versions { plan, version, options } => {
            let session = open(options)?;
            match version {
                None => session.show(&session.client.versions(&plan)?[..], versions),
                Some(number) => {
                    let version = session.client.version(&plan, number)?;
                    session.show(&version, |version| version.text.clone().unwrap_or_default())
                }
            }
        }
        PlanCommand::Rollback { plan, to, discard_state, wait, base, options } => {
            let session = open(options)?;
            let rolled =
                base.client(&session.client, &plan)?.roll_back(&plan, &Rollback { to, discard_state });
            session.conclude(rolled?, wait)
        }
        PlanCommand::Pause { plan, options } => {
            let session = open(options)?;
            session.show(&session.client.pause(&plan)?, tables::headline)
        }
        PlanCommand::Resume { plan, wait, options } => {
            let session = open(options)?;
            let resumed = session.client.resume(&plan)?;
            if wait { session.conclude(resumed, true) } else { session.show(&resumed, tables::headline) }
        }
    }
}

fn apply(arguments: Apply, open: impl FnOnce(Options) -> Result<Session, Failure>) -> Result<(), Failure> {
    let Apply {
        plan: path,
        wait,
        dry_run,
        discard_state,
        force,
        from_savepoint,
        rollout,
        watch,
        base,
        options,
    } = arguments;
    let (session, (text, parsed)) = (open(options)?, plan_file::read(&path)?);
    let refused = |error: ClientError| match error.status() {
        Some(422) => Failure::usage(format!("{}: {error}", path.display())),
        _ => error.into(),
    };
    if dry_run {
        let found = session.client.diff(&parsed.name, &text).map_err(refused)?;
        return session.show(&found, |found| difference(&parsed.name, found));
    }
    let client = base.client(&session.client, &parsed.name)?;
    let applied = match (from_savepoint, rollout) {
        (_, Some(waves)) => {
            client.roll_out(&parsed.name, &text, (discard_state, force), (&waves, watch.as_deref()))
        }
        (Some(savepoint), _) => client.apply_from_savepoint(&parsed.name, &text, &savepoint),
        (None, None) => client.apply_with(&parsed.name, &text, discard_state, force),
    };
    session.conclude(applied.map_err(refused)?, wait)
}

impl Session {
    /// Waits for a change that the coordinator has left under way, and shows the plan.
    fn conclude(&self, mut plan: Plan, awaits_end: bool) -> Result<(), Failure> {
        for id in plan.operations.clone() {
            if self.client.operation(id).map_err(Failure::running)?.kind == OperationKind::Change {
                self.see_through(id)?;
                plan = self.client.plan(&plan.name).map_err(Failure::running)?;
            }
        }
        let run = plan.run;
        while awaits_end && !plan.state.has_ended() {
            std::thread::sleep(POLL);
            plan = self.patiently(|| self.client.plan(&plan.name)).map_err(Failure::running)?;
            if plan.run != run {
                return Err(Failure::running(format!("plan `{}` was applied anew meanwhile", plan.name)));
            }
        }
        self.show(&plan, tables::plan)?;
        match plan.state {
            PlanState::Stopped if plan.paused => Ok(()),
            PlanState::Failed | PlanState::Stopped => Err(Failure::running(tables::headline(&plan))),
            _ => Ok(()),
        }
    }
}

fn versions(versions: &[Version]) -> String {
    let row = |(position, it): (usize, &Version)| {
        let remark = if position + 1 == versions.len() { "current" } else { "" };
        vec![
            it.version.to_string(),
            it.run.to_string(),
            tables::to_the_second(&it.applied_at),
            it.applied_by.clone().unwrap_or("-".into()),
            remark.to_owned(),
        ]
    };
    table(&["version", "run", "applied", "by", ""], &Vec::from_iter(versions.iter().enumerate().map(row)))
}

fn difference(
    plan: &str,
    Difference { version, starts_anew, settings, stages, warnings }: &Difference,
) -> String {
    let mut lines = vec![match starts_anew {
        true => format!("plan `{plan}` would start from scratch, as version {version}"),
        false if settings.is_empty() && stages.is_empty() => format!("nothing would change in plan `{plan}`"),
        false => format!("plan `{plan}` would change to version {version} while it runs"),
    }];
    lines.extend(settings.iter().map(|setting| format!("  {setting}")));
    for StageDifference { stage, change, details, discards } in stages {
        lines.push(format!("  {change} `{stage}`"));
        lines.extend(details.iter().map(|detail| format!("      {}", detail.replace('\n', " "))));
        lines.extend(discards.iter().map(|loss| format!("      it loses {loss}")));
    }
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    let discards = stages.iter().any(|stage| stage.discards.is_some());
    lines.extend(discards.then(|| "this needs --discard-state".to_owned()));
    lines.join("\n")
}
