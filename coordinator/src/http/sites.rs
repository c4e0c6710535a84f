//! The handlers of sites and rollouts.

use std::time::Instant;

use axum::body::Body;
use axum::extract::Path;
use axum::{Extension, Json};

use super::body;
use super::routes::Shared;
use crate::api::{Plan, Site, SiteChange};
use crate::refusal::Refusal;

/// The sites, and how each is doing.
#[utoipa::path(get, path = "/v1/sites", responses((status = 200, description = "By name", body = [Site])))]
pub(super) async fn list_sites(Extension(cluster): Shared) -> Json<Vec<Site>> {
    Json(cluster.state().view_sites(Instant::now()))
}

/// A site.
#[utoipa::path(
    get, path = "/v1/sites/{site}", params(("site" = String, Path)),
    responses((status = 200, description = "As last reported", body = Site))
)]
pub(super) async fn get_site(
    Extension(cluster): Shared,
    Path(site): Path<String>,
) -> Result<Json<Site>, Refusal> {
    cluster.state().view_site(&site, Instant::now()).map(Json)
}

/// Sets labels and variables of a site, which need not have a node yet. Its shares follow.
#[utoipa::path(
    patch, path = "/v1/sites/{site}", params(("site" = String, Path)), request_body = SiteChange,
    responses((status = 204, description = "They are set"))
)]
pub(super) async fn change_site(
    Extension(cluster): Shared,
    Path(site): Path<String>,
    body: Body,
) -> Result<axum::http::StatusCode, Refusal> {
    let change =
        body::json(body, r#"{"labels": {"shop": true}, "variables": {"broker": "10.0.0.5"}}"#).await?;
    cluster.state().change_site(&site, change)?;
    cluster.store.flush().await?;
    Ok(axum::http::StatusCode::NO_CONTENT)
}

/// Takes a rollout on to its next wave, whether or not it is halted.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/continue", params(("plan" = String, Path)),
    responses((status = 200, description = "The plan's status", body = Plan))
)]
pub(super) async fn continue_rollout(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
) -> Result<Json<Plan>, Refusal> {
    cluster.state().continue_rollout(&plan)?;
    cluster.store.flush().await?;
    cluster.status(&plan, false).await.map(Json)
}
