//! The handlers of what a coordinator has as a whole: its health, metrics, events and backup.

use std::time::Instant;

use axum::extract::Query;
use axum::http::header;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use garua_record::time::now;

use super::paging::{LogPaging, Page};
use super::routes::Shared;
use crate::api::{Event, Health, LogQuery, PlanFilter, Role};
use crate::events::{Logged, is_of_plan};
use crate::refusal::Refusal;
use crate::view;

/// Whether the coordinator is serving, and whether it is the active one.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It is", body = Health)))]
pub(super) async fn health(cluster: Option<Shared>) -> Json<Health> {
    let role = if cluster.is_some() { Role::Active } else { Role::Standby };
    Json(Health { status: "ok".into(), role, version: env!("CARGO_PKG_VERSION").into() })
}

/// Nodes, plans and instances in Prometheus's text format. Needs the token if the API is off loopback.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics", body = String)))]
pub(super) async fn metrics(Extension(cluster): Shared) -> impl IntoResponse {
    let (nodes, plans) = {
        let state = cluster.state();
        (view::nodes(&state, Instant::now()), view::plans(&state, now()))
    };
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        super::metrics::render(&nodes, &plans),
    )
}

/// What happened, and why.
#[utoipa::path(
    get, path = "/v1/events", params(PlanFilter, LogQuery),
    responses((status = 200, description = "Oldest first", body = [Event]))
)]
pub(super) async fn list_events(
    Extension(cluster): Shared,
    Query(PlanFilter { plan }): Query<PlanFilter>,
    paging: LogPaging,
) -> Page<Logged> {
    paging.of(
        cluster.state().events.after(0).filter(|it| is_of_plan(it.plan.as_deref(), plan.as_deref())),
        |event| event.id,
    )
}

/// All that the coordinator keeps, the CA's key and the tokens included, as a file for `garua restore`.
#[utoipa::path(
    get, path = "/v1/backup",
    responses((status = 200, description = "The backup", content_type = "application/octet-stream"))
)]
pub(super) async fn backup(Extension(cluster): Shared) -> Result<impl IntoResponse, Refusal> {
    let headers = [(header::CONTENT_TYPE, "application/octet-stream")];
    Ok((headers, cluster.backup().await?))
}
