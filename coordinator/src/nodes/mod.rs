//! What the coordinator knows of its nodes.

mod availability;
mod filling;
mod index;
pub(crate) mod names;
mod removal;
mod reports;
pub(crate) mod revocations;
pub(crate) mod rooms;
pub(crate) mod sites;
mod uplinks;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use garua_monitor::NodeLoad;
use garua_node::protocol::{DiskUse, Favour, NodeInfo, RunId};
use garua_placement::{Coordinate, Counters};
use garua_plan::{Needs, Place};
use garua_record::suggest::{fix_for, quote};
use garua_region::Tempo;
use garua_streams::ExchangeStatus;
use garua_transport::{Boot, PeerName};
use serde::{Deserialize, Serialize};

use crate::api::NodeStatus;
use crate::drains::Drain;
use crate::nodes::availability::Availability;
use crate::nodes::filling::Filling;
use crate::nodes::rooms::{Reserved, mebibytes};
use crate::nodes::uplinks::HeardUplink;

pub(crate) use index::Nodes;
pub(crate) use uplinks::Referrals;

pub(crate) const MAX_NODES: usize = 1024;
pub(crate) const SUSPECT_AFTER: Duration = Duration::from_secs(3);
pub(crate) const DOWN_AFTER: Duration = Duration::from_secs(10);
/// A metered node reports every 20 s, and may miss once.
const METERED_SUSPECT_AFTER: Duration = Duration::from_secs(45);
const METERED_DOWN_AFTER: Duration = Duration::from_secs(70);

/// What is kept on disk under a node's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub(crate) public_key: Vec<u8>,
    /// Of the nodes that it has replaced, the latest last.
    #[serde(default)]
    pub(crate) retired_keys: Vec<Vec<u8>>,
    /// The latest start with which it has connected.
    pub(crate) boot: Option<Boot>,
    /// When the key got the name, if that was from this process.
    #[serde(skip)]
    pub(crate) given_at: Option<Instant>,
    pub(crate) info: Option<NodeInfo>,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) drain: Option<Drain>,
    /// As of its last return.
    #[serde(default)]
    pub(crate) availability: Availability,
    /// For one that is down: when it last reported, in microseconds since 1970.
    #[serde(default)]
    pub(crate) last_heard_at: Option<i64>,
}

impl NodeRecord {
    pub(crate) fn has_retired(&self, public_key: &[u8]) -> bool {
        self.retired_keys.iter().any(|retired| retired == public_key)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) info: NodeInfo,
    /// Those of its flags, with what the API has set for its site.
    pub(crate) labels: Vec<String>,
    pub(crate) address: Option<SocketAddr>,
    /// Never `Draining`, which is how the API shows one that is up and has a `drain`.
    pub(crate) status: NodeStatus,
    pub(crate) drain: Option<Drain>,
    /// Its last report, or else the coordinator's start.
    pub(crate) silent_since: Instant,
    /// `None` until it has reported to this process.
    pub(crate) heard: Option<Heard>,
    /// It is suspect only because the coordinator has just started, which is no news about its plans.
    pub(crate) awaited: bool,
    pub(crate) availability: Availability,
    pub(crate) reserved: Reserved,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Heard {
    pub(crate) boot: u64,
    pub(crate) sequence: u64,
    pub(crate) runs: BTreeSet<RunId>,
    pub(crate) disk: DiskUse,
    pub(crate) filling: Filling,
    pub(crate) exchange: ExchangeStatus,
    pub(crate) uplink: HeardUplink,
    pub(crate) round_trip: Duration,
    pub(crate) load: NodeLoad,
    pub(crate) coordinate: Coordinate,
    pub(crate) scouting: Counters,
    /// The number of the last of its deeds that an event has told of.
    pub(crate) told_deed: u64,
    /// Since when every report has had its processors overloaded, and its disk slow.
    pub(crate) busy_since: Option<Instant>,
    pub(crate) slow_disk_since: Option<Instant>,
}

impl Node {
    pub(crate) fn remembered(info: NodeInfo, address: Option<SocketAddr>, now: Instant) -> Self {
        Self {
            labels: info.labels.clone(),
            info,
            address,
            status: NodeStatus::Suspect,
            drain: None,
            silent_since: now,
            heard: None,
            awaited: true,
            availability: Availability::default(),
            reserved: Reserved::default(),
        }
    }

    pub(crate) fn dial_only(&self) -> bool {
        self.info.listen.is_none()
    }

    pub(crate) fn is_metered(&self) -> bool {
        self.info.terms.is_metered
    }

    pub(crate) fn grants(&self, favour: Favour) -> bool {
        self.info.terms.grants(favour)
    }

    pub(crate) fn down_after(&self) -> Duration {
        if self.is_metered() { METERED_DOWN_AFTER } else { DOWN_AFTER }
    }

    /// After the coordinator's start. No plan waits longer for a metered node than for any other.
    pub(crate) fn is_worth_waiting_for(&self) -> bool {
        self.awaited && !(self.is_metered() && self.silent_since.elapsed() >= SUSPECT_AFTER)
    }

    pub(crate) fn is_up(&self) -> bool {
        self.status == NodeStatus::Up
    }

    pub(crate) fn is_down(&self) -> bool {
        self.status == NodeStatus::Down
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.drain.is_some()
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.drain.is_some_and(|drain| drain.is_stopping)
    }

    /// Why it can take no instance with this much state, if so.
    pub(crate) fn lack_of_room(&self, state_bytes: u64) -> Option<String> {
        let heard = self.heard.as_ref()?;
        match heard.load.free_memory_bytes.filter(|free| *free < state_bytes) {
            _ if heard.disk.is_full => Some("its disk is full, or its disk budget spent".into()),
            free => free
                .map(|free| format!("it has {free} bytes of memory free, and the state takes {state_bytes}")),
        }
    }

    /// Why it cannot give a further instance what its stage declares that it needs, if so.
    pub(crate) fn lack_of(&self, needs: Needs) -> Option<String> {
        match self.unreserved_memory_bytes().filter(|free| *free < needs.memory_bytes) {
            _ if self.lacks_gpu_for(needs) => Some(format!("it lacks the label `{}`", Needs::GPU_LABEL)),
            free => free.map(|free| {
                format!(
                    "it has {} of memory left, and the instance needs {}",
                    mebibytes(free),
                    mebibytes(needs.memory_bytes)
                )
            }),
        }
    }

    pub(crate) fn lacks_gpu_for(&self, needs: Needs) -> bool {
        needs.gpu && !self.info.labels.iter().any(|label| label == Needs::GPU_LABEL)
    }

    fn unreserved_memory_bytes(&self) -> Option<u64> {
        Some(self.load()?.free_memory_bytes?.saturating_sub(self.reserved.unused_memory_bytes))
    }

    pub(crate) fn load(&self) -> Option<&NodeLoad> {
        self.heard.as_ref().map(|heard| &heard.load)
    }

    /// How long a spell of its reports had lasted by the latest.
    pub(crate) fn spell(&self, since: impl Fn(&Heard) -> Option<Instant>) -> Duration {
        self.heard
            .as_ref()
            .and_then(since)
            .map_or(Duration::ZERO, |at| self.silent_since.saturating_duration_since(at))
    }

    pub(crate) fn is_troubled(&self) -> bool {
        !self.is_up() && !self.awaited
    }

    pub(crate) fn satisfies(&self, name: &str, place: Option<&Place>) -> bool {
        place.is_none_or(|place| place.admits(name, &self.info.site, &self.labels))
    }

    /// Whether its latest report had `run`; `None` if there was none.
    pub(crate) fn has_run(&self, run: RunId) -> Option<bool> {
        self.heard.as_ref().map(|heard| heard.runs.contains(&run))
    }

    /// Long enough to confirm what a region's other holder says of it.
    pub(crate) fn is_silent(&self, now: Instant, tempo: Tempo) -> bool {
        let tempo = if self.is_metered() { Tempo::METERED } else { tempo };
        now.saturating_duration_since(self.silent_since).as_micros() >= tempo.confirming_silence as u128
    }

    /// Takes its silence into account. Gives the new status, if that is news.
    pub(crate) fn age(&mut self, now: Instant) -> Option<NodeStatus> {
        let suspect_after = if self.is_metered() { METERED_SUSPECT_AFTER } else { SUSPECT_AFTER };
        let status = match now.saturating_duration_since(self.silent_since) {
            silence if silence >= self.down_after() => NodeStatus::Down,
            silence if silence >= suspect_after => NodeStatus::Suspect,
            _ => return None,
        };
        let is_news = std::mem::take(&mut self.awaited) || status != self.status;
        self.status = status;
        is_news.then_some(status)
    }
}

pub(crate) fn unknown(name: &str, nodes: &Nodes) -> String {
    format!("there is no node {}; {}", quote(name), fix_for(name, nodes.keys().map(|known| &**known)))
}

/// Leaves out those that are draining, unless all are.
pub(crate) fn spare_draining(mut names: Vec<PeerName>, nodes: &Nodes) -> Vec<PeerName> {
    let takes_work = |name: &PeerName| nodes.get(name).is_some_and(|node| !node.is_draining());
    if names.iter().any(takes_work) {
        names.retain(takes_work);
    }
    names
}

/// Where others reach a node that listens on `listen`, and whose packets come from `seen`.
fn address_of(listen: SocketAddr, seen: Option<IpAddr>) -> Option<SocketAddr> {
    match listen.ip().is_unspecified() {
        true => seen.map(|ip| SocketAddr::new(ip.to_canonical(), listen.port())),
        false => Some(listen),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_makes_a_node_suspect_and_then_down_once_each() {
        let start = Instant::now();
        let mut node = Node::remembered(NodeInfo::default(), None, start);
        assert!(!node.is_troubled());
        let news = [2, 3, 9, 10, 60].map(|seconds| node.age(start + Duration::from_secs(seconds)));
        assert_eq!(news, [None, Some(NodeStatus::Suspect), None, Some(NodeStatus::Down), None]);
        assert!(node.is_troubled());
    }

    #[test]
    fn a_metered_node_may_miss_a_report() {
        let start = Instant::now();
        let mut node = Node::remembered(NodeInfo::default(), None, start);
        node.info.terms.is_metered = true;
        let news = [44, 45, 69, 70].map(|seconds| node.age(start + Duration::from_secs(seconds)));
        assert_eq!(news, [None, Some(NodeStatus::Suspect), None, Some(NodeStatus::Down)]);
    }

    #[test]
    fn a_node_has_room_for_what_fits_its_free_memory() {
        let mut node = Node::remembered(NodeInfo::default(), None, Instant::now());
        node.heard = Some(Heard::default());
        assert_eq!(node.lack_of_room(u64::MAX), None);
        let load = NodeLoad { free_memory_bytes: Some(100), ..NodeLoad::default() };
        node.heard = Some(Heard { load, ..Heard::default() });
        assert_eq!(node.lack_of_room(100), None);
        assert!(node.lack_of_room(101).unwrap().contains("100 bytes of memory free"));
    }

    #[test]
    fn an_unspecified_address_stands_for_the_one_seen() {
        let address = |listen: &str| address_of(listen.parse().unwrap(), "::ffff:10.0.0.7".parse().ok());
        assert_eq!(address("0.0.0.0:7700"), "10.0.0.7:7700".parse().ok());
        assert_eq!(address("10.1.1.1:7700"), "10.1.1.1:7700".parse().ok());
    }
}
