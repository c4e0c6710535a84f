//! A scaler in charge of a modelled stage, whose instances each take 1,000 records a second.

use garua_stage::{KEY_GROUPS, Owners};

use super::*;
use crate::elasticity::reading::Share;

struct Model {
    scaler: Scaler,
    now: Instant,
    range: Option<Parallelism>,
    count: u32,
    owners: Owners,
    /// Of each key group.
    weights: Vec<f64>,
    /// How much slower each instance is, for each count.
    slowness: fn(u32) -> f64,
    noise: u64,
}

impl Model {
    fn new(count: u32, max: u32, seed: u64) -> Self {
        Self {
            scaler: Scaler::default(),
            now: Instant::now(),
            range: (count < max).then_some(Parallelism { min: 1, max }),
            count,
            owners: Owners::even(count),
            weights: vec![1.0; KEY_GROUPS],
            slowness: |_| 1.0,
            noise: seed,
        }
    }

    /// Within 15% of 1.
    fn wobble(&mut self) -> f64 {
        self.noise =
            self.noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        0.85 + 0.3 * (self.noise >> 40) as f64 / f64::from(1 << 24)
    }

    fn read(&mut self, demand: f64) -> Reading {
        let (demand, all) = (demand * self.wobble(), self.weights.iter().sum::<f64>());
        let share =
            |index| self.owners.groups_of(index).iter().map(|group| self.weights[group] / all).sum::<f64>();
        let speed = 1000.0 / (self.slowness)(self.count);
        let taken = demand.min(speed / (0..self.count).map(share).fold(0.0, f64::max));
        let shares = (0..self.count)
            .map(|at| Share { records_per_s: taken * share(at), strain: taken * share(at) / speed });
        let groups =
            (0..KEY_GROUPS).map(|group| (self.owners.of(group) as u32, taken * self.weights[group] / all));
        Reading { shares: shares.collect(), demand, key_groups: groups.filter(|_| self.count > 1).collect() }
    }

    /// Gives each step: the count after it, or 0 for a regrouping.
    fn run(&mut self, seconds: u32, demand: f64) -> Vec<u32> {
        let mut steps = Vec::new();
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            let reading = self.read(demand);
            match self.scaler.decide(reading, self.range, self.now).and_then(|decision| decision.action) {
                Some(Action::Scale { to, .. }) => {
                    (self.count, self.owners) = (to, self.owners.rescaled(to));
                    steps.push(to);
                }
                Some(Action::Regroup { groups, to, .. }) => {
                    self.owners.give(groups, to);
                    steps.push(0);
                }
                None => {}
            }
        }
        steps
    }
}

#[test]
fn a_fourfold_load_takes_one_step_out_and_a_slow_one_back() {
    for seed in 0..20 {
        let mut model = Model::new(1, 8, seed);
        assert_eq!(model.run(100, 500.0), [0; 0]);
        assert_eq!(model.run(10, 2000.0), [4], "seed {seed}");
        assert_eq!(model.run(100, 2000.0), [0; 0]);
        assert_eq!(model.run(25, 500.0), [0; 0]);
        assert_eq!(model.run(100, 500.0).last(), Some(&1), "seed {seed}");
    }
}

#[test]
fn a_load_that_wobbles_about_any_level_comes_to_rest() {
    for demand in (100..5000).step_by(170) {
        let mut model = Model::new(1, 8, demand);
        let steps = model.run(300, demand as f64);
        assert!(steps.len() <= 2 && steps.is_sorted(), "{demand}: {steps:?}");
    }
}

#[test]
fn instances_that_share_one_processor_are_undone_and_not_tried_again_soon() {
    let mut model = Model { slowness: f64::from, ..Model::new(1, 3, 0) };
    assert_eq!(model.run(500, 3000.0), [3, 1]);
    assert!(model.scaler.shortage.unwrap().contains("more nodes"));
    assert_eq!(model.run(200, 3000.0), [3, 1]);
}

#[test]
fn too_few_instances_are_remembered_until_the_load_falls() {
    let mut model = Model { slowness: |count| if count == 1 { 2.5 } else { 1.0 }, ..Model::new(2, 4, 0) };
    assert_eq!(model.run(300, 450.0), [1, 2]);
    assert_eq!(model.run(100, 100.0), [1]);
}

#[test]
fn busy_key_groups_are_shared_out_until_the_instances_are_alike() {
    let mut model = Model::new(4, 4, 0);
    model.weights[..32].fill(10.0);
    let steps = model.run(200, 2800.0);
    assert!((2..=8).contains(&steps.len()) && steps.iter().all(|step| *step == 0), "{steps:?}");
    assert!(model.read(2800.0).capacity() > 3200.0);
}

#[test]
fn a_key_that_cannot_be_split_gets_no_more_instances() {
    let mut model = Model::new(2, 8, 0);
    model.weights[0] = 2000.0;
    assert_eq!(model.run(200, 3000.0), [0; 0]);
    assert!(model.scaler.shortage.unwrap().contains("one key group"));
}
