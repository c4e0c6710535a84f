//! The formats, through their public interface.

mod agreement;
mod csv;
mod cutting;
mod encoding;
mod inference;
mod json;
mod public_data;
mod reading;
mod references;
mod senml;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases, ..Config::default() }
}
