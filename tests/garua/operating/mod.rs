//! Operating a cluster: who may do what, watching and editing a plan, metrics, and the API's description.

mod accounts;
mod bottlenecks;
mod confinement;
mod console;
mod description;
mod editing;
mod fleets;
mod monitoring;
mod queries;
mod roles;
mod watching;

use serde_json::{Value, json};
use ureq::http::{Request, Response};

use crate::harness::{Cluster, PATIENCE};

const PASSWORD: &str = "correct horse";

/// `in` on the node `a` counts up, and `out` writes the even numbers.
const EVENS: &str = r#"
    adapt = false
    sources.in = { type = "generator", rate = 50, set = { big = "9007199254740993" }, start_on = "a" }
    operators.even = { type = "filter", inputs = ["in"], where = "n % 2 = 0", start_on = "a" }
    sinks.out = { type = "file", inputs = ["even"], path = "out.jsonl" }
"#;

/// Makes requests with these headers alone.
#[derive(Clone)]
struct Caller {
    url: String,
    headers: Vec<(&'static str, String)>,
}

impl Caller {
    fn stranger(cluster: &Cluster) -> Self {
        Self { url: cluster.file("coordinator", "api.url"), headers: Vec::new() }
    }

    fn admin(cluster: &Cluster) -> Self {
        Self::stranger(cluster).bearing(&cluster.file("coordinator", "admin.token"))
    }

    /// One in a browser, with a new account of this name and role.
    fn account(cluster: &Cluster, name: &str, role: &str) -> Self {
        Self::admin(cluster).expect(
            201,
            "POST /v1/accounts",
            json!({"name": name, "role": role, "password": PASSWORD}),
        );
        Self::stranger(cluster).sign_in(name, PASSWORD)
    }

    fn with(&self, name: &'static str, value: &str) -> Self {
        let mut caller = self.without(name);
        caller.headers.push((name, value.to_owned()));
        caller
    }

    fn without(&self, name: &str) -> Self {
        Self {
            url: self.url.clone(),
            headers: self.headers.iter().filter(|it| it.0 != name).cloned().collect(),
        }
    }

    fn bearing(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    #[track_caller]
    fn sign_in(&self, name: &str, password: &str) -> Self {
        self.open_session("POST /auth/sign-in", json!({"name": name, "password": password}))
    }

    #[track_caller]
    fn open_session(&self, route: &str, body: Value) -> Self {
        let answer = self.send(route, body);
        assert_eq!(answer.status(), 200, "{answer:?}");
        let cookie = answer.headers()["set-cookie"].to_str().unwrap();
        assert!(cookie.contains("; HttpOnly; SameSite=Strict"), "{cookie}");
        self.with("cookie", &format!("other=1; {}", cookie.split(';').next().unwrap()))
            .with("x-csrf-token", answer.body()["csrf_token"].as_str().unwrap())
    }

    /// `route` is a method and a path. A `body` that is text is sent as TOML.
    fn begin(&self, route: &str, body: Value) -> Response<ureq::Body> {
        let (method, path) = route.split_once(' ').unwrap();
        let media_type = if body.is_string() { "application/toml" } else { "application/json" };
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if !self.headers.iter().any(|(name, _)| *name == "content-type") {
            request = request.header("content-type", media_type);
        }
        let request = self
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        match body {
            Value::Null => agent.run(request.body(()).unwrap()),
            Value::String(text) => agent.run(request.body(text).unwrap()),
            body => agent.run(request.body(body.to_string()).unwrap()),
        }
        .unwrap()
    }

    fn send(&self, route: &str, body: Value) -> Response<Value> {
        self.begin(route, body)
            .map(|mut body| serde_json::from_slice(&body.read_to_vec().unwrap()).unwrap_or_default())
    }

    #[track_caller]
    fn expect(&self, status: u16, route: &str, body: Value) -> Value {
        let answer = self.send(route, body);
        assert_eq!(answer.status(), status, "{route}: {answer:?}");
        answer.into_body()
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.expect(200, &format!("GET {path}"), Value::Null)
    }

    #[track_caller]
    fn is_refused(&self, status: u16, words: &str, route: &str, body: Value) {
        let problem = self.expect(status, route, body);
        assert!(problem["detail"].as_str().unwrap().contains(words), "{route}: {problem}");
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}
