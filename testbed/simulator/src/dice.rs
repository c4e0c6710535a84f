//! The one source of chance.

use std::ops::Range;

use garua_record::time::MILLISECOND;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub(crate) struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub(crate) fn seed(&mut self) -> u64 {
        self.0.random()
    }

    pub(crate) fn chance(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.0.random_bool(chance)
    }

    pub(crate) fn within(&mut self, range: Range<i64>) -> i64 {
        self.0.random_range(range)
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        self.within(0..count as i64) as usize
    }

    /// In microseconds.
    pub(crate) fn millis(&mut self, range: Range<i64>) -> i64 {
        self.within(range.start * MILLISECOND..range.end * MILLISECOND)
    }

    pub(crate) fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())].clone()
    }

    pub(crate) fn pick_any<T>(&mut self, among: impl IntoIterator<Item = T>) -> Option<T> {
        let mut all = Vec::from_iter(among);
        (!all.is_empty()).then(|| all.swap_remove(self.below(all.len())))
    }
}
