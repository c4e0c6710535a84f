//! One instance's part of a checkpoint.

use std::collections::BTreeMap;

use garua_stage::{Graph, Release, StageError};
use serde::{Deserialize, Serialize};

use crate::chain::Chain;
use crate::channel::{ChannelId, Position};
use crate::{Chunk, Log, Segment};

/// Makes a sink's output so far outlive a power cut. It may wait for the disk.
pub type Settle = Box<dyn FnOnce() -> Result<(), StageError> + Send>;

pub struct Snapshot {
    pub number: u64,
    pub part: Part,
    /// Those of the part's segments that are new.
    pub segments: Vec<Segment>,
    /// It must have run before the checkpoint commits.
    pub settle: Option<Settle>,
}

/// It is small: what is large lies in the segments of its logs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// All but keyed state and journals: here if it is little, or else in `flow_log`.
    pub(crate) flow: Vec<Chunk>,
    pub(crate) flow_log: Log,
    pub(crate) chain: Chain,
    pub(crate) journals: Vec<Log>,
    /// For each channel out of the region, the positions between which it can still send.
    pub(crate) reach: Vec<(ChannelId, Position, Position)>,
    /// For each channel into the region.
    pub(crate) handled: Vec<(ChannelId, Position)>,
    pub is_finished: bool,
    /// It has no record on its way to another instance or out of the plan.
    pub is_drained: bool,
}

impl Part {
    pub fn state(&self) -> &Log {
        &self.chain.log
    }

    /// The logs that it takes to start the instance. Journals are read later, as they are needed.
    pub fn starting_logs(&self) -> [&Log; 2] {
        [&self.flow_log, &self.chain.log]
    }

    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        self.starting_logs().into_iter().chain(&self.journals)
    }

    /// Whether a plan that started from these parts, one of each instance, would lose and repeat nothing
    /// between its regions.
    pub fn fit_together<'a>(graph: &Graph, parts: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let handled: BTreeMap<_, _> = parts.clone().flat_map(|part| part.handled.iter().copied()).collect();
        parts.flat_map(|part| &part.reach).all(|(channel, oldest, last)| {
            let journal = graph.edges.get(channel.edge as usize).and_then(|edge| edge.journal);
            let may_be_ahead = journal.is_some_and(|journal| journal.release != Release::Committed);
            handled.get(channel).is_some_and(|at| oldest <= at && (at <= last || may_be_ahead))
        })
    }
}
