//! The handlers that apply and change plans, and that show their versions.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, Request};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use garua_plan::PlanText;
use serde::Deserialize;
use utoipa::IntoParams;

use super::body;
use super::operations::accepted;
use super::plans::tagged;
use super::routes::Shared;
use crate::access::Caller;
use crate::api::{Difference, Operation, Plan, Regroup, Rollback, Scale, Version};
use crate::cluster::Cluster;
use crate::fleets::Pace;
use crate::plans::apply::{Application, Applied};
use crate::plans::editors::Editor;
use crate::refusal::{Refusal, remark};

/// A misspelt `savepoint` must not start the plan from scratch.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ApplyQuery {
    /// Starts a new run from this savepoint, whatever the text.
    savepoint: Option<String>,
    /// Allows a change in which a stage loses its state.
    discard_state: Option<bool>,
    /// As for a move.
    force: Option<bool>,
    /// For a plan with `each`: the waves of sites that get the change first, such as `canary,25%`.
    rollout: Option<String>,
    /// How long each wave has to do well; `60s` by default.
    watch: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[allow(dead_code, reason = "it only describes the header")]
pub(super) struct Precondition {
    /// The plan's `ETag` as the caller last saw it, or `*` for whatever it is. 412 if it has changed since. Without
    /// it, replacing a version that another user has applied gets 428.
    #[param(rename = "If-Match", nullable = false)]
    if_match: Option<String>,
}

/// Creates a plan and runs it, or changes it while it runs. With `If-None-Match: *` it only creates one.
#[utoipa::path(
    put, path = "/v1/plans/{plan}", params(("plan" = String, Path), ApplyQuery, Precondition),
    request_body(content((String = "application/toml"), (Object = "application/json"))),
    responses(
        (status = 200, description = "The plan existed, and the text is in force", body = Plan),
        (status = 201, description = "The plan is new", body = Plan),
        (status = 202, description = "The change is still among the plan's `operations` after 30 s", body = Plan),
    )
)]
pub(super) async fn apply_plan(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(plan): Path<String>,
    Query(ApplyQuery { savepoint, discard_state, force, rollout, watch }): Query<ApplyQuery>,
    request: Request,
) -> Result<impl IntoResponse, Refusal> {
    garua_plan::validate_name(&plan).map_err(Refusal::invalid)?;
    let (may_discard, is_forced) = (discard_state.unwrap_or(false), force.unwrap_or(false));
    let pace = Pace::parse(rollout.as_deref(), watch.as_deref())?;
    let editor = Editor::new(caller.name, request.headers());
    let application = Application { savepoint, may_discard, is_forced, pace, editor };
    apply(cluster, plan, body::plan(request).await?, application).await
}

async fn apply(
    cluster: Arc<Cluster>,
    plan: String,
    text: PlanText,
    application: Application,
) -> Result<impl IntoResponse, Refusal> {
    let (applied, status) = cluster.see_through(cluster.clone().apply(plan, text, application)).await?;
    let code = match applied {
        Applied::Created => StatusCode::CREATED,
        Applied::InForce => StatusCode::OK,
        Applied::UnderWay => StatusCode::ACCEPTED,
    };
    Ok((code, remark(format!("version {}", status.version)), tagged(status)))
}

/// Checks a text against the cluster, and says what applying it would change. It changes nothing.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/diff", params(("plan" = String, Path)),
    request_body(content((String = "application/toml"), (Object = "application/json"))),
    responses((status = 200, description = "The difference", body = Difference))
)]
pub(super) async fn diff_plan(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
    request: Request,
) -> Result<Json<Difference>, Refusal> {
    garua_plan::validate_name(&plan).map_err(Refusal::invalid)?;
    cluster.difference(&plan, body::plan(request).await?).await.map(Json)
}

/// The latest 20 versions of a plan.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/versions", params(("plan" = String, Path)),
    responses((status = 200, description = "Oldest first; the last is in force", body = [Version]))
)]
pub(super) async fn list_versions(
    Extension(cluster): Shared,
    Path(plan): Path<String>,
) -> Result<Json<Vec<Version>>, Refusal> {
    Ok(Json(cluster.state().versions_of(&plan)?.to_vec()))
}

/// A version, with its text.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/versions/{version}", params(("plan" = String, Path), ("version" = u32, Path)),
    responses((status = 200, description = "The version", body = Version))
)]
pub(super) async fn get_version(
    Extension(cluster): Shared,
    Path((plan, number)): Path<(String, u32)>,
) -> Result<Json<Version>, Refusal> {
    let version = cluster.state().find_version(&plan, Some(number))?;
    Ok(Json(Version { text: Some(cluster.written_text(&plan, number).await?.text), ..version }))
}

/// Applies the text of an earlier version, as a new one.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/rollback", params(("plan" = String, Path), Precondition),
    request_body = Option<Rollback>,
    responses(
        (status = 200, description = "The text is in force", body = Plan),
        (status = 202, description = "The change is still among the plan's `operations` after 30 s", body = Plan),
    )
)]
pub(super) async fn roll_back(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(plan): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let Rollback { to, discard_state } = body::json_or_default(body, r#"{"to": 3}"#).await?;
    let version = cluster.state().find_version(&plan, to)?.version;
    let is_fleet = cluster.state().fleets.get(&plan).is_some();
    if !is_fleet && cluster.state().plan(&plan)?.has_ended() && !discard_state {
        return Err(Refusal::needs_discard("the plan has ended, so that version would start from scratch"));
    }
    let text = cluster.written_text(&plan, version).await?;
    let editor = Editor::new(caller.name, &headers);
    apply(cluster, plan, text, Application { may_discard: discard_state, editor, ..Application::default() })
        .await
}

/// Gives a stage another number of instances. Key groups change hands with their state.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/stages/{stage}/scale",
    params(("plan" = String, Path), ("stage" = String, Path)), request_body = Scale,
    responses((
        status = 202, description = "The operation to follow", body = Operation,
        headers(("Location" = String, description = "The operation's path"))
    ))
)]
pub(super) async fn scale(
    Extension(cluster): Shared,
    Path((plan, stage)): Path<(String, String)>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    cluster.scale(&plan, stage, body::json(body, r#"{"parallelism": 4}"#).await?).await.map(accepted)
}

/// Gives key groups to another instance of their stage, with their state.
#[utoipa::path(
    post, path = "/v1/plans/{plan}/stages/{stage}/regroup",
    params(("plan" = String, Path), ("stage" = String, Path)), request_body = Regroup,
    responses((
        status = 202, description = "The operation to follow", body = Operation,
        headers(("Location" = String, description = "The operation's path"))
    ))
)]
pub(super) async fn regroup(
    Extension(cluster): Shared,
    Path((plan, stage)): Path<(String, String)>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let request = body::json(body, r#"{"key_groups": [3, 4], "instance": 1}"#).await?;
    cluster.regroup(&plan, stage, request).await.map(accepted)
}
