//! Wording for errors: the name that a user probably meant, and their text quoted safely.

const MAX_NAMES_LISTED: usize = 20;
const MAX_CHARS_QUOTED: usize = 60;

/// "did you mean `x`?" if one of `known` is close to `name`, or else a list of them all.
pub fn fix_for<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    if let Some(near) = closest(name, &known) {
        return format!("did you mean `{near}`?");
    }
    if known.is_empty() {
        return "there are none to choose from".to_owned();
    }
    let listed: Vec<String> = known.iter().take(MAX_NAMES_LISTED).map(|name| format!("`{name}`")).collect();
    let more = if known.len() > listed.len() { ", ..." } else { "" };
    format!("use one of {}{more}", listed.join(", "))
}

/// The one of `known` that `name` may be a misspelling of.
pub fn closest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name: String = name.trim().to_lowercase().chars().take(MAX_CHARS_QUOTED).collect();
    let length = name.chars().count();
    let distance = |candidate: &str| {
        let candidate = candidate.trim().to_lowercase();
        let abbreviates = length.min(candidate.len()) >= 3
            && (candidate.starts_with(&name) || name.starts_with(&candidate));
        strsim::osa_distance(&name, &candidate).min(if abbreviates { length.div_ceil(3) } else { usize::MAX })
    };
    let (distance, near) = known.iter().map(|candidate| (distance(candidate), *candidate)).min()?;
    (distance <= length.div_ceil(3) && distance < length).then_some(near)
}

/// A user's text in quotes, shortened, with control characters escaped.
pub fn quote(text: impl AsRef<[u8]>) -> String {
    let bytes = text.as_ref();
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * MAX_CHARS_QUOTED + 4)]);
    let shown: String = head.chars().take(MAX_CHARS_QUOTED).collect();
    let more = if shown.len() < head.len() { "..." } else { "" };
    format!("{shown:?}{more}")
}

/// `text` with its control characters escaped, so that it cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_a_near_name_and_lists_the_rest() {
        let known = ["temp", "sensor", "ts"];
        assert_eq!(fix_for("tmep", known), "did you mean `temp`?");
        assert_eq!(fix_for("Temperature", known), "did you mean `temp`?");
        assert_eq!(fix_for("x", known), "use one of `temp`, `sensor`, `ts`");
    }

    #[test]
    fn quoted_text_is_short_and_inert() {
        assert_eq!(quote("a\x1b[2J"), r#""a\u{1b}[2J""#);
        assert_eq!(quote("é".repeat(500)).chars().count(), 65);
    }
}
