//! How a stage's connection fares, and when to try again.

use std::fmt::Display;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use garua_record::suggest::printable;
use garua_stage::{Opening, StageError};
use parking_lot::Mutex;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A peer's own words are cut to this.
const MAX_CAUSE_CHARS: usize = 400;

/// Why an attempt failed.
#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: String,
    /// Trying again helps only once somebody has mended a password, a table or the like.
    pub is_refusal: bool,
    /// The least pause that the peer has asked for.
    pub pause: Duration,
}

/// Clones share one state.
#[derive(Clone)]
pub struct Link(Arc<Mutex<State>>);

struct State {
    /// The instance's, as the link may report from another thread.
    span: tracing::Span,
    stage: String,
    peer: String,
    is_attended: bool,
    has_worked: bool,
    /// How things stand while they work.
    condition: Option<String>,
    last_error: Option<String>,
    pause: Duration,
    /// An instance publishes its status only when it runs.
    watcher: Option<Waker>,
}

impl Fault {
    pub fn passing(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), is_refusal: false, pause: Duration::ZERO }
    }

    pub fn refusal(cause: impl Display) -> Self {
        Self { is_refusal: true, ..Self::passing(cause) }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        let is_of_tls = error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
        if is_of_tls { Self::refusal(format!("TLS: {error}")) } else { Self::passing(error) }
    }
}

impl From<tokio::time::error::Elapsed> for Fault {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::passing("it did not answer in time")
    }
}

impl Link {
    /// `peer` is shown, so it holds no secret.
    pub fn new(opening: &Opening<'_>, peer: impl Display) -> Self {
        Self(Arc::new(Mutex::new(State {
            span: tracing::Span::current(),
            stage: format!("plan `{}`, stage `{}`", opening.plan, opening.stage),
            peer: peer.to_string(),
            is_attended: opening.host.is_attended(),
            has_worked: false,
            condition: None,
            last_error: None,
            pause: Duration::ZERO,
            watcher: None,
        })))
    }

    /// Wakes the task when the status next changes.
    pub fn watch(&self, task: &Context<'_>) {
        self.0.lock().watcher = Some(task.waker().clone());
    }

    /// It is connected, but the pauses go on growing if that does not last.
    pub fn connects(&self) {
        let mut state = self.0.lock();
        let condition = format!("connected to {}", state.peer);
        state.set(Some(condition));
    }

    pub fn works(&self) {
        self.connects();
        self.0.lock().pause = Duration::ZERO;
    }

    pub fn works_as(&self, condition: String) {
        let mut state = self.0.lock();
        state.pause = Duration::ZERO;
        state.set(Some(condition));
    }

    pub fn breaks(&self, cause: &str) {
        self.report(cause);
        self.0.lock().set(None);
    }

    /// Something is wrong, though the connection stands. The log has each error once, until another comes.
    pub fn report(&self, cause: &str) {
        let cause = printable(&cause.chars().take(MAX_CAUSE_CHARS).collect::<String>());
        let mut state = self.0.lock();
        if state.last_error.as_ref() != Some(&cause) {
            tracing::warn!(parent: &state.span, "{}: {}: {cause}", state.stage, state.peer);
            state.last_error = Some(cause);
            state.watcher.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Gives the pause before the next attempt, or the error that ends the stage. On a node none does, since
    /// nobody may be there to start the plan again.
    pub fn fails(&self, fault: &Fault) -> Result<Duration, StageError> {
        let mut state = self.0.lock();
        if fault.is_refusal && state.is_attended && !state.has_worked {
            return Err(StageError(format!("{}: {}", state.peer, printable(&fault.cause))));
        }
        state.pause = (2 * state.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let pause = state.pause.max(fault.pause);
        drop(state);
        self.breaks(&fault.cause);
        Ok(pause)
    }

    pub fn is_broken(&self) -> bool {
        let state = self.0.lock();
        state.condition.is_none() && state.last_error.is_some()
    }

    pub fn status(&self) -> String {
        let State { peer, condition, last_error, .. } = &*self.0.lock();
        let condition = condition.clone().unwrap_or_else(|| format!("not connected to {peer}"));
        match last_error {
            Some(error) => format!("{condition}; last error: {error}"),
            None => condition,
        }
    }
}

impl State {
    fn set(&mut self, condition: Option<String>) {
        if self.condition != condition {
            self.has_worked |= condition.is_some();
            self.condition = condition;
            self.watcher.take().into_iter().for_each(Waker::wake);
        }
    }
}
