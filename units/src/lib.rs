//! Sizes, bandwidths, delays and shares, to and from text.

mod parse;
pub mod show;

pub use parse::{parse_bandwidth, parse_duration, parse_share, parse_size};
