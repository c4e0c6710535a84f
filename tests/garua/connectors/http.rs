//! HTTP, in and out.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::conformance::{self, Peer, wait_for_connection};
use super::peers::{accept_tls, connect_tls};
use crate::harness::secrets::{PASSWORD, secured};
use crate::harness::{Cluster, LISTENING, field, lasting_port, rows, wait_for, wait_until};

const SERVER_KEYS: &str =
    r#"type = "http", token = { file = "password" }, tls = { cert = "cert.pem", key = "key.pem" }"#;

/// The head and the body of a request or an answer.
fn read_message(stream: &mut impl BufRead) -> io::Result<(String, String)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    Ok((head, String::from_utf8(body).unwrap()))
}

pub(crate) fn request(port: u16, head: &str, body: &str) -> io::Result<(u16, Value)> {
    let mut stream = connect_tls(port)?;
    let length = if head.contains("content-length") {
        String::new()
    } else {
        format!("content-length: {}\r\n", body.len())
    };
    stream.write_all(format!("{head}\r\nhost: here\r\n{length}\r\n{body}").as_bytes())?;
    let (head, body) = read_message(&mut BufReader::new(stream))?;
    Ok((head[9..12].parse().unwrap(), serde_json::from_str(&body).unwrap()))
}

pub(crate) fn post(more: &str) -> String {
    format!("POST /in HTTP/1.1\r\nauthorization: Bearer {PASSWORD}{more}")
}

/// A client has no life to speak of: each of its requests is a new connection.
struct Client;

impl Peer for Client {
    fn restart(&self, _: &dyn Fn()) {}
}

#[test]
fn the_source_conforms() {
    let port = lasting_port();
    conformance::source(
        &Client,
        &format!(r#"{SERVER_KEYS}, listen = "127.0.0.1:{port}", id = "n""#),
        &|numbers| {
            let body = Value::from_iter(numbers.map(|n| json!({"n": n}))).to_string();
            wait_until("an answer", || {
                request(port, &post(""), &body).is_ok_and(|(status, _)| status == 200)
            });
        },
    );
}

#[test]
fn an_answer_tells_what_became_of_the_records_and_those_outlive_a_crash() {
    let (port, mut cluster) = (lasting_port(), Cluster::start_in(secured(), &["a"]));
    let plan = format!(
        r#"checkpoint_every = "1h"
           sources.it = {{ {SERVER_KEYS}, listen = "127.0.0.1:{port}", schema = {{ n = "int", redelivered = "bool", http_path = "text" }} }}
           sinks.out = {{ type = "file", inputs = ["it"], path = "out.jsonl" }}"#
    );
    cluster.apply("p", &plan);
    wait_for_connection(&cluster, "it");
    let status = |head: &str, body| request(port, head, body).unwrap().0;
    assert_eq!(status("POST / HTTP/1.1\r\nauthorization: Bearer wrong", ""), 401);
    assert_eq!(status(&post("").replace("POST", "GET"), ""), 405);
    assert_eq!(status(&post("\r\ncontent-encoding: gzip"), ""), 415);
    assert_eq!(status(&post("\r\ncontent-length: 5000000"), ""), 413);
    assert_eq!(status(&post(""), "{\"n\":"), 400);
    let (status, answer) =
        request(port, &post("\r\nidempotency-key: 7"), "{\"n\":1}\n{\"n\":\"x\"}\n").unwrap();
    assert_eq!((status, &answer["accepted"], &answer["rejected"]), (200, &json!(1), &json!(1)), "{answer}");
    assert_eq!(request(port, &post("\r\nidempotency-key: 7"), "{\"n\":1}").unwrap().0, 200);

    cluster.restart_node("a", LISTENING);
    cluster.wait_for_event("region-restarted");
    cluster.garua("pause p").expect(0, &[]);
    wait_until("the records", || cluster.scratch.rows("out.jsonl").len() >= 2);
    let expected =
        [false, true].map(|redelivered| json!({"n": 1, "redelivered": redelivered, "http_path": "/in"}));
    assert_eq!(cluster.scratch.rows("out.jsonl"), expected);
}

#[test]
fn a_query_reaches_the_fields_that_no_schema_names() {
    let (port, cluster) = (lasting_port(), Cluster::start_in(secured(), &["a"]));
    let plan = format!(
        r#"sources.it = {{ {SERVER_KEYS}, listen = "127.0.0.1:{port}", details = [] }}
           operators.kept = {{ type = "recent", inputs = ["it"], records = 10 }}
           sinks.out = {{ type = "file", inputs = ["kept"], path = "out.jsonl" }}"#
    );
    cluster.apply("p", &plan);
    wait_for_connection(&cluster, "it");
    assert_eq!(request(port, &post(""), r#"[{"temp":90},{"temp":9},{"temp":null},{}]"#).unwrap().0, 200);
    wait_until("the records", || cluster.scratch.rows("out.jsonl").len() == 4);
    assert_eq!(cluster.json("query p kept --where temp>80"), json!([{"temp": 90}]));
}

#[derive(Default)]
struct Log {
    is_down: bool,
    /// With when each came, and its answer.
    requests: Vec<(String, String, Instant, &'static str)>,
}

pub(crate) struct Server {
    pub(crate) port: u16,
    log: Arc<Mutex<Log>>,
}

impl Server {
    /// `answer` is given the number of requests before, and the body.
    pub(crate) fn start(answer: fn(usize, &str) -> &'static str) -> Self {
        let (listener, log) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Log>>::default());
        let (port, shared) = (listener.local_addr().unwrap().port(), log.clone());
        std::thread::spawn(move || {
            for (stream, log) in listener.incoming().flatten().map(|stream| (stream, shared.clone())) {
                std::thread::spawn(move || {
                    let mut stream = BufReader::new(accept_tls(stream));
                    while let Ok((head, body)) = read_message(&mut stream)
                        && let Some(mut log) = Some(log.lock().unwrap()).filter(|log| !log.is_down)
                    {
                        let status = answer(log.requests.len(), &body);
                        log.requests.push((head, body, Instant::now(), status));
                        let _ = write!(stream.get_mut(), "HTTP/1.1 {status}\r\ncontent-length: 2\r\n\r\nno");
                    }
                });
            }
        });
        Self { port, log }
    }

    fn keys(&self) -> String {
        format!(
            r#"type = "http", url = "https://127.0.0.1:{}/hook?a=1", token = {{ file = "password" }}, tls = {{ ca = "ca.pem" }}"#,
            self.port
        )
    }

    fn numbers(&self) -> Vec<u64> {
        let log = self.log.lock().unwrap();
        let taken = log.requests.iter().filter(|request| request.3.starts_with('2'));
        let records = taken.flat_map(|request| serde_json::from_str::<Vec<Value>>(&request.1).unwrap());
        records.map(|record| record["n"].as_u64().unwrap()).collect()
    }
}

impl Peer for Server {
    fn restart(&self, meanwhile: &dyn Fn()) {
        self.log.lock().unwrap().is_down = true;
        meanwhile();
        self.log.lock().unwrap().is_down = false;
    }
}

#[test]
fn the_sink_conforms() {
    let server = Server::start(|_, _| "200 OK");
    conformance::sink(&server, &server.keys(), false, &|| server.numbers());
}

fn ten_numbers(keys: &str) -> String {
    format!(
        "sources.n = {{ type = 'generator', count = 10, keep = ['n'] }}\nsinks.out = {{ {keys}, inputs = ['n'] }}"
    )
}

#[test]
fn the_sink_waits_as_it_is_told_and_finds_the_record_that_is_refused() {
    let server = Server::start(|before, body| match before {
        0 => "429 Too Many Requests\r\nretry-after: 1",
        1 => "503 Service Unavailable",
        _ if body.contains(":6}") => "422 Unprocessable Entity",
        _ => "200 OK",
    });
    let plan = ten_numbers(&(server.keys() + ", batch = 4, headers = { x-site = 'milan' }"));
    secured().run(&plan).expect(0, &["1 record rejected", "422", r#"{"n":6}"#]);
    assert_eq!(server.numbers(), [0, 1, 2, 3, 4, 5, 7, 8, 9]);
    let requests = &server.log.lock().unwrap().requests;
    assert!(requests[1].2 - requests[0].2 >= Duration::from_secs(1));
    assert_eq!(
        (&requests[0].0, &requests[0].1),
        (&requests[2].0, &r#"[{"n":0},{"n":1},{"n":2},{"n":3}]"#.to_owned())
    );
    for expected in [
        "POST /hook?a=1 ",
        &format!("authorization: Bearer {PASSWORD}\r\n"),
        "x-site: milan",
        "idempotency-key: ",
    ] {
        assert!(requests[0].0.contains(expected), "{expected}");
    }
    assert_ne!(requests[2].0, requests[3].0);

    let locked = Server::start(|_, _| "401 Unauthorized");
    secured().run(&ten_numbers(&locked.keys())).expect(1, &["401"]);
}

#[test]
fn one_run_posts_to_another_that_asks_for_its_certificate() {
    let (port, server, client) = (lasting_port(), secured(), secured());
    let tls = r#"tls = { ca = "ca.pem", cert = "cert.pem", key = "key.pem" }"#;
    let source = format!("sources.in = {{ type = 'http', listen = '127.0.0.1:{port}', {tls} }}");
    let running = server.start(&(source + "\nsinks.out = { type = 'stdout', inputs = ['in'] }"));
    wait_for("the port", || connect_tls(port).ok());
    assert!(request(port, &post(""), "{\"n\":-1}").is_err());
    for body in ["array", "lines", "record"] {
        client
            .run(&ten_numbers(&format!(
                "type = 'http', url = 'https://127.0.0.1:{port}', body = '{body}', {tls}"
            )))
            .expect(0, &[]);
    }
    wait_until("the records", || rows(&running.stdout()).len() >= 30);
    assert_eq!(field(&running.interrupt().rows(), "n"), Value::from_iter((0..30).map(|n| n % 10)));
}
