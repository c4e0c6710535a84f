//! Writing at once, and yet at most once.
//!
//! Each checkpoint lets a sink write so many further records of each input. After a crash it passes over that
//! many, written or not. That takes inputs which come again in the same order.

use serde::{Deserialize, Serialize};

const LEAST_RECORDS: u64 = 16;

/// All count the records of one input, from its first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Lease {
    seen: u64,
    seen_at_checkpoint: u64,
    /// What the latest checkpoint allows, and what the latest committed one does.
    taken: u64,
    committed: u64,
    /// These may have been written before a crash.
    passed_over: u64,
}

impl Lease {
    /// Gives how many of the next `records` to pass over, and whether the rest may be written at once.
    pub(crate) fn admit(&mut self, records: usize) -> (usize, bool) {
        let passed = self.passed_over.saturating_sub(self.seen).min(records as u64);
        self.seen += records as u64;
        (passed as usize, self.seen <= self.taken.min(self.committed))
    }

    /// Gives what the checkpoint is to hold. A sink that `is_winding_down` asks for nothing ahead.
    pub(crate) fn renew(&mut self, is_winding_down: bool) -> Self {
        let before = std::mem::replace(&mut self.seen_at_checkpoint, self.seen);
        let ahead =
            (2 * (self.seen - before)).max(self.taken.saturating_sub(before) * 3 / 4).max(LEAST_RECORDS);
        self.taken = self.passed_over.max(self.seen + if is_winding_down { 0 } else { ahead });
        Self { committed: self.taken, passed_over: self.taken, ..self.clone() }
    }

    /// How many records it has yet to pass over.
    pub(crate) fn doubtful(&self) -> u64 {
        self.passed_over.saturating_sub(self.seen)
    }

    pub(crate) fn commit(&mut self) {
        self.committed = self.taken;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_may_have_been_written_is_passed_over_after_a_crash() {
        let mut lease = Lease::default();
        assert_eq!(lease.admit(100), (0, false));
        let mut restored = lease.renew(false);
        assert_eq!(lease.admit(1), (0, false));
        lease.commit();
        assert_eq!([lease.admit(199), lease.admit(1)], [(0, true), (0, false)]);
        assert_eq!([restored.admit(150).0, restored.admit(150).0], [150, 50]);
        assert_eq!(lease.renew(true).admit(1).0, 0);
    }
}
