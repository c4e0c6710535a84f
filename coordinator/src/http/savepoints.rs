//! The handlers for savepoints. Their files pass through a piece at a time.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::body;
use super::paging::{Page, Paging};
use super::routes::Shared;
use crate::api::{PageQuery, Savepoint, TakeSavepoint};
use crate::events::About;
use crate::refusal::Refusal;
use crate::savepoints::{check_size, on_disk};

const PIECE_BYTES: usize = 1 << 20;
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// Saves a running plan's state under a name. The plan goes on.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/savepoints", params(("plan" = String, Path)), request_body = TakeSavepoint,
    responses((status = 201, description = "It is on the coordinator's disk", body = Savepoint))
)]
pub(super) async fn take_savepoint(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Savepoint>), Refusal> {
    let TakeSavepoint { name } = body::json(body, r#"{"name": "before-upgrade"}"#).await?;
    let savepoint = cluster.see_through(cluster.clone().take_savepoint(plan, name)).await?;
    Ok((StatusCode::CREATED, Json(savepoint)))
}

/// The savepoints on this coordinator's disk.
#[utoipa::path(
    get, path = "/v1/savepoints", params(PageQuery),
    responses((status = 200, description = "By name", body = [Savepoint]))
)]
pub(super) async fn list_savepoints(
    Extension(cluster): Shared,
    paging: Paging,
) -> Result<Page<Savepoint>, Refusal> {
    Ok(paging.by_name(on_disk(move || cluster.savepoints.list()).await?, |savepoint| &savepoint.name))
}

/// A savepoint's file.
#[utoipa::path(
    get, path = "/v1/savepoints/{name}", params(("name" = String, Path)),
    responses((status = 200, description = "The file", content_type = "application/octet-stream"))
)]
pub(super) async fn export_savepoint(
    Extension(cluster): Shared,
    Path(name): Path<String>,
) -> Result<impl IntoResponse, Refusal> {
    let (file, bytes) = on_disk(move || cluster.savepoints.file(&name)).await?;
    let next_piece = |file: File| {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        let read = (&file).take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
        io::Result::Ok((read > 0).then_some((piece, file)))
    };
    let pieces = stream::try_unfold(file, move |file| async move {
        tokio::task::spawn_blocking(move || next_piece(file)).await?
    });
    let headers = [(header::CONTENT_TYPE, "application/octet-stream")];
    Ok((headers, [(header::CONTENT_LENGTH, bytes)], Body::from_stream(pieces)))
}

/// Takes an exported file in, once all of it is found whole.
#[utoipa::path(
    put, path = "/v1/savepoints/{name}", params(("name" = String, Path)),
    request_body(content_type = "application/octet-stream"),
    responses((status = 201, description = "It is on the coordinator's disk", body = Savepoint))
)]
pub(super) async fn import_savepoint(
    Extension(cluster): Shared,
    Path(name): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Savepoint>), Refusal> {
    check_size(body.size_hint().lower())?;
    let draft = cluster.savepoints.draft(name).await?;
    let (mut chunks, mut piece) = (body.into_data_stream(), Vec::new());
    let silent = |_| {
        Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("no more of the body came for {SILENCE_TIMEOUT:?}"))
    };
    while let Some(chunk) = tokio::time::timeout(SILENCE_TIMEOUT, chunks.next()).await.map_err(silent)? {
        let broken = |error| Refusal::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}"));
        piece.extend_from_slice(&chunk.map_err(broken)?);
        if piece.len() >= PIECE_BYTES {
            draft.append(std::mem::take(&mut piece)).await?;
        }
    }
    draft.append(piece).await?;
    let savepoint = draft.keep().await?;
    let (message, details) = (format!("savepoint `{}` was imported", savepoint.name), json!(savepoint));
    cluster.state().events.record("savepoint-imported", About::default(), &message, details);
    Ok((StatusCode::CREATED, Json(savepoint)))
}

/// Removes a savepoint. Plans that started from it go on.
#[utoipa::path(
    delete, path = "/v1/savepoints/{name}", params(("name" = String, Path)),
    responses((status = 204, description = "It is gone"))
)]
pub(super) async fn delete_savepoint(
    Extension(cluster): Shared,
    Path(name): Path<String>,
) -> Result<StatusCode, Refusal> {
    on_disk(move || {
        cluster.savepoints.delete(&name)?;
        let message = format!("savepoint `{name}` was deleted");
        cluster.state().events.record(
            "savepoint-deleted",
            About::default(),
            &message,
            json!({ "name": name }),
        );
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
