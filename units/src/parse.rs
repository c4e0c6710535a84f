//! Quantities as people write them: `40ms`, `1%`, `20Mbit/s`, `256KiB`.

use std::time::Duration;

const MAX_QUOTED_CHARS: usize = 70;
const MAX_DURATION_S: f64 = 365.0 * 86_400.0;
const MAX_SIZE_BYTES: f64 = 1e18;
const BANDWIDTH_BITS_PER_S: std::ops::RangeInclusive<f64> = 1e3..=1e11;

const SECONDS: &[(&str, f64)] = &[
    ("us", 1e-6),
    ("µs", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("m", 60.0),
    ("min", 60.0),
    ("h", 3600.0),
    ("d", 86_400.0),
];
const BITS_PER_S: &[(&str, f64)] = &[
    ("bit/s", 1.0),
    ("kbit/s", 1e3),
    ("Mbit/s", 1e6),
    ("Gbit/s", 1e9),
    ("kB/s", 8e3),
    ("MB/s", 8e6),
    ("GB/s", 8e9),
];
const BYTES: &[(&str, f64)] = &[
    ("B", 1.0),
    ("kB", 1e3),
    ("MB", 1e6),
    ("GB", 1e9),
    ("TB", 1e12),
    ("KiB", 1024.0),
    ("MiB", 1_048_576.0),
    ("GiB", 1_073_741_824.0),
    ("TiB", 1_099_511_627_776.0),
];

/// Escaped and cut short, so that it cannot garble a message.
fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

fn quantity(text: &str, units: &[(&str, f64)], example: &str) -> Result<f64, String> {
    let trimmed = text.trim();
    let digits = trimmed.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c)).unwrap_or(trimmed.len());
    let (number, unit) = trimmed.split_at(digits);
    let number = number.parse::<f64>().ok().filter(|number| number.is_finite());
    let scale = units.iter().find(|(name, _)| *name == unit.trim()).map(|(_, scale)| scale);
    match (number, scale) {
        (Some(number), _) if number < 0.0 => {
            Err(format!("{} is negative; write zero or more, such as {example:?}", quoted(text)))
        }
        (Some(number), _) if number == 0.0 && unit.is_empty() => Ok(0.0),
        (Some(number), Some(scale)) => Ok(number.abs() * scale),
        _ => {
            let names = units.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            Err(format!("{} is not a number with a unit ({names}); write it like {example:?}", quoted(text)))
        }
    }
}

/// Reads a time such as `40ms` or `10min`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = quantity(text, SECONDS, "40ms")?;
    if seconds > MAX_DURATION_S {
        return Err(format!("{} is longer than a year; check its unit", quoted(text)));
    }
    Ok(Duration::from_nanos((seconds * 1e9).round() as u64))
}

/// Reads a percentage such as `1%`, as a share between 0 and 1.
pub fn parse_share(text: &str) -> Result<f64, String> {
    let percent = quantity(text, &[("%", 1.0)], "1%")?;
    if percent > 100.0 {
        return Err(format!("{} is above 100%; write a share of the packets, such as \"1%\"", quoted(text)));
    }
    Ok(percent / 100.0)
}

/// Reads a bandwidth such as `20Mbit/s`, in bits a second.
pub fn parse_bandwidth(text: &str) -> Result<u64, String> {
    let bits_per_s = quantity(text, BITS_PER_S, "20Mbit/s")?;
    if !BANDWIDTH_BITS_PER_S.contains(&bits_per_s) {
        return Err(format!(
            "{} is out of range; write 1kbit/s to 100Gbit/s, or \"unlimited\"",
            quoted(text)
        ));
    }
    Ok(bits_per_s.round() as u64)
}

/// Reads a size such as `256KiB`, in bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = quantity(text, BYTES, "256KiB")?;
    if bytes > MAX_SIZE_BYTES {
        return Err(format!("{} is more than an exabyte; check its unit", quoted(text)));
    }
    Ok(bytes.round() as u64)
}
