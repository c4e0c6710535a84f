//! The samplers' statistics. All seeds are fixed, so no test can fail by chance.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use garua_record::{Batch, Column, Value};
use garua_stage::{Host, Opening};

use crate::harness::{Instance, define, instant, schema};

const FIELDS: &str = "trial:int n:int v:int";

/// For each trial, the records numbered from 0 to `length`, with the values that `value` gives.
fn trials(count: i64, length: i64, value: impl Fn(i64) -> i64) -> Batch {
    let column = |of: &dyn Fn(i64) -> i64| Column::Int((0..count * length).map(of).collect());
    let columns =
        vec![column(&|at| at / length), column(&|at| at % length), column(&|at| value(at % length))];
    Batch::new(columns, vec![1; (count * length) as usize])
}

fn run(kind: &str, settings: &str, batch: &Batch) -> Instance {
    let mut instance = Instance::new(kind, settings, FIELDS);
    instance.process(batch);
    instance.finish()
}

fn numbers(instance: &Instance, field: &str) -> Vec<f64> {
    let position = instance.definition.schema.index_of(field).unwrap();
    let number = |batch: &Batch, row| match batch.columns[position].value(row) {
        Value::Int(number) => number as f64,
        Value::Float(number) => number,
        other => panic!("{other:?}"),
    };
    instance.emitted.iter().flat_map(|batch| (0..batch.len()).map(move |row| number(batch, row))).collect()
}

/// The numbers of the records that each trial chose.
fn samples(instance: &Instance) -> Vec<Vec<usize>> {
    let mut samples = BTreeMap::<i64, Vec<usize>>::new();
    for (trial, n) in numbers(instance, "trial").into_iter().zip(numbers(instance, "n")) {
        samples.entry(trial as i64).or_default().push(n as usize);
    }
    samples.into_values().collect()
}

fn sample(settings: &str, batch: &Batch) -> Vec<Vec<usize>> {
    samples(&run("sample", &format!("key = 'trial'\n{settings}"), batch))
}

/// Pearson's test, at a level of about 0.001 by Wilson and Hilferty's approximation.
#[track_caller]
fn assert_distributed(outcomes: impl IntoIterator<Item = usize>, weights: &[f64]) {
    let mut counts = vec![0.0; weights.len()];
    outcomes.into_iter().for_each(|outcome| counts[outcome] += 1.0);
    let scale = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let deviation = |(count, weight): (&f64, &f64)| (count - weight * scale).powi(2) / (weight * scale);
    let (statistic, freedom) =
        (counts.iter().zip(weights).map(deviation).sum::<f64>(), weights.len() as f64 - 1.0);
    let critical = freedom * (1.0 - 2.0 / (9.0 * freedom) + 3.09 * (2.0 / (9.0 * freedom)).sqrt()).powi(3);
    assert!(statistic < critical, "{statistic} is above {critical}: {counts:?}");
}

/// Each sample is two of `length` records, and all pairs are equally likely.
#[track_caller]
fn assert_uniform_pairs(samples: &[Vec<usize>], length: usize) {
    assert!(samples.iter().all(|sample| sample.len() == 2 && sample[0] < sample[1]));
    let pair = |sample: &Vec<usize>| sample[1] * (sample[1] - 1) / 2 + sample[0];
    assert_distributed(samples.iter().map(pair), &vec![1.0; length * (length - 1) / 2]);
}

#[test]
#[should_panic = "is above"]
fn the_test_notices_a_bias() {
    assert_distributed((0..3000).map(|n| if n % 20 == 0 { 0 } else { n % 7 }), &[1.0; 7]);
}

#[test]
fn systematic_has_a_uniform_offset_and_then_a_fixed_step() {
    let samples = sample("method = 'systematic'\nevery = 7", &trials(1400, 21, |n| n));
    assert!(samples.len() == 1400 && samples.iter().all(|it| *it == [it[0], it[0] + 7, it[0] + 14]));
    assert_distributed(samples.iter().map(|sample| sample[0]), &[1.0; 7]);
}

#[test]
fn k_sample_takes_one_of_each_block_independently() {
    let samples = sample("method = 'k-sample'\nevery = 5", &trials(2000, 11, |n| n));
    assert!(samples.iter().all(|it| it.len() == 3 && it[0] < 5 && it[1] >= 5 && it[2] == 10));
    assert_distributed(samples.iter().map(|sample| sample[0] * 5 + sample[1] - 5), &[1.0; 25]);
}

#[test]
fn reservoir_and_binary_bernoulli_make_all_samples_equally_likely() {
    for settings in [
        "method = 'reservoir'\ncount = 10",
        "method = 'reservoir'\nsize = '1s'",
        "method = 'binary-bernoulli'\nsize = '1s'",
    ] {
        assert_uniform_pairs(&sample(&format!("{settings}\ntake = 2"), &trials(2500, 10, |n| n)), 10);
        assert_eq!(sample(&format!("{settings}\ntake = 20"), &trials(1, 3, |n| n)), [[0, 1, 2]]);
    }
}

#[test]
fn priority_chooses_in_proportion_to_how_often_the_value_has_come() {
    let batch = trials(4000, 7, |n| [0, 0, 1, 0, 2, 1, 0][n as usize]);
    let samples = sample("method = 'priority'\nfield = 'v'\ntake = 1\ncount = 7", &batch);
    assert_distributed(samples.concat(), &[1.0, 2.0, 1.0, 3.0, 1.0, 2.0, 4.0]);
    assert_uniform_pairs(&sample("method = 'priority'\nfield = 'n'\ntake = 2\ncount = 7", &batch), 7);
}

#[test]
fn stratified_stays_within_one_record_of_its_share_and_favours_none() {
    for share in [0.3, 0.75, 1.0] {
        let samples = sample(&format!("method = 'stratified'\nshare = {share}"), &trials(1000, 20, |n| n));
        for sample in &samples {
            assert_eq!(sample.len(), (20.0 * share) as usize);
            let taken = |seen: usize| sample.partition_point(|n| *n < seen) as f64;
            assert!((1..20).all(|seen| (taken(seen) - seen as f64 * share).abs() < 1.0), "{sample:?}");
        }
        assert_distributed(samples.concat(), &[1.0; 20]);
    }
}

#[test]
fn cluster_takes_whole_clusters_whatever_their_size() {
    let cluster = |n: i64| [0, 1, 2, 0, 3, 0, 4, 1, 5, 0][n as usize];
    let samples =
        sample("method = 'cluster'\nfield = 'v'\ntake = 2\nsize = '1s'", &trials(2000, 10, cluster));
    let chosen = samples.iter().map(|sample| {
        let clusters = BTreeSet::from_iter(sample.iter().map(|n| cluster(*n as i64) as usize));
        assert_eq!(
            *sample,
            Vec::from_iter((0..10).filter(|n| clusters.contains(&(cluster(*n as i64) as usize))))
        );
        Vec::from_iter(clusters)
    });
    assert_uniform_pairs(&Vec::from_iter(chosen), 6);
}

#[test]
fn hash_keeps_a_value_always_or_never_whatever_its_type() {
    let settings = "method = 'hash'\nfield = 'n'\nshare = 0.2";
    let samples = samples(&run("sample", settings, &trials(2, 5000, |n| n)));
    assert_eq!(samples[0], samples[1]);
    assert_distributed((0..5000).map(|n| usize::from(samples[0].binary_search(&n).is_ok())), &[0.8, 0.2]);
    let texts = Instance::new("sample", settings, "n:text")
        .feed(&Vec::from_iter((0..5000).map(|n| format!("1|{n}"))));
    assert_eq!(texts.rows(), Vec::from_iter(samples[0].iter().map(usize::to_string)));
}

#[test]
fn the_seed_decides_the_sample() {
    let batch = trials(1, 300, |n| n);
    for settings in [
        "method = 'systematic'\nevery = 100",
        "method = 'stratified'\nkey = 'trial'\nshare = 0.1",
        "method = 'hash'\nfield = 'n'\nshare = 0.1",
        "method = 'k-sample'\nevery = 30",
        "method = 'reservoir'\ntake = 5\ncount = 300",
        "method = 'priority'\nfield = 'v'\ntake = 5\ncount = 300",
        "method = 'cluster'\nfield = 'v'\ntake = 5\ncount = 300",
        "method = 'binary-bernoulli'\ntake = 5\nsize = '1s'",
    ] {
        let with = |seed| run("sample", &format!("{settings}\nseed = {seed}"), &batch).rows();
        assert_eq!(with(1), with(1));
        assert!(BTreeSet::from_iter((0..10).map(with)).len() >= 8, "{settings}");
    }
}

const BERNOULLI: &str = "method = 'binary-bernoulli'\nkey = 'trial'\ntake = 2\nsize = '1s'";

fn site(name: &str) -> Instance {
    let [first, _] = *define("sample", BERNOULLI, FIELDS).unwrap().halves.unwrap();
    let (mut site, host) = (Instance::of(first, schema(FIELDS)), Host::unrestricted(Path::new(".")));
    site.operator.open(&Opening { stage: name, ..Opening::alone(&host) }).unwrap();
    site
}

/// The samples of what the sites have sent, in which each site's record numbers start at its offset.
fn merged(sites: Vec<(i64, Vec<Batch>)>) -> Vec<Vec<usize>> {
    let [first, second] = *define("sample", BERNOULLI, FIELDS).unwrap().halves.unwrap();
    let mut centre = Instance::of(second, first.schema);
    for (offset, batches) in sites {
        for mut batch in batches {
            let Column::Int(numbers) = &batch.columns[2] else { unreachable!() };
            batch.columns[2] = Column::Int(numbers.unary(|n| n + offset));
            centre.process(&batch);
            centre.restart();
        }
    }
    samples(&centre.finish())
}

#[test]
fn sites_with_equal_seeds_and_records_give_one_uniform_sample_and_send_little() {
    let sent = [("s@a", 0, 1), ("s@b", 1, 4), ("s@c", 5, 4)].map(|(name, offset, length)| {
        let mut site = site(name);
        site.process(&trials(2000, length, |n| n));
        let sent = site.finish().emitted;
        assert_eq!(sent.iter().map(Batch::len).sum::<usize>(), 2000 * length.min(2) as usize);
        (offset, sent)
    });
    assert_uniform_pairs(&merged(sent.into()), 9);
}

#[test]
fn a_site_that_gives_up_its_state_does_not_flip_the_same_coins_again() {
    let mut site = site("s@a");
    let sent = [0, 4].map(|offset| {
        site.process(&trials(2000, 4, |n| n));
        while site.operator.fire_timers(i64::MAX, &mut site.output).is_some() {
            site.emitted.append(&mut site.output.batches);
        }
        site.emitted.append(&mut site.output.batches);
        assert_eq!(site.operator.keys().0, 0);
        (offset, std::mem::take(&mut site.emitted))
    });
    assert_uniform_pairs(&merged(sent.into()), 8);
}

#[test]
fn a_pool_holds_only_so_much() {
    let records = vec![format!("1|{}", "x".repeat(1 << 20)); 33];
    let mut timed =
        Instance::new("sample", "method = 'reservoir'\ntake = 99\nsize = '10s'", "v:text").feed(&records);
    assert!(timed.rejected_origins() == ["in:33"] && timed.reasons()[0].contains("the limit of 32 MiB"));
    timed.advance(instant("10"));
    assert_eq!(timed.sidecars().len(), 32);
    let counted =
        Instance::new("sample", "method = 'reservoir'\ntake = 99\ncount = 99", "v:text").feed(&records);
    assert_eq!((counted.sidecars().len(), counted.reasons().len()), (32, 0));
}

#[test]
fn bloom_passes_its_set_and_the_wanted_share_of_the_rest() {
    let settings = format!("field = 'n'\nerror = 0.05\nvalues = {:?}", Vec::from_iter(0..1000));
    let passed = &samples(&run("bloom", &settings, &trials(1, 11_000, |n| n)))[0];
    assert_eq!(passed[..1000], Vec::from_iter(0..1000));
    assert!((400..600).contains(&(passed.len() - 1000)), "{}", passed.len());

    for (kind, members, records) in [
        ("float", "[2]", ["1|2.0", "1|2.5"]),
        ("json", "['ann']", [r#"1|"ann""#, "1|"]),
        ("timestamp", "['1970-01-01 00:00:05']", ["1|5", "1|6"]),
    ] {
        let bloom = Instance::new("bloom", &format!("field = 'v'\nvalues = {members}"), &format!("v:{kind}"));
        assert_eq!(bloom.feed(&records).rows(), [&records[0][2..]]);
    }
}

#[test]
fn sample_and_hold_counts_all_of_a_held_value_and_has_no_bias() {
    let held =
        run("sample_and_hold", "key = 'trial'\nfield = 'v'\nprobability = 0.25", &trials(2000, 12, |_| 0));
    let samples = samples(&held);
    assert!(samples.iter().all(|sample| *sample == Vec::from_iter(sample[0]..12)));
    assert_distributed(
        samples.iter().map(|sample| sample[0]),
        &Vec::from_iter((0..12).map(|n| 0.75_f64.powi(n))),
    );
    // A value that was never admitted counts as 0.
    let last = numbers(&held, "estimate").into_iter().zip(numbers(&held, "n")).filter(|(_, n)| *n == 11.0);
    let mean = last.map(|(estimate, _)| estimate).sum::<f64>() / 2000.0;
    assert!((mean - 12.0).abs() < 0.25, "{mean}");
}

#[test]
fn count_min_is_never_low_keeps_its_bound_and_starts_anew_with_each_window() {
    let counted = run("count_min", "field = 'v'\nerror = 0.02", &trials(1, 6000, |n| n % 500));
    let results = numbers(&counted, "estimate").into_iter().zip(numbers(&counted, "estimate_error"));
    let excesses = Vec::from_iter(
        results.zip(0..).map(|((estimate, bound), n)| (estimate - f64::from(n / 500 + 1), bound)),
    );
    assert!(excesses.iter().all(|(excess, _)| *excess >= 0.0) && excesses[5999].1 == 119.0);
    assert!(excesses.iter().filter(|(excess, bound)| excess > bound).count() <= 60);

    let windowed = Instance::new("count_min", "field = 'v'\nsize = '10s'", "v:text")
        .feed(&["1|a", "11|a", "2|a", "3@10|a"]);
    assert_eq!(
        (windowed.rows(), windowed.output.late),
        (["a|1|0", "a|1|0", "a|2|0"].map(String::from).into(), 1)
    );
}

#[test]
fn count_min_takes_a_batch_that_spans_thousands_of_windows() {
    let records = Vec::from_iter((0..8000).map(|n| format!("{}|a", n / 2)));
    let counted = Instance::new("count_min", "field = 'v'\nsize = '1s'", "v:text").feed(&records);
    assert_eq!(counted.rows(), ["a|1|0", "a|2|0"].repeat(4000));
}
