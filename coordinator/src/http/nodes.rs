//! The handlers that list, drain and remove nodes.

use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use garua_record::suggest::quote;
use garua_record::time::parse_duration;
use serde::Deserialize;
use utoipa::IntoParams;

use super::body;
use super::operations::accepted;
use super::paging::{Page, Paging};
use super::routes::Shared;
use crate::api::{Drain, Node, Operation, PageQuery};
use crate::drains::{DEFAULT_DEADLINE, MAX_DRAIN_DEADLINE};
use crate::refusal::Refusal;
use crate::view;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct RemoveQuery {
    /// Removes it although it has instances, or the only copy of a checkpoint.
    force: Option<bool>,
}

/// The nodes that have joined.
#[utoipa::path(get, path = "/v1/nodes", params(PageQuery), responses((status = 200, description = "By name", body = [Node])))]
pub(super) async fn list_nodes(Extension(cluster): Shared, paging: Paging) -> Page<Node> {
    paging.by_name(view::nodes(&cluster.state(), Instant::now()), |node| &node.name)
}

/// Moves a node's work away, checkpoints what has to stay, and gives it no more until it restarts.
#[utoipa::path(
    post, path = "/v1/nodes/{name}/drain", params(("name" = String, Path)), request_body = Option<Drain>,
    responses((
        status = 202, description = "The operation to follow", body = Operation,
        headers(("Location" = String, description = "The operation's path"))
    ))
)]
pub(super) async fn drain_node(
    Extension(cluster): Shared,
    Path(name): Path<String>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let request: Drain = body::json_or_default(body, r#"{"deadline": "5m"}"#).await?;
    let within = request.deadline.as_deref().map_or(Ok(DEFAULT_DEADLINE), deadline)?;
    cluster.see_through(cluster.clone().drain(name.into(), within)).await.map(accepted)
}

fn deadline(text: &str) -> Result<Duration, Refusal> {
    let micros = parse_duration(text).map_err(|cause| Refusal::invalid(format!("`deadline`: {cause}")))?;
    let within = Duration::from_micros(micros.unsigned_abs());
    if within.is_zero() || within > MAX_DRAIN_DEADLINE {
        let hours = MAX_DRAIN_DEADLINE.as_secs() / 3600;
        return Err(Refusal::invalid(format!(
            "`deadline` must be over 0 and at most {hours}h, not {}",
            quote(text)
        )));
    }
    Ok(within)
}

/// Lets a drained node take work again, and cancels its drain if that is under way. Nothing moves back.
#[utoipa::path(
    delete, path = "/v1/nodes/{name}/drain", params(("name" = String, Path)),
    responses((status = 204, description = "It is not draining"))
)]
pub(super) async fn undo_drain(
    Extension(cluster): Shared,
    Path(name): Path<String>,
) -> Result<StatusCode, Refusal> {
    cluster.state().undo_drain(&name.into())?;
    cluster.store.flush().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Removes a node and revokes its key. Its name is free for a new node.
#[utoipa::path(
    delete, path = "/v1/nodes/{name}", params(("name" = String, Path), RemoveQuery),
    responses((status = 204, description = "It is gone"))
)]
pub(super) async fn remove_node(
    Extension(cluster): Shared,
    Path(name): Path<String>,
    Query(query): Query<RemoveQuery>,
) -> Result<StatusCode, Refusal> {
    cluster.see_through(cluster.clone().remove_node(name.into(), query.force.unwrap_or(false))).await?;
    Ok(StatusCode::NO_CONTENT)
}
