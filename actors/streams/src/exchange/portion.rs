//! How much an outbox puts into one parcel.
//!
//! An inbox gives up on an answer that takes minutes, and asks again. On a slow link, parcels of a fixed size would
//! so be sent for ever and never be taken. Their size therefore follows the time that the last full one took.

use std::time::Duration;

use garua_record::limits::BATCH_RECORDS;

/// An inbox holds one parcel for each site.
const MOST_BYTES: usize = 512 << 10;
const FIRST_BYTES: usize = 64 << 10;
const LEAST_BYTES: usize = 8 << 10;
/// From a full parcel to the next ask.
const AIM: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
pub(super) struct Portion {
    bytes: usize,
    /// Of the latest records.
    record_bytes: usize,
}

impl Default for Portion {
    fn default() -> Self {
        Self { bytes: FIRST_BYTES, record_bytes: LEAST_BYTES }
    }
}

impl Portion {
    /// How many more records go into a parcel that has `bytes`. An empty one takes at least one.
    pub(super) fn room(&self, bytes: usize) -> usize {
        self.bytes.saturating_sub(bytes).div_ceil(self.record_bytes).min(BATCH_RECORDS)
    }

    pub(super) fn see(&mut self, records: usize, bytes: usize) {
        self.record_bytes = (bytes / records.max(1)).max(1);
    }

    pub(super) fn took(&mut self, time: Duration) {
        let factor = AIM.div_duration_f64(time).min(2.0);
        self.bytes = ((self.bytes as f64 * factor) as usize).clamp(LEAST_BYTES, MOST_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parcels_grow_on_a_fast_link_and_take_seconds_on_the_slowest() {
        let mut portion = Portion::default();
        portion.see(10, 10_000);
        (0..3).for_each(|_| portion.took(Duration::ZERO));
        assert_eq!((portion.room(0), portion.room(MOST_BYTES)), (525, 0));
        // At 32 kbit/s.
        portion.took(Duration::from_secs_f64(MOST_BYTES as f64 / 4000.0));
        assert_eq!(portion.room(0), 16);
        portion.see(1, 10 * MOST_BYTES);
        assert_eq!(portion.room(0), 1);
    }
}
