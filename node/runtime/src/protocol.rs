//! What nodes and the coordinator say to each other. Each is a request on the transport, with one reply.
//!
//! Reports carry whole states and requests can be repeated, so nothing depends on one message arriving.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use garua_instance::{InstanceId, InstanceStatus, Segment, SegmentId};
use garua_monitor::{InstanceLoad, NodeLoad};
use garua_placement::{Coordinate, Counters};
use garua_plan::{PlanError, PlanText};
use garua_record::Reject;
use garua_region::{Charter, Location, Manifest, Standing};
use garua_stage::{Facts, Query};
use garua_streams::{Duties, ExchangeStatus, StreamStatus};
use garua_transport::{PeerName, RevokedKeys};
use serde::{Deserialize, Serialize};

pub use crate::blueprint::{Blueprint, Blueprints};
pub use crate::steering::{Deed, DeedReport, Reasoning, Steering, Step};
pub use crate::streams::StreamStep;
pub use crate::uplink::{Favour, MAX_RELAYS, Relays, Terms, UplinkDirections, UplinkReport};

/// One life of a plan, through all its changes. Deleting and applying it is a new run.
pub type RunId = u64;

/// All that a node needs to take part in a run. It keeps the latest on its disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub run: RunId,
    /// Rises whenever anything below changes.
    pub revision: u64,
    pub name: String,
    pub blueprints: Blueprints,
    pub charter: Charter,
    pub steering: Steering,
    /// The nodes that have the run, with their addresses. A dial-only node has none.
    pub peers: BTreeMap<PeerName, Option<SocketAddr>>,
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
    /// Makes the run known here, or brings it up to date. A node that has lost the run must be given it only
    /// in a later term (see `garua_region::Term::after_loss_at`).
    Open(Deployment),
    /// Brings the run up to date, if the node has it.
    Update(Deployment),
    /// Ends the run here and removes its state. Its files and ports are closed by the time of the reply.
    Stop(RunId),
    /// Answered with [`Reply::Rejects`].
    Rejects(RunId),
    /// Answered with [`Reply::Report`].
    Report,
    /// Answered with [`Reply::Deployment`].
    Recite(RunId),
    /// Answered with [`Reply::Reasonings`].
    Explain(RunId),
    Savepoint(RunId, SavepointStep),
    Stream(StreamStep),
    Duties(Duties),
    /// Makes the run's sources end where they are, so that it finishes.
    EndSources(RunId),
    /// For the stage of this number. Answered with [`Reply::Records`].
    Query(RunId, u32, Query),
}

/// A pin that is not renewed for this long is dropped, since its coordinator may be gone.
pub const PIN_LEASE: Duration = Duration::from_secs(30);

/// What a region's leader does for a savepoint. `reader` tells the pins of different savepoints apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SavepointStep {
    /// Takes a checkpoint now, and keeps its segments. Answered with [`Reply::Checkpoint`].
    Pin {
        region: u32,
        reader: u64,
    },
    Renew {
        reader: u64,
    },
    Unpin {
        reader: u64,
    },
    /// Answered with [`Reply::Segment`].
    Read(SegmentId),
    /// These two come before [`Command::Open`], and a region's manifest after its segments.
    SeedSegment(Segment),
    SeedManifest {
        region: u32,
        manifest: Manifest,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused(String),
    Inspected(Result<Facts, PlanError>),
    Rejects(Vec<(InstanceId, Reject)>),
    Report(Box<NodeReport>),
    Deployment(Box<Deployment>),
    /// For the regions that it leads, by their numbers.
    Reasonings(BTreeMap<usize, Reasoning>),
    Checkpoint(Manifest),
    Segment(Segment),
    /// Each named stream on the node, or why it cannot be used.
    Streams(BTreeMap<String, Result<StreamStatus, String>>),
    Found(bool),
    /// JSON objects, or what is wrong with the query. `None` if the stage is not here.
    Records(Option<Result<Vec<String>, String>>),
}

/// A node's one request to the coordinator: sent every second (every 20 if it is metered), and at once when a region
/// has news. It is answered with [`Directions`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub info: NodeInfo,
    /// Differs at each start of the node's process.
    pub boot: u64,
    /// Rises with each report of one boot.
    pub sequence: u64,
    pub runs: Vec<RunReport>,
    /// The runs of which it has files, but no deployment that it can use.
    pub dormant: Vec<RunId>,
    pub disk: DiskUse,
    pub exchange: ExchangeStatus,
    pub uplink: UplinkReport,
    pub load: NodeLoad,
    pub coordinate: Coordinate,
    pub scouting: Counters,
    /// What it has done as a leader, until a report with that is answered.
    pub deeds: Vec<DeedReport>,
    /// It has been told to stop, and asks for a drain that ends within this time.
    pub drain_within: Option<Duration>,
    /// The digest of the revoked keys that it was last sent.
    pub revoked_digest: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskUse {
    pub used_bytes: u64,
    pub budget_bytes: Option<u64>,
    /// How much more they may take, by the budget and by the file system. `None` if neither is known.
    pub room_bytes: Option<u64>,
    /// Journals may not grow.
    pub is_full: bool,
    /// Since the node started.
    pub files_set_aside: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub site: String,
    pub labels: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// Where it accepts connections; `None` if it only dials out. An unspecified IP address stands for the
    /// one that the coordinator sees it at.
    pub listen: Option<SocketAddr>,
    #[serde(default)]
    pub terms: Terms,
    pub cores: u32,
    /// What a core of it costs, in a unit that all nodes share.
    #[serde(default)]
    pub price: f32,
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunReport {
    pub run: RunId,
    /// The plan's name, for a coordinator that does not know the run.
    pub plan: String,
    /// Of the latest deployment that it has seen.
    pub revision: u64,
    /// Of its editions.
    pub serial: u32,
    pub instances: Vec<InstanceReport>,
    /// The nodes of its running instances' neighbours to which it has no connection.
    pub unreachable: BTreeSet<PeerName>,
    /// For each region.
    pub standings: Vec<Option<Standing>>,
    /// The nodes that it may come to move instances to, and that therefore should have the run.
    pub wanted: BTreeSet<PeerName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceReport {
    pub id: InstanceId,
    /// Two nodes may report it, around a handover or after a failover. The later location is right.
    pub location: Location,
    pub status: InstanceStatus,
    /// `None` until it has run here for a second.
    pub load: Option<InstanceLoad>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Directions {
    /// Reported runs that are over, or unknown.
    pub stop: Vec<RunId>,
    /// Reported runs whose deployment has changed.
    pub updates: Vec<Deployment>,
    /// The drain that it asked for has ended.
    pub is_drained: bool,
    pub uplink: Option<UplinkDirections>,
    /// All of them, unless it has them.
    pub revoked: Option<RevokedKeys>,
    /// Another node, and each time another, so that gossip never falls into islands.
    pub contact: Option<(PeerName, SocketAddr)>,
    pub repute: Option<Repute>,
}

/// What the coordinator knows better of a node than the node does.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Repute {
    pub address: Option<SocketAddr>,
    pub is_draining: bool,
    pub unavailability: f32,
}
