//! How anomalous two likelihoods are together, by the Mamdani rules of Zhang et al. (2016).

const STEPS: u32 = 500;

fn low(x: f64) -> f64 {
    (1.0 - x / 0.2).clamp(0.0, 1.0)
}

fn medium(x: f64) -> f64 {
    (-0.5 * ((x - 0.5) / 0.12).powi(2)).exp()
}

fn high(x: f64) -> f64 {
    ((x - 0.75) / 0.25).clamp(0.0, 1.0)
}

/// From 0 to 1, as are the likelihoods.
pub(crate) fn score(a: f64, b: f64) -> f64 {
    let (is_high, is_medium, is_low) = (low(a).min(low(b)), medium(a).min(medium(b)), high(a).max(high(b)));
    let (mut area, mut moment) = (0.0, 0.0);
    for step in 0..STEPS {
        let x = (f64::from(step) + 0.5) / f64::from(STEPS);
        let height = high(x).min(is_high).max(medium(x).min(is_medium)).max(low(x).min(is_low));
        (area, moment) = (area + height, moment + height * x);
    }
    if area > 0.0 { moment / area } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_match_the_reference_values() {
        let cases = [(0.0, 0.0), (0.05, 0.05), (0.1, 0.1), (0.5, 0.5), (0.9, 0.9), (1.0, 0.0)];
        for ((a, b), expected) in cases.into_iter().zip([0.916, 0.910, 0.889, 0.500, 0.090, 0.067]) {
            assert!((score(a, b) - expected).abs() < 0.002, "{a}, {b}: {}", score(a, b));
        }
    }
}
