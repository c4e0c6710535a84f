//! Durations as users write them: `250ms`, `10s`, `1h30m`, `1.5 hours`.

use super::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use crate::suggest::quote;

/// A hundred years. Adding a few of these to any timestamp cannot overflow.
const MAX_DURATION: i64 = 36_525 * DAY;

const UNITS: [(i64, &[&str]); 7] = [
    (7 * DAY, &["w", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (MINUTE, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (MILLISECOND, &["ms", "millisecond", "milliseconds"]),
    (1, &["us", "µs", "microsecond", "microseconds"]),
];

/// Reads a duration of zero to a hundred years, in microseconds.
pub fn parse_duration(text: &str) -> Result<i64, String> {
    let invalid =
        || format!("{} is not a duration such as \"250ms\", \"10s\", \"1h30m\" or \"7d\"", quote(text));
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(0);
    }
    let mut total = 0.0;
    loop {
        let (number, after) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or_else(invalid)?);
        let after = after.trim_start();
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        // `1M` could be a month, so it is not taken for a minute.
        let spelled =
            |names: &[&str]| unit != "M" && names.iter().any(|name| name.eq_ignore_ascii_case(unit));
        let (micros, _) = UNITS.iter().find(|(_, names)| spelled(names)).ok_or_else(invalid)?;
        total += number.parse::<f64>().map_err(|_| invalid())? * *micros as f64;
        rest = after.trim_start();
        if total > MAX_DURATION as f64 {
            return Err(format!("{} is longer than the limit of 100 years", quote(text)));
        }
        if rest.is_empty() {
            return Ok(total.round() as i64);
        }
    }
}

/// Writes a duration in the largest unit, up to days, that divides it.
pub fn format_duration(micros: i64) -> String {
    match UNITS[1..].iter().find(|(unit, _)| micros != 0 && micros % unit == 0) {
        Some((unit, names)) => format!("{}{}", micros / unit, names[0]),
        None => "0s".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations() {
        for (text, micros) in
            [("10s", 10 * SECOND), ("1h 30m", 90 * MINUTE), ("1.5 Hours", 90 * MINUTE), ("0", 0)]
        {
            assert_eq!(parse_duration(text), Ok(micros), "{text}");
        }
        for text in ["", "10", "-1s", "s", "1M", "1 month", "1.2.3s", "101000d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert_eq!(format_duration(90 * MINUTE), "90m");
    }
}
