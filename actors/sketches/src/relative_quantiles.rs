//! DDSketch, by Masson, Rim and Lee: quantiles to within a share of their value.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Above the size of any bucket's exponent, so that adding it leaves the sign free for the value's.
const OFFSET: i32 = 1 << 30;

/// No buckets are collapsed, so the bound holds for every quantile. The range of a float limits their number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RelativeQuantiles {
    /// In the order of their values. Zero has bucket 0.
    buckets: BTreeMap<i32, u64>,
    count: u64,
    error: f64,
    /// The logarithm of the ratio between a bucket's ends.
    step: f64,
    least: f64,
    greatest: f64,
}

impl RelativeQuantiles {
    /// `error` is from 0.00001 to below 1.
    pub fn new(error: f64) -> Self {
        let step = ((1.0 + error) / (1.0 - error)).ln();
        Self { buckets: BTreeMap::new(), count: 0, error, step, least: f64::MAX, greatest: f64::MIN }
    }

    /// `value` is finite.
    pub fn add(&mut self, value: f64) {
        let value = value + 0.0;
        let bucket = match value == 0.0 {
            true => 0,
            false => ((value.abs().ln() / self.step).ceil() as i32 + OFFSET) * value.signum() as i32,
        };
        *self.buckets.entry(bucket).or_default() += 1;
        self.count += 1;
        (self.least, self.greatest) = (self.least.min(value), self.greatest.max(value));
    }

    /// `other` was made with the same `error`.
    pub fn merge(&mut self, other: &Self) {
        other.buckets.iter().for_each(|(bucket, count)| *self.buckets.entry(*bucket).or_default() += count);
        self.count += other.count;
        (self.least, self.greatest) = (self.least.min(other.least), self.greatest.max(other.greatest));
    }

    /// An estimate of the value at the share `q` of the way from the least to the greatest, or else just before it.
    pub fn quantile(&self, q: f64) -> Option<f64> {
        let (rank, mut passed) = ((q * self.count.checked_sub(1)? as f64) as u64, 0);
        let (bucket, _) = self.buckets.iter().find(|(_, count)| {
            passed += **count;
            passed > rank
        })?;
        let size = (f64::from(bucket.abs() - OFFSET) * self.step + (1.0 - self.error).ln()).exp();
        Some((f64::from(bucket.signum()) * size).clamp(self.least, self.greatest))
    }

    /// How far [`Self::quantile`] is from that value at most.
    pub fn error(&self, q: f64) -> Option<f64> {
        Some((self.quantile(q)?.abs() * (self.error / (1.0 - self.error))).min(f64::MAX))
    }

    pub fn size_bytes(&self) -> usize {
        self.buckets.len() * size_of::<(i32, u64)>()
    }
}
