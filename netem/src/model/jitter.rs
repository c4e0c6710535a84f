//! Gaussian noise that drifts instead of jumping.
//!
//! Independent samples would reorder close packets, and holding each back behind the one before would
//! raise the mean delay with the packet rate. So the noise is a function of time: independent samples
//! lie some standard deviations apart, and between two it is `earlier * cos + later * sin`, which is a
//! unit Gaussian again, and hardly ever falls faster than time passes.

use std::{f64::consts::FRAC_PI_2, time::Duration};

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;

const SAMPLE_SPACING_DEVIATIONS: u32 = 5;

#[derive(Clone, Debug)]
pub(super) struct Jitter {
    earlier_at: Duration,
    earlier: f64,
    later: f64,
}

impl Jitter {
    pub(super) fn new(rng: &mut impl Rng) -> Self {
        Self {
            earlier_at: Duration::ZERO,
            earlier: rng.sample(StandardNormal),
            later: rng.sample(StandardNormal),
        }
    }

    /// Seconds to add to the delay at `now`, for a `deviation` above zero.
    pub(super) fn offset_s(&mut self, now: Duration, deviation: Duration, rng: &mut impl Rng) -> f64 {
        let spacing = deviation * SAMPLE_SPACING_DEVIATIONS;
        let elapsed = now.saturating_sub(self.earlier_at);
        if elapsed >= 2 * spacing {
            *self = Self { earlier_at: now, ..Self::new(rng) };
        } else if elapsed >= spacing {
            let earlier_at = self.earlier_at + spacing;
            *self = Self { earlier_at, earlier: self.later, later: rng.sample(StandardNormal) };
        }
        let (sin, cos) =
            (now.saturating_sub(self.earlier_at).div_duration_f64(spacing) * FRAC_PI_2).sin_cos();
        (self.earlier * cos + self.later * sin) * deviation.as_secs_f64()
    }
}
