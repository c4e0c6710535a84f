//! What nodes and the coordinator say to each other. Each is a request on the transport, with one reply.
//!
//! Reports carry whole states and requests can be repeated, so nothing depends on one message arriving.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use garua_instance::{InstanceId, InstanceStatus};
use garua_plan::{PlanError, PlanText};
use garua_record::Reject;
use garua_stage::Facts;
use garua_transport::PeerName;
use serde::{Deserialize, Serialize};

/// One application of a plan. Applying it again, or deleting and applying it, is a new run.
pub type RunId = u64;

/// Where an instance is. Of two locations, the one with the greater step is the later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub node: PeerName,
    /// 0 at first, then the step of the move that brought it there.
    pub step: u64,
}

/// All that a node needs to take part in a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub run: RunId,
    /// Rises whenever anything below changes.
    pub revision: u64,
    pub name: String,
    pub text: PlanText,
    /// For each stage, as `garua_stage::check::check` takes them. In a cluster, `readers` is 1.
    pub facts: Vec<Facts>,
    pub placement: BTreeMap<InstanceId, Location>,
    /// The move in hand. Nodes open the connections that it will need.
    pub upcoming: Option<MoveOrder>,
    /// The nodes named above, with their addresses. A dial-only node has none.
    pub peers: BTreeMap<PeerName, Option<SocketAddr>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveOrder {
    pub instance: InstanceId,
    pub to: PeerName,
    /// Greater than that of any earlier order in the run, carried out or not.
    pub step: u64,
}

/// What a node answers to. Only the coordinator may send these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Could this stage run here? Answered with [`Reply::Inspected`].
    Inspect {
        name: String,
        text: PlanText,
        stage: String,
    },
    /// Opens the instances placed here, which then wait for `Start`. It does nothing for a run that the node
    /// has. It must never be sent once any node has started the run, or instances would begin anew.
    Open(Deployment),
    /// Makes the run known here, or brings it up to date. It opens nothing.
    Update(Deployment),
    Start(RunId),
    /// Ends the run here and removes its state. Its files and ports are closed by the time of the reply.
    Stop(RunId),
    /// Tells the instance's host to begin a move; the target must know the run. The outcome comes in
    /// [`RunReport::last_move`]. Repeating an order does nothing.
    Move(RunId, MoveOrder),
    /// Sets a source's records a second, or lifts its limit, for the instances here.
    SetRate {
        run: RunId,
        stage: u32,
        rate: Option<f64>,
    },
    /// Answered with [`Reply::Rejects`].
    Rejects(RunId),
    /// Answered with [`Reply::Report`].
    Report,
}

/// The wire form of a request to a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Command(Command),
    /// From another node.
    Move(crate::moves::MoveRequest),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused(String),
    Inspected(Result<Facts, PlanError>),
    Rejects(Vec<(InstanceId, Reject)>),
    Report(Box<NodeReport>),
}

/// A node's one request to the coordinator: sent every second, and at once when an instance finishes or
/// fails or a move ends. It is answered with [`Directions`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub info: NodeInfo,
    /// Differs at each start of the node's process, which loses the instances that it had.
    pub boot: u64,
    /// Rises with each report of one boot.
    pub sequence: u64,
    pub runs: Vec<RunReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub site: String,
    pub labels: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// Where it accepts connections; `None` if it only dials out. An unspecified IP address stands for the
    /// one that the coordinator sees it at.
    pub listen: Option<SocketAddr>,
    pub cores: u32,
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunReport {
    pub run: RunId,
    /// The plan's name, for a coordinator that does not know the run.
    pub plan: String,
    /// Of the latest deployment that it has seen.
    pub revision: u64,
    pub instances: Vec<InstanceReport>,
    /// The nodes of its running instances' neighbours to which it has no connection.
    pub unreachable: BTreeSet<PeerName>,
    /// The latest move away from this node.
    pub last_move: Option<MoveReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceReport {
    pub id: InstanceId,
    /// As in its [`Location`]. Around a handover two nodes may report it; the greater step is right.
    pub step: u64,
    pub status: InstanceStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveReport {
    pub order: MoveOrder,
    pub outcome: MoveOutcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveOutcome {
    /// Not handed over yet. If either node goes away now, the host cancels it by itself.
    Copying,
    /// The host has given the instance up, and waits to hear that the target runs it.
    HandingOver,
    Moved {
        state_bytes: u64,
        pause_micros: u64,
    },
    /// The instance goes on where it was.
    Cancelled(String),
    /// The target restarted between loading the instance and running it.
    Lost(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Directions {
    /// Reported runs that are over, or unknown.
    pub stop: Vec<RunId>,
    /// Reported runs whose deployment has changed.
    pub updates: Vec<Deployment>,
}
