//! `garua operations`, `operation` and `cancel`, and following an operation to its end.

use garua_coordinator::api::{Operation, OperationKind, OperationState, Stayed};
use garua_record::suggest::printable;
use indicatif::{ProgressBar, ProgressFinish};

use super::{Options, Page, Session, tables};
use crate::failure::Failure;
use crate::terminal::grouped;

#[derive(clap::Subcommand)]
pub(crate) enum OperationCommand {
    /// Show the latest moves, changes and drains
    Operations {
        /// Only this plan's
        #[arg(long)]
        plan: Option<String>,
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        options: Options,
    },
    /// Show how one operation stands, and exit with 1 if it has failed or was cancelled
    Operation {
        /// As `garua operations` shows it
        id: u64,
        /// Wait for its outcome
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Cancel an operation, and wait for the outcome
    Cancel {
        /// As `garua operations` shows it
        id: u64,
        #[command(flatten)]
        options: Options,
    },
}

pub(super) fn run(
    command: OperationCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        OperationCommand::Operations { plan, page, options } => {
            let session = open(options)?;
            session.show(&session.client.operations(plan.as_deref(), page.into())?[..], listing)
        }
        OperationCommand::Operation { id, wait, options } => {
            let session = open(options)?;
            session.follow(session.client.operation(id)?, wait)
        }
        OperationCommand::Cancel { id, options } => {
            let session = open(options)?;
            session.client.cancel(id)?;
            let ended = session.watch(id)?;
            session.show(&ended, outcome)?;
            match ended.state {
                OperationState::Done => {
                    Err(Failure::running(format!("operation {id} was too far on to be cancelled")))
                }
                _ => Ok(()),
            }
        }
    }
}

impl Session {
    pub(super) fn follow(&self, mut operation: Operation, wait: bool) -> Result<(), Failure> {
        if wait {
            operation = self.watch(operation.id)?;
        }
        if self.json || !has_failed(&operation) {
            self.show(&operation, outcome)?;
        }
        verdict(&operation)
    }

    /// [`Self::follow`], which shows nothing but a failure.
    pub(super) fn see_through(&self, id: u64) -> Result<(), Failure> {
        verdict(&self.watch(id)?)
    }

    /// Until it has ended. A terminal shows its progress.
    fn watch(&self, id: u64) -> Result<Operation, Failure> {
        let line = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let show =
            |operation: &Operation| line.set_message(format!("operation {id} is {}", state_of(operation)));
        self.patiently(|| self.client.watch_operation(id, show)).map_err(Failure::running)
    }
}

fn has_failed(operation: &Operation) -> bool {
    matches!(operation.state, OperationState::Failed | OperationState::Cancelled)
}

fn verdict(operation: &Operation) -> Result<(), Failure> {
    if has_failed(operation) { Err(Failure::running(outcome(operation))) } else { Ok(()) }
}

fn state_of(Operation { state, progress, .. }: &Operation) -> String {
    progress.map_or(state.to_string(), |share| format!("{state}, {:.0}% copied", share * 100.0))
}

fn listing(operations: &[Operation]) -> String {
    let row = |operation: &Operation| {
        let Operation { id, kind, plan, error, .. } = operation;
        let what = match kind {
            OperationKind::Migrate => format!("{} to `{}`", subject(operation), text(&operation.to)),
            _ => subject(operation),
        };
        let plan = plan.clone().unwrap_or("-".into());
        vec![id.to_string(), kind.to_string(), state_of(operation), plan, what, text(error).to_owned()]
    };
    tables::listing(
        "there are no operations",
        &["id", "kind", "state", "plan", "what", "error"],
        operations,
        row,
    )
}

fn subject(operation: &Operation) -> String {
    match operation.kind {
        OperationKind::Migrate => {
            format!("instance {} of `{}`", operation.instance.unwrap_or(0), text(&operation.stage))
        }
        OperationKind::Drain => format!("node `{}`", text(&operation.node)),
        OperationKind::Scale => {
            format!(
                "`{}` to {}",
                text(&operation.stage),
                counted(operation.parallelism.unwrap_or(0) as usize, "instance")
            )
        }
        OperationKind::Regroup => {
            let groups = counted(operation.key_groups.as_ref().map_or(0, Vec::len), "key group");
            format!(
                "{groups} of `{}` to instance {}",
                text(&operation.stage),
                operation.instance.unwrap_or(0)
            )
        }
        OperationKind::Change
            if operation.plan.as_deref().is_some_and(|it| garua_plan::split_share_name(it).1.is_some()) =>
        {
            format!("the share `{}`", text(&operation.plan))
        }
        OperationKind::Change => {
            format!("plan `{}` to version {}", text(&operation.plan), operation.version.unwrap_or(0))
        }
    }
}

fn outcome(operation: &Operation) -> String {
    let headline = match operation.kind {
        OperationKind::Migrate => of_move(operation),
        OperationKind::Drain => of_drain(operation),
        OperationKind::Scale => of_change(operation, "scale", "scaled"),
        OperationKind::Regroup => of_change(operation, "give", "gave"),
        OperationKind::Change => of_change(operation, "change", "changed"),
    };
    let stayed = operation.stayed.iter().flatten().map(stayed);
    let more = operation.more_stayed.map(|more| format!("and {more} more stayed"));
    let lines = [headline].into_iter().chain(stayed).chain(more);
    lines.map(|line| printable(&line)).collect::<Vec<_>>().join("\n")
}

fn of_move(operation: &Operation) -> String {
    let (what, from, to) = (subject(operation), text(&operation.from), text(&operation.to));
    match (operation.state, operation.state_bytes.zip(operation.pause_ms)) {
        (OperationState::Done, _) if from == to => format!("{what} is on `{to}` already"),
        (OperationState::Done, None) => format!("moved {what} from `{from}` to `{to}`"),
        (OperationState::Done, Some((bytes, pause_ms))) => {
            let bytes = grouped(bytes);
            format!(
                "moved {what} from `{from}` to `{to}`: {bytes} bytes of state, paused for {pause_ms:.1} ms"
            )
        }
        (OperationState::Failed, _) => format!("could not move {what} to `{to}`: {}", text(&operation.error)),
        (OperationState::Cancelled, _) => {
            format!("did not move {what} to `{to}`: {}", text(&operation.error))
        }
        (state, _) => format!("the move of {what} to `{to}` is {state}, as operation {}", operation.id),
    }
}

fn of_change(operation: &Operation, verb: &str, past: &str) -> String {
    let (what, error) = (subject(operation), text(&operation.error));
    match operation.state {
        OperationState::Done => format!("{past} {what}"),
        OperationState::Failed => format!("could not {verb} {what}: {error}"),
        OperationState::Cancelled => format!("did not {verb} {what}: {error}"),
        state => format!("operation {} is {state}, to {verb} {what}", operation.id),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn of_drain(operation: &Operation) -> String {
    let (what, moved) =
        (subject(operation), format!("{} moved", counted(operation.moved.unwrap_or(0), "instance")));
    match operation.state {
        OperationState::Done => format!("{what} is drained: {moved}"),
        OperationState::Failed => format!("could not drain {what}: {}; {moved}", text(&operation.error)),
        OperationState::Cancelled => format!("the drain of {what} was cancelled; {moved}"),
        state => format!("the drain of {what} is {state}, as operation {}", operation.id),
    }
}

fn stayed(Stayed { plan, region, stage, instance, role, reason }: &Stayed) -> String {
    let what = match role {
        Some(role) => format!("{role} of region {region}"),
        None => format!("instance {} of `{}`", instance.unwrap_or(0), text(stage)),
    };
    format!("stayed: {what} in plan `{plan}`: {reason}")
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}
