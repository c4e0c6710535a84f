//! What can go wrong, in words for the user.

use std::io;
use std::path::Path;

use garua_coordinator::client::ClientError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or an option is wrong.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
    #[error("interrupted")]
    Interrupted,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For `map_err`: "cannot `action` `path`".
    pub(crate) fn file<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |cause| Self::Failed(format!("cannot {action} {}: {cause}", path.display()))
    }
}

impl From<garua_netem::Error> for Error {
    fn from(error: garua_netem::Error) -> Self {
        match error {
            garua_netem::Error::System { .. } => Self::Failed(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        Self::Failed(error.to_string())
    }
}
