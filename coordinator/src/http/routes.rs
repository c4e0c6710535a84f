//! The handlers, and their description for OpenAPI.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use garua_record::time::now;
use serde::Deserialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};
use utoipa::{IntoParams, OpenApi};

use super::{body, changes, nodes, operations, placement, queries, savepoints, sites, streams};
use crate::api::{Event, EventQuery, Health, Migrate, Node, Operation, Plan, Problem, Rate, Rejected, Role};
use crate::cluster::Cluster;
use crate::refusal::{PROBLEM_MEDIA_TYPE, Refusal};
use crate::view;

const SECURITY_SCHEME: &str = "token";

pub(super) type Shared = Extension<Arc<Cluster>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Garua", description = "The REST API of a Garua cluster's coordinator"),
    paths(
        health,
        openapi,
        metrics,
        list_nodes,
        nodes::drain_node,
        nodes::undo_drain,
        nodes::remove_node,
        sites::list_sites,
        sites::get_site,
        sites::change_site,
        sites::continue_rollout,
        placement::get_capacity,
        list_plans,
        get_plan,
        changes::apply_plan,
        changes::diff_plan,
        changes::list_versions,
        changes::get_version,
        changes::roll_back,
        changes::scale,
        changes::regroup,
        pause_plan,
        resume_plan,
        delete_plan,
        placement::explain_plan,
        list_rejected,
        queries::list_records,
        migrate,
        set_rate,
        savepoints::take_savepoint,
        savepoints::list_savepoints,
        savepoints::export_savepoint,
        savepoints::import_savepoint,
        savepoints::delete_savepoint,
        operations::list_operations,
        streams::list_streams,
        streams::delete_stream,
        streams::delete_subscription,
        get_operation,
        operations::cancel_operation,
        list_events,
        backup
    ),
    components(schemas(Problem))
)]
struct Description;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct PlanQuery {
    /// Adds each sink's `latency_buckets`.
    histograms: Option<bool>,
}

/// Whether the coordinator is serving, and whether it is the active one.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It is", body = Health)))]
pub(super) async fn health(cluster: Option<Shared>) -> Json<Health> {
    let role = if cluster.is_some() { Role::Active } else { Role::Standby };
    Json(Health { status: "ok".into(), role, version: env!("CARGO_PKG_VERSION").into() })
}

/// This description.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI", body = Object)))]
pub(super) async fn openapi() -> Json<openapi::OpenApi> {
    let mut description = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme(SECURITY_SCHEME, bearer);
    let problem = ResponseBuilder::new()
        .description("Why the request was refused")
        .content(PROBLEM_MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    let token = SecurityRequirement::new(SECURITY_SCHEME, [""; 0]);
    for (path, item) in &mut description.paths.paths {
        for operation in [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete]
            .into_iter()
            .flatten()
        {
            operation.responses.responses.insert("default".into(), problem.clone().into());
            operation.security = match path.as_str() {
                "/metrics" => Some(vec![token.clone(), SecurityRequirement::default()]),
                path => path.starts_with("/v1/").then(|| vec![token.clone()]),
            };
        }
    }
    Json(description)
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

/// The nodes that have joined.
#[utoipa::path(get, path = "/v1/nodes", responses((status = 200, description = "By name", body = [Node])))]
pub(super) async fn list_nodes(Extension(cluster): Shared) -> Json<Vec<Node>> {
    Json(view::nodes(&cluster.state(), Instant::now()))
}

/// All plans, as last reported.
#[utoipa::path(get, path = "/v1/plans", responses((status = 200, description = "By name", body = [Plan])))]
pub(super) async fn list_plans(Extension(cluster): Shared) -> Json<Vec<Plan>> {
    Json(view::plans(&cluster.state(), now()))
}

/// A plan, as its nodes report it now.
#[utoipa::path(
    get, path = "/v1/plans/{plan}", params(("plan" = String, Path), PlanQuery),
    responses((status = 200, description = "Its status", body = Plan))
)]
pub(super) async fn get_plan(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
    Query(query): Query<PlanQuery>,
) -> Result<Json<Plan>, Refusal> {
    cluster.status(&plan, query.histograms.unwrap_or(false)).await.map(Json)
}

/// Stops a plan and removes it.
#[utoipa::path(
    delete, path = "/v1/plans/{plan}", params(("plan" = String, Path)),
    responses((status = 204, description = "It is gone"))
)]
pub(super) async fn delete_plan(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
) -> Result<StatusCode, Refusal> {
    cluster.see_through(cluster.clone().delete(plan)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Stops a plan's sources, and keeps all else as it is.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/pause", params(("plan" = String, Path)),
    responses((status = 200, description = "Its status", body = Plan))
)]
pub(super) async fn pause_plan(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
) -> Result<Json<Plan>, Refusal> {
    cluster.see_through(cluster.clone().set_paused(plan, true)).await.map(Json)
}

/// Lets a paused plan's sources read on.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/resume", params(("plan" = String, Path)),
    responses((status = 200, description = "Its status", body = Plan))
)]
pub(super) async fn resume_plan(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
) -> Result<Json<Plan>, Refusal> {
    cluster.see_through(cluster.clone().set_paused(plan, false)).await.map(Json)
}

/// The rejected records that a plan's instances have kept.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/rejected", params(("plan" = String, Path)),
    responses((status = 200, description = "By instance, oldest first", body = [Rejected]))
)]
pub(super) async fn list_rejected(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
) -> Result<Json<Vec<Rejected>>, Refusal> {
    cluster.rejected(&plan).await.map(Json)
}

/// Moves an instance to another node, with its state.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/stages/{stage}/migrate",
    params(("plan" = String, Path), ("stage" = String, Path)), request_body = Migrate,
    responses((
        status = 202, description = "The operation to follow", body = Operation,
        headers(("Location" = String, description = "The operation's path"))
    ))
)]
pub(super) async fn migrate(
    Extension(cluster): Shared,
    Path((plan, stage)): Path<(String, String)>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let request = body::json(body, r#"{"instance": 0, "to": "NODE"}"#).await?;
    cluster.migrate(&plan, &stage, request).await.map(operations::accepted)
}

/// Sets a source's records a second for the rest of the run.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/stages/{stage}/rate",
    params(("plan" = String, Path), ("stage" = String, Path)), request_body = Rate,
    responses((status = 200, description = "The rate is set", body = Rate))
)]
pub(super) async fn set_rate(
    Extension(cluster): Shared,
    Path((plan, stage)): Path<(String, String)>,
    body: Body,
) -> Result<Json<Rate>, Refusal> {
    let request: Rate = body::json(body, r#"{"rate": 500} or {"rate": null}"#).await?;
    cluster.see_through(cluster.clone().set_rate(plan, stage, request.rate)).await?;
    Ok(Json(request))
}

/// An operation.
#[utoipa::path(
    get, path = "/v1/operations/{id}", params(("id" = u64, Path)),
    responses((status = 200, description = "Its state", body = Operation))
)]
pub(super) async fn get_operation(
    Extension(cluster): Shared,
    Path(id): Path<u64>,
) -> Result<Json<Operation>, Refusal> {
    cluster.state().operations.find(id).cloned().map(Json)
}

/// What happened, and why.
#[utoipa::path(
    get, path = "/v1/events", params(EventQuery),
    responses((status = 200, description = "Oldest first", body = [Event]))
)]
pub(super) async fn list_events(
    Extension(cluster): Shared,
    Query(query): Query<EventQuery>,
) -> Json<Vec<Event>> {
    Json(cluster.state().events.list(&query))
}

/// All that the coordinator keeps, the CA's key and the tokens included, as a file for `garua restore`.
#[utoipa::path(
    get, path = "/v1/backup",
    responses((status = 200, description = "The backup", content_type = "application/octet-stream"))
)]
pub(super) async fn backup(Extension(cluster): Shared) -> Result<impl IntoResponse, Refusal> {
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, cluster.backup().await?))
}
