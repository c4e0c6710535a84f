//! The handlers that explain a placement, and judge the cluster's size.

use axum::extract::{Path, Query};
use axum::{Extension, Json};

use super::routes::Shared;
use crate::api::{Capacity, ExplainQuery, Explanation};
use crate::refusal::Refusal;
use crate::view;

/// Why each instance is where it is, what other nodes would cost, and what the cluster has done unasked.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/explanation", params(("plan" = String, Path), ExplainQuery),
    responses((status = 200, description = "In the order of the plan's stages", body = Explanation))
)]
pub(super) async fn explain_plan(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
    Query(query): Query<ExplainQuery>,
) -> Result<Json<Explanation>, Refusal> {
    cluster.explain(&plan, query.stage.as_deref()).await.map(Json)
}

/// Whether the cluster needs more nodes, or has some to spare.
#[utoipa::path(get, path = "/v1/capacity", responses((status = 200, description = "As last reported", body = Capacity)))]
pub(super) async fn get_capacity(Extension(cluster): Shared) -> Json<Capacity> {
    Json(view::capacity(&cluster.state()))
}
