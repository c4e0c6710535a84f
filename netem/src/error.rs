//! What can go wrong, in words for the user.

use std::{io, path::PathBuf};

/// Why a network could not be read, started or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A mistake at a known place in a file. Lines and columns count from 1.
    #[error("{}:{line}:{column}: {message}", path.display())]
    File { path: PathBuf, line: usize, column: usize, message: String },
    /// A wrong name or value, or a file that cannot be read.
    #[error("{0}")]
    Invalid(String),
    /// This machine lacks a right or a program that the back end needs.
    #[error("{0}")]
    Unavailable(String),
    /// The operating system, or a program that sets it up, failed.
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
}

impl Error {
    /// For `map_err`; `action` completes the sentence "cannot ...".
    pub(crate) fn system<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action: action.to_owned(), cause: cause.into() }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

const MAX_QUOTED_CHARS: usize = 70;
const MAX_LISTED_NAMES: usize = 16;

/// A user's text, escaped and cut short so that it cannot garble a message.
pub(crate) fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// Says that `given` is no `kind`, and which of `known` was probably meant.
pub(crate) fn unknown<'a>(kind: &str, given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let wanted: String = given.chars().take(MAX_QUOTED_CHARS).flat_map(char::to_lowercase).collect();
    let nearest =
        known.iter().map(|name| (strsim::damerau_levenshtein(&wanted, &name.to_lowercase()), name)).min();
    let hint = match nearest {
        Some((distance, name)) if distance <= wanted.len().div_ceil(3) => format!("did you mean {name:?}?"),
        Some(_) => {
            let listed = known[..known.len().min(MAX_LISTED_NAMES)].join(", ");
            format!("use one of {listed}{}", if known.len() > MAX_LISTED_NAMES { ", ..." } else { "" })
        }
        None => "none is declared".to_owned(),
    };
    format!("unknown {kind} {}; {hint}", quoted(given))
}
