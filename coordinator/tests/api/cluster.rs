//! Starting, stopping and waiting for the parts of a cluster.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use garua_coordinator::api::{Instance, LogQuery, NodeStatus, Operation, Plan, PlanState, Problem};
use garua_coordinator::client::{Client, ClientError};
use garua_coordinator::{Coordinator, CoordinatorError, CoordinatorOptions};
use garua_node::{Node, NodeError, NodeOptions};
use garua_plan::PlanText;
use garua_transport::TransportError;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::stages::registry;

pub(crate) const DEADLINE: Duration = Duration::from_secs(90);

/// Node `a` is at site `site-a`, has the label `label-a`, and allows its own folder and a shared one. Nodes
/// from `x` on only dial out.
pub(crate) struct Cluster {
    coordinator: Option<Coordinator>,
    nodes: BTreeMap<String, Node>,
    client: Option<Client>,
    pub(crate) options: CoordinatorOptions,
    runtime: Runtime,
    root: TempDir,
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.client.as_ref().unwrap()
    }
}

impl Cluster {
    pub(crate) fn start(nodes: &[&str]) -> Self {
        Self::with_api("127.0.0.1:0", nodes)
    }

    pub(crate) fn with_api(api: &str, nodes: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let options = CoordinatorOptions {
            data: root.path().join("coordinator"),
            listen: any_port(),
            api: api.parse().unwrap(),
            etcd: None,
            registry: registry(),
            wrap_socket: None,
        };
        let mut cluster =
            Self { coordinator: None, nodes: BTreeMap::new(), client: None, options, runtime, root };
        cluster.start_coordinator();
        nodes.iter().for_each(|name| cluster.start_node(name));
        cluster
    }

    pub(crate) fn try_coordinator(
        &self,
        options: CoordinatorOptions,
    ) -> Result<Coordinator, CoordinatorError> {
        self.runtime.block_on(Coordinator::start(options))
    }

    /// On the QUIC port that it had before, if it has run before.
    pub(crate) fn start_coordinator(&mut self) {
        // Connections that are still draining hold the port.
        let coordinator =
            wait_for("the coordinator starts", || match self.try_coordinator(self.options.clone()) {
                Err(CoordinatorError::Transport(TransportError::Socket { .. })) => None,
                started => Some(started.unwrap()),
            });
        self.options.listen = coordinator.listen_addr();
        let [url, token, ca] = ["api.url", "admin.token", "ca.pem"].map(|name| self.coordinator_file(name));
        assert_eq!(url.trim(), coordinator.api_url());
        self.client = Some(Client::new(&url, &token, Some(&ca)).unwrap());
        self.coordinator = Some(coordinator);
    }

    pub(crate) fn stop_coordinator(&mut self) {
        self.runtime.block_on(self.coordinator.take().unwrap().shutdown());
    }

    pub(crate) fn coordinator_file(&self, name: &str) -> String {
        fs::read_to_string(self.options.data.join(name)).unwrap()
    }

    pub(crate) fn try_node(&self, name: &str, data: &str) -> Result<Node, NodeError> {
        self.runtime.block_on(Node::start(NodeOptions {
            data: self.folder(&format!("data-{data}")),
            name: name.into(),
            site: format!("site-{name}"),
            listen: (name < "x").then(any_port),
            advertise: None,
            terms: Default::default(),
            coordinators: vec![self.coordinator_file("listen.address").trim().parse().unwrap()],
            token: Some(self.coordinator_file("join.token").parse().unwrap()),
            grants: Default::default(),
            allowed_paths: vec![self.folder(name), self.folder("shared")],
            labels: vec![format!("label-{name}")],
            variables: BTreeMap::new(),
            price: 0.0,
            disk_budget: None,
            workers: 1,
            registry: registry(),
            wrap_socket: None,
        }))
    }

    pub(crate) fn start_node(&mut self, name: &str) {
        // The store of its last start may be locked for a moment longer.
        let node = wait_for("the node starts", || match self.try_node(name, name) {
            Err(NodeError::Data { .. }) => None,
            started => Some(started.unwrap()),
        });
        let address = (name < "x").then(|| node.local_addr().to_string());
        self.nodes.insert(name.into(), node);
        wait_for("the node is up", || {
            let mut nodes = self.nodes().unwrap().into_iter();
            nodes.find(|node| node.name == name && node.status == NodeStatus::Up && node.address == address)
        });
    }

    pub(crate) fn stop_node(&mut self, name: &str) {
        self.runtime.block_on(self.nodes.remove(name).unwrap().shutdown());
    }

    /// For a node's name, where its relative paths start.
    pub(crate) fn folder(&self, name: &str) -> PathBuf {
        let folder = self.root.path().join(name);
        fs::create_dir_all(&folder).unwrap();
        folder.canonicalize().unwrap()
    }

    pub(crate) fn lines(&self, folder: &str, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.folder(folder).join(file)).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    pub(crate) fn put(&self, plan: &str, text: &str) -> Result<Plan, ClientError> {
        self.apply(plan, &PlanText::toml(text))
    }

    pub(crate) fn await_state(&self, plan: &str, state: PlanState) -> Plan {
        wait_for(&format!("`{plan}` is {state}"), || {
            let plan = self.plan(plan).unwrap();
            assert!(plan.state == state || !plan.state.has_ended(), "{plan:#?}");
            Some(plan).filter(|plan| plan.state == state)
        })
    }

    /// Until the sink `out` has written more than it has by now.
    pub(crate) fn await_flow(&self, plan: &str) {
        let written = || instance(&self.plan(plan).unwrap(), "out").records_out;
        let before = written();
        wait_for("records flow", || (written() > before).then_some(()));
    }

    pub(crate) fn outcome(&self, operation: &Operation) -> Operation {
        wait_for("the operation ends", || {
            Some(self.operation(operation.id).unwrap()).filter(|it| it.state.has_ended())
        })
    }

    /// Without those that a slow machine can cause.
    pub(crate) fn event_kinds(&self, plan: &str) -> Vec<String> {
        let events = self.events(Some(plan), LogQuery::default()).unwrap();
        let kinds = events.into_iter().map(|event| event.kind);
        kinds
            .filter(|kind| !["plan-starting", "plan-running", "plan-degraded"].contains(&kind.as_str()))
            .collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let nodes = std::mem::take(&mut self.nodes).into_values().map(Node::shutdown);
        self.runtime.block_on(futures_util::future::join_all(nodes));
    }
}

fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

pub(crate) fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn instance<'a>(plan: &'a Plan, stage: &str) -> &'a Instance {
    plan.instances.iter().find(|instance| instance.stage == stage).unwrap()
}

#[track_caller]
pub(crate) fn refused<T: std::fmt::Debug>(
    outcome: Result<T, ClientError>,
    status: u16,
    words: &str,
) -> Problem {
    let error = outcome.unwrap_err();
    assert!(error.status() == Some(status) && error.to_string().contains(words), "{error:?}");
    error.problem().unwrap().clone()
}

/// `numbers` on `a` feeds `sum`, which keeps a running count by key, and `out` writes `out.csv` on `a`.
/// Each argument adds keys to its stage.
pub(crate) fn counting(numbers: &str, sum: &str) -> String {
    format!(
        "[sources.numbers]\ntype = 'generator'\nset = {{ k = 'n % 7' }}\nkeep = ['n', 'k']\nstart_on = 'a'\n{numbers}\n\
         [operators.sum]\ntype = 'running'\ninputs = ['numbers']\nkey = ['k']\naggregate = {{ seen = 'count(*)' }}\n{sum}\n\
         [sinks.out]\ntype = 'file'\ninputs = ['sum']\npath = 'out.csv'\nplace = {{ node = 'a' }}\n"
    )
}

/// What [`counting`] writes for `count` records.
pub(crate) fn counted(count: u64) -> Vec<String> {
    let rows = (0..count).map(|n| format!("{n},{},{}", n % 7, n / 7 + 1));
    ["n,k,seen".to_owned()].into_iter().chain(rows).collect()
}

/// Endless records from `a` to a `gated` sink that starts on `node`.
pub(crate) fn gated(gate: &str, node: &str) -> String {
    format!(
        "[sources.numbers]\ntype = 'generator'\nrate = 200\nstart_on = 'a'\n\
         [sinks.out]\ntype = 'gated'\ngate = '{gate}'\ninputs = ['numbers']\nstart_on = '{node}'\n"
    )
}
