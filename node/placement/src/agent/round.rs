//! What the members of a group tell each other in a round.

use serde::{Deserialize, Serialize};

use super::nomination::{ANCHORS, MAX_SHORTLIST};
use super::table::{MAX_AXES, Table};
use crate::coordinate::Point;
use crate::graph::InstanceId;
use crate::view::NodeId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Round {
    pub(super) number: u64,
    /// Rounds with the same turn share their nominees.
    pub(super) turn: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub(super) round: u64,
    pub(super) go: bool,
    pub(super) present_cost: f64,
    pub(super) best_cost: f64,
    /// The best nodes for the sender and for the axes of its table.
    pub(super) choices: Vec<(InstanceId, NodeId)>,
    /// A node for the whole group, with its cost, if that beats the choices.
    pub(super) gathering: Option<(NodeId, f64)>,
}

/// What an instance tells its unpinned neighbours: at most 20 nodes and 14 choices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub(super) round: Round,
    pub(super) position: Option<Point>,
    /// Empty until it has nominated in this round.
    pub(super) shortlist: Vec<NodeId>,
    pub(super) verdict: Option<Verdict>,
}

impl Status {
    pub(crate) fn is_within_limits(&self) -> bool {
        self.shortlist.len() <= MAX_SHORTLIST
            && self.position.is_none_or(|position| position.is_valid())
            && self.verdict.as_ref().is_none_or(|verdict| verdict.choices.len() <= MAX_AXES + 1)
    }
}

/// What an instance tells its parent about its subtree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    pub(super) round: u64,
    pub(super) present: f64,
    pub(super) best: Table,
    /// With the whole group at each of its gathering places; `None` where it has no room.
    pub(super) gathered: Vec<Option<f64>>,
    /// Whether a shortlist was cut, so that another turn would offer other nodes.
    pub(super) partial: bool,
}

impl Costs {
    pub(crate) fn is_within_limits(&self) -> bool {
        self.gathered.len() <= ANCHORS
            && self.gathered.iter().flatten().chain([&self.present]).all(|cost| cost.is_finite())
            && self.best.is_within_limits()
    }
}
