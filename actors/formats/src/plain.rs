//! Numbers and times in their commonest forms, read straight from the input.
//!
//! Each reader gives the value and where it ends, or `None` to leave the text to the general parser.
//! The caller checks that what follows really ends a value.

use garua_record::time::{RANGE, SECOND};

use crate::words::{append_digits, byte, chunk, digits_value, find, first, non_digits, word};

/// This many digits always fit a float exactly, so one division rounds correctly.
const EXACT_DIGITS: usize = 15;
const POWERS_OF_TEN: [f64; EXACT_DIGITS + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// Whether `count` digits that begin with `lead` are the whole part of a JSON number.
#[inline(always)]
fn is_whole_part(lead: u8, count: usize) -> bool {
    (count == 1) | ((count > 1) & (lead != b'0'))
}

#[inline(always)]
pub(crate) fn int_at(bytes: &[u8], at: usize) -> Option<(i64, usize)> {
    let negative = byte(bytes, at) == b'-';
    let start = at + usize::from(negative);
    let (magnitude, end) = append_digits(bytes, start, 0);
    if end - start > 19 || !is_whole_part(byte(bytes, start), end - start) {
        return None;
    }
    let magnitude = i64::try_from(magnitude).ok()?;
    Some((if negative { -magnitude } else { magnitude }, end))
}

/// A number with no exponent, whose decimal mark is `point`.
#[inline(always)]
pub(crate) fn float_at(bytes: &[u8], at: usize, point: u8) -> Option<(f64, usize)> {
    let negative = byte(bytes, at) == b'-';
    let start = at + usize::from(negative);
    let (magnitude, end) = match short_decimal(word(bytes, start), point) {
        Some((magnitude, length)) => (magnitude, start + length),
        None => long_decimal(bytes, start, point)?,
    };
    Some((f64::from_bits(magnitude.to_bits() | u64::from(negative) << 63), end))
}

/// Digits, a point and digits that end within one word, and their length.
#[inline(always)]
fn short_decimal(word: u64, point: u8) -> Option<(f64, usize)> {
    let others = non_digits(word);
    let (whole, length) = (first(others), first(others & others.wrapping_sub(1)));
    if length >= 8 || length <= whole + 1 || (word >> (8 * whole)) as u8 != point {
        return None;
    }
    let whole_bytes = (1 << (8 * whole)) - 1;
    let digits = digits_value(word & whole_bytes | (word >> 8) & !whole_bytes, length - 1);
    let magnitude = digits as i64 as f64 / POWERS_OF_TEN[length - whole - 1];
    is_whole_part(word as u8, whole).then_some((magnitude, length))
}

#[inline]
fn long_decimal(bytes: &[u8], start: usize, point: u8) -> Option<(f64, usize)> {
    let (mut digits, mut end) = append_digits(bytes, start, 0);
    let (whole, mut fraction) = (end - start, 0);
    if byte(bytes, end) == point {
        (digits, end) = append_digits(bytes, end + 1, digits);
        fraction = Some(end - start - whole - 1).filter(|count| *count > 0)?;
    }
    if !is_whole_part(byte(bytes, start), whole) {
        return None;
    }
    let magnitude = match whole + fraction {
        ..=EXACT_DIGITS => digits as i64 as f64 / POWERS_OF_TEN[fraction],
        _ => fast_float2::parse(&bytes[start..end]).ok().filter(|value: &f64| value.is_finite())?,
    };
    Some((magnitude, end))
}

/// The date and offset of a recent RFC 3339 time. Of another that shares them, only the clock is read.
#[derive(Clone, Copy)]
pub(crate) struct RecentDay {
    date: [u8; DATE_BYTES],
    offset: u64,
    offset_bytes: usize,
    midnight: i64,
}

/// `2024-03-01T`.
const DATE_BYTES: usize = 11;

impl RecentDay {
    /// The day of `text`, which was read as `micros`. In a local zone, a day's offset may change.
    pub(crate) fn of(text: &[u8], micros: i64, has_local_zone: bool) -> Option<Self> {
        let (since_midnight, end) = clock_at(text, DATE_BYTES)?;
        let is_fixed = match text[end..] {
            [] => !has_local_zone,
            [b'Z'] | [b'+' | b'-', _, _, b':', _, _] => true,
            _ => false,
        };
        (is_fixed && text[0].is_ascii_digit()).then(|| Self {
            date: chunk(text, 0),
            offset: word(text, end),
            offset_bytes: text.len() - end,
            midnight: micros - since_midnight,
        })
    }

    #[inline(always)]
    pub(crate) fn time_at(&self, bytes: &[u8], at: usize) -> Option<(i64, usize)> {
        if chunk(bytes, at) != self.date {
            return None;
        }
        let (since_midnight, end) = clock_at(bytes, at + DATE_BYTES)?;
        let micros = self.midnight + since_midnight;
        let offset = word(bytes, end) & ((1 << (8 * self.offset_bytes)) - 1);
        (offset == self.offset && RANGE.contains(&micros)).then_some((micros, end + self.offset_bytes))
    }
}

/// `HH:MM:SS` with up to nine more digits, in microseconds.
#[inline(always)]
fn clock_at(bytes: &[u8], at: usize) -> Option<(i64, usize)> {
    const FRACTION_UNITS: [u64; 7] = [0, 100_000, 10_000, 1_000, 100, 10, 1];
    let values = word(bytes, at) ^ u64::from_le_bytes(*b"00:00:00");
    // The sum sets the top bit of a digit above 9, of tens of minutes or seconds above 5, and of a wrong colon.
    if (values.wrapping_add(0x767A_7F76_7A7F_7676) | values) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let [hour, _, _, minute, _, _, second, _] = (values * 10 + (values >> 8)).to_le_bytes().map(i64::from);
    let (mut micros, mut end) = (((hour * 60 + minute) * 60 + second) * SECOND, at + 8);
    if byte(bytes, end) == b'.' {
        let count =
            Some(find(bytes, end + 1, non_digits) - end - 1).filter(|count| (1..=9).contains(count))?;
        let kept = count.min(6);
        micros += (digits_value(word(bytes, end + 1), kept) * FRACTION_UNITS[kept]) as i64;
        end += 1 + count;
    }
    (hour < 24).then_some((micros, end))
}
