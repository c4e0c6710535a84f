//! What an instance shows of itself.

use garua_stage::DeviceStatus;
use serde::{Deserialize, Serialize};

use crate::{Latencies, OVER_MEMORY};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InstanceStatus {
    pub phase: Phase,
    pub counts: Counts,
    /// How many keys have state.
    pub keys: u64,
    /// Roughly what they take in a checkpoint.
    pub state_bytes: u64,
    /// In microseconds; absent until there is one.
    pub watermark: Option<i64>,
    /// The input or partition that holds the watermark back.
    pub watermark_held_by: Option<String>,
    /// All its inputs or partitions are quiet.
    pub idle: bool,
    /// The instance whose credit it waits for.
    pub blocked_by: Option<String>,
    /// It has all that it may hold until a checkpoint commits.
    pub awaits_commit: bool,
    /// The receiver for which it keeps records on disk and goes on.
    pub spooling_for: Option<String>,
    /// The records in its journals that their receivers have yet to take.
    pub journalled: u64,
    /// Its connection or child process, and its last error.
    pub connection: Option<String>,
    /// For an operator that can use a GPU.
    pub device: Option<DeviceStatus>,
    /// For a source with a known end: how much is done, and how much there is in all.
    pub progress: Option<(u64, u64)>,
    /// By the wall clock, in microseconds.
    pub last_record_at: Option<i64>,
    /// For a sink: from when each record was due at its source until it was written.
    pub latencies: Latencies,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Open, and waiting for the rest of its plan to be.
    #[default]
    Starting,
    Running,
    /// Stopped between two batches, to be moved.
    Moving,
    /// All its input is handled, and all its output taken.
    Finished,
    Failed(String),
}

/// Records since the plan started. The counts move with the instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// For a source, all that it read.
    pub records_in: u64,
    /// For a sink, all that it wrote.
    pub records_out: u64,
    pub rejected: u64,
    /// Those of the rejected that were late.
    pub late: u64,
    /// Shed, as the plan's or the sink's `when_full` asks; or passed over by a source.
    pub dropped: u64,
    /// On their way between regions when the disks that had them were lost.
    pub lost: u64,
}

impl InstanceStatus {
    /// Its `connection`, if that says that it has tried its peer in vain, or waits for room.
    pub fn hindrance(&self) -> Option<&str> {
        let connection = self.connection.as_deref().filter(|_| self.phase == Phase::Running)?;
        let is_apart = ["not connected to ", "connecting to "].iter().any(|it| connection.starts_with(it));
        let is_in_vain =
            is_apart && connection.contains("; last error: ") || connection.starts_with("no frames from ");
        let lacks_room = connection.contains("waits: ") || connection.starts_with(OVER_MEMORY);
        (is_in_vain || lacks_room).then_some(connection)
    }
}
