//! The commands that move and scale a running plan's stages.

use std::ops::RangeInclusive;

use garua_coordinator::api::{Migrate, Regroup, Scale};
use garua_stage::KEY_GROUPS;

use super::{Options, Session, Waiting};
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum StageCommand {
    /// Move a running instance to another node, with its state
    Migrate {
        #[command(flatten)]
        target: Target,
        /// Where it is to go
        #[arg(long, value_name = "NODE")]
        to: String,
        /// Which of the stage's instances
        #[arg(long, value_name = "N", default_value_t = 0)]
        instance: u32,
    },
    /// Give a running stage more instances, or fewer
    Scale {
        #[command(flatten)]
        target: Target,
        /// How many it is to have
        parallelism: u32,
    },
    /// Give some of a stage's key groups to another of its instances, with their state
    Regroup {
        #[command(flatten)]
        target: Target,
        /// From 0 to 127, such as 3,10-20
        #[arg(long, value_name = "LIST", required = true, value_delimiter = ',', value_parser = key_groups)]
        key_groups: Vec<RangeInclusive<usize>>,
        /// The one that is to own them
        #[arg(long, value_name = "N")]
        instance: u32,
    },
}

#[derive(clap::Args)]
pub(crate) struct Target {
    plan: String,
    stage: String,
    /// Go ahead even if the state changes faster than it can be copied, so that there is a long pause
    #[arg(long, display_order = 50)]
    force: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(
    command: StageCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    let ask = |target: Target, request: &dyn Fn(&Session, &str, &str, bool) -> _| {
        let session = open(target.options)?;
        let asked: Result<_, _> = request(&session, &target.plan, &target.stage, target.force);
        session.follow(asked?, !target.waiting.no_wait)
    };
    match command {
        StageCommand::Migrate { target, to, instance } => ask(target, &|session, plan, stage, force| {
            session.client.migrate_with(plan, stage, &Migrate { instance, to: to.clone(), force })
        }),
        StageCommand::Scale { target, parallelism } => ask(target, &|session, plan, stage, force| {
            session.client.scale(plan, stage, &Scale { parallelism, force })
        }),
        StageCommand::Regroup { target, key_groups, instance } => {
            ask(target, &|session, plan, stage, force| {
                let key_groups =
                    (0..KEY_GROUPS).filter(|it| key_groups.iter().any(|range| range.contains(it))).collect();
                session.client.regroup(plan, stage, &Regroup { key_groups, instance, force })
            })
        }
    }
}

fn key_groups(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last && last < KEY_GROUPS => Ok(first..=last),
        _ => Err(format!("give numbers or ranges from 0 to {}, such as 3,10-20", KEY_GROUPS - 1)),
    }
}
