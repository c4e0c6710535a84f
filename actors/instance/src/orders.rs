//! What an instance and its node say to each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use garua_stage::{Editions, Mirrored, Piece};
use serde::{Deserialize, Serialize};

use crate::{Chunk, Frame, InstanceId, Segment, SegmentId, Settle, Snapshot, Standby};

#[derive(Debug)]
pub enum Order {
    /// Until then it takes frames in and takes part in checkpoints, but does no work.
    Start,
    /// Answered with [`Notice::Saved`], unless a frame has made it take this checkpoint already.
    Checkpoint(u64),
    /// What this checkpoint has may leave the region.
    Commit(u64),
    /// It prepares for the next edition, turns to it, or forgets what is no longer in force.
    Follow(Editions),
    /// It may send more [`Notice::Parcel`]s of this transfer, which begins with the first such order.
    Send {
        transfer: Transfer,
        credit_bytes: usize,
        parcel_bytes: usize,
    },
    /// Ends a transfer. One that has departed by it goes on here, so no copy may have gone on elsewhere.
    Recall(Transfer),
    /// Stop between two batches, and end this move's transfer. Its latest checkpoint must be committed.
    Depart(Transfer),
    /// The key groups that another instance has given it, and the chunks of that transfer's last parcel.
    Inherit(Box<Standby>, Vec<Chunk>),
    /// A [`Notice::Relay`] of the node that it has come from.
    Take(Frame),
    /// Whether its journals may grow.
    Room(bool),
    /// The answer to [`Notice::Needs`]; `None` if no holder has it.
    Segment(SegmentId, Option<Segment>),
    /// A source's records a second, for all its instances together.
    SetRate(Option<f64>),
    /// Makes a source end where it is.
    EndSource,
    Rest(Rest),
    UseGpu(bool),
    /// Ranks its receivers, for a shuffle to prefer the lowest. Those left out have 0.
    Distances(BTreeMap<InstanceId, u8>),
    /// Frames to these instances may have been lost.
    Doubt(Arc<BTreeSet<InstanceId>>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rest {
    #[default]
    Not,
    /// A source reads no more, without ending, and a sink expects no more.
    Sources,
    /// Nor is anything taken from other regions.
    Wholly,
}

/// The copying of an instance's state while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Transfer {
    /// All of it, for the move of this number.
    Move(u32),
    /// The key groups that go to another instance of its stage in this edition.
    Gift { edition: u32, heir: u32 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub pieces: Vec<Piece>,
    /// How things stand with this one taken in.
    pub mirrored: Mirrored,
    /// The last has what else it takes to go on with the state.
    pub last: Option<Vec<Chunk>>,
}

pub enum Notice {
    Saved(Box<Snapshot>),
    /// It has something for the checkpoint after `since`. If that is urgent, it cannot go on for long without.
    Changed {
        since: u64,
        is_urgent: bool,
    },
    /// To send from a journal.
    Needs(SegmentId),
    /// No later checkpoint can settle what a departed sink has written here, so that must be done before its last
    /// parcel is sent.
    Parcel(Transfer, Parcel, Option<Settle>),
    /// A frame for an instance that has departed.
    Relay(Frame),
    Finished,
    Failed(String),
    /// It is gone, and its files and sockets are closed.
    Stopped,
}

impl Parcel {
    pub fn size_bytes(&self) -> usize {
        let size = |piece: &Piece| if let Piece::Keys { chunk, .. } = piece { chunk.len() } else { 0 };
        self.pieces.iter().map(size).chain(self.last.iter().flatten().map(|chunk| chunk.bytes.len())).sum()
    }
}
