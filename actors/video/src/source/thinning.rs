//! Which of a live camera's frames to keep, when not all can be handled.
//!
//! Dropping what overflows a queue would keep runs of frames and leave long gaps, since credit comes back in bursts.
//! So it learns what share is taken, and keeps that share, evenly spread.

/// The share is reviewed once at least so many frames have come, and so many were kept.
const ROUND_FRAMES: u32 = 16;
const ROUND_KEPT: u32 = 4;
const LEAST_SHARE: f64 = 0.01;

pub(super) struct Thinning {
    share: f64,
    /// A frame is kept when this reaches 1.
    owed: f64,
    round: Round,
    /// Those in a row in which no frame had to wait. The share rises ever faster with them.
    calm_rounds: u32,
}

#[derive(Default)]
struct Round {
    frames: u32,
    kept: u32,
    overflows: u32,
    /// Those kept that found others waiting.
    delayed: u32,
}

impl Default for Thinning {
    fn default() -> Self {
        Self { share: 1.0, owed: 0.0, round: Round::default(), calm_rounds: 0 }
    }
}

impl Thinning {
    /// For each frame, with how many wait. If it is kept although they are `room`, the oldest is to make way.
    pub(super) fn keeps(&mut self, waiting: usize, room: usize) -> bool {
        (self.owed, self.round.frames) = (self.owed + self.share, self.round.frames + 1);
        if self.owed < 1.0 {
            return false;
        }
        (self.owed, self.round.kept) = (self.owed - 1.0, self.round.kept + 1);
        self.round.overflows += u32::from(waiting >= room);
        self.round.delayed += u32::from(waiting > 0);
        if self.round.frames >= ROUND_FRAMES && self.round.kept >= ROUND_KEPT {
            let Round { kept, overflows, delayed, .. } = std::mem::take(&mut self.round);
            self.calm_rounds = if delayed == 0 { (self.calm_rounds + 1).min(5) } else { 0 };
            let change = match overflows {
                0 if delayed == 0 => 1.0 + 0.15 * f64::from(self.calm_rounds),
                0 if delayed < kept => 1.02,
                // Frames that always wait are only late.
                0 => 0.97,
                // A standstill says nothing of the pace.
                _ if overflows == kept => 1.0,
                _ => (0.95 * f64::from(kept - overflows) / f64::from(kept)).max(0.3),
            };
            self.share = (self.share * change).clamp(LEAST_SHARE, 1.0);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// The frames that are taken, if `takes` says how many can be after each.
    fn taken(takes: impl Fn(usize) -> usize) -> Vec<usize> {
        let (mut thinning, mut waiting, mut taken) = (Thinning::default(), VecDeque::new(), Vec::new());
        for frame in 0..2000 {
            if thinning.keeps(waiting.len(), 4) {
                waiting.push_back(frame);
                waiting.drain(..waiting.len().saturating_sub(4));
            }
            taken.extend(waiting.drain(..takes(frame).min(waiting.len())));
        }
        taken.into_iter().filter(|frame| *frame >= 1000).collect()
    }

    #[test]
    fn frames_are_spread_evenly_whether_they_are_taken_steadily_or_in_bursts() {
        for burst in [1, 3] {
            let taken = taken(|frame| if frame % (5 * burst) == 0 { burst } else { 0 });
            let uneven = taken.windows(2).filter(|pair| !(3..=8).contains(&(pair[1] - pair[0]))).count();
            assert!(
                taken.len() > 170 && uneven < taken.len() / 8,
                "{burst}: {} taken, {uneven} uneven",
                taken.len()
            );
        }
    }

    #[test]
    fn all_are_kept_again_after_a_slow_time_or_a_standstill() {
        assert_eq!(taken(|frame| if frame > 600 { 2 } else { usize::from(frame % 10 == 0) }).len(), 1000);
        assert_eq!(taken(|frame| if (100..880).contains(&frame) { 0 } else { 2 }).len(), 1000);
    }
}
