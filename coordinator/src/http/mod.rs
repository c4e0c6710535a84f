//! The REST API: its routes, who may call them, and the form of its errors.

mod body;
mod changes;
mod console;
mod metrics;
mod nodes;
mod operations;
mod placement;
mod queries;
mod routes;
mod savepoints;
mod server;
mod sites;
mod streams;

use std::sync::Arc;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use garua_record::suggest::quote;
use garua_transport::secrets_match;

pub(crate) use server::serve;

use crate::refusal::{PROBLEM_MEDIA_TYPE, Refusal};
use crate::seat::Reception;

/// How much is kept of the text with which axum rejects a request.
const MAX_REJECTION_BYTES: usize = 4096;

struct Guard {
    admin_token: String,
    /// The API is served off loopback.
    is_exposed: bool,
}

pub(crate) fn router(reception: Arc<Reception>, admin_token: String, is_exposed: bool) -> Router {
    let routes = Router::new()
        .route("/healthz", get(routes::health))
        .route("/openapi.json", get(routes::openapi))
        .route("/metrics", get(routes::metrics))
        .route("/v1/nodes", get(routes::list_nodes))
        .route("/v1/nodes/{name}", delete(nodes::remove_node))
        .route("/v1/nodes/{name}/drain", post(nodes::drain_node).delete(nodes::undo_drain))
        .route("/v1/sites", get(sites::list_sites))
        .route("/v1/sites/{site}", get(sites::get_site).patch(sites::change_site))
        .route("/v1/plans/{plan}/continue", post(sites::continue_rollout))
        .route("/v1/capacity", get(placement::get_capacity))
        .route("/v1/plans", get(routes::list_plans))
        .route("/v1/plans/{plan}", get(routes::get_plan).put(changes::apply_plan).delete(routes::delete_plan))
        .route("/v1/plans/{plan}/diff", post(changes::diff_plan))
        .route("/v1/plans/{plan}/versions", get(changes::list_versions))
        .route("/v1/plans/{plan}/versions/{version}", get(changes::get_version))
        .route("/v1/plans/{plan}/rollback", post(changes::roll_back))
        .route("/v1/plans/{plan}/pause", post(routes::pause_plan))
        .route("/v1/plans/{plan}/resume", post(routes::resume_plan))
        .route("/v1/plans/{plan}/stages/{stage}/scale", post(changes::scale))
        .route("/v1/plans/{plan}/stages/{stage}/regroup", post(changes::regroup))
        .route("/v1/plans/{plan}/stages/{stage}/records", get(queries::list_records))
        .route("/v1/plans/{plan}/explanation", get(placement::explain_plan))
        .route("/v1/plans/{plan}/rejected", get(routes::list_rejected))
        .route("/v1/plans/{plan}/stages/{stage}/migrate", post(routes::migrate))
        .route("/v1/plans/{plan}/stages/{stage}/rate", post(routes::set_rate))
        .route("/v1/plans/{plan}/savepoints", post(savepoints::take_savepoint))
        .route("/v1/savepoints", get(savepoints::list_savepoints))
        .route(
            "/v1/savepoints/{name}",
            get(savepoints::export_savepoint)
                .put(savepoints::import_savepoint)
                .delete(savepoints::delete_savepoint),
        )
        .route("/v1/operations", get(operations::list_operations))
        .route("/v1/streams", get(streams::list_streams))
        .route("/v1/streams/{name}", delete(streams::delete_stream))
        .route("/v1/streams/{name}/subscriptions/{subscription}", delete(streams::delete_subscription))
        .route("/v1/operations/{id}", get(routes::get_operation))
        .route("/v1/operations/{id}/cancel", post(operations::cancel_operation))
        .route("/v1/events", get(routes::list_events))
        .route("/v1/backup", get(routes::backup))
        .layer(from_fn_with_state(reception, find_cluster));
    // Around the whole of the routing, so that a caller without the token learns nothing from it.
    console::routes()
        .fallback_service(routes)
        .layer(from_fn(errors_as_problems))
        .layer(from_fn_with_state(Arc::new(Guard { admin_token, is_exposed }), authenticate))
        .layer(from_fn(close_after_a_body))
}

/// hyper hangs up if a body is left unread, which a client would learn only after sending its next request.
async fn close_after_a_body(request: Request, next: Next) -> Response {
    let has_body = !request.body().is_end_stream();
    let mut response = next.run(request).await;
    response.headers_mut().extend(has_body.then(|| (header::CONNECTION, HeaderValue::from_static("close"))));
    response
}

/// Hands the cluster to the routes, if this coordinator is the active one.
async fn find_cluster(State(reception): State<Arc<Reception>>, mut request: Request, next: Next) -> Response {
    match reception.cluster() {
        Some(cluster) => drop(request.extensions_mut().insert(cluster)),
        None if matches!(request.uri().path(), "/healthz" | "/openapi.json") => {}
        None => {
            let detail = "this coordinator stands by; call the active one, or give the addresses of all";
            return Refusal::unavailable(detail).into_response();
        }
    }
    next.run(request).await
}

async fn authenticate(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if !(path == "/v1" || path.starts_with("/v1/") || (guard.is_exposed && path == "/metrics")) {
        return next.run(request).await;
    }
    let credentials = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer = credentials
        .and_then(|text| text.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let (challenge, detail) = match bearer {
        Some((_, token)) if secrets_match(&guard.admin_token, token.trim()) => {
            return next.run(request).await;
        }
        Some(_) => (
            "Bearer realm=\"garua\", error=\"invalid_token\"",
            "the token is wrong; use the one in the coordinator's admin.token",
        ),
        None => (
            "Bearer realm=\"garua\"",
            "this needs the header `Authorization: Bearer TOKEN`, with the coordinator's admin.token",
        ),
    };
    ([(header::WWW_AUTHENTICATE, challenge)], Refusal::new(StatusCode::UNAUTHORIZED, detail)).into_response()
}

/// axum's own errors are plain text, or empty.
async fn errors_as_problems(request: Request, next: Next) -> Response {
    let (method, path) = (request.method().clone(), quote(request.uri().path()));
    let response = next.run(request).await;
    let is_problem =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|found| found == PROBLEM_MEDIA_TYPE);
    if response.status().as_u16() < 400 || is_problem {
        return response;
    }
    let (head, body) = response.into_parts();
    let allow: Option<HeaderValue> = head.headers.get(header::ALLOW).cloned();
    let detail = match head.status {
        StatusCode::NOT_FOUND => format!("there is no route {path}; /openapi.json lists them"),
        StatusCode::METHOD_NOT_ALLOWED => {
            let allowed = allow.as_ref().and_then(|allow| allow.to_str().ok()).unwrap_or_default();
            format!("{path} does not take {method}; it takes {allowed}")
        }
        _ => {
            let text = axum::body::to_bytes(body, MAX_REJECTION_BYTES).await;
            text.map_or("the request is malformed".into(), |text| String::from_utf8_lossy(&text).into_owned())
        }
    };
    (allow.map(|allow| [(header::ALLOW, allow)]), Refusal::new(head.status, detail)).into_response()
}
