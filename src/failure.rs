//! Why a command did not succeed, and the exit status that says so.

use std::fmt::Display;
use std::process::ExitCode;

use crate::terminal;

#[derive(Debug)]
pub(crate) struct Failure {
    status: u8,
    message: Option<String>,
}

impl Failure {
    /// Something went wrong on the way.
    pub(crate) fn running(message: impl Display) -> Self {
        Self { status: 1, message: Some(message.to_string()) }
    }

    /// The command line or the plan is wrong, and nothing ran.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self { status: 2, message: Some(message.to_string()) }
    }

    /// The reader of standard output has seen enough, as `head` does. That is no fault.
    pub(crate) fn output_closed() -> Self {
        Self { status: 0, message: None }
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.message.is_none()
    }

    pub(crate) fn into_message(self) -> String {
        self.message.unwrap_or_default()
    }

    pub(crate) fn report(self) -> ExitCode {
        match self.message {
            Some(message) if crate::logging::is_json() && tracing::enabled!(tracing::Level::ERROR) => {
                tracing::error!("{message}")
            }
            Some(message) => terminal::note(&format!("error: {message}")),
            None => {}
        }
        ExitCode::from(self.status)
    }
}
