//! Each sketch keeps its promise, whole and merged. All values are fixed, so no test can fail by chance.

use std::collections::BTreeMap;

use garua_sketches::*;

fn uniform(number: u64) -> f64 {
    hash(&number.to_le_bytes(), 99) as f64 / u64::MAX as f64
}

/// A few values are very frequent, and most are rare.
fn skewed(count: u64) -> (Vec<String>, BTreeMap<String, u64>) {
    let values = Vec::from_iter((0..count).map(|n| (5000_f64.powf(uniform(n)) as u64).to_string()));
    let mut counts = BTreeMap::new();
    values.iter().for_each(|value| *counts.entry(value.clone()).or_default() += 1);
    (values, counts)
}

#[test]
fn hashes_never_change() {
    assert_eq!(hash(b"", 0), 0x2D06_8005_38D3_94C2);
}

#[test]
fn hyper_log_log_is_unbiased_and_as_close_as_it_says() {
    for size in [150_u64, 1000, 2600, 8000] {
        let errors = Vec::from_iter((0..60).map(|trial| {
            let mut sketch = HyperLogLog::new(0.033);
            (0..size).for_each(|n| sketch.add(&(trial << 32 | n).to_le_bytes()));
            assert_eq!(sketch.size_bytes(), 1024);
            assert!((sketch.standard_error() / sketch.estimate() - 0.0325).abs() < 1e-9);
            sketch.estimate() / size as f64 - 1.0
        }));
        let bias = errors.iter().sum::<f64>() / 60.0;
        let spread = (errors.iter().map(|error| error * error).sum::<f64>() / 60.0).sqrt();
        assert!(bias.abs() < 0.012 && spread < 0.04, "{size}: {bias} {spread}");
    }
}

#[test]
fn hyper_log_log_is_exact_while_small_and_merges_in_either_form() {
    let of = |numbers: std::ops::Range<u64>| {
        let mut sketch = HyperLogLog::new(0.033);
        numbers.for_each(|n| sketch.add(&n.to_le_bytes()));
        sketch
    };
    assert_eq!((of(0..128).estimate(), of(0..128).standard_error(), of(0..3).size_bytes()), (128.0, 0.0, 24));
    for (cut, end) in [(20, 50), (100, 200), (20, 3000), (2990, 3000), (1500, 3000)] {
        let mut merged = of(0..cut);
        merged.merge(&of(cut - 10..end));
        assert_eq!(merged, of(0..end));
    }
}

#[test]
fn distinct_counts_each_value_once() {
    let (values, counts) = skewed(5000);
    let mut halves = [Distinct::default(), Distinct::default()];
    values.iter().enumerate().for_each(|(at, value)| halves[at % 2].add(value.as_bytes()));
    let [mut merged, other] = halves;
    merged.merge(&other);
    assert_eq!(merged.count(), counts.len() as u64);
}

#[test]
fn count_min_is_never_low_and_rarely_beyond_its_bound() {
    let (values, counts) = skewed(20_000);
    let mut halves = [0, 1].map(|_| CountMin::new(0.005, 0.99, 1));
    for (at, value) in values.iter().enumerate() {
        assert_eq!(halves[at % 2].add(value.as_bytes()), halves[at % 2].estimate(value.as_bytes()));
    }
    let [mut merged, other] = halves;
    merged.merge(&other);
    assert_eq!(merged.error(), 99);
    let excesses = counts.iter().map(|(value, count)| merged.estimate(value.as_bytes()) - count);
    assert!(excesses.filter(|excess| *excess > merged.error()).count() <= counts.len() / 100);
}

#[test]
fn heavy_hitters_bracket_every_count() {
    let (values, counts) = skewed(20_000);
    let mut parts = [0, 1, 2].map(|_| HeavyHitters::new(0.01));
    values.iter().enumerate().for_each(|(at, value)| parts[at % 3].add(value));
    let [mut merged, second, third] = parts;
    [second, third].iter().for_each(|other| merged.merge(other));
    let found = BTreeMap::from_iter(merged.top(usize::MAX));
    assert!(found.len() <= 100 && (1..=200).contains(&merged.error()));
    for (value, count) in &counts {
        let least = found.get(&**value).copied().unwrap_or(0);
        assert!((least..=least + merged.error()).contains(count), "{value}");
    }
    assert_eq!(Vec::from_iter(merged.top(3).into_iter().map(|(value, _)| value)), ["1", "2", "3"]);
}

#[test]
fn quantiles_are_exact_or_within_their_share() {
    let value = |n| {
        if n % 50 == 0 { 0.0 } else { (40.0 * uniform(n) - 20.0).exp() * [1.0, 1.0, -1.0][n as usize % 3] }
    };
    let mut values = Vec::from_iter((0..10_001).map(value));
    let mut halves = [0, 1].map(|_| (Quantiles::default(), RelativeQuantiles::new(0.01)));
    for (at, value) in values.iter().enumerate() {
        halves[at % 2].0.add(*value);
        halves[at % 2].1.add(*value);
    }
    let [(mut exact, mut near), (other_exact, other_near)] = halves;
    exact.merge(&other_exact);
    near.merge(&other_near);
    values.sort_by(f64::total_cmp);
    for sixteenths in 0..=16 {
        let (q, expected) = (sixteenths as f64 / 16.0, values[sixteenths * 625]);
        assert_eq!(exact.quantile(q), Some(expected));
        let distance = (near.quantile(q).unwrap() - expected).abs();
        assert!(distance <= 0.01 * expected.abs() && distance <= near.error(q).unwrap(), "{q}");
    }
}

#[test]
fn quantiles_of_the_extremes_are_finite() {
    let (mut exact, mut near) = (Quantiles::default(), RelativeQuantiles::new(0.001));
    assert_eq!((exact.quantile(0.5), near.quantile(0.5)), (None, None));
    for value in [f64::MAX, f64::MIN] {
        exact.add(value);
        near.add(value);
    }
    assert_eq!(exact.quantile(0.5), Some(0.0));
    assert!([0.0, 1.0].iter().all(|q| near.quantile(*q).unwrap().is_finite()));
}

#[test]
fn a_bloom_filter_has_all_its_values_and_the_wanted_share_of_others() {
    for wanted in [0.1, 0.01] {
        let mut filter = Bloom::new(2000, wanted, 3);
        (0..2000_u64).for_each(|n| filter.add(&n.to_le_bytes()));
        let has = |n: &u64| filter.may_contain(&n.to_le_bytes());
        assert!((0..2000).all(|n| has(&n)));
        let found = (2000..42_000).filter(has).count() as f64 / 40_000.0;
        assert!((found / wanted - 1.0).abs() < 0.2, "{found}");
    }
}
