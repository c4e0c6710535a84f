//! Reading a row that a Western Windows program saved, without taking damaged UTF-8 for one.

use encoding_rs::WINDOWS_1252;

/// Other alphabets, read this way, give long runs of signs outside ASCII.
const MAX_RUN_BYTES: usize = 3;

/// The text of `record`, which is not valid UTF-8, if it looks like Windows-1252.
pub(crate) fn recode(record: &[u8]) -> Option<String> {
    let is_damaged_utf8 = record
        .utf8_chunks()
        .any(|chunk| !chunk.valid().is_ascii() || matches!(chunk.invalid(), [0xE2 | 0xEF | 0xF0, _, ..]));
    let is_plausible = !is_damaged_utf8
        && record.split(u8::is_ascii).all(|run| run.len() <= MAX_RUN_BYTES)
        && (0..record.len()).all(|at| fits_its_neighbours(record, at));
    is_plausible.then(|| WINDOWS_1252.decode_without_bom_handling(record).0.into_owned())
}

fn fits_its_neighbours(record: &[u8], at: usize) -> bool {
    let (before, after) = (at.checked_sub(1).map(|at| &record[at]), record.get(at + 1));
    let is_of_a_word = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b' ' || *byte >= 0xC0;
    match record[at] {
        b'\t' | b'\n' | b'\r' => true,
        // Control characters, the five unassigned bytes, and what erased flash memory reads as.
        ..b' ' | 0x7F | 0x81 | 0x8D | 0x8F | 0x90 | 0x9D | 0xFF => false,
        // These begin most letters of UTF-8.
        0xC2 | 0xC3 => after.is_some_and(u8::is_ascii_alphabetic),
        // The signs of multiplication and division.
        0xD7 | 0xF7 => true,
        0xC0.. => before.into_iter().chain(after).any(is_of_a_word),
        _ => true,
    }
}
