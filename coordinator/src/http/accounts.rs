//! The handlers with which admins manage accounts.

use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use garua_record::time::now;

use super::body;
use super::paging::{Page, Paging};
use super::routes::Shared;
use crate::access::{Caller, passwords};
use crate::api::{Account, AccountChange, NewAccount, PageQuery};
use crate::refusal::{Refusal, remark};

/// The accounts.
#[utoipa::path(
    get, path = "/v1/accounts", params(PageQuery),
    responses((status = 200, description = "By name", body = [Account]))
)]
pub(super) async fn list_accounts(Extension(cluster): Shared, paging: Paging) -> Page<Account> {
    paging.by_name(cluster.state().access.accounts(), |account| &account.name)
}

/// Makes an account.
#[utoipa::path(
    post, path = "/v1/accounts", request_body = NewAccount,
    responses((status = 201, description = "It is made", body = Account))
)]
pub(super) async fn create_account(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let example = r#"{"name": "NAME", "role": "viewer", "password": "PASSWORD"}"#;
    let NewAccount { name, role, password } = body::json(body, example).await?;
    passwords::check(&password)?;
    cluster.state().access.check_new_name(&name)?;
    let hash = passwords::hash(password).await?;
    let account = cluster.state().access.create_account(&name, role, hash, &caller.name, now())?;
    cluster.store.flush().await?;
    Ok((StatusCode::CREATED, remark(format!("`{name}`, as {role}")), Json(account)))
}

/// Gives an account another role or password. A new password ends its sessions, but not its tokens.
#[utoipa::path(
    patch, path = "/v1/accounts/{name}", params(("name" = String, Path)), request_body = AccountChange,
    responses((status = 200, description = "As it is now", body = Account))
)]
pub(super) async fn change_account(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let AccountChange { role, password } = body::json(body, r#"{"role": "operator"}"#).await?;
    let (mut account, mut changes) = (cluster.state().access.account(&name)?, Vec::new());
    if let Some(password) = password {
        let hash = passwords::hash(password).await?;
        account = cluster.state().access.set_password(&name, hash, &caller)?;
        changes.push("a new password".to_owned());
    }
    if let Some(role) = role {
        account = cluster.state().access.set_role(&name, role)?;
        changes.push(format!("the role of {role}"));
    }
    cluster.store.flush().await?;
    Ok((remark(changes.join(" and ")), Json(account)))
}

/// Removes an account, with its sessions and tokens.
#[utoipa::path(
    delete, path = "/v1/accounts/{name}", params(("name" = String, Path)),
    responses((status = 204, description = "It is gone"))
)]
pub(super) async fn delete_account(
    Extension(cluster): Shared,
    Path(name): Path<String>,
) -> Result<StatusCode, Refusal> {
    cluster.state().access.delete_account(&name)?;
    cluster.store.flush().await?;
    Ok(StatusCode::NO_CONTENT)
}
