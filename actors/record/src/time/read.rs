//! Timestamps from text and numbers.

use jiff::Timestamp;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::{Pieces, PiecesOffset};
use jiff::tz::TimeZone;

use super::{DAY, MILLISECOND, RANGE, SECOND};
use crate::suggest::quote;

/// What a number counts since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds,
    #[default]
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl TimeUnit {
    /// As plans name them.
    pub const NAMED: [(&str, Self); 4] = [
        ("s", Self::Seconds),
        ("ms", Self::Milliseconds),
        ("us", Self::Microseconds),
        ("ns", Self::Nanoseconds),
    ];
}

/// How a source's timestamps are written. The default reads RFC 3339, `YYYY-MM-DD HH:MM:SS` in UTC, and
/// numbers as milliseconds.
#[derive(Clone, Debug, Default)]
pub struct TimeFormat {
    pub unit: TimeUnit,
    /// The zone of times that name none. UTC if absent.
    pub zone: Option<TimeZone>,
    /// A `strptime` pattern, tried before the standard forms.
    pub pattern: Option<String>,
}

impl TimeFormat {
    /// Reads a date and time, or a number in this format's unit.
    pub fn parse(&self, text: &str) -> Result<i64, String> {
        let text = text.trim();
        if let Some(pattern) = &self.pattern {
            let parsed = self.parse_pattern(pattern, text).or_else(|cause| {
                let mismatch =
                    || format!("{} does not match the format {}: {cause}", quote(text), quote(pattern));
                self.parse_standard(text).ok_or_else(mismatch)
            });
            return parsed.and_then(|micros| within_range(micros, text));
        }
        if let Some(micros) = self.parse_standard(text) {
            return within_range(micros, text);
        }
        match (text.parse(), fast_float2::parse(text)) {
            (Ok(count), _) => self.of_int(count),
            (_, Ok(count)) => self.of_float(count),
            _ if may_start_with_day_or_month(text) => Err(format!(
                "{} is ambiguous: the day or the month may come first; set `time.format`, such as \"%d/%m/%Y %H:%M:%S\"",
                quote(text)
            )),
            _ => Err(format!(
                "{} is not a time like 2024-03-01T12:00:00Z; set `time.format` for other forms",
                quote(text)
            )),
        }
    }

    /// Reads RFC 3339, or `YYYY-MM-DD` with an optional time, and nothing else.
    #[inline]
    pub fn parse_standard(&self, text: &str) -> Option<i64> {
        self.parse_common(text.as_bytes()).or_else(|| self.parse_iso(text))
    }

    #[inline]
    pub fn of_int(&self, count: i64) -> Result<i64, String> {
        let micros = match self.unit {
            TimeUnit::Seconds => count.checked_mul(SECOND),
            TimeUnit::Milliseconds => count.checked_mul(MILLISECOND),
            TimeUnit::Microseconds => Some(count),
            TimeUnit::Nanoseconds => Some(count.div_euclid(1000)),
        };
        micros.filter(|micros| RANGE.contains(micros)).ok_or_else(|| out_of_range(count))
    }

    pub fn of_float(&self, count: f64) -> Result<i64, String> {
        let micros = match self.unit {
            TimeUnit::Seconds => count * 1e6,
            TimeUnit::Milliseconds => count * 1e3,
            TimeUnit::Microseconds => count,
            TimeUnit::Nanoseconds => count / 1e3,
        };
        let micros = micros.is_finite().then(|| micros.round() as i64);
        micros.filter(|micros| RANGE.contains(micros)).ok_or_else(|| out_of_range(count))
    }

    /// The forms that nearly all data uses, several times faster than the general parser.
    #[inline]
    fn parse_common(&self, text: &[u8]) -> Option<i64> {
        let (head, mut rest) = text.split_first_chunk::<19>()?;
        if [head[4], head[7], head[13], head[16]] != *b"--::" || !matches!(head[10], b'T' | b' ') {
            return None;
        }
        let at = |index: usize| two_digits(head[index], head[index + 1]);
        let date = jiff::civil::Date::new((at(0)? * 100 + at(2)?) as i16, at(5)? as i8, at(8)? as i8).ok()?;
        let (hour, minute, second) = (at(11)?, at(14)?, at(17)?);
        if hour > 23 || minute > 59 || second > 59 {
            return None;
        }
        let mut fraction = 0;
        if let [b'.', digits @ ..] = rest {
            let count = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
            if count == 0 {
                return None;
            }
            let padded = digits[..count].iter().chain(b"00000").take(6);
            fraction = padded.fold(0, |number, digit| 10 * number + i64::from(digit - b'0'));
            rest = &digits[count..];
        }
        let offset_minutes = match *rest {
            [b'Z'] => 0,
            [] if self.zone.is_none() => 0,
            [sign @ (b'+' | b'-'), h0, h1, b':', m0, m1] => {
                let minutes =
                    two_digits(h0, h1).filter(|h| *h < 24)? * 60 + two_digits(m0, m1).filter(|m| *m < 60)?;
                if sign == b'-' { -minutes } else { minutes }
            }
            _ => return None,
        };
        let days = date.duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24;
        Some(days * DAY + ((hour * 60 + minute - offset_minutes) * 60 + second) * SECOND + fraction)
    }

    fn parse_iso(&self, text: &str) -> Option<i64> {
        // ISO 8601 also allows `20240301`, which must stay a number.
        if text.as_bytes().get(4) != Some(&b'-') {
            return None;
        }
        let in_utc = text.strip_suffix(" UTC");
        let pieces = Pieces::parse(in_utc.unwrap_or(text)).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let instant = match (pieces.offset(), in_utc) {
            (Some(PiecesOffset::Numeric(offset)), _) => offset.offset().to_timestamp(local),
            (Some(_), _) | (None, Some(_)) => TimeZone::UTC.to_timestamp(local),
            (None, None) => {
                pieces.to_time_zone().ok()?.unwrap_or_else(|| self.local_zone()).to_timestamp(local)
            }
        };
        instant.ok().map(floor_micros)
    }

    fn parse_pattern(&self, pattern: &str, text: &str) -> Result<i64, jiff::Error> {
        let parts = BrokenDownTime::parse(pattern, text)?;
        let instant = if parts.iana_time_zone().is_some() {
            parts.to_zoned_datetime()?.timestamp()
        } else if parts.offset().is_some() || parts.timestamp().is_some() {
            parts.to_timestamp()?
        } else {
            self.local_zone().to_timestamp(parts.to_datetime()?)?
        };
        Ok(floor_micros(instant))
    }

    fn local_zone(&self) -> TimeZone {
        self.zone.clone().unwrap_or(TimeZone::UTC)
    }
}

/// Whether `text` starts like `01/02/`.
fn may_start_with_day_or_month(text: &str) -> bool {
    let mut parts = text.split(['/', '-', '.']);
    let mut is_month = || parts.next().is_some_and(|part| matches!(part.parse(), Ok(1..=12_u8)));
    is_month() && is_month() && parts.next().is_some()
}

#[inline]
fn two_digits(tens: u8, ones: u8) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| i64::from(10 * tens + ones))
}

fn floor_micros(instant: Timestamp) -> i64 {
    instant.as_nanosecond().div_euclid(1000) as i64
}

fn within_range(micros: i64, text: &str) -> Result<i64, String> {
    RANGE
        .contains(&micros)
        .then_some(micros)
        .ok_or_else(|| format!("{} is outside the years 1 to 9998", quote(text)))
}

#[cold]
fn out_of_range(count: impl std::fmt::Debug) -> String {
    format!("{count:?} is outside the years 1 to 9998 as a time; is `time.unit` right?")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::{format_rfc3339, parse_zone};
    use super::*;

    fn read(format: &TimeFormat, text: &str) -> String {
        format_rfc3339(format.parse(text).unwrap())
    }

    #[test]
    fn reads_the_standard_forms() {
        for text in [
            "2023-11-14T22:13:20Z",
            "2023-11-14t22:13:20z",
            "2023-11-14 22:13:20",
            "2023-11-14 22:13:20 UTC",
            "2023-11-15T03:43:20+05:30",
            "2023-11-14T17:13:20-0500",
            "1700000000000",
            " 1.7e12 ",
        ] {
            assert_eq!(read(&TimeFormat::default(), text), "2023-11-14T22:13:20Z", "{text}");
        }
        for text in ["2023-02-30 00:00:00", "01/02/2024", "1e30", "NaN", "", "0000-01-01T00:00:00Z"] {
            assert!(TimeFormat::default().parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_zone_applies_only_to_times_without_one() {
        let pattern = Some("%d/%m/%Y %H.%M".to_owned());
        let rome = TimeFormat { zone: parse_zone("Europe/Rome").ok(), pattern, ..TimeFormat::default() };
        assert_eq!(read(&rome, "01/07/2024 12.00"), "2024-07-01T10:00:00Z");
        assert_eq!(read(&rome, "2024-01-01 12:00:00"), "2024-01-01T11:00:00Z");
        assert_eq!(read(&rome, "2024-01-01T12:00:00Z"), "2024-01-01T12:00:00Z");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 5000, ..ProptestConfig::default()
        })]

        #[test]
        fn written_times_read_back_and_agree_with_jiff(micros in RANGE, unit in prop::sample::select(&[1, MILLISECOND, SECOND][..])) {
            let micros = micros.div_euclid(unit) * unit;
            let text = format_rfc3339(micros);
            prop_assert_eq!(text.parse::<Timestamp>().unwrap().as_microsecond(), micros);
            prop_assert_eq!(TimeFormat::default().parse_common(text.as_bytes()), Some(micros));
        }
    }
}
