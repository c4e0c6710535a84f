//! Keeping the passwords in URLs out of what is shown and logged.

const HIDDEN: &str = "***";
/// Cameras take them as parameters too, under all kinds of name, so all is hidden from the first of these on.
const PARAMETER_SIGNS: [char; 2] = ['?', '='];

/// `text` with `***` for each. A password may have any character but a space, escaped or not.
pub fn hide_passwords(text: &str) -> String {
    let hide = |word: &str| match word.split_once("://") {
        None => word.to_owned(),
        Some((scheme, rest)) => {
            // A quotation may have been cut short within the password.
            let login = rest.rsplit_once('@').or_else(|| Some((rest.strip_suffix("\"...")?, "\"...")));
            let rest = match login.and_then(|(login, place)| Some((login.split_once(':')?, place))) {
                Some(((user, password), _)) if password.contains('=') => format!("{user}:{HIDDEN}"),
                Some(((user, _), place)) => format!("{user}:{HIDDEN}@{place}"),
                None => rest.to_owned(),
            };
            match rest.find(PARAMETER_SIGNS) {
                Some(at) => format!("{scheme}://{}{HIDDEN}", &rest[..=at]),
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
            ("http://gate/cgi?loginpas=secret&x=1", "http://gate/cgi?***"),
            ("rtsp://gate:554/user=me&password=s@cret", "rtsp://gate:***"),
            ("\"rtsp://me:sec\"...", "\"rtsp://me:***@\"..."),
            ("rtsp://me@gate:554/a and a:b@c", "rtsp://me@gate:554/a and a:b@c"),
        ] {
            assert_eq!(hide_passwords(text), shown);
        }
    }
}
