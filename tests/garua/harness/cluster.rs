//! A coordinator and nodes as real processes on loopback, driven through the REST API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Finished, PATIENCE, Process, Scratch, http_client, wait_for, wait_until};

/// The flags of a node that others can dial, and that may touch the scratch folder.
pub(crate) const LISTENING: &str = "--listen 127.0.0.1:0 --allow-path .";

pub(crate) struct Cluster {
    pub(crate) nodes: BTreeMap<String, Process>,
    pub(crate) coordinator: Option<Process>,
    /// The folder of the coordinator that requests go to.
    pub(crate) asked: &'static str,
    pub(crate) scratch: Scratch,
}

impl Cluster {
    pub(crate) fn unstarted() -> Self {
        Self { nodes: BTreeMap::new(), coordinator: None, asked: "coordinator", scratch: Scratch::new() }
    }

    /// Each node is at a site of its own name, less any digits at its end.
    pub(crate) fn start(nodes: &[&str]) -> Self {
        Self::start_in(Scratch::new(), nodes)
    }

    pub(crate) fn start_in(scratch: Scratch, nodes: &[&str]) -> Self {
        let mut cluster = Self { scratch, ..Self::unstarted() };
        cluster.start_coordinator("127.0.0.1:0");
        nodes.iter().for_each(|name| cluster.start_node(name, LISTENING));
        cluster
    }

    pub(crate) fn start_coordinator(&mut self, listen: &str) {
        let _ = std::fs::remove_file(self.scratch.path("coordinator/api.url"));
        let arguments = format!("coordinator --data coordinator --listen {listen} --api 127.0.0.1:0");
        self.coordinator = Some(Process::start(self.scratch.command(&arguments)));
        wait_until("the coordinator", || self.scratch.path("coordinator/api.url").exists());
    }

    pub(crate) fn file(&self, folder: &str, name: &str) -> String {
        self.scratch.read(&format!("{folder}/{name}")).trim().to_owned()
    }

    pub(crate) fn join_address(&self) -> String {
        self.scratch.read("coordinator/listen.address").trim().to_owned()
    }

    pub(crate) fn node_arguments(&self, name: &str) -> String {
        let (join, site) = (
            self.join_address(),
            Some(name.trim_end_matches(char::is_numeric)).filter(|it| !it.is_empty()).unwrap_or(name),
        );
        format!(
            "node --data nodes/{name} --name {name} --site {site} --join {join} --token-file coordinator/join.token"
        )
    }

    pub(crate) fn start_node(&mut self, name: &str, flags: &str) {
        let process = Process::start(self.scratch.command(&format!("{} {flags}", self.node_arguments(name))));
        wait_until("the node to connect", || process.stderr().contains("connected to the coordinator"));
        self.nodes.insert(name.to_owned(), process);
        wait_until("the node to be up", || self.node(name)["status"] == "up");
    }

    /// As by `kill -9`, and with its folder. It does not wait for a coordinator.
    pub(crate) fn restart_node(&mut self, name: &str, flags: &str) {
        self.nodes.remove(name);
        let process = Process::start(self.scratch.command(&format!("{} {flags}", self.node_arguments(name))));
        wait_until("the node to start", || process.stderr().contains(&format!("node {name} ")));
        self.nodes.insert(name.to_owned(), process);
    }

    /// A client command.
    pub(crate) fn garua(&self, arguments: &str) -> Finished {
        self.scratch.garua(&format!("{arguments} --dir coordinator"))
    }

    /// `garua apply` of this text, as the file `p.toml`.
    pub(crate) fn apply_file(&self, plan: &str, flags: &str) -> Finished {
        self.scratch.write("p.toml", plan);
        self.garua(&format!("apply p.toml {flags}"))
    }

    /// What a client command prints with `--json`, provided that it succeeds.
    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        self.scratch.json(&format!("{arguments} --dir coordinator"))
    }

    /// As by `kill -9` if it runs, and with its folder and port.
    pub(crate) fn restart_coordinator(&mut self) {
        let listen = self.join_address();
        self.coordinator = None;
        self.start_coordinator(&listen);
    }

    /// Kills it, loses its folder, and starts one on the backup at the same address.
    pub(crate) fn restore_coordinator(&mut self, backup: &str) {
        let listen = self.join_address();
        self.coordinator = None;
        std::fs::remove_dir_all(self.scratch.path("coordinator")).unwrap();
        self.scratch.garua(&format!("restore {backup} --data coordinator")).expect(0, &[]);
        self.start_coordinator(&listen);
    }

    /// Waits until a file has grown.
    #[track_caller]
    pub(crate) fn wait_for_output(&self, file: &str) {
        let length = || self.scratch.path(file).metadata().map_or(0, |found| found.len());
        let before = length();
        wait_until("more output", || length() > before);
    }

    /// The status and the body of the answer.
    pub(crate) fn request(&self, method: &str, path: &str, content_type: &str, body: &str) -> (u16, Value) {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(PATIENCE));
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.file(self.asked, "api.url")))
            .header("Authorization", format!("Bearer {}", self.file(self.asked, "admin.token")))
            .header("Content-Type", content_type);
        let agent = config.build().new_agent();
        let answer = if body.is_empty() {
            agent.run(request.body(()).unwrap())
        } else {
            agent.run(request.body(body).unwrap())
        };
        let mut answer = answer.unwrap();
        (
            answer.status().as_u16(),
            serde_json::from_str(&answer.body_mut().read_to_string().unwrap()).unwrap_or_default(),
        )
    }

    /// The page for Prometheus, as it is served without a token.
    pub(crate) fn metrics(&self) -> String {
        let answer = http_client().get(self.file(self.asked, "api.url") + "/metrics").call();
        answer.unwrap().body_mut().read_to_string().unwrap()
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        let (status, body) = self.request("GET", path, "application/json", "");
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.request("POST", path, "application/json", &body.to_string())
    }

    pub(crate) fn try_apply(&self, name: &str, plan: &str) -> (u16, Value) {
        self.request("PUT", &format!("/v1/plans/{name}"), "application/toml", plan)
    }

    #[track_caller]
    pub(crate) fn apply(&self, name: &str, plan: &str) {
        let (status, body) = self.try_apply(name, plan);
        assert!(matches!(status, 200 | 201), "{status}: {body}");
    }

    pub(crate) fn node(&self, name: &str) -> Value {
        self.get("/v1/nodes")
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn wait_for_nodes(&self) {
        wait_until("the nodes", || self.nodes.keys().all(|name| self.node(name)["status"] == "up"));
    }

    pub(crate) fn events(&self, kind: &str) -> Vec<Value> {
        let all = self.get("/v1/events");
        all.as_array().unwrap().iter().filter(|event| event["kind"] == kind).cloned().collect()
    }

    /// The first of its kind.
    #[track_caller]
    pub(crate) fn wait_for_event(&self, kind: &str) -> Value {
        wait_for(kind, || self.events(kind).into_iter().next())
    }

    /// Where a source that was given port 0 listens.
    #[track_caller]
    pub(crate) fn wait_for_address(&self, plan: &str, source: &str) -> String {
        wait_for("its port", || {
            let status = self.instance(plan, source, 0);
            let mut words = status["connection"].as_str()?.split([' ', ',', ';']);
            words.find(|word| word.starts_with("127.0.0.1:")).map(String::from)
        })
    }

    #[track_caller]
    pub(crate) fn instance(&self, plan: &str, stage: &str, index: u64) -> Value {
        let status = self.get(&format!("/v1/plans/{plan}"));
        assert_ne!(status["state"], "failed", "{status}");
        let mut instances = status["instances"].as_array().unwrap().iter();
        instances.find(|instance| instance["stage"] == stage && instance["index"] == index).unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn instances(&self, plan: &str, stage: &str) -> Vec<Value> {
        let status = self.get(&format!("/v1/plans/{plan}"));
        status["instances"].as_array().unwrap().iter().filter(|it| it["stage"] == stage).cloned().collect()
    }

    /// Waits until the instance has taken more records than it has now.
    pub(crate) fn wait_for_progress(&self, plan: &str, stage: &str, index: u64) {
        let taken = || self.instance(plan, stage, index)["records_in"].as_u64().unwrap_or(0);
        let before = taken();
        wait_until("more records", || taken() > before);
    }

    #[track_caller]
    pub(crate) fn wait_for_state(&self, plan: &str, state: &str) -> Value {
        wait_for(state, || {
            let status = self.get(&format!("/v1/plans/{plan}"));
            assert!(state == "failed" || status["state"] != "failed", "{status}");
            (status["state"] == state).then_some(status)
        })
    }

    pub(crate) fn ask_to_move(&self, plan: &str, stage: &str, index: u64, to: &str) -> (u16, Value) {
        self.post(&format!("/v1/plans/{plan}/stages/{stage}/migrate"), json!({"instance": index, "to": to}))
    }

    /// Follows an accepted operation to its end.
    #[track_caller]
    pub(crate) fn follow(&self, (status, operation): (u16, Value)) -> Value {
        assert_eq!(status, 202, "{operation}");
        let path = format!("/v1/operations/{}", operation["id"].to_string().trim_matches('"'));
        wait_for("the move", || {
            Some(self.get(&path)).filter(|now| now["state"] == "done" || now["state"] == "failed")
        })
    }

    #[track_caller]
    pub(crate) fn move_to(&self, plan: &str, stage: &str, index: u64, to: &str) -> Value {
        let operation = self.follow(self.ask_to_move(plan, stage, index, to));
        assert_eq!(operation["state"], "done", "{operation}");
        assert_eq!(self.instance(plan, stage, index)["node"], to);
        operation
    }

    /// Moves the instance to the node after its present one.
    #[track_caller]
    pub(crate) fn move_on(&self, plan: &str, stage: &str, index: u64) -> Value {
        let from = self.instance(plan, stage, index)["node"].clone();
        let to = self.nodes.keys().cycle().skip_while(|name| from != **name).nth(1).unwrap();
        self.move_to(plan, stage, index, to)
    }

    /// Lets a source with a `rate` run as fast as it can, and waits for the plan to finish.
    #[track_caller]
    pub(crate) fn run_out(&self, plan: &str, source: &str) -> Value {
        let (status, body) =
            self.post(&format!("/v1/plans/{plan}/stages/{source}/rate"), json!({"rate": null}));
        assert!((200..300).contains(&status), "{status}: {body}");
        self.wait_for_state(plan, "finished")
    }
}
