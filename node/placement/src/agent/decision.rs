//! The record of a round, kept to explain a placement.

use serde::{Deserialize, Serialize};

use crate::view::NodeId;

/// Why an instance is where it is. Costs are bytes a second times seconds of delay, squared for `pietzuch`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub round: u64,
    pub from: NodeId,
    /// The same as `from` if it stayed.
    pub to: NodeId,
    /// Of the whole group, as it was placed.
    pub present_cost: f64,
    /// Of the whole group at its best, moves included. It moves only if that is lower by a margin.
    pub best_cost: f64,
    /// Cheapest first.
    pub alternatives: Vec<Alternative>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alternative {
    pub node: NodeId,
    /// What the group's best cost would be with the instance here, its ancestors at their best nodes, and its
    /// descendants free to follow.
    pub cost: f64,
    /// The part of that which is the price of this instance's move.
    pub move_cost: f64,
}
