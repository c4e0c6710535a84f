//! All the channels out of an instance.

use std::ops::Range;

use garua_plan::Port;
use garua_record::{Batch, Reject, Schema};
use garua_stage::{Graph, Output};

use crate::channel::{ChannelId, MAX_UNCOMMITTED_BYTES, Outlet};
use crate::frontier::Frontier;
use crate::latency::Due;
use crate::routing::{self, Dealt};
use crate::{Epoch, InstanceId};

/// A larger batch is cut up, so that credit stays close to its bound.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// A single record may grow to this size on its way through a plan. The transport takes no more.
const MAX_GROWN_RECORD_BYTES: usize = 32 << 20;

pub(crate) struct Outputs {
    /// In the order of their channels. During a change they are of two editions.
    pub(crate) outlets: Vec<Outlet>,
    fans: Vec<Fan>,
    pub(crate) epoch: Epoch,
    /// Whether journals may grow, and whether records are dropped when they may not.
    pub(crate) has_room: bool,
    sheds: bool,
    /// Since the instance last counted them.
    pub(crate) dropped: u64,
}

/// The outlets of one edge.
struct Fan {
    edge: usize,
    outlets: Range<usize>,
    dealt: Dealt,
}

impl Outputs {
    pub(crate) fn new(graph: &Graph, id: InstanceId, epoch: Epoch) -> Self {
        let mut outputs =
            Self { outlets: Vec::new(), fans: Vec::new(), epoch, has_room: true, sheds: false, dropped: 0 };
        outputs.add(graph, id);
        outputs.work_by(graph, id);
        outputs
    }

    /// The channels of another edition.
    pub(crate) fn add(&mut self, graph: &Graph, id: InstanceId) {
        self.outlets.extend(ChannelId::leaving(graph, id).zip(0..).map(|(channel, number)| {
            let journal = graph.edges[channel.edge as usize].journal;
            let mut outlet = Outlet::new(channel, [id, channel.receiver_id(graph)], number, journal);
            outlet.begin(self.epoch);
            outlet
        }));
        self.outlets.sort_by_key(|outlet| outlet.channel);
    }

    /// It is due whenever outlets have come or gone.
    pub(crate) fn work_by(&mut self, graph: &Graph, id: InstanceId) {
        (self.fans, self.sheds) = (Vec::new(), graph.sheds);
        let edge_of = |outlet: &Outlet| (outlet.channel.edition, outlet.channel.edge as usize);
        let mut start = 0;
        for of_edge in self.outlets.chunk_by(|a, b| edge_of(a) == edge_of(b)) {
            let ((edition, edge), outlets) = (edge_of(&of_edge[0]), start..start + of_edge.len());
            start = outlets.end;
            self.fans.extend((edition == graph.edition).then_some(Fan {
                edge,
                outlets,
                dealt: Dealt { turn: id.index as usize, ..Dealt::default() },
            }));
        }
    }

    /// Those of the edition that it works by.
    pub(crate) fn active(&self) -> impl Iterator<Item = &Outlet> {
        self.fans.iter().flat_map(|fan| &self.outlets[fan.outlets.clone()])
    }

    /// Closes them, each with the frontier of its port.
    pub(crate) fn close(&mut self, graph: &Graph, frontier: impl Fn(Port) -> Frontier, due: Due) {
        for fan in std::mem::take(&mut self.fans) {
            let frontier = frontier(graph.edges[fan.edge].port);
            self.outlets[fan.outlets].iter_mut().for_each(|outlet| outlet.close(frontier, due, self.epoch));
        }
    }

    pub(crate) fn outlet(&mut self, channel: ChannelId) -> Option<&mut Outlet> {
        let position = self.outlets.binary_search_by_key(&channel, |outlet| outlet.channel).ok()?;
        Some(&mut self.outlets[position])
    }

    /// Whether any stage reads `port`, and whether one waits for its watermark.
    pub(crate) fn readers(&self, graph: &Graph, port: Port) -> (bool, bool) {
        let edges = || self.fans.iter().map(|fan| &graph.edges[fan.edge]).filter(|edge| edge.port == port);
        (edges().next().is_some(), edges().any(|edge| edge.feeds_timers))
    }

    /// Queues `batch`, of `schema`, on every edge from `port`. What cannot be routed is added to `rejects`.
    pub(crate) fn push(
        &mut self,
        graph: &Graph,
        port: Port,
        schema: &Schema,
        batch: &Batch,
        due: Due,
        rejects: &mut Vec<Reject>,
    ) {
        let size = batch.size_bytes();
        let is_large = size > MAX_MESSAGE_BYTES && size - batch.shared_bytes() > MAX_MESSAGE_BYTES;
        if (is_large || size > MAX_GROWN_RECORD_BYTES) && batch.len() > 1 {
            let half = batch.len() / 2;
            self.push(graph, port, schema, &batch.slice(0, half), due, rejects);
            return self.push(graph, port, schema, &batch.slice(half, batch.len() - half), due, rejects);
        }
        if size > MAX_GROWN_RECORD_BYTES {
            let reason = format!("the record has grown past the limit of {MAX_GROWN_RECORD_BYTES} bytes");
            return rejects.push(Output::rejection(schema, batch, 0, reason));
        }
        for fan in self.fans.iter_mut().filter(|fan| graph.edges[fan.edge].port == port) {
            let edge = &graph.edges[fan.edge];
            let outlets = &mut self.outlets[fan.outlets.clone()];
            let to = &graph.stages[edge.to];
            let nearest = routing::nearest(edge, outlets);
            let receivers = nearest.as_ref().map_or(outlets.len(), Vec::len);
            let failures = routing::deal(edge, to, batch, receivers, &mut fan.dealt, |receiver, share| {
                let receiver = nearest.as_ref().map_or(receiver, |nearest| nearest[receiver]);
                if self.sheds && outlets[receiver].is_full(self.has_room) {
                    self.dropped += share.len() as u64;
                    return;
                }
                let most = to.batch_records().min(outlets[receiver].most_records());
                for start in (0..share.len()).step_by(most) {
                    let part = if share.len() <= most {
                        share.clone()
                    } else {
                        share.slice(start, most.min(share.len() - start))
                    };
                    outlets[receiver].push(Some(part), due, self.epoch);
                }
            });
            rejects.extend(failures.iter().map(|(row, reason)| {
                Output::rejection(schema, batch, row, format!("on its way to `{}`: {reason}", to.name))
            }));
        }
    }

    pub(crate) fn tell(&mut self, graph: &Graph, port: Port, frontier: Frontier, due: Due) {
        for fan in self.fans.iter().filter(|fan| graph.edges[fan.edge].port == port) {
            for outlet in &mut self.outlets[fan.outlets.clone()] {
                outlet.tell(frontier, due, graph.edges[fan.edge].feeds_timers, self.epoch);
            }
        }
    }

    /// As in [`crate::Tallies::key_groups`].
    pub(crate) fn dealt_by_key_group(&self, graph: &Graph) -> Vec<(u32, Vec<u64>)> {
        let fans = self
            .fans
            .iter()
            .filter(|fan| fan.outlets.len() > 1)
            .map(|fan| (graph.edges[fan.edge].to, &fan.dealt.by_key_group));
        let keyed = fans.filter(|(to, counts)| graph.stages[*to].is_keyed() && !counts.is_empty());
        keyed.map(|(to, counts)| (to as u32, counts.clone())).collect()
    }

    /// A receiver that has no credit left for what is queued.
    pub(crate) fn blocked_by(&self) -> Option<InstanceId> {
        let blocks = |outlet: &&Outlet| {
            outlet.is_blocked(self.has_room) && !(self.sheds && outlet.is_full(self.has_room))
        };
        self.outlets.iter().find(blocks).map(|outlet| outlet.receiver)
    }

    /// What waits for a commit, as a share of its limit.
    pub(crate) fn uncommitted_share(&self) -> f64 {
        self.outlets.iter().map(Outlet::uncommitted_bytes).sum::<usize>() as f64
            / MAX_UNCOMMITTED_BYTES as f64
    }

    /// The latest checkpoint is committed.
    pub(crate) fn commit(&mut self) {
        let room_bytes = MAX_UNCOMMITTED_BYTES / self.outlets.len().max(1);
        self.outlets.iter_mut().for_each(|outlet| outlet.commit(room_bytes));
    }
}
