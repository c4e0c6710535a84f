//! Stages that take records out.

use std::any::Any;
use std::task::{Context, Poll};

use garua_record::Batch;

use crate::{Opening, StageError};

/// A sink that commits begins its [`Sink::status`] with this once it has found that it cannot keep its promise.
pub const MAY_REPEAT: &str = "records may repeat";

/// All its methods are called within a tokio runtime, and none may wait for a peer.
pub trait Sink: Any + Send {
    /// Ready once all that was written has left the process. While it is pending, the sink's inputs wait.
    fn poll_flush(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>>;

    /// Takes a batch, only ever after a flush. Gives back the rows that it cannot write, with the reasons.
    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError>;

    /// It writes to a server, and each write takes round trips. So it is given all that waits as one batch, and its
    /// fence leaves a write out until that is flushed.
    fn is_remote(&self) -> bool {
        false
    }

    /// Once it is flushed: more rows of the last write that it could not write, with the reasons.
    fn take_refused(&mut self) -> Vec<(usize, String)> {
        Vec::new()
    }

    /// It has something to do that takes a further checkpoint. Where a plan takes none, it is told of one at once.
    fn awaits_checkpoint(&self) -> bool {
        false
    }

    /// Its next fence goes into a checkpoint.
    fn checkpoint(&mut self) {}

    /// The latest checkpoint is committed. Its region may still fall back on the one before.
    fn commit(&mut self) {}

    /// Flushes, and lets go of its connection, at the end or before a move. If the move is cancelled, the
    /// sink is written to again.
    fn poll_close(&mut self, task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        self.poll_flush(task)
    }

    /// For a sink that commits: where all that it has written so far ends.
    fn fence(&mut self) -> Result<Option<Fence>, StageError> {
        Ok(None)
    }

    /// After a crash, before any write: `position` is the fence of the last checkpoint.
    fn resume(&mut self, _position: &[u8], _how: Resumption) -> Result<(), StageError> {
        Ok(())
    }

    /// For a sink that publishes: all records before this watermark are written, and no rollback brings more.
    fn advance(&mut self, _watermark: i64) {}

    /// Its connection and last error, in a few words.
    fn status(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Resumption {
    /// What was written beyond the fence will be written again, in the same order, and must not come out twice.
    pub replays: bool,
    /// The fence was set on another node. A sink that cannot see what was written there must fail.
    pub is_elsewhere: bool,
    /// How many of the records to come the checkpoint holds. Only these are sure to be the same as before.
    pub held_records: u64,
}

pub struct Fence {
    pub position: Vec<u8>,
    /// Makes the output up to the position outlive a power cut. It runs on a thread that may wait.
    pub settle: Box<dyn FnOnce() -> Result<(), StageError> + Send>,
}

type Open = dyn Fn(&Opening<'_>) -> Result<Box<dyn Sink>, StageError> + Send + Sync;
type Adapt = dyn Fn(&mut dyn Sink) -> Result<(), StageError> + Send + Sync;

pub struct SinkDefinition {
    /// Its instances have a [`Sink::fence`].
    pub commits: bool,
    /// As [`Sink::is_remote`].
    pub is_remote: bool,
    /// Why it can have only one instance, if so.
    pub single: Option<&'static str>,
    /// Why it cannot move, if so.
    pub tied: Option<&'static str>,
    /// What it holds that must stay open or cannot be opened twice, in words.
    pub endpoint: Option<String>,
    /// What its file begins with. No changed plan may write to that file under another.
    pub header: Vec<u8>,
    pub open: Box<Open>,
    /// Makes a flushed sink with the same `endpoint` one of this definition, and keeps its connections. After an
    /// error the sink is as it was.
    pub adapt: Option<Box<Adapt>>,
}
