//! The `http` sink.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_record::Schema;
use garua_record::suggest::quote;
use garua_stage::{Define, Host, Secret, SinkDefinition, StageType};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{
    AUTHORIZATION, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER, USER_AGENT,
};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::IDEMPOTENCY_KEY;
use crate::courier::{self, Load, Packing};
use crate::driven::Driven;
use crate::peer::Peer;
use crate::{Destination, Fault, Link, inspect_credentials};

pub(crate) const TYPE: StageType = StageType {
    name: "http",
    summary: "Posts records to a URL.",
    keys: &[
        &[
            required("url", Kind::Text, "\"https://example.org/ingest\"", "Where to post."),
            optional("body", Kind::Choice, "\"lines\"", "A JSON array, an object a line, or one record.")
                .by_default("\"array\"")
                .among(&["array", "lines", "record"]),
            optional("batch", Kind::Integer, "100", "The most records in a request, up to 8,192.")
                .by_default("500"),
            optional(
                "headers",
                Kind::Any,
                "{ X-Api-Key = { env = \"API_KEY\" } }",
                "More headers, each a text or a secret.",
            ),
            optional(
                "token",
                Kind::Secret,
                "{ env = \"API_TOKEN\" }",
                "A bearer token, in place of user and password.",
            ),
        ],
        crate::LOGIN_KEYS,
    ],
    define: Define::Sink(define),
    inspect: Some(inspect),
};

const DEFAULT_BATCH: u64 = 500;

/// Unless it has only one record.
const MAX_BODY_BYTES: usize = 1 << 20;

const MAX_ANSWER_BYTES: usize = 64 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Those that the sink sets itself.
const OWN_HEADERS: [&str; 5] = ["host", "content-length", "transfer-encoding", "connection", IDEMPOTENCY_KEY];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Body {
    Array,
    Lines,
    Record,
}

#[derive(Clone)]
enum Header {
    Written(HeaderValue),
    Named(Secret),
}

#[derive(Clone)]
struct Target {
    peer: Peer,
    path: Uri,
    token: Option<Secret>,
    headers: Vec<(HeaderName, Header)>,
    body: Body,
    batch: usize,
}

struct Poster {
    target: Target,
    host: Host,
    connection: Option<(Driven<SendRequest<Full<Bytes>>>, HeaderMap)>,
    /// It halves while the server refuses a request, until the record at fault is alone.
    batch: usize,
    /// With `requests`, it makes the idempotency keys.
    seed: RandomState,
    requests: u64,
}

fn read_headers(settings: &Settings) -> Result<Vec<(HeaderName, Header)>, PlanError> {
    let table: Option<Settings> = settings.get("headers")?;
    let read = |(name, setting): (&str, garua_plan::Setting)| {
        let name = HeaderName::try_from(name).ok().filter(|name| !OWN_HEADERS.contains(&name.as_str()));
        let name = name.ok_or_else(|| setting.error("this is no header that a plan can set"))?;
        if setting.is_table() || name == AUTHORIZATION {
            return Ok((name, Header::Named(setting.read()?)));
        }
        let value = HeaderValue::try_from(setting.read::<String>()?)
            .map_err(|_| setting.error("it has a control character"))?;
        Ok((name, Header::Written(value)))
    };
    table.iter().flat_map(Settings::entries).map(read).collect()
}

fn inspect(settings: &Settings, host: &Host) -> Result<garua_stage::Facts, PlanError> {
    for (_, header) in read_headers(settings)? {
        header.value(host).map_err(|fault| settings.error_at("headers", fault.cause))?;
    }
    inspect_credentials(settings, host)
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let peer =
        Peer::read(settings, &[("http", 80, false), ("https", 443, true)], "https://example.org/ingest")?;
    let path = if peer.rest.starts_with('/') { peer.rest.clone() } else { format!("/{}", peer.rest) };
    let body = settings
        .choose("body", &[("array", Body::Array), ("lines", Body::Lines), ("record", Body::Record)])?;
    let body = body.unwrap_or(Body::Array);
    let batch = match settings.get("batch")? {
        None if body == Body::Record => 1,
        None => DEFAULT_BATCH,
        Some(batch @ 1..=8192) if body != Body::Record => batch,
        Some(_) => {
            return Err(settings.error_at("batch", "it is from 1 to 8192, and not for `body = \"record\"`"));
        }
    };
    if settings.has("token") && peer.credentials.user.is_some() {
        return Err(settings
            .error_at("token", "`token` and `user` exclude each other")
            .with_fix("remove one"));
    }
    let target = Target {
        path: path
            .parse()
            .map_err(|error| settings.error_at("url", format!("its path is not valid: {error}")))?,
        token: settings.get("token")?,
        headers: read_headers(settings)?,
        batch: batch as usize,
        peer,
        body,
    };
    Ok(courier::define(Packing::json(input), move |opening| {
        let (host, seed) = (opening.host.clone(), RandomState::new());
        let poster =
            Poster { target: target.clone(), host, connection: None, batch: target.batch, seed, requests: 0 };
        // A webhook's path is often its password.
        let mut shown = target.peer.clone();
        shown.rest.clear();
        Ok((poster, Link::new(opening, shown)))
    }))
}

impl Header {
    fn value(&self, host: &Host) -> Result<HeaderValue, Fault> {
        match self {
            Self::Written(value) => Ok(value.clone()),
            Self::Named(secret) => secret_header(secret.resolve(host).map_err(Fault::refusal)?),
        }
    }
}

fn secret_header(text: String) -> Result<HeaderValue, Fault> {
    HeaderValue::try_from(text).map_err(|_| Fault::refusal("a secret has a sign that no header can hold"))
}

impl Target {
    fn headers(&self, host: &Host) -> Result<HeaderMap, Fault> {
        let (mut headers, credentials) = (HeaderMap::new(), &self.peer.credentials);
        let authority = self.peer.authority();
        let usual_port = if credentials.tls.is_some() { ":443" } else { ":80" };
        headers.insert(
            HOST,
            authority.strip_suffix(usual_port).unwrap_or(&authority).parse().map_err(Fault::refusal)?,
        );
        headers.insert(USER_AGENT, HeaderValue::from_static("garua"));
        let kind = if self.body == Body::Lines { "application/x-ndjson" } else { "application/json" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        if let Some(token) = &self.token {
            let token = token.resolve(host).map_err(Fault::refusal)?;
            headers.insert(AUTHORIZATION, secret_header(format!("Bearer {token}"))?);
        } else if let Some(user) = &credentials.user {
            let login =
                BASE64_STANDARD.encode(format!("{user}:{}", credentials.password(host)?.unwrap_or_default()));
            headers.insert(AUTHORIZATION, secret_header(format!("Basic {login}"))?);
        }
        for (name, header) in &self.headers {
            headers.insert(name, header.value(host)?);
        }
        Ok(headers)
    }
}

impl Destination for Poster {
    async fn deliver(&mut self, load: &mut Load) -> Result<(), Fault> {
        let mut bytes = 0;
        let fits = |body: &&[u8]| {
            bytes += body.len();
            bytes == body.len() || bytes <= MAX_BODY_BYTES
        };
        let bodies =
            Vec::from_iter(load.items.iter().map(|item| &item.body[..]).take(self.batch).take_while(fits));
        let (count, body) = match self.target.body {
            Body::Array => (bodies.len(), [b"[", &bodies.join(&b',')[..], b"]"].concat()),
            Body::Lines => (bodies.len(), [&bodies.join(&b'\n')[..], b"\n"].concat()),
            Body::Record => (1, bodies.concat()),
        };
        let refusal = timeout(REQUEST_TIMEOUT, self.post(body)).await??;
        self.requests += 1;
        match refusal {
            Some(_) if count > 1 => self.batch = count / 2,
            refusal => {
                let first = load.items.drain(..count).next();
                load.refused.extend(first.map(|item| item.row).zip(refusal));
                self.batch = (2 * self.batch).min(self.target.batch);
            }
        }
        Ok(())
    }
}

impl Poster {
    /// Gives the server's words if it refuses these very records.
    async fn post(&mut self, body: Vec<u8>) -> Result<Option<String>, Fault> {
        let mut kept = self.connection.take();
        if let Some((sender, _)) = &mut kept
            && sender.ready().await.is_err()
        {
            kept = None;
        }
        let (mut sender, headers) = match kept {
            Some(kept) => kept,
            None => {
                let headers = self.target.headers(&self.host)?;
                let stream = TokioIo::new(self.target.peer.connect(&self.host).await?);
                let (sender, connection) = handshake(stream).await.map_err(Fault::passing)?;
                (Driven::new(sender, connection), headers)
            }
        };
        let mut request = Request::new(Full::from(body));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.target.path.clone());
        *request.headers_mut() = headers.clone();
        request.headers_mut().insert(IDEMPOTENCY_KEY, self.seed.hash_one(self.requests).into());
        let (head, answer) = sender.send_request(request).await.map_err(Fault::passing)?.into_parts();
        let answer = Limited::new(answer, MAX_ANSWER_BYTES).collect().await.map(|it| it.to_bytes());
        let secrets =
            self.target.headers.iter().filter(|(_, it)| matches!(it, Header::Named(_))).map(|(name, _)| name);
        let secrets = secrets
            .chain([&AUTHORIZATION])
            .filter_map(|name| headers.get(name)?.to_str().ok()?.rsplit(' ').next());
        // Some servers repeat what they were shown.
        let said = String::from_utf8_lossy(answer.as_deref().unwrap_or_default()).into_owned();
        let said = secrets.filter(|it| !it.is_empty()).fold(said, |said, secret| said.replace(secret, "***"));
        let cause = format!("the server answers {}: {}", head.status, quote(said.trim()));
        let refusal = match head.status.as_u16() {
            200..=299 => None,
            400 | 409 | 413 | 422 => Some(cause),
            408 | 425 | 429 | 500.. => {
                return Err(Fault { pause: retry_after(&head.headers), ..Fault::passing(cause) });
            }
            _ => return Err(Fault::refusal(cause)),
        };
        self.connection =
            (answer.is_ok() && head.status != StatusCode::PAYLOAD_TOO_LARGE).then_some((sender, headers));
        Ok(refusal)
    }
}

/// It is a number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Duration {
    let text = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()).unwrap_or_default().trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
        .unwrap_or_default()
        .min(LONGEST_RETRY_AFTER)
}
