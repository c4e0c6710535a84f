//! One instance's part of a checkpoint.

use std::collections::BTreeMap;

use garua_stage::StageError;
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
    /// It was told to [`crate::Rest::Wholly`], and nothing of it is on its way within its region.
    pub is_at_rest: bool,
    pub stance: Stance,
}

/// How far an instance has followed its run's editions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stance {
    /// Of the latest [`garua_stage::Editions`] that it has heard of.
    pub serial: u32,
    /// The one that it works by.
    pub edition: u32,
    /// It needs nothing of the current edition any more: no channel, and no key group of another instance.
    pub has_turned: bool,
    /// Why it cannot work by the next.
    pub objection: Option<String>,
}

impl Part {
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The logs that it takes to start the instance. Journals are read later, as they are needed.
    pub fn starting_logs(&self) -> impl Iterator<Item = &Log> {
        self.chain.logs().chain([&self.flow_log])
    }

    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        self.starting_logs().chain(&self.journals)
    }

    /// Whether a plan that started from these parts, one of each instance, would lose and repeat nothing
    /// between its regions. `may_be_ahead` says of an edge whether its receiver may have more than was sent.
    pub fn fit_together<'a>(
        parts: impl Iterator<Item = &'a Self> + Clone,
        may_be_ahead: impl Fn(usize) -> bool,
    ) -> bool {
        let handled: BTreeMap<_, _> = parts.clone().flat_map(|part| part.handled.iter().copied()).collect();
        parts.flat_map(|part| &part.reach).all(|(channel, oldest, last)| {
            let may_be_ahead = may_be_ahead(channel.edge as usize);
            handled.get(channel).is_some_and(|at| oldest <= at && (at <= last || may_be_ahead))
        })
    }
}
