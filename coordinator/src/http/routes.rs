//! The handlers, and their description for OpenAPI.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use garua_record::time::now;
use serde::Deserialize;
use utoipa::{IntoParams, OpenApi};

use super::paging::{LogPaging, Page, Paging};
use super::{
    accounts, audit, body, changes, live, nodes, operations, passes, placement, queries, saved, savepoints,
    sign_in, sites, stage_types, streams, watching,
};
use crate::access::Caller;
use crate::api::{
    Event, Health, LogQuery, Migrate, Node, Operation, PageQuery, Plan, PlanFilter, Problem, Rate, Rejected,
    Role,
};
use crate::cluster::Cluster;
use crate::editors::{self, Editor};
use crate::events::is_of_plan;
use crate::refusal::Refusal;
use crate::view;

pub(super) type Shared = Extension<Arc<Cluster>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Garua", description = "The REST API of a Garua cluster's coordinator"),
    paths(
        health,
        super::description::openapi,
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
        stage_types::list_stage_types,
        stage_types::check_plan,
        saved::list_saved_stages,
        saved::get_saved_stage,
        saved::save_stage,
        saved::delete_saved_stage,
        streams::list_streams,
        streams::delete_stream,
        streams::delete_subscription,
        get_operation,
        operations::cancel_operation,
        list_events,
        live::follow_events,
        backup,
        watching::get_node_history,
        watching::get_graph,
        watching::get_plan_history,
        watching::get_sample,
        live::follow_sample,
        watching::get_frame,
        watching::get_log,
        sign_in::sign_in,
        sign_in::sign_in_by_link,
        sign_in::accept_invitation,
        sign_in::get_me,
        sign_in::sign_out,
        sign_in::change_password,
        accounts::list_accounts,
        accounts::create_account,
        accounts::change_account,
        accounts::delete_account,
        passes::list_tokens,
        passes::create_token,
        passes::revoke_token,
        passes::create_sign_in_link,
        passes::list_invitations,
        passes::create_invitation,
        passes::revoke_invitation,
        passes::list_join_tokens,
        passes::create_join_token,
        passes::revoke_join_token,
        audit::list_audit
    ),
    components(schemas(Problem))
)]
pub(super) struct Description;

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
#[utoipa::path(get, path = "/v1/nodes", params(PageQuery), responses((status = 200, description = "By name", body = [Node])))]
pub(super) async fn list_nodes(Extension(cluster): Shared, paging: Paging) -> Page<Node> {
    paging.by_name(view::nodes(&cluster.state(), Instant::now()), |node| &node.name)
}

/// All plans, as last reported.
#[utoipa::path(get, path = "/v1/plans", params(PageQuery), responses((status = 200, description = "By name", body = [Plan])))]
pub(super) async fn list_plans(Extension(cluster): Shared, paging: Paging) -> Page<Plan> {
    paging.by_name(view::plans(&cluster.state(), now()), |plan| &plan.name)
}

/// A plan, as its nodes report it now.
#[utoipa::path(
    get, path = "/v1/plans/{plan}", params(("plan" = String, Path), PlanQuery),
    responses((
        status = 200, description = "Its status", body = Plan,
        headers(("ETag" = String, description = "Its run and version, for `If-Match`"))
    ))
)]
pub(super) async fn get_plan(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
    Query(query): Query<PlanQuery>,
) -> Result<impl IntoResponse, Refusal> {
    cluster.status(&plan, query.histograms.unwrap_or(false)).await.map(tagged)
}

/// With the `ETag` that a change of the plan may name in `If-Match`.
pub(super) fn tagged(plan: Plan) -> impl IntoResponse {
    ([(header::ETAG, editors::tag(plan.run, plan.version))], Json(plan))
}

/// Stops a plan and removes it.
#[utoipa::path(
    delete, path = "/v1/plans/{plan}", params(("plan" = String, Path), changes::Precondition),
    responses((status = 204, description = "It is gone"))
)]
pub(super) async fn delete_plan(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(plan): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode, Refusal> {
    cluster
        .see_through(cluster.clone().delete(plan, Editor::new(caller.name, &headers)))
        .await
        .map(|()| StatusCode::NO_CONTENT)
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
    get, path = "/v1/plans/{plan}/rejected", params(("plan" = String, Path), PageQuery),
    responses((status = 200, description = "By instance, oldest first", body = [Rejected]))
)]
pub(super) async fn list_rejected(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
    paging: Paging,
) -> Result<Page<Rejected>, Refusal> {
    Ok(paging.by_position(cluster.rejected(&plan).await?))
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
    get, path = "/v1/events", params(PlanFilter, LogQuery),
    responses((status = 200, description = "Oldest first", body = [Event]))
)]
pub(super) async fn list_events(
    Extension(cluster): Shared,
    Query(PlanFilter { plan }): Query<PlanFilter>,
    paging: LogPaging,
) -> Page<Event> {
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
