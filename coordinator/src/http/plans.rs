//! The handlers that show, steer and delete plans.

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use garua_record::time::now;
use serde::Deserialize;
use utoipa::IntoParams;

use super::paging::{Page, Paging};
use super::routes::Shared;
use super::{body, changes, operations};
use crate::access::Caller;
use crate::api::{Migrate, Operation, PageQuery, Plan, Rate, Rejected};
use crate::plans::editors::{self, Editor};
use crate::refusal::Refusal;
use crate::view;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct PlanQuery {
    /// Adds each sink's `latency_buckets`.
    histograms: Option<bool>,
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
