//! The handler of ad hoc queries.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use serde_json::value::RawValue;

use super::routes::Shared;
use crate::api::RecordQuery;
use crate::refusal::Refusal;

/// The latest of the records that a `recent` stage keeps, and that meet a condition.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/stages/{stage}/records",
    params(("plan" = String, Path), ("stage" = String, Path), RecordQuery),
    responses((status = 200, description = "Oldest first", body = [Object]))
)]
pub(super) async fn list_records(
    Extension(cluster): Shared,
    Path((plan, stage)): Path<(String, String)>,
    Query(query): Query<RecordQuery>,
) -> Result<Json<Vec<Box<RawValue>>>, Refusal> {
    cluster.query(&plan, &stage, query).await.map(Json)
}
