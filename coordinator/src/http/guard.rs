//! Finding out who is calling, and whether they may.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use garua_record::time::now;
use garua_transport::{secret_digest, secrets_match};

use super::access::role_for;
use super::audit::Pending;
use crate::access::{Caller, Kind};
use crate::cluster::Cluster;
use crate::credentials::Credentials;
use crate::refusal::Refusal;
use crate::seat::Reception;

const CSRF_HEADER: &str = "x-csrf-token";

const PROTECTIONS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; connect-src 'self'; \
         font-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) struct Guard {
    reception: Arc<Reception>,
    admin_token: String,
    /// Browsers share cookies among a host's ports, and so among the clusters on it.
    cookie_name: String,
    /// The API is served off loopback.
    is_exposed: bool,
}

/// What a request came with, so that one that lasts can be checked again.
#[derive(Clone)]
pub(super) struct Proof {
    guard: Arc<Guard>,
    kind: Kind,
    secret: String,
}

impl Guard {
    pub(super) fn new(reception: Arc<Reception>, credentials: &Credentials, is_exposed: bool) -> Self {
        let cookie_name = format!("garua-{}", &secret_digest(credentials.authority.ca_pem())[..8]);
        Self { reception, admin_token: credentials.admin_token.clone(), cookie_name, is_exposed }
    }

    /// Without a session, it removes the cookie.
    pub(super) fn cookie(&self, session: Option<&str>) -> [(HeaderName, String); 1] {
        let secure = if self.is_exposed { "; Secure" } else { "" };
        let (value, end) = session.map_or(("", "; Max-Age=0"), |secret| (secret, ""));
        [(
            header::SET_COOKIE,
            format!("{}={value}; Path=/; HttpOnly; SameSite=Strict{secure}{end}", self.cookie_name),
        )]
    }

    fn proof(self: &Arc<Self>, headers: &HeaderMap) -> Option<Proof> {
        let (kind, secret) = match headers.get(header::AUTHORIZATION) {
            Some(value) => {
                let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
                (Kind::Token, Some(token.trim()).filter(|_| scheme.eq_ignore_ascii_case("bearer"))?)
            }
            None => {
                // Other programs' cookies may hold any bytes.
                let cookies = headers.get_all(header::COOKIE).iter();
                let mut pairs = cookies.flat_map(|value| value.as_bytes().split(|byte| *byte == b';'));
                let own = |pair| {
                    str::from_utf8(pair).ok()?.trim().strip_prefix(&self.cookie_name)?.strip_prefix('=')
                };
                (Kind::Session, pairs.find_map(own)?)
            }
        };
        Some(Proof { guard: self.clone(), kind, secret: secret.to_owned() })
    }
}

impl Proof {
    /// The cluster, for as long as this coordinator is active and the token or session good.
    pub(super) fn cluster(&self) -> Option<Arc<Cluster>> {
        self.caller().ok().and(self.guard.reception.cluster())
    }

    fn caller(&self) -> Result<Caller, Refusal> {
        if self.kind == Kind::Token && secrets_match(&self.guard.admin_token, &self.secret) {
            return Ok(Caller::with_admin_token());
        }
        let cluster = self.guard.reception.cluster().ok_or_else(super::standing_by)?;
        let caller = cluster.state().access.caller(self.kind, &self.secret, now());
        caller.ok_or_else(|| {
            Refusal::unauthorized(match self.kind {
                Kind::Token => "the token is wrong, revoked or expired; use an API token, or the coordinator's admin.token",
                _ => "the session has ended; sign in again",
            })
        })
    }
}

pub(super) async fn authorize(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    request.extensions_mut().insert(guard.clone());
    let path = request.uri().path();
    if !(path == "/v1" || path.starts_with("/v1/") || (guard.is_exposed && path == "/metrics")) {
        return next.run(request).await;
    }
    let Some(proof) = guard.proof(request.headers()) else {
        let detail = "this needs the header `Authorization: Bearer TOKEN`, with an API token or the coordinator's admin.token";
        return Refusal::unauthorized(detail).into_response();
    };
    let caller = match proof.caller() {
        Ok(caller) => caller,
        Err(refusal) => return refusal.into_response(),
    };
    let pending = Pending::of_request(guard.reception.cluster(), &request, &caller);
    let response = match check(&request, &caller) {
        Err(refusal) => refusal.into_response(),
        Ok(()) => {
            request.extensions_mut().insert(caller);
            request.extensions_mut().insert(proof);
            next.run(request).await
        }
    };
    pending.into_iter().for_each(|pending| pending.conclude(&response));
    response
}

fn check(request: &Request, caller: &Caller) -> Result<(), Refusal> {
    if let Some(expected) = &caller.csrf_token {
        refuse_other_sites(request.headers())?;
        let given = request.headers().get(CSRF_HEADER);
        if !request.method().is_safe() && !given.is_some_and(|given| secrets_match(expected, given)) {
            return Err(Refusal::forbidden(
                "a session needs the header X-CSRF-Token, as GET /v1/me gives it",
            ));
        }
    }
    match role_for(request.method(), request.uri().path()) {
        needed if needed <= caller.role => Ok(()),
        needed => Err(Refusal::forbidden(format!(
            "this needs the role of {needed}, and `{}` has that of {}{}",
            caller.name,
            caller.role,
            if caller.token_name.is_some() { " with this token" } else { "" }
        ))),
    }
}

/// Browsers say whose page a request comes from. To a cookie, another port of the host is the same site.
pub(super) fn refuse_other_sites(headers: &HeaderMap) -> Result<(), Refusal> {
    match headers.get("sec-fetch-site").map(HeaderValue::as_bytes) {
        None | Some(b"same-origin" | b"none") => Ok(()),
        Some(_) => Err(Refusal::forbidden("the request comes from another site's page")),
    }
}

/// Tells browsers what an answer may not be used for.
pub(super) async fn protect(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let challenge = (response.status() == StatusCode::UNAUTHORIZED)
        .then_some(("www-authenticate", "Bearer realm=\"garua\""));
    for (name, value) in PROTECTIONS.into_iter().chain(challenge) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
