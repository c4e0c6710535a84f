//! HyperLogLog, with Ertl's estimator, which needs no tables of bias and only a histogram of the registers.

use std::f64::consts::LN_2;

use serde::{Deserialize, Serialize};

/// The standard error is this, divided by the root of the number of registers.
const ERROR_FACTOR: f64 = 1.04;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HyperLogLog {
    /// It has 2 to the power of this many registers.
    precision: u32,
    form: Form,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Form {
    /// The hashes themselves, in order, for as long as they take no more room than the registers would.
    Sparse(Vec<u64>),
    /// The histogram says how many registers have each value.
    Dense { registers: Vec<u8>, histogram: Vec<u32> },
}

impl HyperLogLog {
    /// Its relative standard error is at most `error`, or 0.1% if that is more.
    pub fn new(error: f64) -> Self {
        let precision = (ERROR_FACTOR / error).powi(2).log2().ceil() as u32;
        Self { precision: precision.clamp(6, 20), form: Form::Sparse(Vec::new()) }
    }

    pub fn add(&mut self, value: &[u8]) {
        self.add_hash(crate::hash(value, 0));
    }

    fn add_hash(&mut self, hash: u64) {
        match &mut self.form {
            Form::Sparse(hashes) => {
                if let Err(at) = hashes.binary_search(&hash) {
                    hashes.insert(at, hash);
                }
                if size_of_val(&hashes[..]) > 1 << self.precision {
                    self.make_dense();
                }
            }
            Form::Dense { registers, histogram } => {
                let rank = (hash << self.precision).leading_zeros().min(64 - self.precision) + 1;
                raise(&mut registers[(hash >> (64 - self.precision)) as usize], rank as u8, histogram);
            }
        }
    }

    fn make_dense(&mut self) {
        let Form::Sparse(hashes) = &mut self.form else { return };
        let hashes = std::mem::take(hashes);
        let mut histogram = vec![0; 66 - self.precision as usize];
        histogram[0] = 1 << self.precision;
        self.form = Form::Dense { registers: vec![0; 1 << self.precision], histogram };
        hashes.into_iter().for_each(|hash| self.add_hash(hash));
    }

    /// `other` was made with the same `error`.
    pub fn merge(&mut self, other: &Self) {
        match &other.form {
            Form::Sparse(hashes) => hashes.iter().for_each(|hash| self.add_hash(*hash)),
            Form::Dense { registers: others, .. } => {
                self.make_dense();
                if let Form::Dense { registers, histogram } = &mut self.form {
                    registers.iter_mut().zip(others).for_each(|(own, other)| raise(own, *other, histogram));
                }
            }
        }
    }

    /// Its cost does not depend on the number of registers.
    pub fn estimate(&self) -> f64 {
        let histogram = match &self.form {
            Form::Sparse(hashes) => return hashes.len() as f64,
            Form::Dense { histogram, .. } => histogram,
        };
        let registers = f64::from(1 << self.precision);
        // Ertl also corrects for saturated registers, which would take about 2^64 values.
        let sum = histogram[1..].iter().rev().fold(0.0, |sum, count| (sum + f64::from(*count)) / 2.0);
        registers * registers / (2.0 * LN_2) / (sum + registers * sigma(f64::from(histogram[0]) / registers))
    }

    /// The standard error of the estimate: 0 while it still counts one by one.
    pub fn standard_error(&self) -> f64 {
        match self.form {
            Form::Sparse(_) => 0.0,
            Form::Dense { .. } => self.estimate() * ERROR_FACTOR / f64::from(1 << self.precision).sqrt(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match &self.form {
            Form::Sparse(hashes) => size_of_val(&hashes[..]),
            Form::Dense { registers, .. } => registers.len(),
        }
    }
}

#[inline]
fn raise(register: &mut u8, rank: u8, histogram: &mut [u32]) {
    if rank > *register {
        histogram[usize::from(*register)] -= 1;
        histogram[usize::from(rank)] += 1;
        *register = rank;
    }
}

/// The correction for the share of registers that are empty, which is below 1.
fn sigma(mut empty: f64) -> f64 {
    let (mut sum, mut weight) = (empty, 1.0);
    loop {
        empty *= empty;
        let next = sum + empty * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, 2.0 * weight);
    }
}
