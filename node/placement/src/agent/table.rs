//! Costs that depend on where some instances go, and the step of dynamic programming that removes one of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::nomination::MAX_SHORTLIST;
use crate::graph::InstanceId;
use crate::view::NodeId;

/// An axis with one node is left out of what is sent, so each at least doubles the size.
pub(super) const MAX_AXES: usize = 13;
pub(super) const MAX_COSTS: usize = 1 << MAX_AXES;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Axis {
    pub(super) instance: InstanceId,
    pub(super) nodes: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Table {
    pub(super) axes: Vec<Axis>,
    /// The last axis varies fastest.
    pub(super) costs: Vec<f64>,
}

fn size(axes: &[Axis]) -> usize {
    axes.iter().fold(1, |size, axis| size.saturating_mul(axis.nodes.len()))
}

impl Table {
    pub(super) fn is_within_limits(&self) -> bool {
        self.axes.len() <= MAX_AXES
            && self.axes.iter().all(|axis| (2..=MAX_SHORTLIST).contains(&axis.nodes.len()))
            && self.costs.len() == size(&self.axes)
            && self.costs.len() <= MAX_COSTS
            && self.costs.iter().all(|cost| (0.0..f64::INFINITY).contains(cost))
    }

    /// `None` if the choices miss an axis.
    pub(super) fn at(&self, choices: &[(InstanceId, NodeId)]) -> Option<f64> {
        let mut index = 0;
        for axis in self.axes.iter().filter(|axis| axis.nodes.len() > 1) {
            let position = axis.nodes.iter().position(|node| choices.contains(&(axis.instance, *node)))?;
            index = index * axis.nodes.len() + position;
        }
        Some(self.costs[index])
    }

    /// How far apart the costs of an instance's successive nodes lie; 0 if it is no axis.
    fn stride(&self, instance: InstanceId) -> usize {
        self.axes.iter().position(|axis| axis.instance == instance).map_or(0, |at| size(&self.axes[at + 1..]))
    }
}

/// The least sum of `terms` over the nodes of `own`, for each choice on their other axes.
/// `None` if the terms disagree on an axis, as after a restart, or the result would be too large.
pub(super) fn eliminate(terms: &[Table], own: &Axis) -> Option<Table> {
    let mut known = BTreeMap::from([(own.instance, own)]);
    for axis in terms.iter().flat_map(|term| &term.axes) {
        if *known.entry(axis.instance).or_insert(axis) != axis {
            return None;
        }
    }
    let is_kept = |axis: &&Axis| axis.instance != own.instance && axis.nodes.len() > 1;
    let axes: Vec<Axis> = known.into_values().filter(is_kept).cloned().collect();
    if size(&axes) > MAX_COSTS {
        return None;
    }
    let mut sums = vec![0.0; size(&axes) * own.nodes.len()];
    for term in terms {
        let mut offsets = vec![0];
        for axis in axes.iter().chain([own]) {
            let (stride, count) = (term.stride(axis.instance), axis.nodes.len());
            offsets =
                offsets.iter().flat_map(|offset| (0..count).map(move |at| offset + at * stride)).collect();
        }
        sums.iter_mut().zip(offsets).for_each(|(sum, offset)| *sum += term.costs[offset]);
    }
    let costs = sums.chunks(own.nodes.len()).map(|row| row.iter().copied().fold(f64::INFINITY, f64::min));
    Some(Table { costs: costs.collect(), axes })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn elimination_equals_trying_every_node(costs in prop::collection::vec(0.0..100.0, 18)) {
            let axis = |instance, count| Axis { instance, nodes: (0..count).map(NodeId).collect() };
            let terms = [
                Table { axes: vec![axis(1, 3), axis(2, 4)], costs: costs[..12].to_vec() },
                Table { axes: vec![axis(0, 2), axis(1, 3)], costs: costs[12..].to_vec() },
            ];
            let best = eliminate(&terms, &axis(1, 3)).unwrap();
            prop_assert!(best.is_within_limits());
            for (a, c) in (0..8).map(|both| (both / 4, both % 4)) {
                let choices = |b| [(0, NodeId(a)), (1, NodeId(b)), (2, NodeId(c))];
                let sum = |b| terms.iter().map(|term| term.at(&choices(b)).unwrap()).sum::<f64>();
                prop_assert_eq!(best.at(&choices(0)), (0..3).map(sum).reduce(f64::min));
            }
        }
    }
}
