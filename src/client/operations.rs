//! `garua operations` and `garua cancel`, and following an operation to its end.

use garua_coordinator::api::{Operation, OperationKind, OperationQuery, OperationState, Stayed};
use garua_record::suggest::printable;

use super::{Options, Session, failure};
use crate::failure::Failure;
use crate::terminal::{grouped, table};

#[derive(clap::Subcommand)]
pub(crate) enum OperationCommand {
    /// Show the latest moves and drains
    Operations {
        /// Only this plan's
        #[arg(long)]
        plan: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Cancel a move or a drain, and wait for the outcome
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
        OperationCommand::Operations { plan, options } => {
            let (session, query) = (open(options)?, OperationQuery { plan, limit: None });
            session.show(&session.client.operations(&query).map_err(failure)?[..], listing)
        }
        OperationCommand::Cancel { id, options } => {
            let session = open(options)?;
            session.client.cancel(id).map_err(failure)?;
            let ended = session.client.await_operation(id).map_err(Failure::running)?;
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
            operation = self.client.await_operation(operation.id).map_err(Failure::running)?;
        }
        let failed = matches!(operation.state, OperationState::Failed | OperationState::Cancelled);
        if self.json || !failed {
            self.show(&operation, outcome)?;
        }
        if failed { Err(Failure::running(outcome(&operation))) } else { Ok(()) }
    }
}

fn listing(operations: &[Operation]) -> String {
    let row = |operation: &Operation| {
        let Operation { id, kind, state, plan, error, .. } = operation;
        let what = match kind {
            OperationKind::Migrate => format!("{} to `{}`", subject(operation), text(&operation.to)),
            OperationKind::Drain => subject(operation),
        };
        let plan = plan.clone().unwrap_or("-".into());
        vec![id.to_string(), kind.to_string(), state.to_string(), plan, what, text(error).to_owned()]
    };
    match operations {
        [] => "there are no operations".into(),
        _ => table(
            &["id", "kind", "state", "plan", "what", "error"],
            &Vec::from_iter(operations.iter().map(row)),
        ),
    }
}

fn subject(operation: &Operation) -> String {
    match operation.kind {
        OperationKind::Migrate => {
            format!("instance {} of `{}`", operation.instance.unwrap_or(0), text(&operation.stage))
        }
        OperationKind::Drain => format!("node `{}`", text(&operation.node)),
    }
}

fn outcome(operation: &Operation) -> String {
    let headline = match operation.kind {
        OperationKind::Migrate => of_move(operation),
        OperationKind::Drain => of_drain(operation),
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

fn of_drain(operation: &Operation) -> String {
    let (what, moved) = (subject(operation), operation.moved.unwrap_or(0));
    let moved = format!("{moved} {} moved", if moved == 1 { "instance" } else { "instances" });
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
