//! The list of handlers. Each says its own method and path, and both the router and the OpenAPI document are
//! made from that. So no route can be missing from the document, on which the audit log and the test of roles rest.

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use garua_record::suggest::quote;
use utoipa::OpenApi;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::{Operation, ParameterIn};

use super::description::operations as described_in;
use crate::api::Problem;
use crate::cluster::Cluster;
use crate::refusal::Refusal;

/// What every handler is given.
pub(super) type Shared = Extension<Arc<Cluster>>;

fn query_keys(operation: &Operation) -> Arc<[String]> {
    let parameters = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
        RefOr::T(parameter) => Some(parameter),
        RefOr::Ref(_) => None,
    });
    parameters.filter(|it| it.parameter_in == ParameterIn::Query).map(|it| it.name.clone()).collect()
}

/// A request that changes something must not pass over a key such as `dry_run`.
async fn refuse_unknown_keys(
    State(known): State<Arc<[String]>>,
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    match given.iter().find(|(key, _)| !known.contains(key)) {
        Some((key, _)) => {
            let takes = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            let detail = format!("unknown query parameter {}; this route takes {takes}", quote(key));
            Err(Refusal::new(StatusCode::BAD_REQUEST, detail))
        }
        None => Ok(next.run(request).await),
    }
}

macro_rules! handlers {
    ($($module:ident: $($handler:ident),+;)+) => {
        #[derive(OpenApi)]
        #[openapi(
            info(title = "Garua", description = "The REST API of a Garua cluster's coordinator"),
            paths($($(super::$module::$handler),+),+),
            components(schemas(Problem))
        )]
        pub(super) struct Description;

        pub(super) fn router() -> Router {
            let mut router = Router::new();
            for (method, path, operation) in described_in(&mut Description::openapi()) {
                let changes_something = !method.is_safe();
                let method = MethodFilter::try_from(method).expect("the document has only standard methods");
                let handler = match operation.operation_id.as_deref() {
                    $($(Some(stringify!($handler)) => on(method, super::$module::$handler),)+)+
                    other => unreachable!("an operation is named after its handler, and not {other:?}"),
                };
                let guard = from_fn_with_state(query_keys(operation), refuse_unknown_keys);
                router = router.route(path, if changes_something { handler.route_layer(guard) } else { handler });
            }
            router
        }
    };
}

handlers! {
    coordinator: health, metrics, list_events, backup;
    description: openapi;
    nodes: list_nodes, drain_node, undo_drain, remove_node;
    sites: list_sites, get_site, change_site, continue_rollout;
    placement: get_capacity, explain_plan;
    plans: list_plans, get_plan, pause_plan, resume_plan, delete_plan, list_rejected, migrate, set_rate;
    changes: apply_plan, diff_plan, list_versions, get_version, roll_back, scale, regroup;
    queries: list_records;
    savepoints: take_savepoint, list_savepoints, export_savepoint, import_savepoint, delete_savepoint;
    operations: list_operations, get_operation, cancel_operation;
    stage_types: list_stage_types, check_plan;
    saved: list_saved_stages, get_saved_stage, save_stage, delete_saved_stage;
    streams: list_streams, delete_stream, delete_subscription;
    live: follow_events, follow_sample;
    watching: get_node_history, get_graph, get_plan_history, get_sample, get_frame, get_log;
    sign_in: sign_in, sign_in_by_link, accept_invitation, get_me, sign_out, change_password;
    accounts: list_accounts, create_account, change_account, delete_account;
    passes: list_tokens, create_token, revoke_token, create_sign_in_link, list_invitations, create_invitation,
        revoke_invitation, list_join_tokens, create_join_token, revoke_join_token;
    audit: list_audit;
}
