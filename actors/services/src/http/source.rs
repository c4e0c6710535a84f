//! The `http` source, which answers a request once a checkpoint has its records.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use garua_plan::PlanError;
use garua_plan::form::{Kind, optional, required};
use garua_record::{FieldType, Value};
use garua_stage::{Define, Host, Secret, SourceDefinition, SourceSetup, StageError, StageType};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{
    ALLOW, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE,
};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use xxhash_rust::xxh3::xxh3_64;

use super::IDEMPOTENCY_KEY;
use crate::intake::{self, Detail, Event, MAX_MESSAGE_BYTES, Message, Outcome, Queue, Reading};
use crate::peer::{CONNECT_TIMEOUT, Stream};
use crate::{Fault, Feed, Link, Tls, inspect_credentials};

pub(crate) const TYPE: StageType = StageType {
    name: "http",
    summary: "Takes records that are posted to it over HTTP.",
    keys: &[
        &[
            required("listen", Kind::Text, "\"0.0.0.0:8080\"", "HOST:PORT to listen on."),
            optional(
                "token",
                Kind::Secret,
                "{ env = \"INGEST_TOKEN\" }",
                "The bearer token that it asks for.",
            ),
            optional(
                "tls",
                Kind::Table,
                r#"{ cert = "cert.pem", key = "key.pem" }"#,
                "Its certificate; with ca it asks for each client's.",
            )
            .with_keys(crate::tls::KEYS),
        ],
        intake::MESSAGE_KEYS,
        &[intake::DETAILS_KEY.among(&["http_path", "redelivered"])],
    ],
    define: Define::Source(define),
    inspect: Some(inspect_credentials),
};

const DETAILS: [Detail; 2] = [
    Detail { name: "http_path", kind: FieldType::Text, is_usual: false },
    Detail { name: "redelivered", kind: FieldType::Bool, is_usual: true },
];

const MAX_CONNECTIONS: usize = 256;

/// Of all the bodies that are being read.
const MAX_READING_BYTES: usize = 8 * MAX_MESSAGE_BYTES;
const ROOM_UNIT_BYTES: usize = 16 << 10;

/// For a request's head, for its body, and for the plan to take it.
const PATIENCE: Duration = Duration::from_secs(30);

const REMEMBERED_KEYS: usize = 1024;

#[derive(Clone)]
struct Terms {
    address: String,
    token: Option<Secret>,
    tls: Option<Tls>,
}

struct HttpFeed {
    terms: Terms,
    host: Host,
    listener: Option<TcpListener>,
}

struct Answer {
    outcome: Outcome,
    to: oneshot::Sender<Outcome>,
}

struct Server {
    terms: Terms,
    host: Host,
    name: Arc<str>,
    queue: Queue<Answer>,
    reading: Semaphore,
    /// Hashes of the latest idempotency keys.
    keys: Mutex<VecDeque<u64>>,
}

type Refusal = (StatusCode, String);

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let (settings, reading) = (setup.settings, Reading::new(setup, &DETAILS)?);
    let address: String = settings.require("listen", "\"0.0.0.0:8080\"")?;
    if address.rsplit_once(':').is_none_or(|(host, port)| host.is_empty() || port.parse::<u16>().is_err()) {
        return Err(settings
            .error_at("listen", "it is not HOST:PORT")
            .with_fix("write it like \"0.0.0.0:8080\""));
    }
    let terms = Terms { address, token: settings.get("token")?, tls: Tls::read(settings)? };
    let caveat = (!reading.has_id())
        .then_some("has no `id`, so a request that is sent again after its answer was lost shows twice");
    let definition = intake::define(reading, format!("http at {}", terms.address), move |opening| {
        // After a move or a change, the copy before may have the port for a moment yet.
        let listener = opening.position.is_none().then(|| TcpListener::bind(&terms.address)).transpose();
        let listener =
            listener.map_err(|error| StageError(format!("cannot listen at {}: {error}", terms.address)))?;
        let feed = HttpFeed { terms: terms.clone(), host: opening.host.clone(), listener };
        Ok((feed, Link::new(opening, &terms.address)))
    });
    Ok(SourceDefinition { caveat, single: Some("it has one address"), ..definition })
}

impl Feed for HttpFeed {
    type Mark = Answer;

    const PATIENCE: Option<usize> = Some(1);

    fn run(&mut self, queue: Queue<Answer>) -> impl Future<Output = ()> + Send + 'static {
        let (terms, host, mut listener) = (self.terms.clone(), self.host.clone(), self.listener.take());
        let (name, reading) =
            (terms.address.as_str().into(), Semaphore::new(MAX_READING_BYTES / ROOM_UNIT_BYTES));
        let server = Arc::new(Server { terms, host, name, queue, reading, keys: Mutex::default() });
        async move {
            while let Err(fault) = server.clone().serve(listener.take()).await
                && server.queue.recover(&fault).await.is_ok()
            {}
        }
    }

    /// Its client has been told to send it again, or has gone.
    fn passes_over(&mut self, answer: &Answer) -> bool {
        answer.to.is_closed()
    }

    fn took(&mut self, answer: &mut Answer, outcome: Outcome) {
        answer.outcome = outcome;
    }

    fn acknowledge(&mut self, answers: Vec<Answer>) {
        answers.into_iter().for_each(|Answer { outcome, to }| _ = to.send(outcome));
    }
}

impl Server {
    async fn serve(self: Arc<Self>, bound: Option<TcpListener>) -> Result<(), Fault> {
        let listener = match bound {
            Some(bound) => {
                bound.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(bound))?
            }
            None => tokio::net::TcpListener::bind(&self.terms.address).await?,
        };
        self.queue.link.works_as(format!("listening at {}", listener.local_addr()?));
        // Dropping it closes the connections.
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => _ = connections.spawn(self.clone().converse(stream)),
                    Err(error) => {
                        self.queue.link.report(&format!("cannot accept a connection: {error}"));
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
    }

    /// A client that fails harms only itself, so that is not reported.
    async fn converse(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let stream: Box<dyn Stream> = match &self.terms.tls {
            None => Box::new(stream),
            Some(tls) => {
                let config =
                    tls.server(&self.host).inspect_err(|cause| self.queue.link.report(cause)).ok()?;
                Box::new(
                    timeout(CONNECT_TIMEOUT, TlsAcceptor::from(Arc::new(config)).accept(stream))
                        .await
                        .ok()?
                        .ok()?,
                )
            }
        };
        let token = self.terms.token.as_ref().map(|token| token.resolve(&self.host)).transpose();
        let token: Option<Arc<str>> =
            token.inspect_err(|cause| self.queue.link.report(cause)).ok()?.map(Arc::from);
        let service = hyper::service::service_fn(move |request| {
            let (server, token) = (self.clone(), token.clone());
            async move { Ok::<_, Infallible>(response(server.take(request, token.as_deref()).await)) }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
        builder.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn take(&self, request: Request<Incoming>, token: Option<&str>) -> Result<Outcome, Refusal> {
        admit(&request, token)?;
        let (head, body) = request.into_parts();
        let incomplete = |_| (StatusCode::REQUEST_TIMEOUT, "the body did not come in time".to_owned());
        let (payload, room) = timeout(PATIENCE, self.read_body(body)).await.map_err(incomplete)??;
        let key = head.headers.get(IDEMPOTENCY_KEY).map(|key| xxh3_64(key.as_bytes()));
        let is_redelivered = key.is_some_and(|key| self.keys.lock().contains(&key));
        let (to, answer) = oneshot::channel();
        let message = Message {
            partition: (0, self.name.clone()),
            number: None,
            payload: Ok(payload),
            details: [Value::Text(head.uri.path()), Value::Bool(is_redelivered)].into_iter().collect(),
            mark: Answer { outcome: Outcome::default(), to },
        };
        let taken = async {
            self.queue.send(Event::Message(message)).await.ok()?;
            drop(room);
            if let Some(key) = key {
                let mut keys = self.keys.lock();
                keys.push_front(key);
                keys.truncate(REMEMBERED_KEYS);
            }
            answer.await.ok()
        };
        timeout(PATIENCE, taken).await.ok().flatten().ok_or_else(busy)
    }

    /// It takes room as its bytes come, so that a slow client holds little.
    async fn read_body(&self, mut body: Incoming) -> Result<(Bytes, Vec<SemaphorePermit<'_>>), Refusal> {
        let (mut bytes, mut room) = (Vec::new(), Vec::<SemaphorePermit<'_>>::new());
        loop {
            if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > MAX_MESSAGE_BYTES as u64 {
                return Err((
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the limit is {MAX_MESSAGE_BYTES} bytes"),
                ));
            }
            let Some(frame) = body.frame().await else { return Ok((bytes.into(), room)) };
            let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            while room.len() * ROOM_UNIT_BYTES < bytes.len() {
                room.push(self.reading.try_acquire().map_err(|_| busy())?);
            }
        }
    }
}

fn busy() -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, "the plan cannot take records now".to_owned())
}

fn admit(request: &Request<Incoming>, token: Option<&str>) -> Result<(), Refusal> {
    let shown = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let shown =
        shown.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    // Comparing digests takes a time that tells nothing of the token.
    let digest = |text: &str| ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    if token.is_some_and(|token| {
        token.is_empty() || shown.is_none_or(|shown| digest(shown).as_ref() != digest(token).as_ref())
    }) {
        return Err((
            StatusCode::UNAUTHORIZED,
            "send the source's token as `Authorization: Bearer TOKEN`".to_owned(),
        ));
    }
    if ![Method::POST, Method::PUT].contains(request.method()) {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "send records with POST".to_owned()));
    }
    match request.headers().get(CONTENT_ENCODING).filter(|encoding| *encoding != "identity") {
        Some(_) => Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body uncompressed".to_owned())),
        None => Ok(()),
    }
}

fn response(taken: Result<Outcome, Refusal>) -> Response<Full<Bytes>> {
    let (status, body) = match taken {
        Ok(Outcome { accepted, repeated, rejected, first_reason }) => (
            if rejected > 0 && accepted + repeated == 0 { StatusCode::BAD_REQUEST } else { StatusCode::OK },
            json!({"accepted": accepted, "repeated": repeated, "rejected": rejected, "detail": first_reason}),
        ),
        Err((status, detail)) => (status, json!({"detail": detail})),
    };
    let mut response = Response::new(Full::from(format!("{body}\n")));
    *response.status_mut() = status;
    let advice = match status {
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "POST, PUT")),
        StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
        _ => None,
    };
    let headers = advice.into_iter().chain([(CONTENT_TYPE, "application/json")]);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
