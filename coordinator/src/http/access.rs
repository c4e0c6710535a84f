//! The role that each route needs.

use axum::http::Method;

use crate::api::UserRole::{self, Admin, Operator, Viewer};

/// Those that differ from the rule: a `GET` needs a viewer, and all else an operator. `*` is any method or any one
/// part of a path, and `**` all that follows.
const EXCEPTIONS: [(&str, &str, UserRole); 9] = [
    ("*", "/v1/me/**", Viewer),
    ("*", "/v1/tokens/**", Viewer),
    ("*", "/v1/sign-in-links", Viewer),
    ("GET", "/v1/savepoints/*", Operator),
    ("*", "/v1/accounts/**", Admin),
    ("*", "/v1/invitations/**", Admin),
    ("*", "/v1/join-tokens/**", Admin),
    ("*", "/v1/backup", Admin),
    ("DELETE", "/v1/nodes/*", Admin),
];

pub(super) fn role_for(method: &Method, path: &str) -> UserRole {
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    let exception =
        EXCEPTIONS.iter().find(|(only, pattern, _)| ["*", method].contains(only) && fits(pattern, path));
    exception.map_or(if method == "GET" { Viewer } else { Operator }, |(.., role)| *role)
}

/// A part of the pattern in braces is like `*`.
pub(super) fn fits(pattern: &str, path: &str) -> bool {
    let mut parts = path.split('/');
    for expected in pattern.split('/') {
        if expected == "**" {
            return true;
        }
        if !parts.next().is_some_and(|part| part == expected || expected.starts_with(['*', '{'])) {
            return false;
        }
    }
    parts.next().is_none()
}
