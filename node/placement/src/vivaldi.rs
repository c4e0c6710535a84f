//! How a node's coordinate follows its samples: Vivaldi, with Serf's adjustment and gravity.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::coordinate::{Coordinate, MAX_ERROR, MIN_HEIGHT_S, Point};

const GAIN: f64 = 0.25;
const RESIDUALS: usize = 20;
const GRAVITY_S: f64 = 150.0;
/// Stands in for zero as a divisor.
const TINY: f64 = 1e-6;

#[derive(Default)]
pub(crate) struct Vivaldi {
    pub(crate) coordinate: Coordinate,
    pub(crate) resets: u64,
    residuals_s: [f64; RESIDUALS],
    next_residual: usize,
}

impl Vivaldi {
    /// The caller has checked both `peer` and the sample.
    pub(crate) fn observe(&mut self, peer: &Coordinate, round_trip_s: f64, rng: &mut Xoshiro256PlusPlus) {
        let round_trip_s = round_trip_s.max(TINY);
        let own = &mut self.coordinate;
        let miss_s = round_trip_s - own.estimate_s(peer);
        let rate = GAIN * own.error / (own.error + peer.error).max(TINY);
        own.error = (own.error + rate * (miss_s.abs() / round_trip_s - own.error)).min(MAX_ERROR);
        push(own, peer, rate * miss_s, rng);

        self.residuals_s[self.next_residual] = round_trip_s - own.unadjusted_s(peer);
        self.next_residual = (self.next_residual + 1) % RESIDUALS;
        own.adjustment_s = self.residuals_s.iter().sum::<f64>() / (2 * RESIDUALS) as f64;

        let origin = Coordinate::default();
        push(own, &origin, -(own.estimate_s(&origin) / GRAVITY_S).powi(2), rng);
        if !own.is_valid() {
            *self = Self { resets: self.resets + 1, ..Self::default() };
        }
    }
}

fn push(own: &mut Coordinate, from: &Coordinate, force_s: f64, rng: &mut Xoshiro256PlusPlus) {
    let mut away = own.point.minus(&from.point);
    let distance_s = away.length();
    if distance_s > TINY {
        // Capped, since between close points the share would throw the height far past the sample.
        let share = ((own.height_s + from.height_s) / distance_s).min(1.0);
        own.height_s = (own.height_s + share * force_s).max(MIN_HEIGHT_S);
    } else {
        away = Point(std::array::from_fn(|_| rng.random::<f64>() - 0.5));
    }
    own.point = own.point.shifted(&away, force_s / away.length().max(TINY));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_first_sample_follows_the_definition() {
        let mut vivaldi = Vivaldi::default();
        vivaldi.observe(&Coordinate::default(), 0.1, &mut Xoshiro256PlusPlus::seed_from_u64(1));
        // Equal errors make the rate 0.125.
        let own = vivaldi.coordinate;
        assert!((own.point.length() - 0.0125).abs() < 1e-5);
        assert!((own.error - (1.5 - 0.125 * 0.5)).abs() < 1e-4);
        assert!((own.adjustment_s - 0.0875 / 40.0).abs() < 1e-5);
    }

    #[test]
    fn a_coordinate_that_stops_being_finite_is_reset() {
        let mut vivaldi = Vivaldi::default();
        vivaldi.coordinate.point.0[3] = f64::NAN;
        vivaldi.observe(&Coordinate::default(), 0.1, &mut Xoshiro256PlusPlus::seed_from_u64(1));
        assert_eq!((vivaldi.coordinate, vivaldi.resets), (Coordinate::default(), 1));
    }

    proptest! {
        #[test]
        fn accepted_samples_never_cause_a_reset(seed: u64, samples in prop::collection::vec(0.0..=10.0, 0..200)) {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
            let mut pair = [Vivaldi::default(), Vivaldi::default()];
            for (index, sample) in samples.into_iter().enumerate() {
                let peer = pair[1 - index % 2].coordinate;
                pair[index % 2].observe(&peer, sample, &mut rng);
            }
            prop_assert_eq!(pair[0].resets + pair[1].resets, 0);
        }
    }
}
