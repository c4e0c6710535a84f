//! JSON strings and their escapes.

use super::syntax::Fault;
use crate::words::{below, byte, equal, find};

/// Matches a quote, a backslash or a control character.
#[inline(always)]
pub(crate) fn specials(word: u64) -> u64 {
    // Flipping this bit moves the quote next to the control characters, and keeps those among themselves.
    below(word ^ 0x0202_0202_0202_0202, 0x21) | equal(word, b'\\')
}

/// Where the string that opens at `at` ends, and whether it has escapes.
#[inline]
pub(crate) fn skip_string(bytes: &[u8], at: usize) -> Result<(usize, bool), Fault> {
    let (mut at, mut escaped) = (at + 1, false);
    loop {
        at = find(bytes, at, specials);
        match byte(bytes, at) {
            b'"' => return Ok((at + 1, escaped)),
            b'\\' => {
                let (_, end) = escape_at(bytes, at).ok_or(Fault::Expected("a whole, valid escape", at))?;
                (at, escaped) = (end, true);
            }
            _ if at >= bytes.len() => return Err(Fault::Expected("a closing quote", at)),
            _ => return Err(Fault::Expected("an escape in place of a control character", at)),
        }
    }
}

/// The character that the backslash at `at` starts, and where it ends. Half a surrogate pair is none.
fn escape_at(bytes: &[u8], at: usize) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits
            .iter()
            .try_fold(0, |unit: u16, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
    };
    let character = match byte(bytes, at + 1) {
        same @ (b'"' | b'\\' | b'/') => char::from(same),
        b'b' => '\x08',
        b'f' => '\x0C',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let character = char::decode_utf16([at, at + 6].into_iter().map_while(unit)).next()?.ok()?;
            return Some((character, at + 6 * character.len_utf16()));
        }
    };
    Some((character, at + 2))
}

/// What the inside of a valid string says.
pub(crate) fn unescape<'s>(mut inside: &str, scratch: &'s mut String) -> &'s str {
    scratch.clear();
    while let Some(at) = memchr::memchr(b'\\', inside.as_bytes())
        && let Some((character, end)) = escape_at(inside.as_bytes(), at)
    {
        scratch.push_str(&inside[..at]);
        scratch.push(character);
        inside = &inside[end..];
    }
    scratch.push_str(inside);
    scratch
}

#[inline]
pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let mut rest = text.as_bytes();
    out.push(b'"');
    while let Some(at) = rest.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        out.extend_from_slice(&rest[..at]);
        match rest[at] {
            same @ (b'"' | b'\\') => out.extend([b'\\', same]),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            code => out.extend([
                b'\\',
                b'u',
                b'0',
                b'0',
                HEX[usize::from(code >> 4)],
                HEX[usize::from(code & 15)],
            ]),
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}
