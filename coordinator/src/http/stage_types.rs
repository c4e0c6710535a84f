//! The handlers that an editor of plans needs.

use axum::extract::Request;
use axum::{Extension, Json};

use super::body;
use super::routes::Shared;
use crate::api::{Check, StageTypes};
use crate::refusal::Refusal;

/// The types of stage, with their keys.
#[utoipa::path(
    get, path = "/v1/stage-types",
    responses((status = 200, description = "By role, then by name", body = StageTypes))
)]
pub(super) async fn list_stage_types(Extension(cluster): Shared) -> Json<StageTypes> {
    Json(StageTypes::of(&cluster.registry))
}

/// Checks a plan, which may be incomplete, against the cluster, and gives its stages' fields. It changes nothing.
#[utoipa::path(
    post, path = "/v1/check",
    request_body(content((String = "application/toml"), (serde_json::Value = "application/json"))),
    responses((status = 200, description = "What was found, whether the plan is valid or not", body = Check))
)]
pub(super) async fn check_plan(Extension(cluster): Shared, request: Request) -> Result<Json<Check>, Refusal> {
    cluster.review(body::plan(request).await?).await.map(Json)
}
