//! Instants and durations, both in microseconds. The host's time zone never matters.

mod duration;
mod read;
mod write;

use std::ops::RangeInclusive;
use std::time::{SystemTime, UNIX_EPOCH};

pub use duration::{format_duration, parse_duration};
pub use jiff::tz::TimeZone;
pub use read::{TimeFormat, TimeUnit};
pub use write::{format_rfc3339, write_rfc3339};

use crate::suggest::quote;

pub const MILLISECOND: i64 = 1_000;
pub const SECOND: i64 = 1_000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The instants that a timestamp may hold: the years 1 to 9998, which leaves room for any zone's offset.
pub const RANGE: RangeInclusive<i64> = -62_135_596_800 * SECOND..=253_370_764_800 * SECOND - 1;

/// The wall clock.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

/// The zone with an IANA name such as `Europe/Rome`, or a fixed offset such as `+05:30`.
pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    let zone = match name.starts_with(['+', '-']) {
        true => jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name),
        false => TimeZone::get(name),
    };
    zone.map_err(|_| format!("{} is not a time zone such as \"Europe/Rome\" or \"+05:30\"", quote(name)))
}
