//! Holding a sink's watermark back until no rollback can bring a record from before it.

use crate::frontier::NO_WATERMARK;

/// It is not saved: after a recovery the inputs' watermark is simply held anew.
pub(crate) struct HeldWatermark {
    pub(crate) seen: i64,
    /// With the checkpoint that has all records before it.
    held: Option<(u64, i64)>,
    released: i64,
}

impl HeldWatermark {
    pub(crate) fn new() -> Self {
        Self { seen: NO_WATERMARK, held: None, released: NO_WATERMARK }
    }

    pub(crate) fn awaits_checkpoint(&self) -> bool {
        self.held.is_none() && self.seen > self.released
    }

    /// An earlier one stays, or a sink that is always a checkpoint behind would never release any.
    pub(crate) fn checkpoint(&mut self, number: u64) {
        self.held.get_or_insert((number, self.seen));
    }

    /// `written` is the latest committed checkpoint of which the sink has written all records.
    pub(crate) fn release(&mut self, written: u64) -> Option<i64> {
        (_, self.released) = self.held.take_if(|(number, _)| *number <= written)?;
        Some(self.released)
    }
}
