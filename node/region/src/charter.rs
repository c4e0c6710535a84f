//! What the coordinator lays down for a run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_instance::{Epoch, InstanceId};
use garua_stage::{Editions, Graph};
use serde::{Deserialize, Serialize};

pub type NodeName = Arc<str>;

pub type Locations = BTreeMap<InstanceId, Location>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    /// One for each region.
    pub terms: Vec<Term>,
    /// Of every instance of the editions in force, as last known.
    pub locations: Locations,
    /// For each stage, the nodes on which its leader may restart it.
    pub allowed: Vec<Vec<NodeName>>,
    /// Any two of these talk through a relay.
    pub dial_only: BTreeSet<NodeName>,
    /// Instances run only once every region has committed its first checkpoint. So a plan that cannot open
    /// writes nothing, and a region that has no checkpoint afterwards has lost it.
    pub is_started: bool,
    /// The sources whose rate is no longer the plan's, by position.
    pub rates: BTreeMap<u32, Option<f64>>,
    pub upcoming: Option<MoveOrder>,
    /// A change of this number is waiting, so leaders are to make no moves of their own.
    pub hush: Option<u64>,
    /// Its sources read nothing.
    pub is_paused: bool,
    /// For some instances, a node that keeps their state loaded.
    pub standbys: BTreeMap<InstanceId, NodeName>,
}

/// Who leads a region and holds its checkpoints. Any change makes a new term.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    pub number: u32,
    pub leader: NodeName,
    /// The second holder. A checkpoint commits when the leader and it both have it.
    pub deputy: Option<NodeName>,
    /// It is catching up, to become the deputy. A deputy that is leaving stays until then.
    pub candidate: Option<NodeName>,
}

/// Where an instance is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub node: NodeName,
    pub epoch: Epoch,
    /// The number, within that epoch, of the move that brought it there or of its own addition; or 0.
    pub moves: u32,
}

/// Carrying it out again does no harm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveOrder {
    /// No other order of the run has it.
    pub id: u64,
    pub instance: InstanceId,
    pub to: NodeName,
    /// It goes ahead however long the instance has to pause.
    pub is_forced: bool,
}

impl Charter {
    /// For a plan that runs on `node` alone.
    pub fn on_one_node(graph: &Graph, node: &NodeName) -> Self {
        Self {
            terms: vec![Term::alone(1, node.clone()); graph.regions.len()],
            locations: InstanceId::all(graph).map(|id| (id, Location::first(node.clone()))).collect(),
            allowed: vec![vec![node.clone()]; graph.stages.len()],
            is_started: true,
            ..Self::default()
        }
    }

    pub fn fits(&self, editions: &Editions) -> bool {
        let mut named = self.upcoming.iter().map(|order| &order.instance).chain(self.standbys.keys());
        self.terms.len() >= editions.latest().regions.len()
            && self.allowed.len() >= editions.latest().stages.len()
            && InstanceId::all_in(editions).iter().eq(self.locations.keys())
            && named.all(|id| self.locations.contains_key(id))
    }

    pub(crate) fn needs_relay(&self, one: &NodeName, other: &NodeName) -> bool {
        one != other && self.dial_only.contains(one) && self.dial_only.contains(other)
    }
}

impl Term {
    pub fn alone(number: u32, leader: NodeName) -> Self {
        Self { number, leader, deputy: None, candidate: None }
    }

    pub fn holders(&self) -> impl Iterator<Item = &NodeName> {
        [&self.leader].into_iter().chain(&self.deputy)
    }

    /// The holders and the candidate.
    pub fn keepers(&self) -> impl Iterator<Item = &NodeName> {
        self.holders().chain(&self.candidate)
    }
}

impl Location {
    /// Before any leader has started it.
    pub fn first(node: NodeName) -> Self {
        Self { node, epoch: Epoch::default(), moves: 0 }
    }

    pub fn is_later_than(&self, other: &Self) -> bool {
        (self.epoch, self.moves) > (other.epoch, other.moves)
    }
}
