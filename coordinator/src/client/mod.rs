//! A blocking client of the REST API.

mod access;
mod changes;
mod editing;
mod exchange;
mod nodes;
mod placement;
mod queries;
mod savepoints;
mod sites;
mod streams;
mod watching;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use garua_plan::{PlanText, Syntax};
use garua_record::suggest::{printable, quote};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{HeaderMap, HeaderValue, Method, Uri, header};
use ureq::tls::RootCerts;

use crate::api::{Event, Health, LogQuery, Migrate, Node, Operation, Plan, Problem, Rate, Rejected};
use crate::tls::{certificates, tls_config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Applying a plan waits for its nodes several times over.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Well under the time after which the coordinator closes an idle connection.
const MAX_IDLE: Duration = Duration::from_secs(5);
const BACKUP_PATH: &str = "/v1/backup";
/// A frozen coordinator accepts connections and never answers, so each of several is asked for its role first.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The address, token or certificate cannot be used as given.
    #[error("{0}")]
    Setup(String),
    #[error("cannot reach the coordinator at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("{}", printable(&.0.detail))]
    Problem(Box<Problem>),
    #[error("{url} does not answer like a Garua coordinator: {cause}")]
    Unexpected { url: String, cause: String },
}

impl ClientError {
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Problem(problem) => Some(problem),
            _ => None,
        }
    }

    /// The HTTP status of a refusal.
    pub fn status(&self) -> Option<u16> {
        self.problem().map(|problem| problem.status)
    }
}

#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    prober: ureq::Agent,
    urls: Vec<String>,
    /// The one that was last found active.
    current: Arc<AtomicUsize>,
    /// Those that say who is calling, and what they expect.
    headers: HeaderMap,
}

impl Client {
    /// `urls` is one address, or those of several coordinators with commas between them. `ca_pem` is the
    /// cluster's `ca.pem`, which an `https` address needs. This opens no connection.
    pub fn new(urls: &str, token: &str, ca_pem: Option<&str>) -> Result<Self, ClientError> {
        let urls: Vec<String> = urls.split(',').map(|url| url.trim().trim_end_matches('/').into()).collect();
        let parse = |url: &String| {
            let uri =
                url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
            uri.filter(|uri| uri.query().is_none()).ok_or_else(|| {
                ClientError::Setup(format!("{} is not an address such as http://127.0.0.1:7701", quote(url)))
            })
        };
        let uris = urls.iter().map(parse).collect::<Result<Vec<Uri>, _>>()?;
        let token = token.trim_start_matches('\u{feff}').trim();
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
            ClientError::Setup("the token is not one line of text; use the coordinator's admin.token".into())
        })?;
        authorization.set_sensitive(true);

        let roots = roots(ca_pem, uris.iter().any(|uri| uri.scheme_str() == Some("https")))?;
        let tls = tls_config().root_certs(roots).build();
        let agent = |timeout| {
            let mut config = ureq::Agent::config_builder()
                .tls_config(tls.clone())
                .http_status_as_error(false)
                .max_redirects(0)
                .max_idle_age(MAX_IDLE)
                .timeout_connect(Some(CONNECT_TIMEOUT))
                .timeout_global(Some(timeout));
            if uris.iter().any(|uri| uri.host().is_some_and(is_loopback)) {
                config = config.proxy(None);
            }
            config.build().new_agent()
        };
        let (agent, prober) = (agent(CALL_TIMEOUT), agent(PROBE_TIMEOUT));
        Ok(Self {
            agent,
            prober,
            urls,
            current: Arc::default(),
            headers: HeaderMap::from_iter([(header::AUTHORIZATION, authorization)]),
        })
    }

    /// One whose changes of a plan are refused unless that is still at this run and version; or, with `None`, that
    /// replaces whatever version there is.
    pub fn based_on(&self, base: Option<(u64, u32)>) -> Self {
        let mut client = self.clone();
        let tag = base.map_or("*".into(), |(run, version)| crate::plans::editors::tag(run, version));
        client.headers.extend(HeaderValue::try_from(tag).map(|tag| (header::IF_MATCH, tag)));
        client
    }

    /// Of several, the one that was last found active.
    pub fn url(&self) -> &str {
        &self.urls[self.current.load(Ordering::Relaxed)]
    }

    pub fn health(&self) -> Result<Health, ClientError> {
        self.get("/healthz")
    }

    pub fn openapi(&self) -> Result<serde_json::Value, ClientError> {
        self.get("/openapi.json")
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> Result<String, ClientError> {
        Ok(String::from_utf8_lossy(&self.send(Method::GET, "/metrics", None)?).into_owned())
    }

    pub fn nodes(&self) -> Result<Vec<Node>, ClientError> {
        self.get_all("/v1/nodes")
    }

    /// As last reported, which may be a second ago.
    pub fn plans(&self) -> Result<Vec<Plan>, ClientError> {
        self.get_all("/v1/plans")
    }

    /// As its nodes report it now.
    pub fn plan(&self, plan: &str) -> Result<Plan, ClientError> {
        self.get(&plan_path(plan))
    }

    /// [`Self::plan`] with each sink's `latency_buckets`.
    pub fn plan_with_histograms(&self, plan: &str) -> Result<Plan, ClientError> {
        self.get(&format!("{}?histograms=true", plan_path(plan)))
    }

    pub fn apply(&self, plan: &str, text: &PlanText) -> Result<Plan, ClientError> {
        self.apply_with(plan, text, false, false)
    }

    pub fn delete(&self, plan: &str) -> Result<(), ClientError> {
        self.remove(&plan_path(plan))
    }

    pub fn rejected(&self, plan: &str) -> Result<Vec<Rejected>, ClientError> {
        self.get_all(&format!("{}/rejected", plan_path(plan)))
    }

    /// Asks for a move, and does not wait for it.
    pub fn migrate(
        &self,
        plan: &str,
        stage: &str,
        instance: u32,
        to: &str,
    ) -> Result<Operation, ClientError> {
        self.migrate_with(plan, stage, &Migrate { instance, to: to.to_owned(), force: false })
    }

    pub fn set_rate(&self, plan: &str, stage: &str, rate: Option<f64>) -> Result<Rate, ClientError> {
        // JSON would turn such a rate into null, which lifts the limit.
        if let Some(rate) = rate.filter(|rate| !rate.is_finite()) {
            return Err(ClientError::Setup(format!("a rate of {rate} is not a number of records a second")));
        }
        self.post(&stage_path(plan, stage, "rate"), &Rate { rate })
    }

    pub fn operation(&self, id: u64) -> Result<Operation, ClientError> {
        self.get(&format!("/v1/operations/{id}"))
    }

    /// Waits until the operation has ended, and shows `watcher` how it stands meanwhile.
    pub fn watch_operation(
        &self,
        id: u64,
        mut watcher: impl FnMut(&Operation),
    ) -> Result<Operation, ClientError> {
        let mut pause = FIRST_POLL;
        loop {
            let operation = self.operation(id)?;
            if operation.state.has_ended() {
                return Ok(operation);
            }
            watcher(&operation);
            std::thread::sleep(pause);
            pause = SLOWEST_POLL.min(pause * 3 / 2);
        }
    }

    /// Oldest first.
    pub fn events(&self, plan: Option<&str>, page: LogQuery) -> Result<Vec<Event>, ClientError> {
        self.get(&format!("/v1/events?{}", log_query(("plan", plan), page)))
    }

    /// The file that [`Backup::parse`](crate::Backup::parse) reads. It holds the cluster's secrets.
    pub fn backup(&self) -> Result<Vec<u8>, ClientError> {
        self.send(Method::GET, BACKUP_PATH, None)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").field("urls", &self.urls).finish_non_exhaustive()
    }
}

fn roots(ca_pem: Option<&str>, needed: bool) -> Result<RootCerts, ClientError> {
    let certificates = certificates(ca_pem.unwrap_or_default());
    if needed && certificates.is_empty() {
        let cause = "an https address needs the cluster's CA certificate; give the coordinator's ca.pem";
        return Err(ClientError::Setup(cause.into()));
    }
    Ok(RootCerts::new_with_certs(&certificates))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

fn media_type(text: &PlanText) -> &'static str {
    match text.syntax {
        Syntax::Toml => "application/toml",
        Syntax::Json => "application/json",
    }
}

fn plan_path(plan: &str) -> String {
    format!("/v1/plans/{}", escape(plan))
}

fn stage_path(plan: &str, stage: &str, action: &str) -> String {
    format!("{}/stages/{}/{action}", plan_path(plan), escape(stage))
}

/// The pairs that have a value.
fn query<const N: usize>(pairs: [(&str, Option<String>); N]) -> String {
    let given = pairs.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", escape(&value?))));
    Vec::from_iter(given).join("&")
}

fn log_query((key, filter): (&str, Option<&str>), LogQuery { limit, after, before }: LogQuery) -> String {
    let [limit, after, before] =
        [limit.map(|it| it as u64), after, before].map(|it| it.map(|it| it.to_string()));
    query([(key, filter.map(String::from)), ("limit", limit), ("after", after), ("before", before)])
}

/// Text as one segment of a path, or one value of a query.
pub(crate) fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}
