//! Positions in a space where distance is round-trip time, in seconds.

use serde::{Deserialize, Serialize};

pub(crate) const DIMENSIONS: usize = 8;
pub(crate) const MIN_HEIGHT_S: f64 = 10e-6;
pub(crate) const MAX_ERROR: f64 = 1.5;
/// No accepted sample leads this far, and the square of a huge but finite number is not finite.
const MAX_MAGNITUDE_S: f64 = 1000.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Point(pub(crate) [f64; DIMENSIONS]);

impl Point {
    pub(crate) fn distance(&self, other: &Self) -> f64 {
        self.0.iter().zip(&other.0).map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt()
    }

    /// `self + factor * direction`.
    pub(crate) fn shifted(&self, direction: &Self, factor: f64) -> Self {
        Self(std::array::from_fn(|axis| self.0[axis] + factor * direction.0[axis]))
    }

    pub(crate) fn minus(&self, other: &Self) -> Self {
        self.shifted(other, -1.0)
    }

    pub(crate) fn length(&self) -> f64 {
        self.distance(&Self::default())
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.0.iter().all(|value| value.abs() <= MAX_MAGNITUDE_S)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coordinate {
    pub(crate) point: Point,
    pub(crate) height_s: f64,
    pub(crate) adjustment_s: f64,
    /// The relative error that the node sees in its own estimates.
    pub(crate) error: f64,
}

impl Default for Coordinate {
    fn default() -> Self {
        Self { point: Point::default(), height_s: MIN_HEIGHT_S, adjustment_s: 0.0, error: MAX_ERROR }
    }
}

impl Coordinate {
    /// The estimated round trip to another node.
    pub fn estimate_s(&self, other: &Self) -> f64 {
        let plain = self.unadjusted_s(other);
        let adjusted = plain + self.adjustment_s + other.adjustment_s;
        if adjusted > 0.0 { adjusted } else { plain }
    }

    /// Its point, its height and its relative error.
    pub fn parts(&self) -> (&[f64], f64, f64) {
        (&self.point.0, self.height_s, self.error)
    }

    pub(crate) fn unadjusted_s(&self, other: &Self) -> f64 {
        self.point.distance(&other.point) + self.height_s + other.height_s
    }

    /// How far the node is from a virtual position, which has no height.
    pub(crate) fn reach_s(&self, point: &Point) -> f64 {
        self.point.distance(point) + self.height_s + self.adjustment_s
    }

    pub fn is_valid(&self) -> bool {
        self.point.is_valid()
            && (MIN_HEIGHT_S..=MAX_MAGNITUDE_S).contains(&self.height_s)
            && self.adjustment_s.abs() <= MAX_MAGNITUDE_S
            && (0.0..=MAX_ERROR).contains(&self.error)
    }
}
