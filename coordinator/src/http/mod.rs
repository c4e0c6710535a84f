//! The REST API: its routes, who may call them, and the form of its errors.

mod access;
mod accounts;
mod audit;
mod body;
mod changes;
mod console;
mod coordinator;
mod description;
mod guard;
mod live;
mod metrics;
mod nodes;
mod operations;
mod paging;
mod passes;
mod placement;
mod plans;
mod queries;
mod routes;
mod saved;
mod savepoints;
mod server;
mod sign_in;
mod sites;
mod stage_types;
mod streams;
mod watching;

use std::sync::Arc;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use garua_record::suggest::quote;

pub(crate) use server::serve;

use crate::credentials::Credentials;
use crate::refusal::{PROBLEM_MEDIA_TYPE, Refusal};
use crate::seat::Reception;

/// How much is kept of the text with which axum rejects a request.
const MAX_REJECTION_BYTES: usize = 4096;

pub(crate) fn router(reception: Arc<Reception>, credentials: &Credentials, is_exposed: bool) -> Router {
    let guard = Arc::new(guard::Guard::new(reception.clone(), credentials, is_exposed));
    let routes = routes::router().layer(from_fn_with_state(reception, find_cluster));
    // Around the whole of the routing, so that a caller without the token learns nothing from it.
    console::routes()
        .fallback_service(routes)
        .layer(from_fn(errors_as_problems))
        .layer(from_fn_with_state(guard, guard::authorize))
        .layer(from_fn(guard::protect))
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
        None => return standing_by().into_response(),
    }
    next.run(request).await
}

fn standing_by() -> Refusal {
    Refusal::unavailable("this coordinator stands by; call the active one, or give the addresses of all")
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
