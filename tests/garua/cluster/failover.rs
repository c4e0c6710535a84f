//! Coordinators that share a real etcd, and take over from each other.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::plans::{CHAIN, assert_all_numbers, assert_same_rows, numbers};
use crate::harness::{Cluster, Etcd, Finished, Process, Scratch, wait_until};

const ANY_PORTS: &str = "--listen 127.0.0.1:0 --api 127.0.0.1:0";

/// Coordinators `one`, which is active at first, and `two`. Nodes and commands are given both.
struct Pair {
    coordinators: BTreeMap<&'static str, Process>,
    cluster: Cluster,
    etcd: Etcd,
}

impl Pair {
    fn start(scheme: &str, nodes: &[&str]) -> Option<Self> {
        let etcd = Etcd::start(scheme)?;
        let mut pair = Self { coordinators: BTreeMap::new(), cluster: Cluster::unstarted(), etcd };
        for name in ["one", "two"] {
            pair.start_coordinator(name, ANY_PORTS);
        }
        pair.cluster.asked = "one";
        nodes.iter().for_each(|name| pair.start_node(name));
        Some(pair)
    }

    fn start_coordinator(&mut self, name: &'static str, flags: &str) {
        let arguments = format!("coordinator --data {name} {flags} {}", self.etcd.flags);
        let process = Process::start(self.cluster.scratch.command(&arguments));
        wait_until("the coordinator", || process.stderr().contains("the API is at"));
        self.coordinators.insert(name, process);
    }

    /// The standby is named first.
    fn start_node(&mut self, name: &str) {
        let [one, two] = ["one", "two"].map(|folder| self.cluster.file(folder, "listen.address"));
        let join =
            if self.cluster.asked == "one" { format!("{two},{one}") } else { format!("{one} --join {two}") };
        let arguments = format!(
            "node --data nodes/{name} --name {name} --site {name} --join {join} --token-file two/join.token \
             --listen 127.0.0.1:0 --allow-path ."
        );
        self.cluster.nodes.insert(name.into(), Process::start(self.cluster.scratch.command(&arguments)));
        wait_until("the node to be up", || self.cluster.node(name)["status"] == "up");
    }

    fn garua(&self, arguments: &str) -> Finished {
        let [one, two] = ["one", "two"].map(|folder| self.cluster.file(folder, "api.url"));
        self.cluster.scratch.garua(&format!("{arguments} --api {one},{two} --token-file one/admin.token"))
    }

    /// Requests go to this coordinator from now on.
    fn wait_for_role(&mut self, name: &'static str, role: &str) {
        self.cluster.asked = name;
        wait_until(role, || self.cluster.get("/healthz")["role"] == role);
    }

    fn follow_to(&mut self, name: &'static str) {
        self.wait_for_role(name, "active");
        self.cluster.wait_for_nodes();
    }
}

#[test]
fn a_standby_takes_over_from_a_killed_coordinator_and_completes_its_moves() {
    let Some(mut pair) = Pair::start("http", &["a", "b", "c"]) else { return };
    for name in ["admin.token", "join.token", "ca.pem"] {
        assert_eq!(pair.cluster.file("one", name), pair.cluster.file("two", name));
    }
    pair.wait_for_role("two", "standby");
    let (status, problem) = pair.cluster.try_apply("p", CHAIN);
    assert!(status == 503 && problem["detail"].as_str().unwrap().contains("stands by"), "{problem}");

    pair.wait_for_role("one", "active");
    let plan = CHAIN.replace("rate = 300", "rate = 100");
    pair.cluster.apply("p", &plan);
    pair.cluster.wait_for_progress("p", "smooth", 0);
    // While its target is frozen the first move cannot end, so the second is still queued at the kill.
    let from = pair.cluster.instance("p", "smooth", 0)["node"].as_str().unwrap().to_owned();
    let via = if from == "c" { "b" } else { "c" };
    pair.cluster.nodes[via].signal(Signal::STOP);
    let asked = [via, &from].map(|to| pair.cluster.ask_to_move("p", "smooth", 0, to));
    assert_eq!(pair.cluster.get(&format!("/v1/operations/{}", asked[1].1["id"]))["state"], "queued");
    pair.coordinators.remove("one");
    // A joining node gives up if another test's cluster answers there.
    let _silent = UdpSocket::bind(pair.cluster.file("one", "listen.address")).unwrap();
    pair.cluster.nodes[via].signal(Signal::CONT);

    // The command waits for the takeover.
    assert!(pair.garua("status p").expect(0, &[]).stdout.contains("smooth"));
    pair.follow_to("two");
    for (answer, to) in asked.into_iter().zip([via, &from]) {
        let operation = pair.cluster.follow(answer);
        assert!(operation["state"] == "done" && operation["to"] == to, "{operation}");
    }
    assert_eq!(pair.cluster.events("move-done").len(), 2);
    pair.start_node("d");
    pair.garua("migrate p sessions --to d").expect(0, &[]);
    pair.cluster.run_out("p", "in");
    assert_same_rows(&pair.cluster, &plan);
}

#[test]
fn a_frozen_leader_that_wakes_up_changes_nothing() {
    let Some(mut pair) = Pair::start("http", &["a", "b"]) else { return };
    let slow = |file| numbers(file).replace("rate = 200", "rate = 50");
    pair.cluster.apply("p", &slow("p.jsonl"));
    pair.coordinators["one"].signal(Signal::STOP);
    // It finds this request when it wakes, and would stop `q` too, which it has never heard of.
    let mut waiting = TcpStream::connect(pair.cluster.file("one", "api.url").replace("http://", "")).unwrap();
    let token = pair.cluster.file("one", "admin.token");
    let headers = format!("Host: garua\r\nConnection: close\r\nAuthorization: Bearer {token}");
    write!(waiting, "DELETE /v1/plans/p HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    pair.follow_to("two");
    pair.cluster.scratch.write("q.toml", slow("q.jsonl"));
    pair.garua("apply q.toml").expect(0, &[]);
    let before = pair.cluster.get("/v1/events");

    pair.coordinators["one"].signal(Signal::CONT);
    let mut answer = String::new();
    waiting.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 503"), "{answer}");
    wait_until("it to stand by", || pair.coordinators["one"].stderr().contains("standing by"));

    // When its turn comes again, it finds in etcd just what the other has left.
    pair.coordinators.remove("two").unwrap().interrupt().expect(0, &[]);
    pair.follow_to("one");
    assert!(pair.cluster.get("/v1/events").as_array().unwrap().starts_with(before.as_array().unwrap()));
    assert_eq!(pair.cluster.events("coordinator-active").len(), 3);
    for plan in ["p", "q"] {
        pair.cluster.run_out(plan, "in");
        assert_all_numbers(&pair.cluster, &format!("{plan}.jsonl"));
    }
}

#[test]
fn a_leader_that_loses_etcd_stands_by_while_records_flow() {
    let Some(mut pair) = Pair::start("http", &["a", "b"]) else { return };
    pair.coordinators.remove("two");
    pair.cluster.apply("p", &numbers("out.jsonl"));
    pair.etcd.process.signal(Signal::STOP);
    let (status, problem) = pair.cluster.try_apply("unsaved", &numbers("unsaved.jsonl"));
    assert!(matches!(status, 500 | 503), "{status}: {problem}");
    pair.wait_for_role("one", "standby");
    wait_until("it to hang up", || pair.cluster.nodes["a"].stderr().contains("lost the coordinator"));
    let before = pair.cluster.scratch.rows("out.jsonl").len();
    wait_until("more records", || pair.cluster.scratch.rows("out.jsonl").len() > before);

    pair.etcd.process.signal(Signal::CONT);
    pair.follow_to("one");
    assert!(!pair.cluster.scratch.path("unsaved.jsonl").exists());
    pair.cluster.run_out("p", "in");
    assert_all_numbers(&pair.cluster, "out.jsonl");
}

#[test]
fn a_write_is_fenced_by_the_leader_key_whatever_the_leader_believes() {
    let Some(mut pair) = Pair::start("http", &["a", "b"]) else { return };
    pair.coordinators.remove("two");
    pair.cluster.apply("p", &numbers("out.jsonl"));
    // `/garua/leader` and `usurper`, as base64.
    let usurped = pair.etcd.ask("put", &json!({ "key": "L2dhcnVhL2xlYWRlcg==", "value": "dXN1cnBlcg==" }));
    let (status, problem) = pair.cluster.ask_to_move("p", "pass", 0, "b");
    assert!(matches!(status, 500 | 503), "{status}: {problem}");
    wait_until("it to stand by", || pair.coordinators["one"].stderr().contains("standing by"));
    assert_eq!(
        pair.etcd.ask("range", &json!({ "key": "AA==" }))["header"]["revision"],
        usurped["header"]["revision"]
    );
}

#[test]
fn a_plan_larger_than_a_request_to_etcd_is_taken_over_through_tls() {
    let Some(mut pair) = Pair::start("https", &["a", "b"]) else { return };
    // Each backslash is two in JSON, which makes it more than etcd's 1.5 MiB.
    let large = |file| format!("#{}\n{}", "\\".repeat(1_000_000), numbers(file));
    pair.cluster.apply("p", &large("out.jsonl").replace("#", "checkpoint_every = '2s'\n#"));
    pair.cluster.apply("p", &large("out.jsonl"));
    let run = pair.cluster.get("/v1/plans/p")["run"].clone();
    pair.coordinators.remove("one").unwrap().interrupt().expect(0, &[]);
    pair.follow_to("two");
    pair.cluster.apply("p", &large("out.jsonl"));
    assert!(pair.cluster.get("/v1/plans/p/versions/1")["text"].as_str().unwrap().len() > 1_000_000);
    assert_eq!(pair.cluster.run_out("p", "in")["run"], run);
    assert_all_numbers(&pair.cluster, "out.jsonl");
}

#[test]
fn a_backup_is_restored_into_an_empty_prefix_and_nothing_else_is_overwritten() {
    let Some(mut pair) = Pair::start("http", &["a", "b"]) else { return };
    pair.cluster.apply("p", &numbers("out.jsonl"));
    // More events than fit one transaction, or one page.
    for rate in 100..400 {
        assert_eq!(pair.cluster.post("/v1/plans/p/stages/in/rate", json!({ "rate": rate })).0, 200);
    }
    pair.garua("backup saved").expect(0, &[]);
    let listen = pair.cluster.file("one", "listen.address");
    pair.coordinators.clear();

    let scratch = &pair.cluster.scratch;
    scratch.garua("restore saved --data three").expect(0, &[]);
    let start = |flags: &str| scratch.garua(&format!("coordinator {ANY_PORTS} {flags}"));
    start(&format!("--data three {}", pair.etcd.flags)).expect(1, &["a cluster already"]);
    start(&format!("--data one {} --etcd-prefix /typo", pair.etcd.flags)).expect(1, &["there is no cluster"]);
    start("--data one").expect(1, &["give --etcd"]);

    // The first of its members never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_url = format!("http://{}", silent.local_addr().unwrap());
    pair.etcd.flags = format!("--etcd {silent_url},{} --etcd-prefix /again", pair.etcd.url);
    pair.start_coordinator("three", &format!("--listen {listen} --api 127.0.0.1:0"));
    pair.follow_to("three");
    assert_eq!(pair.cluster.events("rate-set").len(), 300);
    assert_eq!(pair.cluster.events("coordinator-restored").len(), 1);
    pair.cluster.move_on("p", "pass", 0);
    pair.cluster.run_out("p", "in");
    assert_all_numbers(&pair.cluster, "out.jsonl");
}

#[test]
fn wrong_settings_for_etcd_are_refused_before_anything_is_made() {
    let scratch = Scratch::new();
    scratch.write("text", "no PEM");
    for (flags, words) in [
        ("--etcd 127.0.0.1:1", "not a URL"),
        ("--etcd https://127.0.0.1:1", "--etcd-ca-file"),
        ("--etcd http://me:secret@127.0.0.1:1", "no user or password"),
        ("--etcd http://127.0.0.1:1 --etcd-prefix /", "--etcd-prefix"),
        ("--etcd http://127.0.0.1:1 --etcd-cert-file text", "give both"),
        ("--etcd http://127.0.0.1:1 --etcd-cert-file text --etcd-key-file text", "as PEM"),
        ("--etcd-prefix /p", "need --etcd"),
    ] {
        scratch.garua(&format!("coordinator --data data {ANY_PORTS} {flags}")).expect(2, &[words]);
    }
    assert!(!scratch.path("data").exists());
}
