//! The API as HTTP: tokens, TLS, limits and the form of errors; and the coordinator's folder.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use garua_coordinator::CoordinatorError;
use garua_coordinator::api::{LogQuery, PlanState, Problem};
use garua_coordinator::client::{Client, ClientError};
use garua_plan::MAX_PLAN_BYTES;
use garua_transport::Authority;
use ureq::http::{Request, Response};

use crate::cluster::{Cluster, DEADLINE, counting, gated, refused, wait_for};
use crate::stages::ClosedGate;

fn authorization(cluster: &Cluster) -> String {
    format!("Bearer {}", cluster.coordinator_file("admin.token").trim())
}

/// `route` is a method and a path.
fn send(cluster: &Cluster, route: &str, headers: &[(&str, &str)], body: &[u8]) -> Response<String> {
    let (method, path) = route.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(format!("{}{path}", cluster.url()));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let response = match body {
        [] => agent.run(request.body(()).unwrap()),
        _ => agent.run(request.body(body).unwrap()),
    };
    response.unwrap().map(|mut body| String::from_utf8_lossy(&body.read_to_vec().unwrap()).into_owned())
}

fn send_as_admin(cluster: &Cluster, route: &str, media_type: &str, body: &[u8]) -> Response<String> {
    send(cluster, route, &[("authorization", &authorization(cluster)), ("content-type", media_type)], body)
}

#[track_caller]
fn assert_problem(response: &Response<String>, status: u16, words: &str) {
    assert_eq!(response.status(), status, "{response:?}");
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    let problem: Problem = serde_json::from_str(response.body()).unwrap();
    assert!(problem.status == status && problem.detail.contains(words), "{problem:?}");
}

/// Sends the head of a PUT, and as much of a body as is given.
fn begin_put(cluster: &Cluster, framing: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(cluster.url().trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let token = authorization(cluster);
    let head = "PUT /v1/plans/p HTTP/1.1\r\nHost: garua\r\nContent-Type: application/toml";
    write!(stream, "{head}\r\nAuthorization: {token}\r\n{framing}\r\n\r\n{body}").unwrap();
    stream
}

#[test]
fn every_error_is_a_problem_document() {
    let cluster = Cluster::start(&[]);
    let (toml, json, migrate) = ("application/toml", "application/json", "POST /v1/plans/p/stages/s/migrate");
    let cases: [(&str, &str, &[u8], u16, &str); 18] = [
        ("GET /nowhere", json, b"", 404, "no route"),
        ("GET /v1/nowhere", json, b"", 404, "no route"),
        ("DELETE /v1/nodes", json, b"", 405, "it takes GET"),
        ("GET /v1/plans/p", json, b"", 404, "no plan"),
        ("GET /v1/plans/%FF", json, b"", 400, "UTF-8"),
        ("GET /v1/operations/first", json, b"", 400, "first"),
        ("GET /v1/operations/9", json, b"", 404, "no operation 9"),
        ("GET /v1/events?after=-1", json, b"", 400, "after"),
        ("DELETE /v1/plans/p?dry_run=true", json, b"", 400, "unknown query parameter \"dry_run\""),
        ("PUT /v1/plans/p", "text/plain", b"x", 415, "application/toml"),
        ("PUT /v1/plans/a%20b", toml, b"x", 422, "letters, digits"),
        ("PUT /v1/plans/p", toml, b"\xff", 422, "Unicode"),
        ("PUT /v1/plans/p", json, b"{", 422, "invalid JSON"),
        (migrate, json, b"{", 400, "not like"),
        (migrate, json, b"[0, \"b\"]", 422, "not an object"),
        (migrate, json, b"{\"node\": \"b\"}", 422, "unknown field `node`"),
        (migrate, json, &[b' '; 20_000], 413, "limit"),
        ("POST /v1/plans/p/stages/s/rate", json, b"{}", 422, "missing field `rate`"),
    ];
    for (route, media_type, body, status, words) in cases {
        assert_problem(&send_as_admin(&cluster, route, media_type, body), status, words);
    }
    assert_eq!(send_as_admin(&cluster, "DELETE /v1/nodes", json, b"").headers()["allow"], "GET,HEAD");
}

#[test]
fn an_oversized_plan_is_refused_before_it_has_arrived() {
    let cluster = Cluster::start(&[]);
    let over = MAX_PLAN_BYTES + 1;
    let chunk = format!("{over:x}\r\n{}\r\n", "#".repeat(over));
    for (framing, body) in [("Content-Length: 9000000000", ""), ("Transfer-Encoding: chunked", &chunk)] {
        let status = BufReader::new(begin_put(&cluster, framing, body)).lines().next().unwrap().unwrap();
        assert!(status.contains("413"), "{status}");
    }
    refused(cluster.put("p", &"#".repeat(8 * MAX_PLAN_BYTES)), 413, "limit");
}

#[test]
fn answers_have_the_promised_statuses() {
    let cluster = Cluster::start(&["a", "b"]);
    let plan = br#"{"sources": {"in": {"type": "generator", "rate": 10, "start_on": "a"}},
        "sinks": {"out": {"type": "gated", "gate": "", "inputs": ["in"]}}}"#;
    for status in [201, 200] {
        let response = send_as_admin(&cluster, "PUT /v1/plans/p", "Application/JSON; charset=utf-8", plan);
        assert_eq!(response.status(), status, "{response:?}");
    }
    let moving =
        send_as_admin(&cluster, "POST /v1/plans/p/stages/out/migrate", "text/plain", br#"{"to": "b"}"#);
    assert_eq!(moving.status(), 202);
    let route = format!("GET {}", moving.headers()["location"].to_str().unwrap());
    assert!(send_as_admin(&cluster, &route, "", b"").body().contains(r#""instance":0,"from":"a","to":"b""#));
    assert_eq!(send_as_admin(&cluster, "DELETE /v1/plans/p", "", b"").status(), 204);
    assert_eq!(send_as_admin(&cluster, "DELETE /v1/plans/p", "", b"").status(), 404);
}

#[test]
fn an_apply_outlives_its_caller_and_holds_up_no_other_plan() {
    let cluster = Cluster::start(&["a"]);
    let (gate, plan) = (ClosedGate::new("caller"), gated("caller", "a"));
    let caller = begin_put(&cluster, &format!("Content-Length: {}", plan.len()), &plan);
    wait_for("the sink is being opened", || gate.is_reached().then_some(()));
    drop(caller);
    cluster.put("other", &counting("count = 3", "")).unwrap();
    cluster.await_state("other", PlanState::Finished);
    drop(gate);
    wait_for("the plan exists", || cluster.plan("p").ok());
    cluster.await_flow("p");
}

#[test]
fn off_loopback_the_api_speaks_tls_and_guards_its_metrics() {
    let cluster = Cluster::with_api("0.0.0.0:0", &["a"]);
    let url = cluster.url();
    assert!(url.starts_with("https://127.0.0.1:"), "{url}");
    assert!(cluster.metrics().unwrap().contains(r#"garua_node_instances{node="a",site="site-a"} 0"#));

    let stranger = Client::new(url, "wrong", Some(&cluster.coordinator_file("ca.pem"))).unwrap();
    assert_eq!(stranger.health().unwrap().status, "ok");
    refused(stranger.metrics(), 401, "token");

    let other_ca = Authority::load_or_create(cluster.folder("other")).unwrap().ca_pem();
    let distrustful = Client::new(url, "", Some(&other_ca)).unwrap().health().unwrap_err();
    assert!(distrustful.to_string().contains("certificate"), "{distrustful}");
    assert!(matches!(Client::new(url, "", None), Err(ClientError::Setup(_))));
    assert!(Client::new(&url.replace("https", "http"), "", None).unwrap().health().is_err());
}

#[test]
fn the_folder_has_one_coordinator_and_keeps_its_secrets_and_names() {
    let mut cluster = Cluster::start(&["a"]);
    let secrets =
        |cluster: &Cluster| ["admin.token", "join.token", "ca.pem"].map(|it| cluster.coordinator_file(it));
    for name in ["admin.token", "join.token"] {
        assert_eq!(cluster.options.data.join(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let second = cluster.try_coordinator(cluster.options.clone());
    assert!(matches!(second, Err(CoordinatorError::InUse(_))));

    let before = secrets(&cluster);
    cluster.stop_coordinator();
    cluster.start_coordinator();
    assert_eq!(secrets(&cluster), before);
    let impostor = cluster.try_node("a", "impostor").err().unwrap().to_string();
    assert!(impostor.contains("belongs to another node"), "{impostor}");
    assert_eq!(cluster.events(None, LogQuery::default()).unwrap()[0].kind, "node-joined");
}

#[test]
fn an_answer_that_leaves_a_body_unread_says_that_the_connection_ends() {
    let cluster = Cluster::start(&[]);
    let refused = send(&cluster, "PUT /v1/plans/p", &[], b"unread");
    assert_eq!((refused.status().as_u16(), refused.headers()["connection"].as_bytes()), (401, &b"close"[..]));
    assert!(!send(&cluster, "GET /healthz", &[], b"").headers().contains_key("connection"));
}
