//! Exact quantiles, from all the values.

use serde::{Deserialize, Serialize};

/// Adding a value moves at most this many, and finding one passes over whole runs.
const RUN_VALUES: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quantiles {
    /// All values in order. No run is empty.
    runs: Vec<Vec<f64>>,
    count: usize,
}

impl Quantiles {
    /// `value` is finite.
    pub fn add(&mut self, value: f64) {
        // Adding zero makes -0.0 and 0.0 one value, so that the order of arrival never shows.
        let value = value + 0.0;
        self.count += 1;
        let at = self.runs.partition_point(|run| run[0] <= value).saturating_sub(1);
        let Some(run) = self.runs.get_mut(at) else { return self.runs.push(vec![value]) };
        run.insert(run.partition_point(|other| *other <= value), value);
        if run.len() == RUN_VALUES {
            let upper = run.split_off(RUN_VALUES / 2);
            self.runs.insert(at + 1, upper);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.runs.iter().flatten().for_each(|value| self.add(*value));
    }

    /// The value at the share `q` of the way from the least to the greatest, interpolated between its neighbours.
    pub fn quantile(&self, q: f64) -> Option<f64> {
        let rank = q * self.count.checked_sub(1)? as f64;
        let (lower, upper) = (self.nth(rank.floor() as usize)?, self.nth(rank.ceil() as usize)?);
        // The difference of the two could overflow.
        Some((lower * (1.0 - rank.fract()) + upper * rank.fract()).clamp(lower, upper))
    }

    fn nth(&self, mut rank: usize) -> Option<f64> {
        for run in &self.runs {
            match run.get(rank) {
                Some(value) => return Some(*value),
                None => rank -= run.len(),
            }
        }
        None
    }

    pub fn size_bytes(&self) -> usize {
        self.count * size_of::<f64>()
    }
}
