//! Names of sites and nodes.

use crate::error::quoted;

const MAX_NAME_CHARS: usize = 63;

fn allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

/// The nearest valid name: each run of other characters becomes one `-`. Empty if nothing is left.
pub(crate) fn tidy(text: &str) -> String {
    let words: Vec<&str> = text.split(|c| !allowed(c)).filter(|word| !word.is_empty()).collect();
    let name: String = words.join("-").chars().take(MAX_NAME_CHARS).collect();
    // A node's name also names its folder.
    if name.chars().all(|c| c == '.') { String::new() } else { name }
}

pub(crate) fn check(kind: &str, name: &str) -> Result<(), String> {
    let tidied = tidy(name);
    if !name.is_empty() && tidied == name {
        return Ok(());
    }
    let example = if tidied.is_empty() { "milan" } else { &tidied };
    Err(format!(
        "{} cannot name a {kind}; use 1 to {MAX_NAME_CHARS} letters, digits, '-', '_' or '.', such as {example:?}",
        quoted(name)
    ))
}
