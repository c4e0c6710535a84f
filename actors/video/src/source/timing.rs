//! The times of a live camera's frames. Networks deliver them in bursts, which would look like leaps of speed.

use garua_record::time::{MILLISECOND, SECOND};

/// A frame follows the one before by at least this share of their usual spacing.
const LEAST_SPACING: f64 = 0.85;
const LEARNING_RATE: f64 = 1.0 / 32.0;

pub(super) struct Timing {
    /// When the last frame came, and the time that it was given.
    last: Option<(i64, i64)>,
    spacing: f64,
}

impl Default for Timing {
    fn default() -> Self {
        Self { last: None, spacing: (40 * MILLISECOND) as f64 }
    }
}

impl Timing {
    /// Never before `arrival`, nor over a second after it.
    pub(super) fn of(&mut self, arrival: i64) -> i64 {
        let time = self.last.map_or(arrival, |(came, time)| {
            self.spacing += LEARNING_RATE * ((arrival - came).clamp(0, SECOND) as f64 - self.spacing);
            (time + (LEAST_SPACING * self.spacing) as i64).clamp(arrival, arrival + SECOND)
        });
        self.last = Some((arrival, time));
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_are_spread_out_and_steady_frames_keep_their_times() {
        for (burst, spacing) in [(1, 100), (1, 20), (3, 40), (8, 40)] {
            let (mut timing, spacing) = (Timing::default(), spacing * MILLISECOND);
            let times = Vec::from_iter((0..400).map(|frame| timing.of(frame / burst * burst * spacing)));
            assert!(
                times[200..].windows(2).all(|it| (spacing * 7 / 10..3 * spacing).contains(&(it[1] - it[0])))
            );
            assert!(burst > 1 || times[399] == 399 * spacing);
        }
    }
}
