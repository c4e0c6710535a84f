//! Small summaries of many values.
//!
//! Two of one kind and size merge into the summary of both their values. Each encodes exactly with serde, and hashes
//! with xxh3, so it means the same on every machine and after every restart. Their encodings and hashes are part of the
//! storage format. A [`Bloom`] filter is made anew from its plan, and is neither merged nor stored.

mod bloom;
mod count_min;
mod distinct;
mod heavy_hitters;
mod hyper_log_log;
mod quantiles;
mod relative_quantiles;

pub use bloom::Bloom;
pub use count_min::CountMin;
pub use distinct::Distinct;
pub use heavy_hitters::HeavyHitters;
pub use hyper_log_log::HyperLogLog;
pub use quantiles::Quantiles;
pub use relative_quantiles::RelativeQuantiles;

/// A stable hash. Different seeds give unrelated ones.
#[inline]
pub fn hash(bytes: &[u8], seed: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed)
}

/// Maps a uniform 64-bit number to one below `bound`.
#[inline]
pub fn scale(uniform: u64, bound: u64) -> u64 {
    ((u128::from(uniform) * u128::from(bound)) >> 64) as u64
}

/// Independent positions below `bound` for one value. Stepping from one to the next would be quicker, but makes the
/// errors of small tables larger than promised.
fn positions(value: &[u8], seed: u64, bound: usize) -> impl Iterator<Item = usize> {
    let digest = hash(value, seed).to_le_bytes();
    (0..).map(move |number| scale(hash(&digest, number), bound as u64) as usize)
}
