//! The handlers that show and cancel operations.

use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};

use super::paging::{LogPaging, Page};
use super::routes::Shared;
use crate::api::{LogQuery, Operation, PlanFilter};
use crate::events::is_of_plan;
use crate::refusal::Refusal;

/// The answer to a request that goes on as an operation.
pub(super) fn accepted(operation: Operation) -> impl IntoResponse {
    (StatusCode::ACCEPTED, [(header::LOCATION, format!("/v1/operations/{}", operation.id))], Json(operation))
}

/// The latest operations.
#[utoipa::path(
    get, path = "/v1/operations", params(PlanFilter, LogQuery),
    responses((status = 200, description = "Oldest first", body = [Operation]))
)]
pub(super) async fn list_operations(
    Extension(cluster): Shared,
    Query(PlanFilter { plan }): Query<PlanFilter>,
    paging: LogPaging,
) -> Page<Operation> {
    paging.of(
        cluster.state().operations.all().filter(|it| is_of_plan(it.plan.as_deref(), plan.as_deref())),
        |it| it.id,
    )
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

/// Cancels an operation. A move that is running ends a little later, and may still end as `done`.
#[utoipa::path(
    post, path = "/v1/operations/{id}/cancel", params(("id" = u64, Path)),
    responses((
        status = 202, description = "The operation, to follow if it has not ended", body = Operation,
        headers(("Location" = String, description = "The operation's path"))
    ))
)]
pub(super) async fn cancel_operation(
    Extension(cluster): Shared,
    Path(id): Path<u64>,
) -> Result<impl IntoResponse, Refusal> {
    let operation = cluster.state().cancel(id)?;
    cluster.store.flush().await?;
    Ok(accepted(operation))
}
