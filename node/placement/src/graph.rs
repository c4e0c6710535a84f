//! A plan as placement sees it, and the trees that its messages follow.
//!
//! Pinned instances cut a plan into *groups* of unpinned ones, which can be placed apart. A depth-first walk
//! makes a tree of each group, in which every link joins an instance to one of its ancestors. Every node
//! derives the same trees from the same plan.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::view::{NodeId, Resources};

pub const MAX_INSTANCES: usize = 512;
pub const MAX_LINKS: usize = 4096;
const MAX_BYTES_PER_S: f64 = 1e15;

/// An index into a plan's instances.
pub type InstanceId = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub pinned_to: Option<NodeId>,
    pub needs: Resources,
    pub state_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub from: InstanceId,
    pub to: InstanceId,
    pub bytes_per_s: f64,
}

/// The numbers in these are indices of links.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GraphError {
    #[error("a plan has at most {MAX_INSTANCES} instances and {MAX_LINKS} links")]
    TooLarge,
    #[error("a link must join two different instances of the plan")]
    Ends(usize),
    #[error("a rate must be from 0 to {MAX_BYTES_PER_S:e} bytes a second")]
    Rate(usize),
    #[error("a plan may have no cycle")]
    Cycle(usize),
}

#[derive(Debug, Default)]
pub(crate) struct Group {
    /// The root is first.
    pub(crate) members: Vec<InstanceId>,
    /// The nodes of its pinned neighbours, the busiest first.
    pub(crate) anchors: Vec<NodeId>,
    pub(crate) needs: Resources,
    /// Of its largest table.
    pub(crate) most_axes: usize,
}

/// Where an unpinned instance stands in its group's tree.
#[derive(Clone, Debug, Default)]
pub(crate) struct Branch {
    pub(crate) group: usize,
    /// Its index among the group's members; an ancestor's is lower.
    pub(crate) rank: usize,
    pub(crate) parent: Option<InstanceId>,
    pub(crate) children: Vec<InstanceId>,
    /// The ancestors that it or its descendants have links to: the axes of its cost table.
    pub(crate) axes: BTreeSet<InstanceId>,
    /// The most axes of any table that it is an axis of.
    pub(crate) most_axes: usize,
}

#[derive(Debug)]
pub struct Graph {
    instances: Vec<Instance>,
    links: Vec<Link>,
    /// Bytes a second by neighbour, in either direction.
    pub(crate) rates: Vec<BTreeMap<InstanceId, f64>>,
    pub(crate) groups: Vec<Group>,
    pub(crate) branches: Vec<Option<Branch>>,
    /// Breadth first from the sources, each instance after all its inputs.
    pub(crate) order: Vec<InstanceId>,
}

impl Graph {
    pub fn new(instances: Vec<Instance>, links: Vec<Link>) -> Result<Self, GraphError> {
        let count = instances.len();
        if count > MAX_INSTANCES || links.len() > MAX_LINKS {
            return Err(GraphError::TooLarge);
        }
        let mut rates = vec![BTreeMap::new(); count];
        for (index, link) in links.iter().enumerate() {
            if link.from == link.to || link.from.max(link.to) >= count {
                return Err(GraphError::Ends(index));
            }
            if !(0.0..=MAX_BYTES_PER_S).contains(&link.bytes_per_s) {
                return Err(GraphError::Rate(index));
            }
            *rates[link.from].entry(link.to).or_default() += link.bytes_per_s;
            *rates[link.to].entry(link.from).or_default() += link.bytes_per_s;
        }
        let order = flow_order(count, &links)?;
        let mut graph =
            Self { instances, links, rates, groups: Vec::new(), branches: vec![None; count], order };
        for root in graph.order.clone().into_iter().rev() {
            if graph.instances[root].pinned_to.is_none() && graph.branches[root].is_none() {
                graph.add_group(root);
            }
        }
        Ok(graph)
    }

    pub fn instances(&self) -> &[Instance] {
        &self.instances
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// The pinned node that an unpinned instance's group exchanges most with.
    pub fn main_anchor(&self, instance: InstanceId) -> Option<NodeId> {
        self.groups[self.branches.get(instance)?.as_ref()?.group].anchors.first().copied()
    }

    pub(crate) fn pinned_neighbours(&self, instance: InstanceId) -> impl Iterator<Item = (NodeId, f64)> {
        self.rates[instance]
            .iter()
            .filter_map(|(other, rate)| Some((self.instances[*other].pinned_to?, *rate)))
    }

    pub(crate) fn unpinned_neighbours(
        &self,
        instance: InstanceId,
    ) -> impl Iterator<Item = (InstanceId, f64)> {
        let neighbours = self.rates[instance].iter().map(|(other, rate)| (*other, *rate));
        neighbours.filter(|(other, _)| self.instances[*other].pinned_to.is_none())
    }

    fn add_group(&mut self, root: InstanceId) {
        let mut group = Group::default();
        self.walk(root, None, &mut group);
        let mut anchors = BTreeMap::<NodeId, f64>::new();
        for (node, rate) in group.members.iter().flat_map(|member| self.pinned_neighbours(*member)) {
            *anchors.entry(node).or_default() += rate;
        }
        group.anchors = anchors.keys().copied().collect();
        group.anchors.sort_by(|a, b| anchors[b].total_cmp(&anchors[a]));
        self.groups.push(group);
    }

    /// Adds `instance` and all below it to the tree, and returns its axes.
    fn walk(
        &mut self,
        instance: InstanceId,
        parent: Option<InstanceId>,
        group: &mut Group,
    ) -> Vec<InstanceId> {
        let mut branch =
            Branch { group: self.groups.len(), rank: group.members.len(), parent, ..Branch::default() };
        group.members.push(instance);
        group.needs = group.needs.plus(self.instances[instance].needs);
        let mut neighbours: Vec<_> = self.unpinned_neighbours(instance).map(|(other, _)| other).collect();
        // With the best-linked instances near the root, fewer links leap over others, and tables stay small.
        neighbours.sort_by_key(|other| std::cmp::Reverse(self.unpinned_neighbours(*other).count()));
        branch.axes.extend(neighbours.iter().filter(|other| self.branches[**other].is_some()));
        self.branches[instance] = Some(Branch::default());
        for other in neighbours {
            if self.branches[other].is_none() {
                branch.children.push(other);
                let axes = self.walk(other, Some(instance), group);
                branch.most_axes = branch.most_axes.max(axes.len());
                branch.axes.extend(axes.into_iter().filter(|axis| *axis != instance));
            }
        }
        group.most_axes = group.most_axes.max(branch.axes.len());
        for axis in &branch.axes {
            if let Some(ancestor) = &mut self.branches[*axis] {
                ancestor.most_axes = ancestor.most_axes.max(branch.axes.len());
            }
        }
        branch.most_axes =
            branch.most_axes.max(self.branches[instance].as_ref().map_or(0, |own| own.most_axes));
        self.branches[instance].insert(branch).axes.iter().copied().collect()
    }
}

fn flow_order(count: usize, links: &[Link]) -> Result<Vec<InstanceId>, GraphError> {
    let mut waiting = vec![0; count];
    links.iter().for_each(|link| waiting[link.to] += 1);
    let mut order: Vec<_> = (0..count).filter(|instance| waiting[*instance] == 0).collect();
    let mut next = 0;
    while let Some(&from) = order.get(next) {
        for link in links.iter().filter(|link| link.from == from) {
            waiting[link.to] -= 1;
            if waiting[link.to] == 0 {
                order.push(link.to);
            }
        }
        next += 1;
    }
    let Some(mut at) = waiting.iter().position(|inputs| *inputs > 0) else { return Ok(order) };
    // Walking back for as many steps as there are instances ends on the cycle, and not merely behind it.
    let mut culprit = 0;
    for _ in 0..count {
        culprit = links.iter().position(|link| link.to == at && waiting[link.from] > 0).unwrap_or(culprit);
        at = links[culprit].from;
    }
    Err(GraphError::Cycle(culprit))
}
