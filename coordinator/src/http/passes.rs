//! The handlers for API tokens, sign-in links, invitations and join tokens. Each secret is shown only once.

use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use garua_record::time::{DAY, MINUTE, format_rfc3339, now, parse_duration};

use super::body;
use super::paging::{Page, Paging};
use super::routes::Shared;
use crate::access::{Caller, Kind, Pass, Request};
use crate::api::{
    Invitation, JoinToken, NewInvitation, NewJoinToken, NewSignInLink, NewToken, PageQuery, SignInLink, Token,
};
use crate::cluster::Cluster;
use crate::refusal::{Refusal, remark};

const LINK_LIFETIME: i64 = 10 * MINUTE;
const INVITATION_LIFETIME: i64 = 7 * DAY;
const JOIN_TOKEN_LIFETIME: i64 = DAY;
const MAX_TOKEN_NAME_CHARS: usize = 100;
const MAX_LINK_USES: u32 = 1000;

fn lifetime(text: Option<String>) -> Result<Option<i64>, Refusal> {
    match text.as_deref().map(parse_duration).transpose() {
        Ok(Some(0)) => Err(Refusal::invalid("`lifetime` must be over 0")),
        parsed => parsed.map_err(|cause| Refusal::invalid(format!("`lifetime`: {cause}"))),
    }
}

async fn issue(cluster: &Cluster, caller: &Caller, request: Request) -> Result<(String, Pass), Refusal> {
    let issued = cluster.state().access.issue(caller, request, now())?;
    cluster.store.flush().await?;
    Ok(issued)
}

async fn revoke(
    cluster: &Cluster,
    caller: &Caller,
    kind: Kind,
    id: &str,
) -> Result<impl IntoResponse + use<>, Refusal> {
    let pass = cluster.state().access.revoke(kind, id, caller, now())?;
    cluster.store.flush().await?;
    Ok((
        StatusCode::NO_CONTENT,
        remark(format!("`{}`, made by `{}`", pass.name.unwrap_or_default(), pass.owner)),
    ))
}

/// The caller's API tokens; for an admin, everybody's.
#[utoipa::path(
    get, path = "/v1/tokens", params(PageQuery), responses((status = 200, description = "By id", body = [Token]))
)]
pub(super) async fn list_tokens(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    paging: Paging,
) -> Page<Token> {
    let tokens =
        cluster.state().access.list(Kind::Token, &caller, now()).map(|it| it.as_token(None)).collect();
    paging.by_name(tokens, |token: &Token| &token.id)
}

/// Makes an API token that acts as the caller.
#[utoipa::path(
    post, path = "/v1/tokens", request_body = NewToken,
    responses((status = 201, description = "With its secret", body = Token))
)]
pub(super) async fn create_token(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let asked: NewToken =
        body::json(body, r#"{"name": "prometheus", "role": "viewer", "lifetime": "90d"}"#).await?;
    if !(1..=MAX_TOKEN_NAME_CHARS).contains(&asked.name.chars().count()) {
        return Err(Refusal::invalid(format!("a token's name has 1 to {MAX_TOKEN_NAME_CHARS} characters")));
    }
    let (role, lifetime) = (asked.role.unwrap_or(caller.role), lifetime(asked.lifetime)?);
    let request = Request { kind: Kind::Token, name: Some(asked.name), role, lifetime, uses: 0 };
    let (secret, pass) = issue(&cluster, &caller, request).await?;
    let token = pass.as_token(Some(secret));
    Ok((StatusCode::CREATED, remark(format!("`{}`, as {role}", token.name)), Json(token)))
}

/// Revokes an API token, and all tokens, links and invitations that were made with it.
#[utoipa::path(
    delete, path = "/v1/tokens/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "It is refused from now on"))
)]
pub(super) async fn revoke_token(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<impl IntoResponse, Refusal> {
    revoke(&cluster, &caller, Kind::Token, &id).await
}

/// Makes a code that signs a browser in as the caller.
#[utoipa::path(
    post, path = "/v1/sign-in-links", request_body = Option<NewSignInLink>,
    responses((status = 201, description = "With its code", body = SignInLink))
)]
pub(super) async fn create_sign_in_link(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let asked: NewSignInLink = body::json_or_default(body, r#"{"lifetime": "10m", "uses": 1}"#).await?;
    let (lifetime, uses) = (lifetime(asked.lifetime)?.or(Some(LINK_LIFETIME)), asked.uses.unwrap_or(1));
    if !(1..=MAX_LINK_USES).contains(&uses) {
        return Err(Refusal::invalid(format!("`uses` is not from 1 to {MAX_LINK_USES}")));
    }
    let request = Request { kind: Kind::Link, name: None, role: caller.role, lifetime, uses };
    let (code, pass) = issue(&cluster, &caller, request).await?;
    Ok((StatusCode::CREATED, Json(SignInLink { code, expires_at: pass.expires_at.map(format_rfc3339) })))
}

/// The invitations that are still open.
#[utoipa::path(
    get, path = "/v1/invitations", params(PageQuery),
    responses((status = 200, description = "By id", body = [Invitation]))
)]
pub(super) async fn list_invitations(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    paging: Paging,
) -> Page<Invitation> {
    let open = cluster
        .state()
        .access
        .list(Kind::Invitation, &caller, now())
        .map(|it| it.as_invitation(None))
        .collect();
    paging.by_name(open, |invitation: &Invitation| &invitation.id)
}

/// Makes a code with which somebody gets an account, and chooses its password.
#[utoipa::path(
    post, path = "/v1/invitations", request_body = NewInvitation,
    responses((status = 201, description = "With its code", body = Invitation))
)]
pub(super) async fn create_invitation(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let asked: NewInvitation = body::json(body, r#"{"name": "NAME", "role": "viewer"}"#).await?;
    let lifetime = lifetime(asked.lifetime)?.or(Some(INVITATION_LIFETIME));
    cluster.state().access.check_new_name(&asked.name)?;
    let words = remark(format!("`{}`, as {}", asked.name, asked.role));
    let request =
        Request { kind: Kind::Invitation, name: Some(asked.name), role: asked.role, lifetime, uses: 0 };
    let (code, pass) = issue(&cluster, &caller, request).await?;
    Ok((StatusCode::CREATED, words, Json(pass.as_invitation(Some(code)))))
}

/// Withdraws an invitation.
#[utoipa::path(
    delete, path = "/v1/invitations/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "It is refused from now on"))
)]
pub(super) async fn revoke_invitation(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<impl IntoResponse, Refusal> {
    revoke(&cluster, &caller, Kind::Invitation, &id).await
}

/// The tokens that admit nodes.
#[utoipa::path(
    get, path = "/v1/join-tokens", params(PageQuery),
    responses((status = 200, description = "By id", body = [JoinToken]))
)]
pub(super) async fn list_join_tokens(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    paging: Paging,
) -> Page<JoinToken> {
    paging.by_name(cluster.state().access.join_tokens(&caller, now()), |token| &token.id)
}

/// Makes a token that admits nodes until it expires.
#[utoipa::path(
    post, path = "/v1/join-tokens", request_body = Option<NewJoinToken>,
    responses((status = 201, description = "With its secret", body = JoinToken))
)]
pub(super) async fn create_join_token(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let asked: NewJoinToken = body::json_or_default(body, r#"{"lifetime": "24h", "node": "NAME"}"#).await?;
    asked.node.as_deref().map_or(Ok(()), garua_transport::validate_name).map_err(Refusal::invalid)?;
    let lifetime = lifetime(asked.lifetime)?.or(Some(JOIN_TOKEN_LIFETIME));
    let words =
        remark(asked.node.as_ref().map_or("for any new node".into(), |node| format!("for node `{node}`")));
    let request = Request { kind: Kind::Join, name: asked.node, role: caller.role, lifetime, uses: 0 };
    let (secret, pass) = issue(&cluster, &caller, request).await?;
    let token = cluster.credentials.authority.join_token_with(secret).to_string();
    Ok((StatusCode::CREATED, words, Json(pass.as_join_token(Some(token)))))
}

/// Revokes a join token. The nodes that it has admitted stay.
#[utoipa::path(
    delete, path = "/v1/join-tokens/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "It is refused from now on"))
)]
pub(super) async fn revoke_join_token(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<StatusCode, Refusal> {
    cluster.state().access.revoke_join_token(&id, &caller, now())?;
    cluster.store.flush().await?;
    Ok(StatusCode::NO_CONTENT)
}
