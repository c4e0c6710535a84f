//! The handlers that show a plan's graph, its last hour, its records and its logs.

use std::time::Duration;

use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use garua_record::suggest::quote;
use garua_record::time::{SECOND, TimeFormat};

use super::paging::{Page, Paging};
use super::routes::Shared;
use crate::api::{
    FrameQuery, Graph, HistoryQuery, LogLine, NodeHistory, PageQuery, PlanHistory, Sample, SampleQuery,
};
use crate::refusal::Refusal;

/// For a stage that has nothing to show yet.
const PATIENCE: Duration = Duration::from_secs(2);

/// A plan's stages, how they are connected, and their fields.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/graph", params(("plan" = String, Path)),
    responses((status = 200, description = "As it runs", body = Graph))
)]
pub(super) async fn get_graph(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
) -> Result<Json<Graph>, Refusal> {
    Ok(Json(match cluster.fleet_graph(&plan).await? {
        Some(graph) => graph,
        None => Graph::clone(&*cluster.graph(&plan).await?),
    }))
}

fn since_s(HistoryQuery { since }: HistoryQuery) -> Result<i64, Refusal> {
    let Some(text) = since else { return Ok(i64::MIN) };
    let time = TimeFormat::default().parse_standard(&text).filter(|_| text.contains(['T', 't']));
    let detail = || format!("`since` is {}, and not a time such as 2026-03-01T09:05:00Z", quote(&text));
    time.map(|micros| micros.div_euclid(SECOND))
        .ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, detail()))
}

/// A plan's rates, load and latency over the last hour, or since this coordinator became active.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/history", params(("plan" = String, Path), HistoryQuery),
    responses((status = 200, description = "By stage", body = PlanHistory))
)]
pub(super) async fn get_plan_history(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<PlanHistory>, Refusal> {
    let since_s = since_s(query)?;
    cluster.state().history_of(&plan, since_s).map(Json)
}

/// A node's load over the last hour, or since this coordinator became active.
#[utoipa::path(
    get, path = "/v1/nodes/{name}/history", params(("name" = String, Path), HistoryQuery),
    responses((status = 200, description = "Its figures", body = NodeHistory))
)]
pub(super) async fn get_node_history(
    Extension(cluster): Shared,
    Path(name): Path<String>,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<NodeHistory>, Refusal> {
    let (since_s, state) = (since_s(query)?, cluster.state());
    state.node(&name)?;
    Ok(Json(state.history.of_node(&name, since_s)))
}

/// A sample of the latest records that a stage has put out or taken in.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/stages/{stage}/sample",
    params(("plan" = String, Path), ("stage" = String, Path), SampleQuery),
    responses((status = 200, description = "It is empty if no record has come within 2 s", body = Sample))
)]
pub(super) async fn get_sample(
    Extension(cluster): Shared,
    Path((plan, stage)): Path<(String, String)>,
    Query(query): Query<SampleQuery>,
) -> Result<Json<Sample>, Refusal> {
    cluster.sample(&plan, &stage, query, PATIENCE).await.map(Json)
}

/// A stage's latest frame, with its boxes and tracks drawn in.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/stages/{stage}/frame",
    params(("plan" = String, Path), ("stage" = String, Path), FrameQuery),
    responses(
        (status = 200, description = "At most 960 pixels wide", content_type = "image/jpeg"),
        (status = 204, description = "None has come within 2 s"),
    )
)]
pub(super) async fn get_frame(
    Extension(cluster): Shared,
    Path((plan, stage)): Path<(String, String)>,
    Query(query): Query<FrameQuery>,
) -> Result<Response, Refusal> {
    Ok(match cluster.frame(&plan, &stage, query, PATIENCE).await? {
        Some(jpeg) => ([(header::CONTENT_TYPE, "image/jpeg")], jpeg).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// The latest lines that an instance has logged, on each node that it has been on.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/stages/{stage}/instances/{index}/log",
    params(("plan" = String, Path), ("stage" = String, Path), ("index" = u32, Path, maximum = 127), PageQuery),
    responses((status = 200, description = "Oldest first", body = [LogLine]))
)]
pub(super) async fn get_log(
    Extension(cluster): Shared,
    Path((plan, stage, index)): Path<(String, String, u32)>,
    paging: Paging,
) -> Result<Page<LogLine>, Refusal> {
    Ok(paging.by_position(cluster.log(&plan, &stage, index).await?))
}
