//! A source's `rate`.

use garua_record::limits::BATCH_RECORDS;
use garua_record::time::SECOND;
use serde::{Deserialize, Serialize};

/// Each record has its due time on a fixed schedule, so a source that was held up catches up.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pace {
    /// Microseconds from one record to the next.
    pub(super) spacing: f64,
    /// When the schedule began, and how many records were read since.
    start: Option<i64>,
    count: u64,
}

impl Pace {
    pub(super) fn new(rate: f64) -> Self {
        Self { spacing: SECOND as f64 / rate, start: None, count: 0 }
    }

    /// When the next record is due, and how many are due by `now`.
    pub(super) fn due(&mut self, now: i64) -> (i64, usize) {
        let elapsed = now - *self.start.get_or_insert(now);
        let next = self.count as f64 * self.spacing;
        if next - elapsed as f64 > self.spacing + SECOND as f64 {
            // It has moved to a node whose clock is behind.
            self.restart();
            return self.due(now);
        }
        let waiting = ((elapsed as f64 - next) / self.spacing).floor() + 1.0;
        (now - elapsed + next.ceil() as i64, (waiting as usize).min(BATCH_RECORDS))
    }

    pub(super) fn advance(&mut self, records: usize) {
        self.count += records as u64;
    }

    /// Time in which there was nothing to read is not made up for.
    pub(super) fn restart(&mut self) {
        (self.start, self.count) = (None, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_to_its_schedule_and_catches_up() {
        let mut pace = Pace::new(100.0);
        assert_eq!(pace.due(5), (5, 1));
        pace.advance(1);
        assert_eq!(pace.due(6), (10_005, 0));
        assert_eq!(pace.due(5 + SECOND), (10_005, 100));
    }
}
