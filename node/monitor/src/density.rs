//! A Gaussian kernel density estimate of the latest healthy samples, in two dimensions.

use std::collections::VecDeque;

const MOST_SAMPLES: usize = 120;
const LEAST_SAMPLES: usize = 12;

pub(crate) type Sample = [f64; 2];

pub(crate) struct Density {
    samples: VecDeque<Sample>,
    /// Steady samples would otherwise make any small change unlikely.
    least_bandwidth: Sample,
}

impl Density {
    pub(crate) fn new(least_bandwidth: Sample) -> Self {
        Self { samples: VecDeque::new(), least_bandwidth }
    }

    pub(crate) fn learn(&mut self, sample: Sample) {
        if self.samples.len() == MOST_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
    }

    pub(crate) fn mean(&self) -> Option<Sample> {
        let count = self.samples.len();
        let mean = |axis: usize| self.samples.iter().map(|sample| sample[axis]).sum::<f64>() / count as f64;
        (count >= LEAST_SAMPLES).then(|| [mean(0), mean(1)])
    }

    /// The density at `sample` over that at a usual one, up to 1. It is 0 until there are enough samples.
    pub(crate) fn likelihood(&self, sample: Sample) -> f64 {
        let Some(mean) = self.mean() else { return 0.0 };
        let count = self.samples.len() as f64;
        // Scott's rule.
        let bandwidth = [0, 1].map(|axis| {
            let squares: f64 = self.samples.iter().map(|it| (it[axis] - mean[axis]).powi(2)).sum();
            ((squares / count).sqrt() * count.powf(-1.0 / 6.0)).max(self.least_bandwidth[axis])
        });
        let density = |at: &Sample| -> f64 {
            let kernel = |other: &Sample| {
                let [x, y] = [0, 1].map(|axis| (at[axis] - other[axis]) / bandwidth[axis]);
                (-0.5 * (x * x + y * y)).exp()
            };
            self.samples.iter().map(kernel).sum()
        };
        let usual = self.samples.iter().step_by(self.samples.len() / 6).map(density).fold(1.0, f64::max);
        (density(&sample) / usual).min(1.0)
    }
}
