//! Sending a request to the active coordinator, and reading its answer.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use garua_plan::PlanText;
use garua_record::suggest::{printable, quote};
use serde::{Serialize, de::DeserializeOwned};
use ureq::http::{Method, Request, Response, StatusCode, header, request};

use super::{BACKUP_PATH, Client, ClientError, media_type};
use crate::MAX_BACKUP_BYTES;
use crate::api::{Health, Role};

const MAX_RESPONSE_BYTES: u64 = 256 << 20;
/// How long a request waits for a standby to become active.
const TAKEOVER_WAIT: Duration = Duration::from_secs(30);
const TAKEOVER_POLL: Duration = Duration::from_millis(250);

type Answer = Response<Vec<u8>>;

impl Client {
    pub(super) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        self.parse(&self.send(Method::GET, path, None)?)
    }

    /// Every page of a list.
    pub(super) fn get_all<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, ClientError> {
        let (mut all, mut next) = (Vec::new(), Some(path.to_owned()));
        while let Some(path) = next {
            let page = self.exchange(Method::GET, &path, None)?;
            all.extend(self.parse::<Vec<T>>(page.body())?);
            let link = page.headers().get(header::LINK).and_then(|link| link.to_str().ok());
            next = link.and_then(|link| Some(format!("/{}", link.strip_prefix("</")?.split_once('>')?.0)));
        }
        Ok(all)
    }

    pub(super) fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.parse(self.send_json(Method::POST, path, body)?.body())
    }

    pub(super) fn remove(&self, path: &str) -> Result<(), ClientError> {
        self.send(Method::DELETE, path, None).map(drop)
    }

    pub(super) fn send_plan<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        text: &PlanText,
    ) -> Result<T, ClientError> {
        self.parse(&self.send(method, path, Some((media_type(text), text.text.as_bytes())))?)
    }

    pub(super) fn send_json(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<Answer, ClientError> {
        let body = serde_json::to_vec(body).map_err(|error| ClientError::Setup(error.to_string()))?;
        self.exchange(method, path, Some(("application/json", &body)))
    }

    pub(super) fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &[u8])>,
    ) -> Result<Vec<u8>, ClientError> {
        self.exchange(method, path, body).map(Response::into_body)
    }

    pub(super) fn request(&self, method: &Method, url: &str, path: &str) -> request::Builder {
        let request = Request::builder().method(method).uri(format!("{url}{path}"));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// A successful response. A change is repeated only if it is known not to have been made.
    fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &[u8])>,
    ) -> Result<Answer, ClientError> {
        if let [url] = &self.urls[..] {
            return self.send_to(&self.agent, url, &method, path, body);
        }
        let mut first_failure = None;
        loop {
            let error = match self.find_active()? {
                None => ClientError::Unreachable {
                    url: self.urls.join(","),
                    cause: "those that answer stand by; check that they reach etcd".into(),
                },
                Some(url) => match self.send_to(&self.agent, url, &method, path, body) {
                    Err(error) if error.status() == Some(503) => error,
                    Err(error @ ClientError::Unreachable { .. }) if method == Method::GET => error,
                    outcome => return outcome,
                },
            };
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= TAKEOVER_WAIT {
                return Err(error);
            }
            std::thread::sleep(TAKEOVER_POLL);
        }
    }

    /// `None` if those that answer stand by, and an error if none answers.
    fn find_active(&self) -> Result<Option<&str>, ClientError> {
        let mut causes = Vec::new();
        let urls = self.urls.iter().enumerate().cycle().skip(self.current.load(Ordering::Relaxed));
        for (position, url) in urls.take(self.urls.len()) {
            let answer = self.send_to(&self.prober, url, &Method::GET, "/healthz", None);
            match answer.and_then(|answer| parse::<Health>(url, answer.body())) {
                Ok(Health { role: Role::Active, .. }) => {
                    self.current.store(position, Ordering::Relaxed);
                    return Ok(Some(url));
                }
                Ok(_) => {}
                Err(ClientError::Unreachable { url, cause }) => causes.push(format!("{url}: {cause}")),
                Err(error) => causes.push(error.to_string()),
            }
        }
        match causes.len() == self.urls.len() {
            true => Err(ClientError::Unreachable { url: "any address".into(), cause: causes.join("; ") }),
            false => Ok(None),
        }
    }

    fn send_to(
        &self,
        agent: &ureq::Agent,
        url: &str,
        method: &Method,
        path: &str,
        body: Option<(&str, &[u8])>,
    ) -> Result<Answer, ClientError> {
        let request = self.request(method, url, path);

        let sent = match body {
            Some((media_type, bytes)) => {
                agent.run(request.header(header::CONTENT_TYPE, media_type).body(bytes).map_err(unsendable)?)
            }
            None => agent.run(request.body(()).map_err(unsendable)?),
        };
        let mut response = sent.map_err(|error| unreachable(url, error))?;
        let limit = if path == BACKUP_PATH { MAX_BACKUP_BYTES } else { MAX_RESPONSE_BYTES };
        let bytes = response.body_mut().with_config().limit(limit).read_to_vec();
        let bytes = bytes.map_err(|error| unreachable(url, error))?;
        if response.status().is_success() {
            return Ok(response.map(|_| bytes));
        }
        Err(refusal(url, response.status(), &bytes))
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, ClientError> {
        parse(self.url(), bytes)
    }
}

fn parse<T: DeserializeOwned>(url: &str, bytes: &[u8]) -> Result<T, ClientError> {
    serde_json::from_slice(bytes).map_err(|error| unexpected(url, printable(&error.to_string())))
}

pub(super) fn unreachable(url: &str, error: ureq::Error) -> ClientError {
    let cause = match error {
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Protocol(error) => format!("{error}; if it serves TLS, use https://"),
        other => other.to_string(),
    };
    ClientError::Unreachable { url: url.to_owned(), cause }
}

pub(super) fn unsendable(error: ureq::http::Error) -> ClientError {
    ClientError::Setup(format!("cannot make the request: {error}"))
}

pub(super) fn refusal(url: &str, status: StatusCode, body: &[u8]) -> ClientError {
    match serde_json::from_slice(body) {
        Ok(problem) => ClientError::Problem(problem),
        Err(_) => unexpected(url, format!("{status}, with {}", quote(body))),
    }
}

fn unexpected(url: &str, cause: String) -> ClientError {
    ClientError::Unexpected { url: url.to_owned(), cause }
}
