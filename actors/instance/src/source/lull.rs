//! Letting the time of a quiet source run on, as far as the windows reach that its last records are in.

use garua_plan::RUN_ON_STEP;
use garua_record::time::{DAY, MINUTE};
use garua_stage::EventTime;

use crate::frontier::NO_WATERMARK;

/// Beyond `lateness` and `idle_after`, by how much a record may trail the clock and still be of the present.
const TOLERANCE: i64 = MINUTE;
/// How long a gateway may have been switched off.
const LONGEST_ABSENCE: i64 = 7 * DAY;

#[derive(Default)]
pub(super) struct Lull {
    /// Whether its latest record was of the present; `None` before its first. The pauses of a replay say nothing of event time.
    is_live: Option<bool>,
    /// The watermark and the listening clock when it fell idle.
    began: Option<(i64, i64)>,
}

impl Lull {
    pub(super) fn hear(&mut self, watermark: i64, time: &EventTime, wall: i64) {
        *self = Self { is_live: Some(watermark >= present(time, wall) - TOLERANCE), began: None };
    }

    /// For a source that is idle. Gives the pause until its next step, if it has one.
    pub(super) fn run_on(
        &mut self,
        watermark: &mut i64,
        time: &EventTime,
        span: i64,
        (listened, wall): (i64, i64),
    ) -> Option<i64> {
        let (from, since) = *self.began.get_or_insert((*watermark, listened));
        if from == NO_WATERMARK || !self.is_live.unwrap_or(from >= wall - LONGEST_ABSENCE) {
            return None;
        }
        let (end, step) = (from.saturating_add(time.lateness).saturating_add(span), span.min(RUN_ON_STEP));
        let (quiet, since_step) = (listened - since, (listened - since) % step);
        // By its own clock too, since the wall clock may never have been set.
        let due = (from + quiet).max(present(time, wall)) - since_step;
        if due >= end || due >= watermark.saturating_add(step / 2) {
            *watermark = due.min(end).max(*watermark);
        }
        (*watermark < end).then_some(step - since_step)
    }
}

/// What arrives from now on is taken to be no older.
fn present(time: &EventTime, wall: i64) -> i64 {
    wall - time.lateness - time.idle_after.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use garua_record::time::{HOUR, SECOND};

    use super::*;

    const NOON: i64 = 20_000 * DAY + 12 * HOUR;

    /// The watermarks, in minutes from noon, of a source that was last at noon and falls idle at `wall`.
    fn steps(heard_at: Option<i64>, wall: i64) -> Vec<i64> {
        let time = EventTime { field: String::new(), lateness: 0, idle_after: Some(5 * MINUTE), max_skew: 0 };
        let (mut lull, mut watermark, mut seen) = (Lull::default(), NOON, Vec::new());
        heard_at.into_iter().for_each(|at| lull.hear(watermark, &time, at));
        for listened in (0..HOUR).step_by(SECOND as usize) {
            lull.run_on(&mut watermark, &time, 3 * MINUTE, (listened, wall + listened));
            seen.push(watermark - NOON);
        }
        seen.dedup();
        seen.into_iter().map(|micros| micros / MINUTE).collect()
    }

    #[test]
    fn time_runs_on_in_few_steps_as_far_as_the_windows_reach_unless_the_records_were_old() {
        assert_eq!(steps(Some(NOON), NOON + 5 * MINUTE), [0, 1, 2, 3]);
        assert_eq!(steps(Some(0), 5 * MINUTE), [0, 1, 2, 3], "in 1970");
        assert_eq!(steps(None, NOON + 14 * HOUR), [3], "after a night without power");
        assert_eq!(steps(Some(NOON + HOUR), NOON + 2 * HOUR), [0]);
        assert_eq!(steps(None, NOON + 30 * DAY), [0]);
    }
}
