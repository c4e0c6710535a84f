//! Scanning text eight bytes at a time.
//!
//! A *mask* has the top bit set in each byte of a word that matched. Borrows and carries can mark
//! bytes after the first match wrongly, but never unmark one.

const ONES: u64 = 0x0101_0101_0101_0101;
const TOPS: u64 = 0x80 * ONES;
const POWERS_OF_TEN: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// The bytes from the start of a value on. Its fixed length lets the compiler drop the bounds checks.
pub(crate) type Window = [u8; 48];

/// The longest text that is searched for and copied within a window.
pub(crate) const SHORT_TEXT_BYTES: usize = 32;

/// The byte at `at`, or zero past the end. No token goes on through a zero, so the end needs no other check.
#[inline(always)]
pub(crate) fn byte(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(0)
}

/// The `N` bytes from `at`, with zeros past the end.
#[inline(always)]
pub(crate) fn chunk<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    match bytes.get(at..at + N).and_then(<[u8]>::first_chunk) {
        Some(chunk) => *chunk,
        None => padded(bytes, at),
    }
}

#[cold]
#[inline(never)]
fn padded<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| byte(bytes, at + index))
}

#[inline(always)]
pub(crate) fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(chunk(bytes, at))
}

#[inline(always)]
pub(crate) fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

#[inline(always)]
pub(crate) fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & TOPS
}

#[inline(always)]
pub(crate) fn non_digits(word: u64) -> u64 {
    let values = word ^ (ONES * u64::from(b'0'));
    (values.wrapping_add(ONES * 0x76) | values) & TOPS
}

/// The index of a mask's first match, or 8.
#[inline(always)]
pub(crate) fn first(mask: u64) -> usize {
    mask.trailing_zeros() as usize / 8
}

/// The index of the first match from `at` on. Zero must match, so that the end stops the search.
#[inline(always)]
pub(crate) fn find(bytes: &[u8], mut at: usize, matches: impl Fn(u64) -> u64) -> usize {
    loop {
        match matches(word(bytes, at)) {
            0 => at += 8,
            mask => return at + first(mask),
        }
    }
}

/// How far from `at`, which is 0 or 1, the first match is, if that leaves a short text.
#[inline(always)]
pub(crate) fn find_near(window: &Window, at: usize, matches: impl Fn(u64) -> u64) -> Option<usize> {
    for offset in (0..SHORT_TEXT_BYTES / 8).map(|index| 8 * index) {
        let mask = matches(word(window, at + offset));
        if mask != 0 {
            return Some(offset + first(mask));
        }
    }
    None
}

/// The number that the first `count` bytes of `word` spell; they are 1 to 8 digits.
#[inline(always)]
pub(crate) fn digits_value(word: u64, count: usize) -> u64 {
    let digits = (word << (64 - 8 * count)) & (0x0F * ONES);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// Appends the digits at `at` to `value`, and returns how many there are. It wraps beyond 19 digits in all.
#[inline(always)]
pub(crate) fn append_digits(window: &Window, at: usize, mut value: u64) -> Option<(u64, usize)> {
    for offset in [0, 8, 16] {
        let word = u64::from_le_bytes(*window.get(at + offset..)?.first_chunk()?);
        let others = non_digits(word);
        if others != 0 {
            let count = first(others);
            if count > 0 {
                value = value.wrapping_mul(POWERS_OF_TEN[count]).wrapping_add(digits_value(word, count));
            }
            return Some((value, offset + count));
        }
        value = value.wrapping_mul(POWERS_OF_TEN[8]).wrapping_add(digits_value(word, 8));
    }
    None
}

/// Where the next line starts, if a line break is at `at`. A CR at the very end may be half of one.
#[inline(always)]
pub(crate) fn after_line_break(bytes: &[u8], at: usize) -> Option<usize> {
    match byte(bytes, at) {
        b'\n' => Some(at + 1),
        b'\r' => Some(at + 1 + usize::from(*bytes.get(at + 1)? == b'\n')),
        _ => None,
    }
}
