//! Keeping the passwords in URLs out of what is shown and logged.

const HIDDEN: &str = "***";
/// Cameras take them as parameters too, under names that end like these.
const SECRET_NAMES: [&str; 7] = ["password=", "passwd=", "pass=", "pwd=", "token=", "key=", "auth="];

/// `text` with `***` for each. A password may have any character but a space, escaped or not.
pub fn hide_passwords(text: &str) -> String {
    let hide = |word: &str| match word.split_once("://") {
        None => word.to_owned(),
        Some((scheme, rest)) => {
            // A quotation may have been cut short within the password.
            let login = rest.rsplit_once('@').or_else(|| Some((rest.strip_suffix("\"...")?, "\"...")));
            let rest = match login.and_then(|(login, place)| Some((login.split_once(':')?.0, place))) {
                Some((user, place)) => format!("{user}:{HIDDEN}@{place}"),
                None => rest.to_owned(),
            };
            let lower = rest.to_ascii_lowercase();
            match SECRET_NAMES.iter().filter_map(|name| Some(lower.find(name)? + name.len())).min() {
                Some(end) => format!("{scheme}://{}{HIDDEN}", &rest[..end]),
                None => format!("{scheme}://{rest}"),
            }
        }
    };
    Vec::from_iter(text.split(' ').map(hide)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passwords_are_hidden() {
        for (text, shown) in [
            ("at rtsp://me:s@c/r:t@gate:554/a: refused", "at rtsp://me:***@gate:554/a: refused"),
            ("http://gate/cgi?usr=me&PWD=secret&x=1", "http://gate/cgi?usr=me&PWD=***"),
            ("\"rtsp://me:sec\"...", "\"rtsp://me:***@\"..."),
            ("rtsp://me@gate:554/a and a:b@c", "rtsp://me@gate:554/a and a:b@c"),
        ] {
            assert_eq!(hide_passwords(text), shown);
        }
    }
}
