//! The handlers for saved sources and sinks.

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};

use super::body;
use super::paging::{Page, Paging};
use super::routes::Shared;
use crate::access::Caller;
use crate::api::{PageQuery, SaveStage, SavedStage};
use crate::plans::editors::Editor;
use crate::refusal::Refusal;

/// The saved sources and sinks, with the plans that use them.
#[utoipa::path(
    get, path = "/v1/saved-stages", params(PageQuery),
    responses((status = 200, description = "By name", body = [SavedStage]))
)]
pub(super) async fn list_saved_stages(
    Extension(cluster): Shared,
    paging: Paging,
) -> Result<Page<SavedStage>, Refusal> {
    Ok(paging.by_name(cluster.saved_stages().await?, |saved| &saved.name))
}

/// A saved source or sink.
#[utoipa::path(
    get, path = "/v1/saved-stages/{name}", params(("name" = String, Path)),
    responses((status = 200, description = "It", body = SavedStage, headers(("ETag" = String))))
)]
pub(super) async fn get_saved_stage(
    Extension(cluster): Shared,
    Path(name): Path<String>,
) -> Result<impl IntoResponse, Refusal> {
    cluster.saved_stage(&name).await.map(tagged)
}

/// Saves a source or sink. To replace what another user has saved takes `If-Match`.
#[utoipa::path(
    put, path = "/v1/saved-stages/{name}", request_body = SaveStage,
    params(
        ("name" = String, Path, pattern = "^[A-Za-z0-9_-]{1,63}$"),
        ("If-Match" = Option<String>, Header, nullable = false, description = "Its `ETag`, or `*`; 412 if it has changed"),
        ("If-None-Match" = Option<String>, Header, nullable = false, description = "`*`; 412 if it exists"),
    ),
    responses(
        (status = 200, description = "It is replaced", body = SavedStage, headers(("ETag" = String))),
        (status = 201, description = "It is new", body = SavedStage, headers(("ETag" = String))),
    )
)]
pub(super) async fn save_stage(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let request = body::json(body, r#"{"role": "source", "text": "type = \"generator\""}"#).await?;
    let (saved, is_new) = cluster.save_stage(&name, request, &Editor::new(caller.name, &headers)).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, tagged(saved)))
}

/// Removes a saved source or sink. The plans that use it keep their copies.
#[utoipa::path(
    delete, path = "/v1/saved-stages/{name}",
    params(
        ("name" = String, Path),
        ("If-Match" = Option<String>, Header, nullable = false, description = "Its `ETag`; 412 if it has changed"),
    ),
    responses((status = 204, description = "It is gone"))
)]
pub(super) async fn delete_saved_stage(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode, Refusal> {
    let editor = Editor::new(caller.name, &headers);
    cluster.delete_saved_stage(&name, &editor).await.map(|()| StatusCode::NO_CONTENT)
}

fn tagged(saved: SavedStage) -> impl IntoResponse {
    ([(header::ETAG, saved.etag.clone())], Json(saved))
}
