//! The true delays between sites, each of which has one node of the same number.

use std::time::Duration;

use garua_netem::RttMatrix;
use garua_placement::{Graph, NodeId};

#[derive(Clone)]
pub struct Network {
    sites: usize,
    /// One way, row by row.
    delays: Vec<Option<Duration>>,
}

impl Network {
    pub fn new(sites: usize, delay: impl Fn(usize, usize) -> Option<Duration>) -> Self {
        Self { sites, delays: (0..sites * sites).map(|cell| delay(cell / sites, cell % sites)).collect() }
    }

    pub fn from_matrix(matrix: &RttMatrix) -> Self {
        Self::new(matrix.sites().len(), |from, to| matrix.delay(from, to))
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.sites as u64).map(NodeId)
    }

    pub fn sites(&self) -> usize {
        self.sites
    }

    pub fn delay(&self, from: NodeId, to: NodeId) -> Option<Duration> {
        if from == to {
            Some(Duration::ZERO)
        } else {
            self.delays[from.0 as usize * self.sites + to.0 as usize]
        }
    }

    /// Infinite where there is no way.
    pub(crate) fn round_trip_s(&self, a: NodeId, b: NodeId) -> f64 {
        self.delay(a, b).zip(self.delay(b, a)).map_or(f64::INFINITY, |(out, back)| (out + back).as_secs_f64())
    }

    /// The sum over links of rate times half the round trip: the bytes in flight.
    pub fn usage(&self, graph: &Graph, hosts: &[NodeId]) -> f64 {
        let busy = graph.links().iter().filter(|link| link.bytes_per_s > 0.0);
        busy.map(|link| link.bytes_per_s * self.round_trip_s(hosts[link.from], hosts[link.to]) / 2.0).sum()
    }
}
