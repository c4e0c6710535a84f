//! What an instance and its node say to each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Chunk, InstanceId, Segment, SegmentId, Settle, Snapshot};

#[derive(Clone, Debug)]
pub enum Order {
    /// Until then it takes frames in and takes part in checkpoints, but does no work.
    Start,
    /// Answered with [`Notice::Saved`], unless a frame has made it take this checkpoint already.
    Checkpoint(u64),
    /// What this checkpoint has may leave the region.
    Commit(u64),
    /// Stop between two batches, for the move of this number. Its latest checkpoint must be committed.
    Depart(u32),
    /// Takes that back. No copy of the instance may have gone on elsewhere.
    Thaw,
    /// Whether its journals may grow.
    Room(bool),
    /// The answer to [`Notice::Needs`]; `None` if no holder has it.
    Segment(SegmentId, Option<Segment>),
    /// A source's records a second, for all its instances together.
    SetRate(Option<f64>),
    /// Makes a source end where it is.
    EndSource,
    /// Makes a source read no more, without ending it, and a sink expect no more.
    PauseSource,
    /// Takes that back.
    ResumeSource,
    /// Frames to these instances may have been lost.
    Doubt(Arc<BTreeSet<InstanceId>>),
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
    /// The number of the move, and all that it has become since its latest checkpoint. No later checkpoint can
    /// settle what a sink has written here, so that must be done before it goes on elsewhere.
    Departed(u32, Vec<Chunk>, Option<Settle>),
    Finished,
    Failed(String),
    /// It is gone, and its files and sockets are closed.
    Stopped,
}
