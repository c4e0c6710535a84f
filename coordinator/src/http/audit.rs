//! Writing requests into the audit log, and reading it.

use std::sync::{Arc, LazyLock};

use axum::Extension;
use axum::extract::{Query, Request};
use axum::http::{Method, header};
use axum::response::Response;
use garua_record::time::{format_rfc3339, now};

use super::access::fits;
use super::description::{describe, operations};
use super::paging::{LogPaging, Page};
use super::routes::Shared;
use super::server::Origin;
use crate::access::Caller;
use crate::api::{AuditEntry, AuditQuery, LogQuery};
use crate::cluster::Cluster;
use crate::refusal::{Refusal, Remark};

const MAX_TEXT_CHARS: usize = 300;
/// These take out secrets or state.
const AUDITED_READS: [&str; 2] = ["/v1/backup", "/v1/savepoints/*"];
/// These change nothing, and an editor calls them as its user types.
const UNAUDITED_POSTS: [&str; 2] = ["/v1/check", "/v1/plans/*/diff"];

/// Each route's method, path and name.
static ACTIONS: LazyLock<Vec<(Method, String, String)>> = LazyLock::new(|| {
    let mut description = describe();
    let named = operations(&mut description).map(|(method, path, operation)| {
        (method, path.to_owned(), operation.operation_id.as_deref().unwrap_or_default().replace('_', "-"))
    });
    named.collect()
});

/// An entry that is written when it is dropped, so that a caller who hangs up leaves one too.
pub(super) struct Pending {
    cluster: Arc<Cluster>,
    pub(super) entry: AuditEntry,
}

impl Pending {
    /// `None` for a request that is not audited.
    pub(super) fn of_request(
        cluster: Option<Arc<Cluster>>,
        request: &Request,
        caller: &Caller,
    ) -> Option<Self> {
        let (method, path) = (request.method(), request.uri().path());
        let is_among = |patterns: &[&str]| patterns.iter().any(|pattern| fits(pattern, path));
        if if method.is_safe() { !is_among(&AUDITED_READS) } else { is_among(&UNAUDITED_POSTS) } {
            return None;
        }
        let (.., action) =
            ACTIONS.iter().find(|(known, pattern, _)| known == method && fits(pattern, path))?;
        let entry = AuditEntry {
            id: 0,
            time: format_rfc3339(now()),
            user: caller.name.clone(),
            via: caller.via,
            token: caller.token_name.clone(),
            address: request.extensions().get::<Origin>()?.0.to_string(),
            action: action.clone(),
            method: method.to_string(),
            path: shortened(
                request
                    .uri()
                    .path_and_query()
                    .filter(|_| path.starts_with("/v1/"))
                    .map_or(path, |it| it.as_str()),
            ),
            status: None,
            plan: path.strip_prefix("/v1/plans/").and_then(|rest| rest.split('/').next()).map(shortened),
            operation: None,
            detail: None,
        };
        Some(Self { cluster: cluster?, entry })
    }

    pub(super) fn conclude(mut self, response: &Response) {
        let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
        self.entry.operation = location.and_then(|path| path.strip_prefix("/v1/operations/")?.parse().ok());
        self.entry.status = Some(response.status().as_u16());
        // What is wrong with a body may quote a password.
        let may_quote = matches!(self.entry.status, Some(400 | 422)) && self.entry.plan.is_none();
        let remark = response.extensions().get::<Remark>().filter(|_| !may_quote);
        self.entry.detail = remark.map(|Remark(text)| shortened(text));
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.cluster.state().audit.record(self.entry.clone());
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}

/// Who asked for what. All but admins see only their own.
#[utoipa::path(
    get, path = "/v1/audit", params(AuditQuery, LogQuery),
    responses((status = 200, description = "Oldest first", body = [AuditEntry]))
)]
pub(super) async fn list_audit(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Query(AuditQuery { user }): Query<AuditQuery>,
    paging: LogPaging,
) -> Result<Page<AuditEntry>, Refusal> {
    let user = match user {
        user if caller.is_admin() => user,
        Some(other) if other != caller.name => {
            return Err(Refusal::forbidden("only an admin may see what others have done"));
        }
        _ => Some(caller.name),
    };
    let state = cluster.state();
    let entries = state.audit.entries().filter(|entry| user.as_ref().is_none_or(|user| *user == entry.user));
    Ok(paging.of(entries, |entry| entry.id))
}
