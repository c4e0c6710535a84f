//! Samplers, and filters that go by chance.
//!
//! Whatever is random follows from the stage's `seed`, the key and the window, through a generator that lies in the
//! key's state. So a run gives the same sample wherever its instances are, and however many.

mod bloom;
mod count_min;
mod counting;
mod generator;
mod sample;
mod sample_and_hold;
mod settings;
mod values;

pub const STAGE_TYPES: &[garua_stage::StageType] =
    &[sample::TYPE, bloom::TYPE, sample_and_hold::TYPE, count_min::TYPE];
