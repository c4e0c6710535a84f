//! The handlers that begin and end a session, and that change the caller's own password.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use garua_record::time::now;
use serde::de::DeserializeOwned;

use super::audit::Pending;
use super::body;
use super::guard::{Guard, refuse_other_sites};
use super::routes::Shared;
use super::server::Origin;
use crate::access::{Caller, Kind, passwords};
use crate::api::{AcceptInvitation, ChangePassword, Me, SignIn, UseLink, Via};
use crate::cluster::Cluster;
use crate::refusal::Refusal;

/// A password typed into the field for the name must not reach the audit log.
const UNKNOWN_USER: &str = "?";

/// A request to sign in, less its body.
struct Visit {
    cluster: Arc<Cluster>,
    guard: Arc<Guard>,
    head: Request,
}

impl Visit {
    /// No form can send JSON, and no other site's script is allowed to.
    async fn read<T: DeserializeOwned>(
        cluster: Arc<Cluster>,
        guard: Arc<Guard>,
        request: Request,
        example: &str,
    ) -> Result<(Self, T), Refusal> {
        refuse_other_sites(request.headers())?;
        if body::media_type(request.headers()) != b"application/json" {
            return Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the Content-Type must be application/json",
            ));
        }
        let (head, body) = request.into_parts();
        let head = Request::from_parts(head, Body::empty());
        Ok((Self { cluster, guard, head }, body::json(body, example).await?))
    }

    async fn conclude(self, user: &str, outcome: Result<Caller, Refusal>) -> Response {
        let Self { cluster, guard, head } = self;
        let pending = Pending::of_request(Some(cluster.clone()), &head, &Caller::signing_in(user));
        let opening = async {
            let (secret, caller) = cluster.state().access.open_session(&outcome?, now())?;
            cluster.store.flush().await?;
            Ok::<_, Refusal>((guard.cookie(Some(&secret)), Json(caller.view())))
        };
        let response = opening.await.into_response();
        pending.into_iter().for_each(|pending| pending.conclude(&response));
        response
    }
}

/// Gives the account's name as it spells it, if there is one, and whether the password is its own.
async fn try_password(
    cluster: &Cluster,
    Origin(address): Origin,
    name: &str,
    password: String,
) -> Result<(Option<String>, bool), Refusal> {
    cluster
        .state()
        .access
        .attempts
        .begin(name, address, Instant::now())
        .map_err(Refusal::too_many_attempts)?;
    let known = cluster.state().access.credentials(name);
    let is_right = passwords::verify(password, known.as_ref().map(|(_, hash)| hash.clone())).await?;
    let access = &mut cluster.state().access;
    // It may have been changed meanwhile.
    let is_right = is_right && access.credentials(name) == known;
    if is_right {
        access.attempts.succeed(name, address);
    }
    Ok((known.map(|(name, _)| name), is_right))
}

/// Begins a session of 12 hours, which a cookie holds.
#[utoipa::path(
    post, path = "/auth/sign-in", request_body = SignIn,
    responses((status = 200, description = "Who is signed in", body = Me))
)]
pub(super) async fn sign_in(
    Extension(cluster): Shared,
    Extension(guard): Extension<Arc<Guard>>,
    Extension(origin): Extension<Origin>,
    request: Request,
) -> Result<Response, Refusal> {
    let example = r#"{"name": "NAME", "password": "PASSWORD"}"#;
    let (visit, SignIn { name, password }) = Visit::read(cluster.clone(), guard, request, example).await?;
    let (account, is_right) = try_password(&cluster, origin, &name, password).await?;
    let user = account.as_deref().unwrap_or(UNKNOWN_USER);
    let outcome = is_right.then(|| Caller::signing_in(user));
    Ok(visit
        .conclude(user, outcome.ok_or_else(|| Refusal::unauthorized("the name or the password is wrong")))
        .await)
}

/// Begins a session with the code of a sign-in link.
#[utoipa::path(
    post, path = "/auth/link", request_body = UseLink,
    responses((status = 200, description = "Who is signed in", body = Me))
)]
pub(super) async fn sign_in_by_link(
    Extension(cluster): Shared,
    Extension(guard): Extension<Arc<Guard>>,
    request: Request,
) -> Result<Response, Refusal> {
    let (visit, UseLink { code }) =
        Visit::read(cluster.clone(), guard, request, r#"{"code": "CODE"}"#).await?;
    let caller = cluster.state().access.use_link(&code, now());
    let caller = caller.ok_or_else(|| {
        Refusal::unauthorized("the link is used up or has expired; `garua console` makes a new one")
    })?;
    Ok(visit.conclude(&caller.name.clone(), Ok(caller)).await)
}

/// Makes the account that an invitation is for, and begins a session.
#[utoipa::path(
    post, path = "/auth/invitation", request_body = AcceptInvitation,
    responses((status = 200, description = "Who is signed in", body = Me))
)]
pub(super) async fn accept_invitation(
    Extension(cluster): Shared,
    Extension(guard): Extension<Arc<Guard>>,
    request: Request,
) -> Result<Response, Refusal> {
    let example = r#"{"code": "CODE", "password": "PASSWORD"}"#;
    let (visit, AcceptInvitation { code, password }) =
        Visit::read(cluster.clone(), guard, request, example).await?;
    let find = || {
        let found = cluster.state().access.find(Kind::Invitation, &code, now()).map(|(_, pass)| pass.clone());
        found.ok_or_else(|| {
            Refusal::unauthorized("the invitation is used, revoked or expired; ask an admin for another")
        })
    };
    passwords::check(&password)?;
    find()?;
    let hash = passwords::hash(password).await?;
    let invitation = find()?;
    let name = invitation.name.unwrap_or_default();
    let made = cluster.state().access.create_account(&name, invitation.role, hash, &invitation.owner, now());
    Ok(visit.conclude(&name, made.map(|_| Caller::signing_in(&name))).await)
}

/// Who is calling.
#[utoipa::path(get, path = "/v1/me", responses((status = 200, description = "The caller", body = Me)))]
pub(super) async fn get_me(Extension(caller): Extension<Caller>) -> Json<Me> {
    Json(caller.view())
}

/// Ends the caller's session. It does nothing to a token.
#[utoipa::path(delete, path = "/v1/me/session", responses((status = 204, description = "There is none")))]
pub(super) async fn sign_out(
    Extension(cluster): Shared,
    Extension(guard): Extension<Arc<Guard>>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, Refusal> {
    let session = caller.digest.filter(|_| caller.via == Via::Session);
    cluster.state().access.revoke_where(|digest, _| session.as_deref() == Some(digest));
    cluster.store.flush().await?;
    Ok((StatusCode::NO_CONTENT, guard.cookie(None)))
}

/// Changes the caller's password, and ends their other sessions.
#[utoipa::path(
    put, path = "/v1/me/password", request_body = ChangePassword,
    responses((status = 204, description = "It is changed"))
)]
pub(super) async fn change_password(
    Extension(cluster): Shared,
    Extension(caller): Extension<Caller>,
    Extension(origin): Extension<Origin>,
    body: Body,
) -> Result<StatusCode, Refusal> {
    let ChangePassword { current, new } =
        body::json(body, r#"{"current": "PASSWORD", "new": "PASSWORD"}"#).await?;
    passwords::check(&new)?;
    if !caller.view().has_account {
        return Err(Refusal::conflict("the admin token has no password; make an account"));
    }
    if !try_password(&cluster, origin, &caller.name, current).await?.1 {
        return Err(Refusal::forbidden("the current password is wrong"));
    }
    let hash = passwords::hash(new).await?;
    cluster.state().access.set_password(&caller.name, hash, &caller)?;
    cluster.store.flush().await?;
    Ok(StatusCode::NO_CONTENT)
}
