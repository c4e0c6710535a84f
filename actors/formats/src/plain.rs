//! Numbers and times in their commonest forms, read straight from the input.
//!
//! Each reader gives the value and its length, or `None` to leave the text to the general parser.
//! The caller checks that what follows really ends a value.

use garua_record::time::{RANGE, SECOND};

use crate::words::{Window, append_digits, byte, chunk, digits_value, first, non_digits, word};

/// This many digits always fit a float exactly, so one division rounds correctly.
const EXACT_DIGITS: usize = 15;
const POWERS_OF_TEN: [f64; EXACT_DIGITS + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// Whether `count` digits that begin with `lead` are the whole part of a JSON number.
#[inline(always)]
fn is_whole_part(lead: u8, count: usize) -> bool {
    count > 0 && (lead != b'0' || count == 1)
}

#[inline(always)]
pub(crate) fn int(window: &Window) -> Option<(i64, usize)> {
    let sign = usize::from(window[0] == b'-');
    let (magnitude, count) = append_digits(window, sign, 0)?;
    if count > 19 || !is_whole_part(window[sign], count) {
        return None;
    }
    let magnitude = i64::try_from(magnitude).ok()?;
    Some((if sign == 1 { -magnitude } else { magnitude }, sign + count))
}

/// A number with no exponent, whose decimal mark is `point`, as the bits of a float.
#[inline(always)]
pub(crate) fn float(window: &Window, point: u8) -> Option<(i64, usize)> {
    let sign = usize::from(window[0] == b'-');
    let word = word(window, sign);
    let (magnitude, length) = match short_decimal(word, point) {
        Some((whole, length)) => {
            // The whole part moves up over the point, and leaves a leading zero.
            let whole_bytes = (0x100 << (8 * whole)) - 1;
            let digits = digits_value((word << 8) & whole_bytes | word & !whole_bytes, length);
            (digits as i64 as f64 / POWERS_OF_TEN[(length - whole - 1) % 8], length)
        }
        None => long_decimal(window, sign, point)?,
    };
    Some(((magnitude.to_bits() | (sign as u64) << 63) as i64, sign + length))
}

/// If digits, a point and digits end within `word`: how many come first, and the length of it all.
#[inline(always)]
pub(crate) fn short_decimal(word: u64, point: u8) -> Option<(usize, usize)> {
    let others = non_digits(word);
    let after_point = others & others.wrapping_sub(1);
    if after_point == 0 {
        return None;
    }
    let (whole, length) = (first(others), first(after_point));
    let has_fraction = (word >> (8 * whole)) as u8 == point && length > whole + 1;
    (has_fraction && is_whole_part(word as u8, whole)).then_some((whole, length))
}

#[inline(never)]
fn long_decimal(window: &Window, start: usize, point: u8) -> Option<(f64, usize)> {
    let (mut digits, whole) = append_digits(window, start, 0)?;
    let (mut fraction, mut length) = (0, whole);
    if byte(window, start + whole) == point {
        (digits, fraction) =
            append_digits(window, start + whole + 1, digits).filter(|(_, count)| *count > 0)?;
        length += 1 + fraction;
    }
    let magnitude = match whole + fraction {
        ..=EXACT_DIGITS => digits as i64 as f64 / POWERS_OF_TEN[fraction],
        _ => fast_float2::parse(window.get(start..start + length)?).ok()?,
    };
    is_whole_part(byte(window, start), whole).then_some((magnitude, length))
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

    /// The time from `at`, which is 0 or 1.
    #[inline(always)]
    pub(crate) fn time(&self, window: &Window, at: usize) -> Option<(i64, usize)> {
        if chunk(window, at) != self.date {
            return None;
        }
        let (since_midnight, end) = clock_at(window, at + DATE_BYTES)?;
        let micros = self.midnight + since_midnight;
        let offset = word(window, end) & ((1 << (8 * self.offset_bytes)) - 1);
        (offset == self.offset && RANGE.contains(&micros)).then_some((micros, end + self.offset_bytes - at))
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
        // Any further digits are left over, and then the value does not end where it should.
        let count = match first(non_digits(word(bytes, end + 1))) {
            0 => return None,
            8 => 8 + usize::from(byte(bytes, end + 9).is_ascii_digit()),
            count => count,
        };
        let kept = count.min(6);
        micros += (digits_value(word(bytes, end + 1), kept) * FRACTION_UNITS[kept]) as i64;
        end += 1 + count;
    }
    (hour < 24).then_some((micros, end))
}
