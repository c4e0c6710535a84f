//! The handlers for named streams.

use axum::Extension;
use axum::extract::Path;
use axum::http::StatusCode;

use super::paging::{Page, Paging};
use super::routes::Shared;
use crate::api::{PageQuery, Stream};
use crate::refusal::Refusal;

/// The named streams, with what each keeps and how far its subscriptions have read.
#[utoipa::path(
    get, path = "/v1/streams", params(PageQuery), responses((status = 200, description = "By name", body = [Stream]))
)]
pub(super) async fn list_streams(Extension(cluster): Shared, paging: Paging) -> Page<Stream> {
    paging.by_name(cluster.list_streams().await, |stream| &stream.name)
}

/// Removes a stream that no plan uses, with its records and subscriptions.
#[utoipa::path(
    delete, path = "/v1/streams/{name}", params(("name" = String, Path)),
    responses((status = 204, description = "It is gone"))
)]
pub(super) async fn delete_stream(
    Extension(cluster): Shared,
    Path(name): Path<String>,
) -> Result<StatusCode, Refusal> {
    cluster.see_through(cluster.clone().delete_stream(name)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Removes a subscription that no plan uses, so that the stream keeps nothing more for it.
#[utoipa::path(
    delete, path = "/v1/streams/{name}/subscriptions/{subscription}",
    params(("name" = String, Path), ("subscription" = String, Path)),
    responses((status = 204, description = "It is gone"))
)]
pub(super) async fn delete_subscription(
    Extension(cluster): Shared,
    Path((name, subscription)): Path<(String, String)>,
) -> Result<StatusCode, Refusal> {
    cluster
        .see_through(cluster.clone().unsubscribe(name, subscription))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}
