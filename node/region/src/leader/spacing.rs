//! How far apart the checkpoints are that save all of a large state.

use garua_record::time::SECOND;

/// They take up only one part in so many of the time.
const PARTS: i64 = 10;
const LONGEST_INTERVAL: i64 = 60 * SECOND;

/// How long the last two took. The quicker counts: one that waited for a lost node says nothing of their cost,
/// and would hold output up for ten times the fault.
#[derive(Default)]
pub(super) struct Spacing {
    latest: Option<i64>,
    before: i64,
}

impl Spacing {
    pub(super) fn begin_checkpoint(&mut self) {
        self.before = self.latest.take().unwrap_or(self.before);
    }

    /// From the latest one's beginning to the next. `elapsed` is the time since then, and counts at the first call.
    pub(super) fn interval(&mut self, elapsed: i64) -> i64 {
        let took = self.before.min(*self.latest.get_or_insert(elapsed));
        took.saturating_mul(PARTS).min(LONGEST_INTERVAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dear_checkpoints_are_spaced_and_one_that_a_fault_held_up_delays_no_other() {
        let mut spacing = Spacing::default();
        let intervals = [1, 1, 20, 1, 3, 3, 9, 9].map(|took_s| {
            spacing.begin_checkpoint();
            let interval = spacing.interval(took_s * SECOND);
            assert_eq!(spacing.interval(100 * SECOND), interval);
            interval / SECOND
        });
        assert_eq!(intervals, [0, 10, 10, 10, 10, 30, 30, 60]);
    }
}
