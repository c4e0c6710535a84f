//! Instances and the rates between them, as placement sees them.

use std::collections::{BTreeMap, BTreeSet};

use crate::advert::{NodeId, Resources};

pub const MAX_INSTANCES: usize = 512;
pub const MAX_LINKS: usize = 4096;
const MAX_BYTES_PER_S: f64 = 1e15;

/// An index into a plan's instances.
pub type InstanceId = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Instance {
    pub pinned_to: Option<NodeId>,
    /// What a node must have free to take it.
    pub needs: Resources,
    pub used_millicores: u32,
    pub state_bytes: u64,
    /// On a node that has a GPU, that takes most of its work over when the processors are busy.
    pub gpu_helps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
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

#[derive(Debug)]
pub struct Graph {
    instances: Vec<Instance>,
    links: Vec<Link>,
    /// Bytes a second by neighbour, in either direction.
    pub(crate) rates: Vec<BTreeMap<InstanceId, f64>>,
    order: Vec<InstanceId>,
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
        Ok(Self { instances, links, rates, order })
    }

    pub fn instances(&self) -> &[Instance] {
        &self.instances
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// Breadth first from the sources, each instance after all its inputs.
    pub fn order(&self) -> &[InstanceId] {
        &self.order
    }

    /// The unpinned instances, in the sets that links between them join.
    pub fn groups(&self) -> Vec<Vec<InstanceId>> {
        let (mut groups, mut left) = (Vec::new(), BTreeSet::from_iter(self.unpinned()));
        while let Some(first) = left.pop_first() {
            let (mut group, mut next) = (vec![first], 0);
            while let Some(&member) = group.get(next) {
                group.extend(self.rates[member].keys().filter(|other| left.remove(other)));
                next += 1;
            }
            groups.push(group);
        }
        groups
    }

    /// The nodes of a group's pinned neighbours, the busiest first.
    pub fn anchors(&self, group: &[InstanceId]) -> Vec<NodeId> {
        let mut rates = BTreeMap::<NodeId, f64>::new();
        for (node, rate) in group.iter().flat_map(|member| self.pinned_neighbours(*member)) {
            *rates.entry(node).or_default() += rate;
        }
        let mut anchors = Vec::from_iter(rates.keys().copied());
        anchors.sort_by(|a, b| rates[b].total_cmp(&rates[a]));
        anchors
    }

    pub(crate) fn unpinned(&self) -> impl Iterator<Item = InstanceId> {
        (0..self.instances.len()).filter(|instance| self.instances[*instance].pinned_to.is_none())
    }

    pub(crate) fn pinned_neighbours(&self, instance: InstanceId) -> impl Iterator<Item = (NodeId, f64)> {
        self.rates[instance]
            .iter()
            .filter_map(|(other, rate)| Some((self.instances[*other].pinned_to?, *rate)))
    }

    /// One of its ends may move.
    pub(crate) fn is_open(&self, link: &Link) -> bool {
        [link.from, link.to].iter().any(|end| self.instances[*end].pinned_to.is_none())
    }

    /// The unpinned instances and their neighbours.
    pub(crate) fn involved(&self) -> BTreeSet<InstanceId> {
        self.unpinned().flat_map(|instance| self.rates[instance].keys().copied().chain([instance])).collect()
    }

    /// For each link, the share of the results whose records have come over it. Each last instance counts alike.
    pub(crate) fn path_shares(&self) -> Vec<f64> {
        let is_last = |instance: InstanceId| self.links.iter().all(|link| link.from != instance);
        let mut passing = Vec::from_iter((0..self.instances.len()).map(|it| f64::from(is_last(it))));
        let (ends, mut shares) = (passing.iter().sum::<f64>(), vec![0.0; self.links.len()]);
        // A link that is quiet for now, as behind a long window, still lies on the path.
        let rate = |link: &Link| link.bytes_per_s + 1e-3;
        for &instance in self.order.iter().rev() {
            let inputs = || self.links.iter().enumerate().filter(|(_, link)| link.to == instance);
            let all: f64 = inputs().map(|(_, link)| rate(link)).sum();
            for (index, link) in inputs() {
                let share = passing[instance] * rate(link) / all;
                (passing[link.from], shares[index]) = (passing[link.from] + share, share / ends);
            }
        }
        shares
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
